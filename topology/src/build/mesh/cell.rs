//! Boxes of voxels on the host, each with the triangles that may be nearest to one of them.
//!
//! Halving a box leaves each part few triangles, however far it is from the surface. So a band costs
//! about the same for each voxel, whatever its width.

use super::SEARCH_MARGIN;
use super::triangle::{Triangle, Vector, dot, minus};
use crate::tree::LEAF_LOG2;
use crate::{Coord, IndexBox};

/// With no more voxels or triangles than these, trying all pairs costs less than halving.
const FEW_VOXELS: u64 = 8;
const FEW_TRIANGLES: usize = 2;

pub(super) struct Cell<'a> {
    pub(super) voxels: IndexBox,
    triangles: Vec<&'a Triangle>,
    /// No voxel is further from the surface.
    farthest: f64,
    band: f64,
}

impl<'a> Cell<'a> {
    /// `None` if there are no triangles.
    pub(super) fn around(triangles: &'a [Triangle], band: f64) -> Option<Self> {
        let voxels = triangles.iter().map(|triangle| triangle.voxels).reduce(IndexBox::union)?;
        let all = Self { voxels, triangles: triangles.iter().collect(), farthest: f64::MAX, band };
        all.part(voxels, &mut Vec::new())
    }

    /// The leaf that holds it, if one does.
    pub(super) fn leaf(&self) -> Option<Coord> {
        Some(self.voxels.cells(LEAF_LOG2))
            .filter(|leaves| leaves.volume() == 1)
            .map(|leaves| leaves.min)
    }

    /// Its parts that may touch the band. They are cut where the widest nodes would be.
    pub(super) fn parts(&self) -> Vec<Self> {
        let IndexBox { min, max } = self.voxels;
        // Only a box across zero differs in the sign, and 2^30 is the widest cell that fits.
        let log2 = (0..3).map(|i| ((min[i] ^ max[i]) as u32 | 1).ilog2()).fold(0, u32::max).min(30);
        let (cells, mut ways) =
            (self.voxels.cells(log2).iter(), Vec::with_capacity(self.triangles.len()));
        cells
            .filter_map(|at| {
                self.part(IndexBox::cell(at, log2).intersection(self.voxels), &mut ways)
            })
            .collect()
    }

    /// `ways` is room to work in.
    fn part(&self, voxels: IndexBox, ways: &mut Vec<(&'a Triangle, Vector, f64)>) -> Option<Self> {
        let half: Vector = voxels.extent().map(|extent| (extent as f64 - 1.0) / 2.0);
        let centre = [0, 1, 2].map(|i| f64::from(voxels.min[i]) + half[i]);
        let radius = dot(half, half).sqrt();
        let near = self
            .triangles
            .iter()
            .filter(|triangle| !triangle.voxels.intersection(voxels).is_empty());
        ways.clear();
        ways.extend(near.map(|&triangle| {
            let way = triangle.way_to(centre);
            let distance = dot(way, way).sqrt();
            let scale = 1.0 / distance.max(SEARCH_MARGIN);
            (triangle, way.map(|c| c * scale), distance)
        }));
        let &(_, best, least) = ways.iter().min_by(|a, b| a.2.total_cmp(&b.2))?;

        // A distance is convex, so it lies above its tangent plane. That of the nearest triangle
        // lies no more than `bend` above its own.
        let bend = radius * radius / (2.0 * least);
        let swing = |slope: Vector| dot(slope.map(f64::abs), half) + SEARCH_MARGIN;
        let matter = ways.iter().filter(|&&(_, slope, distance)| {
            let lead = (swing(minus(slope, best)) + bend).min(2.0 * radius + SEARCH_MARGIN);
            distance - least <= lead && distance - swing(slope) <= self.band + SEARCH_MARGIN
        });
        let triangles = Vec::from_iter(matter.map(|way| way.0));
        let reached = triangles.iter().map(|triangle| triangle.voxels).reduce(IndexBox::union)?;
        let farthest = least + radius + SEARCH_MARGIN;
        Some(Self { voxels: voxels.intersection(reached), triangles, farthest, band: self.band })
            .filter(|cell| !cell.voxels.is_empty())
    }

    /// Halves it until `stops` says so or that no longer pays, and visits each part.
    fn split(&self, stops: &impl Fn(&Self) -> bool, visit: &mut impl FnMut(&Self)) {
        if self.voxels.volume() <= FEW_VOXELS
            || self.triangles.len() <= FEW_TRIANGLES
            || stops(self)
        {
            return visit(self);
        }
        self.parts().iter().for_each(|part| part.split(stops, visit));
    }

    fn squared_distances(&self, voxel: Coord) -> impl Iterator<Item = f64> {
        self.triangles.iter().map(move |triangle| triangle.squared_distance(voxel.map(f64::from)))
    }

    /// Visits each of its voxels that is in the band.
    pub(super) fn for_each_in_band(&self, mut visit: impl FnMut(Coord)) {
        let (is_within, most) = (|cell: &Self| cell.farthest < self.band, self.band * self.band);
        self.split(&is_within, &mut |cell| {
            let is_in = |&voxel: &Coord| {
                is_within(cell) || cell.squared_distances(voxel).any(|squared| squared <= most)
            };
            cell.voxels.iter().filter(is_in).for_each(&mut visit);
        });
    }

    /// Visits those of its voxels in the band for which `place` has something, with their distances.
    pub(super) fn measure<P>(
        &self,
        place: impl Fn(Coord) -> Option<P>,
        mut visit: impl FnMut(P, f64),
    ) {
        self.split(&|_| false, &mut |cell| {
            cell.voxels.iter().for_each(|voxel| {
                if let Some(place) = place(voxel) {
                    visit(place, cell.squared_distances(voxel).fold(f64::MAX, f64::min).sqrt());
                }
            });
        });
    }
}
