//! Untyped copies and fills, on either back end.

use std::ptr;

use cudarc::driver::sys;

use crate::driver::Check;
use crate::{Result, Stream};

/// Queues a copy of `bytes` bytes. Pageable host memory at `from` has been read when this returns;
/// host memory at `to` is complete only after the stream is synchronized.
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
