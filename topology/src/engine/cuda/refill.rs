//! Refills on a GPU. Every size comes from a capacity, so the same launches serve any contents.

use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::{AnyContext, Result};
use cuscratch_kernel::{Launch, Program, PtrMut, device_struct, kernels};

use super::bin::{DRAFTS_PER_BLOCK, union_of};
use super::frame::Frame;
use super::table::{Drafts, Table};
use super::{
    Cuda, DeviceStep, SHARED, Scatter, State, counting_launch, input_source, mark, upload_rule,
    write,
};
use crate::AnyGrids;
use crate::engine::refill::{Room, Target, Troubles};
use crate::engine::{self, Input, Step};
use crate::grid::any::Renewed;
use crate::tree::{Census, Counts, Leaf, Preamble};

/// A rule marks some lower nodes that turn out empty. The table has room for all that it can mark,
/// up to this many for each lower node of a batch, or the least number if that is more.
const MARKS_PER_LOWER: u64 = 16;
const LEAST_MARKS: u64 = 512;
/// Scattering has this many times the target's room, so that it can count most results that do not
/// fit.
const SLACK: u64 = 2;
/// Each block of a small frame lays the members out for itself, which spares a launch. Their stores
/// take turns, so this limits the blocks times the members.
const MOST_REPEATS: usize = 4096;

device_struct! {
    #[derive(Clone, Copy, Pod, Zeroable)]
    struct DeviceStatus {
        is_void: PtrMut<u32>,
        /// These two are in the host's memory, so they are touched only when there is news.
        troubles: PtrMut<Troubles>,
        /// The host's copy of `is_void`, or null.
        is_spoilt: PtrMut<u64>,
    }
}

kernels! {
    struct Kernels {
        fn lay_out(
            table: Table,
            rule: DeviceStep,
            room: Counts,
            status: DeviceStatus,
            preambles: PtrMut<Preamble>,
            frame: Frame,
        );
    }
}

static LAY_OUT: Program<Kernels> = Program::new("lay_out", || {
    Frame::source(input_source())
        .constant("TOO_SMALL", Troubles::TOO_SMALL)
        .constant("UNCOUNTED", Troubles::UNCOUNTED)
        .constant("ESCAPED", Troubles::ESCAPED)
        .code("lay_out.cu", include_str!("lay_out.cu"))
});

pub(crate) fn refill_by_rule(
    cx: &AnyContext,
    rule: &dyn engine::Rule,
    sources: &[&AnyGrids],
    target: Target<'_>,
) -> Result<()> {
    let members = 0..target.room.len();
    let given = sources.iter().fold(Counts::default(), |sum, source| sum + source.layout.total);
    let lowers = u64::from(given.lowers.max(target.capacity().lowers));
    let marks = rule.reach().most_lowers()(given).min(LEAST_MARKS.max(MARKS_PER_LOWER * lowers));
    let drafts = Drafts::new(cx, marks.max(1), members.len())?;
    let inputs = sources.iter().map(|source| Input::Trees(source, members.clone())).collect();
    let step = Step { rule, inputs, members };
    let (rule, _inputs, _boxes) = upload_rule(cx, &step)?;
    mark(cx.stream(), &drafts, rule, &step, given.leaves)?;
    finish(cx, &step, State { drafts, rule, _inputs, _boxes }, target)
}

pub(crate) fn refill_by_scatter<S: Scatter>(
    cx: &AnyContext,
    scatter: &S,
    target: Target<'_>,
) -> Result<()> {
    const { assert!(S::EXACT) };
    let (stream, room, members) = (cx.stream(), target.capacity(), target.room.len());
    let mut drafts = Drafts::new(cx, (SLACK * u64::from(room.lowers)).max(1), members)?;
    drafts.table.leaf_room = SLACK * room.leaves;
    let (table, leaf_room) = (drafts.table, drafts.table.leaf_room as usize);
    let allotting = Launch::over(stream, leaf_room.max(32 * drafts.len), 32 * DRAFTS_PER_BLOCK);
    // SAFETY: the table is fresh and knows how many leaves there are, and allotting clears them.
    let leaves = unsafe {
        let mut leaves = cx.scratch().uninit::<Leaf>(leaf_room)?;
        scatter.mark(table)?;
        SHARED.load(stream)?.allot_leaves(allotting, table, (&mut leaves).into(), PtrMut::NULL)?;
        scatter.fill(table, (&mut leaves).into())?;
        leaves
    };
    let step = union_of(drafts.clone(), leaves, 0..members);
    let (rule, ..) = upload_rule(cx, &step)?;
    finish(cx, &step, State { rule, ..State::bare(drafts) }, target)
}

/// Counts the marked drafts, lays the members out, and writes them.
fn finish(cx: &AnyContext, step: &Step<'_, Cuda>, state: State, target: Target<'_>) -> Result<()> {
    let (stream, room, table) = (cx.stream(), target.capacity(), state.drafts.table);
    let Target { room: Room { grids, preambles }, troubles } = target;
    let Renewed { layout, buffer, is_void, is_watched } =
        grids.renew(vec![Census::EMPTY; step.members.len()])?;
    let (troubles, is_spoilt) = troubles.device_ptrs();
    let status = DeviceStatus {
        is_void: is_void.into(),
        troubles: PtrMut::at(troubles),
        is_spoilt: if is_watched { PtrMut::at(is_spoilt) } else { PtrMut::NULL },
    };
    let (counting, enough) = counting_launch(stream, &state.drafts);
    let frame = Frame::new(step.members.clone(), room.uppers, preambles, layout, buffer);
    // SAFETY: the step's inputs and the target are fenced, there is a preamble for each member, and
    // `lay_out` keeps them within the room.
    unsafe {
        step.rule.program().load(stream)?.count(
            counting,
            table,
            state.rule,
            enough,
            PtrMut::NULL,
        )?;
        write(cx, step, &state, room, frame, |launch| {
            let (kernels, preambles) = (LAY_OUT.load(stream)?, preambles.into());
            let lay_out = |launch, frame| {
                kernels.lay_out(launch, table, state.rule, room, status, preambles, frame)
            };
            if frame.parts as usize * step.members.len() <= MOST_REPEATS {
                return lay_out(launch, frame);
            }
            let shared = SHARED.load(stream)?;
            lay_out(Launch::new(stream, 1, 32), Frame::zeroed())?;
            shared.write_frame(launch, frame)
        })
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_lay_out() {
    cuscratch_kernel::internal::assert_compiles(&LAY_OUT);
}
