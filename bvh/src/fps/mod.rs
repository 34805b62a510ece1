//! Farthest point sampling.

mod cpu;
mod cuda;
mod describe;
mod options;

use cuscratch_alloc::internal::padding;
use cuscratch_alloc::{
    AnyContext, Buffer, Context, DeviceBuffer, Error, Offsets, Ragged, Result, ScratchBuffer,
};
use cuscratch_kernel::internal::{Alarm, on_host};
use options::Method;
pub use options::{Approximation, Counts, FpsMode, FpsOptions, Start};

use crate::members::Cloud;
use crate::tree::Tree;
use crate::{AnyArray, blank};

/// A member up to this size fits one block's registers.
const SMALL_MEMBER: usize = 4096;
/// Fewer anchors are always exact, since one that is ill placed would leave a wide gap.
const LEAST_APPROXIMATED: usize = 1024;
/// The bits of a Morton code, for all axes together.
const MORTON_BITS: u32 = 30;
/// In a smaller box, the squares of distances between neighbours vanish in f32.
const LEAST_SIDE: f32 = 1e-15;

/// The result of [`fps`]. Of its fields, two have a row for each point, and the others one for
/// each anchor. Indices and anchors' numbers count from the first of their member, unless
/// [`FpsOptions::packed_indices`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Sampled<const D: usize, O: ScratchBuffer = DeviceBuffer> {
    /// Where each member's anchors start.
    pub offsets: Offsets,
    /// The anchors' indices, in the order in which they were picked.
    pub indices: Buffer<i64, O>,
    /// Their positions.
    pub points: Buffer<[f32; D], O>,
    /// For each point, the number of its nearest anchor. An anchor belongs to itself, and other
    /// ties go to the earliest.
    pub nearest_anchor: Buffer<i32, O>,
    /// For each point, its squared distance to that anchor.
    pub nearest_anchor_dist_sq: Buffer<f32, O>,
    /// The largest squared distance among each anchor's points.
    pub anchor_radius: Buffer<f32, O>,
    /// The number of each anchor's points, itself included.
    pub anchor_counts: Buffer<i32, O>,
    /// The anchors' numbers, sorted by Morton code and then by index. The code cuts each axis of
    /// the member's box into 2^(30 / D) cells, and has x highest.
    pub coarse_order: Buffer<i64, O>,
}

impl<const D: usize, O: ScratchBuffer> Sampled<D, O> {
    /// torchbvh's other name for [`Self::indices`].
    pub fn selection_order_indices(&self) -> &Buffer<i64, O> {
        &self.indices
    }
}

/// Picks anchors from each member: the start, and then again and again the point that is farthest
/// from all anchors so far, or the lowest index among several. Distances are as in
/// [`knn`](crate::knn).
///
/// A count is from 1 to its member's size, or 0 for an empty member. A point that is not finite is
/// an error that names its row. So is a member under 1e-15 wide, or with a point over 1.8e19 from all
/// anchors, since f32 has no squares for those. On a GPU, members of up to 4,096 points take one launch
/// and no scratch, and larger ones up to 100 bytes of scratch for each point and 70 for each anchor.
///
/// ```
/// # use cuscratch_alloc::{Context, Stream};
/// # use cuscratch_bvh::{self as bvh, FpsOptions};
/// # let cx = Context::new(Stream::host());
/// let line = [[0.0, 0.0], [1.0, 0.0], [4.0, 0.0], [9.0, 0.0]];
/// let sampled = bvh::fps(&cx, &line, 3, FpsOptions::default())?;
/// assert_eq!(sampled.indices.to_vec()?, [0, 3, 2]);
/// assert_eq!(sampled.nearest_anchor.to_vec()?, [0, 0, 2, 1]);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn fps<'a, const D: usize, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    points: impl Into<Ragged<'a, [f32; D]>>,
    counts: impl Into<Counts<'a>>,
    options: FpsOptions<'_>,
) -> Result<Sampled<D, O>> {
    let points = Cloud::new("points", points.into(), cx.stream())?;
    sample(&cx.erase(), &points, counts.into(), options)
}

fn sample<const D: usize, O: ScratchBuffer>(
    cx: &AnyContext,
    points: &Cloud<'_>,
    counts: Counts<'_>,
    options: FpsOptions<'_>,
) -> Result<Sampled<D, O>> {
    padding::refuse(points.offsets.total(), "`fps`")?;
    let (offsets, method) = (counts.offsets(&points.offsets, options)?, options.mode.method()?);
    let job = Job { points, anchors: &offsets, start: options.start, method };
    let mut fields = job.run(cx)?;
    if options.packed_indices {
        describe::pack(cx, &job, &mut fields)?;
    }
    Ok(Sampled {
        offsets,
        indices: fields.indices.downcast()?,
        points: fields.points.cast()?.downcast()?,
        nearest_anchor: fields.nearest_anchor.downcast()?,
        nearest_anchor_dist_sq: fields.distances.downcast()?,
        anchor_radius: fields.anchor_radius.downcast()?,
        anchor_counts: fields.anchor_counts.downcast()?,
        coarse_order: fields.coarse_order.downcast()?,
    })
}

/// Checked and fenced arguments.
struct Job<'a> {
    points: &'a Cloud<'a>,
    anchors: &'a Offsets,
    start: Start<'a>,
    method: Method,
}

/// The buffers of a [`Sampled`].
struct Fields {
    indices: AnyArray<i64>,
    points: AnyArray<f32>,
    nearest_anchor: AnyArray<i32>,
    distances: AnyArray<f32>,
    anchor_radius: AnyArray<f32>,
    anchor_counts: AnyArray<i32>,
    coarse_order: AnyArray<i64>,
}

impl Job<'_> {
    fn sizes(&self) -> impl Iterator<Item = usize> {
        self.points.offsets.ranges().map(|rows| rows.len())
    }

    /// Fails on the first member whose distances have no squares in f32, among those of the sizes
    /// that have been sampled. On a GPU it copies all points and distances.
    fn find_out_of_scale(&self, fields: &Fields, is_sampled: fn(usize) -> bool) -> Result<()> {
        let coordinates = on_host(*self.points.coordinates)?;
        let distances = on_host(fields.distances.view())?;
        let width = self.points.dimensions;
        let members = self.points.offsets.ranges().enumerate();
        for (member, rows) in members.filter(|(_, rows)| is_sampled(rows.len())) {
            let points = coordinates[width * rows.start..width * rows.end].chunks(width);
            let [low, high] = corners(points.map(|at| [at[0], at[1], at[width - 1]]));
            let side = (0..3).map(|i| high[i] - low[i]).fold(0.0, f32::max);
            if (side > 0.0 && side < LEAST_SIDE) || distances[rows].contains(&f32::INFINITY) {
                let reason = format!(
                    "member {member} is {side:e} wide, and f32 cannot square its distances; give \
                     the points in another unit"
                );
                return Err(Error::invalid("points", reason));
            }
        }
        Ok(())
    }

    fn run(&self, cx: &AnyContext) -> Result<Fields> {
        let (output, rows, anchors) = (cx.output(), self.points.len(), self.anchors.total());
        let mut fields = Fields {
            indices: blank(output, anchors)?,
            points: blank(output, anchors * self.points.dimensions)?,
            nearest_anchor: blank(output, rows)?,
            distances: blank(output, rows)?,
            anchor_radius: blank(output, anchors)?,
            anchor_counts: blank(output, anchors)?,
            coarse_order: blank(output, anchors)?,
        };
        let cx = &cx.with_output_in_scratch();
        if cx.stream().queue().is_none() {
            cpu::pick(cx, self, &Tree::build(cx, self.points)?, &mut fields)?;
            describe::on_host(self, &mut fields);
            Alarm::new(cx)?.wait(|| self.find_out_of_scale(&fields, |_| true))?;
            return Ok(fields);
        }
        if self.sizes().any(|len| len > SMALL_MEMBER) {
            let tree = Tree::build(cx, self.points)?;
            cuda::pick_large(cx, self, &tree, &mut fields.indices)?;
            describe::on_gpu(cx, self, &tree, &mut fields)?;
        }
        cuda::sample_small(cx, self, &mut fields)?;
        Ok(fields)
    }
}

/// The least and the greatest corner of the box around `points`.
fn corners(points: impl Iterator<Item = [f32; 3]>) -> [[f32; 3]; 2] {
    points.fold([[f32::MAX; 3], [f32::MIN; 3]], |[low, high], point| {
        [[0, 1, 2].map(|i| low[i].min(point[i])), [0, 1, 2].map(|i| high[i].max(point[i]))]
    })
}
