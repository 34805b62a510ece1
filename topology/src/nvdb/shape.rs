//! How a grid's value type moves the parts of its nodes.

use std::mem::offset_of;

use super::bytes::Parsed;
use super::float_nodes::{FloatLeaf, FloatRoot, FloatTile};

pub(super) const FLOAT_TYPE: u32 = 1;
/// Where a float grid's root tile has its value, and its leaf its 512.
pub(super) const TILE_VALUE: usize = offset_of!(FloatTile, value);
pub(super) const LEAF_VALUES: usize = offset_of!(FloatLeaf, values);
/// Where an index grid's root tile has its index.
pub(super) const TILE_INDEX: usize = 24;

/// Which voxels of a leaf have an index.
#[derive(Clone, Copy)]
pub(super) enum Indexing {
    All,
    Active,
}

impl Indexing {
    /// By NanoVDB's number for the type. `None` if it is no index grid.
    pub(super) fn of(grid_type: u32) -> Option<Self> {
        match grid_type {
            19 | 21 => Some(Self::All),
            20 | 22 => Some(Self::Active),
            _ => None,
        }
    }
}

/// In bytes.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub(super) root: usize,
    pub(super) root_tile: usize,
    /// What stands between a node's masks and its table.
    pub(super) statistics: usize,
    pub(super) table_entry: usize,
    /// As much of a leaf as is read.
    pub(super) leaf: usize,
}

impl Shape {
    pub(super) const FLOAT: Self = Self {
        root: size_of::<FloatRoot>(),
        root_tile: size_of::<FloatTile>(),
        statistics: 32,
        table_entry: 8,
        leaf: size_of::<FloatLeaf>(),
    };

    /// By NanoVDB's number for the type.
    pub(super) fn of(grid_type: u32) -> Parsed<Self> {
        let [root, root_tile, statistics, table_entry] = match grid_type {
            FLOAT_TYPE => return Ok(Self::FLOAT),
            // Up to 48 bits, and quantized floats.
            3 | 4 | 8..=16 | 24..=26 => [64, 32, 32, 8],
            // 64 bits, and indices.
            2 | 5 | 19..=23 => [96, 32, 32, 8],
            // Vec3f, Vec3d, Vec4f and Vec4d.
            6 => [96, 32, 32, 16],
            7 => [128, 64, 64, 24],
            17 => [96, 64, 64, 16],
            18 => [160, 64, 96, 32],
            _ => return Err(format!("its value type, {grid_type}, is unknown")),
        };
        Ok(Self { root, root_tile, statistics, table_entry, leaf: LEAF_VALUES })
    }
}
