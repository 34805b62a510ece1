//! The `.nvdb` container: segments, each a header, an entry for every grid, and then the grids.

use std::io::{self, Write};

use bytemuck::{Pod, Zeroable, bytes_of};

use super::Parsed;
use super::parse::{check_version, read};
use crate::IndexBox;
use crate::tree::{Header, Layout};

const MAGIC: [u8; 8] = *b"NanoVDB2";
/// What files and grids both began with before version 32.6.
pub(super) const OLD_MAGIC: [u8; 8] = *b"NanoVDB0";

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Segment {
    magic: [u8; 8],
    version: u32,
    grids: u16,
    codec: u16,
}

/// The grid's name follows it.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Entry {
    grid_bytes: u64,
    stored_bytes: u64,
    name_hash: u64,
    voxels: u64,
    grid_type: u32,
    grid_class: u32,
    world_bounds: [[f64; 3]; 2],
    bounds: IndexBox,
    voxel_size: [f64; 3],
    name_bytes: u32,
    node_counts: [u32; 4],
    active_tile_counts: [u32; 3],
    codec: u16,
    blind_data_count: u16,
    version: u32,
}

impl Entry {
    /// For an uncompressed grid whose name is empty.
    fn new(Header { grid, tree, root }: Header) -> Self {
        let [leaves, lowers, uppers] = tree.node_counts;
        Self {
            grid_bytes: grid.bytes,
            stored_bytes: grid.bytes,
            voxels: tree.voxels,
            grid_type: grid.grid_type,
            grid_class: grid.grid_class,
            world_bounds: grid.world_bounds,
            bounds: root.bounds,
            voxel_size: grid.voxel_size,
            name_bytes: 1,
            node_counts: [leaves, lowers, uppers, 1],
            version: grid.version,
            ..Self::zeroed()
        }
    }
}

pub(super) fn write(file: &mut dyn Write, layout: &Layout, bytes: &[u8]) -> io::Result<()> {
    let (count, most) = (layout.members.len(), usize::from(u16::MAX));
    // A batch with no members is one empty segment.
    for first in (0..count.max(1)).step_by(most) {
        let members = first..count.min(first + most);
        let grids = members.len() as u16;
        file.write_all(bytes_of(&Segment {
            magic: MAGIC,
            version: Header::VERSION,
            grids,
            codec: 0,
        }))?;
        for index in members.clone() {
            file.write_all(bytes_of(&Entry::new(layout.preamble(index).header)))?;
            file.write_all(b"\0")?;
        }
        for member in &layout.members[members] {
            file.write_all(&bytes[member.byte_range()])?;
        }
    }
    Ok(())
}

/// The bytes of each entry of a file.
pub(super) fn buffers(mut file: &[u8]) -> Parsed<Vec<&[u8]>> {
    let mut buffers = Vec::new();
    loop {
        if !file.starts_with(&MAGIC) && !file.starts_with(&OLD_MAGIC) {
            return Err(match buffers.len() {
                0 => "it is not a NanoVDB file".to_owned(),
                grids => format!("what follows grid {} is not NanoVDB data", grids - 1),
            });
        }
        let segment: Segment = read(take(&mut file, size_of::<Segment>() as u64)?, 0)?;
        check_version(segment.version)?;
        if segment.codec != 0 {
            return Err("it is compressed; only uncompressed files can be read".to_owned());
        }
        let mut sizes = Vec::new();
        for _ in 0..segment.grids {
            let entry: Entry = read(take(&mut file, size_of::<Entry>() as u64)?, 0)?;
            take(&mut file, entry.name_bytes.into())?;
            sizes.push(entry.grid_bytes);
        }
        for bytes in sizes {
            buffers.push(take(&mut file, bytes)?);
        }
        if file.is_empty() {
            return Ok(buffers);
        }
    }
}

fn take<'a>(file: &mut &'a [u8], bytes: u64) -> Parsed<&'a [u8]> {
    let left = file.len();
    let taken = usize::try_from(bytes).ok().and_then(|bytes| file.split_off(..bytes));
    taken.ok_or_else(|| format!("it is cut short: {bytes} bytes are due where {left} are left"))
}
