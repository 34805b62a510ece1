//! The sides of things that touch or overlap, where edges mislead and the sky must tell.

use glam::Quat;

use super::normals_facing::{assert_all_under, covered, floor, wrong_shares};
use crate::support::*;

fn ball(centre: [f32; 3], radius: f32) -> Solid {
    Solid::ball(centre, radius, 4)
}

/// Each scene is drawn at each density.
fn shares_in(cx: &AnyContext, scenes: &[Vec<Solid>], densities: &[f64]) -> Result<Vec<f64>> {
    let (random, mut members) = (&mut Random(9), Vec::new());
    for (scene, &density) in scenes.iter().flat_map(|it| densities.iter().map(move |at| (it, at))) {
        members.push(Vec::from_iter(scene.iter().map(|it| covered(it.clone(), random, density))));
    }
    wrong_shares(cx, &members)
}

/// The vessel is a sheet, which may take either side.
#[apply(backends)]
fn a_ball_in_a_bowl_or_a_tray_faces_outward(stream: Stream) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let vessels = [
            ball([0.0, 0.0, 1.0], 1.0).opened(1.0),
            Solid::cuboid([-0.6, -0.6, 0.0], [0.6, 0.6, 0.8]).split().split().opened(0.7),
        ];
        let scenes = vessels.map(|vessel| vec![vessel, ball([0.0, 0.0, 0.4], 0.4)]);
        let shares = shares_in(cx, &scenes, &[800.0, 1200.0, 2000.0])?;
        for pair in shares.chunks(2) {
            assert_all_under(&[pair[0].min(1.0 - pair[0]), pair[1]], 0.12);
        }
        Ok(())
    })
}

#[apply(backends)]
fn a_stack_and_its_floor_face_outward(stream: Stream) -> Result<()> {
    let snowman =
        [(0.4, 0.4), (1.1, 0.3), (1.6, 0.2)].map(|(z, radius)| ball([0.0, 0.0, z], radius));
    let lying = ball([0.0; 3], 1.0).moved(|at| at * Vec3::new(0.8, 0.3, 0.3) + 0.3 * Vec3::Z);
    let scenes = [[floor(1.0)].into_iter().chain(snowman).collect(), vec![floor(1.0), lying]];
    let shares =
        shares_in(&Context::new(stream).erase(), &scenes, &[600.0, 1000.0, 1500.0, 3000.0])?;
    assert_all_under(&shares, 0.2);
    Ok(())
}

/// They touch all along a circle, and the lower is in the shade.
#[apply(backends)]
fn rings_on_each_other_face_outward(stream: Stream) -> Result<()> {
    let random = &mut Random(21);
    let mut ring = |height: f32, len: usize| -> Cloud {
        let drawn = random.points(len).into_iter().filter_map(|[around, across, lot]: [f32; 3]| {
            let [around, across] =
                [around, across].map(|turn| glam::Vec2::from_angle(turn * std::f32::consts::TAU));
            let way = (around * across.x).extend(across.y);
            let at = (0.5 * around).extend(height) + 0.2 * way;
            (0.7 * lot < at.truncate().length()).then_some((at.to_array(), way.to_array()))
        });
        drawn.unzip()
    };
    let members = [2000, 3000, 5000, 7000]
        .repeat(3)
        .into_iter()
        .map(|len| vec![ring(0.0, len), ring(0.4, len)]);
    assert_all_under(&wrong_shares(&Context::new(stream).erase(), &Vec::from_iter(members))?, 0.2);
    Ok(())
}

/// It has a few hundred points, and no face with many. Its base is one sheet with the tray's.
#[apply(backends)]
fn a_small_box_in_a_tray_faces_outward(stream: Stream) -> Result<()> {
    let tray = Solid::cuboid([-0.6, -0.6, 0.0], [0.6, 0.6, 0.8]).split().split().opened(0.7);
    let (body, random) = (Solid::cuboid([-0.3, -0.15, 0.0], [0.3, 0.15, 0.3]), &mut Random(22));
    let members = [450.0, 500.0, 600.0, 700.0].repeat(3).into_iter().map(|density| {
        let (points, normals) = covered(body.clone(), random, density);
        let [base, rest] = [true, false].map(|is_base| {
            points
                .iter()
                .copied()
                .zip(normals.clone())
                .filter(|it| (it.1[2] < -0.5) == is_base)
                .unzip()
        });
        vec![covered(tray.clone(), random, density), base, rest]
    });
    let shares = wrong_shares(&Context::new(stream).erase(), &Vec::from_iter(members))?;
    assert_all_under(&Vec::from_iter(shares.into_iter().skip(2).step_by(3)), 0.15);
    Ok(())
}

/// The one in the middle sees almost no sky.
#[apply(backends)]
fn balls_in_a_pile_face_outward(stream: Stream) -> Result<()> {
    let pile = oracle::cube([0; 3], [2; 3]).map(|at| ball(at.map(|c| c as f32), 0.5));
    let shares = shares_in(&Context::new(stream).erase(), &[pile.collect()], &[600.0, 1000.0])?;
    assert_all_under(&shares, 0.2);
    Ok(())
}

#[apply(backends)]
fn a_body_on_a_floor_keeps_its_cavity(stream: Stream) -> Result<()> {
    let scene =
        vec![floor(1.0), ball([0.0, 0.0, 0.6], 0.6), ball([0.1, 0.0, 0.6], 0.25).inside_out()];
    let shares = shares_in(&Context::new(stream).erase(), &[scene], &[600.0, 2000.0])?;
    assert_all_under(&shares, 0.1);
    Ok(())
}

/// The ground with holes, and a box without a base on or under each.
fn town(random: &mut Random, boxes: &[[[f32; 3]; 2]], density: f64) -> Cloud {
    let is_within = |at: &[f32; 3], [low, high]: &[[f32; 3]; 2]| {
        at[2] == 0.0 && (0..2).all(|axis| (low[axis]..=high[axis]).contains(&at[axis]))
    };
    let solid_of = |&[low, high]: &[[f32; 3]; 2]| {
        if low[2] < 0.0 { Solid::cuboid(low, high).inside_out() } else { Solid::cuboid(low, high) }
    };
    let (points, normals) =
        covered(boxes.iter().map(solid_of).fold(floor(2.0), Solid::and), random, density);
    points
        .into_iter()
        .zip(normals)
        .filter(|(at, _)| !boxes.iter().any(|it| is_within(at, it)))
        .unzip()
}

/// Each has a side that is shut, and is no solid's inside.
#[apply(backends)]
fn a_well_and_an_alley_keep_the_side_of_their_ground(stream: Stream) -> Result<()> {
    let random = &mut Random(10);
    let well = town(random, &[[[-0.15, -0.15, -2.0], [0.15, 0.15, 0.0]]], 1000.0);
    // With y up, the low house sees the sky from within.
    let houses = [[[-0.6, 0.0, 0.0], [0.6, 1.6, 0.7]], [[-1.8, -1.5, 0.0], [1.8, -0.3, 2.5]]];
    let (points, normals) = town(random, &houses, 500.0);
    let tipped = |all: Vec<[f32; 3]>| {
        let turn = Quat::from_rotation_x(std::f32::consts::FRAC_PI_2);
        Vec::from_iter(all.into_iter().map(|it| (turn * Vec3::from(it)).to_array()))
    };
    let members = [vec![well], vec![(tipped(points), tipped(normals))]];
    assert_all_under(&wrong_shares(&Context::new(stream).erase(), &members)?, 0.005);
    Ok(())
}

/// Their shared face has both sides, and must pass neither on to a base, which sees no sky.
#[apply(backends)]
fn the_bases_of_boxes_that_share_a_face_face_down(stream: Stream) -> Result<()> {
    let random = &mut Random(11);
    let pair = |shift: f32| {
        let boxes = Solid::cuboid([0.0; 3], [1.0; 3])
            .and(Solid::cuboid([1.0, shift, 0.0], [2.0, 1.0 + shift, 1.0]));
        let (points, normals) = covered(boxes, random, 1000.0);
        let rows = Vec::from_iter(points.into_iter().zip(normals));
        [true, false]
            .map(|is_base| rows.iter().copied().filter(|it| (it.1[2] < -0.5) == is_base).unzip())
            .to_vec()
    };
    let members = Vec::from_iter([0.0, 0.2].repeat(6).into_iter().map(pair));
    assert_all_under(&wrong_shares(&Context::new(stream).erase(), &members)?, 0.15);
    Ok(())
}

#[apply(backends)]
fn a_ball_on_its_floor_faces_outward_whichever_way_is_up(stream: Stream) -> Result<()> {
    let scenes = [1.0, 1.6, 2.4, std::f32::consts::PI].map(|angle| {
        let pieces = [floor(1.0), ball([0.0, 0.0, 0.4], 0.4)];
        pieces.map(|it| it.moved(|at| Quat::from_rotation_x(angle) * at)).to_vec()
    });
    let shares = shares_in(&Context::new(stream).erase(), &scenes, &[1000.0, 2000.0])?;
    assert_all_under(&Vec::from_iter(shares.into_iter().skip(1).step_by(2)), 0.1);
    Ok(())
}

/// A depth camera rounds a wall to terraces, and its noise makes each overlap the next.
#[apply(backends)]
fn the_terraces_of_a_depth_frame_face_one_way(stream: Stream) -> Result<()> {
    let random = &mut Random(12);
    let members = [1.5, 2.0, 2.5].map(|step: f32| {
        let pixels = oracle::cube([0; 3], [149, 0, 79]).map(|[x, _, z]| {
            let terrace = (x as f32 / 15.0 + 0.15 * random.normal()).round();
            ([x as f32, step * terrace, z as f32], [0.0, 1.0, 0.0])
        });
        vec![pixels.unzip()]
    });
    let shares = wrong_shares(&Context::new(stream).erase(), &members)?;
    assert_all_under(&Vec::from_iter(shares.iter().map(|share| share.min(1.0 - share))), 0.12);
    Ok(())
}

/// Without a base, a house's walls are bare on both sides, and parallel.
#[apply(backends)]
fn the_walls_of_a_narrow_house_are_no_terraces(stream: Stream) -> Result<()> {
    let random = &mut Random(13);
    let house = |width: f32| vec![town(random, &[[[0.0, -0.7, 0.0], [width, 0.7, 0.5]]], 300.0)];
    let members = Vec::from_iter([0.3, 0.35, 0.4, 0.45].repeat(4).into_iter().map(house));
    assert_all_under(&wrong_shares(&Context::new(stream).erase(), &members)?, 0.015);
    Ok(())
}
