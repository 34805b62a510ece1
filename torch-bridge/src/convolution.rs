//! Sparse convolution: for each tap, gather rows, multiply by its matrix, and add the products.

use std::fmt;
use std::sync::Arc;

use cuscratch_alloc::{Device, Error, Offsets, Result};
use cuscratch_topology::{self as topology, Grids, PerAxis};
use tch::{Kind, TchError, Tensor};

use crate::Ops;
use crate::call::{OrError, tensor};
use crate::shim::{Backward, attach};

const KINDS: &[Kind] = &[Kind::Float, Kind::Half, Kind::BFloat16, Kind::Double];

/// A [`topology::KernelMap`] for [`Ops::conv`] and [`Ops::conv_transpose`]. Clones share it.
#[derive(Clone)]
pub struct KernelMap(Arc<Pairs>);

struct Pairs {
    map: topology::KernelMap<crate::TorchBuffer>,
    /// The number of rows of the source and of the target.
    rows: [usize; 2],
    kernel: [usize; 3],
    /// The tap that pairs each row with itself, if the source is the target.
    identity: Option<usize>,
}

impl KernelMap {
    /// Where each tap's pairs start.
    pub fn taps(&self) -> &Offsets {
        &self.0.map.taps
    }
}

impl fmt::Debug for KernelMap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Pairs { rows: [source, target], kernel, .. } = &*self.0;
        write!(
            f,
            "KernelMap({kernel:?}: {} pairs from {source} rows to {target})",
            self.taps().total()
        )
    }
}

/// Sparse convolution.
impl Ops {
    /// As [`topology::kernel_map`].
    pub fn kernel_map(
        &self,
        source: &Grids,
        target: &Grids,
        kernel: impl PerAxis<u32>,
        stride: impl PerAxis<u32>,
    ) -> Result<KernelMap> {
        let (kernel, stride) = (kernel.per_axis(), stride.per_axis());
        let map =
            topology::kernel_map(&self.on(source.device())?.cx, source, target, kernel, stride)?;
        let kernel = kernel.map(|side| side as usize);
        let centre = kernel.iter().fold(0, |tap, side| tap * side + (side - 1) / 2);
        let identity = (source.id() == target.id() && stride == [1; 3]).then_some(centre);
        Ok(KernelMap(Arc::new(Pairs {
            map,
            rows: [source.voxel_count(), target.voxel_count()],
            kernel,
            identity,
        })))
    }

    /// Copies of the map's source rows and target rows, as int32, tap after tap.
    pub fn pairs(&self, map: &KernelMap) -> Result<(Tensor, Tensor)> {
        let topology::KernelMap { sources, targets, .. } = &map.0.map;
        let call = self.on(sources.stream().device())?;
        let copy = |rows| tensor::<i32>(call.cx.upload(rows)?, &[map.taps().total()], &[]);
        Ok((copy(sources)?, copy(targets)?))
    }

    /// `(target rows, out)` from `(source rows, in)` features. `weight` is `(out, in, Kx, Ky, Kz)`.
    ///
    /// At the target's voxels it equals `conv3d` with a padding of `(K - 1) / 2`, over zeros
    /// wherever the source is not active. It computes in the features' type, which may be f64 too,
    /// and sums the taps in at least f32. Gradients reach both tensors. It never waits for the
    /// host.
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
        Convolution { ops: self.clone(), map: map.clone(), from: 0 }.forward(features, weight)
    }

    /// `(source rows, out)` from `(target rows, in)` features, over the same map backwards.
    /// `weight` is `(in, out, Kx, Ky, Kz)`. It is to `conv_transpose3d` what [`Self::conv`] is to
    /// `conv3d`.
    pub fn conv_transpose(
        &self,
        map: &KernelMap,
        features: &Tensor,
        weight: &Tensor,
    ) -> Result<Tensor> {
        Convolution { ops: self.clone(), map: map.clone(), from: 1 }.forward(features, weight)
    }
}

struct Convolution {
    ops: Ops,
    map: KernelMap,
    /// The side of the map that the input is on. The weight's axis of that number is the output's.
    from: usize,
}

/// One tap's rows on the input's side and on the output's, or `None` for all rows in order.
type Tap = (i64, Option<[Tensor; 2]>);

impl Convolution {
    fn forward(self, features: &Tensor, weight: &Tensor) -> Result<Tensor> {
        let (pairs, from) = (&self.map.0, self.from);
        let call = self.ops.on(pairs.map.sources.stream().device())?;
        let (given, kernel) =
            (call.input("features", features, KINDS)?, call.input("weight", weight, KINDS)?);
        let channels = given.last_after(&[pairs.rows[from]])?;
        if kernel.shape.len() != 5
            || kernel.shape[1 - from] != channels
            || kernel.shape[2..] != pairs.kernel
        {
            let (axis, sides) = (1 - from, pairs.kernel);
            return Err(
                kernel.wrong_shape(format!("{channels} on axis {axis} and {sides:?} after axis 1"))
            );
        }
        let rows = pairs.rows[1 - from] as i64;
        let mut output = self.with_taps(|taps| {
            let matrices = self.matrices(&weight.f_detach()?, given.kind)?;
            spread(taps, 0, &features.f_detach()?, &matrices, rows)
        })?;
        attach(&[features, weight], &[features, weight], &mut [&mut output], move |backward| {
            self.backward(&backward)
        })?;
        Ok(output)
    }

    fn backward(&self, backward: &Backward) -> Result<Vec<Option<Tensor>>> {
        let (upstream, features, weight) =
            (backward.single(&self.ops)?.1, &backward.saved[0], &backward.saved[1]);
        self.with_taps(|taps| {
            let (upstream, matrices) =
                (upstream.f_contiguous()?, self.matrices(weight, features.kind())?);
            let for_features =
                || spread(taps, 1, &upstream, &matrices.f_transpose(1, 2)?, features.size()[0]);
            let for_weight = || {
                let sums = matrices.f_zeros_like()?;
                for tap in taps {
                    let (input, gradient) = (gather(features, tap, 0)?, gather(&upstream, tap, 1)?);
                    drop(input.f_tr()?.f_mm_out(&sums.f_select(0, tap.0)?, &gradient)?);
                }
                sums.f_permute(self.weight_axes())?
                    .f_reshape(weight.size())?
                    .f_to_kind(weight.kind())
            };
            Ok(vec![
                backward.is_needed[0].then(for_features).transpose()?,
                backward.is_needed[1].then(for_weight).transpose()?,
            ])
        })
    }

    /// From `(taps, in, out)` to the weight's order.
    fn weight_axes(&self) -> [i64; 3] {
        [[2, 1, 0], [1, 2, 0]][self.from]
    }

    /// The weight as `(taps, in, out)`.
    fn matrices(&self, weight: &Tensor, kind: Kind) -> Result<Tensor, TchError> {
        let axes = [[2, 1, 0], [2, 0, 1]][self.from];
        weight.f_flatten(2, 4)?.f_permute(axes)?.f_to_kind(kind)?.f_contiguous()
    }

    /// Does `work` with the taps that have pairs, which are fenced for the current stream.
    fn with_taps<T>(&self, work: impl FnOnce(&[Tap]) -> Result<T, TchError>) -> Result<T> {
        let Pairs { map, identity, .. } = &*self.map.0;
        let (device, sides) = (map.sources.stream().device(), [&map.sources, &map.targets]);
        let call = self.ops.on(device)?;
        let _fence = map.sources.view().fence("map", call.cx.stream())?;
        let device = if let Device::Cuda(ordinal) = device {
            tch::Device::Cuda(ordinal)
        } else {
            tch::Device::Cpu
        };
        let taps = map.taps.ranges().enumerate().filter(|(_, pairs)| !pairs.is_empty()).map(
            |(tap, pairs)| {
                let rows = |side: usize| {
                    let first = sides[side].view().slice(pairs.clone())?.device_ptr();
                    // SAFETY: the map is fenced, and outlives these tensors, which are only read.
                    unsafe {
                        Tensor::f_from_blob(
                            first as *const u8,
                            &[pairs.len() as i64],
                            &[1],
                            Kind::Int,
                            device,
                        )
                    }
                    .or_error()
                };
                let rows = (Some(tap) != *identity)
                    .then(|| Ok::<_, Error>([rows(self.from)?, rows(1 - self.from)?]));
                Ok((tap as i64, rows.transpose()?))
            },
        );
        work(&taps.collect::<Result<Vec<_>>>()?).or_error()
    }
}

fn gather(values: &Tensor, (_, rows): &Tap, side: usize) -> Result<Tensor, TchError> {
    rows.as_ref()
        .map_or_else(|| Ok(values.shallow_clone()), |rows| values.f_index_select(0, &rows[side]))
}

/// Carries `values` from one `side` of each tap to the `rows` rows of the other. No row occurs
/// twice in a tap, so the sums are the same from run to run.
fn spread(
    taps: &[Tap],
    side: usize,
    values: &Tensor,
    matrices: &Tensor,
    rows: i64,
) -> Result<Tensor, TchError> {
    let wide = if values.kind() == Kind::Double { Kind::Double } else { Kind::Float };
    let mut sums = Tensor::f_zeros([rows, matrices.size()[2]], (wide, values.device()))?;
    for tap in taps {
        let products =
            gather(values, tap, side)?.f_mm(&matrices.f_select(0, tap.0)?)?.f_to_kind(wide)?;
        drop(match &tap.1 {
            Some(rows) => sums.f_index_add_(0, &rows[1 - side], &products)?,
            None => sums.f_add_(&products)?,
        });
    }
    sums.f_to_kind(values.kind())
}
