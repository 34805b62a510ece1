//! The nearest points.

use std::sync::Arc;

use cuscratch_alloc::Result;
use cuscratch_bvh::{self as bvh, Coordinate, KnnOptions};
use tch::{Kind, Tensor};

use super::Search;
use crate::Element;
use crate::call::Convert;
use crate::call::tensor;
use crate::{Batch, Bvh, Ops, TorchBuffer};

/// A [`bvh::Nearest`] as tensors, whose leading axes are the queries'. None has a gradient.
#[derive(Debug)]
#[non_exhaustive]
pub struct Nearest {
    /// `(..., k)` int64, local to the member unless [`KnnOptions::packed_indices`].
    pub indices: Tensor,
    /// `(..., k)`, of the points' type.
    pub squared_distances: Tensor,
    /// `(..., k, D)`, if [`KnnOptions::positions`] asked for them.
    pub positions: Option<Tensor>,
    /// `(...)` int32, with a [`KnnOptions::radius`].
    pub counts: Option<Tensor>,
    /// `(...)` bool, if [`KnnOptions::truncation`] asked for it.
    pub truncated: Option<Tensor>,
    pub(super) search: Arc<Search>,
}

impl Nearest {
    pub(super) fn new<const D: usize, T: Coordinate + Element>(
        found: bvh::Nearest<D, TorchBuffer, T>,
        bvh: &Bvh,
        leading: &[usize],
        k: usize,
    ) -> Result<Self> {
        Ok(Self {
            search: Search::new(found.search(), bvh, leading),
            indices: tensor(found.indices, leading, &[k])?,
            squared_distances: tensor(found.squared_distances, leading, &[k])?,
            positions: found
                .positions
                .map(|all| tensor::<T>(all.cast()?, leading, &[k, D]))
                .transpose()?,
            counts: found.counts.map(|all| tensor::<i32>(all.cast()?, leading, &[])).transpose()?,
            truncated: found
                .truncated
                .map(|all| tensor(all, leading, &[])?.converted(Kind::Bool))
                .transpose()?,
        })
    }
}

impl Ops {
    /// As [`bvh::knn`].
    ///
    /// ```
    /// # use cuscratch_bvh::KnnOptions;
    /// # use tch::{Tensor, kind::FLOAT_CPU};
    /// # let ops = cuscratch_torch::Ops::new();
    /// let bvh = ops.build_bvh(&Tensor::rand([2, 100, 3], FLOAT_CPU))?;
    /// let nearest = ops.knn(&bvh, &Tensor::rand([2, 5, 3], FLOAT_CPU), 8, KnnOptions::default())?;
    /// assert_eq!(nearest.indices.size(), [2, 5, 8]);
    /// # Ok::<(), cuscratch_alloc::Error>(())
    /// ```
    pub fn knn<'a>(
        &self,
        bvh: &Bvh,
        queries: impl Into<Batch<'a>>,
        k: usize,
        options: KnnOptions,
    ) -> Result<Nearest> {
        let call = self.on(bvh.device())?;
        let queries = call.queries(bvh, queries.into())?;
        with_tree!(&*bvh.tree, tree => {
            let found = bvh::knn(&call.cx, tree, queries.ragged()?, k, options)?;
            Nearest::new(found, bvh, &queries.leading, k)
        })
    }

    /// As [`bvh::knn_of_points`].
    pub fn knn_of_points(&self, bvh: &Bvh, k: usize, options: KnnOptions) -> Result<Nearest> {
        let call = self.on(bvh.device())?;
        with_tree!(&*bvh.tree, tree => {
            Nearest::new(bvh::knn_of_points(&call.cx, tree, k, options)?, bvh, &bvh.leading, k)
        })
    }
}
