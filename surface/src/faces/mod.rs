//! A tree over triangles that counts in voxels, from the middle of each member's box, where f32 is finest.

mod cuda;

pub(crate) use cuda::{DeviceFaces, programs, source};
use cuscratch_alloc::{AnyContext, Error, Result};
use cuscratch_bvh::internal::{Facet, MeshTree, Rim, Walker};
use cuscratch_topology::{Grids, Mesh, Transform};
use glam::{DVec3, IVec3, Vec3};
use rayon::prelude::*;

use crate::field::{Placement, load_position};
use crate::{Coord, blank};

/// A voxel takes the sign of the point that is this far from it, in voxels, so that none lies on a face. It is
/// shorter than 0.001, and lies in no plane with small whole numbers for a normal.
pub(crate) const NUDGE: [f64; 3] = [2.7183e-4, 4.4429e-4, 8.3776e-4];
/// Beyond this many voxels, f32 moves a vertex by a notable part of one.
const WIDEST: u64 = 1 << 20;

pub(crate) struct Faces {
    pub(crate) tree: MeshTree,
    /// The voxel at each member's origin.
    pub(crate) middles: Vec<Coord>,
}

impl Faces {
    /// Fails if a member is too wide for f32.
    pub(crate) fn middles_of(grids: &Grids) -> Result<Vec<Coord>> {
        let middles = grids.members().enumerate().map(|(member, info)| {
            let Some(bounds) = info.bounds else { return Ok([0; 3]) };
            if bounds.extent().into_iter().any(|side| side > WIDEST) {
                let reason = format!(
                    "member {member} spans more than {WIDEST} voxels; take larger ones, or give parts \
                     that lie far apart a member each"
                );
                return Err(Error::invalid("transforms", reason));
            }
            Ok([0, 1, 2].map(|i| (bounds.min[i] >> 1) + (bounds.max[i] >> 1)))
        });
        middles.collect()
    }

    /// What puts the voxels where a tree with these middles counts them.
    pub(crate) fn frames(middles: &[Coord]) -> Result<Vec<Transform>> {
        middles.iter().map(|middle| Transform::new(1.0, middle.map(|c| -f64::from(c)))).collect()
    }

    /// The oriented mesh of a band, in the context's output. It is moved back by [`NUDGE`], which is the same as
    /// moving the voxels. Rounding goes the same way, so it keeps a face off them however far out that lies.
    pub(crate) fn of_mesh(cx: &AnyContext, mesh: &Mesh<'_>, grids: &Grids) -> Result<(Self, Rim)> {
        let ((given, dtype, offsets), middles) = (mesh.vertices(), Self::middles_of(grids)?);
        let given = given.fence("vertices", cx.stream())?;
        let mut local = blank::<[f32; 3]>(cx.scratch(), offsets.total())?;
        let origins =
            middles.iter().map(|&middle| IVec3::from(middle).as_dvec3() + DVec3::from(NUDGE));
        let frames = grids.transforms().iter().zip(origins).map(|(transform, origin)| {
            cuda::Frame { placement: Placement::of(transform), origin: origin.into() }
        });
        let frames = Vec::from_iter(frames);
        match local.as_host_slice_mut() {
            None => cuda::localize(cx, &frames, &given, dtype, offsets, &mut local)?,
            Some(local) => frames.iter().zip(offsets.ranges()).for_each(|(frame, rows)| {
                local[rows.clone()].par_iter_mut().zip(rows).for_each(|(vertex, row)| {
                    let step = load_position(given.host(), dtype, row) - frame.placement.origin();
                    let exact = frame.placement.inverse() * step - DVec3::from(frame.origin);
                    *vertex = exact.to_array().map(rounded_down);
                });
            }),
        }
        let unchecked = &cx.with_value_checks(false);
        let (tree, rim) =
            MeshTree::build_oriented(unchecked, (&local, offsets).into(), mesh.triangles())?;
        Ok((Self { tree, middles }, rim))
    }

    /// On the host.
    pub(crate) fn walker(&self, member: usize) -> Walker<'_> {
        Walker::new(&self.tree, member)
    }

    /// Where a place among the voxels is, as the tree counts.
    pub(crate) fn local(&self, member: usize, index: impl Into<DVec3>) -> Vec3 {
        (index.into() - IVec3::from(self.middles[member]).as_dvec3()).as_vec3()
    }
}

/// Zero for a face with no area.
pub(crate) fn normal_of(facet: &Facet) -> Vec3 {
    let [a, b, c] = facet.corners().map(DVec3::from);
    (b - a).cross(c - a).normalize_or_zero().as_vec3()
}

fn rounded_down(exact: f64) -> f32 {
    let nearest = exact as f32;
    if f64::from(nearest) > exact { nearest.next_down() } else { nearest }
}
