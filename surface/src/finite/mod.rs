//! Refusing values that are not finite, which would leave holes in a solid.

use cuscratch_alloc::{AnyContext, Result, View};
use cuscratch_kernel::internal::{Alarm, find_non_finite};
use cuscratch_kernel::{Launch, Program, Ptr, PtrMut, Source, kernels};

kernels! {
    struct Kernels {
        fn check_finite(values: Ptr<f32>, len: u64, alarm: PtrMut<u32>);
    }
}

static FINITE: Program<Kernels> = Program::new("finite", || {
    Alarm::source(Source::new()).code("finite.cu", include_str!("finite.cu"))
});

/// For rows of `width` values. Waits for the host, unless the context checks no values.
pub(crate) fn check(
    cx: &AnyContext,
    argument: &'static str,
    values: View<'_, f32>,
    width: usize,
) -> Result<()> {
    let (fenced, mut alarm) = (values.fence(argument, cx.stream())?, Alarm::new(cx)?);
    if cx.checks_values() && cx.stream().queue().is_some() {
        let (launch, len) = (Launch::over(cx.stream(), values.len(), 256), values.len() as u64);
        // SAFETY: the values are fenced, and the alarm outlives the wait.
        unsafe {
            FINITE.load(cx.stream())?.check_finite(launch, (&fenced).into(), len, alarm.flag())?
        };
    }
    alarm.wait(|| find_non_finite(argument, values, width))
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_finite() {
    cuscratch_kernel::internal::assert_compiles(&FINITE);
}
