//! Where a scan's points lie, and how far apart.
//!
//! A point's *reach* is the distance of its eighth neighbour. One that is long belongs to a stray or to a sparse surface. A point is
//! *smooth* if it and its neighbours lie as their normals say, and not on a line. It is on a surface if half of those are smooth too.

mod cpu;
pub(super) mod cuda;

use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::{AnyContext, Offsets, Result};
use cuscratch_bvh::{self as bvh, Coordinate, KnnOptions};
use cuscratch_kernel::device_struct;
use cuscratch_kernel::internal::scrambled;

use super::{SPARSEST, Scan};
use crate::{AnyArray, blank};

const SAMPLES: usize = 1024;
/// A point and eight others.
const NEIGHBORS: usize = 9;
/// The root mean square of the sines at which a smooth point's neighbours may leave its surface.
const MOST_SLOPE: f32 = 0.15;
/// The least such sine at which they leave the line to the farthest.
const LEAST_SPREAD: f32 = 0.3;
/// The least mean cosine between their normals and its own.
const LEAST_AGREEMENT: f32 = 0.7;
/// A point that is not smooth, though so many of its neighbours are, lies off their surface. It gets a negative spacing.
const SMOOTH_AROUND_STRAY: usize = 7;
/// Where most points lie on a surface, the others raise the spacing to at most so many times theirs.
const MOST_RAISED: f64 = 1.2;
/// A point's own spacing is this share of its reach, so that those at an even scan's edge have the usual one.
const OF_REACH: f32 = 2.0 / 3.0;

device_struct! {
    #[derive(Clone, Copy, Pod, Zeroable)]
    struct Sample {
        position: [f64; 3],
        reach: f32,
        spacing: f32,
        /// Of all the points of its member.
        widest: f32,
        /// The only field that the host writes.
        row: u32,
    }
}

/// All are 0 for a member that has too few points.
pub(super) struct Extent {
    pub(super) spacing: f64,
    /// The widest and the root mean square of the points' own, where none counts as less than that one.
    pub(super) widest: f64,
    pub(super) by_area: f64,
    /// Whether hardly any of its points lie on a smooth surface.
    pub(super) is_rough: bool,
    /// The median along each axis.
    pub(super) middle: [f64; 3],
}

impl Extent {
    fn of(samples: &[Sample]) -> Self {
        let tenth = |nth: usize, mut all: Vec<f64>| {
            let at = all.len() * nth / 10;
            if all.is_empty() { 0.0 } else { *all.select_nth_unstable_by(at, f64::total_cmp).1 }
        };
        let reaches = |least: f32| {
            Vec::from_iter(samples.iter().filter(|it| it.spacing > least).map(|it| it.reach.into()))
        };
        let (of_all, on_surfaces) = (tenth(9, reaches(f32::MIN)), reaches(0.0));
        let is_rough = 100 * on_surfaces.len() < samples.len();
        let is_smooth = 2 * on_surfaces.len() > samples.len();
        let spacing =
            if is_smooth { of_all.min(MOST_RAISED * tenth(9, on_surfaces)) } else { of_all };
        let allowed = |own: f32| f64::from(own).max(spacing).min(SPARSEST * spacing);
        let squares: f64 = samples.iter().map(|sample| allowed(sample.spacing).powi(2)).sum();
        Self {
            spacing,
            is_rough,
            widest: samples.first().map_or(0.0, |sample| allowed(sample.widest)),
            by_area: (squares / samples.len().max(1) as f64).sqrt(),
            middle: [0, 1, 2]
                .map(|axis| tenth(5, samples.iter().map(|it| it.position[axis]).collect())),
        }
    }
}

/// Each point's neighbours, and what is found from them.
struct Survey<T: Coordinate> {
    /// Rows of the scan, or -1.
    nearest: AnyArray<i64>,
    squares: AnyArray<T>,
    /// Negative unless the point is smooth.
    reaches: AnyArray<f32>,
    spacings: AnyArray<f32>,
    samples: AnyArray<Sample>,
}

/// One from each of some runs of `len` places. An even stride could fall in step with a scanner's beams.
fn pick(len: usize) -> impl Iterator<Item = usize> {
    let runs = if len < NEIGHBORS { 0 } else { len.min(SAMPLES) };
    let start_of = move |run: usize| run * len / runs;
    (0..runs).map(move |run| {
        start_of(run) + scrambled(run as u64) as usize % (start_of(run + 1) - start_of(run))
    })
}

/// Also each point's own spacing, which is not positive if it is on no surface. It waits for the host.
pub(super) fn of_members<T: Coordinate>(
    cx: &AnyContext,
    scan: &Scan<'_, T>,
) -> Result<(Vec<Extent>, AnyArray<f32>)> {
    let members = scan.tree.offsets();
    let options = KnnOptions::default().with_packed_indices().with_radius(f32::INFINITY);
    let found = bvh::knn_of_points(cx, scan.tree, NEIGHBORS, options)?;
    let mut survey = Survey {
        samples: blank(cx.scratch(), 0)?,
        nearest: found.indices,
        squares: found.squared_distances,
        reaches: blank(cx.scratch(), members.total())?,
        spacings: blank(cx.scratch(), members.total())?,
    };
    let mut sample = |picked: Vec<Vec<usize>>| -> Result<_> {
        let runs = Offsets::from_counts(picked.iter().map(Vec::len))?;
        let samples =
            picked.iter().flatten().map(|&row| Sample { row: row as u32, ..Sample::zeroed() });
        survey.samples = cx.scratch().upload(&Vec::from_iter(samples))?;
        match cx.stream().queue() {
            None => cpu::survey(scan, &runs, &mut survey),
            Some(_) => cuda::survey(cx, scan, &mut survey)?,
        }
        Ok((survey.samples.to_vec()?, runs))
    };
    let (mut samples, mut runs) = sample(
        members.ranges().map(|rows| pick(rows.len()).map(|at| rows.start + at).collect()).collect(),
    )?;
    // A copy has no neighbours.
    if samples.iter().any(|it| it.reach == 0.0) {
        (samples, runs) = sample(
            scan.distinct_rows()?
                .iter()
                .map(|rows| pick(rows.len()).map(|at| rows[at]).collect())
                .collect(),
        )?;
    }
    Ok((runs.ranges().map(|own| Extent::of(&samples[own])).collect(), survey.spacings))
}
