//! One call of a model with fixed capacities, and all that its replays need.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use cuscratch_alloc::internal::{GraphMemory, Notice, Reads, branches, padding};
use cuscratch_alloc::{AnyContext, Error, Result, Stream, View};
use parking_lot::Mutex;

use super::exchange::{self, Report};
use super::survey::{Extent, Subject};
use super::{Role, Survey};
use crate::engine::refill::{Room, Troubles};
use crate::tree::Member;
use crate::{AnyArray, IndexBox};

pub(super) const ANOTHER_PATH: &str = "a model that makes other grids from one call to the next";

/// It serves one call of the model.
pub struct Plan {
    pub(super) id: u64,
    pub(super) survey: Arc<Survey>,
    /// On a stream that is never captured. All that outlives a replay comes from its results' pool.
    pub(super) home: AnyContext,
    /// For the work of the model itself, and for that on branches.
    pub(super) memory: [GraphMemory; 2],
    /// One element.
    pub(super) input_rows: AnyArray<u64>,
    pub(super) troubles: Mutex<Notice<Troubles>>,
    pub(super) made: Mutex<Made>,
    reads: Arc<Reads>,
    report: Mutex<Option<Report>>,
}

/// What the call has left with its plan.
#[derive(Default)]
pub(super) struct Made {
    pub(super) grids: Vec<Room>,
    /// The survey has the answers.
    pub(super) questions: Vec<Question>,
    pub(super) packed: Vec<Arc<AnyArray<u8>>>,
    /// The addresses that those were made from.
    pub(super) sources: Vec<Range<u64>>,
    /// The first thing that it did which a replay cannot.
    pub(super) refusal: Option<&'static str>,
}

/// Something about grids that has steered the model.
#[derive(Clone, Copy)]
pub(super) enum Question {
    LiesWithin(usize, IndexBox),
    HaveAsMany(Count, Count),
}

/// The voxels of a batch: one that the plan has made, or one from before.
#[derive(Clone, Copy)]
pub(super) enum Count {
    Of(usize),
    Known(usize),
}

/// The rows that one replay had.
pub struct Counted {
    input: usize,
    grids: Vec<usize>,
}

impl Counted {
    /// The length that a result had.
    pub fn len(&self, Extent { subject, len }: Extent) -> usize {
        len * match subject {
            None => 1,
            Some(Subject::Input) => self.input,
            Some(Subject::Grid(index)) => self.grids[index],
        }
    }

    fn answer(&self, question: Question, members: &[Vec<Member>]) -> bool {
        let count = |count| match count {
            Count::Of(index) => self.grids[index],
            Count::Known(voxels) => voxels,
        };
        match question {
            Question::LiesWithin(index, bounds) => lie_within(&members[index], bounds),
            Question::HaveAsMany(a, b) => count(a) == count(b),
        }
    }
}

pub(super) fn lie_within(members: &[Member], bounds: IndexBox) -> bool {
    let mut boxes = members.iter().map(|member| member.census.bounds);
    boxes.all(|own| own.is_empty() || own.intersection(bounds) == own)
}

/// Where the model reads one of its inputs.
#[derive(Clone, Copy)]
pub struct Padded {
    /// It is aligned as a buffer's is.
    pub address: u64,
    /// With any padding.
    pub bytes: usize,
    /// What the padding holds.
    pub filler: Filler,
}

/// What follows an input.
#[derive(Clone, Copy)]
pub enum Filler {
    /// This, throughout.
    Byte(u8),
    /// So many of its own first bytes, over and over. Its length is a multiple of that.
    FirstBytes(usize),
}

impl Plan {
    /// Its memory comes from the results' pool of `home`.
    pub fn new(survey: &Arc<Survey>, home: &AnyContext) -> Result<Arc<Self>> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let unexplained = |_, _| Error::overflow("a runner's grid did not fit");
        Ok(Arc::new(Self {
            id: NEXT.fetch_add(1, Relaxed),
            survey: survey.clone(),
            home: home.clone(),
            memory: [GraphMemory::in_order(home.output()), GraphMemory::unshared(home.output())],
            input_rows: home.output().zeros(1)?,
            troubles: Notice::unposted(home.stream(), unexplained)?.into(),
            made: Mutex::default(),
            reads: Reads::new(),
            report: Mutex::default(),
        }))
    }

    /// The context for work that is captured on `stream`.
    pub fn captured_on(&self, stream: &Stream) -> AnyContext {
        let (cx, pool) = (self.home.with_stream(stream.clone()), self.memory[0].pool());
        cx.with_scratch_in(pool.clone()).with_output_in(pool)
    }

    /// Queues a copy of `given`, which has `rows` rows, and fills up the rest.
    ///
    /// # Safety
    /// `padded` must be memory of the plan's device, at least as large, that is valid on `stream`.
    pub unsafe fn load(
        &self,
        stream: &Stream,
        given: View<'_, u8>,
        rows: usize,
        padded: Padded,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            exchange::load(stream, &given.fence("inputs", stream)?, padded, rows, &self.input_rows)
        }
    }

    /// Does `work`, whose operators go to `stream`, with the survey's grids of fixed capacity. The stream may be
    /// being captured.
    pub fn follow<R>(
        self: &Arc<Self>,
        stream: &Stream,
        work: impl FnOnce() -> Result<R>,
    ) -> Result<R> {
        let whole = || {
            let padded = || padding::with(self.survey.capacities(), work);
            let result = Role::Following(self.clone()).play(stream.device(), padded);
            let made = self.made.lock();
            // A count that was not true may be why it has failed.
            made.refusal.map_or(Ok(()), |what| Err(Error::capture(what)))?;
            let result = result?;
            if made.grids.len() < self.survey.grids.len()
                || made.questions.len() < self.survey.answers.len()
            {
                return Err(Error::capture(ANOTHER_PATH));
            }
            if stream.queue().is_some() {
                self.report.lock().insert(Report::new(&self.home, &made)?).queue(stream, &made)?;
            }
            Ok(result)
        };
        match stream.queue().map_or(Ok(false), |queue| queue.is_capturing())? {
            true => branches::track(stream, &self.reads, whole),
            false => whole(),
        }
    }

    /// Whether all buffers that the call has read are still there.
    pub fn can_replay(&self) -> bool {
        self.reads.are_alive()
    }

    /// Waits for the call or for a replay of it, on an input of `rows` rows. `None` if the plan did not hold.
    pub fn wait(&self, stream: &Stream, rows: usize) -> Result<Option<Counted>> {
        let troubles = self.troubles.lock().take(stream)?;
        let made = self.made.lock();
        let (members, has_same_weights) = match &mut *self.report.lock() {
            // SAFETY: the wait above was for its kernel.
            Some(report) => unsafe { report.read(&made) },
            None => (made.grids.iter().map(|room| room.layout.members.clone()).collect(), true),
        };
        let voxels = |members: &Vec<Member>| members.last().map_or(0, |last| last.row_range().end);
        let counted = Counted { input: rows, grids: members.iter().map(voxels).collect() };

        let mut needs = self.survey.grids.iter().zip(&counted.grids);
        let mut asked = made.questions.iter().zip(&self.survey.answers);
        let holds = troubles.are_none()
            && has_same_weights
            && needs.all(|(need, &voxels)| !need.follows_input || voxels == rows)
            && asked.all(|(&question, &answer)| counted.answer(question, &members) == answer);
        Ok(holds.then_some(counted))
    }

    /// For an error under a plan, on an input that the model has just taken with no padding.
    pub fn blame(error: Error) -> Error {
        match error {
            Error::InvalidArgument { .. } | Error::NonFinite { .. } | Error::OutOfRange { .. } => {
                Error::capture(format!("a step that fails once it is given padding rows ({error})"))
            }
            other => other,
        }
    }

    /// For a plan that has failed on the very input that it was made for.
    pub fn misfit() -> Error {
        Error::capture(
            "a model whose grids take in padding rows, or differ from one call to the next,",
        )
    }
}
