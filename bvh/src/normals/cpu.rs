//! The twin of `fit.cuh`.

use cuscratch_alloc::{AnyContext, Result};
use cuscratch_kernel::internal::Parts;
use glam::{Mat3, Vec3};

use super::{Facing, Fitted, NO_EDGE, SWEEPS, Task, forest};
use crate::knn::cpu::for_each_list;
use crate::queries::{Order, Queries};
use crate::real::Coordinate;

/// From `from` to `to`, which may both lie far from the origin.
pub(super) fn offset<T: Coordinate>(from: [T; 3], to: [T; 3]) -> Vec3 {
    [0, 1, 2].map(|axis| (to[axis] - from[axis]).into() as f32).into()
}

/// Zeros for a vector that has none.
pub(super) fn direction_of(vector: Vec3) -> Vec3 {
    (vector / vector.abs().max_element()).normalize_or_zero()
}

/// It holds where the square would not.
pub(super) fn length_of(vector: Vec3) -> f32 {
    direction_of(vector).dot(vector)
}

pub(super) fn normal_at(normals: &[f32], dimensions: usize, row: usize) -> Vec3 {
    [0, 1, 2].map(|i| if i < dimensions { normals[row * dimensions + i] } else { 0.0 }).into()
}

pub(super) fn turn(normals: &mut [f32], dimensions: usize, row: usize) {
    normals[row * dimensions..][..dimensions].iter_mut().for_each(|c| *c = -*c);
}

/// Turns the axes `p` and `q` so that `spread` no longer couples them.
fn rotate(spread: &mut Mat3, axes: &mut Mat3, p: usize, q: usize) {
    let coupling = spread.col(p)[q];
    if coupling == 0.0 {
        return;
    }
    let ratio = (spread.col(q)[q] - spread.col(p)[p]) / (2.0 * coupling);
    let tangent = (ratio.abs() + (ratio * ratio + 1.0).sqrt()).recip().copysign(ratio);
    let cosine = (tangent * tangent + 1.0).sqrt().recip();
    let mut turn = Mat3::IDENTITY;
    (turn.col_mut(p)[p], turn.col_mut(p)[q]) = (cosine, -tangent * cosine);
    (turn.col_mut(q)[p], turn.col_mut(q)[q]) = (tangent * cosine, cosine);
    (*spread, *axes) = (turn.transpose() * *spread * turn, *axes * turn);
    (spread.col_mut(p)[q], spread.col_mut(q)[p]) = (0.0, 0.0);
}

/// The normal, with its largest component positive, and the variation.
fn fit(offsets: &[Vec3], dimensions: usize) -> (Vec3, f32) {
    let size =
        offsets.iter().fold(f32::MIN_POSITIVE, |size, offset| size.max(offset.abs().max_element()));
    let mean =
        offsets.iter().map(|offset| offset / size).sum::<Vec3>() / offsets.len().max(1) as f32;
    let squares = offsets
        .iter()
        .map(|offset| offset / size - mean)
        .map(|d| Mat3::from_cols(d * d.x, d * d.y, d * d.z));
    let (mut spread, mut axes) = (squares.sum::<Mat3>(), Mat3::IDENTITY);
    for _ in 0..SWEEPS {
        [(0, 1), (0, 2), (1, 2)]
            .into_iter()
            .for_each(|(p, q)| rotate(&mut spread, &mut axes, p, q));
    }
    let variance = |axis: usize| spread.col(axis)[axis].max(0.0);
    let least = (0..dimensions)
        .fold(0, |least, axis| if variance(axis) <= variance(least) { axis } else { least });
    let (normal, total) = (axes.col(least).normalize(), (0..3).map(variance).sum::<f32>());
    (
        normal * normal[normal.abs().max_position()].signum(),
        if total > 0.0 { variance(least) / total } else { 0.0 },
    )
}

pub(super) fn fit_and_orient<T: Coordinate>(
    cx: &AnyContext,
    task: Task<'_, T>,
    fitted: &mut Fitted,
) -> Result<()> {
    let (Task { tree, points, options }, bound) = (task, T::infinity().with_index(u32::MAX));
    let (dimensions, listed) = (tree.dimensions, fitted.neighbors.len() / points.len());
    let (normals, variation) =
        (Parts::new(fitted.normals.host_mut()), Parts::new(fitted.variation.host_mut()));
    let neighbors = Parts::new(fitted.neighbors.host_mut());
    for_each_list(
        cx,
        tree,
        Queries::new(points, Order::Of(tree)),
        options.k,
        bound,
        |query, best| {
            let (row, first, own) =
                (query.row, tree.offsets.as_slice()[query.member], points.point(query.row));
            let rows = best
                .iter()
                .take_while(|&&found| found < bound)
                .map(|&found| first + T::split(found).1 as usize);
            let (mut normal, share) = fit(
                &Vec::from_iter(rows.clone().map(|row| offset(own, points.point(row)))),
                dimensions,
            );
            let farthest = rows.clone().last().map_or(own, |row| points.point(row));
            let square =
                (0..3).fold(T::zero(), |sum, axis| sum + (farthest[axis] - own[axis]).powi(2));
            let share = if square.is_normal() || farthest == own { share } else { f32::NAN };
            if let Facing::Toward(place) = options.facing {
                let along = (0..dimensions)
                    .map(|axis| f64::from(normal[axis]) * (place[axis] - own[axis].into()));
                normal *= if along.sum::<f64>() < 0.0 { -1.0 } else { 1.0 };
            }
            // SAFETY: each row has one turn.
            unsafe {
                normals
                    .take(row * dimensions..(row + 1) * dimensions)
                    .copy_from_slice(&normal.to_array()[..dimensions]);
                variation.take(row..row + 1)[0] = share;
                let list = neighbors.take(row * listed..(row + 1) * listed);
                list.fill(NO_EDGE);
                list.iter_mut().zip(rows).for_each(|(place, row)| *place = row as u32);
            }
        },
    )?;
    if options.facing == Facing::Outward { forest::orient(cx, task, fitted) } else { Ok(()) }
}
