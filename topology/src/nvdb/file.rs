//! The `.nvdb` container: segments, each a header, an entry for every grid, and then the grids.

use std::io::{self, Write};

use bytemuck::{Pod, Zeroable, bytes_of};

use super::bytes::{OLD_MAGIC, Parsed, check_version, read, take};
use super::codec::{Codec, Stored};
use crate::IndexBox;
use crate::tree::{GridHeader, Header};

const MAGIC: [u8; 8] = *b"NanoVDB2";
const OPENVDB_MAGIC: &[u8] = b" BDV";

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
    /// For an uncompressed grid. The name ends with its zero.
    fn new(Header { grid, tree, root }: Header, name: &[u8]) -> Self {
        let letters = name[..name.len() - 1].iter().map(|&letter| u64::from(letter));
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
            name_hash: letters.fold(0, |hash: u64, letter| {
                hash.wrapping_mul(67).wrapping_add(letter + (hash >> 56))
            }),
            name_bytes: name.len() as u32,
            node_counts: [leaves, lowers, uppers, 1],
            version: grid.version,
            ..Self::zeroed()
        }
    }
}

pub(super) fn write(
    file: &mut dyn Write,
    count: usize,
    header_of: impl Fn(usize) -> Header,
    write_grid: impl Fn(&mut dyn Write, usize) -> io::Result<()>,
) -> io::Result<()> {
    let most = usize::from(u16::MAX);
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
        for header in members.clone().map(&header_of) {
            let name =
                header.grid.name.split_inclusive(|&letter| letter == 0).next().unwrap_or(&[0]);
            file.write_all(bytes_of(&Entry::new(header, name)))?;
            file.write_all(name)?;
        }
        members.into_iter().try_for_each(|member| write_grid(file, member))?;
    }
    Ok(())
}

/// Whether the bytes are grids with no container. An old grid starts as an old file does, but no
/// file has a version and then an index below a count where a grid has them.
fn is_bare(bytes: &[u8]) -> bool {
    let is_old_grid =
        |grid: GridHeader| check_version(grid.version).is_ok() && grid.index < grid.count;
    match bytes.first_chunk() {
        Some(&MAGIC) => false,
        Some(&OLD_MAGIC) => read(bytes, 0).is_ok_and(is_old_grid),
        _ => bytes.is_empty() || bytes.starts_with(&Header::MAGIC),
    }
}

/// Each entry of a file, or bare grids as one.
pub(super) fn entries(mut file: &[u8]) -> Parsed<Vec<Stored<'_>>> {
    if is_bare(file) {
        return Ok(vec![Stored { codec: Codec::None, bytes: file, grid_bytes: file.len() as u64 }]);
    }
    let mut entries = Vec::new();
    while !file.is_empty() {
        if !file.starts_with(&MAGIC) && !file.starts_with(&OLD_MAGIC) {
            return Err(match entries.len() {
                0 if file.starts_with(OPENVDB_MAGIC) => {
                    "it is an OpenVDB file; convert it with NanoVDB's `nanovdb_convert IN.vdb \
                     OUT.nvdb`"
                        .to_owned()
                }
                0 => "it is not a NanoVDB file".to_owned(),
                grids => format!("what follows grid {} is not NanoVDB data", grids - 1),
            });
        }
        let segment: Segment = read(take(&mut file, size_of::<Segment>() as u64)?, 0)?;
        check_version(segment.version)?;
        let (codec, mut sizes) = (Codec::of(segment.codec)?, Vec::new());
        for _ in 0..segment.grids {
            let entry: Entry = read(take(&mut file, size_of::<Entry>() as u64)?, 0)?;
            take(&mut file, entry.name_bytes.into())?;
            sizes.push(entry.grid_bytes);
        }
        for grid_bytes in sizes {
            entries.push(Stored::take(&mut file, codec, grid_bytes)?);
        }
    }
    Ok(entries)
}
