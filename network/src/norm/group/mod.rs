//! Group norm, for each member.

mod cpu;
mod cuda;

use cuscratch_alloc::{AnyContext, Context, Error, Features, Fenced, Result, ScratchBuffer, View};
use cuscratch_kernel::internal::blank;
use cuscratch_topology::AnyOffsets;

use super::{Checked, Gradients, NormGradients, Normalized, Saved, Statistics};
use crate::{AnyArray, Float, NormViews};

/// Normalizes each of `groups` runs of channels over each member's rows. That is what torch's `group_norm` does to a dense
/// batch, with the active voxels for its positions.
///
/// `offsets` are those of grids or of points. The `options` may have a weight and a bias, a residual and a ReLU, but no
/// running statistics and no all-reduce. It computes as [`batch_norm`](crate::batch_norm) does, in three launches, and does
/// not wait for the host. Scratch is that of a batch norm, and 16 bytes more for each member and channel.
///
/// ```
/// # use cuscratch_alloc::{Context, Features, Offsets, Stream};
/// # use cuscratch_network::{self as network, NormViews};
/// # let cx = Context::new(Stream::host());
/// let (members, features) = (Offsets::from_counts([2, 2])?, Features::new(&[1.0f32, 3.0, 50.0, 10.0], 1));
/// let result = network::group_norm(&cx, &members, features, 1, NormViews::<f32>::default().with_eps(0.0))?;
/// assert_eq!(result.values.to_vec()?, [-1.0, 1.0, 1.0, -1.0]);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn group_norm<'a, T: Float, W: Float, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    offsets: impl Into<AnyOffsets<'a>>,
    features: Features<'_, T>,
    groups: usize,
    options: NormViews<'_, T, W>,
) -> Result<Normalized<T, O>> {
    let (stream, offsets) = (cx.stream(), offsets.into());
    let values = features.fence("features", offsets.rows(), stream)?;
    let norm = checked(options, features, groups, cx)?;
    let (result, statistics) =
        forward(&cx.erase(), Task { norm: &norm, offsets, groups }, &values.into_bytes())?;
    Ok(Normalized { values: result.cast()?.downcast()?, statistics })
}

/// The gradients of [`group_norm`], given `upstream`, that of its result. It takes the same arguments, and costs about as much.
pub fn group_norm_backward<'a, T: Float, W: Float, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    offsets: impl Into<AnyOffsets<'a>>,
    features: Features<'_, T>,
    groups: usize,
    options: NormViews<'_, T, W>,
    statistics: &Statistics,
    upstream: impl Into<View<'a, T>>,
) -> Result<NormGradients<T, W, O>> {
    let (stream, offsets) = (cx.stream(), offsets.into());
    let values = features.fence("features", offsets.rows(), stream)?.into_bytes();
    let upstream =
        Features::new(upstream, features.channels()).fence("upstream", offsets.rows(), stream)?;
    let task = Task { norm: &checked(options, features, groups, cx)?, offsets, groups };
    let moments =
        statistics.fence(Some([task.members(), groups]), task.members() * groups, stream)?;
    let saved = Saved { values: &values, moments: &moments, upstream: &upstream.into_bytes() };
    backward(&cx.erase(), task, saved)?.typed()
}

/// Fails unless `channels` make so many groups.
pub fn check_groups(channels: usize, groups: usize) -> Result<()> {
    if groups == 0 || !channels.is_multiple_of(groups) {
        return Err(Error::invalid(
            "groups",
            format!("{channels} channels cannot be split into {groups}"),
        ));
    }
    Ok(())
}

fn checked<'a, T: Float, W: Float>(
    options: NormViews<'a, T, W>,
    features: Features<'_, T>,
    groups: usize,
    cx: &'a Context<impl ScratchBuffer, impl ScratchBuffer>,
) -> Result<Checked<'a>> {
    if options.running.is_some() || options.all_reduce.is_some() {
        let reason = "a group norm's statistics are each member's own, so it takes no running ones and no all-reduce";
        return Err(Error::invalid("options", reason));
    }
    check_groups(features.channels(), groups)?;
    Checked::new(options, features.rows(), features.channels(), cx.stream())
}

#[derive(Clone, Copy)]
struct Task<'a> {
    norm: &'a Checked<'a>,
    offsets: AnyOffsets<'a>,
    groups: usize,
}

impl Task<'_> {
    fn members(&self) -> usize {
        self.offsets.on_host().members()
    }

    fn group_channels(&self) -> usize {
        self.norm.channels / self.groups
    }

    /// An array of the features' shape. Rows of no member are zeros.
    fn blank_rows(&self, cx: &AnyContext) -> Result<AnyArray<u8>> {
        let len = self.norm.rows * self.norm.row_bytes();
        match self.offsets.grids().is_some_and(|grids| grids.is_fixed()) {
            true => cx.output().zeros(len),
            false => blank(cx.output(), len),
        }
    }
}

fn forward(
    cx: &AnyContext,
    task: Task<'_>,
    values: &Fenced<'_, u8>,
) -> Result<(AnyArray<u8>, Statistics)> {
    let _fence = task.offsets.fence("offsets", cx.stream())?;
    let mut result = task.blank_rows(cx)?;
    let mut moments = blank(cx.output(), task.members() * task.groups)?;
    match cx.stream().queue() {
        _ if moments.is_empty() => {}
        None => cpu::normalize(cx, task, values.host(), moments.host_mut(), result.host_mut())?,
        Some(_) => cuda::normalize(cx, task, **values, &mut moments, &mut result)?,
    }
    Ok((
        result,
        Statistics { moments, are_of_rows: true, groups: Some([task.members(), task.groups]) },
    ))
}

fn backward(cx: &AnyContext, task: Task<'_>, saved: Saved<'_>) -> Result<Gradients> {
    let _fence = task.offsets.fence("offsets", cx.stream())?;
    let has_members = task.members() > 0;
    let of_channels =
        |len| if has_members { blank(cx.output(), len) } else { cx.output().zeros(len) };
    let mut found = Gradients::new(task.norm, || task.blank_rows(cx), of_channels)?;
    match cx.stream().queue() {
        _ if !has_members => {}
        None => cpu::find_gradients(cx, task, saved, &mut found)?,
        Some(_) => cuda::find_gradients(cx, task, saved, &mut found)?,
    }
    Ok(found)
}
