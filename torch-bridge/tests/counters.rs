//! `TorchBuffer` against torch's own counters, which belong to the process: hence one GPU test in
//! each process.

use anyhow::Result;
use cuscratch_alloc::{DevicePool, Error, GpuInfo, Stream, Tracked, TrackedPool};
use cuscratch_kernel::Toolchain;
use cuscratch_kernel::internal::Architecture;
use cuscratch_topology::{self as topology, IndexBox, Neighbors, Reduction, Transform};
use cuscratch_torch::layers::{self, SparseTensor, UNetConfig};
use cuscratch_torch::{Ops, Runner, TorchBuffer, TorchPool, context, current_stream};
use tch::nn::{self, OptimizerConfig};
use tch::{Device, Kind, Tensor};

const CUBE: [IndexBox; 1] = [IndexBox::new([-100; 3], [100; 3])];

fn assert_training_is_flat() -> Result<()> {
    let (ops, store) = (Ops::new(), nn::VarStore::new(Device::Cuda(0)));
    let points = Tensor::rand([2, 500, 3], (Kind::Float, Device::Cuda(0)));
    let (features, shift) =
        (store.root().ones("features", &[2, 500, 4]), store.root().zeros("shift", &[3]));
    let (mut optimizer, mut allocated) = (nn::Adam::default().build(&store, 1e-3)?, Vec::new());
    for _ in 0..1000 {
        let queries = &points + &shift + 0.01;
        let fit = ops
            .interpolate(&ops.build_bvh(&points)?, &queries, &features, Default::default())?
            .values;
        let mixed =
            ops.interpolate_displaced(&points, &queries.unsqueeze(2), &fit.unsqueeze(2), 4)?;
        optimizer.backward_step(&mixed.square().mean(Kind::Float));
        allocated.push(TorchPool::default().usage(0)?.allocated_bytes);
    }
    assert!(allocated[1..].iter().all(|&bytes| bytes == allocated[1]));
    Ok(())
}

/// Between captures nothing grows, and each capture gives the last one's memory back.
fn assert_serving_is_flat() -> Result<()> {
    let (ops, store) = (Ops::new(), nn::VarStore::new(Device::Cuda(0)));
    let net = layers::unet(store.root(), &[3, 16], UNetConfig::default().with_blocks(1))?;
    let mut runner = Runner::new(|[points]| {
        let x = SparseTensor::from_points(
            &ops,
            points,
            points,
            Transform::new(0.03, 0.0)?,
            Reduction::Mean,
        )?;
        Ok([x.apply_t(&net, false)?.at_inputs()?])
    });
    let mut usage = Vec::new();
    for step in 0..1000 {
        if step % 100 == 99 {
            store
                .trainable_variables()
                .iter()
                .for_each(|variable| drop(variable.data().g_add_scalar_(0.01)));
        }
        drop(
            runner
                .run([&Tensor::rand([2000 - step % 50 * 30, 3], (Kind::Float, store.device()))])?,
        );
        usage.push(TorchPool::default().usage(0)?);
    }
    assert_eq!(runner.captures(), 11);
    assert!(usage[1..99].iter().all(|now| now.allocated_bytes == usage[1].allocated_bytes));
    assert!(usage[999].reserved_bytes <= usage[200].reserved_bytes + (4 << 20));
    Ok(())
}

/// Every step has grids of its own, which go with it, as does all that was derived from them.
fn assert_layers_are_flat() -> Result<()> {
    let (ops, store) = (Ops::new(), nn::VarStore::new(Device::Cuda(0)));
    let net = layers::unet(store.root(), &[8, 16, 16], UNetConfig::default().with_blocks(1))?;
    let (mut optimizer, mut usage) = (nn::Adam::default().build(&store, 1e-3)?, Vec::new());
    for step in 0..1000 {
        let random =
            |width| Tensor::rand([2, 500 + step % 50 * 40, width], (Kind::Float, store.device()));
        let voxels = Transform::new(0.03, 0.0)?;
        let x = SparseTensor::from_points(&ops, &random(3), &random(8), voxels, Reduction::Mean)?;
        optimizer.backward_step(&x.apply_t(&net, true)?.at_inputs()?.square().mean(Kind::Float));
        drop(x);
        usage.push(TorchPool::default().usage(0)?);
    }
    assert!(usage[1..].iter().all(|now| now.allocated_bytes == usage[1].allocated_bytes));
    assert!(usage[999].reserved_bytes <= usage[200].reserved_bytes + (4 << 20));
    Ok(())
}

/// The switch belongs to the process too. TF32 has no bit for the 2^-12 that this feature holds.
fn assert_tf32_follows_torchs_switch() -> Result<()> {
    let (ops, device) = (Ops::new(), Device::Cuda(0));
    let grid = ops.from_dense(&[IndexBox::new([0; 3], [0; 3])], Transform::IDENTITY, device)?;
    let (map, one) =
        (ops.kernel_map(&grid, &grid, 1, 1)?, Tensor::ones([1, 1], (Kind::Float, device)));
    let (fine, weight) = (1.0 + 1.0 / 4096.0, Tensor::ones([2, 1, 1, 1, 1], (Kind::Float, device)));
    // Turing has no TF32.
    let has_tf32 = Toolchain::of(&GpuInfo::of(0)?)?.architecture >= Architecture::Sm80;
    for (allow, expected) in [(true, if has_tf32 { 1.0 } else { fine }), (false, fine)] {
        cuscratch_torch::allow_tf32(allow)?;
        assert_eq!(ops.conv(&map, &(&one * fine), &weight)?.double_value(&[0, 1]), expected);
    }
    Ok(())
}

/// Each of torch's allocators words its refusal in its own way.
#[test]
#[ignore = "needs a GPU"]
fn gpu_refusals_of_torchs_async_allocator_are_out_of_memory() -> Result<()> {
    const SETTING: &str = "PYTORCH_CUDA_ALLOC_CONF";
    if std::env::var_os(SETTING).is_none() {
        let mut child = std::process::Command::new(std::env::current_exe()?);
        child.args(["--ignored", "gpu_refusals"]).env(SETTING, "backend:cudaMallocAsync");
        let said = String::from_utf8(child.output()?.stdout)?;
        assert!(said.contains("ok. 1 passed"), "{said}");
    } else {
        // Its contiguous copy would take 12 TiB.
        let points =
            Tensor::zeros([1, 3], (Kind::Float, Device::Cuda(0))).expand([1 << 40, 3], false);
        let refused = Ops::new().from_points(&points, Transform::IDENTITY);
        assert!(
            matches!(refused, Err(Error::OutOfMemory { bytes, .. }) if bytes == 12 << 40),
            "{refused:?}"
        );
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_memory_is_torchs_alone() -> Result<()> {
    let usage = || TorchPool::default().usage(0);
    let tensor = Tensor::ones([1000], (Kind::Float, Device::Cuda(0)));
    let before = usage()?.allocated_bytes;
    assert!(before >= 4000);

    let ours = TrackedPool::<TorchBuffer>::default();
    let cx = context(Device::Cuda(0))?;
    let cx =
        cx.with_scratch_in::<Tracked<_>>(ours.clone()).with_output_in::<Tracked<_>>(ours.clone());
    let wide = topology::dilate(
        &cx,
        &topology::from_dense(&cx, &CUBE, Transform::IDENTITY)?,
        Neighbors::Vertex,
    )?;
    let (held, risen) = (ours.usage().current_bytes, usage()?.allocated_bytes - before);
    // Torch does not split off a remainder of up to 1 MiB.
    assert!(held > wide.bytes().len() && (held..=held + (1 << 20)).contains(&risen));
    assert!(usage()?.peak_allocated_bytes >= before + ours.usage().peak_bytes);
    drop(wide);
    assert_eq!(usage()?.allocated_bytes, before);

    assert_tf32_follows_torchs_switch()?;
    TorchPool::default().reset_peak(0)?;
    assert_eq!(usage()?.peak_allocated_bytes, usage()?.allocated_bytes);
    assert_training_is_flat()?;
    assert_serving_is_flat()?;
    assert_layers_are_flat()?;

    // Streams that come and go leave no cache behind.
    let mut reserved = Vec::new();
    for _ in 0..1000 {
        let grid =
            topology::from_dense(&cx.with_stream(Stream::cuda(0)?), &CUBE, Transform::IDENTITY)?;
        assert_eq!(topology::lookup(&cx, &grid, &cx.upload(&[[-100; 3]])?)?.to_vec()?, [0]);
        reserved.push(usage()?.reserved_bytes);
    }
    assert_eq!(reserved[10], reserved[999]);

    let refused = cx.output().zeros::<u8>(2 * GpuInfo::of(0)?.total_bytes);
    assert!(matches!(refused, Err(Error::OutOfMemory { .. })));
    assert_eq!(DevicePool::default().reserved_bytes()?, 0);
    assert_eq!(tensor.sum(Kind::Float).double_value(&[]), 1000.0);
    Ok(())
}

#[test]
fn the_host_uses_torchs_cpu_allocator() -> Result<()> {
    let cx = context(Device::Cpu)?;
    assert_eq!(
        topology::from_dense(&cx, &CUBE, Transform::IDENTITY)?.voxel_count(),
        201usize.pow(3)
    );
    assert!(matches!(cx.output().zeros::<u8>(1 << 50), Err(Error::OutOfMemory { .. })));
    Ok(())
}

#[test]
fn devices_that_cannot_be_used_are_errors() {
    assert!(matches!(current_stream(Device::Cuda(99)), Err(Error::Unavailable { .. })));
    assert!(matches!(current_stream(Device::Mps), Err(Error::InvalidArgument { .. })));
}
