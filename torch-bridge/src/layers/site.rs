//! Where a sparse tensor's rows lie, and the ways from there to other grids.

use std::iter;
use std::sync::Arc;

use cuscratch_alloc::{Error, Result};
use cuscratch_topology::{ConvGeometry, IndexBox, Pass};
use parking_lot::Mutex;
use tch::Tensor;

use crate::{Grid, KernelMap, Ops};

pub(super) struct Site {
    pub(super) ops: Ops,
    pub(super) grid: Grid,
    /// The sides of a box from voxel (0, 0, 0) that the voxels keep to.
    pub(super) shape: Option<[i64; 3]>,
    /// The row of each point or voxel that the grid was made from.
    pub(super) inputs: Option<Mutex<Tensor>>,
    /// The last one that has not been undone.
    above: Option<Step>,
}

/// A convolution or a pooling that made new voxels.
#[derive(Clone)]
pub(super) struct Step {
    pub(super) from: Arc<Site>,
    pub(super) geometry: ConvGeometry,
    pub(super) by: Layer,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Layer {
    Conv,
    Pool,
}

/// Fails if a voxel of the box would have no coordinates.
pub(super) fn box_of(shape: [i64; 3]) -> Result<IndexBox> {
    match shape.map(|side| i32::try_from(side).ok().filter(|&side| side > 0)) {
        [Some(x), Some(y), Some(z)] => Ok(IndexBox::new([0; 3], [x - 1, y - 1, z - 1])),
        _ => Err(Error::invalid("shape", format!("{shape:?} is not from 1 to 2^31 - 1"))),
    }
}

/// A padding that is the default is left unsaid, so that both spellings share their grid and map.
pub(super) fn padded(centred: ConvGeometry, padding: Option<[u32; 3]>) -> ConvGeometry {
    let padding = padding.filter(|&padding| padding != centred.padding());
    padding.map_or(centred, |padding| centred.with_padding(padding))
}

pub(super) fn lies_in(grid: &Grid, bounds: IndexBox) -> bool {
    let mut boxes = grid.members().filter_map(|member| member.bounds);
    boxes.all(|own| (0..3).all(|i| own.min[i] >= bounds.min[i] && own.max[i] <= bounds.max[i]))
}

impl Site {
    pub(super) fn new(ops: &Ops, grid: Grid, inputs: Option<Tensor>) -> Arc<Self> {
        let inputs = inputs.map(Mutex::new);
        Arc::new(Self { ops: ops.clone(), grid, shape: None, inputs, above: None })
    }

    pub(super) fn with_shape(&self, shape: [i64; 3]) -> Arc<Self> {
        let inputs = self.inputs.as_ref().map(|rows| rows.lock().shallow_clone().into());
        Arc::new(Self { shape: Some(shape), inputs, ..self.on(self.grid.clone()) })
    }

    /// Other voxels of the same size, with the same way back up.
    pub(super) fn on(&self, grid: Grid) -> Self {
        Self {
            ops: self.ops.clone(),
            grid,
            shape: self.shape,
            inputs: None,
            above: self.above.clone(),
        }
    }

    pub(super) fn map_to(&self, target: &Self, geometry: ConvGeometry) -> Result<KernelMap> {
        let make = || self.ops.kernel_map_with(&self.grid, &target.grid, geometry.or_off_centre());
        self.grid.map_to(&target.grid, geometry, make)
    }

    /// Where a convolution or a pooling lands.
    pub(super) fn down(self: &Arc<Self>, geometry: ConvGeometry, by: Layer) -> Result<Arc<Self>> {
        let side = |side, span, stride, padding| {
            i128::div_euclid(side + 2 * padding - span - 1, stride) + 1
        };
        let mut below = self.derive(Pass::conv_with(geometry), geometry, side)?;
        below.above = Some(Step { from: self.clone(), geometry, by });
        Ok(below.into())
    }

    /// Where a generative convolution lands.
    pub(super) fn grow(&self, geometry: ConvGeometry) -> Result<Arc<Self>> {
        let side = |side, span, stride, padding| (side - 1) * stride - 2 * padding + span + 1;
        let mut finer = self.derive(Pass::conv_transpose_with(geometry), geometry, side)?;
        if geometry.stride() != [1; 3] {
            finer.above = self.up(|_| false).ok().and_then(|step| step.from.above.clone());
        }
        Ok(finer.into())
    }

    /// `side` gives a side of the shape as a dense layer would, from the old one, the kernel's span,
    /// the stride and the padding.
    fn derive(
        &self,
        pass: Pass,
        geometry: ConvGeometry,
        side: fn(i128, i128, i128, i128) -> i128,
    ) -> Result<Self> {
        geometry.check()?;
        let (span, stride, padding) = (geometry.span(), geometry.stride(), geometry.padding());
        let shape = self.shape.map(|shape| {
            let new = |i: usize| {
                side(shape[i].into(), span[i].into(), stride[i].into(), padding[i].into())
            };
            [0, 1, 2].map(|axis| new(axis).try_into().unwrap_or(i64::MAX))
        });
        let bounds = shape.map(box_of).transpose()?;
        let grid = self.grid.derived((pass, bounds), || {
            let grid = self.ops.chain(&self.grid, &[pass])?;
            match bounds.filter(|&bounds| !lies_in(&grid, bounds)) {
                Some(bounds) => self.ops.clip(&grid, bounds),
                None => Ok(grid),
            }
        })?;
        Ok(Self { shape, ..self.on(grid) })
    }

    /// The last step that has a stride, or that has none and is `meant`.
    pub(super) fn up(&self, meant: impl Fn(&Step) -> bool) -> Result<&Step> {
        let mut steps = iter::successors(self.above.as_ref(), |step| step.from.above.as_ref());
        steps.find(|step| step.geometry.stride() != [1; 3] || meant(step)).ok_or_else(|| {
            let reason = "no strided layer is left to undo; to land on a grid of your own choice, \
                          call `forward_onto`, and to make new voxels, use `conv_transpose`";
            Error::invalid("x", reason)
        })
    }
}
