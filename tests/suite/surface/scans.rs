//! Bands from oriented points.

use cuscratch::surface::{self, ScanOptions};

use crate::support::*;

fn meshes_of(cx: &AnyContext, members: &[Cloud], options: ScanOptions) -> Result<Vec<Solid>> {
    let points = cx.upload(&Vec::from_iter(members.iter().flat_map(|member| member.0.clone())))?;
    let normals = cx.upload(&Vec::from_iter(members.iter().flat_map(|member| member.1.clone())))?;
    let offsets = Offsets::from_counts(members.iter().map(|member| member.0.len()))?;
    let band = surface::band_from_points(cx, (&points, &offsets), &normals, options)?;
    Ok(Solid::marched(cx, &band.grids, &band.distances)?)
}

/// It is one closed part, with so many handles and that volume.
#[track_caller]
pub(crate) fn assert_encloses(mesh: &Solid, genus: i64, volume: f64) {
    let ratio = mesh.closed_volume() / volume;
    assert_eq!(
        (mesh.parts(), mesh.vertices.len() as i64 - mesh.triangles.len() as i64 / 2),
        (1, 2 - 2 * genus)
    );
    assert!((ratio - 1.0).abs() < 0.02, "{ratio}");
}

#[apply(backends)]
fn closed_objects_of_any_scale_give_closed_meshes(stream: Stream) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let solids =
            [Solid::ball([0.0; 3], 1e-3, 4), Solid::cuboid([-40.0; 3], [10.0, 20.0, 30.0])];
        let [ball, brick] = solids.each_ref().map(|solid| solid.drawn(&mut Random(1), 4000));
        let meshes =
            meshes_of(cx, &[ball.clone(), Cloud::default(), brick], ScanOptions::default())?;
        assert_encloses(&meshes[0], 0, solids[0].closed_volume());
        assert_encloses(&meshes[2], 0, solids[1].closed_volume());
        assert!(meshes[1].triangles.is_empty());
        assert_same(
            &meshes_of(cx, &[ball], ScanOptions::default())?[0].vertices,
            &meshes[0].vertices,
        );
        Ok(())
    })
}

#[apply(backends)]
fn any_voxel_size_closes_a_ball(
    stream: Stream,
    #[values(0.03, 0.15)] voxel_size: f64,
) -> Result<()> {
    let ball = Solid::ball([0.0; 3], 1.0, 4);
    let cloud = ball.drawn(&mut Random(2), 2500);
    assert_encloses(
        &meshes_of(
            &Context::new(stream).erase(),
            &[cloud],
            ScanOptions::default().with_voxel_size(voxel_size),
        )?[0],
        0,
        ball.closed_volume(),
    );
    Ok(())
}

#[apply(backends)]
fn an_open_scan_ends_with_its_points(stream: Stream) -> Result<()> {
    // A floor on the voxels' centres, with a wide hole in it, and strays above.
    let is_kept = |at: &[f32; 3]| Vec3::from(*at).distance(Vec3::new(30.0, 30.0, 0.0)) > 15.0;
    let floor = Vec::from_iter(
        oracle::cube([0; 3], [60, 60, 0]).map(|at| at.map(|c| c as f32)).filter(is_kept),
    );
    let points = [&floor[..], &[[9.0, 9.0, 40.0], [9.5, 9.0, 40.0], [1e4, 0.0, 0.0]]].concat();
    let normals = vec![[0.0, 0.0, 2.0]; points.len()];
    let mesh =
        meshes_of(&Context::new(stream).erase(), &[(points, normals)], ScanOptions::default())?
            .remove(0);
    let gap = |at: &[f32; 3]| {
        floor.iter().map(|point| squared_distance(*at, *point)).fold(f32::MAX, f32::min).sqrt()
    };
    // Its spacing is 2, and the surface may run on for 0.75 spacings and a voxel.
    assert!(mesh.vertices.iter().all(|at| at[2].abs() < 0.01 && gap(at) < 2.7));
    assert!(
        mesh.parts() == 1 && (1.0..1.25).contains(&(mesh.area() / floor.len() as f64)),
        "{}",
        mesh.area()
    );
    Ok(())
}

#[apply(backends)]
fn what_has_no_surface_is_refused_or_empty(stream: Stream) -> Result<()> {
    let (cx, options, up) =
        (&Context::new(stream).erase(), ScanOptions::default(), [0.0, 0.0, 1.0]);
    let fails = |cloud: Cloud, options, message: &str| {
        assert!(
            meshes_of(cx, &[cloud], options).unwrap_err().to_string().contains(message),
            "{message}"
        )
    };
    let (points, normals) = Solid::ball([0.0; 3], 1.0, 2).drawn(&mut Random(3), 100);
    fails((vec![[1.0; 3]; 50], vec![up; 50]), options, "too few places");
    fails((points[..3].to_vec(), vec![up; 3]), options, "too few");
    fails((points.clone(), normals.clone()), options.with_voxel_size(1e-7), "far too small");
    fails((points.clone(), [&normals[1..], &[[f32::NAN; 3]]].concat()), options, "row 99");
    fails((points.clone(), normals[1..].to_vec()), options, "normals");
    fails(
        (points.iter().map(|at| at.map(|c| c + 2e5)).collect(), normals.clone()),
        options,
        "give them as f64",
    );
    fails((Random(3).points(500), vec![up; 500]), options, "show no surface");
    assert!(meshes_of(cx, &[(points, vec![[0.0; 3]; 100])], options)?[0].triangles.is_empty());
    Ok(())
}

#[apply(backends)]
fn a_fine_scan_far_away_is_closed_and_its_strays_give_nothing(stream: Stream) -> Result<()> {
    let (cx, ball) = (Context::new(stream), Solid::ball([0.0; 3], 1.0, 4));
    let (mut points, mut normals) = ball.drawn(&mut Random(4), 4000);
    points.extend([[1.4, 0.0, 0.0], [0.0, -0.6, 0.0], [0.9, 0.9, 0.9]]);
    normals.extend([[0.0, 0.0, 1.0]; 3]);
    let far =
        Vec::from_iter(points.iter().map(|at| at.map(|c| 5_400_000.0 + f64::from(c) / 100.0)));
    let band = surface::band_from_points(
        &cx,
        &cx.upload(&far)?,
        &cx.upload(&normals)?,
        ScanOptions::default(),
    )?;
    let mesh: surface::Isosurface<[f64; 3]> =
        surface::marching_cubes(&cx, &band.grids, &band.distances, Default::default())?;
    let vertices = mesh
        .vertices
        .to_vec()?
        .into_iter()
        .map(|at| at.map(|c| ((c - 5_400_000.0) * 100.0) as f32));
    assert_encloses(
        &Solid { vertices: vertices.collect(), triangles: mesh.triangles.to_vec()? },
        0,
        ball.closed_volume(),
    );
    Ok(())
}

#[apply(backends)]
fn a_sparse_part_gives_its_surface_and_a_haze_of_strays_none(
    stream: Stream,
    #[values(0.5, 1.0, 3.0)] radius: f32,
) -> Result<()> {
    // The second ball has a fiftieth of the points, which lie 3.5 to 21 times as far apart.
    let (random, balls) =
        (&mut Random(5), [Solid::ball([0.0; 3], 1.0, 4), Solid::ball([6.0, 0.0, 0.0], radius, 4)]);
    let ((mut points, mut normals), sparse) =
        (balls[0].drawn(random, 20_000), balls[1].drawn(random, 400));
    points.extend(sparse.0);
    normals.extend(sparse.1);
    points.extend(random.points::<3>(300).iter().map(|at| at.map(|c| 10.0 * c + 9.0)));
    normals.extend([[0.0, 0.0, 1.0]; 300]);
    let mesh =
        meshes_of(&Context::new(stream).erase(), &[(points, normals)], ScanOptions::default())?
            .remove(0);
    let volume: f64 = balls.iter().map(Solid::closed_volume).sum();
    assert_eq!(mesh.parts(), 2);
    assert!((mesh.closed_volume() / volume - 1.0).abs() < 0.02);
    Ok(())
}

#[apply(backends)]
fn a_floor_that_thins_with_range_is_whole(stream: Stream) -> Result<()> {
    // The distance between rings, and along each, is 5% of their radius.
    let rings = (0..29).map(|ring| 1.05f32.powi(ring));
    let on_ring = |radius: f32| {
        (0..125u8).map(move |step| {
            let (sin, cos) = (f32::from(step) * std::f32::consts::TAU / 125.0).sin_cos();
            [radius * cos, radius * sin, 0.3]
        })
    };
    let centre = oracle::cube([-100, -100, 0], [100, 100, 0])
        .map(|[x, y, _]| [x as f32 / 100.0, y as f32 / 100.0, 0.3]);
    let points = Vec::from_iter(rings.flat_map(on_ring).chain(centre));
    let normals = vec![[0.0, 0.0, 1.0]; points.len()];
    let mesh =
        meshes_of(&Context::new(stream).erase(), &[(points, normals)], ScanOptions::default())?
            .remove(0);
    let share = mesh.area() / (16.0 * std::f64::consts::PI);
    assert!(mesh.parts() == 1 && (0.97..1.1).contains(&share), "{} parts, {share}", mesh.parts());
    Ok(())
}

#[apply(backends)]
fn a_ball_comes_through_many_strays(
    stream: Stream,
    #[values(400, 1500)] strays: usize,
) -> Result<()> {
    let (random, ball) = (&mut Random(6), Solid::ball([0.0; 3], 1.0, 4));
    let (mut points, mut normals) = ball.drawn(random, 8000);
    points.extend(random.points::<3>(strays).iter().map(|at| at.map(|c| 6.0 * c - 3.0)));
    normals.extend_from_within(..strays);
    let mesh =
        meshes_of(&Context::new(stream).erase(), &[(points, normals)], ScanOptions::default())?
            .remove(0);
    assert!((mesh.area() / ball.area() - 1.0).abs() < 0.005, "{}", mesh.area());
    assert!(strays > 400 || mesh.parts() == 1);
    Ok(())
}

/// With the normals that a user would have.
fn fitted(cx: &AnyContext, points: Vec<[f32; 3]>) -> Result<Cloud> {
    let normals = bvh::normals(cx, &bvh::build(cx, &cx.upload(&points)?)?, Default::default())?
        .normals
        .to_vec()?;
    Ok((points, normals))
}

/// The points lie 0.046 apart, and a little more noise is refused.
#[apply(backends)]
fn noise_gives_no_bubbles_and_leaves_other_members_alone(stream: Stream) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let (random, ball) = (&mut Random(7), Solid::ball([0.0; 3], 1.0, 4));
        let clouds = [0.0, 0.015, 0.025, 0.035].map(|noise| {
            let points = ball.drawn(random, 6000).0;
            fitted(cx, points.iter().map(|at| at.map(|c| c + noise * random.normal())).collect())
        });
        let clouds = clouds.into_iter().collect::<Result<Vec<_>>>()?;
        let meshes = meshes_of(cx, &clouds, ScanOptions::default())?;
        meshes.iter().for_each(|mesh| assert_encloses(mesh, 0, ball.closed_volume()));
        assert_same(
            &meshes_of(cx, &clouds[..1], ScanOptions::default())?[0].vertices,
            &meshes[0].vertices,
        );
        Ok(())
    })
}

/// Toward its edge, the points of a wedge's two faces are one sheet. The open member beside it must get no rear side.
#[apply(backends)]
fn a_knife_s_edge_is_closed(stream: Stream, #[values(0.2, 0.3, 0.6)] slope: f32) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let wedge = Solid::cuboid([0.0; 3], [1.0; 3]).moved(|at| at.with_y(at.y * at.x * slope));
        let random = &mut Random(10);
        let mut bowl = Solid::ball([0.0; 3], 1.0, 3).drawn(random, 600).0;
        bowl.retain(|at| at[2] < 0.0);
        let clouds = [
            fitted(cx, bowl)?,
            fitted(cx, wedge.drawn(random, 6000).0)?,
            fitted(cx, wedge.drawn(random, 6000).0)?,
        ];
        let meshes = meshes_of(cx, &clouds, ScanOptions::default())?;
        assert!(meshes[0].vertices.iter().all(|&at| (wide(at).length() - 1.0).abs() < 0.1));
        for mesh in &meshes[1..] {
            let share = mesh.closed_volume() / f64::from(slope / 2.0);
            assert!(
                (share - 1.0).abs() < 0.06 && mesh.parts() == 1,
                "{share}, {} parts",
                mesh.parts()
            );
            // The edge is rounded, by up to two voxels.
            assert!(
                mesh.vertices.iter().any(|at| at[0] < 0.03)
                    && mesh.vertices.iter().all(|at| at[0] > -0.06)
            );
        }
        Ok(())
    })
}

#[apply(backends)]
fn a_creature_with_thin_legs_is_closed_and_has_no_specks(stream: Stream) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let random = &mut Random(13);
        let clouds = [1000, 2000, 4000].repeat(3).into_iter().map(|len| {
            fitted(cx, creature(random, len).into_iter().flat_map(|piece| piece.0).collect())
        });
        for mesh in meshes_of(cx, &clouds.collect::<Result<Vec<_>>>()?, ScanOptions::default())? {
            // The body has 0.536, and the legs add 0.03.
            let found = (mesh.closed_volume(), mesh.parts(), mesh.bounds()[0].z);
            assert!(
                (found.0 / 0.566 - 1.0).abs() < 0.08 && found.1 == 1 && found.2 < -1.0,
                "{found:?}"
            );
        }
        Ok(())
    })
}

#[apply(backends)]
fn a_pebble_of_one_voxel_is_no_speck(stream: Stream) -> Result<()> {
    let balls = Solid::ball([0.0; 3], 1.0, 4).and(Solid::ball([2.0, 0.0, 0.0], 0.3, 4));
    let options = ScanOptions::default().with_voxel_size(0.4);
    let meshes =
        meshes_of(&Context::new(stream).erase(), &[balls.drawn(&mut Random(14), 8000)], options)?;
    assert_eq!(meshes[0].parts(), 2);
    Ok(())
}

#[apply(backends)]
fn a_floor_under_a_closed_object_gets_no_underside(
    stream: Stream,
    #[values(0.0, 0.015)] noise: f32,
) -> Result<()> {
    let (random, ball) = (&mut Random(12), Solid::ball([0.0, 0.0, 0.42], 0.4, 3));
    let (mut points, mut normals) = ball.drawn(random, 1200);
    points
        .extend(random.points(1500).into_iter().map(|[x, y]| [1.6 * x - 0.8, 1.6 * y - 0.8, 0.0]));
    normals.resize(points.len(), [0.0, 0.0, 1.0]);
    points.as_flattened_mut().iter_mut().for_each(|c| *c += noise * random.normal());
    let mesh =
        meshes_of(&Context::new(stream).erase(), &[(points, normals)], ScanOptions::default())?
            .remove(0);
    let share = mesh.area() / (ball.area() + 1.6 * 1.6);
    assert!((1.0..1.15).contains(&share), "{share}");
    Ok(())
}

#[apply(backends)]
fn a_hollow_ball_has_the_volume_of_its_wall(stream: Stream) -> Result<()> {
    let (cx, balls) =
        (&Context::new(stream).erase(), [1.0, 0.7].map(|radius| Solid::ball([0.0; 3], radius, 4)));
    let wall = balls[0].closed_volume() - balls[1].closed_volume();
    let [outer, inner] = balls;
    let cloud = fitted(cx, outer.and(inner).drawn(&mut Random(11), 8000).0)?;
    let mesh = meshes_of(cx, &[cloud], ScanOptions::default())?.remove(0);
    assert!(mesh.parts() == 2 && (mesh.closed_volume() / wall - 1.0).abs() < 0.01);
    Ok(())
}

#[apply(backends)]
fn copies_count_once(stream: Stream) -> Result<()> {
    let (cx, ball) = (&Context::new(stream).erase(), Solid::ball([0.0; 3], 1.0, 4));
    let (points, normals) = ball.drawn(&mut Random(8), 3000);
    // A camera leaves the pixels without a reading at its own place.
    let (blind, up) = (vec![[0.0, 0.0, 3.0]; 9000], vec![[0.0, 0.0, 1.0]; 9000]);
    let clouds = [
        (points.clone(), normals.clone()),
        (points.repeat(25), normals.repeat(25)),
        ([&blind[..], &points].concat(), [&up[..], &normals].concat()),
    ];
    let meshes = meshes_of(cx, &clouds, ScanOptions::default())?;
    assert_same(&meshes[0].vertices, &meshes[1].vertices);
    meshes.iter().for_each(|mesh| assert_encloses(mesh, 0, ball.closed_volume()));

    let foam = ([blind, Random(3).points(500)].concat(), [&up[..], &up[..500]].concat());
    let error = meshes_of(cx, &[foam], ScanOptions::default()).unwrap_err();
    assert!(error.to_string().contains("show no surface"), "{error}");
    Ok(())
}

#[apply(backends)]
fn two_sheets_that_face_one_way_get_no_third(stream: Stream) -> Result<()> {
    let (cx, random) = (&Context::new(stream).erase(), &mut Random(9));
    // The voxels are about 0.025 wide.
    for (gap, turn) in
        [(0.09, [0.0; 3]), (0.11, [0.0; 3]), (0.11, [0.7, 0.0, 0.0]), (0.12, [0.6, 0.7, 0.0])]
    {
        let turn = glam::Quat::from_scaled_axis(turn.into());
        let points = random
            .points(5000)
            .into_iter()
            .map(|[x, y, z]| (turn * Vec3::new(x, y, gap * z.round())).into());
        let cloud = (points.collect(), vec![(turn * Vec3::Z).into(); 5000]);
        let mesh = meshes_of(cx, &[cloud], ScanOptions::default())?.remove(0);
        let is_between =
            |at: &&[f32; 3]| (Vec3::from(**at).dot(turn * Vec3::Z) / gap - 0.5).abs() < 0.25;
        assert_eq!(
            (mesh.vertices.iter().filter(is_between).count(), mesh.parts()),
            (0, 2),
            "{gap}"
        );
        assert!((2.0..2.4).contains(&mesh.area()), "{gap}: {}", mesh.area());
    }
    Ok(())
}
