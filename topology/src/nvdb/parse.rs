//! Walking a grid that may be damaged, down to its leaves and active tiles.

use std::mem::offset_of;

use super::bytes::{Parsed, read};
use super::head::Head;
use super::piece::{Indices, Piece};
use super::shape::{FLOAT_TYPE, Indexing, LEAF_VALUES, Shape, TILE_INDEX, TILE_VALUE};
use crate::tree::{
    Header, LOWER_LOG2, Leaf, LowerNode, Mask, RootHeader, RootTile, TreeHeader, UPPER_LOG2,
    child_at, set_bits,
};
use crate::{Coord, IndexBox, Transform};

pub(super) struct ParsedGrid<'a> {
    pub(super) transform: Transform,
    /// In row order. None of them is empty.
    pub(super) pieces: Vec<Piece<'a>>,
    /// Whether it is an index grid, and its indices are not its rows plus 1.
    pub(super) has_own_indices: bool,
}

pub(super) fn grid<'a>(head: &Head<'a>, needs_floats: bool) -> Parsed<ParsedGrid<'a>> {
    let (Head { header, bytes, .. }, shape) = (head, Shape::of(head.header.grid_type)?);
    if needs_floats && header.grid_type != FLOAT_TYPE {
        return Err("it is no float grid, and so has no values to read".to_owned());
    }
    if bytes.len() < Header::ROOT + shape.root {
        return Err(format!("its size, {}, is too small for a root", bytes.len()));
    }
    let tree: TreeHeader = read(bytes, Header::TREE)?;
    if tree.offsets[3] != (Header::ROOT - Header::TREE) as u64 {
        return Err("its root does not follow its header".to_owned());
    }

    let mut walk = Walk {
        bytes,
        shape,
        indexing: Indexing::of(header.grid_type),
        index_count: header.value_count,
        has_own_indices: false,
        unvisited: bytes.len(),
        voxels: 0,
        pieces: Vec::new(),
    };
    walk.root()?;
    let Walk { voxels, pieces, has_own_indices, .. } = walk;
    if voxels != tree.voxels {
        return Err(format!("it claims {} voxels, and has {voxels}", tree.voxels));
    }
    Ok(ParsedGrid { transform: head.transform()?, pieces, has_own_indices })
}

struct Walk<'a> {
    bytes: &'a [u8],
    shape: Shape,
    indexing: Option<Indexing>,
    index_count: u64,
    has_own_indices: bool,
    /// Every visit to a node is charged its size, so that shared children cannot multiply the work.
    unvisited: usize,
    voxels: u64,
    pieces: Vec<Piece<'a>>,
}

impl<'a> Walk<'a> {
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
        let value = if self.indexing.is_some() { TILE_INDEX } else { TILE_VALUE };
        tiles.into_iter().try_for_each(|(tile, at)| match tile.child {
            0 => self.tile(tile.upper(), UPPER_LOG2 + LOWER_LOG2, at + value),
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
        let indices = match self.indexing {
            Some(_) => Indices::Shared(read(self.bytes, value)?),
            None => Indices::Running(self.voxels.saturating_add(1)),
        };
        let (mask, values) = (Mask { planes: [!0; 8] }, &self.bytes[value..][..size_of::<f32>()]);
        self.add(Piece { leaves: IndexBox::cell(at, log2), mask, values, indices })
    }

    fn leaf(&mut self, parent: usize, offset: i64, at: Coord) -> Parsed<()> {
        let start = self.enter(parent, offset, self.shape.leaf)?;
        let stored: Leaf = read(self.bytes, start)?;
        if stored.mask.is_empty() {
            return Ok(());
        }
        let ours = Leaf::new(at, stored.mask, self.voxels.saturating_add(1));
        if stored.at() != at {
            return Err(format!("the leaf at {:?} hangs under {:?}", stored.min, ours.min));
        }
        let indices = match self.indexing {
            Some(Indexing::Active) if stored.prefixes != ours.prefixes => {
                return Err(format!("the leaf at {:?} miscounts its voxels", ours.min));
            }
            Some(Indexing::Active) => Indices::Running(stored.first_index),
            Some(Indexing::All) => Indices::ByOffset(stored.first_index),
            None => Indices::Running(ours.first_index),
        };
        let values = &self.bytes[start + LEAF_VALUES..start + self.shape.leaf];
        self.add(Piece { leaves: IndexBox::new(at, at), mask: stored.mask, values, indices })
    }

    fn add(&mut self, piece: Piece<'a>) -> Parsed<()> {
        if piece.indices != Indices::Running(self.voxels.saturating_add(1)) {
            self.has_own_indices = true;
            if piece.last_index() >= self.index_count.min(i64::MAX as u64) {
                return Err(format!("it has an index past its {} values", self.index_count));
            }
        }
        self.voxels = self.voxels.saturating_add(piece.voxel_count() as u64);
        self.pieces.push(piece);
        Ok(())
    }
}
