//! A leaf or an active tile of a grid that is being read.

use crate::IndexBox;
use crate::tree::{LOWER_LOG2, Leaf, LowerNode, Mask, set_bits};

pub(super) struct Piece<'a> {
    pub(super) leaves: IndexBox,
    /// Of each of those.
    pub(super) mask: Mask,
    /// In a float grid, a leaf's 512 values or a tile's one.
    pub(super) values: &'a [u8],
    pub(super) indices: Indices,
}

/// How the file numbers a piece's voxels.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Indices {
    /// One after the other, from this one.
    Running(u64),
    /// By their offsets in the leaf, from this one.
    ByOffset(u64),
    /// All have this one.
    Shared(u64),
}

impl Piece<'_> {
    fn is_tile(&self) -> bool {
        self.values.len() == size_of::<f32>()
    }

    pub(super) fn voxel_count(&self) -> usize {
        self.leaves.volume() as usize * self.mask.count() as usize
    }

    /// What a tile takes as nodes, with so many bytes for each voxel. A leaf takes little more than
    /// it does in the file.
    pub(super) fn added_bytes(&self, of_voxel: usize) -> usize {
        let leaves = if self.is_tile() { self.leaves.volume() as usize } else { 0 };
        let each = size_of::<Leaf>() + 512 * of_voxel;
        leaves * each + (leaves >> (3 * LOWER_LOG2)) * size_of::<LowerNode>()
    }

    /// One for each of its voxels.
    pub(super) fn read_values(&self, rows: &mut [f32]) {
        let (values, _) = self.values.as_chunks();
        if self.is_tile() {
            return rows.fill(f32::from_le_bytes(values[0]));
        }
        for (row, offset) in rows.iter_mut().zip(set_bits(&self.mask.planes)) {
            *row = f32::from_le_bytes(values[offset]);
        }
    }

    pub(super) fn last_index(&self) -> u64 {
        match self.indices {
            Indices::Running(first) => first.saturating_add(self.voxel_count() as u64 - 1),
            Indices::ByOffset(first) => first.saturating_add(511),
            Indices::Shared(index) => index,
        }
    }

    /// One for each of its voxels.
    pub(super) fn read_indices(&self, rows: &mut [i64]) {
        match self.indices {
            Indices::Running(first) => {
                rows.iter_mut().zip(first as i64..).for_each(|(a, b)| *a = b)
            }
            Indices::ByOffset(first) => {
                for (row, offset) in rows.iter_mut().zip(set_bits(&self.mask.planes)) {
                    *row = first as i64 + offset as i64;
                }
            }
            Indices::Shared(index) => rows.fill(index as i64),
        }
    }
}
