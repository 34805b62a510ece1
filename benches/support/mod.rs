//! How every benchmark measures and reports.

#![allow(dead_code, reason = "each benchmark uses a part of it")]

pub(crate) mod searches;
#[cfg(feature = "torch")]
mod tensors;

use std::collections::HashMap;
use std::time::{Duration, Instant};

use criterion::Criterion;
use cuscratch::prelude::*;
use cuscratch::{AnyBuffer, AnyContext, AnyPool, GpuInfo, Tracked, TrackedPool};

pub(crate) const MIB: f64 = (1 << 20) as f64;
/// Each is one call or more.
const SAMPLES: usize = 11;

/// Those of [`Bench::record_timed`].
pub(crate) const TIMED_COLUMNS: [&str; 5] = ["case", "op", "ms", "torch_ms", "scratch_mib"];

/// A row of a table of workloads, by column name.
pub(crate) type Row = HashMap<&'static str, &'static str>;

/// `CUSCRATCH_BENCH_ROWS` keeps only those that hold one of its words, which spares preparing the others.
pub(crate) fn rows(table: &'static str) -> impl Iterator<Item = Row> {
    let (mut lines, words) =
        (table.lines(), std::env::var("CUSCRATCH_BENCH_ROWS").unwrap_or_default());
    let header = lines.next().expect("a table has a header").split('\t');
    let wanted = lines.filter(move |line| words.split(' ').any(|word| line.contains(word)));
    wanted.map(move |line| header.clone().zip(line.split('\t')).collect())
}

pub(crate) struct Bench {
    criterion: Criterion,
    pub(crate) cx: Context,
    report: Vec<String>,
    /// The same workloads through tensors.
    appendix: Vec<String>,
}

/// What one workload took.
pub(crate) struct Measured {
    pub(crate) median_ms: f64,
    /// With `TorchBuffer`, if that is built in.
    pub(crate) torch_median_ms: Option<f64>,
    pub(crate) scratch_bytes: usize,
    /// Of scratch and results together.
    pub(crate) peak_bytes: usize,
}

impl Bench {
    /// On the first GPU, or on the CPU if `CUSCRATCH_BENCH_CPU` is set.
    pub(crate) fn new(columns: &[&str]) -> anyhow::Result<Self> {
        Ok(match std::env::var_os("CUSCRATCH_BENCH_CPU") {
            Some(_) => Self::on_host(columns),
            None => Self::on(Stream::cuda(0)?, &GpuInfo::of(0)?.name, columns),
        })
    }

    pub(crate) fn on_host(columns: &[&str]) -> Self {
        Self::on(Stream::host(), "the CPU", columns)
    }

    fn on(stream: Stream, name: &str, columns: &[&str]) -> Self {
        let criterion = Criterion::default()
            .warm_up_time(Duration::from_millis(20))
            .measurement_time(Duration::from_millis(60))
            .sample_size(SAMPLES)
            .nresamples(1001)
            .configure_from_args();
        let report = vec![format!("# on {name}"), columns.join("\t")];
        Self { criterion, cx: Context::new(stream), report, appendix: Vec::new() }
    }

    /// Times single calls through a synchronize, with their results allocated but not yet dropped.
    /// `None` if the command line leaves this workload out.
    pub(crate) fn measure<T>(
        &mut self,
        name: &str,
        call: impl Fn(&AnyContext) -> cuscratch::Result<T>,
        check: impl Fn(&T),
    ) -> Option<Measured> {
        let all = TrackedPool::default();
        let scratch = TrackedPool::new(all.clone());
        let tracked = self
            .cx
            .with_scratch_in::<Tracked<Tracked>>(scratch.clone())
            .with_output_in::<Tracked>(all.clone())
            .erase();
        let checked = || check(&call(&tracked).unwrap());
        let median_ms = self.median_ms::<DeviceBuffer, T>(name, &call, checked)?;
        #[cfg(feature = "torch")]
        let torch_median_ms =
            self.median_ms::<TorchBuffer, T>(&format!("{name}/torch"), &call, || ());
        #[cfg(not(feature = "torch"))]
        let torch_median_ms = None;
        Some(Measured {
            median_ms,
            torch_median_ms,
            scratch_bytes: scratch.usage().peak_bytes,
            peak_bytes: all.usage().peak_bytes,
        })
    }

    fn median_ms<B: ScratchBuffer<Pool: Default>, T>(
        &mut self,
        name: &str,
        call: impl Fn(&AnyContext) -> cuscratch::Result<T>,
        first: impl FnOnce(),
    ) -> Option<f64> {
        let pool = AnyPool::new::<B>(B::Pool::default());
        let cx = self.cx.with_scratch_in::<AnyBuffer>(pool.clone()).with_output_in(pool);
        self.time(name, cx.stream(), || call(&cx), first)
    }

    pub(crate) fn time<T>(
        &mut self,
        name: &str,
        stream: &Stream,
        call: impl Fn() -> cuscratch::Result<T>,
        first: impl FnOnce(),
    ) -> Option<f64> {
        let (mut batches, mut first) = (Vec::new(), Some(first));
        self.criterion.bench_function(name, |bencher| {
            first.take().into_iter().for_each(|first| first());
            bencher.iter_custom(|calls| {
                let timed = (0..calls).map(|_| {
                    stream.synchronize().unwrap();
                    let start = Instant::now();
                    let _result = call().unwrap();
                    stream.synchronize().unwrap();
                    start.elapsed()
                });
                batches.push_mut(Vec::from_iter(timed)).iter().sum()
            });
        });
        // The batches before the samples are the warm-up.
        let mut times = batches[batches.len().saturating_sub(SAMPLES)..].concat();
        times.sort();
        times.get(times.len() / 2).map(|median| median.as_secs_f64() * 1e3)
    }

    pub(crate) fn record(&mut self, cells: &[String]) {
        self.report.push(cells.join("\t"));
    }

    /// Records a workload, if it was measured.
    pub(crate) fn record_timed(&mut self, row: &Row, measured: Option<Measured>) {
        let Some(measured) = measured else { return };
        self.record(&[
            row["case"].into(),
            row["op"].into(),
            milliseconds(measured.median_ms),
            milliseconds(measured.torch_median_ms),
            format!("{:.1}", measured.scratch_bytes as f64 / MIB),
        ]);
    }

    /// Prints all rows as tab-separated values.
    pub(crate) fn finish(self) {
        self.criterion.final_summary();
        println!("{}", [self.report, self.appendix].concat().join("\n"));
    }
}

pub(crate) fn milliseconds(time: impl Into<Option<f64>>) -> String {
    time.into().map_or(String::new(), |time| format!("{time:.4}"))
}
