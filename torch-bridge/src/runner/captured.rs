//! One graph of a model, and the tensors that it reads and writes.

use std::cell::RefCell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;

use cuscratch_alloc::internal::Recording;
use cuscratch_alloc::{
    AnyContext, AnyPool, Context, Determinism, Device, Error, Result, Stream, Tracked, TrackedPool,
};
use cuscratch_topology::internal::runner::{
    Counted, Extent, Filler, Padded, Plan, Settings, Survey,
};
use tch::{Kind, Tensor};

use super::{Model, trial};
use crate::call::{OrError, copy_of, unwritten};
use crate::shim::{self, Facts, TorchGraph, Watch};
use crate::streams::{current_on, with_current};
use crate::{Ops, TorchBuffer};

thread_local!(static CAPTURING: RefCell<Option<Stream>> = const { RefCell::new(None) });

/// Whether a runner on this thread is capturing `stream`.
pub(crate) fn is_capturing(stream: &Stream) -> bool {
    CAPTURING.with_borrow(|own| own.as_ref() == Some(stream))
}

/// Those of a first input, if it is one to pad.
pub(super) fn padded_rows(input: &Tensor) -> Option<usize> {
    (1..=2).contains(&input.dim()).then(|| input.size()[0] as usize)
}

/// The fields are in the order in which they must be dropped.
pub(super) struct Captured {
    outputs: Vec<Tensor>,
    plan: Arc<Plan>,
    /// With the tensors that it reads. `None` in a rehearsal.
    graph: Option<(TorchGraph, Watch)>,
    inputs: Vec<Input>,
    /// For each axis of each output.
    extents: Vec<Vec<Extent>>,
    switches: Switches,
    survey: Arc<Survey>,
    home: AnyContext,
}

struct Input {
    tensor: Tensor,
    is_padded: bool,
}

/// Those of torch's settings that choose kernels.
#[derive(PartialEq)]
struct Switches(Option<Kind>, bool, Determinism);

impl Switches {
    fn on(device: Device) -> Result<Self> {
        Ok(Self(shim::autocast_kind(device)?, shim::allows_tf32()?, shim::determinism()))
    }
}

impl Captured {
    pub(super) fn new(
        settings: Settings,
        survey: &Arc<Survey>,
        model: Model<'_>,
        given: &[&Tensor],
        exact: &trial::Exact,
    ) -> Result<Self> {
        let (device, own) =
            (Facts::of("inputs", given[0])?.device(), TrackedPool::<TorchBuffer>::default());
        let pool = AnyPool::new::<Tracked<TorchBuffer>>(own.clone());
        let home =
            Context::new(current_on(device)?).with_scratch_in(pool.clone()).with_output_in(pool);
        let inputs = given.iter().map(|input| Input::like(input, padded_rows(given[0]), survey));
        let mut captured = Self {
            outputs: Vec::new(),
            plan: Plan::new(survey, &home)?,
            graph: None,
            inputs: inputs.collect::<Result<_>>()?,
            extents: Vec::new(),
            switches: Switches::on(device)?,
            survey: survey.clone(),
            home,
        };
        captured.try_out(model, given, exact)?;
        if device == Device::Cpu {
            return Ok(captured);
        }

        let graph = &captured.record(model)?.0;
        if settings.max_bytes.is_some() {
            let of_graph = graph.bytes()?;
            let of_inputs = captured.inputs.iter().map(Input::bytes).sum::<usize>();
            settings.admit(of_graph + of_inputs + own.usage().current_bytes)?;
        }
        captured.run(model, given)?.ok_or_else(Plan::misfit)?;
        Ok(captured)
    }

    /// Calls the model under a plan, and learns from that which axes have padding.
    fn try_out(&mut self, model: Model<'_>, given: &[&Tensor], exact: &trial::Exact) -> Result<()> {
        self.load(given)?;
        let outcome = trial::hold(&self.survey.clone(), exact, || {
            self.follow(model).map(|outputs| self.outputs = outputs)
        });
        let counted = self.wait(given)?;
        outcome?;
        let counted = counted.ok_or_else(Plan::misfit)?;
        for (index, (padded, exact)) in self.outputs.iter().zip(&exact.results).enumerate() {
            let axes = exact.size().into_iter().zip(padded.size());
            let extents =
                axes.map(|(exact, padded)| self.survey.extent(exact as usize, padded as usize, 1));
            let extents =
                extents.collect::<Option<Vec<_>>>().filter(|_| exact.dim() == padded.dim());
            let extents = extents.ok_or_else(|| {
                Error::capture(format!("result {index}, whose shape {:?} follows the data but not its points or voxels,", exact.size()))
            })?;
            let tried = cut(padded, &extents, &counted)?;
            if self.survey.is_first && !trial::agree(exact, &tried).or_error()? {
                return Err(Error::capture(format!(
                    "a step towards result {index}, which would count padding rows,"
                )));
            }
            self.extents.push(extents);
        }
        Ok(())
    }

    /// Loads the inputs, and calls the model under a fresh plan.
    fn call(&mut self, model: Model<'_>, given: &[&Tensor]) -> Result<()> {
        self.plan = Plan::new(&self.survey, &self.home)?;
        self.load(given)?;
        self.outputs = self.follow(model)?;
        Ok(())
    }

    fn follow(&self, model: Model<'_>) -> Result<Vec<Tensor>> {
        let inputs = Vec::from_iter(self.inputs.iter().map(|input| input.tensor.shallow_clone()));
        self.plan.follow(&current_on(self.home.device())?, || model(&inputs))
    }

    /// Captures the model on a stream that nobody else can queue work on.
    ///
    /// torch does not recover from a capture that has been broken. So a first one, which is thrown away,
    /// shows whether the model would do that.
    fn record(&mut self, model: Model<'_>) -> Result<&(TorchGraph, Watch)> {
        let stream = Stream::new(self.home.device())?;
        self.outputs.clear();
        CAPTURING.set(Some(stream.clone()));
        scopeguard::defer!(CAPTURING.set(None));

        self.plan = Plan::new(&self.survey, &self.home)?;
        with_current(&stream, || {
            let mut recording = Recording::begin(&stream)?;
            self.follow_watched(model)?;
            recording.end()
        })?;
        self.plan = Plan::new(&self.survey, &self.home)?;
        let (graph, (watch, outputs)) =
            with_current(&stream, || TorchGraph::capture(|| self.follow_watched(model)))?;
        self.outputs = outputs;
        Ok(self.graph.insert((graph, watch)))
    }

    /// The model has just run on the same inputs, so if torch fails now, the capture is why.
    fn follow_watched(&self, model: Model<'_>) -> Result<(Watch, Vec<Tensor>)> {
        // tch's operators panic where they fail.
        match Watch::over(|| panic::catch_unwind(AssertUnwindSafe(|| self.follow(model))))? {
            (watch, Err(_) | Ok(Err(Error::Torch { .. }))) => {
                Err(Error::capture(format!("torch's `{}`", watch.last_operator())))
            }
            (watch, Ok(outputs)) => Ok((watch, outputs?)),
        }
    }

    pub(super) fn admits(&self, given: &[&Tensor]) -> Result<bool> {
        let rows = padded_rows(given[0]).filter(|&rows| rows <= self.survey.input_rows());
        let fits = |(given, own): (&&Tensor, &Input)| {
            let (shape, mut expected) = (given.size(), own.tensor.size());
            if own.is_padded {
                expected[0] = rows.map_or(-1, |rows| rows as i64);
            }
            shape == expected
                && given.kind() == own.tensor.kind()
                && given.device() == own.tensor.device()
        };
        Ok(given.iter().zip(&self.inputs).all(fits)
            && self.switches == Switches::on(self.home.device())?
            && self.plan.can_replay()
            && self.graph.as_ref().map_or(Ok(true), |(_, watch)| watch.reads_are_in_place())?)
    }

    /// `None` if the plan does not hold for these inputs, which it [admits](Self::admits).
    pub(super) fn run(
        &mut self,
        model: Model<'_>,
        given: &[&Tensor],
    ) -> Result<Option<Vec<Tensor>>> {
        match &self.graph {
            // SAFETY: the plan and the inputs are all that it owns, and all else that it reads is in place.
            Some((graph, _)) => self.load(given).and_then(|()| unsafe { graph.replay() })?,
            None => self.call(model, given)?,
        }
        // They are queued before their lengths are known, which spares a second wait.
        let copies = self.outputs.iter().map(copy_of).collect::<Result<Vec<_>>>();
        let (Some(counted), copies) = (self.wait(given)?, copies?) else { return Ok(None) };
        copies
            .iter()
            .zip(&self.extents)
            .map(|(copy, extents)| cut(copy, extents, &counted).map(Some))
            .collect()
    }

    fn load(&self, given: &[&Tensor]) -> Result<()> {
        let (call, rows) = (Ops::new().on(self.home.device())?, padded_rows(given[0]).unwrap_or(0));
        for (given, own) in given.iter().zip(&self.inputs) {
            // Whatever torch's operators do with a row, they can do with its copies.
            let row_bytes = own.bytes() / if own.is_padded { self.survey.input_rows() } else { 1 };
            let filler =
                if given.numel() == 0 { Filler::Byte(0) } else { Filler::FirstBytes(row_bytes) };
            let padded =
                Padded { address: own.tensor.data_ptr() as u64, bytes: own.bytes(), filler };
            // SAFETY: it is ours, and was made for this input or admits it. The last run has been waited for.
            unsafe {
                self.plan.load(
                    call.cx.stream(),
                    call.input("inputs", given, &[])?.view()?,
                    rows,
                    padded,
                )?
            };
        }
        Ok(())
    }

    fn wait(&self, given: &[&Tensor]) -> Result<Option<Counted>> {
        self.plan.wait(&current_on(self.home.device())?, padded_rows(given[0]).unwrap_or(0))
    }
}

impl Input {
    /// It is padded if it has `rows` rows.
    fn like(given: &Tensor, rows: Option<usize>, survey: &Survey) -> Result<Self> {
        let mut shape = given.size();
        let is_padded = rows.is_some_and(|rows| shape.first() == Some(&(rows as i64)));
        if is_padded {
            shape[0] = survey.input_rows() as i64;
        }
        let (scalar_type, kind) =
            (Facts::of("inputs", given)?.scalar_type, given.f_kind().or_error()?);
        // SAFETY: each call loads it first.
        Ok(Self { tensor: unsafe { unwritten(given, &shape, scalar_type, kind)? }, is_padded })
    }

    fn bytes(&self) -> usize {
        self.tensor.numel() * self.tensor.kind().elt_size_in_bytes()
    }
}

/// Without its padding.
fn cut(padded: &Tensor, extents: &[Extent], counted: &Counted) -> Result<Tensor> {
    let mut axes = (0..).zip(extents).zip(padded.size());
    axes.try_fold(padded.shallow_clone(), |tensor, ((axis, &extent), len)| {
        match counted.len(extent) as i64 {
            live if live == len => Ok(tensor),
            live => tensor.f_narrow(axis, 0, live).and_then(|part| part.f_contiguous()).or_error(),
        }
    })
}
