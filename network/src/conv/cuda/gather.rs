//! Gathering values to one side: arrange the weight, and gather.

use bytemuck::Zeroable;
use cuscratch_alloc::{AnyContext, Result, View};
use cuscratch_kernel::internal::{blank, load_together};
use cuscratch_kernel::{Launch, Ptr, PtrMut};

use super::chunks::Chunks;
use super::jobs::{self, ARRANGE, DEPTHWISE, GATHER, Gathering, Tiling};
use super::tile::Tile;
use super::{CHUNK_BYTES, Card, THREADS};
use crate::AnyArray;
use crate::conv::layer::{Layer, Weights};
use crate::map::Side;
use crate::norm::Checked;

pub(in crate::conv) fn convolve(
    cx: &AnyContext,
    card: Card,
    layer: &Layer<'_>,
    to: Side,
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
    let rescaled = if weights.bias.is_some() || norm.is_some() { layer.channels(to) } else { 0 };
    let mut rescalings = blank(cx.scratch(), rescaled * 2 * layer.value.sum().bytes())?;
    let rescalings = if rescaled > 0 { PtrMut::from(&mut rescalings) } else { PtrMut::NULL };
    let run = if layer.is_depthwise() { layer.groups } else { layer.in_group(to) };
    let residual = norm.and_then(|norm| norm.residual.as_deref());
    let residual = residual.map(|&values| Chunks::new(cx, layer, values, run)).transpose()?;
    let job = Gathering {
        plan: layer.map.neighbors(to).plan(layer.map.taps()),
        rescalings: rescalings.into(),
        residual: residual.as_ref().map_or(Ptr::NULL, |residual| residual.values),
        has_relu: norm.is_some_and(|norm| norm.has_relu).into(),
        result: result.into(),
        ..Gathering::zeroed()
    };
    let product = Product { cx, layer, to, values, weights: given, rescalings, job };
    match layer.is_depthwise() {
        true => product.by_channel(),
        false => product.in_tiles(Tile::for_gather(card, layer, to)),
    }
}

/// What both kinds of layer start from. All its memory is fenced, and has the layer's shape.
struct Product<'a> {
    cx: &'a AnyContext,
    layer: &'a Layer<'a>,
    to: Side,
    values: View<'a, u8>,
    weights: jobs::Weights,
    rescalings: PtrMut<u8>,
    job: Gathering,
}

impl Product<'_> {
    fn in_tiles(self, tile: Tile) -> Result<()> {
        let Self { cx, layer, to, values, weights, rescalings, job } = self;
        let (stream, arrange) = (cx.stream(), ARRANGE.get([layer.value, layer.weight]));
        load_together(stream, &[GATHER.get(tile), arrange])?;
        let (inputs, outputs) = (layer.in_group(to.other()), layer.in_group(to));
        let features = Chunks::new(cx, layer, values, inputs)?;

        let (depths, column_tiles) =
            (inputs.div_ceil(tile.depth()).max(1), outputs.div_ceil(tile.columns));
        let (slices, line_chunks) = (layer.groups * column_tiles, tile.line_bytes() / CHUNK_BYTES);
        let chunks = [layer.map.taps(), depths, tile.columns, line_chunks];
        let chunks = chunks.into_iter().fold(slices, usize::saturating_mul);
        let mut matrices = blank(cx.scratch(), chunks.saturating_mul(CHUNK_BYTES))?;
        let tiling = Tiling {
            columns: tile.columns as u32,
            column_tiles: column_tiles as u32,
            line_chunks: line_chunks as u32,
            depths: depths as u32,
        };
        let weights = jobs::Weights { to_tf32: tile.rounds_to_tf32().into(), ..weights };
        let job = Gathering {
            features: features.values,
            matrices: (&matrices).into(),
            groups: weights.groups,
            chunks: features.in_run as u32,
            outputs: weights.outputs,
            depths: tiling.depths,
            column_tiles: tiling.column_tiles,
            ..job
        };
        let blocks = layer.map.rows(to).div_ceil(tile.rows()) * slices;
        let launch =
            Launch::new(stream, blocks, tile.threads()).with_shared_bytes(tile.shared_bytes());
        // SAFETY: the first kernel writes every chunk of the matrices, and the rescalings. The second reads
        // only rows that the map names, and places that the plan has.
        unsafe {
            let over_chunks = Launch::over(stream, chunks, THREADS);
            arrange.load(stream)?.arrange_matrices(
                over_chunks,
                weights,
                tiling,
                (&mut matrices).into(),
                rescalings,
            )?;
            GATHER.get(tile).load(stream)?.gather_products(launch, job)
        }
    }

    fn by_channel(self) -> Result<()> {
        let Self { cx, layer, to, values, weights, rescalings, job } = self;
        let (stream, arrange) = (cx.stream(), ARRANGE.get([layer.value, layer.weight]));
        load_together(stream, &[DEPTHWISE.get(layer.value), arrange])?;
        let features = Chunks::new(cx, layer, values, layer.groups)?;
        let width = features.in_run * CHUNK_BYTES / layer.value.bytes();
        let mut rows = blank(cx.scratch(), layer.map.taps() * width * layer.value.bytes())?;
        let job = Gathering {
            features: features.values,
            matrices: (&rows).into(),
            chunks: features.in_run as u32,
            outputs: weights.groups,
            ..job
        };
        let over_weights = Launch::over(stream, layer.map.taps() * width, THREADS);
        let over_chunks = Launch::over(stream, layer.map.rows(to) * features.in_run, THREADS);
        // SAFETY: the first kernel writes every row of weights, and the rescalings. The second reads only
        // rows that the map names, and places that the plan has.
        unsafe {
            arrange.load(stream)?.arrange_rows(
                over_weights,
                weights,
                width as u32,
                (&mut rows).into(),
                rescalings,
            )?;
            DEPTHWISE.get(layer.value).load(stream)?.gather_channels(over_chunks, job)
        }
    }
}
