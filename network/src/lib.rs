//! The operators of sparse networks, on buffers: convolution, batch norm, pooling between grids and
//! dense tensors, each with its gradients.
//!
//! A [`ConvMap`] says which rows of two batches of grids meet. It is built once, and serves every
//! layer between those grids, in both directions.
//!
//! ```
//! use cuscratch_alloc::{Context, Features, Stream};
//! use cuscratch_network::{self as network, Filter};
//! use cuscratch_topology::{self as topology, ConvGeometry, Transform};
//!
//! let cx = Context::new(Stream::host());
//! let grid = topology::from_ijk(&cx, &[[0, 0, 0], [0, 0, 1]], Transform::IDENTITY)?;
//! let map = network::conv_map(&cx, &grid, &grid, ConvGeometry::new([1, 1, 3], 1))?;
//! let filter = Filter::new(&[1.0f32, 10.0, 100.0], 1).with_bias(&[0.5]);
//! let result = network::conv(&cx, &map, Features::new(&[2.0f32, 3.0], 1), filter)?;
//! assert_eq!(result.to_vec()?, [320.5, 32.5]);
//! # Ok::<(), cuscratch_alloc::Error>(())
//! ```

mod conv;
mod dense;
mod float;
mod map;
mod norm;
mod pieces;
mod pool;
mod real;

pub use conv::{
    ConvGradients, Filter, Wanted, conv, conv_backward, conv_normalized, conv_transpose,
    conv_transpose_backward, conv_transpose_normalized,
};
pub use cuscratch_kernel::{bf16, f16};
pub use dense::{features_from_dense, to_dense};
pub use float::Float;
pub use map::{ConvMap, conv_map};
pub use norm::{
    AllReduce, Norm, NormGradients, Normalized, Running, Statistics, batch_norm,
    batch_norm_backward,
};
pub use pool::{Pooled, Pooling, pool, pool_backward, unpool};

/// Memory whose buffer type is hidden.
type AnyArray<T> = cuscratch_alloc::Buffer<T, cuscratch_alloc::AnyBuffer>;
