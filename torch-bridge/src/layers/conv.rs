//! Convolutions as layers.

use std::borrow::Borrow;
use std::sync::Arc;

use cuscratch_alloc::Result;
use cuscratch_network::Direction;
use cuscratch_network::internal::{ConvRule, Landing, Window};
use cuscratch_topology::{ConvGeometry, PerAxis};
use tch::nn::{self, Init, Path};
use tch::{TchError, Tensor};

use super::dense::check_inputs;
use super::spconv::SPARSE_WEIGHT;
use super::tensor::Site;
use super::{BatchNorm, SparseModule, SparseModuleT, SparseTensor};
use crate::call::OrError;
use crate::shim::{records_gradients, set_label};
use crate::{ConvOptions, NormOptions};

/// Settings of a [`Conv`]. Sizes are one number, or one for each axis.
#[derive(Clone, Copy, Debug)]
pub struct ConvConfig {
    window: Window,
    groups: i64,
    bias: bool,
    ws_init: Init,
}

impl Default for ConvConfig {
    fn default() -> Self {
        Self {
            window: Window::default(),
            groups: 1,
            bias: true,
            ws_init: nn::init::DEFAULT_KAIMING_UNIFORM,
        }
    }
}

impl ConvConfig {
    /// The default is 1.
    #[must_use]
    pub fn with_stride(self, stride: impl PerAxis<i64>) -> Self {
        Self { window: Window { stride: Some(stride.per_axis()), ..self.window }, ..self }
    }

    /// The default is `dilation * ((kernel - 1) / 2)`, which centres the kernel. That of torch and
    /// spconv is 0.
    #[must_use]
    pub fn with_padding(self, padding: impl PerAxis<i64>) -> Self {
        Self { window: Window { padding: Some(padding.per_axis()), ..self.window }, ..self }
    }

    /// The default is 1.
    #[must_use]
    pub fn with_dilation(self, dilation: impl PerAxis<i64>) -> Self {
        Self { window: Window { dilation: dilation.per_axis(), ..self.window }, ..self }
    }

    /// The number of groups of channels that do not mix. The default is 1.
    #[must_use]
    pub fn with_groups(self, groups: i64) -> Self {
        Self { groups, ..self }
    }

    /// Whether it has a bias, as it does by default. That starts at 0.
    #[must_use]
    pub fn with_bias(self, bias: bool) -> Self {
        Self { bias, ..self }
    }

    /// How the weight starts. The default is that of tch's convolutions.
    #[must_use]
    pub fn with_ws_init(self, ws_init: Init) -> Self {
        Self { ws_init, ..self }
    }
}

/// A sparse convolution. The function that made it says on which voxels its result lies.
///
/// It computes as [`Ops::conv`](crate::Ops::conv) does, but under autocast it returns that type, as
/// torch's layers do.
#[derive(Debug)]
pub struct Conv {
    /// Called `weight`: `(out, in / groups, Kx, Ky, Kz)`, for a transposed layer too. With a kernel
    /// and a stride of 1 it is `(out, in / groups)`.
    pub ws: Tensor,
    /// `(out,)`, called `bias`.
    pub bs: Option<Tensor>,
    rule: ConvRule,
    groups: i64,
}

/// A convolution onto the input's own voxels. It has no stride, and takes no notice of a padding.
pub fn submanifold_conv<'a>(
    path: impl Borrow<Path<'a>>,
    inputs: i64,
    outputs: i64,
    kernel: impl PerAxis<i64>,
    config: ConvConfig,
) -> Result<Conv> {
    Conv::new(path.borrow(), [inputs, outputs], kernel.per_axis(), config, Landing::Submanifold)
}

/// A convolution onto every voxel that meets one of the input. With a stride, that is the way down.
pub fn conv<'a>(
    path: impl Borrow<Path<'a>>,
    inputs: i64,
    outputs: i64,
    kernel: impl PerAxis<i64>,
    config: ConvConfig,
) -> Result<Conv> {
    Conv::new(path.borrow(), [inputs, outputs], kernel.per_axis(), config, Landing::Regular)
}

/// A transposed convolution back onto the voxels that the last [`conv`] or [`pool`](super::pool) came
/// from. Each call undoes one more of those.
///
/// It has that layer's stride. With the same kernel it also has its padding and dilation, unless the
/// config sets one of them, and shares its map. A `conv` of stride 1 is undone, as in spconv, if it has
/// the same kernel and the config sets no greater stride. Other layers of stride 1 are passed over, unless the
/// config sets that stride.
pub fn inverse_conv<'a>(
    path: impl Borrow<Path<'a>>,
    inputs: i64,
    outputs: i64,
    kernel: impl PerAxis<i64>,
    config: ConvConfig,
) -> Result<Conv> {
    Conv::new(path.borrow(), [inputs, outputs], kernel.per_axis(), config, Landing::Inverse)
}

/// A generative transposed convolution: onto every voxel that one of the input reaches.
pub fn conv_transpose<'a>(
    path: impl Borrow<Path<'a>>,
    inputs: i64,
    outputs: i64,
    kernel: impl PerAxis<i64>,
    config: ConvConfig,
) -> Result<Conv> {
    Conv::new(path.borrow(), [inputs, outputs], kernel.per_axis(), config, Landing::Generative)
}

impl Conv {
    fn new(
        path: &Path<'_>,
        [inputs, outputs]: [i64; 2],
        kernel: [i64; 3],
        config: ConvConfig,
        landing: Landing,
    ) -> Result<Self> {
        let rule = ConvRule::new(landing, kernel, config.window)?;
        let shape = rule.weight_shape(inputs, outputs, config.groups)?;
        let ws = path.f_var("weight", &shape, config.ws_init).or_error()?;
        set_label(&ws, SPARSE_WEIGHT)?;
        let bs = config.bias.then(|| path.f_zeros("bias", &[outputs])).transpose().or_error()?;
        Ok(Self { ws, bs, rule, groups: config.groups })
    }

    /// This and then `norm`, as one layer. In evaluation the norm then costs nothing.
    pub fn with_norm(self, norm: BatchNorm) -> ConvNorm {
        ConvNorm { conv: self, norm }
    }

    /// Its result on the voxels of `target`, whichever those are. They must line up with the layer's own,
    /// as they would in a dense network.
    pub fn forward_onto(&self, x: &SparseTensor, target: &SparseTensor) -> Result<SparseTensor> {
        self.run(x, (target.site.clone(), self.rule.geometry_from(&x.site)?), None)
    }

    fn target(&self, x: &SparseTensor) -> Result<(Arc<Site>, ConvGeometry)> {
        self.rule.land(&x.call()?.cx, &x.site)
    }

    /// With all its axes, and in the layout of its direction unless it is to keep its outputs first.
    fn weight(&self, has_outputs_first: bool) -> Result<Tensor, TchError> {
        let weight = match self.ws.dim() {
            2 => self.ws.f_unflatten(1, [-1, 1, 1, 1])?,
            _ => self.ws.shallow_clone(),
        };
        if has_outputs_first || self.rule.direction() == Direction::Forward {
            return Ok(weight);
        }
        // Each view is a node of autograd, so one group goes without those that part them.
        if self.groups == 1 {
            return weight.f_transpose(0, 1)?.f_contiguous();
        }
        let grouped = weight.f_unflatten(0, [self.groups, -1])?;
        grouped.f_transpose(1, 2)?.f_contiguous()?.f_flatten(0, 1)
    }

    fn run(
        &self,
        x: &SparseTensor,
        (site, geometry): (Arc<Site>, ConvGeometry),
        norm: Option<NormOptions<'_>>,
    ) -> Result<SparseTensor> {
        self.ws.size().get(1).map_or(Ok(()), |each| check_inputs(x, each * self.groups))?;
        let (cx, direction) = (x.call()?.cx, self.rule.direction());
        let map = match direction {
            Direction::Forward => x.site.map_to(&cx, &site, geometry)?,
            Direction::Transposed => site.map_to(&cx, &x.site, geometry)?,
        };
        let mut options =
            ConvOptions::default().with_direction(direction).with_groups(self.groups as usize);
        options.bias = self.bs.as_ref();
        options.norm = norm;
        // Only a backward pass needs a transposed layer's weight copied.
        let has_outputs_first = !records_gradients();
        let weight = self.weight(has_outputs_first).or_error()?;
        Ok(x.followed_by(
            site,
            x.ops.convolve(map, &x.features, &weight, options, has_outputs_first)?,
        ))
    }
}

impl SparseModule for Conv {
    fn forward(&self, x: &SparseTensor) -> Result<SparseTensor> {
        self.run(x, self.target(x)?, None)
    }
}

/// A convolution and the norm that follows it. Made by [`Conv::with_norm`].
///
/// In evaluation, under [`tch::no_grad`], the norm with its residual and its ReLU is folded into the
/// convolution's last phase.
#[derive(Debug)]
#[non_exhaustive]
pub struct ConvNorm {
    /// The convolution.
    pub conv: Conv,
    /// The norm.
    pub norm: BatchNorm,
}

impl ConvNorm {
    fn options(&self, train: bool) -> Result<NormOptions<'_>> {
        self.norm.options(self.conv.ws.size().first().copied().unwrap_or(0), train)
    }

    /// With `residual` added before any ReLU. It must be on the result's grid.
    pub fn forward_with_residual(
        &self,
        x: &SparseTensor,
        residual: &SparseTensor,
        train: bool,
    ) -> Result<SparseTensor> {
        let target = self.conv.target(x)?;
        let norm = self.options(train)?.with_residual(residual.as_residual_on(&target.0.grid)?);
        self.conv.run(x, target, Some(norm))
    }
}

impl SparseModuleT for ConvNorm {
    fn forward_t(&self, x: &SparseTensor, train: bool) -> Result<SparseTensor> {
        self.conv.run(x, self.conv.target(x)?, Some(self.options(train)?))
    }
}
