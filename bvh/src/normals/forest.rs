//! Orienting normals on the host: the twin of `orient.cu`, which explains the rounds.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use cuscratch_alloc::{AnyContext, Result};
use cuscratch_kernel::internal::Forest;
use glam::Vec3;
use rayon::prelude::*;

use super::cpu::{direction_of, length_of, normal_at, offset};
use super::scanner::{self, CERTAIN};
use super::sides::Trees;
use super::sky::{HIDDEN, LARGE, LOOKED, SEALED, SETTLED, SHEET, Sights, Sky, TURNED};
use super::{Fitted, NO_EDGE, Task, review};
use crate::real::Coordinate;
use crate::{AnyArray, blank};

/// In a rank, below the doubt: the edge's number.
pub(super) const EDGE_BITS: u32 = 36;
/// An edge with less doubt than 0.012, as a rank has it, is *sure*, and one with less than 0.03 is *fair*.
pub(super) const SURE: u32 = DOUBT_OF_HIDDEN / 83;
pub(super) const FAIR: u32 = DOUBT_OF_HIDDEN / 33;
/// An edge to a hidden patch gets this much more, which is 1. That may be where two faces coincide, and then has both their sides.
pub(super) const DOUBT_OF_HIDDEN: u32 = 1 << (u64::BITS - EDGE_BITS - 2);
/// Two sheets are steps of one surface, and face the same way, if their mean normals have this product with each other and with those where they meet.
/// A house's walls are parallel too, but meet on its roof.
pub(super) const PARALLEL: f32 = 0.9;
/// Around a point that has a neighbour with less variation than this, the cloud is not noisy.
pub(super) const CLEAN: f32 = 0.02;
/// An edge's doubt, from 0 to 2, grows by this times the greatest variation that it spans: that of its far end, or of any nearer neighbour.
pub(super) const DOUBT_OF_VARIATION: f32 = 0.3;
/// Normals are those of a wedge's two faces if their cosine is under the first, and over the second once one is mirrored.
pub(super) const WEDGE: [f32; 2] = [0.95, 0.99];
/// A point is at a rim if its neighbours' mean lies aside by more than this share of its reach.
pub(super) const RIM: f32 = 0.2;
/// An edge across a thin wall or gap is between so many reaches and so many usual ones long. Noise gives shorter ones.
pub(super) const LENGTH_ACROSS: [f32; 2] = [0.7, 1.1];
/// It has at least these cosines, with both normals and between them once one is mirrored. Then it gets that trust.
pub(super) const STEEP_ACROSS: f32 = 0.4;
pub(super) const MIRRORED_ACROSS: f32 = 0.8;
pub(super) const TRUST_ACROSS: f32 = 0.99;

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
    /// How far the farthest is, and theirs on average.
    reach: f32,
    usual_reach: f32,
    is_clean: bool,
}

/// Of an edge's two ends.
struct Ends {
    own: Vec3,
    other: Vec3,
    between: Vec3,
    most_variation: f32,
    has_rim: bool,
}

/// How little an edge is to be trusted, doubled, and 1 more if its normals are opposed. For one that is left out it is [`NO_EDGE`].
fn weigh(ends: &Ends, &Around { reach, usual_reach, is_clean }: &Around) -> u32 {
    let (way, length, agreement) =
        (direction_of(ends.between), length_of(ends.between), ends.own.dot(ends.other));
    let mirrored = agreement - 2.0 * way.dot(ends.own) * way.dot(ends.other);
    let is_contested = (agreement < 0.0) != (mirrored < 0.0);
    let is_wedge = agreement.abs() < WEDGE[0] && mirrored.abs() > WEDGE[1];
    let steepness = way.dot(ends.own).abs().min(way.dot(ends.other).abs());
    let is_across = !ends.has_rim
        && (LENGTH_ACROSS[0] * reach..LENGTH_ACROSS[1] * usual_reach).contains(&length)
        && steepness > STEEP_ACROSS
        && mirrored.abs() > MIRRORED_ACROSS;
    let varied = DOUBT_OF_VARIATION * ends.most_variation;
    let trust = match (is_clean, is_contested) {
        (true, true) if is_across => TRUST_ACROSS,
        (true, true) if is_wedge => mirrored.abs() - 2.0 * (1.0 - length / reach) - varied,
        (true, true) => return NO_EDGE,
        (true, false) => mirrored.abs() - varied,
        (false, true) => -mirrored.abs() - varied,
        (false, false) => mirrored.abs().min(agreement.abs()) - varied,
    };
    let doubt = (1.0 - trust).clamp(0.0, 2.0) * (1 << (u64::BITS - EDGE_BITS - 2)) as f32;
    2 * doubt as u32 + u32::from(if is_clean { mirrored } else { agreement } < 0.0)
}

pub(super) struct Weighed {
    /// For each edge, what [`weigh`] gives.
    pub(super) doubts: AnyArray<u32>,
    pub(super) spans: AnyArray<f32>,
}

fn weigh_edges<T: Coordinate>(
    cx: &AnyContext,
    task: Task<'_, T>,
    fitted: &Fitted,
) -> Result<Weighed> {
    let (points, k, dimensions) = (task.points, task.options.k, task.tree.dimensions);
    let (neighbors, normals) = (fitted.neighbors.host(), fitted.normals.host());
    let normal = |row: usize| normal_at(normals, dimensions, row);
    let edges_of = |row: usize| (row * k..(row + 1) * k).filter(|&edge| neighbors[edge] != NO_EDGE);
    let others_of = |row: usize| edges_of(row).map(|edge| neighbors[edge] as usize);
    let way = |from: usize, to: usize| offset(points.point(from), points.point(to));
    let mut reaches = cx.scratch().zeros::<f32>(points.len())?;
    reaches.host_mut().par_iter_mut().enumerate().for_each(|(row, reach)| {
        let farthest = length_of(way(row, others_of(row).next_back().unwrap_or(row)));
        let aside =
            length_of(others_of(row).map(|other| way(row, other)).sum::<Vec3>().cross(normal(row)));
        *reach = if aside > RIM * farthest * others_of(row).count() as f32 {
            -farthest
        } else {
            farthest
        };
    });
    let (reaches, variation) = (reaches.host(), fitted.variation.host());
    let mut doubts = cx.scratch().zeros::<u32>(neighbors.len())?;
    let mut spans = cx.scratch().zeros::<f32>(points.len())?;
    let lists = doubts.host_mut().par_chunks_mut(k).zip(spans.host_mut());
    lists.enumerate().for_each(|(row, (doubts, span))| {
        let count = others_of(row).count() as f32;
        let around = Around {
            reach: reaches[row].abs(),
            usual_reach: others_of(row).map(|other| reaches[other].abs()).sum::<f32>() / count,
            is_clean: others_of(row).any(|other| variation[other] < CLEAN),
        };
        let mut most_variation = variation[row];
        for (entry, other) in doubts.iter_mut().zip(others_of(row)) {
            most_variation = most_variation.max(variation[other]);
            let ends = Ends {
                own: normal(row),
                other: normal(other),
                between: way(row, other),
                most_variation,
                has_rim: reaches[row].min(reaches[other]) < 0.0,
            };
            *entry = weigh(&ends, &around);
            *span += length_of(ends.between);
        }
        *span = (*span / count).min(around.usual_reach);
    });
    Ok(Weighed { doubts, spans })
}

pub(super) fn orient<T: Coordinate>(
    cx: &AnyContext,
    task: Task<'_, T>,
    fitted: &mut Fitted,
) -> Result<()> {
    let weighed = weigh_edges(cx, task, fitted)?;
    let scanners = scanner::find(cx, task, fitted, &weighed)?;
    let (Weighed { mut doubts, spans }, scanners) = (weighed, scanners.host());
    let (points, dimensions, spans) = (task.points, task.tree.dimensions, spans.host());
    if scanners.iter().all(|scanner| scanner.certainty == CERTAIN) {
        scanner::face(task, scanners, spans, |_| false, fitted.normals.host_mut());
        return Ok(());
    }
    let mut graph =
        Graph { neighbors: fitted.neighbors.host(), doubts: doubts.host_mut(), k: task.options.k };
    let (mut links, mut patches) =
        (blank::<u32>(cx.scratch(), points.len())?, blank(cx.scratch(), points.len())?);
    let (links, patches, normals) =
        (links.host_mut(), patches.host_mut(), fitted.normals.host_mut());
    links.iter_mut().zip(0..).for_each(|(link, row)| *link = 2 * row);
    graph.grow(cx, links, SURE, |_| false)?;
    patches.copy_from_slice(links);
    let mut verdicts = cx.scratch().zeros::<u8>(points.len())?;
    let (sky, verdicts) = (Sky { task, scanners, spans, normals }, verdicts.host_mut());
    let sights = sky.judge(cx, links, u8::MAX, verdicts)?;
    graph.grow(cx, links, NO_EDGE / 2, |root| verdicts[root] & LOOKED != 0)?;
    graph.weigh_seams(links, sights.host(), verdicts, |row| normal_at(normals, dimensions, row));
    drop(sights);
    graph.grow(cx, links, FAIR, |root| verdicts[root] & SETTLED != 0)?;
    sky.judge(cx, links, SETTLED | TURNED, verdicts)?;
    graph.grow(cx, links, NO_EDGE / 2, |root| verdicts[root] & SETTLED != 0)?;
    {
        let trees = Trees::new(cx, task, links, spans)?;
        trees.turn_outward(trees.parts(cx, normals)?.host(), verdicts, normals);
    }
    graph.join_all(cx, links)?;
    let trees = Trees::new(cx, task, links, spans)?;
    let mut parts = trees.parts(cx, normals)?;
    review::turn_back(cx, &trees, parts.host(), scanners, patches, normals)?;
    let verdict_of = |row: usize| verdicts[patches[row] as usize / 2];
    trees.turn_cavities(cx, parts.host_mut(), |row| verdict_of(row) & SEALED != 0, normals)?;
    scanner::face(task, scanners, spans, |row| verdict_of(row) & LARGE != 0, normals);
    Ok(())
}

/// Each row has `k` places, for its neighbours and what [`weigh`] gives.
struct Graph<'a> {
    neighbors: &'a [u32],
    doubts: &'a mut [u32],
    k: usize,
}

impl Graph<'_> {
    /// A row's edges that have less doubt than `limit`.
    fn edges_of(&self, row: usize, limit: u32) -> impl Iterator<Item = usize> {
        (row * self.k..(row + 1) * self.k)
            .filter(move |&edge| self.neighbors[edge] != NO_EDGE && self.doubts[edge] / 2 < limit)
    }

    /// Links lead straight to their roots, before and after. A tree that is kept takes no edge.
    fn grow(
        &self,
        cx: &AnyContext,
        links: &mut [u32],
        limit: u32,
        is_kept: impl Fn(usize) -> bool + Sync,
    ) -> Result<()> {
        let (mut best, mut has_joined) = (blank::<u64>(cx.scratch(), links.len())?, true);
        while std::mem::take(&mut has_joined) {
            best.host_mut().fill(u64::MAX);
            // SAFETY: the two types have one layout on the hosts that CUDA has, and the borrow is exclusive.
            let offers = unsafe { &*(std::ptr::from_mut(best.host_mut()) as *const [AtomicU64]) };
            (0..links.len()).into_par_iter().for_each(|row| {
                for edge in self.edges_of(row, limit) {
                    let roots =
                        [row, self.neighbors[edge] as usize].map(|end| links[end] as usize / 2);
                    let rank = u64::from(self.doubts[edge] / 2) << EDGE_BITS | edge as u64;
                    for root in roots.into_iter().filter(|&root| {
                        roots[0] != roots[1] && !is_kept(root) && rank < offers[root].load(Relaxed)
                    }) {
                        offers[root].fetch_min(rank, Relaxed);
                    }
                }
            });
            let mut forest = Links(links);
            for rank in best.host().iter().filter(|&&rank| rank < u64::MAX) {
                let edge = (rank % (1 << EDGE_BITS)) as usize;
                let ends = [edge / self.k, self.neighbors[edge] as usize];
                let [a, b] = ends.map(|end| forest.link_to_root(end));
                if a / 2 != b / 2 {
                    // A kept tree stays the root of what joins it.
                    let [a, b] = if is_kept(a as usize / 2) { [b, a] } else { [a, b] };
                    forest.0[a as usize / 2] = b ^ a & 1 ^ self.doubts[edge] & 1;
                    has_joined = true;
                }
            }
            (0..forest.0.len()).for_each(|row| forest.0[row] = forest.link_to_root(row));
        }
        Ok(())
    }

    /// Weighs again the edges between trees, each of which has grown from one patch that has looked.
    fn weigh_seams(
        &mut self,
        links: &[u32],
        sights: &[Sights],
        verdicts: &[u8],
        normal: impl Fn(usize) -> Vec3 + Sync,
    ) {
        let lists = self.doubts.par_chunks_mut(self.k).zip(self.neighbors.par_chunks(self.k));
        lists.enumerate().for_each(|(row, (doubts, ends))| {
            for (doubt, &end) in doubts.iter_mut().zip(ends).filter(|it| *it.1 != NO_EDGE) {
                let (own, other) = (links[row], links[end as usize]);
                let [a, b] = [own, other].map(|link| link as usize / 2);
                if a == b || *doubt == NO_EDGE {
                    continue;
                }
                let means = [a, b].map(|root| sights[root].mean_normal());
                let agreement = means[0].dot(means[1]);
                let products =
                    [agreement, means[0].dot(normal(row)), means[1].dot(normal(end as usize))];
                if verdicts[a] & verdicts[b] & SHEET != 0
                    && Vec3::from(products).abs().min_element() > PARALLEL
                {
                    *doubt = (own ^ other ^ u32::from(agreement < 0.0)) & 1;
                } else if (verdicts[a] ^ verdicts[b]) & HIDDEN != 0 {
                    *doubt += 2 * DOUBT_OF_HIDDEN;
                }
            }
        });
    }

    /// Makes parts of the trees, whose normals must have been turned.
    fn join_all(&self, cx: &AnyContext, links: &mut [u32]) -> Result<()> {
        let mut joins = cx.scratch().zeros(links.len())?;
        let (forest, root_of) =
            (Forest::new(joins.host_mut()), |row: usize| links[row] as usize / 2);
        (0..links.len()).into_par_iter().for_each(|row| {
            let others =
                self.edges_of(row, NO_EDGE / 2).map(|edge| root_of(self.neighbors[edge] as usize));
            others
                .filter(|&other| other != root_of(row))
                .for_each(|other| forest.join(root_of(row), other));
        });
        links.iter_mut().for_each(|link| *link = 2 * forest.root(*link as usize / 2) as u32);
        Ok(())
    }
}
