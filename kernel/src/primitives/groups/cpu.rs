use crate::primitives::scan::cpu::exclusive_sum;

pub(super) fn key_items(named: &[u32], rows: u32, keys: &mut [u32], items: &mut [u32]) {
    for (item, &row) in named.iter().enumerate() {
        (keys[item], items[item]) = (row.min(rows), item as u32);
    }
}

/// `starts` is zeroed, and has an element for every key.
pub(super) fn find_starts(keys: &[u32], starts: &mut [u32]) {
    keys.iter().for_each(|&key| starts[key as usize] += 1);
    exclusive_sum(starts);
}
