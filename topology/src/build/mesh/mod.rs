//! The narrow band of voxels around triangles.
//!
//! Each triangle is cut into *strips*, one leaf wide, and a strip visits only the leaves along the
//! triangle's plane. The work therefore follows the band's volume, not the triangles' boxes, and no
//! list of pairs is ever stored: marking, filling and measuring each sweep the strips anew.

mod cell;
mod cpu;
mod cuda;
mod triangle;

use std::borrow::Cow;

use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::{
    Allocator, AnyBuffer, AnyContext, Buffer, Context, DeviceBuffer, Error, Fenced, Offsets,
    Ragged, Result, ScratchBuffer, Stream, View,
};
use cuscratch_kernel::device_struct;

use crate::engine::{Limit, Reach};
use crate::tree::{Leaf, LowerNode};
use crate::{AnyArray, GridBatch, Point, Transform};
use cuscratch_kernel::DType;
use derive_setters::Setters;

/// A voxel this much past the band still counts, so that one exactly on its edge is in, whatever
/// the rounding. Faces that lie on voxel centres put whole layers there.
const EDGE_TOLERANCE: f64 = 1e-5;
/// What searches add to the band, so that their own rounding can lose no voxel.
const SEARCH_MARGIN: f64 = 1e-2;

/// Triangles and their vertices, for one mesh or for a ragged batch of them.
///
/// Any triangles will do: holes, slivers, repeats and unused vertices are fine.
#[derive(Clone, Debug)]
pub struct Mesh<'a> {
    vertices: View<'a, u8>,
    dtype: DType,
    triangles: View<'a, [u32; 3]>,
    vertex_offsets: Cow<'a, Offsets>,
    triangle_offsets: Cow<'a, Offsets>,
}

impl<'a> Mesh<'a> {
    /// A triangle's indices count from the first vertex of its own member. Fails unless both
    /// arguments have the same number of members.
    pub fn new<P: Point>(
        vertices: impl Into<Ragged<'a, P>>,
        triangles: impl Into<Ragged<'a, [u32; 3]>>,
    ) -> Result<Self> {
        let (vertices, vertex_offsets) = vertices.into().split()?;
        let (triangles, triangle_offsets) = triangles.into().split()?;
        triangle_offsets.check_members("triangles", "`vertices`", vertex_offsets.members())?;
        if triangles.len() >= u32::MAX as usize {
            return Err(Error::invalid("triangles", "a batch has fewer than 2^32 - 1"));
        }
        Ok(Self {
            vertices: vertices.cast()?,
            dtype: P::DTYPE,
            triangles,
            vertex_offsets,
            triangle_offsets,
        })
    }

    /// The bytes of the vertices, their type, and their offsets.
    #[doc(hidden)]
    pub fn vertices(&self) -> (View<'a, u8>, DType, &Offsets) {
        (self.vertices, self.dtype, &self.vertex_offsets)
    }

    #[doc(hidden)]
    pub fn triangles(&self) -> Ragged<'_, [u32; 3]> {
        (self.triangles, &*self.triangle_offsets).into()
    }
}

/// Settings of [`from_mesh`].
#[derive(Clone, Copy, Debug, Setters)]
#[setters(prefix = "with_")]
#[non_exhaustive]
pub struct MeshOptions {
    /// How far from a triangle a voxel's centre may be, in voxels. The default is 3.
    pub band: f64,
    /// No distance is less, in voxels.
    #[setters(skip)]
    least_distance: f32,
}

impl MeshOptions {
    /// For a band whose voxels on a face must still have a sign.
    #[doc(hidden)]
    pub fn with_least_distance(self, least_distance: f32) -> Self {
        Self { least_distance, ..self }
    }
}

impl Default for MeshOptions {
    fn default() -> Self {
        Self { band: 3.0, least_distance: 0.0 }
    }
}

/// The result of [`from_mesh_with_distances`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Rasterized<O: ScratchBuffer = DeviceBuffer, D: ScratchBuffer = O> {
    /// One grid for each member.
    pub grids: GridBatch<O>,
    /// For each row, the unsigned distance to the nearest triangle, in world units.
    pub distances: Buffer<f32, D>,
}

/// One grid for each member, of the voxels whose centres are within the band of its triangles.
///
/// Voxels must be cubes. On a GPU it waits for the host three times: to check the mesh, to size the
/// leaves, and to size the trees. Scratch is 8 bytes for each triangle, 96 for each leaf near one,
/// and a few KiB for each 128³ block. The time follows the triangles' own bands, not their boxes.
///
/// One back end always gives the same bytes. The two agree within rounding, so a voxel that close
/// to the band's edge may be in on one and out on the other. One exactly on the edge is in.
///
/// An index past the vertices, a vertex that is not finite, and a triangle outside the range of
/// coordinates are errors that name the row. A band that cannot fit the machine is refused at once.
///
/// ```
/// # use cuscratch_alloc::{Context, Stream};
/// # use cuscratch_topology::{self as topology, Mesh, MeshOptions, Transform};
/// # let cx = Context::new(Stream::host());
/// let vertices = cx.upload(&[[0.0f32, 0.0, 0.0], [2.0, 0.0, 0.0], [0.0, 2.0, 0.0]])?;
/// let triangles = cx.upload(&[[0, 1, 2]])?;
/// let (mesh, thin) = (Mesh::new(&vertices, &triangles)?, MeshOptions::default().with_band(0.5));
/// assert_eq!(topology::from_mesh(&cx, &mesh, Transform::IDENTITY, thin)?.voxel_count(), 6);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn from_mesh<S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    mesh: &Mesh<'_>,
    transforms: impl AsRef<[Transform]>,
    options: MeshOptions,
) -> Result<GridBatch<O>> {
    Ok(GridBatch::new(rasterize(&cx.erase(), mesh, transforms.as_ref(), options, None)?.0))
}

/// [`from_mesh`], and each voxel's distance, in a buffer from `sidecar`. It is within 0.001 voxel
/// of an f64 computation, at any distance from the origin.
///
/// `sidecar` must be on the context's stream: pass `cx.output()`, or that of a context made from
/// it.
///
/// ```
/// # use cuscratch_alloc::{Context, Stream, UnifiedBuffer};
/// # use cuscratch_topology::{self as topology, Mesh, MeshOptions, Transform};
/// # let cx = Context::new(Stream::host());
/// # let vertices = cx.upload(&[[0.0f32, 0.0, 0.0], [2.0, 0.0, 0.0], [0.0, 2.0, 0.0]])?;
/// # let triangles = cx.upload(&[[0, 1, 2]])?;
/// # let (mesh, options) = (Mesh::new(&vertices, &triangles)?, MeshOptions::default());
/// let (transform, managed) = (Transform::new(0.5, 0.0)?, cx.with_output::<UnifiedBuffer>());
/// let band = topology::from_mesh_with_distances(&cx, &mesh, transform, options, managed.output())?;
/// let row = topology::lookup(&cx, &band.grids, &[[1, 1, 2]])?.to_vec()?[0];
/// assert_eq!(band.distances.to_vec()?[row as usize], 1.0);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn from_mesh_with_distances<S: ScratchBuffer, O: ScratchBuffer, D: ScratchBuffer>(
    cx: &Context<S, O>,
    mesh: &Mesh<'_>,
    transforms: impl AsRef<[Transform]>,
    options: MeshOptions,
    sidecar: &Allocator<D>,
) -> Result<Rasterized<O, D>> {
    if sidecar.stream() != cx.stream() {
        return Err(Error::invalid("sidecar", "it is not on the context's stream"));
    }
    let sidecar = sidecar.erase();
    let (grids, distances) =
        rasterize(&cx.erase(), mesh, transforms.as_ref(), options, Some(&sidecar))?;
    Ok(Rasterized { grids: GridBatch::new(grids), distances: distances.downcast()? })
}

/// Without a sidecar, the distances are empty.
fn rasterize(
    cx: &AnyContext,
    mesh: &Mesh<'_>,
    transforms: &[Transform],
    options @ MeshOptions { band, .. }: MeshOptions,
    sidecar: Option<&Allocator<AnyBuffer>>,
) -> Result<(crate::AnyBatch, AnyArray<f32>)> {
    if !(band.is_finite() && band > 0.0) {
        return Err(Error::invalid("band", format!("{band} is not positive and finite")));
    }
    let surface = Surface::new(mesh, transforms, options, sidecar.is_some(), cx.stream())?;
    match cx.stream().queue() {
        None => cpu::rasterize(cx, &surface, sidecar),
        Some(_) => cuda::rasterize(cx, &surface, sidecar),
    }
}

/// Fails unless each member's voxels are cubes, as distances in voxels need.
pub fn check_cubes(transforms: &[Transform], argument: &'static str) -> Result<()> {
    let is_cubic = |size: [f64; 3]| size.iter().all(|side| (side / size[0] - 1.0).abs() <= 1e-9);
    match transforms.iter().position(|transform| !is_cubic(transform.voxel_size())) {
        Some(member) => {
            Err(Error::invalid(argument, format!("the voxels of member {member} are not cubes")))
        }
        None => Ok(()),
    }
}

/// A fenced mesh, and how to rasterize it.
struct Surface<'a> {
    mesh: &'a Mesh<'a>,
    vertices: Fenced<'a, u8>,
    triangles: Fenced<'a, [u32; 3]>,
    transforms: Vec<Transform>,
    band: f64,
    least_distance: f32,
    with_distances: bool,
}

device_struct! {
    /// What one look at every vertex and triangle finds. Lengths and areas are in voxels.
    #[derive(Clone, Copy, Default, Pod, Zeroable)]
    struct Survey {
        area: f64,
        longest_extent: f64,
        /// The host counts one for each triangle.
        strips: u64,
        /// The complement of the first row with that fault, or 0.
        non_finite_vertex: u64,
        bad_index: u64,
        out_of_range: u64,
    }
}

impl<'a> Surface<'a> {
    fn new(
        mesh: &'a Mesh<'a>,
        transforms: &[Transform],
        MeshOptions { band, least_distance }: MeshOptions,
        with_distances: bool,
        stream: &'a Stream,
    ) -> Result<Self> {
        let transforms = Transform::broadcast(transforms, mesh.triangle_offsets.members())?;
        Transform::check_aligned(&transforms, "transforms")?;
        check_cubes(&transforms, "transforms")?;
        let vertices = mesh.vertices.fence("vertices", stream)?;
        let triangles = mesh.triangles.fence("triangles", stream)?;
        Ok(Self { mesh, vertices, triangles, transforms, band, least_distance, with_distances })
    }

    /// Fails on a fault, or if the band is too large to be worth starting on.
    fn admit(&self, survey: &Survey, cx: &AnyContext) -> Result<()> {
        let row = |complement: u64| (complement != 0).then_some(!complement as usize);
        if let Some(row) = row(survey.non_finite_vertex) {
            return Err(Error::non_finite("vertices", row));
        }
        if let Some(row) = row(survey.bad_index) {
            let reason = format!("row {row} has an index past its member's vertices");
            return Err(Error::invalid("triangles", reason));
        }
        if let Some(row) = row(survey.out_of_range) {
            return Err(Error::out_of_range(format!("the band of row {row} of `triangles`")));
        }

        // Seen along its best axis, a surface covers at least this much.
        let covered = survey.area / 3f64.sqrt();
        let lowers = (covered / (128.0 * 128.0)).max(survey.longest_extent / 128.0);
        let nodes =
            lowers * size_of::<LowerNode>() as f64 + covered / 64.0 * size_of::<Leaf>() as f64;
        let sidecar = if self.with_distances { survey.area * 2.0 * self.band * 4.0 } else { 0.0 };
        let around_a_point =
            Reach::cube((self.band / 2.0) as u32).least_result(survey.strips.min(1));
        let hint = "the voxel size may be too small, or the band too wide";
        let bytes = ((nodes + sidecar) as usize).max(around_a_point.grid_bytes());
        Limit { hint, ..Limit::of_machine(cx) }.admit(bytes)
    }
}
