//! The twin of `tracer.cuh`, with the field in f64. It marks nothing beforehand, and tries each cell of a leaf.

use std::array;

use cuscratch_topology::IndexBox;
use cuscratch_topology::internal::tree::Tree;
use glam::{DVec3, DVec4, IVec3};
use rayon::prelude::*;

use super::given::Aimed;
use super::stepper::{Step, Stepper, empty_span};
use super::{HALVINGS, Rays};
use crate::field::{Field, Placement};

/// In voxels: more than the rounding of a time within a leg.
const ON_A_FACE: f64 = 5e-4;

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

/// In voxels: how far along the ray the first zero is, and the field's gradient there.
fn trace(
    tree: &Tree<'_>,
    values: &[f32],
    &Aimed { origin, way, stretch, .. }: &Aimed,
) -> Option<(f64, DVec3)> {
    let (IndexBox { min, max }, mut before) = (tree.member.census.bounds, f64::NAN);
    let cells =
        (0..3).all(|axis| min[axis] < max[axis]).then(|| IndexBox::new(min, max.map(|c| c - 1)))?;
    let look = |cell| (empty_span(tree, cell), Cell::at(tree, values, cell.into()));
    Stepper::new(origin, way, cells, stretch)?.walk(
        look,
        |Step { cell, leg, from, to }, corners| {
            let Some(corners) = corners else {
                before = f64::NAN;
                return None;
            };
            let at = leg + f64::from(from);
            // Rounding could take it past a zero that lies on a face of its cell.
            let place = origin + way * at - IVec3::from(cell).as_dvec3();
            let place = DVec3::select(
                (place - place.round()).abs().cmplt(DVec3::splat(ON_A_FACE)),
                place.round(),
                place,
            );
            let s = first_zero(corners.along(place, way), f64::from(to - from), &mut before)?;
            Some((at + s, DVec3::AXES.map(|axis| corners.along(place + way * s, axis).y).into()))
        },
    )
}

pub(super) fn cast(field: &Field<'_>, rays: &Rays<'_>, t: &mut [f32], normals: &mut [[f32; 3]]) {
    let hit = |row| {
        let ray = rays.aim(field.grids, row)?;
        let (at, gradient) = trace(&field.grids.tree(ray.member), field.values.host(), &ray)?;
        let rise =
            Placement::of(&field.grids.transforms()[ray.member]).inverse().transpose() * gradient;
        Some(((at / ray.speed) as f32, rise.normalize_or_zero().as_vec3().into()))
    };
    (t, normals).into_par_iter().enumerate().for_each(|(row, (t, normal))| {
        (*t, *normal) = hit(row).unwrap_or((f32::INFINITY, [0.0; 3]));
    });
}
