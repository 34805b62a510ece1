//! Weighted sums of rows of features, and their transpose. Every interpolation ends in these.

mod cpu;
mod cuda;

use cuscratch_alloc::{AnyContext, Error, Fenced, Offsets, Result, View};

use crate::checks::Alarm;
use crate::samples::sample_of;
use crate::{AnyArray, blank};

/// Neighbours' indices, and how they name rows of features.
#[derive(Clone, Copy)]
pub(crate) struct Neighbors<'a> {
    pub(crate) indices: View<'a, i64>,
    pub(crate) k: usize,
    pub(crate) points: &'a Offsets,
    pub(crate) queries: &'a Offsets,
    /// Each point has a row for each head, and the queries take the heads in turn.
    pub(crate) heads: usize,
}

impl Neighbors<'_> {
    /// On the host: the row that the index at `place` names, if it is within its sample.
    fn row(&self, place: usize, index: i64) -> Option<u32> {
        let query = place / self.k;
        let points = &self.points.as_slice()[sample_of(self.queries, query)..];
        let index = usize::try_from(index).ok().filter(|&index| index < points[1] - points[0])?;
        Some(((points[0] + index) * self.heads + query % self.heads) as u32)
    }

    /// The row for each index, in scratch. A bad one raises `alarm`, and gets row 0. The indices
    /// must be fenced, and all rows must be countable in 32 bits.
    pub(crate) fn rows(&self, cx: &AnyContext, alarm: &mut Alarm<'_>) -> Result<AnyArray<u32>> {
        let mut rows = blank(cx.scratch(), self.indices.len())?;
        match cx.stream().queue() {
            None => cpu::rows(self, rows.host_mut()),
            Some(_) => cuda::rows(cx, self, &mut rows, alarm.flag())?,
        }
        Ok(rows)
    }

    /// Fails on the first index that is not within its sample. It copies them all.
    pub(crate) fn find_bad_index(&self) -> Result<()> {
        let mut indices = self.indices.to_vec()?.into_iter().enumerate();
        indices.find(|&(place, index)| self.row(place, index).is_none()).map_or(
            Ok(()),
            |(place, index)| {
                Err(Error::invalid(
                    "indices",
                    format!("row {} has {index}, which is not in its sample", place / self.k),
                ))
            },
        )
    }
}

/// `result[q][part][c]` is the sum over `j < k` of `weights[q][part][j] * features[rows[q][j]][c]`.
#[derive(Clone, Copy)]
pub(crate) struct Blend<'a> {
    pub(crate) rows: &'a AnyArray<u32>,
    /// `None` copies single rows: `k` and `parts` must then be 1.
    pub(crate) weights: Option<&'a AnyArray<f32>>,
    pub(crate) k: usize,
    pub(crate) parts: usize,
    pub(crate) channels: usize,
}

impl Blend<'_> {
    fn result_rows(&self) -> usize {
        self.rows.len() / self.k * self.parts
    }

    pub(crate) fn apply(
        &self,
        cx: &AnyContext,
        features: &Fenced<'_, f32>,
    ) -> Result<AnyArray<f32>> {
        let mut result = blank(cx.output(), self.result_rows().saturating_mul(self.channels))?;
        match cx.stream().queue() {
            _ if result.is_empty() => {}
            None => cpu::apply(self, features.host(), result.host_mut()),
            Some(_) => cuda::apply(cx, self, features, &mut result)?,
        }
        Ok(result)
    }

    /// Adds to `features` the gradient for the result's gradient `upstream`. A GPU adds by atomics.
    pub(crate) fn add_transposed(
        &self,
        cx: &AnyContext,
        upstream: &Fenced<'_, f32>,
        features: &mut AnyArray<f32>,
    ) -> Result<()> {
        match cx.stream().queue() {
            _ if upstream.is_empty() => {}
            None => cpu::add_transposed(self, upstream.host(), features.host_mut()),
            Some(_) => cuda::add_transposed(cx, self, upstream, features)?,
        }
        Ok(())
    }
}
