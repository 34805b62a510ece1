//! What commands report of a mesh.

use cuscratch::surface::Isosurface;
use cuscratch::{AnyBuffer, Result};
use disjoint::DisjointSet;
use glam::DVec3;
use rayon::prelude::*;

use super::{Triangles, bounds_of};
use crate::report::Report;

/// In voxels: the least volume of a part or a bubble, and of one that is thinner than [`THIN`] on average.
const SPECK: f64 = 4.0;
const FLAKE: f64 = 32.0;
const THIN: f64 = 0.5;

/// All members of a surface as one mesh, on the host.
pub(crate) struct Joined {
    pub(crate) positions: Vec<[f64; 3]>,
    pub(crate) triangles: Vec<[u32; 3]>,
}

impl Joined {
    pub(crate) fn new(found: &Isosurface<[f64; 3], AnyBuffer>) -> Result<Self> {
        let (positions, mut triangles) = (found.vertices.to_vec()?, found.triangles.to_vec()?);
        for (vertices, own) in found.vertex_offsets.ranges().zip(found.triangle_offsets.ranges()) {
            triangles[own]
                .as_flattened_mut()
                .iter_mut()
                .for_each(|index| *index += vertices.start as u32);
        }
        Ok(Self { positions, triangles })
    }

    /// Removes the parts that are what voxels of `size` leave of a knife's edge or a crack, unless all are, and gives their number.
    pub(crate) fn remove_specks(&mut self, size: f64) -> usize {
        let mut parts = DisjointSet::with_len(self.positions.len());
        for &[a, b, c] in &self.triangles {
            parts.join(a as usize, b as usize);
            parts.join(a as usize, c as usize);
        }
        let roots = Vec::from_iter((0..parts.len()).map(|row| parts.root_of(row)));
        let (mut volumes, mut areas) = (vec![0.0; roots.len()], vec![0.0; roots.len()]);
        for (rows, corners) in self.triangles.iter().zip(self.view().corners()) {
            let root = roots[rows[0] as usize];
            let [a, b, c] = corners.map(|at| (at - DVec3::from(self.positions[root])) / size);
            volumes[root] += a.dot(b.cross(c)) / 6.0;
            areas[root] += (b - a).cross(c - a).length() / 2.0;
        }
        let stays = |row: usize| {
            let volume = volumes[roots[row]].abs();
            volume >= if 2.0 * volume < THIN * areas[roots[row]] { FLAKE } else { SPECK }
        };
        if !(0..roots.len()).any(stays) {
            return 0;
        }

        let (mut kept, mut new_rows) = (Vec::new(), Vec::with_capacity(roots.len()));
        for (row, &position) in self.positions.iter().enumerate() {
            new_rows.push(kept.len() as u32);
            kept.extend(stays(row).then_some(position));
        }
        self.positions = kept;
        self.triangles.retain(|rows| stays(rows[0] as usize));
        self.triangles.as_flattened_mut().iter_mut().for_each(|row| *row = new_rows[*row as usize]);
        (0..roots.len()).filter(|&row| roots[row] == row && !stays(row)).count()
    }

    pub(crate) fn view(&self) -> Triangles<'_> {
        Triangles { positions: &self.positions, triangles: &self.triangles }
    }

    /// What a command says of a mesh that it writes.
    pub(crate) fn report(&self, measures: &Measures) -> Report {
        Report::default()
            .with("vertices", self.positions.len())
            .with("triangles", self.triangles.len())
            .and(measures.report())
    }

    pub(crate) fn bytes(&self) -> usize {
        size_of_val(&self.positions[..]) + size_of_val(&self.triangles[..])
    }
}

/// Equal positions count as one vertex, as they do in an STL.
pub(crate) struct Measures {
    parts: usize,
    /// Those with only one triangle.
    pub(crate) open_edges: usize,
    area: f64,
    volume: f64,
}

impl Triangles<'_> {
    /// As the triangles are wound, and seen from the middle of their box.
    pub(crate) fn volume(self) -> f64 {
        let [low, high] = bounds_of(self.corners().flatten());
        let of_triangle = |corners: [DVec3; 3]| {
            let [a, b, c] = corners.map(|at| at - low.midpoint(high));
            a.dot(b.cross(c)) / 6.0
        };
        self.corners().map(of_triangle).fold(0.0, |sum, term| sum + term)
    }

    /// For each vertex, one row that stands for all at its position.
    fn joined_rows(self) -> Vec<u32> {
        let key = |row: u32| self.positions[row as usize].map(|c| (c + 0.0).to_bits());
        let mut sorted =
            Vec::from_iter((0..self.positions.len() as u32).map(|row| (key(row), row)));
        sorted.par_sort_unstable();
        let mut joined = vec![0; sorted.len()];
        for equal in sorted.chunk_by(|a, b| a.0 == b.0) {
            equal.iter().for_each(|&(_, row)| joined[row as usize] = equal[0].1);
        }
        joined
    }
}

impl Measures {
    pub(crate) fn of(mesh: Triangles<'_>) -> Self {
        let joined = mesh.joined_rows();
        let triangles = mesh.triangles.iter().map(|rows| rows.map(|row| joined[row as usize]));
        let proper = triangles.filter(|&[a, b, c]| a != b && b != c && c != a);
        let ends = proper.flat_map(|[a, b, c]| [[a, b], [b, c], [c, a]]);
        let mut edges =
            Vec::from_iter(ends.map(|[a, b]| u64::from(a.min(b)) << 32 | u64::from(a.max(b))));
        edges.par_sort_unstable();

        let (mut parts, mut is_used) =
            (DisjointSet::with_len(joined.len()), vec![false; joined.len()]);
        let (mut joins, mut open_edges) = (0, 0);
        for equal in edges.chunk_by(|a, b| a == b) {
            let (a, b) = ((equal[0] >> 32) as usize, equal[0] as u32 as usize);
            (is_used[a], is_used[b]) = (true, true);
            joins += usize::from(parts.join(a, b));
            open_edges += usize::from(equal.len() == 1);
        }
        let areas = mesh.corners().map(|[a, b, c]| (b - a).cross(c - a).length() / 2.0);
        Self {
            parts: is_used.into_iter().filter(|&is_used| is_used).count() - joins,
            open_edges,
            area: areas.fold(0.0, |sum, area| sum + area),
            volume: mesh.volume(),
        }
    }

    pub(crate) fn report(&self) -> Report {
        Report::default()
            .with("parts", self.parts)
            .with("open_edges", self.open_edges)
            .with("area", self.area)
            .with("volume", self.volume)
    }
}
