//! Eight threads, each on its own stream, call random operators with random allocators, and compare
//! every result with the CPU's. An argument gives the seconds; the default is 120.

mod support;

use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Result, ensure};
use cuscratch::prelude::*;
use cuscratch::{AnyBuffer, AnyPool, DevicePool, GpuInfo, Tracked, TrackedPool};
use cuscratch_kit::inputs::Inputs;
use cuscratch_kit::operators::OPERATORS;
use cuscratch_kit::outputs::Snapshot;
use cuscratch_kit::random::Random;
use support::MIB;

const THREADS: u64 = 8;
/// Small, since some of the memory is managed.
const SIZES: [usize; 3] = [300, 6000, 20_000];
const ROUNDS: u32 = 4;

/// Inputs on the GPU, and the CPU's result of each operator.
type Case = (Inputs, Vec<Snapshot>);

fn work(
    seed: u64,
    stream: &Stream,
    pools: &[TrackedPool<AnyBuffer>],
    cases: &[Case],
    time: Duration,
) -> Result<usize> {
    let (start, random, mut calls) = (Instant::now(), &mut Random(seed), 0);
    let mut pick = |len: usize| random.bits() as usize % len;
    while start.elapsed() < time {
        let [scratch, output] = [0; 2].map(|_| pools[pick(pools.len())].clone());
        let cx = Context::new(stream.clone())
            .with_scratch_in::<Tracked<_>>(scratch)
            .with_output_in::<Tracked<_>>(output);
        let ((inputs, expected), operator) = (&cases[pick(cases.len())], pick(OPERATORS.len()));
        let (name, run) = OPERATORS[operator];
        let found = run(&cx.erase(), inputs)?.snapshot()?;
        found.check_against(&expected[operator]).map_err(|error| error.context(name))?;
        calls += 1;
    }
    Ok(calls)
}

/// What the pools hold from the driver.
fn reserved_bytes() -> Result<usize> {
    let reserved = DevicePool::default().reserved_bytes()?;
    #[cfg(feature = "torch")]
    let reserved = reserved + cuscratch::torch::TorchPool::default().usage(0)?.reserved_bytes;
    Ok(reserved)
}

fn main() -> Result<()> {
    let seconds = env::args().find_map(|argument| argument.parse().ok()).unwrap_or(120);
    let (host, gpu) = (Context::new(Stream::host()), Context::new(Stream::cuda(0)?));
    let cases = SIZES.into_iter().zip(1..).map(|(len, seed)| {
        let on_host = Inputs::new(&host, len, seed)?;
        let expected = OPERATORS.iter().map(|(_, run)| run(&host.erase(), &on_host)?.snapshot());
        Ok((Inputs::new(&gpu, len, seed)?, expected.collect::<Result<_, _>>()?))
    });
    let cases = cases.collect::<Result<Vec<Case>>>()?;
    let pools = [
        AnyPool::new::<DeviceBuffer>(Default::default()),
        AnyPool::new::<UnifiedBuffer>(Default::default()),
        #[cfg(feature = "torch")]
        AnyPool::new::<TorchBuffer>(Default::default()),
    ]
    .map(TrackedPool::new);
    let streams = (0..THREADS).map(|_| Stream::cuda(0)).collect::<Result<Vec<_>, _>>()?;

    println!(
        "# on {}\nround\tcalls\tlive_bytes\treserved_mib\tpeak_managed_mib",
        GpuInfo::of(0)?.name
    );
    for round in 0..ROUNDS {
        let (pools, cases, time) = (&pools, &cases, Duration::from_secs(seconds) / ROUNDS);
        let calls = thread::scope(|scope| {
            let seeded = streams.iter().zip(u64::from(round) * THREADS..);
            let threads =
                Vec::from_iter(seeded.map(|(stream, seed)| {
                    scope.spawn(move || work(seed, stream, pools, cases, time))
                }));
            threads.into_iter().map(|thread| thread.join().unwrap()).sum::<Result<usize>>()
        })?;
        streams.iter().try_for_each(Stream::synchronize)?;
        let live: usize = pools.iter().map(|pool| pool.usage().current_bytes).sum();
        let [reserved, managed] =
            [reserved_bytes()?, pools[1].usage().peak_bytes].map(|bytes| bytes as f64 / MIB);
        println!("{round}\t{calls}\t{live}\t{reserved:.0}\t{managed:.0}");
        ensure!(live == 0, "memory has leaked");
    }
    Ok(())
}
