//! Marching cubes: count each leaf's vertices and triangles, size the result, and write them.
//!
//! A voxel owns the cell and the three edges that start at it. Both are found for a *column* of eight voxels
//! along z at once, from bits.

mod backward;
mod cases;
mod cpu;
mod cuda;
mod cuts;

use backward::Crossing;
pub use backward::{Crossings, marching_cubes_backward};
use bytemuck::{Pod, Zeroable};
pub(crate) use cuda::program;
use cuscratch_alloc::{
    AnyContext, Buffer, Context, DeviceBuffer, Error, Offsets, Result, ScratchBuffer, View,
};
use cuscratch_kernel::DType;
use cuscratch_kernel::device_struct;
use cuscratch_kernel::exclusive_sum;
use cuscratch_topology::internal::check_fits_f32;
use cuscratch_topology::internal::tree::Mask;
use cuscratch_topology::{Grids, Point};
pub(crate) use cuts::{Cut, Cuts};
use derive_setters::Setters;

use crate::field::Field;
use crate::{AnyArray, blank};

/// Settings of [`marching_cubes`].
#[derive(Clone, Copy, Debug, Default, Setters)]
#[setters(prefix = "with_")]
#[non_exhaustive]
pub struct IsoOptions {
    /// Values below it are inside. The default is 0.
    pub level: f32,
    /// Also return what [`marching_cubes_backward`] needs.
    #[setters(bool)]
    pub crossings: bool,
}

/// The result of [`marching_cubes`]: a mesh for each member, with vertices of the type `P`.
#[derive(Debug)]
#[non_exhaustive]
pub struct Isosurface<P = [f32; 3], O: ScratchBuffer = DeviceBuffer> {
    /// In the world.
    pub vertices: Buffer<P, O>,
    /// Their indices count from the first vertex of their own member.
    pub triangles: Buffer<[u32; 3], O>,
    /// Where each member's vertices start.
    pub vertex_offsets: Offsets,
    /// Where each member's triangles start.
    pub triangle_offsets: Offsets,
    /// If [`IsoOptions::crossings`] asked for them.
    pub crossings: Option<Crossings>,
}

/// The surface on which `values`, one for each voxel, pass a level.
///
/// A cell joins eight voxel centres, and is skipped unless all are active and finite. Each crossed edge has
/// one vertex, which its triangles share, and they run anticlockwise seen from outside. A closed band gives a
/// closed mesh. Both back ends give the same triangles in the same order.
///
/// Name the result's type to choose the vertices': `Isosurface` has f32, and `Isosurface<[f64; 3]>` f64. As for
/// [`voxel_centers`](cuscratch_topology::voxel_centers), f32 is an error where it could move a vertex by a
/// hundredth of a voxel.
///
/// It waits for the host once, and takes about 660 bytes of scratch for each leaf. See the [crate]'s example.
pub fn marching_cubes<'a, P: Point, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    grids: &Grids,
    values: impl Into<View<'a, f32>>,
    options: IsoOptions,
) -> Result<Isosurface<P, O>> {
    let field = Field::new("values", grids, values.into(), cx.stream())?;
    let (Mesh { vertices, triangles, crossings, .. }, [vertex_offsets, triangle_offsets]) =
        run(&cx.erase(), &field, options, Form::of(P::DTYPE, grids)?)?;
    Ok(Isosurface {
        vertices: vertices.cast()?.downcast()?,
        triangles: triangles.downcast()?,
        vertex_offsets,
        triangle_offsets,
        crossings: options.crossings.then(|| Crossings::new(crossings, grids, options.level)),
    })
}

device_struct! {
    /// Of a leaf's voxels.
    #[derive(Clone, Copy, Pod, Zeroable)]
    struct Classes {
        /// Active and finite.
        valid: Mask,
        inside: Mask,
    }

    #[derive(Clone, Copy, Pod, Zeroable)]
    #[repr(align(8))]
    struct Column {
        /// A byte for the edges along each axis that have a vertex, and one for the cells that have triangles.
        bits: u32,
        /// These two count from the leaf's first.
        first_vertex: u16,
        first_triangle: u16,
    }
}

/// What is known of each leaf.
struct Census {
    classes: AnyArray<Classes>,
    columns: AnyArray<[Column; 64]>,
    /// The leaves' numbers of vertices, then those of triangles, and then 0. Later, their running sum.
    starts: AnyArray<u64>,
}

/// How a vertex is written.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Form {
    F32,
    F64,
    Cut,
}

impl Form {
    /// Fails if f32 is too coarse for the grids.
    pub(crate) fn of(dtype: DType, grids: &Grids) -> Result<Self> {
        if dtype == DType::F64 {
            return Ok(Self::F64);
        }
        check_fits_f32(
            grids,
            "ask for f64 vertices, as `Isosurface<[f64; 3]>` or on tensors by giving f64 values",
        )?;
        Ok(Self::F32)
    }

    pub(crate) fn bytes(self) -> usize {
        [size_of::<[f32; 3]>(), size_of::<[f64; 3]>(), size_of::<Cut>()][self as usize]
    }
}

/// The buffers of an [`Isosurface`].
struct Mesh {
    vertices: AnyArray<u8>,
    form: Form,
    triangles: AnyArray<[u32; 3]>,
    /// Empty unless they were asked for.
    crossings: AnyArray<Crossing>,
}

fn run(
    cx: &AnyContext,
    field: &Field<'_>,
    options: IsoOptions,
    form: Form,
) -> Result<(Mesh, [Offsets; 2])> {
    let (grids, level) = (field.grids, options.level);
    if !level.is_finite() {
        return Err(Error::invalid("level", format!("{level} is not finite")));
    }
    if options.crossings && grids.voxel_count() > u32::MAX as usize {
        return Err(Error::invalid("crossings", "they are for fewer than 2^32 voxels"));
    }
    let (leaves, on_gpu) = (grids.leaf_count(), cx.stream().queue().is_some());
    let mut census = Census {
        classes: blank(cx.scratch(), leaves)?,
        columns: blank(cx.scratch(), leaves)?,
        starts: cx.scratch().zeros(2 * leaves + 1)?,
    };
    match on_gpu {
        false => cpu::count(field, level, &mut census),
        true => cuda::count(cx, field, level, &mut census)?,
    }
    exclusive_sum(cx.scratch(), &mut census.starts)?;

    let firsts = if on_gpu {
        cuda::wait_for_firsts(cx, field, &census)?
    } else {
        cpu::firsts(field, &census)
    };
    let offsets =
        |of: usize| Offsets::new(firsts.iter().map(|first| (first[of] - firsts[0][of]) as usize));
    let (vertices, triangles) = (offsets(0)?, offsets(1)?);
    if let Some(member) = vertices.ranges().position(|rows| rows.len() > i32::MAX as usize) {
        return Err(Error::invalid(
            "values",
            format!("the surface of member {member} has 2^31 vertices or more"),
        ));
    }
    let mut mesh = Mesh {
        vertices: blank(cx.output(), vertices.total() * form.bytes())?,
        form,
        triangles: blank(cx.output(), triangles.total())?,
        crossings: blank(cx.output(), if options.crossings { vertices.total() } else { 0 })?,
    };
    match on_gpu {
        false => cpu::write(field, level, &census, &mut mesh),
        true => cuda::write(cx, field, level, &census, &mut mesh)?,
    }
    Ok((mesh, [vertices, triangles]))
}
