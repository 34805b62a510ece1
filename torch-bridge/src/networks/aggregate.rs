//! Moving features along a search's lists.

use std::sync::Arc;

use cuscratch_alloc::internal::RowsOf;
use cuscratch_alloc::{Error, Features, Result, View};
use cuscratch_kernel::Float;
use cuscratch_network::{self as network, Shares};
use cuscratch_topology::Reduction;
use tch::{Kind, Tensor};

use super::KINDS;
use crate::call::{Call, Convert, Input, tensor};
use crate::points::Search;
use crate::shim::attach;
use crate::{NeighborLists, Ops};

/// How [`Ops::aggregate`] combines a query's rows: a [`Reduction`], or `Aggregation::Weighted(&weights)`.
pub type Aggregation<'a> = network::Aggregation<&'a Tensor>;

/// What both passes know, beside the tensors.
#[derive(Clone)]
struct Layout {
    search: Arc<Search>,
    rows: RowsOf,
    has_offsets: bool,
}

/// [`NeighborLists`], on a call's device.
struct Lists<'a> {
    layout: &'a Layout,
    indices: Input<'a>,
    offsets: Option<Input<'a>>,
}

impl<'a> NeighborLists<'a> {
    /// With the indices, and any offsets.
    fn split(self) -> (Layout, Vec<&'a Tensor>) {
        let layout = Layout {
            search: self.search.clone(),
            rows: self.rows,
            has_offsets: self.offsets.is_some(),
        };
        (layout, [self.indices].into_iter().chain(self.offsets).collect())
    }
}

impl<'a> Lists<'a> {
    /// `tensors` start with those of [`NeighborLists::split`].
    fn new(call: &'a Call, layout: &'a Layout, tensors: &[&Tensor]) -> Result<Self> {
        let offsets = layout.has_offsets.then(|| call.input("offsets", tensors[1], &[Kind::Int64]));
        Ok(Self {
            layout,
            indices: call.input("indices", tensors[0], &[Kind::Int64])?,
            offsets: offsets.transpose()?,
        })
    }

    fn views(&self) -> Result<cuscratch_alloc::NeighborLists<'_>> {
        let starts = self.offsets.as_ref().map(Input::view).transpose()?;
        Ok(self.layout.search.searched.lists(self.indices.view()?, starts, self.layout.rows))
    }

    /// Where the points ask for their own neighbours, what `gather` gave would also pass for their features, with two axes of channels.
    fn could_be_of_pairs(&self, features: &Input<'_>) -> bool {
        let channels = features.shape.strip_prefix(&self.indices.shape[..]);
        self.layout.rows != RowsOf::Pairs
            && self.offsets.is_none()
            && channels.is_some_and(|axes| !axes.is_empty())
    }

    /// The axes that are channels.
    fn channels_of<'b>(&self, features: &'b Input<'_>) -> Result<&'b [usize]> {
        let (leading, whose, others) = match self.layout.rows {
            RowsOf::Points => {
                (&self.layout.search.points, "point", "`found.queries()` or `found.pairs()`")
            }
            RowsOf::Queries => {
                (&self.layout.search.queries, "query", "`&found` or `found.pairs()`")
            }
            RowsOf::Pairs => (&self.indices.shape, "pair", "`&found` or `found.queries()`"),
        };
        let flat = [leading.iter().product()];
        (features.shape.strip_prefix(&leading[..]).or_else(|| features.shape.strip_prefix(&flat))).ok_or_else(|| {
            features.wrong_shape(format!("{leading:?} and then channels, with a row for each {whose}; for other rows, pass {others}"))
        })
    }
}

/// Along the result of a search. Features may be f64 too.
impl Ops {
    /// As [`network::aggregate`], with the queries' leading axes. Gradients reach the features and any weights. Those may
    /// have another type: it then computes in one that holds both, and returns the features'.
    ///
    /// ```
    /// # use cuscratch_topology::Reduction;
    /// # use tch::{Tensor, kind::FLOAT_CPU};
    /// # let ops = cuscratch_torch::Ops::new();
    /// let (points, features) = (Tensor::rand([2, 100, 3], FLOAT_CPU), Tensor::rand([2, 100, 8], FLOAT_CPU));
    /// let near = ops.radius_search_of_points(&ops.build_bvh(&points)?, 0.2, Default::default())?;
    /// assert_eq!(ops.aggregate(&near, &features, Reduction::Mean)?.size(), [2, 100, 8]);
    /// # Ok::<(), cuscratch_alloc::Error>(())
    /// ```
    pub fn aggregate<'a>(
        &self,
        lists: impl Into<NeighborLists<'a>>,
        features: &Tensor,
        aggregation: impl Into<Aggregation<'a>>,
    ) -> Result<Tensor> {
        let found = lists.into();
        let (layout, mut saved) = found.split();
        let call = self.beside("indices", saved[0])?;
        let (lists, given) =
            (Lists::new(&call, &layout, &saved)?, call.input("features", features, KINDS)?);
        if lists.could_be_of_pairs(&given) {
            let reason = format!(
                "its shape, {:?}, has a row for each pair; pass `found.pairs()`, or flatten its channels into one axis",
                given.shape
            );
            return Err(Error::invalid("features", reason));
        }
        let (reduction, weights) = match aggregation.into() {
            Aggregation::Reduce(reduction) => (reduction, None),
            Aggregation::Weighted(weights) => {
                let of_pairs = call.input("weights", weights, KINDS)?;
                of_pairs.check_shape(&lists.indices.shape)?;
                if of_pairs.kind != given.kind {
                    let both = if [of_pairs.kind, given.kind].contains(&Kind::Double) {
                        Kind::Double
                    } else {
                        Kind::Float
                    };
                    let (features, weights) = (features.converted(both)?, weights.converted(both)?);
                    return self
                        .aggregate(found, &features, Aggregation::Weighted(&weights))?
                        .converted(given.kind);
                }
                (Reduction::Sum, Some(weights))
            }
        };
        let (trailing, of_pairs) =
            (lists.channels_of(&given)?, weights.map(|it| call.input("weights", it, &[])));
        let (of_pairs, channels) = (of_pairs.transpose()?, trailing.iter().product());
        let (mut result, shares) = with_type!(given.kind, T => {
            let (rows, how) = (Features::new(given.view::<T>()?, channels), views_of(reduction, of_pairs.as_ref())?);
            let found = network::aggregate(&call.cx, lists.views()?, rows, how)?;
            (tensor(found.values, &layout.search.queries, trailing)?, found.shares)
        });

        let inputs = Vec::from_iter([features].into_iter().chain(weights));
        saved.extend(inputs.iter().filter(|_| weights.is_some()));
        let (shape, is_weighted) = (given.shape.clone(), weights.is_some());
        let (ops, pass) = (
            self.clone(),
            Pass { layout: layout.clone(), reduction, is_weighted, shape, channels, shares },
        );
        attach(&inputs, &saved, &mut [&mut result], move |backward| {
            let (call, upstream) = backward.single(&ops)?;
            let upstream = call.input("upstream", upstream, KINDS)?;
            with_type!(upstream.kind, T => pass.backward::<T>(&call, &Vec::from_iter(&backward.saved), &upstream))
        })?;
        Ok(result)
    }

    /// As [`network::gather`], with the indices' leading axes. The gradient reaches the features.
    ///
    /// ```
    /// # use cuscratch_topology::Reduction;
    /// # use tch::{Tensor, kind::FLOAT_CPU};
    /// # let ops = cuscratch_torch::Ops::new();
    /// let points = Tensor::rand([2, 100, 3], FLOAT_CPU);
    /// let nearest = ops.knn_of_points(&ops.build_bvh(&points)?, 8, Default::default())?;
    /// let edges = ops.gather(&nearest, &points)? - ops.gather(nearest.queries(), &points)?;
    /// assert_eq!(edges.size(), [2, 100, 8, 3]);
    /// assert_eq!(ops.aggregate(nearest.pairs(), &edges, Reduction::Max)?.size(), [2, 100, 3]);
    /// # Ok::<(), cuscratch_alloc::Error>(())
    /// ```
    pub fn gather<'a>(
        &self,
        lists: impl Into<NeighborLists<'a>>,
        features: &Tensor,
    ) -> Result<Tensor> {
        let (layout, saved) = lists.into().split();
        let call = self.beside("indices", saved[0])?;
        let (lists, given) =
            (Lists::new(&call, &layout, &saved)?, call.input("features", features, KINDS)?);
        let trailing = lists.channels_of(&given)?;
        let channels = trailing.iter().product();
        let mut result = with_type!(given.kind, T => {
            let rows = network::gather(&call.cx, lists.views()?, Features::new(given.view::<T>()?, channels))?;
            tensor(rows, &lists.indices.shape, trailing)?
        });
        let (ops, layout, shape) = (self.clone(), layout.clone(), given.shape.clone());
        attach(&[features], &saved, &mut [&mut result], move |backward| {
            let (call, upstream) = backward.single(&ops)?;
            let lists = Lists::new(&call, &layout, &Vec::from_iter(&backward.saved))?;
            let upstream = call.input("upstream", upstream, KINDS)?;
            with_type!(upstream.kind, T => {
                let rows = Features::new(upstream.view::<T>()?, channels);
                Ok(vec![Some(tensor(network::gather_backward(&call.cx, lists.views()?, rows)?, &shape, &[])?)])
            })
        })?;
        Ok(result)
    }
}

fn views_of<'a, T: Float>(
    reduction: Reduction,
    weights: Option<&'a Input<'_>>,
) -> Result<network::Aggregation<View<'a, T>>> {
    weights
        .map_or(Ok(reduction.into()), |weights| weights.view().map(network::Aggregation::Weighted))
}

/// What the backward pass of an aggregation knows, beside the tensors.
struct Pass {
    layout: Layout,
    reduction: Reduction,
    is_weighted: bool,
    /// Of the features.
    shape: Vec<usize>,
    channels: usize,
    shares: Shares,
}

impl Pass {
    /// `saved` are the lists, and with weights then the features and those.
    fn backward<T: Float + crate::Element>(
        &self,
        call: &Call,
        saved: &[&Tensor],
        upstream: &Input<'_>,
    ) -> Result<Vec<Option<Tensor>>> {
        let lists = Lists::new(call, &self.layout, saved)?;
        let from_end = |back: usize| {
            self.is_weighted
                .then(|| call.input("saved", saved[saved.len() - back], &[]))
                .transpose()
        };
        let (features, weights) = (from_end(2)?, from_end(1)?);
        let rows = features.as_ref().map_or(Ok(View::from(&[] as &[T])), Input::view)?;
        let (rows, how) =
            (Features::new(rows, self.channels), views_of(self.reduction, weights.as_ref())?);
        let found = network::aggregate_backward(
            &call.cx,
            lists.views()?,
            rows,
            how,
            &self.shares,
            upstream.view()?,
        )?;
        let for_weights = found.weights.map(|of| tensor(of, &lists.indices.shape, &[]));
        [tensor(found.features, &self.shape, &[])]
            .into_iter()
            .chain(for_weights)
            .map(|it| it.map(Some))
            .collect()
    }
}
