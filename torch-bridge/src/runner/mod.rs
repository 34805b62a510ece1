//! Serving a model on tensors as one CUDA graph.

mod captured;
mod trial;

use std::fmt;
use std::sync::Arc;

use captured::Captured;
pub(crate) use captured::is_capturing;
use cuscratch_alloc::{Error, Result};
use cuscratch_topology::internal::runner::{Plan, Settings, Survey, is_coincidence, try_each};
use tch::Tensor;

use crate::call::copy_of;
use crate::shim::{Facts, autocast, autocast_kind};

/// Serves a model in evaluation as one CUDA graph, for inputs of any number of rows.
///
/// The model is a function of tensors, with our layers and tch's as they were trained. The first call runs it as it stands,
/// and then captures it with some headroom. Later calls replay that, and wait for the host once. If an input does not fit, or a
/// variable has changed, the call runs the model as it stands again, and captures anew. So each result, and each error, is what the model
/// itself gives under [`tch::no_grad`], within rounding. On the CPU a runner simply calls.
///
/// In the graph, every grid has a fixed capacity. The first input has padding rows if it has one axis or two, as has any other
/// input with as many rows. Layers pass over them, and they are cut from each result that has a row for each point or voxel. Any other
/// change of an input's shape makes a new capture.
///
/// What would count padding rows, or waits for the host, is an [`Error::Capture`] that names it. To find such steps, the runner
/// first tries the model, and inspects each of torch's operators. So it is called several times for one capture, and not at all for a replay:
/// its results must depend on nothing but the tensors that it reads.
///
/// ```
/// use cuscratch_topology::{Reduction, Transform};
/// use cuscratch_torch::layers::{self, SparseTensor};
/// use cuscratch_torch::{Ops, Runner};
/// use tch::{Device, Kind, Tensor, nn};
///
/// let store = nn::VarStore::new(Device::cuda_if_available());
/// let (net, voxels) = (layers::unet(store.root(), &[3, 16], Default::default())?, Transform::new(0.1, 0.0)?);
/// let mut runner = Runner::new(|[points]| {
///     let x = SparseTensor::from_points(&Ops::new(), points, points, voxels, Reduction::Mean)?;
///     Ok([x.apply_t(&net, false)?.at_inputs()?])
/// });
/// for rows in [500, 480, 2000] {
///     let [found] = runner.run([&Tensor::rand([rows, 3], (Kind::Float, store.device()))])?;
///     assert_eq!(found.size(), [rows, 3]);
/// }
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub struct Runner<F> {
    captured: Option<Captured>,
    model: F,
    settings: Settings,
    survey: Option<Arc<Survey>>,
    captures: usize,
}

/// A [`Runner`]'s model, with its numbers of inputs and results hidden.
type Model<'a> = &'a dyn Fn(&[Tensor]) -> Result<Vec<Tensor>>;

impl<F> Runner<F> {
    /// It takes no memory until it runs.
    pub fn new<const N: usize, const M: usize>(model: F) -> Self
    where
        F: Fn([&Tensor; N]) -> Result<[Tensor; M]>,
    {
        const { assert!(N > 0, "a model needs an input") };
        Self { captured: None, model, settings: Settings::default(), survey: None, captures: 0 }
    }

    /// With room for this many percent more than the largest input so far. The default is 25.
    #[must_use]
    pub fn with_headroom(mut self, percent: u32) -> Self {
        self.settings.headroom = percent;
        self
    }

    /// With a ceiling on what it keeps of torch's pool between calls, which on the CPU is nothing. An input that needs more is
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

    /// The model's results for these inputs, on torch's current stream. Later calls do not change them.
    pub fn run<const N: usize, const M: usize>(
        &mut self,
        inputs: [&Tensor; N],
    ) -> Result<[Tensor; M]>
    where
        F: Fn([&Tensor; N]) -> Result<[Tensor; M]>,
    {
        let (_untracked, device) = (tch::no_grad_guard(), Facts::of("inputs", inputs[0])?.device());
        if self.settings.only_calls(device) {
            return (self.model)(inputs);
        }
        for input in inputs {
            let found = Facts::of("inputs", input)?.device();
            if found != device {
                return Err(Error::device_mismatch("inputs", device, found));
            }
        }
        let model = |inputs: &[Tensor]| {
            let call = || (self.model)(std::array::from_fn(|i| &inputs[i])).map(Vec::from);
            // Ours keeps no converted weights, which a graph would go on reading.
            autocast_kind(device)?.map_or_else(call, |kind| autocast(kind, call)?)
        };
        let whole = |results: Vec<Tensor>| results.try_into().expect("the model has so many");
        if let Some(captured) = &mut self.captured
            && captured.admits(&inputs)?
            && let Some(results) = captured.run(&model, &inputs)?
        {
            return Ok(whole(results));
        }

        // As in a replay, the model cannot change the caller's tensors.
        let call = || model(&try_each(inputs, copy_of)?);
        let rows = captured::padded_rows(inputs[0]);
        let others = inputs[1..].iter().filter_map(|input| Some(*input.size().first()? as usize));
        if inputs[0].numel() == 0 || rows.is_some_and(|rows| is_coincidence(rows, others)) {
            return call().map(whole);
        }
        self.captured = None;
        let (survey, exact) =
            Survey::take(device, rows.unwrap_or(0), self.survey.as_deref(), self.settings, || {
                trial::prepare(call)
            })?;
        self.captured = Some(
            Captured::new(self.settings, &survey, &model, &inputs, &exact).map_err(Plan::blame)?,
        );
        (self.survey, self.captures) = (Some(survey), self.captures + 1);
        Ok(whole(exact.results))
    }
}

impl<F> fmt::Debug for Runner<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Runner({} captures)", self.captures)
    }
}
