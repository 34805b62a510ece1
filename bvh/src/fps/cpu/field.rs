//! Each point's distance to the anchors so far.

use std::ops::Range;

use crate::fps::squared_distance;
use crate::samples::Cloud;
use crate::tree::{LEAF, Node, Packed, Tree, first_slot, places_of};

/// The distance of an anchor.
pub(super) const PICKED: f32 = -1.0;
/// The rank of a subtree that no anchor has visited.
const UNKNOWN: i64 = i64::MAX;

/// The next anchor is the point with the highest rank.
fn rank(distance: f32, index: u32) -> i64 {
    i64::from(distance.to_bits()) << 32 | i64::from(!index)
}

/// One sample.
pub(super) struct Field<'a> {
    root: u32,
    /// The sample's own, and the number of their first.
    nodes: &'a [Node<f32>],
    first_node: usize,
    cloud: &'a Cloud<'a>,
    pub(super) sample: usize,
    pub(super) rows: Range<usize>,
    /// In the tree's order, as the distances are.
    pub(super) points: &'a [Packed],
    pub(super) distances: &'a mut [f32],
    /// For each node, the highest rank under each child.
    ranks: &'a mut [[i64; 2]],
}

impl<'a> Field<'a> {
    pub(super) fn new(
        tree: &'a Tree,
        cloud: &'a Cloud<'a>,
        sample: usize,
        distances: &'a mut [f32],
        ranks: &'a mut [[i64; 2]],
    ) -> Self {
        distances.fill(f32::INFINITY);
        ranks.fill([UNKNOWN; 2]);
        let rows = tree.offsets.as_slice()[sample]..tree.offsets.as_slice()[sample + 1];
        let points = &tree.packed.host()[rows.clone()];
        let (root, first_node) =
            (tree.roots.host()[sample].link, first_slot(&tree.offsets, sample, tree.leaf_points));
        let nodes = &tree.nodes.host()[first_node..];
        Self { root, nodes, first_node, cloud, sample, rows, points, distances, ranks }
    }

    pub(super) fn position(&self, index: u32) -> [f32; 3] {
        self.cloud.point(self.rows.start + index as usize)
    }

    /// Makes a point an anchor, and returns the farthest of the others.
    pub(super) fn add(&mut self, index: u32) -> u32 {
        !(self.lower_subtree(self.root, Packed { position: self.position(index), index }) as u32)
    }

    /// As [`Self::add`], without the tree.
    pub(super) fn add_by_scan(&mut self, index: u32) -> u32 {
        let anchor = Packed { position: self.position(index), index };
        !(self.lower_points(0..self.points.len(), anchor) as u32)
    }

    fn lower_points(&mut self, places: Range<usize>, anchor: Packed) -> i64 {
        let points = self.points[places.clone()].iter().zip(&mut self.distances[places]);
        let ranks = points.map(|(point, distance)| {
            *distance = match point.index == anchor.index {
                true => PICKED,
                false => distance.min(squared_distance(point.position, anchor.position)),
            };
            rank(*distance, point.index)
        });
        ranks.max().unwrap_or(i64::MIN)
    }

    fn lower_subtree(&mut self, link: u32, anchor: Packed) -> i64 {
        if link & LEAF != 0 {
            let (places, first) = (places_of(link), self.rows.start);
            return self.lower_points(places.start - first..places.end - first, anchor);
        }
        let node = link as usize - self.first_node;
        for (side, child) in self.nodes[node].iter().enumerate() {
            let highest = self.ranks[node][side];
            let nearest = [0, 1, 2].map(|i| anchor.position[i].max(child.min[i]).min(child.max[i]));
            let is_near =
                squared_distance(nearest, anchor.position) < f32::from_bits((highest >> 32) as u32);
            if is_near || highest == UNKNOWN || !(highest as u32) == anchor.index {
                self.ranks[node][side] = self.lower_subtree(child.link, anchor);
            }
        }
        self.ranks[node][0].max(self.ranks[node][1])
    }
}
