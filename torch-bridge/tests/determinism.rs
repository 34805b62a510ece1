//! Torch's deterministic switch belongs to the process, so its tests have one of their own.

use anyhow::Result;
use cuscratch_alloc::Determinism;
use cuscratch_topology::{Reduction, Transform};
use cuscratch_torch::{Ops, context, use_deterministic_algorithms};
use parking_lot::Mutex;
use rstest::rstest;
use tch::{Device, Kind, Tensor};

static SWITCH: Mutex<()> = Mutex::new(());

#[rstest]
#[case::cpu(Device::Cpu)]
#[ignore = "needs a GPU"]
#[case::gpu(Device::Cuda(0))]
fn operators_follow_the_switch(#[case] device: Device) -> Result<()> {
    let (_switch, ops) = (SWITCH.lock(), Ops::new());
    tch::manual_seed(1);
    let random =
        |shape: [i64; 2]| Tensor::rand(shape, (Kind::Float, device)).set_requires_grad(true);
    let (points, features) = (random([20_000, 3]), random([20_000, 4]));
    let grid = ops.from_points(&points, Transform::new(0.3, 0.0)?)?;
    let run = || -> Result<_> {
        let sums = ops.pool(&grid, &points, &features, Reduction::Sum)?
            + ops.splat(&grid, &points, &features)?;
        let loss = ops.sample(&grid, &points, &sums)?.sin().sum(None);
        Ok((sums, Tensor::f_run_backward(&[loss], &[&features], false, false)?))
    };

    for determinism in [Determinism::Required, Determinism::Preferred, Determinism::Off] {
        use_deterministic_algorithms(determinism)?;
        assert_eq!(context(device)?.determinism(), determinism);
        assert!(determinism == Determinism::Off || run()? == run()?);

        let distance = ops.chamfer(&points, &(&points + 0.01))?.means.sum(None).f_backward();
        let is_refused =
            distance.is_err_and(|error| error.to_string().contains("determinism is required"));
        assert_eq!(is_refused, determinism == Determinism::Required && device != Device::Cpu);
    }
    Ok(())
}
