//! Gathering values to one side: pack the weight, and gather.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::Zeroable;
use cuscratch_alloc::{ALIGNMENT, AnyContext, Result, Stream, View};
use cuscratch_kernel::internal::{blank, load_together};
use cuscratch_kernel::{Launch, Ptr, PtrMut};
use cuscratch_topology::internal::runner;

use super::chunks::Chunks;
use super::jobs::{self, ARRANGE, DEPTHWISE, GATHER, Gathering, Packed, Tiling};
use super::tile::Tile;
use super::{CHUNK_BYTES, Card, THREADS};
use crate::AnyArray;
use crate::conv::layer::{Layer, Weights};
use crate::map::{NeighborTable, Side};
use crate::norm::Checked;

/// The most threads that share a row of a depthwise layer.
const LARGEST_TEAM: usize = 16;

/// The side's table must be fenced.
pub(in crate::conv) fn convolve(
    cx: &AnyContext,
    card: Card,
    layer: &Layer<'_>,
    (to, neighbors): (Side, &NeighborTable),
    values: View<'_, u8>,
    weights: &Weights<'_>,
    result: &mut AnyArray<u8>,
) -> Result<()> {
    let [output_step, input_step] = layer.steps(to).map(|step| step as u32);
    let norm = weights.norm.as_ref();
    let given = jobs::Weights {
        values: (&weights.weight).into(),
        bias: weights.bias.as_ref().map_or(Ptr::NULL, Ptr::from),
        norm: norm.map_or(Zeroable::zeroed(), Checked::parameters),
        groups: layer.groups as u32,
        outputs: layer.in_group(to) as u32,
        inputs: layer.in_group(to.other()) as u32,
        output_step,
        input_step,
        taps: layer.map.taps() as u32,
        is_mirrored: layer.map.is_mirrored(to).into(),
        to_tf32: 0,
    };
    let joined = &Tile::joined_for_gather(card, layer, to);
    let run = if layer.is_depthwise() { layer.groups } else { joined.in_group(to) };
    let residual = norm.and_then(|norm| norm.residual.as_deref());
    let residual = residual.map(|&values| Chunks::new(cx, layer, values, run)).transpose()?;
    let job = Gathering {
        plan: neighbors.plan(layer.map.taps()),
        residual: residual.as_ref().map_or(Ptr::NULL, |residual| residual.values),
        has_relu: norm.is_some_and(|norm| norm.has_relu).into(),
        result: result.into(),
        ..Gathering::zeroed()
    };
    let product =
        Product { cx, layer, to, values, weights: given, sources: weights.addresses(), job };
    match layer.is_depthwise() {
        true => product.by_channel(),
        false => {
            Product { layer: joined, ..product }.in_tiles(card, Tile::for_gather(card, joined, to))
        }
    }
}

/// What both kinds of layer start from. All its memory is fenced, and has the layer's shape.
struct Product<'a> {
    cx: &'a AnyContext,
    layer: &'a Layer<'a>,
    to: Side,
    values: View<'a, u8>,
    weights: jobs::Weights,
    /// All that `weights` points to.
    sources: Vec<Range<u64>>,
    job: Gathering,
}

impl Product<'_> {
    fn in_tiles(self, card: Card, tile: Tile) -> Result<()> {
        let Self { cx, layer, to, values, weights, job, .. } = self;
        let (stream, arrange) = (cx.stream(), ARRANGE.get([layer.value, layer.weight]));
        load_together(stream, &[GATHER.get(tile), arrange])?;
        let (inputs, outputs) = (layer.in_group(to.other()), layer.in_group(to));
        let features = Chunks::in_sectors(cx, layer, values, inputs)?;

        let (depths, column_tiles) =
            (inputs.div_ceil(tile.depth()).max(1), outputs.div_ceil(tile.columns));
        let (slices, line_chunks) = (layer.groups * column_tiles, tile.line_bytes() / CHUNK_BYTES);
        let chunks = [layer.map.taps(), depths, tile.columns, line_chunks];
        let chunks = chunks.into_iter().fold(slices, usize::saturating_mul);
        let tiling = Tiling {
            columns: tile.columns as u32,
            column_tiles: column_tiles as u32,
            line_chunks: line_chunks as u32,
            depths: depths as u32,
            joined: layer.joined as u32,
        };
        let (tiles, splits) =
            (layer.map.rows(to).div_ceil(tile.rows()) * slices, tile.splits(card, layer, to));
        let split_tiles = if splits > 1 { tiles } else { 0 };

        let weights = jobs::Weights { to_tf32: tile.rounds_to_tf32().into(), ..weights };
        // SAFETY: it writes every chunk of the matrices, the rescalings and the tickets.
        let pack = |stream: &Stream, packed| unsafe {
            let over_chunks = Launch::over(stream, chunks, THREADS).overlapping();
            arrange.load(stream)?.arrange_matrices(over_chunks, weights, tiling, packed)
        };
        let (_memory, packed) =
            self.packed(chunks.saturating_mul(CHUNK_BYTES), split_tiles, pack)?;
        let tile_bytes = tile.rows() * tile.columns * layer.value.sum().bytes();
        let mut partials = blank(cx.scratch(), split_tiles * splits * tile_bytes)?;
        let job = Gathering {
            features: features.values,
            matrices: packed.matrices.into(),
            rescalings: packed.rescalings.into(),
            groups: layer.groups as u32,
            chunks: features.in_run as u32,
            outputs: outputs as u32,
            own_inputs: weights.inputs,
            own_outputs: weights.outputs,
            depths: tiling.depths,
            column_tiles: tiling.column_tiles,
            splits: splits as u32,
            partials: (&mut partials).into(),
            tickets: packed.tickets,
            ..job
        };
        let launch = Launch::new(stream, tiles * splits, tile.threads())
            .with_shared_bytes(tile.shared_bytes())
            .overlapping();
        // SAFETY: it reads only rows that the map names, and places that the plan has. A tile that is split
        // has its ticket and its partial sums.
        unsafe { GATHER.get(tile).load(stream)?.gather_products(launch, job) }
    }

    fn by_channel(self) -> Result<()> {
        let Self { cx, layer, to, values, weights, job, .. } = self;
        let (stream, arrange) = (cx.stream(), ARRANGE.get([layer.value, layer.weight]));
        load_together(stream, &[DEPTHWISE.get(layer.value), arrange])?;
        let features = Chunks::new(cx, layer, values, layer.groups)?;
        let width = features.in_run * CHUNK_BYTES / layer.value.bytes();
        let len = layer.map.taps() * width;
        // SAFETY: it writes every row of weights, and the rescalings.
        let pack = |stream: &Stream, packed| unsafe {
            arrange.load(stream)?.arrange_rows(
                Launch::over(stream, len, THREADS),
                weights,
                width as u32,
                packed,
            )
        };
        let (_memory, packed) = self.packed(len * layer.value.bytes(), 0, pack)?;
        let job = Gathering {
            features: features.values,
            matrices: packed.matrices.into(),
            rescalings: packed.rescalings.into(),
            chunks: features.in_run as u32,
            groups: 1,
            outputs: weights.groups,
            ..job
        };
        let team = features.in_run.div_ceil(features.in_run.div_ceil(LARGEST_TEAM));
        let blocks =
            layer.map.rows(to).div_ceil(THREADS as usize / team) * features.in_run.div_ceil(team);
        let launch = Launch::new(stream, blocks, THREADS);
        // SAFETY: it reads only rows that the map names, and places that the plan has.
        unsafe {
            DEPTHWISE.get(layer.value).load(stream)?.gather_channels(launch, job, team as u32)
        }
    }

    /// The weight as `pack` writes it, and the memory that must outlive the launches.
    fn packed(
        &self,
        matrix_bytes: usize,
        tickets: usize,
        pack: impl FnOnce(&Stream, Packed) -> Result<()>,
    ) -> Result<(Arc<AnyArray<u8>>, Packed)> {
        // The weight itself is the first source.
        let rescaled = if self.sources.len() > 1 { self.layer.channels(self.to) } else { 0 };
        let ticket_bytes = (tickets * size_of::<u32>()).next_multiple_of(ALIGNMENT);
        let head = (ticket_bytes + rescaled * 2 * self.layer.value.sum().bytes())
            .next_multiple_of(ALIGNMENT);
        let parts_of = |memory: &AnyArray<u8>| {
            let start = PtrMut::at(memory.device_ptr());
            Packed {
                tickets: PtrMut::at(start.address()),
                ticket_count: tickets as u64,
                rescalings: if rescaled > 0 { start.offset(ticket_bytes) } else { PtrMut::NULL },
                matrices: start.offset(head),
            }
        };
        let memory = runner::constant(self.cx, &self.sources, |cx| {
            let memory = blank(cx.output(), head.saturating_add(matrix_bytes))?;
            pack(cx.stream(), parts_of(&memory)).map(|()| memory)
        })?;
        let packed = parts_of(&memory);
        Ok((memory, packed))
    }
}
