//! The dense parts of our own layers. Unlike tch's, they return errors, and take features of any type.

use cuscratch_alloc::{Error, Result};
use cuscratch_network::internal::check_channels;
use tch::Tensor;
use tch::nn::{Init, Path};

use super::SparseTensor;
use crate::call::{Convert, OrError};
use crate::networks::computed_in;

/// Fails unless `x` has so many.
pub(super) fn check_inputs(x: &SparseTensor, inputs: i64) -> Result<()> {
    match x.features.size()[1] {
        given if given == inputs => Ok(()),
        given => Err(Error::invalid(
            "x",
            format!("it has {given} channels, and the layer takes {inputs}"),
        )),
    }
}

/// It has the variables of torch's, which start as those do.
#[derive(Debug)]
pub(super) struct Linear {
    weight: Tensor,
    bias: Option<Tensor>,
}

impl Linear {
    pub(super) fn new(path: Path<'_>, inputs: i64, outputs: i64, has_bias: bool) -> Result<Self> {
        check_channels("inputs", inputs)?;
        check_channels("outputs", outputs)?;
        let up = (inputs as f64).sqrt().recip();
        let variable =
            |name, shape: &[i64]| path.f_var(name, shape, Init::Uniform { lo: -up, up }).or_error();
        Ok(Self {
            weight: variable("weight", &[outputs, inputs])?,
            bias: has_bias.then(|| variable("bias", &[outputs])).transpose()?,
        })
    }

    pub(super) fn forward(&self, x: &SparseTensor) -> Result<SparseTensor> {
        check_inputs(x, self.weight.size()[1])?;
        let kind = computed_in(&x.call()?, "x", &x.features)?;
        let (weight, bias) =
            (self.weight.converted(kind)?, self.bias.as_ref().map(|bias| bias.converted(kind)));
        x.try_map(x.features.converted(kind)?.f_linear(&weight, bias.transpose()?))
    }
}

#[derive(Debug)]
pub(super) struct LayerNorm {
    weight: Tensor,
    bias: Tensor,
}

impl LayerNorm {
    const EPSILON: f64 = 1e-5;

    pub(super) fn new(path: Path<'_>, channels: i64) -> Result<Self> {
        check_channels("channels", channels)?;
        Ok(Self {
            weight: path.f_ones("weight", &[channels]).or_error()?,
            bias: path.f_zeros("bias", &[channels]).or_error()?,
        })
    }

    pub(super) fn forward(&self, x: &SparseTensor) -> Result<SparseTensor> {
        let (channels, kind) = (self.weight.size(), x.features.kind());
        check_inputs(x, channels[0])?;
        let (weight, bias) = (self.weight.converted(kind)?, self.bias.converted(kind)?);
        x.try_map(x.features.f_layer_norm(
            &channels[..],
            Some(weight),
            Some(bias),
            Self::EPSILON,
            false,
        ))
    }
}

impl SparseTensor {
    /// On the same voxels, what one of tch's operators made of its features.
    pub(super) fn try_map(&self, features: Result<Tensor, tch::TchError>) -> Result<Self> {
        Ok(self.followed_by(self.site.clone(), features.or_error()?))
    }

    pub(super) fn gelu(&self) -> Result<Self> {
        self.try_map(self.features.f_gelu("none"))
    }
}
