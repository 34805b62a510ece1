//! The scan and the sort that the crates share.

use cuscratch::kernel::{SortKey, exclusive_sum, sort_pairs};

use crate::support::*;

const LENGTHS: [usize; 9] = [0, 1, 33, 2047, 2048, 3072, 3073, 40_000, 300_001];

#[apply(backends)]
fn the_scan_sums_what_comes_before(stream: Stream) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let (cx, mut random) = (cx.erase(), Random(1));
        for len in LENGTHS {
            let values = Vec::from_iter((0..len).map(|_| random.bits() >> 24));
            let mut sums = cx.scratch().upload(&values)?;
            exclusive_sum(cx.scratch(), &mut sums)?;
            let expected =
                values.iter().scan(0, |sum, value| Some(std::mem::replace(sum, *sum + value)));
            assert_same(&sums.to_vec()?, &Vec::from_iter(expected));
        }
        Ok(())
    })
}

fn check_sort<K: SortKey + Ord + std::fmt::Debug>(
    stream: &Stream,
    bits: u32,
    key: fn(u64) -> K,
) -> Result<()> {
    on_poisoned_memory(stream.clone(), |cx| {
        let (cx, mut random) = (cx.erase(), Random(2));
        for len in LENGTHS {
            // Every third key is the greatest, which the last tile's padding must not displace.
            let draw = |i| key(if i % 3 == 0 { u64::MAX } else { random.bits() } >> (64 - bits));
            let mut pairs = Vec::from_iter((0..len).map(draw).zip(0u32..));
            let (keys, values): (Vec<K>, Vec<u32>) = pairs.iter().copied().unzip();
            let (mut keys, mut values) =
                (cx.scratch().upload(&keys)?, cx.scratch().upload(&values)?);
            sort_pairs(cx.scratch(), &mut keys, &mut values, bits)?;
            pairs.sort();
            assert_same(&Vec::from_iter(keys.to_vec()?.into_iter().zip(values.to_vec()?)), &pairs);
        }
        Ok(())
    })
}

#[apply(backends)]
fn the_sort_is_stable(stream: Stream) -> Result<()> {
    [3, 20, 32].into_iter().try_for_each(|bits| check_sort(&stream, bits, |key| key as u32))?;
    [9, 64].into_iter().try_for_each(|bits| check_sort(&stream, bits, |key| key))
}
