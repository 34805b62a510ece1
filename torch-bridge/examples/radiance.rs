//! Fits a sparse field of densities and colours to views of three balls, and draws it from a new side: `radiance [OUT.png]`.
//!
//! It starts from a coarse, dense grid. After each stage it prunes the voxels that no ray has a use for, and refines the rest.

use cuscratch_topology::{IndexBox, Transform};
use cuscratch_torch::{Composited, Grid, Marched, Ops};
use cuscratch_volume::{CompositeOptions, MarchOptions, Opacity};
use tch::nn::{self, OptimizerConfig};
use tch::{Device, Kind, Reduction, Tensor};

/// Each has a centre, a radius and a colour.
const BALLS: [[f32; 7]; 3] = [
    [-0.3, -0.2, 0.0, 0.45, 0.9, 0.2, 0.1],
    [0.4, 0.1, -0.2, 0.35, 0.1, 0.5, 0.9],
    [0.0, 0.4, 0.4, 0.3, 0.9, 0.8, 0.1],
];
const VIEWS: i64 = 40;
const RAYS_OF_STEP: i64 = 4096;
const STEPS_OF_STAGE: usize = 100;

/// The origins and directions of a picture's rays, from a side of the scene.
fn view(side: i64, size: i64, device: Device) -> [Tensor; 2] {
    let (turn, rise) = (2.4 * side as f32, 0.9 * (1.3 * side as f32).sin());
    let vector = |parts: [f32; 3]| Tensor::from_slice(&parts).to(device);
    let back = vector([turn.cos() * rise.cos(), turn.sin() * rise.cos(), rise.sin()]);
    let right = vector([-turn.sin(), turn.cos(), 0.0]);
    let across = Tensor::linspace(-0.3, 0.3, size, (Kind::Float, device));
    let ways =
        across.view([-1, 1, 1]) * right.cross(&back, 0) + across.view([-1, 1]) * right - &back;
    let ways = (&ways / ways.norm_scalaropt_dim(2, -1, true)).view([-1, 3]);
    [(back * 3).expand_as(&ways), ways]
}

/// What those rays truly see, before a white background.
fn photograph(origins: &Tensor, ways: &Tensor) -> Tensor {
    let balls = Tensor::from_slice2(&BALLS).to(ways.device());
    let to_centres = balls.narrow(1, 0, 3) - origins.unsqueeze(1);
    let along = (&to_centres * ways.unsqueeze(1)).sum_dim_intlist(-1, false, None);
    let half = (balls.select(1, 3).square() + along.square()
        - to_centres.square().sum_dim_intlist(-1, false, None))
    .sqrt();
    let (t, ball) = (along - half).nan_to_num(9.0, None, None).min_dim(1, false);
    let heights = (origins + t.unsqueeze(1) * ways).narrow(1, 2, 1);
    let striped = balls.narrow(1, 4, 3).index_select(0, &ball) * ((heights * 20).sin() * 0.2 + 0.8);
    striped.masked_fill(&t.eq(9).unsqueeze(1), 1)
}

/// A voxel has a density and a colour, each before its activation.
fn render(
    ops: &Ops,
    grid: &Grid,
    field: &Tensor,
    origins: &Tensor,
    ways: &Tensor,
) -> anyhow::Result<(Tensor, Marched, Composited)> {
    let (step, jitter) =
        (grid.transforms()[0].voxel_size()[0] / 2.0, ways.select(1, 0).rand_like());
    let met =
        ops.march_samples(grid, origins, ways, step, MarchOptions::default().with_jitter(&jitter))?;
    let places =
        origins.index_select(0, &met.rays) + met.t.unsqueeze(1) * ways.index_select(0, &met.rays);
    let samples = ops.sample(grid, &places, field)?;
    let (densities, colours) =
        ((samples.select(1, 0) * 4 - 2).softplus() * 4, samples.narrow(1, 1, 3).sigmoid());
    let options = CompositeOptions::default().with_early_stop(1e-4).with_weights();
    let seen = ops.composite(&met, Opacity::Densities(&densities), &colours, options)?;
    Ok((&seen.features + (-&seen.opacity + 1).unsqueeze(1), met, seen))
}

/// Gives the picture from a new side, and its peak signal-to-noise ratio.
fn fit(device: Device, stages: usize, size: i64) -> anyhow::Result<(Tensor, f64)> {
    let ops = Ops::new();
    let views = Vec::from_iter((0..VIEWS).map(|side| view(side, size, device)));
    let [origins, ways] =
        [0, 1].map(|part| Tensor::cat(&Vec::from_iter(views.iter().map(|view| &view[part])), 0));
    let pixels = photograph(&origins, &ways);

    let mut grid =
        ops.from_dense(&[IndexBox::new([-8; 3], [8; 3])], Transform::new(0.125, 0.0)?, device)?;
    let mut field = Tensor::zeros([grid.voxel_count() as i64, 4], (Kind::Float, device));
    for stage in 1..=stages {
        let (store, mut uses) = (nn::VarStore::new(device), field.select(1, 0).zeros_like());
        field = store.root().var_copy("field", &field);
        let mut optimizer = nn::Adam::default().build(&store, 0.1)?;
        for step in 0..STEPS_OF_STAGE {
            let rays = Tensor::randint(pixels.size()[0], [RAYS_OF_STEP], (Kind::Int64, device));
            let (colours, met, seen) = render(
                &ops,
                &grid,
                &field,
                &origins.index_select(0, &rays),
                &ways.index_select(0, &rays),
            )?;
            optimizer
                .backward_step(&colours.mse_loss(&pixels.index_select(0, &rays), Reduction::Mean));
            if let Some(weights) = seen.weights.filter(|_| step >= STEPS_OF_STAGE / 2) {
                uses = uses.index_add(0, &met.rows, &weights.gt(0.05).to_kind(Kind::Float));
            }
        }
        println!("stage {stage}: {} voxels", grid.voxel_count());
        if stage < stages {
            let fine = ops.refine(&ops.prune(&grid, &uses.gt(0))?, 2)?;
            field = ops.sample(&grid, &ops.voxel_centers(&fine, Kind::Float)?, &field.detach())?;
            grid = fine;
        }
    }
    let [origins, ways] = view(VIEWS, size, device);
    let picture = render(&ops, &grid, &field.detach(), &origins, &ways)?.0;
    let error = f64::try_from(picture.mse_loss(&photograph(&origins, &ways), Reduction::Mean))?;
    Ok((picture.view([size, size, 3]), -10.0 * error.log10()))
}

fn main() -> anyhow::Result<()> {
    let path = std::env::args().nth(1).unwrap_or("radiance.png".to_owned());
    let (picture, decibels) = fit(Device::cuda_if_available(), 3, 256)?;
    tch::vision::image::save(&(picture.permute([2, 0, 1]) * 255).round().clamp(0, 255), &path)?;
    println!("{path}: a PSNR of {decibels:.1} dB from a new side");
    Ok(())
}

#[cfg(test)]
#[rstest::rstest]
#[case::cpu(Device::Cpu)]
#[ignore = "needs a GPU"]
#[case::gpu(Device::Cuda(0))]
fn a_new_view_resembles_the_scene(#[case] device: Device) -> anyhow::Result<()> {
    tch::manual_seed(1);
    let (_, decibels) = fit(device, 2, 48)?;
    assert!(decibels > 24.0, "{decibels}");
    Ok(())
}
