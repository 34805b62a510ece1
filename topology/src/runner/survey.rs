//! What an ordinary call of a model shows, and the capacities that follow from it.

use std::collections::HashSet;
use std::mem;
use std::sync::Arc;

use cuscratch_alloc::{AnyBuffer, AnyPool, Device, Limited, LimitedPool, Result};
use parking_lot::Mutex;

use super::Role;
use crate::Capacity;
use crate::tree::Counts;

/// Few rows and nodes vary by more than a share of themselves, and cost little. Each is added to the headroom.
const SPARE: Counts = Counts { voxels: 64, leaves: 64, lowers: 8, uppers: 0 };
const FEW_ROWS: usize = 64;
const OVER_THE_CEILING: &str =
    "the runner may take no more; raise `with_max_bytes`, or give it fewer rows";

/// What users may set on either kind of runner.
#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// In percent.
    pub headroom: u32,
    /// The ceiling on memory.
    pub max_bytes: Option<usize>,
    /// For tests: pad on the host too, and call the model again in place of each replay.
    pub rehearses: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self { headroom: 25, max_bytes: None, rehearses: false }
    }
}

impl Settings {
    /// Whether a model on this device is to be called, and no more. A runner within another is part of that.
    pub fn only_calls(&self, device: Device) -> bool {
        (device == Device::Cpu && !self.rehearses) || Role::current().is_some()
    }

    /// `pool`, held to the ceiling.
    pub fn limit(&self, pool: AnyPool) -> AnyPool {
        self.max_bytes.map_or(pool.clone(), |bytes| {
            AnyPool::new::<Limited<AnyBuffer>>(LimitedPool::ceiling(pool, bytes, OVER_THE_CEILING))
        })
    }

    /// Fails if so many bytes pass the ceiling.
    pub fn admit(&self, bytes: usize) -> Result<()> {
        match self.max_bytes.filter(|&limit| bytes > limit) {
            Some(limit) => {
                Err(cuscratch_alloc::Error::too_large(bytes as u64, limit as u64, OVER_THE_CEILING))
            }
            None => Ok(()),
        }
    }
}

/// Whether another input may have the first one's `rows` only by chance, as a matrix has beside a sweep of four points.
/// Such a call does not show which are to be padded.
pub fn is_coincidence(rows: usize, mut others: impl Iterator<Item = usize>) -> bool {
    rows <= FEW_ROWS && others.any(|other| other == rows)
}

fn is_prime(number: u64) -> bool {
    (2..=number.isqrt()).all(|divisor| !number.is_multiple_of(divisor))
}

/// What has a number of rows that changes from call to call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Subject {
    Input,
    /// By the order in which they are made.
    Grid(usize),
}

/// The size of the input, which has only rows, or of a batch of grids.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Need {
    pub(super) now: Counts,
    /// In this survey and all before it.
    pub(super) most: Counts,
    pub(super) room: Counts,
    /// Whether it has always had a voxel for each row of the input, so that the two can share arrays.
    pub(super) follows_input: bool,
}

impl Need {
    pub(super) fn of(now: Counts, follows_input: bool) -> Self {
        Self { now, most: now, room: now, follows_input }
    }

    fn cover(&mut self, earlier: &Self) {
        self.most = self.most.max(earlier.most);
        self.follows_input &= earlier.follows_input;
    }

    /// Whether the length of an array could not tell which of the two it belongs to.
    fn resembles(&self, other: &Self) -> bool {
        let cross = |a: &Self, b: &Self| u128::from(a.now.voxels) * u128::from(b.room.voxels);
        self.room.voxels == other.room.voxels
            || (self.now.voxels > 0 && cross(self, other) == cross(other, self))
    }
}

/// The course of one ordinary call.
#[derive(Debug, Default)]
pub struct Survey {
    pub(super) input: Need,
    pub(super) grids: Vec<Need>,
    /// Those of the grids.
    pub(super) ids: HashSet<u64>,
    /// To what the model has asked about them, in order.
    pub(super) answers: Vec<bool>,
    /// The lengths of its arrays of points, and of its tensors. No capacity divides one, so that none is taken for padded.
    pub(super) lengths: HashSet<usize>,
    /// The addresses that it has packed weights from.
    pub(super) sources: HashSet<u64>,
    /// Whether no earlier one has raised its sizes, so that a plan picks the kernels that it did.
    pub is_first: bool,
}

/// How the length of a result, or of one of its axes, follows the input.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Extent {
    /// `None` if it does not.
    pub(super) subject: Option<Subject>,
    /// For each of the subject's rows, or in all.
    pub(super) len: usize,
}

impl Survey {
    /// Does `work` for an input of `rows` rows. The capacities also cover the `earlier` survey.
    pub fn take<R>(
        device: Device,
        rows: usize,
        earlier: Option<&Self>,
        settings: Settings,
        work: impl FnOnce() -> Result<R>,
    ) -> Result<(Arc<Self>, R)> {
        let input = Need::of(Counts { voxels: rows as u64, ..Counts::default() }, false);
        let shared =
            Arc::new(Mutex::new(Self { input, is_first: earlier.is_none(), ..Self::default() }));
        let result = Role::Surveying(shared.clone()).play(device, work)?;
        let mut survey = mem::take(&mut *shared.lock());
        if let Some(earlier) = earlier {
            survey.input.cover(&earlier.input);
            // A model that has made other grids has taken another path, whose sizes say nothing of this one.
            let alike = earlier.grids.iter().filter(|_| earlier.grids.len() == survey.grids.len());
            Vec::from_iter(alike)
                .into_iter()
                .zip(&mut survey.grids)
                .for_each(|(earlier, need)| need.cover(earlier));
        }
        survey.allot(settings.headroom)?;
        Ok((survey.into(), result))
    }

    /// Gives each its room. Their rows are different primes, so that a length says whose rows an array has.
    fn allot(&mut self, headroom: u32) -> Result<()> {
        let mut done = Vec::<Need>::new();
        for need in [&mut self.input].into_iter().chain(&mut self.grids) {
            need.room = Capacity::from_counts(need.most).with_headroom(headroom).counts()? + SPARE;
            if need.follows_input {
                need.room.voxels = done[0].room.voxels;
                continue;
            }
            while !is_prime(need.room.voxels)
                || self
                    .lengths
                    .iter()
                    .any(|&len| len > 0 && (len as u64).is_multiple_of(need.room.voxels))
                || done.iter().any(|other| need.resembles(other))
            {
                need.room.voxels += 1;
            }
            done.push(*need);
        }
        Ok(())
    }

    /// Those of a padded input.
    pub fn input_rows(&self) -> usize {
        self.input.room.voxels as usize
    }

    /// The numbers of rows that padded arrays have.
    pub fn capacities(&self) -> Vec<usize> {
        self.subjects().map(|(_, need)| need.room.voxels as usize).collect()
    }

    /// The input and the grids that have a number of rows of their own.
    pub(super) fn subjects(&self) -> impl Iterator<Item = (Subject, &Need)> {
        let grids = self.grids.iter().enumerate().filter(|(_, need)| !need.follows_input);
        [(Subject::Input, &self.input)]
            .into_iter()
            .chain(grids.map(|(at, need)| (Subject::Grid(at), need)))
    }

    /// From a length in this survey and the same under its plan. It has at most `widest` elements for each row.
    /// `None` if no subject explains them, or several do.
    pub fn extent(&self, exact: usize, padded: usize, widest: usize) -> Option<Extent> {
        if exact == padded {
            return Some(Extent { subject: None, len: exact });
        }
        let mut fitting = self.subjects().filter_map(|(subject, need)| {
            let [now, room] = [need.now, need.room].map(|counts| counts.voxels as usize);
            let len = padded / room;
            (len <= widest && len * room == padded && len * now == exact)
                .then_some(Extent { subject: Some(subject), len })
        });
        fitting.next().filter(|_| fitting.next().is_none())
    }
}
