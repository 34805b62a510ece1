use cuscratch_alloc::{Allocator, AnyBuffer, Result};

use super::{DIGIT_BITS, DIGITS, Pairs, SortKey};
use crate::runtime::variants::Variants;
use crate::{Launch, Ptr, PtrMut, Source, kernels};

/// One thread for each digit.
const THREADS: u32 = DIGITS as u32;
const KEYS_PER_THREAD: u32 = 12;
const TILE: usize = (THREADS * KEYS_PER_THREAD) as usize;
const COUNTING_BLOCKS_PER_MULTIPROCESSOR: usize = 4;

kernels! {
    pub(super) struct Kernels {
        fn count_digits(keys: Ptr<u8>, count: u32, passes: u32, histograms: PtrMut<u32>);
        fn scatter_by_digit(
            keys: Ptr<u8>,
            values: Ptr<u32>,
            sorted_keys: PtrMut<u8>,
            sorted_values: PtrMut<u32>,
            count: u32,
            pass: u32,
            histogram: Ptr<u32>,
            ticket: PtrMut<u32>,
            tiles: PtrMut<u32>,
        );
    }
}

/// By the size of a key.
pub(super) static SORT: Variants<usize, Kernels> = Variants::new("sort", source);

fn source(key_bytes: usize) -> Source {
    let base = Source::new();
    if key_bytes == 4 { base.alias::<u32>("Key") } else { base.alias::<u64>("Key") }
        .constant("DIGIT_BITS", DIGIT_BITS)
        .constant("KEYS_PER_THREAD", KEYS_PER_THREAD)
        .code("sort.cu", include_str!("sort.cu"))
}

pub(super) fn sort<'a, K: SortKey>(
    scratch: &Allocator<AnyBuffer>,
    mut pairs: Pairs<'a, K>,
    mut spare: Pairs<'a, K>,
    passes: u32,
) -> Result<()> {
    let stream = scratch.stream();
    let kernels = SORT.get(size_of::<K>()).load(stream)?;
    let (count, tiles) = (pairs.keys.len() as u32, pairs.keys.len().div_ceil(TILE));

    // A histogram for each pass, then for each pass a ticket and the tiles' counts.
    let (histogram_words, pass_words) = (passes as usize * DIGITS, (1 + tiles) * DIGITS);
    let mut state = scratch.zeros::<u32>(histogram_words + passes as usize * pass_words)?;
    let histograms = PtrMut::from(&mut state);

    let launch = Launch::new(stream, tiles, THREADS);
    let counting = launch.at_most_per_multiprocessor(COUNTING_BLOCKS_PER_MULTIPROCESSOR);
    // SAFETY: there are `count` keys of the program's type, and a zeroed histogram for each pass.
    unsafe {
        kernels.count_digits(
            counting,
            Ptr::at(pairs.keys.device_ptr()),
            count,
            passes,
            histograms,
        )?
    };
    for pass in 0..passes {
        let ticket = histograms.offset(histogram_words + pass as usize * pass_words);
        // SAFETY: all four arrays hold `count` elements, and this pass's state is still zero.
        unsafe {
            kernels.scatter_by_digit(
                launch,
                Ptr::at(pairs.keys.device_ptr()),
                (&*pairs.values).into(),
                PtrMut::at(spare.keys.device_ptr()),
                spare.values.into(),
                count,
                pass,
                histograms.offset(pass as usize * DIGITS).into(),
                ticket,
                ticket.offset(DIGITS),
            )?;
        }
        pairs.swap(&mut spare);
    }
    Ok(())
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_sort() {
    SORT.assert_compile([size_of::<u32>(), size_of::<u64>()]);
}
