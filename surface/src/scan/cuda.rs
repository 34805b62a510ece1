use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::{AnyContext, Result};
use cuscratch_bvh::Coordinate;
use cuscratch_bvh::internal::vectors_source;
use cuscratch_kernel::internal::{Members, Variants, load_together};
use cuscratch_kernel::{DType, Launch, Ptr, PtrMut, Source, device_struct, kernels};

use super::tears::{BY_SHEET, HELD, LOOSE};
use super::{
    ACROSS_GAPS, Asked, COMPANY, FACING, HALF_WIDTH, LEAST_COMPANY, Measured, NEIGHBORS,
    PAST_EDGES, SURE_COMPANY, SWELLING, Scale, Scan, THIN, edges, spacing, specks, tears,
};
use crate::field::upload_table;

const THREADS: u32 = 128;

device_struct! {
    /// A pointer to bytes is one to the program's `Position`.
    #[derive(Clone, Copy, Pod, Zeroable)]
    struct Job {
        points: Ptr<u8>,
        normals: Ptr<[f32; 3]>,
        centres: Ptr<u8>,
        nearest: Ptr<i64>,
        scales: Ptr<Scale>,
        spacings: Ptr<f32>,
        members: Members,
        cells: u64,
        listed: u64,
    }
}

kernels! {
    struct Kernels {
        fn measure_cells(job: Job, distances: PtrMut<f32>, is_kept: PtrMut<u8>, is_far: PtrMut<u8>, facings: PtrMut<[i8; 3]>, traits: PtrMut<u8>);
    }
}

/// With `points.cuh`, for points of this type.
pub(super) fn source(dtype: DType) -> Source {
    vectors_source(Members::source(dtype.alias(Source::new(), "Real")))
        .code("points.cuh", include_str!("points.cuh"))
}

static SCAN: Variants<DType, Kernels> = Variants::new("scan_band", |dtype| {
    source(dtype)
        .constant("NEIGHBORS", NEIGHBORS)
        .constant("HALF_WIDTH", HALF_WIDTH)
        .constant("PAST_EDGES", PAST_EDGES)
        .constant("ACROSS_GAPS", ACROSS_GAPS)
        .constant("FACING", FACING)
        .constant("SWELLING", SWELLING)
        .constant("THIN_FROM", THIN[0])
        .constant("THIN_TO", THIN[1])
        .constant("COMPANY", COMPANY)
        .constant("LEAST_COMPANY", LEAST_COMPANY)
        .constant("SURE_COMPANY", SURE_COMPANY)
        .constant("BY_SHEET", u32::from(BY_SHEET))
        .constant("LOOSE", u32::from(LOOSE))
        .constant("HELD", HELD)
        .code("measure.cu", include_str!("measure.cu"))
});

/// Compiles all the steps side by side.
pub(super) fn load(cx: &AnyContext, dtype: DType) -> Result<()> {
    let (first, last) = (spacing::cuda::SPACING.get(dtype), &specks::cuda::SPECKS);
    load_together(
        cx.stream(),
        &[first, SCAN.get(dtype), &edges::cuda::EDGES, &tears::cuda::TEARS, last],
    )
}

pub(super) fn measure<T: Coordinate>(
    cx: &AnyContext,
    scan: &Scan<'_, T>,
    asked: &Asked<'_, T>,
    measured: &mut Measured,
) -> Result<()> {
    let (members, _offsets) = Members::upload(cx, asked.offsets.as_slice())?;
    let (scales, _table) = upload_table(cx, asked.scales)?;
    let job = Job {
        points: Ptr::at(scan.points.device_ptr()),
        normals: (&scan.normals).into(),
        centres: Ptr::at(asked.centres.device_ptr()),
        nearest: asked.nearest.into(),
        scales,
        spacings: asked.spacings.into(),
        members,
        cells: asked.centres.len() as u64,
        listed: asked.listed as u64,
    };
    let (kernels, launch) = (
        SCAN.get(T::DTYPE).load(cx.stream())?,
        Launch::over(cx.stream(), asked.centres.len(), THREADS),
    );
    // SAFETY: each neighbour is -1 or a row of the scan, and each array has an entry for each cell.
    unsafe {
        kernels.measure_cells(
            launch,
            job,
            (&mut measured.distances).into(),
            (&mut measured.is_kept).into(),
            (&mut measured.is_far).into(),
            (&mut measured.facings).into(),
            (&mut measured.traits).into(),
        )
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_scan_band() {
    SCAN.assert_compile([DType::F32, DType::F64]);
}
