//! Throws a block of water at the floor. Each step builds a grid, runs kernels of its own on it, and
//! is one CUDA graph.
//!
//! `cargo run --release --example mpm -- -o frames`. It needs a GPU.

mod kernels;
mod step;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Context as _;
use clap::{Parser, value_parser};
use cuscratch::prelude::*;
use cuscratch::topology::Runner;
use cuscratch_formats::Geometry;
use kernels::{Particle, Water};
use step::{PARTICLE_LEN, step};

const STEPS_PER_FRAME: u64 = 50;
const PARTICLES_PER_VOXEL: f32 = 8.0;
const SIDE: f32 = 0.4;
const SPEED_OF_SOUND: f32 = 20.0;

#[derive(Parser)]
#[command(about = "Simulates water by the material point method")]
struct Arguments {
    /// How many particles make the block
    #[arg(long, default_value_t = 200_000, value_parser = value_parser!(u32).range(100..=50_000_000))]
    particles: u32,
    /// How many steps to take
    #[arg(long, default_value_t = 1000, value_parser = value_parser!(u64).range(1..))]
    steps: u64,
    /// A folder for the frames, as PLY
    #[arg(short, long)]
    output: Option<PathBuf>,
}

/// The water, and its positions and particles.
fn block_of_water(cx: &Context, particles: u32) -> cuscratch::Result<(Water, [Buffer<f32>; 2])> {
    let cell = SIDE / (particles as f32 / PARTICLES_PER_VOXEL).cbrt();
    let (time_step, stiffness) = (0.25 * cell / SPEED_OF_SOUND, SPEED_OF_SOUND.powi(2));
    let water = Water { particles, cell, time_step, stiffness, gravity: [0.0, 0.0, -9.81] };
    // Multiples of these three numbers fill a cube evenly.
    let strides = [1, 2, 3].map(|power| 1.220_744_084_605_76f64.powi(-power));
    let positions = (0..particles).map(|particle| {
        let [x, y, z] = strides.map(|stride| SIDE * (stride * f64::from(particle)).fract() as f32);
        [0.3 + x, 0.3 + y, 0.05 + z]
    });
    let thrown =
        vec![Particle { velocity: [0.5, 0.0, -3.0], ..Particle::default() }; particles as usize];
    Ok((water, [cx.upload(&Vec::from_iter(positions))?.cast()?, cx.upload(&thrown)?.cast()?]))
}

fn rows_of([positions, particles]: &[Buffer<f32>; 2]) -> [Features<'_>; 2] {
    [Features::new(positions, 3), Features::new(particles, PARTICLE_LEN)]
}

/// How far the grid's mass is from the particles', as a share.
fn mass_error(mass: &Buffer<f32>, water: Water) -> cuscratch::Result<f64> {
    Ok((mass.view().cast::<f64>()?.to_vec()?[0] / f64::from(water.particles) - 1.0).abs())
}

fn main() -> anyhow::Result<()> {
    let Arguments { particles, steps, output } = Arguments::parse();
    let cx = Context::new(Stream::cuda(0).context("this example needs a GPU")?);
    output.iter().try_for_each(std::fs::create_dir_all)?;
    let (water, mut state) = block_of_water(&cx, particles)?;
    let mut runner = Runner::new(&cx, |cx, state| step(cx, water, state));
    let (mut worst_error, mut spent) = (0.0f64, Duration::ZERO);
    for number in 1..=steps {
        let start = Instant::now();
        let [positions, particles, mass] = runner.run(rows_of(&state))?;
        state = [positions, particles];
        // The first step compiles the kernels, so it is not timed.
        spent += if number > 1 { start.elapsed() } else { Duration::ZERO };
        if number % STEPS_PER_FRAME > 0 && number < steps {
            continue;
        }
        worst_error = worst_error.max(mass_error(&mass, water)?);
        if let Some(folder) = &output {
            let positions = state[0].view().cast::<[f32; 3]>()?.to_vec()?;
            let cloud =
                Geometry::new(positions.iter().map(|at| at.map(f64::from)).collect(), Vec::new());
            let frame = number.div_ceil(STEPS_PER_FRAME);
            cuscratch_formats::write(folder.join(format!("frame{frame:04}.ply")), &cloud)?;
        }
    }
    println!("{particles} particles, {steps} steps, {} growths", runner.captures() - 1);
    println!("mass error {worst_error:.2e}");
    println!("{:.3} ms a step", 1e3 * spent.as_secs_f64() / (steps - 1).max(1) as f64);
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_growing_loses_no_step() -> anyhow::Result<()> {
    let cx = Context::new(Stream::cuda(0)?);
    let simulate = |headroom| -> anyhow::Result<_> {
        let (water, mut state) = block_of_water(&cx, 2000)?;
        let mut runner =
            Runner::new(&cx, |cx, state| step(cx, water, state)).with_headroom(headroom);
        for _ in 0..100 {
            let [positions, particles, mass] = runner.run(rows_of(&state))?;
            assert!(mass_error(&mass, water)? < 1e-5);
            state = [positions, particles];
        }
        Ok((state[0].to_vec()?, runner.captures()))
    };
    let ((found, of_tight), (expected, of_ample)) = (simulate(0)?, simulate(900)?);
    assert!(of_tight > 1 && of_ample == 1 && found.len() == 6000);
    // One step moves a particle by about 2e-3.
    assert!(found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-4));
    Ok(())
}
