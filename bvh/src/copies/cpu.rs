//! The twin of `copies.cu`.

use cuscratch_alloc::{AnyContext, Result};
use cuscratch_kernel::internal::{ItemSlot, scrambled};

use crate::real::Coordinate;
use crate::tree::{LEAF_POINTS, Tree, first_slot, narrow};

pub(super) fn hide<T: Coordinate>(
    cx: &AnyContext,
    tree: &mut Tree<T>,
    slots: &mut [ItemSlot],
    firsts: &mut [u32],
) -> Result<()> {
    let points = tree.points(cx.stream())?;
    let bits_of = |row: usize| points.point(row).map(|c| (c.into() + 0.0f64).to_bits());
    for (member, rows) in tree.offsets.ranges().enumerate() {
        for row in rows.clone() {
            let own = bits_of(row);
            let key = own.iter().fold(member as u64, |key, bits| scrambled(key) ^ bits);
            let at = ItemSlot::claim(slots, key, row, |other| {
                other >= rows.start && bits_of(other) == own
            });
            firsts[row] = slots[at].owner().unwrap_or(row) as u32;
        }
    }
    drop(points);

    for (member, rows) in tree.offsets.ranges().enumerate() {
        let is_copy = |index: T::Word| {
            let row = rows.start + narrow(index) as usize;
            row < rows.end && firsts[row] as usize != row
        };
        for point in
            tree.packed.host_mut()[rows.clone()].iter_mut().filter(|point| is_copy(point.index))
        {
            point.position = [T::nan(); 3];
        }
        let nodes = &mut tree.nodes.host_mut()[first_slot(&tree.offsets, member, LEAF_POINTS)..];
        for child in nodes[..rows.len().saturating_sub(1) / LEAF_POINTS].as_flattened_mut() {
            if child.min == child.max && is_copy(child.least_index) {
                (child.min, child.max) = ([T::infinity(); 3], [T::neg_infinity(); 3]);
                child.least_index = u32::MAX.into();
            }
        }
    }
    Ok(())
}

pub(super) fn fill(firsts: &[u32], rows: &mut [f32], width: usize) {
    for (row, first) in firsts.iter().map(|&first| first as usize).enumerate() {
        rows.copy_within(first * width..(first + 1) * width, row * width);
    }
}
