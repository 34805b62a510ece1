//! cuscratch on [`tch`] tensors: in PyTorch's memory pool, on its streams, and with autograd.
//!
//! The operators are methods of [`Ops`], and [`layers`] builds networks from them.
//!
//! ```
//! use cuscratch_bvh::MlsOptions;
//! use cuscratch_torch::Ops;
//! use tch::{Device, Kind, Tensor};
//!
//! let random = |shape| Tensor::rand(shape, (Kind::Float, Device::cuda_if_available()));
//! let (points, queries) = (random([100, 3]), random([10, 3]));
//! let features = random([100, 8]).set_requires_grad(true);
//! let ops = Ops::new();
//! let fit = ops.interpolate(&ops.build_bvh(&points)?, &queries, &features, MlsOptions::default())?;
//! fit.values.sum(Kind::Float).backward();
//! assert_eq!(features.grad().size(), [100, 8]);
//! # Ok::<(), cuscratch_alloc::Error>(())
//! ```

mod batch;
mod buffer;
mod call;
#[cfg(feature = "formats")]
mod geometry;
#[macro_use]
mod grids;
mod interop;
pub mod layers;
mod meshes;
mod networks;
mod ops;
mod points;
mod runner;
mod shim;
mod streams;
mod surfaces;
mod volumes;

pub use batch::{Batch, offsets};
pub use buffer::{TorchBuffer, TorchPool, TorchUsage};
#[doc(inline)]
pub use cuscratch_network::internal::Grid;
#[cfg(feature = "formats")]
pub use geometry::GeometryTensors;
pub use grids::{Grouped, Loaded, Rasterized};
pub use interop::{Element, TensorView, attach_backward, into_tensor};
pub use meshes::{Closest, Hits, MeshBvh};
pub use networks::{
    Aggregation, AllReduce, ConvOptions, Groups, KernelMap, NormOptions, Qkv, Voxelized,
};
pub use ops::Ops;
pub use points::{
    Bvh, Chamfer, Interpolated, Nearest, NeighborLists, Normals, SUPPORTED_DIMS, SUPPORTED_K,
    Sampled, Within,
};
pub use runner::Runner;
pub use shim::{Backward, allow_tf32, autocast, use_deterministic_algorithms};
pub use streams::{SideStream, context, current_stream};
pub use surfaces::{Band, BandHits, Isosurface};
/// The version of tch that this crate was built with.
pub use tch;
pub use volumes::{Composited, FuseOptions, Fused, Marched, RaySamples, poses};
