//! The twin of `sample.cu`.

use glam::{DVec3, IVec3, Vec3};
use rayon::prelude::*;

use super::Job;
use crate::field::{Placement, load_position};

pub(super) fn sample(job: &Job<'_>, distances: &mut [f32], gradients: &mut [[f32; 3]]) {
    let (field, sides) = (&job.band.field, job.band.sides().bits());
    for (member, rows) in job.offsets.ranges().enumerate() {
        let (tree, placement) =
            (field.grids.tree(member), Placement::of(&field.grids.transforms()[member]));
        let results = (&mut distances[rows.clone()], &mut gradients[rows.clone()], rows);
        results.into_par_iter().for_each(|(distance, gradient, row)| {
            let index = placement.inverse()
                * (load_position(job.points.host(), job.dtype, row) - placement.origin());
            let index =
                index.clamp(DVec3::splat(i32::MIN.into()), DVec3::splat((i32::MAX - 1).into()));
            let (first, shares) = (index.floor().as_ivec3(), (index - index.floor()).as_vec3());
            let value_at = |x: i32, y: i32, z: i32| {
                let voxel = (first + IVec3::new(x, y, z)).into();
                let far = || {
                    if sides.is_inside(&tree, voxel) {
                        -job.reaches[member]
                    } else {
                        job.reaches[member]
                    }
                };
                (field.value_at(member, voxel).unwrap_or_else(far), Vec3::ZERO)
            };
            // A value and its slopes, between two that lie along `axis`.
            let between = |axis: usize, [(a, of_a), (b, of_b)]: [(f32, Vec3); 2]| {
                let slopes = of_a + (of_b - of_a) * shares[axis] + Vec3::AXES[axis] * (b - a);
                (a + (b - a) * shares[axis], slopes)
            };
            let along_z = |x, y| between(2, [0, 1].map(|z| value_at(x, y, z)));
            let (value, slopes) =
                between(0, [0, 1].map(|x| between(1, [0, 1].map(|y| along_z(x, y)))));
            *distance = value;
            *gradient = (placement.inverse().transpose() * slopes.as_dvec3()).as_vec3().into();
        });
    }
}
