//! Between voxels and rows.

use bytemuck::Pod;
use cuscratch_alloc::{Error, Features, Offsets, Result};
use cuscratch_topology::{self as topology, AnyGrids, AnyOffsets, Grids, Neighbors, PlacedCurve};
use tch::{Kind, Tensor};

use super::or_minus_one;
use crate::call::{Call, Input, OrError, flat, tensor, tensor_of};
use crate::shim::{attach, is_recorded};
use crate::streams::from_tch;
use crate::{Batch, Ops};

/// Between voxels and rows.
impl Ops {
    /// As [`topology::coordinates`]: `(V, 3)` int32.
    pub fn coordinates(&self, grids: &AnyGrids) -> Result<Tensor> {
        let voxels = topology::coordinates(&self.over(grids)?.cx, grids)?;
        tensor::<i32>(voxels.cast()?, &[grids.rows()], &[3])
    }

    /// As [`topology::voxel_centers`]: `(V, 3)` of `kind`, which is f32 or f64.
    pub fn voxel_centers(&self, grids: &AnyGrids, kind: Kind) -> Result<Tensor> {
        let (cx, rows) = (self.over(grids)?.cx, [grids.rows()]);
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
    pub fn row_members<'a>(
        &self,
        offsets: impl Into<AnyOffsets<'a>>,
        device: tch::Device,
    ) -> Result<Tensor> {
        let (offsets, cx) = (offsets.into(), self.on(from_tch(device)?)?.cx);
        offsets.grids().map(|grids| self.over(grids)).transpose()?;
        flat(topology::row_members(&cx, offsets)?)
    }

    /// As [`topology::curve_order`]: `(V,)` int64, as `index_select` takes it.
    pub fn curve_order(&self, grids: &Grids, curve: impl Into<PlacedCurve>) -> Result<Tensor> {
        let order = topology::curve_order(&self.over(grids)?.cx, grids, curve)?;
        tensor(order, &[grids.rows()], &[])
    }

    /// As [`topology::components`]: `(V,)` int64 labels, and where each member's components start.
    pub fn components(&self, grids: &Grids, neighbors: Neighbors) -> Result<(Tensor, Offsets)> {
        let found = topology::components(&self.over(grids)?.cx, grids, neighbors)?;
        Ok((flat(found.labels)?, found.offsets))
    }

    /// As [`topology::lookup`]: int64 rows for int32 or int64 voxels.
    pub fn lookup<'a>(&self, grids: &AnyGrids, ijk: impl Into<Batch<'a>>) -> Result<Tensor> {
        let call = self.over(grids)?;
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
        grids: &AnyGrids,
        points: impl Into<Batch<'a>>,
    ) -> Result<Tensor> {
        let call = self.over(grids)?;
        let points = call.positions("points", points.into())?;
        let found = with_points!(points, rows => topology::lookup_points(&call.cx, grids, rows))?;
        tensor(found, &points.leading, &[])
    }

    /// As [`topology::row_map`]: `(V,)` int64.
    pub fn row_map(&self, from: &AnyGrids, to: &AnyGrids) -> Result<Tensor> {
        flat(topology::row_map(&self.between(from, to)?.cx, from, to)?)
    }

    /// As [`topology::inject`], for `(V, ...)` features of any dtype. The gradient reaches them.
    pub fn inject(
        &self,
        from: &AnyGrids,
        to: &AnyGrids,
        features: &Tensor,
        fill: f64,
    ) -> Result<Tensor> {
        let call = self.between(from, to)?;
        let given = call.input("features", features, &[])?;
        if given.shape.first() != Some(&from.rows()) {
            return Err(given.wrong_shape(format!("[{}, ...]", from.rows())));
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
        let mut carried = match given.kind.elt_size_in_bytes() {
            1 => carry::<u8>(&call, from, to, &given, &fill),
            2 => carry::<u16>(&call, from, to, &given, &fill),
            4 => carry::<u32>(&call, from, to, &given, &fill),
            8 => carry::<u64>(&call, from, to, &given, &fill),
            _ => carry::<[u64; 2]>(&call, from, to, &given, &fill),
        }?;
        if is_recorded(&[features]) {
            let ops = self.with_value_checks(false);
            let (from, to) = (from.snapshot(&call.cx)?, to.snapshot(&call.cx)?);
            attach(&[features], &[], &mut [&mut carried], move |backward| {
                Ok(vec![Some(ops.inject(&to, &from, backward.single(&ops)?.1, 0.0)?)])
            })?;
        }
        Ok(carried)
    }

    pub(crate) fn between(&self, from: &AnyGrids, to: &AnyGrids) -> Result<Call> {
        self.over(to)?;
        self.over(from)
    }
}

/// `T` stands in for the dtype, of which `fill` is one element on the CPU.
fn carry<T: Pod>(
    call: &Call,
    from: &AnyGrids,
    to: &AnyGrids,
    given: &Input<'_>,
    fill: &Tensor,
) -> Result<Tensor> {
    assert_eq!(size_of::<T>(), given.kind.elt_size_in_bytes());
    let mut element = T::zeroed();
    fill.f_copy_data_u8(bytemuck::bytes_of_mut(&mut element), 1).or_error()?;
    let features = Features::new(given.view()?, given.shape[1..].iter().product());
    let carried = topology::inject(&call.cx, from, to, features, element)?;
    // SAFETY: the sizes are asserted above.
    unsafe { tensor_of(given.scalar_type, carried, &[&[to.rows()], &given.shape[1..]].concat()) }
}
