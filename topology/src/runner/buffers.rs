//! The runner on buffers.

use std::sync::Arc;
use std::{array, fmt};

use bytemuck::Pod;
use cuscratch_alloc::internal::{Executable, Recording};
use cuscratch_alloc::{
    Allocator, AnyContext, Buffer, Context, DeviceBuffer, Error, Features, Result, ScratchBuffer,
    Stream, View,
};

use super::plan::{Counted, Filler, Padded};
use super::survey::{Extent, Settings, is_coincidence};
use super::{Plan, Survey};
use crate::AnyArray;

/// Serves a model of ordinary operators as one CUDA graph, for inputs of any number of rows.
///
/// The model is a function of a context and of arrays with rows, such as a sweep's points. The first call runs it
/// as it stands, and then captures it with some headroom. Later calls replay that, and wait for the host once. If an
/// input does not fit, or a weight has changed, the call runs the model as it stands again, and captures anew. So each result,
/// and each error, is what the model itself gives, within rounding. On the host a runner simply calls.
///
/// In the graph, every grid has a [fixed capacity](crate::FixedBatch), and the first input has padding rows, as has any other
/// with as many rows. All their bits are set, which makes NaN or -1. Operators pass over them, and they are cut from
/// each result that has a row for each point or voxel. What cannot do so, or waits for the host, is an [`Error::Capture`] that names it.
///
/// The model is called several times for one capture and not at all for a replay, so its results must depend on nothing
/// but the arrays that it reads. All the runner's memory is from the context's scratch.
///
/// ```
/// # use cuscratch_alloc::{Context, Features, Stream};
/// # use cuscratch_topology::{self as topology, Neighbors, Runner, Transform};
/// # let cx = Context::new(Stream::host());
/// let mut runner = Runner::new(&cx, |cx, [points]: [Features<'_, [f32; 3]>; 1]| {
///     let grid = topology::from_points(cx, points.values(), Transform::IDENTITY)?;
///     Ok([topology::coordinates(cx, &topology::dilate(cx, &grid, Neighbors::Face)?)?])
/// });
/// let [voxels] = runner.run([Features::new(&[[0.0; 3], [9.0; 3]], 1)])?;
/// assert_eq!(voxels.len(), 14);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub struct Runner<F, O: ScratchBuffer = DeviceBuffer> {
    captured: Option<Captured>,
    model: F,
    /// Its results are from the user's scratch too.
    cx: AnyContext,
    output: Allocator<O>,
    settings: Settings,
    survey: Option<Arc<Survey>>,
    captures: usize,
}

/// The fields are in the order in which they must be dropped.
struct Captured {
    /// `None` in a rehearsal.
    graph: Option<Executable>,
    outputs: Vec<(AnyArray<u8>, Extent)>,
    plan: Arc<Plan>,
    inputs: Vec<Input>,
}

/// Where the graph reads one input.
struct Input {
    bytes: AnyArray<u8>,
    channels: usize,
    /// `None` if it is padded.
    fixed_len: Option<usize>,
}

/// A [`Runner`]'s model, for one call.
type Model<'a, I, T, const N: usize, const M: usize> =
    &'a dyn Fn(&AnyContext, [Features<'_, I>; N]) -> Result<[AnyArray<T>; M]>;

impl<F, O: ScratchBuffer> Runner<F, O> {
    /// It takes no memory until it runs.
    pub fn new<S: ScratchBuffer, I: Pod, T: Pod, const N: usize, const M: usize>(
        cx: &Context<S, O>,
        model: F,
    ) -> Self
    where
        F: Fn(&AnyContext, [Features<'_, I>; N]) -> Result<[AnyArray<T>; M]>,
    {
        const { assert!(N > 0, "a model needs an input") };
        let (output, cx) = (cx.output().clone(), cx.with_output_in_scratch().erase());
        Self {
            captured: None,
            model,
            cx,
            output,
            settings: Settings::default(),
            survey: None,
            captures: 0,
        }
    }

    /// With room for this many percent more than the largest input so far. The default is 25.
    #[must_use]
    pub fn with_headroom(mut self, percent: u32) -> Self {
        self.settings.headroom = percent;
        self
    }

    /// With a ceiling on all its memory but the results that it returns. An input that needs more is
    /// [`Error::TooLarge`], and the runner goes on to serve others.
    #[must_use]
    pub fn with_max_bytes(mut self, bytes: usize) -> Self {
        (self.settings.max_bytes, self.captured) = (Some(bytes), None);
        self
    }

    #[doc(hidden)]
    #[must_use]
    pub fn rehearsing(mut self) -> Self {
        self.settings.rehearses = true;
        self
    }

    /// How often it has captured the model.
    pub fn captures(&self) -> usize {
        self.captures
    }

    /// The model's results for these inputs, which may be on any device.
    pub fn run<I: Pod, T: Pod, const N: usize, const M: usize>(
        &mut self,
        inputs: [Features<'_, I>; N],
    ) -> Result<[Buffer<T, O>; M]>
    where
        F: Fn(&AnyContext, [Features<'_, I>; N]) -> Result<[AnyArray<T>; M]>,
    {
        let moved = try_each(inputs, |input| {
            input.fence("inputs", input.rows(), self.cx.stream()).map(|_| None).or_else(|error| {
                match error {
                    Error::DeviceMismatch { .. } => self.cx.upload(input.values()).map(Some),
                    other => Err(other),
                }
            })
        })?;
        let inputs = array::from_fn(|i| {
            moved[i]
                .as_ref()
                .map_or(inputs[i], |values| Features::new(values, inputs[i].channels()))
        });

        let only_calls = self.settings.only_calls(self.cx.device());
        if let Some(captured) =
            self.captured.as_mut().filter(|it| !only_calls && it.admits(&inputs))
            && let Some(outputs) = captured.run(&self.model, inputs, &self.output)?
        {
            return Ok(outputs);
        }
        let pool = self.settings.limit(self.cx.output().pool().clone());
        let home = self.cx.with_scratch_in(pool.clone()).with_output_in(pool);
        let call = || (self.model)(&home, inputs);
        let copied =
            |results: [AnyArray<T>; M]| try_each(results, |result| self.output.upload(&result));
        let (rows, others) = (inputs[0].rows(), inputs[1..].iter().map(Features::rows));
        if only_calls || rows == 0 || is_coincidence(rows, others) {
            return copied(call()?);
        }

        self.captured = None;
        let (survey, results) = Survey::take(
            home.device(),
            inputs[0].rows(),
            self.survey.as_deref(),
            self.settings,
            call,
        )?;
        let results = copied(results)?;
        let bytes = results.each_ref().map(|result| result.len() * size_of::<T>());
        self.captured =
            Captured::new(&home, &survey, &self.model, inputs, bytes).map_err(Plan::blame)?;
        self.captures += usize::from(self.captured.is_some());
        self.survey = Some(survey);
        Ok(results)
    }
}

/// `array::try_map`, which is not stable yet.
pub fn try_each<A, B, const N: usize>(
    items: [A; N],
    change: impl FnMut(A) -> Result<B>,
) -> Result<[B; N]> {
    let mut changed = items.into_iter().map(change).collect::<Result<Vec<_>>>()?.into_iter();
    Ok(array::from_fn(|_| changed.next().expect("there is one for each item")))
}

impl Captured {
    /// `None` if a result was empty, and so does not show whose rows it has.
    fn new<I: Pod, T: Pod, const N: usize, const M: usize>(
        home: &AnyContext,
        survey: &Arc<Survey>,
        model: Model<'_, I, T, N, M>,
        given: [Features<'_, I>; N],
        result_bytes: [usize; M],
    ) -> Result<Option<Self>> {
        let inputs = try_each(given, |input| {
            let fixed_len = (input.rows() != given[0].rows()).then_some(input.values().len());
            let len = fixed_len.unwrap_or(survey.input_rows().saturating_mul(input.channels()));
            let bytes = home.output().zeros(len.saturating_mul(size_of::<I>()))?;
            Ok(Input { bytes, channels: input.channels(), fixed_len })
        })?;
        let plan = Plan::new(survey, home)?;
        let mut captured = Self { graph: None, outputs: Vec::new(), plan, inputs: inputs.into() };
        captured.load(&given)?;
        let outputs = captured.record(model)?;

        for (output, bytes) in outputs.into_iter().zip(result_bytes) {
            match survey.extent(bytes, output.len(), usize::MAX) {
                Some(extent) => captured.outputs.push((output, extent)),
                None if bytes == 0 => return Ok(None),
                None => {
                    return Err(Error::capture(
                        "a result whose length is neither fixed nor that of some rows",
                    ));
                }
            }
        }
        captured.launch()?;
        captured.wait(given[0].rows())?.ok_or_else(Plan::misfit)?;
        Ok(Some(captured))
    }

    /// Calls the model under the plan. A GPU records that on a stream that nobody else can queue work on.
    fn record<I: Pod, T: Pod, const N: usize, const M: usize>(
        &mut self,
        model: Model<'_, I, T, N, M>,
    ) -> Result<[AnyArray<u8>; M]> {
        let (plan, stream) = (&self.plan, Stream::new(self.plan.home.device())?);
        let inputs = try_each(array::from_fn(|i| &self.inputs[i]), |input: &Input| {
            Ok(Features::new(input.bytes.view().cast()?, input.channels))
        })?;
        let call =
            |cx: &AnyContext| try_each(plan.follow(&stream, || model(cx, inputs))?, Buffer::cast);
        if stream.queue().is_none() {
            return call(&plan.home);
        }
        let recording = Recording::begin(&stream)?;
        let outputs = call(&plan.captured_on(&stream))?;
        self.graph = Some(recording.instantiate()?);
        Ok(outputs)
    }

    fn admits<I: Pod>(&self, given: &[Features<'_, I>]) -> bool {
        let fits = |(input, own): (&Features<'_, I>, &Input)| {
            let has_room = match own.fixed_len {
                Some(len) => input.values().len() == len,
                None => {
                    input.rows() == given[0].rows() && input.rows() <= self.plan.survey.input_rows()
                }
            };
            has_room && input.channels() == own.channels
        };
        self.plan.can_replay() && given.iter().zip(&self.inputs).all(fits)
    }

    /// `None` if the plan does not hold for these inputs, which it [admits](Self::admits).
    fn run<I: Pod, T: Pod, O: ScratchBuffer, const N: usize, const M: usize>(
        &mut self,
        model: Model<'_, I, T, N, M>,
        given: [Features<'_, I>; N],
        allocator: &Allocator<O>,
    ) -> Result<Option<[Buffer<T, O>; M]>> {
        if self.graph.is_none() {
            self.plan = Plan::new(&self.plan.survey, &self.plan.home)?;
            self.load(&given)?;
            let outputs = self.record(model)?;
            self.outputs.iter_mut().zip(outputs).for_each(|(own, output)| own.0 = output);
        } else {
            self.load(&given)?;
            self.launch()?;
        }
        // They are queued before their lengths are known, which spares a second wait.
        let copies = try_each(array::from_fn(|i| &self.outputs[i]), |(output, extent)| {
            let stream = allocator.stream();
            // SAFETY: only launches on this stream write it.
            let view = unsafe { View::<u8>::from_raw(output.device_ptr(), output.len(), stream) };
            Ok((allocator.upload(view.cast::<T>()?)?, *extent))
        });
        let (counted, copies) = (self.wait(given[0].rows())?, copies?);
        Ok(counted.map(|rows| {
            copies.map(|(copy, extent)| copy.truncated(rows.len(extent) / size_of::<T>()))
        }))
    }

    fn load<I: Pod>(&self, given: &[Features<'_, I>]) -> Result<()> {
        given.iter().zip(&self.inputs).try_for_each(|(input, Input { bytes, .. })| {
            let padded = Padded {
                address: bytes.device_ptr(),
                bytes: bytes.len(),
                filler: Filler::Byte(u8::MAX),
            };
            // SAFETY: it is ours, and was made for this input or admits it.
            unsafe {
                self.plan.load(
                    self.plan.home.stream(),
                    input.values().cast()?,
                    given[0].rows(),
                    padded,
                )
            }
        })
    }

    fn launch(&self) -> Result<()> {
        // SAFETY: the plan and the inputs are all that it owns, and all else that it reads is alive.
        self.graph.iter().try_for_each(|graph| unsafe { graph.launch(self.plan.home.stream()) })
    }

    fn wait(&self, rows: usize) -> Result<Option<Counted>> {
        self.plan.wait(self.plan.home.stream(), rows)
    }
}

impl<F, O: ScratchBuffer> fmt::Debug for Runner<F, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Runner({} captures, on {})", self.captures, self.cx.device())
    }
}
