//! A field's surface as a tree, and the distances of other voxels to it.

mod cpu;
mod cuda;

use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::{AnyContext, Offsets, Result};
use cuscratch_bvh::internal::MeshTree;
use cuscratch_kernel::device_struct;
use cuscratch_kernel::internal::load_together;
use cuscratch_topology::{self as topology, Grids};

use crate::faces::Faces;
use crate::field::{Field, voxel_sizes};
use crate::marching::{Cuts, Form};
use crate::sharp::{self, Sharpening};
use crate::sides::Sides;
use crate::{AnyArray, Coord, blank};

/// A voxel this much past a shell's edge is still in it.
const EDGE_TOLERANCE: f32 = 1e-4;
/// A voxel lies beside an open surface if its nearest point is on the rim, and it is this far from that one's normal.
const BESIDE_RIM: f32 = 0.5;

device_struct! {
    /// The voxels of one member that are wanted: those whose signed distance is within `half_width` of `shift`.
    /// Both are in voxels.
    #[derive(Clone, Copy, Pod, Zeroable)]
    pub(crate) struct Shell {
        pub(crate) shift: f32,
        pub(crate) half_width: f32,
        /// Its surface ends somewhere, and so must the shell.
        pub(crate) is_open: u32,
    }
}

impl Shell {
    pub(crate) fn around_surface(half_width: f64) -> Self {
        Self { shift: 0.0, half_width: half_width as f32, is_open: 0 }
    }
}

/// In scratch.
pub(crate) struct Outline {
    faces: Faces,
    /// Each member's vertices start with these.
    cuts: Cuts,
    triangles: AnyArray<[u32; 3]>,
    triangle_offsets: Offsets,
}

/// A field, which gives the signs.
#[derive(Clone, Copy)]
pub(crate) struct Signs<'a> {
    pub(crate) field: &'a Field<'a>,
    pub(crate) sides: &'a Sides,
}

/// Fenced arguments.
struct Job<'a> {
    outline: &'a Outline,
    signs: Signs<'a>,
    cells: &'a Grids,
    coordinates: AnyArray<Coord>,
    log2: u32,
    shells: &'a [Shell],
    sizes: Vec<f32>,
}

/// For each row of some cells.
pub(crate) struct Measured {
    /// Of a single voxel: its signed distance less the shift, in the world's units. It is infinite if it is not wanted.
    pub(crate) values: AnyArray<f32>,
    /// Whether the cell may hold a voxel that is wanted.
    pub(crate) keep: AnyArray<u8>,
}

impl Outline {
    pub(crate) fn of(
        cx: &AnyContext,
        field: &Field<'_>,
        sharpening: Sharpening<'_>,
    ) -> Result<Self> {
        if cx.stream().queue().is_some() {
            load_together(
                cx.stream(),
                &[sharp::programs(), MeshTree::programs(3), vec![cuda::program()]].concat(),
            )?;
        }
        let (cx, middles) = (
            &cx.with_output_in_scratch().with_value_checks(false),
            Faces::middles_of(field.grids)?,
        );
        let (mesh, cuts) = sharpening.run(cx, field, &Faces::frames(&middles)?, Form::F32)?;
        let vertices = (mesh.vertices.view().cast::<[f32; 3]>()?, &mesh.vertex_offsets);
        let tree =
            MeshTree::build(cx, vertices.into(), (&mesh.triangles, &mesh.triangle_offsets).into())?;
        Ok(Self {
            faces: Faces { tree, middles },
            cuts,
            triangles: mesh.triangles,
            triangle_offsets: mesh.triangle_offsets,
        })
    }

    /// For each member, whether its surface ends somewhere. It waits for the host.
    pub(crate) fn find_open(&self, cx: &AnyContext) -> Result<Vec<u32>> {
        match cx.stream().queue() {
            None => Ok(cpu::find_open(&self.cuts)),
            Some(_) => cuda::find_open(cx, &self.cuts),
        }
    }

    /// Each of `cells` stands for a cube of the field's voxels that is 2^`log2` wide. They must be on the context's
    /// stream. The result is in scratch, and it does not wait.
    pub(crate) fn measure(
        &self,
        cx: &AnyContext,
        cells: &Grids,
        log2: u32,
        signs: Signs<'_>,
        shells: &[Shell],
    ) -> Result<Measured> {
        let coordinates = topology::coordinates(&cx.with_output_in_scratch(), cells)?;
        let sizes = voxel_sizes(signs.field.grids).into_iter().map(|size| size as f32).collect();
        let job = Job { outline: self, signs, cells, coordinates, log2, shells, sizes };
        let rows = cells.voxel_count();
        let mut measured =
            Measured { values: blank(cx.scratch(), rows)?, keep: blank(cx.scratch(), rows)? };
        match cx.stream().queue() {
            None => cpu::measure(&job, &mut measured),
            Some(_) => cuda::measure(cx, &job, &mut measured)?,
        }
        Ok(measured)
    }
}

/// From a cell's middle to its outermost voxels.
pub(crate) fn radius_of(log2: u32) -> f32 {
    ((1u64 << log2) - 1) as f32 * 3f32.sqrt() / 2.0
}
