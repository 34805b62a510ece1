//! The nearest point of one face, in f64. The twin of `spot.cuh`.

use glam::DVec3;

/// A distance below this share of that to the face's first corner is rounding error.
pub(super) const ON_FACE: f64 = 1e-15;

/// On the host, in f64. With the face from [`closest_points`](crate::closest_points), it gives the
/// distance to a mesh whose vertices f32 cannot hold.
///
/// ```
/// let corners = [[5e6, 0.0, 0.0], [5e6 + 1.0, 0.0, 0.0], [5e6, 1.0, 0.0]];
/// assert_eq!(cuscratch_bvh::distance_to_triangle([5e6 - 0.125, 0.5, 0.0], corners), 0.125);
/// ```
pub fn distance_to_triangle(point: [f64; 3], corners: [[f64; 3]; 3]) -> f64 {
    Spot::nearest(corners.map(DVec3::from), point.into()).rest.length()
}

/// A point of a face.
#[derive(Clone, Copy)]
pub(super) struct Spot {
    /// The weights of the second and the third corner.
    pub(super) u: f64,
    pub(super) v: f64,
    /// From the point to the query.
    pub(super) rest: DVec3,
}

impl Spot {
    /// The nearest to `query`. A segment repeats its second corner.
    pub(super) fn nearest([a, b, c]: [DVec3; 3], query: DVec3) -> Self {
        let (ab, ac, to_query) = (b - a, c - a, query - a);
        let mut best = Self { u: 0.0, v: 0.0, rest: DVec3::INFINITY };
        let mut consider = |u: f64, v: f64| {
            let rest = to_query - ab * u - ac * v;
            if rest.length_squared() < best.rest.length_squared() {
                best = Self { u, v, rest };
            }
        };
        let along = |segment: DVec3, point: DVec3| {
            let share = point.dot(segment) / segment.length_squared();
            if share > 0.0 { share.min(1.0) } else { 0.0 }
        };
        consider(along(ab, to_query), 0.0);
        if c != b {
            let along_bc = along(ac - ab, to_query - ab);
            consider(1.0 - along_bc, along_bc);
            consider(0.0, along(ac, to_query));

            let [of_c, of_query] = [ac, to_query].map(|point| point.dot(ab) / ab.length_squared());
            let height = ac - ab * of_c;
            let v = (to_query - ab * of_query).dot(height) / height.length_squared();
            let u = of_query - v * of_c;
            if u >= 0.0 && v >= 0.0 && u + v <= 1.0 {
                consider(u, v);
            }
        }
        let is_on_it = best.rest.length_squared() < ON_FACE * ON_FACE * to_query.length_squared();
        Self { rest: if is_on_it { DVec3::ZERO } else { best.rest }, ..best }
    }
}
