//! One triangle, in voxel coordinates. `triangle.cuh` is its twin.

use std::array;

use bytemuck::{Pod, Zeroable};

use super::SEARCH_MARGIN;
use crate::IndexBox;

pub(super) type Vector = [f64; 3];

pub(super) fn minus(a: Vector, b: Vector) -> Vector {
    array::from_fn(|i| a[i] - b[i])
}

pub(super) fn dot(a: Vector, b: Vector) -> f64 {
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
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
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
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Triangle {
    origin: Vector,
    frame: [Vector; 3],
    edges: [Edge; 3],
    /// The voxels in its box, widened by the band.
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

        Some(Self {
            origin: corners[0],
            frame: [x, y, cross(x, y)],
            edges: [longest, Edge::new([length, 0.0], tip), Edge::new(tip, [0.0; 2])],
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
        self.frame.map(|axis| dot(axis, minus(point, self.origin)))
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

    /// From its nearest point to `point`.
    pub(super) fn way_to(&self, point: Vector) -> Vector {
        let [x, y, z] = self.local(point);
        let (mut way, mut least) = ([0.0; 2], f64::MAX);
        let mut is_inside = (0.0..=self.longest_edge()).contains(&x);
        for Edge { start, direction: [dx, dy], length } in self.edges {
            let (x, y) = (x - start[0], y - start[1]);
            let (along, left) = (x * dx + y * dy, y * dx - x * dy);
            let past = along - along.clamp(0.0, length);
            is_inside &= left > 0.0;
            if past * past + left * left < least {
                (way, least) =
                    ([past * dx - left * dy, past * dy + left * dx], past * past + left * left);
            }
        }
        let ([x, y], [u, v, w]) = (if is_inside { [0.0; 2] } else { way }, self.frame);
        array::from_fn(|i| x * u[i] + y * v[i] + z * w[i])
    }
}
