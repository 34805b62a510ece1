//! The nearest points by a full scan. The test suite shares this.

/// The squared distance and index of the `k` best points.
pub(crate) fn nearest<const D: usize>(
    points: &[[f32; D]],
    query: [f32; D],
    k: usize,
) -> Vec<(f32, i64)> {
    let squared = |point: &[f32; D]| {
        (0..D).map(|i| (query[i] - point[i]) * (query[i] - point[i])).sum::<f32>()
    };
    let mut best: Vec<(f32, i64)> = Vec::with_capacity(k + 1);
    for candidate in points.iter().map(squared).zip(0..) {
        if best.len() < k || candidate < best[k - 1] {
            best.insert(best.partition_point(|kept| *kept < candidate), candidate);
            best.truncate(k);
        }
    }
    best
}
