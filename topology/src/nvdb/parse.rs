//! Walking a grid that may be damaged, down to its leaves.

use std::mem::offset_of;

use bytemuck::Pod;

use super::Parsed;
use super::file::OLD_MAGIC;
use crate::tree::{
    Header, LOWER_LOG2, Leaf, LowerNode, Mask, RootTile, UPPER_LOG2, UpperNode, child_at, set_bits,
};
use crate::{Coord, Transform};

pub(super) struct ParsedGrid {
    pub(super) transform: Transform,
    /// None of them is empty.
    pub(super) leaves: Vec<(Coord, Mask)>,
}

pub(super) fn read<T: Pod>(bytes: &[u8], at: usize) -> Parsed<T> {
    let value = bytes.get(at..).and_then(|rest| rest.get(..size_of::<T>()));
    value.map(bytemuck::pod_read_unaligned).ok_or_else(|| {
        format!("it is cut short, or an offset is damaged: byte {at} is past its {}", bytes.len())
    })
}

pub(super) fn check_version(version: u32) -> Parsed<()> {
    match version >> 21 {
        major if major == Header::VERSION >> 21 => Ok(()),
        major => Err(format!("it is of NanoVDB version {major}; only 32 can be read")),
    }
}

/// All grids of all buffers, each of which holds any number back to back.
pub(super) fn grids(buffers: &[&[u8]]) -> Parsed<Vec<ParsedGrid>> {
    let mut grids = Vec::new();
    for mut rest in buffers.iter().copied() {
        while !rest.is_empty() {
            grids
                .push(grid(&mut rest).map_err(|reason| format!("grid {}: {reason}", grids.len()))?);
        }
    }
    Ok(grids)
}

fn grid(rest: &mut &[u8]) -> Parsed<ParsedGrid> {
    let header: Header = read(rest, 0)?;
    if header.grid.magic != Header::MAGIC && header.grid.magic != OLD_MAGIC {
        return Err("it is not a NanoVDB grid".to_owned());
    }
    check_version(header.grid.version)?;
    if header.grid.grid_type != Header::ON_INDEX_TYPE {
        return Err(format!("its type is {}, not ValueOnIndex", header.grid.grid_type));
    }
    let size = usize::try_from(header.grid.bytes).ok().filter(|&size| size >= size_of::<Header>());
    let bytes = size.and_then(|size| rest.split_off(..size));
    let bytes =
        bytes.ok_or_else(|| format!("its size, {}, is not what is there", header.grid.bytes))?;

    let mut walk = Walk { bytes, unvisited: bytes.len(), voxels: 0, leaves: Vec::new() };
    walk.root(&header)?;
    if walk.voxels != header.tree.voxels {
        return Err(format!("it claims {} voxels, and has {}", header.tree.voxels, walk.voxels));
    }
    Ok(ParsedGrid { transform: transform(&header)?, leaves: walk.leaves })
}

fn transform(Header { grid, .. }: &Header) -> Parsed<Transform> {
    if grid.matrix.iter().enumerate().any(|(i, &entry)| i % 4 != 0 && entry != 0.0) {
        return Err("its transform rotates or shears".to_owned());
    }
    Transform::new([0, 4, 8].map(|i| grid.matrix[i]), grid.translation).map_err(|e| e.to_string())
}

struct Walk<'a> {
    bytes: &'a [u8],
    /// Every visit to a node is charged its size, so that shared children cannot multiply the work.
    unvisited: usize,
    voxels: u64,
    leaves: Vec<(Coord, Mask)>,
}

const ACTIVE_TILES: &str = "it has active tiles, which cannot be read";

impl Walk<'_> {
    /// Where the `Node` is that lies `offset` bytes from `parent`.
    fn enter<Node>(&mut self, parent: usize, offset: i64) -> Parsed<usize> {
        let fits = |at: &usize| at.saturating_add(size_of::<Node>()) <= self.bytes.len();
        let at = isize::try_from(offset).ok().and_then(|offset| parent.checked_add_signed(offset));
        let at = at.filter(|at| *at >= Header::ROOT).filter(fits);
        let at =
            at.ok_or_else(|| format!("the offset {offset} at byte {parent} leads out of it"))?;
        let left = self.unvisited.checked_sub(size_of::<Node>());
        self.unvisited = left.ok_or("its nodes overlap")?;
        Ok(at)
    }

    fn root(&mut self, header: &Header) -> Parsed<()> {
        if header.tree.offsets[3] != (Header::ROOT - Header::TREE) as u64 {
            return Err("its root does not follow its header".to_owned());
        }
        let tile =
            |i| read::<RootTile>(self.bytes, size_of::<Header>() + i * size_of::<RootTile>());
        let mut tiles = (0..header.root.tiles as usize).map(tile).collect::<Parsed<Vec<_>>>()?;
        if tiles.iter().any(|tile| tile.child == 0 && tile.active != 0) {
            return Err(ACTIVE_TILES.to_owned());
        }
        tiles.retain(|tile| tile.child != 0);
        tiles.sort_by_key(RootTile::upper);
        if tiles.windows(2).any(|pair| pair[0].upper() == pair[1].upper()) {
            return Err("two root tiles have one key".to_owned());
        }
        for tile in tiles {
            let upper = self.enter::<UpperNode>(Header::ROOT, tile.child)?;
            for (slot, offset) in self.children::<512>(upper, offset_of!(UpperNode, table))? {
                let lower = self.enter::<LowerNode>(upper, offset)?;
                let lower_at = child_at(tile.upper(), slot, UPPER_LOG2);
                for (slot, offset) in self.children::<64>(lower, offset_of!(LowerNode, table))? {
                    let leaf = self.enter::<Leaf>(lower, offset)?;
                    self.leaf(read(self.bytes, leaf)?, child_at(lower_at, slot, LOWER_LOG2))?;
                }
            }
        }
        Ok(())
    }

    /// The slot and offset of each child of the node at `node`, whose masks have `WORDS` words.
    fn children<const WORDS: usize>(&self, node: usize, table: usize) -> Parsed<Vec<(usize, i64)>> {
        const { assert!(offset_of!(UpperNode, active_tiles) == offset_of!(LowerNode, active_tiles)) };
        let [active_tiles, children]: [[u64; WORDS]; 2] =
            read(self.bytes, node + offset_of!(LowerNode, active_tiles))?;
        if active_tiles.iter().zip(&children).any(|(active, children)| active & !children != 0) {
            return Err(ACTIVE_TILES.to_owned());
        }
        let child = |slot| Ok((slot, read(self.bytes, node + table + slot * size_of::<i64>())?));
        set_bits(&children).map(child).collect()
    }

    /// Rows kept beside the file stay right only if the indices are those that we would give.
    fn leaf(&mut self, stored: Leaf, at: Coord) -> Parsed<()> {
        if stored.mask == Mask::default() {
            return Ok(());
        }
        let ours = Leaf::new(at, stored.mask, self.voxels + 1);
        if stored.at() != at {
            return Err(format!("the leaf at {:?} hangs under {:?}", stored.min, ours.min));
        }
        if (stored.first_index, stored.prefixes) != (ours.first_index, ours.prefixes) {
            return Err(format!("the indices of the leaf at {:?} do not follow on", ours.min));
        }
        self.voxels += u64::from(stored.mask.count());
        self.leaves.push((at, stored.mask));
        Ok(())
    }
}
