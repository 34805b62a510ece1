//! How much scratch the operators take, and what they do when there is none.

use cuscratch::testing::{Failing, FailingPool};
use cuscratch::{Arena, ArenaPool};
use cuscratch_kit::outputs::Snapshot;

use crate::support::*;

/// Fails each allocation of `operator` in turn. `operator` returns something that identifies its
/// result.
pub(crate) fn assert_survives_each_failure<T>(
    stream: &Stream,
    is_same: fn(&T, &T) -> bool,
    operator: &dyn Fn(&AnyContext) -> cuscratch::Result<T>,
) -> Result<()> {
    let live = TrackedPool::default();
    let pool = FailingPool::new(live.clone());
    let cx = Context::new(stream.clone()).with_scratch_in::<Failing<Tracked>>(pool.clone());
    let cx = cx.with_output_in::<Failing<Tracked>>(pool.clone()).erase();
    let expected = operator(&cx)?;
    let allocations = live.usage().allocations;
    assert!(allocations > 0);
    for served in 0..allocations {
        pool.fail_after(served);
        assert!(
            matches!(operator(&cx), Err(Error::OutOfMemory { bytes: 1.., .. })),
            "allocation {served}"
        );
        assert_eq!(live.usage().current_bytes, 0);
        assert!(is_same(&operator(&cx)?, &expected));
    }
    Ok(())
}

#[apply(backends)]
fn every_allocation_may_fail(stream: Stream) -> Result<()> {
    let inputs = Inputs::new(&Context::new(stream.clone()), 300, 1)?;
    let agree = |found: &Snapshot, expected: &Snapshot| found.check_against(expected).is_ok();
    OPERATORS.iter().try_for_each(|(name, run)| {
        println!("{name}");
        assert_survives_each_failure(&stream, agree, &|cx| run(cx, &inputs)?.snapshot())
    })
}

#[apply(backends)]
fn large_scratch_follows_touched_nodes_not_root_tiles(stream: Stream) -> Result<()> {
    let (cx, scratch) = tracking_scratch(stream);
    let apart = oracle::cube([0; 3], [3, 7, 7]).map(|tile| tile.map(|c| 4096 * c + 100)).collect();
    let grid = build(&cx, &[apart])?;
    scratch.reset();
    assert_eq!(topology::dilate(&cx, &grid, Neighbors::Vertex)?.voxel_count(), 6912);
    assert!(scratch.usage().peak_bytes < 2 << 20);
    Ok(())
}

#[apply(backends)]
fn a_pass_stays_within_its_scratch_limit(stream: Stream) -> Result<()> {
    let (cx, scratch) = tracking_scratch(stream);
    let solid = topology::from_dense(&cx, &[IndexBox::new([0; 3], [255; 3])], Transform::IDENTITY)?;
    let sparse = build(&cx, &[Random(2).blob([2048; 3], 2000, 300)])?;
    for grid in [solid, sparse] {
        for pass in [
            Pass::refine([1, 2, 3]),
            Pass::coarsen(4),
            Pass::conv(3, 1),
            Pass::conv(3, 2),
            Pass::box_dilate(-4, 4),
        ] {
            scratch.reset();
            let larger =
                topology::chain(&cx, &grid, &[pass])?.bytes().len().max(grid.bytes().len());
            assert!(scratch.usage().peak_bytes <= (1 << 20) + larger / 2, "{pass:?}");
        }
    }
    Ok(())
}

#[apply(backends)]
fn a_steady_loop_in_an_arena_allocates_nothing(stream: Stream) -> Result<()> {
    let (cx, underneath) = tracking_scratch(stream);
    let arena = ArenaPool::new(cx.scratch(), 32 << 20)?;
    let cx = cx
        .with_scratch_in::<Arena<Tracked>>(arena.clone())
        .with_output_in::<Arena<Tracked>>(arena.clone());
    let members = mixed_members(1);
    let mut marks = Vec::new();
    for _ in 0..3 {
        topology::dilate(&cx, &build(&cx, &members)?, Neighbors::Face)?;
        marks.push(arena.high_water_bytes());
    }
    assert_eq!((underneath.usage().allocations, marks[0]), (1, marks[2]));
    Ok(())
}
