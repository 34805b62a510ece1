//! What the tests share.

pub(crate) mod floats;
mod solids;
pub(crate) mod surface;

use std::collections::HashMap;
use std::fmt::Debug;

pub(crate) use anyhow::Result;
pub(crate) use cuscratch::prelude::*;
use cuscratch::testing::{Poisoned, PoisonedPool};
pub(crate) use cuscratch::{AnyContext, Error, Tracked, TrackedPool};
pub(crate) use cuscratch_kit::data::{data_file, mesh, scan};
pub(crate) use cuscratch_kit::fit::influences;
pub(crate) use cuscratch_kit::inputs::Inputs;
pub(crate) use cuscratch_kit::operators::OPERATORS;
pub(crate) use cuscratch_kit::oracle::{Coord, Voxels};
pub(crate) use cuscratch_kit::outputs::Snapshot;
pub(crate) use cuscratch_kit::random::Random;
pub(crate) use cuscratch_kit::scan::{farthest, nearest, squared_distance, within};
pub(crate) use cuscratch_kit::solid::{Solid, wide};
pub(crate) use cuscratch_kit::{oracle, triangle};
pub(crate) use glam::{DVec3, Vec3};
pub(crate) use rstest::rstest;
pub(crate) use rstest_reuse::apply;
use rstest_reuse::template;
pub(crate) use solids::{Cloud, Solids, creature};

#[template]
#[rstest]
#[case::cpu(Stream::host())]
#[ignore = "needs a GPU"]
#[case::gpu(gpu())]
pub(crate) fn backends(#[case] stream: Stream) {}

pub(crate) fn gpu() -> Stream {
    Stream::cuda(0).unwrap()
}

/// A batch with an empty member, and voxels across the seams of leaves, lower nodes and root tiles.
pub(crate) fn mixed_members(seed: u64) -> Vec<Voxels> {
    let mut random = Random(seed);
    let seams = &random.blob([128, 4096, 70], 10, 200) | &random.blob([-4100, 300, 256], 20, 40);
    vec![random.blob([0; 3], 12, 600), Voxels::new(), seams, [[5, 6, 7]].into()]
}

pub(crate) fn build<S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    members: &[Voxels],
) -> Result<GridBatch<O>> {
    build_at(cx, members, &[Transform::IDENTITY])
}

pub(crate) fn build_at<S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    members: &[Voxels],
    transforms: &[Transform],
) -> Result<GridBatch<O>> {
    let offsets = Offsets::from_counts(members.iter().map(Voxels::len))?;
    let ijk = cx.upload(&Vec::from_iter(members.iter().flatten().copied()))?;
    Ok(topology::from_ijk(cx, (&ijk, &offsets), transforms)?)
}

pub(crate) fn each(members: &[Voxels], operator: impl Fn(&Voxels) -> Voxels) -> Vec<Voxels> {
    members.iter().map(operator).collect()
}

pub(crate) fn voxels_of(grids: &Grids) -> Result<Vec<Coord>> {
    Ok(topology::coordinates(&Context::new(grids.stream().clone()), grids)?.to_vec()?)
}

/// The rows are the oracle's, and the bytes are what the CPU builds from them directly.
#[track_caller]
pub(crate) fn assert_holds(grids: &Grids, expected: &[Voxels]) {
    let offsets = Offsets::from_counts(expected.iter().map(Voxels::len)).unwrap();
    assert_eq!(grids.offsets(), &offsets);
    assert_same(&voxels_of(grids).unwrap(), &oracle::rows(expected));
    let direct = build_at(&Context::new(Stream::host()), expected, grids.transforms()).unwrap();
    assert_same_bytes(grids, &direct);
}

#[track_caller]
pub(crate) fn assert_same_bytes(a: &Grids, b: &Grids) {
    assert_same(&a.to_bytes().unwrap(), &b.to_bytes().unwrap());
}

/// As `assert_eq`, but it shows only the first difference.
#[track_caller]
pub(crate) fn assert_same<T: PartialEq + Debug>(found: &[T], expected: &[T]) {
    if found != expected {
        let at = found.iter().zip(expected).take_while(|(a, b)| a == b).count();
        let (lengths, pair) = ((found.len(), expected.len()), (found.get(at), expected.get(at)));
        panic!("lengths {lengths:?}; at {at}, found and expected are {pair:?}");
    }
}

#[track_caller]
pub(crate) fn assert_fails<T: Debug>(result: cuscratch::Result<T>, message: &str) {
    let error = result.expect_err(message).to_string();
    assert!(error.contains(message), "`{error}` does not say `{message}`");
}

/// Runs `test` on memory that is full of garbage, and checks that nothing wrote out of bounds.
pub(crate) fn on_poisoned_memory(
    stream: Stream,
    test: impl FnOnce(&AnyContext) -> Result<()>,
) -> Result<()> {
    let pool = PoisonedPool::new(Default::default());
    let cx = Context::new(stream).with_scratch_in::<Poisoned>(pool.clone());
    test(&cx.with_output_in::<Poisoned>(pool.clone()).erase())?;
    assert_eq!(pool.overruns(), 0);
    Ok(())
}

/// A context whose scratch is counted by the returned pool.
pub(crate) fn tracking_scratch(stream: Stream) -> (Context<Tracked>, TrackedPool) {
    let pool = TrackedPool::default();
    (Context::new(stream).with_scratch_in(pool.clone()), pool)
}

/// Each member's voxels, and their rows.
pub(crate) fn row_map(members: &[Voxels]) -> HashMap<(usize, Coord), i64> {
    voxels_by_row(members).zip(0..).collect()
}

/// For each tap, the pairs of a source row and a target row.
pub(crate) fn pairs_by_tap(
    sources: &[Voxels],
    targets: &[Voxels],
    geometry: ConvGeometry,
) -> Vec<Vec<(i32, i32)>> {
    let (row_of, mut taps) =
        (row_map(sources), Vec::from_iter(oracle::steps(geometry).map(|_| Vec::new())));
    for ((member, voxel), target) in voxels_by_row(targets).zip(0..) {
        for (pairs, met) in taps.iter_mut().zip(oracle::met_by(voxel, geometry)) {
            pairs.extend(row_of.get(&(member, met)).map(|&source| (source as i32, target)));
        }
    }
    taps
}

/// Each member's number, and each of its voxels, in row order.
pub(crate) fn voxels_by_row(members: &[Voxels]) -> impl Iterator<Item = (usize, Coord)> {
    let member_of =
        members.iter().enumerate().flat_map(|(member, voxels)| voxels.iter().map(move |_| member));
    member_of.zip(oracle::rows(members))
}
