use cuscratch_alloc::{AnyContext, Result};

use super::Injection;
use crate::AnyArray;
use crate::tree::set_bits;

pub(super) fn inject(
    cx: &AnyContext,
    injection: Injection<'_>,
    bytes: usize,
) -> Result<AnyArray<u8>> {
    let Injection { from, to, values, row_bytes, fill } = injection;
    let mut carried = cx.output().zeros(bytes)?;
    to.for_each_leaf(carried.host_mut(), row_bytes, |member, leaf, rows| {
        let tree = from.tree(member);
        let source = tree.find_leaf(leaf.at());
        for (row, offset) in rows.chunks_mut(row_bytes).zip(set_bits(&leaf.mask.planes)) {
            match source.and_then(|source| Some(tree.first_row(source) + source.rank_of(offset)?)) {
                Some(found) => {
                    row.copy_from_slice(&values.host()[found * row_bytes..][..row_bytes])
                }
                None => {
                    row.chunks_mut(fill.len()).for_each(|element| element.copy_from_slice(fill))
                }
            }
        }
    });
    Ok(carried)
}
