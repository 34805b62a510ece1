//! A residual block, and a U-Net of them.

use std::borrow::Borrow;

use cuscratch_alloc::{Error, Result};
use cuscratch_topology::PerAxis;
use tch::nn::Path;

use super::{
    BatchNormConfig, ConvConfig, ConvNorm, Sequential, SparseModuleT, SparseTensor, batch_norm,
    conv, inverse_conv, seq, submanifold_conv,
};

/// Coordinates have no more bits to halve.
const MOST_LEVELS: usize = 32;

/// Settings of [`residual_block`].
#[derive(Clone, Debug)]
pub struct BlockConfig {
    kernel: [i64; 3],
    bias: bool,
    norm: BatchNormConfig,
}

impl Default for BlockConfig {
    fn default() -> Self {
        Self { kernel: [3; 3], bias: false, norm: BatchNormConfig::default() }
    }
}

impl BlockConfig {
    /// The kernel of both convolutions. The default is 3.
    #[must_use]
    pub fn with_kernel(self, kernel: impl PerAxis<i64>) -> Self {
        Self { kernel: kernel.per_axis(), ..self }
    }

    /// With biases in `conv1` and `conv2`, as OpenPCDet's blocks have.
    #[must_use]
    pub fn with_bias(self) -> Self {
        Self { bias: true, ..self }
    }

    /// The settings of every norm.
    #[must_use]
    pub fn with_norm(self, norm: BatchNormConfig) -> Self {
        Self { norm, ..self }
    }
}

/// Convolution, norm, ReLU, convolution, norm, the input added, and ReLU, on the same voxels. Made by
/// [`residual_block`].
#[derive(Debug)]
pub struct ResidualBlock {
    first: ConvNorm,
    second: ConvNorm,
    shortcut: Option<ConvNorm>,
}

fn no_bias() -> ConvConfig {
    ConvConfig::default().with_bias(false)
}

/// A block whose variables have a ResNet's names: `conv1`, `bn1`, `conv2` and `bn2`. If the widths
/// differ, the input first goes through a kernel of 1 and a norm, `downsample.0` and `downsample.1`.
pub fn residual_block<'a>(
    path: impl Borrow<Path<'a>>,
    inputs: i64,
    outputs: i64,
    config: BlockConfig,
) -> Result<ResidualBlock> {
    let (path, norm) = (path.borrow(), |path| batch_norm(path, outputs, config.norm.clone()));
    let biased = no_bias().with_bias(config.bias);
    let conv = |path, inputs| submanifold_conv(path, inputs, outputs, config.kernel, biased);
    let shortcut = |path: Path<'a>| -> Result<_> {
        Ok(submanifold_conv(&path / 0, inputs, outputs, 1, no_bias())?.with_norm(norm(&path / 1)?))
    };
    Ok(ResidualBlock {
        first: conv(path / "conv1", inputs)?.with_norm(norm(path / "bn1")?.with_relu()),
        second: conv(path / "conv2", outputs)?.with_norm(norm(path / "bn2")?.with_relu()),
        shortcut: (inputs != outputs).then(|| shortcut(path / "downsample")).transpose()?,
    })
}

impl SparseModuleT for ResidualBlock {
    fn forward_t(&self, x: &SparseTensor, train: bool) -> Result<SparseTensor> {
        let widened = self.shortcut.as_ref().map(|layer| x.apply_t(layer, train)).transpose()?;
        let inner = x.apply_t(&self.first, train)?;
        self.second.forward_with_residual(&inner, widened.as_ref().unwrap_or(x), train)
    }
}

/// How a U-Net joins what comes up with what went down.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Skip {
    /// By their sum.
    Add,
    /// Side by side, with what went down first. The next block halves the width again.
    Concat,
}

/// Settings of [`unet`].
#[derive(Clone, Debug)]
pub struct UNetConfig {
    blocks: usize,
    block: BlockConfig,
    down_kernel: [i64; 3],
    stride: [i64; 3],
    skip: Skip,
}

impl Default for UNetConfig {
    fn default() -> Self {
        let block = BlockConfig::default();
        Self { blocks: 2, block, down_kernel: [2; 3], stride: [2; 3], skip: Skip::Add }
    }
}

impl UNetConfig {
    /// The number of residual blocks on each side of a level, from 1 up. The default is 2.
    #[must_use]
    pub fn with_blocks(self, blocks: usize) -> Self {
        Self { blocks, ..self }
    }

    /// The settings of each block. Its norm's are also those of the norms between levels.
    #[must_use]
    pub fn with_block(self, block: BlockConfig) -> Self {
        Self { block, ..self }
    }

    /// The kernel and the stride between levels. The default for both is 2.
    #[must_use]
    pub fn with_down(self, kernel: impl PerAxis<i64>, stride: impl PerAxis<i64>) -> Self {
        Self { down_kernel: kernel.per_axis(), stride: stride.per_axis(), ..self }
    }

    /// The default is [`Skip::Add`].
    #[must_use]
    pub fn with_skip(self, skip: Skip) -> Self {
        Self { skip, ..self }
    }
}

/// A residual U-Net, whose result has the voxels and the width of its input. Made by [`unet`].
#[derive(Debug)]
pub struct UNet {
    encoder: Sequential,
    below: Option<Box<Below>>,
}

#[derive(Debug)]
struct Below {
    down: ConvNorm,
    inner: UNet,
    up: ConvNorm,
    skip: Skip,
    decoder: Sequential,
}

/// A U-Net with a level for each of `widths`, the finest first.
///
/// A level runs the blocks `encoder.0` and on. Unless it is the last, it then goes `down` (a
/// convolution, a norm and a ReLU), runs the `inner` level, comes `up` in the same way, joins that
/// with what went down, and runs the blocks `decoder.0` and on.
pub fn unet<'a>(path: impl Borrow<Path<'a>>, widths: &[i64], config: UNetConfig) -> Result<UNet> {
    if !(1..=MOST_LEVELS).contains(&widths.len()) {
        return Err(Error::invalid("widths", format!("there must be from 1 to {MOST_LEVELS}")));
    }
    if config.blocks == 0 {
        return Err(Error::invalid("blocks", "a level needs at least one"));
    }
    if config.stride == [1; 3] {
        return Err(Error::invalid("stride", "1 on every axis leads to no other level"));
    }
    UNet::new(path.borrow(), widths, &config)
}

impl UNet {
    fn new(path: &Path<'_>, widths: &[i64], config: &UNetConfig) -> Result<Self> {
        let (width, skip, kernel) = (widths[0], config.skip, config.down_kernel);
        let blocks = |name: &str, first_inputs| {
            (0..config.blocks).try_fold(seq(), |chain, at| -> Result<_> {
                let inputs = if at == 0 { first_inputs } else { width };
                Ok(chain.add(residual_block(
                    path / name / at,
                    inputs,
                    width,
                    config.block.clone(),
                )?))
            })
        };
        let norm = |name: &str, channels| {
            batch_norm(path / name / "norm", channels, config.block.norm.clone())
                .map(|it| it.with_relu())
        };
        let below = |&next: &i64| -> Result<_> {
            let strided = no_bias().with_stride(config.stride);
            Ok(Box::new(Below {
                down: conv(path / "down" / "conv", width, next, kernel, strided)?
                    .with_norm(norm("down", next)?),
                inner: Self::new(&(path / "inner"), &widths[1..], config)?,
                up: inverse_conv(path / "up" / "conv", next, width, kernel, strided)?
                    .with_norm(norm("up", width)?),
                skip,
                decoder: blocks("decoder", if skip == Skip::Add { width } else { 2 * width })?,
            }))
        };
        Ok(Self {
            encoder: blocks("encoder", width)?,
            below: widths.get(1).map(below).transpose()?,
        })
    }
}

impl SparseModuleT for UNet {
    fn forward_t(&self, x: &SparseTensor, train: bool) -> Result<SparseTensor> {
        let encoded = x.apply_t(&self.encoder, train)?;
        let Some(Below { down, inner, up, skip, decoder }) = self.below.as_deref() else {
            return Ok(encoded);
        };
        let deep = encoded.apply_t(down, train)?.apply_t(inner, train)?.apply_t(up, train)?;
        let joined = match skip {
            Skip::Add => encoded.add(&deep)?,
            Skip::Concat => SparseTensor::cat(&[&encoded, &deep])?,
        };
        drop((encoded, deep));
        joined.apply_t(decoder, train)
    }
}
