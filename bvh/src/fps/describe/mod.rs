//! The fields that follow once the anchors are picked.

mod cpu;
mod cuda;

use std::borrow::Cow;

use cuscratch_alloc::{AnyContext, Result};
use cuscratch_kernel::internal::Alarm;

use super::{Fields, Job, SMALL_MEMBER};
use crate::KnnOptions;
use crate::knn::search;
use crate::members::Cloud;
use crate::queries::{Order, Queries};
use crate::tree::Tree;

/// From the indices, and each point's nearest anchor and its distance.
pub(super) fn on_host(job: &Job<'_>, fields: &mut Fields) {
    cpu::list_anchors(job, fields);
    cpu::count_points(job, fields);
}

/// From the indices alone. `tree` is over the job's points. `cx` must put its results in scratch.
pub(super) fn on_gpu(
    cx: &AnyContext,
    job: &Job<'_>,
    tree: &Tree,
    fields: &mut Fields,
) -> Result<()> {
    let (mut alarm, cx) = (Alarm::new(cx)?, &cx.with_value_checks(false));
    cuda::list_anchors(cx, job, tree, fields)?;
    // A search breaks ties by index, and in a tree of the anchors that is the order of picking.
    let mut nearest = {
        let anchors = Cloud {
            coordinates: fields.points.view().fence("points", cx.stream())?,
            offsets: Cow::Borrowed(job.anchors),
            ..*job.points
        };
        let (anchors, options) = (Tree::build(cx, &anchors)?, KnnOptions::default());
        search(
            cx,
            &anchors,
            Queries { ranks_extremes: false, ..Queries::new(job.points, Order::Of(tree)) },
            1,
            options,
            cx.scratch(),
            &mut Alarm::off(),
        )?
    };
    cuda::assign_points(cx, job, tree, &mut nearest, fields, &mut alarm)?;
    alarm.wait(|| job.find_out_of_scale(fields, |len| len > SMALL_MEMBER))
}

/// Makes indices and anchors' numbers count through the whole batch.
pub(super) fn pack(cx: &AnyContext, job: &Job<'_>, fields: &mut Fields) -> Result<()> {
    match cx.stream().queue() {
        None => cpu::pack(job, fields),
        Some(_) => cuda::pack(cx, job, fields)?,
    }
    Ok(())
}
