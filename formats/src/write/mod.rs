//! Writing a file by its extension.

mod obj;
mod ply;
mod stl;

use std::path::Path;

use cuscratch_base::internal::write_whole;
use cuscratch_base::{Error, Result};

use crate::{Attribute, Geometry, extension};

/// Writes a cloud or a mesh. The file appears whole or not at all.
///
/// | Extension | Positions | Attributes |
/// |---|---|---|
/// | `ply` | Binary: f32 if they were read as such or lose nothing, and else f64 | All, each with its [type](Attribute::scalar). One that has none is exact, but for `color`, which gets 8 bits |
/// | `obj` | Text and exact | `color` and `normal` |
/// | `stl` | Binary f32, or exact text if f32 would move them by over a millionth of their box | None |
///
/// In a PLY header, each space or control character of a name becomes `_`, and an attribute wider
/// than 1 becomes `name_0`, `name_1` and so on. STL holds only triangles, so it refuses a cloud, and
/// OBJ refuses an empty geometry.
///
/// A position that is not finite, an index past the positions, a colour outside 0 to 1, an attribute of
/// another length, and two names that would be one are errors.
pub fn write(path: impl AsRef<Path>, geometry: &Geometry) -> Result<()> {
    let path = path.as_ref();
    check(geometry)?;
    match &*extension(path) {
        "ply" => {
            let properties = ply::properties(geometry)?;
            write_whole(path, |out| ply::write(out, geometry, &properties))
        }
        "obj" if geometry.positions.is_empty() => {
            Err(Error::invalid("geometry", "it is empty, which an OBJ cannot say; write PLY"))
        }
        "obj" => write_whole(path, |out| obj::write(out, geometry)),
        "stl" if geometry.triangles.is_empty() && !geometry.positions.is_empty() => {
            Err(Error::invalid("geometry", "it has no triangles, and STL holds nothing else"))
        }
        "stl" => write_whole(path, |out| stl::write(out, geometry)),
        _ => {
            let reason = format!("the extension of {} is none of ply, obj and stl", path.display());
            Err(Error::invalid("path", reason))
        }
    }
}

fn check(Geometry { positions, triangles, attributes, .. }: &Geometry) -> Result<()> {
    let rows = positions.len();
    if let Some(row) = positions.iter().position(|it| !it.iter().all(|c| c.is_finite())) {
        return Err(Error::non_finite("positions", row));
    }
    if let Some(row) = triangles.iter().position(|it| it.iter().any(|&at| at as usize >= rows)) {
        let reason = format!("row {row} has an index past the {rows} positions");
        return Err(Error::invalid("triangles", reason));
    }
    for Attribute { name, width, values, .. } in attributes {
        if *width == 0 || width.checked_mul(rows) != Some(values.len()) {
            let len = values.len();
            let reason = format!("`{name}` has {len} values for {rows} rows of {width}");
            return Err(Error::invalid("attributes", reason));
        }
        let is_color = name == Attribute::COLOR && *width == 3;
        if is_color && let Some(at) = values.iter().position(|it| (it - 0.5).abs() > 0.5) {
            let reason =
                format!("`{name}` goes from 0 to 1, and row {} has {}", at / 3, values[at]);
            return Err(Error::invalid("attributes", reason));
        }
    }
    Ok(())
}
