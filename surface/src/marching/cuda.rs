use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::internal::Mailbox;
use cuscratch_alloc::{AnyContext, Result};
use cuscratch_kernel::internal::AnyProgram;
use cuscratch_kernel::{Launch, Program, Ptr, PtrMut, device_struct, kernels};

use super::cases::{CASE_COUNT_SHIFT, CASES, MOST_TRIANGLES};
use super::{Census, Classes, Column, Crossing, Cut, Form, Mesh};
use crate::field::{self, DeviceField, Field, Placement};

const THREADS: u32 = 128;

device_struct! {
    /// A field and its [`Census`].
    #[derive(Clone, Copy, Pod, Zeroable)]
    struct March {
        field: DeviceField,
        classes: PtrMut<Classes>,
        columns: PtrMut<[Column; 64]>,
        starts: PtrMut<u64>,
    }
}

kernels! {
    struct Kernels {
        fn classify(march: March, level: f32);
        fn count_pieces(march: March);
        fn report_firsts(march: March, firsts: PtrMut<[u64; 2]>);
        fn write_pieces(
            march: March,
            level: f32,
            placements: Ptr<Placement>,
            vertices: PtrMut<u8>,
            form: u32,
            crossings: PtrMut<Crossing>,
            triangles: PtrMut<[u32; 3]>,
        );
    }
}

static MARCHING: Program<Kernels> = Program::new("marching", || {
    let cases = CASES.map(|case| format!("{case:#x}")).join(", ");
    Cut::source(field::plain_source())
        .constant("AS_F64", Form::F64 as u32)
        .constant("AS_CUT", Form::Cut as u32)
        .constant("THREADS", THREADS)
        .constant("CASE_COUNT_SHIFT", CASE_COUNT_SHIFT)
        .constant("MOST_TRIANGLES", MOST_TRIANGLES)
        .code("cases.rs", &format!("__device__ const u64 CASES[] = {{{cases}}};"))
        .code("around.cuh", include_str!("around.cuh"))
        .code("marching.cu", include_str!("marching.cu"))
});

pub(crate) fn program() -> &'static dyn AnyProgram {
    &MARCHING
}

impl March {
    fn new(field: &Field<'_>, Census { classes, columns, starts }: &Census) -> Self {
        Self {
            field: field.on_device(),
            classes: PtrMut::at(classes.device_ptr()),
            columns: PtrMut::at(columns.device_ptr()),
            starts: PtrMut::at(starts.device_ptr()),
        }
    }
}

pub(super) fn count(
    cx: &AnyContext,
    field: &Field<'_>,
    level: f32,
    census: &mut Census,
) -> Result<()> {
    let (kernels, march) = (MARCHING.load(cx.stream())?, March::new(field, census));
    // SAFETY: the field is fenced, and the census has a place for each leaf.
    unsafe {
        kernels.classify(field.by_leaf(cx.stream(), THREADS), march, level)?;
        kernels.count_pieces(field.by_leaf(cx.stream(), THREADS), march)
    }
}

/// The entries of [`Census::starts`] for each member's first vertex and triangle, and for their ends.
pub(super) fn wait_for_firsts(
    cx: &AnyContext,
    field: &Field<'_>,
    census: &Census,
) -> Result<Vec<[u64; 2]>> {
    let (queue, len) = (cx.stream().gpu_queue()?, field.grids.len() + 1);
    let (kernels, mut mailbox) =
        (MARCHING.load(cx.stream())?, Mailbox::new(queue, len * size_of::<[u64; 2]>())?);
    // SAFETY: the mailbox has a place for each member, and one more.
    unsafe {
        kernels.report_firsts(
            Launch::over(cx.stream(), len, THREADS),
            March::new(field, census),
            PtrMut::at(mailbox.device_ptr()),
        )?
    };
    Ok(mailbox.wait()?.to_vec())
}

pub(super) fn write(
    cx: &AnyContext,
    field: &Field<'_>,
    level: f32,
    census: &Census,
    mesh: &mut Mesh,
) -> Result<()> {
    let (placements, _table) = Placement::upload(cx, field.grids.transforms())?;
    // SAFETY: the mesh has room for what the census has counted.
    unsafe {
        MARCHING.load(cx.stream())?.write_pieces(
            field.by_leaf(cx.stream(), THREADS),
            March::new(field, census),
            level,
            placements,
            (&mut mesh.vertices).into(),
            mesh.form as u32,
            if mesh.crossings.is_empty() { PtrMut::NULL } else { (&mut mesh.crossings).into() },
            (&mut mesh.triangles).into(),
        )
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_marching() {
    cuscratch_kernel::internal::assert_compiles(&MARCHING);
}
