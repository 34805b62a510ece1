//! The block manager on a grid of 314 million voxels.

mod support;

use std::cell::RefCell;

use cuscratch::prelude::*;
use cuscratch::vbm::BlockOptions;
use cuscratch_kit::shells::Shells;
use support::{Bench, Measured, milliseconds};

const COLUMNS: [&str; 4] = ["what", "ms", "torch_ms", "memsets"];
/// Rebuilds are timed this many at a time, with one synchronize.
const PIPELINED: usize = 100;

fn main() -> anyhow::Result<()> {
    let mut bench = Bench::new(&COLUMNS)?;
    let cx = bench.cx.clone();
    let grid = Shells::new(&cx, "thick2048", 1)?.grids;
    #[cfg(feature = "torch")]
    let (ops, device) = (cuscratch::torch::Ops::new(), bench.device());
    #[cfg(feature = "torch")]
    let shared = ops.copy_to(&grid, device)?;
    let rows = grid.voxel_count();
    assert_eq!(rows, 313_981_696);

    for log2_width in [7, 9, 12] {
        let blocks = RefCell::new(vbm::build(
            &cx,
            &grid,
            BlockOptions::default().with_log2_width(log2_width),
        )?);
        let (built, words) =
            (blocks.borrow().jump_map().to_vec()?, blocks.borrow().jump_map().len());
        let target = cx.output().zeros::<u64>(words)?;
        // SAFETY: the fill covers exactly `target`, on its stream.
        let memset = |cx: &cuscratch::AnyContext| unsafe {
            cuscratch::internal::fill(cx.stream(), target.device_ptr(), 0, 8 * words)
        };
        let memsets = bench.measure(
            &format!("memset/{log2_width}"),
            |cx| (0..PIPELINED).try_for_each(|_| memset(cx)),
            |()| (),
        );
        // So that a rebuild which wrote nothing would not pass the check.
        let jumps = blocks.borrow().jump_map().device_ptr();
        // SAFETY: the fill covers exactly the jump map, on its stream, and a rebuild follows it.
        unsafe { cuscratch::internal::fill(cx.stream(), jumps, 0, 8 * words)? };
        let rebuilds = bench.measure(
            &format!("rebuild/{log2_width}"),
            |cx| (0..PIPELINED).try_for_each(|_| blocks.borrow_mut().rebuild(cx, &grid)),
            |()| assert!(blocks.borrow().jump_map().to_vec().unwrap() == built),
        );
        #[cfg(feature = "torch")]
        bench.through_tensors(&format!("{PIPELINED} rebuilds/{log2_width}"), &rebuilds, |_| {
            let options = BlockOptions::default().with_log2_width(log2_width);
            let (blocks, shared) =
                (RefCell::new(ops.build_blocks(&shared, options).unwrap()), &shared);
            move |ops| {
                (0..PIPELINED)
                    .try_for_each(|_| ops.rebuild_blocks(&mut blocks.borrow_mut(), shared))
            }
        });
        let (Some(memsets), Some(rebuilds)) = (memsets, rebuilds) else { continue };
        let each = |ms: f64| ms / PIPELINED as f64;
        let one = Measured {
            median_ms: each(rebuilds.median_ms),
            torch_median_ms: rebuilds.torch_median_ms.map(each),
            ..rebuilds
        };
        let ratio = format!("{:.2}", rebuilds.median_ms / memsets.median_ms);
        record(&mut bench, &format!("rebuild, L = {log2_width}"), Some(one), ratio);
    }

    let blocks = vbm::build(&cx, &grid, BlockOptions::default())?;
    let measured = bench.measure(
        "coordinates",
        |cx| vbm::coordinates(cx, &grid, &blocks),
        |voxels| {
            let found =
                topology::lookup(&cx, &grid, voxels.view().slice(rows - 1000..).unwrap()).unwrap();
            assert!(found.to_vec().unwrap().into_iter().eq(rows as i64 - 1000..rows as i64));
        },
    );
    #[cfg(feature = "torch")]
    let shared_blocks = ops.build_blocks(&shared, BlockOptions::default())?;
    record(&mut bench, "coordinates", measured, String::new());

    let values = cx.upload(&Vec::from_iter((0..rows).map(|row| (row % 1021) as f32)))?;
    let weights = [[[1.0; 3]; 3]; 3];
    let measured = bench.measure(
        "stencil",
        |cx| vbm::stencil(cx, &grid, &blocks, &values, &weights, 0.0),
        |sums| {
            let tail = rows - 1000..rows;
            let blocks =
                vbm::build(&cx, &grid, BlockOptions::default().with_rows(tail.clone())).unwrap();
            let neighbors =
                vbm::neighbors(&cx, &grid, &blocks, Neighbors::Vertex).unwrap().to_vec().unwrap();
            let sum = |(row, around): (usize, &[i64])| {
                around.iter().filter(|&&n| n >= 0).fold(row as i64 % 1021, |sum, n| sum + n % 1021)
                    as f32
            };
            assert_eq!(
                sums.view().slice(tail.clone()).unwrap().to_vec().unwrap(),
                Vec::from_iter(tail.zip(neighbors.chunks(26)).map(sum))
            );
        },
    );
    #[cfg(feature = "torch")]
    bench.through_tensors("stencil", &measured, |bench| {
        let (values, grid, blocks) = (bench.tensor::<f32>(&values, &[-1]), &shared, &shared_blocks);
        move |ops| ops.stencil(grid, blocks, &values, &weights, 0.0)
    });
    record(&mut bench, "27-neighbour sum", measured, String::new());
    bench.finish();
    Ok(())
}

fn record(bench: &mut Bench, what: &str, measured: Option<Measured>, memsets: String) {
    let Some(Measured { median_ms, torch_median_ms, .. }) = measured else { return };
    bench.record(&[
        what.to_owned(),
        milliseconds(median_ms),
        milliseconds(torch_median_ms),
        memsets,
    ]);
}
