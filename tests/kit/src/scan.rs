//! The nearest and the farthest points by a full scan.

use cuscratch::bvh::Coordinate;

pub fn squared_distance<const D: usize, T: Coordinate>(a: [T; D], b: [T; D]) -> T {
    (0..D).fold(T::zero(), |sum, i| sum + (a[i] - b[i]) * (a[i] - b[i]))
}

/// The index and squared distance of each point within `radius`, or of its nearest image.
pub fn within<const D: usize, T: Coordinate>(
    points: &[[T; D]],
    query: [T; D],
    radius: T,
    period: [f64; 3],
) -> Vec<(i64, T)> {
    let lengths = period.map(T::nearest);
    let wrapped = |at: T, length: T| match at % length {
        rest if rest.abs() + rest.abs() > length => rest - length.copysign(rest),
        rest => rest,
    };
    let squared = points.iter().map(|point| {
        let gap = |i: usize| match lengths[i] {
            length if length.is_finite() => {
                let apart = (wrapped(query[i], length) - wrapped(point[i], length)).abs();
                apart.min(length - apart)
            }
            _ => query[i] - point[i],
        };
        squared_distance(std::array::from_fn(gap), [T::zero(); D])
    });
    (0..).zip(squared).filter(|&(_, squared)| squared <= radius * radius).collect()
}

/// The squared distance and index of the `k` best points. Squares that vanish or overflow are ranked
/// by those of differences that are scaled back into range.
pub fn nearest<const D: usize, T: Coordinate>(
    points: &[[T; D]],
    query: [T; D],
    k: usize,
) -> Vec<(T, i64)> {
    let up = T::nearest(2f64.powi(if size_of::<T>() == 4 { 100 } else { 600 }));
    let rank = |point: [T; D]| match squared_distance(query, point) {
        plain if plain < T::min_positive_value() => {
            let gaps = std::array::from_fn(|i| (query[i] - point[i]) * up);
            let scaled = squared_distance(gaps, [T::zero(); D]);
            (scaled / up / up, scaled)
        }
        plain if plain.is_finite() => (plain, plain),
        plain => (plain, squared_distance(query.map(|c| c / up), point.map(|c| c / up))),
    };
    let mut best = Vec::with_capacity(k + 1);
    for candidate in points.iter().map(|&point| rank(point)).zip(0..) {
        if best.len() < k || candidate < best[k - 1] {
            best.insert(best.partition_point(|kept| *kept < candidate), candidate);
            best.truncate(k);
        }
    }
    best.into_iter().map(|((squared, _), index)| (squared, index)).collect()
}

/// The first `count` anchors of farthest point sampling from `start`.
pub fn farthest<const D: usize>(points: &[[f32; D]], start: usize, count: usize) -> Vec<i64> {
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
