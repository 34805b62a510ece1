//! Normals, against the covariance of a full scan's neighbours in f64.

use cuscratch::bvh::{Facing, NormalOptions};
use glam::DMat3;

use crate::support::*;

fn normals_of(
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
fn drawn_from(solid: Solid, len: usize) -> (Vec<[f32; 3]>, Vec<[f32; 3]>) {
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
fn each_part_faces_outward_and_a_sheet_up(stream: Stream) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let balls = Solid::ball([0.0; 3], 1.0, 4).and(Solid::ball([5.0, 1.0, 0.0], 0.7, 4));
        let terrain = Random(1)
            .points(900)
            .into_iter()
            .map(|[x, y]| [x, y, 0.05 * (9.0 * x).sin() * (7.0 * y).cos()]);
        let members = [
            drawn_from(balls, 2000),
            drawn_from(Solid::cuboid([0.0; 3], [2.0, 1.0, 0.5]), 3000),
            (terrain.collect(), vec![[0.0, 0.0, 1.0]; 900]),
        ];
        let (normals, _) = normals_of(
            cx,
            &members.each_ref().map(|member| &member.0[..]),
            NormalOptions::default(),
        )?;
        let inward = normals
            .iter()
            .zip(members.iter().flat_map(|member| &member.1))
            .filter(|(found, true_one)| found.dot(wide(**true_one)) < -0.1);
        assert_eq!(inward.count(), 0);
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

/// Beside such an edge, the normals of its two faces are nearly parallel unless they face apart. One wrong step there turns a whole face.
#[apply(backends)]
fn the_faces_of_sharp_wedges_all_face_outward(
    stream: Stream,
    #[values(0.3, 0.6, 1.0)] slope: f32,
) -> Result<()> {
    let wedge = Solid::cuboid([0.0; 3], [1.0; 3]).moved(|at| at.with_y(at.y * at.x * slope));
    let (cx, random) = (&Context::new(stream).erase(), &mut Random(7));
    for _ in 0..10 {
        let (points, outward) = wedge.drawn(random, 8000);
        let (found, _) = normals_of(cx, &[&points], NormalOptions::default())?;
        let inward =
            found.iter().zip(outward).filter(|&(found, own)| found.dot(wide(own)) < 0.0).count();
        assert!(inward < points.len() / 20, "{inward}");
    }
    Ok(())
}

/// Where they touch, both show as one sheet, and a forest that goes through that turns one inside out.
#[apply(backends)]
fn balls_that_touch_both_face_outward(stream: Stream) -> Result<()> {
    let (cx, random) = (&Context::new(stream).erase(), &mut Random(3));
    let (balls, mut turned) =
        (Solid::ball([0.0; 3], 1.0, 4).and(Solid::ball([2.0, 0.0, 0.0], 1.0, 4)), 0);
    for len in [4000, 12_000].repeat(4) {
        let (points, outward) = balls.drawn(random, len);
        let (found, _) = normals_of(cx, &[&points], NormalOptions::default())?;
        let inward =
            found.iter().zip(outward).filter(|&(found, own)| found.dot(wide(own)) < 0.0).count();
        turned += usize::from(inward > points.len() / 30);
    }
    assert_eq!(turned, 0);
    Ok(())
}

/// From above, a roof has no walls. At its rim it is as near the ground as the two sides of a thin wall are.
#[apply(backends)]
fn low_roofs_face_up_as_the_ground_does(stream: Stream) -> Result<()> {
    let lattice =
        Vec::from_iter(oracle::cube([0; 3], [99, 99, 0]).map(|[x, y, _]| [x as f32, y as f32]));
    let scattered = Vec::from_iter(
        Random(2).points(10_000).into_iter().map(|at: [f32; 2]| at.map(|c| 100.0 * c)),
    );
    let mut towns = Vec::new();
    for places in [lattice, scattered] {
        let is_roof =
            |at: [f32; 2]| f32::from(at.iter().all(|c| (8.5..17.5).contains(&(c % 25.0))));
        let town = |height: f32| {
            Vec::from_iter(places.iter().map(|&[x, y]| [x, y, height * is_roof([x, y])]))
        };
        towns.extend([1.0, 2.0, 3.0, 3.5, 4.0, 4.5, 5.0, 6.0].map(town));
    }
    let members = Vec::from_iter(towns.iter().map(Vec::as_slice));
    let (normals, _) =
        normals_of(&Context::new(stream).erase(), &members, NormalOptions::default())?;
    assert_eq!(normals.iter().filter(|normal| normal.z < -0.9).count(), 0);
    Ok(())
}

#[apply(backends)]
fn valleys_and_hills_face_up(stream: Stream, #[values(-0.8, 0.8)] slope: f32) -> Result<()> {
    let ground = Vec::from_iter(
        Random(8).points(2000).into_iter().map(|[x, y, _]| [x, y, slope * (x - 0.5).abs()]),
    );
    let cx = Context::new(stream);
    let found = bvh::normals(&cx, &bvh::build(&cx, &cx.upload(&ground)?)?, Default::default())?
        .normals
        .to_vec()?;
    assert!(found.iter().all(|normal| normal[2] > 0.7));
    Ok(())
}

/// The cavity holds a ball of its own. Another lies in the hole of a ring, and one over the ground, which enclose nothing.
#[apply(backends)]
fn the_wall_of_a_cavity_faces_into_it(
    stream: Stream,
    #[values(10, 20, 40)] k: usize,
) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let ball = |x: f32, radius: f32, len, sign: f32| {
            let (points, normals) = drawn_from(Solid::ball([x, 0.0, 0.0], radius, 3), len);
            Vec::from_iter(
                points.into_iter().zip(normals).map(|(at, way)| (at, sign * Vec3::from(way))),
            )
        };
        let ring = Random(1).points(3000).into_iter().map(|turns: [f32; 2]| {
            let [around, across] =
                turns.map(|turn| glam::Vec2::from_angle(turn * std::f32::consts::TAU));
            let way = (around * across.x).extend(across.y);
            ((around.extend(0.0) + 0.3 * way).to_array(), way)
        });
        let ground = Random(2)
            .points(1000)
            .into_iter()
            .map(|[x, y]| ([4.0 * x - 2.0, 4.0 * y - 2.0, -1.0], Vec3::Z));
        let members = [
            [
                ball(0.0, 2.0, 4000, 1.0),
                ball(-0.5, 1.0, 1500, -1.0),
                ball(-0.5, 0.4, 300, 1.0),
                ball(1.2, 0.2, 200, -1.0),
            ]
            .concat(),
            ball(0.0, 1.0, 500, 1.0),
            ring.chain(ball(0.0, 0.3, 300, 1.0)).collect(),
            ground.chain(ball(0.0, 0.3, 300, 1.0)).collect(),
        ];
        let points = members.each_ref().map(|member| Vec::from_iter(member.iter().map(|it| it.0)));
        let (normals, _) = normals_of(
            cx,
            &points.each_ref().map(Vec::as_slice),
            NormalOptions::default().with_k(k),
        )?;
        let wrong = normals
            .iter()
            .zip(members.concat())
            .filter(|(found, own)| found.as_vec3().dot(own.1) < 0.0);
        assert_eq!(wrong.count(), 0);
        Ok(())
    })
}

#[apply(backends)]
fn nested_outlines_face_out_and_in_by_turns(stream: Stream) -> Result<()> {
    let radial = Vec::from_iter(
        (0..400u16).map(|i| glam::Vec2::from_angle(f32::from(i) * std::f32::consts::TAU / 400.0)),
    );
    let rings = || {
        [(4.0, 1.0), (3.0, -1.0), (2.0, 1.0), (1.0, -1.0)]
            .into_iter()
            .flat_map(|(radius, sign)| radial.iter().map(move |way| (radius * way, sign * way)))
    };
    let cx = &Context::new(stream);
    let tree = bvh::build(cx, &cx.upload(&Vec::from_iter(rings().map(|it| it.0.to_array())))?)?;
    let normals = bvh::normals(cx, &tree, Default::default())?.normals.to_vec()?;
    assert!(normals.into_iter().zip(rings()).all(|(found, own)| own.1.dot(found.into()) > 0.99));
    Ok(())
}
