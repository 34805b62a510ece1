//! The scans of KITTI and nuScenes: rows of little-endian f32, with no header.

use cuscratch_base::Result;

use crate::Geometry;
use crate::parse::{Column, Endian, Reading, Rows, Scalar, ensure};

pub(super) fn read_kitti(bytes: &[u8], job: &mut Reading<'_>) -> Result<Geometry> {
    read(bytes, "KITTI", &["x", "y", "z", "intensity"], 1.0, job)
}

pub(super) fn read_nuscenes(bytes: &[u8], job: &mut Reading<'_>) -> Result<Geometry> {
    read(bytes, "nuScenes", &["x", "y", "z", "intensity", "ring"], 255.0, job)
}

fn read(
    bytes: &[u8],
    owner: &str,
    names: &[&str],
    brightest: f64,
    job: &mut Reading<'_>,
) -> Result<Geometry> {
    let (width, size) = (names.len(), Scalar::F32.size());
    let count = bytes.len() / (width * size);
    let value =
        |row, column| Scalar::F32.read(&bytes[(row * width + column) * size..], Endian::Little);

    // Rows of another width would bring coordinates into the column of intensities.
    let intensities = || (0..count).map(|row| value(row, 3));
    ensure!(
        count * width * size == bytes.len() && !intensities().any(|intensity| intensity < 0.0),
        "it is not {owner}'s rows of {width} float32; a .bin has rows of 4 and a .pcd.bin of 5, \
         so save any others as .npy"
    );
    if intensities().any(|intensity| intensity > brightest) {
        job.warn(format!(
            "took it for {owner}'s rows of {width} float32, though its intensities pass {brightest}"
        ));
    }
    let columns = Vec::from_iter(names.iter().map(|name| Column::new(name, Scalar::F32)));
    let mut rows = Rows::new(&columns, [0, 1, 2], job);
    rows.extend(count, value, job)?;
    Ok(rows.finish())
}
