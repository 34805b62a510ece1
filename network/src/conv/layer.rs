//! A convolution's checked arguments, with their types hidden.
//!
//! A convolution and its transpose are one bilinear form, whose weight is `(target channels, source
//! channels / groups, taps)`. A pass either *gathers* values to one side, as the forward pass and
//! the features' gradient do, or multiplies the values of both sides into the weight's gradient.

use std::ops::Range;

use cuscratch_alloc::{Error, Fenced, Result, Stream};
use cuscratch_kernel::internal::check_len;

use super::{ConvOptions, Filter};
use crate::map::{Map, Side};
use crate::norm::Checked;
use crate::{ConvViews, DType, Float};

const MAX_CHANNELS: usize = 1 << 24;
/// No tile that joins groups has more channels.
const MOST_JOINED: usize = 64;

#[derive(Clone, Copy)]
pub(super) struct Layer<'a> {
    pub(super) map: &'a Map,
    pub(super) source_channels: usize,
    pub(super) target_channels: usize,
    pub(super) groups: usize,
    /// How many of the caller's groups each of those is.
    pub(super) joined: usize,
    pub(super) value: DType,
    pub(super) weight: DType,
    pub(super) allows_tf32: bool,
    /// Whether the weight is `(source channels, target channels / groups, taps)` instead.
    pub(super) has_source_first: bool,
}

/// A filter's arrays, fenced, and what follows it.
pub(super) struct Weights<'a> {
    pub(super) weight: Fenced<'a, u8>,
    pub(super) bias: Option<Fenced<'a, u8>>,
    /// For the result. Its statistics are given.
    pub(super) norm: Option<Checked<'a>>,
}

impl Weights<'_> {
    /// Those of the weight, and then of the bias and of the norm's parameters.
    pub(super) fn addresses(&self) -> Vec<Range<u64>> {
        let of_norm =
            self.norm.iter().flat_map(|norm| [&norm.affine, &norm.given]).flatten().flatten();
        let arrays = [&self.weight].into_iter().chain(&self.bias).chain(of_norm);
        arrays.map(|array| array.device_ptr()..array.device_ptr() + array.len() as u64).collect()
    }
}

impl<'a> Layer<'a> {
    /// For features of `inputs` channels. The options' norm is left out.
    pub(super) fn new<T: Float, W: Float>(
        map: &'a Map,
        inputs: usize,
        Filter { weight, outputs, has_outputs_first }: Filter<'a, W>,
        options: ConvViews<'a, T, W>,
        stream: &'a Stream,
    ) -> Result<(Self, Weights<'a>)> {
        let ConvOptions { direction, bias, groups, tf32: allows_tf32, .. } = options;
        let to = direction.result_side();
        let (source_channels, target_channels) = to.pick((outputs, inputs), (inputs, outputs));
        let (value, kind) = (T::DTYPE, W::DTYPE);
        let layer = Self {
            map,
            source_channels,
            target_channels,
            groups,
            joined: 1,
            value,
            weight: kind,
            allows_tf32,
            has_source_first: has_outputs_first && to == Side::Source,
        };
        layer.check(weight.len())?;
        bias.map_or(Ok(()), |bias| check_len("bias", bias.len(), &[outputs]))?;
        let bias = bias.map(|bias| bias.cast()?.fence("bias", stream)).transpose()?;
        Ok((layer, Weights { weight: weight.cast()?.fence("weight", stream)?, bias, norm: None }))
    }

    fn check(&self, weight_len: usize) -> Result<()> {
        let (channels, groups) = ([self.source_channels, self.target_channels], self.groups);
        if channels.iter().any(|&count| count > MAX_CHANNELS) {
            return Err(Error::invalid("weight", "a layer has at most 2^24 channels"));
        }
        if !(1..=MAX_CHANNELS).contains(&groups) || channels.iter().any(|count| count % groups > 0)
        {
            let reason = format!("{channels:?} channels cannot be split into {groups}");
            return Err(Error::invalid("groups", reason));
        }
        let [x, y, z] = self.map.geometry.kernel().map(|side| side as usize);
        let shape = [self.target_channels, self.in_group(Side::Source), x, y, z];
        check_len("weight", weight_len, &shape)
    }

    pub(super) fn channels(&self, side: Side) -> usize {
        side.pick(self.source_channels, self.target_channels)
    }

    pub(super) fn in_group(&self, side: Side) -> usize {
        self.channels(side) / self.groups
    }

    pub(super) fn is_depthwise(&self) -> bool {
        [self.source_channels, self.target_channels] == [self.groups; 2]
    }

    /// The layer as it would be if as many of its groups were one as `fit` says.
    pub(super) fn joined(&self, fit: impl Fn(&Self) -> bool) -> Self {
        let counts = (2..=self.groups.min(MOST_JOINED)).rev();
        let counts = counts.filter(|&count| self.groups.is_multiple_of(count));
        counts
            .map(|count| Self { groups: self.groups / count, joined: count, ..*self })
            .find(fit)
            .unwrap_or(*self)
    }

    /// The number of weights of one tap.
    pub(super) fn matrix_len(&self) -> usize {
        self.target_channels * self.in_group(Side::Source)
    }

    /// Within a group's matrix, the steps to the next channel of `side` and of the other side.
    pub(super) fn steps(&self, side: Side) -> [usize; 2] {
        let last = if self.has_source_first { Side::Target } else { Side::Source };
        if side == last { [1, self.in_group(last)] } else { [self.in_group(last), 1] }
    }
}
