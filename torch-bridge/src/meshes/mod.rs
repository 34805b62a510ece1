//! The operators of `cuscratch_bvh` on meshes.

/// Evaluates `$body` with `$inner` as the tree, of either dimensions.
macro_rules! with_mesh_tree {
    ($tree:expr, $inner:ident => $body:expr) => {
        match $tree {
            $crate::meshes::Tree::Plane($inner) => $body,
            $crate::meshes::Tree::Space($inner) => $body,
        }
    };
}

mod closest;
mod kept;
mod rays;

use std::sync::Arc;

pub use closest::Closest;
use cuscratch_alloc::{Buffer, Device, Offsets, Result};
use cuscratch_bvh::{self as bvh, Contacts};
use kept::Kept;
pub use rays::Hits;
use tch::{Kind, Tensor};

use crate::batch::Rows;
use crate::call::{Call, Input, tensor};
use crate::{Batch, Ops, TorchBuffer};

/// A tree over the faces of one or more meshes. Made by [`Ops::build_mesh_bvh`].
///
/// Gradients of queries reach the vertices that it was last built or [refitted](Ops::refit_mesh_bvh) from.
/// Once those have changed in place, as by an optimizer's step, a query is an error until it is refitted.
#[derive(Debug)]
pub struct MeshBvh {
    /// Backward passes that are still due share it.
    tree: Arc<Tree>,
    vertices: Kept,
    vertex_shape: Vec<usize>,
    faces: Kept,
}

const REFIT: &str = "call `refit_mesh_bvh` before the next query";

#[derive(Debug)]
enum Tree {
    Plane(bvh::MeshBvh<2, TorchBuffer>),
    Space(bvh::MeshBvh<3, TorchBuffer>),
}

impl MeshBvh {
    /// Where each member's vertices start.
    pub fn vertex_offsets(&self) -> &Offsets {
        with_mesh_tree!(&*self.tree, tree => tree.vertex_offsets())
    }

    /// Where each member's faces start.
    pub fn face_offsets(&self) -> &Offsets {
        with_mesh_tree!(&*self.tree, tree => tree.face_offsets())
    }

    /// Where the tree is.
    pub fn device(&self) -> Device {
        with_mesh_tree!(&*self.tree, tree => tree.device())
    }

    /// 2 for segments, or 3 for triangles.
    pub fn dimensions(&self) -> usize {
        if let Tree::Plane(_) = *self.tree { 2 } else { 3 }
    }

    /// Fails unless the tree still holds what its tensors do.
    fn vertices(&self, call: &Call) -> Result<&Tensor> {
        self.faces.get(false)?;
        self.vertices.get(call.cx.checks_values())
    }
}

impl Call {
    fn probes(&self, argument: &'static str, bvh: &MeshBvh, probes: Batch<'_>) -> Result<Rows<'_>> {
        self.rows(argument, probes, &[Kind::Float], &[bvh.dimensions()])
    }

    fn inputs(&self, saved: &[Tensor]) -> Result<Vec<Input<'_>>> {
        saved.iter().map(|saved| self.input("saved", saved, &[])).collect()
    }

    fn mesh_tree(&self, vertices: &Rows<'_>, faces: Batch<'_>) -> Result<Arc<Tree>> {
        let faces = self.corners("faces", faces, vertices.width)?;
        Ok(Arc::new(match vertices.width {
            2 => Tree::Plane(bvh::build_mesh(&self.cx, vertices.ragged()?, faces.ragged()?)?),
            _ => Tree::Space(bvh::build_mesh(&self.cx, vertices.ragged()?, faces.ragged()?)?),
        }))
    }
}

/// From saved lengths, faces and weights.
fn contacts<'a, const D: usize>(saved: &'a [Input<'_>]) -> Result<Contacts<'a, D>> {
    Ok(Contacts::new(saved[0].view()?, saved[1].view()?, saved[2].view()?))
}

/// A tensor of this shape, whose last axis is `D`.
fn vectors<const D: usize>(rows: Buffer<[f32; D], TorchBuffer>, shape: &[usize]) -> Result<Tensor> {
    tensor::<f32>(rows.cast()?, shape, &[])
}

/// Meshes. Vertices are f32, and faces int32 or int64, both of the width 3, or 2 for segments in the plane.
impl Ops {
    /// As [`bvh::build_mesh`].
    ///
    /// ```
    /// # use tch::Tensor;
    /// # let ops = cuscratch_torch::Ops::new();
    /// let vertices = Tensor::from_slice2(&[[0f32, 0., 0.], [4., 0., 0.], [0., 4., 0.]]).set_requires_grad(true);
    /// let mesh = ops.build_mesh_bvh(&vertices, &Tensor::from_slice2(&[[0, 1, 2]]))?;
    /// ops.closest_points(&mesh, &Tensor::from_slice2(&[[1f32, 2., 6.]]))?.distances.sum(None).backward();
    /// assert_eq!(Vec::<f32>::try_from(vertices.grad().select(1, 2)).unwrap(), [-0.25, -0.25, -0.5]);
    /// # Ok::<(), cuscratch_alloc::Error>(())
    /// ```
    pub fn build_mesh_bvh<'a>(
        &self,
        vertices: impl Into<Batch<'a>>,
        faces: impl Into<Batch<'a>>,
    ) -> Result<MeshBvh> {
        let (vertices, faces) = (vertices.into(), faces.into());
        let call = self.beside("vertices", vertices.tensor)?;
        let given = call.rows("vertices", vertices, &[Kind::Float], &[2, 3])?;
        Ok(MeshBvh {
            tree: call.mesh_tree(&given, faces)?,
            vertices: Kept::new(&call, "vertices", vertices.tensor, REFIT)?,
            vertex_shape: given.input.shape,
            faces: Kept::new(&call, "faces", faces.tensor, "build a new tree")?,
        })
    }

    /// As [`bvh::MeshBvh::refit`], to vertices of the shape that the tree was built from. While a backward
    /// pass still needs the old tree, a new one is built from the same tensor of faces.
    pub fn refit_mesh_bvh(&self, bvh: &mut MeshBvh, vertices: &Tensor) -> Result<()> {
        let (call, offsets) = (self.on(bvh.device())?, bvh.vertex_offsets().clone());
        call.input("vertices", vertices, &[])?.check_shape(&bvh.vertex_shape)?;
        let (faces, kept) = (bvh.faces.get(false)?, Kept::new(&call, "vertices", vertices, REFIT)?);
        let moved = call.probes("vertices", bvh, Batch::packed_or_not(vertices, &offsets))?;
        match Arc::get_mut(&mut bvh.tree) {
            Some(tree) => with_mesh_tree!(tree, tree => tree.refit(&call.cx, moved.ragged()?))?,
            None => {
                bvh.tree =
                    call.mesh_tree(&moved, Batch::packed_or_not(faces, bvh.face_offsets()))?
            }
        }
        bvh.vertices = kept;
        Ok(())
    }
}
