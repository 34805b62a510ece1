//! Rays through a grid's voxels.

use cuscratch_alloc::Result;
use cuscratch_topology::AnyGrids;
use cuscratch_volume::{self as volume, MarchOptions};
use tch::Tensor;

use crate::call::{flat, tensor};
use crate::{Batch, Ops};

/// A [`volume::Marched`] as tensors, with S entries for R rays. None has a gradient, but positions that you compute as
/// `origins[rays] + t * directions[rays]` pass theirs on to the rays.
#[derive(Debug)]
#[non_exhaustive]
pub struct Marched {
    /// `(R + 1,)` int64.
    pub offsets: Tensor,
    /// `(S,)` int64.
    pub rays: Tensor,
    /// `(S,)` int64.
    pub rows: Tensor,
    /// `(S,)` f32.
    pub t: Tensor,
    /// `(S,)` f32.
    pub lengths: Tensor,
    /// `(S, 2)` f32, from [`Ops::march_voxels`].
    pub spans: Option<Tensor>,
    /// `()` int64.
    pub needed: Tensor,
    /// The axes of the rays.
    pub(super) leading: Vec<usize>,
}

/// Marching. `directions` has the shape and type of `origins`, f32 or f64, and a jitter has their leading axes.
impl Ops {
    /// As [`volume::march_voxels`].
    pub fn march_voxels<'a>(
        &self,
        grids: &AnyGrids,
        origins: impl Into<Batch<'a>>,
        directions: &Tensor,
        options: MarchOptions<&Tensor>,
    ) -> Result<Marched> {
        self.march_rays(grids, origins.into(), directions, None, options)
    }

    /// As [`volume::march_samples`].
    pub fn march_samples<'a>(
        &self,
        grids: &AnyGrids,
        origins: impl Into<Batch<'a>>,
        directions: &Tensor,
        step: f64,
        options: MarchOptions<&Tensor>,
    ) -> Result<Marched> {
        self.march_rays(grids, origins.into(), directions, Some(step), options)
    }

    fn march_rays(
        &self,
        grids: &AnyGrids,
        origins: Batch<'_>,
        directions: &Tensor,
        step: Option<f64>,
        given: MarchOptions<&Tensor>,
    ) -> Result<Marched> {
        let call = self.over(grids)?;
        let origins = call.positions("origins", origins)?;
        let directions = call.input("directions", directions, &[origins.input.kind])?;
        directions.check_shape(&origins.input.shape)?;
        let jitter = given.jitter.map(|jitter| call.floats("jitter", jitter)).transpose()?;
        let mut options = MarchOptions::default().with_t_min(given.t_min).with_t_max(given.t_max);
        options.jitter = jitter
            .as_ref()
            .map(|all| all.check_shape(&origins.leading).and_then(|()| all.view()))
            .transpose()?;
        options.capacity = given.capacity;
        let found = with_points!(origins, all => match step {
            None => volume::march_voxels(&call.cx, grids, all, directions.view()?, options),
            Some(step) => volume::march_samples(&call.cx, grids, all, directions.view()?, step, options),
        })?;
        let entries = [found.t.len()];
        Ok(Marched {
            offsets: flat(found.offsets)?,
            rays: flat(found.rays)?,
            rows: flat(found.rows)?,
            t: flat(found.t)?,
            lengths: flat(found.lengths)?,
            spans: found.spans.map(|all| tensor::<f32>(all.cast()?, &entries, &[2])).transpose()?,
            needed: tensor(found.needed, &[], &[])?,
            leading: origins.leading,
        })
    }
}
