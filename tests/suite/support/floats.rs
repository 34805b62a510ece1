//! Arrays of any floating-point type, beside their values in f64.

use cuscratch::AnyArray;
use cuscratch::kernel::Float;

use super::*;

/// Calls a function for each type, in turn.
macro_rules! for_each_float {
    ($function:ident $arguments:tt) => {{
        $function::<cuscratch::kernel::f16> $arguments?;
        $function::<cuscratch::kernel::bf16> $arguments?;
        $function::<f32> $arguments?;
        $function::<f64> $arguments
    }};
}

pub(crate) use for_each_float;

/// Rounds `values` to `T` in place, and uploads them.
pub(crate) fn rounded<T: Float>(cx: &AnyContext, values: &mut [f64]) -> Result<AnyArray<T>> {
    let mut narrow = vec![T::zeroed(); values.len()];
    for (at, value) in values.iter_mut().enumerate() {
        *value = T::DTYPE.round(*value);
        T::DTYPE.write(bytemuck::cast_slice_mut(&mut narrow), at, *value);
    }
    Ok(cx.upload(&narrow)?)
}

pub(crate) fn normals(random: &mut Random, len: usize) -> Vec<f64> {
    random.numbers(len).into_iter().map(f64::from).collect()
}

pub(crate) fn widened<T: Float>(array: &AnyArray<T>) -> Vec<f64> {
    let values = array.to_vec().unwrap();
    (0..values.len()).map(|at| T::DTYPE.read(bytemuck::cast_slice(&values), at)).collect()
}

/// No value is off by more than a few roundings of the largest expected one, or of 1 if that is more.
#[track_caller]
pub(crate) fn assert_rounds<T: Float>(found: &AnyArray<T>, expected: &[f64], case: impl Debug) {
    let (found, tolerance) = (widened(found), [3e-3, 2e-2, 1e-5, 1e-12][T::DTYPE as usize]);
    let scale = expected.iter().fold(1.0, |most, value| value.abs().max(most));
    assert_eq!(found.len(), expected.len(), "{case:?}");
    for (at, (a, b)) in found.iter().zip(expected).enumerate() {
        let is_near = (a - b).abs() <= tolerance * scale || (a.is_nan() && b.is_nan());
        assert!(is_near, "{a} at {at} is not {b}, in {:?} for {case:?}", T::DTYPE);
    }
}
