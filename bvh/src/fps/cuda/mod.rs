//! What the kernels share, and the choice among them.

mod buckets;
mod scan;
mod small;

use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::internal::Staged;
use cuscratch_alloc::{AnyContext, Result};
use cuscratch_kernel::internal::{Members, upload_words};
use cuscratch_kernel::{Ptr, PtrMut, Source, device_struct};
pub(super) use small::sample_small;

use super::{Fields, Job, MORTON_BITS, Method, Start};
use crate::AnyArray;
use crate::DType;
use crate::members::Points;
use crate::tree::{self, Tree};

device_struct! {
    /// A [`Job`].
    #[derive(Clone, Copy, Pod, Zeroable)]
    pub(super) struct DeviceJob {
        points: Points,
        anchors: Members,
        /// One for each member, or null.
        starts: Ptr<u64>,
        anchor_count: u32,
        /// All ones for the point nearest to the centre.
        start: u32,
    }

    /// [`Fields`].
    #[derive(Clone, Copy, Pod, Zeroable)]
    pub(super) struct DeviceFields {
        indices: PtrMut<i64>,
        points: PtrMut<f32>,
        nearest_anchor: PtrMut<i32>,
        distances: PtrMut<f32>,
        anchor_radius: PtrMut<f32>,
        anchor_counts: PtrMut<i32>,
        coarse_order: PtrMut<i64>,
    }
}

pub(super) fn source() -> Source {
    tree::source(DType::F32, tree::LEAF_POINTS)
        .declare::<DeviceJob>()
        .declare::<DeviceFields>()
        .constant("MORTON_BITS", MORTON_BITS)
        .constant("LEAST_SIDE", super::LEAST_SIDE)
        .code("job.cuh", include_str!("job.cuh"))
}

impl Job<'_> {
    /// The buffers must outlive the launches.
    pub(super) fn upload(&self, cx: &AnyContext) -> Result<(DeviceJob, [Staged<u64>; 3])> {
        let (points, point_offsets) = self.points.upload(cx)?;
        let (anchors, anchor_offsets) = Members::upload(cx, self.anchors.as_slice())?;
        let (start, each) = match self.start {
            Start::Index(index) => (index as u32, &[][..]),
            Start::Center => (u32::MAX, &[][..]),
            Start::Each(indices) => (0, indices),
        };
        let anchor_count = self.anchors.total() as u32;
        let table = upload_words(cx, each.iter().map(|&start| start as u64).collect())?;
        let starts = if table.is_empty() { Ptr::NULL } else { (&table).into() };
        Ok((
            DeviceJob { points, anchors, starts, anchor_count, start },
            [point_offsets, anchor_offsets, table],
        ))
    }
}

impl Fields {
    pub(super) fn on_device(&mut self) -> DeviceFields {
        DeviceFields {
            indices: (&mut self.indices).into(),
            points: (&mut self.points).into(),
            nearest_anchor: (&mut self.nearest_anchor).into(),
            distances: (&mut self.distances).into(),
            anchor_radius: (&mut self.anchor_radius).into(),
            anchor_counts: (&mut self.anchor_counts).into(),
            coarse_order: (&mut self.coarse_order).into(),
        }
    }
}

/// The anchors of all members but the small ones, which get indices that are merely valid.
pub(super) fn pick_large(
    cx: &AnyContext,
    job: &Job<'_>,
    tree: &Tree,
    indices: &mut AnyArray<i64>,
) -> Result<()> {
    let starts = scan::find_starts(cx, job, tree)?;
    match job.method {
        Method::Scan => scan::pick(cx, job, &starts, indices),
        Method::Buckets { share } => buckets::pick(cx, job, tree, &starts, share, indices),
    }
}
