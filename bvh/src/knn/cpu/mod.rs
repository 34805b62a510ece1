mod extremes;
mod packet;

use cuscratch_alloc::{AnyContext, Result};
use cuscratch_kernel::internal::Parts;
use packet::Packet;
use rayon::prelude::*;

use super::{Found, Search};
use crate::lanes::LANES;
use crate::members::member_holding;
use crate::queries::Queries;
use crate::queries::cpu::{Query, Schedule, Walker};
use crate::real::Coordinate;
use crate::tree::Tree;

/// Calls `visit` with each query and its best candidates. Those of its `places` that stay empty hold `bound`.
pub(crate) fn for_each_list<T: Coordinate>(
    cx: &AnyContext,
    tree: &Tree<T>,
    queries: Queries<'_, T>,
    places: usize,
    bound: T::Candidate,
    visit: impl Fn(&Query<T>, &[T::Candidate]) + Sync,
) -> Result<()> {
    Schedule::new(cx, tree, queries)?.tasks().for_each(|queries| {
        let mut packet = Packet::new(Walker::new(tree), places, bound);
        for queries in queries.chunk_by(|a, b| a.member == b.member).flat_map(|of| of.chunks(LANES))
        {
            queries.iter().zip(packet.answer(queries)).for_each(|(query, best)| visit(query, best));
        }
    });
    Ok(())
}

pub(super) fn search<T: Coordinate>(
    cx: &AnyContext,
    search: &Search<'_, T>,
    found: &mut Found<T>,
) -> Result<()> {
    let (k, bound) = (search.k, search.farthest().with_index(u32::MAX));
    // One more place shows whether the radius holds more.
    let places = k + usize::from(!found.truncated.is_empty());
    let (indices, distances) =
        (Parts::new(found.indices.host_mut()), Parts::new(found.squared_distances.host_mut()));
    let truncated = Parts::new(found.truncated.host_mut());
    let store = |&Query { row, .. }: &Query<T>, best: &[T::Candidate]| {
        // SAFETY: each row has one turn.
        let own = unsafe {
            indices
                .take(k * row..k * (row + 1))
                .iter_mut()
                .zip(distances.take(k * row..k * (row + 1)))
        };
        for ((index, distance), &kept) in own.zip(best) {
            let (squared, point) = T::split(kept);
            (*index, *distance) =
                if kept < bound { (point.into(), squared) } else { (-1, T::infinity()) };
        }
        if let Some(&beyond) = best.get(k) {
            // SAFETY: as above.
            unsafe { truncated.take(row..row + 1)[0] = (beyond < bound).into() };
        }
    };
    for_each_list(cx, search.tree, search.queries, places, bound, store)?;
    if search.queries.ranks_extremes {
        extremes::mend(search, found);
    }
    add_extras(search, found);
    Ok(())
}

fn add_extras<T: Coordinate>(search: &Search<'_, T>, found: &mut Found<T>) {
    let (Search { points, k, .. }, indices) = (*search, found.indices.host_mut());
    let first_point = |place: usize| {
        points.offsets.as_slice()[member_holding(&search.queries.cloud.offsets, place / k)]
    };
    let counts = found.counts.host_mut().par_iter_mut().zip(indices.par_chunks(k));
    counts
        .for_each(|(count, indices)| *count = indices.partition_point(|&index| index >= 0) as u32);

    let positions = found.positions.host_mut().par_chunks_mut(points.dimensions).zip(&*indices);
    positions.enumerate().filter(|(_, (_, index))| **index >= 0).for_each(
        |(place, (position, &index))| {
            position.copy_from_slice(
                &points.point(first_point(place) + index as usize)[..points.dimensions],
            );
        },
    );
    if search.options.packed_indices {
        let filled = indices.par_iter_mut().enumerate().filter(|(_, index)| **index >= 0);
        filled.for_each(|(place, index)| *index += first_point(place) as i64);
    }
}
