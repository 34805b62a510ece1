//! What each operator's first call in a process adds, with an empty kernel cache and a full one.

mod support;

use std::env;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};
use cuscratch::GpuInfo;
use cuscratch::prelude::*;
use support::inputs::Inputs;
use support::operators::{OPERATORS, Operator};
use support::verdict;

const CHILD: &str = "CUSCRATCH_BENCH_OPERATOR";
const MOST_COLD_MS: f64 = 3000.0;
const MOST_WARM_MS: f64 = 50.0;

/// The first call's time, less the second's.
fn added_ms(operator: Operator) -> Result<f64> {
    let cx = Context::new(Stream::cuda(0)?);
    let inputs = Inputs::new(&cx, 50_000, 1)?;
    let timed = || -> Result<f64> {
        let start = Instant::now();
        operator(&cx.erase(), &inputs)?;
        cx.stream().synchronize()?;
        Ok(start.elapsed().as_secs_f64() * 1e3)
    };
    Ok(timed()? - timed()?)
}

fn main() -> Result<()> {
    if let Ok(index) = env::var(CHILD) {
        print!("{}", added_ms(OPERATORS[index.parse::<usize>()?].1)?);
        return Ok(());
    }
    println!("# on {}\nop\tcold_ms\twarm_ms\ttime", GpuInfo::of(0)?.name);
    let filter =
        env::args().skip(1).find(|argument| !argument.starts_with('-')).unwrap_or_default();
    for (index, (operator, _)) in OPERATORS.iter().enumerate().filter(|o| o.1.0.contains(&filter)) {
        let cache = tempfile::tempdir()?;
        let in_new_process = || -> Result<f64> {
            let mut command = Command::new(env::current_exe()?);
            // NVRTC has a cache of its own.
            command.env(CHILD, index.to_string()).env("CUDA_CACHE_DISABLE", "1");
            let output = command.env("CUSCRATCH_CACHE_DIR", cache.path()).output()?;
            ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
            Ok(String::from_utf8(output.stdout)?.parse()?)
        };
        let (cold, warm) = (in_new_process()?, in_new_process()?);
        println!(
            "{operator}\t{cold:.0}\t{warm:.1}\t{}",
            verdict(cold <= MOST_COLD_MS && warm < MOST_WARM_MS)
        );
    }
    Ok(())
}
