//! A buffer type chosen at run time.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use crate::{Result, ScratchBuffer, Stream};

/// A buffer of whichever type its [`AnyPool`] was made for, at the cost of one `Box`.
///
/// ```
/// use cuscratch_alloc::{AnyBuffer, AnyPool, Context, DeviceBuffer, Stream, UnifiedBuffer};
///
/// # let managed = true;
/// let pool = match managed {
///     true => AnyPool::new::<UnifiedBuffer>(Default::default()),
///     false => AnyPool::new::<DeviceBuffer>(Default::default()),
/// };
/// let cx = Context::new(Stream::host()).with_scratch_in::<AnyBuffer>(pool);
/// ```
pub struct AnyBuffer(Box<dyn Erased>);

/// The pool of [`AnyBuffer`]s: another type's pool, with that type hidden.
#[derive(Clone)]
pub struct AnyPool(Arc<Create>);

type Create = dyn Fn(usize, &Stream) -> Result<AnyBuffer> + Send + Sync;

trait Erased: Any + Send + Sync {
    fn address(&self) -> u64;
    fn release(&mut self, stream: &Stream) -> Result<()>;
}

impl<B: ScratchBuffer> Erased for B {
    fn address(&self) -> u64 {
        self.device_ptr()
    }

    fn release(&mut self, stream: &Stream) -> Result<()> {
        self.clear(stream)
    }
}

impl AnyPool {
    /// Hides that buffers are `B`s from `pool`.
    pub fn new<B: ScratchBuffer>(pool: B::Pool) -> Self {
        Self(Arc::new(move |bytes, stream| {
            if let Some(queue) = stream.queue().filter(|_| !B::CAPTURABLE) {
                queue.refuse_capture(crate::graph::UNCAPTURABLE_MEMORY)?;
            }
            Ok(AnyBuffer(Box::new(B::create(bytes, &pool, stream)?)))
        }))
    }
}

impl fmt::Debug for AnyPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("AnyPool")
    }
}

impl AnyBuffer {
    pub(crate) fn downcast<B: ScratchBuffer>(self) -> Result<B, Self> {
        if !(&*self.0 as &dyn Any).is::<B>() {
            return Err(self);
        }
        Ok(*(self.0 as Box<dyn Any>).downcast().expect("the type was checked above"))
    }
}

// SAFETY: every call goes to the hidden type, and the pool refuses a capture where that type must.
unsafe impl ScratchBuffer for AnyBuffer {
    type Pool = AnyPool;

    const CAPTURABLE: bool = true;

    fn create(bytes: usize, pool: &AnyPool, stream: &Stream) -> Result<Self> {
        pool.0(bytes, stream)
    }

    fn device_ptr(&self) -> u64 {
        (*self.0).address()
    }

    fn clear(&mut self, stream: &Stream) -> Result<()> {
        (*self.0).release(stream)
    }
}

crate::scratch::debug_by_address!(AnyBuffer);
