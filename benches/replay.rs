//! Replays on grids of fixed capacity, beside the same calls that wait.

mod support;

use cuscratch::prelude::*;
use cuscratch::topology::{Capacity, FixedBatch};
use cuscratch::vbm::BlockOptions;
use cuscratch::{Arena, ArenaPool, Graph, Result};
use cuscratch_kit::random::Random;
use cuscratch_kit::shells::Shells;
use support::{Bench, milliseconds};

/// In percent.
const HEADROOM: u32 = 25;

fn main() -> anyhow::Result<()> {
    let mut bench = Bench::new(&["case", "waiting_ms", "replay_ms"])?;
    let (cx, pass) = (&bench.cx.clone(), Pass::dilate(Neighbors::Vertex));
    let room_for = |grids: &Grids| {
        FixedBatch::new(cx, grids.transforms(), Capacity::of(grids).with_headroom(HEADROOM))
    };

    let shell = Shells::new(cx, "shell64", 1)?;
    let dilate = || topology::chain(cx, &shell.grids, &[pass]);
    let (mut source, mut target) = (room_for(&shell.grids)?, room_for(&dilate()?)?);
    source.rebuild_from_ijk(cx, &shell.ijk)?;
    compare(&mut bench, "shell64/dilate", dilate, |cx| target.rebuild_by(cx, &source, pass))?;
    assert!(target.resolve(cx)?.to_bytes()? == dilate()?.to_bytes()?);

    let points = cx.upload(&Random(1).points::<3>(100_000))?;
    let voxels = Transform::new(1.0 / 64.0, 1.0 / 128.0)?;
    let waiting = || {
        let seeds = topology::from_points(cx, &points, voxels)?;
        let grid = topology::chain(cx, &seeds, &[pass])?;
        Ok((vbm::build(cx, &grid, BlockOptions::default())?, seeds, grid))
    };
    let (_, seeds, expected) = waiting()?;
    let (mut seeds, mut grid) = (room_for(&seeds)?, room_for(&expected)?);
    let mut blocks = vbm::build(cx, &grid, BlockOptions::default())?;
    let step = |cx: &Context<Arena>| {
        seeds.rebuild_from_points(cx, &points)?;
        grid.rebuild_by(cx, &seeds, pass)?;
        blocks.rebuild(cx, &grid)
    };
    compare(&mut bench, "uniform100k/step", waiting, step)?;
    assert!(grid.resolve(cx)?.to_bytes()? == expected.to_bytes()?);
    bench.finish();
    Ok(())
}

fn compare<T>(
    bench: &mut Bench,
    name: &str,
    waiting: impl Fn() -> Result<T>,
    mut step: impl FnMut(&Context<Arena>) -> Result<()>,
) -> Result<()> {
    let cx = bench.cx.clone();
    let arena = ArenaPool::new(cx.scratch(), 16 << 20)?;
    // SAFETY: `step` borrows all that it uses, and outlives the graph.
    let (graph, ()) =
        unsafe { Graph::capture(&arena, || step(&cx.with_scratch_in(arena.clone())))? };
    let waiting_ms = bench.time(&format!("{name}/waiting"), cx.stream(), waiting, || ());
    let replay_ms = bench.time(&format!("{name}/replay"), cx.stream(), || graph.replay(), || ());
    if let Some((waiting_ms, replay_ms)) = waiting_ms.zip(replay_ms) {
        bench.record(&[name.into(), milliseconds(waiting_ms), milliseconds(replay_ms)]);
    }
    Ok(())
}
