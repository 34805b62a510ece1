//! Distances to meshes, and winding numbers.

use cuscratch_alloc::Result;
use cuscratch_bvh as bvh;
use tch::Tensor;

use super::{MeshBvh, contacts, vectors};
use crate::call::{OrError, tensor};
use crate::shim::attach;
use crate::{Batch, Ops};

/// A [`bvh::Closest`] as tensors, with the leading axes of the queries.
#[derive(Debug)]
#[non_exhaustive]
pub struct Closest {
    /// f32. Its gradient reaches the queries and the vertices. The others have none.
    pub distances: Tensor,
    /// int64.
    pub faces: Tensor,
    /// f32, with a last axis of 2 or 3.
    pub barycentric: Tensor,
    /// Like the queries.
    pub points: Tensor,
}

#[derive(Clone, Copy)]
enum Distance {
    Unsigned,
    Signed,
}

impl Ops {
    /// As [`bvh::closest_points`]. See [`Self::build_mesh_bvh`] for an example.
    pub fn closest_points<'a>(
        &self,
        bvh: &MeshBvh,
        queries: impl Into<Batch<'a>>,
    ) -> Result<Closest> {
        self.closest(bvh, queries.into(), Distance::Unsigned)
    }

    /// As [`bvh::signed_distances`].
    pub fn signed_distances<'a>(
        &self,
        bvh: &MeshBvh,
        queries: impl Into<Batch<'a>>,
    ) -> Result<Closest> {
        self.closest(bvh, queries.into(), Distance::Signed)
    }

    /// As [`bvh::winding_numbers`]. They have no gradient.
    pub fn winding_numbers<'a>(
        &self,
        bvh: &MeshBvh,
        queries: impl Into<Batch<'a>>,
    ) -> Result<Tensor> {
        let call = self.on(bvh.device())?;
        bvh.vertices(&call)?;
        let queries = call.probes("queries", bvh, queries.into())?;
        let numbers = with_mesh_tree!(&*bvh.tree, tree => bvh::winding_numbers(&call.cx, tree, queries.ragged()?))?;
        tensor(numbers, &queries.leading, &[])
    }

    fn closest(&self, bvh: &MeshBvh, queries: Batch<'_>, distance: Distance) -> Result<Closest> {
        let call = self.on(bvh.device())?;
        let vertices = bvh.vertices(&call)?;
        let asked = call.probes("queries", bvh, queries)?;
        let mut found = with_mesh_tree!(&*bvh.tree, tree => {
            let found = match distance {
                Distance::Unsigned => bvh::closest_points(&call.cx, tree, asked.ragged()?)?,
                Distance::Signed => bvh::signed_distances(&call.cx, tree, asked.ragged()?)?,
            };
            Closest {
                distances: tensor(found.distances, &asked.leading, &[])?,
                faces: tensor(found.faces, &asked.leading, &[])?,
                barycentric: vectors(found.barycentric, &asked.input.shape)?,
                points: vectors(found.points, &asked.input.shape)?,
            }
        });

        let (ops, tree, offsets, vertex_shape) = (
            self.with_value_checks(false),
            bvh.tree.clone(),
            asked.offsets,
            bvh.vertex_shape.clone(),
        );
        let saved = [
            queries.tensor,
            &found.distances.f_detach().or_error()?,
            &found.faces,
            &found.barycentric,
        ];
        attach(
            &[queries.tensor, vertices],
            &saved,
            &mut [&mut found.distances],
            move |backward| {
                let (call, upstream) = backward.single(&ops)?;
                let (saved, upstream) =
                    (call.inputs(&backward.saved)?, call.floats("upstream", upstream)?);
                let gradients = with_mesh_tree!(&*tree, tree => {
                    let queries = (saved[0].view()?, &offsets);
                    let gradients = bvh::distances_backward(&call.cx, tree, queries, contacts(&saved[1..])?, upstream.view()?)?;
                    [vectors(gradients.queries, &saved[0].shape)?, vectors(gradients.vertices, &vertex_shape)?]
                });
                Ok(gradients.map(Some).into())
            },
        )?;
        Ok(found)
    }
}
