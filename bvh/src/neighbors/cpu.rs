use rayon::prelude::*;

use super::Neighbors;

pub(super) fn rows(neighbors: &Neighbors<'_>, rows: &mut [u32]) {
    rows.par_iter_mut().zip(neighbors.indices.host()).enumerate().for_each(
        |(place, (row, &index))| {
            *row = neighbors.row(place, index).unwrap_or(0);
        },
    );
}
