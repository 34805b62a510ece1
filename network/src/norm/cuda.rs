//! Batch norm on a GPU, and what group norm shares with it.

use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::{AnyContext, Fenced, Result, View};
use cuscratch_kernel::internal::{Variants, blank};
use cuscratch_kernel::{Launch, Ptr, PtrMut, Source, device_struct, kernels};

use super::checked::{Averages, Checked};
use super::{Gradients, Origin, Saved, share};
use crate::AnyArray;
use crate::DType;
use crate::pieces::Piece;

pub(super) const THREADS: u32 = 256;
const BLOCKS_PER_MULTIPROCESSOR: usize = 2;
/// The rows that a thread asks for before it uses the first.
const IN_FLIGHT: usize = 4;
/// Up to so many rows, a launch to add the partial sums takes longer than if each block adds those of its
/// own channels. It then has no more channels than this.
const FEW_ROWS: usize = 1 << 15;
const FEW_CHANNELS: usize = 32;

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
    pub(super) struct Job {
        parameters: NormParameters,
        values: Ptr<u8>,
        /// These two may be null.
        residual: Ptr<u8>,
        upstream: Ptr<u8>,
        /// At most one of these two says what the values are measured from.
        first_row: Ptr<u8>,
        first_totals: Ptr<f64>,
        rows: u64,
        channels: u32,
        /// The pieces of a row that one block owns: a power of two, up to a warp.
        width: u32,
        /// The blocks that share those pieces' rows.
        pub(super) parts: u32,
        has_relu: u32,
    }

    /// Two sums for each channel. They are null if the statistics do not depend on the rows.
    #[derive(Clone, Copy, Pod, Zeroable)]
    struct Sums {
        values: Ptr<f64>,
        /// Whether each is still in its parts. If not, the number of rows follows them.
        are_partial: u64,
    }

    /// Where the sums of a backward pass go as gradients, or null.
    #[derive(Clone, Copy, Pod, Zeroable)]
    pub(super) struct ForAffine {
        bias: PtrMut<u8>,
        weight: PtrMut<u8>,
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
        fn add_partials(job: Job, partials: Ptr<f64>, totals: PtrMut<f64>, for_affine: ForAffine);
        fn normalize_rows(
            job: Job,
            sums: Sums,
            moving: Moving,
            moments: PtrMut<f64>,
            result: PtrMut<u8>,
        );
        fn spread_gradients(
            job: Job,
            moments: Ptr<f64>,
            sums: Sums,
            for_features: PtrMut<u8>,
            for_residual: PtrMut<u8>,
            for_affine: ForAffine,
        );
    }
}

static NORM: Variants<Types, Kernels> = Variants::new("norm", |types| {
    sweep_source(types)
        .constant("FEW_CHANNELS", FEW_CHANNELS as u32)
        .code("batch.cu", include_str!("batch.cu"))
});

/// The rows' pieces, and the parameters' type.
pub(super) type Types = (Piece, DType);

pub(super) fn sweep_source((piece, weight): Types) -> Source {
    source(weight.alias(piece.source(Source::new()), "Weight"))
        .constant("THREADS", THREADS)
        .constant("BLOCKS", BLOCKS_PER_MULTIPROCESSOR as u32)
        .constant("IN_FLIGHT", IN_FLIGHT as u32)
        .code("sweep.cu", include_str!("sweep.cu"))
}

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

/// How blocks share a row.
pub(super) struct Columns {
    pub(super) types: Types,
    pub(super) tiles: usize,
    /// The parts that fill the card, and the rows that one takes at a time.
    pub(super) most_parts: usize,
    pub(super) least_rows: usize,
    /// It has no parts yet.
    pub(super) job: Job,
}

impl Columns {
    pub(super) fn new(
        cx: &AnyContext,
        norm: &Checked<'_>,
        values: View<'_, u8>,
        upstream: Option<View<'_, u8>>,
        has_few_channels: bool,
    ) -> Self {
        let arrays = [Some(values), norm.residual.as_deref().copied(), upstream];
        let piece = Piece::of(norm.value, norm.channels, arrays.into_iter().flatten());
        let pieces = norm.channels / piece.len;
        let widest = if has_few_channels { FEW_CHANNELS / piece.len } else { 32 };
        let width = pieces.next_power_of_two().min(widest);
        let tiles = pieces.div_ceil(width);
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
            has_relu: norm.has_relu.into(),
            ..Zeroable::zeroed()
        };
        let blocks = BLOCKS_PER_MULTIPROCESSOR * cx.stream().multiprocessors() as usize;
        Self {
            types: (piece, norm.weight),
            tiles,
            most_parts: (blocks / tiles).max(1),
            least_rows: IN_FLIGHT * THREADS as usize / width,
            job,
        }
    }
}

impl Gradients {
    /// Where kernels write those for the parameters, the features and any residual.
    pub(super) fn places(&mut self) -> (ForAffine, PtrMut<u8>, PtrMut<u8>) {
        (
            ForAffine { bias: (&mut self.bias).into(), weight: (&mut self.weight).into() },
            (&mut self.features).into(),
            self.residual.as_mut().map_or(PtrMut::NULL, PtrMut::from),
        )
    }
}

/// The passes of one direction. All their memory is fenced, and has the norm's shape.
struct Sweep<'a> {
    cx: &'a AnyContext,
    norm: &'a Checked<'a>,
    are_of_rows: bool,
    keeps_partials: bool,
    kernels: &'static Kernels,
    launch: Launch<'a>,
    job: Job,
}

impl<'a> Sweep<'a> {
    fn new(
        cx: &'a AnyContext,
        norm: &'a Checked<'a>,
        values: View<'_, u8>,
        upstream: Option<View<'_, u8>>,
        are_of_rows: bool,
    ) -> Result<Self> {
        let keeps_partials = are_of_rows && norm.all_reduce.is_none() && norm.rows <= FEW_ROWS;
        let Columns { types, tiles, most_parts, least_rows, mut job } =
            Columns::new(cx, norm, values, upstream, keeps_partials);
        job.parts = norm.rows.div_ceil(least_rows).clamp(1, most_parts) as u32;
        job.first_row = if Origin::of(norm) == Origin::FirstRow { job.values } else { Ptr::NULL };
        let kernels = NORM.get(types).load(cx.stream())?;
        let launch = Launch::new(cx.stream(), tiles * job.parts as usize, THREADS);
        Ok(Self { cx, norm, are_of_rows, keeps_partials, kernels, launch, job })
    }

    /// `sum` must write two sums for each channel and part. The array must outlive the second pass.
    fn sums(
        &self,
        for_affine: ForAffine,
        sum: impl FnOnce(PtrMut<f64>) -> Result<()>,
    ) -> Result<(Sums, AnyArray<f64>)> {
        let (&Self { cx, norm, kernels, job, .. }, len) = (self, 2 * self.norm.channels);
        let mut partials = blank(cx.scratch(), len * job.parts as usize)?;
        sum((&mut partials).into())?;
        if self.keeps_partials {
            return Ok((Sums { values: (&partials).into(), are_partial: 1 }, partials));
        }
        let mut totals = blank(cx.scratch(), norm.totals_len())?;
        let launch = Launch::over(cx.stream(), 32 * len, THREADS);
        // SAFETY: every partial sum is written, and there is a total for each sum and the count.
        unsafe {
            kernels.add_partials(
                launch,
                job,
                (&partials).into(),
                (&mut totals).into(),
                for_affine,
            )?
        };
        if !self.are_of_rows {
            return Ok((Sums::zeroed(), totals));
        }
        share(norm, &mut totals)?;
        Ok((Sums { values: (&totals).into(), are_partial: 0 }, totals))
    }
}

pub(super) fn normalize(
    cx: &AnyContext,
    norm: &Checked<'_>,
    values: View<'_, u8>,
    averages: Option<&Averages<'_>>,
    moments: &mut AnyArray<[f64; 2]>,
    result: &mut AnyArray<u8>,
) -> Result<()> {
    let mut sweep = Sweep::new(cx, norm, values, None, norm.given.is_none())?;
    let sum_values = |sweep: &Sweep<'_>| {
        // SAFETY: each block reads its own rows, and writes its own partial sums.
        let sum = |partials| unsafe { sweep.kernels.sum_values(sweep.launch, sweep.job, partials) };
        sweep.sums(ForAffine::zeroed(), sum)
    };
    let sums_twice = sweep.are_of_rows && Origin::of(norm) == Origin::FirstMean;
    let first = sums_twice.then(|| sum_values(&sweep)).transpose()?;
    sweep.job.first_totals = first.as_ref().map_or(Ptr::NULL, |(totals, _)| totals.values);
    let summed = sweep.are_of_rows.then(|| sum_values(&sweep)).transpose()?;
    let Sweep { kernels, launch, job, .. } = sweep;
    let sums = summed.as_ref().map_or(Sums::zeroed(), |summed| summed.0);
    let moving = averages.map_or(Moving::zeroed(), |Averages { arrays, momentum }| Moving {
        arrays: arrays.each_ref().map(|array| PtrMut::at(array.device_ptr())),
        momentum: *momentum,
    });
    let moments = PtrMut::at(moments.device_ptr());
    // SAFETY: there are sums unless the statistics are given, and `Running` has borrowed its arrays
    // for writing.
    unsafe { kernels.normalize_rows(launch, job, sums, moving, moments, result.into()) }
}

pub(super) fn find_gradients(
    cx: &AnyContext,
    norm: &Checked<'_>,
    saved: Saved<'_>,
    are_of_rows: bool,
    found: &mut Gradients,
) -> Result<()> {
    let sweep = Sweep::new(cx, norm, **saved.values, Some(**saved.upstream), are_of_rows)?;
    let (Sweep { kernels, launch, job, .. }, moments) =
        (&sweep, Ptr::at(saved.moments.device_ptr()));
    let (for_affine, for_features, for_residual) = found.places();
    // SAFETY: each block reads and writes its own rows, channels and partial sums.
    unsafe {
        let sum = |partials| kernels.sum_gradients(*launch, *job, moments, partials);
        let (sums, _memory) = sweep.sums(for_affine, sum)?;
        kernels.spread_gradients(
            *launch,
            *job,
            moments,
            sums,
            for_features,
            for_residual,
            for_affine,
        )
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_norm() {
    NORM.assert_compile(Piece::some().into_iter().zip([
        DType::F32,
        DType::Bf16,
        DType::F16,
        DType::F64,
    ]));
}
