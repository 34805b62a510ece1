//! A three-level sparse U-Net that tells which of a scene's points lie on a ball.
//!
//! The scene is a generated floor, or the `(N, 3)` float32 `.npy` given as an argument. Each step
//! scatters new balls in it, and so builds new grids. All memory is in torch's pool.

use anyhow::Result;
use cuscratch_topology::{Reduction, Transform};
use cuscratch_torch::{KernelMap, Ops};
use tch::nn::{self, OptimizerConfig};
use tch::{Device, Kind, Tensor};

const WIDTHS: [i64; 3] = [16, 24, 32];
const VOXEL_SIZE: f64 = 1.0 / 64.0;
const SCENE_POINTS: i64 = 4000;
const STEPS: usize = 300;

/// A convolution's weight, and the norm that follows it.
struct Layer(Tensor, nn::LayerNorm);

impl Layer {
    fn new(path: nn::Path, shape: [i64; 2], kernel: i64, outputs: i64) -> Self {
        let weight = path.kaiming_uniform("weight", &[shape[0], shape[1], kernel, kernel, kernel]);
        Self(weight, nn::layer_norm(path, vec![outputs], Default::default()))
    }

    fn conv(&self, ops: &Ops, map: &KernelMap, x: &Tensor) -> Result<Tensor> {
        Ok(ops.conv(map, x, &self.0)?.apply(&self.1).relu())
    }
}

/// One level, and the coarser ones under it with the layers down and up.
struct UNet {
    block: Layer,
    below: Option<Box<(Layer, UNet, Layer)>>,
}

impl UNet {
    fn new(path: nn::Path, widths: &[i64]) -> Self {
        let width = widths[0];
        let below = widths.get(1).map(|&next| {
            let down = Layer::new(&path / "down", [next, width], 2, next);
            let up = Layer::new(&path / "up", [next, width], 2, width);
            Box::new((down, Self::new(&path / "below", &widths[1..]), up))
        });
        Self { block: Layer::new(&path / "block", [width, width], 3, width), below }
    }

    fn forward(&self, ops: &Ops, grid: &cuscratch_torch::Grid, x: &Tensor) -> Result<Tensor> {
        let x = self.block.conv(ops, &ops.kernel_map(grid, grid, 3, 1)?, x)?;
        let Some((down, below, up)) = self.below.as_deref() else { return Ok(x) };
        let coarse = ops.coarsen(grid, 2)?;
        let map = ops.kernel_map(grid, &coarse, 2, 2)?;
        let deep = below.forward(ops, &coarse, &down.conv(ops, &map, &x)?)?;
        // The same map, backwards, lands on this level's own voxels.
        Ok(x + ops.conv_transpose(&map, &deep, &up.0)?.apply(&up.1).relu())
    }
}

/// Two draws from the scene, each shifted and with balls above it, and which points are theirs.
fn batch(scene: &Tensor) -> (Tensor, Tensor) {
    let (floats, len) = ((Kind::Float, scene.device()), scene.size()[0]);
    let some =
        |count| scene.index(&[Some(Tensor::randint(len, [2, count], (Kind::Int64, floats.1)))]);
    let around = Tensor::randn([2, 8, 250, 3], floats);
    let balls = some(8).unsqueeze(2) + &around / around.norm_scalaropt_dim(2, [-1], true) * 0.08;
    let lifted = balls.flatten(1, 2) + Tensor::from_slice(&[0.0f32, 0.0, 0.12]).to(floats.1);
    let points = Tensor::cat(&[some(SCENE_POINTS), lifted], 1) + Tensor::rand([2, 1, 3], floats);
    let labels = Tensor::arange(points.size()[1], floats).ge(SCENE_POINTS).repeat([2]);
    (points, labels.to_kind(Kind::Int64))
}

fn main() -> Result<()> {
    tch::manual_seed(1);
    let (ops, device) = (Ops::new(), Device::cuda_if_available());
    let scene = match std::env::args().nth(1) {
        Some(path) => Tensor::read_npy(path)?.f_to_kind(Kind::Float)?.f_view([-1, 3])?,
        None => {
            Tensor::rand([100_000, 3], tch::kind::FLOAT_CPU)
                * Tensor::from_slice(&[1.0f32, 1.0, 0.0])
        }
    };
    let scene = (&scene - scene.mean_dim(0, false, None)).to(device);
    let scene = &scene / (scene.std(true) * 4.0);

    let store = nn::VarStore::new(device);
    let net = UNet::new(store.root() / "net", &WIDTHS);
    let embed = nn::linear(store.root() / "embed", 3, WIDTHS[0], Default::default());
    let classify = nn::linear(store.root() / "classify", WIDTHS[0], 2, Default::default());
    let mut optimizer = nn::Adam::default().build(&store, 5e-3)?;

    for step in 0..=STEPS {
        let (points, labels) = batch(&scene);
        let grid = ops.from_points(&points, Transform::new(VOXEL_SIZE, 0.0)?)?;
        let within = &points / VOXEL_SIZE - (&points / VOXEL_SIZE).round();
        let x = ops.pool(&grid, &points, &within.apply(&embed), Reduction::Mean)?;
        let x = ops.sample(&grid, &points, &net.forward(&ops, &grid, &x)?)?;
        let loss = x.apply(&classify).flatten(0, 1).cross_entropy_for_logits(&labels);
        optimizer.backward_step(&loss);
        if step % 20 == 0 {
            println!("loss {:.6}", f64::try_from(loss)?);
        }
    }
    Ok(())
}
