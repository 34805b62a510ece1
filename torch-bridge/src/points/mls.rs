//! Moving least squares.

use cuscratch_alloc::{Offsets, Result};
use cuscratch_bvh::{self as bvh, MlsOptions, Upstream};
use tch::{Kind, Tensor};

use crate::call::{OrError, floats, tensor};
use crate::shim::{Backward, attach};
use crate::{Batch, Bvh, Ops};

/// A [`bvh::Interpolated`] as tensors of the features' type, whose leading axes are the queries'.
#[derive(Debug)]
#[non_exhaustive]
pub struct Interpolated {
    /// `(..., C)`.
    pub values: Tensor,
    /// `(..., D, C)`, if [`MlsOptions::field_gradient`] asked for it.
    pub field_gradient: Option<Tensor>,
}

impl Ops {
    /// As [`bvh::mls`]. `features` has the leading axes of the tree's points, and then C channels.
    ///
    /// Gradients of both results reach `features` and `queries`, also once `bvh` is dropped.
    pub fn interpolate<'a>(
        &self,
        bvh: &Bvh,
        queries: impl Into<Batch<'a>>,
        features: &Tensor,
        options: MlsOptions,
    ) -> Result<Interpolated> {
        let (call, queries) = (self.on(bvh.device())?, queries.into());
        let (asked, given) = (call.queries(bvh, queries)?, call.floats("features", features)?);
        let (rows, leading) = (given.features(&bvh.leading)?, &asked.leading);
        let fit = with_tree!(&*bvh.tree, tree => {
            bvh::mls(&call.cx, tree, asked.ragged()?, rows, options)
        })?;

        let slopes = [&[bvh.dimensions()], &given.shape[bvh.leading.len()..]].concat();
        let mut values = floats(fit.values, given.kind, leading, &slopes[1..])?;
        let mut field_gradient =
            fit.field_gradient.map(|all| floats(all, given.kind, leading, &slopes)).transpose()?;
        let indices = tensor(fit.indices, leading, &[options.k])?;
        let (ops, bvh, offsets) =
            (self.with_value_checks(false), bvh.clone(), asked.offsets.clone());
        attach(
            &[features, queries.tensor],
            &[features, queries.tensor, &indices],
            &mut Vec::from_iter([&mut values].into_iter().chain(&mut field_gradient)),
            move |backward| ops.interpolate_backward(&bvh, &offsets, options, backward),
        )?;
        Ok(Interpolated { values, field_gradient })
    }

    /// [`Self::build_bvh`], and then [`Self::interpolate`]. See the [crate]'s example.
    pub fn mls_interpolate<'a>(
        &self,
        points: impl Into<Batch<'a>>,
        queries: impl Into<Batch<'a>>,
        features: &Tensor,
        options: MlsOptions,
    ) -> Result<Interpolated> {
        self.interpolate(&self.build_bvh(points)?, queries, features, options)
    }

    fn interpolate_backward(
        &self,
        bvh: &Bvh,
        offsets: &Offsets,
        options: MlsOptions,
        Backward { saved, upstream, .. }: Backward,
    ) -> Result<Vec<Option<Tensor>>> {
        let call = self.on(bvh.device())?;
        let (features, queries) =
            (call.floats("features", &saved[0])?, call.floats("queries", &saved[1])?);
        let (indices, rows) =
            (call.input("indices", &saved[2], &[])?, features.features(&bvh.leading)?);
        let for_values = match &upstream[0] {
            Some(gradient) => call.floats("upstream", gradient)?,
            None => {
                let shape = [offsets.total() as i64, rows.channels() as i64];
                call.floats(
                    "upstream",
                    &Tensor::f_zeros(shape, (Kind::Float, saved[0].device())).or_error()?,
                )?
            }
        };
        let for_slopes = upstream.get(1).and_then(Option::as_ref);
        let for_slopes =
            for_slopes.map(|gradient| call.floats("upstream", gradient)).transpose()?;
        let mut upstream = Upstream::new(indices.view()?, for_values.view()?);
        if let Some(gradient) = &for_slopes {
            upstream = upstream.with_field_gradient(gradient.view()?);
        }
        let (for_features, for_queries) = with_tree!(&*bvh.tree, tree => {
            let queries = (queries.view()?, offsets);
            let gradients = bvh::mls_backward(&call.cx, tree, queries, rows, options, upstream)?;
            (gradients.features, gradients.queries.cast::<f32>()?)
        });
        Ok(vec![
            Some(floats(for_features, features.kind, &features.shape, &[])?),
            Some(tensor(for_queries, &queries.shape, &[])?),
        ])
    }
}
