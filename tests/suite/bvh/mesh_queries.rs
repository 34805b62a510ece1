//! Rays, closest points and winding numbers, against scans of every face in f64.

use std::f32::consts::TAU;

use cuscratch::AnyBuffer;
use cuscratch::bvh::{MeshBvh, RayOptions};

use crate::support::*;

const WINDING_TOLERANCE: f64 = 0.005;

/// `len` probes for each member, half in its box and half near its faces, with directions of any length.
pub(crate) fn assert_scans(
    cx: &AnyContext,
    tree: &MeshBvh<3, AnyBuffer>,
    members: &[Solid],
    len: usize,
    random: &mut Random,
) -> Result<()> {
    let boxes = Vec::from_iter(
        members
            .iter()
            .map(|it| if it.triangles.is_empty() { [Vec3::ZERO, Vec3::ONE] } else { it.bounds() }),
    );
    let probe = |row: usize| {
        let (member, [low, high]) = (&members[row / len], boxes[row / len]);
        let place = Vec3::from([0; 3].map(|_| 1.4 * random.unit() - 0.2));
        match row.is_multiple_of(2) || member.triangles.is_empty() {
            true => low + place * (high - low).max_element(),
            false => {
                member.face(random.bits() as usize % member.triangles.len())[0].as_vec3()
                    + 0.02 * (place - 0.5) * (high - low).length()
            }
        }
    };
    let points = Vec::from_iter((0..len * members.len()).map(probe).map(<[f32; 3]>::from));
    let ways = Vec::from_iter(points.iter().map(|_| {
        let length = random.pick(&[1e-6, 1.0, 1e9]);
        [0; 3].map(|_| length * random.normal())
    }));
    let (stored, along, offsets) =
        (cx.upload(&points)?, cx.upload(&ways)?, Offsets::uniform(members.len(), len)?);
    let (stored, options) = ((&stored, &offsets), RayOptions::default());

    let (hits, any) = (
        bvh::cast_rays(cx, tree, stored, &along, options)?,
        bvh::any_hits(cx, tree, stored, &along, options)?.to_vec()?,
    );
    let (t, hit_faces, hit_weights) =
        (hits.t.to_vec()?, hits.faces.to_vec()?, hits.barycentric.to_vec()?);
    let near = bvh::closest_points(cx, tree, stored)?;
    let (distances, faces, weights, spots) = (
        near.distances.to_vec()?,
        near.faces.to_vec()?,
        near.barycentric.to_vec()?,
        near.points.to_vec()?,
    );
    let (signed, windings) = (
        bvh::signed_distances(cx, tree, stored)?.distances.to_vec()?,
        bvh::winding_numbers(cx, tree, stored)?.to_vec()?,
    );
    // Enough for a GPU to sort them are asked, and some are checked.
    for row in (0..points.len()).step_by((len / 300) | 1) {
        let (member, [low, high], point, way) =
            (&members[row / len], boxes[row / len], wide(points[row]), wide(ways[row]));
        if member.triangles.is_empty() {
            assert_eq!(
                (t[row], hit_faces[row], any[row], distances[row], faces[row], windings[row]),
                (f32::INFINITY, -1, 0, f32::INFINITY, -1, 0.0)
            );
            continue;
        }
        let tolerance = 3e-6 * f64::from(low.abs().max(high.abs()).length());
        let on_face = |face: i64, weights: [f32; 3]| {
            (0..3).map(|i| member.face(face as usize)[i] * f64::from(weights[i])).sum::<DVec3>()
        };

        let ([earliest, latest], t) = (
            [1e-3, -1e-3].map(|margin| member.first_hit(point, way, margin) * way.length()),
            f64::from(t[row]),
        );
        assert!(
            (earliest - 30.0 * tolerance..=latest + 30.0 * tolerance).contains(&(t * way.length())),
            "row {row}: {t}"
        );
        assert_eq!([hit_faces[row] >= 0, any[row] == 1], [t.is_finite(); 2]);
        assert!(
            t.is_infinite()
                || on_face(hit_faces[row], hit_weights[row]).distance(point + t * way) < tolerance
        );

        let (distance, winding) = (member.distance(point), member.winding(point));
        assert!(
            (f64::from(distances[row]) - distance).abs() < tolerance,
            "row {row}: {} for {distance}",
            distances[row]
        );
        assert!(on_face(faces[row], weights[row]).distance(wide(spots[row])) < tolerance);
        assert!((point.distance(wide(spots[row])) - distance).abs() < tolerance);
        assert_eq!(signed[row].abs(), distances[row]);
        if distance > tolerance {
            assert!(
                (f64::from(windings[row]) - winding).abs() < WINDING_TOLERANCE,
                "row {row}: {} for {winding}",
                windings[row]
            );
            assert!(
                (signed[row] < 0.0) == (winding.abs() > 0.5) || (winding.abs() - 0.5).abs() < 0.05
            );
        }
    }
    Ok(())
}

fn soup(random: &mut Random, len: u32) -> Solid {
    let vertices = random
        .points::<3>(len as usize)
        .into_iter()
        .flat_map(|at| [0; 3].map(|_| at.map(|c| c + 0.1 * random.normal())));
    Solid {
        vertices: vertices.collect(),
        triangles: (0..len).map(|i| [3 * i, 3 * i + 1, 3 * i + 2]).collect(),
    }
}

#[apply(backends)]
fn a_ragged_batch_equals_scans_before_and_after_a_refit(
    stream: Stream,
    #[values(60, 2100)] len: usize,
) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let random = &mut Random(len as u64);
        let ball = Solid::ball([3.0, -2.0, 1.0], 1.5, 3);
        let overlapping = Solid::cuboid([0.0; 3], [2.0; 3]).and(Solid::cuboid([1.0; 3], [3.0; 3]));
        let mut members = vec![
            ball.clone(),
            Solid::default(),
            ball.clone().inside_out(),
            ball.opened(2.0),
            overlapping,
        ];
        members.extend([1, 2, 3, 5, 200].map(|len| soup(random, len)));
        let mut tree = Solids::upload(cx, &members)?.tree(cx)?;
        assert_scans(cx, &tree, &members, len, random)?;

        let bent = Vec::from_iter(
            members
                .into_iter()
                .map(|it| it.moved(|at| Vec3::new(at.z + at.y.sin(), 2.0 * at.x, at.y - 4.0))),
        );
        tree.refit(cx, Solids::upload(cx, &bent)?.vertices())?;
        assert_scans(cx, &tree, &bent, len, random)
    })
}

/// A GPU splits subtrees of up to 128 faces anew, by costs that these make equal or very uneven.
#[apply(backends)]
fn copies_rows_and_faces_of_all_sizes_equal_scans(stream: Stream) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let random = &mut Random(8);
        let face = soup(random, 1);
        let many = |len: u8, moved: &dyn Fn(Vec3, f32) -> Vec3| {
            (0..len).fold(Solid::default(), |all, nth| {
                all.and(face.clone().moved(|at| moved(at, nth.into())))
            })
        };
        let mut members = vec![
            many(100, &|at, _| at).and(many(100, &|at, _| at).inside_out()),
            many(128, &|at, nth| at + nth * Vec3::X),
            many(127, &|at, nth| at * 0.95f32.powf(nth)),
        ];
        members.extend([4, 128, 129, 257].map(|len| soup(random, len)));
        assert_scans(cx, &Solids::upload(cx, &members)?.tree(cx)?, &members, 100, random)
    })
}

#[apply(backends)]
fn slivers_and_points_have_their_distances(stream: Stream) -> Result<()> {
    let cx = &Context::new(stream).erase();
    let thin = [
        [[0.0; 3]; 3],
        [[0.0; 3], [1.0; 3], [1.0; 3]],
        [[0.0; 3], [0.5; 3], [2.0; 3]],
        [[0.0; 3], [1.0, 1e-7, 0.0], [2.0, 0.0, 0.0]],
    ];
    let orders = [[0, 1, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0], [1, 0, 2], [0, 2, 1]];
    let points =
        Vec::from_iter(Random(1).points::<3>(50).into_iter().map(|at| at.map(|c| 3.0 * c - 0.5)));
    for solid in thin
        .iter()
        .flat_map(|corners| orders.map(|order| Solid::from((corners.to_vec(), vec![order]))))
    {
        let found = bvh::signed_distances(
            cx,
            &Solids::upload(cx, std::slice::from_ref(&solid))?.tree(cx)?,
            &cx.upload(&points)?,
        )?;
        for (&point, found) in points.iter().zip(found.distances.to_vec()?) {
            assert!((f64::from(found) - solid.distance(wide(point))).abs() < 1e-5, "{solid:?}");
        }
    }
    Ok(())
}

#[apply(backends)]
fn a_tree_deeper_than_the_stack_loses_no_face(stream: Stream) -> Result<()> {
    let (cx, random) = (&Context::new(stream).erase(), &mut Random(1));
    // Large faces, so that a ray meets all of their boxes, whose centres close in on one point.
    let centres = (0..1500).map(|i| Vec3::from([0; 3].map(|_| random.normal())) * 0.97f32.powi(i));
    let vertices = centres.flat_map(|at| {
        [Vec3::ZERO, at + Vec3::new(1.0, 1.0, 1.0) * at.length(), at - Vec3::ONE * at.length()]
    });
    let mut solid = soup(&mut Random(2), 1500);
    solid.vertices = vertices.map(Into::into).collect();
    let (tree, points) = (
        Solids::upload(cx, std::slice::from_ref(&solid))?.tree(cx)?,
        soup(random, 30).moved(|at| (at - 0.5) * 1e-12).vertices,
    );
    let points = [points, soup(random, 30).moved(|at| 100.0 * at).vertices].concat();
    for (&point, found) in
        points.iter().zip(bvh::closest_points(cx, &tree, &cx.upload(&points)?)?.distances.to_vec()?)
    {
        assert!(
            (f64::from(found) - solid.distance(wide(point))).abs() <= 1e-5 * wide(point).length()
        );
    }

    // Each of these rays passes through the boxes of a face of every size. A GPU casts those that are alike in another way.
    let sizes = Vec::from_iter((0..180).map(|i| 1e8 * 0.75f32.powi(i)));
    let ladder = sizes.iter().flat_map(|&x| [[x, -x, -x], [x, 3.0 * x, -x], [x, -x, 3.0 * x]]);
    let ladder = Solid { vertices: ladder.collect(), ..soup(random, 180) };
    let tree = Solids::upload(cx, &[ladder])?.tree(cx)?;
    for spread in [0.01, 1.6] {
        let ways = Vec::from_iter((0..70).map(|_| [1.0, spread * (random.unit() - 0.5), 0.1]));
        for first in [179, 150, 100, 3] {
            let options = RayOptions::default().with_t_min(0.9 * sizes[first]);
            let hits = bvh::cast_rays(
                cx,
                &tree,
                &cx.upload(&[[0.0; 3]; 70])?,
                &cx.upload(&ways)?,
                options,
            )?;
            assert_eq!(hits.faces.to_vec()?, [first as i64; 70]);
        }
    }
    Ok(())
}

/// A GPU hands such queries to blocks.
#[apply(backends)]
fn the_centre_of_a_hollow_sphere_finds_its_nearest_face(stream: Stream) -> Result<()> {
    let (cx, ball) = (Context::new(stream), Solid::ball([0.0; 3], 1.0, 4));
    let tree = bvh::build_mesh(&cx, &cx.upload(&ball.vertices)?, &cx.upload(&ball.triangles)?)?;
    let queries = Vec::from_iter(
        Random(7)
            .points(40)
            .into_iter()
            .zip(0..)
            .map(|(at, row)| at.map(|c| c * 1e-3 * (row % 4 * row) as f32)),
    );
    let near = bvh::closest_points(&cx, &tree, &cx.upload(&queries)?)?;
    for ((query, distance), point) in
        queries.into_iter().zip(near.distances.to_vec()?).zip(near.points.to_vec()?)
    {
        assert!((f64::from(distance) - ball.distance(wide(query))).abs() < 1e-6);
        assert!((wide(point).distance(wide(query)) - f64::from(distance)).abs() < 1e-6);
    }
    Ok(())
}

/// The walls that stand on a polygon have its distances and its hits.
#[apply(backends)]
fn segments_are_as_walls_seen_from_above(stream: Stream) -> Result<()> {
    let (cx, random) = (&Context::new(stream).erase(), &mut Random(1));
    let star = Vec::from_iter((0..90).map(|i| {
        ((1.0 + random.unit()) * glam::Vec2::from_angle(TAU * i as f32 / 90.0)).to_array()
    }));
    let walls = Solid {
        vertices: star.iter().flat_map(|&[x, y]| [[x, y, -1e4], [x, y, 1e4]]).collect(),
        triangles: (0..90)
            .flat_map(|i| [[0, 2, 3], [0, 3, 1]].map(|face| face.map(|step| (2 * i + step) % 180)))
            .collect(),
    };
    let tree = bvh::build_mesh(
        cx,
        &cx.upload(&star)?,
        &cx.upload(&Vec::from_iter((0..90).map(|i| [i, (i + 1) % 90])))?,
    )?;
    let [points, ways] =
        [0; 2].map(|_| Vec::from_iter((0..300).map(|_| [random.normal(), random.normal()])));
    let stored = cx.upload(&points)?;
    let t = bvh::cast_rays(cx, &tree, &stored, &cx.upload(&ways)?, RayOptions::default())?
        .t
        .to_vec()?;
    let (signed, windings) = (
        bvh::signed_distances(cx, &tree, &stored)?.distances.to_vec()?,
        bvh::winding_numbers(cx, &tree, &stored)?.to_vec()?,
    );
    for row in 0..points.len() {
        let [point, way] = [points[row], ways[row]].map(|[x, y]| wide([x, y, 0.0]));
        let winding = walls.winding(point).round();
        assert!((f64::from(windings[row]) - winding).abs() < WINDING_TOLERANCE);
        assert!(
            (f64::from(signed[row]) - walls.distance(point) * (1.0 - 2.0 * winding)).abs() < 1e-5
        );
        assert!(
            (f64::from(t[row]).min(1e3) - walls.first_hit(point, way, 0.0).min(1e3)).abs() < 1e-4
        );
    }
    let corners = bvh::any_hits(
        cx,
        &tree,
        &cx.upload(&[[0.0; 2]; 90])?,
        &cx.upload(&star)?,
        RayOptions::default(),
    )?;
    assert_eq!(corners.to_vec()?, [1; 90]);
    Ok(())
}

#[apply(backends)]
fn bad_meshes_and_probes_are_named(stream: Stream) -> Result<()> {
    let (cx, cube, options) =
        (&Context::new(stream).erase(), Solid::cuboid([0.0; 3], [1.0; 3]), RayOptions::default());
    let spoiled = |spoil: fn(&mut Solid)| {
        let mut members = [cube.clone(), cube.clone()];
        spoil(&mut members[1]);
        Solids::upload(cx, &members).unwrap()
    };
    assert_fails(spoiled(|it| it.triangles[3][1] = 8).tree(cx), "row 15 has an index past");
    assert_fails(spoiled(|it| it.vertices.clear()).tree(cx), "row 12 has an index past");
    assert_fails(
        spoiled(|it| it.vertices[1][0] = f32::NAN).tree(cx),
        "row 9 of `vertices` is not finite",
    );
    assert_fails(spoiled(|it| it.vertices[2][0] = 1e20).tree(cx), "row 10 lies beyond");

    let (mut tree, pair) = (spoiled(|_| ()).tree(cx)?, Offsets::uniform(2, 1)?);
    let (good, bad) = (cx.upload(&[[0.5; 3]; 2])?, cx.upload(&[[0.5; 3], [f32::INFINITY; 3]])?);
    assert_fails(bvh::closest_points(cx, &tree, &good), "1 member");
    assert_fails(bvh::signed_distances(cx, &tree, (&bad, &pair)), "row 1 of `queries`");
    assert_fails(bvh::cast_rays(cx, &tree, (&good, &pair), &bad, options), "row 1 of `directions`");
    assert_fails(
        bvh::any_hits(cx, &tree, (&good, &pair), &good, options.with_t_min(2.0).with_t_max(1.0)),
        "t_min",
    );
    let (ones, faces) = (cx.upload(&[1.0; 2])?, cx.upload(&[0i64, 12])?);
    let contacts = bvh::Contacts::new(ones.view(), faces.view(), good.view());
    assert_fails(
        bvh::distances_backward(cx, &tree, (&good, &pair), contacts, &ones),
        "row 1 has 12",
    );

    assert_fails(tree.refit(cx, spoiled(|it| it.vertices[0][0] = f32::NAN).vertices()), "row 8");
    assert_fails(bvh::winding_numbers(cx, &tree, (&good, &pair)), "its last refit failed");
    tree.refit(cx, spoiled(|_| ()).vertices())?;
    assert_eq!(bvh::signed_distances(cx, &tree, (&good, &pair))?.distances.to_vec()?, [-0.5; 2]);
    let none = good.view().slice(..0)?;
    assert!(
        bvh::cast_rays(
            cx,
            &Solids::upload(cx, &[Solid::default()])?.tree(cx)?,
            none,
            none,
            options
        )?
        .t
        .is_empty()
    );
    Ok(())
}

#[apply(backends)]
fn lengths_to_a_huge_face_keep_their_digits(
    stream: Stream,
    #[values(0.0, 0.37)] slope: f32,
) -> Result<()> {
    let (cx, random) = (Context::new(stream), &mut Random(9));
    let corners =
        [[-1e6, -1e6], [1e6, -1e6], [0.0, 1e6]].map(|[x, y]| [x, y, slope * (x - y) + slope * 1e3]);
    let [a, b, c] = corners.map(|at| Vec3::from(at).as_dvec3());
    let normal = (b - a).cross(c - a).normalize();
    let height = |at: &[f32; 3]| normal.dot(Vec3::from(*at).as_dvec3() - a);
    let points = Vec::from_iter(random.points::<3>(200).into_iter().map(|at| {
        (Vec3::from(at).as_dvec3() + normal * (0.01 - height(&at))).as_vec3().to_array()
    }));
    let way = Vec3::new(1.0, 0.3, -0.5);
    let tree = bvh::build_mesh(&cx, &cx.upload(&corners)?, &cx.upload(&[[0, 1, 2]])?)?;
    let (queries, directions) = (cx.upload(&points)?, cx.upload(&[way.to_array(); 200])?);

    let closest = bvh::closest_points(&cx, &tree, &queries)?;
    let gradients =
        bvh::distances_backward(&cx, &tree, &queries, &closest, &cx.upload(&[1.0; 200])?)?;
    let times =
        bvh::cast_rays(&cx, &tree, &queries, &directions, RayOptions::default())?.t.to_vec()?;
    let (distances, feet, gradients) =
        (closest.distances.to_vec()?, closest.points.to_vec()?, gradients.queries.to_vec()?);
    for (row, point) in points.iter().enumerate() {
        let (height, wide) = (height(point), |at: [f32; 3]| Vec3::from(at).as_dvec3());
        assert!((f64::from(distances[row]) / height - 1.0).abs() < 1e-5, "{}", distances[row]);
        assert!(wide(feet[row]).distance(wide(*point) - normal * height) < 1e-4);
        assert!(wide(gradients[row]).distance(normal) < 1e-5);
        assert!((f64::from(times[row]) * -normal.dot(way.as_dvec3()) / height - 1.0).abs() < 1e-5);
    }
    Ok(())
}
