//! Rows as the kernels read them.

use cuscratch_alloc::{AnyContext, Result, View};
use cuscratch_kernel::internal::blank;
use cuscratch_kernel::{Launch, Ptr};

use super::jobs::ARRANGE;
use super::{CHUNK_BYTES, THREADS};
use crate::AnyArray;
use crate::conv::layer::Layer;

/// Values in runs of whole, aligned chunks.
pub(super) struct Chunks {
    pub(super) values: Ptr<u8>,
    /// The chunks of one run.
    pub(super) in_run: usize,
    _copy: Option<AnyArray<u8>>,
}

impl Chunks {
    /// From fenced runs of `channels` values. They are copied only if they do not suit as they are.
    pub(super) fn new(
        cx: &AnyContext,
        layer: &Layer<'_>,
        values: View<'_, u8>,
        channels: usize,
    ) -> Result<Self> {
        Self::padded(cx, layer, values, channels, 1)
    }

    /// For copies into tiles, which take twice as long from rows that start in the middle of a sector.
    pub(super) fn in_sectors(
        cx: &AnyContext,
        layer: &Layer<'_>,
        values: View<'_, u8>,
        channels: usize,
    ) -> Result<Self> {
        Self::padded(
            cx,
            layer,
            values,
            channels,
            if channels * layer.value.bytes() > CHUNK_BYTES { 2 } else { 1 },
        )
    }

    /// To a multiple of `step` chunks.
    fn padded(
        cx: &AnyContext,
        layer: &Layer<'_>,
        values: View<'_, u8>,
        channels: usize,
        step: usize,
    ) -> Result<Self> {
        let (given, run_bytes) = (Ptr::at(values.device_ptr()), channels * layer.value.bytes());
        let in_run = run_bytes.div_ceil(CHUNK_BYTES).next_multiple_of(step);
        let is_whole =
            run_bytes == in_run * CHUNK_BYTES && given.address().is_multiple_of(CHUNK_BYTES as u64);
        if is_whole || values.is_empty() {
            return Ok(Self { values: given, in_run, _copy: None });
        }
        let runs = values.len() / run_bytes;
        let mut copy = blank(cx.scratch(), runs * in_run * CHUNK_BYTES)?;
        let kernels = ARRANGE.get([layer.value, layer.weight]).load(cx.stream())?;
        let launch = Launch::over(cx.stream(), runs * in_run, THREADS);
        // SAFETY: there are that many runs, and each thread writes one chunk of the copy.
        unsafe {
            kernels.pad_runs(
                launch,
                given,
                runs as u64,
                channels as u32,
                in_run as u32,
                (&mut copy).into(),
            )?
        };
        Ok(Self { values: (&copy).into(), in_run, _copy: Some(copy) })
    }
}
