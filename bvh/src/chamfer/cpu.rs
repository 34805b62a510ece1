use cuscratch_alloc::Offsets;

use super::Backward;

pub(super) fn average(offsets: &Offsets, distances: &[f32], side: usize, means: &mut [[f32; 2]]) {
    for (rows, means) in offsets.ranges().zip(means) {
        let sum =
            distances[rows.clone()].iter().fold(0.0, |sum, &distance| sum + f64::from(distance));
        means[side] = (sum / rows.len().max(1) as f64) as f32;
    }
}

pub(super) fn backward(
    Backward { own, other, rows, upstream, side }: &Backward<'_>,
    for_own: &mut [f32],
    for_other: &mut [f32],
) {
    let width = own.dimensions;
    for (of_member, upstream) in own.offsets.ranges().zip(upstream.host()) {
        let scale = 2.0 * upstream[*side] / of_member.len() as f32;
        for row in of_member {
            let nearest = rows.host()[row] as usize;
            let (from, to) = (own.point(row), other.point(nearest));
            for axis in 0..width {
                for_own[row * width + axis] += scale * (from[axis] - to[axis]);
                for_other[nearest * width + axis] -= scale * (from[axis] - to[axis]);
            }
        }
    }
}
