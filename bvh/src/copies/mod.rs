//! Hiding all but the first of the points that coincide, so that a point's nearest show the shape around it.
//!
//! The tree keeps its form. A hidden point lies at NaN, so no search finds it, and as a query it finds nothing. A subtree with only
//! copies of one point gets an empty box, or each search near a great many of those would go through them all.

mod cpu;
mod cuda;

use cuscratch_alloc::{AnyBuffer, AnyContext, Result};

use crate::real::Coordinate;
use crate::tree::Tree;
use crate::{AnyArray, Bvh, blank};

/// For a tree on the context's stream that only serves k-NN with a radius. It gives each row's first.
pub fn hide_copies<const D: usize, T: Coordinate>(
    cx: &AnyContext,
    tree: &mut Bvh<D, AnyBuffer, T>,
) -> Result<AnyArray<u32>> {
    Ok(Copies::hide(cx, &mut tree.tree)?.firsts)
}

pub(crate) struct Copies {
    /// For each row: the first at its place.
    firsts: AnyArray<u32>,
}

impl Copies {
    /// The tree must be on the context's stream.
    pub(crate) fn hide<T: Coordinate>(cx: &AnyContext, tree: &mut Tree<T>) -> Result<Self> {
        let len = tree.offsets.total();
        // A few points take as long as their longest probe, and many as long as the table's traffic.
        let mut slots = cx.scratch().zeros((4 * len).min(len + len / 2 + (1 << 18)))?;
        let mut firsts = blank(cx.scratch(), len)?;
        match cx.stream().queue() {
            None => cpu::hide(cx, tree, slots.host_mut(), firsts.host_mut())?,
            Some(_) => cuda::hide(cx, tree, &slots, &mut firsts)?,
        }
        Ok(Self { firsts })
    }

    /// Gives each copy the row of `width` values that its first has.
    pub(crate) fn fill<T: Coordinate>(
        &self,
        cx: &AnyContext,
        rows: &mut AnyArray<f32>,
        width: usize,
    ) -> Result<()> {
        match cx.stream().queue() {
            None => cpu::fill(self.firsts.host(), rows.host_mut(), width),
            Some(_) => cuda::fill(cx, T::DTYPE, &self.firsts, rows, width)?,
        }
        Ok(())
    }
}
