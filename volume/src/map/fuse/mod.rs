//! Fusing. A *round* takes one frame of each member: it marks the leaves that the readings touch, waits once to give the new ones
//! memory, and updates all that it has listed.

mod cpu;
mod cuda;
mod sight;

use std::borrow::Cow;

use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::internal::host_memory;
use cuscratch_alloc::{AnyContext, Error, Fenced, Offsets, Result};
use cuscratch_kernel::device_struct;
use sight::Sight;

use super::readings::{Readings, Sensors};
use super::store::{MOST_LEAVES, Store};
use super::{MapOptions, State};

/// No reading may be further from its sensor, in voxels. An f32 places it to within a hundredth of one.
const FARTHEST: f32 = 65_536.0;
/// A table counts as full once a leaf needs more probes.
const MOST_PROBES: usize = 256;
/// By default, any depth frame may add so many leaves.
const LEAVES_OF_ANY_FRAME: usize = 65_536;
/// Scans are summed as whole numbers, which gives the same bits in any order. A term has at most so many bits.
const TERM_BITS: i32 = 31;

device_struct! {
    /// What marking has found.
    #[derive(Clone, Copy, Default, Pod, Zeroable)]
    struct Tally {
        listed: u32,
        added: u32,
        is_full: u32,
        /// The bits of the greatest depth or range, in voxels.
        farthest: u32,
        /// The complement of the first row with a reading whose features are not finite, or 0.
        not_bad_row: u64,
        /// Blocks that have ended.
        finished: u32,
        unused: u32,
    }
}

/// One frame for each member, with the fenced readings of all frames.
struct Round<'a> {
    sights: Vec<Sight>,
    values: &'a Fenced<'a, f32>,
    features: Option<&'a Fenced<'a, f32>>,
    sensors: Sensors<'a>,
    limit: f32,
    options: MapOptions,
    /// The map's, afterwards.
    version: u64,
}

/// The steps of a round, on one back end.
trait Steps: Sized {
    /// Lists the leaves near each reading, and adds those that are missing. A scan also lists the leaves that its rays pass.
    fn mark(cx: &AnyContext, round: &Round<'_>, store: &mut Store) -> Result<(Self, Tally)>;

    /// Updates the listed leaves, and for cameras all others in view.
    fn update(
        self,
        cx: &AnyContext,
        round: &Round<'_>,
        store: &mut Store,
        tally: Tally,
    ) -> Result<()>;
}

pub(super) fn all(cx: &AnyContext, map: &mut State, readings: &Readings<'_>) -> Result<()> {
    let _fence = map.store.fence(cx.stream())?;
    let (members, sensors) = (members_of(map, readings)?, readings.sensors);
    let (given, channels) = (readings.features.map_or(0, |it| it.channels()), map.options.channels);
    if given != channels {
        let reason =
            format!("there are {given} channels, and the map was made `with_channels({channels})`");
        return Err(Error::invalid("features", reason));
    }
    let values = &readings.values.fence(name_of(sensors), cx.stream())?;
    let features = readings
        .features
        .map(|all| all.fence("features", readings.offsets.total(), cx.stream()))
        .transpose()?;

    for turn in 0..members.ranges().map(|frames| frames.len()).max().unwrap_or(0) {
        let mut homes = map.homes.clone();
        let sights = members.ranges().zip(&map.transforms).zip(&mut homes).map(
            |((mut frames, transform), home)| {
                frames.nth(turn).map_or(Ok(Sight::zeroed()), |frame| {
                    Sight::new(readings, frame, transform, home)
                })
            },
        );
        let round = Round {
            sights: sights.collect::<Result<_>>()?,
            values,
            features: features.as_ref(),
            sensors,
            limit: readings.limit,
            options: map.options,
            version: map.version + 1,
        };
        let before = map.store.leaves();
        let outcome = match cx.stream().queue() {
            None => round.run::<cpu::Cpu>(cx, &mut map.store),
            Some(_) => round.run::<cuda::Cuda>(cx, &mut map.store),
        };
        if map.store.leaves() > before {
            map.homes = homes;
        }
        outcome?;
        map.version += 1;
    }
    Ok(())
}

fn name_of(sensors: Sensors<'_>) -> &'static str {
    if sensors.is_scanner() { "points" } else { "depth" }
}

fn members_of<'a>(map: &State, readings: &Readings<'a>) -> Result<Cow<'a, Offsets>> {
    let (frames, len) = (readings.offsets.members(), map.transforms.len());
    let reason = match readings.members {
        None if len == 1 => return Ok(Cow::Owned(Offsets::uniform(1, frames)?)),
        None => format!("the map has {len}, so say whose the frames are, `with_members`"),
        Some(members) if members.total() != frames => {
            format!("they have {} frames, and there are {frames}", members.total())
        }
        Some(members) => {
            return members
                .check_members("members", "the map", len)
                .map(|()| Cow::Borrowed(members));
        }
    };
    Err(Error::invalid("members", reason))
}

impl Round<'_> {
    fn run<B: Steps>(&self, cx: &AnyContext, store: &mut Store) -> Result<()> {
        let mut room = 0;
        loop {
            store.begin(cx.stream(), room)?;
            let (steps, tally) = B::mark(cx, self, store)?;
            self.admit(cx, store, tally)?;
            if tally.is_full == 0 {
                store.commit(cx.stream(), tally.added as usize)?;
                return if tally.listed == 0 {
                    Ok(())
                } else {
                    steps.update(cx, self, store, tally)
                };
            }
            room = 2 * store.table.len();
        }
    }

    fn admit(&self, cx: &AnyContext, store: &Store, tally: Tally) -> Result<()> {
        if tally.not_bad_row != 0 {
            return Err(Error::non_finite("features", !tally.not_bad_row as usize));
        }
        if let farthest = f32::from_bits(tally.farthest)
            && farthest > FARTHEST
        {
            let limit = if self.sensors.is_scanner() { "max_range" } else { "max_depth" };
            let reason = format!(
                "a reading is {farthest:.3e} voxels from its sensor, and {FARTHEST} is the most; give it in the unit of the voxel size, or leave it out by `{limit}`"
            );
            return Err(Error::invalid(name_of(self.sensors), reason));
        }
        let bytes_of = |leaves: usize| (leaves * store.leaf_len() * size_of::<f32>()) as u64;
        let machine =
            cx.stream().queue().map_or_else(host_memory, |on| on.gpu.info.total_bytes as u64);
        let pixels = self.sights.iter().map(|sight| sight.len as usize).filter(|&len| len > 0);
        let usual = bytes_of(pixels.map(|len| LEAVES_OF_ANY_FRAME.max(len / 2)).sum());
        let limit = cx
            .max_bytes()
            .map_or(if self.sensors.is_scanner() { u64::MAX } else { usual }, |bytes| bytes as u64);
        let limit = limit.min(machine).min(bytes_of(MOST_LEAVES - store.leaves()));
        match bytes_of(tally.added as usize) {
            bytes if bytes > limit => {
                let hint = "voxels are far finer than the readings; check the units, or raise the limit `with_max_bytes`";
                Err(Error::too_large(bytes, limit, hint))
            }
            _ => Ok(()),
        }
    }

    /// The leaves along an axis that may be within the truncation of one reading.
    fn leaves_across(&self) -> u32 {
        (2.0 * self.options.truncation + 7.0) as u32 / 8 + 1
    }

    /// How deep a camera's voxels in view can lie.
    fn reach(&self, tally: Tally) -> f32 {
        f32::from_bits(tally.farthest) + self.options.truncation + 1.0
    }

    /// The sides of a box of leaves that holds any member's view, unless the table has fewer entries to go through.
    fn view_box(&self, store: &Store, reach: f32) -> Option<[u32; 3]> {
        let side = |axis| {
            self.sights.iter().map(|sight| sight.leaves_along(axis, reach)).max().unwrap_or(0)
        };
        let sides = [0, 1, 2].map(side);
        let leaves = sides
            .iter()
            .fold(self.sights.len(), |leaves, &side| leaves.saturating_mul(side as usize));
        (leaves < store.table.len()).then_some(sides)
    }
}
