use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::internal::{Mailbox, fill};
use cuscratch_alloc::{Allocator, AnyBuffer, AnyContext, Result};
use cuscratch_kernel::exclusive_sum;
use cuscratch_kernel::{Launch, Program, Ptr, PtrMut, device_struct, kernels};

use super::{EDGE_TOLERANCE, SEARCH_MARGIN, Surface, Survey};
use crate::AnyArray;
use crate::engine::cuda::{Scatter, Table, bin, load_scatter, table_source};
use crate::engine::{Forecast, Limit, build_with};
use crate::tree::{Directory, Leaf};
use cuscratch_alloc::internal::Staged;
use cuscratch_kernel::DType;

/// From a leaf's centre to its outermost voxel centres, along an axis.
const LEAF_HALF_WIDTH: f64 = 3.5;
const SURVEY_THREADS: u32 = 128;
const WARPS_PER_BLOCK: u32 = 4;
const BLOCKS_PER_MULTIPROCESSOR: usize = 64;
/// A warp takes up to this many strips at a time, and its lanes set them up side by side.
const MOST_STRIPS_PER_WARP: u64 = 16;
/// Fewer strips at a time, if that is what it takes to have this many warps.
const ENOUGH_WARPS: u64 = 1 << 13;
/// A surface crosses a lower node for about every this much area.
const AREA_PER_DRAFT: f64 = 128.0 * 128.0;

device_struct! {
    /// One member's rows and transform. One more follows the last.
    #[derive(Clone, Copy, Pod, Zeroable)]
    struct MeshSpan {
        first_triangle: u64,
        first_vertex: u64,
        origin: [f64; 3],
        voxel_size: [f64; 3],
    }

    /// Consecutive members of a [`Surface`].
    #[derive(Clone, Copy, Pod, Zeroable)]
    struct Meshes {
        vertices: Ptr<u8>,
        triangles: Ptr<[u32; 3]>,
        spans: Ptr<MeshSpan>,
        /// The number of strips before each triangle, and of all.
        first_strips: PtrMut<u64>,
        band: f64,
        members: u32,
        single_precision: u16,
        strips_per_warp: u16,
    }
}

kernels! {
    struct Kernels {
        fn survey(
            meshes: Meshes,
            survey: PtrMut<Survey>,
            finished: PtrMut<u32>,
            report: PtrMut<Survey>,
        );
        fn mark_band(meshes: Meshes, table: Table);
        fn fill_band(meshes: Meshes, table: Table, leaves: PtrMut<Leaf>);
        fn measure_band(meshes: Meshes, batch: Directory, least: f32, distances: PtrMut<f32>);
    }
}

static MESH: Program<Kernels> = Program::new("mesh", || {
    table_source()
        .in_parts()
        .constant("LEAF_HALF_WIDTH", LEAF_HALF_WIDTH)
        .constant("EDGE_TOLERANCE", EDGE_TOLERANCE)
        .constant("SEARCH_MARGIN", SEARCH_MARGIN)
        .constant("WARPS_PER_BLOCK", WARPS_PER_BLOCK)
        .constant("MOST_STRIPS_PER_WARP", MOST_STRIPS_PER_WARP)
        .code("triangle.cuh", include_str!("triangle.cuh"))
        .code("sweep.cuh", include_str!("sweep.cuh"))
        .code("mesh.cu", include_str!("mesh.cu"))
});

#[derive(Clone, Copy)]
struct Sweeps<'a> {
    kernels: &'static Kernels,
    launch: Launch<'a>,
    meshes: Meshes,
}

impl Scatter for Sweeps<'_> {
    const EXACT: bool = false;

    unsafe fn mark(&self, table: Table) -> Result<()> {
        // SAFETY: the caller's promise, and the survey has passed every index.
        unsafe { self.kernels.mark_band(self.launch, self.meshes, table) }
    }

    unsafe fn fill(&self, table: Table, leaves: PtrMut<Leaf>) -> Result<()> {
        // SAFETY: the caller's promise, and the survey has passed every index.
        unsafe { self.kernels.fill_band(self.launch, self.meshes, table, leaves) }
    }
}

pub(super) fn rasterize(
    cx: &AnyContext,
    surface: &Surface<'_>,
    sidecar: Option<&Allocator<AnyBuffer>>,
) -> Result<(crate::AnyBatch, AnyArray<f32>)> {
    let (stream, kernels, mesh) = (cx.stream(), load_scatter(cx.stream(), &MESH)?, surface.mesh);
    let spans = Staged::new(cx.scratch(), spans(surface))?;
    let mut first_strips = cx.scratch().zeros::<u64>(mesh.triangles.len() + 1)?;
    let mut meshes = Meshes {
        vertices: (&surface.vertices).into(),
        triangles: (&surface.triangles).into(),
        spans: (&spans).into(),
        first_strips: (&mut first_strips).into(),
        band: surface.band,
        members: surface.transforms.len() as u32,
        single_precision: (mesh.dtype == DType::F32).into(),
        strips_per_warp: 0,
    };
    let survey = wait_for_survey(cx, kernels, surface, meshes, &mut first_strips)?;
    surface.admit(&survey, cx)?;

    meshes.strips_per_warp = (survey.strips / ENOUGH_WARPS).clamp(1, MOST_STRIPS_PER_WARP) as u16;
    let warps = survey.strips.div_ceil(meshes.strips_per_warp.into()) as usize;
    let launch = Launch::over(stream, 32 * warps, 32 * WARPS_PER_BLOCK)
        .at_most_per_multiprocessor(BLOCKS_PER_MULTIPROCESSOR);
    let limit = Limit::of_machine(cx);
    let count = |members: Range<usize>| {
        let share = members.len() as f64 / f64::from(meshes.members);
        let least_drafts = (survey.area * share / AREA_PER_DRAFT) as u64 + 4 * members.len() as u64;
        let forecast = Forecast { least_drafts, most_drafts: u64::MAX, input_bytes: 0 };
        let meshes = Meshes {
            spans: meshes.spans.offset(members.start),
            members: members.len() as u32,
            ..meshes
        };
        bin(cx, &Sweeps { kernels, launch, meshes }, members, &forecast, limit)
    };
    let grids = build_with(cx, count, limit, surface.transforms.clone())?;

    let Some(sidecar) = sidecar else { return Ok((grids, cx.output().zeros(0)?)) };
    // SAFETY: the fill covers the buffer, with bits above those of any distance, and the kernel
    // writes only the rows of these grids.
    let distances = unsafe {
        let mut distances = sidecar.uninit::<f32>(grids.voxel_count())?;
        fill(stream, distances.device_ptr(), u8::MAX, distances.len() * size_of::<f32>())?;
        kernels.measure_band(
            launch,
            meshes,
            grids.directory(0..grids.len()),
            surface.least_distance,
            (&mut distances).into(),
        )?;
        distances
    };
    Ok((grids, distances))
}

fn spans(Surface { mesh, transforms, .. }: &Surface<'_>) -> Vec<MeshSpan> {
    let firsts = mesh.triangle_offsets.as_slice().iter().zip(mesh.vertex_offsets.as_slice());
    let spans = firsts.enumerate().map(|(member, (&triangle, &vertex))| {
        let transform = transforms.get(member).copied().unwrap_or_default();
        MeshSpan {
            first_triangle: triangle as u64,
            first_vertex: vertex as u64,
            origin: transform.origin(),
            voxel_size: transform.voxel_size(),
        }
    });
    spans.collect()
}

/// Also fills `first_strips`, to which `meshes` points.
fn wait_for_survey(
    cx: &AnyContext,
    kernels: &Kernels,
    Surface { mesh, .. }: &Surface<'_>,
    meshes: Meshes,
    first_strips: &mut AnyArray<u64>,
) -> Result<Survey> {
    let queue = cx.stream().gpu_queue()?;
    let mut mailbox = Mailbox::new(queue, size_of::<Survey>())?;
    let mut state = cx.scratch().zeros::<Survey>(2)?;
    let survey = PtrMut::from(&mut state);
    let rows = mesh.triangles.len().max(mesh.vertex_offsets.total()).max(1);
    let launch = Launch::over(cx.stream(), rows, SURVEY_THREADS).at_most_per_multiprocessor(8);
    let (finished, report) =
        (PtrMut::at(survey.offset(1).address()), PtrMut::at(mailbox.device_ptr()));
    // SAFETY: the mesh is fenced, the kernel checks each index, and the state is zeroed.
    unsafe { kernels.survey(launch, meshes, survey, finished, report)? };
    exclusive_sum(cx.scratch(), first_strips)?;
    Ok(mailbox.wait::<Survey>()?[0])
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_mesh() {
    cuscratch_kernel::internal::assert_compiles(&MESH);
}
