//! Grids, their rows, and their files.

mod batches;
mod components;
mod dilation_and_padding;
mod files;
mod fixed;
mod float_files;
mod grouping;
mod limits;
mod many_leaves;
pub(crate) mod nanovdb;
mod pairs_and_row_maps;
mod passes;
pub(crate) mod random_chains;
mod rasterizing;
mod regions;
mod replays;
mod rows;
mod transfer;
