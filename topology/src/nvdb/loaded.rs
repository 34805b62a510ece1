//! What loading returns.

use cuscratch_alloc::{Buffer, DeviceBuffer, ScratchBuffer};

use crate::GridBatch;

/// The result of [`GridBatch::load`], and of the other ways to read grids.
#[derive(Debug)]
#[non_exhaustive]
pub struct Loaded<O: ScratchBuffer = DeviceBuffer> {
    /// One member for each grid.
    pub grids: GridBatch<O>,
    /// One for each row, if [`LoadOptions::values`](crate::LoadOptions) asked for them.
    pub values: Option<Buffer<f32, O>>,
    /// Each member's name, which may be empty.
    pub names: Vec<String>,
    /// The index that each row has in its own grid of the file, unless all are the usual ones: the
    /// row within its member, plus 1.
    ///
    /// Data that were saved beside an index grid are in the order of these. By default NanoVDB's
    /// `createNanoGrid` gives statistics and tiles indices between those of the voxels.
    pub indices: Option<Buffer<i64, O>>,
    /// Whether any of the grids that were read has values in the file, as all but index grids do.
    pub has_values: bool,
    /// Whether the file holds more than [`Grids::save_named`](crate::Grids::save_named) would put
    /// back: values, indices of its own, blind data, or grids that were not asked for.
    pub has_more: bool,
}
