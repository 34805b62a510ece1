//! Sparse convolution, its transpose, and their gradients.

mod cpu;
mod cuda;
mod filter;
mod layer;

use cuda::Card;
use cuscratch_alloc::{AnyContext, Buffer, Context, Error, Features, Result, ScratchBuffer, View};
use cuscratch_kernel::internal::blank;
pub use filter::{ConvGradients, Filter, Wanted};
use layer::{Layer, Weights};

use crate::map::{Map, Side};
use crate::norm::Checked;
use crate::{AnyArray, ConvMap, Float, Norm};

/// Features of the map's target from those of its source.
///
/// At the target's voxels it equals torch's `conv3d`, over zeros wherever the source is not active.
/// The weight is rounded to the features' type, sums are in f32 (f64 for f64), and every run on one
/// card gives the same bits. See the [crate]'s example.
///
/// It takes two launches, and does not wait for the host. Scratch is a rearranged copy of the
/// weight. Features that do not lie in whole, aligned pieces of 16 bytes, group by group, are first
/// copied into such.
pub fn conv<T: Float, W: Float, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    map: &ConvMap<impl ScratchBuffer>,
    features: Features<'_, T>,
    filter: Filter<'_, W>,
) -> Result<Buffer<T, O>> {
    forward(&cx.erase(), &map.map, Side::Target, features, filter, None)?.downcast()
}

/// Features of the map's source from those of its target. It is to `conv_transpose3d` what [`conv`]
/// is to `conv3d`, and costs the same.
pub fn conv_transpose<T: Float, W: Float, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    map: &ConvMap<impl ScratchBuffer>,
    features: Features<'_, T>,
    filter: Filter<'_, W>,
) -> Result<Buffer<T, O>> {
    forward(&cx.erase(), &map.map, Side::Source, features, filter, None)?.downcast()
}

/// [`conv`] and then [`batch_norm`](crate::batch_norm), for the cost of the first alone: the norm, its
/// residual and its ReLU are applied to the sums before they are rounded. So the norm's
/// [statistics](Norm::with_statistics) must be given, as they are in evaluation.
///
/// ```
/// # use cuscratch_alloc::{Context, Features, Stream};
/// # use cuscratch_network::{self as network, Filter, Norm};
/// # use cuscratch_topology::{self as topology, ConvGeometry, Transform};
/// # let cx = Context::new(Stream::host());
/// let grid = topology::from_ijk(&cx, &[[0, 0, 0], [0, 0, 1]], Transform::IDENTITY)?;
/// let map = network::conv_map(&cx, &grid, &grid, ConvGeometry::new(1, 1))?;
/// let (features, filter) = (Features::new(&[1.0f32, 5.0], 1), Filter::new(&[2.0f32], 1));
/// let norm = Norm::default().with_statistics(&[4.0], &[4.0]).with_eps(0.0).with_relu(true);
/// assert_eq!(network::conv_normalized(&cx, &map, features, filter, norm)?.to_vec()?, [0.0, 3.0]);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn conv_normalized<T: Float, W: Float, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    map: &ConvMap<impl ScratchBuffer>,
    features: Features<'_, T>,
    filter: Filter<'_, W>,
    norm: Norm<'_, T, W>,
) -> Result<Buffer<T, O>> {
    forward(&cx.erase(), &map.map, Side::Target, features, filter, Some(norm))?.downcast()
}

/// As [`conv_normalized`], for [`conv_transpose`].
pub fn conv_transpose_normalized<T: Float, W: Float, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    map: &ConvMap<impl ScratchBuffer>,
    features: Features<'_, T>,
    filter: Filter<'_, W>,
    norm: Norm<'_, T, W>,
) -> Result<Buffer<T, O>> {
    forward(&cx.erase(), &map.map, Side::Source, features, filter, Some(norm))?.downcast()
}

/// The gradients of [`conv`], given `upstream`, that of its result.
///
/// Each is summed in f32 (f64 for f64) and rounded once, with no atomics, and nothing waits for the
/// host. The weight's takes scratch for its partial sums: a few for each multiprocessor, and at
/// least one for each tap.
///
/// ```
/// # use cuscratch_alloc::{Context, Features, Stream};
/// # use cuscratch_network::{self as network, Filter, Wanted};
/// # use cuscratch_topology::{self as topology, ConvGeometry, Transform};
/// # let cx = Context::new(Stream::host());
/// let grid = topology::from_ijk(&cx, &[[0, 0, 0], [0, 0, 1]], Transform::IDENTITY)?;
/// let map = network::conv_map(&cx, &grid, &grid, ConvGeometry::new([1, 1, 3], 1))?;
/// let (features, filter) = (Features::new(&[2.0f32, 3.0], 1), Filter::new(&[1.0f32, 10.0, 100.0], 1));
/// let gradients = network::conv_backward(&cx, &map, features, filter, &[1.0, 1.0], Wanted::default())?;
/// assert_eq!(gradients.features.unwrap().to_vec()?, [11.0, 110.0]);
/// assert_eq!(gradients.weight.unwrap().to_vec()?, [2.0, 5.0, 3.0]);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn conv_backward<'a, T: Float, W: Float, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    map: &ConvMap<impl ScratchBuffer>,
    features: Features<'_, T>,
    filter: Filter<'_, W>,
    upstream: impl Into<View<'a, T>>,
    wanted: Wanted,
) -> Result<ConvGradients<T, W, O>> {
    backward(&cx.erase(), &map.map, Side::Target, features, filter, upstream.into(), wanted)
}

/// The gradients of [`conv_transpose`], as [`conv_backward`] gives those of [`conv`].
pub fn conv_transpose_backward<'a, T: Float, W: Float, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    map: &ConvMap<impl ScratchBuffer>,
    features: Features<'_, T>,
    filter: Filter<'_, W>,
    upstream: impl Into<View<'a, T>>,
    wanted: Wanted,
) -> Result<ConvGradients<T, W, O>> {
    backward(&cx.erase(), &map.map, Side::Source, features, filter, upstream.into(), wanted)
}

fn forward<T: Float, W: Float>(
    cx: &AnyContext,
    map: &Map,
    to: Side,
    features: Features<'_, T>,
    filter: Filter<'_, W>,
    norm: Option<Norm<'_, T, W>>,
) -> Result<AnyArray<T>> {
    let _fence = map.fence(cx.stream())?;
    let values = features.fence("features", map.rows(to.other()), cx.stream())?;
    let (layer, mut weights) =
        Layer::new::<T, W>(map, to, features.channels(), filter, cx.stream())?;
    if let Some(norm) = norm {
        let norm = Checked::new(norm, map.rows(to), filter.outputs, cx.stream())?;
        if norm.given.is_none() {
            let reason = "only one with given statistics can be folded; call `batch_norm` instead";
            return Err(Error::invalid("norm", reason));
        }
        weights.norm = Some(norm);
    }
    carry(cx, Card::of(cx)?, &layer, to, values.cast()?, &weights)?.cast()
}

fn backward<T: Float, W: Float, O: ScratchBuffer>(
    cx: &AnyContext,
    map: &Map,
    to: Side,
    features: Features<'_, T>,
    filter: Filter<'_, W>,
    upstream: View<'_, T>,
    wanted: Wanted,
) -> Result<ConvGradients<T, W, O>> {
    let (stream, from) = (cx.stream(), to.other());
    let _fence = map.fence(stream)?;
    let values = features.fence("features", map.rows(from), stream)?;
    let (layer, mut weights) = Layer::new::<T, W>(map, to, features.channels(), filter, stream)?;
    let upstream =
        Features::new(upstream, filter.outputs).fence("upstream", map.rows(to), stream)?;
    let (values, upstream, has_bias) =
        (values.cast()?, upstream.cast()?, weights.bias.take().is_some());

    let card = Card::of(cx)?;
    let (sources, targets) = to.pick((upstream, values), (values, upstream));
    let for_features = || carry(cx, card, &layer, from, upstream, &weights)?.cast()?.downcast();
    let for_weight = || correlate(cx, card, &layer, sources, targets)?.cast()?.downcast();
    let for_bias = || sum_rows(cx, card, &layer, to, upstream)?.cast()?.downcast();
    Ok(ConvGradients {
        weight: wanted.weight.then(for_weight).transpose()?,
        bias: (wanted.bias && has_bias).then(for_bias).transpose()?,
        features: wanted.features.then(for_features).transpose()?,
    })
}

/// The values of the side `to`, from `values` of the other.
fn carry(
    cx: &AnyContext,
    card: Option<Card>,
    layer: &Layer<'_>,
    to: Side,
    values: View<'_, u8>,
    weights: &Weights<'_>,
) -> Result<AnyArray<u8>> {
    let bytes = layer.map.rows(to) * layer.channels(to) * layer.value.bytes();
    let mut result = blank(cx.output(), bytes)?;
    match card {
        _ if bytes == 0 => {}
        None => cpu::carry(cx, layer, to, values.host(), weights, result.host_mut())?,
        Some(card) => cuda::carry(cx, card, layer, to, values, weights, &mut result)?,
    }
    Ok(result)
}

/// For each tap, the sum over its pairs of the outer product of their rows.
fn correlate(
    cx: &AnyContext,
    card: Option<Card>,
    layer: &Layer<'_>,
    sources: View<'_, u8>,
    targets: View<'_, u8>,
) -> Result<AnyArray<u8>> {
    let bytes = layer.matrix_len() * layer.map.taps() * layer.weight.bytes();
    let mut result = blank(cx.output(), bytes)?;
    match card {
        _ if bytes == 0 => {}
        None => cpu::correlate(cx, layer, sources.host(), targets.host(), result.host_mut())?,
        Some(card) => cuda::correlate(cx, card, layer, sources, targets, &mut result)?,
    }
    Ok(result)
}

/// The sum of all rows of `values`, which are on `side`, in the weight's type.
fn sum_rows(
    cx: &AnyContext,
    card: Option<Card>,
    layer: &Layer<'_>,
    side: Side,
    values: View<'_, u8>,
) -> Result<AnyArray<u8>> {
    let mut result = blank(cx.output(), layer.channels(side) * layer.weight.bytes())?;
    match card {
        _ if result.is_empty() => {}
        None => cpu::sum_rows(cx, layer, side, values.host(), result.host_mut())?,
        Some(card) => cuda::sum_rows(cx, card, layer, side, values, &mut result)?,
    }
    Ok(result)
}
