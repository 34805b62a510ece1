//! How much scratch the operators take, and what they do when there is none.

use cuscratch::testing::{Failing, FailingPool};
use cuscratch::topology::PointOptions;
use cuscratch::{Arena, ArenaPool};

use crate::support::*;

pub(crate) type Fallible = Context<Failing<Tracked>, Failing<Tracked>>;

/// Fails each allocation of `operator` in turn. `operator` returns something that identifies its
/// result.
pub(crate) fn assert_survives_each_failure<T: PartialEq>(
    stream: &Stream,
    operator: &dyn Fn(&Fallible) -> cuscratch::Result<T>,
) -> Result<()> {
    let live = TrackedPool::default();
    let pool = FailingPool::new(live.clone());
    let cx =
        Context::new(stream.clone()).with_scratch_in(pool.clone()).with_output_in(pool.clone());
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
        assert!(operator(&cx)? == expected);
    }
    Ok(())
}

#[apply(backends)]
fn every_allocation_may_fail(stream: Stream) -> Result<()> {
    let plain = Context::new(stream.clone());
    let grids = build(&plain, &mixed_members(1))?;
    let (ijk, offsets) = (topology::coordinates(&plain, &grids)?, grids.offsets());
    let points =
        plain.upload(&Vec::from_iter(ijk.to_vec()?.into_iter().map(|v| v.map(f64::from))))?;
    let (keep, masks) = (
        plain.upload(&vec![1u8; ijk.len()])?,
        plain.upload(&vec![[!0u64; 8]; grids.leaf_count()])?,
    );
    let (bytes, options) = (grids.to_bytes()?, PointOptions::default().with_rows());
    let passes =
        [Pass::conv(3, 2), Pass::dilate_by(Neighbors::Face, 2), Pass::coarsen(16), Pass::refine(2)];

    type Operator<'a> = &'a dyn Fn(&Fallible) -> cuscratch::Result<Vec<u8>>;
    let operators: [Operator; 20] = [
        &|cx| topology::from_ijk(cx, (&ijk, offsets), Transform::IDENTITY)?.to_bytes(),
        &|cx| {
            topology::from_points_with(cx, (&points, offsets), Transform::IDENTITY, options)?
                .grids
                .to_bytes()
        },
        &|cx| {
            topology::from_dense(cx, &[IndexBox::new([-2; 3], [20; 3])], Transform::IDENTITY)?
                .to_bytes()
        },
        &|cx| topology::refine(cx, &grids, 2)?.to_bytes(),
        &|cx| topology::coarsen(cx, &grids, 2)?.to_bytes(),
        &|cx| topology::dilate(cx, &grids, Neighbors::Vertex)?.to_bytes(),
        &|cx| topology::box_dilate(cx, &grids, 0, 2)?.to_bytes(),
        &|cx| topology::conv_grid(cx, &grids, 3, 2)?.to_bytes(),
        &|cx| topology::conv_transpose_grid(cx, &grids, 3, 2)?.to_bytes(),
        &|cx| topology::chain(cx, &grids, &passes)?.to_bytes(),
        &|cx| topology::prune(cx, &grids, &keep)?.to_bytes(),
        &|cx| topology::prune_leaves(cx, &grids, &masks)?.to_bytes(),
        &|cx| topology::merge(cx, &[&grids, &grids])?.to_bytes(),
        &|cx| topology::select(cx, &grids, &[3, 0])?.to_bytes(),
        &|cx| topology::concat(cx, &[&grids, &grids])?.to_bytes(),
        &|cx| topology::coordinates(cx, &grids)?.cast()?.to_vec(),
        &|cx| topology::lookup(cx, &grids, (&ijk, offsets))?.cast()?.to_vec(),
        &|cx| topology::inject(cx, &grids, &grids, Features::new(&keep, 1), 0)?.to_vec(),
        &|cx| GridBatch::from_bytes(cx, &bytes)?.to_bytes(),
        &|cx| grids.copy_to(cx)?.to_bytes(),
    ];
    operators.into_iter().try_for_each(|operator| assert_survives_each_failure(&stream, operator))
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
        topology::dilate(&cx, &*build(&cx, &members)?, Neighbors::Face)?;
        marks.push(arena.high_water_bytes());
    }
    assert_eq!((underneath.usage().allocations, marks[0]), (1, marks[2]));
    Ok(())
}
