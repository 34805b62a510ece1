//! One triangle, in voxel coordinates. `triangle.cuh` is its twin.

use std::array;
use std::ops::RangeInclusive;

use super::SEARCH_MARGIN;
use crate::tree::LEAF_LOG2;
use crate::{Coord, IndexBox};

pub(super) type Vector = [f64; 3];

/// From a leaf's centre to its outermost voxel centres, along an axis.
pub(super) const LEAF_HALF_WIDTH: f64 = 3.5;

fn minus(a: Vector, b: Vector) -> Vector {
    array::from_fn(|i| a[i] - b[i])
}

fn dot(a: Vector, b: Vector) -> f64 {
    a[0] * b[0] + a[1] * b[1] + a[2] * b[2]
}

fn cross(a: Vector, b: Vector) -> Vector {
    array::from_fn(|i| a[(i + 1) % 3] * b[(i + 2) % 3] - a[(i + 2) % 3] * b[(i + 1) % 3])
}

fn unit(vector: Vector) -> Option<Vector> {
    let length = dot(vector, vector).sqrt();
    (length > 1e-100).then(|| vector.map(|c| c / length))
}

/// An edge within the triangle's plane.
#[derive(Clone, Copy)]
struct Edge {
    start: [f64; 2],
    direction: [f64; 2],
    length: f64,
}

impl Edge {
    /// One of no length points backwards, so that a point has no inside.
    fn new(start: [f64; 2], end: [f64; 2]) -> Self {
        let step = [end[0] - start[0], end[1] - start[1], 0.0];
        let [x, y, _] = unit(step).unwrap_or([-1.0, 0.0, 0.0]);
        Self { start, direction: [x, y], length: dot(step, step).sqrt() }
    }

    /// How far a point is past either end, and how far to the left.
    fn offsets(&self, x: f64, y: f64) -> (f64, f64) {
        let ([dx, dy], x, y) = (self.direction, x - self.start[0], y - self.start[1]);
        let along = x * dx + y * dy;
        ((-along).max(along - self.length).max(0.0), y * dx - x * dy)
    }
}

/// It has an orthonormal frame with the longest edge along x and the third corner at y >= 0. Every
/// triangle has one, so a segment or a point needs no case of its own.
#[derive(Clone, Copy)]
pub(super) struct Triangle {
    corners: [Vector; 3],
    frame: [Vector; 3],
    edges: [Edge; 3],
    /// The band, with the margin.
    reach: f64,
    /// Strips lie across the first, which is the longer of the two that the triangle faces least.
    axes: [usize; 3],
    /// The voxels in its box, widened by the reach.
    pub(super) voxels: IndexBox,
}

impl Triangle {
    /// `None` if the band leaves the range of coordinates.
    pub(super) fn new(mut corners: [Vector; 3], band: f64) -> Option<Self> {
        let reach = band + SEARCH_MARGIN;
        let low: Vector = array::from_fn(|i| corners.iter().fold(f64::MAX, |low, c| low.min(c[i])));
        let high: Vector =
            array::from_fn(|i| corners.iter().fold(f64::MIN, |high, c| high.max(c[i])));
        let (min, max) = (low.map(|c| (c - reach).ceil()), high.map(|c| (c + reach).floor()));
        if (0..3).any(|i| min[i] < f64::from(i32::MIN) || max[i] > f64::from(i32::MAX)) {
            return None;
        }

        let lengths = [0, 1, 2].map(|i| minus(corners[(i + 1) % 3], corners[i])).map(|e| dot(e, e));
        corners.rotate_left(
            (0..3).fold(0, |best, i| if lengths[i] > lengths[best] { i } else { best }),
        );
        let (base, side) = (minus(corners[1], corners[0]), minus(corners[2], corners[0]));
        let x = unit(base).unwrap_or([1.0, 0.0, 0.0]);
        // Rounding leaves a sliver's normal askew, which the second product undoes.
        let across = |normal: Vector| {
            Some(cross(unit(normal)?, x)).filter(|&y| dot(y, y) > 0.25).and_then(unit)
        };
        let fallback = if x[0].abs() < 0.7 { [1.0, 0.0, 0.0] } else { [0.0, 1.0, 0.0] };
        let y = across(cross(x, side)).or_else(|| across(fallback))?;
        let (length, tip) = (dot(base, x), [dot(side, x), dot(side, y).max(0.0)]);
        let longest = Edge { start: [0.0; 2], direction: [1.0, 0.0], length };

        let z = cross(x, y);
        let facing = (0..3).fold(0, |best, i| if z[i].abs() > z[best].abs() { i } else { best });
        let (a, b) = ((facing + 1) % 3, (facing + 2) % 3);
        Some(Self {
            corners,
            frame: [x, y, z],
            edges: [longest, Edge::new([length, 0.0], tip), Edge::new(tip, [0.0; 2])],
            reach,
            axes: if high[a] - low[a] >= high[b] - low[b] {
                [a, b, facing]
            } else {
                [b, a, facing]
            },
            voxels: IndexBox::new(min.map(|c| c as i32), max.map(|c| c as i32)),
        })
    }

    pub(super) fn area(&self) -> f64 {
        self.edges[0].length * self.edges[2].start[1] / 2.0
    }

    pub(super) fn longest_edge(&self) -> f64 {
        self.edges[0].length
    }

    fn local(&self, point: Vector) -> Vector {
        self.frame.map(|axis| dot(axis, minus(point, self.corners[0])))
    }

    pub(super) fn squared_distance(&self, point: Vector) -> f64 {
        let [x, y, z] = self.local(point);
        let offsets = self.edges.map(|edge| edge.offsets(x, y));
        // A point on the line of a segment is to the left of all three edges.
        let inside = offsets[0].0 == 0.0 && offsets.iter().all(|&(_, left)| left >= 0.0);
        let nearest =
            offsets.iter().fold(f64::MAX, |d, (past, left)| d.min(past * past + left * left));
        z * z + if inside { 0.0 } else { nearest }
    }

    /// The leaf coordinate of each strip.
    pub(super) fn strips(&self) -> RangeInclusive<i32> {
        self.leaves_between(self.axes[0], f64::MIN, f64::MAX)
    }

    fn leaves_between(&self, axis: usize, low: f64, high: f64) -> RangeInclusive<i32> {
        let first = self.voxels.min[axis].max(low.ceil() as i32);
        let last = self.voxels.max[axis].min(high.floor() as i32);
        first >> LEAF_LOG2..=last >> LEAF_LOG2
    }

    /// The leaves of a strip that may have a voxel in the band.
    pub(super) fn leaves_of(self, strip: i32) -> impl Iterator<Item = Coord> {
        let ([u, v, w], normal, origin) = (self.axes, self.frame[2], self.corners[0]);
        let centre = |leaf: i32| f64::from(leaf) * 8.0 + LEAF_HALF_WIDTH;
        let (low, high) = self.extent_within(centre(strip), LEAF_HALF_WIDTH + self.reach);
        let depth =
            (self.reach + LEAF_HALF_WIDTH * (normal[u].abs() + normal[v].abs())) / normal[w].abs();
        let nearby = (self.reach + LEAF_HALF_WIDTH * 3f64.sqrt()).powi(2);

        self.leaves_between(v, low - self.reach, high + self.reach).flat_map(move |column| {
            let rise =
                normal[u] * (centre(strip) - origin[u]) + normal[v] * (centre(column) - origin[v]);
            let on_plane = origin[w] - rise / normal[w];
            let leaves =
                self.leaves_between(w, on_plane - depth, on_plane + depth).map(move |layer| {
                    array::from_fn(|axis| {
                        if axis == u {
                            strip
                        } else if axis == v {
                            column
                        } else {
                            layer
                        }
                    })
                });
            leaves.filter(move |leaf: &Coord| self.squared_distance(leaf.map(centre)) <= nearby)
        })
    }

    /// The range, along the second axis, of the part within `radius` of `middle` along the first.
    fn extent_within(&self, middle: f64, radius: f64) -> (f64, f64) {
        let [u, v, _] = self.axes;
        let points = (0..3).flat_map(|i| {
            let (from, to) = (self.corners[i], self.corners[(i + 1) % 3]);
            let crossings = [middle - radius, middle + radius].map(|wall| {
                let crosses = (from[u] < wall) != (to[u] < wall);
                crosses.then(|| from[v] + (wall - from[u]) / (to[u] - from[u]) * (to[v] - from[v]))
            });
            crossings
                .into_iter()
                .flatten()
                .chain(((from[u] - middle).abs() <= radius).then_some(from[v]))
        });
        points.fold((f64::MAX, f64::MIN), |(low, high), at| (low.min(at), high.max(at)))
    }
}
