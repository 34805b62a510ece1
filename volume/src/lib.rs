//! Volumes: a [`Map`] that fuses depth frames and scans as it grows, rays that march through any grid, and compositing
//! along them.
//!
//! ```
//! use cuscratch_alloc::{Context, Stream};
//! use cuscratch_surface::{self as surface, Isosurface};
//! use cuscratch_topology::Transform;
//! use cuscratch_volume::{Camera, DepthFrames, Map, MapOptions, Pose};
//!
//! let cx = Context::new(Stream::host());
//! let mut map = Map::new(&cx, Transform::new(0.05, 0.0)?, MapOptions::default())?;
//! let (wall, camera) = ([2.01; 64 * 48], [Camera::new([50.0, 50.0, 31.5, 23.5], Pose::IDENTITY)]);
//! map.fuse_depth(&cx, DepthFrames::new(&wall, [48, 64], &camera))?;
//!
//! let fused = map.grid(&cx)?;
//! let mesh: Isosurface = surface::marching_cubes(&cx, &fused.grids, &fused.distances, Default::default())?;
//! assert!(mesh.vertices.to_vec()?.iter().all(|vertex| (vertex[2] - 2.01).abs() < 1e-5));
//! # Ok::<(), cuscratch_alloc::Error>(())
//! ```

mod composite;
mod map;
mod march;
mod pose;

pub use composite::{
    CompositeGradients, CompositeOptions, Composited, Opacity, RaySamples, Upstream, composite,
    composite_backward,
};
use cuscratch_alloc::AnyArray;
use cuscratch_kernel::internal::blank;
pub use map::{Camera, DepthFrames, Fused, Map, MapOptions, Scans};
pub use march::{MarchOptions, Marched, march_samples, march_voxels};
pub use pose::Pose;

/// A voxel, or a leaf counted in leaves.
type Coord = [i32; 3];
