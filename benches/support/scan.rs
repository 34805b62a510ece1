//! The nearest and the farthest points by a full scan. The test suite shares this.

pub(crate) fn squared_distance<const D: usize>(a: [f32; D], b: [f32; D]) -> f32 {
    (0..D).map(|i| (a[i] - b[i]) * (a[i] - b[i])).sum()
}

/// The squared distance and index of the `k` best points.
pub(crate) fn nearest<const D: usize>(
    points: &[[f32; D]],
    query: [f32; D],
    k: usize,
) -> Vec<(f32, i64)> {
    let mut best: Vec<(f32, i64)> = Vec::with_capacity(k + 1);
    for candidate in points.iter().map(|&point| squared_distance(query, point)).zip(0..) {
        if best.len() < k || candidate < best[k - 1] {
            best.insert(best.partition_point(|kept| *kept < candidate), candidate);
            best.truncate(k);
        }
    }
    best
}

/// The first `count` anchors of farthest point sampling from `start`.
pub(crate) fn farthest<const D: usize>(
    points: &[[f32; D]],
    start: usize,
    count: usize,
) -> Vec<i64> {
    let (mut distances, mut next) = (vec![f32::INFINITY; points.len()], start);
    let picks = (0..count).map(|_| {
        let pick = next;
        distances[pick] = -1.0;
        for (distance, &point) in distances.iter_mut().zip(points) {
            *distance = distance.min(squared_distance(point, points[pick]));
        }
        let most = distances.iter().copied().fold(-1.0, f32::max);
        next = distances.iter().position(|&distance| distance == most).unwrap();
        pick as i64
    });
    picks.collect()
}
