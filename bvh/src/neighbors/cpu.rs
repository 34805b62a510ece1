use cuscratch_kernel::internal::NO_ROW;
use rayon::prelude::*;

use super::Neighbors;

pub(super) fn rows(neighbors: &Neighbors<'_>, rows: &mut [u32]) {
    rows.par_iter_mut().zip(neighbors.indices.host()).enumerate().for_each(
        |(place, (row, &index))| {
            let is_picked = neighbors.picked.has(place / neighbors.k);
            *row = if is_picked { neighbors.row(place, index).unwrap_or(0) } else { NO_ROW };
        },
    );
}
