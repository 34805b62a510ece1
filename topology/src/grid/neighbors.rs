//! The neighbours of a voxel.

use crate::{Coord, IndexBox};

/// Which voxels count as a voxel's neighbours.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Neighbors {
    /// The 6 that share a face.
    Face,
    /// The 18 that share a face or an edge.
    Edge,
    /// The 26 that share a face, an edge or a vertex.
    Vertex,
}

impl Neighbors {
    /// The step to each neighbour, x-major: from the lowest (x, y, z) to the highest.
    pub fn offsets(self) -> impl Iterator<Item = [i32; 3]> {
        let within = move |step: &Coord| {
            (1..=self.steps()).contains(&step.iter().map(|c| c.unsigned_abs()).sum())
        };
        IndexBox::new([-1; 3], [1; 3]).iter().filter(within)
    }

    /// The most axes along which a neighbour differs.
    pub(crate) fn steps(self) -> u32 {
        self as u32 + 1
    }
}
