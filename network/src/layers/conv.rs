//! On which voxels a convolution's result lies, and the shape of its weight.

use std::sync::Arc;

use cuscratch_alloc::{Context, Error, Result, ScratchBuffer};
use cuscratch_topology::ConvGeometry;

use super::site::{Descent, Site, Step};
use crate::Direction;

/// Fails unless a layer can have so many.
pub fn check_channels(argument: &'static str, channels: i64) -> Result<()> {
    if !(1..=1 << 24).contains(&channels) {
        return Err(Error::invalid(argument, format!("{channels} is not from 1 to 2^24")));
    }
    Ok(())
}

/// The sizes that a layer's config sets, beside its kernel.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    /// Unset, it is 1, or that of the layer which is undone.
    pub stride: Option<[i64; 3]>,
    /// Unset, it centres the kernel.
    pub padding: Option<[i64; 3]>,
    /// From one tap to the next.
    pub dilation: [i64; 3],
}

impl Default for Window {
    fn default() -> Self {
        Self { stride: None, padding: None, dilation: [1; 3] }
    }
}

impl Window {
    /// A padding that is the default is left unsaid, so that both spellings share their grid and map.
    pub fn geometry(self, kernel: [i64; 3]) -> ConvGeometry {
        let centred =
            ConvGeometry::new(kernel, self.stride.unwrap_or([1; 3])).with_dilation(self.dilation);
        let padding = self.padding.filter(|&padding| padding != centred.padding());
        padding.map_or(centred, |padding| centred.with_padding(padding))
    }
}

/// The voxels of a convolution's result.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Landing {
    /// The input's own.
    Submanifold,
    /// All that meet one of the input.
    Regular,
    /// Those that an earlier layer came from.
    Inverse,
    /// All that one of the input reaches, transposed.
    Generative,
}

/// All of a convolution layer that concerns voxels.
#[derive(Clone, Copy, Debug)]
pub struct ConvRule {
    landing: Landing,
    kernel: [i64; 3],
    window: Window,
}

impl ConvRule {
    /// Fails if a size is out of range.
    pub fn new(landing: Landing, kernel: [i64; 3], mut window: Window) -> Result<Self> {
        if landing == Landing::Submanifold {
            if window.stride.is_some_and(|stride| stride != [1; 3]) {
                return Err(Error::invalid("stride", "a submanifold layer has none; use `conv`"));
            }
            window.padding = None;
        }
        window.geometry(kernel).check()?;
        Ok(Self { landing, kernel, window })
    }

    /// `(outputs, inputs / groups)`, and then the kernel, unless that and the stride are 1.
    pub fn weight_shape(&self, inputs: i64, outputs: i64, groups: i64) -> Result<Vec<i64>> {
        check_channels("inputs", inputs)?;
        check_channels("outputs", outputs)?;
        if groups < 1 || inputs % groups > 0 || outputs % groups > 0 {
            let reason = format!("{inputs} and {outputs} channels cannot be split into {groups}");
            return Err(Error::invalid("groups", reason));
        }
        let mut shape = vec![outputs, inputs / groups];
        if [self.kernel, self.own_geometry().stride()] != [[1; 3]; 2] {
            shape.extend(self.kernel);
        }
        if shape.iter().try_fold(1i64, |len, &side| len.checked_mul(side)).is_none() {
            return Err(Error::invalid("kernel", format!("a weight of {shape:?} is too large")));
        }
        Ok(shape)
    }

    /// Which way it goes over its kernel map.
    pub fn direction(&self) -> Direction {
        match self.landing {
            Landing::Submanifold | Landing::Regular => Direction::Forward,
            Landing::Inverse | Landing::Generative => Direction::Transposed,
        }
    }

    /// Where its result lies, and the geometry of its kernel map.
    pub fn land<I, S: ScratchBuffer, O: ScratchBuffer>(
        &self,
        cx: &Context<S, O>,
        from: &Arc<Site<I>>,
    ) -> Result<(Arc<Site<I>>, ConvGeometry)> {
        let geometry = self.own_geometry();
        match self.landing {
            Landing::Inverse => {
                let step = self.undone(from)?;
                Ok((step.from.clone(), self.way_back(step.geometry)?))
            }
            Landing::Submanifold => Ok((from.clone(), geometry)),
            _ if geometry == ConvGeometry::new(1, 1) => Ok((from.clone(), geometry)),
            Landing::Regular => Ok((from.down(cx, geometry, Descent::Conv)?, geometry)),
            Landing::Generative => Ok((from.grow(cx, geometry)?, geometry)),
        }
    }

    /// The geometry of its kernel map, if the caller chooses where it lands.
    pub fn geometry_from<I>(&self, from: &Site<I>) -> Result<ConvGeometry> {
        match self.landing {
            Landing::Inverse if self.window.stride.is_none() => {
                self.way_back(self.undone(from)?.geometry)
            }
            _ => Ok(self.own_geometry()),
        }
    }

    fn own_geometry(&self) -> ConvGeometry {
        self.window.geometry(self.kernel)
    }

    fn undone<'a, I>(&self, site: &'a Site<I>) -> Result<&'a Step<I>> {
        site.up(|step| match self.window.stride {
            Some(stride) => stride == [1; 3],
            None => step.by == Descent::Conv && self.kernel == step.geometry.kernel(),
        })
    }

    fn way_back(&self, down: ConvGeometry) -> Result<ConvGeometry> {
        let Window { stride, padding, dilation } = self.window;
        if let Some(stride) = stride.filter(|&stride| stride != down.stride()) {
            let reason = format!("it is {stride:?}, and that of the way down {:?}", down.stride());
            return Err(Error::invalid("stride", reason));
        }
        if self.kernel == down.kernel() && padding.is_none() && dilation == [1; 3] {
            return Ok(down);
        }
        Ok(Window { stride: Some(down.stride()), ..self.window }.geometry(self.kernel))
    }
}
