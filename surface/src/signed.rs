//! From a mesh to the band of the solid that it bounds.

use std::sync::Arc;

use cuscratch_alloc::internal::fill;
use cuscratch_alloc::{AnyBuffer, AnyContext, Context, Features, Result, ScratchBuffer};
use cuscratch_kernel::internal::load_together;
use cuscratch_topology::{self as topology, GridBatch, Mesh, MeshOptions, Transform};

use crate::band::Bare;
use crate::combine::overlay;
use crate::faces::Faces;
use crate::field::Field;
use crate::flaws::Search;
use crate::outline::{Outline, Shell, Signs};
use crate::sharp::{Origin, Sharpening};
use crate::sides::Sides;
use crate::sign::{Signing, Winding};
use crate::{AnyArray, Band, blank, faces, flaws, sides, sign};

/// In voxels. One on a face gets this distance, which keeps the vertices around it apart.
pub(crate) const LEAST_DISTANCE: f32 = 1.0 / 1024.0;
/// A band this wide has all corners of each cell that the surface crosses, unless that has a flaw. A narrower
/// one is made this wide first.
const LEAST_FOR_FLAWS: f64 = 2.5;

/// The signed distances of the voxels near the boundary of each member's solid. They are negative inside.
///
/// The triangles need not be clean. They are first oriented: equal positions are joined, repeated faces count once, each
/// patch is wound as most of its area is, and a part that is inside out is turned unless it is a cavity. Inside is
/// then where the [winding number](cuscratch_bvh::winding_numbers) `w` has `|w| > 0.5`, so parts that overlap or
/// touch give their union. The band follows that boundary across holes, and leaves buried faces out.
///
/// On a clean mesh it has the voxels and magnitudes of
/// [`from_mesh_with_distances`](topology::from_mesh_with_distances), but that none is below 0.001 voxel. Near a hole or a
/// buried face, distances are right to within a voxel. A voxel takes the sign of a point less than 0.001 voxel away,
/// in a fixed direction, so all bands with one transform agree on a face that passes through it. Where more than 4,096
/// edges are open, a sign may be wrong if `|w|` is within 0.05 of a half.
///
/// It fails as the unsigned band does, and if a member spans more than 2^20 voxels. It also fails if the faces bound no solid: if they
/// meet in threes or more, without cancelling or closing a cell, along over 64 of their edges and one for every 4 faces, or over 4,096 and
/// one for every 16. On a GPU it waits five times for a
/// clean mesh, and otherwise more often, the wider its holes are. Scratch is about 340 bytes for each triangle and
/// 130 for each leaf, and a second band if there is anything to mend. See the [crate]'s example.
pub fn signed_band<S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    mesh: &Mesh<'_>,
    transforms: impl AsRef<[Transform]>,
    options: MeshOptions,
) -> Result<Band<O>> {
    let (band, sides, origin) = run(&cx.erase(), mesh, transforms.as_ref(), options)?;
    band.finish(sides, vec![origin], options.band)
}

fn run(
    cx: &AnyContext,
    mesh: &Mesh<'_>,
    transforms: &[Transform],
    options: MeshOptions,
) -> Result<(Bare, Sides, Origin)> {
    let is_narrow = 0.0 < options.band && options.band < LEAST_FOR_FLAWS;
    let wide = if is_narrow { options.with_band(LEAST_FOR_FLAWS) } else { options };
    let unsigned = wide.with_least_distance(LEAST_DISTANCE);
    let unsigned = topology::from_mesh_with_distances(cx, mesh, transforms, unsigned, cx.output())?;
    let mut band = Bare { grids: unsigned.grids, distances: unsigned.distances };

    let programs =
        || [faces::programs(), vec![sign::program(), sides::program(), flaws::program()]].concat();
    if cx.stream().queue().is_some() {
        load_together(cx.stream(), &programs())?;
    }
    let (faces, rim) = Faces::of_mesh(cx, mesh, &band.grids)?;
    rim.check()?;
    let faces = Arc::new(faces);
    let (winding, origin) = (Winding { faces: &faces, rim: &rim }, Origin::new(faces.clone()));
    winding.sign(cx, &band.grids, Signing::Negate, &mut band.distances)?;

    let field = band.field(cx.stream())?;
    let sides = Sides::of_leaves(cx, &field)?;
    let flaws =
        Search { distances: &field, sides: &sides, faces: Some(&faces), mended: None }.run(cx)?;
    let mending = Mending { winding, origin: &origin, rough: &field, half_width: wide.band };
    let mended = match flaws {
        Some(flaws) => {
            let patch = mending.patch(&cx.with_output_in_scratch(), flaws)?;
            overlay(cx, &patch.field(cx.stream())?, &field, options.band)?
        }
        None if is_narrow => overlay(cx, &field, &field, options.band)?,
        None => {
            drop(field);
            let sides = sides.with_nodes(cx, &band.grids)?;
            return Ok((band, sides, origin));
        }
    };
    let sides = mended.sides(cx)?;
    Ok((mended, sides, origin))
}

/// Measures a band anew around its flaws, to the surface that the signs describe.
struct Mending<'a> {
    winding: Winding<'a>,
    origin: &'a Origin,
    /// The distances to all faces.
    rough: &'a Field<'a>,
    half_width: f64,
}

impl Mending<'_> {
    /// How far from a flaw a distance may be wrong. A buried face shows none within two voxels of the surface.
    fn reach(&self) -> i32 {
        self.half_width.ceil() as i32 + 2
    }

    /// The distances around the flaws. Those beyond the band are infinite.
    fn patch(&self, cx: &AnyContext, flaws: GridBatch<AnyBuffer>) -> Result<Bare> {
        let (depths, flaws) = self.follow_holes(cx, flaws)?;
        let grids = topology::box_dilate(cx, &flaws, -self.reach(), self.reach())?;

        let depths = depths.field(cx.stream())?;
        let sharpening =
            Sharpening { origins: std::slice::from_ref(self.origin), ..Sharpening::default() };
        let outline = Outline::of(cx, &depths, sharpening)?;
        let shells = vec![Shell::around_surface(self.half_width); grids.len()];
        let signs = Signs { field: &depths, sides: &Sides::of_leaves(cx, &depths)? };
        let distances = outline.measure(cx, &grids, 0, signs, &shells)?.values;
        Ok(Bare { grids, distances })
    }

    /// Finds winding numbers around the flaws, and then around the holes that those show, until none is new.
    /// Gives the numbers as [`Signing::FillIn`] does, and all flaws.
    fn follow_holes(
        &self,
        cx: &AnyContext,
        flaws: GridBatch<AnyBuffer>,
    ) -> Result<(Bare, GridBatch<AnyBuffer>)> {
        // A voxel that is measured anew needs all of the surface within the band of it.
        let margin = 2 * self.reach() - 1;
        let grids = topology::box_dilate(cx, &flaws, -margin, margin)?;
        let mut known = Bare { distances: not_numbers(cx, grids.voxel_count())?, grids };
        loop {
            let Some(holes) = self.find_holes(cx, &mut known)? else { return Ok((known, flaws)) };
            let around = topology::box_dilate(cx, &holes, -margin, margin)?;
            let grids = topology::merge(cx, &[&known.grids, &around])?;
            if grids.voxel_count() == known.grids.voxel_count() {
                return Ok((known, topology::merge(cx, &[&flaws, &holes])?));
            }
            let depths = Features::new(&known.distances, 1);
            let distances = topology::inject(cx, &known.grids, &grids, depths, f32::NAN)?;
            known = Bare { grids, distances };
        }
    }

    /// It first fills in the numbers that are missing.
    fn find_holes(
        &self,
        cx: &AnyContext,
        known: &mut Bare,
    ) -> Result<Option<GridBatch<AnyBuffer>>> {
        self.winding.sign(cx, &known.grids, Signing::FillIn, &mut known.distances)?;
        let sides = Sides::of_leaves(cx, &known.field(cx.stream())?)?;
        let rough = Features::new(*self.rough.values, 1);
        let rough = topology::inject(cx, self.rough.grids, &known.grids, rough, f32::MAX)?;
        let distances = &Field::new("band", &known.grids, rough.view(), cx.stream())?;
        Search { distances, sides: &sides, faces: None, mended: Some(&mut known.distances) }.run(cx)
    }
}

fn not_numbers(cx: &AnyContext, len: usize) -> Result<AnyArray<f32>> {
    let values = blank::<f32>(cx.scratch(), len)?;
    // SAFETY: the fill covers exactly the buffer, which nothing else borrows.
    unsafe { fill(cx.stream(), values.device_ptr(), u8::MAX, len * size_of::<f32>())? };
    Ok(values)
}
