//! Normals, against the covariance of a full scan's neighbours in f64.

use cuscratch::bvh::{Facing, NormalOptions};
use glam::DMat3;

use crate::support::*;

pub(super) fn normals_of(
    cx: &AnyContext,
    members: &[&[[f32; 3]]],
    options: NormalOptions,
) -> Result<(Vec<DVec3>, Vec<f32>)> {
    let (points, offsets) = (
        cx.upload(&members.concat())?,
        Offsets::from_counts(members.iter().map(|member| member.len()))?,
    );
    let found = bvh::normals(cx, &bvh::build(cx, (&points, &offsets))?, options)?;
    Ok((found.normals.to_vec()?.into_iter().map(wide).collect(), found.variation.to_vec()?))
}

/// Points on a solid, and their outward normals.
pub(super) fn drawn_from(solid: Solid, len: usize) -> (Vec<[f32; 3]>, Vec<[f32; 3]>) {
    solid.drawn(&mut Random(len as u64), len)
}

#[apply(backends)]
fn a_normal_is_the_direction_of_least_variance(
    stream: Stream,
    #[values(3, 12, 20, 64)] k: usize,
) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let random = &mut Random(k as u64);
        let rough = Vec::from_iter(
            random.points(300).into_iter().map(|[x, y, z]| [x + 1000.0, y, 0.1 * z + x * y]),
        );
        let (line, lattice) = (
            Vec::from_iter((0..70u8).map(|i| [1.0, 2.0, 3.0].map(|c| c * f32::from(i)))),
            oracle::cube([0; 3], [8, 8, 0]),
        );
        let tiny =
            Vec::from_iter(random.points(80).into_iter().map(|at: [f32; 3]| at.map(|c| c * 1e-15)));
        let members = [
            &rough[..],
            &[],
            &line,
            &[[7.0; 3]; 30],
            &Vec::from_iter(lattice.map(|at| at.map(|c| c as f32))),
            &[[0.0; 3]],
            &tiny,
        ];
        let (normals, variation) = normals_of(
            cx,
            &members,
            NormalOptions::default().with_k(k).with_facing(Facing::Either),
        )?;
        let neighborhoods = members.iter().flat_map(|member| {
            member.iter().map(|&own| {
                let mut offsets =
                    Vec::from_iter(member.iter().map(|&other| wide(other) - wide(own)));
                offsets.sort_by(|a, b| a.length_squared().total_cmp(&b.length_squared()));
                offsets[..k.min(member.len())].to_vec()
            })
        });
        for ((near, normal), variation) in neighborhoods.zip(normals).zip(variation) {
            let mean = near.iter().sum::<DVec3>() / near.len() as f64;
            let covariance: DMat3 = near
                .iter()
                .map(|at| at - mean)
                .map(|at| DMat3::from_cols(at * at.x, at * at.y, at * at.z))
                .sum();
            let total = covariance.diagonal().element_sum().max(f64::MIN_POSITIVE);
            // Less the least eigenvalue, the covariance has no variance along the normal, and none below 0 in the plane.
            let rest = covariance / total - DMat3::IDENTITY * f64::from(variation);
            let (u, v) = normal.normalize().any_orthonormal_pair();
            let [uu, vv, uv] = [u.dot(rest * u), v.dot(rest * v), u.dot(rest * v)];
            assert!(
                (normal.length() - 1.0).abs() < 1e-5
                    && normal.max_element() >= -normal.min_element()
            );
            assert!(
                (rest * normal).length() < 1e-4 && uu.min(vv) > -1e-4 && uu * vv - uv * uv > -1e-4,
                "{normal} for {near:?}"
            );
        }
        Ok(())
    })
}

#[apply(backends)]
fn copies_count_once_in_their_own_member(stream: Stream, #[values(8, 20)] k: usize) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let (random, options) = (&mut Random(1), NormalOptions::default().with_k(k));
        let (mut points, _) = drawn_from(Solid::ball([0.0; 3], 1.0, 3), 600);
        points[0] = [0.0, 0.0, 1.0];
        let rows = Vec::from_iter(
            (0..600).chain((0..4000).map(|_| random.bits() as usize % 600)).chain([0; 20_000]),
        );
        let mut repeated = Vec::from_iter(rows.iter().map(|&row| points[row]));
        repeated[5000..5030].fill([-0.0, 0.0, 1.0]);
        let (normals, variation) = normals_of(cx, &[&points, &repeated], options)?;
        for (copy, &row) in (600..).zip(&rows) {
            assert_eq!((normals[copy], variation[copy]), (normals[row], variation[row]));
            assert!(normals[row].dot(wide(points[row])) > 0.9);
        }
        Ok(())
    })
}

#[apply(backends)]
fn normals_face_a_viewpoint(stream: Stream) -> Result<()> {
    let (cx, (points, _), sensor) = (
        &Context::new(stream).erase(),
        drawn_from(Solid::ball([0.0; 3], 1.0, 3), 500),
        [0.2, 3.0, 0.1],
    );
    let (normals, _) =
        normals_of(cx, &[&points], NormalOptions::default().with_facing(Facing::Toward(sensor)))?;
    assert!(
        normals
            .iter()
            .zip(points)
            .all(|(normal, at)| normal.dot(DVec3::from(sensor) - wide(at)) >= -1e-6)
    );
    Ok(())
}

#[apply(backends)]
fn a_far_circle_in_f64_has_radial_normals(stream: Stream) -> Result<()> {
    let (cx, radial) = (
        &Context::new(stream),
        Vec::from_iter(
            (0..200).map(|i| glam::DVec2::from_angle(f64::from(i) * std::f64::consts::TAU / 200.0)),
        ),
    );
    let tree = bvh::build(
        cx,
        &cx.upload(&Vec::from_iter(radial.iter().map(|way| (0.01 * way + 5e6).to_array())))?,
    )?;
    let normals = bvh::normals(cx, &tree, NormalOptions::default().with_k(5))?.normals.to_vec()?;
    assert!(
        normals
            .iter()
            .zip(radial)
            .all(|(&found, way)| glam::Vec2::from(found).as_dvec2().distance(way) < 1e-3)
    );
    assert_fails(bvh::normals(cx, &tree, NormalOptions::default().with_k(65)), "3 to 64");
    assert!(
        bvh::normals(cx, &bvh::build(cx, &cx.upload::<[f32; 3]>(&[])?)?, NormalOptions::default())?
            .normals
            .is_empty()
    );
    Ok(())
}

#[apply(backends)]
fn a_scale_that_squares_cannot_hold_is_refused(
    stream: Stream,
    #[values(1e-25, 1e25)] scale: f32,
) -> Result<()> {
    let points =
        Vec::from_iter(Random(1).points(50).into_iter().map(|at: [f32; 3]| at.map(|c| c * scale)));
    let error = normals_of(
        &Context::new(stream).erase(),
        &[&[[0.0; 3]; 2], &points],
        NormalOptions::default(),
    )
    .unwrap_err();
    assert!(error.to_string().contains("row 2 overflow or vanish"), "{error}");
    Ok(())
}
