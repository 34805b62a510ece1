//! A residual U-Net of four levels, with tch's norms and ReLU.

use anyhow::Result;
use cuscratch::prelude::*;
use cuscratch::torch::KernelMap;
use cuscratch::torch::tch::nn::{self, OptimizerConfig};
use cuscratch::torch::tch::{self, Kind, Tensor};

use super::cases::Case;
use super::layer::{is_close, reference};
use cuscratch::network::Direction;

pub(crate) const WIDTHS: [i64; 4] = [32, 64, 128, 256];

/// From a map, features and a weight to a result with so many rows.
type Conv = fn(&KernelMap, Direction, &Tensor, &Tensor, i64) -> cuscratch::Result<Tensor>;

const OURS: Conv = |map, direction, x, weight, _| match direction {
    Direction::Forward => Ops::new().conv(map, x, weight),
    Direction::Transposed => Ops::new().conv_transpose(map, x, weight),
};

/// A convolution, and the norm that follows it.
struct Unit {
    weight: Tensor,
    norm: nn::BatchNorm,
    direction: Direction,
}

impl Unit {
    fn new(path: nn::Path, shape: [i64; 2], side: i64, direction: Direction) -> Self {
        let weight = path.kaiming_uniform("kernel", &[shape[0], shape[1], side, side, side]);
        let outputs = shape[usize::from(matches!(direction, Direction::Transposed))];
        Self { weight, norm: nn::batch_norm1d(path, outputs, Default::default()), direction }
    }

    fn forward(
        &self,
        conv: Conv,
        map: &KernelMap,
        x: &Tensor,
        to: &Grids,
    ) -> cuscratch::Result<Tensor> {
        let rows = to.voxel_count() as i64;
        Ok(conv(map, self.direction, x, &self.weight, rows)?.apply_t(&self.norm, true))
    }
}

/// Two residual blocks, and unless it is the last, the way down and up and two more.
struct Level {
    blocks: Vec<[Unit; 2]>,
    below: Option<Box<(Unit, Level, Unit)>>,
}

impl Level {
    fn new(path: nn::Path, widths: &[i64]) -> Self {
        let below = widths.get(1).map(|&next| {
            let down = Unit::new(&path / "down", [next, widths[0]], 2, Direction::Forward);
            let up = Unit::new(&path / "up", [next, widths[0]], 2, Direction::Transposed);
            Box::new((down, Self::new(&path / "below", &widths[1..]), up))
        });
        let block =
            |n| [0, 1].map(|i| Unit::new(&path / n / i, [widths[0]; 2], 3, Direction::Forward));
        Self { blocks: (0..if below.is_some() { 4 } else { 2 }).map(block).collect(), below }
    }

    fn forward(&self, conv: Conv, grid: &Grid, x: Tensor) -> cuscratch::Result<Tensor> {
        let ops = Ops::new();
        let same = ops.kernel_map(grid, grid, 3, 1)?;
        let block = |x: Tensor, [first, second]: &[Unit; 2]| -> cuscratch::Result<Tensor> {
            let inner = first.forward(conv, &same, &x, grid)?.relu();
            Ok((second.forward(conv, &same, &inner, grid)? + x).relu())
        };
        let mut x = self.blocks[..2].iter().try_fold(x, block)?;
        if let Some((down, below, up)) = self.below.as_deref() {
            let coarse = ops.conv_grid(grid, 2, 2)?;
            let map = ops.kernel_map(grid, &coarse, 2, 2)?;
            let deep =
                below.forward(conv, &coarse, down.forward(conv, &map, &x, &coarse)?.relu())?;
            x = up.forward(conv, &map, &deep, grid)?.relu() + x;
        }
        self.blocks[2..].iter().try_fold(x, block)
    }
}

pub(crate) struct Trainer {
    net: Level,
    optimizer: nn::Optimizer,
    features: Tensor,
}

impl Trainer {
    pub(crate) fn new(case: &Case) -> Self {
        let store = nn::VarStore::new(case.ijk.device());
        let net = Level::new(store.root(), &WIDTHS);
        let shape = [case.grid.voxel_count() as i64, WIDTHS[0]];
        let features = Tensor::randn(shape, (Kind::Half, store.device()));
        Self { net, optimizer: nn::Sgd::default().build(&store, 1e-2).unwrap(), features }
    }

    /// From the coordinates on: it builds every grid and map.
    fn forward(&self, conv: Conv, case: &Case) -> cuscratch::Result<Tensor> {
        let grid = Ops::new().from_ijk((&case.ijk, &case.offsets), Transform::IDENTITY)?;
        self.net.forward(conv, &grid, self.features.shallow_clone())
    }

    pub(crate) fn infer(&self, case: &Case) -> cuscratch::Result<Tensor> {
        tch::no_grad(|| self.forward(OURS, case))
    }

    /// Returns the loss before the step.
    pub(crate) fn step(&mut self, case: &Case) -> cuscratch::Result<Tensor> {
        let loss = self.forward(OURS, case)?.to_kind(Kind::Float).square().mean(None);
        self.optimizer.backward_step(&loss);
        Ok(loss)
    }

    pub(crate) fn agrees(&self, case: &Case, found: &Tensor) -> Result<bool> {
        let plain: Conv = |map, direction, x, weight, rows| {
            Ok(reference(map, direction, x, weight, rows).unwrap().to_kind(x.kind()))
        };
        Ok(is_close(found, &tch::no_grad(|| self.forward(plain, case))?.to_kind(Kind::Float), 2e-2))
    }
}
