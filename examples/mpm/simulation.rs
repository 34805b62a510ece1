//! One step, its graph, and growing when the grid no longer fits.

use cuscratch::kernel::{Launch, PtrMut};
use cuscratch::prelude::*;
use cuscratch::topology::{Capacity, FixedBatch};
use cuscratch::vbm::{BlockManager, BlockOptions};
use cuscratch::{Arena, ArenaPool, Error, Graph, Result};

use crate::kernels::{MPM, Node, Particle, Tally, Water};

const THREADS: u32 = 128;

pub(crate) struct Simulation {
    /// It is first, so that it is dropped before what it uses.
    graph: Option<Graph>,
    cx: Context,
    water: Water,
    pub(crate) positions: Buffer<[f32; 3]>,
    particles: Buffer<Particle>,
    tally: Buffer<Tally>,
    /// The voxels that hold a particle.
    seeds: FixedBatch,
    /// Those and their neighbours.
    grid: FixedBatch,
    blocks: BlockManager,
    taken: u64,
    pub(crate) growths: u32,
}

impl Simulation {
    /// `headroom` is in percent of what the first step needs.
    pub(crate) fn new(
        cx: Context,
        water: Water,
        positions: &[[f32; 3]],
        velocity: [f32; 3],
        headroom: u32,
    ) -> Result<Self> {
        let particles =
            cx.upload(&vec![Particle { velocity, ..Particle::default() }; positions.len()])?;
        let (positions, tally) = (cx.upload(positions)?, cx.output().zeros(1)?);
        let seeds =
            topology::from_points(&cx, &positions, Transform::new(f64::from(water.cell), 0.0)?)?;
        let first = topology::dilate(&cx, &seeds, Neighbors::Vertex)?;
        let fresh = || {
            FixedBatch::new(&cx, first.transforms(), Capacity::of(&first).with_headroom(headroom))
        };
        let (seeds, grid) = (fresh()?, fresh()?);
        let blocks = vbm::build(&cx, &grid, BlockOptions::default())?;
        Ok(Self {
            graph: None,
            cx,
            water,
            positions,
            particles,
            tally,
            seeds,
            grid,
            blocks,
            taken: 0,
            growths: 0,
        })
    }

    /// Goes on until `steps` have been taken in all. It waits once, and again after each growth.
    pub(crate) fn advance_to(&mut self, steps: u64) -> Result<Tally> {
        loop {
            for _ in self.taken..steps {
                match &self.graph {
                    Some(graph) => graph.replay()?,
                    None => self.graph = Some(self.capture()?),
                }
            }
            match self.cx.stream().synchronize() {
                Err(Error::Overflow { .. }) => self.grow()?,
                other => other?,
            }
            // From a step that did not fit on, nothing has moved, and none is counted.
            let tally = self.tally.to_vec()?[0];
            self.taken = tally.steps;
            if self.graph.is_some() || self.taken >= steps {
                return Ok(tally);
            }
        }
    }

    fn grow(&mut self) -> Result<()> {
        self.graph = None;
        self.seeds.grow(&self.cx)?;
        self.grid.grow(&self.cx)?;
        self.blocks = vbm::build(&self.cx, &self.grid, BlockOptions::default())?;
        self.growths += 1;
        Ok(())
    }

    /// Records a step, and takes it.
    fn capture(&mut self) -> Result<Graph> {
        // The nodes, and the scratch that the docs of the two rebuilds name.
        let (seeds, grid) = (self.seeds.capacity(), self.grid.capacity());
        let lower_nodes = seeds.lower_nodes.max(grid.lower_nodes);
        let bytes = grid.rows * size_of::<Node>()
            + 192 * seeds.leaves
            + (14 << 10) * lower_nodes
            + (1 << 20);
        let arena = ArenaPool::new(self.cx.scratch(), bytes)?;
        let cx = self.cx.with_scratch_in(arena.clone());
        // SAFETY: the step uses only our fields, and the graph is dropped before any of them.
        Ok(unsafe { Graph::capture(&arena, || self.step(&cx))? }.0)
    }

    fn step(&mut self, cx: &Context<Arena>) -> Result<()> {
        let (water, stream) = (self.water, cx.stream());
        let Self { seeds, grid, blocks, .. } = self;
        seeds.rebuild_from_points(cx, &self.positions)?;
        grid.rebuild_by(cx, seeds, Pass::dilate(Neighbors::Vertex))?;
        blocks.rebuild(cx, grid)?;

        let mut nodes = cx.scratch().zeros::<Node>(grid.rows())?;
        let per_node = Launch::over(stream, nodes.len(), THREADS);
        let per_particle = Launch::over(stream, self.particles.len(), THREADS);
        let bindings = (grid.bind(stream)?, blocks.bind(grid, stream)?);
        let (kernels, grid, blocks) = (MPM.load(stream)?, bindings.0.view(), bindings.1.view());
        let (positions, particles) =
            (PtrMut::from(&mut self.positions), PtrMut::from(&mut self.particles));
        let (nodes, tally) = (PtrMut::from(&mut nodes), PtrMut::from(&mut self.tally));
        // SAFETY: the bindings are alive, there is a node for every row, and `water` counts the particles.
        unsafe {
            kernels.scatter(
                per_particle,
                grid,
                water,
                positions.into(),
                particles.into(),
                nodes,
            )?;
            kernels.accelerate(per_node, grid, blocks, water, nodes, tally)?;
            kernels.gather(per_particle, grid, water, nodes.into(), positions, particles)?;
            kernels.count_step(Launch::new(stream, 1, 32), grid, water, tally)
        }
    }
}
