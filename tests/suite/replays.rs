//! A whole step on grids of fixed capacity, captured once and replayed.

use cuscratch::topology::{Capacity, FixedBatch, SampleOptions};
use cuscratch::vbm::{BlockOptions, FixedBlocks};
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

    let mut capacity = Capacity::default();
    (capacity.rows, capacity.leaves, capacity.lower_nodes, capacity.upper_nodes) =
        (12_000, 130, 4, 4);
    let fresh = || FixedBatch::new(cx, [Transform::IDENTITY; 2], capacity);
    let (mut seeds, mut grids) = (fresh()?, fresh()?);
    let mut blocks = FixedBlocks::new(cx, &grids, BlockOptions::default())?;
    let arena = ArenaPool::new(cx.scratch(), 4 << 20)?;
    let inside = &cx
        .with_scratch_in::<Arena<Tracked>>(arena.clone())
        .with_output_in::<Arena<Tracked>>(arena.clone());
    let step = || {
        seeds.rebuild_from_points(inside, (&points, &offsets))?;
        grids.rebuild_by(inside, &seeds, pass)?;
        blocks.rebuild(inside, &grids)?;
        let density = grids.splat(inside, (&points, &offsets), masses, SampleOptions::default())?;
        let smooth = blocks.stencil(inside, &grids, &density, WEIGHTS, 0.0)?;
        grids.sample(
            inside,
            (&points, &offsets),
            Features::new(&smooth, 1),
            SampleOptions::default(),
        )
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
        let expected = topology::chain(
            cx,
            &*topology::from_points(cx, points, Transform::IDENTITY)?,
            &[pass],
        )?;
        assert_same_bytes(&*grids.resolve(cx)?, &expected);
        let density = topology::splat(cx, &expected, points, masses)?;
        let smooth = vbm::stencil(
            cx,
            &expected,
            &*vbm::build(cx, &expected, Default::default())?,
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
