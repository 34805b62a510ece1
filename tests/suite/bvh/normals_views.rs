//! Clouds that one scanner took, whose normals must face it, and clouds that only look so.

use std::collections::BTreeMap;
use std::f32::consts::TAU;

use glam::{Affine3A, DVec2, Quat, Vec2};

use super::normals::normals_of;
use super::normals_facing::{assert_all_under, covered, floor, wrong_shares};
use crate::support::*;

/// What a scanner at the origin sees of a room with a ball, a pillar and a crate.
fn hit_along(way: Vec3) -> Vec3 {
    let to_box = |at: Vec3, half: Vec3| (at.abs() - half).max_element();
    let distance = |at: Vec3| {
        let room = -to_box(at - Vec3::new(0.5, 1.0, 0.3), Vec3::new(3.0, 3.5, 1.5));
        let ball = at.distance(Vec3::new(0.9, 1.9, -0.6)) - 0.4;
        let pillar = at.truncate().distance(Vec2::new(-0.2, 2.4)) - 0.15;
        room.min(ball).min(pillar).min(to_box(at - Vec3::new(1.8, 2.8, -0.8), Vec3::splat(0.4)))
    };
    (0..200).fold(Vec3::ZERO, |at, _| at + way.normalize() * distance(at))
}

/// In its camera's own frame. Depths are rounded to terraces, as a disparity gives them.
fn frame(random: &mut Random) -> Vec<Vec3> {
    let camera = Quat::from_rotation_z(-0.3) * Quat::from_rotation_x(-1.8);
    let pixel = |[u, v, _]: [i32; 3]| {
        let way = Vec3::new(u as f32 / 100.0, v as f32 / 100.0, 1.0);
        let depth = hit_along(camera * way).length() / way.length();
        way * 200.0 / (200.0 / depth + 0.2 * random.normal()).round()
    };
    oracle::cube([-60, -45, 0], [60, 45, 0]).map(pixel).collect()
}

fn sweep(turns: i32, elevations: impl Iterator<Item = i32>) -> Vec<Vec3> {
    let ring = |degrees: i32| {
        let up = Vec2::from_angle((degrees as f32).to_radians());
        (0..turns).map(move |turn| {
            (Vec2::from_angle(turn as f32 * TAU / turns as f32) * up.x).extend(up.y)
        })
    };
    elevations.flat_map(ring).map(hit_along).collect()
}

/// For each view, as it is and in `poses` random poses: the share of its normals that face away from the scanner.
fn shares_away(cx: &AnyContext, views: &[Vec<Vec3>], poses: usize) -> Result<Vec<f64>> {
    let random = &mut Random(14);
    let mut members = Vec::new();
    for (view, pose) in views.iter().flat_map(|view| (0..=poses).map(move |pose| (view, pose))) {
        let [turn, shift] = [(); 2].map(|()| Vec3::from([(); 3].map(|()| 3.0 * random.normal())));
        let pose = match pose {
            0 => Affine3A::IDENTITY,
            _ => Affine3A::from_rotation_translation(Quat::from_scaled_axis(turn), shift),
        };
        let points = Vec::from_iter(view.iter().map(|&at| pose.transform_point3(at).to_array()));
        members.push((points, pose.translation.as_dvec3()));
    }
    let points = Vec::from_iter(members.iter().map(|member| &member.0[..]));
    let mut normals = normals_of(cx, &points, Default::default())?.0.into_iter();
    let share = |(points, scanner): &(Vec<[f32; 3]>, DVec3)| {
        let away = points
            .iter()
            .zip(&mut normals)
            .filter(|(at, normal)| normal.dot((*scanner - wide(**at)).normalize_or_zero()) < -0.1);
        away.count() as f64 / points.len().max(1) as f64
    };
    Ok(members.iter().map(share).collect())
}

/// Pixels with no reading are left out of one, and at the camera in the other.
#[apply(backends)]
fn a_depth_frame_faces_its_camera_in_any_pose(stream: Stream) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let whole = frame(&mut Random(15));
        let near = Vec::from_iter(whole.iter().copied().filter(|at| at.z < 4.0));
        let zeros =
            Vec::from_iter(whole.iter().map(|&at| if at.x < 0.5 { at } else { Vec3::ZERO }));
        assert_all_under(&shares_away(cx, &[whole, vec![], near, zeros], 2)?, 0.002);
        Ok(())
    })
}

/// Its spacing hardly varies, and it lies as a floor would. The second is cut out by a mask.
#[apply(backends)]
fn a_table_from_straight_above_faces_the_camera_at_the_origin(stream: Stream) -> Result<()> {
    let random = &mut Random(23);
    let views = [(0.0, 99.0), (0.001, 40.0)].map(|(noise, radius)| {
        let pixels =
            oracle::cube([-60, -45, 0], [60, 45, 0]).map(|[u, v, _]| Vec2::new(u as f32, v as f32));
        let point = |pixel: Vec2| {
            let height = 0.01 * (100.0 - pixel.distance_squared(Vec2::splat(9.0))).max(0.0).sqrt();
            (pixel / 65.0).extend(1.0) * (1.0 - height + noise * random.normal())
        };
        pixels.filter(|pixel| pixel.length() < radius).map(point).collect()
    });
    assert_eq!(shares_away(&Context::new(stream).erase(), &views, 0)?, [0.0; 2]);
    Ok(())
}

#[apply(backends)]
fn some_of_a_frame_s_points_and_frames_from_near_each_other_face_the_camera(
    stream: Stream,
) -> Result<()> {
    let random = &mut Random(16);
    let some = frame(random).into_iter().filter(|_| random.normal() > 0.0).collect();
    let merged = [0.0, 0.013].map(|angle| {
        Vec::from_iter(
            frame(random).into_iter().map(|at| Quat::from_rotation_z(angle) * at + angle),
        )
    });
    let shares = shares_away(&Context::new(stream).erase(), &[some, merged.concat()], 1)?;
    assert_all_under(&shares, 0.03);
    Ok(())
}

#[apply(backends)]
fn a_frame_that_was_averaged_in_cells_faces_its_camera_at_the_origin(stream: Stream) -> Result<()> {
    let whole = frame(&mut Random(17));
    let views = [0.06, 0.1].map(|side: f32| {
        let mut cells = BTreeMap::<_, glam::Vec4>::new();
        for at in &whole {
            *cells.entry((at / side).floor().as_ivec3().to_array()).or_default() += at.extend(1.0);
        }
        cells.into_values().map(|sum| sum.truncate() / sum.w).collect()
    });
    assert_all_under(&shares_away(&Context::new(stream).erase(), &views, 0)?, 0.03);
    Ok(())
}

#[apply(backends)]
fn a_sweep_and_a_room_face_their_scanner(stream: Stream) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let views = [sweep(300, -25..10), sweep(180, (-50..90).step_by(2))];
        assert_all_under(&shares_away(cx, &views, 1)?, 0.03);
        Ok(())
    })
}

#[apply(backends)]
fn a_flat_scan_faces_its_scanner_at_any_scale_and_place(
    stream: Stream,
    #[values((1e-12, 0.0), (1.0, 5e6), (1e25, 0.0))] frame: (f64, f64),
) -> Result<()> {
    let ways = (0..720u16).map(|i| Vec2::from_angle(f32::from(i) * TAU / 1000.0));
    let hits = Vec::from_iter(ways.map(|way| hit_along(way.extend(-1e-6)).truncate().as_dvec2()));
    let points = Vec::from_iter(hits.iter().map(|at| (at * frame.0 + frame.1).to_array()));
    let cx = &Context::new(stream);
    let options = bvh::NormalOptions::default().with_k(6);
    let found =
        bvh::normals(cx, &bvh::build(cx, &cx.upload(&points)?)?, options)?.normals.to_vec()?;
    let facing =
        |(normal, at): (&[f32; 2], &DVec2)| -Vec2::from(*normal).as_dvec2().dot(at.normalize());
    assert!(found.iter().zip(&hits).map(facing).filter(|&cosine| cosine < -0.1).count() < 8);
    Ok(())
}

/// Their points lie at even angles around their centres, as a scanner's would. Strays and a floor give them shadows too.
#[apply(backends)]
fn bodies_that_are_drawn_from_their_centre_face_outward(stream: Stream) -> Result<()> {
    let (random, mut members) = (&mut Random(18), Vec::new());
    let radii: [fn(Vec3) -> f32; 3] = [
        |way| 1.0 + 0.7 * way.z,
        |way| 1.0 + 0.3 * (5.0 * way.x).sin() * (4.0 * way.y).sin(),
        |way| (way * Vec3::new(1.0, 2.0, 3.0)).length().recip(),
    ];
    for radius in radii {
        let ways = (0..4000u16).map(f32::from).map(|i| {
            let z = (i + 0.5) / 2000.0 - 1.0;
            (Vec2::from_angle(2.39996 * i) * (1.0 - z * z).sqrt()).extend(z)
        });
        let body: Cloud = ways.map(|way| ((way * radius(way)).to_array(), way.to_array())).unzip();
        let strays = random
            .points(100)
            .into_iter()
            .map(|at: [f32; 3]| (at.map(|c| 2.0 * c - 1.0), [0.0; 3]));
        let ground = covered(floor(1.0).moved(|at| at - 1.4 * Vec3::Z), random, 100.0);
        let top = body.0.iter().copied().zip(body.1.clone()).filter(|it| it.0[2] > 0.0).unzip();
        members.extend([
            vec![body.clone(), strays.unzip()],
            vec![body.clone(), ground],
            vec![body],
            vec![top],
        ]);
    }
    assert_all_under(&wrong_shares(&Context::new(stream).erase(), &members)?, 0.02);
    Ok(())
}

/// No camera sees its underside, and most see its sides. That is how a bowl looks from below.
#[apply(backends)]
fn a_ball_that_is_scanned_from_all_around_faces_outward(stream: Stream) -> Result<()> {
    let merged = |views: u8, eye: Vec3| {
        let view = move |turn: u8| {
            let pose = Quat::from_rotation_z(f32::from(turn) * TAU / f32::from(views))
                * Quat::from_rotation_arc(Vec3::NEG_Z, eye.normalize());
            oracle::cube([-30, -30, 0], [30, 30, 0]).filter_map(move |[u, v, _]| {
                let way = Vec3::new(u as f32 + 0.3, v as f32 + 0.1, 95.0).normalize();
                let middle = way.z * eye.length();
                let at = way * (middle - (middle * middle - eye.length_squared() + 0.25).sqrt());
                let outward = pose * (at - eye.length() * Vec3::Z);
                outward
                    .is_finite()
                    .then(|| ((outward + 0.5 * Vec3::Z).to_array(), outward.to_array()))
            })
        };
        vec![(0..views).flat_map(view).unzip()]
    };
    let members = [
        merged(8, Vec3::new(1.3, 0.0, 0.9)),
        merged(12, Vec3::new(2.0, 0.0, 1.5)),
        merged(8, Vec3::new(2.0, 0.0, 0.9)),
    ];
    assert_all_under(&wrong_shares(&Context::new(stream).erase(), &members)?, 0.001);
    Ok(())
}

/// Their points are at even angles from the dome's pole, and from the funnel's tip at the origin.
#[apply(backends)]
fn a_dome_and_a_funnel_of_rings_face_outward(stream: Stream) -> Result<()> {
    let turned = |outline: fn(f32) -> [Vec3; 2]| {
        let rows = oracle::cube([0, 1, 0], [399, 40, 0]).map(|[turn, ring, _]| {
            let turn = Quat::from_rotation_z(turn as f32 * TAU / 400.0);
            let [at, outward] =
                outline((ring as f32 - 0.8) / 40.0).map(|way| (turn * way).to_array());
            (at, outward)
        });
        vec![rows.unzip()]
    };
    let dome = turned(|along| [Quat::from_rotation_x(along * TAU / 4.0) * Vec3::Z; 2]);
    let funnel =
        turned(|along| [(0.2 + 0.4 * along) * Vec3::new(1.0, 0.0, 2.0), Vec3::new(2.0, 0.0, -1.0)]);
    assert_all_under(&wrong_shares(&Context::new(stream).erase(), &[dome, funnel])?, 0.001);
    Ok(())
}

/// From its centre, all its points and those around it are at about even angles.
#[apply(backends)]
fn a_dense_ball_in_a_sparse_tray_faces_outward(stream: Stream) -> Result<()> {
    let random = &mut Random(20);
    let members = [2000, 4000, 6000].map(|len| {
        let tray = Solid::cuboid([-2.0, -2.0, -0.5], [2.0, 2.0, 2.5]).split().split().opened(2.4);
        vec![tray.drawn(random, 3200), Solid::ball([0.0, 0.0, 0.3], 0.3, 4).drawn(random, len)]
    });
    let shares = wrong_shares(&Context::new(stream).erase(), &members)?;
    assert_all_under(&Vec::from_iter(shares.into_iter().skip(1).step_by(2)), 0.001);
    Ok(())
}

/// It lies where a camera's frame would. Some of it is densest in its middle, as the ground under a scanner is.
#[apply(backends)]
fn terrain_over_the_origin_faces_up(stream: Stream) -> Result<()> {
    let random = &mut Random(19);
    let lattice = oracle::cube([-30, -30, 0], [30, 30, 0])
        .map(|[x, y, _]| Vec2::new(x as f32, y as f32) / 30.0);
    let scattered =
        random.points(3000).into_iter().map(|at: [f32; 2]| 2.0 * Vec2::from(at) - 1.0).collect();
    let central = (0..3000).map(|_| Vec2::new(random.normal(), random.normal()) / 2.0).collect();
    let places: [Vec<Vec2>; 3] = [lattice.collect(), scattered, central];
    let reliefs: [fn(Vec2) -> f32; 4] = [
        |_| 0.0,
        |at| 0.15 * (4.0 * at.x).sin() * (3.0 * at.y).cos(),
        |at| 0.6 * (-4.0 * at.length_squared()).exp(),
        |at| -0.5 * f32::from(at.abs().max_element() < 0.4),
    ];
    let mut members = Vec::new();
    for (places, relief) in places.iter().flat_map(|it| reliefs.map(|relief| (it, relief))) {
        members.extend([1.5, 4.0].map(|z| {
            vec![
                places
                    .iter()
                    .map(|&at| (at.extend(z + relief(at)).to_array(), [0.0, 0.0, 1.0]))
                    .unzip(),
            ]
        }));
    }
    assert_all_under(&wrong_shares(&Context::new(stream).erase(), &members)?, 0.01);
    Ok(())
}
