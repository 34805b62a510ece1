//! Whether a line of sight from a point of a cloud passes all the others. This is the twin of `look.cuh`.

use cuscratch_kernel::internal::scrambled;
use glam::Vec3;

use super::Task;
use super::cpu::offset;
use super::scanner::Scanner;
use crate::members::member_holding;
use crate::queries::cpu::Walker;
use crate::real::Coordinate;
use crate::tree::{LEAF, narrow, places_of};

/// A line is stopped by a point that is within its own span of it, and within that of the point that looks. It must lie so many of the latter off the surface.
pub(super) const LEAST_HEIGHT: f32 = 0.6;
/// One to a scanner goes this share of the way. A scanner sees its own rig, and pixels with no reading are often points at its place.
pub(super) const OF_THE_WAY: f32 = 0.9;

/// A point that looks. Lengths count in its spans.
pub(super) struct Looker<'a, T: Coordinate> {
    walker: Walker<'a, T>,
    member: usize,
    /// From the member's first row on.
    spans: &'a [f32],
    origin: [T; 3],
    scale: f32,
    normal: Vec3,
}

struct Line {
    direction: Vec3,
    /// Where it starts and ends.
    ends: [f32; 2],
}

impl Line {
    fn square_to(&self, way: Vec3) -> f32 {
        (way - self.direction * way.dot(self.direction).max(self.ends[0]).min(self.ends[1]))
            .length_squared()
    }
}

impl<'a, T: Coordinate> Looker<'a, T> {
    pub(super) fn new(
        Task { tree, points, .. }: Task<'a, T>,
        spans: &'a [f32],
        row: usize,
        normal: Vec3,
    ) -> Self {
        let (member, origin, scale) =
            (member_holding(&tree.offsets, row), points.point(row), spans[row].recip());
        let spans = &spans[tree.offsets.as_slice()[member]..];
        Self { walker: Walker::new(tree), member, spans, origin, scale, normal }
    }

    pub(super) fn sees_sky(&self, direction: Vec3) -> bool {
        self.sees(&Line { direction, ends: [0.0, f32::INFINITY] })
    }

    /// The line starts so many spans out.
    pub(super) fn sees_scanner(&self, scanner: Scanner, start: f32) -> bool {
        let (direction, length) =
            (scanner.way_from(self.origin) * self.scale).normalize_and_length();
        self.sees(&Line { direction, ends: [start, OF_THE_WAY * length] })
    }

    fn sees(&self, line: &Line) -> bool {
        !self.is_stopped(line, self.walker.root(self.member))
    }

    fn way_to(&self, place: [T; 3]) -> Vec3 {
        offset(self.origin, place) * self.scale
    }

    fn is_stopped(&self, line: &Line, link: u32) -> bool {
        if link & LEAF != 0 {
            return self.walker.packed[places_of(link)].iter().any(|point| {
                let (way, span) = (self.way_to(point.position), || {
                    self.spans[narrow(point.index) as usize] * self.scale
                });
                let square = line.square_to(way);
                way.dot(self.normal) * line.direction.dot(self.normal).signum() > LEAST_HEIGHT
                    && square <= 1.0
                    && square <= span().powi(2)
            });
        }
        self.walker.nodes[link as usize].iter().any(|child| {
            let (least, most) = (self.way_to(child.min), self.way_to(child.max));
            // A point's span counts as its leaf's radius at most, so a wide line passes dense boxes by.
            let radius = least.distance(most) / 2.0;
            line.square_to((least + most) / 2.0) <= (radius + radius.min(1.0)).powi(2)
                && self.is_stopped(line, narrow(child.link))
        })
    }
}

/// Three numbers from 0 to 1.
pub(super) fn lots_from(key: u64) -> [f32; 3] {
    let bits = scrambled(key);
    [bits >> 32, bits, bits << 16].map(|lot| lot as u32 as f32 / 2f32.powi(32))
}

/// They follow from the place, so that no order of rows or members changes them.
pub(super) fn lots_of<T: Coordinate>(place: [T; 3]) -> [f32; 3] {
    let [x, y, z] = place.map(|c| Into::<f64>::into(c).to_bits());
    lots_from(scrambled(scrambled(1 ^ x) ^ y) ^ z)
}
