//! Normals of a cloud.

use cuscratch_alloc::Result;
use cuscratch_bvh::{self as bvh, NormalOptions};
use tch::Tensor;

use crate::call::tensor;
use crate::{Bvh, Ops};

/// A [`bvh::Normals`] as f32 tensors, with the leading axes of the points. Neither has a gradient.
#[derive(Debug)]
#[non_exhaustive]
pub struct Normals {
    /// `(..., D)`.
    pub normals: Tensor,
    /// `(...)`.
    pub variation: Tensor,
}

impl Ops {
    /// As [`bvh::normals`].
    pub fn normals(&self, bvh: &Bvh, options: NormalOptions) -> Result<Normals> {
        let call = self.on(bvh.device())?;
        with_tree!(&*bvh.tree, tree => {
            let found = bvh::normals(&call.cx, tree, options)?;
            Ok(Normals {
                normals: tensor::<f32>(found.normals.cast()?, &bvh.leading, &[bvh.dimensions()])?,
                variation: tensor(found.variation, &bvh.leading, &[])?,
            })
        })
    }
}
