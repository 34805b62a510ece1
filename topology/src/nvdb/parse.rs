//! Walking a grid that may be damaged, down to its leaves and active tiles.

use std::borrow::Cow;
use std::mem::offset_of;

use super::bytes::{OLD_MAGIC, Parsed, check_version, read};
use super::shape::{FLOAT_TYPE, LEAF_VALUES, Shape, TILE_VALUE};
use crate::tree::{
    GridHeader, Header, LOWER_LOG2, Leaf, LowerNode, Mask, RootHeader, RootTile, TreeHeader,
    UPPER_LOG2, child_at, set_bits,
};
use crate::{Coord, IndexBox, Transform};

pub(super) struct ParsedGrid<'a> {
    pub(super) transform: Transform,
    /// In row order. None of them is empty.
    pub(super) pieces: Vec<Piece<'a>>,
}

/// A leaf, or an active tile.
pub(super) struct Piece<'a> {
    pub(super) leaves: IndexBox,
    /// Of each of those.
    pub(super) mask: Mask,
    /// In a float grid, a leaf's 512 values or a tile's one.
    values: &'a [u8],
}

impl Piece<'_> {
    fn is_tile(&self) -> bool {
        self.values.len() == size_of::<f32>()
    }

    pub(super) fn voxel_count(&self) -> usize {
        self.leaves.volume() as usize * self.mask.count() as usize
    }

    /// What a tile takes as nodes. A leaf takes no more than it does in the file.
    pub(super) fn added_bytes(&self, with_values: bool) -> usize {
        let leaves = if self.is_tile() { self.leaves.volume() as usize } else { 0 };
        let each = size_of::<Leaf>() + if with_values { 512 * size_of::<f32>() } else { 0 };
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
}

/// All grids of all buffers, each of which holds any number back to back.
pub(super) fn grids<'a>(
    buffers: &'a [Cow<'a, [u8]>],
    needs_floats: bool,
) -> Parsed<Vec<ParsedGrid<'a>>> {
    let mut grids = Vec::new();
    for mut rest in buffers.iter().map(|buffer| &buffer[..]) {
        while !rest.is_empty() {
            let next = grid(&mut rest, needs_floats);
            grids.push(next.map_err(|reason| format!("grid {}: {reason}", grids.len()))?);
        }
    }
    Ok(grids)
}

fn grid<'a>(rest: &mut &'a [u8], needs_floats: bool) -> Parsed<ParsedGrid<'a>> {
    let (header, tree): (GridHeader, TreeHeader) = (read(rest, 0)?, read(rest, Header::TREE)?);
    if header.magic != Header::MAGIC && header.magic != OLD_MAGIC {
        return Err("it is not a NanoVDB grid".to_owned());
    }
    check_version(header.version)?;
    let (shape, is_indexed) =
        (Shape::of(header.grid_type)?, header.grid_type == Header::ON_INDEX_TYPE);
    if needs_floats && header.grid_type != FLOAT_TYPE {
        return Err("it is no float grid, and so has no values to read".to_owned());
    }
    let size = usize::try_from(header.bytes).ok().filter(|&size| size >= Header::ROOT + shape.root);
    let bytes = size.and_then(|size| rest.split_off(..size));
    let bytes = bytes.ok_or_else(|| format!("its size, {}, is not what is there", header.bytes))?;
    if tree.offsets[3] != (Header::ROOT - Header::TREE) as u64 {
        return Err("its root does not follow its header".to_owned());
    }

    let mut walk =
        Walk { bytes, shape, is_indexed, unvisited: bytes.len(), voxels: 0, pieces: Vec::new() };
    walk.root()?;
    if walk.voxels != tree.voxels {
        return Err(format!("it claims {} voxels, and has {}", tree.voxels, walk.voxels));
    }
    let transform = Transform::from_matrix(header.matrix, header.translation);
    Ok(ParsedGrid { transform: transform.map_err(|error| error.to_string())?, pieces: walk.pieces })
}

struct Walk<'a> {
    bytes: &'a [u8],
    shape: Shape,
    /// Rows kept beside an index grid stay right only if its indices are those that we would give.
    is_indexed: bool,
    /// Every visit to a node is charged its size, so that shared children cannot multiply the work.
    unvisited: usize,
    voxels: u64,
    pieces: Vec<Piece<'a>>,
}

impl Walk<'_> {
    /// Where the node of `size` bytes is that lies `offset` bytes from `parent`.
    fn enter(&mut self, parent: usize, offset: i64, size: usize) -> Parsed<usize> {
        let fits = |at: &usize| at.saturating_add(size) <= self.bytes.len();
        let at = isize::try_from(offset).ok().and_then(|offset| parent.checked_add_signed(offset));
        let at = at.filter(|at| *at >= Header::ROOT).filter(fits);
        let at =
            at.ok_or_else(|| format!("the offset {offset} at byte {parent} leads out of it"))?;
        self.unvisited = self.unvisited.checked_sub(size).ok_or("its nodes overlap")?;
        Ok(at)
    }

    fn root(&mut self) -> Parsed<()> {
        let count: u32 = read(self.bytes, Header::ROOT + offset_of!(RootHeader, tiles))?;
        let places = (Header::ROOT + self.shape.root..).step_by(self.shape.root_tile);
        let tiles =
            places.take(count as usize).map(|at| Ok((read::<RootTile>(self.bytes, at)?, at)));
        let mut tiles = tiles.collect::<Parsed<Vec<_>>>()?;
        tiles.retain(|(tile, _)| tile.child != 0 || tile.active != 0);
        tiles.sort_by_key(|(tile, _)| tile.upper());
        if tiles.windows(2).any(|pair| pair[0].0.upper() == pair[1].0.upper()) {
            return Err("two root tiles have one key".to_owned());
        }
        tiles.into_iter().try_for_each(|(tile, at)| match tile.child {
            0 => self.tile(tile.upper(), UPPER_LOG2 + LOWER_LOG2, at + TILE_VALUE),
            offset => self.node(Header::ROOT, offset, tile.upper(), UPPER_LOG2),
        })
    }

    /// The upper or lower node `at`, which is 2^`log2` children wide.
    fn node(&mut self, parent: usize, offset: i64, at: Coord, log2: u32) -> Parsed<()> {
        let (slots, masks) = (1 << (3 * log2), offset_of!(LowerNode, active_tiles));
        let table = masks + 2 * slots / 8 + self.shape.statistics;
        let node = self.enter(parent, offset, table + slots * self.shape.table_entry)?;
        for first in (0..slots).step_by(64) {
            let word =
                |mask: usize| read::<u64>(self.bytes, node + masks + (mask * slots + first) / 8);
            let (active, children) = (word(0)?, word(1)?);
            for bit in set_bits(&[active | children]) {
                let (child, entry) = (
                    child_at(at, first + bit, log2),
                    node + table + (first + bit) * self.shape.table_entry,
                );
                match (children >> bit & 1 == 1, log2) {
                    (true, UPPER_LOG2) => {
                        self.node(node, read(self.bytes, entry)?, child, LOWER_LOG2)?
                    }
                    (true, _) => self.leaf(node, read(self.bytes, entry)?, child)?,
                    (false, UPPER_LOG2) => self.tile(child, LOWER_LOG2, entry)?,
                    (false, _) => self.tile(child, 0, entry)?,
                }
            }
        }
        Ok(())
    }

    /// The tile `at`, which is 2^`log2` leaves wide, and has its value at the byte `value`.
    fn tile(&mut self, at: Coord, log2: u32, value: usize) -> Parsed<()> {
        if self.is_indexed {
            return Err(
                "it is an index grid with active tiles, whose voxels share indices".to_owned()
            );
        }
        let (mask, values) = (Mask { planes: [!0; 8] }, &self.bytes[value..][..size_of::<f32>()]);
        self.pieces.push(Piece { leaves: IndexBox::cell(at, log2), mask, values });
        self.voxels = self.voxels.saturating_add(512 << (3 * log2));
        Ok(())
    }

    fn leaf(&mut self, parent: usize, offset: i64, at: Coord) -> Parsed<()> {
        let start = self.enter(parent, offset, self.shape.leaf)?;
        let stored: Leaf = read(self.bytes, start)?;
        if stored.mask == Mask::default() {
            return Ok(());
        }
        let ours = Leaf::new(at, stored.mask, self.voxels.saturating_add(1));
        if stored.at() != at {
            return Err(format!("the leaf at {:?} hangs under {:?}", stored.min, ours.min));
        }
        if self.is_indexed
            && (stored.first_index, stored.prefixes) != (ours.first_index, ours.prefixes)
        {
            return Err(format!("the indices of the leaf at {:?} do not follow on", ours.min));
        }
        let values = &self.bytes[start + LEAF_VALUES..start + self.shape.leaf];
        self.pieces.push(Piece { leaves: IndexBox::new(at, at), mask: stored.mask, values });
        self.voxels = self.voxels.saturating_add(stored.mask.count().into());
        Ok(())
    }
}
