//! Splits each member in two along its longest axis, again and again.

use rayon::prelude::*;

use crate::members::Cloud;
use crate::real::Coordinate;
use crate::tree::{COUNT_BITS, Child, LEAF, Node, Packed, Tree, first_slot, narrow};

/// Below this many points, a subtree is not worth another task.
const POINTS_PER_TASK: usize = 4096;

pub(super) fn fill<T: Coordinate>(tree: &mut Tree<T>, points: &Cloud<'_, T>) {
    let (period, width, leaf_points) = (tree.period, tree.dimensions, tree.leaf_points);
    let point =
        |row| period.shortest().map_or(points.point(row), |_| period.wrap(points.point(row)));
    let copies = tree.coordinates.host_mut().par_chunks_mut(width).enumerate();
    copies.for_each(|(row, copy)| copy.copy_from_slice(&point(row)[..width]));
    let (mut packed, mut nodes, offsets) =
        (tree.packed.host_mut(), tree.nodes.host_mut(), &tree.offsets);
    let members = Vec::from_iter(offsets.ranges().enumerate().filter_map(|(member, rows)| {
        let slots =
            first_slot(offsets, member, leaf_points)..first_slot(offsets, member + 1, leaf_points);
        Some((
            packed.split_off_mut(..rows.len())?,
            rows.start,
            nodes.split_off_mut(..slots.len())?,
            slots.start,
        ))
    }));
    members.into_par_iter().zip(tree.roots.host_mut()).for_each(
        |((packed, first_row, nodes, first_node), root)| {
            for (index, packed) in packed.iter_mut().enumerate() {
                *packed =
                    Packed { position: point(first_row + index), index: (index as u32).into() };
            }
            root.link = subtree(packed, first_row, nodes, first_node, leaf_points).link;
        },
    );
}

fn subtree<T: Coordinate>(
    points: &mut [Packed<T>],
    first_point: usize,
    nodes: &mut [Node<T>],
    first_node: usize,
    leaf_points: usize,
) -> Child<T> {
    let (mut min, mut max) = ([T::infinity(); 3], [T::neg_infinity(); 3]);
    for point in &*points {
        for (axis, &at) in point.position.iter().enumerate() {
            // `min` and `max` would also look for NaN, which these pass over anyway.
            min[axis] = if at < min[axis] { at } else { min[axis] };
            max[axis] = if at > max[axis] { at } else { max[axis] };
        }
    }
    let child =
        |link: u32, least: u32| Child { min, link: link.into(), max, least_index: least.into() };
    if points.len() <= leaf_points {
        let least = points.iter().map(|point| narrow(point.index)).min().unwrap_or(u32::MAX);
        return child(LEAF | (first_point as u32) << COUNT_BITS | points.len() as u32, least);
    }

    let extent = |axis: usize| max[axis] - min[axis];
    let axis = (0..3).fold(0, |best, axis| if extent(axis) > extent(best) { axis } else { best });
    let (left_leaves, parallel) =
        (points.len().div_ceil(leaf_points) / 2, points.len() > POINTS_PER_TASK);
    let middle = left_leaves * leaf_points;
    points.select_nth_unstable_by_key(middle, |point| {
        point.position[axis].ranked(narrow(point.index))
    });

    // A node stands between the nodes of its two subtrees.
    let ((left, right), (left_nodes, right_nodes)) =
        (points.split_at_mut(middle), nodes.split_at_mut(left_leaves));
    let mut left = || subtree(left, first_point, left_nodes, first_node, leaf_points);
    let mut right =
        || subtree(right, first_point + middle, right_nodes, first_node + left_leaves, leaf_points);
    let children = if parallel { rayon::join(left, right) } else { (left(), right()) };
    nodes[left_leaves - 1] = children.into();
    let least = narrow(children.0.least_index).min(narrow(children.1.least_index));
    child((first_node + left_leaves - 1) as u32, least)
}
