//! The engine on a GPU.

mod bin;
mod frame;
mod place;
mod refill;
mod table;

pub(crate) use bin::{Scatter, bin, load_scatter};
use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::internal::Staged;
use cuscratch_alloc::{AnyContext, Result, Stream};
use cuscratch_kernel::internal::upload_words;
use cuscratch_kernel::{Launch, Program, Ptr, PtrMut, Source, device_struct, kernels};
use frame::Frame;
pub(crate) use refill::{refill_by_rule, refill_by_scatter};
use table::{Drafts, MOST_SLICES};
pub(crate) use table::{Progress, Table, source as table_source};

use super::{Backend, Counted, Input, Loose, Reach, Step};
use crate::tree::{self, Counts, Directory, LEAF_LOG2, LOWER_LOG2, Layout, Leaf, Preamble};
use crate::{AnyArray, IndexBox};

const MARK_THREADS: u32 = 256;
const MARK_BLOCKS_PER_MULTIPROCESSOR: usize = 64;
/// Marking splits each seed among threads until there are about this many.
const ENOUGH_MARKERS_LOG2: u32 = 15;

const PASS_THREADS: u32 = 256;
/// Drafts are cut into slices while that gives no more blocks than this.
const ENOUGH_BLOCKS_PER_MULTIPROCESSOR: u32 = 4;
const COUNT_BLOCKS_PER_MULTIPROCESSOR: usize = 32;

device_struct! {
    /// An [`Input`]. Just one of `trees.bytes`, `leaves` and `boxes` is not null.
    #[derive(Clone, Copy, Pod, Zeroable)]
    pub(crate) struct Voxels {
        trees: Directory,
        table: Table,
        leaves: Ptr<Leaf>,
        boxes: Ptr<IndexBox>,
        /// The number of leaves or boxes, or for a fixed capacity the most that there can be.
        seeds: u64,
        /// Null unless the trees have a fixed capacity.
        is_void: Ptr<u32>,
    }

    /// A [`Step`].
    #[derive(Clone, Copy, Pod, Zeroable)]
    pub(crate) struct DeviceStep {
        input: Voxels,
        /// Most passes have no more than these two, and then upload nothing.
        second_input: Voxels,
        more_inputs: Ptr<Voxels>,
        input_count: u64,
        reach: Reach,
        data: Ptr<u8>,
        bounds: IndexBox,
        has_bounds: u64,
    }

    /// How the threads share one seed: as powers of two, its voxels, and the three axes of its
    /// image.
    #[derive(Clone, Copy, Pod, Zeroable)]
    struct Split {
        voxels_log2: u32,
        axes_log2: [u32; 3],
    }
}

kernels! {
    /// The kernels that are compiled for each rule.
    pub(crate) struct Kernels {
        fn count(table: Table, rule: DeviceStep, enough_blocks: u32, report: PtrMut<u32>);
        fn keep(table: Table, rule: DeviceStep, enough_blocks: u32, leaves: PtrMut<Leaf>);
        fn write(
            table: Table,
            rule: DeviceStep,
            enough_blocks: u32,
            preambles: Ptr<Preamble>,
            placements: Ptr<Counts>,
            batch: PtrMut<u8>,
            leaf_sizes: PtrMut<u16>,
        );
    }
}

kernels! {
    struct SharedKernels {
        fn mark(table: Table, rule: DeviceStep, split: Split);
        fn allot_leaves(table: Table, leaves: PtrMut<Leaf>, report: PtrMut<u32>);
        fn write_frame(frame: Frame);
    }
}

static SHARED: Program<SharedKernels> = Program::new("engine", || {
    Frame::source(input_source())
        .constant("MARK_THREADS", MARK_THREADS)
        .constant("DRAFTS_PER_BLOCK", bin::DRAFTS_PER_BLOCK)
        .code("allot.cu", include_str!("allot.cu"))
        .code("mark.cu", include_str!("mark.cu"))
        .code("frame.cu", include_str!("frame.cu"))
});

fn input_source() -> Source {
    table_source()
        .declare::<DeviceStep>()
        .code("reach.cuh", include_str!("reach.cuh"))
        .code("input.cuh", include_str!("input.cuh"))
}

/// The source of a rule's [`Kernels`]. `gather` must define `struct Gather`, as `slice.cuh` says.
pub(crate) fn source(file_name: &str, gather: &str) -> Source {
    input_source()
        .in_parts()
        .constant("PASS_THREADS", PASS_THREADS)
        .constant("MOST_SLICES", MOST_SLICES as u32)
        .code(file_name, gather)
        .code("slice.cuh", include_str!("slice.cuh"))
        .code("count.cu", include_str!("count.cu"))
        .code("write.cu", include_str!("write.cu"))
}

pub(crate) struct Cuda;

/// A step's drafts, its [`DeviceStep`], and the uploads that the rule points to.
pub(crate) struct State {
    drafts: Drafts,
    rule: DeviceStep,
    _inputs: Option<Staged<u64>>,
    _boxes: Option<Staged<IndexBox>>,
}

impl State {
    fn bare(drafts: Drafts) -> Self {
        Self { drafts, rule: DeviceStep::zeroed(), _inputs: None, _boxes: None }
    }
}

impl Backend for Cuda {
    type Drafts = State;

    fn count<'a>(cx: &AnyContext, step: Step<'a, Self>) -> Result<Counted<'a, Self>> {
        let forecast = step.forecast(cx)?;
        let (rule, _inputs, _boxes) = upload_rule(cx, &step)?;
        let seeds = step.inputs.iter().map(seed_count).max().unwrap_or(0);
        let mut capacity = Drafts::first_capacity(cx, &forecast);
        loop {
            let mut drafts = Drafts::new(cx, capacity, step.members.len())?;
            mark(cx.stream(), &drafts, rule, &step, seeds)?;
            if let Some(censuses) = count(cx.stream(), &mut drafts, rule, step.rule.program())? {
                let drafts = State { drafts, rule, _inputs, _boxes };
                return Ok(Counted { step, drafts, censuses });
            }
            capacity = Drafts::grown(capacity, forecast.most_drafts);
        }
    }

    fn keep(cx: &AnyContext, counted: Counted<'_, Self>) -> Result<Loose<Self>> {
        let Counted { step, drafts: State { drafts, rule, .. }, censuses } = &counted;
        let leaf_count = censuses.iter().map(|census| census.counts.leaves as usize).sum();
        // SAFETY: the kernel writes as many leaves as were counted, and the step's inputs are
        // alive.
        let leaves = unsafe {
            let mut leaves = cx.scratch().uninit(leaf_count)?;
            let (stream, table) = (cx.stream(), drafts.table);
            let per_draft = bin::warp_per_draft(stream, drafts);
            SHARED.load(stream)?.allot_leaves(per_draft, table, PtrMut::NULL, PtrMut::NULL)?;
            let (launch, enough) = block_per_slice(stream, drafts);
            step.rule.program().load(stream)?.keep(
                launch,
                table,
                *rule,
                enough,
                (&mut leaves).into(),
            )?;
            leaves
        };
        Ok(Loose { drafts: counted.drafts, leaves, censuses: counted.censuses })
    }

    fn write(
        cx: &AnyContext,
        counted: Counted<'_, Self>,
        layout: &Layout,
        buffer: &mut AnyArray<u8>,
    ) -> Result<()> {
        let Counted { step, drafts, censuses } = &counted;
        let preambles = step.members.clone().map(|member| layout.preamble(member));
        let preambles = Staged::new(cx.scratch(), preambles.collect())?;
        let most = censuses.iter().fold(Counts::default(), |sum, census| sum + census.counts);
        let frame = Frame::new(step.members.clone(), most.uppers, &preambles, layout, buffer);
        // SAFETY: the layout and the preambles were made from these counts.
        unsafe {
            write(cx, step, drafts, most, frame, |launch| {
                SHARED.load(cx.stream())?.write_frame(launch, frame)
            })
        }
    }
}

/// The last phase. It allocates nothing once it has called `write_frame`.
///
/// # Safety
/// `write_frame` must do so, with preambles that place the step's counted drafts within the batch,
/// and add up to at most `most`.
unsafe fn write(
    cx: &AnyContext,
    step: &Step<'_, Cuda>,
    State { drafts, rule, .. }: &State,
    most: Counts,
    frame: Frame,
    write_frame: impl FnOnce(Launch<'_>) -> Result<()>,
) -> Result<()> {
    let (stream, kernels) = (cx.stream(), step.rule.program().load(cx.stream())?);
    let placements = place::by_sorting(cx, drafts, most.lowers as usize)?;
    write_frame(frame.block_per_part(stream))?;
    let (launch, enough) = block_per_slice(stream, drafts);
    // SAFETY: the caller's promise, and the step's inputs are alive.
    unsafe {
        kernels.write(
            launch,
            drafts.table,
            *rule,
            enough,
            frame.preambles,
            placements.as_ref().map_or(Ptr::NULL, Ptr::from),
            frame.batch,
            frame.leaf_sizes,
        )
    }
}

fn seed_count(input: &Input<'_, Cuda>) -> u64 {
    match input {
        Input::Trees(grids, _) if grids.is_fixed() => grids.layout.total.leaves,
        Input::Trees(grids, members) => {
            grids.layout.members[members.clone()].iter().map(|member| member.counts().leaves).sum()
        }
        Input::Loose(loose) => loose.leaves.len() as u64,
        Input::Boxes(boxes) => boxes.len() as u64,
    }
}

type Uploaded = (DeviceStep, Option<Staged<u64>>, Option<Staged<IndexBox>>);

fn upload_rule(cx: &AnyContext, step: &Step<'_, Cuda>) -> Result<Uploaded> {
    let boxes = match step.inputs[0] {
        Input::Boxes(boxes) => Some(Staged::new(cx.scratch(), boxes.to_vec())?),
        _ => None,
    };
    let describe = |input: &Input<'_, Cuda>| {
        let blank = Voxels { seeds: seed_count(input), ..Voxels::zeroed() };
        match input {
            Input::Trees(grids, members) => {
                let is_void = grids.fixed.as_ref().map_or(Ptr::NULL, |it| (&*it.is_void).into());
                Voxels { trees: grids.directory(members.clone()), is_void, ..blank }
            }
            Input::Loose(loose) => {
                Voxels { table: loose.drafts.drafts.table, leaves: (&loose.leaves).into(), ..blank }
            }
            Input::Boxes(_) => {
                Voxels { boxes: boxes.as_ref().map_or(Ptr::NULL, Ptr::from), ..blank }
            }
        }
    };
    let more: Vec<Voxels> = step.inputs.iter().skip(2).map(describe).collect();
    let more = (!more.is_empty())
        .then(|| upload_words(cx, bytemuck::cast_slice(&more).to_vec()))
        .transpose()?;
    let rule = DeviceStep {
        input: describe(&step.inputs[0]),
        second_input: step.inputs.get(1).map_or(Voxels::zeroed(), describe),
        more_inputs: more.as_ref().map_or(Ptr::NULL, |words| Ptr::at(words.device_ptr())),
        input_count: step.inputs.len() as u64,
        reach: step.rule.reach(),
        data: step.rule.data(),
        bounds: step.rule.bounds().unwrap_or(IndexBox::EMPTY),
        has_bounds: step.rule.bounds().is_some().into(),
    };
    Ok((rule, more, boxes))
}

fn mark(
    stream: &Stream,
    drafts: &Drafts,
    rule: DeviceStep,
    step: &Step<'_, Cuda>,
    seeds: u64,
) -> Result<()> {
    let by_voxel = rule.reach.marks_by_voxel();
    let spans = match step.inputs[0] {
        Input::Boxes(boxes) => {
            let extents = boxes.iter().map(|bounds| bounds.cells(LEAF_LOG2).extent());
            extents.fold([1; 3], |most, extent| std::array::from_fn(|i| most[i].max(extent[i])))
        }
        _ => rule.reach.axes.map(|axis| axis.span(if by_voxel { 0 } else { LEAF_LOG2 }, LEAF_LOG2)),
    };
    // A thread marks a whole lower node's run along z at once.
    let runs = [spans[0], spans[1], spans[2].div_ceil(1 << LOWER_LOG2)];
    let mut spare_log2 = ENOUGH_MARKERS_LOG2.saturating_sub(seeds.max(1).ilog2());
    let axes_log2 = runs.map(|runs| {
        let log2 = runs.next_power_of_two().ilog2().min(spare_log2);
        spare_log2 -= log2;
        log2
    });
    let split = Split { voxels_log2: if by_voxel { 3 * LEAF_LOG2 } else { 0 }, axes_log2 };
    let markers = seeds << (split.voxels_log2 + axes_log2.iter().sum::<u32>());
    let launch = Launch::over(stream, markers as usize, MARK_THREADS)
        .at_most_per_multiprocessor(MARK_BLOCKS_PER_MULTIPROCESSOR);
    // SAFETY: the table is fresh, and the step's inputs are alive and fenced.
    unsafe { SHARED.load(stream)?.mark(launch, drafts.table, rule, split) }
}

/// Waits for the host. `None` if marking overflowed the table.
fn count(
    stream: &Stream,
    drafts: &mut Drafts,
    rule: DeviceStep,
    program: &Program<Kernels>,
) -> Result<Option<Vec<tree::Census>>> {
    let kernels = program.load(stream)?;
    let (launch, enough) = counting_launch(stream, drafts);
    // SAFETY: the rule's inputs are alive, and the report has room for the table's.
    let report = drafts.wait_for_report(stream, |table, report| unsafe {
        kernels.count(launch, table, rule, enough, report)
    })?;
    Ok((!report.overflowed).then_some(report.censuses))
}

fn counting_launch<'a>(stream: &'a Stream, drafts: &Drafts) -> (Launch<'a>, u32) {
    let (launch, enough) = block_per_slice(stream, drafts);
    (launch.at_most_per_multiprocessor(COUNT_BLOCKS_PER_MULTIPROCESSOR), enough)
}

/// Only the device may know how many drafts there are, so it cuts them itself, by the number of
/// blocks that comes with the launch.
fn block_per_slice<'a>(stream: &'a Stream, drafts: &Drafts) -> (Launch<'a>, u32) {
    let processors = stream.multiprocessors();
    let enough = ENOUGH_BLOCKS_PER_MULTIPROCESSOR * processors;
    let blocks = (MOST_SLICES * drafts.len).min(enough as usize).max(drafts.len).max(1);
    (Launch::new(stream, blocks, PASS_THREADS), enough)
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_engine() {
    cuscratch_kernel::internal::assert_compiles(&SHARED);
}
