//! Marching cubes' vertices as places on the edges between voxels, for those who go on to move them.

use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::{AnyContext, Offsets, Result};
use cuscratch_kernel::{Source, device_struct};
use glam::{IVec3, Vec3};

use super::{Form, IsoOptions, run};
use crate::field::Field;
use crate::{AnyArray, Coord};

/// Of [`Cut::bits`], below which is its axis: the edge starts inside.
const STARTS_INSIDE: u32 = 4;
/// One of the four cells around the edge is not whole, so the mesh ends there.
const IS_ON_RIM: u32 = 8;

device_struct! {
    /// Where the surface cuts the edge from a voxel to the next.
    #[derive(Clone, Copy, Pod, Zeroable)]
    #[repr(align(16))]
    pub(crate) struct Cut {
        pub(crate) voxel: Coord,
        bits: u32,
        /// Outward, among the voxels. It is zero while it is not known.
        pub(crate) normal: [f32; 3],
        /// Of the edge.
        pub(crate) share: f32,
    }
}

impl Cut {
    /// Adds it and its bits to a source.
    pub(crate) fn source(base: Source) -> Source {
        base.declare::<Self>()
            .constant("STARTS_INSIDE", STARTS_INSIDE)
            .constant("IS_ON_RIM", IS_ON_RIM)
    }

    pub(super) fn new(
        voxel: Coord,
        axis: usize,
        share: f32,
        starts_inside: bool,
        is_on_rim: bool,
    ) -> Self {
        let flags = u32::from(starts_inside) * STARTS_INSIDE + u32::from(is_on_rim) * IS_ON_RIM;
        Self { voxel, bits: axis as u32 | flags, normal: [0.0; 3], share }
    }

    pub(crate) fn axis(&self) -> usize {
        (self.bits % STARTS_INSIDE) as usize
    }

    pub(crate) fn starts_inside(&self) -> bool {
        self.bits & STARTS_INSIDE != 0
    }

    pub(crate) fn is_on_rim(&self) -> bool {
        self.bits & IS_ON_RIM != 0
    }

    /// At the middle of its edge.
    pub(crate) fn halfway(self) -> Self {
        Self { share: 0.5, ..self }
    }

    /// Where it is, seen from the voxel `origin`.
    pub(crate) fn seen_from(&self, origin: Coord) -> Vec3 {
        (IVec3::from(self.voxel) - IVec3::from(origin)).as_vec3()
            + Vec3::AXES[self.axis()] * self.share
    }
}

/// An [`Isosurface`](super::Isosurface) at the level 0, in scratch.
pub(crate) struct Cuts {
    pub(crate) cuts: AnyArray<Cut>,
    pub(crate) triangles: AnyArray<[u32; 3]>,
    pub(crate) cut_offsets: Offsets,
    pub(crate) triangle_offsets: Offsets,
}

impl Cuts {
    /// It waits for the host once.
    pub(crate) fn of(cx: &AnyContext, field: &Field<'_>) -> Result<Self> {
        let (mesh, [cut_offsets, triangle_offsets]) =
            run(&cx.with_output_in_scratch(), field, IsoOptions::default(), Form::Cut)?;
        Ok(Self {
            cuts: mesh.vertices.cast()?,
            triangles: mesh.triangles,
            cut_offsets,
            triangle_offsets,
        })
    }
}
