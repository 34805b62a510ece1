//! Why the pool matters: once torch has cached most of a card, only its own pool has room.
//!
//! It fills the first GPU for a moment, so run it on one that is otherwise idle.

use anyhow::{Result, ensure};
use cuscratch_alloc::{Context, DeviceBuffer, Error, GpuInfo, ScratchBuffer};
use cuscratch_topology::{self as topology, IndexBox, Neighbors, Transform};
use cuscratch_torch::{TorchBuffer, TorchPool};
use tch::{Device, Kind, Tensor};

const GIB: f64 = (1 << 30) as f64;
const GPU: Device = Device::Cuda(0);

/// Dilates a solid cube, with all memory from `B`. Each of the two grids takes 0.6 GiB.
fn job<B: ScratchBuffer<Pool: Default>>(name: &str) -> Result<bool> {
    let cx =
        Context::new(cuscratch_torch::current_stream(GPU)?).with_scratch::<B>().with_output::<B>();
    let cube = topology::from_dense(&cx, &[IndexBox::new([0; 3], [1439; 3])], Transform::IDENTITY);
    let wide = cube.and_then(|cube| topology::dilate(&cx, &cube, Neighbors::Vertex));
    match &wide {
        Ok(wide) => println!("{name:12}  {} voxels", wide.voxel_count()),
        Err(error @ Error::OutOfMemory { .. }) => println!("{name:12}  {error}"),
        Err(error) => anyhow::bail!("{error}"),
    }
    Ok(wide.is_ok())
}

fn main() -> Result<()> {
    let card = GpuInfo::of(0)?;
    // The first run loads the kernels, which need a little room of their own.
    let cx = cuscratch_torch::context(GPU)?;
    let voxel = topology::from_dense(&cx, &[IndexBox::new([0; 3], [0; 3])], Transform::IDENTITY)?;
    topology::dilate(&cx, &voxel, Neighbors::Vertex)?;

    // A training step's activations. Torch keeps their memory when they are dropped.
    let activation = || Tensor::f_empty([1 << 30], (Kind::Uint8, GPU)).ok();
    drop(Vec::from_iter(std::iter::from_fn(activation)));
    let usage = TorchPool::default().usage(0)?;
    let [total, cached, used] = [card.total_bytes, usage.reserved_bytes, usage.allocated_bytes]
        .map(|bytes| bytes as f64 / GIB);
    println!("{}: {total:.1} GiB, of which torch caches {cached:.1} and uses {used:.1}", card.name);

    ensure!(!job::<DeviceBuffer>("DeviceBuffer")?, "torch left room for the job");
    ensure!(job::<TorchBuffer>("TorchBuffer")?, "torch's pool had no room for the job");
    Ok(())
}
