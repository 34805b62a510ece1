//! Compositing along rays.

use cuscratch_alloc::{Features, Result, View};
use cuscratch_volume::{self as volume, CompositeOptions, Opacity, Upstream};
use tch::{Kind, Tensor};

use super::Marched;
use crate::Ops;
use crate::call::{Call, Input, flat, floats, refuse_gradient, tensor};
use crate::shim::attach;

/// A [`volume::RaySamples`] of tensors. `&marched` converts to it.
#[derive(Clone, Copy, Debug)]
pub struct RaySamples<'a> {
    offsets: &'a Tensor,
    t: &'a Tensor,
    lengths: &'a Tensor,
    leading: Option<&'a [usize]>,
}

impl<'a> RaySamples<'a> {
    /// Your own, with the fields of a [`Marched`].
    pub fn new(offsets: &'a Tensor, t: &'a Tensor, lengths: &'a Tensor) -> Self {
        Self { offsets, t, lengths, leading: None }
    }
}

impl<'a> From<&'a Marched> for RaySamples<'a> {
    fn from(marched: &'a Marched) -> Self {
        Self {
            leading: Some(&marched.leading),
            ..Self::new(&marched.offsets, &marched.t, &marched.lengths)
        }
    }
}

/// A [`volume::Composited`] as tensors, with the leading axes of the rays. The gradient of each reaches the opacity and the features.
#[derive(Debug)]
#[non_exhaustive]
pub struct Composited {
    /// `(..., C)`, of the features' type.
    pub features: Tensor,
    /// `(...)` f32.
    pub depth: Tensor,
    /// `(...)` f32.
    pub opacity: Tensor,
    /// `(S,)` f32, if [`CompositeOptions::weights`] asked for them.
    pub weights: Option<Tensor>,
}

/// The checked arguments of either direction.
struct Inputs<'a> {
    offsets: Input<'a>,
    t: Input<'a>,
    lengths: Input<'a>,
    values: Input<'a>,
    features: Input<'a>,
    are_alphas: bool,
}

impl<'a> Inputs<'a> {
    fn new(
        call: &'a Call,
        [offsets, t, lengths, values, features]: [&Tensor; 5],
        are_alphas: bool,
    ) -> Result<Self> {
        let inputs = Self {
            offsets: call.input("offsets", offsets, &[Kind::Int64])?,
            t: call.floats("t", t)?,
            lengths: call.floats("lengths", lengths)?,
            values: call.floats(if are_alphas { "alphas" } else { "densities" }, values)?,
            features: call.floats("features", features)?,
            are_alphas,
        };
        inputs.offsets.last_after(&[])?;
        let samples = inputs.t.last_after(&[])?;
        inputs.lengths.check_shape(&[samples])?;
        if inputs.values.shape != [samples, 1] {
            inputs.values.check_shape(&[samples])?;
        }
        Ok(inputs)
    }

    fn views(&self) -> Result<(volume::RaySamples<'_>, Opacity<View<'_, f32>>, Features<'_>)> {
        let samples =
            volume::RaySamples::new(self.offsets.view()?, self.t.view()?, self.lengths.view()?);
        let opacity =
            if self.are_alphas { Opacity::Alphas } else { Opacity::Densities }(self.values.view()?);
        Ok((samples, opacity, self.features.features(&self.t.shape)?))
    }
}

impl Ops {
    /// As [`volume::composite`], of `(S,)` densities or alphas and `(S, C)` features.
    ///
    /// ```
    /// # use cuscratch_topology::{IndexBox, Transform};
    /// # use cuscratch_volume::Opacity;
    /// # use tch::{Device, Tensor, kind::FLOAT_CPU};
    /// # let ops = cuscratch_torch::Ops::new();
    /// let cube = ops.from_dense(&[IndexBox::new([0; 3], [3; 3])], Transform::IDENTITY, Device::Cpu)?;
    /// let field = Tensor::ones([64, 4], FLOAT_CPU).set_requires_grad(true);
    /// let (origin, direction) = (Tensor::from_slice2(&[[-5f32, 1.0, 1.0]]), Tensor::from_slice2(&[[1f32, 0.0, 0.0]]));
    /// let met = ops.march_voxels(&cube, &origin, &direction, Default::default())?;
    /// let rows = field.index_select(0, &met.rows);
    /// let seen = ops.composite(&met, Opacity::Densities(&rows.select(1, 0)), &rows.narrow(1, 1, 3), Default::default())?;
    /// assert!((seen.opacity.double_value(&[0]) - (1.0 - (-4f64).exp())).abs() < 1e-6);
    /// seen.features.sum(None).backward();
    /// # Ok::<(), cuscratch_alloc::Error>(())
    /// ```
    pub fn composite<'a>(
        &self,
        samples: impl Into<RaySamples<'a>>,
        opacity: Opacity<&Tensor>,
        features: &Tensor,
        options: CompositeOptions,
    ) -> Result<Composited> {
        let RaySamples { offsets, t, lengths, leading } = samples.into();
        let (Opacity::Densities(values) | Opacity::Alphas(values)) = opacity;
        let (call, are_alphas) =
            (self.beside("offsets", offsets)?, matches!(opacity, Opacity::Alphas(_)));
        refuse_gradient("t", t, "no gradient reaches it; detach it, and pass it as a feature too")?;
        refuse_gradient(
            "lengths",
            lengths,
            "no gradient reaches them; detach them, or compute the alphas yourself",
        )?;
        let given = [offsets, t, lengths, values, features];
        let inputs = Inputs::new(&call, given, are_alphas)?;
        let (samples, opacity, rows) = inputs.views()?;
        let found = volume::composite(&call.cx, samples, opacity, rows, options)?;
        let rays = [found.depth.len()];
        let leading =
            leading.filter(|axes| axes.iter().product::<usize>() == rays[0]).unwrap_or(&rays);
        let mut seen = Composited {
            features: floats(
                found.features,
                inputs.features.kind,
                leading,
                &inputs.features.shape[1..],
            )?,
            depth: tensor(found.depth, leading, &[])?,
            opacity: tensor(found.opacity, leading, &[])?,
            weights: found.weights.map(flat).transpose()?,
        };

        let ops = self.with_value_checks(false);
        let mut outputs = Vec::from_iter(
            [&mut seen.features, &mut seen.depth, &mut seen.opacity]
                .into_iter()
                .chain(&mut seen.weights),
        );
        attach(&[values, features], &given, &mut outputs, move |backward| {
            let call = ops.beside("offsets", &backward.saved[0])?;
            let inputs =
                Inputs::new(&call, std::array::from_fn(|at| &backward.saved[at]), are_alphas)?;
            let pulls = backward
                .upstream
                .iter()
                .map(|pull| pull.as_ref().map(|pull| call.floats("upstream", pull)).transpose());
            let (pulls, mut upstream) = (pulls.collect::<Result<Vec<_>>>()?, Upstream::default());
            let places = [
                &mut upstream.features,
                &mut upstream.depth,
                &mut upstream.opacity,
                &mut upstream.weights,
            ];
            for (place, pull) in places.into_iter().zip(&pulls) {
                *place = pull.as_ref().map(Input::view).transpose()?;
            }
            let (samples, opacity, rows) = inputs.views()?;
            let found =
                volume::composite_backward(&call.cx, samples, opacity, rows, options, upstream)?;
            let pairs = [(found.opacity, &inputs.values), (found.features, &inputs.features)];
            pairs
                .into_iter()
                .map(|(gradient, of)| floats(gradient, of.kind, &of.shape, &[]).map(Some))
                .collect()
        })?;
        Ok(seen)
    }
}
