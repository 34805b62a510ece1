//! How far apart a scan's points lie, from a sample of them.

use cuscratch_alloc::{AnyContext, Offsets, Result};
use cuscratch_bvh::{self as bvh, Coordinate, KnnOptions};
use cuscratch_kernel::internal::scrambled;

use super::{Scan, cuda};
use crate::blank;

const SAMPLES: usize = 1024;
/// A point and eight others.
const NEIGHBORS: usize = 9;

/// It is 0 for a member that has too few points. It waits for the host.
pub(super) fn of_members<T: Coordinate>(cx: &AnyContext, scan: &Scan<'_, T>) -> Result<Vec<f64>> {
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
    let squares = nearest.squared_distances.to_vec()?;
    let spacing = |own: std::ops::Range<usize>| {
        let mut all =
            Vec::from_iter(own.map(|sample| squares[sample * NEIGHBORS + NEIGHBORS - 1].into()));
        all.sort_unstable_by(f64::total_cmp);
        all.get(all.len() * 9 / 10).map_or(0.0, |square| square.sqrt())
    };
    Ok(samples.ranges().map(spacing).collect())
}
