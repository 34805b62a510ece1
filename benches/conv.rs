//! The workloads of `conv.tsv`, through `Ops`. It needs `CUSCRATCH_DATA`.
//!
//! `room16@8` is room16 coarsened by 8.

mod conv {
    pub(crate) mod cases;
    pub(crate) mod layer;
    pub(crate) mod layered;
    pub(crate) mod unet;
}
mod support;

use std::cell::{LazyCell, RefCell};

use conv::cases::{self, Case};
use conv::layer::{self, Layer};
use conv::layered::Layered;
use conv::unet::Trainer;
use cuscratch::prelude::*;
use cuscratch::torch::tch::{self, Kind};
use cuscratch::torch::{TorchPool, allow_tf32, current_stream};
use support::{Bench, MIB, Row, milliseconds};

const COLUMNS: [&str; 6] = ["case", "op", "dtype", "channels", "ms", "peak_mib"];

fn main() -> anyhow::Result<()> {
    let mut bench = Bench::new(&COLUMNS)?;
    let (rows, device) = (Vec::from_iter(support::rows(include_str!("conv.tsv"))), bench.device());
    for name in cases::NAMES {
        let case = LazyCell::new(|| Case::new(name, device).unwrap());
        for row in rows.iter().filter(|row| row["case"].split('@').next() == Some(name)) {
            run(&mut bench, row, &case)?;
        }
    }
    bench.finish();
    Ok(())
}

fn run(
    bench: &mut Bench,
    row: &Row,
    case: &LazyCell<Case, impl FnOnce() -> Case>,
) -> anyhow::Result<()> {
    let (ops, channels) = (Ops::new(), row["channels"].parse()?);
    let kind = match row["dtype"] {
        "f16" => Kind::Half,
        "bf16" => Kind::BFloat16,
        _ => Kind::Float,
    };
    allow_tf32(row["dtype"] == "tf32")?;
    if let Some((shape, pass)) = row["op"].split_once('/') {
        let factor = row["case"].split_once('@').map_or(Ok(1), |(_, factor)| factor.parse())?;
        let (shape, learns) = (shape.parse()?, pass == "train");
        let layer = LazyCell::new(|| {
            Layer::of(&ops.coarsen(&case.grid, factor).unwrap(), "same", kind, shape, learns)
                .unwrap()
        });
        return measure(bench, row, || layer.run(), |found| layer.agrees(&found));
    }
    let (form, pass) = row["op"].split_once('_').unwrap_or(("same", row["op"]));
    match (form, pass) {
        ("same", "map") | ("map", "pairs") => {
            let build = || {
                let grid = ops.from_ijk((&case.ijk, &case.offsets), Transform::IDENTITY)?;
                let map = ops.kernel_map(&grid, &grid, 3, 1)?;
                if pass == "pairs" {
                    map.pairs()?;
                }
                Ok(map)
            };
            measure(bench, row, build, |map| case.is_paired_by(&map))
        }
        ("grid", _) => {
            let kernel = if pass == "2_2" { 2 } else { 3 };
            measure(
                bench,
                row,
                || ops.conv_grid(&case.grid, kernel, 2),
                |found| {
                    let on_host = ops.copy_to(&case.grid, tch::Device::Cpu)?;
                    Ok(found.to_bytes()? == ops.conv_grid(&on_host, kernel, 2)?.to_bytes()?)
                },
            )
        }
        ("tensors", _) => {
            let layer = LazyCell::new(|| Layer::new(case, "same", kind, channels, false).unwrap());
            let is_ours = |found| Ok(layer::is_close(&layer.run()?[0], &found, 1e-5));
            measure(bench, row, || Ok(layer.tap_by_tap().unwrap()), is_ours)
        }
        ("layers", "forward") => {
            let net = LazyCell::new(|| Layered::new(case).unwrap());
            measure(bench, row, || net.infer(case), |found| net.agrees(case, &found))
        }
        ("layers", _) => {
            let net = LazyCell::new(|| RefCell::new(Layered::new(case).unwrap()));
            let step = || net.borrow_mut().step(case);
            measure(bench, row, step, |loss| Ok(step()?.double_value(&[]) < loss.double_value(&[])))
        }
        ("unet", "forward") => {
            let net = LazyCell::new(|| Trainer::new(case));
            measure(bench, row, || net.infer(case), |found| net.agrees(case, &found))
        }
        ("unet", _) => {
            let net = LazyCell::new(|| RefCell::new(Trainer::new(case)));
            let step = || net.borrow_mut().step(case);
            measure(bench, row, step, |loss| Ok(step()?.double_value(&[]) < loss.double_value(&[])))
        }
        _ => {
            let layer =
                LazyCell::new(|| Layer::new(case, form, kind, channels, pass == "train").unwrap());
            measure(bench, row, || layer.run(), |found| layer.agrees(&found))
        }
    }
}

/// The peak is of all that one call takes from torch's pool, its results included.
fn measure<T>(
    bench: &mut Bench,
    row: &Row,
    call: impl Fn() -> cuscratch::Result<T>,
    is_right: impl FnOnce(T) -> anyhow::Result<bool>,
) -> anyhow::Result<()> {
    let cells = ["case", "op", "dtype", "channels"].map(|column| row[column].to_owned());
    let (name, stream) = (cells.join("/"), current_stream(bench.device())?);
    let check = || assert!(is_right(call().unwrap()).unwrap(), "{name} is wrong");
    let Some(ms) = bench.time(&name, &stream, &call, check) else { return Ok(()) };

    let mut peak = String::new();
    if let (Device::Cuda(ordinal), pool) = (stream.device(), TorchPool::default()) {
        pool.reset_peak(ordinal)?;
        let before = pool.usage(ordinal)?.allocated_bytes;
        call()?;
        peak = format!("{:.1}", (pool.usage(ordinal)?.peak_allocated_bytes - before) as f64 / MIB);
    }
    bench.record(&[&cells[..], &[milliseconds(ms), peak]].concat());
    Ok(())
}
