use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::{AnyContext, Fenced, Result};
use cuscratch_kernel::internal::{Alarm, Variants};
use cuscratch_kernel::{Launch, Ptr, PtrMut, Source, device_struct, kernels};

use super::{Sums, Task};
use crate::AnyArray;

const THREADS: u32 = 128;
/// The lanes that share a ray, and the samples that each takes at a time: for short rays, and for those with so many samples.
/// The backward pass writes as much as it reads, which suits wider teams.
const FORWARD: [[u32; 2]; 2] = [[4, 4], [16, 4]];
const BACKWARD: [[u32; 2]; 2] = [[8, 2], [32, 4]];
const LONG_RAY: usize = 48;
/// The most channels that are summed in one pass over a ray.
const AT_ONCE: usize = 4;

device_struct! {
    /// A [`Task`].
    #[derive(Clone, Copy, Pod, Zeroable)]
    struct Job {
        offsets: Ptr<i64>,
        t: Ptr<f32>,
        /// Null if the values are alphas.
        lengths: Ptr<f32>,
        values: Ptr<f32>,
        features: Ptr<f32>,
        rays: u64,
        samples: u64,
        channels: u64,
        early_stop: f32,
        unused: u32,
    }

    /// Each may be null.
    #[derive(Clone, Copy, Pod, Zeroable)]
    struct Pulls {
        features: Ptr<f32>,
        depth: Ptr<f32>,
        opacity: Ptr<f32>,
        weights: Ptr<f32>,
    }
}

kernels! {
    struct Kernels {
        fn composite_rays(
            job: Job,
            features: PtrMut<f32>,
            depth: PtrMut<f32>,
            opacity: PtrMut<f32>,
            weights: PtrMut<f32>,
            alarm: PtrMut<u32>,
        );
        fn find_gradients(job: Job, pulls: Pulls, for_values: PtrMut<f32>, for_features: PtrMut<f32>);
    }
}

static COMPOSITE: Variants<[u32; 3], Kernels> =
    Variants::new("composite", |[team, each, at_once]| {
        Alarm::source(Source::new())
            .constant("TEAM", team)
            .constant("EACH", each)
            .constant("AT_ONCE", at_once)
            .code("composite.cu", include_str!("composite.cu"))
    });

fn or_null(array: &Option<Fenced<'_, f32>>) -> Ptr<f32> {
    array.as_ref().map_or(Ptr::NULL, Ptr::from)
}

fn prepare<'a>(
    cx: &'a AnyContext,
    task: &Task<'_>,
    teams: [[u32; 2]; 2],
) -> Result<(&'static Kernels, Launch<'a>, Job)> {
    let [team, each] = teams[usize::from(task.t.len() >= LONG_RAY * task.rays())];
    let job = Job {
        offsets: (&task.offsets).into(),
        t: (&task.t).into(),
        lengths: or_null(&task.lengths),
        values: (&task.values).into(),
        features: (&task.features).into(),
        rays: task.rays() as u64,
        samples: task.t.len() as u64,
        channels: task.channels as u64,
        early_stop: task.options.early_stop,
        unused: 0,
    };
    let launch = Launch::over(cx.stream(), (task.rays() + 1) * team as usize, THREADS);
    Ok((
        COMPOSITE.get([team, each, task.channels.clamp(1, AT_ONCE) as u32]).load(cx.stream())?,
        launch,
        job,
    ))
}

pub(super) fn forward(
    cx: &AnyContext,
    task: &Task<'_>,
    sums: &mut Sums,
    alarm: &mut Alarm<'_>,
) -> Result<()> {
    let (kernels, launch, job) = prepare(cx, task, FORWARD)?;
    let weights = if task.options.weights { (&mut sums.weights).into() } else { PtrMut::NULL };
    let [features, depth, opacity] =
        [&mut sums.features, &mut sums.depth, &mut sums.opacity].map(PtrMut::from);
    // SAFETY: the kernel holds each offset to the samples, and each array has the task's shape.
    unsafe { kernels.composite_rays(launch, job, features, depth, opacity, weights, alarm.flag()) }
}

pub(super) fn backward(
    cx: &AnyContext,
    task: &Task<'_>,
    given: &super::Pulls<'_>,
    for_values: &mut AnyArray<f32>,
    for_features: &mut AnyArray<f32>,
) -> Result<()> {
    let (kernels, launch, job) = prepare(cx, task, BACKWARD)?;
    let [features, depth, opacity, weights] =
        [&given.features, &given.depth, &given.opacity, &given.weights].map(or_null);
    // SAFETY: as above.
    unsafe {
        kernels.find_gradients(
            launch,
            job,
            Pulls { features, depth, opacity, weights },
            for_values.into(),
            for_features.into(),
        )
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_composite() {
    COMPOSITE.assert_compile(
        FORWARD
            .into_iter()
            .chain(BACKWARD)
            .zip(1..)
            .map(|([team, each], at_once)| [team, each, at_once]),
    );
}
