use crate::Coord;
use crate::tree::{Mask, Tree, set_bits};

pub(super) fn keep_rows(tree: Tree<'_>, at: Coord, keep: &[u8]) -> Option<Mask> {
    let leaf = tree.find_leaf(at)?;
    let mut kept = Mask::default();
    for (offset, &keep) in set_bits(&leaf.mask.planes).zip(&keep[tree.first_row(leaf)..]) {
        kept.planes[offset / 64] |= u64::from(keep != 0) << (offset % 64);
    }
    Some(kept)
}

pub(super) fn keep_bits(tree: Tree<'_>, at: Coord, keep: &[[u64; 8]]) -> Option<Mask> {
    let leaf = tree.find_leaf(at)?;
    let index = tree.member.before.leaves as usize + tree.leaves.element_offset(leaf)?;
    Some(leaf.mask & Mask { planes: keep[index] })
}
