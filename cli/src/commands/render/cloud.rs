//! Points as discs, which are darkened where their neighbours stand before them.

use glam::{DVec3, IVec2, Vec3};

use super::camera::{CLAY, pixel};

/// A disc's radius is about this share of the spacing that the points would have on a sheet across the picture.
const RADIUS_PER_SPACING: f64 = 0.6;
/// And at most this share of the picture's side.
const LARGEST_RADIUS: f64 = 0.006;
const SHADOW: f64 = 0.25;

/// The points are [projected](super::Camera::project). Gives a colour for each pixel that shows one.
pub(super) fn draw(
    points: &[DVec3],
    size: u32,
    colour_of: impl Fn(usize) -> Option<Vec3>,
) -> Vec<Option<[u8; 3]>> {
    let share = (RADIUS_PER_SPACING / (points.len() as f64).sqrt()).min(LARGEST_RADIUS);
    let (radius, size) = ((share * f64::from(size)).round() as i32, size as i32);
    let index = |at: IVec2| {
        (at.min_element() >= 0 && at.max_element() < size).then(|| (at.y * size + at.x) as usize)
    };
    let square = (-radius..=radius).flat_map(|y| (-radius..=radius).map(move |x| IVec2::new(x, y)));
    let disc = Vec::from_iter(square.filter(|step| step.length_squared() <= radius * (radius + 1)));

    let mut nearest = vec![None::<(f64, usize)>; (size * size) as usize];
    for (row, point) in points.iter().enumerate() {
        for at in disc.iter().filter_map(|&step| index(point.truncate().floor().as_ivec2() + step))
        {
            if nearest[at].is_none_or(|(depth, _)| point.z < depth) {
                nearest[at] = Some((point.z, row));
            }
        }
    }

    let shade = |at: IVec2| {
        let (depth, row) = nearest[index(at)?]?;
        let steps = [IVec2::X, IVec2::Y, -IVec2::X, -IVec2::Y].map(|step| step * (radius + 1));
        let around = steps.into_iter().filter_map(|step| nearest[index(at + step)?]);
        let slopes =
            around.map(|(theirs, _)| ((depth - theirs) / f64::from(radius + 1)).clamp(0.0, 4.0));
        let light = (-SHADOW * slopes.sum::<f64>()).exp() as f32;
        Some(pixel(colour_of(row).map_or(CLAY * light, |colour| colour * light.sqrt())))
    };
    (0..size * size).map(|at| shade(IVec2::new(at % size, at / size))).collect()
}
