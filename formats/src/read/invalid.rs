//! Rows whose position is not finite.

use cuscratch_base::{Offsets, Result};

use crate::Geometry;
use crate::parse::{Reading, ensure};

fn is_valid(position: &[f64; 3]) -> bool {
    position.iter().all(|c| c.is_finite())
}

/// Leaves them out if the options say so, and else fails on the first.
pub(super) fn remove(geometry: &mut Geometry, job: &mut Reading<'_>) -> Result<()> {
    let Geometry { positions, triangles, attributes, source } = geometry;
    let mut skipped = Vec::new();
    for (row, _) in positions.iter().enumerate().filter(|(_, position)| !is_valid(position)) {
        ensure!(
            job.options.skip_invalid,
            "row {row} is not finite; to leave such rows out, set the option `skip_invalid`"
        );
        job.push(&mut skipped, row)?;
    }
    if skipped.is_empty() {
        return Ok(());
    }
    job.warn(format!(
        "left out {} of {} rows, which have no finite position; the others are numbered anew",
        skipped.len(),
        positions.len()
    ));

    let renumbered = |row: usize| row - skipped.partition_point(|&other| other < row);
    triangles.retain(|corners| corners.iter().all(|&row| is_valid(&positions[row as usize])));
    triangles.as_flattened_mut().iter_mut().for_each(|row| *row = renumbered(*row as usize) as u32);
    for attribute in attributes {
        let mut rows = (0..).map(|at| at / attribute.width);
        attribute.values.retain(|_| rows.next().is_some_and(|row| is_valid(&positions[row])));
    }
    if let Some(batch) = &mut source.batch {
        *batch = Offsets::new(batch.as_slice().iter().copied().map(renumbered))?;
    }
    positions.retain(is_valid);
    source.skipped_rows = skipped;
    Ok(())
}
