//! Decompressing an entry of a file.

use std::borrow::Cow;
use std::io::Read;

use flate2::bufread::ZlibDecoder;

use super::bytes::{Parsed, read, take};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Codec {
    None,
    Zip,
    Blosc,
}

impl Codec {
    pub(super) fn of(number: u16) -> Parsed<Self> {
        let known = [Self::None, Self::Zip, Self::Blosc].get(usize::from(number));
        known.copied().ok_or_else(|| format!("its codec, {number}, is unknown"))
    }
}

/// One or more grids as the file has them.
pub(super) struct Stored<'a> {
    pub(super) codec: Codec,
    pub(super) bytes: &'a [u8],
    /// What they claim to unpack to.
    pub(super) grid_bytes: u64,
}

impl<'a> Stored<'a> {
    pub(super) fn added_bytes(&self) -> usize {
        if self.codec == Codec::None { 0 } else { self.grid_bytes.try_into().unwrap_or(usize::MAX) }
    }

    /// Compressed grids are chunks, each after its size.
    pub(super) fn unpack(&self) -> Parsed<Cow<'a, [u8]>> {
        if self.codec == Codec::None {
            return Ok(self.bytes.into());
        }
        let (mut rest, mut grids) = (self.bytes, Vec::new());
        while (grids.len() as u64) < self.grid_bytes {
            let size = read(take(&mut rest, size_of::<u64>() as u64)?, 0)?;
            let (chunk, due) = (take(&mut rest, size)?, self.grid_bytes - grids.len() as u64);
            let unpacked = match self.codec {
                // One byte more lets the decoder reach its checksum, and shows any excess.
                Codec::Zip => {
                    ZlibDecoder::new(chunk).take(due.saturating_add(1)).read_to_end(&mut grids).ok()
                }
                _ => blosc(chunk, due, &mut grids),
            };
            unpacked.filter(|&len| len as u64 <= due).ok_or("its compressed data is damaged")?;
        }
        Ok(grids.into())
    }
}

/// Appends at most `due` bytes, and returns how many.
fn blosc(chunk: &[u8], due: u64, grids: &mut Vec<u8>) -> Option<usize> {
    let mut len = 0;
    // SAFETY: it reads no more than the chunk's length.
    let is_sound =
        unsafe { blosc_src::blosc_cbuffer_validate(chunk.as_ptr().cast(), chunk.len(), &mut len) }
            == 0;
    (is_sound && len as u64 <= due).then(|| grids.try_reserve(len).ok())??;
    // SAFETY: a validated chunk is safe to decompress, and there is room for `len` bytes. If that
    // many were written, they are initialized.
    unsafe {
        let room = grids.spare_capacity_mut().as_mut_ptr();
        let written = blosc_src::blosc_decompress_ctx(chunk.as_ptr().cast(), room.cast(), len, 1);
        (usize::try_from(written) == Ok(len)).then(|| grids.set_len(grids.len() + len))?;
    }
    Some(len)
}
