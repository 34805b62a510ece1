//! Between voxels and rows.

use bytemuck::Pod;
use cuscratch_alloc::{Error, Features, Offsets, Result};
use cuscratch_topology::{self as topology, AsGrids, Curve, Grids};
use tch::{Kind, Tensor};

use super::or_minus_one;
use crate::call::{Call, Input, OrError, tensor, tensor_of};
use crate::shim::attach;
use crate::streams::from_tch;
use crate::{Batch, Grid, Ops};

/// Between voxels and rows.
impl Ops {
    /// As [`topology::coordinates`]: `(V, 3)` int32.
    pub fn coordinates(&self, grids: &impl AsGrids) -> Result<Tensor> {
        let grids = grids.as_grids();
        let voxels = topology::coordinates(&self.on(grids.device())?.cx, grids)?;
        tensor::<i32>(voxels.cast()?, &[grids.voxel_count()], &[3])
    }

    /// As [`topology::voxel_centers`]: `(V, 3)` of `kind`, which is f32 or f64.
    pub fn voxel_centers(&self, grids: &impl AsGrids, kind: Kind) -> Result<Tensor> {
        let grids = grids.as_grids();
        let (cx, rows) = (self.on(grids.device())?.cx, [grids.voxel_count()]);
        match kind {
            Kind::Float => tensor::<f32>(
                topology::voxel_centers::<[f32; 3], _, _>(&cx, grids)?.cast()?,
                &rows,
                &[3],
            ),
            Kind::Double => tensor::<f64>(
                topology::voxel_centers::<[f64; 3], _, _>(&cx, grids)?.cast()?,
                &rows,
                &[3],
            ),
            _ => Err(Error::invalid("kind", format!("{kind:?} is neither Float nor Double"))),
        }
    }

    /// As [`topology::row_members`]: `(rows,)` int64 on `device`, for the offsets of grids or points.
    pub fn row_members(&self, offsets: &Offsets, device: tch::Device) -> Result<Tensor> {
        tensor(
            topology::row_members(&self.on(from_tch(device)?)?.cx, offsets)?,
            &[offsets.total()],
            &[],
        )
    }

    /// As [`topology::curve_order`]: `(V,)` int64, as `index_select` takes it.
    pub fn curve_order(&self, grids: &impl AsGrids, curve: Curve) -> Result<Tensor> {
        let grids = grids.as_grids();
        let order = topology::curve_order(&self.on(grids.device())?.cx, grids, curve)?;
        tensor(order, &[grids.voxel_count()], &[])
    }

    /// As [`topology::lookup`]: int64 rows for int32 or int64 voxels.
    pub fn lookup<'a>(&self, grids: &impl AsGrids, ijk: impl Into<Batch<'a>>) -> Result<Tensor> {
        let grids = grids.as_grids();
        let call = self.on(grids.device())?;
        let (ijk, unfit) = call.integers("ijk", ijk.into(), 3)?;
        let rows = tensor(topology::lookup(&call.cx, grids, ijk.ragged()?)?, &ijk.leading, &[])?;
        match unfit {
            Some(unfit) => or_minus_one(&rows, &unfit).or_error(),
            None => Ok(rows),
        }
    }

    /// As [`topology::lookup_points`]: int64 rows for f32 or f64 points.
    pub fn lookup_points<'a>(
        &self,
        grids: &impl AsGrids,
        points: impl Into<Batch<'a>>,
    ) -> Result<Tensor> {
        let grids = grids.as_grids();
        let call = self.on(grids.device())?;
        let points = call.positions("points", points.into())?;
        let found = with_points!(points, rows => topology::lookup_points(&call.cx, grids, rows))?;
        tensor(found, &points.leading, &[])
    }

    /// As [`topology::row_map`]: `(V,)` int64.
    pub fn row_map(&self, from: &impl AsGrids, to: &impl AsGrids) -> Result<Tensor> {
        let (from, to) = (from.as_grids(), to.as_grids());
        tensor(
            topology::row_map(&self.on(from.device())?.cx, from, to)?,
            &[from.voxel_count()],
            &[],
        )
    }

    /// As [`topology::inject`], for `(V, ...)` features of any dtype. The gradient reaches them.
    pub fn inject(&self, from: &Grid, to: &Grid, features: &Tensor, fill: f64) -> Result<Tensor> {
        let mut carried = self.injected(from, to, features, fill)?;
        let (ops, from, to) = (self.clone(), from.clone(), to.clone());
        attach(&[features], &[], &mut [&mut carried], move |backward| {
            Ok(vec![Some(ops.inject(
                &to,
                &from,
                &backward.single(&ops)?.1.f_detach().or_error()?,
                0.0,
            )?)])
        })?;
        Ok(carried)
    }

    /// The forward pass alone.
    pub(super) fn injected(
        &self,
        from: &Grids,
        to: &Grids,
        features: &Tensor,
        fill: f64,
    ) -> Result<Tensor> {
        let call = self.on(from.device())?;
        let given = call.input("features", features, &[])?;
        if given.shape.first() != Some(&from.voxel_count()) {
            return Err(given.wrong_shape(format!("[{}, ...]", from.voxel_count())));
        }
        let exact = Tensor::from_slice(&[fill]);
        let fill = exact.f_to_kind(given.kind).or_error()?;
        let is_integer =
            matches!(given.kind, Kind::Uint8 | Kind::Int8 | Kind::Int16 | Kind::Int | Kind::Int64);
        if is_integer
            && !fill.f_to_kind(Kind::Double).and_then(|kept| kept.f_equal(&exact)).or_error()?
        {
            return Err(Error::invalid("fill", format!("it does not fit {:?}", given.kind)));
        }
        match given.kind.elt_size_in_bytes() {
            1 => carry::<u8>(&call, from, to, &given, &fill),
            2 => carry::<u16>(&call, from, to, &given, &fill),
            4 => carry::<u32>(&call, from, to, &given, &fill),
            8 => carry::<u64>(&call, from, to, &given, &fill),
            _ => carry::<[u64; 2]>(&call, from, to, &given, &fill),
        }
    }
}

/// `T` stands in for the dtype, of which `fill` is one element on the CPU.
fn carry<T: Pod>(
    call: &Call,
    from: &Grids,
    to: &Grids,
    given: &Input<'_>,
    fill: &Tensor,
) -> Result<Tensor> {
    assert_eq!(size_of::<T>(), given.kind.elt_size_in_bytes());
    let mut element = T::zeroed();
    fill.f_copy_data_u8(bytemuck::bytes_of_mut(&mut element), 1).or_error()?;
    let features = Features::new(given.view()?, given.shape[1..].iter().product());
    let carried = topology::inject(&call.cx, from, to, features, element)?;
    // SAFETY: the sizes are asserted above.
    unsafe {
        tensor_of(given.scalar_type, carried, &[&[to.voxel_count()], &given.shape[1..]].concat())
    }
}
