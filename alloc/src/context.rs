//! The first argument of every operator.

use std::fmt;

use bytemuck::Pod;

use crate::{
    Allocator, AnyBuffer, AnyPool, Buffer, Determinism, Device, DeviceBuffer, DevicePool, Error,
    Limited, LimitedPool, Result, ScratchBuffer, Stream, View,
};

/// A stream, a buffer type `S` for temporaries, and a buffer type `O` for results.
///
/// A context is cheap to make and to clone, so a single call can have its own:
///
/// ```
/// use cuscratch_alloc::{Context, DeviceBuffer, Stream, UnifiedBuffer};
///
/// let cx = Context::new(Stream::host());
/// let managed: Context<DeviceBuffer, UnifiedBuffer> = cx.with_output::<UnifiedBuffer>();
/// ```
pub struct Context<S: ScratchBuffer = DeviceBuffer, O: ScratchBuffer = DeviceBuffer> {
    scratch: Allocator<S>,
    output: Allocator<O>,
    settings: Settings,
}

#[derive(Clone, Copy, Debug, Default)]
struct Settings {
    scratch_budget: Option<usize>,
    max_bytes: Option<usize>,
    trusts_values: bool,
    determinism: Determinism,
}

/// A [`Context`] with both types hidden, made by [`Context::erase`].
pub type AnyContext = Context<AnyBuffer, AnyBuffer>;

impl Context {
    /// Works on `stream`, with all memory from the shared [`DevicePool`].
    pub fn new(stream: Stream) -> Self {
        let allocator = Allocator::new(DevicePool::default(), stream);
        Self { scratch: allocator.clone(), output: allocator, settings: Settings::default() }
    }
}

impl<S: ScratchBuffer, O: ScratchBuffer> Context<S, O> {
    /// The same context with temporaries from `B`'s default pool.
    pub fn with_scratch<B: ScratchBuffer<Pool: Default>>(&self) -> Context<B, O> {
        self.with_scratch_in(B::Pool::default())
    }

    /// The same context with temporaries from `pool`.
    pub fn with_scratch_in<B: ScratchBuffer>(&self, pool: B::Pool) -> Context<B, O> {
        let scratch = Allocator::new(pool, self.stream().clone());
        Context { scratch, output: self.output.clone(), settings: self.settings }
    }

    /// The same context with results from `B`'s default pool.
    pub fn with_output<B: ScratchBuffer<Pool: Default>>(&self) -> Context<S, B> {
        self.with_output_in(B::Pool::default())
    }

    /// The same context with results from `pool`.
    pub fn with_output_in<B: ScratchBuffer>(&self, pool: B::Pool) -> Context<S, B> {
        let output = Allocator::new(pool, self.stream().clone());
        Context { scratch: self.scratch.clone(), output, settings: self.settings }
    }

    /// The same context with results from its scratch, for a call that is a step of an operator.
    pub fn with_output_in_scratch(&self) -> Context<S, S> {
        self.with_output_in(self.scratch.pool().clone())
    }

    /// The same pools on another stream.
    pub fn with_stream(&self, stream: Stream) -> Self {
        Self {
            scratch: Allocator::new(self.scratch.pool().clone(), stream.clone()),
            output: Allocator::new(self.output.pool().clone(), stream),
            settings: self.settings,
        }
    }

    /// The same context, in which no call holds more than `bytes` of scratch at a time.
    ///
    /// An operator that builds grids splits its batch into chunks that fit, with an identical
    /// result. A call that cannot be made to fit fails with [`OutOfMemory`](crate::Error).
    pub fn with_scratch_budget(&self, bytes: usize) -> Self {
        Self { settings: Settings { scratch_budget: Some(bytes), ..self.settings }, ..self.clone() }
    }

    /// The limit set by [`Self::with_scratch_budget`].
    pub fn scratch_budget(&self) -> Option<usize> {
        self.settings.scratch_budget
    }

    /// The same context, in which a result whose size depends on the data may take this much.
    ///
    /// That is the grids of points, the lists of a radius search, an offset's band, what rays meet, what a frame
    /// adds to a map, and what a file unpacks to. Each has
    /// a generous default, so that a size in the wrong unit or a damaged file is
    /// [`TooLarge`](crate::Error) at once, and does not fill the memory.
    pub fn with_max_bytes(&self, bytes: usize) -> Self {
        Self { settings: Settings { max_bytes: Some(bytes), ..self.settings }, ..self.clone() }
    }

    /// The limit set by [`Self::with_max_bytes`].
    pub fn max_bytes(&self) -> Option<usize> {
        self.settings.max_bytes
    }

    /// The same context with the checks of values on or off. They are on by default.
    ///
    /// They find coordinates that are not finite and indices out of range, at the cost of a wait
    /// for the host. Without them, bad values give meaningless results, but no hang or stray
    /// access. Operators that wait anyway always check.
    pub fn with_value_checks(&self, on: bool) -> Self {
        Self { settings: Settings { trusts_values: !on, ..self.settings }, ..self.clone() }
    }

    /// What [`Self::with_value_checks`] set.
    pub fn checks_values(&self) -> bool {
        !self.settings.trusts_values
    }

    /// The same context with another [`Determinism`]. It is off by default.
    pub fn with_determinism(&self, determinism: Determinism) -> Self {
        Self { settings: Settings { determinism, ..self.settings }, ..self.clone() }
    }

    /// What [`Self::with_determinism`] set.
    pub fn determinism(&self) -> Determinism {
        self.settings.determinism
    }

    /// For a kernel that has no other way to add: fails if determinism is required.
    pub fn permit_atomics(&self, what: &'static str) -> Result<()> {
        match self.determinism() {
            Determinism::Required => Err(Error::nondeterministic(what)),
            _ => Ok(()),
        }
    }

    /// The stream that all work goes to.
    pub fn stream(&self) -> &Stream {
        self.scratch.stream()
    }

    /// The stream's device.
    pub fn device(&self) -> Device {
        self.stream().device()
    }

    /// Makes temporaries.
    pub fn scratch(&self) -> &Allocator<S> {
        &self.scratch
    }

    /// Makes results.
    pub fn output(&self) -> &Allocator<O> {
        &self.output
    }

    /// Copies `source` from any device into a result buffer. See [`Allocator::upload`].
    pub fn upload<'a, T: Pod>(&self, source: impl Into<View<'a, T>>) -> Result<Buffer<T, O>> {
        self.output.upload(source)
    }

    /// The context for one call of an operator: its types hidden, so that the operator's body is
    /// compiled once, and its scratch held to the budget. [`Buffer::downcast`] recovers `O`.
    pub fn erase(&self) -> AnyContext {
        let pool = self.scratch.pool().clone();
        let scratch = match self.settings.scratch_budget {
            Some(bytes) => AnyPool::new::<Limited<S>>(LimitedPool::new(pool, bytes)),
            None => AnyPool::new::<S>(pool),
        };
        Context {
            scratch: Allocator::new(scratch, self.stream().clone()),
            output: self.output.erase(),
            settings: self.settings,
        }
    }
}

impl<S: ScratchBuffer, O: ScratchBuffer> Clone for Context<S, O> {
    fn clone(&self) -> Self {
        self.with_stream(self.stream().clone())
    }
}

impl<S: ScratchBuffer, O: ScratchBuffer> fmt::Debug for Context<S, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context")
            .field("scratch", &self.scratch)
            .field("output", &self.output)
            .field("settings", &self.settings)
            .finish()
    }
}
