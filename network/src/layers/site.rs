//! Where a sparse tensor's rows lie, and the ways from there to other grids.

use std::sync::Arc;
use std::{array, iter};

use cuscratch_alloc::{AnyBuffer, Context, Error, Result, ScratchBuffer};
use cuscratch_topology::{self as topology, ConvGeometry, GridBatch};

use super::shape::Shape;
use crate::{Direction, Grid, Grouping, Groups, KernelMap, groups, kernel_map};

/// A grid, and how layers came to it. `Inputs` leads back to what the first grid was made from.
pub struct Site<Inputs> {
    /// The voxels.
    pub grid: Grid,
    /// The box that they keep to, if any.
    pub shape: Option<Shape>,
    /// `None` if a layer made the voxels.
    pub inputs: Option<Arc<Inputs>>,
    /// In voxels, how far even kernels have moved the origin. Dense layers take no notice of that, and
    /// line tensors up by index. So do these, where two sites differ in nothing else.
    drift: [f64; 3],
    /// The last one that has not been undone.
    above: Option<Step<Inputs>>,
}

/// A convolution or a pooling that made new voxels.
pub(super) struct Step<Inputs> {
    pub(super) from: Arc<Site<Inputs>>,
    pub(super) geometry: ConvGeometry,
    pub(super) by: Descent,
}

/// The layers that a later one can undo.
#[derive(Clone, Copy, PartialEq)]
pub enum Descent {
    /// Undone by an inverse convolution.
    Conv,
    /// Undone by unpooling.
    Pool,
}

impl<I> Clone for Step<I> {
    fn clone(&self) -> Self {
        Self { from: self.from.clone(), ..*self }
    }
}

/// The drift of a layer's result, from that of its input.
fn drift_after(drift: [f64; 3], geometry: ConvGeometry, direction: Direction) -> [f64; 3] {
    array::from_fn(|i| {
        let is_even = geometry.kernel()[i] % 2 == 0;
        let own = if is_even { geometry.dilation()[i] as f64 / 2.0 } else { 0.0 };
        match direction {
            Direction::Forward => (drift[i] + own) / geometry.stride()[i] as f64,
            Direction::Transposed => drift[i] * geometry.stride()[i] as f64 - own,
        }
    })
}

impl<I> Site<I> {
    /// The first of a network.
    pub fn new(grid: Grid, shape: Option<Shape>, inputs: Option<I>) -> Arc<Self> {
        Arc::new(Self { grid, shape, inputs: inputs.map(Arc::new), drift: [0.0; 3], above: None })
    }

    /// Fails if a voxel lies outside it.
    pub fn with_shape(&self, shape: Shape) -> Result<Arc<Self>> {
        if !self.grid.lies_within(shape.bounds())? {
            let reason =
                format!("some voxels lie outside {:?}; `clip` leaves them out", shape.sides());
            return Err(Error::invalid("shape", reason));
        }
        let inputs = self.inputs.clone();
        Ok(Arc::new(Self { shape: Some(shape), inputs, ..self.on(self.grid.clone()) }))
    }

    /// The same without a shape.
    pub fn unbounded(&self) -> Arc<Self> {
        Arc::new(Self { shape: None, inputs: self.inputs.clone(), ..self.on(self.grid.clone()) })
    }

    /// Other voxels of the same size, with the same way back up.
    pub fn on(&self, grid: Grid) -> Self {
        Self { grid, shape: self.shape, inputs: None, drift: self.drift, above: self.above.clone() }
    }

    /// The grid as it would lie with that drift.
    fn grid_with(&self, drift: [f64; 3]) -> Result<GridBatch<AnyBuffer>> {
        self.grid.moved_by(array::from_fn(|i| drift[i] - self.drift[i]))
    }

    /// The grid, with the transforms of `other`. The error, if they do not line up, names `argument`.
    pub fn lined_up_with(
        &self,
        other: &Self,
        argument: &'static str,
    ) -> Result<GridBatch<AnyBuffer>> {
        for drift in [self.drift, other.drift] {
            let grid = self.grid_with(drift)?;
            if grid.check_transforms(other.grid.transforms(), argument).is_ok() {
                return Ok(grid);
            }
        }
        let first =
            |site: &Self| site.grid.transforms().first().map(|it| (it.voxel_size(), it.origin()));
        let reason = match (first(self), first(other)) {
            (Some(own), Some(others)) if self.grid.len() == other.grid.len() => format!(
                "voxels of the size and origin {own:?} meet some of {others:?}; undo the strides between \
                 them with `inverse_conv` or `unpool`, or a subdivision with `pool`, and give both ways the same padding"
            ),
            _ => format!("a batch of {} meets one of {}", self.grid.len(), other.grid.len()),
        };
        Err(Error::invalid(argument, reason))
    }

    /// The voxels of all `sites`, of which there must be some.
    pub fn union<S: ScratchBuffer, O: ScratchBuffer>(
        cx: &Context<S, O>,
        sites: &[&Arc<Self>],
    ) -> Result<Arc<Self>> {
        let first = sites[0];
        if sites.iter().all(|site| site.grid.is(&first.grid)) {
            return Ok(first.clone());
        }
        let grids = sites.iter().map(|site| site.lined_up_with(first, "tensors"));
        let grids = grids.collect::<Result<Vec<_>>>()?;
        let union = topology::merge(cx, &Vec::from_iter(grids.iter().map(|grid| &**grid)))?;
        // One that has all the voxels also has its maps.
        for &site in sites {
            if site.grid.has_as_many_voxels(&union)? {
                return Ok(site.clone());
            }
        }
        let shape = sites.iter().map(|site| site.shape).reduce(|a, b| Some(a?.union(b?))).flatten();
        Ok(Arc::new(Self { shape, ..first.on(union.into()) }))
    }

    /// The kernel map from here, which is built only the first time.
    pub fn map_to<S: ScratchBuffer, O: ScratchBuffer>(
        &self,
        cx: &Context<S, O>,
        target: &Self,
        geometry: ConvGeometry,
    ) -> Result<KernelMap<AnyBuffer>> {
        self.grid.map_to(&target.grid, geometry, || {
            let map = match kernel_map(cx, &self.grid, &target.grid, geometry) {
                Err(Error::InvalidArgument { argument: "target", .. }) => {
                    let drift = drift_after(self.drift, geometry, Direction::Forward);
                    kernel_map(cx, &self.grid, &target.grid_with(drift)?, geometry)
                }
                other => other,
            };
            Ok(map?.erase())
        })
    }

    /// The groups of its rows, which are built only the first time.
    pub fn groups<S: ScratchBuffer, O: ScratchBuffer>(
        &self,
        cx: &Context<S, O>,
        grouping: Grouping,
    ) -> Result<Groups<AnyBuffer>> {
        self.grid.groups(grouping, || Ok(groups(cx, &self.grid, grouping)?.erase()))
    }

    /// Where a convolution or a pooling lands.
    pub fn down<S: ScratchBuffer, O: ScratchBuffer>(
        self: &Arc<Self>,
        cx: &Context<S, O>,
        geometry: ConvGeometry,
        by: Descent,
    ) -> Result<Arc<Self>> {
        let mut below = self.derive(cx, geometry, Direction::Forward)?;
        below.above = Some(Step { from: self.clone(), geometry, by });
        Ok(below.into())
    }

    /// Where a generative convolution or a subdivision lands.
    pub fn grow<S: ScratchBuffer, O: ScratchBuffer>(
        &self,
        cx: &Context<S, O>,
        geometry: ConvGeometry,
    ) -> Result<Arc<Self>> {
        let mut finer = self.derive(cx, geometry, Direction::Transposed)?;
        if geometry.stride() != [1; 3] {
            finer.above = self.up(|_| false).ok().and_then(|step| step.from.above.clone());
        }
        Ok(finer.into())
    }

    fn derive<S: ScratchBuffer, O: ScratchBuffer>(
        &self,
        cx: &Context<S, O>,
        geometry: ConvGeometry,
        direction: Direction,
    ) -> Result<Self> {
        geometry.check()?;
        let (shape, pass) = match self.shape {
            Some(shape) => {
                shape.after(geometry, direction).map(|(shape, pass)| (Some(shape), pass))?
            }
            None => (None, direction.pass(geometry)),
        };
        let grid =
            self.grid.derived(pass, || Ok(topology::chain(cx, &self.grid, &[pass])?.into()))?;
        Ok(Self { shape, drift: drift_after(self.drift, geometry, direction), ..self.on(grid) })
    }

    /// Where unpooling lands, and the geometry of the way from there.
    pub fn unpooled(&self) -> Result<(Arc<Self>, ConvGeometry)> {
        self.up(|step| step.by == Descent::Pool).map(|step| (step.from.clone(), step.geometry))
    }

    /// The last step that has a stride, or that has none and is `meant`.
    pub(super) fn up(&self, meant: impl Fn(&Step<I>) -> bool) -> Result<&Step<I>> {
        let mut steps = iter::successors(self.above.as_ref(), |step| step.from.above.as_ref());
        steps.find(|step| step.geometry.stride() != [1; 3] || meant(step)).ok_or_else(|| {
            let reason = "no strided layer is left to undo; to land on a grid of your own choice, \
                          call `forward_onto`, and to make new voxels, use `conv_transpose`";
            Error::invalid("x", reason)
        })
    }
}
