//! Giving each cut its exact place and its normal.

mod cpu;
mod cuda;

pub(super) use cuda::program;
use cuscratch_alloc::{AnyContext, Result};

use super::Origin;
use crate::field::Field;
use crate::marching::Cuts;

/// A face this far past an end of an edge still counts as on it.
const OVERHANG: f32 = 0.01;

/// For the cuts whose edges cross a face of `origin`. Of two faces, the one that bounds the solid wins.
pub(super) fn on_faces(cx: &AnyContext, origin: &Origin, cuts: &mut Cuts) -> Result<()> {
    let _fence = origin.faces.tree.fence(cx.stream())?;
    match cx.stream().queue() {
        None => cpu::on_faces(origin, cuts),
        Some(_) => cuda::on_faces(cx, origin, cuts)?,
    }
    Ok(())
}

/// For the cuts that have no normal yet.
pub(super) fn by_gradient(cx: &AnyContext, field: &Field<'_>, cuts: &mut Cuts) -> Result<()> {
    match cx.stream().queue() {
        None => cpu::by_gradient(field, cuts),
        Some(_) => cuda::by_gradient(cx, field, cuts)?,
    }
    Ok(())
}
