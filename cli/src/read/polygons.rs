//! From polygons to triangles.

use anyhow::{Result, ensure};
use earcut::Earcut;
use earcut::utils3d::project3d_to_2d;

use super::Geometry;

/// A mesh, or a cloud if there are no polygons. A concave polygon keeps its shape.
pub(super) fn geometry<'a>(
    vertices: Vec<[f64; 3]>,
    polygons: impl Iterator<Item = &'a [u32]>,
) -> Result<Geometry> {
    super::check_finite(vertices.iter().copied())?;
    let (mut triangles, mut earcut) = (Vec::new(), Earcut::new());
    let (mut flat, mut corners) = (Vec::new(), Vec::<u32>::new());
    for (face, polygon) in polygons.enumerate() {
        ensure!(polygon.len() >= 3, "face {face} has fewer than 3 vertices");
        let known = polygon.iter().all(|&index| (index as usize) < vertices.len());
        ensure!(known, "face {face} has an index past the {} vertices", vertices.len());

        corners.clear();
        if polygon.len() > 3 {
            // From its first corner, so that a polygon far from the origin keeps its precision.
            let first = vertices[polygon[0] as usize];
            let outline = polygon
                .iter()
                .map(|&i| [0, 1, 2].map(|axis| vertices[i as usize][axis] - first[axis]));
            if project3d_to_2d(&Vec::from_iter(outline), polygon.len(), &mut flat) {
                earcut.earcut(flat.iter().copied(), &[], &mut corners);
            }
        }
        // A triangle, or a polygon with no area.
        if corners.is_empty() {
            corners.extend((2..polygon.len() as u32).flat_map(|i| [0, i - 1, i]));
        }
        // Where corners repeat or lie in line, the triangles that earcut spares have no area.
        corners.resize(3 * (polygon.len() - 2), 0);
        triangles.extend(corners.as_chunks::<3>().0.iter().map(|t| t.map(|i| polygon[i as usize])));
    }
    Ok(if triangles.is_empty() {
        Geometry::Doubles(vertices)
    } else {
        Geometry::Mesh { vertices, triangles }
    })
}
