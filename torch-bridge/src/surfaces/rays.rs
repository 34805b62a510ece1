//! Rays into a band.

use cuscratch_alloc::Result;
use cuscratch_bvh::RayOptions;
use cuscratch_surface as surface;
use cuscratch_topology::Grids;
use tch::Tensor;

use crate::call::tensor;
use crate::{Batch, Ops};

/// A [`surface::Hits`] as f32 tensors, with the leading axes of the rays.
#[derive(Debug)]
#[non_exhaustive]
pub struct BandHits {
    /// A miss has infinity.
    pub t: Tensor,
    /// With a last axis of 3.
    pub normals: Tensor,
}

impl Ops {
    /// As [`surface::cast_rays`], into `(V,)` values. `directions` has the shape and type of `origins`, f32
    /// or f64. The hits have no gradient, but [`Self::sample`] at them has.
    pub fn cast_rays_at_field<'a>(
        &self,
        grids: &Grids,
        values: &Tensor,
        origins: impl Into<Batch<'a>>,
        directions: &Tensor,
        options: RayOptions,
    ) -> Result<BandHits> {
        let call = self.on(grids.device())?;
        let (values, origins) =
            (call.field("values", grids, values)?, call.positions("origins", origins.into())?);
        let directions = call.input("directions", directions, &[origins.input.kind])?;
        directions.check_shape(&origins.input.shape)?;
        let hits = with_points!(origins, all => surface::cast_rays(&call.cx, grids, values.view()?, all, directions.view()?, options))?;
        Ok(BandHits {
            t: tensor(hits.t, &origins.leading, &[])?,
            normals: tensor::<f32>(hits.normals.cast()?, &origins.leading, &[3])?,
        })
    }
}
