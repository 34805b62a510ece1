//! Finding out whether a model counts padding rows.
//!
//! Our operators know which rows are padding, but torch's do not. So before each capture the model is tried
//! on padded inputs, while each of torch's operators is inspected. Its results must then agree with the exact ones too.

use std::panic;

use cuscratch_alloc::{Error, Result};
use cuscratch_topology::internal::runner::{Survey, note_lengths};
use tch::{Kind, TchError, Tensor};

use crate::shim::{Fault, Inspection};

/// How far two results may differ, as a share of their size or, for integers, of their elements.
const TOLERANCE: f64 = 0.05;

/// What the model gave with no padding.
pub(super) struct Exact {
    pub(super) results: Vec<Tensor>,
    /// As [`Inspection::numbers`].
    numbers: Vec<i64>,
}

/// Does `work` within a survey, whose capacities then divide none of its tensors' lengths.
pub(super) fn prepare(work: impl FnOnce() -> Result<Vec<Tensor>>) -> Result<Exact> {
    let (Inspection { lengths, numbers, .. }, outcome) = Inspection::of(&[], &[], work)?;
    note_lengths(lengths);
    Ok(Exact { results: outcome.unwrap_or_else(|cause| panic::resume_unwind(cause))?, numbers })
}

/// Does `work` as a trial.
pub(super) fn hold(
    survey: &Survey,
    exact: &Exact,
    work: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let (Inspection { fault, culprit, .. }, outcome) =
        Inspection::of(&survey.capacities(), &exact.numbers, work)?;
    let clause = match (fault, outcome) {
        (Fault::None, Ok(outcome)) | (_, Ok(outcome @ Err(Error::Capture { .. }))) => {
            return outcome;
        }
        // tch's operators panic where they fail.
        (Fault::None, Err(_)) => "fails where the first input has padding rows",
        (Fault::MixesRows, _) => "would count padding rows (`global_pool` does not)",
        (Fault::IndexesByPadding, _) => {
            "would be given the -1 of padding rows (`clamp_min` the index)"
        }
    };
    Err(Error::capture(format!("torch's `{culprit}`, which {clause},")))
}

/// Whether a trial's result is the exact one. Both must have come from the same kernels, or rounding might tip a
/// choice such as a ranking.
pub(super) fn agree(exact: &Tensor, tried: &Tensor) -> Result<bool, TchError> {
    let total = |of: Tensor| of.f_sum(Kind::Double)?.f_double_value(&[]);
    if exact.size() != tried.size() {
        return Ok(false);
    }
    if !exact.is_floating_point() {
        return Ok(total(exact.f_ne_tensor(tried)?)? <= TOLERANCE * exact.numel() as f64);
    }
    let is_finite = exact.f_isfinite()?;
    let squares =
        |of: &Tensor| total(of.f_where_self(&is_finite, &of.f_zeros_like()?)?.f_square()?);
    let exact = exact.f_to_kind(Kind::Double)?;
    Ok(squares(&exact.f_sub(tried)?)? <= TOLERANCE.powi(2) * squares(&exact)?)
}
