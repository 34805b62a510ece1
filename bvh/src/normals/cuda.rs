use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::{AnyContext, Result};
use cuscratch_kernel::internal::{Alarm, Forest, ItemTable, Variants, load_together};
use cuscratch_kernel::{Launch, Ptr, PtrMut, Source, device_struct, kernels, sort_pairs};

use super::forest::{
    CLEAN, DOUBT_OF_HIDDEN, DOUBT_OF_VARIATION, EDGE_BITS, FAIR, LENGTH_ACROSS, MIRRORED_ACROSS,
    PARALLEL, RIM, STEEP_ACROSS, SURE, TRUST_ACROSS, WEDGE,
};
use super::review::{AFAR, LEAST_DEPTH, LEAST_GAIN, RUN_BITS, Run, SOFTENING, SOUND, slots_for};
use super::scanner::{self, Scanner};
use super::sides::{MOST_LEAK, TERRAIN, turns_per_angle, up_in};
use super::sky::{self, LOOKED, SETTLED, Sights, TURNED};
use super::spots::SPOTS;
use super::{Facing, Fitted, NO_EDGE, SWEEPS, Task};
use crate::knn::cuda::List;
use crate::mesh::tree::vectors_source;
use crate::queries::cuda::{self as queries, Asking, Schedule, or_null};
use crate::queries::{Order, Queries};
use crate::real::{AnyRun, Coordinate};
use crate::{DType, blank};

const THREADS: u32 = 256;

device_struct! {
    #[derive(Clone, Copy, Pod, Zeroable)]
    struct Request {
        viewpoint: [f64; 3],
        normals: PtrMut<f32>,
        variation: PtrMut<f32>,
        /// By place in the list and then by turn, or null.
        neighbors: PtrMut<u32>,
        alarm: PtrMut<u32>,
        k: u32,
        has_viewpoint: u32,
    }

    /// The k-NN graph, and its forest so far.
    #[derive(Clone, Copy, Pod, Zeroable)]
    struct Graph {
        normals: PtrMut<f32>,
        /// These two are laid out as [`Request::neighbors`]. The first becomes links.
        edges: PtrMut<u32>,
        doubts: PtrMut<u32>,
        /// These three are by row, and the last two only for roots.
        links: PtrMut<u32>,
        hooks: PtrMut<u32>,
        best: PtrMut<u64>,
        /// For each round: whether any edge still leaves a tree.
        is_open: PtrMut<u32>,
        /// By a patch's root.
        verdicts: PtrMut<u8>,
        /// By row: its root, along sure edges alone.
        patches: PtrMut<u32>,
        /// By member.
        scanners: PtrMut<Scanner>,
        k: u32,
        /// The bit of a verdict that keeps its tree from taking an edge.
        kept: u32,
    }

    /// As in `sides.rs`. The first four are summed together, and so are the next thirteen.
    #[derive(Clone, Copy, Pod, Zeroable)]
    struct Part {
        places: [f32; 3],
        count: f32,
        votes: [f32; 2],
        height: f32,
        flux: [f32; 3],
        area: f32,
        /// The moment's diagonal, and the sums of its other pairs.
        moments: [[f32; 3]; 2],
        radius: f32,
        depth: f32,
        /// Whether it has more than one, and no scanner.
        has_patches: u32,
        /// Its places in the order by parts.
        start: u32,
        end: u32,
        winding: f32,
        /// Whether a smaller closed part lies within its radius.
        may_hold: u32,
        /// In a member's first row: how many of its parts are listed.
        listed: u32,
    }

    /// All by row.
    #[derive(Clone, Copy, Pod, Zeroable)]
    struct Sides {
        parts: PtrMut<Part>,
        spans: PtrMut<f32>,
        /// The roots of each member's closed parts, from its first row on.
        listed: PtrMut<u32>,
        up: [f32; 3],
        turns_per_angle: f32,
    }

    #[derive(Clone, Copy, Pod, Zeroable)]
    struct Review {
        /// These three are in the order by parts.
        roots: PtrMut<u32>,
        rows: PtrMut<u32>,
        windings: PtrMut<f32>,
        runs: PtrMut<AnyRun>,
        /// By a patch's root.
        gains: PtrMut<f32>,
    }
}

kernels! {
    struct Fitting {
        fn find_nearest(asking: Asking, request: Request);
    }
}

kernels! {
    struct Orienting {
        fn find_scanners(asking: Asking, graph: Graph, sides: Sides);
        fn face_scanners(asking: Asking, graph: Graph, spans: Ptr<f32>);
        fn measure_reaches(asking: Asking, graph: Graph, reaches: PtrMut<f32>);
        fn weigh_edges(asking: Asking, graph: Graph, variation: Ptr<f32>, reaches: Ptr<f32>, spans: PtrMut<f32>);
        fn offer_edges(asking: Asking, graph: Graph, round: u32, limit: u32);
        fn hook_trees(asking: Asking, graph: Graph, round: u32);
        fn flatten_trees(asking: Asking, graph: Graph, round: u32);
        fn join_trees(asking: Asking, graph: Graph);
        fn link_to_parts(asking: Asking, graph: Graph);
        fn count_patches(asking: Asking, graph: Graph, sights: PtrMut<Sights>);
        fn look_around(asking: Asking, graph: Graph, spans: Ptr<f32>, sights: PtrMut<Sights>);
        fn judge_patches(asking: Asking, graph: Graph, sights: Ptr<Sights>, bits: u32);
        fn weigh_seams(asking: Asking, graph: Graph, sights: Ptr<Sights>);
        fn sum_centres(asking: Asking, graph: Graph, sides: Sides);
        fn count_votes(asking: Asking, graph: Graph, sides: Sides);
        fn list_closed_parts(asking: Asking, graph: Graph, sides: Sides);
        fn find_holders(asking: Asking, graph: Graph, sides: Sides);
        fn sum_windings(asking: Asking, graph: Graph, sides: Sides);
        fn turn_outward(asking: Asking, graph: Graph, sides: Sides);
        fn turn_cavities(asking: Asking, graph: Graph, sides: Sides);
        fn key_by_parts(asking: Asking, graph: Graph, sides: Sides, review: Review);
        fn bound_parts(asking: Asking, sides: Sides, review: Review);
        fn list_points(asking: Asking, graph: Graph, sides: Sides, review: Review, is_for_gains: u32);
        fn join_runs(asking: Asking, sides: Sides, review: Review, level: u32);
        fn sum_turns(asking: Asking, graph: Graph, sides: Sides, review: Review, is_for_gains: u32);
        fn turn_patches(asking: Asking, graph: Graph, review: Review);
    }
}

fn source(dtype: DType, threads: u32) -> Source {
    vectors_source(queries::source(dtype))
        .constant("THREADS", threads)
        .constant("NO_EDGE", NO_EDGE)
        .code("offsets.cuh", include_str!("offsets.cuh"))
}

static FIT: Variants<(DType, List), Fitting> = Variants::new("normals", |(dtype, list)| {
    list.source(
        source(dtype, list.threads())
            .constant("SWEEPS", SWEEPS)
            .code("fit.cuh", include_str!("fit.cuh")),
    )
});

static ORIENT: Variants<DType, Orienting> = Variants::new("orient_normals", |dtype| {
    let declare =
        if dtype == DType::F32 { Source::declare::<Run<f32>> } else { Source::declare::<Run<f64>> };
    declare(scanner::constants(sky::constants(ItemTable::source(Forest::source(source(
        dtype, THREADS,
    ))))))
    .constant("EDGE_BITS", EDGE_BITS)
    .constant("CLEAN", CLEAN)
    .constant("DOUBT_OF_VARIATION", DOUBT_OF_VARIATION)
    .constant("WEDGE_AS_IS", WEDGE[0])
    .constant("WEDGE_MIRRORED", WEDGE[1])
    .constant("RIM", RIM)
    .constant("SHORTEST_ACROSS", LENGTH_ACROSS[0])
    .constant("LONGEST_ACROSS", LENGTH_ACROSS[1])
    .constant("STEEP_ACROSS", STEEP_ACROSS)
    .constant("MIRRORED_ACROSS", MIRRORED_ACROSS)
    .constant("TRUST_ACROSS", TRUST_ACROSS)
    .constant("DOUBT_OF_HIDDEN", DOUBT_OF_HIDDEN)
    .constant("PARALLEL", PARALLEL)
    .constant("TERRAIN", TERRAIN)
    .constant("MOST_LEAK_OF_CAVITY", MOST_LEAK[0])
    .constant("MOST_LEAK_OF_HOLDER", MOST_LEAK[1])
    .constant("RUN_BITS", RUN_BITS)
    .constant("AFAR", AFAR)
    .constant("SOFTENING", SOFTENING)
    .constant("SOUND_ON_SOLID", SOUND[0])
    .constant("SOUND_ELSEWHERE", SOUND[1])
    .constant("LEAST_DEPTH", LEAST_DEPTH)
    .constant("LEAST_GAIN", LEAST_GAIN)
    .code("orient.cu", include_str!("orient.cu"))
    .code("sides.cuh", include_str!("sides.cuh"))
    .code("look.cuh", include_str!("look.cuh"))
    .code("spots.cuh", include_str!("spots.cuh"))
    .code("pyramid.cuh", include_str!("pyramid.cuh"))
    .code("scanner.cuh", include_str!("scanner.cuh"))
    .code("sky.cuh", include_str!("sky.cuh"))
    .code("review.cuh", include_str!("review.cuh"))
});

pub(super) fn fit_and_orient<T: Coordinate>(
    cx: &AnyContext,
    task: Task<'_, T>,
    fitted: &mut Fitted,
    alarm: &mut Alarm<'_>,
) -> Result<()> {
    // A thread holds the list, in f64 too.
    let (Task { tree, points, options }, list) = (task, List::of(task.options.k, DType::F32));
    let (stream, fit) = (cx.stream(), FIT.get((T::DTYPE, list)));
    if options.facing == Facing::Outward {
        load_together(stream, &[fit, ORIENT.get(T::DTYPE)])?;
    }
    let schedule =
        Schedule::new(cx, tree, Queries::new(points, Order::Of(tree)), &mut Alarm::off())?;
    let viewpoint = if let Facing::Toward(place) = options.facing { Some(place) } else { None };
    let request = Request {
        viewpoint: viewpoint.unwrap_or_default(),
        normals: (&mut fitted.normals).into(),
        variation: (&mut fitted.variation).into(),
        neighbors: or_null(&mut fitted.neighbors),
        k: options.k as u32,
        alarm: alarm.flag(),
        has_viewpoint: viewpoint.is_some().into(),
    };
    // SAFETY: the tree is fenced, and each array has the task's shape.
    unsafe {
        fit.load(stream)?.find_nearest(
            Launch::over(stream, schedule.len, list.threads()),
            schedule.asking,
            request,
        )?
    };
    alarm.seal()?;
    if options.facing == Facing::Outward { orient(cx, task, &schedule, request) } else { Ok(()) }
}

fn orient<T: Coordinate>(
    cx: &AnyContext,
    task: Task<'_, T>,
    schedule: &Schedule,
    request: Request,
) -> Result<()> {
    let (asking, len, scratch) = (schedule.asking, schedule.len, cx.scratch());
    // Each round at least halves the trees that are not yet whole.
    let rounds = most_bits(task);
    let (mut doubts, mut verdicts) = (blank(scratch, len * task.options.k)?, scratch.zeros(len)?);
    let (mut links, mut hooks, mut best) =
        (blank(scratch, len)?, blank(scratch, len)?, blank(scratch, len)?);
    let (mut reaches, mut spans, mut patches) =
        (blank(scratch, len)?, blank(scratch, len)?, blank(scratch, len)?);
    let mut scanners = scratch.zeros(task.tree.offsets.members())?;
    let graph = Graph {
        normals: request.normals,
        edges: request.neighbors,
        doubts: (&mut doubts).into(),
        links: (&mut links).into(),
        hooks: (&mut hooks).into(),
        best: (&mut best).into(),
        is_open: PtrMut::NULL,
        verdicts: (&mut verdicts).into(),
        patches: (&mut patches).into(),
        scanners: (&mut scanners).into(),
        k: request.k,
        kept: 0,
    };
    let sides = Sides {
        parts: PtrMut::NULL,
        spans: (&mut spans).into(),
        // No round runs meanwhile.
        listed: graph.hooks,
        up: up_in(task.tree.dimensions),
        turns_per_angle: turns_per_angle(task.tree.dimensions, task.options.k),
    };
    let (kernels, launch) =
        (ORIENT.get(T::DTYPE).load(cx.stream())?, Launch::over(cx.stream(), len, THREADS));
    // SAFETY: each edge names a row or none, and each kernel writes what later ones read.
    unsafe {
        kernels.measure_reaches(launch, asking, graph, (&mut reaches).into())?;
        kernels.weigh_edges(
            launch,
            asking,
            graph,
            request.variation.into(),
            (&reaches).into(),
            sides.spans,
        )?;
        let by_members = Launch::new(cx.stream(), scanners.len(), SPOTS as u32);
        kernels.find_scanners(by_members, asking, graph, sides)?;
    }
    let grow = |limit: u32, kept: u8| -> Result<()> {
        let mut is_open = scratch.zeros(rounds as usize)?;
        let graph = Graph { is_open: (&mut is_open).into(), kept: kept.into(), ..graph };
        // SAFETY: as above.
        (0..rounds).try_for_each(|round| unsafe {
            kernels.offer_edges(launch, asking, graph, round, limit)?;
            kernels.hook_trees(launch, asking, graph, round)?;
            kernels.flatten_trees(launch, asking, graph, round)
        })
    };
    let sum_parts = || -> Result<_> {
        let mut parts = scratch.zeros(len)?;
        let sides = Sides { parts: (&mut parts).into(), ..sides };
        // SAFETY: as above.
        unsafe {
            kernels.sum_centres(launch, asking, graph, sides)?;
            kernels.count_votes(launch, asking, graph, sides)?;
        }
        Ok((sides, parts))
    };
    let judge = |kept: u8, bits: u8| -> Result<_> {
        let (mut sights, graph) = (scratch.zeros(len)?, Graph { kept: kept.into(), ..graph });
        let by_tasks = Launch::new(cx.stream(), 3 * len.div_ceil(THREADS as usize), THREADS);
        // SAFETY: as above, and the tree is fenced.
        unsafe {
            kernels.count_patches(launch, asking, graph, (&mut sights).into())?;
            kernels.look_around(
                by_tasks,
                asking,
                graph,
                sides.spans.into(),
                (&mut sights).into(),
            )?;
            kernels.judge_patches(launch, asking, graph, (&sights).into(), bits.into())?;
        }
        Ok(sights)
    };
    grow(SURE, 0)?;
    let sights = judge(0, u8::MAX)?;
    grow(u32::MAX, LOOKED)?;
    // SAFETY: as above.
    unsafe { kernels.weigh_seams(launch, asking, graph, (&sights).into())? };
    drop(sights);
    grow(FAIR, SETTLED)?;
    judge(SETTLED, SETTLED | TURNED)?;
    grow(u32::MAX, SETTLED)?;
    drop(doubts);
    // SAFETY: as above, and each `Sides` is used while its parts live. No later kernel reads the doubts.
    unsafe {
        let (sides, trees) = sum_parts()?;
        kernels.turn_outward(launch, asking, graph, sides)?;
        drop(trees);
        kernels.join_trees(launch, asking, graph)?;
        kernels.link_to_parts(launch, asking, graph)?;
        let (sides, _parts) = sum_parts()?;
        turn_back(cx, task, asking, graph, sides)?;
        kernels.list_closed_parts(launch, asking, graph, sides)?;
        kernels.find_holders(launch, asking, graph, sides)?;
        kernels.sum_windings(launch, asking, graph, sides)?;
        kernels.turn_cavities(launch, asking, graph, sides)?;
        kernels.face_scanners(launch, asking, graph, sides.spans.into())
    }
}

/// The logarithm of the largest member's length.
fn most_bits<T: Coordinate>(task: Task<'_, T>) -> u32 {
    task.tree.offsets.ranges().map(|rows| rows.len()).fold(1, usize::max).ilog2()
}

/// # Safety
/// The arrays of the finished forest must be live.
unsafe fn turn_back<T: Coordinate>(
    cx: &AnyContext,
    task: Task<'_, T>,
    asking: Asking,
    graph: Graph,
    sides: Sides,
) -> Result<()> {
    let (len, scratch, kernels) =
        (task.points.len(), cx.scratch(), ORIENT.get(T::DTYPE).load(cx.stream())?);
    let over = |threads| Launch::over(cx.stream(), threads, THREADS);
    let (mut roots, mut rows) = (blank::<u32>(scratch, len)?, blank(scratch, len)?);
    let review =
        Review { roots: (&mut roots).into(), rows: (&mut rows).into(), ..Review::zeroed() };
    // SAFETY: each turn writes its pair.
    unsafe { kernels.key_by_parts(over(len), asking, graph, sides, review)? };
    sort_pairs(scratch, &mut roots, &mut rows, len.ilog2() + 1)?;
    let (mut windings, mut gains) = (blank(scratch, len)?, scratch.zeros(len)?);
    let runs = blank::<Run<T>>(scratch, slots_for(len))?;
    let review = Review {
        roots: (&mut roots).into(),
        rows: (&mut rows).into(),
        windings: (&mut windings).into(),
        runs: PtrMut::at(runs.device_ptr()),
        gains: (&mut gains).into(),
    };
    // SAFETY: each part has slots of its own, and a level is written before the next reads it.
    unsafe {
        kernels.bound_parts(over(len), asking, sides, review)?;
        for is_for_gains in 0..2 {
            kernels.list_points(over(len), asking, graph, sides, review, is_for_gains)?;
            for level in 1..=most_bits(task) / RUN_BITS {
                kernels.join_runs(over(len >> (RUN_BITS * level)), asking, sides, review, level)?;
            }
            kernels.sum_turns(over(len), asking, graph, sides, review, is_for_gains)?;
        }
        kernels.turn_patches(over(len), asking, graph, review)
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_normals() {
    FIT.assert_compile([
        (DType::F32, List::of(20, DType::F32)),
        (DType::F64, List::of(8, DType::F32)),
    ]);
    ORIENT.assert_compile(crate::real::DTYPES);
}
