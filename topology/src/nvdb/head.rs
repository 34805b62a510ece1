//! What a grid's header says: its size, name and transform.

use std::borrow::Cow;

use bytemuck::{Pod, Zeroable};

use super::bytes::{OLD_MAGIC, Parsed, check_version, read};
use crate::Transform;
use crate::tree::{GridHeader, Header};

const HAS_LONG_NAME: u32 = 1;
const NAME_CLASS: u32 = 3;

/// The description of data that follow a grid's tree.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Blind {
    /// From this description.
    offset: i64,
    len: u64,
    value_bytes: u32,
    semantic: u32,
    class: u32,
    value_type: u32,
    name: [u8; 256],
}

/// A grid whose tree has not been looked at.
pub(super) struct Head<'a> {
    /// Its place in the file.
    pub(super) number: usize,
    pub(super) header: GridHeader,
    pub(super) bytes: &'a [u8],
}

/// All grids of all buffers, each of which holds any number back to back.
pub(super) fn heads<'a>(buffers: &'a [Cow<'a, [u8]>]) -> Parsed<Vec<Head<'a>>> {
    let mut heads = Vec::new();
    for mut rest in buffers.iter().map(|buffer| &buffer[..]) {
        while !rest.is_empty() {
            let next = Head::take(&mut rest, heads.len());
            heads.push(next.map_err(|reason| format!("grid {}: {reason}", heads.len()))?);
        }
    }
    Ok(heads)
}

impl<'a> Head<'a> {
    fn take(rest: &mut &'a [u8], number: usize) -> Parsed<Self> {
        let header: GridHeader = read(rest, 0)?;
        if header.magic != Header::MAGIC && header.magic != OLD_MAGIC {
            return Err("it is not a NanoVDB grid".to_owned());
        }
        check_version(header.version)?;
        let size = usize::try_from(header.bytes).ok().filter(|&size| size >= Header::ROOT);
        let bytes = size.and_then(|size| rest.split_off(..size));
        let bytes =
            bytes.ok_or_else(|| format!("its size, {}, is not what is there", header.bytes))?;
        Ok(Self { number, header, bytes })
    }

    pub(super) fn name(&self) -> String {
        let letters = self.long_name().unwrap_or(&self.header.name);
        String::from_utf8_lossy(letters.split(|&letter| letter == 0).next().unwrap_or(&[])).into()
    }

    /// A name of over 255 bytes stands among the blind data.
    fn long_name(&self) -> Option<&'a [u8]> {
        let GridHeader { flags, blind_data_offset, blind_data_count, .. } = self.header;
        let first =
            usize::try_from(blind_data_offset).ok().filter(|_| flags & HAS_LONG_NAME != 0)?;
        let places = (first..self.bytes.len()).step_by(size_of::<Blind>());
        let described = places.map_while(|at| Some((at, read::<Blind>(self.bytes, at).ok()?)));
        let (at, blind) =
            described.take(blind_data_count as usize).find(|(_, it)| it.class == NAME_CLASS)?;
        self.bytes.get(at.checked_add_signed(blind.offset as isize)?..)?.get(..blind.len as usize)
    }

    /// fVDB writes a uniform map of a voxel's size along x, and all three sizes beside it.
    pub(super) fn transform(&self) -> Parsed<Transform> {
        let GridHeader { matrix, translation, voxel_size: sizes @ [x, y, z], .. } = self.header;
        let is_of_fvdb = matrix == [x, 0.0, 0.0, 0.0, x, 0.0, 0.0, 0.0, x] && (y != x || z != x);
        let of_fvdb = Transform::new(sizes, translation).ok().filter(|_| is_of_fvdb);
        of_fvdb
            .map_or_else(|| Transform::from_matrix(matrix, translation), Ok)
            .map_err(|error| error.to_string())
    }
}
