//! Sparse convolution, its transpose, and their gradients.

mod arguments;
mod cpu;
mod cuda;
mod layer;

pub use arguments::{ConvGradients, ConvOptions, ConvViews, Direction, Filter, Wanted};
use cuda::Card;
use cuscratch_alloc::{
    AnyContext, Buffer, Context, Error, Features, Fenced, Result, ScratchBuffer, View,
};
use cuscratch_kernel::internal::blank;
use layer::{Layer, Weights};

use crate::map::{Map, Side};
use crate::norm::Checked;
use crate::{AnyArray, Float, KernelMap};

const UNFOLDABLE: &str = "only one in evaluation can be folded; call `batch_norm` instead";

/// Features of the map's target from those of its source, or [the other way](Direction).
///
/// At the result's voxels it equals torch's `conv3d`, over zeros wherever the input is not active.
/// The weight is rounded to the features' type, sums are in f32 (f64 for f64), and every run on one
/// card gives the same bits.
///
/// It takes two launches, and does not wait for the host. Scratch is a packed copy of the weight, which
/// a [`Runner`](cuscratch_topology::Runner) makes only once, and on few rows some partial sums. Features are first copied
/// if a group's part of a row is not 16 bytes or an aligned multiple of 32, unless several groups together are.
///
/// ```
/// # use cuscratch_alloc::{Context, Features, Stream};
/// # use cuscratch_network::{self as network, ConvOptions, Filter, NormOptions};
/// # use cuscratch_topology::{self as topology, ConvGeometry, Transform};
/// # let cx = Context::new(Stream::host());
/// let grid = topology::from_ijk(&cx, &[[0, 0, 0], [0, 0, 1]], Transform::IDENTITY)?;
/// let map = network::kernel_map(&cx, &grid, &grid, ConvGeometry::new(1, 1))?;
/// let (features, filter) = (Features::new(&[1.0f32, 5.0], 1), Filter::new(&[2.0f32], 1));
/// let norm = NormOptions::default().with_running(&[4.0], &[4.0], false).with_eps(0.0).with_relu();
/// let result = network::conv(&cx, &map, features, filter, ConvOptions::default().with_norm(norm))?;
/// assert_eq!(result.to_vec()?, [0.0, 3.0]);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn conv<T: Float, W: Float, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    map: &KernelMap<impl ScratchBuffer>,
    features: Features<'_, T>,
    filter: Filter<'_, W>,
    options: ConvViews<'_, T, W>,
) -> Result<Buffer<T, O>> {
    forward(&cx.erase(), &map.map, features, filter, options)?.downcast()
}

/// The gradients of [`conv`], given `upstream`, that of its result.
///
/// Each is summed in f32 (f64 for f64) and rounded once, with no atomics. Nothing waits for the host, once the
/// map has its [pairs](KernelMap::pairs). The weight's takes scratch for its partial sums: at least one for each tap, and on
/// millions of pairs up to about 1 MiB for each multiprocessor.
///
/// ```
/// # use cuscratch_alloc::{Context, Features, Stream};
/// # use cuscratch_network::{self as network, Filter, Wanted};
/// # use cuscratch_topology::{self as topology, ConvGeometry, Transform};
/// # let cx = Context::new(Stream::host());
/// let grid = topology::from_ijk(&cx, &[[0, 0, 0], [0, 0, 1]], Transform::IDENTITY)?;
/// let map = network::kernel_map(&cx, &grid, &grid, ConvGeometry::new([1, 1, 3], 1))?;
/// let (features, filter) = (Features::new(&[2.0f32, 3.0], 1), Filter::new(&[1.0f32, 10.0, 100.0], 1));
/// let gradients = network::conv_backward(&cx, &map, features, filter, Default::default(), &[1.0, 1.0], Wanted::default())?;
/// assert_eq!(gradients.features.unwrap().to_vec()?, [11.0, 110.0]);
/// assert_eq!(gradients.weight.unwrap().to_vec()?, [2.0, 5.0, 3.0]);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn conv_backward<'a, T: Float, W: Float, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    map: &KernelMap<impl ScratchBuffer>,
    features: Features<'_, T>,
    filter: Filter<'_, W>,
    options: ConvViews<'_, T, W>,
    upstream: impl Into<View<'a, T>>,
    wanted: Wanted,
) -> Result<ConvGradients<T, W, O>> {
    backward(&cx.erase(), &map.map, features, filter, options, upstream.into(), wanted)
}

fn forward<T: Float, W: Float>(
    cx: &AnyContext,
    map: &Map,
    features: Features<'_, T>,
    filter: Filter<'_, W>,
    options: ConvViews<'_, T, W>,
) -> Result<AnyArray<T>> {
    let (stream, to) = (cx.stream(), options.direction.result_side());
    let values = features.fence("features", map.rows(to.other()), stream)?;
    let (layer, mut weights) = Layer::new(map, features.channels(), filter, options, stream)?;
    if let Some(norm) = options.norm {
        let norm = Checked::new(norm, map.rows(to), filter.outputs, stream)?;
        if norm.given.is_none() {
            return Err(Error::invalid("norm", UNFOLDABLE));
        }
        weights.norm = Some(norm);
    }
    convolve(cx, Card::of(cx)?, &layer, to, &values.into_bytes(), &weights)?.cast()
}

fn backward<T: Float, W: Float, O: ScratchBuffer>(
    cx: &AnyContext,
    map: &Map,
    features: Features<'_, T>,
    filter: Filter<'_, W>,
    options: ConvViews<'_, T, W>,
    upstream: View<'_, T>,
    wanted: Wanted,
) -> Result<ConvGradients<T, W, O>> {
    if options.norm.is_some() {
        return Err(Error::invalid("norm", UNFOLDABLE));
    }
    let (stream, to) = (cx.stream(), options.direction.result_side());
    let from = to.other();
    let values = features.fence("features", map.rows(from), stream)?;
    let (layer, mut weights) = Layer::new(map, features.channels(), filter, options, stream)?;
    if layer.has_source_first {
        return Err(Error::invalid(
            "filter",
            "for a gradient, a transposed weight must have its inputs first",
        ));
    }
    let upstream =
        Features::new(upstream, filter.outputs).fence("upstream", map.rows(to), stream)?;
    let (values, upstream, has_bias) =
        (&values.into_bytes(), &upstream.into_bytes(), weights.bias.take().is_some());

    let card = Card::of(cx)?;
    let (sources, targets) = to.pick((upstream, values), (values, upstream));
    let for_features = || convolve(cx, card, &layer, from, upstream, &weights)?.cast()?.downcast();
    let for_weight = || weight_gradient(cx, card, &layer, sources, targets)?.cast()?.downcast();
    let for_bias = || sum_rows(cx, card, &layer, to, upstream)?.cast()?.downcast();
    Ok(ConvGradients {
        weight: wanted.weight.then(for_weight).transpose()?,
        bias: (wanted.bias && has_bias).then(for_bias).transpose()?,
        features: wanted.features.then(for_features).transpose()?,
    })
}

/// The values of the side `to`, from `values` of the other.
fn convolve(
    cx: &AnyContext,
    card: Option<Card>,
    layer: &Layer<'_>,
    to: Side,
    values: &Fenced<'_, u8>,
    weights: &Weights<'_>,
) -> Result<AnyArray<u8>> {
    let neighbors = &*layer.map.neighbors(cx, to, layer.matrix_len())?;
    let _fence = neighbors.fence(cx.stream())?;
    let bytes = layer.map.rows(to) * layer.channels(to) * layer.value.bytes();
    let mut result = blank(cx.output(), bytes)?;
    match card {
        _ if bytes == 0 => {}
        None => cpu::convolve(cx, layer, to, values.host(), weights, result.host_mut())?,
        Some(card) => {
            cuda::convolve(cx, card, layer, (to, neighbors), **values, weights, &mut result)?
        }
    }
    Ok(result)
}

/// For each tap, the sum over its pairs of the outer product of their rows.
fn weight_gradient(
    cx: &AnyContext,
    card: Option<Card>,
    layer: &Layer<'_>,
    sources: &Fenced<'_, u8>,
    targets: &Fenced<'_, u8>,
) -> Result<AnyArray<u8>> {
    let bytes = layer.matrix_len() * layer.map.taps() * layer.weight.bytes();
    let mut result = blank(cx.output(), bytes)?;
    // A fixed capacity has no pairs, which is an error on both back ends.
    if let Some(card) = card.filter(|_| layer.is_depthwise() && !layer.map.is_fixed()) {
        let neighbors = &*layer.map.neighbors(cx, Side::Target, layer.matrix_len())?;
        let _fence = neighbors.fence(cx.stream())?;
        cuda::depthwise_gradient(cx, card, layer, neighbors, [**sources, **targets], &mut result)?;
        return Ok(result);
    }
    let _fence = layer.map.pairs()?.fence(cx.stream())?;
    match card {
        _ if bytes == 0 => {}
        None => cpu::weight_gradient(cx, layer, sources.host(), targets.host(), result.host_mut())?,
        Some(card) => cuda::weight_gradient(cx, card, layer, **sources, **targets, &mut result)?,
    }
    Ok(result)
}

/// The sum of all rows of `values`, which are on `side`, in the weight's type.
fn sum_rows(
    cx: &AnyContext,
    card: Option<Card>,
    layer: &Layer<'_>,
    side: Side,
    values: &Fenced<'_, u8>,
) -> Result<AnyArray<u8>> {
    if layer.map.grids(side).is_fixed() {
        return Err(Error::invalid(
            "map",
            "a bias's gradient would sum the padding rows of a fixed capacity; `resolve` its grids",
        ));
    }
    let mut result = blank(cx.output(), layer.channels(side) * layer.weight.bytes())?;
    match card {
        _ if result.is_empty() => {}
        None => cpu::sum_rows(cx, layer, side, values.host(), result.host_mut())?,
        Some(card) => cuda::sum_rows(cx, card, layer, side, **values, &mut result)?,
    }
    Ok(result)
}
