//! From neighbours' indices to rows of features.

mod cpu;
mod cuda;

use cuscratch_alloc::{AnyContext, Error, Fenced, Offsets, Result};
use cuscratch_kernel::internal::Alarm;

use crate::members::{Picked, member_holding};
use crate::{AnyArray, blank};

/// Neighbours' indices, and how they name rows of features.
#[derive(Clone, Copy)]
pub(crate) struct Neighbors<'a> {
    pub(crate) indices: &'a Fenced<'a, i64>,
    pub(crate) k: usize,
    pub(crate) points: &'a Offsets,
    pub(crate) queries: &'a Offsets,
    /// Each point has a row for each head, and the queries take the heads in turn.
    pub(crate) heads: usize,
    /// The other queries' indices do not matter, and get `NO_ROW`.
    pub(crate) picked: Picked<'a>,
}

impl Neighbors<'_> {
    /// On the host: the row that the index at `place` names, if it is within its member.
    fn row(&self, place: usize, index: i64) -> Option<u32> {
        let query = place / self.k;
        let points = &self.points.as_slice()[member_holding(self.queries, query)..];
        let index = usize::try_from(index).ok().filter(|&index| index < points[1] - points[0])?;
        Some(((points[0] + index) * self.heads + query % self.heads) as u32)
    }

    /// The row for each index, in scratch. A bad one raises `alarm`, and gets row 0. All rows
    /// must be countable in 32 bits.
    pub(crate) fn rows(&self, cx: &AnyContext, alarm: &mut Alarm<'_>) -> Result<AnyArray<u32>> {
        let mut rows = blank(cx.scratch(), self.indices.len())?;
        match cx.stream().queue() {
            None => cpu::rows(self, rows.host_mut()),
            Some(_) => cuda::rows(cx, self, &mut rows, alarm.flag())?,
        }
        Ok(rows)
    }

    /// Fails on the first index that is not within its member. It copies them all.
    pub(crate) fn find_bad_index(&self) -> Result<()> {
        let (is_picked, indices) = (self.picked.to_test()?, self.indices.to_vec()?);
        let mut indices =
            indices.into_iter().enumerate().filter(|(place, _)| is_picked(place / self.k));
        indices.find(|&(place, index)| self.row(place, index).is_none()).map_or(
            Ok(()),
            |(place, index)| {
                Err(Error::invalid(
                    "indices",
                    format!("row {} has {index}, which is not in its member", place / self.k),
                ))
            },
        )
    }
}
