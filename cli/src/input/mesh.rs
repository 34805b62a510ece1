//! A mesh for a tree, which computes in f32.

use std::array;
use std::path::Path;

use anyhow::{Result, ensure};
use cuscratch::formats::Geometry;

use super::PointFlags;
use super::centred::{centre_if_far, largest};

/// It is moved to the origin if it lies far away.
pub(crate) struct CentredMesh {
    pub(crate) vertices: Vec<[f32; 3]>,
    pub(crate) triangles: Vec<[u32; 3]>,
    /// The most that a coordinate was changed by.
    pub(crate) rounding: f64,
    centre: [f64; 3],
}

impl CentredMesh {
    pub(crate) fn read(path: &Path, max_bytes: Option<usize>) -> Result<Self> {
        let Geometry { positions, triangles, .. } = PointFlags::default().read(path, max_bytes)?;
        ensure!(!triangles.is_empty(), "{}: it has no triangles", path.display());
        let mut mesh = Self {
            vertices: Vec::new(),
            triangles,
            rounding: 0.0,
            centre: centre_if_far(&positions),
        };
        (mesh.vertices, mesh.rounding) = mesh.beside(&positions);
        Ok(mesh)
    }

    /// Positions that are moved as the mesh was, and the most that rounding has changed one by.
    pub(crate) fn beside(&self, positions: &[[f64; 3]]) -> (Vec<[f32; 3]>, f64) {
        let moved = positions.iter().map(|at| array::from_fn(|i| at[i] - self.centre[i]));
        let rounding = largest(moved.clone().flatten().map(|c| f64::from(c as f32) - c));
        (moved.map(|at: [f64; 3]| at.map(|c| c as f32)).collect(), rounding)
    }
}
