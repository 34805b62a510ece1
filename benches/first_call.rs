//! What each operator's first call in a process adds, with an empty kernel cache and a full one.

use std::env;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context as _, Result, ensure};
use cuscratch::GpuInfo;
use cuscratch::prelude::*;
use cuscratch_kit::inputs::Inputs;
use cuscratch_kit::operators::{OPERATORS, Operator, strided_map};
use cuscratch_kit::outputs::Outputs;

const CHILD: &str = "CUSCRATCH_BENCH_OPERATOR";

/// These build a grid and a map first. Each is an operator of its own, and is timed apart.
const LAYERS: [&str; 2] = ["conv", "conv_depthwise"];

fn operators() -> impl Iterator<Item = (&'static str, Operator)> {
    let grid_and_map: Operator =
        |cx, i| Outputs::exact(cx.upload(&strided_map(cx, i)?.pairs()?.sources)?);
    OPERATORS.iter().copied().chain([("conv_grid_and_map", grid_and_map)])
}

/// The first call's time, less the second's.
fn added_ms((name, operator): (&str, Operator)) -> Result<f64> {
    let cx = Context::new(Stream::cuda(0)?);
    let inputs = Inputs::new(&cx, 50_000, 1)?;
    if LAYERS.contains(&name) {
        strided_map(&cx.erase(), &inputs)?;
        cx.stream().synchronize()?;
    }
    let timed = || -> Result<f64> {
        let start = Instant::now();
        operator(&cx.erase(), &inputs)?;
        cx.stream().synchronize()?;
        Ok(start.elapsed().as_secs_f64() * 1e3)
    };
    Ok(timed()? - timed()?)
}

fn main() -> Result<()> {
    if let Ok(name) = env::var(CHILD) {
        print!("{}", added_ms(operators().find(|o| o.0 == name).context("no such operator")?)?);
        return Ok(());
    }
    println!("# on {}\nop\tcold_ms\twarm_ms", GpuInfo::of(0)?.name);
    let filter =
        env::args().skip(1).find(|argument| !argument.starts_with('-')).unwrap_or_default();
    for (operator, _) in operators().filter(|o| o.0.contains(&filter)) {
        let cache = tempfile::tempdir()?;
        let in_new_process = || -> Result<f64> {
            let mut command = Command::new(env::current_exe()?);
            // NVRTC has a cache of its own.
            command.env(CHILD, operator).env("CUDA_CACHE_DISABLE", "1");
            let output = command.env("CUSCRATCH_CACHE_DIR", cache.path()).output()?;
            ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
            Ok(String::from_utf8(output.stdout)?.parse()?)
        };
        let (cold, warm) = (in_new_process()?, in_new_process()?);
        println!("{operator}\t{cold:.0}\t{warm:.1}");
    }
    Ok(())
}
