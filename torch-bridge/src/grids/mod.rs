//! The operators of `cuscratch_topology` and `cuscratch_vbm`.

/// Evaluates `$body` with `$ragged` as the f32 or the f64 rows of `$points`.
macro_rules! with_points {
    ($points:expr, $ragged:ident => $body:expr) => {
        if $points.input.kind == tch::Kind::Float {
            let $ragged = $points.ragged::<[f32; 3]>()?;
            $body
        } else {
            let $ragged = $points.ragged::<[f64; 3]>()?;
            $body
        }
    };
}

mod blocks;
mod build;
mod passes;
mod rows;
mod store;
mod transfer;

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

pub use build::{Rasterized, Voxelized};
use cuscratch_alloc::{Result, ScratchBuffer};
use cuscratch_topology::{GridBatch, Grids};
pub use passes::{Merged, Pruned};
pub use store::Loaded;
use tch::Kind;

use crate::Batch;
use crate::batch::Rows;
use crate::call::Call;

/// A [`GridBatch`] that clones share, as do backward passes that are still due.
///
/// It dereferences to [`Grids`]. A tensor of values has a row for each voxel of the whole batch.
#[derive(Clone)]
pub struct Grid(Arc<dyn AsRef<Grids> + Send + Sync>);

impl<O: ScratchBuffer> From<GridBatch<O>> for Grid {
    fn from(batch: GridBatch<O>) -> Self {
        Self(Arc::new(batch))
    }
}

impl Deref for Grid {
    type Target = Grids;

    fn deref(&self) -> &Grids {
        (*self.0).as_ref()
    }
}

impl fmt::Debug for Grid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}

impl Call {
    fn voxels(&self, ijk: Batch<'_>) -> Result<Rows<'_>> {
        self.rows("ijk", ijk, &[Kind::Int], &[3])
    }

    fn positions(&self, argument: &'static str, points: Batch<'_>) -> Result<Rows<'_>> {
        self.rows(argument, points, &[Kind::Float, Kind::Double], &[3])
    }
}
