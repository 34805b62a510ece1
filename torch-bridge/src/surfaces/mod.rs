//! The operators of `cuscratch_surface`.

mod bands;
mod marching;
mod rays;
mod sample;

pub use bands::Band;
use cuscratch_alloc::Result;
use cuscratch_topology::Grids;
pub use marching::Isosurface;
pub use rays::BandHits;
use tch::Tensor;

use crate::call::{Call, Input};

impl Call {
    /// `(V,)` or `(V, 1)`, as f32.
    fn field(&self, argument: &'static str, grids: &Grids, values: &Tensor) -> Result<Input<'_>> {
        let (values, rows) = (self.floats(argument, values)?, grids.voxel_count());
        if values.shape != [rows, 1] {
            values.check_shape(&[rows])?;
        }
        Ok(values)
    }
}
