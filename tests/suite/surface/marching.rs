//! Marching cubes on random fields.

use cuscratch::surface::{self, IsoOptions, Isosurface};

use crate::support::*;

/// Random inside a box across the seams of nodes, and positive on its sides.
fn random_box(random: &mut Random, low: Coord, side: i32, choices: &[f32]) -> (Voxels, Vec<f32>) {
    let voxels = Voxels::from_iter(oracle::cube(low, low.map(|c| c + side)));
    let value = |voxel: Coord| match (0..3).any(|i| (voxel[i] - low[i]) % side == 0) {
        true => 1.0,
        false if choices.is_empty() => random.normal(),
        false => random.pick(choices),
    };
    let values = oracle::rows(std::slice::from_ref(&voxels)).into_iter().map(value).collect();
    (voxels, values)
}

#[apply(backends)]
fn random_fields_leave_no_cracks(stream: Stream, #[values(1, 2)] seed: u64) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let (random, host) = (&mut Random(seed), &Context::new(Stream::host()).erase());
        let boxes = [
            random_box(random, [-9; 3], 22, &[]),
            Default::default(),
            random_box(random, [120, 4090, -3], 14, &[-1.0, 0.0, 1.0]),
        ];
        let (members, values): (Vec<_>, Vec<_>) = boxes.into_iter().unzip();
        let found = Solid::marched(cx, &build(cx, &members)?, &cx.upload(&values.concat())?)?;
        let on_host =
            Solid::marched(host, &build(host, &members)?, &host.upload(&values.concat())?)?;
        for ((found, on_host), (voxels, values)) in
            found.iter().zip(on_host).zip(members.iter().zip(values))
        {
            assert_eq!(found.closed_volume() > 0.0, !voxels.is_empty());
            assert_same(&found.triangles, &on_host.triangles);
            let value_at = std::collections::HashMap::<_, _>::from_iter(
                oracle::rows(std::slice::from_ref(voxels)).into_iter().zip(values),
            );
            let crossings = value_at.iter().flat_map(|(&voxel, &from)| {
                let ends = glam::IVec3::AXES.into_iter().filter_map(|step| {
                    Some((step, *value_at.get(&oracle::add(voxel, step.into()))?))
                });
                let crossed = ends.filter(|&(_, to)| (from < 0.0) != (to < 0.0));
                Vec::from_iter(crossed.map(|(step, to)| {
                    glam::IVec3::from(voxel).as_dvec3()
                        + step.as_dvec3() * f64::from(from / (from - to))
                }))
            });
            let (count, sum) =
                crossings.fold((0, DVec3::ZERO), |(count, sum), at| (count + 1, sum + at));
            assert_eq!(found.vertices.len(), count);
            assert!(found.vertices.iter().copied().map(wide).sum::<DVec3>().distance(sum) < 0.01);
        }
        Ok(())
    })
}

#[apply(backends)]
fn a_cell_needs_eight_active_and_finite_corners(stream: Stream) -> Result<()> {
    let cx = &Context::new(stream).erase();
    let row = Voxels::from_iter(oracle::cube([5, 7, 7], [10, 8, 8]));
    let counts = |voxels: Voxels, spoiled: f32| -> Result<_> {
        let grid = build(cx, &[voxels])?;
        let values = voxels_of(&grid)?
            .into_iter()
            .map(|at| if at == [8, 8, 8] { spoiled } else { at[2] as f32 - 7.5 });
        let found = Solid::marched(cx, &grid, &cx.upload(&Vec::from_iter(values))?)?.remove(0);
        assert!(found.faces().all(|[a, b, c]| (b - a).cross(c - a).z > 0.0 && a.z == 7.5));
        Ok((found.vertices.len(), found.triangles.len()))
    };
    assert_eq!(counts(row.clone(), 0.5)?, (12, 10));
    assert_eq!(counts(&row - &[[8, 8, 8]].into(), 0.5)?, (10, 6));
    for spoiled in [f32::NAN, f32::INFINITY, f32::NEG_INFINITY] {
        assert_eq!(counts(row.clone(), spoiled)?, (10, 6));
    }
    assert_eq!(counts(Voxels::new(), 0.5)?, (0, 0));
    let (grid, values) = (build(cx, &[row])?, cx.upload(&[0.0; 24])?);
    let march = |values, level| {
        surface::marching_cubes::<[f32; 3], _, _>(
            cx,
            &grid,
            values,
            IsoOptions::default().with_level(level),
        )
    };
    assert_fails(march(values.view(), f32::NAN), "level");
    assert_fails(march(values.view().slice(1..)?, 0.0), "`values`");
    Ok(())
}

#[apply(backends)]
fn the_gradient_passes_finite_differences(stream: Stream) -> Result<()> {
    const STEP: f32 = 1.0 / 512.0;
    let (cx, random) = (&Context::new(stream).erase(), &mut Random(1));
    let (voxels, values) = random_box(random, [4; 3], 7, &[-1.5, -0.5, 0.75, 2.0]);
    let grid = build_at(cx, &[voxels], &[Transform::new([0.5, 1.0, 3.0], 4_500_000.25)?])?;
    let (change, options) =
        (random.numbers(values.len()), IsoOptions::default().with_level(0.25).with_crossings());
    let march = |step: f32| -> Result<Isosurface<[f64; 3], _>> {
        let moved = Vec::from_iter(values.iter().zip(&change).map(|(value, by)| value + step * by));
        Ok(surface::marching_cubes(cx, &grid, &cx.upload(&moved)?, options)?)
    };
    let found = march(0.0)?;
    let upstream = random.points::<3>(found.vertices.len());
    let gradient = surface::marching_cubes_backward(
        cx,
        &found.crossings.unwrap(),
        &cx.upload(&values)?,
        &cx.upload(&upstream)?,
    )?;
    let predicted: f64 =
        gradient.to_vec()?.iter().zip(&change).map(|(a, b)| f64::from(a * b)).sum();
    let moves = march(STEP)?
        .vertices
        .to_vec()?
        .into_iter()
        .zip(march(-STEP)?.vertices.to_vec()?)
        .zip(upstream);
    let measured = moves
        .map(|((to, from), weight)| (DVec3::from(to) - DVec3::from(from)).dot(wide(weight)))
        .sum::<f64>()
        / f64::from(2.0 * STEP);
    assert!((predicted - measured).abs() < 1e-3 * measured.abs(), "{predicted} for {measured}");
    Ok(())
}

#[apply(backends)]
fn f32_positions_are_within_a_hundredth_of_a_voxel_or_refused(stream: Stream) -> Result<()> {
    let cx = Context::new(stream);
    let values = cx.upload(&[-0.3, 0.7].repeat(4))?;
    for (origin, fits) in
        [(0.0, true), (16_000.03, true), (-17_000.0, false), (5.4e6, false), (1e39, false)]
    {
        let transform = Transform::new([1e9, 0.1, 0.1], [1e9, 0.0, origin])?;
        let cell = topology::from_dense(&cx, &[IndexBox::new([0; 3], [1; 3])], transform)?;
        let centres = topology::voxel_centers::<[f32; 3], _, _>(&cx, &cell);
        let mesh =
            surface::marching_cubes::<[f32; 3], _, _>(&cx, &cell, &values, IsoOptions::default());
        for (found, height) in [(centres, 0.0), (mesh.map(|mesh| mesh.vertices), 0.03)] {
            match fits {
                true => {
                    assert!((f64::from(found?.to_vec()?[0][2]) - origin - height).abs() <= 1e-3)
                }
                false => assert_fails(found, "ask for f64"),
            }
        }
    }
    Ok(())
}
