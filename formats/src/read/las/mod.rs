//! LAS and LAZ, through the `las` and `laz` crates.
//!
//! Their whole-file reader allocates whatever a record claims, also for those that are of no use
//! here. So the header and the points are read apart.

mod compressed;

use cuscratch_base::Result;
use las::point::Format;
use las::raw::Header;
use las::{PointData, PointDataBuilder, Transform, Vector};

use self::compressed::Unpacker;
use crate::Geometry;
use crate::parse::{Column, Reading, Rows, Scalar, ensure, fault};

/// So many bytes of points are decoded at a time.
const BATCH_BYTES: usize = 1 << 18;

pub(super) fn read(bytes: &[u8], job: &mut Reading<'_>) -> Result<Geometry> {
    ensure!(bytes.starts_with(b"LASF"), "it does not start as LAS does");
    let header = Header::read_from(bytes).map_err(|_| fault!("it is cut short in its header"))?;
    let (format, count) = (format(&header)?, count(&header));
    let (start, size) = (header.offset_to_point_data as usize, usize::from(format.len()));
    ensure!(start >= header.header_size.into(), "its points start within its header");
    let mut stored = bytes.get(start..).ok_or_else(|| fault!("it is cut short"))?;
    let mut unpacker = match format.is_compressed && count > 0 {
        true => Some(Unpacker::new(bytes, &header, &format, count)?),
        false => {
            ensure!(count <= stored.len() / size, "it is cut short: it claims {count} points");
            // A writer that was stopped leaves the count at 0.
            let has_sequel =
                header.evlr.is_some() || header.start_of_waveform_data_packet_record.is_some();
            if stored.len() / size > count && !has_sequel {
                job.warn(format!("left out what follows the {count} points that it claims"));
            }
            None
        }
    };

    let mut batch =
        PointDataBuilder::new().with_format(format).with_transforms(transforms(&header)?).build();
    let columns = Vec::from_iter(fields(&batch).into_iter().map(|(column, _)| column));
    let mut rows = Rows::new(&columns, [0, 1, 2], job);
    rows.reserve(count, job)?;
    while rows.len() < count {
        let room = batch.resize_for((count - rows.len()).min(BATCH_BYTES / size));
        match &mut unpacker {
            Some(unpacker) => unpacker.fill(room)?,
            None => room.copy_from_slice(stored.split_off(..room.len()).expect("it was checked")),
        }
        let fields = fields(&batch);
        (0..batch.len()).try_for_each(|row| rows.push(|column| fields[column].1[row], job))?;
    }
    Ok(rows.finish())
}

/// The old count wins, unless it is 0.
fn count(header: &Header) -> usize {
    match (header.number_of_point_records, header.large_file) {
        (0, Some(large)) => large.number_of_point_records as usize,
        (count, _) => count as usize,
    }
}

fn format(header: &Header) -> Result<Format> {
    let (number, size) = (header.point_data_record_format, header.point_data_record_length);
    let format = Format::new(number).ok().filter(|_| number & 0x3f <= 10);
    let format = format.ok_or_else(|| fault!("its point format, {number}, is unknown"))?;
    ensure!(size >= format.len(), "its points have {size} bytes, too few for their format");
    Ok(Format { extra_bytes: size - format.len(), ..format })
}

fn transforms(header: &Header) -> Result<Vector<Transform>> {
    let scales = [header.x_scale_factor, header.y_scale_factor, header.z_scale_factor];
    ensure!(scales.iter().all(|scale| scale.is_normal()), "its scales are {scales:?}");
    let offsets = [header.x_offset, header.y_offset, header.z_offset];
    let [x, y, z] = [0, 1, 2].map(|axis| Transform { scale: scales[axis], offset: offsets[axis] });
    Ok(Vector { x, y, z })
}

fn fields(points: &PointData) -> Vec<(Column, Vec<f64>)> {
    fn field(name: &str, values: impl Iterator<Item = impl Into<f64>>) -> (Column, Vec<f64>) {
        // Of the type it matters only that colours are integers.
        (Column::new(name, Scalar::U16), values.map(Into::into).collect())
    }
    let mut fields = vec![
        field("x", points.x()),
        field("y", points.y()),
        field("z", points.z()),
        field("intensity", points.intensity()),
        field("class", points.classification()),
        field("return_number", points.return_number()),
        field("number_of_returns", points.number_of_returns()),
    ];
    fields.extend(points.gps_time().map(|times| field("gps_time", times)));
    for (at, name) in ["red", "green", "blue"].into_iter().enumerate() {
        fields.extend(points.rgb().map(|all| field(name, all.map(|it| <[u16; 3]>::from(it)[at]))));
    }
    fields.extend(points.nir().map(|values| field("nir", values)));
    fields
}
