//! GPU geometry in which the caller picks the memory pool.
//!
//! Every operator takes a [`Context`]: a stream, a buffer type for its temporaries, and one for its
//! results. On [`Stream::host`] the same code runs on the CPU.
//!
//! ```
//! use cuscratch::prelude::*;
//!
//! let cx = Context::new(Stream::cuda(0).unwrap_or(Stream::host()));
//! let points = cx.upload(&[[0.0f32, 0.0, 0.0], [1.0, 2.0, 3.0]])?;
//! let grid = topology::from_points(&cx, &points, Transform::new(0.1, 0.0)?)?;
//! let wide = topology::dilate(&cx.with_scratch::<UnifiedBuffer>(), &grid, Neighbors::Vertex)?;
//! assert_eq!(wide.voxel_count(), 54);
//! # Ok::<(), cuscratch::Error>(())
//! ```

#[doc(inline)]
pub use cuscratch_alloc::*;
#[doc(inline)]
pub use cuscratch_bvh as bvh;
#[cfg(feature = "formats")]
#[doc(inline)]
pub use cuscratch_formats as formats;
#[doc(inline)]
pub use cuscratch_kernel as kernel;
#[doc(inline)]
pub use cuscratch_network as network;
#[doc(inline)]
pub use cuscratch_surface as surface;
#[doc(inline)]
pub use cuscratch_topology as topology;
#[cfg(feature = "torch")]
#[doc(inline)]
pub use cuscratch_torch as torch;
#[doc(inline)]
pub use cuscratch_vbm as vbm;
#[doc(inline)]
pub use cuscratch_volume as volume;

/// The names that most programs need.
pub mod prelude {
    pub use crate::topology::{
        self, ConvGeometry, GridBatch, Grids, IndexBox, Mesh, MeshOptions, Neighbors, Pass,
        Transform,
    };
    #[cfg(all(feature = "formats", feature = "torch"))]
    pub use crate::torch::GeometryTensors;
    #[cfg(feature = "torch")]
    pub use crate::torch::{Grid, Ops, TorchBuffer};
    pub use crate::{
        Buffer, Context, Device, DeviceBuffer, Features, Offsets, ScratchBuffer, Stream,
        UnifiedBuffer, bvh, network, surface, vbm, volume,
    };
}

/// Compiles and runs the manual's Rust snippets.
#[cfg(doctest)]
mod manual {
    #[cfg(feature = "torch")]
    #[doc = include_str!("../README.md")]
    struct Readme;
    #[doc = include_str!("../docs/allocators.md")]
    struct Allocators;
    #[doc = include_str!("../docs/grids.md")]
    struct Grids;
    #[doc = include_str!("../docs/blocks.md")]
    struct Blocks;
    #[doc = include_str!("../docs/simulation.md")]
    struct Simulation;
    #[doc = include_str!("../docs/points.md")]
    struct Points;
    #[doc = include_str!("../docs/surfaces.md")]
    struct Surfaces;
    #[doc = include_str!("../docs/scans.md")]
    struct Scans;
    #[cfg(feature = "torch")]
    #[doc = include_str!("../docs/rendering.md")]
    struct Rendering;
    #[cfg(feature = "formats")]
    #[doc = include_str!("../docs/files.md")]
    struct Files;
    #[cfg(feature = "torch")]
    #[doc = include_str!("../docs/torch.md")]
    struct Torch;
    #[cfg(feature = "torch")]
    #[doc = include_str!("../docs/networks.md")]
    struct Networks;
    #[cfg(feature = "torch")]
    #[doc = include_str!("../docs/layers.md")]
    struct Layers;
    #[cfg(feature = "torch")]
    #[doc = include_str!("../docs/deploying.md")]
    struct Deploying;
    #[cfg(feature = "torch")]
    #[doc = include_str!("../docs/transformers.md")]
    struct Transformers;
    #[cfg(feature = "torch")]
    #[doc = include_str!("../docs/porting.md")]
    struct Porting;
}
