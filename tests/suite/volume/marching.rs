//! Marching rays, against stepping through every voxel in f64.

use cuscratch::volume::{self, MarchOptions, Marched};
use cuscratch::{AnyBuffer, View};
use cuscratch_kit::volume::voxels_along;

use crate::support::floats::widened;
use crate::support::*;

const CENTRE: Coord = [128, 0, 4096];
const SIZE: DVec3 = DVec3::new(0.5, 1.0, 2.0);
const ORIGIN: DVec3 = DVec3::splat(4_500_000.25);
const T_MAX: f32 = 6000.0;

/// Rays into the second of two members, in its voxels.
struct Scene {
    members: [Voxels; 2],
    rays: Vec<[DVec3; 2]>,
}

impl Scene {
    /// Some rays run along axes, faces and edges, some through corners, and some start inside or go nowhere.
    fn new() -> Self {
        let random = &mut Random(1);
        // The far voxels make rays cross empty nodes of every size.
        let voxels = &random.blob(CENTRE, 10, 3000) | &[[-9000; 3], [9000; 3]].into();
        let ray = |row: usize| {
            let (aim, way) = match row % 4 {
                0 => (
                    wide(random.coord(12).map(|c| c as f32 / 2.0)),
                    wide([0; 3].map(|_| random.pick(&[-1.0, 0.0, 0.0, 1.0]))),
                ),
                _ => (
                    4.0 * wide([0; 3].map(|_| random.normal())),
                    wide([0; 3].map(|_| random.normal())).normalize(),
                ),
            };
            [
                glam::IVec3::from(CENTRE).as_dvec3() + aim
                    - random.pick(&[0.0, 16.0, 16.0, 3000.0]) * way,
                way,
            ]
        };
        Self { members: [[[0; 3]].into(), voxels], rays: (0..200).map(ray).collect() }
    }

    fn march(
        &self,
        cx: &AnyContext,
        step: Option<f64>,
        options: MarchOptions<View<'_, f32>>,
    ) -> Result<Marched<AnyBuffer>> {
        let grids =
            build_at(cx, &self.members, &[Transform::new(SIZE.to_array(), ORIGIN.to_array())?])?;
        let origins = cx.upload(&Vec::from_iter(
            self.rays.iter().map(|ray| (ORIGIN + SIZE * ray[0]).to_array()),
        ))?;
        let directions =
            cx.upload(&Vec::from_iter(self.rays.iter().map(|ray| (SIZE * ray[1]).to_array())))?;
        let (origins, options) =
            ((&origins, &Offsets::from_counts([0, self.rays.len()])?), options.with_t_max(T_MAX));
        Ok(match step {
            None => volume::march_voxels(cx, &grids, origins, &directions, options)?,
            Some(step) => volume::march_samples(cx, &grids, origins, &directions, step, options)?,
        })
    }
}

/// Each ray's entries.
fn lists_of(marched: &Marched<AnyBuffer>) -> Result<Vec<std::ops::Range<usize>>> {
    let lists = Vec::from_iter(
        marched.offsets.to_vec()?.array_windows().map(|&[start, end]| start as usize..end as usize),
    );
    let rays = Vec::from_iter(
        lists.iter().zip(0..).flat_map(|(list, ray)| list.clone().map(move |_| ray)),
    );
    assert_same(&marched.rays.to_vec()?[..rays.len()], &rays);
    Ok(lists)
}

#[apply(backends)]
fn voxels_are_those_of_stepping(stream: Stream) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let scene = Scene::new();
        let (found, row_of) = (
            scene.march(cx, None, MarchOptions::default().with_t_min(0.25))?,
            row_map(&scene.members),
        );
        let (rows, spans, lengths) = (
            found.rows.to_vec()?,
            found.spans.as_ref().unwrap().to_vec()?,
            widened(&found.lengths),
        );
        for (list, &[origin, way]) in lists_of(&found)?.into_iter().zip(&scene.rays) {
            let met = voxels_along(origin, way, [0.25, T_MAX.into()])
                .into_iter()
                .filter(|_| way != DVec3::ZERO);
            let expected = Vec::from_iter(
                met.filter_map(|(voxel, span)| Some((*row_of.get(&(1, voxel))?, span))),
            );
            assert_same(&rows[list.clone()], &Vec::from_iter(expected.iter().map(|&(row, _)| row)));
            for (at, (_, [from, to])) in list.zip(expected) {
                assert!(
                    (f64::from(spans[at][0]) - from).abs() < 1e-3
                        && (f64::from(spans[at][1]) - to).abs() < 1e-3
                );
                assert!((lengths[at] - (to - from) * (SIZE * way).length()).abs() < 1e-3);
            }
        }
        assert!(rows.len() > 700);
        Ok(())
    })
}

#[apply(backends)]
fn samples_are_those_that_lie_in_active_voxels(
    stream: Stream,
    #[values(0.11, 1.7)] step: f64,
) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let (scene, jitter) = (Scene::new(), Random(2).points::<1>(200).into_flattened());
        let found = scene.march(
            cx,
            Some(step),
            MarchOptions::default().with_t_min(0.25).with_jitter(&cx.upload(&jitter)?),
        )?;
        let (rows, t, lengths, row_of) = (
            found.rows.to_vec()?,
            widened(&found.t),
            widened(&found.lengths),
            row_map(&scene.members),
        );
        let mut misplaced = 0;
        for ((list, &[origin, way]), jitter) in
            lists_of(&found)?.into_iter().zip(&scene.rays).zip(jitter)
        {
            let time_of = |n: i64| 0.25 + (n as f64 + f64::from(jitter)) * step;
            let row_at = |n| {
                row_of
                    .get(&(1, (origin + time_of(n) * way + 0.5).floor().as_ivec3().into()))
                    .filter(|_| way != DVec3::ZERO)
            };
            let near =
                (0..(3100.0 / step) as i64).filter(|&n| !(60.0..2950.0).contains(&time_of(n)));
            let expected =
                std::collections::BTreeSet::from_iter(near.filter_map(|n| Some((n, *row_at(n)?))));
            let numbers = Vec::from_iter(
                list.clone().map(|at| (((t[at] - time_of(0)) / step).round() as i64, rows[at])),
            );
            assert!(numbers.is_sorted_by(|a, b| a.0 < b.0));
            for (at, &(n, _)) in list.zip(&numbers) {
                assert!(
                    (t[at] - time_of(n)).abs() < 1e-3
                        && (lengths[at] - step * (SIZE * way).length()).abs() < 1e-6
                );
            }
            misplaced += expected.symmetric_difference(&numbers.into_iter().collect()).count();
        }
        // A sample within rounding of a face may lie on either side.
        assert!(
            rows.len() as f64 > 500.0 / step && misplaced <= rows.len() / 2000,
            "{misplaced} of {}",
            rows.len()
        );
        Ok(())
    })
}

#[apply(backends)]
fn a_capacity_keeps_whole_rays_and_pads_the_rest(
    stream: Stream,
    #[values(None, Some(0.5))] step: Option<f64>,
) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let scene = Scene::new();
        let all = scene.march(cx, step, MarchOptions::default())?;
        let (offsets, needed) = (all.offsets.to_vec()?, all.rows.len());
        for capacity in [0, needed / 2, needed, needed + 1000] {
            let found = scene.march(
                &cx.with_value_checks(false),
                step,
                MarchOptions::default().with_capacity(capacity),
            )?;
            let end = *offsets.iter().rfind(|&&start| start as usize <= capacity).unwrap();
            assert_same(
                &found.offsets.to_vec()?,
                &Vec::from_iter(offsets.iter().map(|&start| start.min(end))),
            );
            let padded = |all: Vec<i64>| {
                Vec::from_iter(
                    all[..end as usize].iter().copied().chain(std::iter::repeat(-1)).take(capacity),
                )
            };
            assert_same(&found.rows.to_vec()?, &padded(all.rows.to_vec()?));
            assert_same(&found.rays.to_vec()?, &padded(all.rays.to_vec()?));
            assert!(
                found.needed.to_vec()? == [needed as i64]
                    && found.lengths.to_vec()?[end as usize..].iter().all(|&length| length == 0.0)
            );
        }
        Ok(())
    })
}

#[apply(backends)]
fn bad_rays_and_steps_are_named(stream: Stream) -> Result<()> {
    let cx = &Context::new(stream);
    let grid = topology::from_dense(cx, &[IndexBox::new([0; 3], [9; 3])], Transform::IDENTITY)?;
    let (origins, directions) = (cx.upload(&[[0f32; 3]; 2])?, cx.upload(&[[1f32, 0.0, 0.0]; 2])?);
    let march = |cx, origins, step, options| {
        volume::march_samples(cx, &grid, origins, &directions, step, options)
    };
    let (with_nan, jitter, tight) =
        (cx.upload(&[[0.0; 3], [f32::NAN; 3]])?, cx.upload(&[0.0, 1.5])?, cx.with_max_bytes(100));
    assert_fails(march(cx, &with_nan, 1.0, MarchOptions::default()), "row 1");
    assert_fails(march(cx, &origins, 0.0, MarchOptions::default()), "not positive");
    assert_fails(march(cx, &origins, 1e-9, MarchOptions::default()), "4,096th of a voxel");
    assert_fails(march(cx, &origins, 1.0, MarchOptions::default().with_jitter(&jitter)), "ray 1");
    assert_fails(march(&tight, &origins, 1.0, MarchOptions::default()), "fewer rays");
    let none = cx.upload::<[f32; 3]>(&[])?;
    assert_eq!(
        volume::march_voxels(cx, &grid, &none, &none, MarchOptions::default())?.offsets.to_vec()?,
        [0]
    );
    let empty = build(cx, &[Voxels::new()])?;
    assert_eq!(
        volume::march_voxels(cx, &empty, &origins, &directions, MarchOptions::default())?
            .offsets
            .to_vec()?,
        [0; 3]
    );
    Ok(())
}

/// A GPU keeps short lists as it counts them, and some longer ones. It walks the other rays again.
#[apply(backends)]
fn rays_of_every_length_are_whole(stream: Stream, #[values(0, 20)] short: usize) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let line =
            topology::from_dense(cx, &[IndexBox::new([0; 3], [199, 0, 0])], Transform::IDENTITY)?;
        let lens = Vec::from_iter((0..200).flat_map(|len| [len].into_iter().chain(vec![2; short])));
        let origins =
            cx.upload(&Vec::from_iter(lens.iter().map(|&len| [199.5 - len as f32, 0.0, 0.0])))?;
        let (ways, options) =
            (cx.upload(&vec![[1.0f32, 0.0, 0.0]; lens.len()])?, MarchOptions::default());
        let voxels = volume::march_voxels(cx, &line, &origins, &ways, options)?;
        let samples = volume::march_samples(cx, &line, &origins, &ways, 0.5, options)?;
        for (found, each) in [(voxels, 1), (samples, 2)] {
            let places = || lens.iter().flat_map(|&len| (0..each * len).map(move |at| (len, at)));
            assert_eq!(lists_of(&found)?.len(), lens.len());
            assert_same(
                &found.rows.to_vec()?,
                &Vec::from_iter(places().map(|(len, at)| 200 - len + at / each)),
            );
            assert_same(
                &found.t.to_vec()?,
                &Vec::from_iter(places().map(|(_, at)| (at as f32 + 0.5) / each as f32)),
            );
        }
        Ok(())
    })
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_large_grids_give_rows_past_32_bits() -> Result<()> {
    const SIDE: i32 = 1664;
    let cx = Context::new(gpu());
    let cube =
        topology::from_dense(&cx, &[IndexBox::new([0; 3], [SIDE - 1; 3])], Transform::IDENTITY)?;
    let (origins, ways) =
        (cx.upload(&[[-1.0f32, 1660.0, 1660.0]])?, cx.upload(&[[1.0f32, 0.0, 0.0]])?);
    let met = volume::march_voxels(&cx, &cube, &origins, &ways, MarchOptions::default())?;
    let (rows, rays) = (met.rows.to_vec()?, met.rays.to_vec()?);
    let along = cx.upload(&Vec::from_iter((0..SIDE).map(|x| [x, 1660, 1660])))?;
    assert_same(&rows, &topology::lookup(&cx, &cube, &along)?.to_vec()?);
    assert!(rows.iter().any(|&row| row > 1 << 32) && rays.iter().all(|&ray| ray == 0));
    Ok(())
}
