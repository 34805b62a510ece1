//! The signs of a mesh's band.
//!
//! The winding number is found once for each leaf, at its *seed*. On the way from there to a voxel,
//! it jumps by one at each face that is crossed. Between faces it is constant for a closed mesh. For
//! an open one it drifts, at a rate that the length and the distance of the mesh's rim bound. A leaf
//! where that drift may decide a sign goes voxel by voxel.

mod cpu;
mod cuda;

pub(crate) use cuda::programs;
use cuscratch_alloc::{AnyContext, Context, Result, ScratchBuffer};
use cuscratch_bvh::internal::MeshTree;
use cuscratch_topology::{self as topology, Grids, Mesh, MeshOptions, Transform};

use crate::{AnyArray, Band, blank};

/// From a leaf's first voxel. It is near the middle, and on no line or plane that meshes favour.
const SEED: [f32; 3] = [3.6373, 3.2887, 3.5731];
/// No voxel is farther from its seed.
const SEED_REACH: f32 = 6.4;
/// From a leaf's middle to just past its outer voxels.
const LEAF_REACH: f32 = 3.51;
/// A sign may be wrong where the winding number is this near a half, beside the number's own error.
const ALLOWED_DOUBT: f32 = 0.05;
/// A leaf with more faces is faster voxel by voxel.
const MOST_FACES: usize = 256;

/// [`from_mesh_with_distances`](topology::from_mesh_with_distances), with distances that are negative inside.
///
/// Inside is as for [`signed_distances`](cuscratch_bvh::signed_distances). On a closed mesh, a sign is right
/// wherever the voxel is more than 0.001 voxel, and 1e-6 of the mesh's size, from the surface. On others it is
/// right wherever the winding number's magnitude is more than 0.1 from a half.
///
/// It waits and fails as the unsigned band does. Its scratch also holds a [tree](cuscratch_bvh::build_mesh) over
/// the triangles, about 300 bytes for each in all. See the [crate]'s example.
pub fn signed_band<S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    mesh: &Mesh<'_>,
    transforms: impl AsRef<[Transform]>,
    options: MeshOptions,
) -> Result<Band<O>> {
    let any = &cx.erase();
    let mut band = topology::from_mesh_with_distances(cx, mesh, transforms, options, any.output())?;
    negate_inside(any, mesh, &band.grids, &mut band.distances)?;
    Ok(Band { grids: band.grids, distances: band.distances.downcast()?, half_width: options.band })
}

/// The tree counts in voxels from the middle of each member's box, where f32 is finest.
fn negate_inside(
    cx: &AnyContext,
    mesh: &Mesh<'_>,
    grids: &Grids,
    distances: &mut AnyArray<f32>,
) -> Result<()> {
    if distances.is_empty() {
        return Ok(());
    }
    let ((given, dtype, offsets), on_gpu) = (mesh.vertices(), cx.stream().queue().is_some());
    let (given, mut local) =
        (given.fence("vertices", cx.stream())?, blank(cx.scratch(), offsets.total())?);
    match on_gpu {
        false => cpu::localize(grids, given.host(), dtype, offsets, local.host_mut()),
        true => cuda::localize(cx, grids, &given, dtype, offsets, &mut local)?,
    }
    let tree = MeshTree::build(
        &cx.with_output_in_scratch().with_value_checks(false),
        (&local, offsets).into(),
        mesh.triangles(),
        true,
    )?;
    match on_gpu {
        false => cpu::negate_inside(&tree, grids, distances.host_mut()),
        true => cuda::negate_inside(cx, &tree, grids, distances)?,
    }
    Ok(())
}
