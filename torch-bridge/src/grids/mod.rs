//! The operators of `cuscratch_topology` and `cuscratch_vbm`.

/// Evaluates `$body` with `$ragged` as the f32 or the f64 rows of `$points`.
macro_rules! with_points {
    ($points:expr, $ragged:ident => $body:expr) => {
        if $points.input.kind == tch::Kind::Float {
            let $ragged = $points.ragged::<[f32; 3]>()?;
            $body
        } else {
            let $ragged = $points.ragged::<[f64; 3]>()?;
            $body
        }
    };
}

mod blocks;
mod build;
mod fixed;
mod passes;
mod rows;
mod store;
mod transfer;

pub use build::Rasterized;
use cuscratch_alloc::Result;
use cuscratch_topology::AnyGrids;
pub use store::Loaded;
use tch::{Kind, TchError, Tensor};
pub use transfer::Grouped;

use crate::Batch;
use crate::batch::Rows;
use crate::call::Convert;
use crate::call::{Call, Input, OrError};

impl Call {
    /// Rows of int32. For int64, also which of them had a number that does not fit, and wrapped.
    fn integers(
        &self,
        argument: &'static str,
        given: Batch<'_>,
        width: usize,
    ) -> Result<(Rows<'_>, Option<Tensor>)> {
        let mut rows = self.rows(argument, given, &[Kind::Int, Kind::Int64], &[width])?;
        if rows.input.kind == Kind::Int {
            return Ok((rows, None));
        }
        let narrow = given.tensor.converted(Kind::Int)?;
        rows.input = self.input(argument, &narrow, &[])?;
        let unfit = narrow.f_ne_tensor(given.tensor).and_then(|unfit| unfit.f_any_dim(-1, false));
        Ok((rows, Some(unfit.or_error()?)))
    }

    /// Rows of indices, as int32. One that does not fit becomes -1, so that it stays a bad one.
    pub(crate) fn corners(
        &self,
        argument: &'static str,
        given: Batch<'_>,
        width: usize,
    ) -> Result<Rows<'_>> {
        let (mut corners, unfit) = self.integers(argument, given, width)?;
        if let Some(unfit) = unfit {
            let marked =
                || or_minus_one(&given.tensor.f_to_kind(Kind::Int)?, &unfit.f_unsqueeze(-1)?);
            corners.input = self.input(argument, &marked().or_error()?, &[])?;
        }
        Ok(corners)
    }

    /// One for each row of `grids`.
    fn flags(&self, keep: &Tensor, grids: &AnyGrids) -> Result<Input<'_>> {
        let keep = self.input("keep", keep, &[Kind::Bool, Kind::Uint8])?;
        keep.check_shape(&[grids.rows()]).map(|()| keep)
    }

    pub(crate) fn positions(&self, argument: &'static str, points: Batch<'_>) -> Result<Rows<'_>> {
        self.rows(argument, points, &[Kind::Float, Kind::Double], &[3])
    }
}

/// Integers, with -1 wherever `is_lost` says so.
fn or_minus_one(integers: &Tensor, is_lost: &Tensor) -> Result<Tensor, TchError> {
    integers.f_bitwise_or_tensor(&is_lost.f_to_kind(integers.kind())?.f_neg()?)
}
