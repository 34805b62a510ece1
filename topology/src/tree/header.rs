//! The part of a grid before its root tiles. The host writes it for both back ends.

use std::array;

use bytemuck::{Pod, Zeroable};
use cuscratch_kernel::device_struct;

use super::{Census, HAS_BOUNDS, Member};
use crate::{IndexBox, Transform};

const BREADTH_FIRST: u32 = 1 << 5;
const NO_CHECKSUM: u64 = u64::MAX;
const INDEX_GRID_CLASS: u32 = 8;

device_struct! {
    #[derive(Clone, Copy, Pod, Zeroable)]
    pub(crate) struct GridHeader {
        pub(crate) magic: [u8; 8],
        pub(crate) checksum: u64,
        pub(crate) version: u32,
        pub(crate) flags: u32,
        pub(crate) index: u32,
        pub(crate) count: u32,
        pub(crate) bytes: u64,
        pub(crate) name: [u8; 256],
        /// The next four fields, rounded.
        pub(crate) single_precision: [f32; 22],
        pub(crate) matrix: [f64; 9],
        pub(crate) inverse: [f64; 9],
        pub(crate) translation: [f64; 3],
        pub(crate) taper: f64,
        pub(crate) world_bounds: [[f64; 3]; 2],
        pub(crate) voxel_size: [f64; 3],
        pub(crate) grid_class: u32,
        pub(crate) grid_type: u32,
        pub(crate) blind_data_offset: u64,
        pub(crate) blind_data_count: u32,
        pub(crate) padding: u32,
        /// The number of voxels, and one for the background.
        pub(crate) value_count: u64,
        pub(crate) reserved: u64,
    }

    #[derive(Clone, Copy, Pod, Zeroable)]
    pub(crate) struct TreeHeader {
        /// Bytes from here to the first leaf, lower node and upper node, and to the root.
        pub(crate) offsets: [u64; 4],
        pub(crate) node_counts: [u32; 3],
        pub(crate) active_tile_counts: [u32; 3],
        pub(crate) voxels: u64,
    }

    #[derive(Clone, Copy, Pod, Zeroable)]
    pub(crate) struct RootHeader {
        pub(crate) bounds: IndexBox,
        pub(crate) tiles: u32,
        pub(crate) padding: u32,
        pub(crate) background_and_statistics: [u64; 8],
    }

    #[derive(Clone, Copy, Pod, Zeroable)]
    #[repr(align(16))]
    pub(crate) struct Header {
        pub(crate) grid: GridHeader,
        pub(crate) tree: TreeHeader,
        pub(crate) root: RootHeader,
    }

    /// What the host uploads for each member of a new batch.
    #[derive(Clone, Copy, Pod, Zeroable)]
    pub(crate) struct Preamble {
        pub(crate) member: Member,
        pub(crate) header: Header,
    }
}

const _: () = assert!(Header::TREE == 672 && Header::ROOT == 736 && size_of::<Header>() == 832);

impl Header {
    pub(crate) const MAGIC: [u8; 8] = *b"NanoVDB1";
    /// 32.9.2.
    pub(crate) const VERSION: u32 = 32 << 21 | 9 << 10 | 2;
    pub(crate) const ON_INDEX_TYPE: u32 = 20;

    /// Bytes from the start of a grid.
    pub(crate) const TREE: usize = size_of::<GridHeader>();
    pub(crate) const ROOT: usize = Self::TREE + size_of::<TreeHeader>();

    /// The header of grid `index` of `count`.
    pub(crate) fn new(census: Census, transform: &Transform, index: usize, count: usize) -> Self {
        let Census { counts, bounds } = census;
        let (voxel_size, translation) = (transform.voxel_size(), transform.origin());
        let diagonal = |[x, y, z]: [f64; 3]| [x, 0.0, 0.0, 0.0, y, 0.0, 0.0, 0.0, z];
        let (matrix, inverse) = (diagonal(voxel_size), diagonal(voxel_size.map(f64::recip)));
        let mut map = matrix.iter().chain(&inverse).chain(&translation);
        let world_bounds = match bounds.is_empty() {
            true => [[f64::MAX; 3], [f64::MIN; 3]],
            false => {
                [transform.to_world(bounds.min), transform.at(bounds.max.map(|c| c as f64 + 1.0))]
            }
        };
        let grid = GridHeader {
            magic: Self::MAGIC,
            checksum: NO_CHECKSUM,
            version: Self::VERSION,
            flags: u32::from(HAS_BOUNDS) | BREADTH_FIRST,
            index: index as u32,
            count: count as u32,
            bytes: counts.grid_bytes() as u64,
            single_precision: array::from_fn(|_| map.next().map_or(1.0, |&value| value as f32)),
            matrix,
            inverse,
            translation,
            taper: 1.0,
            world_bounds,
            voxel_size,
            grid_class: INDEX_GRID_CLASS,
            grid_type: Self::ON_INDEX_TYPE,
            blind_data_offset: counts.grid_bytes() as u64,
            value_count: counts.voxels + 1,
            ..Zeroable::zeroed()
        };
        let offsets =
            [counts.leaves_offset(), counts.lowers_offset(), counts.uppers_offset(), Self::ROOT];
        let tree = TreeHeader {
            offsets: offsets.map(|offset| (offset - Self::TREE) as u64),
            node_counts: [counts.leaves as u32, counts.lowers, counts.uppers],
            active_tile_counts: [0; 3],
            voxels: counts.voxels,
        };
        Self { grid, tree, root: RootHeader { bounds, tiles: counts.uppers, ..Zeroable::zeroed() } }
    }
}
