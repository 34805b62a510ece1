use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::internal::{RowsOf, Staged};
use cuscratch_alloc::{AnyContext, Fenced, Result};
use cuscratch_kernel::internal::{Groups, Members, NO_ROW, Variants};
use cuscratch_kernel::{Launch, Program, Ptr, PtrMut, Source, device_struct, kernels};
use cuscratch_topology::Reduction;

use super::lists::{Lists, Named};
use super::{How, Task};
use crate::AnyArray;
use crate::pieces::Piece;

const THREADS: u32 = 256;

device_struct! {
    /// [`Lists`].
    #[derive(Clone, Copy, Pod, Zeroable)]
    struct DeviceLists {
        indices: Ptr<i64>,
        /// Null if all lists are equally long.
        starts: Ptr<i64>,
        points: Members,
        queries: Members,
        query_count: u32,
        pairs: u32,
        is_packed: u32,
        rows_of: u32,
    }

    // A pointer to bytes is one to the program's `Value`.
    #[derive(Clone, Copy, Pod, Zeroable)]
    struct Job {
        /// The rows that are read.
        values: Ptr<u8>,
        weights: Ptr<u8>,
        result: PtrMut<u8>,
        /// Of a row.
        pieces: u64,
        /// The lanes that share a row: a power of two, up to a warp.
        team: u32,
        /// The rows of the result.
        rows: u32,
    }

    /// [`Named`].
    #[derive(Clone, Copy, Pod, Zeroable)]
    struct Names {
        rows: Ptr<u32>,
        queries: Ptr<u32>,
    }
}

kernels! {
    struct Naming {
        fn name_pairs(lists: DeviceLists, rows: PtrMut<u32>, queries: PtrMut<u32>);
    }
}

kernels! {
    struct Kernels {
        fn reduce_lists(job: Job, lists: DeviceLists, record: PtrMut<u32>);
        fn copy_rows(job: Job, names: Names);
        fn spread_lists(job: Job, names: Names, order: Ptr<u32>, starts: Ptr<u32>, record: Ptr<u32>);
        fn weigh_pairs(job: Job, names: Names, upstream: Ptr<u8>);
    }
}

fn lists_source(base: Source) -> Source {
    Members::source(base)
        .declare::<DeviceLists>()
        .constant("NO_ROW", NO_ROW)
        .constant("OF_POINTS", RowsOf::Points as u32)
        .constant("OF_QUERIES", RowsOf::Queries as u32)
        .code("lists.cuh", include_str!("lists.cuh"))
}

static NAMING: Program<Naming> = Program::new("name_pairs", || {
    lists_source(Source::new()).code("name.cu", include_str!("name.cu"))
});

static AGGREGATE: Variants<(Piece, How), Kernels> = Variants::new("aggregate", |(piece, how)| {
    lists_source(piece.source(Source::new()))
        .constant("IS_MEAN", u32::from(how == How::Reduce(Reduction::Mean)))
        .constant("IS_MAX", u32::from(how == How::Reduce(Reduction::Max)))
        .constant("IS_WEIGHTED", u32::from(how == How::Weighted))
        .constant("IS_GATHER", u32::from(how == How::Gather))
        .code("aggregate.cu", include_str!("aggregate.cu"))
});

impl Lists<'_> {
    /// The tables must outlive the launches.
    fn on_gpu(&self, cx: &AnyContext) -> Result<(DeviceLists, [Staged<u64>; 2])> {
        let (points, of_points) = Members::upload(cx, self.search.points.as_slice())?;
        let (queries, of_queries) = Members::upload(cx, self.search.queries.as_slice())?;
        let lists = DeviceLists {
            indices: (&self.indices).into(),
            starts: self.starts.as_ref().map_or(Ptr::NULL, Ptr::from),
            points,
            queries,
            query_count: self.queries() as u32,
            pairs: self.pairs() as u32,
            is_packed: self.search.is_packed.into(),
            rows_of: self.rows_of as u32,
        };
        Ok((lists, [of_points, of_queries]))
    }
}

impl From<&Named> for Names {
    fn from(named: &Named) -> Self {
        Self { rows: (&named.rows).into(), queries: (&named.queries).into() }
    }
}

impl Job {
    /// It reads the first of `arrays`, and all are in whole pieces.
    fn new(
        cx: &AnyContext,
        task: &Task<'_>,
        arrays: &[&Fenced<'_, u8>],
        result: &mut AnyArray<u8>,
        rows: usize,
    ) -> Result<(&'static Kernels, Self)> {
        let piece = Piece::of(task.value, task.channels, arrays.iter().map(|array| ***array));
        let pieces = task.channels / piece.len;
        let job = Self {
            values: arrays[0].into(),
            weights: task.weights.as_ref().map_or(Ptr::NULL, Ptr::from),
            result: result.into(),
            pieces: pieces as u64,
            team: pieces.next_power_of_two().min(32) as u32,
            rows: rows as u32,
        };
        Ok((AGGREGATE.get((piece, task.how)).load(cx.stream())?, job))
    }

    /// A warp for each row of the result, and each team's worth of its pieces.
    fn by_warps<'a>(&self, cx: &'a AnyContext) -> Launch<'a> {
        let tiles = self.pieces.div_ceil(self.team.into()) as usize;
        Launch::over(cx.stream(), 32 * tiles * self.rows as usize, THREADS)
    }
}

pub(super) fn name(cx: &AnyContext, lists: &Lists<'_>, named: &mut Named) -> Result<()> {
    let (launch, (lists, _tables)) =
        (Launch::over(cx.stream(), lists.pairs(), THREADS), lists.on_gpu(cx)?);
    // SAFETY: the lists are fenced, and each array has an entry for each pair.
    unsafe {
        NAMING.load(cx.stream())?.name_pairs(
            launch,
            lists,
            (&mut named.rows).into(),
            (&mut named.queries).into(),
        )
    }
}

pub(super) fn reduce(
    cx: &AnyContext,
    task: &Task<'_>,
    values: &Fenced<'_, u8>,
    result: &mut AnyArray<u8>,
    record: &mut AnyArray<u32>,
) -> Result<()> {
    let (kernels, job) = Job::new(cx, task, &[values], result, task.lists.queries())?;
    let (lists, _tables) = task.lists.on_gpu(cx)?;
    // SAFETY: the kernel holds each start and index to its range, and the record has the aggregation's shape.
    unsafe { kernels.reduce_lists(job.by_warps(cx), job, lists, record.into()) }
}

pub(super) fn copy(
    cx: &AnyContext,
    task: &Task<'_>,
    named: &Named,
    values: &Fenced<'_, u8>,
    result: &mut AnyArray<u8>,
) -> Result<()> {
    let (kernels, job) = Job::new(cx, task, &[values], result, task.lists.pairs())?;
    let launch = Launch::over(cx.stream(), task.lists.pairs() * job.pieces as usize, THREADS);
    // SAFETY: each row that is named exists.
    unsafe { kernels.copy_rows(launch, job, named.into()) }
}

pub(super) fn spread(
    cx: &AnyContext,
    task: &Task<'_>,
    named: &Named,
    Groups { order, starts }: &Groups,
    record: Option<&Fenced<'_, u32>>,
    upstream: &Fenced<'_, u8>,
    result: &mut AnyArray<u8>,
) -> Result<()> {
    let (kernels, job) = Job::new(cx, task, &[upstream], result, task.lists.rows())?;
    let record = record.map_or(Ptr::NULL, Ptr::from);
    // SAFETY: the groups are of the pairs, each of which has a query, and the record has the aggregation's shape.
    unsafe {
        kernels.spread_lists(
            job.by_warps(cx),
            job,
            named.into(),
            order.into(),
            starts.into(),
            record,
        )
    }
}

pub(super) fn weigh(
    cx: &AnyContext,
    task: &Task<'_>,
    named: &Named,
    values: &Fenced<'_, u8>,
    upstream: &Fenced<'_, u8>,
    result: &mut AnyArray<u8>,
) -> Result<()> {
    let (kernels, job) = Job::new(cx, task, &[values, upstream], result, task.lists.pairs())?;
    let launch = Launch::over(cx.stream(), task.lists.pairs() * job.team as usize, THREADS);
    // SAFETY: each row and query that is named exists.
    unsafe { kernels.weigh_pairs(launch, job, named.into(), upstream.into()) }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_aggregate() {
    cuscratch_kernel::internal::assert_compiles(&NAMING);
    let ways =
        [How::Reduce(Reduction::Max), How::Reduce(Reduction::Mean), How::Weighted, How::Gather];
    AGGREGATE.assert_compile(Piece::some().into_iter().zip(ways));
}
