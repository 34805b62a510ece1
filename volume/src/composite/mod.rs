//! Compositing samples along rays, front to back.

mod cpu;
mod cuda;

use cuscratch_alloc::{
    AnyContext, Buffer, Context, DeviceBuffer, Error, Features, Fenced, Result, ScratchBuffer, View,
};
use cuscratch_kernel::internal::{Alarm, check_len, on_host};
use derive_setters::Setters;

use crate::{AnyArray, Marched, blank};

/// Samples along rays, each ray's in order. `&marched` converts to it.
#[derive(Clone, Copy, Debug)]
pub struct RaySamples<'a> {
    offsets: View<'a, i64>,
    t: View<'a, f32>,
    lengths: View<'a, f32>,
}

impl<'a> RaySamples<'a> {
    /// Your own, with the fields of a [`Marched`]. Samples past the last offset belong to no ray.
    pub fn new(
        offsets: impl Into<View<'a, i64>>,
        t: impl Into<View<'a, f32>>,
        lengths: impl Into<View<'a, f32>>,
    ) -> Self {
        Self { offsets: offsets.into(), t: t.into(), lengths: lengths.into() }
    }
}

impl<'a, O: ScratchBuffer> From<&'a Marched<O>> for RaySamples<'a> {
    fn from(marched: &'a Marched<O>) -> Self {
        Self::new(&marched.offsets, &marched.t, &marched.lengths)
    }
}

/// How much of what lies behind it each sample hides. `Values` is a view or a tensor.
#[derive(Clone, Copy, Debug)]
pub enum Opacity<Values> {
    /// From 0 to infinity, for each unit of length: `alpha = 1 - exp(-density * length)`.
    Densities(Values),
    /// From 0 to 1, as they are.
    Alphas(Values),
}

/// Settings of [`composite`]. By default none is set.
#[derive(Clone, Copy, Debug, Default, Setters)]
#[setters(prefix = "with_")]
#[non_exhaustive]
pub struct CompositeOptions {
    /// A ray stops at the first sample that less than this share of the light reaches, such as 1e-4. That sample and those
    /// behind it get no weight and no gradient.
    pub early_stop: f32,
    /// Also return each sample's weight.
    #[setters(bool)]
    pub weights: bool,
}

/// The result of [`composite`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Composited<O: ScratchBuffer = DeviceBuffer> {
    /// For each ray: the sum of its samples' features, each times its weight. A background shows by `1 - opacity`.
    pub features: Buffer<f32, O>,
    /// The same sum of their `t`. Divide it by the opacity for the depth of what is seen.
    pub depth: Buffer<f32, O>,
    /// The sum of their weights.
    pub opacity: Buffer<f32, O>,
    /// For each sample, if [`CompositeOptions::weights`] asked for them.
    pub weights: Option<Buffer<f32, O>>,
}

/// The gradients of a [`Composited`]. One that is not set counts as zeros.
#[derive(Clone, Copy, Debug, Default, Setters)]
#[setters(prefix = "with_", strip_option, into)]
#[non_exhaustive]
pub struct Upstream<'a> {
    /// `(rays, channels)`.
    pub features: Option<View<'a, f32>>,
    /// For each ray.
    pub depth: Option<View<'a, f32>>,
    /// For each ray.
    pub opacity: Option<View<'a, f32>>,
    /// For each sample.
    pub weights: Option<View<'a, f32>>,
}

/// The result of [`composite_backward`].
#[derive(Debug)]
#[non_exhaustive]
pub struct CompositeGradients<O: ScratchBuffer = DeviceBuffer> {
    /// For the densities or the alphas.
    pub opacity: Buffer<f32, O>,
    /// For the features.
    pub features: Buffer<f32, O>,
}

/// What each ray sees. A sample's weight is its alpha, times the product of `1 - alpha` over the samples before it.
///
/// Every run on one card gives the same bits. It is one launch, and takes no scratch. A negative density, an alpha outside 0 to 1, and
/// offsets that decrease or pass the samples are errors, which cost a wait for the host unless value checks are off.
///
/// ```
/// # use cuscratch_alloc::{Context, Features, Stream};
/// # use cuscratch_volume::{self as volume, Opacity, RaySamples};
/// # let cx = Context::new(Stream::host());
/// let (samples, colours) = (RaySamples::new(&[0, 2], &[1.0, 3.0], &[1.0; 2]), Features::new(&[8.0, 4.0], 1));
/// let seen = volume::composite(&cx, samples, Opacity::Alphas(&[0.25, 1.0]), colours, Default::default())?;
/// assert_eq!((seen.features.to_vec()?, seen.depth.to_vec()?), (vec![5.0], vec![2.5]));
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn composite<'a, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    samples: impl Into<RaySamples<'a>>,
    opacity: Opacity<impl Into<View<'a, f32>>>,
    features: Features<'_>,
    options: CompositeOptions,
) -> Result<Composited<O>> {
    let cx = &cx.erase();
    let Sums { features, depth, opacity, weights } =
        forward(cx, &Task::new(cx, samples.into(), opacity, features, options)?)?;
    Ok(Composited {
        features: features.downcast()?,
        depth: depth.downcast()?,
        opacity: opacity.downcast()?,
        weights: options.weights.then(|| weights.downcast()).transpose()?,
    })
}

/// The gradients of [`composite`], which takes the same arguments. They are finite for densities of 0 and of infinity, and for
/// alphas of 1. It is one launch, and does not wait for the host.
pub fn composite_backward<'a, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    samples: impl Into<RaySamples<'a>>,
    opacity: Opacity<impl Into<View<'a, f32>>>,
    features: Features<'_>,
    options: CompositeOptions,
    upstream: Upstream<'_>,
) -> Result<CompositeGradients<O>> {
    let cx = &cx.erase();
    let [opacity, features] =
        backward(cx, &Task::new(cx, samples.into(), opacity, features, options)?, upstream)?;
    Ok(CompositeGradients { opacity: opacity.downcast()?, features: features.downcast()? })
}

/// The checked arguments of either direction.
struct Task<'a> {
    offsets: Fenced<'a, i64>,
    t: Fenced<'a, f32>,
    /// `None` if the values are alphas.
    lengths: Option<Fenced<'a, f32>>,
    values: Fenced<'a, f32>,
    features: Fenced<'a, f32>,
    channels: usize,
    options: CompositeOptions,
}

/// The buffers of a [`Composited`]. Weights that were not asked for are empty.
struct Sums {
    features: AnyArray<f32>,
    depth: AnyArray<f32>,
    opacity: AnyArray<f32>,
    weights: AnyArray<f32>,
}

/// A checked [`Upstream`].
struct Pulls<'a> {
    features: Option<Fenced<'a, f32>>,
    depth: Option<Fenced<'a, f32>>,
    opacity: Option<Fenced<'a, f32>>,
    weights: Option<Fenced<'a, f32>>,
}

impl<'a> Task<'a> {
    fn new<'v: 'a>(
        cx: &'a AnyContext,
        RaySamples { offsets, t, lengths }: RaySamples<'a>,
        opacity: Opacity<impl Into<View<'v, f32>>>,
        features: Features<'a>,
        options: CompositeOptions,
    ) -> Result<Self> {
        if offsets.is_empty() {
            return Err(Error::invalid("offsets", "entry 0 is missing; it must be 0"));
        }
        if !(0.0..=1.0).contains(&options.early_stop) {
            return Err(Error::invalid(
                "early_stop",
                format!("{} is not from 0 to 1", options.early_stop),
            ));
        }
        let of_samples =
            |argument, values| Features::new(values, 1).fence(argument, t.len(), cx.stream());
        let (values, lengths) = match opacity {
            Opacity::Densities(all) => {
                (of_samples("densities", all.into())?, Some(of_samples("lengths", lengths)?))
            }
            Opacity::Alphas(all) => (of_samples("alphas", all.into())?, None),
        };
        Ok(Self {
            offsets: offsets.fence("offsets", cx.stream())?,
            t: t.fence("t", cx.stream())?,
            lengths,
            values,
            features: features.fence("features", t.len(), cx.stream())?,
            channels: features.channels(),
            options,
        })
    }

    fn rays(&self) -> usize {
        self.offsets.len() - 1
    }

    /// It copies them, so it is for errors.
    fn find_bad_offset(&self) -> Result<()> {
        let (offsets, len) = (self.offsets.to_vec()?, self.t.len() as i64);
        let is_bad = |&at: &usize| {
            if at == 0 { offsets[0] != 0 } else { !(offsets[at - 1]..=len).contains(&offsets[at]) }
        };
        (0..offsets.len()).find(is_bad).map_or(Ok(()), |at| {
            Err(Error::invalid(
                "offsets",
                format!("entry {at} is {}; they must rise from 0 to at most {len}", offsets[at]),
            ))
        })
    }

    /// As [`Self::find_bad_offset`], after it. A NaN passes, and spoils only its ray.
    fn find_bad_value(&self) -> Result<()> {
        let used = self.offsets.slice(self.rays()..)?.to_vec()?[0] as usize;
        let check = |argument, all: &Fenced<'_, f32>, most: f32| {
            let all = on_host(all.slice(..used)?)?;
            all.iter().position(|&value| value < 0.0 || value > most).map_or(Ok(()), |at| {
                Err(Error::invalid(
                    argument,
                    format!("that of sample {at} is {}, and not from 0 to {most}", all[at]),
                ))
            })
        };
        match &self.lengths {
            None => check("alphas", &self.values, 1.0),
            Some(lengths) => check("densities", &self.values, f32::INFINITY).and(check(
                "lengths",
                lengths,
                f32::INFINITY,
            )),
        }
    }
}

fn forward(cx: &AnyContext, task: &Task<'_>) -> Result<Sums> {
    let (output, mut alarm) = (cx.output(), Alarm::new(cx)?);
    let mut sums = Sums {
        features: blank(output, task.rays().saturating_mul(task.channels))?,
        depth: blank(output, task.rays())?,
        opacity: blank(output, task.rays())?,
        weights: blank(output, if task.options.weights { task.t.len() } else { 0 })?,
    };
    match cx.stream().queue() {
        None => cpu::forward(task, &mut sums),
        Some(_) => cuda::forward(cx, task, &mut sums, &mut alarm)?,
    }
    alarm.wait(|| task.find_bad_offset().and_then(|()| task.find_bad_value())).map(|()| sums)
}

fn backward(
    cx: &AnyContext,
    task: &Task<'_>,
    upstream: Upstream<'_>,
) -> Result<[AnyArray<f32>; 2]> {
    let fence = |given: Option<_>, shape: [usize; 2]| {
        let check = |all: View<'_, f32>| check_len("upstream", all.len(), &shape);
        given
            .map(|all| check(all).and_then(|()| View::fence(all, "upstream", cx.stream())))
            .transpose()
    };
    let pulls = Pulls {
        features: fence(upstream.features, [task.rays(), task.channels])?,
        depth: fence(upstream.depth, [task.rays(), 1])?,
        opacity: fence(upstream.opacity, [task.rays(), 1])?,
        weights: fence(upstream.weights, [task.t.len(), 1])?,
    };
    let (mut for_values, mut for_features) =
        (blank(cx.output(), task.t.len())?, blank(cx.output(), task.features.len())?);
    match cx.stream().queue() {
        None => cpu::backward(task, &pulls, for_values.host_mut(), for_features.host_mut()),
        Some(_) => cuda::backward(cx, task, &pulls, &mut for_values, &mut for_features)?,
    }
    Ok([for_values, for_features])
}
