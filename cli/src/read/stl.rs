//! STL, as text or binary.

use std::io::Cursor;

use anyhow::{Result, ensure};

use super::{Geometry, text};

const HEADER_BYTES: usize = 80;
const FACET_BYTES: u64 = 50;

/// The file in the plain form that stl_io takes: a binary header cannot be trusted not to start
/// with `solid`, and text may have any case, several solids, and normals that are not numbers.
fn normalized(bytes: &[u8]) -> Result<Vec<u8>> {
    let count = bytes
        .get(HEADER_BYTES..)
        .and_then(|rest| rest.first_chunk())
        .map(|&n| u32::from_le_bytes(n));
    if count.is_some_and(|count| 84 + FACET_BYTES * u64::from(count) <= bytes.len() as u64) {
        return Ok([&[0; HEADER_BYTES], &bytes[HEADER_BYTES..]].concat());
    }
    let text = text::decode(bytes).to_lowercase();
    let lines = || text.lines().map(str::trim).filter(|line| !line.is_empty());
    let whole = text.trim_start().starts_with("solid")
        && lines().next_back().is_some_and(|l| l.starts_with("endsolid"));
    ensure!(whole, "it is cut short, or is not STL");
    let facets = lines().filter(|line| !line.starts_with("solid") && !line.starts_with("endsolid"));
    let facets =
        facets.map(|line| if line.starts_with("facet") { "facet normal 0 0 0" } else { line });
    Ok(format!("solid all\n{}\nendsolid", Vec::from_iter(facets).join("\n")).into_bytes())
}

pub(super) fn geometry(bytes: &[u8]) -> Result<Geometry> {
    let mut vertices = Vec::new();
    for facet in stl_io::create_stl_reader(&mut Cursor::new(normalized(bytes)?))? {
        vertices.extend(facet?.vertices.map(|vertex| vertex.0.map(f64::from)));
    }
    let triangles =
        (0..u32::try_from(vertices.len())?).step_by(3).map(|i| [i, i + 1, i + 2]).collect();
    Ok(Geometry::Mesh { vertices, triangles })
}
