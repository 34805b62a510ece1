//! STL: binary, unless f32 is too coarse.

use std::io::{self, Write};

use crate::Geometry;

/// The unit normal, or zeros, and the corners.
fn facets(mesh: &Geometry) -> impl Iterator<Item = [[f64; 3]; 4]> {
    mesh.triangles.iter().map(|corners| {
        let [a, b, c] = corners.map(|row| mesh.positions[row as usize]);
        let [u, v] = [b, c].map(|end| [0, 1, 2].map(|axis| end[axis] - a[axis]));
        let [x, y, z] = [(1, 2), (2, 0), (0, 1)].map(|(i, j)| u[i] * v[j] - u[j] * v[i]);
        let length = x.hypot(y).hypot(z);
        [if length.is_normal() { [x, y, z].map(|it| it / length) } else { [0.0; 3] }, a, b, c]
    })
}

pub(super) fn write(out: &mut dyn Write, mesh: &Geometry) -> io::Result<()> {
    if let (Ok(count), true) = (u32::try_from(mesh.triangles.len()), mesh.fits_singles()) {
        write!(out, "{:80}", "cuscratch")?;
        out.write_all(&count.to_le_bytes())?;
        return facets(mesh).try_for_each(|facet| {
            let numbers = facet.map(|vector| vector.map(|c| (c as f32).to_le_bytes()));
            out.write_all(numbers.as_flattened().as_flattened())?;
            out.write_all(&[0; 2])
        });
    }
    writeln!(out, "solid mesh")?;
    for [[x, y, z], corners @ ..] in facets(mesh) {
        writeln!(out, "facet normal {x:e} {y:e} {z:e}\nouter loop")?;
        corners.iter().try_for_each(|[x, y, z]| writeln!(out, "vertex {x:e} {y:e} {z:e}"))?;
        writeln!(out, "endloop\nendfacet")?;
    }
    writeln!(out, "endsolid mesh")
}
