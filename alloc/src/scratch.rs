//! The trait that an allocator implements.

use crate::{Result, Stream};

/// Every allocation starts at a multiple of this many bytes.
pub const ALIGNMENT: usize = 256;

/// One untyped allocation from a pool. Operators take the implementing type as a generic parameter.
///
/// Code holds one through a [`Buffer`](crate::Buffer), which never asks for zero bytes, and calls
/// [`clear`](Self::clear) exactly once, with the stream that it gave to [`create`](Self::create).
/// [`testing::check_conformance`](crate::testing::check_conformance) tests an implementation.
///
/// # Safety
/// From `create` until `clear`, [`device_ptr`](Self::device_ptr) must return one unchanging
/// address, a multiple of [`ALIGNMENT`], of at least `bytes` bytes that:
///
/// - work on `stream` can read and write, or the host can if `stream` is the host;
/// - nothing else uses, as seen from work queued on `stream` after `create`.
///
/// After `clear`, the memory must not be reused or unmapped before the work queued on `stream`
/// until then is done. Handing it to later work on the same stream is fine. Its contents are
/// undefined at first.
pub unsafe trait ScratchBuffer: Sized + Send + Sync + 'static {
    /// Where buffers come from. Clones share state, and a buffer keeps its pool alive.
    type Pool: Clone + Send + Sync + 'static;

    /// Whether [`Self::create`] is asked during the capture of a CUDA graph. It must then refuse, unless
    /// replays may use the memory after the buffer is cleared, as an [`Arena`](crate::Arena)'s. Adaptors pass it on.
    const CAPTURABLE: bool = false;

    /// Allocates `bytes` bytes for work on `stream`.
    ///
    /// A pool that has no room returns [`Error::out_of_memory`](crate::Error::out_of_memory).
    fn create(bytes: usize, pool: &Self::Pool, stream: &Stream) -> Result<Self>;

    /// The address of the first byte.
    fn device_ptr(&self) -> u64;

    /// Releases the memory once the work queued on `stream` so far is done. It does not zero it.
    fn clear(&mut self, stream: &Stream) -> Result<()>;
}

/// Implements `Debug` for a buffer type, so that results that are generic over it can derive
/// theirs.
macro_rules! debug_by_address {
    ($name:ident $(<$inner:ident>)?) => {
        impl$(<$inner: ScratchBuffer>)? std::fmt::Debug for $name$(<$inner>)? {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                write!(f, "{}({:#x})", stringify!($name), self.device_ptr())
            }
        }
    };
}

pub(crate) use debug_by_address;
