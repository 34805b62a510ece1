//! The signs of a mesh's band.
//!
//! The winding number is found once for each leaf, at its *seed*. On the way from there to a voxel,
//! it jumps by one at each face that is crossed. Between faces it is constant for a closed mesh. For
//! an open one it drifts, at a rate that the length and the distance of the mesh's rim bound. A leaf
//! where that drift may decide a sign is interpolated from 27 exact numbers if it has no faces and lies well off
//! the rim, as most of those that span a hole do. Any other goes voxel by voxel, and a voxel that is still in
//! doubt gets its exact number from the rim.

mod cpu;
mod cuda;

pub(crate) use cuda::program;
use cuscratch_alloc::{AnyContext, Result};
use cuscratch_bvh::internal::Rim;
use cuscratch_topology::Grids;

use crate::AnyArray;
use crate::faces::Faces;

/// From a leaf's first voxel. It is near the middle, and on no line or plane that meshes favour.
const SEED: [f32; 3] = [3.6373, 3.2887, 3.5731];
/// No voxel is farther from its seed.
const SEED_REACH: f32 = 6.4;
/// From a leaf's middle to just past its outer voxels.
const LEAF_REACH: f32 = 3.51;
/// The most that a winding number from the tree is off.
const ERROR: f32 = 0.05;
/// A leaf that drifts less is smooth enough to interpolate, and all its numbers are within a half of its seed's.
const SMOOTH_DRIFT: f32 = 0.4;
/// A voxel is inside where the winding number's magnitude is above this. It is a little over a half, which is the
/// value right beside a loose sheet.
pub(crate) const THRESHOLD: f32 = 0.5001;
/// Right beside a sheet that lies within a solid, the number is a half too, and one and a half on its other side. So a
/// voxel that is this little below the threshold takes the mean of the numbers at [`ACROSS`] either way, if that is
/// nearer to 1.
const TIE: f32 = 2e-3;
const ACROSS: [f32; 3] = [0.031, 0.047, 0.059];
/// A leaf with more faces is faster voxel by voxel.
const MOST_FACES: usize = 256;

/// What becomes of the voxels' values.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Signing {
    /// They are distances, and those inside are negated.
    Negate,
    /// Each NaN becomes [`THRESHOLD`] less the winding number's magnitude, which passes 0 smoothly across a hole.
    FillIn,
}

/// An oriented mesh, which says what is inside. It is on the context's stream.
#[derive(Clone, Copy)]
pub(crate) struct Winding<'a> {
    pub(crate) faces: &'a Faces,
    pub(crate) rim: &'a Rim,
}

impl Winding<'_> {
    /// The grids and the values must be on the context's stream. It does not wait.
    pub(crate) fn sign(
        self,
        cx: &AnyContext,
        grids: &Grids,
        how: Signing,
        values: &mut AnyArray<f32>,
    ) -> Result<()> {
        match cx.stream().queue() {
            None => cpu::sign(self, grids, how, values.host_mut()),
            Some(_) => cuda::sign(cx, self, grids, how, values)?,
        }
        Ok(())
    }
}
