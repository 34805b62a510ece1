//! The runner on buffers, against the plain calls of its model. On the host it rehearses, so that all but the
//! graph itself is tested there too.

use std::cell::RefCell;

use cuscratch::network::{ConvOptions, Direction, Filter, NormOptions, Voxelized, Voxelizer};
use cuscratch::testing::{Failing, FailingPool};
use cuscratch::topology::{Reduction, Runner};
use cuscratch::{AnyArray, AnyBuffer};

use crate::support::*;

const CHANNELS: usize = 4;
const WEIGHTS: usize = 27 * CHANNELS * CHANNELS;

fn weight(
    cx: &Context<impl ScratchBuffer, impl ScratchBuffer>,
    seed: u64,
) -> Result<AnyArray<f32>> {
    Ok(cx.erase().upload(Random(seed).points::<1>(WEIGHTS).as_flattened())?)
}

/// A dense map, a row for each voxel, and the row of each point.
fn model(
    cx: &AnyContext,
    points: Features<'_>,
    weight: &AnyArray<f32>,
) -> cuscratch::Result<[AnyArray<f32>; 3]> {
    let voxelizer =
        Voxelizer::new([0.0; 3], [1.0; 3], 1.0 / 32.0).with_max_points(3).with_max_voxels(3000);
    let Voxelized { grids: fine, features, rows, shape, .. } =
        network::voxelize::<f32, _, _, _>(cx, points, None, &voxelizer)?;
    let (same, down) = (ConvGeometry::new(3, 1), ConvGeometry::new(3, 2));
    let (shape, pass) = shape.after(down, Direction::Forward)?;
    let coarse = topology::chain(cx, &fine, &[pass])?;
    let conv = |map: &network::KernelMap<AnyBuffer>, x: &AnyArray<f32>, direction| {
        let options = ConvOptions::default()
            .with_bias(weight.view().slice(..CHANNELS)?)
            .with_direction(direction);
        network::conv(cx, map, Features::new(x, CHANNELS), Filter::new(weight, CHANNELS), options)
    };
    let x = conv(&network::kernel_map(cx, &fine, &fine, same)?, &features, Direction::Forward)?;
    let between = network::kernel_map(cx, &fine, &coarse, down)?;
    let y = network::pool(cx, &between, Features::new(&x, CHANNELS), Reduction::Mean)?.values;
    let dense = network::to_dense(cx, &coarse, Features::new(&y, CHANNELS), shape.bounds())?;
    Ok([dense, conv(&between, &y, Direction::Transposed)?, rows.cast()?])
}

/// Some lie outside the box.
fn sweep(random: &mut Random, len: usize) -> Vec<f32> {
    random.points::<CHANNELS>(len).as_flattened().iter().map(|number| 1.05 * number).collect()
}

#[track_caller]
fn assert_is_plain(
    cx: &AnyContext,
    found: &[Buffer<f32, impl ScratchBuffer>; 3],
    points: &[f32],
    weight: &AnyArray<f32>,
) -> Result<()> {
    let expected = model(cx, Features::new(&cx.upload(points)?, CHANNELS), weight)?;
    for (result, (found, expected)) in found.iter().zip(expected).enumerate() {
        let (found, expected) = (found.to_vec()?, expected.to_vec()?);
        assert_eq!(found.len(), expected.len(), "result {result}");
        for (at, (a, b)) in found.iter().zip(expected).enumerate() {
            let is_close = a.to_bits() == b.to_bits() || (a - b).abs() <= 1e-5 * b.abs();
            assert!(is_close, "result {result} has {a:e} at {at}, not {b:e}");
        }
    }
    Ok(())
}

#[apply(backends)]
fn sweeps_of_any_size_equal_the_plain_calls_in_flat_memory(stream: Stream) -> Result<()> {
    let each = if stream.device() == Device::Cpu { 4 } else { 260 };
    let ((cx, pool), plain) = (tracking_scratch(stream.clone()), Context::new(stream).erase());
    let (weight, mut random) = (weight(&plain, 1)?, Random(2));
    let mut runner = Runner::new(&cx, |cx, [points]| model(cx, points, &weight)).rehearsing();
    // The last passes the cap on voxels.
    for (most, captures) in [300, 900, 2500, 7000].into_iter().zip(1..) {
        let mut held = None;
        for number in 0..each {
            let len = if number == 0 { most } else { 1 + random.bits() as usize % most };
            let points = sweep(&mut random, len);
            assert_is_plain(
                &plain,
                &runner.run([Features::new(&points, CHANNELS)])?,
                &points,
                &weight,
            )?;
            let now = pool.usage().current_bytes;
            assert_eq!((runner.captures(), now), (captures, *held.get_or_insert(now)));
        }
    }
    drop(runner);
    assert_eq!(pool.usage().current_bytes, 0);
    Ok(())
}

#[apply(backends)]
fn empty_stray_and_far_larger_sweeps_give_the_plain_results(stream: Stream) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let (weight, mut random) = (weight(cx, 1)?, Random(3));
        let mut runner = Runner::new(cx, |cx, [points]| model(cx, points, &weight)).rehearsing();
        let mut with_nan = sweep(&mut random, 200);
        with_nan[41] = f32::NAN;
        // The fifth has no more points than the fourth, but far more voxels.
        let (stray, heap) = (vec![7.0; 40], vec![0.5; 800]);
        for points in [
            vec![],
            stray.clone(),
            stray,
            heap,
            with_nan,
            vec![],
            sweep(&mut random, 2000),
            sweep(&mut random, 1),
        ] {
            assert_is_plain(
                cx,
                &runner.run([Features::new(&points, CHANNELS)])?,
                &points,
                &weight,
            )?;
        }
        Ok(())
    })
}

#[apply(backends)]
fn an_error_is_the_plain_call_s_and_the_next_sweep_is_served(stream: Stream) -> Result<()> {
    let cx = Context::new(stream);
    let mut runner = Runner::new(&cx, |cx, [points]: [Features<'_, [f32; 3]>; 1]| {
        let grid = topology::from_points(cx, points.values(), Transform::IDENTITY)?;
        let wider = topology::chain(cx, &grid, &[Pass::dilate(Neighbors::Face), Pass::coarsen(2)])?;
        Ok([topology::coordinates(
            cx,
            &topology::merge(cx, &[&wider, &topology::coarsen(cx, &grid, 2)?])?,
        )?])
    })
    .rehearsing();
    let mut voxels = |points: &[[f32; 3]]| runner.run([Features::new(points, 1)])?[0].to_vec();
    assert_eq!(voxels(&[[0.0; 3], [20.0; 3]])?.len(), 8);
    assert_fails(voxels(&[[0.0; 3], [f32::NAN; 3]]), "row 1 of `points` is not finite");
    for _ in 0..2 {
        assert_eq!(voxels(&[[1.0; 3]])?, [[0, 0, 0], [0, 0, 1], [0, 1, 0], [1, 0, 0]]);
    }
    Ok(())
}

#[apply(backends)]
fn a_weight_that_is_changed_or_replaced_is_followed(stream: Stream) -> Result<()> {
    let cx = Context::new(stream).erase();
    let (held, points) = (RefCell::new(weight(&cx, 1)?), sweep(&mut Random(4), 500));
    let mut runner =
        Runner::new(&cx, |cx, [points]| model(cx, points, &held.borrow())).rehearsing();
    for step in 0..6 {
        match step {
            2 => held.borrow_mut().copy_from(&weight(&cx, 2)?)?,
            4 => *held.borrow_mut() = weight(&cx, 3)?,
            _ => {}
        }
        assert_is_plain(
            &cx,
            &runner.run([Features::new(&points, CHANNELS)])?,
            &points,
            &held.borrow(),
        )?;
    }
    assert_eq!(runner.captures(), if cx.device() == Device::Cpu { 1 } else { 3 });
    Ok(())
}

#[apply(backends)]
fn a_weight_that_the_model_computes_is_not_packed_for_good(stream: Stream) -> Result<()> {
    let cx = Context::new(stream).erase();
    let mut runner =
        Runner::new(&cx, |cx, [points, weight]| model(cx, points, &cx.upload(weight.values())?))
            .rehearsing();
    for seed in 0..3 {
        let (weight, points) = (weight(&cx, seed)?, sweep(&mut Random(seed), 500));
        let found =
            runner.run([Features::new(&points, CHANNELS), Features::new(&weight, WEIGHTS)])?;
        assert_is_plain(&cx, &found, &points, &weight)?;
    }
    assert_eq!(runner.captures(), 1);
    Ok(())
}

/// A GPU sorts a table for so wide a layer only in a runner. Numbers of few digits make each sum exact.
#[apply(backends)]
fn a_wide_layer_on_few_rows_is_the_plain_one(stream: Stream) -> Result<()> {
    const WIDTH: usize = 128;
    let cx = Context::new(stream).erase();
    let weight = (0..9 * WIDTH * WIDTH).map(|at| (at * at % 7) as f32 - 3.0);
    let weight = cx.upload(&Vec::from_iter(weight))?;
    let layer = |cx: &AnyContext, [points]: [Features<'_>; 1]| {
        let voxelizer = Voxelizer::new([0.0; 3], [1.0; 3], 0.05).with_max_points(1);
        let Voxelized { grids, features, .. } =
            network::voxelize::<f32, _, _, _>(cx, points, None, &voxelizer)?;
        let map = network::kernel_map(cx, &grids, &grids, ConvGeometry::new([3, 1, 3], 1))?;
        let (x, filter) = (Features::new(&features, WIDTH), Filter::new(&weight, WIDTH));
        Ok([network::conv(cx, &map, x, filter, Default::default())?])
    };
    let mut runner = Runner::new(&cx, layer).rehearsing();
    for rows in [3000, 2500] {
        let points = Random(8).points::<WIDTH>(rows);
        let points =
            Vec::from_iter(points.as_flattened().iter().map(|it| (32.0 * it).floor() / 32.0));
        let points = cx.upload(&points)?;
        let input = [Features::new(&points, WIDTH)];
        assert_same(&runner.run(input)?[0].to_vec()?, &layer(&cx, input)?[0].to_vec()?);
    }
    Ok(())
}

#[apply(backends)]
fn passing_the_ceiling_is_an_error_for_that_sweep_alone(stream: Stream) -> Result<()> {
    const CEILING: usize = 8 << 20;
    let ((cx, pool), plain) = (tracking_scratch(stream.clone()), Context::new(stream).erase());
    let (weight, mut random) = (weight(&plain, 1)?, Random(5));
    let mut runner = Runner::new(&cx, |cx, [points]| model(cx, points, &weight))
        .rehearsing()
        .with_max_bytes(CEILING);
    let (small, huge) = (sweep(&mut random, 300), plain.upload(&sweep(&mut random, 200_000))?);
    for _ in 0..2 {
        assert_is_plain(&plain, &runner.run([Features::new(&small, CHANNELS)])?, &small, &weight)?;
        assert!(matches!(
            runner.run([Features::new(&huge, CHANNELS)]),
            Err(Error::TooLarge { .. })
        ));
    }
    assert!(pool.usage().peak_bytes <= CEILING + size_of_val(&small[..]));
    Ok(())
}

/// A first sweep, a replay, and a growth.
fn fail_each_allocation<B: ScratchBuffer<Pool: Default>>(stream: Stream) -> Result<()> {
    let (tracked, plain) = (TrackedPool::<B>::default(), Context::new(stream).erase());
    let failing = FailingPool::<Tracked<B>>::new(tracked.clone());
    let cx = plain
        .with_scratch_in::<Failing<_>>(failing.clone())
        .with_output_in::<Failing<_>>(failing.clone());
    let (weight, sweeps) =
        (weight(&plain, 1)?, [60, 50, 200].map(|len| sweep(&mut Random(6), len)));
    for served in (0..).step_by(if plain.device() == Device::Cpu { 13 } else { 1 }) {
        let (mut runner, mut has_failed) =
            (Runner::new(&cx, |cx, [points]| model(cx, points, &weight)).rehearsing(), false);
        failing.fail_after(served);
        for points in &sweeps {
            let found = match runner.run([Features::new(points, CHANNELS)]) {
                Err(Error::OutOfMemory { .. }) => {
                    has_failed = true;
                    runner.run([Features::new(points, CHANNELS)])?
                }
                other => other?,
            };
            assert_is_plain(&plain, &found, points, &weight)?;
        }
        drop(runner);
        assert_eq!(tracked.usage().current_bytes, 0, "after {served}");
        if !has_failed {
            assert!(served > 50);
            break;
        }
    }
    Ok(())
}

#[apply(backends)]
fn each_allocation_may_fail(stream: Stream) -> Result<()> {
    fail_each_allocation::<DeviceBuffer>(stream)
}

#[cfg(feature = "torch")]
#[apply(backends)]
fn each_allocation_from_torch_may_fail(stream: Stream) -> Result<()> {
    fail_each_allocation::<TorchBuffer>(stream)
}

#[apply(backends)]
fn what_would_count_padding_is_named(stream: Stream) -> Result<()> {
    type Step = fn(&AnyContext, &Grids, Features<'_>) -> cuscratch::Result<AnyArray<f32>>;
    let steps: [(Step, &str); 4] = [
        (|cx, grid, _| cx.output().zeros(grid.voxel_count()), "`voxel_count`"),
        (
            |cx, _, x| {
                Ok(network::batch_norm::<f32, f32, _, _>(cx, x, NormOptions::default())?.values)
            },
            "a batch norm in training",
        ),
        (
            |cx, grid, _| topology::coordinates(cx, &topology::select(cx, grid, &[0])?)?.cast(),
            "counts on the host",
        ),
        (|cx, grid, _| cx.output().zeros(grid.rows() + 1), "a result whose length"),
    ];
    let (cx, points) = (Context::new(stream), Random(7).points::<3>(50));
    for (step, name) in steps {
        let mut runner = Runner::new(&cx, |cx, [points]| {
            let grid = topology::from_points(
                cx,
                points.values().cast::<[f32; 3]>()?,
                Transform::new(0.1, 0.0)?,
            )?;
            Ok([step(cx, &grid, points)?])
        })
        .rehearsing();
        assert_fails(runner.run([Features::new(points.as_flattened(), 3)]), name);
    }
    Ok(())
}

#[apply(backends)]
fn a_grid_does_not_outlast_its_call(stream: Stream) -> Result<()> {
    let (cx, kept) = (Context::new(stream), RefCell::new(None));
    let mut runner = Runner::new(&cx, |cx, [ijk]: [Features<'_, [i32; 3]>; 1]| {
        let grid = topology::from_ijk(cx, ijk.values(), Transform::IDENTITY)?;
        Ok([topology::coordinates(cx, kept.borrow_mut().insert(grid))?])
    })
    .rehearsing();
    // Voxels that repeat no longer have a row for each of the input's.
    for (ijk, voxels) in
        [([[1; 3], [0; 3]], 2), ([[2; 3], [0; 3]], 2), ([[1; 3]; 2], 1), ([[1; 3], [0; 3]], 2)]
    {
        assert_eq!(runner.run([Features::new(&ijk, 1)])?[0].len(), voxels);
    }
    assert_fails(topology::coordinates(&cx, kept.borrow().as_ref().unwrap()), "made in a runner");
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_a_wait_is_named_and_leaves_the_stream_usable() -> Result<()> {
    let cx = Context::new(gpu());
    let mut runner =
        Runner::new(&cx, |cx, [x]: [Features<'_>; 1]| Ok([cx.upload(&x.values().to_vec()?)?]));
    assert_fails(runner.run([Features::new(&[1.0], 1)]), "cannot be captured");
    assert_eq!(cx.upload(&[1u8])?.to_vec()?, [1]);
    Ok(())
}
