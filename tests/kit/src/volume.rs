//! Views of a room, and fusing and marching voxel by voxel in f64.

use std::collections::{BTreeMap, BTreeSet};

use cuscratch::volume::{Camera, MapOptions, Pose};
use glam::{DAffine3, DMat4, DVec3, IVec3};

use crate::oracle::{self, Coord};

pub fn pose_of(motion: DAffine3) -> Pose {
    Pose::new(DMat4::from(motion).transpose().to_cols_array_2d()).expect("it is rigid")
}

/// A depth frame.
#[derive(Clone)]
pub struct Frame {
    pub intrinsics: [f64; 4],
    pub motion: DAffine3,
    /// The height and the width.
    pub size: [usize; 2],
    pub depth: Vec<f32>,
}

impl Frame {
    /// From inside a box, with the view of a Kinect.
    pub fn of_room([low, high]: [DVec3; 2], motion: DAffine3, size: [usize; 2]) -> Self {
        let ([height, width], focal) =
            (size.map(|side| side as f64), 525.0 / 640.0 * size[1] as f64);
        let blank = Self {
            intrinsics: [focal, focal, (width - 1.0) / 2.0, (height - 1.0) / 2.0],
            motion,
            size,
            depth: Vec::new(),
        };
        let depth = (0..size[0] * size[1]).map(|pixel| {
            let way = motion.transform_vector3(blank.way(pixel));
            let walls = DVec3::select(way.cmpgt(DVec3::ZERO), high, low);
            ((walls - motion.translation) / way).abs().min_element() as f32
        });
        Self { depth: depth.collect(), ..blank }
    }

    /// In the camera's frame, at a depth of 1.
    pub fn way(&self, pixel: usize) -> DVec3 {
        let [fx, fy, cx, cy] = self.intrinsics;
        DVec3::new(
            ((pixel % self.size[1]) as f64 - cx) / fx,
            ((pixel / self.size[1]) as f64 - cy) / fy,
            1.0,
        )
    }

    /// In the camera's frame.
    pub fn points(&self) -> Vec<[f32; 3]> {
        self.depth
            .iter()
            .enumerate()
            .map(|(pixel, &depth)| (self.way(pixel).as_vec3() * depth).into())
            .collect()
    }

    pub fn camera(&self) -> Camera {
        Camera::new(self.intrinsics, pose_of(self.motion))
    }
}

/// Each voxel that a ray passes through between two times, with when it enters and leaves. Centres are whole numbers.
pub fn voxels_along(origin: DVec3, way: DVec3, [from, to]: [f64; 2]) -> Vec<(Coord, [f64; 2])> {
    let (start, end) = (origin + from * way, origin + to * way);
    let mut times = vec![from, to];
    for axis in (0..3).filter(|&axis| way[axis] != 0.0) {
        let faces = start.min(end)[axis].floor() as i64 - 1..=start.max(end)[axis].ceil() as i64;
        times.extend(
            faces
                .map(|face| (face as f64 + 0.5 - origin[axis]) / way[axis])
                .filter(|time| (from..to).contains(time)),
        );
    }
    times.sort_by(f64::total_cmp);
    times.dedup();
    let voxel_at = |time: f64| (origin + time * way + 0.5).floor().as_ivec3().into();
    times.array_windows().map(|&[from, to]| (voxel_at(from.midpoint(to)), [from, to])).collect()
}

/// One member of a map, whose voxel 0 lies at the world's origin.
pub struct DenseMap {
    pub voxel_size: f64,
    pub options: MapOptions,
    /// Each one's weight, its distance, and its features.
    pub voxels: BTreeMap<Coord, Vec<f64>>,
}

impl DenseMap {
    /// Those that it has, and those near the points, which are in voxels.
    fn leaves_with(&self, points: impl Iterator<Item = DVec3>) -> BTreeSet<Coord> {
        let truncation = f64::from(self.options.truncation);
        let near = |point: DVec3| {
            let [low, high] =
                [-truncation, truncation].map(|by| ((point + by) / 8.0).floor().as_ivec3().into());
            oracle::cube(low, high).filter(move |&leaf| {
                let first = 8.0 * IVec3::from(leaf).as_dvec3();
                point.distance(point.clamp(first, first + 7.0)) <= truncation
            })
        };
        points.flat_map(near).chain(self.voxels.keys().map(|voxel| voxel.map(|c| c >> 3))).collect()
    }

    /// Each reading is a voxel, how many voxels it lies before a surface, and the row of its features.
    fn take(&mut self, readings: Vec<(Coord, f64, usize)>, features: &[f32]) {
        let (MapOptions { truncation, max_weight, channels, .. }, mut sums) =
            (self.options, BTreeMap::new());
        for (voxel, distance, row) in
            readings.into_iter().filter(|reading| reading.1 > -f64::from(truncation))
        {
            let own =
                features[row * channels..][..channels].iter().map(|&feature| f64::from(feature));
            let terms =
                [1.0, distance.min(truncation.into()) * self.voxel_size].into_iter().chain(own);
            sums.entry(voxel)
                .or_insert(vec![0.0; 2 + channels])
                .iter_mut()
                .zip(terms)
                .for_each(|(sum, term)| *sum += term);
        }
        for (voxel, sums) in sums {
            let own = self.voxels.entry(voxel).or_insert(vec![0.0; 2 + channels]);
            (1..own.len()).for_each(|plane| {
                own[plane] = (own[plane] * own[0] + sums[plane]) / (own[0] + sums[0])
            });
            own[0] = (own[0] + sums[0]).min(max_weight.into());
        }
    }

    pub fn fuse_depth(&mut self, frame: &Frame, features: &[f32]) {
        let depth_of = |pixel: usize| {
            Some(f64::from(frame.depth[pixel])).filter(|depth| *depth > 0.0 && depth.is_finite())
        };
        let point_of = |pixel| {
            Some(
                frame.motion.transform_point3(frame.way(pixel) * depth_of(pixel)?)
                    / self.voxel_size,
            )
        };
        let (leaves, to_camera) =
            (self.leaves_with((0..frame.depth.len()).filter_map(point_of)), frame.motion.inverse());
        let voxels = leaves
            .into_iter()
            .flat_map(|leaf| oracle::cube(leaf.map(|c| 8 * c), leaf.map(|c| 8 * c + 7)));
        let reading = |voxel: Coord| {
            let (seen, [fx, fy, cx, cy]) = (
                to_camera.transform_point3(IVec3::from(voxel).as_dvec3() * self.voxel_size),
                frame.intrinsics,
            );
            let [v, u] = [seen.y / seen.z * fy + cy, seen.x / seen.z * fx + cx]
                .map(|at| (at + 0.5).floor() as i64 as usize);
            let pixel = (seen.z > 0.0 && v < frame.size[0] && u < frame.size[1])
                .then(|| v * frame.size[1] + u)?;
            Some((voxel, (depth_of(pixel)? - seen.z) / self.voxel_size, pixel))
        };
        self.take(voxels.filter_map(reading).collect(), features);
    }

    pub fn fuse_scan(&mut self, points: &[[f32; 3]], motion: DAffine3, features: &[f32]) {
        let given = points.iter().map(|&point| glam::Vec3::from(point).as_dvec3()).enumerate();
        let ends = given
            .filter(|(_, point)| point.length().is_normal())
            .map(|(row, point)| (row, motion.transform_point3(point) / self.voxel_size));
        let (leaves, sensor) = (
            self.leaves_with(ends.clone().map(|(_, end)| end)),
            motion.translation / self.voxel_size,
        );
        let readings = ends.flat_map(|(row, end)| {
            let (way, range) = (end - sensor).normalize_and_length();
            let met =
                voxels_along(sensor, way, [0.0, range + f64::from(self.options.truncation) + 2.0])
                    .into_iter();
            met.map(move |(voxel, _)| (voxel, way.dot(end - IVec3::from(voxel).as_dvec3()), row))
        });
        self.take(
            readings.filter(|(voxel, ..)| leaves.contains(&voxel.map(|c| c >> 3))).collect(),
            features,
        );
    }
}

/// One ray's weights, from its alphas.
pub fn weights_of(alphas: impl IntoIterator<Item = f64>, early_stop: f64) -> Vec<f64> {
    let weight = |light: &mut f64, alpha: f64| {
        let reached = std::mem::replace(light, *light * (1.0 - alpha));
        Some(if early_stop > 0.0 && reached < early_stop { 0.0 } else { reached * alpha })
    };
    alphas.into_iter().scan(1.0, weight).collect()
}
