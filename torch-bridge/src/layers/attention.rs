//! Attention as a layer.

use std::borrow::Borrow;

use cuscratch_alloc::{AnyBuffer, Error, Result};
use cuscratch_kernel::DType;
use cuscratch_network::internal::{check_channels, check_heads, check_rotary};
use cuscratch_network::{Grouping, Groups};
use derive_setters::Setters;
use tch::nn::Path;

use super::dense::Linear;
use super::{SparseModule, SparseTensor};
use crate::call::OrError;

/// Settings of [`attention`].
#[derive(Clone, Copy, Debug, Setters)]
#[setters(prefix = "with_", strip_option)]
#[non_exhaustive]
pub struct AttentionConfig {
    /// Whether `qkv` has a bias, as it does by default.
    pub qkv_bias: bool,
    /// With a base, such as 10,000, queries and keys get [rotary positions](crate::Ops::rotary).
    pub rotary: Option<f64>,
}

impl Default for AttentionConfig {
    fn default() -> Self {
        Self { qkv_bias: true, rotary: None }
    }
}

/// A linear layer, [`Ops::attention`](crate::Ops::attention) and another linear layer. Made by [`attention`].
#[derive(Debug)]
pub struct Attention {
    qkv: Linear,
    proj: Linear,
    heads: i64,
    rotary: Option<f64>,
    pub(super) grouping: Grouping,
}

/// Attention within groups, in `heads` heads that share the channels. Its linear layers are called `qkv` and `proj`.
pub fn attention<'a>(
    path: impl Borrow<Path<'a>>,
    channels: i64,
    heads: i64,
    grouping: Grouping,
    config: AttentionConfig,
) -> Result<Attention> {
    let (path, width) = (path.borrow(), head_width(channels, heads)?);
    config.rotary.map_or(Ok(()), |base| check_rotary(width, base))?;
    grouping.check()?;
    Ok(Attention {
        qkv: Linear::new(path / "qkv", channels, 3 * channels, config.qkv_bias)?,
        proj: Linear::new(path / "proj", channels, channels, true)?,
        heads,
        rotary: config.rotary,
        grouping,
    })
}

/// Fails unless so many heads can share the channels.
pub(super) fn head_width(channels: i64, heads: i64) -> Result<usize> {
    check_channels("channels", channels)?;
    if heads < 1 || channels % heads > 0 {
        return Err(Error::invalid(
            "heads",
            format!("{channels} channels cannot be split into {heads}"),
        ));
    }
    let width = (channels / heads) as usize;
    check_heads(DType::F32, heads as usize, width).map(|()| width)
}

impl Attention {
    /// Its result within other groups than its own, as for a model that shuffles them.
    pub fn forward_within(&self, x: &SparseTensor, grouping: Grouping) -> Result<SparseTensor> {
        let qkv = self.qkv.forward(x)?.features;
        let mut qkv =
            qkv.f_unflatten(1, [3, self.heads, x.features.size()[1] / self.heads]).or_error()?;
        if let Some(base) = self.rotary {
            qkv = x.ops.rotary(x.grid(), &qkv, base)?;
        }
        self.proj.forward(&x.try_map(x.ops.attention(&x.groups(grouping)?, &qkv)?.f_flatten(1, 2))?)
    }
}

impl SparseModule for Attention {
    fn forward(&self, x: &SparseTensor) -> Result<SparseTensor> {
        self.forward_within(x, self.grouping)
    }
}

impl SparseTensor {
    /// Its rows in groups, for [`Ops::attention`](crate::Ops::attention). They are built once, and kept with the grid.
    pub fn groups(&self, grouping: Grouping) -> Result<Groups<AnyBuffer>> {
        self.site.groups(&self.call()?.cx, grouping)
    }
}
