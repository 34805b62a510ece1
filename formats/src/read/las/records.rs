//! The records of a LAS file that say how to read its points.

use las::raw::Header;

use crate::parse::{Column, Endian, Scalar, bytes_at, text};

const DESCRIPTOR_BYTES: usize = 192;
/// By their numbers, from 1. The next ten numbers are pairs of them, and the ten after those triples.
const TYPES: [Scalar; 10] = {
    use Scalar::*;
    [U8, I8, U16, I16, U32, I32, U64, I64, F32, F64]
};
/// Of a descriptor's options.
const HAS_NO_DATA: u8 = 1;
const HAS_SCALE: u8 = 8;
const HAS_OFFSET: u8 = 16;

/// The contents of a record, which may lie before the points or after them. The points must start within `bytes`.
pub(super) fn find<'a>(bytes: &'a [u8], header: &Header, user: &str, id: u16) -> Option<&'a [u8]> {
    // A record starts with 20 bytes that name it, its length, and a description of 32.
    let search = |mut rest: &'a [u8], length: Scalar| loop {
        let start = rest.split_off(..20 + length.size() + 32)?;
        let contents = rest.split_off(..length.read(&start[20..], Endian::Little) as usize)?;
        if start[2..].starts_with(user.as_bytes()) && start[18..20] == id.to_le_bytes() {
            return Some(contents);
        }
    };
    let before = &bytes[header.header_size.into()..header.offset_to_point_data as usize];
    let after = || bytes.get(header.evlr?.start_of_first_evlr as usize..);
    search(before, Scalar::U16).or_else(|| search(after()?, Scalar::U64))
}

/// A number among the bytes that follow a point's usual fields.
pub(super) struct Extra {
    name: String,
    scalar: Scalar,
    at: usize,
    no_data: Option<f64>,
    scale: f64,
    offset: f64,
}

impl Extra {
    /// All in the first `len` of those bytes. Those that nothing describes are called `extra_bytes`.
    pub(super) fn all(bytes: &[u8], header: &Header, len: usize) -> Vec<Self> {
        let record = find(bytes, header, "LASF_Spec", 4).unwrap_or_default();
        let (mut all, mut at) = (Vec::new(), 0);
        for descriptor in record.as_chunks::<DESCRIPTOR_BYTES>().0 {
            let (scalar, count, options) = match (usize::from(descriptor[2]), descriptor[3]) {
                (0, count) => (Scalar::U8, count.into(), 0),
                (kind @ ..=30, options) => (TYPES[(kind - 1) % 10], kind.div_ceil(10), options),
                _ => break,
            };
            if at + count * scalar.size() > len {
                break;
            }
            all.extend((0..count).map(|nth| Self::new(descriptor, scalar, options, nth, at)));
            at += count * scalar.size();
        }
        all.extend((at..len).map(|at| Self::new(&[0; DESCRIPTOR_BYTES], Scalar::U8, 0, 0, at)));
        all
    }

    fn new(descriptor: &[u8], scalar: Scalar, options: u8, nth: usize, first_at: usize) -> Self {
        let field = |option: u8, at: usize, scalar: Scalar| {
            let bytes =
                bytes_at::<8>(descriptor, at + 8 * nth).filter(|_| options & option != 0)?;
            Some(scalar.read(&bytes, Endian::Little))
        };
        let widest = match scalar {
            Scalar::U64 => Scalar::U64,
            _ if scalar.is_integer() => Scalar::I64,
            _ => Scalar::F64,
        };
        let name =
            text::decode(descriptor[4..36].split(|&byte| byte == 0).next().unwrap_or_default());
        Self {
            name: if name.trim().is_empty() { "extra_bytes" } else { name.trim() }.to_owned(),
            scalar,
            at: first_at + nth * scalar.size(),
            no_data: field(HAS_NO_DATA, 40, widest),
            scale: field(HAS_SCALE, 112, Scalar::F64).unwrap_or(1.0),
            offset: field(HAS_OFFSET, 136, Scalar::F64).unwrap_or(0.0),
        }
    }

    /// It gets another name than the `usual` columns have.
    pub(super) fn column(&self, usual: &[Column]) -> Column {
        let is_taken = usual.iter().any(|it| it.name.eq_ignore_ascii_case(&self.name));
        let is_scaled = (self.scale, self.offset) != (1.0, 0.0);
        let prefix = if is_taken { "extra_" } else { "" };
        Column::new(
            format!("{prefix}{}", self.name),
            if is_scaled { Scalar::F64 } else { self.scalar },
        )
    }

    pub(super) fn read(&self, extra_bytes: &[u8]) -> f64 {
        match self.scalar.read(&extra_bytes[self.at..], Endian::Little) {
            stored if Some(stored) == self.no_data => f64::NAN,
            stored => stored * self.scale + self.offset,
        }
    }
}
