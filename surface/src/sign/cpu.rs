//! The twin of `leaves.cu` and `voxels.cu`.

use std::array;
use std::cell::Cell;
use std::f32::consts::PI;

use cuscratch_bvh::internal::{Bounds, Disc, Facet, Moments, Rim, Walker, nearest_along};
use cuscratch_topology::Grids;
use cuscratch_topology::internal::tree::{LEAF_LOG2, child_at, set_bits};
use glam::{DVec3, IVec3, Vec3};

use super::{
    ACROSS, ERROR, LEAF_REACH, MOST_FACES, SEED, SEED_REACH, SMOOTH_DRIFT, Signing, THRESHOLD, TIE,
    Winding,
};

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

/// Whether a plane along the face, or along an edge and an axis, parts it from the leaf around `middle`.
fn passes_by(facet: &Facet, middle: Vec3) -> bool {
    let [a, b, c] = facet.corners().map(|corner| corner.as_dvec3() - middle.as_dvec3());
    let parts = |across: DVec3| {
        let (along, reach) = (
            DVec3::new(across.dot(a), across.dot(b), across.dot(c)),
            f64::from(LEAF_REACH) * across.abs().element_sum(),
        );
        along.min_element() > reach || along.max_element() < -reach
    };
    parts((b - a).cross(c - a))
        || [b - a, c - b, a - c]
            .into_iter()
            .any(|edge| DVec3::AXES.into_iter().any(|axis| parts(edge.cross(axis))))
}

/// What gives the winding numbers of a leaf.
enum Surveyed {
    /// The one at its seed, and its faces' shadows.
    Settled(f32, Vec<Shadow>),
    /// Those at its first voxel, its middle and its last, along each axis.
    Smooth([f32; 27]),
    PutOff,
}

fn interpolate(numbers: &[f32; 27], step: Vec3) -> f32 {
    let along = step / 3.5 - 1.0;
    let weights = [along * (along - 1.0) / 2.0, 1.0 - along * along, along * (along + 1.0) / 2.0];
    (0..27).map(|i| numbers[i] * weights[i / 9].x * weights[i / 3 % 3].y * weights[i % 3].z).sum()
}

fn survey(walker: &Walker<'_>, (rim, member): (&Rim, usize), corner: Vec3, seed: Vec3) -> Surveyed {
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
        for [from, to] in facet.rim_edges() {
            let (edge, to_seed) = (to - from, seed - from);
            let distance = to_seed.distance(edge * nearest_along(edge, to_seed));
            drift.set(drift.get() + drift_from(edge.length(), distance, true));
        }
        let [a, b, c] = facet.corners();
        let (low, high) = (a.min(b).min(c), a.max(b).max(c));
        if (low - corner - 3.5).max(corner + 3.5 - high).max_element() > LEAF_REACH {
            return;
        }
        // No moments stand in for a long face, so its shadow is always the faster way.
        let is_long = (high - low).max_element() > 2.0 * LEAF_REACH;
        if !(is_long && passes_by(facet, corner + 3.5)) {
            shadows.push(Shadow::new(facet, seed));
            faces.set(faces.get() + usize::from(!is_long));
        }
    });
    let number = walker.winding_number(seed);
    let is_settled = drift.get() + ERROR < (number - number.floor() - 0.5).abs();
    if is_settled && faces.get() <= MOST_FACES {
        Surveyed::Settled(number, shadows)
    } else if shadows.is_empty() && drift.get() < SMOOTH_DRIFT && rim.is_listed(member) {
        let node = |i: usize| Vec3::from([i / 9, i / 3 % 3, i % 3].map(|nth| 3.5 * nth as f32));
        Surveyed::Smooth(array::from_fn(|i| rim.refined_winding(member, corner + node(i), number)))
    } else {
        Surveyed::PutOff
    }
}

pub(super) fn sign(
    Winding { faces, rim }: Winding<'_>,
    grids: &Grids,
    how: Signing,
    values: &mut [f32],
) {
    let is_wanted = |value: &f32| how == Signing::Negate || value.is_nan();
    grids.for_each_leaf(values, 1, |member, leaf, values| {
        if !values.iter().any(is_wanted) {
            return;
        }
        let corner = faces.local(member, IVec3::from(leaf.at()) << LEAF_LOG2);
        let (walker, seed) = (faces.walker(member), corner + Vec3::from(SEED));
        let surveyed = survey(&walker, (rim, member), corner, seed);
        let number_at = |voxel: Vec3| {
            match &surveyed {
                Surveyed::Settled(at_seed, shadows) => {
                    let jumps = shadows.iter().map(|it| it.jump_to((voxel - seed).as_dvec3()));
                    return at_seed + jumps.sum::<f32>();
                }
                Surveyed::Smooth(numbers) => return interpolate(numbers, voxel - corner),
                Surveyed::PutOff => {}
            }
            let rough = walker.winding_number(voxel);
            let is_in_doubt = (rough.abs() - 0.5).abs() < ERROR;
            let number =
                if is_in_doubt { rim.refined_winding(member, voxel, rough) } else { rough };
            if !(THRESHOLD - TIE..=THRESHOLD).contains(&number.abs()) {
                return number;
            }
            let across = Vec3::from(ACROSS);
            let mean = (walker.winding_number(voxel + across)
                + walker.winding_number(voxel - across))
                / 2.0;
            if mean.abs() > 0.75 { mean } else { number }
        };
        for (value, offset) in values.iter_mut().zip(set_bits(&leaf.mask.planes)) {
            if is_wanted(value) {
                let step = IVec3::from(child_at([0; 3], offset, LEAF_LOG2)).as_vec3();
                let depth = THRESHOLD - number_at(corner + step).abs();
                *value = if how == Signing::Negate { value.copysign(depth) } else { depth };
            }
        }
    });
}
