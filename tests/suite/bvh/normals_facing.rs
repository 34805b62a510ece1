//! The sides that normals take by default, against those of the solids that the points were drawn from.

use cuscratch::bvh::NormalOptions;

use super::normals::{drawn_from, normals_of};
use crate::support::*;

/// For each member, the share of each of its pieces that faces the wrong way.
pub(super) fn wrong_shares(cx: &AnyContext, members: &[Vec<Cloud>]) -> Result<Vec<f64>> {
    let points = Vec::from_iter(
        members.iter().map(|pieces| Vec::from_iter(pieces.iter().flat_map(|it| it.0.clone()))),
    );
    let points = Vec::from_iter(points.iter().map(Vec::as_slice));
    let mut found = normals_of(cx, &points, NormalOptions::default())?.0.into_iter();
    let share_of = |(_, outward): &Cloud| {
        let wrong =
            outward.iter().zip(&mut found).filter(|(own, found)| found.dot(wide(**own)) < 0.0);
        wrong.count() as f64 / outward.len() as f64
    };
    Ok(members.iter().flatten().map(share_of).collect())
}

#[track_caller]
pub(super) fn assert_all_under(shares: &[f64], most: f64) {
    assert!(shares.iter().all(|&share| share < most), "{shares:.2?}");
}

/// With so many points on each unit of area.
pub(super) fn covered(solid: Solid, random: &mut Random, density: f64) -> Cloud {
    solid.drawn(random, (solid.area() * density) as usize)
}

pub(super) fn floor(half: f32) -> Solid {
    Solid::cuboid([-half, -half, 0.0], [half, half, 1.0]).opened(0.5).inside_out()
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

#[apply(backends)]
fn thin_legs_face_outward(stream: Stream) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let random = &mut Random(4);
        let members = [1500, 2500, 4000].repeat(3).into_iter().map(|len| creature(random, len));
        assert_all_under(&wrong_shares(cx, &Vec::from_iter(members))?, 0.2);
        Ok(())
    })
}

/// It has too few sure edges to be an object of its own.
#[apply(backends)]
fn a_small_ball_that_touches_others_faces_outward(stream: Stream) -> Result<()> {
    let random = &mut Random(5);
    let balls = [([0.0; 3], 0.5), ([1.0, 0.0, 0.0], 0.5), ([0.0, 0.7, 0.0], 0.2)];
    let mut member = || {
        balls
            .map(|(centre, radius)| covered(Solid::ball(centre, radius, 3), random, 600.0))
            .to_vec()
    };
    let members = [(); 8].map(|()| member());
    assert_all_under(&wrong_shares(&Context::new(stream).erase(), &members)?, 0.2);
    Ok(())
}

#[apply(backends)]
fn what_stands_on_a_floor_faces_outward(stream: Stream) -> Result<()> {
    let (random, mut members) = (&mut Random(6), Vec::new());
    for density in [600.0, 1000.0].repeat(3) {
        let things = [Solid::ball([0.0, 0.0, 0.2], 0.2, 3), Solid::ball([0.0, 0.0, 0.4], 0.4, 3)];
        members.extend(
            things.map(|thing| [floor(1.0), thing].map(|it| covered(it, random, density)).to_vec()),
        );
    }
    assert_all_under(&wrong_shares(&Context::new(stream).erase(), &members)?, 0.2);
    Ok(())
}

/// Its two walls have many points, and little say.
#[apply(backends)]
fn a_vase_does_not_turn_its_floor_down(stream: Stream) -> Result<()> {
    let wall = |radius: f32| Solid::ball([0.0, 0.0, 0.5], radius, 4).opened(0.5 + 0.9 * radius);
    let pieces = [floor(0.75), wall(0.5), wall(0.472).inside_out()];
    let member = pieces.map(|piece| covered(piece, &mut Random(7), 8000.0)).to_vec();
    assert_all_under(&wrong_shares(&Context::new(stream).erase(), &[member])?, 0.1);
    Ok(())
}

/// The normals of a duct, or of a pleated sheet, cancel as those of a closed surface do.
#[apply(backends)]
fn what_only_seems_closed_is_left_as_it_is(stream: Stream) -> Result<()> {
    let (cx, random) = (&Context::new(stream).erase(), &mut Random(8));
    let walls = random.points(6000).into_iter().map(|[turn, z]: [f32; 2]| {
        let way = glam::Vec2::from_angle(turn * std::f32::consts::TAU).extend(0.0);
        ((0.4 * way).with_z(4.0 * z - 2.0).to_array(), way.to_array())
    });
    let duct = vec![walls.unzip(), covered(Solid::ball([0.0; 3], 0.2, 3), random, 600.0)];
    assert_eq!(wrong_shares(cx, &[duct])?, [0.0; 2]);

    // Each pleat is a straight piece and a half turn.
    let pleats = random.points(20_000).into_iter().map(|[along, z]: [f32; 2]| {
        let (pleat, rest) = ((12.0 * along).floor(), 12.0 * along % 1.0 * 1.25 - 1.0);
        let (sin, cos) = (rest.max(0.0) * 4.0 * std::f32::consts::PI).sin_cos();
        let way = 1.0 - 2.0 * (pleat % 2.0);
        let place = [0.08 * (2.0 * pleat - cos), way * (0.5 + rest.min(0.0) + 0.08 * sin), z];
        (place.map(|c| c + 0.005 * random.normal()), [-way * cos, sin, 0.0])
    });
    let share = wrong_shares(cx, &[vec![pleats.unzip()]])?[0];
    assert!(share.min(1.0 - share) < 0.001, "{share}");
    Ok(())
}

#[apply(backends)]
fn outlines_that_touch_face_outward_at_any_scale_and_place(
    stream: Stream,
    #[values((1e-12, 0.0), (1.0, 0.0), (0.01, 5e6), (1e25, 0.0))] frame: (f64, f64),
) -> Result<()> {
    let circle = |x: f64, radius: f64, len: u32| {
        let way =
            move |i| glam::DVec2::from_angle(f64::from(i) * std::f64::consts::TAU / f64::from(len));
        (0..len)
            .map(way)
            .map(move |way| ((radius * way + glam::dvec2(x, 0.0)) * frame.0 + frame.1, way))
    };
    let (points, outward): (Vec<_>, Vec<_>) =
        circle(0.0, 1.0, 300).chain(circle(1.3, 0.3, 90)).unzip();
    let cx = &Context::new(stream);
    let tree = bvh::build(cx, &cx.upload(&Vec::from_iter(points.iter().map(|at| at.to_array())))?)?;
    let found = bvh::normals(cx, &tree, NormalOptions::default().with_k(8))?.normals.to_vec()?;
    let wrong = found
        .into_iter()
        .zip(outward)
        .filter(|(found, own)| own.as_vec2().dot((*found).into()) < 0.0)
        .count();
    // Up to 19 points of each have neighbours on the other.
    assert!(wrong < 30, "{wrong}");
    Ok(())
}
