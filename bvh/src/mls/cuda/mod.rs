use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::{AnyContext, Result, View};
use cuscratch_kernel::internal::{Blend, Variants};
use cuscratch_kernel::{Launch, Ptr, PtrMut, device_struct, kernels};

use super::{
    DAMPING_BY_DISTANCE, DAMPING_BY_SPREAD, Gradients, LEAST_PIVOT, MlsFit, Problem, RIDGE, Weights,
};
use crate::DType;
use crate::displaced::HIT;
use crate::members::{self, Cloud, Points};
use crate::mesh::tree::vectors_source;
use crate::real::{AnyReal, Coordinate};
use crate::{AnyArray, blank};

const THREADS: u32 = 128;

device_struct! {
    /// A [`Problem`] with its neighbours' rows. The members are not filled in.
    #[derive(Clone, Copy, Pod, Zeroable)]
    struct Fits {
        points: Points,
        queries: Points,
        rows: Ptr<u32>,
        k: u32,
        heads: u32,
        slope_parts: u32,
        padding: u32,
    }
}

kernels! {
    struct Kernels {
        fn weigh(fits: Fits, values: PtrMut<f32>, slopes: PtrMut<f32>);
        fn weight_gradients(
            fits: Fits,
            features: Ptr<f32>,
            channels: u64,
            for_values: Ptr<f32>,
            for_slopes: Ptr<f32>,
            for_weights: PtrMut<f64>,
        );
        fn query_gradients(fits: Fits, for_weights: Ptr<f64>, gradients: PtrMut<AnyReal>);
        fn take_unset(mask: Ptr<u8>, words: u64, width: u64, from: Ptr<u32>, to: PtrMut<u32>);
    }
}

static MLS: Variants<(DType, MlsFit), Kernels> = Variants::new("mls", |(dtype, fit)| {
    let base = Blend::source(vectors_source(members::source(dtype)))
        .declare::<Fits>()
        .code("neighbors.cuh", include_str!("neighbors.cuh"));
    let with_fit = match fit {
        MlsFit::Damped => base
            .constant("DAMPING_BY_DISTANCE", DAMPING_BY_DISTANCE)
            .constant("DAMPING_BY_SPREAD", DAMPING_BY_SPREAD)
            .code("damped.cuh", include_str!("damped.cuh")),
        MlsFit::Torchbvh => base
            .constant("HIT", HIT)
            .constant("RIDGE", RIDGE)
            .constant("LEAST_PIVOT", LEAST_PIVOT)
            .code("torchbvh.cuh", include_str!("torchbvh.cuh")),
    };
    with_fit.code("mls.cu", include_str!("mls.cu"))
});

fn kernels_for<T: Coordinate>(
    cx: &AnyContext,
    problem: &Problem<'_, T>,
) -> Result<&'static Kernels> {
    MLS.get((T::DTYPE, problem.options.fit)).load(cx.stream())
}

impl Fits {
    fn new<T: Coordinate>(problem: &Problem<'_, T>, rows: &AnyArray<u32>) -> Self {
        let bare = |cloud: &Cloud<'_, T>| Points {
            coordinates: Ptr::at(cloud.coordinates.device_ptr()),
            rows: cloud.len() as u32,
            dimensions: cloud.dimensions as u32,
            ..Points::zeroed()
        };
        Self {
            points: bare(&problem.points),
            queries: bare(problem.queries),
            rows: rows.into(),
            heads: problem.options.heads as u32,
            k: problem.options.k as u32,
            slope_parts: problem.slope_parts() as u32,
            padding: 0,
        }
    }
}

pub(super) fn weigh<T: Coordinate>(
    cx: &AnyContext,
    problem: &Problem<'_, T>,
    Weights { rows, values, slopes }: &mut Weights,
) -> Result<()> {
    let launch = Launch::over(cx.stream(), problem.queries.len(), THREADS);
    // SAFETY: every row is a point's, and there are weights for all parts of all rows.
    unsafe {
        kernels_for(cx, problem)?.weigh(
            launch,
            Fits::new(problem, rows),
            values.into(),
            slopes.into(),
        )
    }
}

pub(super) fn query_gradients<T: Coordinate>(
    cx: &AnyContext,
    problem: &Problem<'_, T>,
    rows: &AnyArray<u32>,
    [for_values, for_slopes]: &Gradients<'_>,
    result: &mut AnyArray<T>,
) -> Result<()> {
    let (kernels, fits, channels) =
        (kernels_for(cx, problem)?, Fits::new(problem, rows), problem.channels as u64);
    let mut for_weights = blank(cx.scratch(), rows.len() * (1 + problem.slope_parts()))?;
    let [per_neighbor, per_query] =
        [rows.len(), problem.queries.len()].map(|n| Launch::over(cx.stream(), n, THREADS));
    // SAFETY: every row is a point's, the gradients' shapes are checked, and the first kernel
    // writes all of `for_weights`.
    unsafe {
        kernels.weight_gradients(
            per_neighbor,
            fits,
            (&problem.features).into(),
            channels,
            for_values.into(),
            for_slopes.into(),
            (&mut for_weights).into(),
        )?;
        kernels.query_gradients(
            per_query,
            fits,
            (&for_weights).into(),
            PtrMut::at(result.device_ptr()),
        )
    }
}

/// Each byte of the mask has a row of both arrays, which are not empty.
pub(super) fn take_unset<T: Pod>(
    cx: &AnyContext,
    mask: View<'_, u8>,
    from: &AnyArray<T>,
    to: &mut AnyArray<T>,
) -> Result<()> {
    let words = from.view().cast::<u32>()?.len();
    // SAFETY: the mask is fenced, and both arrays have that many words.
    unsafe {
        MLS.get((DType::F32, MlsFit::Damped)).load(cx.stream())?.take_unset(
            Launch::over(cx.stream(), words, THREADS),
            Ptr::at(mask.device_ptr()),
            words as u64,
            (words / mask.len()) as u64,
            Ptr::at(from.device_ptr()),
            PtrMut::at(to.device_ptr()),
        )
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_mls() {
    for fit in [MlsFit::Damped, MlsFit::Torchbvh] {
        MLS.assert_compile(crate::real::DTYPES.map(|dtype| (dtype, fit)));
    }
}
