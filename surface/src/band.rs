//! Signed distances near a surface.

use std::path::Path;

use cuscratch_alloc::{
    AnyContext, Buffer, Context, DeviceBuffer, Error, Result, ScratchBuffer, Stream, View,
};
use cuscratch_kernel::internal::check_len;
use cuscratch_topology::{GridBatch, Grids};

use crate::field::Field;
use crate::finite;

/// A batch of solids, each as the signed distances of the voxels near its surface.
#[derive(Debug)]
#[non_exhaustive]
pub struct Band<O: ScratchBuffer = DeviceBuffer> {
    /// One grid for each member.
    pub grids: GridBatch<O>,
    /// For each row, in the world's units. They are negative inside.
    pub distances: Buffer<f32, O>,
    /// How far the band reaches to either side, in voxels.
    pub half_width: f64,
}

/// A [`Band`] of any buffer type, or one of your own. Operators take `&band` for it.
///
/// A voxel that is not active is on the side of the active ones around it. So a band must reach at least
/// 1 voxel to either side for booleans and files, and 1.75 for a closed mesh.
///
/// A distance that is not finite is an error that names its row. Finding that costs an operator one more wait
/// for each band, unless value checks are off.
#[derive(Clone, Copy, Debug)]
pub struct BandView<'a> {
    pub(crate) grids: &'a Grids,
    pub(crate) distances: View<'a, f32>,
    pub(crate) half_width: f64,
}

impl<'a, O: ScratchBuffer> From<&'a Band<O>> for BandView<'a> {
    fn from(band: &'a Band<O>) -> Self {
        Self::new(&band.grids, &band.distances, band.half_width)
    }
}

impl<O: ScratchBuffer> Band<O> {
    /// As [`BandView::save`].
    pub fn save(&self, path: impl AsRef<Path>, name: &str) -> Result<()> {
        BandView::from(self).save(path, name)
    }
}

impl<'a> BandView<'a> {
    /// With the fields of a [`Band`]. Operators check them.
    pub fn new(grids: &'a Grids, distances: impl Into<View<'a, f32>>, half_width: f64) -> Self {
        Self { grids, distances: distances.into(), half_width }
    }

    /// Fails unless it is at least `least` voxels wide to either side, and its distances are finite.
    pub(crate) fn check(&self, cx: &AnyContext, argument: &'static str, least: f64) -> Result<()> {
        check_len(argument, self.distances.len(), &[self.grids.voxel_count()])?;
        let error = || {
            Error::invalid(
                argument,
                format!(
                    "its half-width is {} voxels, and must be {least} or more",
                    self.half_width
                ),
            )
        };
        (self.half_width.is_finite() && self.half_width >= least)
            .then_some(())
            .ok_or_else(error)?;
        finite::check(cx, argument, self.distances)
    }

    /// In the world's units, along the voxels' longest side.
    pub(crate) fn reach(&self, member: usize) -> f32 {
        (self.half_width
            * self.grids.transforms()[member].voxel_size().into_iter().fold(0.0, f64::max))
            as f32
    }

    /// Writes NanoVDB level sets called `name`, as [`Grids::save_values`] writes float grids.
    ///
    /// Each voxel and tile that is not active has the half-width, in the world's units and negative inside,
    /// so other programs see a solid.
    pub fn save(&self, path: impl AsRef<Path>, name: &str) -> Result<()> {
        let host = Context::new(Stream::host());
        let (grids, distances) = (self.grids.copy_to(&host)?, self.distances.to_vec()?);
        BandView::new(&grids, &distances, self.half_width).check(&host.erase(), "band", 1.0)?;
        let field = Field::new("band", &grids, (&distances).into(), host.stream())?;
        grids.write_floats(
            path.as_ref(),
            &distances,
            name,
            &|member| self.reach(member),
            Some(&field),
        )
    }
}
