//! Picks anchors one at a time. Each member is a task.

mod member;

use cuscratch_alloc::{AnyContext, Result};
use member::Member;
use rayon::prelude::*;

use super::{Fields, Job, Method, corners};
use crate::blank;
use crate::lanes::LANES;
use crate::real::squared_distance;
use crate::tree::{Tree, first_slot};

/// Writes the indices, and each point's nearest anchor and its distance.
pub(super) fn pick(cx: &AnyContext, job: &Job<'_>, tree: &Tree, fields: &mut Fields) -> Result<()> {
    let mut claims = blank(cx.scratch(), tree.nodes.len())?;
    let mut ranks = blank(cx.scratch(), tree.nodes.len())?;
    let (mut claims, mut ranks, mut picks) =
        (claims.host_mut(), ranks.host_mut(), fields.indices.host_mut());
    let (mut numbers, mut distances) =
        (fields.nearest_anchor.host_mut(), fields.distances.host_mut());
    let members = job.sizes().zip(job.anchors.ranges()).enumerate();
    let members = Vec::from_iter(members.filter_map(|(member, (len, anchors))| {
        let slots = first_slot(&tree.offsets, member + 1, tree.leaf_points)
            - first_slot(&tree.offsets, member, tree.leaf_points);
        let (claims, ranks) =
            (claims.split_off_mut(..len.div_ceil(LANES))?, ranks.split_off_mut(..slots)?);
        let field = Member::new(tree, job.points, member, claims, ranks);
        let results = (numbers.split_off_mut(..len)?, distances.split_off_mut(..len)?);
        Some((field, picks.split_off_mut(..anchors.len())?, results)).filter(|_| len > 0)
    }));
    members.into_par_iter().for_each(|(mut field, picks, (numbers, distances))| {
        let mut next = start(job, &field);
        for (pick, number) in picks.iter_mut().zip(0..) {
            *pick = next.into();
            next = if job.method == Method::Scan {
                field.add_by_scan(next, number)
            } else {
                field.add(next, number)
            };
        }
        for (index, number, distance) in field.nearest_anchors() {
            (numbers[index], distances[index]) = (number, distance);
        }
    });
    Ok(())
}

fn start(job: &Job<'_>, field: &Member<'_>) -> u32 {
    if let Some(index) = job.start.index_in(field.member) {
        return index as u32;
    }
    let [low, high] = corners(field.rows.clone().map(|row| job.points.point(row)));
    let centre = [0, 1, 2].map(|axis| low[axis] * 0.5 + high[axis] * 0.5);
    let distance = |&index: &u32| squared_distance(field.position(index), centre).to_bits();
    (0..field.rows.len() as u32).min_by_key(distance).unwrap_or(0)
}
