//! The chamfer distance between two batches of clouds.

mod cpu;
mod cuda;

use cuscratch_alloc::{
    AnyContext, Buffer, Context, DeviceBuffer, Error, Fenced, Ragged, Result, ScratchBuffer, View,
};
use cuscratch_kernel::internal::{Alarm, check_len};

use crate::knn::search;
use crate::members::{Cloud, Picked};
use crate::neighbors::Neighbors;
use crate::queries::{Order, Queries};
use crate::tree::Tree;
use crate::{AnyArray, KnnOptions, blank};

/// The result of [`chamfer`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Chamfer<O: ScratchBuffer = DeviceBuffer> {
    /// For each member: the mean over the first cloud's points, and that over the second's.
    pub means: Buffer<[f32; 2], O>,
    /// For the points of each cloud, the index of the nearest in the other's member.
    pub nearest: [Buffer<i64, O>; 2],
}

/// For each member, the mean squared distance from a point to the nearest of the other cloud, in both
/// directions. Their sum is the usual loss.
///
/// Two empty members give 0, and one empty beside one that is not is an error. Every run on one back
/// end gives the same bits. It builds both trees in scratch, about 70 bytes for each point.
///
/// ```
/// # use cuscratch_alloc::{Context, Stream};
/// # let cx = Context::new(Stream::host());
/// let (a, b) = ([[0.0, 0.0], [4.0, 0.0]], [[1.0, 0.0]]);
/// let found = cuscratch_bvh::chamfer(&cx, &a, &b)?;
/// assert_eq!(found.means.to_vec()?, [[5.0, 1.0]]);
/// let nearest = found.nearest.each_ref().map(|nearest| nearest.view());
/// let [_, for_b] = cuscratch_bvh::chamfer_backward(&cx, &a, &b, nearest, &[[1.0, 0.0]])?;
/// assert_eq!(for_b.to_vec()?, [[-2.0, 0.0]]);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn chamfer<'a, const D: usize, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    first: impl Into<Ragged<'a, [f32; D]>>,
    second: impl Into<Ragged<'a, [f32; D]>>,
) -> Result<Chamfer<O>> {
    let clouds = [
        Cloud::new("first", first.into(), cx.stream())?,
        Cloud::new("second", second.into(), cx.stream())?,
    ];
    let cx = &cx.erase();
    let mut means = blank(cx.output(), clouds[0].offsets.members())?;
    let [of_first, of_second] = forward(cx, &clouds, &mut means)?;
    Ok(Chamfer { means: means.downcast()?, nearest: [of_first.downcast()?, of_second.downcast()?] })
}

/// The gradients of [`chamfer`] for both clouds, given [`Chamfer::nearest`] and `upstream`, the
/// gradient of the means. A GPU adds by atomics, so its rounding differs from run to run.
pub fn chamfer_backward<'a, const D: usize, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    first: impl Into<Ragged<'a, [f32; D]>>,
    second: impl Into<Ragged<'a, [f32; D]>>,
    nearest: [View<'_, i64>; 2],
    upstream: impl Into<View<'a, [f32; 2]>>,
) -> Result<[Buffer<[f32; D], O>; 2]> {
    let clouds = [
        Cloud::new("first", first.into(), cx.stream())?,
        Cloud::new("second", second.into(), cx.stream())?,
    ];
    let upstream = upstream.into().fence("upstream", cx.stream())?;
    let [for_first, for_second] = backward(&cx.erase(), &clouds, nearest, &upstream)?;
    Ok([for_first.cast()?.downcast()?, for_second.cast()?.downcast()?])
}

fn check([first, second]: &[Cloud<'_>; 2]) -> Result<()> {
    let (members, given) = (first.offsets.members(), second.offsets.members());
    if members != given {
        return Err(Error::invalid(
            "second",
            format!("it has {given} members, and `first` has {members}"),
        ));
    }
    let mut pairs = first.offsets.ranges().zip(second.offsets.ranges());
    pairs.position(|(a, b)| a.is_empty() != b.is_empty()).map_or(Ok(()), |member| {
        Err(Error::invalid("second", format!("member {member} is empty in only one of the clouds")))
    })
}

fn forward(
    cx: &AnyContext,
    clouds: &[Cloud<'_>; 2],
    means: &mut AnyArray<[f32; 2]>,
) -> Result<[AnyArray<i64>; 2]> {
    check(clouds)?;
    let in_scratch = cx.with_output_in_scratch();
    let trees = [Tree::build(&in_scratch, &clouds[0])?, Tree::build(&in_scratch, &clouds[1])?];
    let mut from = |side: usize| -> Result<_> {
        // Each cloud's own tree has put it in order.
        let (queries, options) =
            (Queries::new(&clouds[side], Order::Of(&trees[side])), KnnOptions::default());
        let found =
            search(cx, &trees[1 - side], queries, 1, options, cx.scratch(), &mut Alarm::off())?;
        match cx.stream().queue() {
            None => cpu::average(
                &clouds[side].offsets,
                found.squared_distances.host(),
                side,
                means.host_mut(),
            ),
            Some(_) => {
                cuda::average(cx, &clouds[side].offsets, &found.squared_distances, side, means)?
            }
        }
        Ok(found.indices)
    };
    Ok([from(0)?, from(1)?])
}

/// One direction of a backward pass.
struct Backward<'a> {
    own: &'a Cloud<'a>,
    other: &'a Cloud<'a>,
    /// For each of its own points, a row of the other cloud.
    rows: AnyArray<u32>,
    upstream: &'a Fenced<'a, [f32; 2]>,
    side: usize,
}

fn backward(
    cx: &AnyContext,
    clouds: &[Cloud<'_>; 2],
    nearest: [View<'_, i64>; 2],
    upstream: &Fenced<'_, [f32; 2]>,
) -> Result<[AnyArray<f32>; 2]> {
    check(clouds)?;
    check_len("upstream", upstream.len(), &[clouds[0].offsets.members()])?;
    let zeros = |side: usize| cx.output().zeros(clouds[side].coordinates.len());
    let mut gradients = [zeros(0)?, zeros(1)?];
    for (side, indices) in nearest.into_iter().enumerate() {
        let (own, other, mut alarm) = (&clouds[side], &clouds[1 - side], Alarm::new(cx)?);
        check_len("nearest", indices.len(), &[own.len()])?;
        let indices = indices.fence("nearest", cx.stream())?;
        let (points, queries, picked) = (&*other.offsets, &*own.offsets, Picked::default());
        let neighbors = Neighbors { indices: &indices, k: 1, points, queries, heads: 1, picked };
        let pass = Backward { own, other, rows: neighbors.rows(cx, &mut alarm)?, upstream, side };
        let [for_own, for_other] =
            gradients.get_disjoint_mut([side, 1 - side]).expect("they differ");
        match cx.stream().queue() {
            None => cpu::backward(&pass, for_own.host_mut(), for_other.host_mut()),
            Some(_) => cuda::backward(cx, &pass, for_own, for_other)?,
        }
        alarm.wait(|| neighbors.find_bad_index())?;
    }
    Ok(gradients)
}
