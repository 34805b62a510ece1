//! A detector's voxelizer, against a loop over the points.

use std::collections::HashMap;

use cuscratch::kernel::f16;
use cuscratch::network::{Voxelized, Voxelizer};

use crate::support::*;

const CHANNELS: usize = 4;

type Point = [f32; CHANNELS];

/// The voxel of each point that has one, and each voxel's mean.
fn by_loop(points: &[Point], voxelizer: &Voxelizer) -> (Vec<Option<Coord>>, HashMap<Coord, Point>) {
    let Voxelizer { low, high, voxel_size: size, max_points, max_voxels, zyx, .. } = *voxelizer;
    let mut held = HashMap::<Coord, Vec<Point>>::new();
    let voxel_of = |point: &Point| {
        let cells = [0, 1, 2].map(|i| ((point[i] - low[i] as f32) / size[i] as f32).floor());
        let is_inside = (0..3).all(|i| {
            cells[i] >= 0.0 && f64::from(cells[i]) < ((high[i] - low[i]) / size[i]).round()
        });
        let [x, y, z] = cells.map(|cell| cell as i32);
        let voxel = if zyx { [z, y, x] } else { [x, y, z] };
        let has_room = held.contains_key(&voxel) || held.len() < max_voxels.unwrap_or(usize::MAX);
        (is_inside && has_room && point[3].is_finite())
            .then(|| held.entry(voxel).or_default().push(*point))?;
        Some(voxel)
    };
    let voxels = points.iter().map(voxel_of).collect();
    let mean_of = |(voxel, mut own): (Coord, Vec<Point>)| {
        own.truncate(max_points.unwrap_or(usize::MAX));
        (
            voxel,
            [0, 1, 2, 3]
                .map(|i| own.iter().fold(0.0, |sum, point| sum + point[i]) / own.len() as f32),
        )
    };
    (voxels, held.into_iter().map(mean_of).collect())
}

fn assert_agrees(cx: &AnyContext, members: &[Vec<Point>], voxelizer: &Voxelizer) -> Result<()> {
    let (points, offsets) = (
        cx.upload(members.concat().as_flattened())?,
        Offsets::from_counts(members.iter().map(Vec::len))?,
    );
    let found: Voxelized<f32, _> =
        network::voxelize(cx, Features::new(&points, CHANNELS), Some(&offsets), voxelizer)?;
    let expected = Vec::from_iter(members.iter().map(|points| by_loop(points, voxelizer)));
    let voxels =
        Vec::from_iter(expected.iter().map(|(_, means)| Voxels::from_iter(means.keys().copied())));
    assert_holds(&found.grids, &voxels);
    let means = Vec::from_iter(
        voxels_by_row(&voxels).flat_map(|(member, voxel)| expected[member].1[&voxel]),
    );
    assert_same(&found.features.to_vec()?, &means);
    let row_of = &row_map(&voxels);
    let rows = expected.iter().enumerate().flat_map(|(member, (voxels, _))| {
        voxels.iter().map(move |voxel| voxel.map_or(-1, |voxel| row_of[&(member, voxel)]))
    });
    assert_same(&found.rows.to_vec()?, &Vec::from_iter(rows));
    Ok(())
}

fn detector() -> Voxelizer {
    Voxelizer::new([-5.4, -2.7, -1.0], [5.4, 2.7, 0.6], [0.075, 0.15, 0.2])
}

/// Some lie outside, some on borders or one step beside them, some are not finite, and many share one voxel.
fn awkward_points(random: &mut Random, len: usize) -> Vec<Point> {
    let point = |_| {
        let [x, y, z, more] = random.points::<4>(1)[0];
        let border = -5.4 + 0.075 * (x * 146.0).floor();
        match random.bits() % 12 {
            0 => [
                [f32::NAN, 0.0, 0.0, more],
                [0.0, f32::INFINITY, 0.0, more],
                [0.0, 0.0, 0.0, f32::NAN],
                [3e38, 0.0, 0.0, more],
            ][(x * 4.0) as usize],
            1 => [
                [border.next_down(), border, border.next_up()][(y * 3.0) as usize],
                -2.7,
                0.6f32.next_down(),
                more,
            ],
            2..=4 => [0.01 * x, 0.01 * y, 0.01 * z, more],
            5..=8 => [x, y, z / 4.0, more],
            _ => [12.0 * x - 6.0, 6.0 * y - 3.0, 2.0 * z - 1.2, more],
        }
    };
    (0..len).map(point).collect()
}

#[apply(backends)]
fn it_keeps_the_first_points_and_voxels_of_each_member(stream: Stream) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let mut random = Random(5);
        for (max_points, max_voxels) in [
            (None, None),
            (Some(1), Some(1)),
            (Some(10), Some(700)),
            (Some(32), Some(5000)),
            (Some(33), Some(40)),
        ] {
            for lengths in [&[6000][..], &[1500, 0, 1, 3000], &[0]] {
                let mut voxelizer = detector();
                (voxelizer.max_points, voxelizer.max_voxels, voxelizer.zyx) =
                    (max_points, max_voxels, random.bits() & 1 == 0);
                let members =
                    Vec::from_iter(lengths.iter().map(|&len| awkward_points(&mut random, len)));
                assert_agrees(cx, &members, &voxelizer)?;
            }
        }
        assert_agrees(cx, &[vec![[9.0; CHANNELS]; 40]], &detector().with_max_voxels(3))
    })
}

#[apply(backends)]
fn the_box_gives_the_shape_and_the_transform(stream: Stream) -> Result<()> {
    let cx = Context::new(stream);
    let points = cx.upload(&[4_500_000.26f64, 0.3, 0.9, 4_500_000.24, 0.3, 0.9])?;
    let voxelizer =
        Voxelizer::new([4_500_000.0, 0.0, 0.0], [4_500_001.0, 2.0, 3.0], 0.25).with_zyx();
    let found: Voxelized<f16> =
        network::voxelize(&cx, Features::new(&points, 3), None, &voxelizer)?;
    assert_eq!((found.shape.sides(), found.rows.to_vec()?), ([12, 8, 4], vec![1, 0]));
    let centres = topology::voxel_centers::<[f64; 3], _, _>(&cx, &found.grids)?.to_vec()?;
    assert_eq!(centres, [[0.875, 0.375, 4_500_000.125], [0.875, 0.375, 4_500_000.375]]);
    assert_eq!(found.features.to_vec()?[1], f16::from_f32(0.3));
    Ok(())
}

#[test]
fn bad_settings_are_named() {
    let (cx, points) = (Context::new(Stream::host()), [0.0f32; 6]);
    let run = |channels, voxelizer| {
        network::voxelize::<f32, _, _, _>(&cx, Features::new(&points, channels), None, &voxelizer)
    };
    assert_fails(run(2, detector()), "starts with x, y and z");
    assert_fails(run(4, detector()), "not 4 for each");
    assert_fails(run(3, detector().with_max_points(0)), "`max_points`");
    assert_fails(run(3, Voxelizer::new([1.0; 3], [0.0; 3], 0.1)), "the box from");
    assert_fails(run(3, Voxelizer::new([0.0; 3], [f64::NAN; 3], 0.1)), "the box from");
    assert_fails(run(3, Voxelizer::new([0.0; 3], [1.0; 3], 0.0)), "`voxel_size`");
}
