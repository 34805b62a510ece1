//! Rays against meshes.

use cuscratch_alloc::Result;
use cuscratch_bvh::{self as bvh, RayOptions};
use tch::{Kind, Tensor};

use super::{Kept, MeshBvh, contacts, vectors};
use crate::batch::Rows;
use crate::call::{Call, Input, OrError, tensor};
use crate::shim::attach;
use crate::{Batch, Ops};

/// A [`bvh::Hits`] as tensors, with the leading axes of the rays.
#[derive(Debug)]
#[non_exhaustive]
pub struct Hits {
    /// f32. Its gradient reaches the origins, the directions and the vertices.
    pub t: Tensor,
    /// int64.
    pub faces: Tensor,
    /// f32, with a last axis of 2 or 3. It has no gradient.
    pub barycentric: Tensor,
    /// The origins and the directions.
    rays: [Kept; 2],
}

impl Hits {
    /// `origins + t * directions`, with its gradients. A miss stays at its origin. It is an error once
    /// either tensor has been changed in place.
    pub fn points(&self) -> Result<Tensor> {
        let (origins, directions) = (self.rays[0].get(true)?, self.rays[1].get(true)?);
        let points = || {
            let t = self.t.f_where_self(&self.t.f_isfinite()?, &self.t.f_zeros_like()?)?;
            origins.f_addcmul(&t.f_unsqueeze(-1)?, directions)
        };
        points().or_error()
    }
}

impl Call {
    fn rays(
        &self,
        bvh: &MeshBvh,
        origins: Batch<'_>,
        directions: &Tensor,
    ) -> Result<(Rows<'_>, Input<'_>)> {
        let (origins, directions) = (
            self.probes("origins", bvh, origins)?,
            self.input("directions", directions, &[Kind::Float])?,
        );
        directions.check_shape(&origins.input.shape)?;
        Ok((origins, directions))
    }
}

impl Ops {
    /// As [`bvh::cast_rays`]. `directions` has the shape of `origins`.
    pub fn cast_rays<'a>(
        &self,
        bvh: &MeshBvh,
        origins: impl Into<Batch<'a>>,
        directions: &Tensor,
        options: RayOptions,
    ) -> Result<Hits> {
        let (call, origins) = (self.on(bvh.device())?, origins.into());
        let vertices = bvh.vertices(&call)?;
        let (from, along) = call.rays(bvh, origins, directions)?;
        let (mut t, faces, barycentric) = with_mesh_tree!(&*bvh.tree, tree => {
            let hits = bvh::cast_rays(&call.cx, tree, from.ragged()?, along.view()?, options)?;
            let leading = &from.leading;
            (tensor(hits.t, leading, &[])?, tensor(hits.faces, leading, &[])?, vectors(hits.barycentric, &along.shape)?)
        });

        let (ops, tree, offsets, vertex_shape) = (
            self.with_value_checks(false),
            bvh.tree.clone(),
            from.offsets,
            bvh.vertex_shape.clone(),
        );
        let saved = [origins.tensor, directions, &t.f_detach().or_error()?, &faces, &barycentric];
        attach(&[origins.tensor, directions, vertices], &saved, &mut [&mut t], move |backward| {
            let (call, upstream) = backward.single(&ops)?;
            let (saved, upstream) =
                (call.inputs(&backward.saved)?, call.floats("upstream", upstream)?);
            let gradients = with_mesh_tree!(&*tree, tree => {
                let (origins, shape) = ((saved[0].view()?, &offsets), &saved[0].shape);
                let gradients = bvh::cast_rays_backward(&call.cx, tree, origins, saved[1].view()?, contacts(&saved[2..])?, upstream.view()?)?;
                [vectors(gradients.origins, shape)?, vectors(gradients.directions, shape)?, vectors(gradients.vertices, &vertex_shape)?]
            });
            Ok(gradients.map(Some).into())
        })?;
        let keep = |name, tensor| Kept::new(&call, name, tensor, "take `points()` before that");
        let rays = [keep("origins", origins.tensor)?, keep("directions", directions)?];
        Ok(Hits { t, faces, barycentric, rays })
    }

    /// As [`bvh::any_hits`], as bools.
    pub fn any_hits<'a>(
        &self,
        bvh: &MeshBvh,
        origins: impl Into<Batch<'a>>,
        directions: &Tensor,
        options: RayOptions,
    ) -> Result<Tensor> {
        let call = self.on(bvh.device())?;
        bvh.vertices(&call)?;
        let (from, along) = call.rays(bvh, origins.into(), directions)?;
        let flags = with_mesh_tree!(&*bvh.tree, tree => bvh::any_hits(&call.cx, tree, from.ragged()?, along.view()?, options))?;
        tensor(flags, &from.leading, &[])?.f_view_dtype(Kind::Bool).or_error()
    }
}
