//! Building the tree, anew or in place.

mod cpu;
mod cuda;

use std::marker::PhantomData;

pub(crate) use cuda::programs;
use cuscratch_alloc::internal::padding;
use cuscratch_alloc::{AnyContext, Context, Error, Ragged, Result, ScratchBuffer};
use cuscratch_kernel::internal::Alarm;
use derive_setters::Setters;

use crate::Bvh;
use crate::members::Cloud;
use crate::period::Period;
use crate::real::Coordinate;
use crate::tree::{LEAF_POINTS, Tree};

/// A tree over each member's points. A member may be empty, and a batch has fewer than 2^27 points.
///
/// It has the points' type, f32 or f64, and so have its queries. Rust makes untyped literals f64.
///
/// A batch adds at most two passes of the sort to the launches, however many members it has. It
/// takes about 29 bytes of scratch for each point (45 in f64). A point that is not finite is an
/// error that names its row.
///
/// ```
/// # use cuscratch_alloc::{Context, Offsets, Stream};
/// # let cx = Context::new(Stream::host());
/// let points = cx.upload(&[[0.0f32; 3]; 6])?;
/// let two_clouds = cuscratch_bvh::build(&cx, (&points, &Offsets::uniform(2, 3)?))?;
/// assert_eq!(two_clouds.offsets().members(), 2);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn build<'a, const D: usize, T: Coordinate, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    points: impl Into<Ragged<'a, [T; D]>>,
) -> Result<Bvh<D, O, T>> {
    build_with(cx, points, BuildOptions::default())
}

/// Settings of [`build_with`].
#[derive(Clone, Copy, Debug, PartialEq, Setters)]
#[setters(prefix = "with_")]
#[non_exhaustive]
pub struct BuildOptions {
    /// The length after which space repeats along x, y and z, or infinity where it does not, as by
    /// default. It is rounded to the points' type, and z does not matter in 2-D.
    ///
    /// Distances are then to the nearest image, and points and queries may lie anywhere. Such a tree
    /// serves only [`radius_search`](crate::radius_search).
    pub period: [f64; 3],
}

impl Default for BuildOptions {
    fn default() -> Self {
        Self { period: [f64::INFINITY; 3] }
    }
}

/// [`build`] with options. See [`radius_search`](crate::radius_search) for an example.
pub fn build_with<'a, const D: usize, T: Coordinate, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    points: impl Into<Ragged<'a, [T; D]>>,
    options: BuildOptions,
) -> Result<Bvh<D, O, T>> {
    let (points, period) =
        (Cloud::new("points", points.into(), cx.stream())?, Period::new(&options.period[..D])?);
    Ok(Bvh {
        tree: Tree::build_in(&cx.erase(), &points, period, LEAF_POINTS)?,
        buffer_type: PhantomData,
    })
}

impl<T: Coordinate> Tree<T> {
    pub(crate) fn build(cx: &AnyContext, points: &Cloud<'_, T>) -> Result<Self> {
        Self::build_in(cx, points, Period::none(), LEAF_POINTS)
    }

    pub(crate) fn build_in(
        cx: &AnyContext,
        points: &Cloud<'_, T>,
        period: Period<T>,
        leaf_points: usize,
    ) -> Result<Self> {
        let mut tree = Self::allocate(cx, points, period, leaf_points)?;
        fill(cx, &mut tree, points)?;
        Ok(tree)
    }
}

impl<const D: usize, B: ScratchBuffer, T: Coordinate> Bvh<D, B, T> {
    /// Builds the tree again in its own memory, over new points with the same offsets.
    ///
    /// If the points are bad or scratch runs out, the tree refuses queries until a rebuild
    /// succeeds.
    ///
    /// ```
    /// # use cuscratch_alloc::{Context, Stream};
    /// # let cx = Context::new(Stream::host());
    /// let mut tree = cuscratch_bvh::build(&cx, &[[0.0f32, 0.0], [1.0, 0.0]])?;
    /// tree.rebuild(&cx, &[[0.0f32, 0.5], [1.0, 0.5]])?;
    /// # Ok::<(), cuscratch_alloc::Error>(())
    /// ```
    pub fn rebuild<'a, S: ScratchBuffer, O: ScratchBuffer>(
        &mut self,
        cx: &Context<S, O>,
        points: impl Into<Ragged<'a, [T; D]>>,
    ) -> Result<()> {
        let points = Cloud::new("points", points.into(), cx.stream())?;
        if *points.offsets != self.tree.offsets {
            return Err(Error::invalid("points", "their offsets are not the tree's"));
        }
        drop(self.tree.coordinates.view().fence("tree", cx.stream())?);
        fill(&cx.erase(), &mut self.tree, &points)
    }
}

fn fill<T: Coordinate>(cx: &AnyContext, tree: &mut Tree<T>, points: &Cloud<'_, T>) -> Result<()> {
    padding::refuse(points.offsets.total(), "building a tree")?;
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
