//! Growing a grid by its voxels' neighbours.

mod cpu;
mod cuda;

use cuscratch_alloc::{Context, Result, ScratchBuffer};
use cuscratch_kernel::Program;

use crate::engine::cpu::Cpu;
use crate::engine::cuda::Kernels;
use crate::engine::{Input, Reach, Rule};
use crate::tree::Mask;
use crate::{Coord, GridBatch, Grids, IndexBox, Pass, chain};

/// Which voxels count as a voxel's neighbours.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Neighbors {
    /// The 6 that share a face.
    Face,
    /// The 18 that share a face or an edge.
    Edge,
    /// The 26 that share a face, an edge or a vertex.
    Vertex,
}

impl Neighbors {
    /// The step to each neighbour, x-major: from the lowest (x, y, z) to the highest.
    pub fn offsets(self) -> impl Iterator<Item = [i32; 3]> {
        let within = move |step: &Coord| {
            (1..=self.steps()).contains(&step.iter().map(|c| c.unsigned_abs()).sum())
        };
        IndexBox::new([-1; 3], [1; 3]).iter().filter(within)
    }

    /// The most axes along which a neighbour differs.
    pub(crate) fn steps(self) -> u32 {
        self as u32 + 1
    }
}

/// Each voxel and its neighbours. One pass.
///
/// ```
/// # use cuscratch_alloc::{Context, Stream};
/// # use cuscratch_topology::{self as topology, Neighbors, Transform};
/// # let cx = Context::new(Stream::host());
/// let voxel = topology::from_ijk(&cx, &[[0, 0, 0]], Transform::IDENTITY)?;
/// assert_eq!(topology::dilate(&cx, &voxel, Neighbors::Edge)?.voxel_count(), 19);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn dilate<S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    grids: &Grids,
    neighbors: Neighbors,
) -> Result<GridBatch<O>> {
    dilate_by(cx, grids, neighbors, 1)
}

/// [`dilate`], `radius` times over. A radius of 0 gives a copy.
///
/// With [`Neighbors::Vertex`] it is a [`box_dilate`](crate::box_dilate), and otherwise a [`chain`]
/// of `radius` passes.
///
/// ```
/// # use cuscratch_alloc::{Context, Stream};
/// # use cuscratch_topology::{self as topology, Neighbors, Transform};
/// # let cx = Context::new(Stream::host());
/// let voxel = topology::from_ijk(&cx, &[[0, 0, 0]], Transform::IDENTITY)?;
/// assert_eq!(topology::dilate_by(&cx, &voxel, Neighbors::Face, 2)?.voxel_count(), 25);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn dilate_by<S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    grids: &Grids,
    neighbors: Neighbors,
    radius: u32,
) -> Result<GridBatch<O>> {
    chain(cx, grids, &[Pass::dilate_by(neighbors, radius)])
}

pub(crate) struct Dilate(pub(crate) Neighbors);

impl Rule for Dilate {
    fn reach(&self) -> Reach {
        Reach::cube(1)
    }

    fn gather(&self, inputs: &[Input<'_, Cpu>], member: usize, at: Coord) -> Mask {
        cpu::gather(&inputs[0], member, at, self.0)
    }

    fn program(&self) -> &'static Program<Kernels> {
        match self.0 {
            Neighbors::Face => &cuda::DILATE_FACE,
            Neighbors::Edge => &cuda::DILATE_EDGE,
            Neighbors::Vertex => &cuda::DILATE_VERTEX,
        }
    }
}
