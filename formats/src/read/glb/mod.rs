//! Binary glTF: all meshes of a scene, as one.

mod asset;
mod scene;

use std::collections::hash_map::{Entry, HashMap};

use cuscratch_base::Result;
use gltf::json::mesh::{self, Mode, Semantic};
use gltf::json::validation::Checked::Valid;

use self::asset::{Asset, Numbers, part};
use self::scene::Placement;
use crate::Geometry;
use crate::parse::{Column, Polygons, Reading, Rows, ensure, fault};

const COLUMNS: [&str; 9] = ["x", "y", "z", "nx", "ny", "nz", "red", "green", "blue"];

pub(super) fn read(bytes: &[u8], job: &mut Reading<'_>) -> Result<Geometry> {
    let asset = Asset::open(bytes)?;
    let (instances, mut meshes) = (scene::instances(&asset.root)?, HashMap::new());
    for &(index, _) in &instances {
        if let Entry::Vacant(entry) = meshes.entry(index) {
            entry.insert(primitives(&asset, index)?);
        }
    }
    let placed =
        || instances.iter().flat_map(|(mesh, at)| meshes[mesh].iter().map(move |part| (part, at)));

    // A small file can place one mesh very many times.
    let (mut vertices, mut corners) = (0usize, 0usize);
    for (primitive, _) in placed() {
        (vertices, corners) = (vertices + primitive.positions.count, corners + primitive.corners());
        job.admit((vertices * size_of::<[f64; 3]>() + corners * size_of::<u32>()) as u64)?;
    }
    ensure!(vertices > 0, "its scene has no meshes");
    let mut rows = Rows::new(&COLUMNS.map(|name| Column::new(name, None)), [0, 1, 2], job);
    let mut polygons = Polygons::default();
    rows.reserve(vertices, job)?;
    for (primitive, placement) in placed() {
        primitive.add_faces(rows.len(), placement, &mut polygons, job)?;
        primitive.add_vertices(placement, &mut rows, job)?;
    }
    polygons.cut(rows.finish(), job)
}

struct Primitive<'a> {
    mode: Mode,
    positions: Numbers<'a>,
    normals: Option<Numbers<'a>>,
    colors: Option<Numbers<'a>>,
    indices: Option<Numbers<'a>>,
}

/// Those of a mesh that have positions.
fn primitives<'a>(asset: &'a Asset<'_>, index: usize) -> Result<Vec<Primitive<'a>>> {
    let (mesh, mut primitives): (mesh::Mesh, _) = (part!(asset, "meshes", index)?, Vec::new());
    for mesh::Primitive { attributes, indices, mode, .. } in mesh.primitives {
        let vectors = |name| attributes.get(&Valid(name)).map(|it| asset.numbers(it.value(), 3));
        let positions = vectors(Semantic::Positions).transpose()?;
        let Some(positions) = positions.filter(|it| it.count > 0) else { continue };
        let Valid(mode) = mode else { return Err(fault!("its mesh {index} has an unknown mode")) };
        let optional = |name| vectors(name)?.ok().filter(|it| it.count == positions.count);
        primitives.push(Primitive {
            mode,
            normals: optional(Semantic::Normals),
            colors: optional(Semantic::Colors(0)),
            indices: indices.map(|it| asset.numbers(it.value(), 1)).transpose()?,
            positions,
        });
    }
    Ok(primitives)
}

impl Primitive<'_> {
    fn corners(&self) -> usize {
        self.indices.as_ref().unwrap_or(&self.positions).count
    }

    fn add_vertices(
        &self,
        placement: &Placement,
        rows: &mut Rows,
        job: &mut Reading<'_>,
    ) -> Result<()> {
        (0..self.positions.count).try_for_each(|row| {
            let vectors = [
                Some(placement.point(self.positions.vector(row))),
                self.normals.as_ref().map(|normals| placement.normal(normals.vector(row))),
                self.colors.as_ref().map(|colors| colors.vector(row).map(|c| c.clamp(0.0, 1.0))),
            ];
            rows.push(|column| vectors[column / 3].map_or(f64::NAN, |it| it[column % 3]), job)
        })
    }

    /// Its vertices start at the row `first`. Points and lines have no faces.
    fn add_faces(
        &self,
        first: usize,
        placement: &Placement,
        polygons: &mut Polygons,
        job: &mut Reading<'_>,
    ) -> Result<()> {
        let (count, places): (_, fn(usize) -> [usize; 3]) = match self.mode {
            Mode::Triangles => (self.corners() / 3, |i| [3 * i, 3 * i + 1, 3 * i + 2]),
            Mode::TriangleStrip => {
                (self.corners().saturating_sub(2), |i| [i, i + 1 + i % 2, i + 2 - i % 2])
            }
            Mode::TriangleFan => (self.corners().saturating_sub(2), |i| [i + 1, i + 2, 0]),
            _ => return Ok(()),
        };
        let row = |place: usize| {
            let index = self.indices.as_ref().map_or(place as f64, |it| it.get(place, 0));
            let is_own = (0.0..self.positions.count as f64).contains(&index);
            if is_own { first as f64 + index } else { f64::NAN }
        };
        (0..count).map(places).try_for_each(|[a, b, c]| {
            polygons.add_face(if placement.mirrors() { [a, c, b] } else { [a, b, c] }.map(row), job)
        })
    }
}
