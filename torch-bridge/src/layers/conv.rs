//! Convolutions as layers.

use std::borrow::Borrow;
use std::sync::Arc;

use cuscratch_alloc::{Error, Result};
use cuscratch_topology::{ConvGeometry, PerAxis};
use tch::nn::{self, Init, Path};
use tch::{TchError, Tensor};

use super::norm::check_channels;
use super::site::{Layer, Site, Step, padded};
use super::spconv::SPARSE_WEIGHT;
use super::{BatchNorm, SparseModule, SparseModuleT, SparseTensor};
use crate::call::OrError;
use crate::networks::Direction;
use crate::shim::set_label;
use crate::{ConvOptions, NormOptions};

/// Settings of a [`Conv`]. Sizes are one number, or one for each axis.
#[derive(Clone, Copy, Debug)]
pub struct ConvConfig {
    stride: Option<[u32; 3]>,
    padding: Option<[u32; 3]>,
    dilation: [u32; 3],
    groups: i64,
    bias: bool,
    ws_init: Init,
}

impl Default for ConvConfig {
    fn default() -> Self {
        Self {
            stride: None,
            padding: None,
            dilation: [1; 3],
            groups: 1,
            bias: true,
            ws_init: nn::init::DEFAULT_KAIMING_UNIFORM,
        }
    }
}

impl ConvConfig {
    /// The default is 1.
    #[must_use]
    pub fn with_stride(self, stride: impl PerAxis<u32>) -> Self {
        Self { stride: Some(stride.per_axis()), ..self }
    }

    /// The default is `dilation * ((kernel - 1) / 2)`, which centres the kernel. That of torch and
    /// spconv is 0.
    #[must_use]
    pub fn with_padding(self, padding: impl PerAxis<u32>) -> Self {
        Self { padding: Some(padding.per_axis_or(u32::MAX)), ..self }
    }

    /// The default is 1.
    #[must_use]
    pub fn with_dilation(self, dilation: impl PerAxis<u32>) -> Self {
        Self { dilation: dilation.per_axis(), ..self }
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

    fn geometry(&self, kernel: [u32; 3], stride: [u32; 3]) -> ConvGeometry {
        padded(ConvGeometry::new(kernel, stride).with_dilation(self.dilation), self.padding)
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
    landing: Landing,
    kernel: [u32; 3],
    config: ConvConfig,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Landing {
    Same,
    Spread,
    Back,
    Grown,
}

/// A convolution onto the input's own voxels. It has no stride, and takes no notice of a padding.
pub fn submanifold_conv<'a>(
    path: impl Borrow<Path<'a>>,
    inputs: i64,
    outputs: i64,
    kernel: impl PerAxis<u32>,
    config: ConvConfig,
) -> Result<Conv> {
    if config.stride.is_some_and(|stride| stride != [1; 3]) {
        return Err(Error::invalid("stride", "a submanifold layer has none; use `conv`"));
    }
    let config = ConvConfig { padding: None, ..config };
    Conv::new(path.borrow(), [inputs, outputs], kernel.per_axis(), config, Landing::Same)
}

/// A convolution onto every voxel that meets one of the input. With a stride, that is the way down.
pub fn conv<'a>(
    path: impl Borrow<Path<'a>>,
    inputs: i64,
    outputs: i64,
    kernel: impl PerAxis<u32>,
    config: ConvConfig,
) -> Result<Conv> {
    Conv::new(path.borrow(), [inputs, outputs], kernel.per_axis(), config, Landing::Spread)
}

/// A transposed convolution back onto the voxels that the last [`conv`] or [`pool`](super::pool) came
/// from. Each call undoes one more of those.
///
/// It has that layer's stride. With the same kernel it also has its padding and dilation, unless the
/// config sets one of them, and shares its map. A layer of stride 1 is undone, as in spconv, if it has
/// the same kernel. If it has another, or the config sets a greater stride, it is passed over.
pub fn inverse_conv<'a>(
    path: impl Borrow<Path<'a>>,
    inputs: i64,
    outputs: i64,
    kernel: impl PerAxis<u32>,
    config: ConvConfig,
) -> Result<Conv> {
    Conv::new(path.borrow(), [inputs, outputs], kernel.per_axis(), config, Landing::Back)
}

/// A generative transposed convolution: onto every voxel that one of the input reaches.
pub fn conv_transpose<'a>(
    path: impl Borrow<Path<'a>>,
    inputs: i64,
    outputs: i64,
    kernel: impl PerAxis<u32>,
    config: ConvConfig,
) -> Result<Conv> {
    Conv::new(path.borrow(), [inputs, outputs], kernel.per_axis(), config, Landing::Grown)
}

impl Conv {
    fn new(
        path: &Path<'_>,
        [inputs, outputs]: [i64; 2],
        kernel: [u32; 3],
        config: ConvConfig,
        landing: Landing,
    ) -> Result<Self> {
        check_channels("inputs", inputs)?;
        check_channels("outputs", outputs)?;
        let (groups, stride) = (config.groups, config.stride.unwrap_or([1; 3]));
        config.geometry(kernel, stride).check()?;
        if groups < 1 || inputs % groups > 0 || outputs % groups > 0 {
            let reason = format!("{inputs} and {outputs} channels cannot be split into {groups}");
            return Err(Error::invalid("groups", reason));
        }
        let mut shape = vec![outputs, inputs / groups];
        if [kernel, stride] != [[1; 3]; 2] {
            shape.extend(kernel.map(i64::from));
        }
        if shape.iter().try_fold(1i64, |len, &side| len.checked_mul(side)).is_none() {
            return Err(Error::invalid("kernel", format!("a weight of {shape:?} is too large")));
        }
        let ws = path.f_var("weight", &shape, config.ws_init).or_error()?;
        set_label(&ws, SPARSE_WEIGHT)?;
        let bs = config.bias.then(|| path.f_zeros("bias", &[outputs])).transpose().or_error()?;
        Ok(Self { ws, bs, landing, kernel, config })
    }

    /// This and then `norm`, as one layer. In evaluation the norm then costs nothing.
    pub fn with_norm(self, norm: BatchNorm) -> ConvNorm {
        ConvNorm { conv: self, norm }
    }

    /// Its result on the voxels of `target`, whichever those are. They must have the size of the
    /// layer's own, and their origin to within the half voxel by which even and odd kernels differ.
    pub fn forward_onto(&self, x: &SparseTensor, target: &SparseTensor) -> Result<SparseTensor> {
        let geometry = match self.landing {
            Landing::Back if self.config.stride.is_none() => {
                self.way_back(self.undone(&x.site)?.geometry)?
            }
            _ => self.own_geometry(),
        };
        self.run(x, (target.site.clone(), geometry), None)
    }

    fn own_geometry(&self) -> ConvGeometry {
        self.config.geometry(self.kernel, self.config.stride.unwrap_or([1; 3]))
    }

    fn undone<'a>(&self, site: &'a Site) -> Result<&'a Step> {
        site.up(|step| match self.config.stride {
            Some(stride) => stride == [1; 3],
            None => step.by == Layer::Conv && self.kernel == step.geometry.kernel(),
        })
    }

    fn way_back(&self, down: ConvGeometry) -> Result<ConvGeometry> {
        let ConvConfig { stride, padding, dilation, .. } = self.config;
        if let Some(stride) = stride.filter(|&stride| stride != down.stride()) {
            let reason = format!("it is {stride:?}, and that of the way down {:?}", down.stride());
            return Err(Error::invalid("stride", reason));
        }
        let is_same = self.kernel == down.kernel() && padding.is_none() && dilation == [1; 3];
        Ok(if is_same { down } else { self.config.geometry(self.kernel, down.stride()) })
    }

    fn target(&self, from: &Arc<Site>) -> Result<(Arc<Site>, ConvGeometry)> {
        let geometry = self.own_geometry();
        match self.landing {
            Landing::Back => {
                let step = self.undone(from)?;
                Ok((step.from.clone(), self.way_back(step.geometry)?))
            }
            Landing::Same => Ok((from.clone(), geometry)),
            _ if geometry == ConvGeometry::new(1, 1) => Ok((from.clone(), geometry)),
            Landing::Spread => Ok((from.down(geometry, Layer::Conv)?, geometry)),
            Landing::Grown => Ok((from.grow(geometry)?, geometry)),
        }
    }

    /// In the layout of the operator.
    fn weight(&self, direction: Direction) -> Result<Tensor, TchError> {
        let weight = match self.ws.dim() {
            2 => self.ws.f_unflatten(1, [-1, 1, 1, 1])?,
            _ => self.ws.shallow_clone(),
        };
        if direction == Direction::ToTarget {
            return Ok(weight);
        }
        // Each view is a node of autograd, so one group goes without those that part them.
        if self.config.groups == 1 {
            return weight.f_transpose(0, 1)?.f_contiguous();
        }
        let grouped = weight.f_unflatten(0, [self.config.groups, -1])?;
        grouped.f_transpose(1, 2)?.f_contiguous()?.f_flatten(0, 1)
    }

    fn run(
        &self,
        x: &SparseTensor,
        (site, geometry): (Arc<Site>, ConvGeometry),
        norm: Option<NormOptions<'_>>,
    ) -> Result<SparseTensor> {
        let (given, inputs) =
            (x.features.size()[1], self.ws.size().get(1).map(|n| n * self.config.groups));
        if let Some(inputs) = inputs.filter(|&inputs| inputs != given) {
            return Err(Error::invalid(
                "x",
                format!("it has {given} channels, and the layer takes {inputs}"),
            ));
        }
        let (direction, map) = match self.landing {
            Landing::Same | Landing::Spread => {
                (Direction::ToTarget, x.site.map_to(&site, geometry)?)
            }
            Landing::Back | Landing::Grown => {
                (Direction::ToSource, site.map_to(&x.site, geometry)?)
            }
        };
        let options =
            ConvOptions { bias: self.bs.as_ref(), groups: self.config.groups as usize, norm };
        let weight = self.weight(direction).or_error()?;
        let features = x.site.ops.convolve(direction, &map, &x.features, &weight, options)?;
        Ok(SparseTensor { site, features })
    }
}

impl SparseModule for Conv {
    fn forward(&self, x: &SparseTensor) -> Result<SparseTensor> {
        self.run(x, self.target(&x.site)?, None)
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
        let target = self.conv.target(&x.site)?;
        let norm = self.options(train)?.with_residual(residual.as_residual_on(&target.0.grid)?);
        self.conv.run(x, target, Some(norm))
    }
}

impl SparseModuleT for ConvNorm {
    fn forward_t(&self, x: &SparseTensor, train: bool) -> Result<SparseTensor> {
        self.conv.run(x, self.conv.target(&x.site)?, Some(self.options(train)?))
    }
}
