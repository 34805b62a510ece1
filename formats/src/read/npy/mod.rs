//! NumPy arrays of numbers or records, in either order and either endianness.

mod header;

use cuscratch_base::{Offsets, Result};

use self::header::File;
use crate::Geometry;
use crate::parse::{Column, MOST_COLUMNS, Numbers, Reading, Rows, choose_axes, ensure, fault};

/// An array with more columns than this, and with as few rows as a point has values, is more
/// likely to hold a point in each column.
const USUAL_COLUMNS: usize = 16;

/// Numbers of any shape, from [`read_array`](crate::read_array).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Array {
    /// The length of each axis.
    pub shape: Vec<usize>,
    /// In C order.
    pub values: Vec<f64>,
    /// Whether they were stored as integers.
    pub has_integers: bool,
}

pub(super) fn array(bytes: &[u8], job: &mut Reading<'_>) -> Result<Array> {
    let (file, mut values) = (File::open(bytes)?, Vec::new());
    ensure!(!file.has_records, "its elements are records, not numbers");
    let len = file.shape.iter().copied().fold(1, usize::saturating_mul);
    job.reserve(&mut values, len)?;
    values.extend((0..len).map(|index| file.value(index, 0)));
    Ok(Array { values, has_integers: file.cells[0].scalar.is_integer(), shape: file.shape })
}

pub(super) fn read(bytes: &[u8], job: &mut Reading<'_>) -> Result<Geometry> {
    let file = File::open(bytes)?;
    let misshapen = || fault!("its shape is {:?}, not (N, D) or (B, N, D)", file.shape);
    let (leading, mut columns) = match (file.has_records, &file.shape[..]) {
        (true, shape) => {
            (shape, Vec::from_iter(file.cells.iter().map(|it| Column::new(&it.name, it.scalar))))
        }
        (false, [.., 2..=4, width]) if *width > USUAL_COLUMNS && job.options.columns.is_none() => {
            return Err(fault!(
                "its shape is {:?}; transpose it so that each row is a point, or set the option \
                 `columns`",
                file.shape
            ));
        }
        (false, [leading @ .., width @ 2..=MOST_COLUMNS]) => {
            (leading, Vec::from_iter((0..*width).map(|at| Column::new(at, file.cells[0].scalar))))
        }
        _ => return Err(misshapen()),
    };
    let (count, batch) = match *leading {
        [rows] => (rows, None),
        [members, 0] if members > 0 => {
            return Err(fault!("its members are empty: its shape is {:?}", file.shape));
        }
        [members, rows] => (members * rows, Some(Offsets::uniform(members, rows)?)),
        _ => return Err(misshapen()),
    };

    let (width, is_planar) = (columns.len(), columns.len() == 2);
    if is_planar {
        columns.push(Column::new(if file.has_records { "z" } else { "2" }, columns[0].scalar));
    }
    let value = |row: usize, column: usize| match column < width {
        true if file.has_records => file.value(row, column),
        true => file.value(row * width + column, 0),
        false => 0.0,
    };
    let start = (0..count.min(Numbers::ROWS)).map(|row| [0, 1, 2].map(|column| value(row, column)));
    let (start, have_names) = (start.collect(), file.has_records);
    let numbers = Numbers { columns: (0..columns.len()).collect(), have_names, start };
    // An array's three columns have been chosen by whoever made it.
    let is_plain = !have_names && columns.len() == 3 && job.options.columns.is_none();
    let axes = if is_plain { [0, 1, 2] } else { choose_axes(&columns, Some(&numbers), job)? };
    let mut rows = Rows::new(&columns, axes, job);
    rows.extend(count, value, job)?;

    let mut geometry = rows.finish();
    let source = &mut geometry.source;
    source.has_integers =
        axes.iter().filter_map(|&at| columns.get(at)?.scalar).all(|it| it.is_integer());
    (source.batch, source.is_planar) = (batch, is_planar || source.is_planar);
    Ok(geometry)
}
