//! Between rows and dense tensors.

use cuscratch_alloc::{Error, Features, Result};
use cuscratch_network as network;
use cuscratch_topology::{AnyGrids, IndexBox};
use tch::Tensor;

use crate::Ops;
use crate::call::tensor_of;
use crate::shim::{attach, is_recorded};

/// Evaluates `$body` with `$name` as a type of the size of an input's elements.
macro_rules! with_bits {
    ($input:ident, $name:ident => $body:expr) => {
        match $input.kind.elt_size_in_bytes() {
            1 => {
                type $name = u8;
                $body
            }
            2 => {
                type $name = u16;
                $body
            }
            4 => {
                type $name = u32;
                $body
            }
            8 => {
                type $name = u64;
                $body
            }
            _ => return Err(Error::invalid("features", "its elements are over 8 bytes")),
        }
    };
}

/// Between rows and dense tensors, of any dtype. The gradient reaches the tensor that is given.
impl Ops {
    /// As [`network::to_dense`]: `(B, C, X, Y, Z)` from `(V, C)` features, or `(B, X, Y, Z)` from
    /// `(V,)`.
    ///
    /// ```
    /// # use cuscratch_topology::{IndexBox, Transform};
    /// # use tch::{Device, Tensor, kind::FLOAT_CPU};
    /// # let ops = cuscratch_torch::Ops::new();
    /// let (volume, bounds) = (Tensor::rand([1, 4, 20, 20, 20], FLOAT_CPU), IndexBox::new([0; 3], [19; 3]));
    /// let grid = ops.from_dense(&[bounds], Transform::IDENTITY, Device::Cpu)?;
    /// let features = ops.features_from_dense(&grid, &volume, bounds.min)?;
    /// assert_eq!(ops.to_dense(&grid, &features, bounds)?, volume);
    /// # Ok::<(), cuscratch_alloc::Error>(())
    /// ```
    pub fn to_dense(
        &self,
        grids: &AnyGrids,
        features: &Tensor,
        bounds: IndexBox,
    ) -> Result<Tensor> {
        let call = self.over(grids)?;
        let given = call.input("features", features, &[])?;
        let channels = given.channels_after(&[grids.rows()])?;
        let sides = bounds.extent().map(|side| side as usize);
        let shape = [&[grids.len()], &given.shape[1..], &sides].concat();
        let mut dense = with_bits!(given, T => {
            let rows = Features::new(given.view::<T>()?, channels);
            let dense = network::to_dense(&call.cx, grids, rows, bounds)?;
            // SAFETY: `T` is as large as the dtype.
            unsafe { tensor_of(given.scalar_type, dense, &shape)? }
        });
        if is_recorded(&[features]) {
            let (ops, grids) = (self.with_value_checks(false), grids.snapshot(&call.cx)?);
            attach(&[features], &[], &mut [&mut dense], move |backward| {
                Ok(vec![Some(ops.features_from_dense(
                    &grids,
                    backward.single(&ops)?.1,
                    bounds.min,
                )?)])
            })?;
        }
        Ok(dense)
    }

    /// As [`network::features_from_dense`]: the way back from [`Self::to_dense`], for a tensor whose
    /// first cell is the voxel `min`.
    pub fn features_from_dense(
        &self,
        grids: &AnyGrids,
        dense: &Tensor,
        min: [i32; 3],
    ) -> Result<Tensor> {
        let call = self.over(grids)?;
        let given = call.input("dense", dense, &[])?;
        let (channel_axis, sides) = match given.shape[..] {
            [members, ref axis @ .., x, y, z] if members == grids.len() && axis.len() < 2 => {
                (axis, [x, y, z])
            }
            _ => return Err(given.wrong_shape(format!("[{}, C, X, Y, Z]", grids.len()))),
        };
        let [Ok(x), Ok(y), Ok(z)] =
            [0, 1, 2].map(|axis| i32::try_from(i128::from(min[axis]) + sides[axis] as i128 - 1))
        else {
            return Err(Error::out_of_range("the last cell of `dense`"));
        };
        let (bounds, channels) = (IndexBox::new(min, [x, y, z]), channel_axis.iter().product());
        let shape = [&[grids.rows()], channel_axis].concat();
        let mut features = with_bits!(given, T => {
            let cells = given.view::<T>()?;
            let rows = network::features_from_dense(&call.cx, grids, cells, channels, bounds)?;
            // SAFETY: `T` is as large as the dtype.
            unsafe { tensor_of(given.scalar_type, rows, &shape)? }
        });
        if is_recorded(&[dense]) {
            let (ops, grids) = (self.with_value_checks(false), grids.snapshot(&call.cx)?);
            attach(&[dense], &[], &mut [&mut features], move |backward| {
                Ok(vec![Some(ops.to_dense(&grids, backward.single(&ops)?.1, bounds)?)])
            })?;
        }
        Ok(features)
    }
}
