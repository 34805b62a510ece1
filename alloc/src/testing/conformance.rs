//! One test suite for every buffer type.

use std::any::type_name;
use std::ffi::c_void;
use std::time::Duration;

use cudarc::driver::sys;

use crate::driver::Check;
use crate::{Allocator, Context, Error, Result, ScratchBuffer, Stream, transfer};

const SIZES: [usize; 7] = [1, 255, 256, 257, 4096, 100_003, 1 << 20];
const STALL: Duration = Duration::from_millis(20);

/// Tests that `B` keeps the contract of [`ScratchBuffer`], using about 4 MiB of `pool`.
///
/// It checks alignment, size, exclusive use, a stable address, release from another thread, and on
/// a GPU that released memory is not reused too early. A breach is an [`Error::Allocator`].
///
/// ```
/// use cuscratch_alloc::{Stream, UnifiedBuffer, testing::check_conformance};
///
/// check_conformance::<UnifiedBuffer>(&Default::default(), &Stream::host())?;
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn check_conformance<B: ScratchBuffer>(pool: &B::Pool, stream: &Stream) -> Result<()> {
    let allocator = Allocator::<B>::new(pool.clone(), stream.clone());
    // The second round gets memory that the first has released.
    for _ in 0..2 {
        live_buffers_keep_their_bytes(&allocator)?;
    }
    address_is_stable::<B>(pool, stream)?;
    release_follows_queued_work(&allocator)
}

fn require<B>(holds: bool, breach: &str) -> Result<()> {
    if !holds {
        return Err(Error::Allocator(anyhow::anyhow!("{}: {breach}", type_name::<B>())));
    }
    Ok(())
}

fn live_buffers_keep_their_bytes<B: ScratchBuffer>(allocator: &Allocator<B>) -> Result<()> {
    let contents: Vec<_> = SIZES.iter().zip(1u8..).map(|(&size, mark)| vec![mark; size]).collect();
    let buffers =
        contents.iter().map(|bytes| allocator.upload(bytes)).collect::<Result<Vec<_>>>()?;
    for (buffer, bytes) in buffers.iter().zip(&contents) {
        require::<B>(buffer.to_vec()? == *bytes, "live buffers overlap")?;
    }
    let released = std::thread::spawn(|| drop(buffers)).join();
    require::<B>(released.is_ok(), "releasing on another thread panics")
}

fn address_is_stable<B: ScratchBuffer>(pool: &B::Pool, stream: &Stream) -> Result<()> {
    let buffer = B::create(64, pool, stream)?;
    let address = buffer.device_ptr();
    let mut moved = Box::new(buffer);
    let stable = moved.device_ptr() == address;
    moved.clear(stream)?;
    require::<B>(stable, "the address changes when the buffer moves")
}

/// Releases a buffer that a stalled stream has yet to read, and has another stream write to new
/// ones.
fn release_follows_queued_work<B: ScratchBuffer>(allocator: &Allocator<B>) -> Result<()> {
    extern "C" fn stall(_: *mut c_void) {
        std::thread::sleep(STALL);
    }
    const BYTES: usize = 1 << 18;
    let stream = allocator.stream();
    let Some(queue) = stream.queue() else { return Ok(()) };
    let rival = Allocator::<B>::new(allocator.pool().clone(), Stream::new(stream.device())?);
    let copy = Context::new(stream.clone()).output().zeros::<u8>(BYTES)?;
    let source = allocator.upload(&vec![7u8; BYTES])?;
    let _bound = queue.bind()?;
    // SAFETY: `stall` ignores its argument. The copy is between two whole buffers of this stream.
    unsafe {
        sys::cuLaunchHostFunc(queue.handle(), Some(stall), std::ptr::null_mut())
            .check("cuLaunchHostFunc")?;
        transfer::copy(stream, copy.device_ptr(), source.device_ptr(), BYTES)?;
    }
    drop(source);
    let _written = match (0..4).map(|_| rival.zeros::<u8>(BYTES)).collect::<Result<Vec<_>>>() {
        // A pool may serve a single stream, and then has no such hazard.
        Err(Error::InvalidArgument { .. }) => Vec::new(),
        written => written?,
    };
    let intact = copy.to_vec()?.iter().all(|&byte| byte == 7);
    require::<B>(intact, "memory is reused before the work queued on it is done")
}
