//! Smooths a distance field with a kernel of one's own, which finds its way by the block manager.
//!
//! `cargo run --release --example smooth`. It needs a GPU.

use cuscratch::kernel::{Launch, Program, Ptr, PtrMut, kernels};
use cuscratch::prelude::*;
use cuscratch::vbm::{BlockOptions, BlockView};

const THREADS: u32 = 128;

kernels! {
    struct Kernels {
        fn smooth(blocks: BlockView, values: Ptr<f32>, smoothed: PtrMut<f32>);
    }
}

static SMOOTH: Program<Kernels> =
    Program::new("smooth", || vbm::source().code("smooth.cu", include_str!("smooth.cu")));

fn main() -> anyhow::Result<()> {
    let cx = Context::new(Stream::cuda(0)?);
    let vertices =
        cx.upload(&[[0.0f32, 0.0, 0.0], [1.0, 0.0, 0.0], [0.0, 1.0, 0.0], [0.0, 0.0, 1.0]])?;
    let triangles = cx.upload(&[[0, 2, 1], [0, 1, 3], [0, 3, 2], [1, 2, 3]])?;
    let (mesh, transform) = (Mesh::new(&vertices, &triangles)?, Transform::new(0.01, 0.0)?);
    let band = topology::from_mesh_with_distances(
        &cx,
        &mesh,
        transform,
        MeshOptions::default(),
        cx.output(),
    )?;

    let blocks = vbm::build(&cx, &band.grids, BlockOptions::default())?;
    let binding = blocks.bind(&band.grids, cx.stream())?;
    let launch = Launch::over(cx.stream(), band.grids.voxel_count(), THREADS);
    let (mut values, mut smoothed) = (band.distances, cx.output().zeros(band.grids.voxel_count())?);
    for step in 0..5 {
        let field = values.to_vec()?;
        let (least, most) =
            field.iter().fold((f32::MAX, 0.0f32), |(a, b), &d| (a.min(d), b.max(d)));
        println!("step {step}: {} distances from {least:.5} to {most:.5}", field.len());
        // SAFETY: the binding is alive, and both buffers have a value for every row.
        unsafe {
            SMOOTH.load(cx.stream())?.smooth(
                launch,
                binding.view(),
                (&values).into(),
                (&mut smoothed).into(),
            )?
        };
        std::mem::swap(&mut values, &mut smoothed);
    }
    Ok(())
}
