//! Batches of sparse voxel grids in NanoVDB's format, built and transformed on the GPU or the CPU.
//!
//! A [`GridBatch`] holds only which voxels are active. Values live beside it, one row per voxel.
//!
//! ```
//! use cuscratch_alloc::{Context, Stream};
//! use cuscratch_topology::{self as topology, Neighbors, Transform};
//!
//! let cx = Context::new(Stream::host());
//! let points = cx.upload(&[[0.0f32, 0.0, 0.0], [1.0, 2.0, 3.0]])?;
//! let grid = topology::from_points(&cx, &points, Transform::new(0.1, 0.0)?)?;
//! let wide = topology::dilate(&cx, &grid, Neighbors::Vertex)?;
//! assert_eq!(wide.voxel_count(), 54);
//! # Ok::<(), cuscratch_alloc::Error>(())
//! ```
//!
//! # What a pass costs
//!
//! An operator that makes grids from grids is one *pass* of a shared engine, unless its docs say
//! otherwise. A pass launches the same few kernels for any batch size, and waits for the host once,
//! to size its result. Its scratch is under 1 KiB for each 128³ block of voxels that it may touch,
//! and never more than 1 MiB plus half the larger of its input and its result. To stay within that,
//! it may start with too small a table for very scattered voxels, and then waits again for each
//! fourfold growth.
//!
//! # How a pass fails
//!
//! With [`OutOfRange`] if a coordinate would not fit an `i32`, with [`TooLarge`] if the result
//! cannot fit the machine, with [`OutOfMemory`] if a pool refuses, and with [`DeviceMismatch`] if
//! an input is not on the context's device.
//!
//! [`OutOfRange`]: cuscratch_alloc::Error::OutOfRange
//! [`TooLarge`]: cuscratch_alloc::Error::TooLarge
//! [`OutOfMemory`]: cuscratch_alloc::Error::OutOfMemory
//! [`DeviceMismatch`]: cuscratch_alloc::Error::DeviceMismatch

mod build;
mod engine;
mod fixed;
mod grid;
mod nvdb;
mod passes;
mod rows;
mod runner;
mod transfer;

pub use build::dense::from_dense;
pub use build::mesh::{Mesh, MeshOptions, Rasterized, from_mesh, from_mesh_with_distances};
pub use build::voxelize::{from_ijk, from_points};
use cuscratch_alloc::AnyArray;
pub use fixed::{Capacity, Change, FixedBatch, Overflow};
pub use grid::any::{AnyGrids, Snapshot};
use grid::batch::AnyBatch;
pub use grid::batch::{GridBatch, Grids, MemberInfo};
pub use grid::binding::{GridBinding, GridView, source};
pub use grid::geometry::ConvGeometry;
pub use grid::index_box::IndexBox;
pub use grid::neighbors::Neighbors;
pub use grid::per_axis::PerAxis;
pub use grid::positions::Point;
pub use grid::transform::Transform;
use grid::tree;
pub use nvdb::{LoadOptions, Loaded, SaveOptions};
pub use passes::chain::chain;
pub use passes::dilate::{dilate, dilate_by};
pub use passes::merge::merge;
pub use passes::pass::Pass;
pub use passes::prune::{prune, prune_leaves};
pub use passes::region::{clip, intersect, subtract};
pub use passes::select::{concat, select};
pub use passes::window::{
    box_dilate, coarsen, conv_grid, conv_grid_with, conv_transpose_grid, refine,
};
pub use rows::centers::voxel_centers;
pub use rows::components::{Components, components};
pub use rows::coordinates::coordinates;
pub use rows::curve::{Curve, PlacedCurve, curve_order};
pub use rows::inject::inject;
pub use rows::kernel_pairs::{KernelPairs, kernel_pairs};
pub use rows::lookup::{lookup, lookup_points};
pub use rows::members::{AnyOffsets, row_members};
pub use rows::row_map::row_map;
pub use runner::Runner;
pub use transfer::pool::{Grouped, Pooled, Pooling, Reduction, group_points, pool, pool_backward};
pub use transfer::sampling::{
    Basis, SampleOptions, sample, sample_backward, sample_backward_with, sample_with, splat,
    splat_with,
};

/// Shared between the cuscratch crates. Not part of the public API.
#[doc(hidden)]
pub mod internal {
    pub use crate::build::mesh::check_cubes;
    pub use crate::build::voxelize::from_some_ijk;
    pub use crate::grid::positions::NO_VOXEL;
    pub use crate::grid::runs::runs_of;
    pub use crate::grid::tree;
    pub use crate::rows::centers::check_fits_f32;
    pub use crate::rows::curve::{Sorted, Windows, check_rows};
    pub use crate::rows::kernel_pairs::{Pairing, window_source};
    pub use crate::rows::members::MemberStarts;
    pub use crate::runner::internal as runner;
}

/// A voxel, or a node counted in units of its own width.
type Coord = [i32; 3];
