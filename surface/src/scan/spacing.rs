//! Where a scan's points lie and how far apart, from a sample of them.

use cuscratch_alloc::{AnyContext, Offsets, Result};
use cuscratch_bvh::{self as bvh, Coordinate, KnnOptions};
use cuscratch_kernel::internal::scrambled;

use super::{Scan, cuda};
use crate::blank;

const SAMPLES: usize = 1024;
/// A point and eight others.
const NEIGHBORS: usize = 9;

/// Both are 0 for a member that has too few points.
pub(super) struct Extent {
    pub(super) spacing: f64,
    /// The median along each axis.
    pub(super) middle: [f64; 3],
}

/// It waits for the host.
pub(super) fn of_members<T: Coordinate>(
    cx: &AnyContext,
    scan: &Scan<'_, T>,
) -> Result<Vec<Extent>> {
    let members = scan.tree.offsets();
    let counts = members
        .ranges()
        .map(|rows| if rows.len() < NEIGHBORS { 0 } else { rows.len().min(SAMPLES) });
    let samples = Offsets::from_counts(counts)?;
    // One from each of so many runs of rows. An even stride could fall in step with a scanner's beams.
    let picked = members.ranges().zip(samples.ranges()).flat_map(|(rows, own)| {
        let runs = own.len();
        let start_of = move |run: usize| rows.start + run * rows.len() / runs;
        (0..runs).map(move |run| {
            (start_of(run) + scrambled(run as u64) as usize % (start_of(run + 1) - start_of(run)))
                as u32
        })
    });
    let (picked, mut queries) = (Vec::from_iter(picked), blank(cx.scratch(), samples.total())?);
    match queries.as_host_slice_mut() {
        Some(queries) => queries
            .iter_mut()
            .zip(picked)
            .for_each(|(query, row)| *query = scan.points.host()[row as usize]),
        None => cuda::pick(cx, scan, &cx.scratch().upload(&picked)?, &mut queries)?,
    }
    let nearest = bvh::knn(
        &cx.with_value_checks(false),
        scan.tree,
        (&queries, &samples),
        NEIGHBORS,
        KnnOptions::default(),
    )?;
    let (squares, places) = (nearest.squared_distances.to_vec()?, queries.to_vec()?);
    let extent = |own: std::ops::Range<usize>| {
        let tenth = |nth: usize, of: &dyn Fn(usize) -> T| {
            let mut all = Vec::from_iter(own.clone().map(|sample| of(sample).into()));
            all.sort_unstable_by(f64::total_cmp);
            all.get(all.len() * nth / 10).copied().unwrap_or(0.0)
        };
        Extent {
            spacing: tenth(9, &|sample| squares[sample * NEIGHBORS + NEIGHBORS - 1]).sqrt(),
            middle: [0, 1, 2].map(|axis| tenth(5, &|sample| places[sample][axis])),
        }
    };
    Ok(samples.ranges().map(extent).collect())
}
