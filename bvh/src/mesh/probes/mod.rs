//! What all queries of a mesh share: their checks, and their way to either back end.

pub(super) mod cuda;

use cuscratch_alloc::{AnyContext, Error, Fenced, Result, View};
use cuscratch_kernel::internal::{Alarm, check_len, find_non_finite};
use glam::Vec3;
use rayon::prelude::*;

use super::tree::{MeshTree, REACH};
use super::walk::Walker;
use crate::members::{Cloud, member_holding};
use crate::queries::check_members;

/// Points, or the origins of rays, and the tree that they ask.
pub(super) struct Probes<'a> {
    pub(super) tree: &'a MeshTree,
    pub(super) points: &'a Cloud<'a>,
    pub(super) directions: Option<Fenced<'a, f32>>,
}

/// On the host: one whose coordinates are good.
pub(super) struct Probe<'a> {
    pub(super) walker: Walker<'a>,
    pub(super) member: usize,
    pub(super) point: Vec3,
    pub(super) direction: Vec3,
}

/// Fails on the first row that is not finite, or too large. On a GPU it copies them all, so it is for errors.
pub(super) fn check_within_reach(points: &Cloud<'_>) -> Result<()> {
    points.find_non_finite()?;
    points.coordinates.to_vec()?.iter().position(|c| c.abs() > REACH).map_or(Ok(()), |at| {
        Err(Error::invalid(
            points.argument,
            format!(
                "row {} lies beyond ±{REACH:e}; subtract a nearby origin, or use a larger unit",
                at / points.dimensions
            ),
        ))
    })
}

/// A row of 2 or 3 numbers.
pub(super) fn load_row(row: &[f32]) -> Vec3 {
    Vec3::new(row[0], row[1], row.get(2).copied().unwrap_or(0.0))
}

pub(super) fn store_row(row: &mut [f32], values: Vec3) {
    row.copy_from_slice(&values.to_array()[..row.len()]);
}

impl Probes<'_> {
    /// Does `work` with everything fenced, and then fails if it has raised the alarm at a bad probe.
    pub(super) fn with<T>(
        cx: &AnyContext,
        tree: &MeshTree,
        points: &Cloud<'_>,
        directions: Option<View<'_, f32>>,
        work: impl FnOnce(&Probes<'_>, &mut Alarm<'_>) -> Result<T>,
    ) -> Result<T> {
        check_members(points, &tree.face_offsets)?;
        directions.iter().try_for_each(|all| {
            check_len("directions", all.len(), &[points.len(), points.dimensions])
        })?;
        let directions = directions.map(|all| all.fence("directions", cx.stream())).transpose()?;
        let (_fence, mut alarm, probes) =
            (tree.fence(cx.stream())?, Alarm::new(cx)?, Probes { tree, points, directions });
        let result = work(&probes, &mut alarm)?;
        alarm.wait(|| {
            check_within_reach(points)?;
            probes
                .directions
                .iter()
                .try_for_each(|all| find_non_finite("directions", **all, points.dimensions))
        })?;
        Ok(result)
    }

    pub(super) fn len(&self) -> usize {
        self.points.len()
    }

    pub(super) fn get(&self, row: usize) -> Option<Probe<'_>> {
        let (point, width) = (Vec3::from(self.points.point(row)), self.points.dimensions);
        let direction = self
            .directions
            .as_ref()
            .map_or(Vec3::ZERO, |all| load_row(&all.host()[width * row..][..width]));
        let member = member_holding(&self.points.offsets, row);
        let is_good = point.abs().cmple(Vec3::splat(REACH)).all() && direction.is_finite();
        is_good.then(|| Probe { walker: Walker::new(self.tree, member), member, point, direction })
    }

    pub(super) fn par_iter(&self) -> impl IndexedParallelIterator<Item = Option<Probe<'_>>> {
        (0..self.len()).into_par_iter().map(|row| self.get(row))
    }
}
