//! The Point Cloud Library's PCD, as text, binary or compressed.

mod header;

use cuscratch_base::Result;

use self::header::{Declared, Header};
use crate::Geometry;
use crate::parse::{
    Column, Endian, Reading, Rows, Scalar, bytes_at, choose_axes, ensure, fault, text,
};

/// Three bytes of LZF repeat at most 264.
const MOST_LZF_RATIO: usize = 88;

pub(super) fn read(bytes: &[u8], job: &mut Reading<'_>) -> Result<Geometry> {
    // Only text can have been saved in another encoding.
    let edited = bytes.first().is_some_and(|byte| !byte.is_ascii()).then(|| text::decode(bytes));
    let header = Header::read(edited.as_ref().map_or(bytes, |text| text.as_bytes()))?;
    let (cells, columns): (Vec<_>, Vec<_>) = cells(&header.fields).into_iter().unzip();
    let mut rows = Rows::new(&columns, choose_axes(&columns, None, job)?, job);

    let (points, point_bytes) = (header.points, header.fields.iter().map(Declared::bytes).sum());
    let due = points.saturating_mul(point_bytes);
    match (&*header.storage, &edited) {
        ("ascii", _) => read_text(&header, &cells, &mut rows, job)?,
        ("binary", None) => {
            ensure!(due <= header.body.len(), "it is cut short: it claims {points} points");
            let value = |row: usize, column: usize| {
                cells[column].read(&header.body[row * point_bytes + cells[column].field_at..])
            };
            rows.extend(points, value, job)?;
            job.leave_out_bytes(&header.body[due..], point_bytes)?;
        }
        ("binary_compressed", None) => {
            // Each field's values stand together.
            let bytes = unpack(header.body, due, job)?;
            let value = |row: usize, column: usize| {
                let cell @ Cell { field_at, field_bytes, .. } = &cells[column];
                cell.read(&bytes[points * field_at + row * field_bytes..])
            };
            rows.extend(points, value, job)?;
        }
        (other, _) => return Err(fault!("its `DATA` cannot be read as {}", text::quoted(other))),
    }
    Ok(rows.finish())
}

/// Where a column is in a point.
#[derive(Clone, Copy)]
struct Cell {
    field_at: usize,
    field_bytes: usize,
    /// From the start of its field.
    at: usize,
    scalar: Scalar,
    /// Which of a line's words holds it.
    word: usize,
    /// Whether it is a byte of a packed colour.
    is_channel: bool,
}

impl Cell {
    fn read(&self, field: &[u8]) -> f64 {
        self.scalar.read(&field[self.at..], Endian::Little)
    }

    fn parse(&self, word: &str) -> Option<f64> {
        if !self.is_channel {
            return word.parse().ok();
        }
        // Old files have the float whose bits are the colour.
        let packed = word.parse().ok().or_else(|| word.parse().ok().map(f32::to_bits))?;
        Some(packed.to_le_bytes()[self.at].into())
    }
}

fn cells(fields: &[Declared]) -> Vec<(Cell, Column)> {
    let (mut cells, mut field_at, mut word) = (Vec::new(), 0, 0);
    for field @ Declared { name, scalar, count } in fields {
        let (field_bytes, scalar) = (field.bytes(), *scalar);
        let first = Cell { field_at, field_bytes, at: 0, scalar, word, is_channel: false };
        if matches!(&**name, "rgb" | "rgba") && scalar.size() == 4 && *count == 1 {
            cells.extend([("red", 2), ("green", 1), ("blue", 0)].map(|(name, at)| {
                let scalar = Scalar::U8;
                (Cell { at, scalar, is_channel: true, ..first }, Column::new(name, scalar))
            }));
        } else {
            let column = Column::new(if name == "_" { "" } else { name }, scalar);
            let cell = |i: usize| Cell { at: i * scalar.size(), word: word + i, ..first };
            cells.extend((0..*count).map(|i| (cell(i), column.clone())));
        }
        (field_at, word) = (field_at + field_bytes, word + count);
    }
    cells
}

fn read_text(
    header: &Header<'_>,
    cells: &[Cell],
    rows: &mut Rows,
    job: &mut Reading<'_>,
) -> Result<()> {
    let (text, points) = (text::decode(header.body), header.points);
    let width: usize = header.fields.iter().map(|field| field.count).sum();
    let mut lines = text::lines(&text, header.lines + 1).filter(|line| !line.text.starts_with('#'));
    let mut words = Vec::new();
    for line in lines.by_ref().take(points) {
        words.clear();
        words.extend(line.words().take(width + 1));
        if words.len() != width {
            return Err(line.fault(format!("it does not have the header's {width} values")));
        }
        let value = |column: usize| cells[column].parse(words[cells[column].word]);
        if let Some(column) = rows.push_parsed(value, job)? {
            return Err(line.fault(text::not_a_number(words[cells[column].word])));
        }
    }
    ensure!(rows.len() == points, "it is cut short: it claims {points} points");
    job.leave_out_lines(lines.next())
}

/// The data follow their two sizes, packed and unpacked.
fn unpack(body: &[u8], due: usize, job: &mut Reading<'_>) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if due == 0 {
        return Ok(bytes);
    }
    let size = |at| bytes_at(body, at).map(|size| u32::from_le_bytes(size) as usize);
    let packed = size(0).and_then(|size| body.get(8..)?.get(..size));
    let packed = packed.ok_or_else(|| fault!("it is cut short"))?;
    ensure!(
        size(4) == Some(due) && due <= MOST_LZF_RATIO * packed.len(),
        "its compressed data are not the {due} bytes that its header claims"
    );
    job.reserve(&mut bytes, due)?;
    bytes.resize(due, 0);
    let unpacked = lzf_rust::decompress(packed, &mut bytes).ok();
    ensure!(unpacked == Some(due), "its compressed data are damaged");
    Ok(bytes)
}
