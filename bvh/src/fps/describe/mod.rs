//! The fields that follow from the anchors' indices.

mod cpu;
mod cuda;

use std::borrow::Cow;

use cuscratch_alloc::{AnyContext, Result};
use cuscratch_kernel::internal::Alarm;

use super::{Fields, Job};
use crate::KnnOptions;
use crate::knn::search;
use crate::queries::{Order, Queries};
use crate::samples::Cloud;
use crate::tree::Tree;

/// `tree` is over the job's points. `cx` must check no values, and put its results in scratch.
pub(super) fn from_indices(
    cx: &AnyContext,
    job: &Job<'_>,
    tree: &Tree,
    fields: &mut Fields,
) -> Result<()> {
    let on_gpu = cx.stream().queue().is_some();
    match on_gpu {
        false => cpu::list_anchors(job, fields),
        true => cuda::list_anchors(cx, job, tree, fields)?,
    }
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
            Queries::new(job.points, Order::Of(tree)),
            1,
            options,
            cx.scratch(),
            &mut Alarm::off(),
        )?
    };
    match on_gpu {
        false => cpu::assign_points(job, &mut nearest, fields),
        true => cuda::assign_points(cx, job, &mut nearest, fields)?,
    }
    Ok(())
}

/// Makes indices and anchors' numbers count through the whole batch.
pub(super) fn pack(cx: &AnyContext, job: &Job<'_>, fields: &mut Fields) -> Result<()> {
    match cx.stream().queue() {
        None => cpu::pack(job, fields),
        Some(_) => cuda::pack(cx, job, fields)?,
    }
    Ok(())
}
