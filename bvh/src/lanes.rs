//! Eight numbers in the processor's vectors, for the CPU's searches.

use std::ops::{Add, Mul, Sub};

use wide::{f32x8, f64x8};

pub(crate) const LANES: usize = 8;

/// A bit for each lane.
pub(crate) type Lanes = u8;

pub trait Vector<T>:
    Copy + Send + From<T> + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self>
{
    /// Either of the two if one is NaN.
    fn max(self, other: Self) -> Self;

    fn below(self, other: Self) -> Lanes;

    fn equal(self, other: Self) -> Lanes;

    fn lanes(&mut self) -> &mut [T; LANES];
}

macro_rules! vectors {
    ($($real:ident $vector:ident),*) => {$(
        impl Vector<$real> for $vector {
            #[inline]
            fn max(self, other: Self) -> Self {
                self.fast_max(other)
            }

            #[inline]
            fn below(self, other: Self) -> Lanes {
                self.simd_lt(other).to_bitmask() as Lanes
            }

            #[inline]
            fn equal(self, other: Self) -> Lanes {
                self.simd_eq(other).to_bitmask() as Lanes
            }

            #[inline]
            fn lanes(&mut self) -> &mut [$real; LANES] {
                self.as_mut_array()
            }
        }
    )*};
}

vectors!(f32 f32x8, f64 f64x8);
