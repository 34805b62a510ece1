//! Sharing a slice among threads.

/// Cuts the front of `items` into runs of the given lengths.
pub fn runs_of<T>(mut items: &mut [T], lengths: impl Iterator<Item = usize>) -> Vec<&mut [T]> {
    lengths.map(|length| items.split_off_mut(..length).expect("the runs were counted")).collect()
}
