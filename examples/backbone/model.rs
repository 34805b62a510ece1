//! OpenPCDet's `VoxelResBackBone8x`, from the operators on buffers.

use cuscratch::kernel::Float;
use cuscratch::network::{
    ConvOptions, Direction, Filter, KernelMap, NormOptions, Shape, Voxelized, Voxelizer,
};
use cuscratch::prelude::*;
use cuscratch::{AnyArray, AnyBuffer, AnyContext, Result};

/// x, y, z, and two more, such as an intensity and a time.
pub(crate) const POINT_LEN: usize = 5;

/// Where the parameters come from.
pub(crate) trait Parameters {
    /// A convolution's weight, as `(outputs, inputs, Kx, Ky, Kz)`.
    fn weight(&mut self, name: &str, shape: &[i64]) -> Result<Vec<f32>>;

    /// Any other.
    fn vector(&mut self, name: &str, len: i64) -> Result<Vec<f32>>;
}

/// A convolution, its norm and a ReLU.
struct Layer {
    geometry: ConvGeometry,
    inputs: usize,
    outputs: usize,
    weight: Buffer<f32>,
    bias: Option<Buffer<f32>>,
    /// The weight, the bias, the mean and the variance.
    norm: [Buffer<f32>; 4],
}

/// A layer that leads to a grid, and residual blocks of two layers on that.
struct Stage {
    entry: Layer,
    blocks: Vec<[Layer; 2]>,
}

pub(crate) struct Backbone {
    voxelizer: Voxelizer,
    stages: Vec<Stage>,
}

impl Layer {
    /// `names` are those of the convolution and of its norm.
    fn new(
        cx: &Context,
        parameters: &mut dyn Parameters,
        [conv, norm]: [String; 2],
        geometry: ConvGeometry,
        [inputs, outputs]: [i64; 2],
        has_bias: bool,
    ) -> Result<Self> {
        let shape = [&[outputs, inputs], &geometry.kernel()[..]].concat();
        let weight = cx.upload(&parameters.weight(&format!("{conv}.weight"), &shape)?)?;
        let mut vector = |name: String| cx.upload(&parameters.vector(&name, outputs)?);
        let bias = has_bias.then(|| vector(format!("{conv}.bias"))).transpose()?;
        let [a, b, c, d] = ["weight", "bias", "running_mean", "running_var"]
            .map(|it| vector(format!("{norm}.{it}")));
        Ok(Self {
            geometry,
            inputs: inputs as usize,
            outputs: outputs as usize,
            weight,
            bias,
            norm: [a?, b?, c?, d?],
        })
    }

    fn apply<T: Float>(
        &self,
        cx: &AnyContext,
        map: &KernelMap<AnyBuffer>,
        x: &AnyArray<T>,
        residual: Option<&AnyArray<T>>,
    ) -> Result<AnyArray<T>> {
        let [weight, bias, mean, variance] = self.norm.each_ref().map(Buffer::view);
        let mut norm =
            NormOptions::default().with_affine(weight, bias).with_running(mean, variance, false);
        norm.residual = residual.map(Buffer::view);
        let mut options = ConvOptions::default().with_norm(norm.with_eps(1e-3).with_relu());
        options.bias = self.bias.as_ref().map(Buffer::view);
        network::conv(
            cx,
            map,
            Features::new(x, self.inputs),
            Filter::new(&self.weight, self.outputs),
            options,
        )
    }
}

impl Backbone {
    pub(crate) fn new(cx: &Context, parameters: &mut dyn Parameters) -> Result<Self> {
        let (same, down) = (ConvGeometry::new(3, 1), ConvGeometry::new(3, 2));
        let last = ConvGeometry::new([3, 1, 1], [2, 1, 1]).with_padding(0);
        let plan = [
            ("conv_input", same, 16, "conv1", 0..2),
            ("conv2.0", down, 32, "conv2", 1..3),
            ("conv3.0", down, 64, "conv3", 1..3),
            ("conv4.0", down.with_padding([0, 1, 1]), 128, "conv4", 1..3),
            ("conv_out", last, 128, "", 0..0),
        ];
        let (mut stages, mut inputs) = (Vec::new(), POINT_LEN as i64);
        for (entry, geometry, width, path, numbers) in plan {
            let mut layer = |names: [String; 2], geometry, inputs, has_bias| {
                let names = names.map(|name| format!("backbone_3d.{name}"));
                Layer::new(cx, parameters, names, geometry, [inputs, width], has_bias)
            };
            let entry = layer([0, 1].map(|at| format!("{entry}.{at}")), geometry, inputs, false)?;
            let blocks = numbers.map(|block| {
                let [first, second] = [1, 2].map(|at| {
                    layer(
                        ["conv", "bn"].map(|part| format!("{path}.{block}.{part}{at}")),
                        same,
                        width,
                        true,
                    )
                });
                Ok([first?, second?])
            });
            stages.push(Stage { entry, blocks: blocks.collect::<Result<_>>()? });
            inputs = width;
        }
        let voxelizer =
            Voxelizer::new([-54.0, -54.0, -5.0], [54.0, 54.0, 3.0], [0.075, 0.075, 0.2]);
        Ok(Self {
            voxelizer: voxelizer.with_max_points(10).with_max_voxels(160_000).with_zyx(),
            stages,
        })
    }

    /// The map from above: 128 channels at each of 2 heights, over 180 x 180 cells.
    pub(crate) fn forward<T: Float>(
        &self,
        cx: &AnyContext,
        points: Features<'_>,
    ) -> Result<AnyArray<T>> {
        let Voxelized { grids: mut grid, features: mut x, shape, .. } =
            network::voxelize(cx, points, None, &self.voxelizer)?;
        // The model was trained with a layer of voxels above its box.
        let [z, y, x_side] = shape.sides();
        let mut shape = Shape::new([z + 1, y, x_side])?;
        let same = ConvGeometry::new(3, 1);
        for Stage { entry, blocks } in &self.stages {
            let map = if entry.geometry == same {
                network::kernel_map(cx, &grid, &grid, same)?
            } else {
                let pass;
                (shape, pass) = shape.after(entry.geometry, Direction::Forward)?;
                let coarse = topology::chain(cx, &grid, &[pass])?;
                let fine = std::mem::replace(&mut grid, coarse);
                network::kernel_map(cx, &fine, &grid, entry.geometry)?
            };
            x = entry.apply(cx, &map, &x, None)?;
            let needs_map = entry.geometry != same && !blocks.is_empty();
            let map = if needs_map { network::kernel_map(cx, &grid, &grid, same)? } else { map };
            for [first, second] in blocks {
                x = second.apply(cx, &map, &first.apply(cx, &map, &x, None)?, Some(&x))?;
            }
        }
        let channels = self.stages.last().map_or(POINT_LEN, |stage| stage.entry.outputs);
        network::to_dense(cx, &grid, Features::new(&x, channels), shape.bounds())
    }
}
