//! The points of a LAZ file. Each size that `laz` would allocate is first held to the file's.

use std::io::Cursor;
use std::panic::{AssertUnwindSafe, catch_unwind};

use cuscratch_base::{Error, Result};
use las::point::Format;
use las::raw::Header;
use laz::{LasZipDecompressor, LasZipError, LazItem, LazItemRecordBuilder, LazItemType, LazVlr};

use super::records;
use crate::parse::{bytes_at, ensure, fault};

/// The record's first field, for a file with no chunks.
const UNCHUNKED: [u8; 2] = 1u16.to_le_bytes();
const TABLE_OFFSET_BYTES: usize = 8;

pub(super) struct Unpacker<'a>(LasZipDecompressor<'a, Cursor<&'a [u8]>>);

fn damaged() -> Error {
    fault!("its compressed points are damaged or cut short")
}

fn word(bytes: &[u8], at: usize) -> Option<usize> {
    bytes_at(bytes, at).map(|word| u32::from_le_bytes(word) as usize)
}

impl<'a> Unpacker<'a> {
    pub(super) fn new(
        bytes: &'a [u8],
        header: &Header,
        format: &Format,
        count: usize,
    ) -> Result<Self> {
        let start = header.offset_to_point_data as usize;
        let record = records::find(bytes, header, "laszip", LazVlr::RECORD_ID)
            .ok_or_else(|| fault!("it is compressed, but does not say how"))?;
        let codec = LazVlr::from_buffer(record).map_err(explain)?;
        ensure!(fits(&codec, header, format), "its compression does not fit its point format");

        if !record.starts_with(&UNCHUNKED) {
            let is_short = chunks(bytes, start, format)?.is_some_and(|chunks| {
                // Chunks of varying size give the largest size that there is.
                chunks.saturating_mul(codec.chunk_size() as usize) < count
            });
            ensure!(!is_short, "it is cut short: it claims {count} points");
        }
        if format.is_extended {
            let first = bytes.get(start + TABLE_OFFSET_BYTES..);
            first.and_then(|first| check_layers(first, &codec, count)).ok_or_else(damaged)?;
        }
        let mut source = Cursor::new(bytes);
        source.set_position(start as u64);
        guarded(|| LasZipDecompressor::new(source, codec)).map(Self)
    }

    pub(super) fn fill(&mut self, points: &mut [u8]) -> Result<()> {
        guarded(|| Ok(self.0.decompress_many(points)?))
    }
}

/// The decoder trusts its symbols, so damage can take an index out of its range.
fn guarded<T>(decode: impl FnOnce() -> laz::Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(decode)).map_err(|_| damaged())?.map_err(explain)
}

fn explain(error: LasZipError) -> Error {
    let what = match error {
        LasZipError::UnsupportedLazItemVersion(item, version) => {
            format!("version {version} of {item:?}")
        }
        LasZipError::UnknownLazItem(item) => format!("the item {item}"),
        LasZipError::UnknownCompressorType(kind) => format!("the compressor {kind}"),
        LasZipError::UnsupportedCompressorType(kind) => format!("the compressor {kind:?}"),
        _ => return damaged(),
    };
    fault!(
        "its LAZ uses {what}, which cannot be decoded here; unpack it with `laszip -i IN.laz -o OUT.las`"
    )
}

/// Whether a chunk lies in `stored`, which starts at the byte `start`. A chunk starts with one whole point.
pub(super) fn has_points(stored: &[u8], start: u64, point_bytes: usize) -> bool {
    let table = bytes_at(stored, 0).and_then(|at| u64::from_le_bytes(at).checked_sub(start));
    let end =
        table.filter(|&end| end > 0).map_or(stored.len(), |end| stored.len().min(end as usize));
    end >= TABLE_OFFSET_BYTES + point_bytes
}

fn fits(codec: &LazVlr, header: &Header, format: &Format) -> bool {
    let number = header.point_data_record_format & 0x3f;
    let expected = LazItemRecordBuilder::default_for_point_format_id(number, format.extra_bytes);
    let kind = |item: &LazItem| (item.item_type(), item.size());
    expected.is_ok_and(|expected| expected.iter().map(kind).eq(codec.items().iter().map(kind)))
}

/// The number of chunks, if their table is there. A writer that cannot seek puts its offset last.
fn chunks(bytes: &[u8], start: usize, format: &Format) -> Result<Option<usize>> {
    let offsets = [start, bytes.len() - TABLE_OFFSET_BYTES].map(|at| bytes_at(bytes, at));
    let table = offsets.into_iter().flatten().map(i64::from_le_bytes).find(|&at| at > start as i64);
    let chunks = table.and_then(|table| word(bytes, table as usize + 4));
    // A chunk starts with one whole point.
    match chunks {
        Some(chunks) if chunks > 1 + bytes.len() / usize::from(format.len()) => Err(damaged()),
        _ => Ok(chunks),
    }
}

/// A chunk of the formats from 6 up is a whole point, a count, its layers' sizes, and its layers.
fn check_layers(mut rest: &[u8], codec: &LazVlr, mut due: usize) -> Option<()> {
    let layers = codec.items().iter().map(|item| match item.item_type() {
        LazItemType::Point14 => 9,
        LazItemType::RGBNIR14 => 2,
        LazItemType::Byte14(bytes) => bytes.into(),
        _ => 1usize,
    });
    let (layers, point) = (layers.sum::<usize>(), codec.items_size() as usize);
    while due > 0 {
        let sizes = (1..=layers).map(|layer| word(rest, point + 4 * layer));
        let (count, bytes) = (word(rest, point)?, sizes.sum::<Option<usize>>()?);
        let is_regular = codec.uses_variable_size_chunks()
            || count.min(due) == due.min(codec.chunk_size() as usize);
        rest = rest.get(point + 4 * (1 + layers) + bytes..).filter(|_| is_regular)?;
        due = due.saturating_sub(count);
    }
    Some(())
}
