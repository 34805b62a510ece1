//! All points within a radius.

use std::sync::Arc;

use cuscratch_alloc::Result;
use cuscratch_bvh::{self as bvh, RadiusOptions};
use tch::Tensor;

use super::Search;
use crate::Element;
use crate::call::{flat, tensor};
use crate::{Batch, Bvh, Ops, TorchBuffer};

/// A [`bvh::Within`] as tensors, which run through all of a batch's queries. None has a gradient.
#[derive(Debug)]
#[non_exhaustive]
pub struct Within {
    /// `(queries + 1,)` int64.
    pub offsets: Tensor,
    /// `(pairs,)` int64.
    pub indices: Tensor,
    /// `(pairs,)` of the points' type, if [`RadiusOptions::squared_distances`] asked for them.
    pub squared_distances: Option<Tensor>,
    /// An int64 scalar: how many pairs there are, which may exceed a [`RadiusOptions::capacity`].
    pub needed: Tensor,
    pub(super) search: Arc<Search>,
}

impl Within {
    fn new<T: Element>(
        found: bvh::Within<TorchBuffer, T>,
        bvh: &Bvh,
        leading: &[usize],
    ) -> Result<Self> {
        Ok(Self {
            search: Search::new(found.search(), bvh, leading),
            offsets: flat(found.offsets)?,
            indices: flat(found.indices)?,
            squared_distances: found.squared_distances.map(flat).transpose()?,
            needed: tensor(found.needed, &[], &[])?,
        })
    }
}

impl Ops {
    /// As [`bvh::radius_search`]. The radius is rounded to the points' type.
    pub fn radius_search<'a>(
        &self,
        bvh: &Bvh,
        queries: impl Into<Batch<'a>>,
        radius: f64,
        options: RadiusOptions,
    ) -> Result<Within> {
        let call = self.on(bvh.device())?;
        let queries = call.queries(bvh, queries.into())?;
        with_tree!(&*bvh.tree, tree => {
            let found = bvh::radius_search(&call.cx, tree, queries.ragged()?, radius as _, options)?;
            Within::new(found, bvh, &queries.leading)
        })
    }

    /// As [`bvh::radius_search_of_points`].
    ///
    /// ```
    /// # use cuscratch_bvh::RadiusOptions;
    /// # use tch::{Tensor, kind::FLOAT_CPU};
    /// # let ops = cuscratch_torch::Ops::new();
    /// let points = Tensor::rand([2, 100, 3], FLOAT_CPU);
    /// let options = RadiusOptions::default().with_exclude_self();
    /// let near = ops.radius_search_of_points(&ops.build_bvh(&points)?, 0.2, options)?;
    ///
    /// // The edges of a graph network.
    /// let edges = ops.gather(&near, &points)? - ops.gather(near.queries(), &points)?;
    /// assert!(edges.abs().max().double_value(&[]) < 0.201);
    /// # Ok::<(), cuscratch_alloc::Error>(())
    /// ```
    pub fn radius_search_of_points(
        &self,
        bvh: &Bvh,
        radius: f64,
        options: RadiusOptions,
    ) -> Result<Within> {
        let call = self.on(bvh.device())?;
        with_tree!(&*bvh.tree, tree => {
            let found = bvh::radius_search_of_points(&call.cx, tree, radius as _, options)?;
            Within::new(found, bvh, &bvh.leading)
        })
    }
}
