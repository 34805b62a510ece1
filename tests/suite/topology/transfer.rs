//! Pooling, sampling and splatting, against sums in f64.

use cuscratch::topology::{Basis, Reduction, SampleOptions};

use crate::support::*;

const REDUCTIONS: [Reduction; 3] = [Reduction::Sum, Reduction::Mean, Reduction::Max];

#[track_caller]
fn assert_near(found: &[f32], expected: &[f64]) {
    assert_eq!(found.len(), expected.len());
    assert!(expected.iter().any(|&value| value != 0.0));
    for (at, (&found, expected)) in found.iter().zip(expected).enumerate() {
        assert!(
            (f64::from(found) - expected).abs() < 1e-4 * expected.abs().max(1.0),
            "{found} for {expected} at {at}"
        );
    }
}

fn check<S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    channels: usize,
    seed: u64,
) -> Result<()> {
    let (random, transform) = (&mut Random(seed), Transform::new([0.5, 1.0, 2.0], 4_500_000.25)?);
    let members = [random.blob([0; 3], 4, 400), Voxels::new(), random.blob([0; 3], 3, 90)];
    let (grids, row_of) = (build_at(cx, &members, &[transform])?, row_map(&members));
    let (offsets, size) = (Offsets::from_counts([500, 3, 200])?, transform.voxel_size());
    let indices = Vec::from_iter(
        random.points::<3>(703).into_iter().map(|p| p.map(|c| f64::from(9.0 * c - 5.0))),
    );
    let points = cx.upload(&Vec::from_iter(
        indices.iter().map(|p| [0, 1, 2].map(|i| 4_500_000.25 + size[i] * p[i])),
    ))?;
    let (of_voxels, of_points) =
        (random.numbers(grids.voxel_count() * channels), random.numbers(703 * channels));
    let stored = [cx.upload(&of_voxels)?, cx.upload(&of_points)?];
    let ([on_voxels, on_points], points) =
        (stored.each_ref().map(|all| Features::new(all, channels)), (&points, &offsets));
    let row_at = |point: usize, voxel: Coord| {
        row_of
            .get(&(offsets.as_slice().partition_point(|&first| first <= point) - 1, voxel))
            .map(|&row| row as usize)
    };

    let (mut sampled, mut spread, mut slopes) =
        (vec![0.0; of_points.len()], vec![0.0; of_voxels.len()], vec![0.0; 3 * 703]);
    for (point, at) in indices.iter().enumerate() {
        let low = at.map(|c| c.floor() as i32);
        for voxel in oracle::cube(low, low.map(|c| c + 1)) {
            let Some(row) = row_at(point, voxel) else { continue };
            let weights = [0, 1, 2].map(|i| 1.0 - (at[i] - f64::from(voxel[i])).abs());
            for (p, v) in (point * channels..).zip(row * channels..).take(channels) {
                let (up, value, weight) = (
                    f64::from(of_points[p]),
                    f64::from(of_voxels[v]),
                    weights.iter().product::<f64>(),
                );
                sampled[p] += weight * value;
                spread[v] += weight * up;
                for i in 0..3 {
                    let sign = f64::from(2 * (voxel[i] - low[i]) - 1);
                    slopes[3 * point + i] +=
                        up * value * sign * weights[(i + 1) % 3] * weights[(i + 2) % 3] / size[i];
                }
            }
        }
    }
    let zeros = SampleOptions::default().with_background(0.0);
    assert_near(&topology::sample_with(cx, &grids, points, on_voxels, zeros)?.to_vec()?, &sampled);
    assert_near(&topology::splat_with(cx, &grids, points, on_points, zeros)?.to_vec()?, &spread);
    assert_near(
        topology::sample_backward_with(cx, &grids, points, on_voxels, on_points, zeros)?
            .to_vec()?
            .as_flattened(),
        &slopes,
    );

    let mut inside = vec![Vec::new(); grids.voxel_count()];
    for (point, at) in indices.iter().enumerate() {
        row_at(point, at.map(|c| (c + 0.5).floor() as i32))
            .into_iter()
            .for_each(|row| inside[row].push(point));
    }
    for reduction in REDUCTIONS {
        let (mut values, mut gradient) = (vec![0.0; of_voxels.len()], vec![0.0; of_points.len()]);
        for (v, value) in values.iter_mut().enumerate() {
            let places = Vec::from_iter(
                inside[v / channels].iter().map(|point| point * channels + v % channels),
            );
            for &p in &places {
                let share = match reduction {
                    Reduction::Sum => 1.0,
                    Reduction::Mean => 1.0 / places.len() as f64,
                    _ => places.iter().all(|&other| of_points[other] <= of_points[p]).into(),
                };
                *value += share * f64::from(of_points[p]);
                gradient[p] = share * f64::from(of_voxels[v]);
            }
        }
        let pooled = topology::pool(cx, &grids, points, on_points, reduction)?;
        assert_near(&pooled.values.to_vec()?, &values);
        assert_same(
            &pooled.counts.to_vec()?,
            &Vec::from_iter(inside.iter().map(|all| all.len() as u32)),
        );
        assert_near(
            &topology::pool_backward(cx, &pooled.pooling, &stored[0])?.to_vec()?,
            &gradient,
        );
    }
    Ok(())
}

#[apply(backends)]
fn a_batch_is_pooled_sampled_and_splatted_as_in_f64(stream: Stream) -> Result<()> {
    on_poisoned_memory(stream, |cx| check(cx, 4, 1))
}

#[apply(backends)]
fn transfer_of_any_number_of_channels(
    stream: Stream,
    #[values(1, 3, 8)] channels: usize,
) -> Result<()> {
    on_poisoned_memory(stream, |cx| check(cx, channels, channels as u64))
}

#[apply(backends)]
fn options_of_sampling_agree_with_sums_and_finite_differences(
    stream: Stream,
    #[values(Basis::Linear, Basis::Quadratic)] basis: Basis,
    #[values(1, 4)] channels: usize,
    #[values(None, Some(2.5))] background: Option<f32>,
) -> Result<()> {
    const STEP: f64 = 2e-5;
    let (cx, random, size) = (&Context::new(stream), &mut Random(3), DVec3::new(0.5, 1.0, 2.0));
    let members = [random.blob([0; 3], 3, 250)];
    let (grid, row_of) =
        (build_at(cx, &members, &[Transform::new(size.to_array(), 0.0)?])?, row_map(&members));
    // Clear of the planes on which a derivative jumps.
    let mut place = || (random.bits() % 18) as f64 / 2.0 - 4.99 + 0.48 * f64::from(random.unit());
    let points = Vec::from_iter((0..40).map(|_| size * DVec3::from([0; 3].map(|_| place()))));
    let (values, upstream) =
        (random.numbers(grid.voxel_count() * channels), random.numbers(4 * 40 * channels));
    let weight = |apart: f64| match (basis, apart.abs()) {
        (Basis::Linear, apart) => (1.0 - apart).max(0.0),
        (_, apart) if apart < 0.5 => 0.75 - apart * apart,
        (_, apart) => (1.5 - apart).max(0.0).powi(2) / 2.0,
    };
    let slope = |field: &dyn Fn(DVec3) -> f64, at: DVec3, axis: usize| {
        (field(at + STEP * DVec3::AXES[axis]) - field(at - STEP * DVec3::AXES[axis])) / (2.0 * STEP)
    };
    let result = |at: DVec3, part: usize, channel: usize, background: Option<f32>| {
        let field = |at: DVec3| {
            let (at, near) = (at / size, (at / size).round().as_ivec3());
            let terms = oracle::cube((near - 1).into(), (near + 1).into()).filter_map(|voxel| {
                let own =
                    row_of.get(&(0, voxel)).map(|&row| values[row as usize * channels + channel]);
                let share: f64 = (0..3).map(|i| weight(at[i] - f64::from(voxel[i]))).product();
                Some([f64::from(own.or(background)?) * share, share])
            });
            let [sum, total] = terms.fold([0.0; 2], |[a, b], [c, d]| [a + c, b + d]);
            if total > 0.0 { sum / total } else { 0.0 }
        };
        if part == 0 { field(at) } else { slope(&field, at, part - 1) }
    };
    let results = |at, background| {
        (0..4 * channels).map(move |i| result(at, i / channels, i % channels, background))
    };
    let loss = |at, row: usize, background| {
        results(at, background)
            .zip(&upstream[4 * channels * row..])
            .map(|(a, &b)| a * f64::from(b))
            .sum::<f64>()
    };

    let mut options = SampleOptions::default().with_basis(basis).with_gradient();
    options.background = background;
    let (at, stored) = (
        cx.upload(&Vec::from_iter(points.iter().map(DVec3::to_array)))?,
        [cx.upload(&values)?, cx.upload(&upstream)?],
    );
    let [on_voxels, on_points] = stored.each_ref().map(|all| Features::new(all, channels));
    let expected = Vec::from_iter(points.iter().flat_map(|&at| results(at, background)));
    assert_near(&topology::sample_with(cx, &grid, &at, on_voxels, options)?.to_vec()?, &expected);
    let expected = Vec::from_iter(
        (0..3 * 40).map(|i| slope(&|at| loss(at, i / 3, background), points[i / 3], i % 3)),
    );
    assert_near(
        topology::sample_backward_with(cx, &grid, &at, on_voxels, on_points, options)?
            .to_vec()?
            .as_flattened(),
        &expected,
    );
    let spread = topology::splat_with(cx, &grid, &at, on_points, options)?.to_vec()?;
    assert_near(
        &[spread.iter().zip(&values).map(|(a, b)| a * b).sum()],
        &[(0..40).map(|row| loss(points[row], row, background.and(Some(0.0)))).sum()],
    );
    assert_fails(
        topology::sample_with(cx, &grid, &at, on_voxels, options.with_background(f32::NAN)),
        "background",
    );
    Ok(())
}

#[apply(backends)]
fn a_constant_does_not_fade_and_no_mass_is_lost(
    stream: Stream,
    #[values(Basis::Linear, Basis::Quadratic)] basis: Basis,
) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        // Across the seams of leaves, lower nodes and root tiles.
        let (random, transform) = (&mut Random(4), Transform::new(0.1, 0.3)?);
        let members = [random.blob([0, 128, 4096], 9, 900)];
        let grid = build_at(cx, &members, &[transform])?;
        let reach = if basis == Basis::Linear { 1.0 } else { 1.5 };
        let mut places = [0.0, 0.5, -0.5, 0.3, reach - 1e-6, 1e-6 - reach]
            .map(|by| by * 0.1)
            .into_iter()
            .cycle();
        let points = Vec::from_iter(members[0].iter().map(|&voxel| {
            transform.to_world(voxel).map(|c| c + places.nth(random.pick(&[0, 1, 2])).unwrap())
        }));
        let (len, points) = (points.len(), cx.upload(&points)?);
        let (stored, options) =
            (cx.upload(&vec![300.0; len])?, SampleOptions::default().with_basis(basis));
        let heat = Features::new(&stored, 1);
        let sampled = topology::sample_with(cx, &grid, &points, heat, options)?.to_vec()?;
        assert!(sampled.iter().all(|value| (value - 300.0).abs() < 1e-3), "{sampled:?}");
        let spread = topology::splat_with(cx, &grid, &points, heat, options)?.to_vec()?;
        assert_near(&[spread.iter().sum()], &[300.0 * len as f64]);
        let slopes = topology::sample_backward_with(cx, &grid, &points, heat, heat, options)?;
        assert!(slopes.to_vec()?.as_flattened().iter().all(|slope| slope.abs() < 0.01));
        Ok(())
    })
}

#[apply(backends)]
fn the_centres_of_inactive_voxels_read_zeros(stream: Stream) -> Result<()> {
    let cx = Context::new(stream);
    let grid = build_at(&cx, &[Random(5).blob([0; 3], 9, 300)], &[Transform::new(0.1, 0.3)?])?;
    let (wide, stored) = (
        topology::dilate(&cx, &grid, Neighbors::Vertex)?,
        cx.upload(&Random(6).numbers(grid.voxel_count()))?,
    );
    let (centres, values) =
        (topology::voxel_centers::<[f64; 3], _, _>(&cx, &wide)?, Features::new(&stored, 1));
    let expected = topology::inject(&cx, &grid, &wide, values, 0.0)?.to_vec()?;
    assert_same(&topology::sample(&cx, &grid, &centres, values)?.to_vec()?, &expected);
    Ok(())
}

#[apply(backends)]
fn transfer_by_maximum_has_one_winner(stream: Stream) -> Result<()> {
    let cx = Context::new(stream);
    let (grid, points) = (build(&cx, &[[[0; 3]].into()])?, cx.upload(&[[0.0f32; 3]; 2])?);
    let features =
        cx.upload(&[-3.0, -0.0, 5.0, f32::NEG_INFINITY, -3.0, 0.0, -f32::NAN, f32::NEG_INFINITY])?;
    let pooled = topology::pool(&cx, &grid, &points, Features::new(&features, 4), Reduction::Max)?;
    assert_eq!(format!("{:?}", pooled.values.to_vec()?), "[-3.0, -0.0, NaN, -inf]");
    let gradient = topology::pool_backward(&cx, &pooled.pooling, &cx.upload(&[1.0; 4])?)?;
    assert_eq!(gradient.to_vec()?, [1.0, 1.0, 0.0, 1.0, 0.0, 0.0, 1.0, 0.0]);
    Ok(())
}

/// The results of all operators, with two channels of ones.
fn all_results<S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    grids: &Grids,
    points: &[[f32; 3]],
) -> [cuscratch::Result<Vec<f32>>; 6] {
    std::array::from_fn(|which| {
        let stored = (
            cx.upload(points)?,
            cx.upload(&vec![1.0; 2 * grids.voxel_count()])?,
            cx.upload(&vec![1.0; 2 * points.len()])?,
        );
        let (points, on_voxels, on_points) =
            (&stored.0, Features::new(&stored.1, 2), Features::new(&stored.2, 2));
        match which {
            0 => topology::sample(cx, grids, points, on_voxels)?.to_vec(),
            1 => topology::splat(cx, grids, points, on_points)?.to_vec(),
            2 => {
                topology::sample_backward(cx, grids, points, on_voxels, on_points)?.cast()?.to_vec()
            }
            _ => {
                let pooled = topology::pool(cx, grids, points, on_points, REDUCTIONS[which - 3])?;
                topology::pool_backward(cx, &pooled.pooling, &pooled.values)?.to_vec()
            }
        }
    })
}

#[apply(backends)]
fn transfer_of_nothing_and_of_bad_points(stream: Stream) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let (none, corner) =
            (build(cx, &[Voxels::new()])?, build(cx, &[[[i32::MAX; 3], [0; 3]].into()])?);
        let (far, bad) = (
            [[3e9, 3e9, 3e9], [f32::MIN, 0.0, 0.0]],
            [[7.0; 3], [0.0, f32::NAN, 0.0], [f32::INFINITY; 3]],
        );
        let unchecked = all_results(&cx.with_value_checks(false), &corner, &bad);
        let results = [
            all_results(cx, &none, &far),
            all_results(cx, &corner, &[]),
            all_results(cx, &corner, &far),
            unchecked,
        ];
        for result in results.into_iter().flatten() {
            assert!(result?.iter().all(|&value| value == 0.0));
        }
        all_results(cx, &corner, &bad)
            .into_iter()
            .for_each(|result| assert_fails(result, "row 1 of `points` is not finite"));
        let (points, three) = (cx.upload(&far)?, cx.upload(&[0.0; 3])?);
        assert_fails(
            topology::sample(cx, &corner, &points, Features::new(&three, 1)),
            "`features`",
        );
        Ok(())
    })
}
