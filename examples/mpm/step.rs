//! One step, as a function from the particles to the next ones.

use cuscratch::kernel::{Launch, Ptr, PtrMut};
use cuscratch::prelude::*;
use cuscratch::{AnyArray, AnyContext, Result};

use crate::kernels::{MPM, Node, Particle, Water};

const THREADS: u32 = 128;

/// The floats of a [`Particle`].
pub(crate) const PARTICLE_LEN: usize = size_of::<Particle>() / size_of::<f32>();

/// The next positions and particles, and the grid's mass as the two halves of an f64.
///
/// Nothing here knows of graphs or capacities. The arrays may have more rows than there are particles.
pub(crate) fn step(
    cx: &AnyContext,
    water: Water,
    [positions, particles]: [Features<'_>; 2],
) -> Result<[AnyArray<f32>; 3]> {
    let (stream, rows) = (cx.stream(), positions.rows());
    assert!(
        rows >= water.particles as usize
            && [positions.channels(), particles.channels()] == [3, PARTICLE_LEN]
    );
    let voxels = Transform::new(f64::from(water.cell), 0.0)?;
    let seeds = topology::from_points(cx, positions.values().cast::<[f32; 3]>()?, voxels)?;
    let grid = topology::dilate(cx, &seeds, Neighbors::Vertex)?;
    let blocks = vbm::build(cx, &grid, Default::default())?;

    let (mut nodes, mut mass) =
        (cx.scratch().zeros::<Node>(grid.rows())?, cx.output().zeros::<f64>(1)?);
    let (mut moved, mut next) =
        (cx.output().zeros::<[f32; 3]>(rows)?, cx.output().zeros::<Particle>(rows)?);
    let inputs =
        (positions.fence("positions", rows, stream)?, particles.fence("particles", rows, stream)?);
    let bindings = (grid.bind(stream)?, blocks.bind(&grid, stream)?);

    let (per_node, per_particle) =
        (Launch::over(stream, nodes.len(), THREADS), Launch::over(stream, rows, THREADS));
    let (kernels, grid, blocks) = (MPM.load(stream)?, bindings.0.view(), bindings.1.view());
    let (positions, particles) = (Ptr::at(inputs.0.device_ptr()), Ptr::at(inputs.1.device_ptr()));
    let nodes = PtrMut::from(&mut nodes);
    // SAFETY: the inputs are fenced and the bindings alive. There is a node for every row, and a row for every particle.
    unsafe {
        kernels.scatter(per_particle, grid, water, positions, particles, nodes)?;
        kernels.accelerate(per_node, grid, blocks, water, nodes, (&mut mass).into())?;
        kernels.gather(
            per_particle,
            grid,
            water,
            nodes.into(),
            positions,
            particles,
            (&mut moved).into(),
            (&mut next).into(),
        )?;
    }
    Ok([moved.cast()?, next.cast()?, mass.cast()?])
}
