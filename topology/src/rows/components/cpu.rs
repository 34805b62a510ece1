use cuscratch_kernel::internal::Forest;
use rayon::prelude::*;

use crate::tree::{LEAF_LOG2, child_at, set_bits};
use crate::{Grids, Neighbors};

pub(super) fn join(grids: &Grids, neighbors: Neighbors, links: &mut [u32], firsts: &mut [u64]) {
    let forest = Forest::new(links);
    let steps = Vec::from_iter(neighbors.offsets().filter(|&step| step < [0; 3]));
    grids.for_each_leaf(firsts, 1, |member, leaf, _| {
        let tree = grids.tree(member);
        for (offset, row) in set_bits(&leaf.mask.planes).zip(tree.first_row(leaf)..) {
            let [x, y, z] = child_at(leaf.at(), offset, LEAF_LOG2);
            let others = steps.iter().filter_map(|&[i, j, k]| {
                tree.find_row([x.checked_add(i)?, y.checked_add(j)?, z.checked_add(k)?])
            });
            others.for_each(|other| forest.join(row, other));
        }
    });
    firsts.iter_mut().zip(links).for_each(|(first, link)| *first = (*link == 0).into());
}

pub(super) fn label(links: &mut [u32], firsts: &[u64], labels: &mut [i64]) {
    let forest = Forest::new(links);
    labels
        .par_iter_mut()
        .enumerate()
        .for_each(|(row, label)| *label = firsts[forest.root(row)] as i64);
}
