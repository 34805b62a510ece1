//! The types that features and weights may have.

use bytemuck::Pod;
use cuscratch_kernel::Source;
use half::{bf16, f16};

/// [`f16`](struct@f16), [`bf16`], `f32` or `f64`.
pub trait Float: Pod + sealed::Sealed {}

pub(crate) mod sealed {
    /// A [`Float`](super::Float) as a value, so that a worker is compiled once for all of them.
    #[derive(Clone, Copy, Debug, PartialEq)]
    pub enum Kind {
        F16,
        Bf16,
        F32,
        F64,
    }

    pub trait Sealed {
        const KIND: Kind;
    }
}

pub(crate) use sealed::Kind;

macro_rules! floats {
    ($($float:ty => $kind:ident),*) => {
        $(
            impl Float for $float {}

            impl sealed::Sealed for $float {
                const KIND: Kind = Kind::$kind;
            }
        )*

        impl Kind {
            #[cfg(test)]
            pub(crate) const ALL: [Self; 4] = [$(Self::$kind),*];

            pub(crate) fn bytes(self) -> usize {
                match self {
                    $(Self::$kind => size_of::<$float>()),*
                }
            }

            /// Makes `name` a program's name for this type.
            pub(crate) fn alias(self, source: Source, name: &str) -> Source {
                match self {
                    $(Self::$kind => source.alias::<$float>(name)),*
                }
            }

            /// The element `index` of an array of this type.
            pub(crate) fn read(self, array: &[u8], index: usize) -> f64 {
                match self {
                    $(Self::$kind => bytemuck::cast_slice::<_, $float>(array)[index].into()),*
                }
            }
        }
    };
}

floats!(f16 => F16, bf16 => Bf16, f32 => F32, f64 => F64);

impl Kind {
    /// What sums of it are made in.
    pub(crate) fn sum(self) -> Self {
        if self == Self::F64 { Self::F64 } else { Self::F32 }
    }

    /// The nearest value of this type.
    pub(crate) fn round(self, value: f64) -> f64 {
        match self {
            Self::F16 => f16::from_f32(value as f32).into(),
            Self::Bf16 => bf16::from_f32(value as f32).into(),
            Self::F32 => (value as f32).into(),
            Self::F64 => value,
        }
    }

    /// Rounds `value` into the element `index` of an array of this type.
    pub(crate) fn write(self, array: &mut [u8], index: usize, value: f64) {
        match self {
            Self::F16 => bytemuck::cast_slice_mut(array)[index] = f16::from_f32(value as f32),
            Self::Bf16 => bytemuck::cast_slice_mut(array)[index] = bf16::from_f32(value as f32),
            Self::F32 => bytemuck::cast_slice_mut(array)[index] = value as f32,
            Self::F64 => bytemuck::cast_slice_mut(array)[index] = value,
        }
    }
}
