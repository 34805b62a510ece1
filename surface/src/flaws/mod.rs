//! Finding the voxels at which a band's distances and its signs disagree.
//!
//! - At a *hole*, the sign changes to a neighbour though no face is near enough.
//! - At a *buried* face, one is near though the sign does not change. Sharp edges and thin walls look the same, so
//!   the winding numbers on the face's two sides decide.
//! - A *speck* lies on a face, and differs from all six neighbours. If the face is buried, it has fallen into
//!   the rounding between two solids that touch.

mod cpu;
mod cuda;

pub(crate) use cuda::program;
use cuscratch_alloc::{AnyBuffer, AnyContext, Result};
use cuscratch_topology::internal::tree::Mask;
use cuscratch_topology::{self as topology, GridBatch};

use crate::faces::Faces;
use crate::field::{Field, voxel_sizes};
use crate::sides::Sides;
use crate::{AnyArray, blank};

/// In voxels: a face between two neighbours is nearer than this to both.
const BESIDE: f32 = 1.01;
/// Any piece of surface has a voxel this near.
const NEAR: f32 = 0.5;
const ON_FACE: f32 = 2e-3;
/// How far from a face its two sides are probed.
const PROBE: f32 = 2e-3;
/// How far from the nearest point of a face, towards its middle.
const INWARD: f32 = 0.5;

/// What to look at. All is on the context's stream.
pub(crate) struct Search<'a> {
    /// Only the magnitudes count.
    pub(crate) distances: &'a Field<'a>,
    pub(crate) sides: &'a Sides,
    /// Without them, it finds no buried faces.
    pub(crate) faces: Option<&'a Faces>,
    /// Values that are negated at specks.
    pub(crate) mended: Option<&'a mut AnyArray<f32>>,
}

impl Search<'_> {
    /// The flawed voxels in scratch, if there are any. It waits for the host once, and again if there are.
    pub(crate) fn run(self, cx: &AnyContext) -> Result<Option<GridBatch<AnyBuffer>>> {
        let grids = self.distances.grids;
        let sizes = Vec::from_iter(voxel_sizes(grids).into_iter().map(|size| size as f32));
        let mut flaws = blank::<Mask>(cx.scratch(), grids.leaf_count())?;
        let has_flaws = match cx.stream().queue() {
            None => cpu::find(self, &sizes, flaws.host_mut()),
            Some(_) => cuda::find(cx, self, &sizes, &mut flaws)?,
        };
        let prune =
            || topology::prune_leaves(&cx.with_output_in_scratch(), grids, flaws.view().cast()?);
        has_flaws.then(prune).transpose()
    }
}
