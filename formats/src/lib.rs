//! Point clouds and meshes, from and to the files that other programs use.
//!
//! [`read`] gives a [`Geometry`], and [`write()`] saves one. Both go by the file's extension.
//!
//! ```
//! # use cuscratch_formats::{self as formats, Attribute, Geometry};
//! # let folder = tempfile::tempdir().unwrap();
//! # let path = folder.path().join("scan.ply");
//! let scan = Geometry::new(vec![[500_000.01, 5_400_000.02, 31.5]], vec![]);
//! formats::write(&path, &scan.with_attribute(Attribute::new("class", 1, vec![2.0])))?;
//!
//! let scan = formats::read(&path)?;
//! assert_eq!(scan.positions, [[500_000.01, 5_400_000.02, 31.5]]);
//! assert_eq!(scan.attribute("class")?, [2.0]);
//! # Ok::<(), cuscratch_base::Error>(())
//! ```

#![forbid(unsafe_code)]

mod geometry;
mod options;
mod parse;
mod read;
mod write;

use std::path::Path;

pub use geometry::{Attribute, Geometry, Source};
pub use options::ReadOptions;
pub use parse::scalar::Scalar;
pub use read::{Array, from_bytes, read, read_array, read_poses, read_with};
pub use write::write;

fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}
