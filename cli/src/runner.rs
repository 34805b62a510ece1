//! The flags that all commands share, and timing a command's library calls.

use std::num::NonZeroU32;
use std::str::FromStr;
use std::time::Instant;

use anyhow::Result;
use clap::{Args, ValueEnum};
use cuscratch::kernel::Toolchain;
use cuscratch::prelude::*;
use cuscratch::{AnyBuffer, AnyPool, GpuInfo, Tracked, TrackedPool};

use crate::progress;
use crate::report::Report;

#[derive(Args)]
#[command(next_help_heading = "Common options")]
pub(crate) struct CommonFlags {
    /// auto, cpu, cuda or cuda:N
    #[arg(long, global = true, default_value = "auto")]
    device: DeviceChoice,
    /// Where temporaries come from
    #[arg(long, global = true, value_enum, default_value_t = PoolChoice::Device)]
    scratch: PoolChoice,
    /// Warm up, time N runs, and report the median
    #[arg(long, global = true, value_name = "N")]
    repeat: Option<NonZeroU32>,
    /// Print one JSON object, with the time of a warm run
    #[arg(long, global = true)]
    pub(crate) json: bool,
    /// The most that a file may unpack to, or that grids, neighbours, a band or a frame's leaves may take
    #[arg(long, global = true, value_name = "BYTES")]
    pub(crate) max_bytes: Option<usize>,
}

/// `None` is auto.
#[derive(Clone, Copy)]
struct DeviceChoice(Option<Device>);

impl FromStr for DeviceChoice {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let ordinal = text.strip_prefix("cuda:").and_then(|ordinal| ordinal.parse().ok());
        match (text, ordinal) {
            ("auto", _) => Ok(Self(None)),
            ("cpu", _) => Ok(Self(Some(Device::Cpu))),
            ("cuda", _) => Ok(Self(Some(Device::Cuda(0)))),
            (_, Some(ordinal)) => Ok(Self(Some(Device::Cuda(ordinal)))),
            _ => Err("expected auto, cpu, cuda or cuda:N"),
        }
    }
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum PoolChoice {
    Device,
    Unified,
    /// Needs a build with `--features torch`
    Torch,
}

impl PoolChoice {
    pub(crate) fn pool(self) -> Result<AnyPool> {
        match self {
            Self::Device => Ok(AnyPool::new::<DeviceBuffer>(Default::default())),
            Self::Unified => Ok(AnyPool::new::<UnifiedBuffer>(Default::default())),
            #[cfg(feature = "torch")]
            Self::Torch => Ok(AnyPool::new::<TorchBuffer>(Default::default())),
            #[cfg(not(feature = "torch"))]
            Self::Torch => anyhow::bail!("--scratch torch needs a build with `--features torch`"),
        }
    }
}

pub(crate) type CliContext = Context<Tracked<AnyBuffer>, AnyBuffer>;

pub(crate) struct Runner {
    pub(crate) cx: CliContext,
    /// The number of runs after a warm-up, or `None` for one cold run.
    repeat: Option<NonZeroU32>,
    /// The card's name, or why `auto` took the CPU.
    device_note: Option<String>,
}

pub(crate) struct Timed<T> {
    pub(crate) result: T,
    pub(crate) median_ms: f64,
    pub(crate) peak_scratch_bytes: usize,
}

impl Runner {
    pub(crate) fn new(flags: &CommonFlags) -> Result<Self> {
        let open = |device| -> cuscratch::Result<_> {
            let stream = Stream::new(device)?;
            let Device::Cuda(ordinal) = device else { return Ok((stream, None)) };
            let card = GpuInfo::of(ordinal)?;
            Toolchain::of(&card)?;
            Ok((stream, Some(card.name)))
        };
        let (stream, device_note) = match flags.device.0 {
            Some(device) => open(device)?,
            None => {
                open(Device::Cuda(0)).unwrap_or_else(|why| (Stream::host(), Some(why.to_string())))
            }
        };
        let cx = Context::new(stream)
            .with_scratch_in(TrackedPool::new(flags.scratch.pool()?))
            .with_output_in(PoolChoice::Device.pool()?);
        let cx = flags.max_bytes.map_or(cx.clone(), |bytes| cx.with_max_bytes(bytes));
        let repeat = flags.repeat.or(flags.json.then_some(NonZeroU32::MIN));
        Ok(Self { cx, repeat, device_note })
    }

    /// The same runner with all memory from `pool`. It always warms up, so that pools can be compared.
    pub(crate) fn with_pool(&self, pool: AnyPool) -> Self {
        let cx = self.cx.with_scratch_in(TrackedPool::new(pool.clone())).with_output_in(pool);
        let repeat = self.repeat.or(Some(NonZeroU32::MIN));
        Self { cx, repeat, device_note: self.device_note.clone() }
    }

    /// Times `work` through a synchronize.
    pub(crate) fn time<T>(
        &self,
        work: impl Fn(&CliContext) -> cuscratch::Result<T>,
    ) -> Result<Timed<T>> {
        self.time_any(|cx| Ok(work(cx)?))
    }

    /// The same for work that is more than library calls.
    pub(crate) fn time_any<T>(&self, work: impl Fn(&CliContext) -> Result<T>) -> Result<Timed<T>> {
        let (stream, scratch) = (self.cx.stream(), self.cx.scratch().pool());
        let run = || -> Result<_> {
            stream.synchronize()?;
            scratch.reset();
            let start = Instant::now();
            let result = work(&self.cx)?;
            stream.synchronize()?;
            Ok((result, start.elapsed()))
        };
        progress::say("computing, and compiling any new kernels");
        let (mut result, cold) = run()?;
        let mut times = Vec::from_iter(self.repeat.is_none().then_some(cold));
        let runs = self.repeat.map_or(0, NonZeroU32::get);
        for number in 1..=runs {
            progress::say(format!("run {number} of {runs}"));
            drop(result);
            let time;
            (result, time) = run()?;
            times.push(time);
        }
        progress::say("finishing");
        times.sort();
        let median = (times[(times.len() - 1) / 2] + times[times.len() / 2]) / 2;
        let median_ms = (median.as_secs_f64() * 1e7).round() / 1e4;
        Ok(Timed { result, median_ms, peak_scratch_bytes: scratch.usage().peak_bytes })
    }

    pub(crate) fn device_report(&self) -> Report {
        let report = Report::default().with("device", self.cx.device().to_string());
        match &self.device_note {
            Some(note) => report.with("device_note", note.as_str()),
            None => report,
        }
    }
}

impl<T> Timed<T> {
    pub(crate) fn with_result<U>(self, result: U) -> Timed<U> {
        Timed { result, median_ms: self.median_ms, peak_scratch_bytes: self.peak_scratch_bytes }
    }

    pub(crate) fn report(&self, output_bytes: usize) -> Report {
        Report::default()
            .with("median_ms", self.median_ms)
            .with("peak_scratch_bytes", self.peak_scratch_bytes)
            .with("output_bytes", output_bytes)
    }
}
