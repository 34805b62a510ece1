//! Batch norm on a GPU.

use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::{AnyContext, Fenced, Result, View};
use cuscratch_kernel::internal::{Variants, blank};
use cuscratch_kernel::{Launch, Ptr, PtrMut, Source, device_struct, kernels};

use super::checked::{Averages, Checked};
use super::{Gradients, Saved};
use crate::AnyArray;
use crate::float::Kind;
use crate::pieces::Piece;

const THREADS: u32 = 256;
const BLOCKS_PER_MULTIPROCESSOR: usize = 2;
/// The rows that a thread asks for before it uses the first.
const IN_FLIGHT: usize = 4;

// A pointer to bytes is one to the program's `Value` or `Weight`.
device_struct! {
    /// What a norm has for each channel. Either pair may be null.
    #[derive(Clone, Copy, Pod, Zeroable)]
    pub(crate) struct NormParameters {
        affine: [Ptr<u8>; 2],
        given: [Ptr<u8>; 2],
        epsilon: f64,
    }

    #[derive(Clone, Copy, Pod, Zeroable)]
    struct Job {
        parameters: NormParameters,
        values: Ptr<u8>,
        /// These two may be null.
        residual: Ptr<u8>,
        upstream: Ptr<u8>,
        rows: u64,
        channels: u32,
        /// The pieces of a row that one block owns: a power of two, up to a warp.
        width: u32,
        /// The blocks that share those pieces' rows.
        parts: u32,
        has_relu: u32,
    }

    /// Running statistics, or null.
    #[derive(Clone, Copy, Pod, Zeroable)]
    struct Moving {
        arrays: [PtrMut<u8>; 2],
        momentum: f64,
    }
}

kernels! {
    struct Kernels {
        fn sum_values(job: Job, partials: PtrMut<f64>);
        fn sum_gradients(job: Job, moments: Ptr<f64>, partials: PtrMut<f64>);
        fn add_partials(
            job: Job,
            partials: Ptr<f64>,
            totals: PtrMut<f64>,
            for_bias: PtrMut<u8>,
            for_weight: PtrMut<u8>,
        );
        fn normalize_rows(
            job: Job,
            totals: Ptr<f64>,
            moving: Moving,
            moments: PtrMut<f64>,
            result: PtrMut<u8>,
        );
        fn spread_gradients(
            job: Job,
            moments: Ptr<f64>,
            totals: Ptr<f64>,
            for_features: PtrMut<u8>,
            for_residual: PtrMut<u8>,
        );
    }
}

/// By the rows' pieces and the parameters' type.
static NORM: Variants<(Piece, Kind), Kernels> = Variants::new("norm", |(piece, weight)| {
    source(weight.alias(piece.source(Source::new()), "Weight"))
        .constant("THREADS", THREADS)
        .constant("BLOCKS", BLOCKS_PER_MULTIPROCESSOR as u32)
        .constant("IN_FLIGHT", IN_FLIGHT as u32)
        .code("norm.cu", include_str!("norm.cu"))
});

/// Adds the reading of [`NormParameters`] to a source that has `Weight`.
pub(crate) fn source(base: Source) -> Source {
    base.declare::<NormParameters>().code("parameters.cuh", include_str!("parameters.cuh"))
}

impl Checked<'_> {
    pub(crate) fn parameters(&self) -> NormParameters {
        let pointers = |pair: &Option<[Fenced<'_, u8>; 2]>| {
            pair.as_ref().map_or([Ptr::NULL; 2], |pair| pair.each_ref().map(Ptr::from))
        };
        NormParameters {
            affine: pointers(&self.affine),
            given: pointers(&self.given),
            epsilon: self.epsilon,
        }
    }
}

/// One pass over the rows. All its memory is fenced, and has the norm's shape.
struct Sweep<'a> {
    kernels: &'static Kernels,
    launch: Launch<'a>,
    job: Job,
}

impl<'a> Sweep<'a> {
    fn new(
        cx: &'a AnyContext,
        norm: &Checked<'_>,
        values: View<'_, u8>,
        upstream: Option<View<'_, u8>>,
    ) -> Result<Self> {
        let arrays = [Some(values), norm.residual.as_deref().copied(), upstream];
        let piece = Piece::of(norm.value, norm.channels, arrays.into_iter().flatten());
        let pieces = norm.channels / piece.len;
        let width = pieces.next_power_of_two().min(32);
        let multiprocessors = cx.stream().queue().map_or(1, |on| on.gpu.info.multiprocessors);
        let tiles = pieces.div_ceil(width);
        let most_parts = (BLOCKS_PER_MULTIPROCESSOR * multiprocessors as usize / tiles).max(1);
        let parts = norm.rows.div_ceil(IN_FLIGHT * THREADS as usize / width).clamp(1, most_parts);
        let [values, residual, upstream] =
            arrays.map(|array| array.map_or(Ptr::NULL, |array| Ptr::at(array.device_ptr())));
        let job = Job {
            parameters: norm.parameters(),
            values,
            residual,
            upstream,
            rows: norm.rows as u64,
            channels: norm.channels as u32,
            width: width as u32,
            parts: parts as u32,
            has_relu: norm.has_relu.into(),
        };
        let kernels = NORM.get((piece, norm.weight)).load(cx.stream())?;
        Ok(Self { kernels, launch: Launch::new(cx.stream(), tiles * parts, THREADS), job })
    }

    /// `sum` must write two sums for each channel and part. The totals are also rounded into any
    /// `gradients` of the bias and the weight.
    fn total(
        &self,
        cx: &AnyContext,
        totals: &mut AnyArray<f64>,
        gradients: [PtrMut<u8>; 2],
        sum: impl FnOnce(PtrMut<f64>) -> Result<()>,
    ) -> Result<()> {
        let sums = 2 * self.job.channels as usize;
        let mut partials = blank(cx.scratch(), sums * self.job.parts as usize)?;
        sum((&mut partials).into())?;
        let (launch, [bias, weight]) = (Launch::over(cx.stream(), 32 * sums, THREADS), gradients);
        // SAFETY: every partial sum is written, and there is a total for each sum and the count.
        unsafe {
            self.kernels.add_partials(
                launch,
                self.job,
                (&partials).into(),
                totals.into(),
                bias,
                weight,
            )
        }
    }
}

fn or_null(array: Option<&AnyArray<f64>>) -> Ptr<f64> {
    array.filter(|array| !array.is_empty()).map_or(Ptr::NULL, Ptr::from)
}

pub(super) fn sum_values(
    cx: &AnyContext,
    norm: &Checked<'_>,
    values: View<'_, u8>,
    totals: &mut AnyArray<f64>,
) -> Result<()> {
    let sweep = Sweep::new(cx, norm, values, None)?;
    // SAFETY: each block reads its own rows, and writes its own partial sums.
    let sum = |partials| unsafe { sweep.kernels.sum_values(sweep.launch, sweep.job, partials) };
    sweep.total(cx, totals, [PtrMut::NULL; 2], sum)
}

pub(super) fn normalize(
    cx: &AnyContext,
    norm: &Checked<'_>,
    values: View<'_, u8>,
    totals: &AnyArray<f64>,
    averages: Option<&Averages<'_>>,
    moments: &mut AnyArray<[f64; 2]>,
    result: &mut AnyArray<u8>,
) -> Result<()> {
    let Sweep { kernels, launch, job } = Sweep::new(cx, norm, values, None)?;
    let moving = averages.map_or(Moving::zeroed(), |Averages { arrays, momentum }| Moving {
        arrays: arrays.each_ref().map(|array| PtrMut::at(array.device_ptr())),
        momentum: *momentum,
    });
    let (totals, moments) = (or_null(Some(totals)), PtrMut::at(moments.device_ptr()));
    // SAFETY: there are totals unless the statistics are given, and `Running` has borrowed its arrays
    // for writing.
    unsafe { kernels.normalize_rows(launch, job, totals, moving, moments, result.into()) }
}

pub(super) fn sum_gradients(
    cx: &AnyContext,
    norm: &Checked<'_>,
    saved: Saved<'_>,
    totals: &mut AnyArray<f64>,
    found: &mut Gradients,
) -> Result<()> {
    let sweep = Sweep::new(cx, norm, saved.values, Some(saved.upstream))?;
    let (Sweep { kernels, launch, job }, moments) = (&sweep, Ptr::at(saved.moments.device_ptr()));
    // SAFETY: each block reads its own rows and channels, and writes its own partial sums.
    let sum = |partials| unsafe { kernels.sum_gradients(*launch, *job, moments, partials) };
    sweep.total(cx, totals, [(&mut found.bias).into(), (&mut found.weight).into()], sum)
}

pub(super) fn spread(
    cx: &AnyContext,
    norm: &Checked<'_>,
    saved: Saved<'_>,
    totals: Option<&AnyArray<f64>>,
    found: &mut Gradients,
) -> Result<()> {
    let Sweep { kernels, launch, job } = Sweep::new(cx, norm, saved.values, Some(saved.upstream))?;
    // SAFETY: each block reads and writes its own rows and channels.
    unsafe {
        kernels.spread_gradients(
            launch,
            job,
            Ptr::at(saved.moments.device_ptr()),
            or_null(totals),
            (&mut found.features).into(),
            found.residual.as_mut().map_or(PtrMut::NULL, PtrMut::from),
        )
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_norm() {
    NORM.assert_compile(Piece::some().into_iter().zip([
        Kind::F32,
        Kind::Bf16,
        Kind::F16,
        Kind::F64,
    ]));
}
