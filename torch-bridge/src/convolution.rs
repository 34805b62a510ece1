//! The operators of `cuscratch_network`.

use std::fmt;
use std::sync::Arc;

use cuscratch_alloc::{Buffer, Error, Features, Offsets, Result};
use cuscratch_network::{self as network, ConvMap, Filter, Float, Wanted, bf16, f16};
use cuscratch_topology::{ConvGeometry, Grids, PerAxis};
use tch::{Kind, Tensor};

use crate::call::{Call, Element, Input, OrError, tensor};
use crate::shim::{self, Backward, attach};
use crate::{Ops, TorchBuffer};

const KINDS: &[Kind] = &[Kind::Float, Kind::Half, Kind::BFloat16, Kind::Double];

/// Calls a method of [`Operands`] with the types of its features and of its weight.
macro_rules! with_types {
    ($operands:ident.$method:ident $arguments:tt) => {
        with_types!($operands.features.kind, T => {
            with_types!($operands.weight.kind, W => { $operands.$method::<T, W> $arguments })
        })
    };
    ($kind:expr, $name:ident => $body:block) => {
        match $kind {
            Kind::Half => { type $name = f16; $body }
            Kind::BFloat16 => { type $name = bf16; $body }
            Kind::Float => { type $name = f32; $body }
            _ => { type $name = f64; $body }
        }
    };
}

/// A [`ConvMap`] for [`Ops::conv`] and [`Ops::conv_transpose`]. Clones share it.
#[derive(Clone)]
pub struct KernelMap(Arc<ConvMap<TorchBuffer>>);

impl KernelMap {
    /// Where each tap's pairs start.
    pub fn taps(&self) -> &Offsets {
        self.0.taps()
    }
}

impl fmt::Debug for KernelMap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Settings of [`Ops::conv_with`] and [`Ops::conv_transpose_with`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ConvOptions<'a> {
    /// `(out,)`, to add to each row of the result. By default there is none.
    pub bias: Option<&'a Tensor>,
    /// The number of groups of channels that do not mix. The default is 1.
    pub groups: usize,
}

impl Default for ConvOptions<'_> {
    fn default() -> Self {
        Self { bias: None, groups: 1 }
    }
}

impl<'a> ConvOptions<'a> {
    /// Sets [`Self::bias`].
    #[must_use]
    pub fn with_bias(self, bias: &'a Tensor) -> Self {
        Self { bias: Some(bias), ..self }
    }

    /// Sets [`Self::groups`].
    #[must_use]
    pub fn with_groups(self, groups: usize) -> Self {
        Self { groups, ..self }
    }
}

/// Sparse convolution.
impl Ops {
    /// As [`kernel_map`](cuscratch_topology::kernel_map), with the tables of [`network::conv_map`].
    pub fn kernel_map(
        &self,
        source: &Grids,
        target: &Grids,
        kernel: impl PerAxis<u32>,
        stride: impl PerAxis<u32>,
    ) -> Result<KernelMap> {
        self.kernel_map_with(source, target, ConvGeometry::new(kernel, stride))
    }

    /// As [`network::conv_map`]: with a dilation or a padding.
    pub fn kernel_map_with(
        &self,
        source: &Grids,
        target: &Grids,
        geometry: ConvGeometry,
    ) -> Result<KernelMap> {
        let call = self.on(source.device())?;
        Ok(KernelMap(network::conv_map(&call.cx, source, target, geometry)?.into()))
    }

    /// Copies of the map's source rows and target rows, as int32, tap after tap.
    pub fn pairs(&self, map: &KernelMap) -> Result<(Tensor, Tensor)> {
        let call = self.on(map.0.device())?;
        let copy = |rows| tensor::<i32>(call.cx.upload(rows)?, &[map.taps().total()], &[]);
        Ok((copy(map.0.sources())?, copy(map.0.targets())?))
    }

    /// As [`network::conv`]: `(target rows, out)` from `(source rows, in)` features. `weight` is
    /// `(out, in, Kx, Ky, Kz)`. Gradients reach both tensors.
    ///
    /// It computes in the features' type, which may be f64 too, or under autocast in that type. The
    /// result has the features' type either way. f32 runs as TF32 if torch's switch for matrix
    /// products [allows that](crate::allow_tf32).
    ///
    /// ```
    /// # use cuscratch_topology::Transform;
    /// # use tch::{Tensor, kind::FLOAT_CPU};
    /// # let ops = cuscratch_torch::Ops::new();
    /// let fine = ops.from_points(&Tensor::rand([500, 3], FLOAT_CPU), Transform::new(0.1, 0.0)?)?;
    /// let map = ops.kernel_map(&fine, &*ops.conv_grid(&fine, 2, 2)?, 2, 2)?;
    /// let features = Tensor::rand([fine.voxel_count() as i64, 4], FLOAT_CPU);
    /// let weight = Tensor::rand([8, 4, 2, 2, 2], FLOAT_CPU);
    /// let down = ops.conv(&map, &features, &weight)?;
    /// assert_eq!(ops.conv_transpose(&map, &down, &weight)?.size(), features.size());
    /// # Ok::<(), cuscratch_alloc::Error>(())
    /// ```
    pub fn conv(&self, map: &KernelMap, features: &Tensor, weight: &Tensor) -> Result<Tensor> {
        self.conv_with(map, features, weight, ConvOptions::default())
    }

    /// [`Self::conv`] with a bias or groups. `weight` is `(out, in / groups, Kx, Ky, Kz)`.
    pub fn conv_with(
        &self,
        map: &KernelMap,
        features: &Tensor,
        weight: &Tensor,
        options: ConvOptions<'_>,
    ) -> Result<Tensor> {
        self.convolve(Direction::ToTarget, map, features, weight, options)
    }

    /// As [`network::conv_transpose`]: `(source rows, out)` from `(target rows, in)` features, over
    /// the same map backwards. `weight` is `(in, out, Kx, Ky, Kz)`. Otherwise it is as [`Self::conv`].
    pub fn conv_transpose(
        &self,
        map: &KernelMap,
        features: &Tensor,
        weight: &Tensor,
    ) -> Result<Tensor> {
        self.conv_transpose_with(map, features, weight, ConvOptions::default())
    }

    /// [`Self::conv_transpose`] with a bias or groups. `weight` is `(in, out / groups, Kx, Ky, Kz)`.
    pub fn conv_transpose_with(
        &self,
        map: &KernelMap,
        features: &Tensor,
        weight: &Tensor,
        options: ConvOptions<'_>,
    ) -> Result<Tensor> {
        self.convolve(Direction::ToSource, map, features, weight, options)
    }

    fn convolve(
        &self,
        direction: Direction,
        map: &KernelMap,
        features: &Tensor,
        weight: &Tensor,
        ConvOptions { bias, groups }: ConvOptions<'_>,
    ) -> Result<Tensor> {
        let call = self.on(map.0.device())?;
        let kind = call.kind_of("features", features, KINDS)?;
        let computed = shim::autocast(call.cx.device())?.filter(|_| kind != Kind::Double);
        let features = converted(features, computed.unwrap_or(kind))?;
        let bias = bias.map(|bias| {
            call.kind_of("bias", bias, KINDS)?;
            converted(bias, call.kind_of("weight", weight, KINDS)?)
        });
        let bias = bias.transpose()?;
        let inputs = Vec::from_iter([&features, weight].into_iter().chain(&bias));

        let layer =
            Layer { map: map.clone(), direction, groups, allows_tf32: shim::allows_tf32()? };
        let operands = Operands::new(&call, &layer, &inputs)?;
        let mut output = with_types!(operands.forward())?;
        let ops = self.clone();
        attach(&inputs, &inputs, &mut [&mut output], move |backward| {
            let (call, upstream) = backward.single(&ops)?;
            let operands = Operands::new(&call, &layer, &Vec::from_iter(&backward.saved))?;
            with_types!(operands.backward(upstream, &backward))
        })?;
        converted(&output, kind)
    }
}

/// Autograd follows the conversion.
fn converted(tensor: &Tensor, kind: Kind) -> Result<Tensor> {
    if tensor.kind() == kind {
        Ok(tensor.shallow_clone())
    } else {
        tensor.f_to_kind(kind).or_error()
    }
}

#[derive(Clone, Copy)]
enum Direction {
    ToTarget,
    ToSource,
}

/// What both passes know, beside the tensors.
struct Layer {
    map: KernelMap,
    direction: Direction,
    groups: usize,
    allows_tf32: bool,
}

/// Tensors whose shapes fit the layer.
struct Operands<'a> {
    call: &'a Call,
    layer: &'a Layer,
    features: Input<'a>,
    weight: Input<'a>,
    bias: Option<Input<'a>>,
    output_shape: [usize; 2],
}

impl<'a> Operands<'a> {
    /// From the features, the weight, and the bias if there is one.
    fn new(call: &'a Call, layer: &'a Layer, tensors: &[&Tensor]) -> Result<Self> {
        let features = call.input("features", tensors[0], KINDS)?;
        let weight = call.input("weight", tensors[1], KINDS)?;
        let bias = tensors.get(2).map(|bias| call.input("bias", bias, KINDS)).transpose()?;

        let (map, groups) = (&layer.map.0, layer.groups);
        let (rows_in, rows_out, axis) = match layer.direction {
            Direction::ToTarget => (map.source_rows(), map.target_rows(), 1),
            Direction::ToSource => (map.target_rows(), map.source_rows(), 0),
        };
        let inputs = features.last_after(&[rows_in])?;
        if groups == 0 || inputs % groups > 0 {
            return Err(Error::invalid(
                "groups",
                format!("{inputs} channels cannot be split into {groups}"),
            ));
        }
        let (sides, per_group) = (map.geometry().kernel().map(|side| side as usize), [1, groups]);
        let expected = inputs / per_group[axis];
        if weight.shape.len() != 5 || weight.shape[axis] != expected || weight.shape[2..] != sides {
            return Err(
                weight.wrong_shape(format!("{expected} on axis {axis} and {sides:?} after axis 1"))
            );
        }
        let outputs = weight.shape[1 - axis].saturating_mul(per_group[1 - axis]);
        bias.as_ref().map_or(Ok(()), |bias| bias.check_shape(&[outputs]))?;
        Ok(Self { call, layer, features, weight, bias, output_shape: [rows_out, outputs] })
    }

    fn views<T: Float, W: Float>(&self) -> Result<(Features<'_, T>, Filter<'_, W>)> {
        let mut filter = Filter::new(self.weight.view()?, self.output_shape[1])
            .with_groups(self.layer.groups)
            .with_tf32(self.layer.allows_tf32);
        if let Some(bias) = &self.bias {
            filter = filter.with_bias(bias.view()?);
        }
        Ok((Features::new(self.features.view()?, self.features.shape[1]), filter))
    }

    fn forward<T: Float + Element, W: Float>(&self) -> Result<Tensor> {
        let (cx, map, (features, filter)) =
            (&self.call.cx, &*self.layer.map.0, self.views::<T, W>()?);
        let result = match self.layer.direction {
            Direction::ToTarget => network::conv(cx, map, features, filter)?,
            Direction::ToSource => network::conv_transpose(cx, map, features, filter)?,
        };
        tensor(result, &self.output_shape, &[])
    }

    fn backward<T: Float + Element, W: Float + Element>(
        &self,
        upstream: &Tensor,
        Backward { is_needed, .. }: &Backward,
    ) -> Result<Vec<Option<Tensor>>> {
        fn shaped<E: Element>(
            found: Option<Buffer<E, TorchBuffer>>,
            shape: &[usize],
        ) -> Result<Option<Tensor>> {
            found.map(|found| tensor(found, shape, &[])).transpose()
        }

        let (cx, map, (features, filter)) =
            (&self.call.cx, &*self.layer.map.0, self.views::<T, W>()?);
        let upstream = self.call.input("upstream", upstream, &[self.features.kind])?;
        let wanted = Wanted::default()
            .with_features(is_needed[0])
            .with_weight(is_needed[1])
            .with_bias(is_needed.get(2) == Some(&true));
        let pass = match self.layer.direction {
            Direction::ToTarget => network::conv_backward,
            Direction::ToSource => network::conv_transpose_backward,
        };
        let found = pass(cx, map, features, filter, upstream.view()?, wanted)?;
        Ok(vec![
            shaped(found.features, &self.features.shape)?,
            shaped(found.weight, &self.weight.shape)?,
            shaped(found.bias, &self.output_shape[1..])?,
        ])
    }
}
