//! Features from points to voxels, and back.

use cuscratch_alloc::{Buffer, Features, Offsets, Result};
use cuscratch_topology::{self as topology, AnyGrids, Reduction, SampleOptions};
use tch::{Kind, Tensor};

use crate::call::Convert;
use crate::call::{flat, floats};
use crate::shim::{Backward, attach, is_recorded};
use crate::{Batch, Ops, TorchBuffer};

/// The result of [`Ops::group_points`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Grouped {
    /// int64: the points, counted through the whole batch, by row. Those in no voxel come last.
    pub order: Tensor,
    /// `(V + 1,)` int64: where each row's points start in `order`, and where the last row's end.
    pub offsets: Tensor,
}

/// Between points and voxels. Features of points have their leading axes and then C channels, and
/// those of voxels are `(V, C)`.
impl Ops {
    /// As [`topology::pool`]. The gradient reaches `features`.
    pub fn pool<'a>(
        &self,
        grids: &AnyGrids,
        points: impl Into<Batch<'a>>,
        features: &Tensor,
        reduction: Reduction,
    ) -> Result<Tensor> {
        let call = self.over(grids)?;
        let (points, given) =
            (call.positions("points", points.into())?, call.floats("features", features)?);
        let rows = given.features(&points.leading)?;
        let pooled =
            with_points!(points, all => topology::pool(&call.cx, grids, all, rows, reduction))?;

        let mut values = floats(
            pooled.values,
            given.kind,
            &[grids.rows()],
            &given.shape[points.leading.len()..],
        )?;
        let (ops, shape, pooling) = (self.clone(), given.shape.clone(), pooled.pooling);
        attach(&[features], &[], &mut [&mut values], move |backward| {
            let (call, upstream) = backward.single(&ops)?;
            let upstream = call.floats("upstream", upstream)?;
            let gradient = topology::pool_backward(&call.cx, &pooling, upstream.view()?)?;
            Ok(vec![Some(floats(gradient, upstream.kind, &shape, &[])?)])
        })?;
        Ok(values)
    }

    /// As [`topology::group_points`].
    pub fn group_points<'a>(
        &self,
        grids: &AnyGrids,
        points: impl Into<Batch<'a>>,
    ) -> Result<Grouped> {
        let call = self.over(grids)?;
        let points = call.positions("points", points.into())?;
        let grouped = with_points!(points, all => topology::group_points(&call.cx, grids, all))?;
        let widened = |numbers: Buffer<u32, TorchBuffer>| {
            flat::<i32>(numbers.cast()?)?.converted(Kind::Int64)
        };
        Ok(Grouped { order: widened(grouped.order)?, offsets: widened(grouped.offsets)? })
    }

    /// As [`topology::sample`]. Gradients reach `features` and `points`.
    ///
    /// ```
    /// # use cuscratch_topology::{Reduction, Transform};
    /// # use tch::{Tensor, kind::FLOAT_CPU};
    /// # let ops = cuscratch_torch::Ops::new();
    /// let (points, colours) = (Tensor::rand([500, 3], FLOAT_CPU), Tensor::rand([500, 3], FLOAT_CPU));
    /// let grid = ops.from_points(&points, Transform::new(0.25, 0.0)?)?;
    /// let means = ops.pool(&grid, &points, &colours, Reduction::Mean)?;
    /// assert_eq!(ops.sample(&grid, &points, &means)?.size(), [500, 3]);
    /// # Ok::<(), cuscratch_alloc::Error>(())
    /// ```
    pub fn sample<'a>(
        &self,
        grids: &AnyGrids,
        points: impl Into<Batch<'a>>,
        features: &Tensor,
    ) -> Result<Tensor> {
        self.sample_with(grids, points, features, SampleOptions::default())
    }

    /// As [`topology::sample_with`]. With [`SampleOptions::gradient`], an axis of 4 follows those of the
    /// points: the values, and then their derivatives. Gradients reach `features` and `points` from all.
    ///
    /// ```
    /// # use cuscratch_topology::{IndexBox, SampleOptions, Transform};
    /// # use tch::{Device, Tensor, kind::FLOAT_CPU};
    /// # let ops = cuscratch_torch::Ops::new();
    /// let grid = ops.from_dense(&[IndexBox::new([0; 3], [9; 3])], Transform::new(0.1, 0.0)?, Device::Cpu)?;
    /// let (field, points) = (Tensor::rand([1000], FLOAT_CPU).set_requires_grad(true), Tensor::rand([50, 3], FLOAT_CPU));
    /// let sampled = ops.sample_with(&grid, &points, &field, SampleOptions::default().with_gradient())?;
    /// let eikonal = (sampled.narrow(1, 1, 3).norm_scalaropt_dim(2, 1, false) - 1.0f64).square().mean(None);
    /// eikonal.backward();
    /// assert_eq!(field.grad().size(), [1000]);
    /// # Ok::<(), cuscratch_alloc::Error>(())
    /// ```
    pub fn sample_with<'a>(
        &self,
        grids: &AnyGrids,
        points: impl Into<Batch<'a>>,
        features: &Tensor,
        options: SampleOptions,
    ) -> Result<Tensor> {
        self.transfer(Way::ToPoints, grids, points.into(), features, options)
    }

    /// As [`topology::splat`]. Gradients reach `features` and `points`.
    pub fn splat<'a>(
        &self,
        grids: &AnyGrids,
        points: impl Into<Batch<'a>>,
        features: &Tensor,
    ) -> Result<Tensor> {
        self.splat_with(grids, points, features, SampleOptions::default())
    }

    /// As [`topology::splat_with`]. `features` has the shape of the result of [`Self::sample_with`].
    pub fn splat_with<'a>(
        &self,
        grids: &AnyGrids,
        points: impl Into<Batch<'a>>,
        features: &Tensor,
        mut options: SampleOptions,
    ) -> Result<Tensor> {
        // The backward pass samples, where the voxels that took no share must add nothing.
        options.background = options.background.and(Some(0.0));
        self.transfer(Way::ToVoxels, grids, points.into(), features, options)
    }

    fn transfer(
        &self,
        way: Way,
        grids: &AnyGrids,
        points: Batch<'_>,
        features: &Tensor,
        options: SampleOptions,
    ) -> Result<Tensor> {
        let call = self.over(grids)?;
        let (placed, given) =
            (call.positions("points", points)?, call.floats("features", features)?);
        let voxels = &[grids.rows()][..];
        let of_points = [&placed.leading[..], if options.gradient { &[4] } else { &[] }].concat();
        let (from, to) = way.order(voxels, &of_points);
        let rows = given.features(from)?;
        let values = with_points!(placed, all => match way {
            Way::ToPoints => topology::sample_with(&call.cx, grids, all, rows, options),
            Way::ToVoxels => topology::splat_with(&call.cx, grids, all, rows, options),
        })?;
        let mut values = floats(values, given.kind, to, &given.shape[from.len()..])?;

        let inputs = [features, points.tensor];
        if is_recorded(&inputs) {
            let (ops, grids) = (self.with_value_checks(false), grids.snapshot(&call.cx)?);
            let offsets = points.offsets.cloned();
            attach(&inputs, &inputs, &mut [&mut values], move |backward| {
                ops.transfer_backward(way, &grids, offsets.as_ref(), options, &backward)
            })?;
        }
        Ok(values)
    }

    fn transfer_backward(
        &self,
        way: Way,
        grids: &AnyGrids,
        offsets: Option<&Offsets>,
        options: SampleOptions,
        backward: &Backward,
    ) -> Result<Vec<Option<Tensor>>> {
        let ((call, upstream), features) = (backward.single(self)?, &backward.saved[0]);
        let points = Batch { tensor: &backward.saved[1], offsets };
        let for_features = || self.transfer(way.reversed(), grids, points, upstream, options);
        let for_points = || {
            let (of_voxels, of_points) = way.order(features, upstream);
            let (of_voxels, of_points) =
                (call.floats("features", of_voxels)?, call.floats("upstream", of_points)?);
            let (placed, features) =
                (call.positions("points", points)?, of_voxels.features(&[grids.rows()])?);
            let upstream = Features::new(of_points.view()?, features.channels());
            let gradient = with_points!(placed, all => {
                topology::sample_backward_with(&call.cx, grids, all, features, upstream, options)
            })?;
            floats(gradient.cast()?, placed.input.kind, &placed.leading, &[3])
        };
        Ok(vec![
            backward.is_needed[0].then(for_features).transpose()?,
            backward.is_needed[1].then(for_points).transpose()?,
        ])
    }
}

#[derive(Clone, Copy)]
enum Way {
    ToPoints,
    ToVoxels,
}

impl Way {
    fn reversed(self) -> Self {
        self.order(Self::ToVoxels, Self::ToPoints).0
    }

    /// Turns (of voxels, of points) into (input, output), and back.
    fn order<T>(self, a: T, b: T) -> (T, T) {
        match self {
            Self::ToPoints => (a, b),
            Self::ToVoxels => (b, a),
        }
    }
}
