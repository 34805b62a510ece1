use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::{AnyContext, Fenced, Result};
use cuscratch_kernel::{Launch, Program, Ptr, PtrMut, device_struct, kernels};

use super::{Blend, Neighbors};
use crate::AnyArray;
use crate::samples::{self, Samples};

const THREADS: u32 = 256;

device_struct! {
    /// A [`Blend`], with its channels in groups of `width`.
    #[derive(Clone, Copy, Pod, Zeroable)]
    struct Terms {
        rows: Ptr<u32>,
        weights: Ptr<f32>,
        result_rows: u64,
        groups: u64,
        k: u32,
        parts: u16,
        width: u16,
    }
}

kernels! {
    struct Kernels {
        fn resolve_rows(indices: Ptr<i64>, len: u64, k: u32, heads: u32, points: Samples, queries: Samples, rows: PtrMut<u32>, alarm: PtrMut<u32>);
        fn blend(terms: Terms, features: Ptr<f32>, result: PtrMut<f32>);
        fn blend_transposed(terms: Terms, upstream: Ptr<f32>, features: PtrMut<f32>);
    }
}

static BLEND: Program<Kernels> =
    Program::new("blend", || samples::source().code("blend.cu", include_str!("blend.cu")));

pub(super) fn rows(
    cx: &AnyContext,
    neighbors: &Neighbors<'_>,
    rows: &mut AnyArray<u32>,
    alarm: PtrMut<u32>,
) -> Result<()> {
    let (points, _offsets) = Samples::upload(cx, neighbors.points)?;
    let (queries, _offsets) = Samples::upload(cx, neighbors.queries)?;
    let (indices, len) = (Ptr::at(neighbors.indices.device_ptr()), rows.len());
    let (launch, k, heads) =
        (Launch::over(cx.stream(), len, THREADS), neighbors.k as u32, neighbors.heads as u32);
    // SAFETY: the indices are fenced, and there are k for each query, as there are rows.
    unsafe {
        BLEND.load(cx.stream())?.resolve_rows(
            launch,
            indices,
            len as u64,
            k,
            heads,
            points,
            queries,
            rows.into(),
            alarm,
        )
    }
}

impl Terms {
    /// Four channels go together if they fill 16 aligned bytes of `input`.
    fn new<'a>(
        cx: &'a AnyContext,
        blend: &Blend<'_>,
        input: &Fenced<'_, f32>,
    ) -> (Self, Launch<'a>) {
        let width = if blend.channels.is_multiple_of(4) && input.device_ptr().is_multiple_of(16) {
            4
        } else {
            1
        };
        let terms = Self {
            rows: blend.rows.into(),
            weights: blend.weights.map_or(Ptr::NULL, Ptr::from),
            result_rows: blend.result_rows() as u64,
            groups: (blend.channels / width) as u64,
            k: blend.k as u32,
            parts: blend.parts as u16,
            width: width as u16,
        };
        (terms, Launch::over(cx.stream(), (terms.result_rows * terms.groups) as usize, THREADS))
    }
}

pub(super) fn apply(
    cx: &AnyContext,
    blend: &Blend<'_>,
    features: &Fenced<'_, f32>,
    result: &mut AnyArray<f32>,
) -> Result<()> {
    let (terms, launch) = Terms::new(cx, blend, features);
    // SAFETY: every row is one of the features', and the result has the blend's shape.
    unsafe { BLEND.load(cx.stream())?.blend(launch, terms, features.into(), result.into()) }
}

pub(super) fn add_transposed(
    cx: &AnyContext,
    blend: &Blend<'_>,
    upstream: &Fenced<'_, f32>,
    features: &mut AnyArray<f32>,
) -> Result<()> {
    let (terms, launch) = Terms::new(cx, blend, upstream);
    // SAFETY: every row is one of the features', and `upstream` has the blend's shape.
    unsafe {
        BLEND.load(cx.stream())?.blend_transposed(launch, terms, upstream.into(), features.into())
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_blend() {
    cuscratch_kernel::internal::assert_compiles(&BLEND);
}
