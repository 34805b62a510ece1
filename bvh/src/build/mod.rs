//! Building the tree, anew or in place.

mod cpu;
mod cuda;

use std::marker::PhantomData;

use cuscratch_alloc::{AnyContext, Context, Error, Ragged, Result, ScratchBuffer};
use cuscratch_kernel::internal::Alarm;

use crate::Bvh;
use crate::samples::Cloud;
use crate::tree::Tree;

/// A tree over each sample's points. A sample may be empty, and a batch has fewer than 2^27 points.
///
/// A batch adds at most two passes of the sort to the launches, however many samples it has. It
/// takes about 27 bytes of scratch for each point. A point that is not finite is an error that
/// names its row.
///
/// ```
/// # use cuscratch_alloc::{Context, Offsets, Stream};
/// # let cx = Context::new(Stream::host());
/// let points = cx.upload(&[[0.0f32; 3]; 6])?;
/// let two_clouds = cuscratch_bvh::build(&cx, (&points, &Offsets::uniform(2, 3)?))?;
/// assert_eq!(two_clouds.offsets().members(), 2);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn build<'a, const D: usize, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    points: impl Into<Ragged<'a, [f32; D]>>,
) -> Result<Bvh<D, O>> {
    let points = Cloud::new("points", points.into(), cx.stream())?;
    Ok(Bvh { tree: Tree::build(&cx.erase(), &points)?, buffer_type: PhantomData })
}

impl Tree {
    pub(crate) fn build(cx: &AnyContext, points: &Cloud<'_>) -> Result<Self> {
        let mut tree = Self::allocate(cx, points)?;
        fill(cx, &mut tree, points)?;
        Ok(tree)
    }
}

impl<const D: usize, T: ScratchBuffer> Bvh<D, T> {
    /// Builds the tree again in its own memory, over new points with the same offsets.
    ///
    /// If the points are bad or scratch runs out, the tree refuses queries until a rebuild
    /// succeeds.
    ///
    /// ```
    /// # use cuscratch_alloc::{Context, Stream};
    /// # let cx = Context::new(Stream::host());
    /// let mut tree = cuscratch_bvh::build(&cx, &[[0.0, 0.0], [1.0, 0.0]])?;
    /// tree.rebuild(&cx, &[[0.0, 0.5], [1.0, 0.5]])?;
    /// # Ok::<(), cuscratch_alloc::Error>(())
    /// ```
    pub fn rebuild<'a, S: ScratchBuffer, O: ScratchBuffer>(
        &mut self,
        cx: &Context<S, O>,
        points: impl Into<Ragged<'a, [f32; D]>>,
    ) -> Result<()> {
        let points = Cloud::new("points", points.into(), cx.stream())?;
        if *points.offsets != self.tree.offsets {
            return Err(Error::invalid("points", "their offsets are not the tree's"));
        }
        drop(self.tree.coordinates.view().fence("tree", cx.stream())?);
        fill(&cx.erase(), &mut self.tree, &points)
    }
}

fn fill(cx: &AnyContext, tree: &mut Tree, points: &Cloud<'_>) -> Result<()> {
    let mut alarm = Alarm::new(cx)?;
    tree.is_built = false;
    match cx.stream().queue() {
        None => cpu::fill(tree, points),
        Some(_) => cuda::fill(cx, tree, points, &mut alarm)?,
    }
    alarm.wait(|| points.find_non_finite())?;
    tree.is_built = true;
    Ok(())
}
