//! The gradients of hits and distances, against finite differences of scans in f64.

use cuscratch::bvh::RayOptions;

use crate::support::*;

#[apply(backends)]
fn gradients_pass_finite_differences(stream: Stream) -> Result<()> {
    const STEP: f32 = 1.0 / 4096.0;
    let (cx, random) = (&Context::new(stream).erase(), &mut Random(4));
    let solid = Solid::ball([0.0; 3], 1.0, 1);
    let mut vectors = |len: usize, scale: f32| {
        Vec::from_iter((0..len).map(|_| [0; 3].map(|_| scale * random.normal())))
    };
    // Probes, directions and vertices. A scan's finite difference moves one of them.
    let given = [vectors(12, 0.7), vectors(12, 1.0), solid.vertices.clone()];
    let (changes, upstream) =
        (given.each_ref().map(|rows| vectors(rows.len(), 1.0)), vectors(4, 1.0).concat());
    let losses = |which: usize, step: f32| {
        let mut moved = given.clone();
        moved[which]
            .iter_mut()
            .zip(&changes[which])
            .for_each(|(at, &by)| *at = (Vec3::from(*at) + step * Vec3::from(by)).into());
        let [points, ways, vertices] = moved;
        let solid = Solid { vertices, ..solid.clone() };
        (0..12).fold([0.0; 2], |[of_t, of_distance], row| {
            let (point, weight) = (wide(points[row]), f64::from(upstream[row]));
            let t = Some(solid.first_hit(point, wide(ways[row]), 0.0))
                .filter(|t| t.is_finite())
                .unwrap_or(0.0);
            [
                of_t + weight * t,
                of_distance
                    + weight * solid.distance(point) * (0.5 - solid.winding(point)).signum(),
            ]
        })
    };

    let tree = Solids::upload(cx, std::slice::from_ref(&solid))?.tree(cx)?;
    let (points, ways, stored) =
        (cx.upload(&given[0])?, cx.upload(&given[1])?, cx.upload(&upstream)?);
    let (hits, near) = (
        bvh::cast_rays(cx, &tree, &points, &ways, RayOptions::default())?,
        bvh::signed_distances(cx, &tree, &points)?,
    );
    let of_t = bvh::cast_rays_backward(cx, &tree, &points, &ways, &hits, &stored)?;
    let of_distance = bvh::distances_backward(cx, &tree, &points, &near, &stored)?;
    for (loss, which, gradient) in [
        (0, 0, of_t.origins),
        (0, 1, of_t.directions),
        (0, 2, of_t.vertices),
        (1, 0, of_distance.queries),
        (1, 2, of_distance.vertices),
    ] {
        let predicted: f64 = gradient
            .to_vec()?
            .into_iter()
            .zip(&changes[which])
            .map(|(a, &b)| wide(a).dot(wide(b)))
            .sum();
        let measured =
            (losses(which, STEP)[loss] - losses(which, -STEP)[loss]) / f64::from(2.0 * STEP);
        assert!(
            (predicted - measured).abs() < 5e-3 * measured.abs().max(0.5),
            "{loss}, {which}: {predicted} for {measured}"
        );
    }
    Ok(())
}
