//! From meshes and scans to signed distance and back: narrow bands, their booleans and offsets, meshing, and rays.
//!
//! ```
//! use cuscratch_alloc::{Context, Stream};
//! use cuscratch_surface::{self as surface, IsoOptions, Isosurface};
//! use cuscratch_topology::{Mesh, MeshOptions, Transform};
//!
//! let cx = Context::new(Stream::host());
//! let corners = [[0.0f32, 0.0, 0.0], [1.0, 0.0, 0.0], [0.0, 1.0, 0.0], [0.0, 0.0, 1.0]];
//! let mesh = Mesh::new(&corners, &[[0, 2, 1], [0, 1, 3], [0, 3, 2], [1, 2, 3]])?;
//! let solid = surface::signed_band(&cx, &mesh, Transform::new(0.03, 0.0)?, MeshOptions::default())?;
//! let coat = surface::difference(&cx, &surface::offset(&cx, &solid, 0.1)?, &solid)?;
//!
//! let found: Isosurface = surface::marching_cubes(&cx, &coat.grids, &coat.distances, IsoOptions::default())?;
//! // Two closed surfaces, one inside the other.
//! assert_eq!(found.vertices.len() - found.triangles.len() / 2, 2 + 2);
//! # Ok::<(), cuscratch_alloc::Error>(())
//! ```

mod band;
mod combine;
mod faces;
mod field;
mod finite;
mod flaws;
mod marching;
mod outline;
mod rays;
mod redistance;
mod sample;
mod scan;
mod sharp;
mod sides;
mod sign;
mod signed;

pub use band::{Band, BandView};
pub use combine::{difference, intersection, union};
use cuscratch_alloc::AnyArray;
use cuscratch_kernel::internal::blank;
pub use marching::{Crossings, IsoOptions, Isosurface, marching_cubes, marching_cubes_backward};
pub use rays::{Hits, cast_rays};
pub use redistance::{offset, redistance};
pub use sample::{Samples, sample};
pub use scan::{ScanOptions, band_from_points};
pub use sharp::sharp_mesh;
pub use signed::signed_band;

/// Shared between the cuscratch crates. Not part of the public API.
#[doc(hidden)]
pub mod internal {
    pub use crate::band::Interior;
    pub use crate::field::upload_table;
    pub use crate::rays::given::{Aimed, DeviceRays, Rays, source as rays_source};
    pub use crate::rays::stepper::{Step, Stepper, empty_span};
}

/// A voxel, or a node counted in units of its own width.
type Coord = [i32; 3];
