//! The floating-point types, as values.

use std::fmt::Debug;

use half::{bf16, f16};

use crate::{DeviceType, Source};

/// [`f16`](struct@f16), [`bf16`], `f32` or `f64`.
pub trait Float: DeviceType + Debug + sealed::Sealed {
    /// This type as a value.
    #[doc(hidden)]
    const DTYPE: DType;
}

mod sealed {
    pub trait Sealed {}
}

/// A [`Float`] as a value, so that code is compiled once for all of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(hidden)]
pub enum DType {
    /// IEEE half precision.
    F16,
    /// The upper half of an `f32`.
    Bf16,
    /// Single precision.
    F32,
    /// Double precision.
    F64,
}

macro_rules! floats {
    ($($float:ty => $kind:ident),*) => {
        $(
            impl sealed::Sealed for $float {}

            impl Float for $float {
                const DTYPE: DType = DType::$kind;
            }
        )*

        impl DType {
            /// From the narrowest to the widest.
            pub const ALL: [Self; 4] = [$(Self::$kind),*];

            /// The size of an element.
            pub fn bytes(self) -> usize {
                match self {
                    $(Self::$kind => size_of::<$float>()),*
                }
            }

            /// Makes `name` a program's name for this type.
            pub fn alias(self, source: Source, name: &str) -> Source {
                match self {
                    $(Self::$kind => source.alias::<$float>(name)),*
                }
            }

            /// The element `index` of an array of this type.
            pub fn read(self, array: &[u8], index: usize) -> f64 {
                match self {
                    $(Self::$kind => bytemuck::cast_slice::<_, $float>(array)[index].into()),*
                }
            }
        }
    };
}

floats!(f16 => F16, bf16 => Bf16, f32 => F32, f64 => F64);

impl DType {
    /// What sums of it are made in.
    pub fn sum(self) -> Self {
        if self == Self::F64 { Self::F64 } else { Self::F32 }
    }

    /// The nearest value of this type.
    pub fn round(self, value: f64) -> f64 {
        match self {
            Self::F16 => f16::from_f32(value as f32).into(),
            Self::Bf16 => bf16::from_f32(value as f32).into(),
            Self::F32 => (value as f32).into(),
            Self::F64 => value,
        }
    }

    /// Rounds `value` into the element `index` of an array of this type.
    pub fn write(self, array: &mut [u8], index: usize, value: f64) {
        match self {
            Self::F16 => bytemuck::cast_slice_mut(array)[index] = f16::from_f32(value as f32),
            Self::Bf16 => bytemuck::cast_slice_mut(array)[index] = bf16::from_f32(value as f32),
            Self::F32 => bytemuck::cast_slice_mut(array)[index] = value as f32,
            Self::F64 => bytemuck::cast_slice_mut(array)[index] = value,
        }
    }
}
