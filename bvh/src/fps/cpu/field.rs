//! Each point's distance to the anchors so far.

use std::ops::Range;

use crate::fps::squared_distance;
use crate::samples::Cloud;
use crate::tree::{COUNT_BITS, LEAF, Packed, Tree, first_slot};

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
    tree: &'a Tree,
    cloud: &'a Cloud<'a>,
    sample: usize,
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
        Self { tree, cloud, sample, rows, points, distances, ranks }
    }

    pub(super) fn position(&self, index: u32) -> [f32; 3] {
        self.cloud.point(self.rows.start + index as usize)
    }

    /// Makes a point an anchor, and returns the farthest of the others.
    pub(super) fn add(&mut self, index: u32) -> u32 {
        let root = self.tree.roots.host()[self.sample].link;
        !(self.lower_subtree(root, Packed { position: self.position(index), index }) as u32)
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
            let first = ((link & !LEAF) >> COUNT_BITS) as usize - self.rows.start;
            return self.lower_points(first..first + (link % (1 << COUNT_BITS)) as usize, anchor);
        }
        let node = link as usize - first_slot(&self.tree.offsets, self.sample);
        for (side, child) in self.tree.nodes.host()[link as usize].iter().enumerate() {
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
