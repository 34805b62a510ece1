//! The types that the host sums in.

use std::ops::{AddAssign, Mul, Sub};

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use crate::DType;

/// Calls a function with the type that values of a [`DType`] are summed in.
macro_rules! in_sum_type {
    ($kind:expr, $function:ident $arguments:tt) => {
        match $kind {
            $crate::DType::F64 => $function::<f64> $arguments,
            _ => $function::<f32> $arguments,
        }
    };
}

pub(crate) use in_sum_type;

/// The steps from one row to the next, and from one column to the next.
pub(crate) type Steps = [usize; 2];

type Gemm<R> = unsafe fn(
    usize,
    usize,
    usize,
    R,
    *const R,
    isize,
    isize,
    *const R,
    isize,
    isize,
    R,
    *mut R,
    isize,
    isize,
);

pub(crate) trait Real:
    Pod + Send + Sync + AddAssign + Mul<Output = Self> + Sub<Output = Self> + PartialOrd + Into<f64>
{
    const GEMM: Gemm<Self>;
    /// The least finite one.
    const LOWEST: Self;

    fn of(value: f64) -> Self;

    fn exp(self) -> Self;

    fn dot(a: &[Self], b: &[Self]) -> Self {
        Self::of(a.iter().zip(b).map(|(&a, &b)| a.into() * b.into()).sum())
    }

    /// A NaN stays one, as in torch.
    fn relu(self) -> Self {
        if self < Self::zeroed() { Self::zeroed() } else { self }
    }

    /// Whether it takes a maximum from `earlier`. The first NaN keeps that.
    fn beats(self, earlier: Self) -> bool {
        self > earlier || (self.into().is_nan() && !earlier.into().is_nan())
    }

    /// From as many values of `kind`, whose sums are made in this type.
    fn widen(kind: DType, values: &[u8], sums: &mut [Self]);

    fn narrow(kind: DType, sums: &[Self], values: &mut [u8]);

    /// Makes `c` the product of `a`, which is `m` by `k`, and `b`, which is `k` by `n`, plus `keep`
    /// times what it held. The rows of `c` are `c_step` apart.
    fn multiply(
        [m, k, n]: [usize; 3],
        (a, a_steps): (&[Self], Steps),
        (b, b_steps): (&[Self], Steps),
        (c, c_step): (&mut [Self], usize),
        keep: f64,
    ) {
        let holds = |len: usize, rows: usize, columns: usize, [down, across]: Steps| {
            rows == 0 || columns == 0 || (rows - 1) * down + (columns - 1) * across < len
        };
        assert!(holds(a.len(), m, k, a_steps) && holds(b.len(), k, n, b_steps));
        assert!(holds(c.len(), m, n, [c_step, 1]) && n <= c_step);
        let [a_steps, b_steps] = [a_steps, b_steps].map(|steps| steps.map(|step| step as isize));
        let (a, b, c, one, keep) =
            (a.as_ptr(), b.as_ptr(), c.as_mut_ptr(), Self::of(1.0), Self::of(keep));
        // SAFETY: each matrix lies within its slice, and no two elements of `c` share a place.
        unsafe {
            Self::GEMM(
                m,
                k,
                n,
                one,
                a,
                a_steps[0],
                a_steps[1],
                b,
                b_steps[0],
                b_steps[1],
                keep,
                c,
                c_step as isize,
                1,
            )
        }
    }
}

impl Real for f32 {
    const GEMM: Gemm<Self> = matrixmultiply::sgemm;
    const LOWEST: Self = Self::MIN;

    fn exp(self) -> Self {
        f32::exp(self)
    }

    fn of(value: f64) -> Self {
        value as f32
    }

    fn widen(kind: DType, values: &[u8], sums: &mut [Self]) {
        match kind {
            _ if sums.is_empty() => {}
            DType::F16 => cast_slice::<_, f16>(values).convert_to_f32_slice(sums),
            DType::Bf16 => cast_slice::<_, bf16>(values).convert_to_f32_slice(sums),
            _ => cast_slice_mut(sums).copy_from_slice(values),
        }
    }

    fn narrow(kind: DType, sums: &[Self], values: &mut [u8]) {
        match kind {
            DType::F16 => cast_slice_mut::<_, f16>(values).convert_from_f32_slice(sums),
            DType::Bf16 => cast_slice_mut::<_, bf16>(values).convert_from_f32_slice(sums),
            _ => values.copy_from_slice(cast_slice(sums)),
        }
    }
}

impl Real for f64 {
    const GEMM: Gemm<Self> = matrixmultiply::dgemm;
    const LOWEST: Self = Self::MIN;

    fn exp(self) -> Self {
        f64::exp(self)
    }

    fn of(value: f64) -> Self {
        value
    }

    fn widen(_: DType, values: &[u8], sums: &mut [Self]) {
        cast_slice_mut(sums).copy_from_slice(values);
    }

    fn narrow(_: DType, sums: &[Self], values: &mut [u8]) {
        values.copy_from_slice(cast_slice(sums));
    }
}
