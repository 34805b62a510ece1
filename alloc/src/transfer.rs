//! Untyped copies and fills, on either back end.

use std::ptr;

use cudarc::driver::sys;

use crate::driver::Check;
use crate::gpu::Gpu;
use crate::stream::Queue;
use crate::{Result, Stream};

/// Queues a copy of `bytes` bytes, each side of which is on the stream's device or on the host.
///
/// # Safety
/// Both ranges must be valid until the copy is done, must not overlap, and must be host memory if
/// `stream` is the host.
pub unsafe fn copy(stream: &Stream, to: u64, from: u64, bytes: usize) -> Result<()> {
    match stream.queue() {
        _ if bytes == 0 => Ok(()),
        Some(queue) => {
            let _bound = queue.bind()?;
            // SAFETY: the caller's promise. The driver tells host from device by the address.
            unsafe { sys::cuMemcpyAsync(to, from, bytes, queue.handle()) }.check("cuMemcpyAsync")
        }
        None => {
            // SAFETY: the caller's promise.
            unsafe { ptr::copy_nonoverlapping(from as *const u8, to as *mut u8, bytes) };
            Ok(())
        }
    }
}

/// Queues a copy to `queue`'s GPU from `peer`. A plain copy cannot read a pool that the stream's GPU
/// has not been given access to.
///
/// # Safety
/// Both ranges must be valid until the copy is done.
pub(crate) unsafe fn copy_from_peer(
    queue: &Queue,
    to: u64,
    peer: &Gpu,
    from: u64,
    bytes: usize,
) -> Result<()> {
    if bytes == 0 {
        return Ok(());
    }
    let (_bound, ours, theirs) = (queue.bind()?, queue.gpu.context.cu_ctx(), peer.context.cu_ctx());
    // SAFETY: the caller's promise, and both contexts are alive.
    unsafe { sys::cuMemcpyPeerAsync(to, ours, from, theirs, bytes, queue.handle()) }
        .check("cuMemcpyPeerAsync")
}

/// Queues setting `bytes` bytes to `value`.
///
/// # Safety
/// The range must be memory of the stream's device, valid until the fill is done.
pub unsafe fn fill(stream: &Stream, to: u64, value: u8, bytes: usize) -> Result<()> {
    match stream.queue() {
        _ if bytes == 0 => Ok(()),
        Some(queue) => {
            let _bound = queue.bind()?;
            // SAFETY: the caller's promise.
            unsafe { sys::cuMemsetD8Async(to, value, bytes, queue.handle()) }.check("cuMemsetAsync")
        }
        None => {
            // SAFETY: the caller's promise.
            unsafe { (to as *mut u8).write_bytes(value, bytes) };
            Ok(())
        }
    }
}
