//! LAS and LAZ, through the `las` and `laz` crates.
//!
//! Their whole-file reader allocates whatever a record claims, also for those that are of no use
//! here. So the header and the points are read apart.

mod compressed;
mod records;

use cuscratch_base::Result;
use las::point::Format;
use las::raw::Header;
use las::{PointData, PointDataBuilder, Transform, Vector};

use self::compressed::Unpacker;
use self::records::Extra;
use crate::Geometry;
use crate::parse::{Column, Reading, Rows, Scalar, ensure, fault};

/// So many bytes of points are decoded at a time.
const BATCH_BYTES: usize = 1 << 18;

pub(super) fn read(bytes: &[u8], job: &mut Reading<'_>) -> Result<Geometry> {
    ensure!(bytes.starts_with(b"LASF"), "it does not start as LAS does");
    let header = Header::read_from(bytes).map_err(|_| fault!("it is cut short in its header"))?;
    let format = format(&header)?;
    let (start, size) = (header.offset_to_point_data as usize, usize::from(format.len()));
    ensure!(start >= header.header_size.into(), "its points start within its header");
    let mut stored = bytes.get(start..).ok_or_else(|| fault!("it is cut short"))?;
    let count = count(&header, &format, stored, job)?;
    let unpacks = format.is_compressed && count > 0;
    let mut unpacker =
        unpacks.then(|| Unpacker::new(bytes, &header, &format, count)).transpose()?;

    let mut batch =
        PointDataBuilder::new().with_format(format).with_transforms(transforms(&header)?).build();
    let keeps = job.options.keep_withheld;
    let usual = Vec::from_iter(fields(&batch, keeps).into_iter().map(|(column, _)| column));
    let extras = Extra::all(bytes, &header, format.extra_bytes.into());
    let columns = usual.iter().cloned().chain(extras.iter().map(|extra| extra.column(&usual)));
    let (mut rows, mut withheld) =
        (Rows::new(&Vec::from_iter(columns), [0, 1, 2], job), Vec::new());
    rows.reserve(count, job)?;
    for first in (0..count).step_by(BATCH_BYTES / size) {
        let room = batch.resize_for((count - first).min(BATCH_BYTES / size));
        match &mut unpacker {
            Some(unpacker) => unpacker.fill(room)?,
            None => room.copy_from_slice(stored.split_off(..room.len()).expect("it was checked")),
        }
        let fields = fields(&batch, keeps);
        for (row, point) in batch.raw_bytes().chunks_exact(size).enumerate() {
            let extra_bytes = &point[size - usize::from(format.extra_bytes)..];
            let value = |column: usize| match column.checked_sub(fields.len()) {
                None => fields[column].1[row],
                Some(extra) => extras[extra].read(extra_bytes),
            };
            match is_withheld(point, &format) && !keeps {
                true => job.push(&mut withheld, first + row)?,
                false => rows.push(value, job)?,
            }
        }
    }
    if !withheld.is_empty() {
        job.warn(format!(
            "left out {} of {count} points, which are withheld; to keep them, set the option `keep_withheld`",
            withheld.len()
        ));
    }
    let mut geometry = rows.finish();
    geometry.source.skipped_rows = withheld;
    Ok(geometry)
}

/// The old count wins, unless it is 0. A writer that was stopped leaves both so, and its points are there all the same.
fn count(header: &Header, format: &Format, stored: &[u8], job: &mut Reading<'_>) -> Result<usize> {
    let stated = match (header.number_of_point_records, header.large_file) {
        (0, Some(large)) => large.number_of_point_records as usize,
        (count, _) => count as usize,
    };
    let (start, size) = (u64::from(header.offset_to_point_data), usize::from(format.len()));
    let sequels =
        [header.evlr.map(|it| it.start_of_first_evlr), header.start_of_waveform_data_packet_record];
    let ends = sequels.into_iter().flatten().filter_map(|at| at.checked_sub(start));
    let room = ends.fold(stored.len() as u64, u64::min) as usize;
    if format.is_compressed {
        ensure!(
            stated > 0 || !compressed::has_points(&stored[..room], start, size),
            "its count is 0, though it has points; mend that with `lasinfo -repair_counters`"
        );
        return Ok(stated);
    }
    ensure!(stated <= stored.len() / size, "it is cut short: it claims {stated} points");
    match stored[..room].get(stated * size..).unwrap_or_default() {
        rest if stated == 0 && rest.iter().any(|&byte| byte != 0) => Ok(room / size),
        rest if rest.len() >= size => job.leave_out_bytes(rest, size).map(|()| stated),
        _ => Ok(stated),
    }
}

fn is_withheld(point: &[u8], format: &Format) -> bool {
    point[15] & if format.is_extended { 1 << 2 } else { 1 << 7 } != 0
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
    let farthest = |axis: usize| scales[axis].abs() * f64::from(u32::MAX) + offsets[axis].abs();
    ensure!((0..3).map(farthest).all(f64::is_finite), "its scales and offsets are not finite");
    let [x, y, z] = [0, 1, 2].map(|axis| Transform { scale: scales[axis], offset: offsets[axis] });
    Ok(Vector { x, y, z })
}

fn fields(points: &PointData, with_withheld: bool) -> Vec<(Column, Vec<f64>)> {
    fn field(
        name: &str,
        scalar: Scalar,
        values: impl Iterator<Item = impl Into<f64>>,
    ) -> (Column, Vec<f64>) {
        (Column::new(name, scalar), values.map(Into::into).collect())
    }
    use Scalar::{F32, F64, I32, U8, U16};
    let mut fields = vec![
        field("x", I32, points.x()),
        field("y", I32, points.y()),
        field("z", I32, points.z()),
        field("intensity", U16, points.intensity()),
        field("class", U8, points.classification()),
        field("return_number", U8, points.return_number()),
        field("number_of_returns", U8, points.number_of_returns()),
        field("scan_angle", F32, points.scan_angle_degrees()),
        field("user_data", U8, points.user_data()),
        field("point_source_id", U16, points.point_source_id()),
    ];
    fields.extend(points.gps_time().map(|times| field("gps_time", F64, times)));
    for (at, name) in ["red", "green", "blue"].into_iter().enumerate() {
        fields.extend(
            points.rgb().map(|all| field(name, U16, all.map(|it| <[u16; 3]>::from(it)[at]))),
        );
    }
    fields.extend(points.nir().map(|values| field("nir", U16, values)));
    if with_withheld {
        let all = points.raw_bytes().chunks_exact(points.record_len());
        fields.push(field("withheld", U8, all.map(|point| is_withheld(point, points.format()))));
    }
    fields
}
