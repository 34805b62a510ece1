//! How much more time and memory ten times the input takes.

mod support;

use cuscratch::prelude::*;
use cuscratch_kit::inputs::Inputs;
use cuscratch_kit::operators::OPERATORS;
use cuscratch_kit::outputs::Outputs;
use support::{Bench, milliseconds};

const COLUMNS: [&str; 6] = ["op", "points", "ms", "tenfold_ms", "time_ratio", "memory_ratio"];

fn main() -> anyhow::Result<()> {
    let mut bench = Bench::new(&COLUMNS)?;
    let len = if bench.cx.device() == Device::Cpu { 30_000 } else { 1_000_000 };
    let inputs = [Inputs::new(&bench.cx, len, 1)?, Inputs::new(&bench.cx, 10 * len, 1)?];
    let host = Context::new(Stream::host());
    let on_host = Inputs::new(&host, len, 1)?;
    for &(operator, run) in OPERATORS {
        // The CPU would take minutes over the larger input.
        let check = |i: usize, found: &Outputs| {
            let expected = || run(&host.erase(), &on_host).unwrap().snapshot().unwrap();
            if i == 0 {
                found.snapshot().unwrap().check_against(&expected()).expect(operator);
            }
        };
        let measured = [0, 1].map(|i| {
            bench.measure(
                &format!("{operator}/{i}"),
                |cx| run(cx, &inputs[i]),
                |found| check(i, found),
            )
        });
        let [Some(small), Some(large)] = measured else { continue };
        let (time, memory) =
            (large.median_ms / small.median_ms, large.peak_bytes as f64 / small.peak_bytes as f64);
        bench.record(&[
            operator.into(),
            len.to_string(),
            milliseconds(small.median_ms),
            milliseconds(large.median_ms),
            format!("{time:.1}"),
            format!("{memory:.1}"),
        ]);
    }
    bench.finish();
    Ok(())
}
