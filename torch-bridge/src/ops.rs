//! The settings that all operators on tensors share.

use cuscratch_alloc::{AnyBuffer, AnyPool, Context, Device, Result, ScratchBuffer, Stream};
use cuscratch_topology::AnyGrids;
use tch::Tensor;

use crate::TorchBuffer;
use crate::call::Call;
use crate::runner::is_capturing;
use crate::shim::{Backward, Facts, determinism};
use crate::streams::current_on;

/// The operators on tensors, and where their scratch comes from: by default, torch's pool.
///
/// A call runs on its inputs' device, on torch's current stream. It reads a contiguous tensor in
/// place, and its results are ordinary tensors. A wrong shape, dtype or device is an
/// [`Error`](cuscratch_alloc::Error) that names the argument. Otherwise a method costs, waits and
/// fails as the function on buffers that its docs link to.
///
/// Temporaries that are tensors always come from torch's pool: copies of inputs that are not
/// contiguous, or are converted to another type.
///
/// A method that gives a tensor from a batch of fixed capacity waits for the host, so that an overflow is
/// an error, unless [value checks](Self::with_value_checks) are off. Where a gradient is due, it keeps a
/// [copy](AnyGrids::snapshot) of that batch, which may therefore be rebuilt before the backward pass.
///
/// Features may be f32, f16 or bf16. They are summed in f32, and come back in their own type.
/// Those of one channel may lack its axis, and then the result does too, unless it is a convolution's.
///
/// ```
/// # use cuscratch_alloc::DeviceBuffer;
/// # use cuscratch_torch::Ops;
/// let points = tch::Tensor::rand([100, 3], tch::kind::FLOAT_CPU);
/// let ops = Ops::new();
/// let sampled = ops.with_scratch::<DeviceBuffer>().fps(&points, 10, Default::default())?;
/// assert_eq!(sampled.points.size(), [10, 3]);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Ops {
    /// Each call puts it on another stream.
    cx: Context<AnyBuffer, TorchBuffer>,
}

impl Default for Ops {
    fn default() -> Self {
        Self::new()
    }
}

impl Ops {
    /// With scratch from torch's pool, and value checks on.
    pub fn new() -> Self {
        let pool = AnyPool::new::<TorchBuffer>(Default::default());
        Self { cx: Context::new(Stream::host()).with_scratch_in(pool).with_output() }
    }

    /// The same with temporaries from `B`'s default pool, in backward passes too.
    #[must_use]
    pub fn with_scratch<B: ScratchBuffer<Pool: Default>>(&self) -> Self {
        self.with_scratch_in::<B>(B::Pool::default())
    }

    /// The same with temporaries from `pool`, in backward passes too.
    #[must_use]
    pub fn with_scratch_in<B: ScratchBuffer>(&self, pool: B::Pool) -> Self {
        Self { cx: self.cx.with_scratch_in(AnyPool::new::<B>(pool)) }
    }

    /// As [`Context::with_scratch_budget`].
    #[must_use]
    pub fn with_scratch_budget(&self, bytes: usize) -> Self {
        Self { cx: self.cx.with_scratch_budget(bytes) }
    }

    /// As [`Context::with_max_bytes`].
    #[must_use]
    pub fn with_max_bytes(&self, bytes: usize) -> Self {
        Self { cx: self.cx.with_max_bytes(bytes) }
    }

    /// As [`Context::with_value_checks`]. A backward pass never checks, and so never waits.
    #[must_use]
    pub fn with_value_checks(&self, on: bool) -> Self {
        Self { cx: self.cx.with_value_checks(on) }
    }

    pub(crate) fn on(&self, device: Device) -> Result<Call> {
        let cx = self.cx.with_stream(current_on(device)?).with_determinism(determinism());
        // All of a graph's memory is in its part of torch's pool.
        let in_graph = || cx.with_scratch_in(AnyPool::new::<TorchBuffer>(Default::default()));
        Ok(Call { cx: if is_capturing(cx.stream()) { in_graph() } else { cx } })
    }

    /// For a result that is computed from `grids`. torch's own waits know nothing of an overflow, so
    /// for a fixed capacity this one waits, and fails with it. A runner checks its own.
    pub(crate) fn over(&self, grids: &AnyGrids) -> Result<Call> {
        let call = self.on(grids.device())?;
        if grids.is_fixed() && !grids.is_planned() && call.cx.checks_values() {
            drop(grids.fence("grids", call.cx.stream())?);
            call.cx.stream().synchronize()?;
        }
        Ok(call)
    }

    pub(crate) fn beside(&self, argument: &'static str, tensor: &Tensor) -> Result<Call> {
        self.on(Facts::of(argument, tensor)?.device())
    }
}

impl Backward {
    /// For an operator with one output: a call on its gradient's device, and that gradient.
    pub(crate) fn single(&self, ops: &Ops) -> Result<(Call, &Tensor)> {
        let upstream = self.upstream[0].as_ref().expect("some output has a gradient");
        Ok((ops.beside("upstream", upstream)?, upstream))
    }
}
