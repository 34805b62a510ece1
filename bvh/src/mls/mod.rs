//! Moving least squares: a linear fit to each query's neighbours.
//!
//! The fit is linear in the features. So each query's small system is solved once, in f64, into a
//! weight for each neighbour, and all channels are then blended with those.

mod arguments;
mod conditional;
mod cpu;
mod cuda;

pub use arguments::{Interpolated, MlsFit, MlsGradients, MlsOptions, Upstream};
pub use conditional::{Branch, mls_conditional, mls_conditional_backward};
use cuscratch_alloc::{
    AnyContext, Context, Error, Features, Fenced, Ragged, Result, ScratchBuffer,
};
use cuscratch_kernel::internal::{Alarm, Blend, check_len};

use crate::knn::{check_k, search};
use crate::members::{Cloud, Picked};
use crate::neighbors::Neighbors;
use crate::queries::{Order, Queries, check_sizes};
use crate::real::Coordinate;
use crate::tree::Tree;
use crate::{AnyArray, Bvh, KnnOptions, blank};

/// A damped fit's `l`, as shares of the query's squared distance from the neighbours' mean, and of their
/// variance.
const DAMPING_BY_DISTANCE: f64 = 0.03;
const DAMPING_BY_SPREAD: f64 = 0.001;
/// What torchbvh adds to the system's diagonal.
const RIDGE: f64 = 1e-6;
/// A pivot below this share of its diagonal entry is rounding error.
const LEAST_PIVOT: f64 = 1e-13;

/// The features at each query, from a weighted linear fit to its `k` nearest points. [`MlsFit`]
/// defines it. The queries have the tree's type, and the features are f32 with either.
///
/// It fails as [`knn`](crate::knn) does, and takes up to 24 bytes of scratch for each neighbour.
///
/// ```
/// # use cuscratch_alloc::{Context, Features, Stream};
/// # use cuscratch_bvh::{self as bvh, MlsOptions};
/// # let cx = Context::new(Stream::host());
/// let tree = bvh::build(&cx, &[[0.0f32, 0.0], [1.0, 0.0], [0.0, 1.0], [1.0, 1.0]])?;
/// let ten_x = Features::new(&[0.0, 10.0, 0.0, 10.0], 1);
/// let fit = bvh::mls(&cx, &tree, &[[0.3, 0.6]], ten_x, MlsOptions::default().with_k(4))?;
/// assert!((fit.values.to_vec()?[0] - 3.0).abs() < 1e-3);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn mls<'a, const D: usize, T: Coordinate, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    tree: &Bvh<D, impl ScratchBuffer, T>,
    queries: impl Into<Ragged<'a, [T; D]>>,
    features: Features<'_>,
    options: MlsOptions,
) -> Result<Interpolated<O>> {
    let (cx, queries) = (&cx.erase(), Cloud::new("queries", queries.into(), cx.stream())?);
    Problem::new(cx, &tree.tree, &queries, Picked::default(), features, options)?
        .forward(cx)?
        .typed(options)
}

/// The gradients of [`mls`] for its features and its queries, through the bandwidth too. The choice
/// of neighbours is held fixed, and no gradient reaches the points.
///
/// The other arguments must be those of the forward call, which has checked the queries. It takes
/// up to 52 bytes of scratch for each neighbour.
///
/// ```
/// # use cuscratch_alloc::{Context, Features, Stream};
/// # use cuscratch_bvh::{self as bvh, MlsOptions, Upstream};
/// # let cx = Context::new(Stream::host());
/// # let tree = bvh::build(&cx, &[[0.0f32, 0.0], [1.0, 0.0], [0.0, 1.0], [1.0, 1.0]])?;
/// # let ten_x = Features::new(&[0.0, 10.0, 0.0, 10.0], 1);
/// let (queries, options) = ([[0.3, 0.6]], MlsOptions::default().with_k(4));
/// let fit = bvh::mls(&cx, &tree, &queries, ten_x, options)?;
/// let upstream = Upstream::new(&fit.indices, &[1.0]);
/// let gradients = bvh::mls_backward(&cx, &tree, &queries, ten_x, options, upstream)?;
/// assert!((gradients.queries.to_vec()?[0][0] - 10.0).abs() < 0.01);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn mls_backward<'a, const D: usize, T: Coordinate, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    tree: &Bvh<D, impl ScratchBuffer, T>,
    queries: impl Into<Ragged<'a, [T; D]>>,
    features: Features<'_>,
    options: MlsOptions,
    upstream: Upstream<'_>,
) -> Result<MlsGradients<D, O, T>> {
    let (cx, queries) = (&cx.erase(), Cloud::new("queries", queries.into(), cx.stream())?);
    let options = MlsOptions { field_gradient: upstream.field_gradient.is_some(), ..options };
    let problem = Problem::new(cx, &tree.tree, &queries, Picked::default(), features, options)?;
    MlsGradients::new(problem.backward(cx, upstream)?)
}

/// The buffers of an [`Interpolated`].
struct Fitted {
    values: AnyArray<f32>,
    slopes: AnyArray<f32>,
    indices: AnyArray<i64>,
}

impl Fitted {
    fn typed<O: ScratchBuffer>(self, options: MlsOptions) -> Result<Interpolated<O>> {
        Ok(Interpolated {
            values: self.values.downcast()?,
            field_gradient: options.field_gradient.then(|| self.slopes.downcast()).transpose()?,
            indices: self.indices.downcast()?,
        })
    }
}

impl<const D: usize, O: ScratchBuffer, T: Coordinate> MlsGradients<D, O, T> {
    fn new((features, queries): (AnyArray<f32>, AnyArray<T>)) -> Result<Self> {
        Ok(Self { features: features.downcast()?, queries: queries.cast()?.downcast()? })
    }
}

/// Checked and fenced arguments.
struct Problem<'a, T: Coordinate> {
    tree: &'a Tree<T>,
    /// The other queries get zeros.
    picked: Picked<'a>,
    points: Cloud<'a, T>,
    queries: &'a Cloud<'a, T>,
    features: Fenced<'a, f32>,
    channels: usize,
    options: MlsOptions,
}

/// Each neighbour's row, and its weight in the value and, if that is wanted, in the field gradient.
struct Weights {
    rows: AnyArray<u32>,
    values: AnyArray<f32>,
    slopes: AnyArray<f32>,
}

/// The fenced gradients for the values and for the field gradient, which may be empty.
type Gradients<'a> = [Fenced<'a, f32>; 2];

impl<'a, T: Coordinate> Problem<'a, T> {
    fn new(
        cx: &'a AnyContext,
        tree: &'a Tree<T>,
        queries: &'a Cloud<'a, T>,
        picked: Picked<'a>,
        features: Features<'a>,
        options: MlsOptions,
    ) -> Result<Self> {
        let points = tree.points(cx.stream())?;
        check_k(options.k)?;
        check_sizes(&points, queries, options.k, "lower `k`")?;
        let (heads, rows) = (options.heads, points.len().saturating_mul(options.heads));
        if heads == 0 || rows.max(heads) >= u32::MAX as usize {
            return Err(Error::invalid(
                "heads",
                "there must be at least 1, and fewer than 2^32 - 1 rows of features",
            ));
        }
        if let Some(member) = queries.offsets.ranges().position(|rows| rows.len() % heads > 0) {
            return Err(Error::invalid(
                "queries",
                format!("those of member {member} do not come in {heads} heads"),
            ));
        }
        let (channels, features) =
            (features.channels(), features.fence("features", rows, cx.stream())?);
        Ok(Self { tree, picked, points, queries, features, channels, options })
    }

    fn slope_parts(&self) -> usize {
        if self.options.field_gradient { self.points.dimensions } else { 0 }
    }

    fn neighbors<'s>(&'s self, indices: &'s Fenced<'s, i64>) -> Neighbors<'s> {
        Neighbors {
            indices,
            k: self.options.k,
            points: &self.points.offsets,
            queries: &self.queries.offsets,
            heads: self.options.heads,
            picked: self.picked,
        }
    }

    fn weights(&self, cx: &AnyContext, rows: AnyArray<u32>) -> Result<Weights> {
        let (values, slopes) = (
            blank(cx.scratch(), rows.len())?,
            blank(cx.scratch(), rows.len() * self.slope_parts())?,
        );
        let mut weights = Weights { rows, values, slopes };
        match cx.stream().queue() {
            None => cpu::weigh(self, &mut weights),
            Some(_) => cuda::weigh(cx, self, &mut weights)?,
        }
        Ok(weights)
    }

    /// For the values, and for the field gradient.
    fn blends<'w>(&self, weights: &'w Weights) -> [Blend<'w>; 2] {
        let (rows, k, channels) = (&weights.rows, self.options.k, self.channels);
        [(&weights.values, 1), (&weights.slopes, self.slope_parts())]
            // SAFETY: each row is `NO_ROW`, or a point's and a head's, and the features have those.
            .map(|(weights, parts)| unsafe { Blend::new(rows, Some(weights), k, parts, channels) })
    }

    fn forward(&self, cx: &AnyContext) -> Result<Fitted> {
        let mut alarm = Alarm::new(cx)?;
        let (queries, k) = (
            Queries { picked: self.picked, ..Queries::new(self.queries, Order::ByLeaf) },
            self.options.k,
        );
        let indices =
            search(cx, self.tree, queries, k, KnnOptions::default(), cx.scratch(), &mut alarm)?
                .indices;
        alarm.seal()?;
        let rows = self
            .neighbors(&indices.view().fence("indices", cx.stream())?)
            .rows(cx, &mut Alarm::off())?;
        let weights = self.weights(cx, rows)?;
        let [values, slopes] = self.blends(&weights).map(|blend| blend.apply(cx, &self.features));
        alarm.wait(|| queries.find_non_finite())?;
        Ok(Fitted { values: values?, slopes: slopes?, indices })
    }

    /// The gradients for the features and for the queries.
    fn backward(
        &self,
        cx: &AnyContext,
        upstream: Upstream<'_>,
    ) -> Result<(AnyArray<f32>, AnyArray<T>)> {
        let (stream, rows) = (cx.stream(), self.queries.len());
        let slopes = upstream.field_gradient.map_or_else(|| upstream.values.slice(..0), Ok)?;
        check_len("indices", upstream.indices.len(), &[rows, self.options.k])?;
        check_len("upstream", upstream.values.len(), &[rows, self.channels])?;
        check_len("field_gradient", slopes.len(), &[rows, self.slope_parts(), self.channels])?;
        let gradients =
            [upstream.values.fence("upstream", stream)?, slopes.fence("field_gradient", stream)?];
        let (indices, mut alarm) = (upstream.indices.fence("indices", stream)?, Alarm::new(cx)?);

        let neighbors = self.neighbors(&indices);
        let weights = self.weights(cx, neighbors.rows(cx, &mut alarm)?)?;
        let mut for_features = cx.output().zeros(self.features.len())?;
        for (blend, gradient) in self.blends(&weights).iter().zip(&gradients) {
            blend.add_transposed(cx, gradient, &mut for_features)?;
        }
        let mut for_queries = blank(cx.output(), self.queries.coordinates.len())?;
        match stream.queue() {
            None => cpu::query_gradients(self, &weights.rows, &gradients, for_queries.host_mut()),
            Some(_) => {
                cuda::query_gradients(cx, self, &weights.rows, &gradients, &mut for_queries)?
            }
        }
        alarm.wait(|| neighbors.find_bad_index())?;
        Ok((for_features, for_queries))
    }
}
