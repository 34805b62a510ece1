//! The twin of `tracer.cuh`, all in f64. It marks nothing beforehand, and tries each cell of a leaf.

use std::array;

use cuscratch_bvh::RayOptions;
use cuscratch_topology::internal::tree::{LEAF_LOG2, LOWER_SPAN, Tree, UPPER_SPAN};
use glam::{DVec3, DVec4, IVec3, Vec3};
use rayon::prelude::*;

use super::{HALVINGS, Rays};
use crate::Coord;
use crate::field::{Field, Placement, load_position};

/// The values at a cell's corners, by `4 x + 2 y + z`.
struct Cell([f64; 8]);

impl Cell {
    fn at(tree: &Tree<'_>, values: &[f32], cell: IVec3) -> Option<Self> {
        let mut corners = [0.0; 8];
        for (corner, value) in (0..8).zip(&mut corners) {
            let row = tree
                .find_row((cell + IVec3::new(corner >> 2, corner >> 1 & 1, corner & 1)).into())?;
            *value = Some(f64::from(values[row])).filter(|value| value.is_finite())?;
        }
        Some(Self(corners))
    }

    /// The field at `from + s * step`, as the coefficients of 1, s, s² and s³.
    fn along(&self, from: DVec3, step: DVec3) -> DVec4 {
        let blend = |a: DVec4, b: DVec4, axis: usize| {
            let rise = b - a;
            a + rise * from[axis] + DVec4::new(0.0, rise.x, rise.y, rise.z) * step[axis]
        };
        let lines: [_; 4] =
            array::from_fn(|i| blend(DVec4::X * self.0[2 * i], DVec4::X * self.0[2 * i + 1], 2));
        blend(blend(lines[0], lines[1], 1), blend(lines[2], lines[3], 1), 0)
    }
}

/// The first zero from 0 to `length`. `before` is the field at the end of the last cell, or NaN, and is updated.
fn first_zero(cubic: DVec4, length: f64, before: &mut f64) -> Option<f64> {
    let field = |s: f64| cubic.x + s * (cubic.y + s * (cubic.z + s * cubic.w));
    if cubic.x == 0.0 || cubic.x * *before < 0.0 {
        return Some(0.0);
    }
    // Between its turns it only rises or falls. Where there are none, these are NaN and become 0.
    let sum = -(cubic.z + (cubic.z * cubic.z - 3.0 * cubic.w * cubic.y).sqrt().copysign(cubic.z));
    let turns =
        [sum / (3.0 * cubic.w), cubic.y / sum].map(|s| if s > 0.0 { s.min(length) } else { 0.0 });
    let is_past = |s: f64| field(s) * cubic.x.signum() <= 0.0;
    *before = field(length);
    let (mut low, mut high) = (
        0.0,
        [turns[0].min(turns[1]), turns[0].max(turns[1]), length]
            .into_iter()
            .find(|&s| is_past(s))?,
    );
    for _ in 0..HALVINGS {
        let middle = (low + high) / 2.0;
        *if is_past(middle) { &mut high } else { &mut low } = middle;
    }
    Some(low + (high - low) * field(low) / (field(low) - field(high)))
}

/// In voxels: how far along `step` the first zero is, and the field's gradient there.
fn trace(
    tree: &Tree<'_>,
    values: &[f32],
    origin: DVec3,
    step: DVec3,
    [mut at, mut end]: [f64; 2],
) -> Option<(f64, DVec3)> {
    let bounds = tree.member.census.bounds;
    let (first, last) =
        (IVec3::from(bounds.min), IVec3::from(bounds.max).saturating_sub(IVec3::ONE));
    for axis in 0..3 {
        let gaps = [bounds.min[axis], bounds.max[axis]].map(|side| f64::from(side) - origin[axis]);
        match gaps.map(|gap| gap / step[axis]) {
            _ if step[axis] == 0.0 && gaps[0] <= 0.0 && gaps[1] >= 0.0 => {}
            _ if step[axis] == 0.0 => return None,
            [a, b] => (at, end) = (at.max(a.min(b)), end.min(a.max(b))),
        }
    }
    if at > end || first.cmpgt(last).any() {
        return None;
    }
    let cell_at = |at: f64| (origin + step * at).floor().as_ivec3();
    let (mut cell, mut before, is_upward) =
        (cell_at(at).clamp(first, last), f64::NAN, step.cmpgt(DVec3::ZERO));
    loop {
        let low_bits = (1 << empty_span(tree, cell.into())) - 1;
        let far = IVec3::select(is_upward, cell | low_bits, cell & !low_bits);
        let exits = DVec3::select(
            step.cmpeq(DVec3::ZERO),
            DVec3::INFINITY,
            (far.as_dvec3() + DVec3::from(is_upward) - origin) / step,
        );
        let (axis, next) = (exits.min_position(), exits.min_element().max(at));
        if let Some(corners) = Cell::at(tree, values, cell) {
            let from = origin + step * at - cell.as_dvec3();
            if let Some(s) = first_zero(corners.along(from, step), next.min(end) - at, &mut before)
            {
                return Some((
                    at + s,
                    DVec3::AXES.map(|way| corners.along(from + step * s, way).y).into(),
                ));
            }
        } else {
            before = f64::NAN;
        }
        if next >= end
            || if is_upward.test(axis) { far[axis] >= last[axis] } else { far[axis] <= first[axis] }
        {
            return None;
        }
        (cell, at) = (cell_at(next).clamp(cell.min(far), cell.max(far)).clamp(first, last), next);
        cell[axis] = far[axis] + if is_upward.test(axis) { 1 } else { -1 };
    }
}

pub(super) fn cast(field: &Field<'_>, rays: &Rays<'_>, t: &mut [f32], normals: &mut [[f32; 3]]) {
    let RayOptions { t_min, t_max, .. } = rays.options;
    for (member, rows) in rays.offsets.ranges().enumerate() {
        let (tree, placement) =
            (field.grids.tree(member), Placement::of(&field.grids.transforms()[member]));
        (rows.clone(), &mut t[rows.clone()], &mut normals[rows]).into_par_iter().for_each(
            |(row, t, normal)| {
                let [origin, direction] = [&rays.origins, &rays.directions]
                    .map(|all| load_position(all.host(), rays.dtype, row));
                let (origin, step) = (
                    placement.inverse() * (origin - placement.origin()),
                    placement.inverse() * direction,
                );
                let (speed, range) =
                    (step.length(), [t_min, t_max].map(|t| f64::from(t) * step.length()));
                let hit = (origin.is_finite() && speed.is_normal())
                    .then(|| trace(&tree, field.values.host(), origin, step / speed, range));
                (*t, *normal) =
                    hit.flatten().map_or((f32::INFINITY, Vec3::ZERO.into()), |(at, gradient)| {
                        (
                            (at / speed) as f32,
                            (placement.inverse().transpose() * gradient)
                                .normalize_or_zero()
                                .as_vec3()
                                .into(),
                        )
                    });
            },
        );
    }
}

/// How many low bits of a coordinate the empty node around `voxel` spans. It is 0 in a leaf.
fn empty_span(tree: &Tree<'_>, voxel: Coord) -> u32 {
    let at = |span: u32| voxel.map(|c| c >> span);
    match tree.find_lower(at(LOWER_SPAN)) {
        Some(lower) => tree.child(lower, at(LEAF_LOG2)).map_or(LEAF_LOG2, |_| 0),
        None => tree.find_upper(at(UPPER_SPAN)).map_or(UPPER_SPAN, |_| LOWER_SPAN),
    }
}
