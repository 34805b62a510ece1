//! A norm's checked arguments, with their types hidden.

use bytemuck::Pod;
use cuscratch_alloc::{Error, Features, Fenced, Result, Stream, View};
use cuscratch_kernel::internal::check_len;

use crate::{AllReduce, DType, Float, NormOptions, NormViews};

const MAX_CHANNELS: usize = 1 << 24;
const RUNNING: [&str; 2] = ["running_mean", "running_var"];

type Pair<'a> = [Fenced<'a, u8>; 2];

pub(crate) struct Checked<'a> {
    pub(crate) value: DType,
    pub(crate) weight: DType,
    pub(crate) rows: usize,
    pub(crate) channels: usize,
    pub(crate) affine: Option<Pair<'a>>,
    pub(crate) given: Option<Pair<'a>>,
    pub(crate) residual: Option<Fenced<'a, u8>>,
    pub(crate) all_reduce: Option<AllReduce<'a>>,
    pub(crate) epsilon: f64,
    pub(crate) has_relu: bool,
}

/// Running statistics that may be written.
pub(super) struct Averages<'a> {
    pub(super) arrays: Pair<'a>,
    pub(super) momentum: f64,
}

fn fence_pair<'a, W: Pod>(
    names: [&'static str; 2],
    views: [View<'a, W>; 2],
    channels: usize,
    stream: &'a Stream,
) -> Result<Pair<'a>> {
    let [first, second] = [0, 1].map(|i| {
        check_len(names[i], views[i].len(), &[channels])?;
        views[i].cast()?.fence(names[i], stream)
    });
    Ok([first?, second?])
}

impl<'a> Checked<'a> {
    pub(crate) fn new<T: Float, W: Float>(
        options: NormViews<'a, T, W>,
        rows: usize,
        channels: usize,
        stream: &'a Stream,
    ) -> Result<Self> {
        let NormOptions { affine, residual, all_reduce, eps: epsilon, relu: has_relu, .. } =
            options;
        let given = options.running.filter(|_| !options.train).map(|pair| pair.map(|one| one.view));
        if !(1..=MAX_CHANNELS).contains(&channels) {
            return Err(Error::invalid("features", "a norm has from 1 to 2^24 channels"));
        }
        if !(0.0..f64::INFINITY).contains(&epsilon) {
            return Err(Error::invalid("eps", format!("{epsilon} is negative or not finite")));
        }
        let fence = |names, pair: Option<_>| {
            pair.map(|pair| fence_pair(names, pair, channels, stream)).transpose()
        };
        let residual = residual.map(|residual| {
            Features::new(residual.cast()?, channels * size_of::<T>())
                .fence("residual", rows, stream)
        });
        Ok(Self {
            value: T::DTYPE,
            weight: W::DTYPE,
            rows,
            channels,
            affine: fence(["weight", "bias"], affine)?,
            given: fence(RUNNING, given)?,
            residual: residual.transpose()?,
            all_reduce,
            epsilon,
            has_relu,
        })
    }

    /// Those that this norm moves, if any.
    pub(super) fn averages<T: Float, W: Float>(
        &self,
        NormOptions { running, train, momentum, .. }: NormViews<'a, T, W>,
        stream: &'a Stream,
    ) -> Result<Option<Averages<'a>>> {
        let Some([mean, variance]) = running.filter(|_| train) else { return Ok(None) };
        if !mean.is_writable
            || !variance.is_writable
            || mean.view.device_ptr() == variance.view.device_ptr()
        {
            return Err(Error::invalid(
                "running",
                "training needs two separate arrays that it may write",
            ));
        }
        if !(0.0..=1.0).contains(&momentum) {
            return Err(Error::invalid("momentum", format!("{momentum} is not from 0 to 1")));
        }
        let arrays = fence_pair(RUNNING, [mean.view, variance.view], self.channels, stream)?;
        Ok(Some(Averages { arrays, momentum }))
    }

    pub(super) fn row_bytes(&self) -> usize {
        self.channels * self.value.bytes()
    }

    /// The length of a pass's totals: two sums for each channel, and then the number of rows.
    pub(super) fn totals_len(&self) -> usize {
        2 * self.channels + 1
    }
}
