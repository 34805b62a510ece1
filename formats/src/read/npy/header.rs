//! The header of a NumPy file, and where its numbers lie.

use cuscratch_base::Result;
use npyz::{DType, Endianness, NpyHeader, Order, TypeChar};

use crate::parse::{Endian, MOST_COLUMNS, Scalar, ensure, fault};

/// The header's dictionary, its list of fields, a field, and that field's shape.
const MOST_DEPTH: usize = 4;
const MOST_ELEMENTS: u64 = 1 << 60;

pub(super) struct File<'a> {
    pub(super) shape: Vec<usize>,
    /// The numbers of an element: one with no name, or those of a record's fields.
    pub(super) cells: Vec<Cell>,
    pub(super) has_records: bool,
    order: Order,
    element_bytes: usize,
    body: &'a [u8],
}

pub(super) struct Cell {
    pub(super) name: String,
    pub(super) scalar: Scalar,
    endian: Endian,
    at: usize,
}

/// npyz allocates what a header claims, multiplies a shape out unchecked, and takes time exponential
/// in how deep the header nests.
fn check_text(bytes: &[u8]) -> Result<()> {
    let (len, rest) = match bytes.strip_prefix(b"\x93NUMPY") {
        None => return Err(fault!("it is not a NumPy file")),
        Some(&[1, _, a, b, ref rest @ ..]) => (u32::from_le_bytes([a, b, 0, 0]), rest),
        Some(&[_, _, a, b, c, d, ref rest @ ..]) => (u32::from_le_bytes([a, b, c, d]), rest),
        Some(_) => return Err(fault!("it is cut short")),
    };
    ensure!(len <= u16::MAX.into(), "its header is over 65,535 bytes");
    let mut letters = rest.get(..len as usize).ok_or_else(|| fault!("it is cut short"))?.iter();
    let (mut depth, mut quote) = (0usize, None);
    let (mut number, mut product) = (0u64, 1u64);
    while let Some(&letter) = letters.next() {
        match (quote, letter) {
            (Some(_), b'\\') => _ = letters.next(),
            (Some(open), _) => quote = quote.filter(|_| letter != open),
            (None, b'\'' | b'"') => quote = Some(letter),
            (None, b'(' | b'[' | b'{') => (depth, product) = (depth + 1, 1),
            (None, b')' | b']' | b'}') => depth = depth.saturating_sub(1),
            (None, b'0'..=b'9') => {
                number = number.saturating_mul(10).saturating_add((letter - b'0').into())
            }
            _ => {}
        }
        if !letter.is_ascii_digit() {
            product = product.saturating_mul(std::mem::take(&mut number).max(1));
        }
        ensure!(product < MOST_ELEMENTS, "its shape claims more elements than any file has");
        ensure!(depth <= MOST_DEPTH, "its records are nested, or its header is damaged");
    }
    Ok(())
}

/// Adds the numbers of `dtype`, which starts at the byte `at`. Text and dates are passed over.
fn add_cells(dtype: &DType, name: &str, at: usize, cells: &mut Vec<Cell>) -> Result<()> {
    let size = |dtype: &DType| dtype.num_bytes().unwrap_or(0);
    match dtype {
        DType::Plain(kind) => {
            let letter = match kind.type_char() {
                TypeChar::Bool => "u",
                other => other.to_str(),
            };
            let is_big = kind.endianness() == Endianness::Big;
            let endian = if is_big { Endian::Big } else { Endian::Little };
            let scalar = Scalar::new(letter, kind.size_field());
            cells.extend(scalar.map(|scalar| Cell { name: name.to_owned(), scalar, endian, at }));
        }
        DType::Array(len, item) => {
            for index in 0..(*len as usize).min(MOST_COLUMNS + 1) {
                let before = cells.len();
                add_cells(item, name, at + index * size(item), cells)?;
                if cells.len() == before {
                    break;
                }
            }
        }
        DType::Record(fields) => {
            let mut at = at;
            for field in fields {
                add_cells(&field.dtype, &field.name, at, cells)?;
                at += size(&field.dtype);
            }
        }
    }
    ensure!(cells.len() <= MOST_COLUMNS, "its records have over {MOST_COLUMNS} values");
    Ok(())
}

impl<'a> File<'a> {
    pub(super) fn open(mut body: &'a [u8]) -> Result<Self> {
        check_text(body)?;
        let header = NpyHeader::from_reader(&mut body).ok();
        let header = header.ok_or_else(|| fault!("its header is damaged"))?;
        let (dtype, mut cells) = (header.dtype(), Vec::new());
        ensure!(!dtype.uses_pickled_array(), "it holds Python objects; save an array of numbers");

        let shape = Vec::from_iter(header.shape().iter().map(|&len| len as usize));
        let element_bytes = dtype.num_bytes().ok_or_else(|| fault!("its header is damaged"))?;
        let due = shape.iter().fold(element_bytes, |bytes, &len| bytes.saturating_mul(len));
        ensure!(
            due <= body.len(),
            "it is cut short: {} bytes are too few for the shape {shape:?}",
            body.len()
        );
        add_cells(&dtype, "", 0, &mut cells)?;
        ensure!(!cells.is_empty(), "it holds no integers or floats of up to 64 bits");
        let has_records = matches!(dtype, DType::Record(_));
        Ok(Self { shape, cells, has_records, order: header.order(), element_bytes, body })
    }

    /// A number of the element that is at `index` in C order.
    pub(super) fn value(&self, index: usize, cell: usize) -> f64 {
        let stored = match self.order {
            Order::C => index,
            Order::Fortran => {
                let reverse = |(rest, stored), len| (rest / len, stored * len + rest % len);
                self.shape.iter().copied().rev().fold((index, 0), reverse).1
            }
        };
        let Cell { scalar, endian, at, .. } = self.cells[cell];
        scalar.read(&self.body[stored * self.element_bytes + at..], endian)
    }
}
