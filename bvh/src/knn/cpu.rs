use rayon::prelude::*;

use super::{Found, MAX_K, Search};
use crate::samples::sample_of;
use crate::tree::{COUNT_BITS, Child, LEAF, Tree};

fn candidate([x, y, z]: [f32; 3], index: u32) -> u64 {
    u64::from((x * x + y * y + z * z).to_bits()) << 32 | u64::from(index)
}

/// `best` is sorted, and its last is the bound.
fn visit(tree: &Tree, link: u32, query: [f32; 3], excluded: Option<u32>, best: &mut [u64]) {
    let last = best.len() - 1;
    if link & LEAF != 0 {
        let (first, count) = ((link & !LEAF) >> COUNT_BITS, link % (1 << COUNT_BITS));
        for point in &tree.packed.host()[first as usize..][..count as usize] {
            let found =
                candidate([0, 1, 2].map(|axis| query[axis] - point.position[axis]), point.index);
            if found < best[last] && Some(point.index) != excluded {
                let place = best.partition_point(|&kept| kept < found);
                best.copy_within(place..last, place + 1);
                best[place] = found;
            }
        }
        return;
    }
    // Rounding keeps order, so no point of a child can be a better candidate than this.
    let least = |child: Child| {
        let gaps =
            [0, 1, 2].map(|i| (child.min[i] - query[i]).max(query[i] - child.max[i]).max(0.0));
        (candidate(gaps, child.least_index), child.link)
    };
    let [a, b] = tree.nodes.host()[link as usize].map(least);
    for (least, link) in [a.min(b), a.max(b)] {
        if least < best[last] {
            visit(tree, link, query, excluded, best);
        }
    }
}

pub(super) fn search(search: &Search<'_>, found: &mut Found) {
    let Search { tree, points, k, options, .. } = *search;
    let (queries, bound) = (search.queries.unwrap_or(points), search.bound());
    let rows = found
        .indices
        .host_mut()
        .par_chunks_mut(k)
        .zip(found.squared_distances.host_mut().par_chunks_mut(k));
    rows.enumerate().for_each(|(row, (indices, distances))| {
        let (sample, query) = (sample_of(&queries.offsets, row), queries.point(row));
        let excluded =
            options.exclude_self.then(|| (row - queries.offsets.as_slice()[sample]) as u32);
        let best = &mut [bound; MAX_K][..k];
        if query.iter().all(|c| c.is_finite()) {
            visit(tree, tree.roots.host()[sample].link, query, excluded, best);
        }
        for ((index, distance), &kept) in indices.iter_mut().zip(distances).zip(&*best) {
            (*index, *distance) = match kept < bound {
                true => ((kept as u32).into(), f32::from_bits((kept >> 32) as u32)),
                false => (-1, f32::INFINITY),
            };
        }
    });

    let indices = found.indices.host();
    found.counts.host_mut().par_iter_mut().zip(indices.par_chunks(k)).for_each(
        |(count, indices)| {
            *count = indices.partition_point(|&index| index >= 0) as u32;
        },
    );
    let positions = found.positions.host_mut().par_chunks_mut(tree.dimensions).zip(indices);
    positions.enumerate().filter(|(_, (_, index))| **index >= 0).for_each(
        |(place, (position, &index))| {
            let first = points.offsets.as_slice()[sample_of(&queries.offsets, place / k)];
            position.copy_from_slice(&points.point(first + index as usize)[..tree.dimensions]);
        },
    );
}
