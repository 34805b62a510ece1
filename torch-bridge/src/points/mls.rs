//! Moving least squares.

use cuscratch_alloc::{Error, Features, Offsets, Ragged, Result};
use cuscratch_bvh::{self as bvh, Branch, Coordinate, MlsOptions, Upstream};
use tch::{Kind, Tensor};

use crate::Element;
use crate::batch::Rows;
use crate::call::{Call, Input, OrError, floats, tensor};
use crate::shim::{Backward, attach};
use crate::{Batch, Bvh, Ops, TorchBuffer};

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
    /// `queries` has the points' type, f32 or f64.
    ///
    /// With `(..., H, C)` features and `(..., H, D)` queries, each of the H heads fits its own
    /// features. [`MlsOptions::heads`] need not be set.
    ///
    /// Gradients of both results reach `features` and `queries`, also once `bvh` is dropped.
    pub fn interpolate<'a>(
        &self,
        bvh: &Bvh,
        queries: impl Into<Batch<'a>>,
        features: &Tensor,
        options: MlsOptions,
    ) -> Result<Interpolated> {
        self.fit(None, &[(bvh, queries.into(), features)], options)
    }

    /// As [`bvh::mls_conditional`]. Each branch has the arguments of [`Self::interpolate`], and the
    /// bool `mask` has the queries' leading axes. The first branch serves where it is true.
    pub fn interpolate_conditional<'a>(
        &self,
        mask: &Tensor,
        branches: [(&Bvh, impl Into<Batch<'a>>, &Tensor); 2],
        options: MlsOptions,
    ) -> Result<Interpolated> {
        self.fit(
            Some(mask),
            &branches.map(|(bvh, queries, given)| (bvh, queries.into(), given)),
            options,
        )
    }

    /// There are two branches with a mask, and else one.
    fn fit(
        &self,
        mask: Option<&Tensor>,
        branches: &[(&Bvh, Batch<'_>, &Tensor)],
        options: MlsOptions,
    ) -> Result<Interpolated> {
        let call = self.on(branches[0].0.device())?;
        let problem = Problem::new(&call, mask, branches, options)?;
        let (fit, first) =
            (with_tree!(&*branches[0].0.tree, tree => problem.forward(tree)?), &problem.sides[0]);

        let (leading, kind) = (&first.queries.leading, first.features.kind);
        let slopes = [&[first.bvh.dimensions()], &first.channel_axes[..]].concat();
        let mut values = floats(fit.values, kind, leading, &slopes[1..])?;
        let mut field_gradient =
            fit.field_gradient.map(|all| floats(all, kind, leading, &slopes)).transpose()?;
        let indices = tensor(fit.indices, leading, &[options.k])?;
        let inputs = Vec::from_iter(
            branches.iter().flat_map(|&(_, queries, given)| [queries.tensor, given]),
        );
        let saved = Vec::from_iter(inputs.iter().copied().chain([&indices]).chain(mask));
        let kept = Vec::from_iter(
            branches.iter().map(|&(bvh, queries, _)| (bvh.clone(), queries.offsets.cloned())),
        );
        let ops = self.with_value_checks(false);
        attach(
            &inputs,
            &saved,
            &mut Vec::from_iter([&mut values].into_iter().chain(&mut field_gradient)),
            move |backward| ops.fit_backward(&kept, options, backward),
        )?;
        Ok(Interpolated { values, field_gradient })
    }

    fn fit_backward(
        &self,
        kept: &[(Bvh, Option<Offsets>)],
        options: MlsOptions,
        Backward { saved, upstream, .. }: Backward,
    ) -> Result<Vec<Option<Tensor>>> {
        let (call, (inputs, others)) =
            (self.on(kept[0].0.device())?, saved.split_at(2 * kept.len()));
        let branches =
            Vec::from_iter(kept.iter().zip(inputs.chunks(2)).map(|((bvh, offsets), given)| {
                (bvh, Batch { tensor: &given[0], offsets: offsets.as_ref() }, &given[1])
            }));
        let problem = Problem::new(&call, others.get(1), &branches, options)?;
        let zeros = || {
            let Side { queries, channel_axes, .. } = &problem.sides[0];
            let len = queries.leading.iter().chain(channel_axes).product::<usize>();
            Tensor::f_zeros([len as i64], (Kind::Float, saved[0].device())).or_error()
        };
        let for_values =
            upstream[0].as_ref().map_or_else(zeros, |given| Ok(given.shallow_clone()))?;
        let (indices, for_values) =
            (call.input("indices", &others[0], &[])?, call.floats("upstream", &for_values)?);
        let for_slopes = upstream.get(1).and_then(Option::as_ref);
        let for_slopes =
            for_slopes.map(|gradient| call.floats("upstream", gradient)).transpose()?;
        let mut upstream = Upstream::new(indices.view()?, for_values.view()?);
        if let Some(gradient) = &for_slopes {
            upstream = upstream.with_field_gradient(gradient.view()?);
        }
        with_tree!(&*kept[0].0.tree, tree => problem.backward(tree, upstream))
    }
}

/// Checked tensors.
struct Problem<'a> {
    call: &'a Call,
    mask: Option<Input<'a>>,
    sides: Vec<Side<'a>>,
    options: MlsOptions,
}

/// A tree, with a row of queries and of features for each head.
struct Side<'a> {
    bvh: &'a Bvh,
    queries: Rows<'a>,
    features: Input<'a>,
    heads: Option<usize>,
    /// Empty if the features lack an axis for their one channel.
    channel_axes: Vec<usize>,
}

impl<'a> Side<'a> {
    fn new(
        call: &'a Call,
        (bvh, queries, features): (&'a Bvh, Batch<'_>, &Tensor),
    ) -> Result<Self> {
        let features = call.floats("features", features)?;
        let (heads, channel_axes) = match features.shape.strip_prefix(&bvh.leading[..]) {
            Some(&[heads, channels]) => (Some(heads), vec![channels]),
            Some(axes @ ([] | [_])) => (None, axes.to_vec()),
            _ => {
                return Err(
                    features.wrong_shape(format!("{:?} and then [C] or [H, C]", bvh.leading))
                );
            }
        };
        let queries = match heads {
            None => call.queries(bvh, queries)?,
            Some(heads) => Self::in_heads(call, queries, heads, bvh)?,
        };
        Ok(Self { bvh, queries, features, heads, channel_axes })
    }

    fn in_heads(call: &'a Call, queries: Batch<'_>, heads: usize, bvh: &Bvh) -> Result<Rows<'a>> {
        let (input, width) =
            (call.input("queries", queries.tensor, &[bvh.kind])?, bvh.dimensions());
        let Some(leading) = input.shape.strip_suffix(&[heads, width]) else {
            return Err(
                input.wrong_shape(format!("[..., {heads}, {width}], for the features' heads"))
            );
        };
        let members = queries.members(&input, leading, "H, D")?;
        let offsets = Offsets::new(members.as_slice().iter().map(|row| row * heads))?;
        Ok(Rows { leading: [leading, &[heads]].concat(), input, offsets, width })
    }

    fn arguments<const D: usize, T: Coordinate>(
        &self,
    ) -> Result<(Ragged<'_, [T; D]>, Features<'_>)> {
        Ok((
            self.queries.ragged()?,
            Features::new(self.features.view()?, self.channel_axes.iter().product()),
        ))
    }

    /// `D` and `T` must be its tree's.
    fn branch<const D: usize, T: Coordinate>(&self) -> Result<Branch<'_, D, T>> {
        let tree: &dyn std::any::Any = with_tree!(&*self.bvh.tree, tree => tree);
        let tree: &bvh::Bvh<D, TorchBuffer, T> =
            tree.downcast_ref().expect("the branches' shapes and types agree");
        self.arguments().map(|(queries, features)| Branch::new(tree, queries, features))
    }
}

impl<'a> Problem<'a> {
    fn new(
        call: &'a Call,
        mask: Option<&Tensor>,
        branches: &[(&'a Bvh, Batch<'_>, &Tensor)],
        options: MlsOptions,
    ) -> Result<Self> {
        let side = |(index, &branch)| match Side::new(call, branch) {
            Err(error) if mask.is_some() => Err(error.within(format!("branch {index}"))),
            side => side,
        };
        let sides = branches.iter().enumerate().map(side).collect::<Result<Vec<_>>>()?;
        let (first, last) = (&sides[0], &sides[sides.len() - 1]);
        last.queries.input.check_shape(&first.queries.input.shape)?;
        if last.bvh.kind != first.bvh.kind {
            return Err(Error::invalid("branches", "one tree is f32, and the other f64"));
        }
        let heads = first.heads.unwrap_or(1);
        if last.heads != first.heads || ![1, heads].contains(&options.heads) {
            let expected = if last.heads == first.heads { options.heads } else { heads };
            return Err(Error::invalid(
                "features",
                format!("they do not all have {expected} heads"),
            ));
        }
        let mask = mask.map(|mask| call.input("mask", mask, &[Kind::Bool])).transpose()?;
        mask.iter().try_for_each(|mask| mask.check_shape(&first.queries.leading))?;
        Ok(Self { call, mask, sides, options: options.with_heads(heads) })
    }

    fn branches<const D: usize, T: Coordinate>(&self) -> Result<[Branch<'_, D, T>; 2]> {
        Ok([self.sides[0].branch()?, self.sides[1].branch()?])
    }

    /// `tree` is the first side's.
    fn forward<const D: usize, T: Coordinate>(
        &self,
        tree: &bvh::Bvh<D, TorchBuffer, T>,
    ) -> Result<bvh::Interpolated<TorchBuffer>> {
        let (cx, (queries, features)) = (&self.call.cx, self.sides[0].arguments()?);
        match &self.mask {
            None => bvh::mls(cx, tree, queries, features, self.options),
            Some(mask) => {
                bvh::mls_conditional(cx, mask.view()?, self.branches::<D, T>()?, self.options)
            }
        }
    }

    /// The gradients for each side's queries and features.
    fn backward<const D: usize, T: Coordinate + Element>(
        &self,
        tree: &bvh::Bvh<D, TorchBuffer, T>,
        upstream: Upstream<'_>,
    ) -> Result<Vec<Option<Tensor>>> {
        let (cx, (queries, features)) = (&self.call.cx, self.sides[0].arguments()?);
        let gradients = match &self.mask {
            None => vec![bvh::mls_backward(cx, tree, queries, features, self.options, upstream)?],
            Some(mask) => bvh::mls_conditional_backward(
                cx,
                mask.view()?,
                self.branches()?,
                self.options,
                upstream,
            )?
            .into(),
        };
        let mut tensors = Vec::new();
        for (gradients, Side { queries, features, .. }) in gradients.into_iter().zip(&self.sides) {
            tensors.push(Some(tensor::<T>(gradients.queries.cast()?, &queries.input.shape, &[])?));
            tensors.push(Some(floats(gradients.features, features.kind, &features.shape, &[])?));
        }
        Ok(tensors)
    }
}
