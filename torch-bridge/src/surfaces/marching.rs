//! Meshes of fields and bands.

use cuscratch_alloc::{Error, Offsets, Result};
use cuscratch_surface::{self as surface, IsoOptions};
use cuscratch_topology::{Grids, Point};
use tch::{Kind, Tensor};

use crate::call::{Convert, OrError, floats, tensor};
use crate::shim::{attach, is_recorded};
use crate::{Band, Element, Ops, TorchBuffer};

/// A [`surface::Isosurface`] as tensors. With its offsets, either is a [`Batch`](crate::Batch).
#[derive(Debug)]
#[non_exhaustive]
pub struct Isosurface {
    /// `(N, 3)` f32, or f64 for f64 values. From marching cubes, their gradient reaches the values.
    pub vertices: Tensor,
    /// `(T, 3)` int64. They count from the first vertex of their own member.
    pub triangles: Tensor,
    /// Where each member's vertices start.
    pub vertex_offsets: Offsets,
    /// Where each member's triangles start.
    pub triangle_offsets: Offsets,
}

impl Isosurface {
    fn adopt<T: Element>(found: surface::Isosurface<[T; 3], TorchBuffer>) -> Result<Self>
    where
        [T; 3]: Point,
    {
        let surface::Isosurface { vertices, triangles, vertex_offsets, triangle_offsets, .. } =
            found;
        let triangles = tensor::<i32>(triangles.cast()?, &[triangle_offsets.total()], &[3])?;
        Ok(Self {
            vertices: tensor::<T>(vertices.cast()?, &[vertex_offsets.total()], &[3])?,
            triangles: triangles.converted(Kind::Int64)?,
            vertex_offsets,
            triangle_offsets,
        })
    }
}

impl Ops {
    /// As [`surface::marching_cubes`], of `(V,)` values. For grids far from the origin, give f64 values,
    /// which give f64 vertices.
    ///
    /// ```
    /// # use cuscratch_topology::{IndexBox, Transform};
    /// # use tch::{Device, Tensor};
    /// # let ops = cuscratch_torch::Ops::new();
    /// let cell = ops.from_dense(&[IndexBox::new([0; 3], [1; 3])], Transform::IDENTITY, Device::Cpu)?;
    /// let heights = Tensor::from_slice(&[-1f32, 1.0].repeat(4)).set_requires_grad(true);
    /// let floor = ops.marching_cubes(&cell, &heights, 0.0)?;
    /// floor.vertices.select(1, 2).sum(None).backward();
    /// assert_eq!(Vec::<f32>::try_from(heights.grad()).unwrap(), [-0.25; 8]);
    /// # Ok::<(), cuscratch_alloc::Error>(())
    /// ```
    pub fn marching_cubes(&self, grids: &Grids, values: &Tensor, level: f64) -> Result<Isosurface> {
        if self.on(grids.device())?.kind_of("values", values, &[])? != Kind::Double {
            return self.march::<f32>(grids, values, level);
        }
        // The field is f32, which keeps most digits near 0.
        let above = values.f_sub(&Tensor::from(level)).or_error()?;
        self.march::<f64>(grids, &above.converted(Kind::Float)?, 0.0)
    }

    fn march<T: Element>(&self, grids: &Grids, values: &Tensor, level: f64) -> Result<Isosurface>
    where
        [T; 3]: Point,
    {
        let call = self.on(grids.device())?;
        let (field, mut options) =
            (call.field("values", grids, values)?, IsoOptions::default().with_level(level as f32));
        options.crossings = is_recorded(&[values]);
        let mut found = surface::marching_cubes(&call.cx, grids, field.view()?, options)?;
        let crossings = found.crossings.take();
        let mut mesh = Isosurface::adopt::<T>(found)?;

        if let Some(crossings) = crossings {
            let ops = self.clone();
            attach(&[values], &[values], &mut [&mut mesh.vertices], move |backward| {
                let (call, upstream) = backward.single(&ops)?;
                let (values, upstream) = (
                    call.floats("values", &backward.saved[0])?,
                    call.floats("upstream", &upstream.converted(Kind::Float)?)?,
                );
                let gradient = surface::marching_cubes_backward(
                    &call.cx,
                    &crossings,
                    values.view()?,
                    upstream.view()?,
                )?;
                Ok(vec![Some(floats(gradient, values.kind, &values.shape, &[])?)])
            })?;
        }
        Ok(mesh)
    }

    /// As [`surface::sharp_mesh`]. The vertices are of `kind`, `Float` or `Double`. No gradient passes.
    pub fn sharp_mesh(&self, band: &Band, kind: Kind) -> Result<Isosurface> {
        let call = self.on(band.grids.device())?;
        band.with_view(&call, "band", |band| match kind {
            Kind::Float => Isosurface::adopt::<f32>(surface::sharp_mesh(&call.cx, band)?),
            Kind::Double => Isosurface::adopt::<f64>(surface::sharp_mesh(&call.cx, band)?),
            _ => Err(Error::invalid("kind", format!("{kind:?} is neither Float nor Double"))),
        })
    }
}
