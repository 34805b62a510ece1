//! Rays into a field, against small steps through it in f64.

use std::collections::HashMap;

use cuscratch::bvh::RayOptions;
use cuscratch::surface;

use crate::support::*;

/// The trilinear field, where its cell is whole.
fn field_at(values: &HashMap<Coord, f32>, at: DVec3) -> Option<f64> {
    let low = at.floor().as_ivec3().to_array();
    let term = |voxel: Coord| {
        Some(
            f64::from(*values.get(&voxel)?)
                * (1.0 - (at - glam::IVec3::from(voxel).as_dvec3()).abs()).element_product(),
        )
    };
    oracle::cube(low, low.map(|c| c + 1)).map(term).sum()
}

#[apply(backends)]
fn rays_find_the_first_zero_of_a_random_field(stream: Stream) -> Result<()> {
    const STEP: f64 = 0.004;
    on_poisoned_memory(stream, |cx| {
        let (random, centre) = (&mut Random(1), [128, 0, 4096]);
        // The far voxels make rays cross empty nodes of every size.
        let voxels = &random.blob(centre, 5, 3500) | &[[-9000; 3], [9000; 3]].into();
        let (size, origin) = (DVec3::new(0.5, 1.0, 2.0), DVec3::splat(4_500_000.25));
        let grid = build_at(
            cx,
            &[Voxels::new(), voxels],
            &[Transform::new(size.to_array(), origin.to_array())?],
        )?;
        let values =
            Vec::from_iter(random.numbers(grid.voxel_count()).iter().map(|value| value + 0.6));
        let field = HashMap::from_iter(voxels_of(&grid)?.into_iter().zip(values.iter().copied()));
        // Each passes `aim` at the time `far`.
        let rays = Vec::from_iter((0..120).map(|row| {
            let aim =
                glam::IVec3::from(centre).as_dvec3() + wide([0; 3].map(|_| 2.0 * random.normal()));
            let way = if row % 4 == 0 {
                -DVec3::AXES[row % 3]
            } else {
                wide([0; 3].map(|_| random.normal())).normalize()
            };
            (aim, way, random.pick(&[0.0, 12.0, 3000.0, 1e5]))
        }));
        let origins = cx.upload(&Vec::from_iter(
            rays.iter().map(|&(aim, way, far)| (origin + size * (aim - far * way)).to_array()),
        ))?;
        let directions =
            cx.upload(&Vec::from_iter(rays.iter().map(|ray| (size * ray.1).to_array())))?;
        let hits = surface::cast_rays(
            cx,
            &grid,
            &cx.upload(&values)?,
            (&origins, &Offsets::from_counts([2, 118])?),
            &directions,
            RayOptions::default(),
        )?;
        let (t, normals) = (hits.t.to_vec()?, hits.normals.to_vec()?);
        assert_eq!((&t[..2], &normals[..2]), (&[f32::INFINITY; 2][..], &[[0.0; 3]; 2][..]));
        assert!(t.iter().filter(|t| t.is_finite()).count() > 40);

        for (row, &(aim, way, far)) in rays.iter().enumerate().skip(2) {
            let at = |time: f64| field_at(&field, aim + time * way);
            let mut times = (0..8000).map(|step| f64::from(step) * STEP - f64::min(far, 16.0));
            let expected = times
                .find(|&time| at(time).zip(at(time + STEP)).is_some_and(|(a, b)| a * b <= 0.0));
            let found = Some(f64::from(t[row]) - far).filter(|time| time.is_finite());
            assert!(
                (found.unwrap_or(99.0) - expected.unwrap_or(99.0)).abs() < 0.01,
                "row {row}: {found:?} for {expected:?}"
            );
            let Some(hit) = found.filter(|_| far < 100.0).map(|time| aim + time * way) else {
                continue;
            };
            if (hit - hit.round()).abs().min_element() > 1e-3 {
                let slopes = DVec3::AXES.map(|axis| {
                    field_at(&field, hit + 1e-5 * axis).unwrap() - field_at(&field, hit).unwrap()
                });
                assert!(
                    (DVec3::from(slopes) / size).normalize().distance(wide(normals[row])) < 0.01,
                    "row {row}"
                );
            }
        }
        Ok(())
    })
}

#[apply(backends)]
fn rays_keep_to_their_range_and_bad_ones_are_named(stream: Stream) -> Result<()> {
    let cx = &Context::new(stream).erase();
    let band = Solids::upload(cx, &[Solid::cuboid([-20.5; 3], [20.5; 3])])?.band(cx, 1.0)?;
    let cast = |direction: [f32; 3], [t_min, t_max]: [f32; 2]| {
        let (origin, direction) = (cx.upload(&[[0.0f32, 3.0, -100.5]])?, cx.upload(&[direction])?);
        let hits = surface::cast_rays(
            cx,
            &band.grids,
            &band.distances,
            &origin,
            &direction,
            RayOptions::default().with_t_min(t_min).with_t_max(t_max),
        )?;
        Ok(((hits.t.to_vec()?[0] * 100.0).round() / 100.0, hits.normals.to_vec()?[0][2].round()))
    };
    let (up, miss) = ([0.0, 0.0, 2.0], (f32::INFINITY, 0.0));
    assert_eq!(
        [cast(up, [0.0, 99.0])?, cast(up, [41.0, 99.0])?, cast(up, [41.0, 60.0])?],
        [(40.0, -1.0), (60.5, 1.0), miss]
    );
    assert_eq!(
        [cast([0.0; 3], [0.0, 99.0])?, cast([0.0, 0.0, -1.0], [0.0, f32::INFINITY])?],
        [miss; 2]
    );
    assert_fails(cast([f32::NAN; 3], [0.0, 1.0]), "row 0 of `directions`");
    assert_fails(cast(up, [f32::NAN, 1.0]), "t_min");
    Ok(())
}

/// As where a box's face lies on a plane of voxels, and rounding has left its distances just off zero.
#[apply(backends)]
fn no_ray_passes_a_zero_just_behind_a_cells_face(
    stream: Stream,
    #[values(1.0, -1.0)] up: f32,
    #[values(0, 1, 2)] axis: usize,
) -> Result<()> {
    let (cx, random) = (&Context::new(stream).erase(), &mut Random(1));
    // The far voxels make some rays start a new leg at the face.
    let slab = oracle::cube([-4; 3], [4; 3]).chain([[-4000; 3], [4000; 3]]);
    let grid = build_at(cx, &[slab.collect()], &[Transform::IDENTITY])?;
    let values =
        Vec::from_iter(voxels_of(&grid)?.iter().map(|voxel| up * voxel[axis] as f32 + 1e-9));
    let (mut origins, mut directions, mut expected) = (vec![], vec![], vec![]);
    for _ in 0..2000 {
        let [mut aim, mut way] = [0; 2].map(|_| wide([0; 3].map(|_| random.unit() - 0.5)));
        (aim[axis], way[axis]) = (0.0, -f64::from(up));
        let far = f64::from(random.pick(&[3.0, 700.0, 2000.0]) + random.unit());
        origins.push((aim - far * way).to_array());
        directions.push(way.to_array());
        expected.push(far);
    }
    let (values, origins, directions) =
        (cx.upload(&values)?, cx.upload(&origins)?, cx.upload(&directions)?);
    let hits =
        surface::cast_rays(cx, &grid, &values, &origins, &directions, RayOptions::default())?;
    for (found, expected) in hits.t.to_vec()?.into_iter().zip(expected) {
        assert!((f64::from(found) - expected).abs() < 0.01, "{found} for {expected}");
    }
    Ok(())
}

/// Rays along a strip, every cell of which the surface crosses. It rises from 0.1 to 0.9, falls, and rises again.
fn check_grazing(stream: Stream, axis: usize, way: f32, rays: usize) -> Result<()> {
    const RISE: i32 = 200;
    let (cx, random, up) = (&Context::new(stream).erase(), &mut Random(1), (axis + 1) % 3);
    let mut last = [1; 3];
    last[axis] = 3 * RISE;
    let grid = build_at(cx, &[oracle::cube([0; 3], last).collect()], &[Transform::IDENTITY])?;
    let values = Vec::from_iter(voxels_of(&grid)?.iter().map(|voxel| {
        let travelled = if way > 0.0 { voxel[axis] } else { last[axis] - voxel[axis] };
        let from_top = (travelled % (2 * RISE) - RISE).abs();
        voxel[up] as f32 - 0.9 + 0.8 * from_top as f32 / RISE as f32
    }));
    let (mut origin, mut direction) = ([0.5; 3], [0.0; 3]);
    (origin[axis], direction[axis]) = (if way > 0.0 { 0.0 } else { last[axis] as f32 }, way);
    // Half of them meet the surface at a whole voxel, and the highest pass over it.
    let meets = (0..rays).map(|row| 1.0 + (random.unit() * 220.0).floor() + [0.0, 0.37][row % 2]);
    let meets = Vec::from_iter(meets.filter(|&meets| meets != RISE as f32));
    let origins = Vec::from_iter(meets.iter().map(|meets| {
        origin[up] = 0.1 + 0.8 * meets / RISE as f32;
        origin
    }));
    let (values, origins, directions) =
        (cx.upload(&values)?, cx.upload(&origins)?, cx.upload(&vec![direction; meets.len()])?);
    let hits =
        surface::cast_rays(cx, &grid, &values, &origins, &directions, RayOptions::default())?;
    for ((t, normal), meets) in hits.t.to_vec()?.into_iter().zip(hits.normals.to_vec()?).zip(meets)
    {
        if meets < RISE as f32 {
            assert!((t - meets).abs() < 0.01 && normal[up] > 0.999, "{t}, {normal:?} for {meets}");
        } else {
            assert_eq!((t, normal), (f32::INFINITY, [0.0; 3]), "for {meets}");
        }
    }
    Ok(())
}

#[apply(backends)]
fn rays_that_graze_for_long_find_their_first_zero(
    stream: Stream,
    #[values(1.0, -1.0)] way: f32,
    #[values(0, 1, 2)] axis: usize,
) -> Result<()> {
    check_grazing(stream, axis, way, 300)
}

/// The more there are, the fewer threads share each.
#[test]
#[ignore = "needs a GPU"]
fn gpu_any_number_of_rays_may_graze() -> Result<()> {
    [20_000, 100_000, 500_000]
        .into_iter()
        .try_for_each(|rays| check_grazing(Stream::cuda(0)?, 2, 1.0, rays))
}

/// Rays that close in on a slanted plane by 2^-17 of their way, so that rounding moves a zero by many voxels.
#[test]
#[ignore = "needs a GPU"]
fn gpu_shallow_rays_hit_and_do_not_depend_on_each_other() -> Result<()> {
    const SLOPE: f64 = 1.0 / 131_072.0;
    let cx = &Context::new(Stream::cuda(0)?).erase();
    let strip = (0..=4000).flat_map(|x| oracle::cube([x, x - 3, 0], [x, x + 3, 1]));
    let grid = build_at(cx, &[strip.collect()], &[Transform::IDENTITY])?;
    let values = Vec::from_iter(voxels_of(&grid)?.iter().map(|[x, y, _]| (y - x) as f32 - 0.5));
    let values = cx.upload(&values)?;
    let meets = Vec::from_iter((1..38_000).map(|tenths| f64::from(tenths) / 10.0));
    let cast = |meets: &[f64]| -> Result<_> {
        let origins = Vec::from_iter(meets.iter().map(|meets| [0.0, 0.5 + meets * SLOPE, 0.5]));
        let (origins, directions) =
            (cx.upload(&origins)?, cx.upload(&vec![[1.0, 1.0 - SLOPE, 0.0]; meets.len()])?);
        let hits =
            surface::cast_rays(cx, &grid, &values, &origins, &directions, RayOptions::default())?;
        Ok(Vec::from_iter(hits.t.to_vec()?.into_iter().zip(hits.normals.to_vec()?)))
    };
    let together = cast(&meets)?;
    for (&(t, _), meets) in together.iter().zip(&meets) {
        let off_the_plane = (f64::from(t) - meets).abs() * SLOPE;
        assert!(off_the_plane < 1e-3, "{t} for {meets}");
    }
    let few = Vec::from_iter(meets.iter().copied().step_by(37));
    assert_same(&cast(&few)?, &Vec::from_iter(together.into_iter().step_by(37)));
    Ok(())
}
