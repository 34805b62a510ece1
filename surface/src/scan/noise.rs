//! Refusing a scan whose nearest points show no surface, which would give foam.

use cuscratch_alloc::{AnyContext, Error, Result};
use cuscratch_bvh::{self as bvh, Coordinate, Facing, NormalOptions};

use super::Scan;
use super::spacing::Extent;

/// The median variation at which a ball gets a fifth more area, and dozens of parts. Points that fill a volume have about 0.2.
const FOAM: f32 = 0.13;

/// It does nothing unless a member is rough, and then waits for the host.
pub(super) fn check<T: Coordinate>(
    cx: &AnyContext,
    scan: &Scan<'_, T>,
    extents: &[Extent],
) -> Result<()> {
    if !extents.iter().any(|extent| extent.is_rough) {
        return Ok(());
    }
    let options = NormalOptions::default().with_facing(Facing::Either);
    let variation =
        bvh::normals(&cx.with_value_checks(false), scan.tree, options)?.variation.to_vec()?;
    let noisy = scan.distinct_rows()?.iter().zip(extents).position(|(rows, extent)| {
        extent.is_rough
            && 2 * rows.iter().filter(|&&row| variation[row] > FOAM).count() > rows.len()
    });
    noisy.map_or(Ok(()), |member| {
        let reason = format!(
            "those of member {member} show no surface: they fill a volume, or their noise is wider than their spacing; \
             average them in cells first, or give a voxel size"
        );
        Err(Error::invalid("points", reason))
    })
}
