//! One frame's geometry. The twin of `sight.cuh`, to the bit, so no product here is fused.
//!
//! Places count in voxels from the sensor. They never depend on a member's home, or on how far the world's origin is.

use std::array::from_fn;

use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::{Error, Result};
use cuscratch_kernel::device_struct;
use cuscratch_surface::internal::{Step, Stepper};
use cuscratch_topology::{IndexBox, Transform};
use glam::{DMat3, DVec3, IVec3, Vec3};

use super::FARTHEST;
use crate::Coord;
use crate::map::readings::{Readings, Sensors};
use crate::map::store::KEY_REACH;

/// No leaf of a frame is so many from its sensor's.
pub(super) const LEAVES_AROUND: i32 = FARTHEST as i32 / 8 + 8;
/// From a leaf's centre to its furthest voxel, and some more for rounding.
pub(super) const LEAF_RADIUS: f32 = 6.5;
/// A sweep has too few rays to fill a GPU, so each is walked in so many pieces, of at least so many voxels. A voxel belongs
/// to the piece in which its centre lies, and each piece goes on far enough to cross all of its own.
pub(super) const PIECES: u32 = 8;
pub(super) const LEAST_PIECE: f64 = 32.0;
pub(super) const OVERLAP: f64 = 2.0;

device_struct! {
    /// All zeros stand for no frame.
    #[derive(Clone, Copy, Pod, Zeroable)]
    pub(super) struct Sight {
        /// The rows of the frame's readings.
        pub(super) first: u64,
        pub(super) len: u32,
        pub(super) voxel_size: f32,
        /// The sensor's leaf, from the member's home.
        pub(super) anchor: Coord,
        /// The sensor's place in that leaf.
        position: [f32; 3],
        /// The rows of the map from the sensor's frame to voxels, and of its inverse.
        to_voxels: [[f32; 3]; 3],
        to_sensor: [[f32; 3]; 3],
        /// The rest is a camera's.
        focal: [f32; 2],
        centre: [f32; 2],
        width: u32,
        height: u32,
        /// The unit normals of its view's sides, inward.
        sides: [[f32; 3]; 4],
        /// The box around its view, to a depth of one voxel.
        low: [f32; 3],
        high: [f32; 3],
    }
}

/// Where a reading lies.
#[derive(Clone, Copy)]
pub(super) struct Reading {
    pub(super) place: Vec3,
    /// Its depth, or else its range. Both in voxels.
    pub(super) distance: f32,
}

fn dot(a: impl Into<Vec3>, b: Vec3) -> f32 {
    let a = a.into();
    a.x * b.x + a.y * b.y + a.z * b.z
}

fn times(rows: &[[f32; 3]; 3], vector: Vec3) -> Vec3 {
    Vec3::from(rows.map(|row| dot(row, vector)))
}

impl Sight {
    /// A member that has no `home` gets the sensor's leaf.
    pub(super) fn new(
        readings: &Readings<'_>,
        frame: usize,
        transform: &Transform,
        home: &mut Option<Coord>,
    ) -> Result<Self> {
        let (pose, size) = (readings.sensors.pose(frame), transform.voxel_size()[0]);
        let place = (pose.position - DVec3::from(transform.origin())) / size;
        let leaf = (place / 8.0).floor();
        let anchor = leaf - home.map_or(leaf, |home| IVec3::from(home).as_dvec3());
        let is_within = |leaf: DVec3, reach: i32| {
            leaf.abs().cmplt(DVec3::splat((reach - LEAVES_AROUND).into())).all()
        };
        if !is_within(leaf, i32::MAX / 8) {
            return Err(Error::invalid(
                "pose",
                format!("frame {frame} lies past the voxels that an i32 can count"),
            ));
        }
        if !is_within(anchor, KEY_REACH) {
            let (voxels, reach) =
                (8.0 * anchor.abs().max_element(), 8 * (KEY_REACH - LEAVES_AROUND));
            let reason = format!(
                "frame {frame} is {voxels} voxels from where its map began, and a map reaches {reach}"
            );
            return Err(Error::invalid("pose", reason));
        }
        home.get_or_insert(leaf.as_ivec3().into());

        let rows_of = |matrix: DMat3| matrix.transpose().as_mat3().to_cols_array_2d();
        let rows = readings.offsets.as_slice();
        let sight = Self {
            first: rows[frame] as u64,
            len: (rows[frame + 1] - rows[frame]) as u32,
            voxel_size: size as f32,
            anchor: anchor.as_ivec3().into(),
            position: (place - 8.0 * leaf).as_vec3().into(),
            to_voxels: rows_of(pose.rotation / size),
            to_sensor: rows_of(pose.rotation.inverse() * size),
            ..Self::zeroed()
        };
        let Sensors::Cameras(cameras, [height, width]) = readings.sensors else { return Ok(sight) };

        let [fx, fy, cx, cy] = cameras[frame].intrinsics;
        let (right, bottom) = (width as f64, height as f64);
        // Clockwise, and half a pixel outside the frame.
        let corners = [[-1.0, -1.0], [right, -1.0], [right, bottom], [-1.0, bottom]];
        let corners =
            corners.map(|[u, v]| pose.rotation * DVec3::new((u - cx) / fx, (v - cy) / fy, 1.0));
        Ok(Self {
            focal: [fx as f32, fy as f32],
            centre: [cx as f32, cy as f32],
            width: width as u32,
            height: height as u32,
            sides: from_fn(|at| {
                corners[at].cross(corners[(at + 1) % 4]).normalize_or_zero().as_vec3().into()
            }),
            low: corners.into_iter().fold(DVec3::ZERO, DVec3::min).as_vec3().into(),
            high: corners.into_iter().fold(DVec3::ZERO, DVec3::max).as_vec3().into(),
            ..sight
        })
    }

    /// Of a voxel, counted from the first of the anchor.
    pub(super) fn place_of(&self, voxel: IVec3) -> Vec3 {
        voxel.as_vec3() - Vec3::from(self.position)
    }

    pub(super) fn of_pixel(&self, pixel: u32, depth: f32, limit: f32) -> Option<Reading> {
        let way = |at: u32, axis: usize| (at as f32 - self.centre[axis]) / self.focal[axis] * depth;
        let place = times(
            &self.to_voxels,
            Vec3::new(way(pixel % self.width, 0), way(pixel / self.width, 1), depth),
        );
        (depth > 0.0 && depth <= limit)
            .then_some(Reading { place, distance: depth / self.voxel_size })
    }

    pub(super) fn of_point(&self, point: Vec3, limit: f32) -> Option<Reading> {
        let range = point.as_dvec3().length() as f32;
        (range > 0.0 && range <= limit).then(|| Reading {
            place: times(&self.to_voxels, point),
            distance: range / self.voxel_size,
        })
    }

    /// The pixel that is nearest to a voxel in view, and the voxel's z.
    pub(super) fn project(&self, voxel: IVec3) -> Option<(usize, f32)> {
        let seen = times(&self.to_sensor, self.place_of(voxel));
        let [u, v] =
            [0, 1].map(|axis| seen[axis] / seen.z * self.focal[axis] + self.centre[axis] + 0.5);
        let is_in_view = seen.z > 0.0
            && (0.0..self.width as f32).contains(&u)
            && (0.0..self.height as f32).contains(&v);
        is_in_view.then(|| (v as usize * self.width as usize + u as usize, seen.z))
    }

    /// The leaves, from the anchor, with a box of voxel centres that comes within `truncation` of a place.
    pub(super) fn leaves_near(
        &self,
        place: Vec3,
        truncation: f32,
        across: u32,
    ) -> impl Iterator<Item = IVec3> {
        let place = place + Vec3::from(self.position);
        let first = ((place - truncation).ceil().as_ivec3()) >> 3;
        let is_near = move |leaf: &IVec3| {
            let low = (*leaf << 3u32).as_vec3();
            let gap = (low - place).max(place - (low + 7.0)).max(Vec3::ZERO);
            dot(gap, gap) <= truncation * truncation
        };
        (0..across.pow(3)).map(move |at| first + nth_of(at, [across; 3])).filter(is_near)
    }

    /// Of a box that holds the view up to a depth of `reach` voxels.
    pub(super) fn leaves_along(&self, axis: usize, reach: f32) -> u32 {
        ((self.high[axis] - self.low[axis]) * reach / 8.0) as u32 + 4
    }

    /// A leaf of that box.
    pub(super) fn leaf_of_box(&self, at: u32, sides: [u32; 3], reach: f32) -> IVec3 {
        (Vec3::from(self.low) * reach / 8.0).floor().as_ivec3() - 1 + nth_of(at, sides)
    }

    /// False only if no voxel of the leaf is in view, up to a depth of `reach`.
    pub(super) fn may_see(&self, leaf: IVec3, reach: f32) -> bool {
        let centre = self.place_of(leaf << 3) + 3.5;
        let is_inside = self.sides.iter().all(|&side| dot(side, centre) >= -LEAF_RADIUS);
        self.len > 0
            && is_inside
            && dot(self.to_sensor[2], centre) <= (reach + LEAF_RADIUS) * self.voxel_size
    }

    /// Walks from the sensor to `past` voxels behind a place. `look(leaf)` gives something if the ray is to go through its voxels.
    /// `visit` then gets that, each voxel, and how far its centre is before the place.
    pub(super) fn walk<Seen: Copy>(
        &self,
        place: Vec3,
        past: f32,
        mut look: impl FnMut(IVec3) -> Option<Seen>,
        mut visit: impl FnMut(Seen, IVec3, f32),
    ) {
        let range = place.as_dvec3().length();
        let (origin, way) =
            (Vec3::from(self.position).as_dvec3() + 0.5, place.as_dvec3() * range.recip());
        let around = IndexBox { min: [-8 * LEAVES_AROUND; 3], max: [8 * LEAVES_AROUND; 3] };
        let len = (range / f64::from(PIECES)).ceil().max(LEAST_PIECE) as f32;
        for piece in 0..PIECES {
            let near = if piece > 0 { piece as f32 * len } else { f32::MIN };
            let far = if piece < PIECES - 1 { (piece + 1) as f32 * len } else { f32::MAX };
            if !(range > 0.0 && f64::from(near) < range + OVERLAP) {
                break;
            }
            let stretch = [
                (range - f64::from(far) - OVERLAP).max(0.0),
                (range - f64::from(near) + OVERLAP).min(range + f64::from(past)),
            ];
            let mut last = (IVec3::MAX, None);
            let look = |voxel: Coord| {
                if let leaf = IVec3::from(voxel) >> 3
                    && leaf != last.0
                {
                    last = (leaf, look(leaf));
                }
                (if last.1.is_some() { 0 } else { 3 }, last.1)
            };
            let step = |Step { cell, from, to, .. }, seen: Option<Seen>| {
                let seen = seen.filter(|_| from < to)?;
                let before = dot(way.as_vec3(), place - self.place_of(cell.into()));
                if near < before && before <= far {
                    visit(seen, cell.into(), before);
                }
                None::<()>
            };
            Stepper::of_voxels(origin, way, around, stretch)
                .map(|stepper| stepper.walk(look, step));
        }
    }
}

fn nth_of(at: u32, sides: [u32; 3]) -> IVec3 {
    IVec3::from(
        [at / sides[2] / sides[1], at / sides[2] % sides[1], at % sides[2]].map(|c| c as i32),
    )
}
