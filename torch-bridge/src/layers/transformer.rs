//! A transformer block.

use std::borrow::Borrow;

use cuscratch_alloc::{Error, Result};
use cuscratch_network::Grouping;
use derive_setters::Setters;
use tch::Tensor;
use tch::nn::Path;

use super::dense::{LayerNorm, Linear};
use super::{
    Attention, AttentionConfig, Conv, ConvConfig, SparseModuleT, SparseTensor, attention,
    submanifold_conv,
};

/// Settings of [`transformer_block`].
#[derive(Clone, Copy, Debug, Setters)]
#[setters(prefix = "with_")]
#[non_exhaustive]
pub struct TransformerConfig {
    /// Those of its attention.
    pub attention: AttentionConfig,
    /// How many times wider the perceptron's hidden layer is. The default is 4.
    pub mlp_ratio: f64,
    /// In training, the chance that a row goes without the attention's part, and likewise the perceptron's. The default is 0.
    pub drop_path: f64,
    /// Whether a convolution comes first, as it does by default. Without that or rotary positions, a block knows
    /// nothing of where a group's voxels lie.
    pub conv: bool,
}

impl Default for TransformerConfig {
    fn default() -> Self {
        Self { attention: AttentionConfig::default(), mlp_ratio: 4.0, drop_path: 0.0, conv: true }
    }
}

impl TransformerConfig {
    pub(super) fn check(&self) -> Result<()> {
        if !(0.0..1.0).contains(&self.drop_path) {
            return Err(Error::invalid(
                "drop_path",
                format!("{} is not from 0 to below 1", self.drop_path),
            ));
        }
        Ok(())
    }
}

/// Point Transformer V3's block, on the input's own voxels. Made by [`transformer_block`].
#[derive(Debug)]
pub struct TransformerBlock {
    positions: Option<(Conv, Linear, LayerNorm)>,
    norms: [LayerNorm; 2],
    attention: Attention,
    perceptron: [Linear; 2],
    drop_path: f64,
}

/// A block of three parts, each of which is added to its input. Its variables have Point Transformer V3's names.
///
/// 1. A submanifold convolution `cpe.0`, a linear layer `cpe.1` and a layer norm `cpe.2`.
/// 2. A layer norm `norm1.0`, and [`attention`] `attn`.
/// 3. A layer norm `norm2.0`, and linear layers `mlp.0.fc1` and `mlp.0.fc2` with a GELU between them.
pub fn transformer_block<'a>(
    path: impl Borrow<Path<'a>>,
    channels: i64,
    heads: i64,
    grouping: Grouping,
    config: TransformerConfig,
) -> Result<TransformerBlock> {
    let (path, hidden) = (path.borrow(), (channels as f64 * config.mlp_ratio) as i64);
    config.check()?;
    if channels > 0 && hidden < 1 {
        return Err(Error::invalid(
            "mlp_ratio",
            format!("{} leaves no hidden channel", config.mlp_ratio),
        ));
    }
    let attention = attention(path / "attn", channels, heads, grouping, config.attention)?;
    let positions = |path: Path<'a>| -> Result<_> {
        Ok((
            submanifold_conv(&path / 0, channels, channels, 3, ConvConfig::default())?,
            Linear::new(&path / 1, channels, channels, true)?,
            LayerNorm::new(&path / 2, channels)?,
        ))
    };
    let (norm, mlp) = (|name: &str| LayerNorm::new(path / name / 0, channels), path / "mlp" / 0);
    Ok(TransformerBlock {
        positions: config.conv.then(|| positions(path / "cpe")).transpose()?,
        norms: [norm("norm1")?, norm("norm2")?],
        attention,
        perceptron: [
            Linear::new(&mlp / "fc1", channels, hidden, true)?,
            Linear::new(&mlp / "fc2", hidden, channels, true)?,
        ],
        drop_path: config.drop_path,
    })
}

impl TransformerBlock {
    /// Its convolution reads `convolved`, which is on the voxels of `x`.
    pub(super) fn run(
        &self,
        x: &SparseTensor,
        convolved: &SparseTensor,
        grouping: Grouping,
        train: bool,
    ) -> Result<SparseTensor> {
        let x = match &self.positions {
            Some((conv, linear, norm)) => {
                x.add(&norm.forward(&linear.forward(&convolved.apply(conv)?)?)?)?
            }
            None => x.shallow_clone(),
        };
        let attended = self.attention.forward_within(&self.norms[0].forward(&x)?, grouping)?;
        let x = self.add_or_drop(&x, &attended, train)?;
        let hidden = self.perceptron[0].forward(&self.norms[1].forward(&x)?)?.gelu()?;
        self.add_or_drop(&x, &self.perceptron[1].forward(&hidden)?, train)
    }

    fn add_or_drop(
        &self,
        x: &SparseTensor,
        part: &SparseTensor,
        train: bool,
    ) -> Result<SparseTensor> {
        if !train || self.drop_path == 0.0 {
            return x.add(part);
        }
        let (rows, part) = (x.grid().rows() as i64, &part.features);
        let kept = || {
            Tensor::f_ones([rows, 1], (part.kind(), part.device()))?.f_dropout(self.drop_path, true)
        };
        x.try_map(kept().and_then(|kept| x.features.f_addcmul(part, &kept)))
    }
}

impl SparseModuleT for TransformerBlock {
    fn forward_t(&self, x: &SparseTensor, train: bool) -> Result<SparseTensor> {
        self.run(x, x, self.attention.grouping, train)
    }
}
