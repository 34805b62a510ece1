//! Picks anchors one at a time. Each sample is a task.

mod field;
mod pool;

use cuscratch_alloc::{AnyContext, Result};
use field::Field;
use rayon::prelude::*;

use super::{FpsMode, Job, Start, corners, squared_distance};
use crate::blank;
use crate::tree::{Tree, first_slot};

pub(super) fn pick(
    cx: &AnyContext,
    job: &Job<'_>,
    tree: &Tree,
    mut picks: &mut [i64],
) -> Result<()> {
    let mut distances = blank(cx.scratch(), job.points.len())?;
    let mut ranks = blank(cx.scratch(), tree.nodes.len())?;
    let (mut distances, mut ranks) = (distances.host_mut(), ranks.host_mut());
    let samples = job.sizes().zip(job.anchors.ranges()).enumerate();
    let samples = Vec::from_iter(samples.filter_map(|(sample, (len, anchors))| {
        let slots = first_slot(&tree.offsets, sample + 1, tree.leaf_points)
            - first_slot(&tree.offsets, sample, tree.leaf_points);
        let (distances, ranks) = (distances.split_off_mut(..len)?, ranks.split_off_mut(..slots)?);
        let field = Field::new(tree, job.points, sample, distances, ranks);
        Some((field, picks.split_off_mut(..anchors.len())?)).filter(|_| len > 0)
    }));
    samples.into_par_iter().for_each(|(mut field, picks)| {
        let mut next = start(job, &field);
        if let FpsMode::ApproxBucketed(settings) = job.mode {
            return pool::pick(&mut field, settings, next, picks);
        }
        for pick in picks {
            *pick = next.into();
            next = match job.mode {
                FpsMode::ExactFullScan => field.add_by_scan(next),
                _ => field.add(next),
            };
        }
    });
    Ok(())
}

fn start(job: &Job<'_>, field: &Field<'_>) -> u32 {
    if let Start::Index(index) = job.start {
        return job.starts.get(field.sample).map_or(index, |&start| start) as u32;
    }
    let [low, high] = corners(job.points, field.rows.clone());
    let centre = [0, 1, 2].map(|axis| low[axis] * 0.5 + high[axis] * 0.5);
    let distance = |&index: &u32| squared_distance(field.position(index), centre).to_bits();
    (0..field.rows.len() as u32).min_by_key(distance).unwrap_or(0)
}
