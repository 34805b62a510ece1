//! Torch's current stream, and making another one current.

use cuscratch_alloc::{Context, Device, Error, Result, Stream};

use crate::TorchBuffer;
use crate::shim::{self, StreamId};

pub(crate) fn from_tch(device: tch::Device) -> Result<Device> {
    match device {
        tch::Device::Cpu => Ok(Device::Cpu),
        tch::Device::Cuda(ordinal) => Ok(Device::Cuda(ordinal)),
        other => Err(Error::invalid("device", format!("{other:?} is neither the CPU nor CUDA"))),
    }
}

pub(crate) fn current_on(device: Device) -> Result<Stream> {
    let Device::Cuda(ordinal) = device else { return Ok(Stream::host()) };
    // SAFETY: torch uses the primary context, and never destroys its streams.
    unsafe { Stream::from_raw(ordinal, shim::current_stream(ordinal)?) }
}

/// The stream on which torch queues this thread's work for `device`, which may be the CPU.
pub fn current_stream(device: tch::Device) -> Result<Stream> {
    current_on(from_tch(device)?)
}

/// A context on torch's [`current_stream`], with scratch and results from torch's pool, and the
/// determinism that torch's switch has now.
pub fn context(device: tch::Device) -> Result<Context<TorchBuffer, TorchBuffer>> {
    let cx = Context::new(current_stream(device)?).with_determinism(shim::determinism());
    Ok(cx.with_scratch().with_output())
}

/// A stream from torch's pool of them. On the CPU, its work simply runs.
///
/// Work on it starts after what the current stream has queued, and the current stream goes on only
/// after it. So tensors can cross in both directions with no `record_stream`. The host never waits.
///
/// ```
/// use cuscratch_torch::SideStream;
/// use tch::{Device, Kind, Tensor};
///
/// let device = Device::cuda_if_available();
/// let ones = Tensor::ones([4], (Kind::Float, device));
/// let (twos, threes) = SideStream::new(device)?.run_beside(|| &ones * 2, || &ones * 3)?;
/// assert_eq!((twos + threes).double_value(&[0]), 5.0);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct SideStream {
    device: Device,
    id: Option<StreamId>,
}

/// Puts the earlier stream back when dropped.
struct Current(Option<StreamId>);

impl Drop for Current {
    fn drop(&mut self) {
        let _ = self.0.map(StreamId::make_current);
    }
}

/// Does `work` with `stream` as torch's current one. Nothing orders the two.
pub(crate) fn with_current<R>(stream: &Stream, work: impl FnOnce() -> Result<R>) -> Result<R> {
    let make_current = |queue| StreamId::of(queue)?.make_current();
    let _current = Current(stream.queue().map(make_current).transpose()?);
    work()
}

/// Has the first stream wait for the second when dropped.
struct Join([Stream; 2]);

impl Drop for Join {
    fn drop(&mut self) {
        // A wait fails only with the device, which the stream's next call reports.
        let _ = self.0[0].wait_for(&self.0[1]);
    }
}

impl SideStream {
    /// Torch hands out 32 streams for each GPU in turn.
    pub fn new(device: tch::Device) -> Result<Self> {
        let device = from_tch(device)?;
        let Device::Cuda(ordinal) = device else { return Ok(Self { device, id: None }) };
        Ok(Self { device, id: Some(StreamId::from_pool(ordinal)?) })
    }

    /// Calls `work` with this as the thread's current stream, for tch and for [`Ops`](crate::Ops).
    pub fn run<T>(&self, work: impl FnOnce() -> T) -> Result<T> {
        let (_join, _current) = self.enter()?;
        Ok(work())
    }

    /// Calls `side` as [`Self::run`] does, and then `main` on the current stream. The GPU may run
    /// the two at once, so neither may write or free what the other uses.
    pub fn run_beside<A, B>(&self, side: impl Fn() -> A, main: impl Fn() -> B) -> Result<(A, B)> {
        let (_join, current) = self.enter()?;
        let from_side = side();
        drop(current);
        Ok((from_side, main()))
    }

    fn enter(&self) -> Result<(Join, Current)> {
        let main = current_on(self.device)?;
        let current = Current(self.id.map(StreamId::make_current).transpose()?);
        let side = current_on(self.device)?;
        side.wait_for(&main)?;
        Ok((Join([main, side]), current))
    }
}
