//! Every workload of `topology.tsv`. `docs/performance.md` has the method.

mod support;

use std::cell::LazyCell;

use cuscratch::prelude::*;
use cuscratch_kit::shells::{Shells, shifted};
use support::{Bench, MIB, Row, milliseconds};

const COLUMNS: [&str; 7] = ["case", "batch", "op", "ms", "torch_ms", "scratch_mib", "peak_mib"];

fn main() -> anyhow::Result<()> {
    let mut bench = Bench::new(&COLUMNS)?;
    let (rows, cx) =
        (Vec::from_iter(support::rows(include_str!("topology.tsv"))), bench.cx.clone());
    for rows in rows.chunk_by(|a, b| (a["case"], a["batch"]) == (b["case"], b["batch"])) {
        let batch = rows[0]["batch"].parse()?;
        let shells = LazyCell::new(|| Shells::new(&cx, rows[0]["case"], batch).unwrap());
        rows.iter().try_for_each(|row| run(&mut bench, row, &shells))?;
    }
    bench.finish();
    Ok(())
}

fn pass(op: &str) -> Pass {
    match op {
        "refine:3" => Pass::refine(3),
        "coarsen:3" => Pass::coarsen(3),
        "conv:3,2" => Pass::conv(3, 2),
        "conv:5,1" => Pass::conv(5, 1),
        "conv-transpose:3,2" => Pass::conv_transpose(3, 2),
        other => panic!("no operator is called {other}"),
    }
}

fn run(
    bench: &mut Bench,
    row: &Row,
    shells: &LazyCell<Shells, impl FnOnce() -> Shells>,
) -> anyhow::Result<()> {
    let cx = bench.cx.clone();
    let second = LazyCell::new(|| {
        let ijk = Vec::from_iter(shifted(&shells.ijk.to_vec().unwrap(), [5, 3, 1]));
        topology::from_ijk(&cx, (&cx.upload(&ijk).unwrap(), &shells.offsets), Transform::IDENTITY)
            .unwrap()
    });
    let keep = LazyCell::new(|| {
        let voxels = topology::coordinates(&cx, &shells.grids).unwrap().to_vec().unwrap();
        let keep = voxels.into_iter().map(|[i, j, k]| u8::from(i & 8 == 0 && (j + k) & 1 == 0));
        cx.upload(&Vec::from_iter(keep)).unwrap()
    });
    let call = |cx: &cuscratch::AnyContext| match row["op"] {
        "from_ijk" => topology::from_ijk(cx, (&shells.ijk, &shells.offsets), Transform::IDENTITY),
        "refine" => topology::refine(cx, &shells.grids, 2),
        "coarsen" => topology::coarsen(cx, &shells.grids, 2),
        "dilate" => topology::dilate(cx, &shells.grids, Neighbors::Vertex),
        "merge" => topology::merge(cx, &[&shells.grids, &second]),
        "prune" => topology::prune(cx, &shells.grids, &*keep),
        other => topology::chain(cx, &shells.grids, &[pass(other)]),
    };
    let expected: [usize; 3] =
        [row["voxels"].parse()?, row["leaves"].parse()?, row["output_bytes"].parse()?];
    let check = |grids: &GridBatch<_>| {
        assert_eq!([grids.voxel_count(), grids.leaf_count(), grids.bytes().len()], expected);
    };

    let name = format!("{}/{}/{}", row["case"], row["batch"], row["op"]);
    let measured = bench.measure(&name, call, check);
    #[cfg(feature = "torch")]
    bench.through_tensors(&name, &measured, |bench| {
        let ijk = (row["op"] == "from_ijk").then(|| bench.tensor::<i32>(&shells.ijk, &[-1, 3]));
        let keep = (row["op"] == "prune").then(|| bench.tensor::<u8>(&keep, &[-1]));
        // On torch's stream, as the plain call's are on its own.
        let copy = |grids: &Grids| Ops::new().copy_to(grids, bench.device()).unwrap();
        let (grids, second) = (copy(&shells.grids), (row["op"] == "merge").then(|| copy(&second)));
        move |ops| match (row["op"], &ijk, &keep, &second) {
            (_, Some(ijk), ..) => ops.from_ijk((ijk, &shells.offsets), Transform::IDENTITY),
            (_, _, Some(keep), _) => ops.prune(&grids, keep),
            (.., Some(second)) => ops.merge(&[&grids, second]),
            ("refine", ..) => ops.refine(&grids, 2),
            ("coarsen", ..) => ops.coarsen(&grids, 2),
            ("dilate", ..) => ops.dilate(&grids, Neighbors::Vertex),
            (other, ..) => ops.chain(&grids, &[pass(other)]),
        }
    });
    let Some(measured) = measured else { return Ok(()) };
    bench.record(&[
        row["case"].into(),
        row["batch"].into(),
        row["op"].into(),
        milliseconds(measured.median_ms),
        milliseconds(measured.torch_median_ms),
        format!("{:.2}", measured.scratch_bytes as f64 / MIB),
        format!("{:.1}", measured.peak_bytes as f64 / MIB),
    ]);
    Ok(())
}
