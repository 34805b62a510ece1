//! Weighted sums of rows of features, and their transpose. Every interpolation ends in these.

mod cpu;
mod cuda;

use cuscratch_alloc::{AnyContext, Determinism, Fenced, Result};

use super::groups::Groups;
use crate::{AnyArray, Source, blank};

/// A term with this row is left out.
pub const NO_ROW: u32 = u32::MAX;

/// `result[q][part][c]` is the sum over `j < k` of `weights[q][part][j] * features[rows[q][j]][c]`.
#[derive(Clone, Copy)]
pub struct Blend<'a> {
    rows: &'a AnyArray<u32>,
    weights: Option<&'a AnyArray<f32>>,
    k: usize,
    parts: usize,
    channels: usize,
}

impl<'a> Blend<'a> {
    /// Sums of `k` terms, `parts` of them over the same rows, which are `channels` wide. Without
    /// `weights` it copies single rows, and `k` and `parts` are 1.
    ///
    /// # Safety
    /// Each of `rows` must be [`NO_ROW`], or a row of all features that this blend is then given.
    /// `rows` and `weights` must be written, and ordered on the stream that it is used on.
    pub unsafe fn new(
        rows: &'a AnyArray<u32>,
        weights: Option<&'a AnyArray<f32>>,
        k: usize,
        parts: usize,
        channels: usize,
    ) -> Self {
        assert_eq!(weights.map_or(k * rows.len(), AnyArray::len), parts * rows.len());
        Self { rows, weights, k, parts, channels }
    }

    /// Adds `NO_ROW`, and `dot_rows`, which is the gradient for a weight.
    pub fn source(base: Source) -> Source {
        base.constant("NO_ROW", NO_ROW).code("dot.cuh", include_str!("dot.cuh"))
    }

    /// The twin of `dot_rows`. It stops with the shorter row.
    #[inline]
    pub fn dot_rows(a: &[f32], b: &[f32]) -> f64 {
        a.iter().zip(b).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum()
    }

    fn result_rows(&self) -> usize {
        self.rows.len() / self.k * self.parts
    }

    /// The sums, as a result.
    pub fn apply(&self, cx: &AnyContext, features: &Fenced<'_, f32>) -> Result<AnyArray<f32>> {
        let mut result = blank(cx.output(), self.result_rows().saturating_mul(self.channels))?;
        match cx.stream().queue() {
            _ if result.is_empty() => {}
            None => cpu::apply(self, features.host(), result.host_mut()),
            Some(_) => cuda::apply(cx, self, features, &mut result)?,
        }
        Ok(result)
    }

    /// Adds to `features` the gradient for the result's gradient `upstream`. A GPU adds by atomics,
    /// unless the context asks for determinism: then it sorts the terms by row.
    pub fn add_transposed(
        &self,
        cx: &AnyContext,
        upstream: &Fenced<'_, f32>,
        features: &mut AnyArray<f32>,
    ) -> Result<()> {
        assert_eq!(upstream.len(), self.result_rows() * self.channels);
        match cx.stream().queue() {
            _ if upstream.is_empty() => {}
            None => cpu::add_transposed(self, upstream.host(), features.host_mut()),
            Some(_) if cx.determinism() == Determinism::Off => {
                cuda::add_transposed(cx, self, upstream, features)?
            }
            Some(_) => {
                let rows = u32::try_from(features.len() / self.channels).unwrap_or(NO_ROW);
                let groups = Groups::new(cx.scratch(), self.rows, rows)?;
                cuda::add_in_order(cx, self, &groups, upstream, features)?
            }
        }
        Ok(())
    }
}
