//! Finding out whether a model counts padding rows.
//!
//! Our operators know which rows are padding, but torch's do not. So before each capture the model is tried
//! with NaN in those rows. A step that mixes rows spreads that, and its result no longer agrees with the exact one.

use std::cell::Cell;
use std::panic::Location;

use tch::{Kind, TchError, Tensor};

/// How far two results may differ, as a share of their size or, for integers, of their elements.
const TOLERANCE: f64 = 0.05;

type Mixer = Option<&'static Location<'static>>;

thread_local!(static TRIAL: Cell<Option<Mixer>> = const { Cell::new(None) });

/// Does `work` as a trial. It also gives the first layer that was seen to mix rows.
pub(super) fn hold<R>(work: impl FnOnce() -> R) -> (R, Mixer) {
    TRIAL.set(Some(None));
    scopeguard::defer!(TRIAL.set(None));
    (work(), TRIAL.get().flatten())
}

/// Whether sparse tensors are to have NaN in their padding rows.
pub(crate) fn is_on_trial() -> bool {
    TRIAL.get().is_some()
}

/// For a layer that has made a NaN where it was given none.
pub(crate) fn note_mixing(layer: &'static Location<'static>) {
    TRIAL.set(TRIAL.get().map(|first| first.or(Some(layer))));
}

/// Whether a trial's result is the exact one. Unless both `have_same_kernels`, rounding may tip a choice such as a ranking,
/// so only a new NaN counts.
pub(super) fn agree(
    exact: &Tensor,
    tried: &Tensor,
    have_same_kernels: bool,
) -> Result<bool, TchError> {
    let total = |of: Tensor| of.f_sum(Kind::Double)?.f_double_value(&[]);
    if exact.size() != tried.size() {
        return Ok(!have_same_kernels);
    }
    if !exact.is_floating_point() {
        return Ok(!have_same_kernels
            || total(exact.f_ne_tensor(tried)?)? <= TOLERANCE * exact.numel() as f64);
    }
    let is_finite = exact.f_isfinite()?;
    let squares =
        |of: &Tensor| total(of.f_where_self(&is_finite, &of.f_zeros_like()?)?.f_square()?);
    let exact = exact.f_to_kind(Kind::Double)?;
    let error = squares(&exact.f_sub(tried)?)?;
    Ok(!error.is_nan() && (!have_same_kernels || error <= TOLERANCE.powi(2) * squares(&exact)?))
}
