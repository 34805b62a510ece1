//! Learns displacements and features through moving least squares.
//!
//! A cloud of points carries features. Each query is moved by a small network, and reads the
//! features where it lands. Both learn together to reproduce a wavy field.

use cuscratch_bvh::MlsOptions;
use cuscratch_torch::Ops;
use tch::nn::{self, Module, OptimizerConfig};
use tch::{Device, Kind, Reduction, Tensor};

const POINTS: i64 = 2000;
const STEPS: usize = 200;

fn field(at: &Tensor) -> Tensor {
    (at * 5.0).sin() * (at.roll([1], [1]) * 3.0).cos()
}

fn main() -> anyhow::Result<()> {
    tch::manual_seed(1);
    let (ops, device) = (Ops::new(), Device::cuda_if_available());
    let random = |count| Tensor::rand([count, 3], (Kind::Float, device));
    let bvh = ops.build_bvh(&random(POINTS))?;

    let store = nn::VarStore::new(device);
    let features = store.root().zeros("features", &[POINTS, 3]);
    let displace = nn::seq()
        .add(nn::linear(store.root() / "hidden", 3, 32, Default::default()))
        .add_fn(Tensor::tanh)
        .add(nn::linear(store.root() / "out", 32, 3, Default::default()));
    let mut optimizer = nn::Adam::default().build(&store, 2e-2)?;

    for step in 0..=STEPS {
        let queries = random(4 * POINTS) * 0.8 + 0.1;
        let displaced = &queries + displace.forward(&queries).tanh() * 0.05;
        let fit = ops.interpolate(&bvh, &displaced, &features, MlsOptions::default())?;
        let loss = fit.values.mse_loss(&field(&queries), Reduction::Mean);
        optimizer.backward_step(&loss);
        if step % 20 == 0 {
            println!("loss {:.6}", f64::try_from(loss)?);
        }
    }
    Ok(())
}
