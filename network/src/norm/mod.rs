//! Batch norm and group norm, with a residual and a ReLU in the same passes over the rows.
//!
//! Either direction first sums two terms for each channel, and then goes over the rows again.
//! Between the two, the sums may be shared with other processes.

mod checked;
mod cpu;
pub(crate) mod cuda;
mod group;
mod options;
mod views;

use std::fmt;

use checked::Averages;
pub(crate) use checked::Checked;
use cuscratch_alloc::{
    AnyContext, Buffer, Context, DeviceBuffer, Error, Features, Fenced, Result, ScratchBuffer,
    Stream, View,
};
use cuscratch_kernel::internal::blank;
pub use group::{check_groups, group_norm, group_norm_backward};
pub use options::NormOptions;
pub use views::{AllReduce, NormViews, Statistic};

use crate::DType;
use crate::{AnyArray, Float};

/// The result of [`batch_norm`] or [`group_norm`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Normalized<T, O: ScratchBuffer = DeviceBuffer> {
    /// A row for each of the features'.
    pub values: Buffer<T, O>,
    /// What the backward pass needs.
    pub statistics: Statistics,
}

/// The statistics that a norm used. Their memory is of the result type.
pub struct Statistics {
    /// For each channel, or each member's groups: the mean, and one over the deviation.
    moments: AnyArray<[f64; 2]>,
    /// Whether they depend on the features.
    are_of_rows: bool,
    /// A group norm's members and groups.
    groups: Option<[usize; 2]>,
}

impl Statistics {
    fn fence<'a>(
        &'a self,
        groups: Option<[usize; 2]>,
        len: usize,
        stream: &'a Stream,
    ) -> Result<Fenced<'a, [f64; 2]>> {
        if (self.groups, self.moments.len()) != (groups, len) {
            return Err(Error::invalid(
                "statistics",
                "they are of another number of channels, groups or members",
            ));
        }
        self.moments.view().fence("statistics", stream)
    }
}

/// The result of [`batch_norm_backward`] or [`group_norm_backward`].
#[derive(Debug)]
#[non_exhaustive]
pub struct NormGradients<T, W, O: ScratchBuffer = DeviceBuffer> {
    /// For the features.
    pub features: Buffer<T, O>,
    /// For the residual, if the norm has one.
    pub residual: Option<Buffer<T, O>>,
    /// For the weight, from this process's rows alone.
    pub weight: Buffer<W, O>,
    /// For the bias, likewise.
    pub bias: Buffer<W, O>,
}

/// Normalizes each channel over all rows, as torch's `batch_norm` does, and moves any running
/// statistics towards theirs.
///
/// It computes in f32 (f64 for f64), and rounds once. The statistics are summed so that a large mean
/// costs the variance no digits, and every run on one card gives the same bits. It takes up to three
/// launches, and does not wait for the host. Scratch is 16 bytes for each channel, twice for each
/// multiprocessor. With no parameters to tell `W` by, write `NormViews::<f32>::default()`.
///
/// ```
/// # use cuscratch_alloc::{Context, Features, Stream};
/// # use cuscratch_network::{self as network, NormOptions};
/// # let cx = Context::new(Stream::host());
/// let (mut mean, mut variance) = (cx.upload(&[0.0f32])?, cx.upload(&[1.0f32])?);
/// let options = NormOptions::default().with_eps(0.0).with_affine(&[2.0f32], &[0.5]).with_relu();
/// let options = options.with_running(&mut mean, &mut variance, true).with_momentum(0.5);
/// let result = network::batch_norm(&cx, Features::new(&[1.0f32, 3.0], 1), options)?;
/// assert_eq!(result.values.to_vec()?, [0.0, 2.5]);
/// assert_eq!((mean.to_vec()?, variance.to_vec()?), (vec![1.0], vec![1.5]));
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn batch_norm<T: Float, W: Float, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    features: Features<'_, T>,
    options: NormViews<'_, T, W>,
) -> Result<Normalized<T, O>> {
    let (stream, rows) = (cx.stream(), features.rows());
    let norm = Checked::new(options, rows, features.channels(), stream)?;
    if norm.given.is_none() {
        let what = "a batch norm in training, whose statistics would count padding rows,";
        cuscratch_topology::internal::runner::refuse(cx.device(), what)?;
    }
    let values = features.fence("features", rows, stream)?;
    let averages = norm.averages(options, stream)?;
    let (result, statistics) =
        forward(&cx.erase(), &norm, &values.into_bytes(), averages.as_ref())?;
    Ok(Normalized { values: result.cast()?.downcast()?, statistics })
}

/// The gradients of [`batch_norm`], given `upstream`, that of its result. It takes the same features
/// and options, and costs about as much. It does not need the result.
pub fn batch_norm_backward<'a, T: Float, W: Float, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    features: Features<'_, T>,
    options: NormViews<'_, T, W>,
    statistics: &Statistics,
    upstream: impl Into<View<'a, T>>,
) -> Result<NormGradients<T, W, O>> {
    let (stream, rows, channels) = (cx.stream(), features.rows(), features.channels());
    let norm = Checked::new(options, rows, channels, stream)?;
    let values = features.fence("features", rows, stream)?;
    let upstream = Features::new(upstream, channels).fence("upstream", rows, stream)?;
    let moments = statistics.fence(None, channels, stream)?;
    let saved =
        Saved { values: &values.into_bytes(), moments: &moments, upstream: &upstream.into_bytes() };
    backward(&cx.erase(), &norm, saved, statistics.are_of_rows)?.typed()
}

/// What a channel's values are measured from when they are summed. The variance is a difference of two
/// such sums, and keeps its digits only if that is near the values.
#[derive(Clone, Copy, PartialEq)]
enum Origin {
    FirstRow,
    /// Processes have no row in common. But sums in f64 have digits to spare for narrower values.
    Zero,
    /// For f64 values, the processes agree on their mean first.
    FirstMean,
}

impl Origin {
    fn of(norm: &Checked<'_>) -> Self {
        match norm.all_reduce {
            None if norm.rows > 0 => Self::FirstRow,
            Some(_) if norm.value == DType::F64 => Self::FirstMean,
            _ => Self::Zero,
        }
    }
}

fn forward(
    cx: &AnyContext,
    norm: &Checked<'_>,
    values: &Fenced<'_, u8>,
    averages: Option<&Averages<'_>>,
) -> Result<(AnyArray<u8>, Statistics)> {
    // Nothing is allocated once the running statistics have moved.
    let mut result = blank(cx.output(), values.len())?;
    let mut moments = blank(cx.output(), norm.channels)?;
    let are_of_rows = norm.given.is_none();
    if cx.stream().queue().is_some() {
        cuda::normalize(cx, norm, **values, averages, &mut moments, &mut result)?;
    } else {
        let of_rows = are_of_rows.then(|| cpu::sum_values(cx, norm, values.host())).transpose()?;
        cpu::settle(norm, of_rows.as_ref(), averages, moments.host_mut());
        cpu::normalize(norm, values.host(), moments.host(), 0..norm.rows, result.host_mut());
    }
    Ok((result, Statistics { moments, are_of_rows, groups: None }))
}

/// What a backward pass reads beside the norm.
#[derive(Clone, Copy)]
struct Saved<'a> {
    values: &'a Fenced<'a, u8>,
    moments: &'a Fenced<'a, [f64; 2]>,
    upstream: &'a Fenced<'a, u8>,
}

type Gradients = NormGradients<u8, u8, cuscratch_alloc::AnyBuffer>;

impl Gradients {
    /// `of_channels` is given a number of bytes.
    fn new(
        norm: &Checked<'_>,
        of_rows: impl Fn() -> Result<AnyArray<u8>>,
        of_channels: impl Fn(usize) -> Result<AnyArray<u8>>,
    ) -> Result<Self> {
        Ok(Self {
            features: of_rows()?,
            residual: norm.residual.as_ref().map(|_| of_rows()).transpose()?,
            weight: of_channels(norm.channels * norm.weight.bytes())?,
            bias: of_channels(norm.channels * norm.weight.bytes())?,
        })
    }

    fn typed<T: Float, W: Float, O: ScratchBuffer>(self) -> Result<NormGradients<T, W, O>> {
        Ok(NormGradients {
            features: self.features.cast()?.downcast()?,
            residual: self.residual.map(|found| found.cast()?.downcast()).transpose()?,
            weight: self.weight.cast()?.downcast()?,
            bias: self.bias.cast()?.downcast()?,
        })
    }
}

fn backward(
    cx: &AnyContext,
    norm: &Checked<'_>,
    saved: Saved<'_>,
    are_of_rows: bool,
) -> Result<Gradients> {
    let room = |len| blank(cx.output(), len);
    let mut found = Gradients::new(norm, || room(saved.values.len()), room)?;
    match cx.stream().queue() {
        None => cpu::find_gradients(cx, norm, saved, are_of_rows, &mut found)?,
        Some(_) => cuda::find_gradients(cx, norm, saved, are_of_rows, &mut found)?,
    }
    Ok(found)
}

/// Sums the totals over all processes, if there are others.
fn share(norm: &Checked<'_>, totals: &mut AnyArray<f64>) -> Result<()> {
    let Some(AllReduce(all_reduce)) = norm.all_reduce else { return Ok(()) };
    let stream = totals.stream().clone();
    all_reduce(totals)?;
    if totals.len() != norm.totals_len() || *totals.stream() != stream {
        return Err(Error::invalid("all_reduce", "it gave back another length or stream"));
    }
    Ok(())
}

impl fmt::Debug for Statistics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Statistics({} means and deviations)", self.moments.len())
    }
}
