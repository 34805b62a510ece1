//! Fits in which a mask picks, for each query, one of two sets of points, queries and features.

use cuscratch_alloc::{
    AnyContext, Context, Error, Features, Fenced, Ragged, Result, ScratchBuffer, View,
};
use cuscratch_kernel::internal::check_len;

use super::{Fitted, Interpolated, MlsGradients, MlsOptions, Problem, Upstream, cpu, cuda};
use crate::members::{Cloud, Picked};
use crate::real::Coordinate;
use crate::tree::Tree;
use crate::{AnyArray, Bvh};

/// One side of [`mls_conditional`].
#[derive(Clone, Copy)]
pub struct Branch<'a, const D: usize, T: Coordinate = f32> {
    tree: &'a Tree<T>,
    queries: Ragged<'a, [T; D]>,
    features: Features<'a>,
}

impl<'a, const D: usize, T: Coordinate> Branch<'a, D, T> {
    /// With the arguments of [`mls`](crate::mls).
    pub fn new(
        tree: &'a Bvh<D, impl ScratchBuffer, T>,
        queries: impl Into<Ragged<'a, [T; D]>>,
        features: Features<'a>,
    ) -> Self {
        Self { tree: &tree.tree, queries: queries.into(), features }
    }
}

impl<const D: usize, T: Coordinate> std::fmt::Debug for Branch<'_, D, T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Branch({} points, {:?})", self.tree.offsets.total(), self.features)
    }
}

/// [`mls`](crate::mls) of the first branch for each query whose byte in `mask` is set, and of the
/// second for the others.
///
/// The branches' queries must have the same offsets, and their features the same channels. A query
/// that is not picked is not searched for, and may be NaN. Beside the scratch of one fit, it takes as
/// much as its result.
///
/// ```
/// # use cuscratch_alloc::{Context, Features, Stream};
/// # use cuscratch_bvh::{self as bvh, Branch, MlsOptions};
/// # let cx = Context::new(Stream::host());
/// let (here, there) = (bvh::build(&cx, &[[0.0f32, 0.0]])?, bvh::build(&cx, &[[5.0, 5.0]])?);
/// let branches = [
///     Branch::new(&here, &[[0.0, 0.0], [f32::NAN; 2]], Features::new(&[1.0], 1)),
///     Branch::new(&there, &[[f32::NAN; 2], [5.0, 5.0]], Features::new(&[2.0], 1)),
/// ];
/// let fit = bvh::mls_conditional(&cx, &[1, 0], branches, MlsOptions::default().with_k(1))?;
/// assert_eq!(fit.values.to_vec()?, [1.0, 2.0]);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn mls_conditional<'a, const D: usize, T: Coordinate, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    mask: impl Into<View<'a, u8>>,
    branches: [Branch<'_, D, T>; 2],
    options: MlsOptions,
) -> Result<Interpolated<O>> {
    let (cx, mask) = (&cx.erase(), mask.into().fence("mask", cx.stream())?);
    let in_scratch = cx.with_output_in_scratch();
    let [mut chosen, others] =
        for_each_branch(cx, &mask, branches, options, |is_first, problem| {
            problem.forward(if is_first { cx } else { &in_scratch })
        })?;
    chosen.take_unset(cx, &mask, &others)?;
    chosen.typed(options)
}

/// The gradients of [`mls_conditional`] for each branch, as [`mls_backward`](crate::mls_backward) gives
/// them. A query that was not picked gets zeros.
pub fn mls_conditional_backward<
    'a,
    const D: usize,
    T: Coordinate,
    S: ScratchBuffer,
    O: ScratchBuffer,
>(
    cx: &Context<S, O>,
    mask: impl Into<View<'a, u8>>,
    branches: [Branch<'_, D, T>; 2],
    options: MlsOptions,
    upstream: Upstream<'_>,
) -> Result<[MlsGradients<D, O, T>; 2]> {
    let (cx, mask) = (&cx.erase(), mask.into().fence("mask", cx.stream())?);
    let options = MlsOptions { field_gradient: upstream.field_gradient.is_some(), ..options };
    for_each_branch(cx, &mask, branches, options, |_, problem| {
        MlsGradients::new(problem.backward(cx, upstream)?)
    })
}

fn for_each_branch<const D: usize, T: Coordinate, R>(
    cx: &AnyContext,
    mask: &Fenced<'_, u8>,
    [first, second]: [Branch<'_, D, T>; 2],
    options: MlsOptions,
    work: impl Fn(bool, &Problem<'_, T>) -> Result<R>,
) -> Result<[R; 2]> {
    let of_branch = |index: usize| move |error: Error| error.within(format!("branch {index}"));
    let queries = [
        Cloud::new("queries", first.queries, cx.stream()).map_err(of_branch(0))?,
        Cloud::new("queries", second.queries, cx.stream()).map_err(of_branch(1))?,
    ];
    if queries[0].offsets != queries[1].offsets
        || first.features.channels() != second.features.channels()
    {
        return Err(Error::invalid("branches", "their queries' offsets or their channels differ"));
    }
    check_len("mask", mask.len(), &[queries[0].len()])?;
    let run = |Branch { tree, features, .. }: Branch<'_, D, T>, index: usize| {
        let picked = Picked(Some((mask, index == 0)));
        let problem = Problem::new(cx, tree, &queries[index], picked, features, options);
        work(index == 0, &problem.map_err(of_branch(index))?)
    };
    Ok([run(first, 0)?, run(second, 1)?])
}

impl Fitted {
    /// Replaces the rows whose byte is not set by those of `others`.
    fn take_unset(&mut self, cx: &AnyContext, mask: &Fenced<'_, u8>, others: &Self) -> Result<()> {
        take_unset(cx, mask, &others.values, &mut self.values)?;
        take_unset(cx, mask, &others.slopes, &mut self.slopes)?;
        take_unset(cx, mask, &others.indices, &mut self.indices)
    }
}

fn take_unset<T: bytemuck::Pod>(
    cx: &AnyContext,
    mask: &Fenced<'_, u8>,
    from: &AnyArray<T>,
    to: &mut AnyArray<T>,
) -> Result<()> {
    match cx.stream().queue() {
        _ if to.is_empty() => {}
        None => cpu::take_unset(mask.host(), from.host(), to.host_mut()),
        Some(_) => cuda::take_unset(cx, **mask, from, to)?,
    }
    Ok(())
}
