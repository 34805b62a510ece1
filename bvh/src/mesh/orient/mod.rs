//! Winding a mesh's triangles so that they bound a solid.
//!
//! 1. **Join.** Vertices at one position become one, and faces on the same three count once.
//! 2. **Vote.** A *patch* is a set of faces that are connected through edges with just two. It is wound as most
//!    of its area is.
//! 3. **Balance.** At a *junction* more than two faces meet. A flat patch there is turned if its edges then cancel
//!    better with those of the others, and if its faces have copies it may also count twice or not at all: as
//!    the lid that two solids share, or the wall between them.
//! 4. **Review,** with the tree's winding numbers. A patch that is inside out is turned unless it is a cavity, and
//!    one that only divides a solid, or lies loose within one, is left out. Step 3 is then done again.
//! 5. **Fill.** A junction that still does not cancel is a *tangle*. In a member that has one, the walls between
//!    closed cells are left out, and those around them face outward.
//!
//! What does not cancel in the end is the *rim*. Nothing here waits for the host.

mod cells;
mod cpu;
mod cuda;
mod kept;
mod review;
mod rim;

use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::{AnyContext, Ragged, Result};
use cuscratch_kernel::device_struct;
use cuscratch_kernel::internal::ItemSlot;
pub(super) use kept::Oriented;
pub use rim::{DeviceRim, Rim};

use super::build::Use;
use super::tree::MeshTree;
use crate::{AnyArray, blank};

/// A two-sided face votes as its first copy runs, with this share of its area.
const TWO_SIDED_VOTE: f64 = 1e-3;
/// A vote within this share of the area is a tie, which the patch's first face decides.
const TIED_VOTE: f64 = 1e-9;
/// A patch is flat if its volume is within this share of its area to the power of 1.5.
const FLAT_VOLUME: f64 = 1e-5;
/// Neighbours must not change together, so each round of balancing lets half of the patches do so.
const MOST_ROUNDS: usize = 16;
/// About so many of a patch's faces are reviewed, each near its three corners.
const REVIEWED_FACES: u32 = 1024;
/// Whether a face is buried is asked so much nearer to its corner, since any of it that sticks out counts.
const TIP: f32 = 0.02;
/// A unit vector whose parts have no simple ratio, so that a ray along it meets no edge of a lattice.
const RAY: [f32; 3] = [0.313_709, 0.539_117, 0.781_626];
/// A junction of up to so many faces is a *fan*. Any other leaves the cells around it open.
const MOST_IN_FAN: u32 = 256;
/// The steps in which its faces' angles are told apart. Finer ones would be the rounding of their corners.
const QUARTER_TURN: u32 = 1 << 16;

/// Of [`Patch::flags`] and [`Summary::flags`]: some edge has no other face.
const HAS_FREE_EDGE: u32 = 1;
const HAS_JUNCTION: u32 = 2;
/// Some face has no copy that runs the other way.
const HAS_ONE_SIDED: u32 = 4;
/// Some face has no copy at all.
const HAS_SINGLE: u32 = 8;
/// Without it, the edges would cancel better.
const IS_SURPLUS: u32 = 16;
/// Its volume is negative.
const IS_INSIDE_OUT: u32 = 32;
/// It is open, and some corner lies at the boundary of the closed patches or beyond.
const REACHES_OUT: u32 = 64;
/// Only of a summary: some patch has no border.
const HAS_CLOSED: u32 = 128;
/// Of the patch at a cell's root: that cell has a tangle. The next bit says so of the cell behind the patch.
const FACES_TANGLE: u32 = 256;

device_struct! {
    #[derive(Clone, Copy, Pod, Zeroable)]
    #[repr(align(16))]
    struct Face {
        /// The rows of its vertices, once they are joined.
        rows: [u32; 3],
        /// Its slot among the copies.
        copies: u32,
        /// The slot of the edge from each corner to the next.
        edges: [u32; 3],
        /// How often the sums of its edges count it, from -2 to 2. It is negative if it is reversed.
        way: i32,
    }

    /// It lies in the row of its first face, and all that is signed counts as that face runs.
    #[derive(Clone, Copy, Pod, Zeroable)]
    #[repr(align(16))]
    struct Patch {
        area: f64,
        vote: f64,
        /// Seen from that face's first corner.
        volume: f64,
        faces: u32,
        flags: u32,
        /// As a face's.
        way: i32,
        /// Its faces' edges that have no other face, or several.
        border: i32,
        /// The sum along those of how often all faces run its way, less how often they run back.
        excess: i32,
        /// The points that were reviewed.
        probes: u32,
        /// Those with a negative winding number in front of them.
        inverted: u32,
        /// Those with a solid on both sides.
        walled: u32,
        /// Those within the patches that have no border.
        buried: u32,
        /// Those with a winding number near 0 on one side.
        bounding: u32,
    }

    /// Of a member.
    #[derive(Clone, Copy, Pod, Zeroable)]
    struct Summary {
        /// Those of any of its patches.
        flags: u32,
        patches: u32,
        rim_edges: u32,
        /// The edges of its faces that lie at tangles.
        tangles: u32,
    }
}

/// The scratch of one call.
struct Workspace {
    faces: AnyArray<Face>,
    patches: AnyArray<Patch>,
    /// A forest with two nodes for each face: as it is given, and reversed.
    links: AnyArray<u32>,
    /// Faces on the same vertices. Bit 0 is set if one runs as their rows ascend, and bit 1 if one does not.
    /// The sum is the last one's row.
    copies: AnyArray<ItemSlot>,
    /// The items are `3 * face + corner`. The bits are all of those XORed, which gives one of two the other.
    /// The sum is how often faces run towards the higher row, less how often they run back.
    edges: AnyArray<ItemSlot>,
    /// Vertices at one position.
    places: AnyArray<ItemSlot>,
    /// Each vertex's slot among those.
    places_of_vertices: AnyArray<u32>,
    /// For each face, [`Facet::rims`](super::tree::Facet).
    rims: AnyArray<u8>,
    /// For each item of a fan, the next. In step 5 the edge's bits give the first.
    fans: AnyArray<u32>,
    /// A second forest, which joins the roots of the first into cells, and each one's volume.
    cells: AnyArray<u32>,
    volumes: AnyArray<f64>,
}

impl Workspace {
    fn new(cx: &AnyContext, tree: &MeshTree) -> Result<Self> {
        let (scratch, faces) = (cx.scratch(), tree.corners.len());
        Ok(Self {
            faces: blank(scratch, faces)?,
            patches: blank(scratch, faces)?,
            links: blank(scratch, 2 * faces)?,
            copies: blank(scratch, 2 * faces + 1)?,
            edges: blank(scratch, 4 * faces + 1)?,
            places: blank(scratch, 2 * tree.vertices.len() + 1)?,
            places_of_vertices: blank(scratch, tree.vertices.len())?,
            rims: blank(scratch, faces)?,
            fans: blank(scratch, 3 * faces)?,
            cells: blank(scratch, 2 * faces)?,
            volumes: blank(scratch, 2 * faces)?,
        })
    }
}

impl MeshTree {
    /// A tree over the oriented mesh, in memory from the context's output, and its rim, in scratch.
    ///
    /// A face that is left out shrinks to its first corner.
    pub fn build_oriented(
        cx: &AnyContext,
        vertices: Ragged<'_, [f32; 3]>,
        faces: Ragged<'_, [u32; 3]>,
    ) -> Result<(Self, Rim)> {
        Self::build_with(cx, (vertices, faces), Use::Passing, |tree| tree.orient(cx))
    }

    /// Rewrites the corners, and fits the tree to them.
    fn orient(&mut self, cx: &AnyContext) -> Result<Rim> {
        let (mut work, mut rim) = (Workspace::new(cx, self)?, Rim::new(cx, &self.face_offsets)?);
        match cx.stream().queue() {
            None => cpu::orient(self, &mut work, &mut rim),
            Some(_) => cuda::orient(cx, self, &mut work, &rim)?,
        }
        Ok(rim)
    }
}
