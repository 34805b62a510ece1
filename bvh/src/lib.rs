//! Bounding volume hierarchies. Over points: exact k-NN and radius search, normals, interpolation, the chamfer
//! distance, and farthest point sampling. Over [meshes](MeshBvh): rays, closest points and winding numbers.
//!
//! Points are `[f32; 2]` or `[f32; 3]`, and the searches and MLS take f64 too. One cloud, a batch of equal
//! clouds and a ragged batch all go through the same functions, as `&points` or
//! `(&points, &offsets)`. The clouds are called *members*.
//!
//! ```
//! use cuscratch_alloc::{Context, Stream};
//! use cuscratch_bvh::{self as bvh, KnnOptions};
//!
//! let cx = Context::new(Stream::host());
//! let tree = bvh::build(&cx, &cx.upload(&[[0.0f32, 0.0], [1.0, 0.0], [5.0, 0.0]])?)?;
//! let nearest = bvh::knn(&cx, &tree, &cx.upload(&[[4.0, 0.0]])?, 2, KnnOptions::default())?;
//! assert_eq!(nearest.indices.to_vec()?, [2, 1]);
//! assert_eq!(nearest.squared_distances.to_vec()?, [1.0, 9.0]);
//! # Ok::<(), cuscratch_alloc::Error>(())
//! ```
//!
//! A function that is given coordinates or indices checks them, and waits for the host once to do
//! so. With [`with_value_checks(false)`](cuscratch_alloc::Context::with_value_checks) none waits,
//! and all can be captured in a [`Graph`](cuscratch_alloc::Graph). For that, a radius search also needs
//! a [capacity](RadiusOptions::capacity).

mod build;
mod chamfer;
mod copies;
mod displaced;
mod fitting;
mod fps;
mod knn;
mod lanes;
mod lists;
mod members;
mod mesh;
mod mls;
mod neighbors;
mod normals;
mod period;
mod queries;
mod radius;
mod real;
mod tree;

pub use build::{BuildOptions, build, build_with};
pub use chamfer::{Chamfer, chamfer, chamfer_backward};
use cuscratch_alloc::AnyArray;
use cuscratch_kernel::DType;
use cuscratch_kernel::internal::blank;
pub use displaced::{
    Displaced, Heads, displaced_knn, gather_neighbor_values, gather_neighbor_values_backward,
    interpolate_displaced, interpolate_displaced_backward,
};
pub use fps::{Approximation, Counts, FpsMode, FpsOptions, Sampled, Start, fps};
pub use knn::{KnnOptions, MAX_K, Nearest, knn, knn_of_points};
pub use mesh::backward::{
    Contacts, DistanceGradients, RayGradients, cast_rays_backward, distances_backward,
};
pub use mesh::build::build_mesh;
pub use mesh::closest::{Closest, closest_points, signed_distances};
pub use mesh::rays::{Hits, RayOptions, any_hits, cast_rays};
pub use mesh::spot::distance_to_triangle;
pub use mesh::tree::MeshBvh;
pub use mesh::winding::winding_numbers;
pub use mls::{
    Branch, Interpolated, MlsFit, MlsGradients, MlsOptions, Upstream, mls, mls_backward,
    mls_conditional, mls_conditional_backward,
};
pub use normals::{Facing, NormalOptions, Normals, normals};
pub use radius::{RadiusOptions, Within, radius_search, radius_search_of_points};
pub use real::Coordinate;
pub use tree::Bvh;

/// Shared between the cuscratch crates. Not part of the public API.
#[doc(hidden)]
pub mod internal {
    pub use crate::copies::hide_copies;
    pub use crate::fitting::{close_offsets, room_for_notes, source as fitting_source};
    pub use crate::mesh::nearest::Contact;
    pub use crate::mesh::orient::{DeviceRim, Rim};
    pub use crate::mesh::tree::{
        Bounds, DeviceMesh, Disc, Facet, MeshTree, Moments, source as mesh_source, vectors_source,
    };
    pub use crate::mesh::walk::{Walker, nearest_along};
}
