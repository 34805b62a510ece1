//! Torch's automatic mixed precision.

use cuscratch_alloc::{Device, Error, Result};
use tch::Kind;

use super::{ScalarType, Status};

/// The same as in `settings.cpp`. Each array is for the CPU, and then for CUDA.
#[derive(Default)]
#[repr(C)]
struct Autocast {
    is_on: [bool; 2],
    scalar_types: [ScalarType; 2],
    caches: bool,
}

unsafe extern "C" {
    safe fn cuscratch_torch_autocast(state: &mut Autocast) -> Status;
    safe fn cuscratch_torch_set_autocast(state: &Autocast) -> Status;
}

impl Autocast {
    fn of_thread() -> Result<Self> {
        let mut state = Self::default();
        cuscratch_torch_autocast(&mut state).check(0).map(|()| state)
    }
}

/// Puts a state back, also after a panic.
struct Restore(Autocast);

impl Drop for Restore {
    fn drop(&mut self) {
        // It only stores what torch itself gave.
        let _ = cuscratch_torch_set_autocast(&self.0);
    }
}

/// The type that this thread's autocast computes in on `device`, if it is on.
pub(crate) fn autocast_kind(device: Device) -> Result<Option<Kind>> {
    let (state, at) = (Autocast::of_thread()?, usize::from(device != Device::Cpu));
    let is_its_type =
        |&kind: &Kind| ScalarType::of(kind).is_ok_and(|it| it == state.scalar_types[at]);
    Ok([Kind::Half, Kind::BFloat16].into_iter().find(is_its_type).filter(|_| state.is_on[at]))
}

/// Runs `work` under torch's autocast, in which convolutions and matrix products compute in `kind`:
/// `BFloat16` or `Half`. `Float` turns it off, for a part of such a closure.
///
/// It holds on this thread, for the CPU and for CUDA, and returns what `work` does. Weights are
/// converted at each use, so an optimizer may step inside it. `tch::autocast` has only `Half` on CUDA,
/// and prints warnings at each call.
///
/// ```
/// use tch::{Kind, Tensor, kind::FLOAT_CPU};
///
/// let x = Tensor::rand([4, 4], FLOAT_CPU);
/// assert_eq!(cuscratch_torch::autocast(Kind::BFloat16, || x.mm(&x))?.kind(), Kind::BFloat16);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn autocast<T>(kind: Kind, work: impl FnOnce() -> T) -> Result<T> {
    let outer = Restore(Autocast::of_thread()?);
    let scalar_types = match kind {
        Kind::Half | Kind::BFloat16 => [ScalarType::of(kind)?; 2],
        Kind::Float => outer.0.scalar_types,
        _ => {
            return Err(Error::invalid("kind", format!("{kind:?} is not BFloat16, Half or Float")));
        }
    };
    let inner = Autocast { is_on: [kind != Kind::Float; 2], scalar_types, caches: false };
    cuscratch_torch_set_autocast(&inner).check(0)?;
    Ok(work())
}
