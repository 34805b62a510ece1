//! STL: binary, unless f32 is too coarse.

use std::collections::HashMap;
use std::io::{self, Write};

use crate::Geometry;

/// Rounding by more than this share of the mesh's size would show.
const NOTABLE_ROUNDING: f64 = 1e-6;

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

fn fits_singles(mesh: &Geometry) -> bool {
    let [min, max] = mesh.bounds().unwrap_or_default();
    let size = (0..3).map(|axis| max[axis] - min[axis]).fold(0.0, f64::max);
    let allowed = NOTABLE_ROUNDING * size.min(f64::MAX);
    let rounding = |&c: &f64| (f64::from(c as f32) - c).abs();
    let most = mesh.positions.as_flattened().iter().map(rounding).fold(0.0, f64::max);
    most == 0.0 || (most <= allowed && stay_apart(&mesh.positions))
}

/// An STL has no indices, so two positions that round alike become one vertex.
fn stay_apart(positions: &[[f64; 3]]) -> bool {
    let mut exact = HashMap::with_capacity(positions.len());
    positions
        .iter()
        .all(|at| *exact.entry(at.map(|c| (c as f32 + 0.0).to_bits())).or_insert(at) == at)
}

pub(super) fn write(out: &mut dyn Write, mesh: &Geometry) -> io::Result<()> {
    if let (Ok(count), true) = (u32::try_from(mesh.triangles.len()), fits_singles(mesh)) {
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
