//! The types that coordinates may have.

use std::ops::{Add, Mul};

use cuscratch_kernel::internal::Declarations;
use cuscratch_kernel::{DType, DeviceType, Source};

/// `f32` or `f64`. The items and bounds of its sealed supertrait are not public API.
pub trait Coordinate: sealed::Real {}

impl Coordinate for f32 {}
impl Coordinate for f64 {}

pub(crate) mod sealed {
    use std::fmt::{Debug, Display};

    use cuscratch_kernel::DeviceType;
    use num_traits::Float;

    use crate::lanes::Vector;

    #[doc(hidden)]
    pub trait Real:
        cuscratch_kernel::Float + Float + From<f32> + Into<f64> + Debug + Display + Send + Sync
    {
        /// An integer of the same size, so that a struct of both has no padding.
        type Word: DeviceType + From<u32> + Into<u64> + Send + Sync;
        /// A squared distance's bits and then an index, which sorts as the pair does.
        type Candidate: Copy + Ord + Send + Sync;
        type Vector: Vector<Self>;

        fn with_index(self, index: u32) -> Self::Candidate;

        /// As [`Self::with_index`], for a value of either sign.
        fn ranked(self, index: u32) -> Self::Candidate;

        fn split(candidate: Self::Candidate) -> (Self, u32);

        #[inline]
        fn splat(self) -> Self::Vector {
            Self::Vector::from(self)
        }

        /// The nearest value of this type.
        fn nearest(value: f64) -> Self;
    }

    macro_rules! reals {
        ($($real:ident $word:ident $pair:ident $vector:ident),*) => {$(
            impl Real for $real {
                type Word = $word;
                type Candidate = $pair;
                type Vector = wide::$vector;

                #[inline]
                fn with_index(self, index: u32) -> $pair {
                    $pair::from(self.to_bits()) << $word::BITS | $pair::from(index)
                }

                #[inline]
                fn ranked(self, index: u32) -> $pair {
                    let (bits, sign) = (self.to_bits(), 1 << ($word::BITS - 1));
                    let flipped = bits ^ ((bits / sign).wrapping_neg() | sign);
                    $pair::from(flipped) << $word::BITS | $pair::from(index)
                }

                #[inline]
                fn split(candidate: $pair) -> (Self, u32) {
                    (Self::from_bits((candidate >> $word::BITS) as $word), candidate as u32)
                }

                fn nearest(value: f64) -> Self {
                    value as Self
                }
            }
        )*};
    }

    reals!(f32 u32 u64 f32x8, f64 u64 u128 f64x8);
}

/// The types of coordinates.
#[cfg(test)]
pub(crate) const DTYPES: [DType; 2] = [DType::F32, DType::F64];

/// Defines `Real`, `Word`, `Vector3` and their functions.
pub(crate) fn source(dtype: DType) -> Source {
    let real = dtype.alias(Source::new(), "Real");
    let named =
        if dtype == DType::F64 { real.alias::<u64>("Word") } else { real.alias::<u32>("Word") };
    named.code("real.cuh", include_str!("real.cuh"))
}

/// Stand-ins, behind pointers, for types that a program has defined for its own precision.
macro_rules! stand_ins {
    ($($rust:ident => $cpp:literal),*) => {$(
        #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
        #[repr(C)]
        pub(crate) struct $rust;

        impl DeviceType for $rust {
            fn spell(_: &mut Declarations) -> String {
                $cpp.to_owned()
            }
        }
    )*};
}

stand_ins!(AnyReal => "Real", AnyPacked => "Packed", AnyNode => "Node", AnyRoot => "Root", AnyRun => "Run");

/// As the kernels compute it: left to right, and not fused.
#[inline]
pub(crate) fn squared_length<T: Copy + Add<Output = T> + Mul<Output = T>>([x, y, z]: [T; 3]) -> T {
    x * x + y * y + z * z
}

/// Spelled out, since `array::map` is not always inlined, and searches spend their time here.
#[inline]
pub(crate) fn squared_distance<T: Coordinate>(a: [T; 3], b: [T; 3]) -> T {
    squared_length([a[0] - b[0], a[1] - b[1], a[2] - b[2]])
}
