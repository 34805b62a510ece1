//! What operators do differently in a runner. Outside one, each of these takes the ordinary way.

use std::mem::offset_of;
use std::ops::Range;
use std::sync::Arc;

use cuscratch_alloc::internal::branches;
use cuscratch_alloc::{AnyContext, Device, Error, Offsets, Result};
use cuscratch_kernel::Ptr;

use super::plan::{ANOTHER_PATH, Count, Question, lie_within};
use super::survey::{Need, Subject};
use super::{Plan, Role};
use crate::engine::refill::{Room, Target};
use crate::tree::Member;
use crate::{AnyArray, AnyBatch, AnyGrids, Grids, IndexBox, Transform};

/// The place of a batch in a plan.
#[derive(Clone, Copy)]
pub(crate) struct Planned {
    plan: u64,
    index: usize,
    pub(crate) usual_rows: usize,
}

impl Planned {
    /// Whether this thread is in the call that made it.
    pub(crate) fn is_current(self) -> bool {
        matches!(Role::current(), Some(Role::Following(plan)) if plan.id == self.plan)
    }
}

/// What a batch is made from.
#[derive(Clone, Copy)]
pub(crate) enum Origin<'a> {
    /// Points or flags, and maybe grids.
    Values,
    /// So many coordinates.
    Voxels(usize),
    /// Other batches, and nothing else that can change.
    Grids(&'a [&'a AnyGrids]),
    /// One batch, by a refill that fences it and touches nothing else, and so can go on a branch.
    Pass(&'a AnyGrids),
}

impl Origin<'_> {
    /// Whether the result can differ from call to call, if those grids can that are `changing`.
    fn changes(self, changing: impl Fn(&AnyGrids) -> bool) -> bool {
        match self {
            Self::Values | Self::Voxels(_) => true,
            Self::Grids(sources) => sources.iter().any(|source| changing(source)),
            Self::Pass(source) => changing(source),
        }
    }
}

/// Whether this thread is in a runner's model.
pub fn is_active(device: Device) -> bool {
    Role::on(device).is_some()
}

/// Whether this thread is in a runner's model, and its arrays have padding rows.
pub fn is_padded(device: Device) -> bool {
    matches!(Role::on(device), Some(Role::Following(_)))
}

/// Fails where arrays [have padding rows](is_padded).
pub fn refuse(device: Device, what: &str) -> Result<()> {
    if is_padded(device) { Err(Error::capture(what)) } else { Ok(()) }
}

/// Tells a survey of lengths that the model has with no padding.
pub fn note_lengths(lengths: Vec<usize>) {
    if let Some(Role::Surveying(survey)) = Role::current() {
        survey.lock().lengths.extend(lengths);
    }
}

/// For a function that cannot fail: makes the call of the model fail once it has ended.
pub(crate) fn note_refusal(what: &'static str) {
    if let Some(Role::Following(plan)) = Role::current() {
        plan.made.lock().refusal.get_or_insert(what);
    }
}

/// A new batch with these transforms: by `exact`, or under a plan by `refill` into a fixed capacity.
pub(crate) fn build(
    cx: &AnyContext,
    origin: Origin<'_>,
    transforms: Vec<Transform>,
    exact: impl FnOnce(Vec<Transform>) -> Result<AnyBatch>,
    refill: impl FnOnce(&AnyContext, Target<'_>) -> Result<()>,
) -> Result<AnyBatch> {
    match Role::on(cx.device()).filter(|_| !transforms.is_empty()) {
        Some(Role::Surveying(survey))
            if origin.changes(|it| survey.lock().ids.contains(&it.id())) =>
        {
            let (batch, mut survey) = (exact(transforms)?, survey.lock());
            let rows = survey.input.now.voxels as usize;
            let follows_input =
                matches!(origin, Origin::Voxels(len) if [len, batch.rows()] == [rows; 2]);
            survey.grids.push(Need::of(batch.counts(), follows_input));
            survey.ids.insert(batch.id());
            Ok(batch)
        }
        Some(Role::Following(plan)) if origin.changes(AnyGrids::is_planned) => {
            plan.build(cx, origin, transforms, refill)
        }
        _ => exact(transforms),
    }
}

/// Does `work`, in a graph on a branch of its own. It must read nothing but `sources`, and
/// [mark](branches::mark_ready) what it makes.
pub fn fork<R>(
    cx: &AnyContext,
    sources: &[&AnyGrids],
    work: impl FnOnce(&AnyContext) -> Result<R>,
) -> Result<R> {
    match Role::on(cx.device()) {
        Some(Role::Following(plan))
            if branches::is_tracked(cx.stream()) && sources.iter().all(|it| it.is_planned()) =>
        {
            let pool = plan.memory[1].pool();
            branches::fork(cx.stream(), || {
                work(&cx.with_scratch_in(pool.clone()).with_output_in(pool))
            })
        }
        _ => work(cx),
    }
}

/// What `make` derives from the fenced memory at `sources`, as a result of the context that it is given.
///
/// Ordinarily that is scratch. A graph makes it once for all replays, unless it computes a source itself.
pub fn constant(
    cx: &AnyContext,
    sources: &[Range<u64>],
    make: impl FnOnce(&AnyContext) -> Result<AnyArray<u8>>,
) -> Result<Arc<AnyArray<u8>>> {
    match Role::on(cx.device()) {
        Some(Role::Surveying(survey)) => {
            survey.lock().sources.extend(sources.iter().map(|it| it.start))
        }
        Some(Role::Following(plan))
            if branches::is_tracked(cx.stream())
                && sources.iter().all(|it| plan.is_lasting(it.start)) =>
        {
            let (packed, mut made) = (Arc::new(make(&plan.home)?), plan.made.lock());
            made.packed.push(packed.clone());
            made.sources.extend_from_slice(sources);
            return Ok(packed);
        }
        _ => {}
    }
    make(&cx.with_output_in_scratch()).map(Arc::new)
}

impl Plan {
    fn build(
        &self,
        cx: &AnyContext,
        origin: Origin<'_>,
        transforms: Vec<Transform>,
        refill: impl FnOnce(&AnyContext, Target<'_>) -> Result<()>,
    ) -> Result<AnyBatch> {
        let index = self.made.lock().grids.len();
        let need = self.survey.grids.get(index).ok_or_else(|| Error::capture(ANOTHER_PATH))?;
        let mut room = Room::new(&self.home, self.home.output(), transforms, need.room, None)?;
        room.upload_headers()?;
        let fill = |cx: &AnyContext| {
            refill(cx, Target { room: &mut room, troubles: &mut self.troubles.lock() })?;
            branches::mark_ready(cx.stream(), room.buffer.device_ptr())
        };
        match origin {
            Origin::Pass(source) => fork(cx, &[source], fill)?,
            _ => fill(cx)?,
        }
        let planned = Planned { plan: self.id, index, usual_rows: need.most.voxels as usize };
        room.grids.fixed.iter_mut().for_each(|fixed| fixed.planned = Some(planned));
        let batch = AnyBatch::of(room.shared());
        self.made.lock().grids.push(room);
        Ok(batch)
    }

    /// What a call computes lies elsewhere in a graph than in the survey.
    fn is_lasting(&self, address: u64) -> bool {
        self.survey.sources.contains(&address) && !self.memory.iter().any(|it| it.holds(address))
    }
}

/// Facts that may steer a model. A plan gives the survey's answer, and checks it after each replay.
#[doc(hidden)]
impl Grids {
    pub fn lies_within(&self, bounds: IndexBox) -> Result<bool> {
        let question = self.planned().map(|planned| Question::LiesWithin(planned.index, bounds));
        ask(&[self], question, || lie_within(&self.layout.members, bounds))
    }

    pub fn has_as_many_voxels(&self, other: &Self) -> Result<bool> {
        let count =
            |of: &Self| of.planned().map_or(Count::Known(of.rows()), |it| Count::Of(it.index));
        let question = Question::HaveAsMany(count(self), count(other));
        let is_planned = self.is_planned() || other.is_planned();
        ask(&[self, other], is_planned.then_some(question), || self.rows() == other.rows())
    }
}

/// There is a `question` if it is about a planned batch. Otherwise `exact` answers.
fn ask(about: &[&Grids], question: Option<Question>, exact: impl FnOnce() -> bool) -> Result<bool> {
    about.iter().try_for_each(|grids| grids.check_plan("grids"))?;
    match (Role::current(), question) {
        (Some(Role::Following(plan)), Some(question)) => {
            let asked = &mut plan.made.lock().questions;
            asked.push(question);
            plan.survey
                .answers
                .get(asked.len() - 1)
                .copied()
                .ok_or_else(|| Error::capture(ANOTHER_PATH))
        }
        (Some(Role::Surveying(survey)), _) => {
            let (answer, mut survey) = (exact(), survey.lock());
            if about.iter().any(|grids| survey.ids.contains(&grids.id())) {
                survey.answers.push(answer);
            }
            Ok(answer)
        }
        _ => Ok(exact()),
    }
}

/// Where the number of an array's rows that are no padding is kept, on its device.
#[derive(Clone, Copy)]
pub struct LiveRows(Ptr<u64>);

impl LiveRows {
    /// For an array with these offsets. Under a plan, its length says whose rows it has.
    pub fn of(device: Device, offsets: &Offsets) -> Self {
        let len = offsets.total();
        Self(match Role::on(device) {
            Some(Role::Surveying(survey)) => {
                survey.lock().lengths.insert(len);
                Ptr::NULL
            }
            Some(Role::Following(plan)) if offsets.members() == 1 => {
                plan.rows_of(len).unwrap_or(Ptr::NULL)
            }
            _ => Ptr::NULL,
        })
    }

    /// Null if all are.
    pub fn on_gpu(self) -> Ptr<u64> {
        self.0
    }

    /// For an array on the host. It is the most that there can be if all are.
    pub fn on_host(self) -> usize {
        // SAFETY: it is the host's memory, of a plan that lasts through the operator's call.
        unsafe { (self.0.address() as *const u64).as_ref() }
            .map_or(usize::MAX, |&rows| rows as usize)
    }
}

impl Plan {
    fn rows_of(&self, len: usize) -> Option<Ptr<u64>> {
        match self.survey.subjects().find(|(_, need)| need.room.voxels == len as u64)?.0 {
            Subject::Input => Some((&self.input_rows).into()),
            Subject::Grid(index) => {
                let made = self.made.lock();
                let member =
                    made.grids.get(index).filter(|room| room.len() == 1)?.directory(0..1).members;
                Some(Ptr::at(member.address() + offset_of!(Member, census.counts.voxels) as u64))
            }
        }
    }
}
