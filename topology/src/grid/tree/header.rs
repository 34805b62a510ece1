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
    pub struct GridHeader {
        pub magic: [u8; 8],
        pub checksum: u64,
        pub version: u32,
        pub flags: u32,
        pub index: u32,
        pub count: u32,
        pub bytes: u64,
        pub name: [u8; 256],
        /// The next four fields, rounded.
        pub single_precision: [f32; 22],
        pub matrix: [f64; 9],
        pub inverse: [f64; 9],
        pub translation: [f64; 3],
        pub taper: f64,
        pub world_bounds: [[f64; 3]; 2],
        pub voxel_size: [f64; 3],
        pub grid_class: u32,
        pub grid_type: u32,
        pub blind_data_offset: u64,
        pub blind_data_count: u32,
        pub padding: u32,
        /// The number of voxels, and one for the background.
        pub value_count: u64,
        pub reserved: u64,
    }

    #[derive(Clone, Copy, Pod, Zeroable)]
    pub struct TreeHeader {
        /// Bytes from here to the first leaf, lower node and upper node, and to the root.
        pub offsets: [u64; 4],
        pub node_counts: [u32; 3],
        pub active_tile_counts: [u32; 3],
        pub voxels: u64,
    }

    #[derive(Clone, Copy, Pod, Zeroable)]
    pub struct RootHeader {
        pub bounds: IndexBox,
        pub tiles: u32,
        pub padding: u32,
        pub background_and_statistics: [u64; 8],
    }

    #[derive(Clone, Copy, Pod, Zeroable)]
    #[repr(align(16))]
    pub struct Header {
        pub grid: GridHeader,
        pub tree: TreeHeader,
        pub root: RootHeader,
    }

    /// What the host uploads for each member of a new batch.
    #[derive(Clone, Copy, Pod, Zeroable)]
    pub struct Preamble {
        pub member: Member,
        pub header: Header,
    }
}

const _: () = assert!(Header::TREE == 672 && Header::ROOT == 736 && size_of::<Header>() == 832);
// Kernels copy both parts in pieces of 16 bytes.
const _: () = assert!(std::mem::offset_of!(Preamble, header).is_multiple_of(16));

impl Header {
    pub const MAGIC: [u8; 8] = *b"NanoVDB1";
    /// 32.9.2.
    pub const VERSION: u32 = 32 << 21 | 9 << 10 | 2;
    pub const ON_INDEX_TYPE: u32 = 20;

    /// Bytes from the start of a grid.
    pub const TREE: usize = size_of::<GridHeader>();
    pub const ROOT: usize = Self::TREE + size_of::<TreeHeader>();

    /// The header of grid `index` of `count`.
    pub fn new(census: Census, transform: &Transform, index: usize, count: usize) -> Self {
        let Census { counts, bounds } = census;
        let (voxel_size, translation) = (transform.voxel_size(), transform.origin());
        let (matrix, inverse) = (transform.matrix(), transform.inverse_matrix());
        let mut map = matrix.iter().chain(&inverse).chain(&translation);
        let ends = [bounds.min.map(f64::from), bounds.max.map(|c| f64::from(c) + 1.0)];
        let corners = (0..if bounds.is_empty() { 0 } else { 8 })
            .map(|corner| transform.at(array::from_fn(|i| ends[corner >> i & 1][i])));
        let world_bounds = corners.fold([[f64::MAX; 3], [f64::MIN; 3]], |[low, high], at| {
            [array::from_fn(|i| low[i].min(at[i])), array::from_fn(|i| high[i].max(at[i]))]
        });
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
