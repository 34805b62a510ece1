use std::mem::offset_of;

use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::internal::Staged;
use cuscratch_alloc::{AnyContext, Result};
use cuscratch_kernel::internal::{AnyProgram, ItemSlot, ItemTable, Members};
use cuscratch_kernel::{Launch, Program, Ptr, PtrMut, device_struct, kernels};

use super::{
    APART, CORNER, DAMPING, Job, OVERSHOOT, SMOOTH, STEPS, SharpMesh, TIP_DISTANCE, TIP_REACH,
};
use crate::AnyArray;
use crate::field::{self, DeviceField, Placement, upload_table};
use crate::marching::{Cut, Form};

const THREADS: u32 = 256;

const _: () = assert!(offset_of!(Cut, normal) == 16);

device_struct! {
    /// A [`Job`].
    #[derive(Clone, Copy, Pod, Zeroable)]
    struct Creases {
        cuts: Ptr<Cut>,
        triangles: Ptr<[u32; 3]>,
        cut_members: Members,
        triangle_members: Members,
        tips: PtrMut<u64>,
        distances: DeviceField,
        /// Null if there are no distances.
        sizes: Ptr<f32>,
    }
}

kernels! {
    struct Kernels {
        fn mark_tips(job: Creases);
        fn write_vertices(job: Creases, edges: ItemTable, placements: Ptr<Placement>, vertices: PtrMut<u8>, is_double: u32);
        fn write_triangles(job: Creases, edges: ItemTable, triangles: PtrMut<[u32; 3]>);
    }
}

static CREASES: Program<Kernels> = Program::new("creases", || {
    Cut::source(ItemTable::source(Members::source(field::plain_source())))
        .constant("THREADS", THREADS)
        .constant("SMOOTH", SMOOTH)
        .constant("OVERSHOOT", OVERSHOOT)
        .constant("CORNER", CORNER)
        .constant("DAMPING", DAMPING)
        .constant("STEPS", STEPS)
        .constant("TIP_REACH", TIP_REACH)
        .constant("TIP_DISTANCE", TIP_DISTANCE)
        .constant("APART", APART)
        .code("creases.cu", include_str!("creases.cu"))
});

pub(in crate::sharp) fn program() -> &'static dyn AnyProgram {
    &CREASES
}

impl Creases {
    /// With no distances. The tables must outlive the launches.
    fn upload(
        cx: &AnyContext,
        Job { cuts, .. }: &Job<'_>,
        tips: &AnyArray<u64>,
    ) -> Result<(Self, [Staged<u64>; 2])> {
        let (cut_members, of_cuts) = Members::upload(cx, cuts.cut_offsets.as_slice())?;
        let (triangle_members, of_triangles) =
            Members::upload(cx, cuts.triangle_offsets.as_slice())?;
        let creases = Self {
            cuts: (&cuts.cuts).into(),
            triangles: (&cuts.triangles).into(),
            cut_members,
            triangle_members,
            tips: PtrMut::at(tips.device_ptr()),
            ..Self::zeroed()
        };
        Ok((creases, [of_cuts, of_triangles]))
    }
}

pub(super) fn mark(cx: &AnyContext, job: &Job<'_>, tips: &mut AnyArray<u64>) -> Result<()> {
    let (mut creases, _tables) = Creases::upload(cx, job, tips)?;
    let mut _sizes = None;
    if let Some((field, sizes)) = &job.distances {
        let (sizes, table) = upload_table(cx, sizes)?;
        (creases.distances, creases.sizes, _sizes) = (field.on_device(), sizes, Some(table));
    }
    // SAFETY: the field is fenced, the triangles name their own members' cuts, and each has a place in `tips`.
    unsafe {
        CREASES
            .load(cx.stream())?
            .mark_tips(Launch::over(cx.stream(), tips.len(), THREADS), creases)
    }
}

pub(super) fn write(
    cx: &AnyContext,
    job: &Job<'_>,
    tips: &AnyArray<u64>,
    edges: &AnyArray<ItemSlot>,
    mesh: &mut SharpMesh,
) -> Result<()> {
    let (kernels, edges) = (CREASES.load(cx.stream())?, ItemTable::of(edges));
    let (creases, _tables) = Creases::upload(cx, job, tips)?;
    let (placements, _placements) = upload_table(cx, job.placements)?;
    let launch =
        Launch::over(cx.stream(), job.cuts.triangles.len().max(job.cuts.cuts.len()), THREADS);
    let is_double = (job.form == Form::F64).into();
    // SAFETY: the mesh has room for the tips that were counted, and the table for twice their edges.
    unsafe {
        kernels.write_vertices(
            launch,
            creases,
            edges,
            placements,
            (&mut mesh.vertices).into(),
            is_double,
        )?;
        kernels.write_triangles(launch, creases, edges, (&mut mesh.triangles).into())
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_creases() {
    cuscratch_kernel::internal::assert_compiles(&CREASES);
}
