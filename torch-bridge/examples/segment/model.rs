//! The network: a U-Net or a transformer over voxels, between two small networks over points.

use anyhow::Result;
use clap::ValueEnum;
use cuscratch_alloc::Offsets;
use cuscratch_topology::{Reduction, Transform};
use cuscratch_torch::Ops;
use cuscratch_torch::layers::{
    self, BatchNormConfig, BlockConfig, PointTransformerConfig, SparseModuleT, SparseTensor, Stage,
    UNetConfig,
};
use tch::{Kind, Tensor, nn};

const WIDTHS: [i64; 6] = [32, 32, 64, 64, 96, 128];
/// Every class that LAS can hold.
const CLASSES: i64 = 256;
/// Small steps in height tell much, so voxels are flatter than they are wide.
const VOXEL: [f64; 3] = [1.0, 1.0, 0.5];
/// The widths, in voxels, of the columns that a point's height is compared with.
const COLUMNS: [f64; 5] = [1.0, 2.0, 4.0, 8.0, 16.0];

/// The rows of a transformer's patch.
const PATCH: i64 = 128;

/// The network over voxels.
#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Backbone {
    /// A residual U-Net of sparse convolutions
    Unet,
    /// A small Point Transformer V3
    Transformer,
}

impl Backbone {
    fn build(self, root: &nn::Path, norm: BatchNormConfig) -> Result<Box<dyn SparseModuleT>> {
        Ok(match self {
            Self::Unet => {
                let config = UNetConfig::default()
                    .with_blocks(1)
                    .with_block(BlockConfig::default().with_norm(norm));
                Box::new(layers::unet(root / "unet", &WIDTHS, config)?)
            }
            Self::Transformer => {
                let stages = WIDTHS
                    .map(|width| Stage::new(width, width / 16).with_blocks(1).with_patch(PATCH));
                let config = PointTransformerConfig::default()
                    .with_encoder(stages)
                    .with_decoder(&stages[..stages.len() - 1])
                    .with_block(Default::default())
                    .with_norm(norm);
                Box::new(layers::point_transformer(root / "transformer", WIDTHS[0], config)?)
            }
        })
    }
}

pub(crate) struct Model {
    ops: Ops,
    device: tch::Device,
    embed: nn::Sequential,
    backbone: Box<dyn SparseModuleT>,
    classify: nn::Sequential,
}

fn two_layers(path: nn::Path, widths: [i64; 3]) -> nn::Sequential {
    let linear = |at: usize| nn::linear(&path / at, widths[at], widths[at + 1], Default::default());
    nn::seq().add(linear(0)).add_fn(Tensor::relu).add(linear(1))
}

impl Model {
    pub(crate) fn new(root: &nn::Path, backbone: Backbone, norm: BatchNormConfig) -> Result<Self> {
        Ok(Self {
            ops: Ops::new(),
            device: root.device(),
            embed: two_layers(root / "embed", [3 + 2 * COLUMNS.len() as i64, 64, WIDTHS[0]]),
            backbone: backbone.build(root, norm)?,
            classify: two_layers(root / "classify", [2 * WIDTHS[0], 64, CLASSES]),
        })
    }

    /// For each point: where it lies in its voxel, and how far below the highest and above the lowest
    /// point of the 3 x 3 columns around it.
    fn describe(&self, points: &Tensor, offsets: &Offsets) -> Result<Tensor> {
        let of_axes =
            |values: [f64; 3]| Tensor::from_slice(&values.map(|c| c as f32)).to(points.device());
        let (in_voxels, from_above) = (points / of_axes(VOXEL), points * of_axes([1.0, 1.0, 0.0]));
        let heights = Tensor::stack(&[points.select(1, 2), -points.select(1, 2)], 1);
        let mut parts = vec![&in_voxels - in_voxels.round()];
        for width in COLUMNS {
            let (flat, cells) = ((&from_above, offsets), Transform::new(width, 0.0)?);
            let columns =
                SparseTensor::from_points(&self.ops, flat, &heights, cells, Reduction::Max)?;
            let around =
                layers::pool(Reduction::Max, [3, 3, 1]).with_stride(1).with_padding([1, 1, 0]);
            let extremes = columns.apply(&around)?.onto(&columns)?.at_inputs()?;
            parts.push(((extremes - &heights) * 4.0f64).log1p());
        }
        Ok(Tensor::cat(&parts, 1))
    }

    /// Each point's logits, from positions in voxels. On a GPU the voxels' features are bf16.
    pub(crate) fn forward(
        &self,
        points: &[[f32; 3]],
        offsets: &Offsets,
        train: bool,
    ) -> Result<Tensor> {
        let points = Tensor::from_slice(points.as_flattened()).view([-1, 3]).to(self.device);
        let own = self.describe(&points, offsets)?.apply(&self.embed);
        let narrow = own.to_kind(if self.device.is_cuda() { Kind::BFloat16 } else { Kind::Float });
        let voxels = Transform::new(VOXEL, 0.0)?;
        let x = SparseTensor::from_points(
            &self.ops,
            (&points, offsets),
            &narrow,
            voxels,
            Reduction::Mean,
        )?;
        let context = x.apply_t(&*self.backbone, train)?.at_inputs()?.to_kind(Kind::Float);
        Ok(Tensor::cat(&[own, context], 1).apply(&self.classify))
    }
}
