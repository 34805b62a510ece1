//! Between a sparse tensor's rows and its members.

use cuscratch_alloc::Result;
use cuscratch_topology::Reduction;
use tch::{Kind, TchError, Tensor};

use super::{SparseTensor, gather};
use crate::call::OrError;
use crate::shim::uninspected;

/// A row for each member.
impl SparseTensor {
    /// `(B, C)`: the sum, mean or maximum of each member's rows, or zeros if it has none.
    /// [`Self::broadcast`] brings the result back to the rows.
    pub fn global_pool(&self, reduction: Reduction) -> Result<Tensor> {
        if self.grid().is_fixed() {
            let members = (0..self.grid().len()).map(|member| self.pool_by_mask(member, reduction));
            return Tensor::f_cat(&members.collect::<Result<Vec<_>>>()?, 0).or_error();
        }
        let counts = Vec::from_iter(self.grid().offsets().ranges().map(|rows| rows.len() as i64));
        let reduce = |rows: &Tensor| match reduction {
            Reduction::Max if rows.numel() > 0 => Ok(rows.f_max_dim(0, true)?.0),
            Reduction::Mean if rows.numel() > 0 => rows.f_mean_dim(0, true, None),
            _ => rows.f_sum_dim_intlist(0, true, rows.kind()),
        };
        let pool = || match counts.is_empty() {
            true => Ok(self.features.shallow_clone()),
            false => {
                let members = self.features.f_split_with_sizes(&counts[..], 0)?;
                Tensor::f_cat(&members.iter().map(reduce).collect::<Result<Vec<_>, _>>()?, 0)
            }
        };
        pool().or_error()
    }

    /// The same voxels, each with its member's row of `(B, C)` features.
    pub fn broadcast(&self, features: &Tensor) -> Result<Self> {
        let call = self.call()?;
        call.input("features", features, &[])?.last_after(&[self.grid().len()])?;
        Self::at(
            &self.ops,
            self.site.clone(),
            gather(features, &self.members_or_none()?, self.grid().is_fixed())?,
        )
    }

    /// `(V, 1)` bool. Padding rows are of the member -1.
    fn is_member(&self, member: i64) -> Result<Tensor> {
        self.members_or_none()?
            .f_unsqueeze(1)
            .and_then(|all| all.f_eq_tensor(&Tensor::from(member)))
            .or_error()
    }

    /// `(1, C)`, where only the device knows which rows a member has.
    fn pool_by_mask(&self, member: usize, reduction: Reduction) -> Result<Tensor> {
        let (is_own, kind) = (uninspected(|| self.is_member(member as i64))?, self.features.kind());
        let pool = || -> Result<Tensor, TchError> {
            let is_other = is_own.f_logical_not()?;
            let with_others =
                |value: f64| self.features.f_masked_fill_tensor(&is_other, &Tensor::from(value));
            let sum_type = if kind == Kind::Double { kind } else { Kind::Float };
            let sum = || with_others(0.0)?.f_sum_dim_intlist(0, true, sum_type);
            let pooled = match reduction {
                Reduction::Sum => sum()?,
                Reduction::Mean => sum()?.f_div(&is_own.f_sum(Kind::Int64)?)?,
                Reduction::Max => with_others(f64::NEG_INFINITY)?.f_amax(0, true)?,
            };
            pooled.f_to_kind(kind)?.f_masked_fill_tensor(&is_other.f_all()?, &Tensor::from(0.0))
        };
        uninspected(pool).or_error()
    }
}
