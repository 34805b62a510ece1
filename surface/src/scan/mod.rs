//! A signed band from oriented points.
//!
//! It starts from cells that are about as wide as the points reach, and halves only those that may hold a voxel of the
//! result. So its cost follows the result, however fine the voxels are.

mod cpu;
mod cuda;
mod edges;
mod noise;
mod spacing;
mod specks;
mod tears;
mod voxels;

use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::{
    AnyBuffer, AnyContext, Context, Error, Features, Fenced, Offsets, Ragged, Result,
    ScratchBuffer, View,
};
use cuscratch_bvh::{self as bvh, Bvh, Coordinate, KnnOptions};
use cuscratch_kernel::device_struct;
use cuscratch_kernel::internal::check_len;
use cuscratch_topology::{self as topology, GridBatch, Grids, Neighbors, Pass, Point, Transform};
use derive_setters::Setters;
use spacing::Extent;

use crate::band::Bare;
use crate::field::Field;
use crate::{AnyArray, Band, blank, finite};

/// The nearest points that give a voxel its distance.
const NEIGHBORS: u32 = 12;
/// In a rough member, so few would follow the noise, and give bubbles.
const NEIGHBORS_IF_ROUGH: u32 = 40;
/// In voxels.
const HALF_WIDTH: f32 = 2.5;
/// The following are in spacings. The default voxel is about as wide as the area that a point stands for.
const VOXEL: f64 = 0.6;
/// Along the surface, points carry it this far past their edge, and this far across a gap that they surround.
const PAST_EDGES: f32 = 0.75;
const ACROSS_GAPS: f32 = 3.0;
/// A point is a stray unless [`LEAST_COMPANY`] points, itself included, lie this near.
const COMPANY: f32 = 2.0;
const LEAST_COMPANY: u32 = 3;
/// With fewer than this, it carries the surface only across a gap that others surround. Strays in a haze seldom have so many.
const SURE_COMPANY: u32 = 5;
/// A voxel faces along each axis on which its points' mean normal has more than this.
const FACING: f32 = 0.4;
/// Points that face apart lie around a thin part. It is thickened by up to so many voxels, or it would fall between them in pieces.
const SWELLING: f32 = 0.35;
/// That starts where their mean normal has the first length, and is whole at the second.
const THIN: [f32; 2] = [0.8, 0.5];
/// A surface that is up to so many times sparser than its member has a spacing of its own.
const SPARSEST: f64 = 32.0;
/// The default voxel is larger where such surfaces would give over so many times the usual voxels.
const MOST_GROWTH: f64 = 4.0;
/// No voxel may be so many times finer than the spacing, or its band would have 65,536 voxels for each point.
const FINEST: f64 = 256.0;
/// A member's origin is a multiple of so many voxels.
const ORIGINS: f64 = (1 << 28) as f64;

/// Settings of [`band_from_points`].
#[derive(Clone, Copy, Debug, Default, Setters)]
#[setters(prefix = "with_", strip_option)]
#[non_exhaustive]
pub struct ScanOptions {
    /// For all members. By default each has its own, of 0.6 times its spacing, or more if most of its area is far sparser. Voxel 0 lies at the world's origin, unless the points
    /// are over a hundred million voxels from there.
    pub voxel_size: Option<f64>,
}

/// The signed distances around the surface that `points` lie on, given their outward `normals`.
///
/// A voxel's distance is that to the sphere, or plane, that best fits its 12 nearest points and their normals, or 40 in a noisy member. The band reaches 2.5 voxels to
/// either side. Gaps of up to about three spacings from the nearest point are closed. Beyond that, and beyond a scan's edge, the band ends, so
/// an open scan gives an open mesh. On a closed object, a part that is thinner than the spacing comes out up to two voxels thick.
///
/// A member's *spacing* is the distance within which nine in ten of its points have eight others. If most lie on a smooth surface, it is at
/// most 1.2 times theirs. A smooth surface that is up to 32 times sparser has a spacing of its own. A stray point gives no surface: one with
/// fewer than two others within two spacings, or one just off a smooth surface. With no voxel size given, noise that hides the surface from
/// the nearest points is an error.
///
/// Of points that coincide, the first counts. Normals need not be unit vectors. It waits for the host about ten times, and takes 200 bytes of scratch for each voxel (540 with noise), and 150 for each point.
///
/// ```
/// # use cuscratch_alloc::{Context, Stream};
/// # use cuscratch_surface::{self as surface, Isosurface};
/// # let cx = Context::new(Stream::host());
/// // A spiral over a sphere, whose points are their own normals.
/// let on_sphere = |i: u16| {
///     let (z, (sin, cos)) = (f32::from(i) / 500.0 - 0.999, (2.39996 * f32::from(i)).sin_cos());
///     [cos * (1.0 - z * z).sqrt(), sin * (1.0 - z * z).sqrt(), z]
/// };
/// let points = Vec::from_iter((0..1000).map(on_sphere));
/// let band = surface::band_from_points(&cx, &points, &points, Default::default())?;
/// let mesh: Isosurface = surface::marching_cubes(&cx, &band.grids, &band.distances, Default::default())?;
/// assert_eq!(mesh.vertices.len() - mesh.triangles.len() / 2, 2);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn band_from_points<'a, T: Coordinate, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    points: impl Into<Ragged<'a, [T; 3]>>,
    normals: impl Into<View<'a, [f32; 3]>>,
    options: ScanOptions,
) -> Result<Band<O>>
where
    [T; 3]: Point,
{
    let (cx, (points, offsets)) = (&cx.erase(), points.into().split()?);
    let bare = run(cx, points, &offsets, normals.into(), options)?;
    let sides = bare.sides(cx)?;
    bare.finish(sides, Vec::new(), HALF_WIDTH.into())
}

device_struct! {
    /// A member's lengths, in the world's units.
    #[derive(Clone, Copy, Pod, Zeroable)]
    struct Scale {
        spacing: f32,
        /// The most that a part's own may be.
        widest: f32,
        voxel_size: f32,
        /// How far a voxel may lie from the centre of the cell that is asked. It is 0 for voxels.
        slack: f32,
        neighbors: u32,
    }
}

impl Scale {
    /// For cells of `2^level` voxels a side.
    fn at_level(self, level: u32) -> Self {
        Self { slack: 3f32.sqrt() / 2.0 * self.voxel_size * ((1 << level) - 1) as f32, ..self }
    }

    /// No voxel of the band, or beside it, is further from its nearest point, where those have this spacing.
    fn farthest(&self, spacing: f32) -> f32 {
        (ACROSS_GAPS * spacing + self.voxel_size).hypot(HALF_WIDTH * self.voxel_size)
    }
}

/// A fenced scan.
struct Scan<'a, T: Coordinate> {
    points: Fenced<'a, [T; 3]>,
    normals: Fenced<'a, [f32; 3]>,
    /// It finds no copies.
    tree: &'a Bvh<3, AnyBuffer, T>,
    /// For each row: the first at its place.
    firsts: AnyArray<u32>,
}

impl<T: Coordinate> Scan<'_, T> {
    /// Each member's rows that are no copies. It waits for the host.
    fn distinct_rows(&self) -> Result<Vec<Vec<usize>>> {
        let firsts = self.firsts.to_vec()?;
        let members = self.tree.offsets().ranges();
        Ok(members.map(|rows| rows.filter(|&row| firsts[row] as usize == row).collect()).collect())
    }
}

/// The centres of some cells, and their nearest points.
struct Asked<'a, T> {
    centres: &'a AnyArray<[T; 3]>,
    offsets: &'a Offsets,
    /// For each cell, `listed` rows of the scan, or -1.
    nearest: &'a AnyArray<i64>,
    listed: usize,
    scales: &'a [Scale],
    /// For each point of the scan: the spacing of its surface there, or 0 if it lies on none. It is negative for one that lies just off a surface.
    spacings: &'a AnyArray<f32>,
}

/// For each cell.
struct Measured {
    distances: AnyArray<f32>,
    is_kept: AnyArray<u8>,
    /// Only for voxels: whether it is too far along the surface from any point that has [`SURE_COMPANY`], or out of reach.
    is_far: AnyArray<u8>,
    /// Only for voxels: the sign of its [`FACING`] along each axis. That is doubled if none of its cells reaches its points' planes.
    facings: AnyArray<[i8; 3]>,
    /// Only for voxels: the bits [`tears::BY_SHEET`] and [`tears::LOOSE`].
    traits: AnyArray<u8>,
}

fn run<T: Coordinate>(
    cx: &AnyContext,
    points: View<'_, [T; 3]>,
    offsets: &Offsets,
    normals: View<'_, [f32; 3]>,
    options: ScanOptions,
) -> Result<Bare>
where
    [T; 3]: Point,
{
    check_len("normals", normals.len(), &[points.len()])?;
    finite::check(cx, "normals", normals.cast()?, 3)?;
    cuda::load(cx, T::DTYPE)?;
    let scratch = &cx.with_output_in_scratch();
    let mut tree = bvh::build(scratch, (points, offsets))?;
    let firsts = bvh::internal::hide_copies(scratch, &mut tree)?;
    let scan = Scan {
        points: points.fence("points", cx.stream())?,
        normals: normals.fence("normals", cx.stream())?,
        tree: &tree,
        firsts,
    };
    let (extents, spacings) = spacing::of_members(scratch, &scan)?;
    let sizes = extents.iter().zip(offsets.ranges()).enumerate();
    let sizes =
        sizes.map(|(member, (extent, rows))| choose_size(member, extent, rows.len(), options));
    let sizes = sizes.collect::<Result<Vec<_>>>()?;
    if options.voxel_size.is_none() {
        noise::check(scratch, &scan, &extents)?;
    }
    let transform = |(&size, extent): (&f64, &Extent)| {
        Transform::new(
            size,
            extent.middle.map(|c| (c / size / ORIGINS).round() * ORIGINS * size + 0.0),
        )
    };
    let transforms = sizes.iter().zip(&extents).map(transform).collect::<Result<Vec<_>>>()?;
    let scales = Vec::from_iter(sizes.iter().zip(&extents).map(|(&size, extent)| Scale {
        spacing: extent.spacing.max(size) as f32,
        widest: extent.widest.min(FINEST * size).max(size) as f32,
        voxel_size: size as f32,
        slack: 0.0,
        neighbors: if extent.is_rough { NEIGHBORS_IF_ROUGH } else { NEIGHBORS },
    }));
    let measure = |cells: &Grids, level| {
        let scales = Vec::from_iter(scales.iter().map(|scale| scale.at_level(level)));
        measure(scratch, &scan, cells, &scales, &spacings)
    };

    // Two cells of the top level span the farthest reach.
    let voxels = scales.iter().map(|it| it.farthest(it.widest) / it.voxel_size).fold(2.0, f32::max);
    let top = (voxels / 2.0).log2().ceil() as u32;
    let passes = [Pass::coarsen(1u32 << top), Pass::dilate_by(Neighbors::Vertex, 2)];
    let mut cells = topology::chain(
        scratch,
        &topology::from_points(scratch, (points, offsets), &transforms)?,
        &passes,
    )?;
    for level in (1..=top).rev() {
        let is_kept = measure(&cells, level)?.is_kept;
        cells = topology::refine(scratch, &topology::prune(scratch, &cells, &is_kept)?, 2)?;
    }
    let Measured { distances, mut is_kept, is_far, facings, traits } = measure(&cells, 0)?;
    let field = Field::new("distances", &cells, distances.view(), cx.stream())?;
    edges::drop_reversed(scratch, &field, &facings, &mut is_kept)?;
    edges::trim(scratch, &field, is_far, &mut is_kept)?;
    let grids: GridBatch<AnyBuffer> = topology::prune(cx, &cells, &is_kept)?;
    let distances = topology::inject(cx, &cells, &grids, Features::new(&distances, 1), 0.0)?;
    let mut bare = Bare { distances, grids };
    tears::close(scratch, &mut bare, (&cells, &traits))?;
    specks::clear(scratch, &mut bare, (&cells, &traits))?;
    Ok(bare)
}

fn choose_size(member: usize, extent: &Extent, points: usize, options: ScanOptions) -> Result<f64> {
    let spacing = extent.spacing;
    match options.voxel_size {
        Some(size) if !(size.is_normal() && size > 0.0) => {
            Err(Error::invalid("voxel_size", format!("{size} is not positive and finite")))
        }
        Some(size) if spacing > FINEST * size => {
            let reason = format!(
                "{size} is far too small for member {member}, whose points have a spacing of {spacing:.3e}"
            );
            Err(Error::invalid("voxel_size", reason))
        }
        Some(size) => Ok(size),
        None if points == 0 => Ok(1.0),
        None if (spacing as f32).is_normal() => {
            Ok(VOXEL * spacing.max(extent.by_area / MOST_GROWTH.sqrt()))
        }
        None => {
            let reason = format!(
                "those of member {member} are at too few places to have a spacing; give a voxel size"
            );
            Err(Error::invalid("points", reason))
        }
    }
}

fn measure<T: Coordinate>(
    cx: &AnyContext,
    scan: &Scan<'_, T>,
    cells: &Grids,
    scales: &[Scale],
    spacings: &AnyArray<f32>,
) -> Result<Measured>
where
    [T; 3]: Point,
{
    let centres =
        topology::voxel_centers::<[T; 3], _, _>(cx, cells).map_err(|error| match error {
            Error::InvalidArgument { .. } => Error::invalid(
                "points",
                "they are too far from the origin for f32; give them as f64",
            ),
            other => other,
        })?;
    let radius =
        scales.iter().map(|it| 2.0 * it.farthest(it.widest) + it.slack).fold(0.0, f32::max);
    let options =
        KnnOptions::default().with_sort_queries(false).with_packed_indices().with_radius(radius);
    let listed = scales.iter().map(|it| it.neighbors).fold(NEIGHBORS, u32::max) as usize;
    let unchecked = cx.with_value_checks(false);
    let nearest =
        bvh::knn(&unchecked, scan.tree, (&centres, cells.offsets()), listed, options)?.indices;
    let asked = Asked {
        centres: &centres,
        offsets: cells.offsets(),
        nearest: &nearest,
        listed,
        scales,
        spacings,
    };
    let mut measured = Measured {
        distances: blank(cx.output(), cells.rows())?,
        is_kept: blank(cx.output(), cells.rows())?,
        is_far: blank(cx.output(), cells.rows())?,
        facings: blank(cx.output(), cells.rows())?,
        traits: blank(cx.output(), cells.rows())?,
    };
    match cx.stream().queue() {
        None => cpu::measure(scan, &asked, &mut measured),
        Some(_) => cuda::measure(cx, scan, &asked, &mut measured)?,
    }
    Ok(measured)
}
