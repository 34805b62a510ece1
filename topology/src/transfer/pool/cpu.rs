use cuscratch_kernel::internal::{NO_ROW, fetch_ahead};
use rayon::prelude::*;

use super::Pooling;
use crate::AnyGrids;
use crate::grid::positions::Positions;

pub(super) fn assign(
    grids: &AnyGrids,
    cloud: &Positions<'_>,
    rows: &mut [u32],
    counts: &mut [u32],
) {
    cloud.par_rows(0..grids.len()).zip(&mut *rows).for_each(|((member, _, voxel), row)| {
        let found = voxel.and_then(Result::ok).and_then(|voxel| grids.tree(member).find_row(voxel));
        *row = found.map_or(NO_ROW, |found| found as u32);
    });
    rows.iter().filter(|&&row| row != NO_ROW).for_each(|&row| counts[row as usize] += 1);
}

pub(super) fn share_out(pooling: &mut Pooling, counts: &[u32]) {
    for (share, &row) in pooling.shares.host_mut().iter_mut().zip(pooling.rows.host()) {
        *share = counts.get(row as usize).map_or(0.0, |&count| 1.0 / count as f32);
    }
}

/// Rises with the value, and then falls with the point. It is never 0.
fn rank_of(value: f32, point: u32) -> u64 {
    let bits = if value.is_nan() { i32::MAX } else { (value + 0.0).to_bits() as i32 };
    u64::from((bits ^ (bits >> 31 | i32::MIN)) as u32) << 32 | u64::from(!point)
}

pub(super) fn maximize(
    pooling: &mut Pooling,
    features: &[f32],
    ranks: &mut [u64],
    values: &mut [f32],
) {
    let (rows, channels) = (pooling.rows.host(), pooling.channels);
    for (point, &row) in rows.iter().enumerate().filter(|(_, row)| **row != NO_ROW) {
        fetch_ahead(rows, point, ranks, |row| row * channels);
        for (rank, &value) in ranks[row as usize * channels..][..channels]
            .iter_mut()
            .zip(&features[point * channels..])
        {
            *rank = rank_of(value, point as u32).max(*rank);
        }
    }
    let winners = pooling.winners.host_mut();
    winners.iter_mut().zip(ranks).for_each(|(winner, rank)| *winner = !(*rank as u32));
    for (place, source) in sources(winners, channels) {
        fetch_ahead(winners, place, features, |row| row * channels);
        values[place] = features[source];
    }
}

/// The place of each maximum that some point won, and of the feature that won it.
fn sources(winners: &[u32], channels: usize) -> impl Iterator<Item = (usize, usize)> {
    let won = winners.iter().zip((0..channels).cycle()).enumerate();
    won.filter(|(_, (winner, _))| **winner != NO_ROW)
        .map(move |(place, (&winner, channel))| (place, winner as usize * channels + channel))
}

pub(super) fn reward_winners(pooling: &Pooling, upstream: &[f32], gradient: &mut [f32]) {
    let (winners, channels) = (pooling.winners.host(), pooling.channels);
    for (place, source) in sources(winners, channels) {
        fetch_ahead(winners, place, gradient, |row| row * channels);
        gradient[source] = upstream[place];
    }
}
