use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::{AnyContext, Result};
use cuscratch_kernel::internal::{AnyProgram, Members};
use cuscratch_kernel::{Launch, Program, Ptr, PtrMut, device_struct, kernels};
use cuscratch_topology::internal::tree::Directory;

use super::{BESIDE_RIM, EDGE_TOLERANCE, Job, Measured, Shell, radius_of};
use crate::Coord;
use crate::faces::{self, DeviceFaces};
use crate::field::upload_table;
use crate::marching::{Cut, Cuts};
use crate::sides::{self, DeviceSides};
use crate::signed::LEAST_DISTANCE;

const THREADS: u32 = 128;

device_struct! {
    /// A [`Job`].
    #[derive(Clone, Copy, Pod, Zeroable)]
    struct Measuring {
        faces: DeviceFaces,
        triangles: Ptr<[u32; 3]>,
        cuts: Ptr<Cut>,
        cut_members: Members,
        /// The field's.
        batch: Directory,
        sides: DeviceSides,
        cells: Ptr<Coord>,
        cell_members: Members,
        shells: Ptr<Shell>,
        sizes: Ptr<f32>,
        log2: u32,
        radius: f32,
    }
}

kernels! {
    struct Kernels {
        fn find_open(members: Members, cuts: Ptr<Cut>, is_open: PtrMut<u32>);
        fn measure_cells(job: Measuring, values: PtrMut<f32>, keep: PtrMut<u8>);
    }
}

static MEASURE: Program<Kernels> = Program::new("outline", || {
    Cut::source(sides::source(faces::source()))
        .constant("THREADS", THREADS)
        .constant("EDGE_TOLERANCE", EDGE_TOLERANCE)
        .constant("BESIDE_RIM", BESIDE_RIM)
        .constant("LEAST_DISTANCE", LEAST_DISTANCE)
        .code("measure.cu", include_str!("measure.cu"))
});

pub(super) fn program() -> &'static dyn AnyProgram {
    &MEASURE
}

pub(super) fn find_open(
    cx: &AnyContext,
    Cuts { cuts, cut_offsets, .. }: &Cuts,
) -> Result<Vec<u32>> {
    let (members, _offsets) = Members::upload(cx, cut_offsets.as_slice())?;
    let (launch, mut is_open) = (
        Launch::over(cx.stream(), cuts.len(), THREADS),
        cx.scratch().zeros(cut_offsets.members())?,
    );
    // SAFETY: each member has a flag.
    unsafe {
        MEASURE.load(cx.stream())?.find_open(launch, members, cuts.into(), (&mut is_open).into())?
    };
    is_open.to_vec()
}

pub(super) fn measure(
    cx: &AnyContext,
    job: &Job<'_>,
    Measured { values, keep }: &mut Measured,
) -> Result<()> {
    let (outline, grids) = (job.outline, job.signs.field.grids);
    let (faces, _tables) = outline.faces.upload(cx)?;
    let (cut_members, _of_cuts) = Members::upload(cx, outline.cuts.cut_offsets.as_slice())?;
    let (cell_members, _of_cells) = Members::upload(cx, job.cells.offsets().as_slice())?;
    let ((shells, _shells), (sizes, _sizes)) =
        (upload_table(cx, job.shells)?, upload_table(cx, &job.sizes)?);
    let measuring = Measuring {
        faces,
        triangles: (&outline.triangles).into(),
        cuts: (&outline.cuts.cuts).into(),
        cut_members,
        batch: grids.directory(0..grids.len()),
        sides: job.signs.sides.on_device(),
        cells: (&job.coordinates).into(),
        cell_members,
        shells,
        sizes,
        log2: job.log2,
        radius: radius_of(job.log2),
    };
    let launch = Launch::over(cx.stream(), values.len(), THREADS);
    // SAFETY: all is fenced and has as many members, the sides cover the cells, and each cell has its two results.
    unsafe {
        MEASURE.load(cx.stream())?.measure_cells(launch, measuring, values.into(), keep.into())
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_outline() {
    cuscratch_kernel::internal::assert_compiles(&MEASURE);
}
