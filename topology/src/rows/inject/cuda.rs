use std::array;

use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::{AnyContext, Result};
use cuscratch_kernel::{Launch, Program, Ptr, PtrMut, device_struct, kernels};

use super::{Injection, MAX_FILL_BYTES};
use crate::AnyArray;
use crate::tree::{self, Directory};

const WARPS_PER_BLOCK: u32 = 8;
const WIDEST_WORD: usize = 16;
/// Wide rows spread a leaf over several warps, each with about this many words of every row.
const ROW_WORDS_PER_WARP: usize = 8;
const MOST_WARPS_PER_LEAF: usize = 64;

device_struct! {
    /// Rows as words of `word_bytes` bytes.
    #[derive(Clone, Copy, Pod, Zeroable)]
    #[repr(align(16))]
    struct RowFormat {
        /// The fill value, repeated. It starts again after `fill_words` words.
        fill: [u8; MAX_FILL_BYTES],
        words: u64,
        word_bytes: u32,
        fill_words: u32,
    }
}

kernels! {
    struct Kernels {
        fn inject(
            from: Directory,
            to: Directory,
            warps_per_leaf: u32,
            format: RowFormat,
            values: Ptr<u8>,
            carried: PtrMut<u8>,
        );
    }
}

static INJECT: Program<Kernels> = Program::new("inject", || {
    tree::source()
        .constant("WARPS_PER_BLOCK", WARPS_PER_BLOCK)
        .code("inject.cu", include_str!("inject.cu"))
});

impl RowFormat {
    /// With the widest word that the rows, their address and the fill value allow.
    fn new(Injection { values, row_bytes, fill, .. }: Injection<'_>) -> Self {
        let period = |word: usize| {
            (1..=MAX_FILL_BYTES / word).find(|n| (n * word).is_multiple_of(fill.len()))
        };
        let aligned =
            1 << (row_bytes | values.device_ptr() as usize | WIDEST_WORD).trailing_zeros();
        let words = [16, 8, 4, 2].into_iter().filter(|&word| word <= aligned);
        let (word_bytes, fill_words) =
            words.filter_map(|word| Some((word, period(word)?))).next().unwrap_or((1, fill.len()));
        Self {
            fill: array::from_fn(|i| fill[i % fill.len()]),
            words: (row_bytes / word_bytes) as u64,
            word_bytes: word_bytes as u32,
            fill_words: fill_words as u32,
        }
    }
}

pub(super) fn inject(
    cx: &AnyContext,
    injection: Injection<'_>,
    bytes: usize,
) -> Result<AnyArray<u8>> {
    let Injection { from, to, values, .. } = injection;
    let (kernels, format) = (INJECT.load(cx.stream())?, RowFormat::new(injection));
    let warps_per_leaf =
        (format.words as usize).div_ceil(ROW_WORDS_PER_WARP).min(MOST_WARPS_PER_LEAF);
    let launch =
        Launch::over(cx.stream(), 32 * warps_per_leaf * to.capacity().leaves, 32 * WARPS_PER_BLOCK);
    // SAFETY: the inputs are fenced, `values` has a row for each voxel of `from`, and the leaves of
    // `to` write every row of the result.
    unsafe {
        let mut carried = to.blank_rows(cx.output(), bytes, 0)?;
        kernels.inject(
            launch,
            from.directory(0..from.len()),
            to.directory(0..to.len()),
            warps_per_leaf as u32,
            format,
            Ptr::at(values.device_ptr()),
            (&mut carried).into(),
        )?;
        Ok(carried)
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_inject() {
    cuscratch_kernel::internal::assert_compiles(&INJECT);
}
