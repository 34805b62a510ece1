//! Convolution on the host. A task gathers a block of rows that fits the cache, and multiplies it.
//! Tasks do not depend on the number of threads, so neither does the result.

use std::ops::Range;

use cuscratch_alloc::{AnyContext, Result};
use parking_lot::Mutex;
use rayon::prelude::*;

use super::layer::{Layer, Weights};
use crate::AnyArray;
use crate::DType;
use crate::map::{NO_NEIGHBOR, Side};
use crate::real::{Real, in_sum_type};

/// A block has about this many values, within these bounds on its rows.
const BLOCK_VALUES: usize = 1 << 17;
const BLOCK_ROWS: [usize; 2] = [256, 2048];
/// A gradient has up to this many partial sums, and one more for each tap.
const PARTIALS: usize = 32;

pub(super) fn convolve(
    cx: &AnyContext,
    layer: &Layer<'_>,
    to: Side,
    values: &[u8],
    weights: &Weights<'_>,
    result: &mut [u8],
) -> Result<()> {
    in_sum_type!(layer.value, gather_products(cx, layer, to, values, weights, result))
}

pub(super) fn weight_gradient(
    cx: &AnyContext,
    layer: &Layer<'_>,
    sources: &[u8],
    targets: &[u8],
    result: &mut [u8],
) -> Result<()> {
    in_sum_type!(layer.value, sum_outer_products(cx, layer, sources, targets, result))
}

/// In f64, whatever the type: one sum runs over many rows.
pub(super) fn sum_rows(
    cx: &AnyContext,
    layer: &Layer<'_>,
    side: Side,
    values: &[u8],
    result: &mut [u8],
) -> Result<()> {
    let (rows, channels) = (layer.map.rows(side), layer.channels(side));
    let mut partials = cx.scratch().zeros::<f64>(PARTIALS * channels)?;
    partials.host_mut().par_chunks_mut(channels).enumerate().for_each(|(part, sums)| {
        for row in part * rows / PARTIALS..(part + 1) * rows / PARTIALS {
            let places = sums.iter_mut().zip(row * channels..);
            places.for_each(|(sum, at)| *sum += layer.value.read(values, at));
        }
    });
    for channel in 0..channels {
        let sum = partials.host()[channel..].iter().step_by(channels).sum();
        layer.weight.write(result, channel, sum);
    }
    Ok(())
}

fn block_rows(layer: &Layer<'_>) -> usize {
    let widest = layer.source_channels.max(layer.target_channels);
    (BLOCK_VALUES / widest).clamp(BLOCK_ROWS[0], BLOCK_ROWS[1])
}

/// Does `work` for each task, in parallel, with `room` values of scratch.
fn for_each_task<R: Real, T>(
    cx: &AnyContext,
    tasks: impl ExactSizeIterator<Item = T> + Send,
    room: usize,
    work: impl Fn(T, &mut [R]) + Sync,
) -> Result<()> {
    let mut scratch = cx.scratch().zeros(tasks.len().min(rayon::current_num_threads()) * room)?;
    let tasks = Mutex::new(tasks);
    scratch.host_mut().par_chunks_mut(room.max(1)).for_each(|room| {
        std::iter::from_fn(|| tasks.lock().next()).for_each(|task| work(task, room));
    });
    Ok(())
}

fn gather<R: Real>(
    kind: DType,
    values: &[u8],
    channels: usize,
    rows: impl Iterator<Item = i32>,
    gathered: &mut [R],
) {
    let bytes = channels * kind.bytes();
    for (row, place) in rows.zip(gathered.chunks_mut(channels.max(1))) {
        R::widen(kind, &values[row as usize * bytes..][..bytes], place);
    }
}

fn add_products<R: Real>(sums: &mut [R], a: &[R], b: &[R]) {
    sums.iter_mut().zip(a.iter().zip(b)).for_each(|(sum, (&a, &b))| *sum += a * b);
}

/// Each tap's weights together, in the order of the side's table, and rounded as the features are.
fn arrange<R: Real>(
    cx: &AnyContext,
    layer: &Layer<'_>,
    to: Side,
    weight: &[u8],
) -> Result<AnyArray<R>> {
    /// The weights that a task moves of each tap. They are read in order, once.
    const RUN: usize = 256;
    let (taps, len) = (layer.map.taps(), layer.matrix_len());
    let mut matrices = cx.scratch().zeros(taps * len)?;
    let mut of_taps =
        Vec::from_iter(matrices.host_mut().chunks_mut(len.max(1)).map(|m| m.chunks_mut(RUN)));
    if layer.map.is_mirrored(to) {
        of_taps.reverse();
    }
    let runs =
        (0..len.div_ceil(RUN)).map(|_| of_taps.iter_mut().flat_map(Iterator::next).collect());
    Vec::<Vec<&mut [R]>>::from_iter(runs).into_par_iter().enumerate().for_each(|(run, of_taps)| {
        for (tap, places) in of_taps.into_iter().enumerate() {
            for (place, at) in places.iter_mut().zip(run * RUN..) {
                *place = R::of(layer.value.round(layer.weight.read(weight, at * taps + tap)));
            }
        }
    });
    Ok(matrices)
}

fn gather_products<R: Real>(
    cx: &AnyContext,
    layer: &Layer<'_>,
    to: Side,
    values: &[u8],
    weights: &Weights<'_>,
    result: &mut [u8],
) -> Result<()> {
    let (neighbors, len) = (layer.map.neighbors(cx, to, 0)?, layer.matrix_len());
    let (inputs, outputs) = (layer.channels(to.other()), layer.channels(to));
    let (k, n, [across, down]) = (layer.in_group(to.other()), layer.in_group(to), layer.steps(to));
    let matrices = arrange::<R>(cx, layer, to, weights.weight.host())?;
    let bias = |at| weights.bias.as_ref().map_or(0.0, |bias| layer.weight.read(bias.host(), at));
    let bias = Vec::from_iter((0..outputs).map(bias).map(R::of));
    let norm = weights.norm.as_ref().map(|norm| (norm, norm.given_channels::<R>()));

    let (height, row_bytes) =
        (block_rows(layer).min(neighbors.rows), outputs * layer.value.bytes());
    // Padding rows stay zeros.
    let result = &mut result[..layer.map.grids(to).host_offsets().total() * row_bytes];
    let blocks = result.chunks_mut(height * row_bytes).enumerate();
    for_each_task(cx, blocks, height * (inputs + 2 * outputs), |(block, result), room: &mut [R]| {
        let rows = result.len() / row_bytes;
        let (sums, room) = room.split_at_mut(rows * outputs);
        let (products, gathered) = room.split_at_mut(rows * outputs);
        sums.chunks_mut(outputs).for_each(|sums| sums.copy_from_slice(&bias));
        let mut pairs = Vec::with_capacity(rows);
        for (tap, matrix) in matrices.host().chunks(len.max(1)).enumerate() {
            let of_block = &neighbors.table.host()[tap * neighbors.rows + block * height..][..rows];
            pairs.clear();
            pairs.extend(of_block.iter().copied().enumerate().filter(|pair| pair.1 != NO_NEIGHBOR));
            gather(layer.value, values, inputs, pairs.iter().map(|pair| pair.1), gathered);
            if layer.is_depthwise() {
                for (&(row, _), values) in pairs.iter().zip(gathered.chunks(inputs)) {
                    add_products(&mut sums[row * outputs..][..outputs], values, matrix);
                }
                continue;
            }
            for group in 0..layer.groups {
                let a = (&gathered[group * k..], [inputs, 1]);
                let b = (&matrix[group * k * n..], [down, across]);
                R::multiply([pairs.len(), k, n], a, b, (&mut products[group * n..], outputs), 0.0);
            }
            for (&(row, _), products) in pairs.iter().zip(products.chunks(outputs)) {
                sums[row * outputs..]
                    .iter_mut()
                    .zip(products)
                    .for_each(|(sum, &term)| *sum += term);
            }
        }
        if let Some((norm, channels)) = &norm {
            for (sums, row) in sums.chunks_mut(outputs).zip(block * height..) {
                norm.apply_to_row(channels, row, sums, &mut products[..outputs]);
            }
        }
        R::narrow(layer.value, sums, result);
    })
}

fn sum_outer_products<R: Real>(
    cx: &AnyContext,
    layer: &Layer<'_>,
    sources: &[u8],
    targets: &[u8],
    result: &mut [u8],
) -> Result<()> {
    let (pairs, len, height) = (&layer.map.pairs()?.lists, layer.matrix_len(), block_rows(layer));
    let (m, n) = (layer.in_group(Side::Target), layer.in_group(Side::Source));
    let (wide, tall) = (layer.source_channels, layer.target_channels);
    let each = pairs.taps.total().div_ceil(PARTIALS).max(height);
    let cut = |all: Range<usize>, len: usize| {
        all.clone().step_by(len).map(move |first| first..all.end.min(first + len))
    };
    let parts = Vec::from_iter(pairs.taps.ranges().flat_map(|of_tap| cut(of_tap, each)));

    let mut partials = cx.scratch().zeros::<R>(parts.len() * len)?;
    let tasks = parts.into_iter().zip(partials.host_mut().chunks_mut(len));
    for_each_task(cx, tasks, height * (wide + tall), |(part, sums), room: &mut [R]| {
        let (left, right) = room.split_at_mut(height * tall);
        for block in cut(part, height) {
            let rows = |side: Side| side.rows_of(pairs).host()[block.clone()].iter().copied();
            gather(layer.value, targets, tall, rows(Side::Target), left);
            gather(layer.value, sources, wide, rows(Side::Source), right);
            if layer.is_depthwise() {
                let both = left.chunks(tall).zip(right.chunks(wide)).take(block.len());
                both.for_each(|(left, right)| add_products(sums, left, right));
                continue;
            }
            for (group, sums) in sums.chunks_mut(m * n).enumerate() {
                let (a, b) = ((&left[group * m..], [1, tall]), (&right[group * n..], [wide, 1]));
                R::multiply([m, block.len(), n], a, b, (sums, n), 1.0);
            }
        }
    })?;

    let counts = Vec::from_iter(pairs.taps.ranges().map(|of_tap| of_tap.len().div_ceil(each)));
    let of_channels = result.par_chunks_mut(counts.len() * layer.weight.bytes());
    of_channels.enumerate().with_min_len(256).for_each(|(at, of_taps)| {
        let mut terms = partials.host().iter().skip(at).step_by(len).map(|&term| term.into());
        for (tap, &count) in counts.iter().enumerate() {
            layer.weight.write(
                of_taps,
                tap,
                terms.by_ref().take(count).fold(0.0, |a, b: f64| a + b),
            );
        }
    });
    Ok(())
}
