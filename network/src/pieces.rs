//! Rows as the kernels without tiles read them: in pieces of 16 bytes if they can, or value by value.

use cuscratch_alloc::View;
use cuscratch_kernel::Source;

use crate::DType;

const WHOLE_BYTES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Piece {
    value: DType,
    /// Its number of values.
    pub(crate) len: usize,
}

impl Piece {
    /// The widest that rows of `channels` values in each of `arrays` are made of.
    pub(crate) fn of<'a>(
        value: DType,
        channels: usize,
        arrays: impl IntoIterator<Item = View<'a, u8>>,
    ) -> Self {
        let starts = arrays.into_iter().map(|array| array.device_ptr() as usize);
        let is_whole = starts.chain([channels * value.bytes()]).all(|at| at % WHOLE_BYTES == 0);
        Self { value, len: if is_whole { WHOLE_BYTES / value.bytes() } else { 1 } }
    }

    /// Adds `Value`, `Sum`, `Piece` and their functions.
    pub(crate) fn source(self, base: Source) -> Source {
        (self.value.sum().alias(self.value.alias(base, "Value"), "Sum"))
            .constant("PIECE", self.len as u32)
            .code("piece.cuh", include_str!("piece.cuh"))
    }

    #[cfg(test)]
    pub(crate) fn some() -> [Self; 4] {
        let [half, brain, single, double] = DType::ALL;
        [(half, 8), (brain, 1), (single, 1), (double, 2)].map(|(value, len)| Self { value, len })
    }
}
