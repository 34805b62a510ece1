//! The parts of a NanoVDB float grid that differ from an index grid's.

use bytemuck::{Pod, Zeroable};

use crate::tree::Mask;
use crate::{Coord, IndexBox};

/// Of the active values under a node.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Statistics {
    min: f32,
    max: f32,
    /// The grid's flags say that these two are not set.
    mean_and_deviation: [f32; 2],
}

impl Statistics {
    pub(super) fn of(value: f32) -> Self {
        Self { min: value, max: value, ..Self::zeroed() }
    }

    pub(super) fn join(self, other: Self) -> Self {
        Self { min: self.min.min(other.min), max: self.max.max(other.max), ..self }
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct FloatRoot {
    pub(super) bounds: IndexBox,
    pub(super) tiles: u32,
    pub(super) background: f32,
    pub(super) statistics: Statistics,
    pub(super) padding: [u32; 4],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct FloatTile {
    pub(super) key: u64,
    /// Bytes from the root to the upper node, or 0 for a tile of one value.
    pub(super) child: u64,
    pub(super) active: u32,
    pub(super) value: f32,
    pub(super) padding: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct FloatLeaf {
    pub(super) min: Coord,
    pub(super) extent: [u8; 3],
    pub(super) flags: u8,
    pub(super) mask: Mask,
    pub(super) statistics: Statistics,
    pub(super) values: [f32; 512],
}
