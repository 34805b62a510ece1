//! The twin of `fuse.cu`.

use std::ptr;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;

use cuscratch_alloc::{AnyContext, Result};
use cuscratch_kernel::internal::scrambled;
use cuscratch_topology::internal::tree::{LEAF_LOG2, child_at, slot_of};
use glam::{IVec3, Vec3};
use rayon::prelude::*;

use super::sight::{Reading, Sight};
use super::{FARTHEST, MOST_PROBES, Round, Steps, TERM_BITS, Tally};
use crate::map::store::{
    DISTANCES, Entry, FEATURES, LEAF_VOXELS, NO_KEY, Store, WEIGHTS, find, key_of, leaf_of,
    member_of, probe,
};

/// The readings that one task marks for, and the keys that it remembers so as not to repeat them.
const READINGS_OF_TASK: usize = 4096;
const RECENT_KEYS: usize = 1024;

pub(super) struct Cpu {
    /// For each member and channel: the greatest magnitude.
    greatest: Vec<Vec<f32>>,
}

/// What one task has found.
struct Marks {
    keys: Vec<u64>,
    farthest: f32,
    bad_row: Option<usize>,
    greatest: Vec<f32>,
}

impl Round<'_> {
    fn reading(&self, sight: &Sight, row: usize) -> Option<Reading> {
        match self.sensors.is_scanner() {
            true => sight.of_point(Vec3::from_slice(&self.values.host()[3 * row..]), self.limit),
            false => sight.of_pixel(
                (row - sight.first as usize) as u32,
                self.values.host()[row],
                self.limit,
            ),
        }
    }

    fn features_of(&self, row: usize) -> &[f32] {
        self.features
            .map_or(&[], |all| &all.host()[row * self.options.channels..][..self.options.channels])
    }

    fn key(&self, member: usize, leaf: IVec3) -> u64 {
        key_of(member, (IVec3::from(self.sights[member].anchor) + leaf).into())
    }

    fn marks_of(&self, store: &Store, member: usize, rows: Vec<usize>) -> Marks {
        let (sight, truncation, mut recent) =
            (&self.sights[member], self.options.truncation, [NO_KEY; RECENT_KEYS]);
        let mut marks = Marks {
            keys: Vec::new(),
            farthest: 0.0,
            bad_row: None,
            greatest: vec![0.0; self.options.channels],
        };
        let mut keep = |key: u64| {
            if key != std::mem::replace(&mut recent[scrambled(key) as usize % RECENT_KEYS], key) {
                marks.keys.push(key);
            }
        };
        for (row, Reading { place, distance }) in
            rows.into_iter().filter_map(|row| Some((row, self.reading(sight, row)?)))
        {
            marks.farthest = marks.farthest.max(distance);
            for (greatest, feature) in marks.greatest.iter_mut().zip(self.features_of(row)) {
                *greatest = greatest.max(feature.abs());
                marks.bad_row = marks.bad_row.or((!feature.is_finite()).then_some(row));
            }
            if distance > FARTHEST {
                continue;
            }
            sight
                .leaves_near(place, truncation, self.leaves_across())
                .for_each(|leaf| keep(self.key(member, leaf)));
            if self.sensors.is_scanner() && store.leaves() > 0 {
                let look = |leaf| {
                    keep(
                        find(store.table.host(), self.key(member, leaf))
                            .filter(|entry| entry.is_seen())?
                            .key,
                    );
                    None::<()>
                };
                sight.walk(place, truncation + 1.0, look, |_, _, _| {});
            }
        }
        marks
    }

    /// Takes readings into each listed leaf. `take(turn, member, leaf, offset)` gives a voxel's count, and their mean for a plane.
    fn update_leaves<Given: Fn(usize) -> f32>(
        &self,
        store: &mut Store,
        listed: u32,
        take: impl Fn(usize, usize, IVec3, usize) -> Option<(f32, Given)> + Sync,
    ) {
        let (table, slabs) = store.split();
        let has_changed = |&turn: &usize| {
            let entry = &table[table[turn].listed as usize];
            // SAFETY: each leaf is listed once.
            let (values, member) = (unsafe { slabs.take(entry.slot) }, member_of(entry.key));
            let (leaf, mut has_changed) =
                (IVec3::from(leaf_of(entry.key)) - IVec3::from(self.sights[member].anchor), false);
            for offset in 0..LEAF_VOXELS {
                // The host's slabs start as zeros.
                let Some((count, given)) = take(turn, member, leaf, offset) else { continue };
                let total = values[WEIGHTS * LEAF_VOXELS + offset] + count;
                for (plane, value) in values[offset..].iter_mut().step_by(LEAF_VOXELS).enumerate() {
                    let now = match plane {
                        WEIGHTS => total.min(self.options.max_weight),
                        _ => *value + (given(plane) * (count / total) - *value * (count / total)),
                    };
                    has_changed |= now != std::mem::replace(value, now);
                }
            }
            has_changed
        };
        for turn in Vec::from_par_iter((0..listed as usize).into_par_iter().filter(has_changed)) {
            table[table[turn].listed as usize].changed = self.version;
        }
    }
}

fn list(table: &mut [Entry], at: usize, stamp: u32, tally: &mut Tally) {
    if table[at].stamp != stamp {
        (table[at].stamp, table[at].turn) = (stamp, tally.listed);
        table[tally.listed as usize].listed = at as u32;
        tally.listed += 1;
    }
}

/// What a term of 1 stands for, where none is greater than this.
fn unit_for(greatest: f32) -> f64 {
    2f64.powi((greatest.to_bits() >> 23) as i32 - 126 - TERM_BITS)
}

impl Steps for Cpu {
    fn mark(_: &AnyContext, round: &Round<'_>, store: &mut Store) -> Result<(Self, Tally)> {
        let (mut tally, mut greatest) =
            (Tally::default(), vec![vec![0f32; round.options.channels]; round.sights.len()]);
        let of_member = |(member, sight): (usize, &Sight)| {
            let tasks = (sight.first as usize..sight.first as usize + sight.len as usize)
                .into_par_iter()
                .chunks(READINGS_OF_TASK);
            Vec::from_par_iter(tasks.map(|rows| (member, round.marks_of(store, member, rows))))
        };
        let all = Vec::from_par_iter(round.sights.par_iter().enumerate().flat_map_iter(of_member));
        let (leaves, stamp, table) = (store.leaves() as u32, store.stamp(), store.table.host_mut());
        for (member, marks) in all {
            tally.farthest = tally.farthest.max(marks.farthest.to_bits());
            tally.not_bad_row = tally.not_bad_row.max(marks.bad_row.map_or(0, |row| !(row as u64)));
            greatest[member]
                .iter_mut()
                .zip(marks.greatest)
                .for_each(|(all, own)| *all = all.max(own));
            for key in marks.keys {
                let Some(at) =
                    (tally.is_full == 0).then(|| probe(table, key, MOST_PROBES)).flatten()
                else {
                    tally.is_full = 1;
                    break;
                };
                if table[at].key == NO_KEY {
                    (table[at].key, table[at].slot) = (key, leaves + tally.added);
                    tally.added += 1;
                }
                list(table, at, stamp, &mut tally);
            }
        }
        Ok((Self { greatest }, tally))
    }

    fn update(
        self,
        cx: &AnyContext,
        round: &Round<'_>,
        store: &mut Store,
        mut tally: Tally,
    ) -> Result<()> {
        if round.sensors.is_scanner() {
            return self.update_by_rays(cx, round, store, tally.listed);
        }
        list_view(round, store, &mut tally);
        round.update_leaves(store, tally.listed, |_, member, leaf, offset| {
            let sight = &round.sights[member];
            let (pixel, z) = sight.project(child_at(leaf.into(), offset, LEAF_LOG2).into())?;
            let (row, truncation) =
                (sight.first as usize + pixel, round.options.truncation * sight.voxel_size);
            let depth = round.values.host()[row];
            let given = move |plane| {
                if plane == DISTANCES {
                    (depth - z).min(truncation)
                } else {
                    round.features_of(row)[plane - FEATURES]
                }
            };
            (depth > 0.0 && depth <= round.limit && depth - z > -truncation).then_some((1.0, given))
        });
        Ok(())
    }
}

fn list_view(round: &Round<'_>, store: &mut Store, tally: &mut Tally) {
    let (reach, stamp, table) = (round.reach(*tally), store.stamp(), store.table.host());
    let is_in_view = |&at: &usize| {
        let sight = &round.sights[member_of(table[at].key)];
        table[at].is_seen()
            && sight.may_see(IVec3::from(leaf_of(table[at].key)) - IVec3::from(sight.anchor), reach)
    };
    let in_view: Vec<usize> = match round.view_box(store, reach) {
        None => (0..table.len()).into_par_iter().filter(is_in_view).collect(),
        Some(sides) => {
            let each = sides.iter().product::<u32>() as usize;
            let entry_of = |at: usize| {
                let leaf = round.sights[at / each].leaf_of_box((at % each) as u32, sides, reach);
                probe(table, round.key(at / each, leaf), table.len())
            };
            (0..round.sights.len() * each)
                .into_par_iter()
                .filter_map(entry_of)
                .filter(is_in_view)
                .collect()
        }
    };
    in_view.into_iter().for_each(|at| list(store.table.host_mut(), at, stamp, tally));
}

impl Cpu {
    fn update_by_rays(
        &self,
        cx: &AnyContext,
        round: &Round<'_>,
        store: &mut Store,
        listed: u32,
    ) -> Result<()> {
        let (leaf_len, stamp, truncation) =
            (store.leaf_len(), store.stamp(), round.options.truncation);
        let unit_of = |member: usize, plane| {
            unit_for(if plane == DISTANCES {
                truncation
            } else {
                self.greatest[member][plane - FEATURES]
            })
        };
        let mut sums = cx.scratch().zeros::<i64>(listed as usize * leaf_len)?;
        // SAFETY: the two types have one layout on the hosts that CUDA has, and the borrow is exclusive.
        let shared = unsafe { &*(ptr::from_mut(sums.host_mut()) as *const [AtomicI64]) };
        let table = store.table.host();
        round.sights.par_iter().enumerate().for_each(|(member, sight)| {
            let units = Vec::from_iter(
                (DISTANCES..leaf_len / LEAF_VOXELS).map(|plane| unit_of(member, plane)),
            );
            (sight.first as usize..sight.first as usize + sight.len as usize)
                .into_par_iter()
                .for_each(|row| {
                    let Some(Reading { place, .. }) = round.reading(sight, row) else { return };
                    let look = |leaf| {
                        Some(
                            find(table, round.key(member, leaf))
                                .filter(|entry| entry.stamp == stamp)?
                                .turn as usize,
                        )
                    };
                    sight.walk(place, truncation + 1.0, look, |turn, voxel, distance| {
                        if distance > -truncation {
                            let values = [distance.min(truncation)]
                                .into_iter()
                                .chain(round.features_of(row).iter().copied());
                            let terms = [1].into_iter().chain(
                                values
                                    .zip(&units)
                                    .map(|(value, unit)| (f64::from(value) / unit) as i64),
                            );
                            let own = shared[turn * leaf_len + slot_of(voxel.into(), LEAF_LOG2)..]
                                .iter()
                                .step_by(LEAF_VOXELS);
                            terms.zip(own).for_each(|(term, sum)| _ = sum.fetch_add(term, Relaxed));
                        }
                    });
                });
        });
        let sums = sums.host();
        round.update_leaves(store, listed, |turn, member, _, offset| {
            let sum_of = move |plane: usize| sums[turn * leaf_len + plane * LEAF_VOXELS + offset];
            let given = move |plane| {
                let mean =
                    (sum_of(plane) as f64 / sum_of(WEIGHTS) as f64 * unit_of(member, plane)) as f32;
                if plane == DISTANCES { mean * round.sights[member].voxel_size } else { mean }
            };
            (sum_of(WEIGHTS) > 0).then_some((sum_of(WEIGHTS) as f32, given))
        });
        Ok(())
    }
}
