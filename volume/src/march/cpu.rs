//! The twin of `march.cu`.

use cuscratch_alloc::Result;
use cuscratch_kernel::internal::Parts;
use cuscratch_surface::internal::{Step, Stepper, empty_span};
use glam::DVec3;
use rayon::prelude::*;

use super::{Entries, FINEST_STEP, March};
use crate::AnyArray;

/// Some entries in one voxel. Those after the first follow it by the step.
struct Run {
    count: u64,
    row: usize,
    t: f32,
    length: f32,
    span: [f32; 2],
}

impl March<'_> {
    fn for_each_run(&self, ray: usize, mut visit: impl FnMut(Run)) -> Option<()> {
        let aimed = self.rays.aim(self.grids, ray)?;
        let (tree, speed) = (self.grids.tree(aimed.member), aimed.speed);
        let jitter = self.jitter.as_ref().map_or(0.5, |all| all.host()[ray]);
        if !(0.0..=1.0).contains(&jitter)
            || self.step.is_some_and(|step| speed * step < FINEST_STEP)
        {
            return None;
        }
        let (t_min, mut next_sample) = (f64::from(self.rays.range.t_min), 0);
        let look = |voxel| (empty_span(&tree, voxel), tree.find_row(voxel));
        let stepper = Stepper::of_voxels(
            aimed.origin + DVec3::splat(0.5),
            aimed.way,
            tree.member.census.bounds,
            aimed.stretch,
        )?;
        stepper.walk(look, |Step { leg, from, to, .. }, row| {
            let row = row.filter(|_| from < to)?;
            let Some(step) = self.step else {
                let span =
                    [from, to].map(|at| at.mul_add(speed.recip() as f32, (leg / speed) as f32));
                let length = (to - from) * (aimed.length / speed) as f32;
                visit(Run { count: 1, row, t: 0.5 * (span[0] + span[1]), length, span });
                return None;
            };
            // Samples count from the last one before the leg.
            let phase = (leg / speed - t_min) / step - f64::from(jitter);
            let (before, rate) = (phase.floor(), (speed * step).recip() as f32);
            let [first, end] = [from, to]
                .map(|at| before as i64 + at.mul_add(rate, (phase - before) as f32).ceil() as i64);
            let first = first.max(next_sample);
            if first < end {
                let t = (first as f64 + f64::from(jitter)).mul_add(step, t_min) as f32;
                visit(Run {
                    count: (end - first) as u64,
                    row,
                    t,
                    length: (step * aimed.length) as f32,
                    span: [0.0; 2],
                });
                next_sample = end;
            }
            None
        })
    }
}

/// `allocate` turns the counts into starts.
pub(super) fn march(
    march: &March<'_>,
    mut starts: AnyArray<u64>,
    allocate: impl FnOnce(&mut AnyArray<u64>) -> Result<Entries>,
) -> Result<Entries> {
    starts.host_mut()[..march.rays.len()].par_iter_mut().enumerate().for_each(|(ray, count)| {
        march.for_each_run(ray, |run| *count += run.count);
    });
    let mut entries = allocate(&mut starts)?;
    let end = cuscratch_bvh::internal::close_offsets(
        starts.host(),
        entries.rows.len(),
        entries.offsets.host_mut(),
    );
    entries.needed.host_mut()[0] = starts.host()[march.rays.len()] as i64;
    [&mut entries.rays, &mut entries.rows].into_iter().for_each(|of| of.host_mut()[end..].fill(-1));

    let [rays, rows] = [&mut entries.rays, &mut entries.rows].map(|of| Parts::new(of.host_mut()));
    let [t, lengths] = [&mut entries.t, &mut entries.lengths].map(|of| Parts::new(of.host_mut()));
    let (spans, step) = (Parts::new(entries.spans.host_mut()), march.step.map(|step| step as f32));
    entries
        .offsets
        .host()
        .par_windows(2)
        .enumerate()
        .filter(|(_, ends)| ends[0] < ends[1])
        .for_each(|(ray, ends)| {
            let mut next = ends[0] as usize;
            march.for_each_run(ray, |run| {
                let own = next..next + run.count as usize;
                next = own.end;
                // SAFETY: each ray has its own entries, and finds as many as it counted.
                unsafe {
                    rays.take(own.clone()).fill(ray as i64);
                    rows.take(own.clone()).fill(run.row as i64);
                    lengths.take(own.clone()).fill(run.length);
                    t.take(own.clone())
                        .iter_mut()
                        .zip(0u32..)
                        .for_each(|(t, n)| *t = (n as f32).mul_add(step.unwrap_or(0.0), run.t));
                    if step.is_none() {
                        spans.take(own).fill(run.span);
                    }
                }
            });
        });
    Ok(entries)
}
