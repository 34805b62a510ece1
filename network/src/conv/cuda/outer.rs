//! The gradients of a weight and of a bias: make partial sums, and add them in a fixed order.

use bytemuck::Zeroable;
use cuscratch_alloc::{AnyContext, Result, View};
use cuscratch_kernel::internal::{Members, blank, load_together};
use cuscratch_kernel::{Launch, Ptr, PtrMut};

use super::chunks::Chunks;
use super::jobs::{self, ADDED, ARRANGE, Adding, DEPTHWISE, OUTER, Outer, Slots};
use super::tile::Tile;
use super::{CHANNEL_BLOCKS, Card, THREADS};
use crate::AnyArray;
use crate::conv::layer::Layer;
use crate::map::cuda::MASK_ROWS;
use crate::map::{NeighborTable, Side};

/// However many blocks a slot takes, there are this many slots to share among the taps.
const LEAST_SLOTS: usize = 32;
/// A slot is not worth its partial sum for fewer pairs.
const LEAST_PAIRS: usize = 256;
/// A slot with several times this many pairs is cut into segments, up to so many waves of blocks. Without that the
/// slots drift apart, and no longer meet each other's rows in the L2 cache.
const SEGMENT_PAIRS: usize = 1 << 12;
const MOST_WAVES: usize = 8;
/// Tiles that are so wide keep pace instead, and their segments only keep the sums short. Narrower ones have too many blocks for one clock.
pub(super) const PACED_COLUMNS: usize = 64;
const PACED_SEGMENT_PAIRS: usize = 1 << 16;
/// A lap of `pace.cuh` is so many pairs of a full slot. Over fewer laps than these, blocks do not drift far.
const LAP_PAIRS: u64 = 256;
const LEAST_LAPS: u64 = 16;
/// Some taps have far more pairs than others, so `sum_channels` takes up to so many waves of blocks, each of which has at
/// least so many runs of places.
const CHANNEL_WAVES: usize = 16;
const LEAST_RUNS: usize = 8;
/// Threads share the adding of one element until each has no more partial sums than this, or they are so many.
const PARTIALS_PER_THREAD: usize = 8;
const ENOUGH_THREADS: usize = 1 << 18;
/// A block adds up to so many taps, which lie side by side in the gradient.
const TAPS_ADDED: usize = 16;

/// Where each tap's pairs start, on the host and on the GPU.
type Taps<'a> = (&'a [usize], Members);

pub(in crate::conv) fn weight_gradient(
    cx: &AnyContext,
    card: Card,
    layer: &Layer<'_>,
    sources: View<'_, u8>,
    targets: View<'_, u8>,
    result: &mut AnyArray<u8>,
) -> Result<()> {
    let (pairs, starts) = layer.map.pairs().map(|pairs| (&pairs.lists, pairs.starts_on_gpu()))?;
    let taps = (pairs.taps.as_slice(), starts);
    let joined = &Tile::joined_for_weight_gradient(card, layer);
    let read = |side: Side, values| {
        let channels = joined.in_group(side);
        Chunks::in_sectors(cx, layer, values, channels)
            .map(|runs| side_of(runs, channels, side.rows_of(pairs).into()))
    };
    let ((source, _sources), (target, _targets)) =
        (read(Side::Source, sources)?, read(Side::Target, targets)?);
    let job = Outer {
        target,
        source,
        groups: joined.groups as u32,
        joined: joined.joined as u32,
        ..Outer::zeroed()
    };

    let (stream, tile) = (cx.stream(), Tile::for_weight_gradient(card, joined));
    load_together(stream, &[OUTER.get(tile), ARRANGE.get([layer.value, layer.weight])])?;
    let tiles = joined.groups
        * joined.in_group(Side::Target).div_ceil(tile.rows())
        * joined.in_group(Side::Source).div_ceil(tile.columns);
    let at_once = tile.blocks * card.multiprocessors / tiles;
    let is_paced = tile.columns >= PACED_COLUMNS;
    let segment_pairs = if is_paced { PACED_SEGMENT_PAIRS } else { SEGMENT_PAIRS };
    let mut partials =
        Partials::new(cx, layer, taps, layer.matrix_len(), [at_once, segment_pairs])?;
    let Slots { pairs_each, segments, .. } = partials.slots;
    let laps = pairs_each / u64::from(segments) / LAP_PAIRS;
    let mut clocks = (is_paced && laps >= LEAST_LAPS)
        .then(|| cx.scratch().zeros(segments as usize))
        .transpose()?;
    let job = Outer { clocks: clocks.as_mut().map_or(PtrMut::NULL, PtrMut::from), laps, ..job };
    let launch = Launch::new(stream, partials.count() * tiles, tile.threads())
        .with_shared_bytes(tile.shared_bytes());
    // SAFETY: the map's rows are those of the fenced values, and each block fills its own tile.
    unsafe { OUTER.get(tile).load(stream)?.sum_outer_products(launch, partials.assign(job))? };
    partials.add_into(cx, layer, result)
}

/// From the target's table, which must be fenced.
pub(in crate::conv) fn depthwise_gradient(
    cx: &AnyContext,
    card: Card,
    layer: &Layer<'_>,
    neighbors: &NeighborTable,
    [sources, targets]: [View<'_, u8>; 2],
    result: &mut AnyArray<u8>,
) -> Result<()> {
    let read = |values| {
        Chunks::new(cx, layer, values, layer.groups)
            .map(|runs| side_of(runs, layer.groups, Ptr::NULL))
    };
    let ((source, _sources), (target, _targets)) = (read(sources)?, read(targets)?);
    let (taps, team) = (layer.map.taps(), (target.chunks as usize).next_power_of_two().min(8));
    let threads = taps * (target.chunks as usize).next_multiple_of(team);
    let runs = neighbors.rows.div_ceil(MASK_ROWS);
    let at_once =
        (CHANNEL_BLOCKS * card.multiprocessors * THREADS as usize / threads).min(runs).max(1);
    let segments = at_once * (runs / (at_once * LEAST_RUNS)).clamp(1, CHANNEL_WAVES);

    let (no_pairs, _table) = Members::upload(cx, &vec![0; taps + 1])?;
    let slots =
        Slots { taps: no_pairs, pairs_each: 1, len: taps as u32, segments: segments as u32 };
    let mut partials = Partials::in_slots(cx, layer, slots, [taps, 1], layer.groups)?;
    let job = partials.assign(Outer { target, source, ..Outer::zeroed() });
    let launch = Launch::over(cx.stream(), segments * threads, THREADS);
    let kernels = DEPTHWISE.get(layer.value).load(cx.stream())?;
    // SAFETY: the table's rows are those of the fenced values, and each thread fills its own channels.
    unsafe {
        kernels.sum_channels(launch, neighbors.plan(taps), job, team as u32, at_once as u32)?
    };
    partials.add_into(cx, layer, result)
}

pub(in crate::conv) fn sum_rows(
    cx: &AnyContext,
    card: Card,
    layer: &Layer<'_>,
    side: Side,
    values: View<'_, u8>,
    result: &mut AnyArray<u8>,
) -> Result<()> {
    let channels = layer.channels(side);
    let (target, _values) = side_of(Chunks::new(cx, layer, values, channels)?, channels, Ptr::NULL);
    let all = [0, layer.map.rows(side)];
    let (one_tap, _table) = Members::upload(cx, &all)?;
    let width = target.chunks.next_power_of_two().min(32);
    let tiles = target.chunks.div_ceil(width) as usize;
    let at_once = CHANNEL_BLOCKS * card.multiprocessors / tiles;
    let mut partials =
        Partials::new(cx, layer, (&all, one_tap), channels, [at_once, SEGMENT_PAIRS])?;
    let launch = Launch::new(cx.stream(), partials.count() * tiles, THREADS);
    let (kernels, job) =
        (DEPTHWISE.get(layer.value).load(cx.stream())?, Outer { target, ..Outer::zeroed() });
    // SAFETY: the values are fenced, and each block fills its own channels.
    unsafe { kernels.sum_rows(launch, partials.assign(job), width)? };
    partials.add_into(cx, layer, result)
}

/// It hands the chunks back, which must outlive the launches.
fn side_of(runs: Chunks, channels: usize, rows: Ptr<i32>) -> (jobs::Side, Chunks) {
    let (channels, chunks) = (channels as u32, runs.in_run as u32);
    (jobs::Side { values: runs.values, rows, channels, chunks }, runs)
}

/// Sums of `len` elements each, over shares of the pairs.
struct Partials {
    slots: Slots,
    taps: usize,
    len: usize,
    /// The most slots that one tap has in a segment.
    most_of_a_tap: usize,
    sums: AnyArray<u8>,
}

impl Partials {
    /// The GPU works on `at_once` slots at a time.
    fn new(
        cx: &AnyContext,
        layer: &Layer<'_>,
        (starts, on_device): Taps<'_>,
        len: usize,
        [at_once, segment_pairs]: [usize; 2],
    ) -> Result<Self> {
        let (taps, total) = (starts.len() - 1, starts[starts.len() - 1]);
        let shared = at_once.saturating_sub(taps).max(at_once / 2).max(LEAST_SLOTS);
        let pairs_each = total.div_ceil(shared).max(LEAST_PAIRS);
        let slots = taps + total / pairs_each;
        let segments = (pairs_each / segment_pairs).min(MOST_WAVES * at_once / slots).max(1);
        let longest = starts.windows(2).map(|ends| ends[1] - ends[0]).max().unwrap_or(0);
        let (len_of_segment, segments) = (slots as u32, segments as u32);
        let slots =
            Slots { taps: on_device, pairs_each: pairs_each as u64, len: len_of_segment, segments };
        Self::in_slots(cx, layer, slots, [taps, longest / pairs_each + 1], len)
    }

    fn in_slots(
        cx: &AnyContext,
        layer: &Layer<'_>,
        slots: Slots,
        [taps, most_of_a_tap]: [usize; 2],
        len: usize,
    ) -> Result<Self> {
        let count = slots.len as usize * slots.segments as usize;
        let sums = blank(cx.scratch(), count.saturating_mul(len * layer.value.sum().bytes()))?;
        Ok(Self { slots, taps, len, most_of_a_tap, sums })
    }

    fn count(&self) -> usize {
        self.slots.len as usize * self.slots.segments as usize
    }

    fn assign(&mut self, job: Outer) -> Outer {
        Outer { slots: self.slots, partials: PtrMut::from(&mut self.sums), ..job }
    }

    /// All of them must have been queued.
    fn add_into(self, cx: &AnyContext, layer: &Layer<'_>, result: &mut AnyArray<u8>) -> Result<()> {
        let most = self.most_of_a_tap * self.slots.segments as usize;
        let wanted = (ADDED * ENOUGH_THREADS).div_ceil(self.taps * self.len);
        let parts = most.div_ceil(PARTIALS_PER_THREAD).min(wanted).next_power_of_two().min(32);
        let taps = (TAPS_ADDED / parts).clamp(1, self.taps.next_power_of_two());
        let elements = ADDED * THREADS as usize / (parts * taps);
        let blocks = self.taps.div_ceil(taps) * self.len.div_ceil(elements);
        let shape = Adding { taps: taps as u32, parts: parts as u32 };
        let kernels = ARRANGE.get([layer.value, layer.weight]).load(cx.stream())?;
        let (launch, sums) = (Launch::new(cx.stream(), blocks, THREADS), (&self.sums).into());
        // SAFETY: every partial sum is written, and the result has `len` elements for each tap.
        unsafe {
            kernels.add_partials(launch, self.slots, sums, self.len as u64, shape, result.into())
        }
    }
}
