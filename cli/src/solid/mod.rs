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
    fn corners(self) -> impl Iterator<Item = [DVec3; 3]> + Clone + 'a {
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

/// A boolean of meshes. The first is a `Plus`.
pub(crate) struct Solid<'a> {
    pub(crate) meshes: Vec<(Role, Triangles<'a>)>,
}

/// A [`Solid`] on a device.
pub(crate) struct Stored(Vec<(Role, Buffer<[f64; 3], AnyBuffer>, Buffer<[u32; 3], AnyBuffer>)>);

impl Solid<'_> {
    /// Of the meshes that add to it.
    pub(crate) fn bounds(&self) -> [DVec3; 2] {
        let adding = self.meshes.iter().filter(|(role, _)| *role == Role::Plus);
        bounds_of(adding.flat_map(|(_, mesh)| mesh.corners().flatten()))
    }

    pub(crate) fn pairs(&self, voxel_size: f64, band: f64) -> f64 {
        self.meshes.iter().map(|&(_, mesh)| work::pairs(mesh, voxel_size, band)).sum()
    }

    pub(crate) fn upload(&self, cx: &CliContext) -> Result<Stored> {
        let upload = |&(role, mesh): &(Role, Triangles<'_>)| {
            Ok((role, cx.upload(mesh.positions)?, cx.upload(mesh.triangles)?))
        };
        self.meshes.iter().map(upload).collect::<Result<_>>().map(Stored)
    }
}

impl Stored {
    pub(crate) fn band(&self, cx: &CliContext, transform: Transform) -> Result<Band<AnyBuffer>> {
        let band_of = |(_, positions, triangles): &_| {
            surface::signed_band(
                cx,
                &Mesh::new::<[f64; 3]>(positions, triangles)?,
                transform,
                MeshOptions::default(),
            )
        };
        self.0[1..].iter().try_fold(band_of(&self.0[0])?, |band, mesh| match mesh.0 {
            Role::Plus => surface::union(cx, &band, &band_of(mesh)?),
            Role::Minus => surface::difference(cx, &band, &band_of(mesh)?),
            Role::Within => surface::intersection(cx, &band, &band_of(mesh)?),
        })
    }
}
