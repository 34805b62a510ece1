//! Decompressing an entry of a file.

use std::borrow::Cow;
use std::io::Read;

use flate2::bufread::ZlibDecoder;

use super::bytes::{Parsed, read, take};

/// Where a BLOSC chunk has the size that it unpacks to.
const BLOSC_SIZE_AT: usize = 4;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Codec {
    None,
    Zip,
    Blosc,
}

impl Codec {
    pub(super) fn of(number: u16) -> Parsed<Self> {
        match number {
            0 => Ok(Self::None),
            1 => Ok(Self::Zip),
            2 if cfg!(feature = "blosc") => Ok(Self::Blosc),
            2 => {
                Err("it is compressed with Blosc; build cuscratch with the feature `blosc`".into())
            }
            _ => Err(format!("its codec, {number}, is unknown")),
        }
    }
}

/// One or more grids as the file has them.
pub(super) struct Stored<'a> {
    pub(super) codec: Codec,
    pub(super) bytes: &'a [u8],
    /// What they claim to unpack to.
    pub(super) grid_bytes: u64,
}

fn take_chunk<'a>(rest: &mut &'a [u8]) -> Parsed<&'a [u8]> {
    let size = read(take(rest, size_of::<u64>() as u64)?, 0)?;
    take(rest, size)
}

impl<'a> Stored<'a> {
    /// Cuts grids off the front of `file`. Compressed ones are chunks, each after its size. Those
    /// sizes count, and not the one in the entry, from which Warp leaves out their own bytes.
    pub(super) fn take(file: &mut &'a [u8], codec: Codec, grid_bytes: u64) -> Parsed<Self> {
        let all = *file;
        match codec {
            Codec::None => _ = take(file, grid_bytes)?,
            Codec::Zip => _ = take_chunk(file)?,
            Codec::Blosc => {
                let mut unpacked = 0;
                while unpacked < grid_bytes {
                    unpacked += u64::from(read::<u32>(take_chunk(file)?, BLOSC_SIZE_AT)?);
                }
            }
        }
        Ok(Self { codec, bytes: &all[..all.len() - file.len()], grid_bytes })
    }

    pub(super) fn added_bytes(&self) -> usize {
        if self.codec == Codec::None { 0 } else { self.grid_bytes.try_into().unwrap_or(usize::MAX) }
    }

    /// `grids` is empty, and has room for [`Self::added_bytes`].
    pub(super) fn unpack(&self, mut grids: Vec<u8>) -> Parsed<Cow<'a, [u8]>> {
        if self.codec == Codec::None {
            return Ok(self.bytes.into());
        }
        let mut rest = self.bytes;
        while (grids.len() as u64) < self.grid_bytes {
            let (chunk, due) = (take_chunk(&mut rest)?, self.grid_bytes - grids.len() as u64);
            let unpacked = match self.codec {
                // One byte more lets the decoder reach its checksum, and shows any excess.
                Codec::Zip => {
                    ZlibDecoder::new(chunk).take(due.saturating_add(1)).read_to_end(&mut grids).ok()
                }
                #[cfg(feature = "blosc")]
                Codec::Blosc => blosc(chunk, due, &mut grids),
                _ => None,
            };
            unpacked.filter(|&len| len as u64 <= due).ok_or("its compressed data is damaged")?;
        }
        Ok(grids.into())
    }
}

/// Appends at most `due` bytes, and returns how many.
#[cfg(feature = "blosc")]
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
