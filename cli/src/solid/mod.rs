//! Solids that meshes bound, for the commands that make and describe them.

mod measures;
mod size;
mod walls;
pub(crate) mod work;

use cuscratch::prelude::*;
use cuscratch::surface::Band;
use cuscratch::{AnyBuffer, Result};
use glam::DVec3;
pub(crate) use measures::{Joined, Measures};
pub(crate) use size::{SizeFlags, Sizing};

use crate::runner::CliContext;

/// A mesh on the host.
#[derive(Clone, Copy)]
pub(crate) struct Triangles<'a> {
    pub(crate) positions: &'a [[f64; 3]],
    pub(crate) triangles: &'a [[u32; 3]],
}

impl<'a> Triangles<'a> {
    pub(crate) fn corners(self) -> impl Iterator<Item = [DVec3; 3]> + Clone + 'a {
        self.triangles.iter().map(move |rows| rows.map(|row| self.positions[row as usize].into()))
    }
}

/// The lowest and the highest corner of a box around some points.
pub(crate) fn bounds_of(points: impl IntoIterator<Item = DVec3>) -> [DVec3; 2] {
    points.into_iter().fold([DVec3::MAX, DVec3::MIN], |[low, high], at| [low.min(at), high.max(at)])
}

/// What a mesh does to the solid of those before it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    Plus,
    Minus,
    Within,
}

/// A boolean of meshes, of which the first is a `Plus`, and how far it is then grown.
pub(crate) struct Solid<'a> {
    pub(crate) meshes: Vec<(Role, Triangles<'a>)>,
    pub(crate) offset: Option<f64>,
}

/// A [`Solid`] on a device.
pub(crate) struct Stored {
    meshes: Vec<(Role, StoredMesh)>,
    offset: Option<f64>,
}

type StoredMesh = (Buffer<[f64; 3], AnyBuffer>, Buffer<[u32; 3], AnyBuffer>);

impl Solid<'_> {
    /// Of the meshes that add to it.
    pub(crate) fn bounds(&self) -> [DVec3; 2] {
        let adding = self.meshes.iter().filter(|(role, _)| *role == Role::Plus);
        bounds_of(adding.flat_map(|(_, mesh)| mesh.corners().flatten()))
    }

    /// How much thinner its offset makes each wall.
    fn thinning(&self) -> f64 {
        (-2.0 * self.offset.unwrap_or(0.0)).max(0.0)
    }

    pub(crate) fn pairs(&self, voxel_size: f64, band: f64) -> f64 {
        self.meshes.iter().map(|&(_, mesh)| work::pairs(mesh, voxel_size, band)).sum()
    }

    pub(crate) fn upload(&self, cx: &CliContext) -> Result<Stored> {
        let upload = |&(role, mesh): &(Role, Triangles<'_>)| {
            Ok((role, (cx.upload(mesh.positions)?, cx.upload(mesh.triangles)?)))
        };
        Ok(Stored {
            meshes: self.meshes.iter().map(upload).collect::<Result<_>>()?,
            offset: self.offset,
        })
    }
}

impl Stored {
    pub(crate) fn band(&self, cx: &CliContext, transform: Transform) -> Result<Band<AnyBuffer>> {
        let band_of = |(_, (positions, triangles)): &_| {
            surface::signed_band(
                cx,
                &Mesh::new::<[f64; 3]>(positions, triangles)?,
                transform,
                MeshOptions::default(),
            )
        };
        let band =
            self.meshes[1..].iter().try_fold(
                band_of(&self.meshes[0])?,
                |band, mesh| match mesh.0 {
                    Role::Plus => surface::union(cx, &band, &band_of(mesh)?),
                    Role::Minus => surface::difference(cx, &band, &band_of(mesh)?),
                    Role::Within => surface::intersection(cx, &band, &band_of(mesh)?),
                },
            )?;
        match self.offset {
            Some(distance) => surface::offset(cx, &band, distance),
            None => Ok(band),
        }
    }
}
