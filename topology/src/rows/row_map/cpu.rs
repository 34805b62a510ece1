use crate::AnyGrids;
use crate::tree::set_bits;

pub(super) fn map_rows(from: &AnyGrids, to: &AnyGrids, rows: &mut [i64]) {
    from.for_each_leaf(rows, 1, |member, leaf, rows| {
        let tree = to.tree(member);
        let twin = tree.find_leaf(leaf.at());
        for (row, offset) in rows.iter_mut().zip(set_bits(&leaf.mask.planes)) {
            let found = twin.and_then(|twin| Some(tree.first_row(twin) + twin.rank_of(offset)?));
            *row = found.map_or(-1, |found| found as i64);
        }
    });
}
