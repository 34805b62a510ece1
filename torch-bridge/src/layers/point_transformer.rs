//! Point Transformer V3 (Wu and others, 2024).

use std::borrow::Borrow;

use cuscratch_alloc::{Error, Result};
use cuscratch_network::Grouping;
use cuscratch_topology::{Curve, PerAxis, PlacedCurve, Reduction};
use derive_setters::Setters;
use tch::nn::Path;
use tch::{Tensor, kind};

use super::attention::head_width;
use super::dense::Linear;
use super::{
    BatchNorm, BatchNormConfig, ConvConfig, ConvNorm, SparseModuleT, SparseTensor,
    TransformerBlock, TransformerConfig, batch_norm, pool, submanifold_conv, transformer_block,
    unpool,
};
use crate::call::OrError;

/// The blocks on one side of one level of a [`PointTransformer`].
#[derive(Clone, Copy, Debug, Setters)]
#[setters(prefix = "with_")]
#[non_exhaustive]
pub struct Stage {
    /// Of its features.
    #[setters(skip)]
    pub channels: i64,
    /// They share those.
    #[setters(skip)]
    pub heads: i64,
    /// The default is 2.
    pub blocks: usize,
    /// The rows of a patch. The default is 1,024.
    pub patch: i64,
}

impl Stage {
    /// With two blocks, and patches of 1,024.
    pub fn new(channels: i64, heads: i64) -> Self {
        Self { channels, heads, blocks: 2, patch: 1024 }
    }
}

/// Settings of [`point_transformer`]. The defaults are the published model's, which has 46 million parameters.
#[derive(Clone, Debug, Setters)]
#[setters(prefix = "with_")]
#[non_exhaustive]
pub struct PointTransformerConfig {
    /// A stage for each level, the finest first. By default there are five, of 32 to 512 channels in heads of 16.
    #[setters(into)]
    pub encoder: Vec<Stage>,
    /// A stage for each level but the last, the finest first. With none, the result is the encoder's, on the coarsest voxels.
    #[setters(into)]
    pub decoder: Vec<Stage>,
    /// Those of every block. Their `drop_path` rises with depth, from 0 to this one's, which by default is 0.3.
    pub block: TransformerConfig,
    /// Those of the stem's norm, and of the norms between levels. By default `eps` is 1e-3 and `momentum` 0.01.
    pub norm: BatchNormConfig,
    /// A stage's blocks take these in turn. By default they are Morton's and Hilbert's, each also with x and y swapped.
    #[setters(into)]
    pub curves: Vec<PlacedCurve>,
    /// Whether each level shuffles the curves in training, as it does by default.
    pub shuffle: bool,
}

impl Default for PointTransformerConfig {
    fn default() -> Self {
        let stage = |channels| Stage::new(channels, channels / 16);
        let both_ways = |curve: Curve| [curve.into(), curve.with_axes([1, 0, 2])];
        Self {
            encoder: vec![stage(32), stage(64), stage(128), stage(256).with_blocks(6), stage(512)],
            decoder: [64, 64, 128, 256].map(stage).into(),
            block: TransformerConfig::default().with_drop_path(0.3),
            norm: BatchNormConfig::default().with_eps(1e-3).with_momentum(0.01),
            curves: [Curve::Morton, Curve::Hilbert].map(both_ways).concat(),
            shuffle: true,
        }
    }
}

impl PointTransformerConfig {
    /// Gives every curve [this corner](PlacedCurve::with_corner). With 0, a batch gets the very patches that the original
    /// gives it. Otherwise each member's curves start at its own lowest corner.
    #[must_use]
    pub fn with_corner(self, corner: impl PerAxis<i32>) -> Self {
        let corner = corner.per_axis();
        Self { curves: self.curves.iter().map(|curve| curve.with_corner(corner)).collect(), ..self }
    }
}

/// Point Transformer V3. Made by [`point_transformer`].
#[derive(Debug)]
pub struct PointTransformer {
    stem: ConvNorm,
    /// For each level, and for each but the first.
    encoder: Vec<Blocks>,
    down: Vec<(Linear, BatchNorm)>,
    /// For each level but the last, or none.
    decoder: Vec<(Up, Blocks)>,
    curves: Vec<PlacedCurve>,
    shuffle: bool,
}

#[derive(Debug)]
struct Blocks {
    blocks: Vec<TransformerBlock>,
    patch: i64,
}

#[derive(Debug)]
struct Up {
    from_below: (Linear, BatchNorm),
    from_encoder: (Linear, BatchNorm),
}

/// Point Transformer V3 for features of `inputs` channels, with the original's variables under the original's names. So
/// [`load_spconv`](super::load_spconv) reads its checkpoints.
///
/// A stem, which is a convolution with a kernel of 5, leads to the first stage. Each further level halves the voxels by a
/// maximum. The result has the input's voxels, and the channels of the decoder's first stage.
///
/// As with any stride, which voxels are pooled together depends on their coordinates. The original's loader moves the lowest corner of each
/// cloud to voxel 0, so do that for its checkpoints.
pub fn point_transformer<'a>(
    path: impl Borrow<Path<'a>>,
    inputs: i64,
    config: PointTransformerConfig,
) -> Result<PointTransformer> {
    let (path, PointTransformerConfig { encoder, decoder, .. }) = (path.borrow(), &config);
    config.check()?;
    let norm = |path: Path<'a>, channels| batch_norm(path, channels, config.norm.clone());
    let stem = path / "embedding" / "stem";
    let conv = submanifold_conv(
        &stem / "conv",
        inputs,
        encoder[0].channels,
        5,
        ConvConfig::default().with_bias(false),
    )?;
    let mut model = PointTransformer {
        stem: conv.with_norm(norm(&stem / "norm", encoder[0].channels)?),
        encoder: Vec::new(),
        down: Vec::new(),
        decoder: Vec::new(),
        curves: config.curves.clone(),
        shuffle: config.shuffle,
    };
    for (level, stage) in encoder.iter().enumerate() {
        let path = path / "enc" / format!("enc{level}");
        if level > 0 {
            let linear = Linear::new(
                &path / "down" / "proj",
                encoder[level - 1].channels,
                stage.channels,
                true,
            )?;
            model.down.push((linear, norm(&path / "down" / "norm" / 0, stage.channels)?));
        }
        model.encoder.push(Blocks::new(&path, *stage, config.drop_paths(encoder, level), &config)?);
    }
    for (level, stage) in decoder.iter().enumerate() {
        let path = path / "dec" / format!("dec{level}");
        let project = |name: &str, from: &Stage| -> Result<_> {
            let path = &path / "up" / name;
            Ok((
                Linear::new(&path / 0, from.channels, stage.channels, true)?,
                norm(&path / 1, stage.channels)?,
            ))
        };
        let below = decoder.get(level + 1).unwrap_or(&encoder[level + 1]);
        let up = Up {
            from_below: project("proj", below)?,
            from_encoder: project("proj_skip", &encoder[level])?,
        };
        model.decoder.push((
            up,
            Blocks::new(&path, *stage, config.drop_paths(decoder, level).rev(), &config)?,
        ));
    }
    Ok(model)
}

impl PointTransformerConfig {
    fn check(&self) -> Result<()> {
        let (levels, stages) = (self.encoder.len(), self.decoder.len());
        if !(1..=i32::BITS as usize).contains(&levels) {
            return Err(Error::invalid("encoder", "it must have from 1 to 32 stages"));
        }
        if stages > 0 && stages != levels - 1 {
            let reason = format!(
                "it has {stages} stages, and an encoder of {levels} takes {} or none",
                levels - 1
            );
            return Err(Error::invalid("decoder", reason));
        }
        if self.curves.is_empty() {
            return Err(Error::invalid("curves", "there are none"));
        }
        for (side, stages) in [("encoder", &self.encoder), ("decoder", &self.decoder)] {
            for (level, stage) in stages.iter().enumerate() {
                let checked = head_width(stage.channels, stage.heads)
                    .and(Grouping::full_patches(stage.patch, Curve::Morton).check());
                checked
                    .map_err(|error| error.within(format_args!("stage {level} of the {side}")))?;
            }
        }
        self.block.check()?;
        self.curves.iter().try_for_each(|curve| curve.check())
    }

    /// Those of one stage's blocks, which rise evenly through all of `stages`.
    fn drop_paths(&self, stages: &[Stage], level: usize) -> impl DoubleEndedIterator<Item = f64> {
        let blocks_of = |stages: &[Stage]| stages.iter().map(|stage| stage.blocks).sum::<usize>();
        let step = self.block.drop_path / blocks_of(stages).saturating_sub(1).max(1) as f64;
        (blocks_of(&stages[..level])..blocks_of(&stages[..=level]))
            .map(move |block| block as f64 * step)
    }
}

impl Blocks {
    fn new(
        path: &Path<'_>,
        Stage { channels, heads, patch, .. }: Stage,
        drop_paths: impl Iterator<Item = f64>,
        config: &PointTransformerConfig,
    ) -> Result<Self> {
        let grouping = Grouping::full_patches(patch, config.curves[0]);
        let block = |(at, drop_path)| {
            transformer_block(
                path / format!("block{at}"),
                channels,
                heads,
                grouping,
                config.block.with_drop_path(drop_path),
            )
        };
        Ok(Self { blocks: drop_paths.enumerate().map(block).collect::<Result<_>>()?, patch })
    }

    /// The first block's convolution reads `convolved`, if that is given.
    fn forward(
        &self,
        mut x: SparseTensor,
        mut convolved: Option<SparseTensor>,
        curves: &[PlacedCurve],
        train: bool,
    ) -> Result<SparseTensor> {
        for (block, &curve) in self.blocks.iter().zip(curves.iter().cycle()) {
            x = block.run(
                &x,
                convolved.take().as_ref().unwrap_or(&x),
                Grouping::full_patches(self.patch, curve),
                train,
            )?;
        }
        Ok(x)
    }
}

impl PointTransformer {
    fn curves_at(&self, level: usize, train: bool) -> Result<Vec<PlacedCurve>> {
        let len = self.curves.len() as i64;
        let order = match train && self.shuffle {
            true => Tensor::f_randperm(len, kind::INT64_CPU).and_then(Vec::try_from).or_error()?,
            false => Vec::from_iter(0..len),
        };
        Ok(order.into_iter().map(|at| self.curves[at as usize].coarser(level as u32)).collect())
    }

    /// That level, and all below it.
    fn descend(&self, level: usize, x: SparseTensor, train: bool) -> Result<SparseTensor> {
        let curves = self.curves_at(level, train)?;
        let encoded = self.encoder[level].forward(x, None, &curves, train)?;
        let Some((linear, norm)) = self.down.get(level) else { return Ok(encoded) };
        let pooled = linear.forward(&encoded)?.apply(&pool(Reduction::Max, 2))?;
        let below = self.descend(level + 1, pooled.apply_t(norm, train)?.gelu()?, train)?;
        let Some((up, blocks)) = self.decoder.get(level) else { return Ok(below) };

        let project = |(linear, norm): &(Linear, BatchNorm), x| {
            linear.forward(&x)?.apply_t(norm, train)?.gelu()
        };
        let skip = project(&up.from_encoder, encoded)?;
        let joined = skip.add(&project(&up.from_below, below)?.apply(&unpool())?)?;
        // The original hands its next convolution the skip alone, and its weights were trained so.
        blocks.forward(joined, Some(skip), &curves, train)
    }
}

impl SparseModuleT for PointTransformer {
    fn forward_t(&self, x: &SparseTensor, train: bool) -> Result<SparseTensor> {
        // Within a shape, a pooling would drop the last voxels of an odd side.
        let unbounded = x.followed_by(x.site.unbounded(), x.features.shallow_clone());
        let result = self.descend(0, unbounded.apply_t(&self.stem, train)?.gelu()?, train)?;
        Ok(if result.grid().is(x.grid()) {
            x.followed_by(x.site.clone(), result.features)
        } else {
            result
        })
    }
}
