//! Signed distances near a surface.

use std::fmt;
use std::path::Path;

use cuscratch_alloc::{
    AnyBuffer, AnyContext, Buffer, Context, DeviceBuffer, Error, Fenced, Result, ScratchBuffer,
    Stream, View,
};
use cuscratch_kernel::internal::check_len;
use cuscratch_topology::internal::tree::Mask;
use cuscratch_topology::{GridBatch, Grids};

use crate::field::{Field, voxel_sizes};
use crate::sharp::Origin;
use crate::sides::Sides;
use crate::{AnyArray, finite};

/// A cell's diagonal, rounded up. In a narrower band, some cells that the surface crosses lack a corner.
pub(crate) const LEAST_FOR_MESHES: f64 = 1.75;
/// In a narrower band, the surface may pass between an active voxel and one that is not.
pub(crate) const LEAST_FOR_SIDES: f64 = 1.0;

/// A batch of solids, each as the signed distances of the voxels near its surface.
///
/// It also keeps the side of every other voxel, at 64 bytes for each leaf, and the faces that it was made from, at
/// about 165 bytes for each. If you change its distances, it becomes [a band of your own](BandView::new).
#[derive(Debug)]
#[non_exhaustive]
pub struct Band<O: ScratchBuffer = DeviceBuffer> {
    /// One grid for each member.
    pub grids: GridBatch<O>,
    /// For each row, in the world's units. They are negative inside.
    pub distances: Buffer<f32, O>,
    /// How far the band reaches to either side, in voxels.
    pub half_width: f64,
    interior: Interior,
}

/// What an operator knows of the solid that it has made, beyond its distances.
pub struct Interior {
    /// That of the grids.
    id: u64,
    sides: Sides,
    origins: Vec<Origin>,
}

impl fmt::Debug for Interior {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Interior(of {} meshes)", self.origins.len())
    }
}

/// A [`Band`] of any buffer type, or one of your own. Operators take `&band` for it.
///
/// A band must reach at least 1 voxel to either side, and 1.75 for a closed mesh.
#[derive(Clone, Copy, Debug)]
pub struct BandView<'a> {
    pub(crate) grids: &'a Grids,
    pub(crate) distances: View<'a, f32>,
    pub(crate) half_width: f64,
    interior: Option<&'a Interior>,
}

impl<'a, O: ScratchBuffer> From<&'a Band<O>> for BandView<'a> {
    fn from(band: &'a Band<O>) -> Self {
        let view = Self::new(&band.grids, &band.distances, band.half_width);
        let is_unchanged = band.distances.mark() == Some(band.interior.id);
        if is_unchanged { view.with_interior(&band.interior) } else { view }
    }
}

impl<O: ScratchBuffer> Band<O> {
    /// As [`BandView::save`].
    pub fn save(&self, path: impl AsRef<Path>, name: &str) -> Result<()> {
        BandView::from(self).save(path, name)
    }

    /// For an owner that keeps the distances in another form.
    #[doc(hidden)]
    pub fn into_parts(self) -> (GridBatch<O>, Buffer<f32, O>, Interior) {
        (self.grids, self.distances, self.interior)
    }
}

/// A band with nothing but its voxels and values.
pub(crate) struct Bare {
    pub(crate) grids: GridBatch<AnyBuffer>,
    pub(crate) distances: AnyArray<f32>,
}

impl Bare {
    pub(crate) fn field<'a>(&'a self, stream: &'a Stream) -> Result<Field<'a>> {
        Field::new("band", &self.grids, self.distances.view(), stream)
    }

    pub(crate) fn sides(&self, cx: &AnyContext) -> Result<Sides> {
        Sides::of(cx, &self.field(cx.stream())?)
    }

    pub(crate) fn finish<O: ScratchBuffer>(
        self,
        sides: Sides,
        origins: Vec<Origin>,
        half_width: f64,
    ) -> Result<Band<O>> {
        let (id, mut distances) = (self.grids.id(), self.distances.downcast()?);
        distances.set_mark(Some(id));
        let interior = Interior { id, sides, origins };
        Ok(Band { grids: GridBatch::from_erased(self.grids), distances, half_width, interior })
    }
}

/// A band that is checked and fenced, with its sides.
pub(crate) struct Sided<'a> {
    pub(crate) field: Field<'a>,
    sides: Found<'a>,
}

enum Found<'a> {
    Kept { sides: &'a Sides, _fence: Fenced<'a, Mask> },
    Fresh(Sides),
}

impl Sided<'_> {
    pub(crate) fn sides(&self) -> &Sides {
        match &self.sides {
            Found::Kept { sides, .. } => sides,
            Found::Fresh(sides) => sides,
        }
    }
}

impl<'a> BandView<'a> {
    /// One of your own, with the fields of a [`Band`]. A voxel that is not active is on the side of the active
    /// ones nearest to it, which each operator finds anew.
    ///
    /// A distance that is not finite is an error that names its row. Finding that costs an operator one more wait
    /// for each such band, unless value checks are off.
    pub fn new(grids: &'a Grids, distances: impl Into<View<'a, f32>>, half_width: f64) -> Self {
        Self { grids, distances: distances.into(), half_width, interior: None }
    }

    /// The distances must be those that it was made with. It is ignored if the grids are not.
    #[doc(hidden)]
    pub fn with_interior(self, interior: &'a Interior) -> Self {
        Self { interior: Some(interior).filter(|it| it.id == self.grids.id()), ..self }
    }

    pub(crate) fn origins(&self) -> &'a [Origin] {
        self.interior.map_or(&[], |interior| &interior.origins)
    }

    /// Fails unless it is at least `least` voxels wide to either side, and its distances are finite.
    pub(crate) fn field<'s>(
        &self,
        cx: &'s AnyContext,
        argument: &'static str,
        least: f64,
    ) -> Result<Field<'s>>
    where
        'a: 's,
    {
        check_len(argument, self.distances.len(), &[self.grids.voxel_count()])?;
        if !(self.half_width.is_finite() && self.half_width >= least) {
            let reason = format!(
                "its half-width is {} voxels, and must be {least} or more",
                self.half_width
            );
            return Err(Error::invalid(argument, reason));
        }
        if self.interior.is_none() {
            finite::check(cx, argument, self.distances, 1)?;
        }
        Field::new(argument, self.grids, self.distances, cx.stream())
    }

    /// As [`Self::field`]. Sides that are not kept are found, in scratch.
    pub(crate) fn sided<'s>(
        &self,
        cx: &'s AnyContext,
        argument: &'static str,
        least: f64,
    ) -> Result<Sided<'s>>
    where
        'a: 's,
    {
        let field = self.field(cx, argument, least)?;
        let sides = match self.interior {
            Some(Interior { sides, .. }) => {
                Found::Kept { sides, _fence: sides.fence(cx.stream())? }
            }
            None => Found::Fresh(Sides::of(&cx.with_output_in_scratch(), &field)?),
        };
        Ok(Sided { field, sides })
    }

    /// For each member, the half-width in the world's units.
    pub(crate) fn reaches(&self) -> Vec<f32> {
        voxel_sizes(self.grids).into_iter().map(|size| (self.half_width * size) as f32).collect()
    }

    /// Writes NanoVDB level sets called `name`, as [`Grids::save_values`] writes float grids.
    ///
    /// Each voxel and tile that is not active has the half-width, in the world's units and negative inside,
    /// so other programs see a solid.
    pub fn save(&self, path: impl AsRef<Path>, name: &str) -> Result<()> {
        let host = &Context::new(Stream::host()).erase();
        let (grids, distances) = (self.grids.copy_to(host)?, self.distances.to_vec()?);
        let field = BandView::new(&grids, &distances, self.half_width).field(
            host,
            "band",
            LEAST_FOR_SIDES,
        )?;
        let sides = match self.interior {
            Some(interior) => interior.sides.copy_to(host)?,
            None => Sides::of(host, &field)?,
        };
        drop(field);
        grids.save_floats(
            path.as_ref(),
            &[(name.to_owned(), distances)],
            &self.reaches(),
            Some(sides.bits()),
        )
    }
}
