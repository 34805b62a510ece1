use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::{AnyContext, Result};
use cuscratch_bvh::Coordinate;
use cuscratch_kernel::internal::{Members, Variants};
use cuscratch_kernel::{DType, Launch, Ptr, PtrMut, device_struct, kernels};

use super::{
    LEAST_AGREEMENT, LEAST_SPREAD, MOST_SLOPE, NEIGHBORS, OF_REACH, SMOOTH_AROUND_STRAY, Sample,
    Scan, Survey,
};
use crate::scan::cuda::source;

const THREADS: u32 = 128;

device_struct! {
    /// A pointer to bytes is one to the program's `Position` or `Real`.
    #[derive(Clone, Copy, Pod, Zeroable)]
    struct Job {
        points: Ptr<u8>,
        normals: Ptr<[f32; 3]>,
        nearest: Ptr<i64>,
        squares: Ptr<u8>,
        reaches: PtrMut<f32>,
        spacings: PtrMut<f32>,
        members: Members,
        rows: u64,
    }
}

kernels! {
    pub(in crate::scan) struct Kernels {
        fn find_reaches(job: Job);
        fn find_spacings(job: Job, widest: PtrMut<u32>);
        fn take_samples(job: Job, widest: PtrMut<u32>, samples: PtrMut<Sample>, len: u32);
    }
}

pub(in crate::scan) static SPACING: Variants<DType, Kernels> =
    Variants::new("scan_spacing", |dtype| {
        source(dtype)
            .constant("NEIGHBORS", NEIGHBORS as u32)
            .constant("MOST_SLOPE", MOST_SLOPE)
            .constant("LEAST_AGREEMENT", LEAST_AGREEMENT)
            .constant("LEAST_SPREAD", LEAST_SPREAD)
            .constant("SMOOTH_AROUND_STRAY", SMOOTH_AROUND_STRAY as u32)
            .constant("OF_REACH", OF_REACH)
            .code("spacing.cu", include_str!("spacing.cu"))
    });

pub(super) fn survey<T: Coordinate>(
    cx: &AnyContext,
    scan: &Scan<'_, T>,
    survey: &mut Survey<T>,
) -> Result<()> {
    let (offsets, kernels) = (scan.tree.offsets(), SPACING.get(T::DTYPE).load(cx.stream())?);
    let (members, _offsets) = Members::upload(cx, offsets.as_slice())?;
    let mut widest = cx.scratch().zeros::<u32>(offsets.members())?;
    let job = Job {
        points: Ptr::at(scan.points.device_ptr()),
        normals: (&scan.normals).into(),
        nearest: (&survey.nearest).into(),
        squares: Ptr::at(survey.squares.device_ptr()),
        reaches: (&mut survey.reaches).into(),
        spacings: (&mut survey.spacings).into(),
        members,
        rows: offsets.total() as u64,
    };
    let (widest, len) = (PtrMut::from(&mut widest), survey.samples.len());
    let [by_point, by_sample] =
        [offsets.total(), len].map(|len| Launch::over(cx.stream(), len, THREADS));
    // SAFETY: each sample is a row of the scan, and so is each neighbour that is not -1.
    unsafe {
        kernels.find_reaches(by_point, job)?;
        kernels.find_spacings(by_point, job, widest)?;
        kernels.take_samples(by_sample, job, widest, (&mut survey.samples).into(), len as u32)
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_scan_spacing() {
    SPACING.assert_compile([DType::F32, DType::F64]);
}
