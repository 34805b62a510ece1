//! Orienting normals on the host: the twin of `orient.cu`, which explains the rounds.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use cuscratch_alloc::{AnyContext, Result};
use glam::Vec3;
use rayon::prelude::*;

use super::cpu::{direction_of, length_of, normal_at, offset};
use super::{CLEAN, DOUBT_OF_VARIATION, Fitted, NO_EDGE, Task, WEDGE, sides};
use crate::real::Coordinate;

/// In a rank, below the doubt: the edge's number.
pub(super) const EDGE_BITS: u32 = 36;

/// Each node's parent, doubled, and 1 more if their normals are opposed.
struct Links<'a>(&'a mut [u32]);

impl Links<'_> {
    /// A link straight to the root. It halves the path on its way.
    fn link_to_root(&mut self, mut node: usize) -> u32 {
        let mut is_opposed = 0;
        while self.0[node] as usize / 2 != node {
            self.0[node] = self.0[self.0[node] as usize / 2] ^ self.0[node] & 1;
            (is_opposed, node) = (is_opposed ^ self.0[node] & 1, self.0[node] as usize / 2);
        }
        2 * node as u32 + is_opposed
    }
}

/// What a point's neighbours are like.
struct Around {
    /// How far the farthest is.
    reach: f32,
    is_clean: bool,
}

/// How little an edge is to be trusted, doubled, and 1 more if its normals are opposed. For one that is left out it is [`NO_EDGE`].
fn weigh(
    own: Vec3,
    other: Vec3,
    between: Vec3,
    variation: f32,
    &Around { reach, is_clean }: &Around,
) -> u32 {
    let (way, agreement) = (direction_of(between), own.dot(other));
    let mirrored = agreement - 2.0 * way.dot(own) * way.dot(other);
    let is_contested = (agreement < 0.0) != (mirrored < 0.0);
    let is_wedge = agreement.abs() < WEDGE[0] && mirrored.abs() > WEDGE[1];
    if is_clean && is_contested && !is_wedge {
        return NO_EDGE;
    }
    let trust = match (is_clean, is_contested) {
        (true, true) => mirrored.abs() - 2.0 * (1.0 - way.dot(between) / reach),
        (true, false) => mirrored.abs(),
        (false, true) => -mirrored.abs(),
        (false, false) => mirrored.abs().min(agreement.abs()),
    };
    let doubt = (1.0 - trust + DOUBT_OF_VARIATION * variation).clamp(0.0, 2.0)
        * (1 << (u64::BITS - EDGE_BITS - 2)) as f32;
    2 * doubt as u32 + u32::from(if is_clean { mirrored } else { agreement } < 0.0)
}

pub(super) fn orient<T: Coordinate>(
    cx: &AnyContext,
    task: Task<'_, T>,
    fitted: &mut Fitted,
) -> Result<()> {
    let (points, k, dimensions) = (task.points, task.options.k, task.tree.dimensions);
    let (neighbors, normals) = (fitted.neighbors.host(), fitted.normals.host());
    let normal = |row: usize| normal_at(normals, dimensions, row);
    let edges_of = |row: usize| (row * k..(row + 1) * k).filter(|&edge| neighbors[edge] != NO_EDGE);
    let others_of = |row: usize| edges_of(row).map(|edge| neighbors[edge] as usize);
    let way = |from: usize, to: usize| offset(points.point(from), points.point(to));
    let mut reaches = cx.scratch().zeros::<f32>(points.len())?;
    reaches.host_mut().par_iter_mut().enumerate().for_each(|(row, reach)| {
        *reach = length_of(way(row, others_of(row).next_back().unwrap_or(row)));
    });
    let (reaches, variation) = (reaches.host(), fitted.variation.host());
    let mut doubts = cx.scratch().zeros::<u32>(neighbors.len())?;
    let mut spans = cx.scratch().zeros::<f32>(points.len())?;
    let lists = doubts.host_mut().par_chunks_mut(k).zip(spans.host_mut());
    lists.enumerate().for_each(|(row, (doubts, span))| {
        let around = Around {
            reach: reaches[row],
            is_clean: others_of(row).any(|other| variation[other] < CLEAN),
        };
        for (entry, other) in doubts.iter_mut().zip(others_of(row)) {
            *entry = weigh(
                normal(row),
                normal(other),
                way(row, other),
                variation[row].max(variation[other]),
                &around,
            );
            *span += length_of(way(row, other));
        }
        *span = span.min(others_of(row).map(|other| reaches[other]).sum())
            / others_of(row).count() as f32;
    });

    let (mut links, mut best) =
        (cx.scratch().zeros::<u32>(points.len())?, cx.scratch().zeros::<u64>(points.len())?);
    links.host_mut().iter_mut().zip(0..).for_each(|(link, row)| *link = 2 * row);
    loop {
        best.host_mut().fill(u64::MAX);
        // SAFETY: the two types have one layout on the hosts that CUDA has, and the borrow is exclusive.
        let offers = unsafe { &*(std::ptr::from_mut(best.host_mut()) as *const [AtomicU64]) };
        let (root_of, doubts) = (|row: usize| links.host()[row] as usize / 2, doubts.host());
        (0..points.len()).into_par_iter().for_each(|row| {
            for edge in edges_of(row).filter(|&edge| doubts[edge] != NO_EDGE) {
                let (roots, rank) = (
                    [row, neighbors[edge] as usize].map(root_of),
                    u64::from(doubts[edge] / 2) << EDGE_BITS | edge as u64,
                );
                for root in roots
                    .into_iter()
                    .filter(|&root| roots[0] != roots[1] && rank < offers[root].load(Relaxed))
                {
                    offers[root].fetch_min(rank, Relaxed);
                }
            }
        });
        let (mut forest, mut has_joined) = (Links(links.host_mut()), false);
        for edge in best
            .host()
            .iter()
            .filter(|&&rank| rank < u64::MAX)
            .map(|rank| (rank % (1 << EDGE_BITS)) as usize)
        {
            let ends = [edge / k, neighbors[edge] as usize];
            let [a, b] = ends.map(|end| forest.link_to_root(end));
            if a / 2 != b / 2 {
                forest.0[a as usize / 2] = b ^ a & 1 ^ doubts[edge] & 1;
                has_joined = true;
            }
        }
        (0..points.len()).for_each(|row| forest.0[row] = forest.link_to_root(row));
        if !has_joined {
            break;
        }
    }

    sides::choose(cx, task, links.host(), spans.host(), fitted.normals.host_mut())
}
