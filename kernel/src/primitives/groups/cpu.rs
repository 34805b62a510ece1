use rayon::prelude::*;

pub(super) fn key_items(named: &[u32], rows: u32, keys: &mut [u32], items: &mut [u32]) {
    for (item, &row) in named.iter().enumerate() {
        (keys[item], items[item]) = (row.min(rows), item as u32);
    }
}

pub(super) fn find_starts(keys: &[u32], starts: &mut [u32]) {
    starts.par_iter_mut().enumerate().for_each(|(row, start)| {
        *start = keys.partition_point(|&key| (key as usize) < row) as u32;
    });
}
