//! Which tile a layer gets. A table decides, not a timing, so the first step is as fast as the rest
//! and gives the same bits.

use cuscratch_kernel::Source;
use cuscratch_kernel::internal::Architecture::{self, Sm75, Sm80, Sm90a};

use super::{CHUNK_BYTES, Card, chunk_source, wgmma};
use crate::conv::layer::Layer;
use crate::map::Side;
use crate::map::cuda::PLACES_STEP;
use crate::{DType, cores};

/// With fewer blocks than this for each multiprocessor, narrower tiles finish sooner.
const ENOUGH_BLOCKS: usize = 2;
/// A tile is split among at most so many blocks, none of which is worth its partial sums for fewer steps.
const MOST_SPLITS: usize = 8;
const LEAST_STEPS_OF_A_SPLIT: usize = 9;
/// Tiles of so many steps differ so much in their taps that a second wave of blocks pays.
const STEPS_OF_A_LONG_TILE: usize = 256;
/// `narrow.cu` takes rows of up to so many bytes, and makes up to so many columns.
const NARROW_BYTES: usize = 64;
const NARROW_COLUMNS: usize = 32;

/// What multiplies.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Engine {
    Fma,
    Mma,
    /// Tensor cores too, but with no tile in shared memory.
    Narrow,
    /// With the number of steps for which a product may still run while the next is started.
    Wgmma {
        lag: u32,
    },
}

use Engine::{Fma, Mma, Narrow, Wgmma};

/// Which way the tiles are multiplied.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    /// Rows with a matrix, this many bytes of their channels at a time.
    Along { line_bytes: usize },
    /// Rows with rows, this many pairs at a time.
    Across { pairs: usize },
}

/// A row of the table for `gather.cu`.
///
/// Both tables were tuned on an H200. To tune them for another card, change a row, and time the layers
/// of that width with the `conv` benchmark. A block's shared memory is [`Tile::shared_bytes`].
struct GatherTuning {
    engine: Engine,
    /// Of a block. Each owns `warp_rows` rows of the tile, in all its columns.
    warps: usize,
    warp_rows: usize,
    /// How much of each row one step multiplies.
    line_bytes: usize,
    /// The steps that shared memory holds, so that all but one can be on their way.
    stages: usize,
    /// How many blocks a multiprocessor should hold, which bounds their registers.
    blocks: usize,
}

/// A row of the table for `outer.cu`, whose tiles are square.
struct OuterTuning {
    engine: Engine,
    warp_rows: usize,
    /// How many pairs one step multiplies.
    pairs: usize,
    stages: usize,
    blocks: usize,
}

impl GatherTuning {
    /// `cores` is the architecture, if its tensor cores multiply. With `is_short`, tiles of the full
    /// height would leave some multiprocessors idle; shorter ones also have fewer taps.
    #[rustfmt::skip]
    fn of(cores: Option<Architecture>, columns: usize, value: DType, is_short: bool) -> Self {
        let (waiting, overlapped) = (Wgmma { lag: 0 }, Wgmma { lag: 1 });
        match (cores, columns) {
            (Some(Sm90a), 32) if is_short
                               => Self { engine: overlapped, warps: 4, warp_rows: 16, line_bytes: 64,  stages: 4, blocks: 8 },
            (Some(Sm90a), 64) if is_short
                               => Self { engine: overlapped, warps: 4, warp_rows: 16, line_bytes: 128, stages: 4, blocks: 3 },
            (Some(Sm90a), 128) if is_short
                               => Self { engine: overlapped, warps: 4, warp_rows: 16, line_bytes: 128, stages: 4, blocks: 2 },
            (Some(Sm90a), 192..) if is_short
                               => Self { engine: overlapped, warps: 8, warp_rows: 16, line_bytes: 128, stages: 4, blocks: 1 },
            (Some(Sm90a), 32)  => Self { engine: waiting,    warps: 4, warp_rows: 32, line_bytes: 64,  stages: 2, blocks: 8 },
            (Some(Sm90a), 64)  => Self { engine: waiting,    warps: 4, warp_rows: 32, line_bytes: 128, stages: 2, blocks: 4 },
            (Some(Sm90a), 96)  => Self { engine: overlapped, warps: 4, warp_rows: 32, line_bytes: 64,  stages: 4, blocks: 3 },
            (Some(Sm90a), 128) => Self { engine: overlapped, warps: 8, warp_rows: 16, line_bytes: 128, stages: 3, blocks: 2 },
            (Some(Sm90a), _)   => Self { engine: overlapped, warps: 12, warp_rows: 16, line_bytes: 128, stages: 4, blocks: 1 },
            (Some(_), 32)      => Self { engine: Mma,        warps: 4, warp_rows: 32, line_bytes: 64,  stages: 3, blocks: 6 },
            (Some(_), 64)      => Self { engine: Mma,        warps: 4, warp_rows: 32, line_bytes: 128, stages: 2, blocks: 3 },
            (Some(_), _)       => Self { engine: Mma,        warps: 4, warp_rows: 32, line_bytes: 64,  stages: 3, blocks: 2 },
            (None, _) if value == DType::F64
                               => Self { engine: Fma,        warps: 4, warp_rows: 32, line_bytes: 128, stages: 3, blocks: 2 },
            (None, 32)         => Self { engine: Fma,        warps: 1, warp_rows: 32, line_bytes: 128, stages: 2, blocks: 12 },
            (None, _)          => Self { engine: Fma,        warps: 2, warp_rows: 32, line_bytes: 128, stages: 2, blocks: 6 },
        }
    }
}

impl OuterTuning {
    /// Hopper's instruction cannot transpose TF32, and takes no fewer than 64 rows.
    #[rustfmt::skip]
    fn of(cores: Option<Architecture>, columns: usize, is_half: bool) -> Self {
        let waiting = Wgmma { lag: 0 };
        match (cores, columns) {
            (Some(Sm90a), 64) if is_half  => Self { engine: waiting, warp_rows: 16, pairs: 64, stages: 3, blocks: 4 },
            (Some(Sm90a), 128) if is_half => Self { engine: waiting, warp_rows: 16, pairs: 64, stages: 3, blocks: 2 },
            (Some(_), 16)                 => Self { engine: Mma,     warp_rows: 16, pairs: 32, stages: 4, blocks: if cores == Some(Sm90a) { 24 } else { 16 } },
            (Some(_), 32) if is_half      => Self { engine: Mma,     warp_rows: 32, pairs: 32, stages: 3, blocks: 16 },
            (Some(_), 64) if is_half      => Self { engine: Mma,     warp_rows: 32, pairs: 32, stages: 3, blocks: 8 },
            (Some(_), _) if is_half       => Self { engine: Mma,     warp_rows: 32, pairs: 32, stages: 3, blocks: 2 },
            (Some(_), 32)                 => Self { engine: Mma,     warp_rows: 32, pairs: 32, stages: 3, blocks: 8 },
            (Some(_), _)                  => Self { engine: Mma,     warp_rows: 32, pairs: 32, stages: 2, blocks: 6 },
            (None, 32)                    => Self { engine: Fma,     warp_rows: 32, pairs: 16, stages: 3, blocks: 8 },
            (None, _)                     => Self { engine: Fma,     warp_rows: 32, pairs: 32, stages: 2, blocks: 6 },
        }
    }
}

/// One variant of `gather.cu` or `outer.cu`. None for an older card than Hopper takes more than
/// Turing's 64 KiB of shared memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Tile {
    value: DType,
    is_turing: bool,
    engine: Engine,
    warps: usize,
    warp_rows: usize,
    pub(super) columns: usize,
    step: Step,
    stages: usize,
    /// How many blocks a multiprocessor of Hopper holds.
    pub(super) blocks: usize,
}

/// Whether the layer's products run on tensor cores.
fn has_tensor_cores(layer: &Layer<'_>, architecture: Architecture) -> bool {
    match layer.value {
        DType::F16 => true,
        DType::Bf16 => architecture >= Sm80,
        DType::F32 => architecture >= Sm80 && layer.allows_tf32,
        DType::F64 => false,
    }
}

/// A width from 32 to `widest` that covers `channels` in few tiles, none of them half empty.
fn width_for(channels: usize, widest: usize) -> usize {
    match channels.next_power_of_two().clamp(32, widest) {
        256 if channels.div_ceil(128) % 2 == 1 => 128,
        width => width,
    }
}

/// The bytes of a line of `narrow.cu`, if that suits. It reads a row again for each tile of columns.
fn narrow_line(card: Card, layer: &Layer<'_>, to: Side) -> Option<usize> {
    let row_bytes = layer.in_group(to.other()) * layer.value.bytes();
    let line_bytes = row_bytes.next_power_of_two().max(CHUNK_BYTES);
    let outputs = layer.in_group(to);
    // Such a layer fills a tile in shared memory, which is then a little faster.
    let is_full = line_bytes == NARROW_BYTES && outputs > NARROW_COLUMNS / 2 && layer.joined == 1;
    let is_narrow =
        line_bytes * outputs.div_ceil(NARROW_COLUMNS).max(1) <= NARROW_BYTES && !is_full;
    (is_narrow && has_tensor_cores(layer, card.architecture)).then_some(line_bytes)
}

impl Tile {
    /// Groups that would leave most of a tile empty share one, with zeros between them.
    pub(super) fn joined_for_gather<'a>(card: Card, layer: &Layer<'a>, to: Side) -> Layer<'a> {
        layer.joined(|joined| {
            joined.in_group(to) <= NARROW_COLUMNS && narrow_line(card, joined, to).is_some()
        })
    }

    /// As that, but the products between groups are left out.
    pub(super) fn joined_for_weight_gradient<'a>(card: Card, layer: &Layer<'a>) -> Layer<'a> {
        let widest = if has_tensor_cores(layer, card.architecture) { 64 } else { 32 };
        layer.joined(|joined| {
            joined.in_group(Side::Source).max(joined.in_group(Side::Target)) <= widest
        })
    }

    /// For gathering values to the side `to`.
    pub(super) fn for_gather(card: Card, layer: &Layer<'_>, to: Side) -> Self {
        let (value, outputs) = (layer.value, layer.in_group(to));
        let is_turing = card.architecture == Sm75;
        if let Some(line_bytes) = narrow_line(card, layer, to) {
            let (columns, step) =
                (outputs.next_power_of_two().clamp(8, NARROW_COLUMNS), Step::Along { line_bytes });
            return Self {
                value,
                is_turing,
                engine: Narrow,
                warps: 4,
                warp_rows: 32,
                columns,
                step,
                stages: 0,
                blocks: 4,
            };
        }
        let cores = has_tensor_cores(layer, card.architecture).then_some(card.architecture);
        let widest = match cores {
            Some(Sm90a) => 256,
            Some(_) => 128,
            None => 256 / value.sum().bytes(),
        };
        let mut columns = match (cores, outputs) {
            (Some(Sm90a), 65..=96) => 96,
            (Some(Sm90a), 129..=192 | 257..=384) => 192,
            _ => width_for(outputs, widest),
        };
        let blocks = |columns| {
            layer.map.grids(to).usual_rows().div_ceil(PLACES_STEP)
                * layer.groups
                * outputs.div_ceil(columns)
        };
        let is_small = blocks(columns) < ENOUGH_BLOCKS * card.multiprocessors;
        // Hopper's widest tiles are split instead, while that takes one or two waves.
        let is_split = columns > 128 && 3 * blocks(columns) <= 2 * card.multiprocessors;
        if is_small && !is_split && columns == widest && columns > 32 {
            columns /= 2;
        }
        // Each tile reads all matrices, so wide ones are halved only where splits would not fill the card.
        let is_short = match columns {
            32 => is_small,
            64 => 2 * blocks(columns) <= 3 * card.multiprocessors,
            ..=128 => 2 * blocks(columns) < card.multiprocessors,
            _ => is_split || value == DType::F32,
        };
        let GatherTuning { engine, warps, warp_rows, line_bytes, stages, blocks } =
            GatherTuning::of(cores, columns, value, is_short);
        // TF32's rows go through registers, which a product that went on would still be reading.
        let engine =
            if value == DType::F32 && cores == Some(Sm90a) { Wgmma { lag: 0 } } else { engine };
        let step = Step::Along { line_bytes };
        Self { value, is_turing, engine, warps, warp_rows, columns, step, stages, blocks }
    }

    /// For the weight's gradient.
    pub(super) fn for_weight_gradient(card: Card, layer: &Layer<'_>) -> Self {
        let (value, channels) =
            (layer.value, layer.in_group(Side::Source).max(layer.in_group(Side::Target)));
        let cores = has_tensor_cores(layer, card.architecture).then_some(card.architecture);
        let is_half = value.bytes() == 2;
        let widest = if cores.is_some() && is_half { 128 } else { 256 / value.sum().bytes() };
        let is_slim = cores.is_some() && is_half && channels <= 16;
        let columns = if is_slim { 16 } else { width_for(channels, widest) };
        let OuterTuning { engine, warp_rows, pairs, stages, blocks } =
            OuterTuning::of(cores, columns, is_half);
        let (is_turing, warps, step) =
            (card.architecture == Sm75, columns / warp_rows, Step::Across { pairs });
        Self { value, is_turing, engine, warps, warp_rows, columns, step, stages, blocks }
    }

    /// How many blocks share the taps of each of its tiles: as many as the card has room for at once.
    pub(super) fn splits(&self, card: Card, layer: &Layer<'_>, to: Side) -> usize {
        if self.is_narrow() {
            return 1;
        }
        let slices = layer.groups * layer.in_group(to).div_ceil(self.columns);
        let tiles = layer.map.grids(to).usual_rows().div_ceil(self.rows()) * slices;
        let steps = layer.map.taps() * layer.in_group(to.other()).div_ceil(self.depth());
        let at_once = self.blocks * card.multiprocessors;
        let waves = if steps >= STEPS_OF_A_LONG_TILE && 2 * tiles > at_once { 2 } else { 1 };
        let room = waves * at_once / tiles.max(1);
        room.min(steps / LEAST_STEPS_OF_A_SPLIT).min(layer.map.taps()).clamp(1, MOST_SPLITS)
    }

    pub(super) fn is_narrow(&self) -> bool {
        self.engine == Narrow
    }

    pub(super) fn threads(&self) -> u32 {
        32 * self.warps as u32
    }

    pub(super) fn rows(&self) -> usize {
        self.warps * self.warp_rows
    }

    pub(super) fn line_bytes(&self) -> usize {
        match self.step {
            Step::Along { line_bytes } => line_bytes,
            Step::Across { .. } => (self.columns * self.value.bytes()).min(128),
        }
    }

    /// The channels or the pairs of one step.
    pub(super) fn depth(&self) -> usize {
        match self.step {
            Step::Along { line_bytes } => line_bytes / self.value.bytes(),
            Step::Across { pairs } => pairs,
        }
    }

    pub(super) fn shared_bytes(&self) -> usize {
        self.stages * (self.rows() + self.columns) * self.depth() * self.value.bytes()
    }

    pub(super) fn rounds_to_tf32(&self) -> bool {
        self.value == DType::F32 && self.engine != Fma
    }

    /// All of a program but its kernel.
    pub(super) fn source(&self) -> Source {
        // Turing's multiprocessors hold half as many threads and blocks.
        let blocks = if self.is_turing { self.blocks.div_ceil(2) } else { self.blocks };
        let sizes = [
            ("WARPS", self.warps),
            ("WARP_ROWS", self.warp_rows),
            ("COLUMNS", self.columns),
            ("LINE_BYTES", self.line_bytes()),
            ("STAGES", self.stages),
            ("BLOCKS", blocks),
        ];
        let base =
            cores::source(chunk_source(self.value), if self.is_turing { Sm75 } else { Sm80 });
        let base =
            sizes.into_iter().fold(base, |source, (name, size)| source.constant(name, size as u32));
        let with_tiles = |base: Source| base.code("tile.cuh", include_str!("tile.cuh"));
        match self.engine {
            Narrow => base,
            Fma => with_tiles(base).code("fma.cuh", include_str!("fma.cuh")),
            Mma => with_tiles(base).code("mma.cuh", include_str!("mma.cuh")),
            Wgmma { lag } => {
                let is_transposed = matches!(self.step, Step::Across { .. });
                with_tiles(base)
                    .needing(Sm90a)
                    .constant("WGMMA_LAG", lag)
                    .code(
                        "wgmma.rs",
                        &wgmma::start_product(self.value, self.columns, is_transposed),
                    )
                    .code("wgmma.cuh", include_str!("wgmma.cuh"))
            }
        }
    }
}
