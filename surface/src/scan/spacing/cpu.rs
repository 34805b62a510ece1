//! The twin of `spacing.cu`.

use cuscratch_alloc::Offsets;
use cuscratch_bvh::Coordinate;
use glam::Vec3;
use rayon::prelude::*;

use super::{
    LEAST_AGREEMENT, LEAST_SPREAD, MOST_SLOPE, NEIGHBORS, OF_REACH, SMOOTH_AROUND_STRAY, Sample,
    Scan, Survey,
};

fn reach_of<T: Coordinate>(scan: &Scan<'_, T>, row: usize, nearest: &[i64], square: T) -> f32 {
    if nearest[NEIGHBORS - 1] < 0 {
        return 0.0;
    }
    let (points, normals) = (scan.points.host(), scan.normals.host());
    let way_to = |other: usize| {
        Vec3::from([0, 1, 2].map(|i| (points[other][i] - points[row][i]).into() as f32))
    };
    let (own, reach) = (Vec3::from(normals[row]).normalize_or_zero(), square.sqrt().into() as f32);
    let line = way_to(nearest[NEIGHBORS - 1] as usize) / reach;
    let (mut across, mut along, mut aside, mut agreement) = (0.0, 0.0, 0.0, 0.0);
    for &other in &nearest[1..] {
        let (way, normal) = (
            way_to(other as usize) / reach,
            Vec3::from(normals[other as usize]).normalize_or_zero(),
        );
        across += way.dot(own.midpoint(normal)).powi(2);
        aside += way.cross(line).length_squared();
        along += way.length_squared();
        agreement += own.dot(normal) / (NEIGHBORS - 1) as f32;
    }
    let is_flat =
        across < MOST_SLOPE * MOST_SLOPE * along && aside > LEAST_SPREAD * LEAST_SPREAD * along;
    if is_flat && agreement > LEAST_AGREEMENT { reach } else { -reach }
}

pub(super) fn survey<T: Coordinate>(scan: &Scan<'_, T>, runs: &Offsets, survey: &mut Survey<T>) {
    let lists = || survey.nearest.host().par_chunks(NEIGHBORS).enumerate();
    lists().zip(survey.reaches.host_mut()).for_each(|((row, nearest), reach)| {
        *reach = reach_of(scan, row, nearest, survey.squares.host()[(row + 1) * NEIGHBORS - 1])
    });
    let reaches = survey.reaches.host();
    lists().zip(survey.spacings.host_mut()).for_each(|((row, nearest), spacing)| {
        let is_smooth = |&&other: &&i64| other >= 0 && reaches[other as usize] > 0.0;
        *spacing = match (reaches[row] > 0.0, nearest.iter().filter(is_smooth).count()) {
            (true, smooth) if smooth > NEIGHBORS / 2 => OF_REACH * reaches[row],
            (false, SMOOTH_AROUND_STRAY..) => -1.0,
            _ => 0.0,
        };
    });
    let spacings = survey.spacings.host();
    for (rows, own) in scan.tree.offsets().ranges().zip(runs.ranges()) {
        let widest = spacings[rows].iter().copied().fold(0.0, f32::max);
        for sample in &mut survey.samples.host_mut()[own] {
            let row = sample.row as usize;
            let position = scan.points.host()[row].map(Into::into);
            *sample = Sample {
                position,
                reach: reaches[row].abs(),
                spacing: spacings[row],
                widest,
                ..*sample
            };
        }
    }
}
