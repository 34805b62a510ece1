//! The twin of `measure.cu`.

use cuscratch_bvh::Coordinate;
use glam::Vec3;
use rayon::prelude::*;

use super::{Asked, Measured, NEIGHBORS, Reach, Scan};

/// For each neighbour, the nearest first: the way from it to the centre, and its normal. It gives the cell's distance, whether it
/// is kept, and whether it is far.
fn measure_cell(neighbors: &[(Vec3, Vec3)], reach: &Reach) -> Option<(f32, bool, bool)> {
    let [nearest, farthest] =
        [neighbors.first()?, neighbors.last()?].map(|(way, _)| way.length_squared());
    let (mut total, mut distance, mut normal) = (0.0, 0.0, Vec3::ZERO);
    for &(way, own) in neighbors {
        let weight = (1.0
            - (way.length_squared() - nearest) / (farthest - nearest).max(f32::MIN_POSITIVE))
        .powi(2);
        (total, distance, normal) =
            (total + weight, distance + weight * way.dot(own), normal + weight * own);
    }
    let (distance, unit) = (distance / total, reach.voxel_size);
    let closest = neighbors
        .iter()
        .fold(distance.abs(), |closest, (way, own)| closest.min(way.dot(*own).abs()));
    let is_near = closest * unit <= reach.half_width + reach.slack;
    if reach.slack > 0.0 {
        return Some((
            0.0,
            is_near && nearest.sqrt() * unit <= reach.farthest() + reach.slack,
            false,
        ));
    }
    let gap = (nearest - distance * distance).max(0.0).sqrt() * unit;
    let is_stray = neighbors.len() < NEIGHBORS
        || farthest.sqrt() * unit > 2.0 * reach.farthest()
        || normal == Vec3::ZERO;
    let is_far = gap > reach.past_edges;
    Some((
        (distance * unit).clamp(-reach.half_width, reach.half_width),
        is_near && gap <= reach.across_gaps && !is_stray,
        is_far,
    ))
}

pub(super) fn measure<T: Coordinate>(
    scan: &Scan<'_, T>,
    asked: &Asked<'_, T>,
    measured: &mut Measured,
) {
    let (points, normals) = (scan.points.host(), scan.normals.host());
    for (rows, reach) in asked.offsets.ranges().zip(asked.reaches) {
        let distances = &mut measured.distances.host_mut()[rows.clone()];
        let [is_kept, is_far] = [&mut measured.is_kept, &mut measured.is_far]
            .map(|all| &mut all.host_mut()[rows.clone()]);
        (rows, distances, is_kept, is_far).into_par_iter().for_each_init(
            Vec::new,
            |neighbors, (cell, distance, is_kept, is_far)| {
                let (centre, nearest) = (
                    asked.centres.host()[cell],
                    &asked.nearest.host()[cell * NEIGHBORS..][..NEIGHBORS],
                );
                neighbors.clear();
                neighbors.extend(nearest.iter().filter_map(|&row| usize::try_from(row).ok()).map(
                    |row| {
                        let way =
                            [0, 1, 2].map(|axis| (centre[axis] - points[row][axis]).into() as f32);
                        (
                            Vec3::from(way) / reach.voxel_size,
                            Vec3::from(normals[row]).normalize_or_zero(),
                        )
                    },
                ));
                let found = measure_cell(neighbors, reach).unwrap_or_default();
                (*distance, *is_kept, *is_far) = (found.0, found.1.into(), found.2.into());
            },
        );
    }
}
