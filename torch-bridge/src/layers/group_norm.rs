//! Group norm as a layer.

use std::borrow::Borrow;

use cuscratch_alloc::Result;
use cuscratch_network::internal::{check_channels, check_groups};
use cuscratch_topology::AnyGrids;
use derive_setters::Setters;
use tch::Tensor;
use tch::nn::Path;

use super::dense::check_inputs;
use super::norm::affine;
use super::{SparseModule, SparseTensor};
use crate::NormOptions;

/// Settings of [`group_norm`].
#[derive(Clone, Copy, Debug, Setters)]
#[setters(prefix = "with_")]
#[non_exhaustive]
pub struct GroupNormConfig {
    /// What is added to the variance. The default is 1e-5.
    pub eps: f64,
    /// Whether it has a weight and a bias, as it does by default. They start at 1 and 0.
    pub affine: bool,
}

impl Default for GroupNormConfig {
    fn default() -> Self {
        Self { eps: NormOptions::default().eps, affine: true }
    }
}

/// [`Ops::group_norm`](crate::Ops::group_norm) over each member's voxels. Made by [`group_norm`].
#[derive(Debug)]
pub struct GroupNorm {
    /// `(C,)`, called `weight`.
    pub ws: Option<Tensor>,
    /// `(C,)`, called `bias`.
    pub bs: Option<Tensor>,
    groups: usize,
    channels: i64,
    eps: f64,
    relu: bool,
}

/// A group norm whose arguments and variables are those of tch's `group_norm`. That one would normalize each voxel alone.
pub fn group_norm<'a>(
    path: impl Borrow<Path<'a>>,
    groups: i64,
    channels: i64,
    config: GroupNormConfig,
) -> Result<GroupNorm> {
    check_channels("channels", channels)?;
    check_channels("groups", groups)?;
    check_groups(channels as usize, groups as usize)?;
    let [ws, bs] = affine(path.borrow(), channels, config.affine)?;
    Ok(GroupNorm { ws, bs, groups: groups as usize, channels, eps: config.eps, relu: false })
}

impl GroupNorm {
    /// The same with a ReLU last, in the same pass.
    #[must_use]
    pub fn with_relu(self) -> Self {
        Self { relu: true, ..self }
    }
}

impl SparseModule for GroupNorm {
    fn forward(&self, x: &SparseTensor) -> Result<SparseTensor> {
        check_inputs(x, self.channels)?;
        let mut options = NormOptions::default().with_eps(self.eps);
        options.affine = self.ws.as_ref().zip(self.bs.as_ref()).map(Into::into);
        options.relu = self.relu;
        let features =
            x.ops.group_norm(AnyGrids::offsets(x.grid()), &x.features, self.groups, options)?;
        Ok(x.followed_by(x.site.clone(), features))
    }
}
