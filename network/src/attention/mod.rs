//! Attention within groups.
//!
//! Its three passes have one shape. Some consecutive places of the order stay put, while the places that they meet stream
//! by, and the scores between the two are never stored.
//!
//! | Pass | Stays | Streams | Sums |
//! |---|---|---|---|
//! | Forward | Queries | Keys and values | The result |
//! | For queries | Queries and upstream | Keys and values | The queries' gradient |
//! | For keys | Keys and values | Queries and upstream | The keys' and the values' gradients |
//!
//! Each row of each result is summed in one place, so no atomics are needed.

mod cpu;
mod cuda;
mod qkv;
mod rotary;

use std::fmt;
use std::sync::Arc;

use cuscratch_alloc::{
    AnyContext, Buffer, Context, DeviceBuffer, Error, Features, Fenced, Result, ScratchBuffer,
    Stream, View,
};
use cuscratch_kernel::Toolchain;
use cuscratch_kernel::internal::{Architecture, blank};
use qkv::Heads;
pub use qkv::{Qkv, check_heads};
pub use rotary::{check_rotary, rotary, rotary_backward};

use crate::groups::{FencedRuns, Runs};
use crate::{AnyArray, DType, Float, Groups};

/// The result of [`attention`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Attended<T, O: ScratchBuffer = DeviceBuffer> {
    /// `(rows, heads, width)`.
    pub values: Buffer<T, O>,
    /// What [`attention_backward`] needs beside those.
    pub softmax: Softmax,
}

/// One number for each row and head, from which a backward pass finds the weights again. Its memory is of the result type, and
/// it keeps the groups.
pub struct Softmax {
    runs: Arc<Runs>,
    /// By head and then by place: the *level*, which is the product of a query and a key that would have a weight of 1.
    levels: AnyArray<u8>,
    /// That of the levels.
    sum: DType,
}

/// `softmax(q k^T / sqrt(width)) v` within each group, for each head. Rows go in and come out in the grid's order.
///
/// Sums are in f32 (f64 for f64), and every run on one card gives the same bits. f16 is multiplied on tensor cores, and so is
/// bf16 from compute capability 8.0. What is not finite stays in its group. It is one launch, takes no scratch, and does not
/// wait for the host.
///
/// ```
/// # use cuscratch_alloc::{Context, Stream};
/// # use cuscratch_network::{self as network, Grouping, Qkv};
/// # use cuscratch_topology::{self as topology, Transform};
/// # let cx = Context::new(Stream::host());
/// let grid = topology::from_ijk(&cx, &[[0, 0, 0], [0, 5, 0], [1, 0, 0]], Transform::IDENTITY)?;
/// let windows = network::groups(&cx, &grid, Grouping::windows(4, 0))?;
/// // With equal scores, each row gets the mean of its window.
/// let (zeros, values) = ([0.0f32; 3], [1.0, 7.0, 2.0]);
/// let attended = network::attention(&cx, &windows, Qkv::apart([&zeros, &zeros, &values], 1, 1))?;
/// assert_eq!(attended.values.to_vec()?, [1.5, 7.0, 1.5]);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn attention<T: Float, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    groups: &Groups<impl ScratchBuffer>,
    qkv: Qkv<'_, T>,
) -> Result<Attended<T, O>> {
    let (runs, heads) = (groups.runs.fence(cx.stream())?, qkv.fence(groups.rows(), cx.stream())?);
    let [values, levels] = forward(&cx.erase(), Task::new(&runs, &heads, cx.stream())?)?;
    let softmax = Softmax { runs: groups.runs.clone(), levels, sum: T::DTYPE.sum() };
    Ok(Attended { values: values.cast()?.downcast()?, softmax })
}

/// The gradients of [`attention`] for the queries, keys and values, as one array of `(rows, 3, heads, width)`.
///
/// It takes the same inputs, the `values` and the `softmax` that those gave, and `upstream`, the gradient of the
/// values. It is two launches, with scratch for two sums for each row and head.
pub fn attention_backward<'a, T: Float, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    qkv: Qkv<'_, T>,
    values: impl Into<View<'a, T>>,
    softmax: &Softmax,
    upstream: impl Into<View<'a, T>>,
) -> Result<Buffer<T, O>> {
    let (stream, rows) = (cx.stream(), softmax.runs.rows());
    let (runs, heads) = (softmax.runs.fence(stream)?, qkv.fence(rows, stream)?);
    if (softmax.sum, softmax.levels.len()) != (T::DTYPE.sum(), level_bytes(&heads)) {
        return Err(Error::invalid("softmax", "it is of other heads or types"));
    }
    let channels = heads.heads * heads.width;
    let saved = Saved {
        result: Features::new(values, channels).fence("values", rows, stream)?.into_bytes(),
        upstream: Features::new(upstream, channels).fence("upstream", rows, stream)?.into_bytes(),
        levels: softmax.levels.view().fence("softmax", stream)?,
    };
    backward(&cx.erase(), Task::new(&runs, &heads, stream)?, &saved)?.cast()?.downcast()
}

/// The checked arguments of either direction.
#[derive(Clone, Copy)]
struct Task<'a> {
    runs: &'a FencedRuns<'a>,
    /// How many rows a group is likely to have.
    usual_len: usize,
    /// The most that kernels may use.
    architecture: Architecture,
    heads: &'a Heads<'a>,
}

impl<'a> Task<'a> {
    fn new(runs: &'a FencedRuns<'a>, heads: &'a Heads<'a>, stream: &Stream) -> Result<Self> {
        let toolchain = stream.queue().map(|queue| Toolchain::of(&queue.gpu.info)).transpose()?;
        let architecture = toolchain.map(|toolchain| toolchain.architecture).unwrap_or_default();
        Ok(Self { runs, usual_len: runs.usual_len, architecture, heads })
    }
}

/// What a backward pass reads beside those.
struct Saved<'a> {
    result: Fenced<'a, u8>,
    upstream: Fenced<'a, u8>,
    levels: Fenced<'a, u8>,
}

fn level_bytes(heads: &Heads<'_>) -> usize {
    heads.rows * heads.heads * heads.value.sum().bytes()
}

/// The result, and the levels.
fn forward(cx: &AnyContext, task: Task<'_>) -> Result<[AnyArray<u8>; 2]> {
    let heads = task.heads;
    let mut result = blank(cx.output(), heads.rows * heads.row_bytes())?;
    let mut levels = blank(cx.output(), level_bytes(heads))?;
    match cx.stream().queue() {
        _ if result.is_empty() => {}
        None => cpu::forward(task, result.host_mut(), levels.host_mut()),
        Some(_) => cuda::forward(cx, task, &mut result, &mut levels)?,
    }
    Ok([result, levels])
}

fn backward(cx: &AnyContext, task: Task<'_>, saved: &Saved<'_>) -> Result<AnyArray<u8>> {
    let heads = task.heads;
    let mut gradient = blank(cx.output(), 3 * heads.rows * heads.row_bytes())?;
    // The first pass leaves the second each query's level, and the mean of its weights' gradients.
    let mut of_queries = blank(cx.scratch(), 2 * level_bytes(heads))?;
    match cx.stream().queue() {
        _ if gradient.is_empty() => {}
        None => cpu::backward(task, saved, of_queries.host_mut(), gradient.host_mut()),
        Some(_) => cuda::backward(cx, task, saved, &mut of_queries, &mut gradient)?,
    }
    Ok(gradient)
}

impl fmt::Debug for Softmax {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Softmax(of {} rows and heads)", self.levels.len() / self.sum.bytes())
    }
}
