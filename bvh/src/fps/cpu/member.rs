//! Each point's distance to the anchors so far.

use std::ops::Range;

use bytemuck::{Pod, Zeroable, cast};
use cuscratch_kernel::internal::fetch_run;
use rayon::prelude::*;
use wide::{f32x8, i32x8};

use crate::lanes::LANES;
use crate::members::Cloud;
use crate::queries::cpu::least_in;
use crate::real::squared_length;
use crate::tree::{Node, Packed, Tree, first_slot};

/// The distance of an anchor.
const PICKED: f32 = -1.0;
/// The rank of a subtree that no anchor has visited.
const UNKNOWN: i64 = i64::MAX;
/// A subtree with no more leaves is faster to scan than to walk.
const MOST_TO_SCAN: usize = 16;

/// A leaf's points, with the nearest anchor of each so far. Spare lanes count as picked.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Claims {
    position: [f32x8; 3],
    index: i32x8,
    distance: f32x8,
    number: i32x8,
}

impl Claims {
    fn new(points: &[Packed]) -> Self {
        let mut claims = Self { index: i32::MAX.into(), distance: PICKED.into(), ..Self::zeroed() };
        for (lane, point) in points.iter().enumerate() {
            (0..3)
                .for_each(|axis| claims.position[axis].as_mut_array()[lane] = point.position[axis]);
            claims.index.as_mut_array()[lane] = point.index as i32;
            claims.distance.as_mut_array()[lane] = f32::INFINITY;
        }
        claims
    }

    #[inline]
    fn lower(&mut self, anchor: Packed, number: i32) {
        let apart = |axis: usize| self.position[axis] - anchor.position[axis];
        let is_anchor: f32x8 = cast(self.index.simd_eq(anchor.index as i32));
        let distance =
            is_anchor.select(PICKED.into(), squared_length([apart(0), apart(1), apart(2)]));
        let is_nearer = distance.simd_lt(self.distance);
        self.distance = is_nearer.select(distance, self.distance);
        self.number = cast::<_, i32x8>(is_nearer).select(number.into(), self.number);
    }
}

/// The next anchor is the point with the highest rank.
fn rank(distance: f32, index: u32) -> i64 {
    i64::from(distance.to_bits()) << 32 | i64::from(!index)
}

/// One member.
pub(super) struct Member<'a> {
    root: u32,
    /// The member's own, and the number of their first.
    nodes: &'a [Node<f32>],
    first_node: usize,
    cloud: &'a Cloud<'a>,
    pub(super) member: usize,
    pub(super) rows: Range<usize>,
    /// One for each leaf.
    claims: &'a mut [Claims],
    /// For each node, the highest rank under each child.
    ranks: &'a mut [[i64; 2]],
}

impl<'a> Member<'a> {
    pub(super) fn new(
        tree: &'a Tree,
        cloud: &'a Cloud<'a>,
        member: usize,
        claims: &'a mut [Claims],
        ranks: &'a mut [[i64; 2]],
    ) -> Self {
        debug_assert_eq!(tree.leaf_points, LANES);
        ranks.fill([UNKNOWN; 2]);
        let rows = tree.offsets.as_slice()[member]..tree.offsets.as_slice()[member + 1];
        let leaves = claims.par_iter_mut().zip(tree.packed.host()[rows.clone()].par_chunks(LANES));
        leaves.for_each(|(claims, points)| *claims = Claims::new(points));
        let (root, first_node) =
            (tree.roots.host()[member].link, first_slot(&tree.offsets, member, tree.leaf_points));
        let nodes = &tree.nodes.host()[first_node..];
        Self { root, nodes, first_node, cloud, member, rows, claims, ranks }
    }

    pub(super) fn position(&self, index: u32) -> [f32; 3] {
        self.cloud.point(self.rows.start + index as usize)
    }

    /// Makes a point the anchor of that number, and returns the farthest of the others.
    pub(super) fn add(&mut self, index: u32, number: i32) -> u32 {
        let anchor = Packed { position: self.position(index), index };
        !(self.lower_subtree(self.root, 0..self.claims.len(), anchor, number) as u32)
    }

    /// As [`Self::add`], without the tree.
    pub(super) fn add_by_scan(&mut self, index: u32, number: i32) -> u32 {
        let anchor = Packed { position: self.position(index), index };
        !(self.lower_leaves(0..self.claims.len(), anchor, number) as u32)
    }

    /// Each point's index, the number of its nearest anchor, and the distance to that.
    pub(super) fn nearest_anchors(&self) -> impl Iterator<Item = (usize, i32, f32)> {
        let lanes =
            self.claims.iter().flat_map(|claims| (0..LANES).map(move |lane| (claims, lane)));
        lanes.take(self.rows.len()).map(|(Claims { index, distance, number, .. }, lane)| {
            (
                index.as_array()[lane] as usize,
                number.as_array()[lane],
                distance.as_array()[lane].max(0.0),
            )
        })
    }

    /// Returns the highest rank among them.
    fn lower_leaves(&mut self, leaves: Range<usize>, anchor: Packed, number: i32) -> i64 {
        let (leaves, mut most) = (&mut self.claims[leaves], f32x8::splat(PICKED));
        for claims in &mut *leaves {
            claims.lower(anchor, number);
            most = most.fast_max(claims.distance);
        }
        let most = most.to_array().into_iter().fold(PICKED, |a, b| if a > b { a } else { b });
        let first = leaves.iter().fold(i32x8::splat(i32::MAX), |first, claims| {
            cast::<_, i32x8>(claims.distance.simd_eq(most)).select(first.min(claims.index), first)
        });
        rank(most, first.reduce_min() as u32)
    }

    fn lower_subtree(
        &mut self,
        link: u32,
        leaves: Range<usize>,
        anchor: Packed,
        number: i32,
    ) -> i64 {
        if leaves.len() <= MOST_TO_SCAN {
            fetch_run(&self.claims[leaves.clone()]);
            return self.lower_leaves(leaves, anchor, number);
        }
        // On the host, a node follows the last leaf of its first child, and all but one leaf is full.
        let node = link as usize - self.first_node;
        let middle = node + 1;
        let halves = [leaves.start..middle, middle..leaves.end];
        for (side, (child, leaves)) in self.nodes[node].iter().zip(halves).enumerate() {
            let highest = self.ranks[node][side];
            let is_near = least_in(child, anchor.position) < f32::from_bits((highest >> 32) as u32);
            if is_near || highest == UNKNOWN || !(highest as u32) == anchor.index {
                self.ranks[node][side] = self.lower_subtree(child.link, leaves, anchor, number);
            }
        }
        self.ranks[node][0].max(self.ranks[node][1])
    }
}
