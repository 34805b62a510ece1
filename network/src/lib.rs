//! The operators of sparse networks, on buffers: convolution, attention within groups, norms, pooling between grids,
//! dense tensors and aggregation over a search's neighbours, each with its gradients, and a detector's voxelizer.
//!
//! A [`KernelMap`] says which rows of two batches of grids meet. It is built once, and serves every
//! layer between those grids, in both directions.
//!
//! ```
//! use cuscratch_alloc::{Context, Features, Stream};
//! use cuscratch_network::{self as network, ConvOptions, Filter};
//! use cuscratch_topology::{self as topology, ConvGeometry, Transform};
//!
//! let cx = Context::new(Stream::host());
//! let grid = topology::from_ijk(&cx, &[[0, 0, 0], [0, 0, 1]], Transform::IDENTITY)?;
//! let map = network::kernel_map(&cx, &grid, &grid, ConvGeometry::new([1, 1, 3], 1))?;
//! let filter = Filter::new(&[1.0f32, 10.0, 100.0], 1);
//! let options = ConvOptions::default().with_bias(&[0.5]);
//! let result = network::conv(&cx, &map, Features::new(&[2.0f32, 3.0], 1), filter, options)?;
//! assert_eq!(result.to_vec()?, [320.5, 32.5]);
//! # Ok::<(), cuscratch_alloc::Error>(())
//! ```

mod aggregate;
mod attention;
mod checkpoint;
mod conv;
mod cores;
mod dense;
mod groups;
mod layers;
mod map;
mod norm;
mod pieces;
mod pool;
mod real;
mod voxelizer;

pub use aggregate::{
    AggregateGradients, Aggregated, Aggregation, Shares, aggregate, aggregate_backward, gather,
    gather_backward,
};
pub use attention::{
    Attended, Qkv, Softmax, attention, attention_backward, rotary, rotary_backward,
};
pub use checkpoint::Checkpoint;
pub use conv::{
    ConvGradients, ConvOptions, ConvViews, Direction, Filter, Wanted, conv, conv_backward,
};
use cuscratch_alloc::AnyArray;
use cuscratch_kernel::{DType, Float};
pub use dense::{features_from_dense, to_dense};
pub use groups::{Grouping, Groups, groups};
use layers::grid::Grid;
pub use layers::shape::Shape;
pub use map::{KernelMap, kernel_map};
pub use norm::{
    AllReduce, NormGradients, NormOptions, NormViews, Normalized, Statistic, Statistics,
    batch_norm, batch_norm_backward, group_norm, group_norm_backward,
};
pub use pool::{Pooled, Pooling, pool, pool_backward, unpool};
pub use voxelizer::{Voxelized, Voxelizer, voxelize};

/// Shared between the cuscratch crates. Not part of the public API.
#[doc(hidden)]
pub mod internal {
    pub use crate::attention::{check_heads, check_rotary};
    pub use crate::checkpoint::spconv_strides;
    pub use crate::layers::conv::{ConvRule, Landing, Window, check_channels};
    pub use crate::layers::grid::Grid;
    pub use crate::layers::site::{Descent, Site};
    pub use crate::norm::check_groups;
}
