//! Numbers in binary files.

use half::f16;

/// The type of a number in a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "they are named as Rust's types are")]
pub enum Scalar {
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    F16,
    F32,
    F64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Endian {
    Little,
    Big,
}

pub(crate) fn bytes_at<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}

impl Scalar {
    /// `kind` is `i`, `u` or `f`, as in NumPy and PCD.
    pub(crate) fn new(kind: &str, bytes: u64) -> Option<Self> {
        Some(match (kind, bytes) {
            ("i", 1) => Self::I8,
            ("i", 2) => Self::I16,
            ("i", 4) => Self::I32,
            ("i", 8) => Self::I64,
            ("u", 1) => Self::U8,
            ("u", 2) => Self::U16,
            ("u", 4) => Self::U32,
            ("u", 8) => Self::U64,
            ("f", 2) => Self::F16,
            ("f", 4) => Self::F32,
            ("f", 8) => Self::F64,
            _ => return None,
        })
    }

    pub(crate) fn size(self) -> usize {
        match self {
            Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 | Self::F16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }

    pub(crate) fn is_integer(self) -> bool {
        !matches!(self, Self::F16 | Self::F32 | Self::F64)
    }

    /// The number that `bytes` start with. They must be enough.
    pub(crate) fn read(self, bytes: &[u8], endian: Endian) -> f64 {
        macro_rules! read {
            ($number:ty) => {{
                let bytes = *bytes.first_chunk().expect("the length was checked");
                match endian {
                    Endian::Little => <$number>::from_le_bytes(bytes),
                    Endian::Big => <$number>::from_be_bytes(bytes),
                }
            }};
        }
        match self {
            Self::I8 => read!(i8).into(),
            Self::I16 => read!(i16).into(),
            Self::I32 => read!(i32).into(),
            Self::I64 => read!(i64) as f64,
            Self::U8 => read!(u8).into(),
            Self::U16 => read!(u16).into(),
            Self::U32 => read!(u32).into(),
            Self::U64 => read!(u64) as f64,
            Self::F16 => read!(f16).into(),
            Self::F32 => read!(f32).into(),
            Self::F64 => read!(f64),
        }
    }
}
