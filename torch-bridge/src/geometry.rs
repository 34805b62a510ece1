//! Between what files hold and tensors.

use cuscratch_alloc::{Error, Result};
use cuscratch_formats::{Attribute, Geometry, Scalar};
use tch::{Device, Kind, Tensor};

use crate::call::OrError;

/// Tensors from a [`Geometry`], and back. It needs the feature `formats`.
///
/// A dtype that is too coarse for the values is an error, such as float32 for map coordinates, or an
/// integer for fractions.
///
/// ```
/// # use cuscratch_formats::Geometry;
/// # use cuscratch_torch::GeometryTensors;
/// # use tch::{Device, Kind};
/// let scan = Geometry::new(vec![[0.0, 0.0, 0.5], [1.0, 0.0, 2.5]], vec![]);
/// let points = scan.positions_tensor((Kind::Float, Device::Cpu))?;
/// let tall = Geometry::from_tensors(&points, None)?.with_tensor("tall", &points.select(1, 2).gt(1))?;
/// assert_eq!(tall.attribute("tall")?, [0.0, 1.0]);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub trait GeometryTensors: Sized {
    /// `(N, 3)`, or `(N, 2)` if it is planar. A batch's offsets are in its `source`.
    fn positions_tensor(&self, options: (Kind, Device)) -> Result<Tensor>;

    /// `(F, 3)` int64.
    fn triangles_tensor(&self, device: Device) -> Result<Tensor>;

    /// `(N, C)`, or `(N,)` if it has one value for each position.
    fn attribute_tensor(&self, name: &str, options: (Kind, Device)) -> Result<Tensor>;

    /// From `(N, 3)` or `(N, 2)` positions and `(F, 3)` integers, on any device.
    fn from_tensors(positions: &Tensor, triangles: Option<&Tensor>) -> Result<Self>;

    /// Adds `(N, C)` or `(N,)` values as an attribute, which keeps their dtype. A `color` goes from 0
    /// to 1, or to 255 in uint8.
    fn with_tensor(self, name: &str, values: &Tensor) -> Result<Self>;
}

/// The nearest type that files have.
fn scalar_of(argument: &'static str, kind: Kind) -> Result<Scalar> {
    Ok(match kind {
        Kind::Bool | Kind::Uint8 => Scalar::U8,
        Kind::Int8 => Scalar::I8,
        Kind::Int16 => Scalar::I16,
        Kind::Int => Scalar::I32,
        Kind::Int64 => Scalar::I64,
        Kind::Half | Kind::BFloat16 | Kind::Float => Scalar::F32,
        Kind::Double => Scalar::F64,
        _ => return Err(Error::invalid(argument, format!("no file holds {kind:?}"))),
    })
}

/// Its values, and the length of a row.
fn rows_of(argument: &'static str, tensor: &Tensor) -> Result<(Vec<f64>, usize)> {
    let width = match tensor.defined().then(|| tensor.size()).as_deref() {
        Some([_]) => 1,
        Some(&[_, width]) if width > 0 => width as usize,
        shape => {
            let reason =
                format!("its shape is {:?}, not (N, C) or (N,)", shape.unwrap_or_default());
            return Err(Error::invalid(argument, reason));
        }
    };
    scalar_of(argument, tensor.f_kind().or_error()?)?;
    let on_host = || tensor.f_detach()?.f_to(Device::Cpu)?.f_to_kind(Kind::Double)?.f_reshape([-1]);
    Ok((on_host().and_then(Vec::try_from).or_error()?, width))
}

fn tensor_of(
    what: &str,
    values: &[f64],
    width: usize,
    (kind, device): (Kind, Device),
) -> Result<Tensor> {
    let shape = [(values.len() / width) as i64, width as i64];
    let rounded =
        || Tensor::f_from_slice(values)?.f_reshape(&shape[..width.min(2)])?.f_to_kind(kind);
    let rounded = rounded().or_error()?;

    // The share of the values' range by which one may be rounded.
    let share = match kind {
        Kind::Half | Kind::BFloat16 => 1e-2,
        Kind::Float => 1e-5,
        _ => 0.0,
    };
    let range_of = |column: usize| {
        let finite =
            || values.iter().skip(column).step_by(width).filter(|it| it.is_finite()).copied();
        finite().fold(f64::MIN, f64::max) - finite().fold(f64::MAX, f64::min)
    };
    let range = (0..width).map(range_of).fold(0.0, f64::max);
    let is_lost = |&(&exact, found): &(&f64, f64)| {
        let allowed = share * if range > 0.0 { range } else { exact.abs() };
        !((found - exact).abs() <= allowed || found == exact || (found.is_nan() && exact.is_nan()))
    };
    if let Some((exact, found)) = values.iter().zip(rows_of("options", &rounded)?.0).find(is_lost) {
        let reason = format!(
            "{kind:?} would turn {exact} in {what} into {found}; ask for Double, and subtract an origin before you narrow it"
        );
        return Err(Error::invalid("options", reason));
    }
    rounded.f_to(device).or_error()
}

impl GeometryTensors for Geometry {
    fn positions_tensor(&self, options: (Kind, Device)) -> Result<Tensor> {
        let width = if self.source.is_planar { 2 } else { 3 };
        let values = Vec::from_iter(self.positions.iter().flat_map(|at| &at[..width]).copied());
        tensor_of("the positions", &values, width, options)
    }

    fn triangles_tensor(&self, device: Device) -> Result<Tensor> {
        let rows = Vec::from_iter(self.triangles.as_flattened().iter().map(|&row| i64::from(row)));
        let shape = [self.triangles.len() as i64, 3];
        Tensor::f_from_slice(&rows).and_then(|rows| rows.f_reshape(shape)?.f_to(device)).or_error()
    }

    fn attribute_tensor(&self, name: &str, options: (Kind, Device)) -> Result<Tensor> {
        let values = self.attribute(name)?;
        let width = self.attributes.iter().find(|it| it.name == name).map_or(1, |it| it.width);
        tensor_of(&format!("`{name}`"), values, width.max(1), options)
    }

    fn from_tensors(positions: &Tensor, triangles: Option<&Tensor>) -> Result<Self> {
        let (values, width @ 2..=3) = rows_of("positions", positions)? else {
            return Err(Error::invalid("positions", "its shape is not (N, 3) or (N, 2)"));
        };
        let position = |at: &[f64]| [at[0], at[1], at.get(2).copied().unwrap_or(0.0)];
        let mut geometry = Self::new(values.chunks(width).map(position).collect(), Vec::new());
        geometry.source.is_planar = width == 2;
        if let Some(triangles) = triangles {
            let ((indices, width), rows) =
                (rows_of("triangles", triangles)?, geometry.positions.len());
            let is_row = |&index: &f64| f64::from(index as u32) == index && index < rows as f64;
            if width != 3 || !indices.iter().all(is_row) {
                let reason = format!("it is not (F, 3) indices of the {rows} positions");
                return Err(Error::invalid("triangles", reason));
            }
            geometry.triangles =
                indices.as_chunks().0.iter().map(|it| it.map(|at| at as u32)).collect();
        }
        Ok(geometry)
    }

    fn with_tensor(self, name: &str, values: &Tensor) -> Result<Self> {
        let ((mut found, width), rows) = (rows_of("values", values)?, self.positions.len());
        if found.len() != rows * width {
            let reason = format!("it has {} rows for {rows} positions", found.len() / width);
            return Err(Error::invalid("values", reason));
        }
        let scalar = scalar_of("values", values.kind())?;
        if (name, width) != ("color", 3) {
            return Ok(self.with_attribute(Attribute::new(name, width, found).with_scalar(scalar)));
        }
        // Colours go from 0 to 1, and are written as the bytes that every viewer reads.
        if values.kind() == Kind::Uint8 {
            found.iter_mut().for_each(|channel| *channel /= 255.0);
        }
        Ok(self.with_attribute(Attribute::new(name, width, found)))
    }
}
