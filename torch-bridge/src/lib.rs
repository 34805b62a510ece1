//! cuscratch in PyTorch's memory pool and on its streams, for programs that use [`tch`].
//!
//! ```
//! let cx = cuscratch_torch::context(tch::Device::cuda_if_available())?;
//! let shared_with_tensors = cx.upload(&[1.0f32, 2.0])?;
//! # Ok::<(), cuscratch_alloc::Error>(())
//! ```

mod buffer;
mod shim;

pub use buffer::{TorchBuffer, TorchPool, TorchUsage};
use cuscratch_alloc::{Context, Error, Result, Stream};
/// The version of tch that this crate was built with.
pub use tch;

/// The stream on which torch queues this thread's work for `device`, which may be the CPU.
pub fn current_stream(device: tch::Device) -> Result<Stream> {
    match device {
        tch::Device::Cpu => Ok(Stream::host()),
        // SAFETY: torch uses the primary context, and never destroys its streams.
        tch::Device::Cuda(ordinal) => unsafe {
            Stream::from_raw(ordinal, shim::current_stream(ordinal)?)
        },
        other => Err(Error::invalid("device", format!("{other:?} is neither the CPU nor CUDA"))),
    }
}

/// A context on torch's [`current_stream`], with scratch and results from torch's pool.
pub fn context(device: tch::Device) -> Result<Context<TorchBuffer, TorchBuffer>> {
    Ok(Context::new(current_stream(device)?).with_scratch().with_output())
}
