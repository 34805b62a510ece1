//! Signed bands.

use std::path::Path;

use cuscratch_alloc::Result;
use cuscratch_surface::internal::Interior;
use cuscratch_surface::{self as surface, BandView, ScanOptions};
use cuscratch_topology::{MeshOptions, Transform};
use tch::{Kind, Tensor};

use crate::call::{Call, Convert, flat, refuse_gradient};
use crate::shim::Stamp;
use crate::{Batch, Grid, Ops, TorchBuffer};

/// A [`surface::Band`] whose distances are a tensor.
#[derive(Debug)]
#[non_exhaustive]
pub struct Band {
    /// One grid for each member.
    pub grids: Grid,
    /// `(V,)` f32.
    pub distances: Tensor,
    /// In voxels.
    pub half_width: f64,
    made: Option<Made>,
}

/// What an operator knew of its result. It holds for as long as the distances are as they were.
#[derive(Debug)]
struct Made {
    interior: Interior,
    stamp: Stamp,
    /// It keeps their address from being used again.
    _distances: Tensor,
}

impl Band {
    /// One of your own, such as a network's output. See [`BandView`] for how wide it must be.
    pub fn new(grids: &Grid, distances: &Tensor, half_width: f64) -> Self {
        Self { grids: grids.clone(), distances: distances.shallow_clone(), half_width, made: None }
    }

    /// As [`BandView::save`].
    pub fn save(&self, path: impl AsRef<Path>, name: &str) -> Result<()> {
        let _untracked = tch::no_grad_guard();
        self.with_view(&Ops::new().on(self.grids.device())?, "band", |band| band.save(path, name))
    }

    fn adopt(band: surface::Band<TorchBuffer>) -> Result<Self> {
        let half_width = band.half_width;
        let (grids, distances, interior) = band.into_parts();
        let distances = flat(distances)?;
        let made = Made {
            interior,
            stamp: Stamp::of("band", &distances)?,
            _distances: distances.shallow_clone(),
        };
        Ok(Self { grids: grids.into(), distances, half_width, made: Some(made) })
    }

    /// For an operator that passes no gradient.
    pub(super) fn with_view<T>(
        &self,
        call: &Call,
        argument: &'static str,
        work: impl FnOnce(BandView<'_>) -> Result<T>,
    ) -> Result<T> {
        refuse_gradient(
            argument,
            &self.distances,
            "no gradient passes an operator on bands; detach its distances",
        )?;
        self.with_values(call, argument, work)
    }

    pub(super) fn with_values<T>(
        &self,
        call: &Call,
        argument: &'static str,
        work: impl FnOnce(BandView<'_>) -> Result<T>,
    ) -> Result<T> {
        let distances = call.field(argument, &self.grids, &self.distances)?;
        let view = BandView::new(&self.grids, distances.view()?, self.half_width);
        let stamp = Stamp::of(argument, &self.distances)?;
        let made = self
            .made
            .as_ref()
            .filter(|made| made.stamp == stamp && !self.distances.requires_grad());
        work(made.map_or(view, |made| view.with_interior(&made.interior)))
    }
}

/// Signed bands. No gradient passes through these, so distances that require one are an error.
impl Ops {
    /// As [`surface::signed_band`], from the arguments of [`Self::from_mesh`].
    pub fn signed_band<'a>(
        &self,
        vertices: impl Into<Batch<'a>>,
        triangles: impl Into<Batch<'a>>,
        transforms: impl AsRef<[Transform]>,
        options: MeshOptions,
    ) -> Result<Band> {
        self.with_mesh(vertices.into(), triangles.into(), |call, mesh| {
            Band::adopt(surface::signed_band(&call.cx, mesh, transforms, options)?)
        })
    }

    /// As [`surface::band_from_points`]. The points are f32 or f64, and the normals have their shape.
    pub fn band_from_points<'a>(
        &self,
        points: impl Into<Batch<'a>>,
        normals: &Tensor,
        options: ScanOptions,
    ) -> Result<Band> {
        let points = points.into();
        let call = self.beside("points", points.tensor)?;
        for (argument, given) in [("points", points.tensor), ("normals", normals)] {
            refuse_gradient(
                argument,
                given,
                "no gradient passes from a band to them; detach them",
            )?;
        }
        call.kind_of("normals", normals, &[Kind::Float, Kind::Double, Kind::Half, Kind::BFloat16])?;
        let (points, normals) = (
            call.positions("points", points)?,
            call.floats("normals", &normals.converted(Kind::Float)?)?,
        );
        normals.check_shape(&points.input.shape)?;
        Band::adopt(
            with_points!(points, all => surface::band_from_points(&call.cx, all, normals.view()?, options))?,
        )
    }

    /// As [`surface::union`].
    pub fn union(&self, a: &Band, b: &Band) -> Result<Band> {
        self.boolean(a, b, |call, a, b| surface::union(&call.cx, a, b))
    }

    /// As [`surface::intersection`].
    pub fn intersection(&self, a: &Band, b: &Band) -> Result<Band> {
        self.boolean(a, b, |call, a, b| surface::intersection(&call.cx, a, b))
    }

    /// As [`surface::difference`].
    pub fn difference(&self, a: &Band, b: &Band) -> Result<Band> {
        self.boolean(a, b, |call, a, b| surface::difference(&call.cx, a, b))
    }

    /// As [`surface::offset`].
    pub fn offset(&self, band: &Band, distance: f64) -> Result<Band> {
        let call = self.on(band.grids.device())?;
        Band::adopt(
            band.with_view(&call, "band", |band| surface::offset(&call.cx, band, distance))?,
        )
    }

    /// As [`surface::redistance`].
    pub fn redistance(&self, band: &Band, half_width: f64) -> Result<Band> {
        let call = self.on(band.grids.device())?;
        Band::adopt(
            band.with_view(&call, "band", |band| surface::redistance(&call.cx, band, half_width))?,
        )
    }

    fn boolean(
        &self,
        a: &Band,
        b: &Band,
        work: impl FnOnce(&Call, BandView<'_>, BandView<'_>) -> Result<surface::Band<TorchBuffer>>,
    ) -> Result<Band> {
        let call = &self.on(a.grids.device())?;
        Band::adopt(a.with_view(call, "a", |a| b.with_view(call, "b", |b| work(call, a, b)))?)
    }
}
