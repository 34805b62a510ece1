//! The gradients of a weight and of a bias: make partial sums, and add them in a fixed order.

use bytemuck::Zeroable;
use cuscratch_alloc::{AnyContext, Result, View};
use cuscratch_kernel::internal::{Members, blank, load_together};
use cuscratch_kernel::{Launch, Ptr, PtrMut};

use super::chunks::Chunks;
use super::jobs::{self, ARRANGE, DEPTHWISE, OUTER, Outer, Slots};
use super::tile::Tile;
use super::{Card, THREADS};
use crate::AnyArray;
use crate::conv::layer::Layer;
use crate::map::Side;

/// However many blocks a slot takes, there are this many slots to share among the taps.
const LEAST_SLOTS: usize = 32;
/// A slot is not worth its partial sum for fewer pairs.
const LEAST_PAIRS: usize = 256;
/// A slot with several times this many pairs is cut into segments, up to so many waves of blocks.
const SEGMENT_PAIRS: usize = 1 << 14;
const MOST_WAVES: usize = 4;
/// The blocks of `sum_channels` that a multiprocessor holds.
const CHANNEL_BLOCKS: usize = 6;
/// Threads share the adding of one element until each has no more partial sums than this.
const PARTIALS_PER_THREAD: usize = 8;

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
    let read = |side: Side, values| {
        let channels = if layer.is_depthwise() { layer.groups } else { layer.in_group(side) };
        read_side(cx, layer, values, channels, side.rows_of(pairs).into())
    };
    let ((source, _sources), (target, _targets)) =
        (read(Side::Source, sources)?, read(Side::Target, targets)?);
    let job = Outer { target, source, groups: layer.groups as u32, ..Outer::zeroed() };
    if layer.is_depthwise() {
        return by_channel(cx, card, layer, job, taps, result);
    }

    let (stream, tile) = (cx.stream(), Tile::for_weight_gradient(card, layer));
    load_together(stream, &[OUTER.get(tile), ARRANGE.get([layer.value, layer.weight])])?;
    let tiles = layer.groups
        * layer.in_group(Side::Target).div_ceil(tile.rows())
        * layer.in_group(Side::Source).div_ceil(tile.columns);
    let at_once = tile.blocks * card.multiprocessors / tiles;
    let mut partials = Partials::new(cx, layer, taps, layer.matrix_len(), at_once)?;
    let launch = Launch::new(stream, partials.count() * tiles, tile.threads())
        .with_shared_bytes(tile.shared_bytes());
    // SAFETY: the map's rows are those of the fenced values, and each block fills its own tile.
    unsafe { OUTER.get(tile).load(stream)?.sum_outer_products(launch, partials.assign(job))? };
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
    let (target, _values) = read_side(cx, layer, values, layer.channels(side), Ptr::NULL)?;
    let job = Outer { target, ..Outer::zeroed() };
    let all = [0, layer.map.rows(side)];
    let (one_tap, _table) = Members::upload(cx, &all)?;
    by_channel(cx, card, layer, job, (&all, one_tap), result)
}

/// The chunks must outlive the launches.
fn read_side(
    cx: &AnyContext,
    layer: &Layer<'_>,
    values: View<'_, u8>,
    channels: usize,
    rows: Ptr<i32>,
) -> Result<(jobs::Side, Chunks)> {
    let runs = Chunks::new(cx, layer, values, channels)?;
    let (channels, chunks) = (channels as u32, runs.in_run as u32);
    Ok((jobs::Side { values: runs.values, rows, channels, chunks }, runs))
}

fn by_channel(
    cx: &AnyContext,
    card: Card,
    layer: &Layer<'_>,
    job: Outer,
    taps: Taps<'_>,
    result: &mut AnyArray<u8>,
) -> Result<()> {
    let width = job.target.chunks.next_power_of_two().min(32);
    let tiles = job.target.chunks.div_ceil(width) as usize;
    let at_once = CHANNEL_BLOCKS * card.multiprocessors / tiles;
    let mut partials = Partials::new(cx, layer, taps, job.target.channels as usize, at_once)?;
    let launch = Launch::new(cx.stream(), partials.count() * tiles, THREADS);
    let kernels = DEPTHWISE.get(layer.value).load(cx.stream())?;
    // SAFETY: the pairs' rows are those of the fenced values, and each block fills its own channels.
    unsafe { kernels.sum_channels(launch, partials.assign(job), width)? };
    partials.add_into(cx, layer, result)
}

/// Sums of `len` elements each, over shares of the pairs.
struct Partials {
    slots: Slots,
    taps: usize,
    len: usize,
    /// The most slots that one tap has.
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
        at_once: usize,
    ) -> Result<Self> {
        let (taps, total) = (starts.len() - 1, starts[starts.len() - 1]);
        let shared = at_once.saturating_sub(taps).max(at_once / 2).max(LEAST_SLOTS);
        let pairs_each = total.div_ceil(shared).max(LEAST_PAIRS);
        let slots = taps + total / pairs_each;
        let segments = (pairs_each / SEGMENT_PAIRS).min(MOST_WAVES * at_once / slots).max(1);
        let longest = starts.windows(2).map(|ends| ends[1] - ends[0]).max().unwrap_or(0);
        let bytes = (segments * slots).saturating_mul(len * layer.value.sum().bytes());
        let (pairs_each, most_of_a_tap) = (pairs_each as u64, longest / pairs_each + 1);
        let slots =
            Slots { taps: on_device, pairs_each, len: slots as u32, segments: segments as u32 };
        Ok(Self { slots, taps, len, most_of_a_tap, sums: blank(cx.scratch(), bytes)? })
    }

    fn count(&self) -> usize {
        self.slots.len as usize * self.slots.segments as usize
    }

    fn assign(&mut self, job: Outer) -> Outer {
        Outer { slots: self.slots, partials: PtrMut::from(&mut self.sums), ..job }
    }

    /// All of them must have been queued.
    fn add_into(self, cx: &AnyContext, layer: &Layer<'_>, result: &mut AnyArray<u8>) -> Result<()> {
        let parts = self.most_of_a_tap.div_ceil(PARTIALS_PER_THREAD).next_power_of_two().min(32);
        let blocks = self.taps * self.len.div_ceil(THREADS as usize / parts);
        let kernels = ARRANGE.get([layer.value, layer.weight]).load(cx.stream())?;
        let (launch, sums) = (Launch::new(cx.stream(), blocks, THREADS), (&self.sums).into());
        // SAFETY: every partial sum is written, and the result has `len` elements for each tap.
        unsafe {
            kernels.add_partials(
                launch,
                self.slots,
                sums,
                self.len as u64,
                parts as u32,
                result.into(),
            )
        }
    }
}
