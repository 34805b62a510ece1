//! The same U-Net from the library's layers.

use anyhow::Result;
use cuscratch::prelude::*;
use cuscratch::torch::layers::{self, SparseTensor, UNet};
use cuscratch::torch::tch::nn::{self, OptimizerConfig};
use cuscratch::torch::tch::{self, Kind, Tensor};

use super::cases::Case;
use super::layer::is_close;
use super::unet::WIDTHS;

pub(crate) struct Layered {
    net: UNet,
    optimizer: nn::Optimizer,
    features: Tensor,
}

impl Layered {
    /// Its running statistics have settled.
    pub(crate) fn new(case: &Case) -> Result<Self> {
        let store = nn::VarStore::new(case.ijk.device());
        let net = layers::unet(store.root(), &WIDTHS, Default::default())?;
        let shape = [case.grid.voxel_count() as i64, WIDTHS[0]];
        let features = Tensor::randn(shape, (Kind::Half, store.device()));
        let layered = Self { net, optimizer: nn::Sgd::default().build(&store, 1e-2)?, features };
        (0..80).try_for_each(|_| tch::no_grad(|| layered.forward(case, true)).map(drop))?;
        Ok(layered)
    }

    /// From the coordinates on: it builds every grid and map.
    fn forward(&self, case: &Case, train: bool) -> cuscratch::Result<Tensor> {
        let ops = Ops::new();
        let grid = ops.from_ijk((&case.ijk, &case.offsets), Transform::IDENTITY)?;
        let result = SparseTensor::new(&ops, &grid, &self.features)?.apply_t(&self.net, train)?;
        Ok(result.features().shallow_clone())
    }

    pub(crate) fn infer(&self, case: &Case) -> cuscratch::Result<Tensor> {
        tch::no_grad(|| self.forward(case, false))
    }

    /// Returns the loss before the step.
    pub(crate) fn step(&mut self, case: &Case) -> cuscratch::Result<Tensor> {
        let loss = self.forward(case, true)?.to_kind(Kind::Float).square().mean(None);
        self.optimizer.backward_step(&loss);
        Ok(loss)
    }

    /// With settled statistics, folded norms give what those of training do.
    pub(crate) fn agrees(&self, case: &Case, found: &Tensor) -> Result<bool> {
        Ok(is_close(found, &tch::no_grad(|| self.forward(case, true))?.to_kind(Kind::Float), 2e-2))
    }
}
