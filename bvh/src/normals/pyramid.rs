//! Whether the [spots](super::spots) are a depth frame in its camera's own coordinates. This is the twin of `pyramid.cuh`.
//!
//! Its pixels lie on an exact lattice in perspective, also where the depth hardly varies. Averaged in cells, they still fill a pyramid whose tip is the origin.
//! A terrain that lies there has both, but as seen from afar.

use glam::{Vec2, Vec3A};

use super::spots::{NARROW, Spot, Spots};

/// In perspective, less than the first share is left of the spread of a lattice's steps. The second is what rounding gives.
pub(super) const STEPS_LEFT: [f32; 2] = [0.5, 0.001];
/// A pyramid is up to so many times as wide as it is deep. Three of its corners have a spot this far toward them.
pub(super) const WIDEST: f32 = 4.0;
pub(super) const CORNER: f32 = 0.8;
/// The spots that are in sight fill more of it, by this factor, than all do of a box.
pub(super) const FULLER: f32 = 1.04;

pub(super) struct Pyramid {
    tip: Vec3A,
    axis: usize,
}

impl Pyramid {
    /// The spots must lie along an axis from the tip.
    pub(super) fn around(spots: &Spots, tip: Vec3A) -> Option<Self> {
        let mean = spots.mean_direction(tip).abs();
        (mean.max_element() > NARROW).then(|| Self { tip, axis: mean.max_position() })
    }

    fn depth_of(&self, place: Vec3A) -> f32 {
        (place - self.tip)[self.axis].abs()
    }

    fn across(&self, way: Vec3A) -> Vec2 {
        [1, 2].map(|next| way[(self.axis + next) % 3]).into()
    }

    fn seen(&self, spot: &Spot, in_perspective: bool) -> Vec2 {
        self.across(spot.place - self.tip)
            / if in_perspective { self.depth_of(spot.place) } else { 1.0 }
    }

    /// The middle, and half the size.
    fn bounds(&self, spots: &Spots, in_perspective: bool) -> (Vec2, Vec2) {
        let all = || spots.all.iter().map(|spot| self.seen(spot, in_perspective));
        let (least, most) = (all().fold(Vec2::MAX, Vec2::min), all().fold(Vec2::MIN, Vec2::max));
        ((least + most) / 2.0, (most - least) / 2.0)
    }

    /// A step to a diagonal neighbour counts as much as one along a row.
    pub(super) fn has_lattice(&self, spots: &Spots) -> bool {
        let spread = spots.spread(|spot| {
            let (way, step) = (spot.place - self.tip, spot.nearest);
            let seen = (step - way * (step[self.axis] / way[self.axis]))
                / self.depth_of(spot.place + step);
            [seen, step].map(|step| self.across(step).abs().max_element()).into()
        });
        spread.x + STEPS_LEFT[1] < STEPS_LEFT[0] * spread.y
    }

    pub(super) fn has_corners(&self, spots: &Spots) -> bool {
        let (middle, half) = self.bounds(spots, true);
        let ways = spots.all.iter().map(|spot| (self.seen(spot, true) - middle) / half);
        let corners = ways
            .filter(|way| way.abs().cmpgt(Vec2::splat(CORNER)).all())
            .fold(0u32, |all, way| all | 1 << way.is_negative_bitmask());
        corners.count_ones() >= 3 && 2.0 * half.max_element() < WIDEST
    }

    pub(super) fn is_filled(&self, spots: &Spots) -> bool {
        let seen = spots.mean(|spot| {
            let facing = spot.normal.dot(spot.place - self.tip).abs();
            f32::from(spot.is_in_sight) * spot.span * spot.span * facing
                / self.depth_of(spot.place).powi(3)
        });
        let plain = spots.mean(|spot| spot.span * spot.span * spot.normal[self.axis].abs());
        let [of_box, of_pyramid] =
            [false, true].map(|it| self.bounds(spots, it).1.element_product());
        seen * of_box > FULLER * plain * of_pyramid
    }
}
