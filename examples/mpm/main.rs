//! Throws a block of water at the floor. Each step builds a grid, runs kernels of its own on it, and
//! is one CUDA graph.
//!
//! `cargo run --release --example mpm -- -o frames`. It needs a GPU.

mod kernels;
mod simulation;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Context as _;
use clap::{Parser, value_parser};
use cuscratch::prelude::*;
use cuscratch_formats::Geometry;
use kernels::Water;
use simulation::Simulation;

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

fn block_of_water(stream: Stream, particles: u32, headroom: u32) -> cuscratch::Result<Simulation> {
    let cell = SIDE / (particles as f32 / PARTICLES_PER_VOXEL).cbrt();
    let (time_step, stiffness) = (0.25 * cell / SPEED_OF_SOUND, SPEED_OF_SOUND.powi(2));
    let water = Water { particles, cell, time_step, stiffness, gravity: [0.0, 0.0, -9.81] };
    // Multiples of these three numbers fill a cube evenly.
    let strides = [1, 2, 3].map(|power| 1.220_744_084_605_76f64.powi(-power));
    let positions = (0..particles).map(|particle| {
        let [x, y, z] = strides.map(|stride| SIDE * (stride * f64::from(particle)).fract() as f32);
        [0.3 + x, 0.3 + y, 0.05 + z]
    });
    Simulation::new(
        Context::new(stream),
        water,
        &Vec::from_iter(positions),
        [0.5, 0.0, -3.0],
        headroom,
    )
}

fn main() -> anyhow::Result<()> {
    let Arguments { particles, steps, output } = Arguments::parse();
    let stream = Stream::cuda(0).context("this example needs a GPU")?;
    output.iter().try_for_each(std::fs::create_dir_all)?;
    let mut simulation = block_of_water(stream, particles, 5)?;
    // The first step compiles the kernels, so it is not timed.
    let (mut tally, mut spent) = (simulation.advance_to(1)?, Duration::ZERO);
    for frame in 1..=steps.div_ceil(STEPS_PER_FRAME) {
        let start = Instant::now();
        tally = simulation.advance_to(steps.min(frame * STEPS_PER_FRAME))?;
        spent += start.elapsed();
        if let Some(folder) = &output {
            let positions = simulation.positions.to_vec()?.into_iter().map(|at| at.map(f64::from));
            let cloud = Geometry::new(positions.collect(), Vec::new());
            cuscratch_formats::write(folder.join(format!("frame{frame:04}.ply")), &cloud)?;
        }
    }
    println!("{particles} particles, {} steps, {} growths", tally.steps, simulation.growths);
    println!("mass error {:.2e}", tally.mass_error);
    println!("{:.3} ms a step", 1e3 * spent.as_secs_f64() / (steps - 1).max(1) as f64);
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_growing_loses_no_step() -> anyhow::Result<()> {
    let [mut tight, mut ample] =
        [0, 900].map(|headroom| block_of_water(Stream::cuda(0).unwrap(), 2000, headroom).unwrap());
    for simulation in [&mut tight, &mut ample] {
        let tally = simulation.advance_to(100)?;
        assert!(tally.steps == 100 && tally.mass_error < 1e-5);
    }
    assert!(tight.growths > 0 && ample.growths == 0);
    // One step moves a particle by about 2e-3.
    let (found, expected) = (tight.positions.to_vec()?, ample.positions.to_vec()?);
    assert!(
        found.as_flattened().iter().zip(expected.as_flattened()).all(|(a, b)| (a - b).abs() < 1e-4)
    );
    Ok(())
}
