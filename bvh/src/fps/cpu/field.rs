//! Each point's distance to the anchors so far.

use std::hint::select_unpredictable;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use crate::members::Cloud;
use crate::queries::cpu::least_in;
use crate::real::squared_distance;
use crate::tree::{Node, Packed, Tree, first_slot};

/// The distance of an anchor.
const PICKED: f32 = -1.0;
/// The rank of a subtree that no anchor has visited.
const UNKNOWN: i64 = i64::MAX;
/// A subtree with no more points is faster to scan than to walk.
const MOST_TO_SCAN: usize = 32;

/// A point's nearest anchor so far.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Claim {
    distance: f32,
    number: i32,
}

/// The next anchor is the point with the highest rank.
fn rank(distance: f32, index: u32) -> i64 {
    i64::from(distance.to_bits()) << 32 | i64::from(!index)
}

/// One member.
pub(super) struct Field<'a> {
    root: u32,
    /// The member's own, and the number of their first.
    nodes: &'a [Node<f32>],
    first_node: usize,
    cloud: &'a Cloud<'a>,
    pub(super) member: usize,
    pub(super) rows: Range<usize>,
    /// In the tree's order, as the claims are.
    points: &'a [Packed],
    claims: &'a mut [Claim],
    leaf_points: usize,
    /// For each node, the highest rank under each child.
    ranks: &'a mut [[i64; 2]],
}

impl<'a> Field<'a> {
    pub(super) fn new(
        tree: &'a Tree,
        cloud: &'a Cloud<'a>,
        member: usize,
        claims: &'a mut [Claim],
        ranks: &'a mut [[i64; 2]],
    ) -> Self {
        claims.fill(Claim { distance: f32::INFINITY, number: 0 });
        ranks.fill([UNKNOWN; 2]);
        let rows = tree.offsets.as_slice()[member]..tree.offsets.as_slice()[member + 1];
        let points = &tree.packed.host()[rows.clone()];
        let (root, first_node) =
            (tree.roots.host()[member].link, first_slot(&tree.offsets, member, tree.leaf_points));
        let nodes = &tree.nodes.host()[first_node..];
        Self {
            root,
            nodes,
            first_node,
            cloud,
            member,
            rows,
            points,
            claims,
            leaf_points: tree.leaf_points,
            ranks,
        }
    }

    pub(super) fn position(&self, index: u32) -> [f32; 3] {
        self.cloud.point(self.rows.start + index as usize)
    }

    /// Makes a point the anchor of that number, and returns the farthest of the others.
    pub(super) fn add(&mut self, index: u32, number: i32) -> u32 {
        let anchor = Packed { position: self.position(index), index };
        !(self.lower_subtree(self.root, 0..self.points.len(), anchor, number) as u32)
    }

    /// As [`Self::add`], without the tree.
    pub(super) fn add_by_scan(&mut self, index: u32, number: i32) -> u32 {
        let anchor = Packed { position: self.position(index), index };
        !(self.lower_points(0..self.points.len(), anchor, number) as u32)
    }

    /// Each point's index, the number of its nearest anchor, and the distance to that.
    pub(super) fn nearest_anchors(&self) -> impl Iterator<Item = (usize, i32, f32)> {
        let pairs = self.points.iter().zip(&*self.claims);
        pairs.map(|(point, claim)| (point.index as usize, claim.number, claim.distance.max(0.0)))
    }

    fn lower_points(&mut self, places: Range<usize>, anchor: Packed, number: i32) -> i64 {
        let points = self.points[places.clone()].iter().zip(&mut self.claims[places]);
        let ranks = points.map(|(point, claim)| {
            let distance = match point.index == anchor.index {
                true => PICKED,
                false => squared_distance(point.position, anchor.position),
            };
            *claim =
                select_unpredictable(distance < claim.distance, Claim { distance, number }, *claim);
            rank(claim.distance, point.index)
        });
        ranks.max().unwrap_or(i64::MIN)
    }

    fn lower_subtree(
        &mut self,
        link: u32,
        places: Range<usize>,
        anchor: Packed,
        number: i32,
    ) -> i64 {
        if places.len() <= MOST_TO_SCAN {
            return self.lower_points(places, anchor, number);
        }
        // On the host, a node follows the last leaf of its first child, and all but one leaf is full.
        let node = link as usize - self.first_node;
        let middle = (node + 1) * self.leaf_points;
        let halves = [places.start..middle, middle..places.end];
        for (side, (child, places)) in self.nodes[node].iter().zip(halves).enumerate() {
            let highest = self.ranks[node][side];
            let is_near = least_in(child, anchor.position) < f32::from_bits((highest >> 32) as u32);
            if is_near || highest == UNKNOWN || !(highest as u32) == anchor.index {
                self.ranks[node][side] = self.lower_subtree(child.link, places, anchor, number);
            }
        }
        self.ranks[node][0].max(self.ranks[node][1])
    }
}
