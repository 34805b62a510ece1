//! The flags that all commands share, and timing a command's library calls.

use std::num::NonZeroU32;
use std::str::FromStr;
use std::time::Instant;

use anyhow::Result;
use clap::{Args, ValueEnum};
use cuscratch::kernel::internal::Toolchain;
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
    /// Time N runs after the warm-up, and report the median
    #[arg(long, global = true, value_name = "N", default_value = "1")]
    repeat: NonZeroU32,
    /// Print one JSON object
    #[arg(long, global = true)]
    pub(crate) json: bool,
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
    repeat: NonZeroU32,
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
        Ok(Self { cx, repeat: flags.repeat, device_note })
    }

    /// The same runner with all memory from `pool`.
    pub(crate) fn with_pool(&self, pool: AnyPool) -> Self {
        let cx = self.cx.with_scratch_in(TrackedPool::new(pool.clone())).with_output_in(pool);
        Self { cx, repeat: self.repeat, device_note: self.device_note.clone() }
    }

    /// Calls `work` once to warm up, and then times it through a synchronize.
    pub(crate) fn time<T>(
        &self,
        work: impl Fn(&CliContext) -> cuscratch::Result<T>,
    ) -> Result<Timed<T>> {
        let (stream, scratch) = (self.cx.stream(), self.cx.scratch().pool());
        progress::say("warming up, and compiling any new kernels");
        let (mut result, mut times) = (work(&self.cx)?, Vec::new());
        scratch.reset();
        for run in 1..=self.repeat.get() {
            progress::say(format!("run {run} of {}", self.repeat));
            drop(result);
            stream.synchronize()?;
            let start = Instant::now();
            result = work(&self.cx)?;
            stream.synchronize()?;
            times.push(start.elapsed());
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
    pub(crate) fn report(&self, output_bytes: usize) -> Report {
        Report::default()
            .with("median_ms", self.median_ms)
            .with("peak_scratch_bytes", self.peak_scratch_bytes)
            .with("output_bytes", output_bytes)
    }
}
