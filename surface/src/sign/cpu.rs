//! The twin of `leaves.cu` and `voxels.cu`.

use cuscratch_kernel::DType;
use std::cell::Cell;
use std::f32::consts::PI;

use cuscratch_alloc::Offsets;
use cuscratch_bvh::internal::{Bounds, Disc, Facet, MeshTree, Moments, Walker, nearest_along};
use cuscratch_topology::Grids;
use cuscratch_topology::internal::tree::{LEAF_LOG2, child_at, set_bits};
use glam::{DVec3, IVec3, Vec3};
use rayon::prelude::*;

use super::{ALLOWED_DOUBT, LEAF_REACH, MOST_FACES, SEED, SEED_REACH};
use crate::field::{Placement, load_position};

fn middle_of(grids: &Grids, member: usize) -> DVec3 {
    let bounds = grids.tree(member).member.census.bounds;
    ((IVec3::from(bounds.min) >> 1i32) + (IVec3::from(bounds.max) >> 1i32)).as_dvec3()
}

pub(super) fn localize(
    grids: &Grids,
    given: &[u8],
    dtype: DType,
    offsets: &Offsets,
    local: &mut [[f32; 3]],
) {
    for (member, rows) in offsets.ranges().enumerate() {
        let (placement, middle) =
            (Placement::of(&grids.transforms()[member]), middle_of(grids, member));
        local[rows.clone()].par_iter_mut().zip(rows).for_each(|(vertex, row)| {
            let step = load_position(given, dtype, row) - placement.origin();
            *vertex = (placement.inverse() * step - middle).as_vec3().into();
        });
    }
}

/// What lies behind a face, seen from a seed.
struct Shadow {
    /// The inward normals of the planes through the seed and each edge.
    walls: [DVec3; 3],
    depth: f64,
    /// Of the winding number, on the way there.
    jump: f32,
}

impl Shadow {
    fn new(facet: &Facet, seed: Vec3) -> Self {
        let [a, b, c] = facet.corners().map(|corner| corner.as_dvec3() - seed.as_dvec3());
        let volume = a.dot(b.cross(c));
        let sign = if volume == 0.0 { 0.0 } else { volume.signum() };
        Self {
            walls: [b.cross(c), c.cross(a), a.cross(b)].map(|wall| wall * sign),
            depth: volume.abs(),
            jump: -sign as f32,
        }
    }

    fn jump_to(&self, step: DVec3) -> f32 {
        let sides = self.walls.map(|wall| wall.dot(step));
        // A wall itself belongs to just one of the two faces that share it.
        let is_within =
            |i: usize| sides[i] > 0.0 || (sides[i] == 0.0 && self.walls[i].to_array() > [0.0; 3]);
        if sides.iter().sum::<f64>() > self.depth && (0..3).all(is_within) {
            self.jump
        } else {
            0.0
        }
    }
}

/// The most that `length` of rim, `distance` from a seed, changes the winding number within the leaf.
fn drift_from(length: f32, distance: f32, is_straight: bool) -> f32 {
    let gap = distance - SEED_REACH;
    let slope = (length / (gap * gap)).min(if is_straight { PI / gap } else { f32::INFINITY });
    if gap > 0.0 { SEED_REACH * slope / (4.0 * PI) } else { f32::INFINITY }
}

/// The winding number at the seed of the leaf at `corner`, and its faces' shadows, if those settle every sign.
fn survey(walker: &Walker<'_>, corner: Vec3, seed: Vec3) -> Option<(f32, Vec<Shadow>)> {
    let meets_leaf = |centre: Vec3, half: Vec3| {
        ((centre - corner - 3.5).abs() - half).max_element() <= LEAF_REACH
    };
    let (drift, faces, mut shadows) = (Cell::new(0.0), Cell::new(0), Vec::new());
    let opens = |bounds: &Bounds, disc: &Disc, moments: &Moments| {
        let distance = seed.distance(disc.centre.into()) - disc.radius;
        let is_rim_near = moments.rim > 0.0 && distance - SEED_REACH <= disc.radius;
        let opens = is_rim_near || meets_leaf(bounds.centre.into(), bounds.half.into());
        if !opens && moments.rim > 0.0 {
            drift.set(drift.get() + drift_from(moments.rim, distance, false));
        }
        opens && faces.get() <= MOST_FACES
    };
    walker.sweep(opens, |facet| {
        let corners @ [a, b, c] = facet.corners();
        for i in (0..3).filter(|i| facet.rims >> i & 1 == 1) {
            let (edge, to_seed) = (corners[(i + 1) % 3] - corners[i], seed - corners[i]);
            drift.set(
                drift.get()
                    + drift_from(
                        edge.length(),
                        to_seed.distance(edge * nearest_along(edge, to_seed)),
                        true,
                    ),
            );
        }
        let (low, high) = (a.min(b).min(c), a.max(b).max(c));
        if (low - corner - 3.5).max(corner + 3.5 - high).max_element() <= LEAF_REACH {
            shadows.push(Shadow::new(facet, seed));
            faces.set(shadows.len());
        }
    });
    let number = walker.winding_number(seed);
    let is_settled = drift.get() < (number - number.floor() - 0.5).abs() + ALLOWED_DOUBT;
    (is_settled && shadows.len() <= MOST_FACES).then_some((number, shadows))
}

pub(super) fn negate_inside(tree: &MeshTree, grids: &Grids, distances: &mut [f32]) {
    grids.for_each_leaf(distances, 1, |member, leaf, distances| {
        let corner =
            ((IVec3::from(leaf.at()) << LEAF_LOG2).as_dvec3() - middle_of(grids, member)).as_vec3();
        let (walker, seed) = (Walker::new(tree, member), corner + Vec3::from(SEED));
        let surveyed = survey(&walker, corner, seed);
        for (distance, offset) in distances.iter_mut().zip(set_bits(&leaf.mask.planes)) {
            let voxel = corner + IVec3::from(child_at([0; 3], offset, LEAF_LOG2)).as_vec3();
            let number = match &surveyed {
                Some((at_seed, shadows)) => {
                    at_seed
                        + shadows
                            .iter()
                            .map(|it| it.jump_to((voxel - seed).as_dvec3()))
                            .sum::<f32>()
                }
                None => walker.winding_number(voxel),
            };
            if number.abs() > 0.5 {
                *distance = -*distance;
            }
        }
    });
}
