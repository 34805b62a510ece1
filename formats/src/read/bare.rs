//! Rows of little-endian f32 with no header, as KITTI and nuScenes keep their scans.

use cuscratch_base::{Error, Result};

use crate::Geometry;
use crate::parse::{Column, Endian, MOST_COLUMNS, Reading, Rows, Scalar, choose_axes, ensure};

pub(super) fn read_kitti(bytes: &[u8], job: &mut Reading<'_>) -> Result<Geometry> {
    read(bytes, "KITTI's", &["x", "y", "z", "intensity"], 1.0, job)
}

pub(super) fn read_nuscenes(bytes: &[u8], job: &mut Reading<'_>) -> Result<Geometry> {
    read(bytes, "nuScenes'", &["x", "y", "z", "intensity", "ring"], 255.0, job)
}

fn read(
    bytes: &[u8],
    owner: &str,
    names: &[&str],
    brightest: f64,
    job: &mut Reading<'_>,
) -> Result<Geometry> {
    let (width, size) = (job.options.row_width.unwrap_or(names.len()), Scalar::F32.size());
    if !(3..=MOST_COLUMNS).contains(&width) {
        return Err(Error::invalid("row_width", format!("it must be from 3 to {MOST_COLUMNS}")));
    }
    let count = bytes.len() / (width * size);
    let value =
        |row, column| Scalar::F32.read(&bytes[(row * width + column) * size..], Endian::Little);

    let is_whole = count * width * size == bytes.len();
    // Rows twice as wide often hold a normal in their second half, and a curvature that passes for an intensity.
    let has_normals = || {
        let is_unit =
            |row| ((0..3).map(|at| value(row, at).powi(2)).sum::<f64>() - 1.0).abs() < 1e-3;
        count > 2 && (1..count).step_by(2).all(is_unit) && !(0..count).step_by(2).all(is_unit)
    };
    match job.options.row_width {
        Some(_) => ensure!(is_whole, "its {} bytes are not rows of {width} float32", bytes.len()),
        // Rows of another width would bring coordinates into the column of intensities.
        None => ensure!(
            is_whole
                && !has_normals()
                && !(0..count).map(|row| value(row, 3)).any(|it| it < 0.0 || it > brightest),
            "it is not {owner} rows of {width} float32, with intensities from 0 to {brightest}; to say \
             how many a row has, set the option `row_width`"
        ),
    }
    let named = if width == names.len() { names } else { &names[..3] };
    let name = |at: usize| named.get(at).map_or(at.to_string(), |&name| name.to_owned());
    let columns = Vec::from_iter((0..width).map(|at| Column::new(name(at), Scalar::F32)));
    let mut rows = Rows::new(&columns, choose_axes(&columns, None, job)?, job);
    rows.extend(count, value, job)?;
    Ok(rows.finish())
}
