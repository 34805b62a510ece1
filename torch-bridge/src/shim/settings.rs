//! Torch's settings: for gradients, for the precision of products, and for determinism.

use cuscratch_alloc::{Determinism, Result};

use super::Status;

unsafe extern "C" {
    safe fn cuscratch_torch_records_gradients() -> bool;
    safe fn cuscratch_torch_allows_tf32(allows: &mut bool) -> Status;
    safe fn cuscratch_torch_allow_tf32(allow: bool) -> Status;
    safe fn cuscratch_torch_determinism(is_on: &mut bool, only_warns: &mut bool);
    safe fn cuscratch_torch_set_determinism(is_on: bool, only_warns: bool) -> Status;
}

/// Whether this thread's operators are recorded for a backward pass.
pub(crate) fn records_gradients() -> bool {
    cuscratch_torch_records_gradients()
}

pub(crate) fn allows_tf32() -> Result<bool> {
    let mut allows = false;
    cuscratch_torch_allows_tf32(&mut allows).check(0).map(|()| allows)
}

/// Sets torch's switch for TF32 in matrix products, which tch does not expose. It holds for the whole
/// process, and [`Ops::conv`](crate::Ops::conv) follows it too. It is off at first.
pub fn allow_tf32(allow: bool) -> Result<()> {
    cuscratch_torch_allow_tf32(allow).check(0)
}

pub(crate) fn determinism() -> Determinism {
    let (mut is_on, mut only_warns) = (false, false);
    cuscratch_torch_determinism(&mut is_on, &mut only_warns);
    match (is_on, only_warns) {
        (false, _) => Determinism::Off,
        (true, true) => Determinism::Preferred,
        (true, false) => Determinism::Required,
    }
}

/// Sets torch's switch of that name, which tch does not expose. [`Determinism::Preferred`] is its
/// `warn_only`. It holds for the whole process, and every call of [`Ops`](crate::Ops) and every
/// backward pass follows it.
pub fn use_deterministic_algorithms(determinism: Determinism) -> Result<()> {
    let (is_on, only_warns) =
        (determinism != Determinism::Off, determinism == Determinism::Preferred);
    cuscratch_torch_set_determinism(is_on, only_warns).check(0)
}
