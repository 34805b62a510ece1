//! A whole step on grids of fixed capacity, captured once and replayed.

use cuscratch::topology::{Capacity, Change, FixedBatch};
use cuscratch::vbm::BlockOptions;
use cuscratch::{Arena, ArenaPool, Determinism, Graph};

use crate::support::*;

const WEIGHTS: &[[[f32; 3]; 3]; 3] = &[[[0.25, 0.5, 1.0]; 3]; 3];

/// Two clouds that breathe, and drift across the seams of leaves, lower nodes and root tiles.
fn points_at(step: usize, spread: f32) -> Vec<[f32; 3]> {
    let (drift, side) = (0.37 * step as f32 - 20.0, spread * (1.5 + (0.05 * step as f32).sin()));
    Vec::from_iter(
        Random(1)
            .points::<3>(600)
            .iter()
            .map(|&[x, y, z]| [drift + side * x, 30.0 + side * y, 9.0 + side * z]),
    )
}

#[rstest]
#[case::few(30)]
#[case::large(1000)]
#[ignore = "needs a GPU"]
fn gpu_replays_over_moving_points_equal_ordinary_steps(#[case] steps: usize) -> Result<()> {
    let all = TrackedPool::default();
    let cx = Context::new(gpu()).with_determinism(Determinism::Required);
    let cx = &cx.with_scratch_in::<Tracked>(all.clone()).with_output_in::<Tracked>(all.clone());
    let (offsets, pass) = (Offsets::from_counts([450, 150])?, Pass::dilate(Neighbors::Vertex));
    let (mut points, masses) =
        (cx.upload(&points_at(0, 6.0))?, cx.upload(&Random(2).numbers(600))?);
    let masses = Features::new(&masses, 1);

    let capacity = Capacity { rows: 12_000, leaves: 130, lower_nodes: 4, upper_nodes: 4 };
    let fresh = || FixedBatch::new(cx, [Transform::IDENTITY; 2], capacity);
    let (mut seeds, mut grids) = (fresh()?, fresh()?);
    let mut blocks = vbm::build(cx, &grids, BlockOptions::default())?;
    let arena = ArenaPool::new(cx.scratch(), 4 << 20)?;
    let inside = &cx
        .with_value_checks(false)
        .with_scratch_in::<Arena<Tracked>>(arena.clone())
        .with_output_in::<Arena<Tracked>>(arena.clone());
    let step = || {
        seeds.rebuild_from_points(inside, (&points, &offsets))?;
        grids.rebuild_by(inside, &seeds, pass)?;
        blocks.rebuild(inside, &grids)?;
        let density = topology::splat(inside, &grids, (&points, &offsets), masses)?;
        let smooth = vbm::stencil(inside, &grids, &blocks, &density, WEIGHTS, 0.0)?;
        topology::sample(inside, &grids, (&points, &offsets), Features::new(&smooth, 1))
    };
    // SAFETY: all that the step uses outlives the graph.
    let (graph, sampled) = unsafe { Graph::capture(&arena, step)? };
    let held = all.usage().current_bytes;

    for step in 0..steps {
        let allocations = all.usage().allocations;
        if step % 25 == 7 {
            points.copy_from(&points_at(step, 900.0))?;
            graph.replay()?;
            assert!(seeds.take_overflow()?.is_some());
            assert_same(&sampled.to_vec()?, &[0.0; 600]);
        }
        points.copy_from(&points_at(step, 6.0))?;
        graph.replay()?;
        assert_eq!((all.usage().allocations, all.usage().current_bytes), (allocations, held));

        let points = (&points, &offsets);
        let expected =
            topology::chain(cx, &topology::from_points(cx, points, Transform::IDENTITY)?, &[pass])?;
        assert_same_bytes(&grids.resolve(cx)?, &expected);
        let density = topology::splat(cx, &expected, points, masses)?;
        let smooth = vbm::stencil(
            cx,
            &expected,
            &vbm::build(cx, &expected, Default::default())?,
            &density,
            WEIGHTS,
            0.0,
        )?;
        assert_same(
            &sampled.to_vec()?,
            &topology::sample(cx, &expected, points, Features::new(&smooth, 1))?.to_vec()?,
        );
    }
    assert_eq!((seeds.take_overflow()?, grids.take_overflow()?), (None, None));
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_replays_clip_merge_and_prune() -> Result<()> {
    let (cx, bounds) = (&Context::new(gpu()), IndexBox::new([-18, 0, 0], [20, 34, 40]));
    let wall =
        topology::from_dense(cx, &[IndexBox::new([-20, 30, 8], [20, 40, 9])], Transform::IDENTITY)?;
    let capacity = Capacity { rows: 2000, leaves: 80, lower_nodes: 2, upper_nodes: 2 };
    let [mut a, mut b] =
        [(); 2].map(|()| FixedBatch::new(cx, Transform::IDENTITY, capacity).unwrap());
    let mut points = cx.upload(&points_at(0, 6.0))?;
    let keep = cx.upload(&Vec::from_iter((0..capacity.rows).map(|row| (row % 3) as u8)))?;
    let arena = ArenaPool::new(cx.scratch(), 4 << 20)?;
    let inside = &cx.with_scratch_in::<Arena>(arena.clone());
    let step = || {
        a.rebuild_from_points(inside, &points)?;
        b.rebuild_by(inside, &a, Change::Clip(bounds))?;
        a.rebuild_by(inside, &b, Change::Merge(&wall))?;
        b.rebuild_by(inside, &a, Change::Prune(keep.view()))
    };
    // SAFETY: all that the step uses outlives the graph.
    let (graph, ()) = unsafe { Graph::capture(&arena, step)? };
    for step in [9, 40, 70] {
        points.copy_from(&points_at(step, 6.0))?;
        graph.replay()?;
        let clipped =
            topology::clip(cx, &topology::from_points(cx, &points, Transform::IDENTITY)?, bounds)?;
        let merged = topology::merge(cx, &[&clipped, &wall])?;
        let pruned = topology::prune(cx, &merged, keep.view().slice(..merged.voxel_count())?)?;
        assert_same_bytes(&b.resolve(cx)?, &pruned);
    }
    Ok(())
}
