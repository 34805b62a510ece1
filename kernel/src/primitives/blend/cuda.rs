use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::{AnyContext, Fenced, Result};

use super::{Blend, Groups, NO_ROW};
use crate::{AnyArray, Launch, Program, Ptr, PtrMut, Source, device_struct, kernels};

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
        fn blend(terms: Terms, features: Ptr<f32>, result: PtrMut<f32>);
        fn blend_transposed(terms: Terms, upstream: Ptr<f32>, features: PtrMut<f32>);
        fn blend_in_order(
            terms: Terms,
            order: Ptr<u32>,
            starts: Ptr<u32>,
            rows: u64,
            upstream: Ptr<f32>,
            features: PtrMut<f32>,
        );
    }
}

static BLEND: Program<Kernels> = Program::new("blend", || {
    Source::new().constant("NO_ROW", NO_ROW).code("blend.cu", include_str!("blend.cu"))
});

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

pub(super) fn add_in_order(
    cx: &AnyContext,
    blend: &Blend<'_>,
    Groups { order, starts }: &Groups,
    upstream: &Fenced<'_, f32>,
    features: &mut AnyArray<f32>,
) -> Result<()> {
    let ((terms, _), rows) = (Terms::new(cx, blend, upstream), starts.len() - 1);
    let launch = Launch::over(cx.stream(), rows * terms.groups as usize, THREADS);
    let (kernels, order, starts) = (BLEND.load(cx.stream())?, order.into(), starts.into());
    // SAFETY: the groups are of the blend's terms, one for each row of the features, and `upstream`
    // has the blend's shape.
    unsafe {
        kernels.blend_in_order(
            launch,
            terms,
            order,
            starts,
            rows as u64,
            upstream.into(),
            features.into(),
        )
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_blend() {
    crate::internal::assert_compiles(&BLEND);
}
