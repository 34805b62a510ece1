use super::{DIGIT_BITS, DIGITS, Pairs, SortKey};

pub(super) fn sort<'a, K: SortKey>(mut pairs: Pairs<'a, K>, mut spare: Pairs<'a, K>, passes: u32) {
    for pass in 0..passes {
        let digit = |key: K| (key.into() >> (pass * DIGIT_BITS)) as usize % DIGITS;
        let (keys, values) = (pairs.keys.host(), pairs.values.host());
        let (sorted_keys, sorted_values) = (spare.keys.host_mut(), spare.values.host_mut());

        let mut next = [0; DIGITS + 1];
        keys.iter().for_each(|&key| next[digit(key) + 1] += 1);
        (0..DIGITS).for_each(|digit| next[digit + 1] += next[digit]);
        for (&key, &value) in keys.iter().zip(values) {
            let at = &mut next[digit(key)];
            (sorted_keys[*at], sorted_values[*at]) = (key, value);
            *at += 1;
        }
        pairs.swap(&mut spare);
    }
}
