//! A convolution's checked arguments, with their types hidden.
//!
//! A convolution and its transpose are one bilinear form, whose weight is `(target channels, source
//! channels / groups, taps)`. A pass either *gathers* values to one side, as the forward pass and
//! the features' gradient do, or multiplies the values of both sides into the weight's gradient.

use cuscratch_alloc::{Error, Fenced, Result, Stream};
use cuscratch_kernel::internal::check_len;

use super::{ConvOptions, Filter};
use crate::map::{Map, Side};
use crate::norm::Checked;
use crate::{ConvViews, DType, Float};

const MAX_CHANNELS: usize = 1 << 24;

#[derive(Clone, Copy)]
pub(super) struct Layer<'a> {
    pub(super) map: &'a Map,
    pub(super) source_channels: usize,
    pub(super) target_channels: usize,
    pub(super) groups: usize,
    pub(super) value: DType,
    pub(super) weight: DType,
    pub(super) allows_tf32: bool,
}

/// A filter's arrays, fenced, and what follows it.
pub(super) struct Weights<'a> {
    pub(super) weight: Fenced<'a, u8>,
    pub(super) bias: Option<Fenced<'a, u8>>,
    /// For the result. Its statistics are given.
    pub(super) norm: Option<Checked<'a>>,
}

impl<'a> Layer<'a> {
    /// For features of `inputs` channels. The options' norm is left out.
    pub(super) fn new<T: Float, W: Float>(
        map: &'a Map,
        inputs: usize,
        Filter { weight, outputs }: Filter<'a, W>,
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
            value,
            weight: kind,
            allows_tf32,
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
        let [x, y, z] = self.map.pairs.geometry.kernel().map(|side| side as usize);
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

    /// The number of weights of one tap.
    pub(super) fn matrix_len(&self) -> usize {
        self.target_channels * self.in_group(Side::Source)
    }

    /// Within a group's matrix, the steps to the next channel of `side` and of the other side.
    pub(super) fn steps(&self, side: Side) -> [usize; 2] {
        let width = self.in_group(Side::Source);
        side.pick([1, width], [width, 1])
    }
}
