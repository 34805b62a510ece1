//! Making grids.

use cuscratch_alloc::{Error, Result};
use cuscratch_topology::internal::runner;
use cuscratch_topology::{self as topology, IndexBox, Mesh, MeshOptions, Transform};
use tch::Tensor;

use crate::call::{Call, OrError, tensor};
use crate::streams::from_tch;
use crate::{Batch, Grid, Ops};

/// The result of [`Ops::from_mesh_with_distances`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Rasterized {
    /// One grid for each member.
    pub grids: Grid,
    /// `(V,)` f32.
    pub distances: Tensor,
}

/// Making grids. Voxels are int32 or int64, and positions f32 or f64.
impl Ops {
    /// As [`topology::from_ijk`]. The rows are in the grid's order, not in that of `ijk`:
    /// [`Self::lookup`] says where each went. For int64 it waits for the host once more.
    pub fn from_ijk<'a>(
        &self,
        ijk: impl Into<Batch<'a>>,
        transforms: impl AsRef<[Transform]>,
    ) -> Result<Grid> {
        let ijk = ijk.into();
        let call = self.beside("ijk", ijk.tensor)?;
        let (voxels, unfit) = call.integers("ijk", ijk, 3)?;
        if let Some(unfit) = unfit {
            let what =
                "`from_ijk` of int64, whose range is checked on the host (int32 needs no check),";
            runner::refuse(call.cx.device(), what)?;
            let rows = unfit.f_flatten(0, -1).and_then(|all| all.f_nonzero()).or_error()?;
            if rows.numel() > 0 {
                let row = rows.f_int64_value(&[0, 0]).or_error()?;
                return Err(Error::out_of_range(format!("row {row} of `ijk`")));
            }
        }
        Ok(topology::from_ijk(&call.cx, voxels.ragged()?, transforms)?.into())
    }

    /// As [`topology::from_points`].
    ///
    /// ```
    /// # use cuscratch_topology::{Neighbors, Transform};
    /// # let ops = cuscratch_torch::Ops::new();
    /// let points = tch::Tensor::from_slice2(&[[0.0f32, 0.0, 0.0], [1.0, 2.0, 3.0]]);
    /// let grid = ops.from_points(&points, Transform::new(0.1, 0.0)?)?;
    /// assert_eq!(ops.coordinates(&ops.dilate(&grid, Neighbors::Vertex)?)?.size(), [54, 3]);
    /// # Ok::<(), cuscratch_alloc::Error>(())
    /// ```
    pub fn from_points<'a>(
        &self,
        points: impl Into<Batch<'a>>,
        transforms: impl AsRef<[Transform]>,
    ) -> Result<Grid> {
        let points = points.into();
        let call = self.beside("points", points.tensor)?;
        let points = call.positions("points", points)?;
        Ok(with_points!(points, rows => topology::from_points(&call.cx, rows, transforms))?.into())
    }

    /// As [`topology::from_dense`].
    ///
    /// Its rows are in the grid's order, not in that of a dense tensor.
    /// [`Self::features_from_dense`] and [`Self::to_dense`] move values between the two.
    pub fn from_dense(
        &self,
        boxes: &[IndexBox],
        transforms: impl AsRef<[Transform]>,
        device: tch::Device,
    ) -> Result<Grid> {
        Ok(topology::from_dense(&self.on(from_tch(device)?)?.cx, boxes, transforms)?.into())
    }

    /// As [`topology::from_mesh`]. Triangles are int32 or int64.
    pub fn from_mesh<'a>(
        &self,
        vertices: impl Into<Batch<'a>>,
        triangles: impl Into<Batch<'a>>,
        transforms: impl AsRef<[Transform]>,
        options: MeshOptions,
    ) -> Result<Grid> {
        self.with_mesh(vertices.into(), triangles.into(), |call, mesh| {
            Ok(topology::from_mesh(&call.cx, mesh, transforms, options)?.into())
        })
    }

    /// As [`topology::from_mesh_with_distances`]. No gradient reaches the vertices.
    pub fn from_mesh_with_distances<'a>(
        &self,
        vertices: impl Into<Batch<'a>>,
        triangles: impl Into<Batch<'a>>,
        transforms: impl AsRef<[Transform]>,
        options: MeshOptions,
    ) -> Result<Rasterized> {
        self.with_mesh(vertices.into(), triangles.into(), |Call { cx }, mesh| {
            let band =
                topology::from_mesh_with_distances(cx, mesh, transforms, options, cx.output())?;
            let distances = tensor(band.distances, &[band.grids.voxel_count()], &[])?;
            Ok(Rasterized { grids: band.grids.into(), distances })
        })
    }

    pub(crate) fn with_mesh<T>(
        &self,
        vertices: Batch<'_>,
        triangles: Batch<'_>,
        work: impl FnOnce(&Call, &Mesh<'_>) -> Result<T>,
    ) -> Result<T> {
        let call = self.beside("vertices", vertices.tensor)?;
        let vertices = call.positions("vertices", vertices)?;
        let corners = call.corners("triangles", triangles, 3)?;
        work(&call, &with_points!(vertices, rows => Mesh::new(rows, corners.ragged()?))?)
    }
}
