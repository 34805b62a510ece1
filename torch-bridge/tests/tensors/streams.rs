//! Ordering on torch's streams.

use std::process::Command;
use std::{env, panic, thread};

use cuscratch_torch::{SideStream, current_stream};

use crate::support::*;

const GPU: Device = Device::Cuda(0);

/// A tensor of zeros that will hold `values` some milliseconds from now.
fn written_late(values: &Tensor) -> Tensor {
    let (mut late, mut busy) = (values.zeros_like(), Tensor::ones([1 << 26], (Kind::Float, GPU)));
    for _ in 0..40 {
        let _ = busy.sin_();
    }
    late.copy_(values);
    late
}

/// Forward and backward, with no wait for the host.
fn step(points: &Tensor) -> cuscratch_alloc::Result<Tensor> {
    let (ops, queries) =
        (Ops::new().with_value_checks(false), (points + 0.01f64).set_requires_grad(true));
    let fit = ops.interpolate(
        &ops.build_bvh(points)?,
        &queries,
        &points.square(),
        MlsOptions::default(),
    )?;
    Ok(Tensor::run_backward(&[fit.values.sum(None)], &[queries], false, false).remove(0))
}

fn follows_slow_writes(seed: u64) -> Result<()> {
    let (ops, side, points) =
        (Ops::new(), SideStream::new(GPU)?, Random::new(seed, GPU).unit(&[5000, 3]));
    let voxels = |points: &Tensor| ops.from_points(points, Transform::new(0.05, 0.0)?);
    let (expected, expected_voxels) = (step(&points)?, ops.coordinates(&voxels(&points)?)?);
    assert_ne!(side.run(|| current_stream(GPU))??, current_stream(GPU)?);
    for _ in 0..3 {
        assert_equal(&side.run(|| step(&written_late(&points)))??, &expected);
        let late = written_late(&points);
        let (from_side, from_main) =
            side.run_beside(|| step(&late), || step(&written_late(&points)))?;
        assert_equal(&from_side?, &expected);
        assert_equal(&from_main?, &expected);
        let grid = side.run(|| voxels(&written_late(&points)))??;
        let found = ops.coordinates(&grid)?;
        drop(grid);
        assert_equal(&found, &expected_voxels);
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_side_streams_follow_slow_writes_from_two_threads() -> Result<()> {
    let threads = [1, 2].map(|seed| thread::spawn(move || follows_slow_writes(seed)));
    threads.into_iter().try_for_each(|thread| thread.join().unwrap())
}

/// Torch reads its settings once, so each needs a process of its own.
#[rstest]
#[ignore = "needs a GPU"]
fn gpu_streams_work_under_torchs_other_allocators(
    #[values("expandable_segments:True", "backend:cudaMallocAsync")] setting: &str,
) -> Result<()> {
    let mut command = Command::new(env::current_exe()?);
    command.args(["--include-ignored", "gpu_side_streams", "results_are_ordinary_tensors"]);
    let output = command.env("PYTORCH_CUDA_ALLOC_CONF", setting).output()?;
    let [said, complained] =
        [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
    assert!(said.contains("ok. 3 passed"), "{said}{complained}");
    Ok(())
}

#[apply(devices)]
fn a_panic_leaves_the_current_stream_as_it_was(device: Device) -> Result<()> {
    let (before, side) = (current_stream(device)?, SideStream::new(device)?);
    assert!(panic::catch_unwind(|| side.run(|| panic!("on purpose"))).is_err());
    assert_eq!(current_stream(device)?, before);
    Ok(())
}
