//! Wavefront OBJ. A number is written with the fewest digits that read back exactly.

use std::io::{self, Write};

use crate::{Attribute, Geometry};

pub(super) fn write(out: &mut dyn Write, geometry: &Geometry) -> io::Result<()> {
    let [colors, normals] = [Attribute::COLOR, Attribute::NORMAL].map(|name| {
        let found = geometry.attributes.iter().find(|it| it.name == name && it.width == 3);
        found.map_or(&[][..], |attribute| attribute.values.as_chunks::<3>().0)
    });
    for (row, [x, y, z]) in geometry.positions.iter().enumerate() {
        match colors.get(row) {
            Some([r, g, b]) => writeln!(out, "v {x:?} {y:?} {z:?} {r:?} {g:?} {b:?}")?,
            None => writeln!(out, "v {x:?} {y:?} {z:?}")?,
        }
    }
    for [x, y, z] in normals {
        writeln!(out, "vn {x:?} {y:?} {z:?}")?;
    }
    geometry.triangles.iter().try_for_each(|corners| {
        let [a, b, c] = corners.map(|row| u64::from(row) + 1);
        match normals {
            [] => writeln!(out, "f {a} {b} {c}"),
            _ => writeln!(out, "f {a}//{a} {b}//{b} {c}//{c}"),
        }
    })
}
