//! Reading a file by its extension. Each format has a module.

mod bare;
mod gltf;
mod invalid;
mod las;
mod npy;
mod obj;
mod off;
mod pcd;
mod ply;
mod poses;
mod stl;
mod table;

use std::fs;
use std::path::Path;

use cuscratch_base::{Error, Result};
pub use npy::Array;

use crate::parse::{Reading, ensure, fault};
use crate::{Geometry, ReadOptions, extension};

/// Reads a cloud or a mesh.
///
/// | Extension | Format |
/// |---|---|
/// | `ply` | Text or binary, with polygons or triangle strips |
/// | `obj`, `off`, `stl` | Meshes. STL has three positions for each triangle |
/// | `glb`, `gltf` | The meshes of the default scene, as a viewer shows them at rest |
/// | `las`, `laz` | LAS 1.0 to 1.4 |
/// | `pcd` | Text, binary or compressed |
/// | `bin`, `pcd.bin` | KITTI's rows of four f32, nuScenes' rows of five, or rows of [`ReadOptions::row_width`] |
/// | `npy` | `(N, D)` or `(B, N, D)` numbers, or records |
/// | `csv`, `tsv`, `txt`, `xyz`, `xyzn`, `xyzrgb`, `pts`, `asc` | Delimited text |
///
/// Polygons become triangles, and concave ones keep their shape. Whatever was left out is in
/// [`Source::warnings`](crate::Source::warnings).
///
/// A damaged or ambiguous file, another format and a position that is not finite are each an
/// [`Error::Format`] that names the file and the cause. A result over [`ReadOptions::max_bytes`]
/// is [`Error::TooLarge`].
pub fn read(path: impl AsRef<Path>) -> Result<Geometry> {
    read_with(path, &ReadOptions::default())
}

/// [`read`] with options.
///
/// ```
/// # use cuscratch_formats::{self as formats, ReadOptions};
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("survey.csv");
/// std::fs::write(&path, "id,East,North,Height\n1,10.5,20.5,3\n2,,,\n").unwrap();
/// let options = ReadOptions::default().with_columns(["East", "North", "Height"]);
/// let survey = formats::read_with(&path, &options.with_skip_invalid())?;
/// assert_eq!(survey.positions, [[10.5, 20.5, 3.0]]);
/// assert_eq!(survey.source.skipped_rows, [1]);
/// # Ok::<(), cuscratch_base::Error>(())
/// ```
pub fn read_with(path: impl AsRef<Path>, options: &ReadOptions) -> Result<Geometry> {
    let path = path.as_ref();
    let format = Format::of(path).map_err(|error| naming(path, error))?;
    parse_file(path, |bytes| format.parse(bytes, path.parent(), options))
}

/// [`read_with`] for a file in memory. Only the extension of its `name` matters, and no
/// other file is opened.
pub fn from_bytes(name: impl AsRef<Path>, bytes: &[u8], options: &ReadOptions) -> Result<Geometry> {
    let parsed = Format::of(name.as_ref()).and_then(|format| format.parse(bytes, None, options));
    parsed.map_err(|error| naming(name.as_ref(), error))
}

/// Reads a `.npy` file of numbers, of any shape.
pub fn read_array(path: impl AsRef<Path>, options: &ReadOptions) -> Result<Array> {
    parse_file(path.as_ref(), |bytes| npy::array(bytes, &mut Reading::new(options, bytes.len())))
}

/// Reads a sensor-to-world matrix for each frame, by rows.
///
/// A `.npy` has the shape `(F, 4, 4)`. Any other file is text: Open3D's `.log`, with a line of three numbers before each matrix, or
/// TUM's rows of `time x y z qx qy qz qw`. Poses are in the file's order, whatever their numbers or times.
pub fn read_poses(path: impl AsRef<Path>) -> Result<Vec<[[f64; 4]; 4]>> {
    parse_file(path.as_ref(), |bytes| match &*extension(path.as_ref()) {
        "npy" => poses::from_array(bytes, &mut Reading::new(&ReadOptions::default(), bytes.len())),
        _ => poses::from_text(bytes),
    })
}

fn parse_file<T>(path: &Path, parse: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
    let bytes = fs::read(path).map_err(|cause| Error::io(path, cause))?;
    parse(&bytes).map_err(|error| naming(path, error))
}

fn naming(path: &Path, error: Error) -> Error {
    match error {
        Error::Format { reason, .. } => Error::format(Some(path.into()), reason),
        other => other,
    }
}

#[derive(Clone, Copy)]
struct Format {
    read: fn(&[u8], &mut Reading<'_>) -> Result<Geometry>,
    has_columns: bool,
}

impl Format {
    fn of(path: &Path) -> Result<Self> {
        let is_nuscenes = path.file_stem().is_some_and(|stem| extension(stem.as_ref()) == "pcd");
        let with_columns = |read| Self { read, has_columns: true };
        let fixed = |read| Self { read, has_columns: false };
        Ok(match &*extension(path) {
            "csv" | "tsv" | "txt" | "xyz" | "pts" | "asc" => {
                with_columns(|bytes, job| table::read(bytes, &[], job))
            }
            "xyzn" => with_columns(|bytes, job| table::read(bytes, &["nx", "ny", "nz"], job)),
            "xyzrgb" => with_columns(|bytes, job| table::read(bytes, &["r", "g", "b"], job)),
            "npy" => with_columns(npy::read),
            "pcd" => with_columns(pcd::read),
            "ply" => with_columns(ply::read),
            "bin" if is_nuscenes => with_columns(bare::read_nuscenes),
            "bin" => with_columns(bare::read_kitti),
            "glb" | "gltf" => fixed(gltf::read),
            "las" | "laz" => fixed(las::read),
            "obj" => fixed(obj::read),
            "off" => fixed(off::read),
            "stl" => fixed(stl::read),
            other => return Err(fault!("{}", advice(other))),
        })
    }

    fn parse(self, bytes: &[u8], folder: Option<&Path>, options: &ReadOptions) -> Result<Geometry> {
        ensure!(!bytes.is_empty(), "it is empty");
        let mut job = Reading::new(options, bytes.len());
        job.folder = folder;
        if options.columns.is_some() && !self.has_columns {
            job.warn("the option `columns` does not apply to its format");
        }
        let mut geometry = (self.read)(bytes, &mut job)?;
        invalid::remove(&mut geometry, &mut job)?;
        geometry.source.warnings = job.warnings;
        Ok(geometry)
    }
}

/// How to get from a format that is not read to one that is.
fn advice(extension: &str) -> String {
    let how = match extension {
        "nvdb" => return "it holds grids, not points or a mesh".to_owned(),
        "vdb" => "convert it to grids with NanoVDB's `nanovdb_convert IN.vdb OUT.nvdb`",
        "e57" | "ptx" => "convert it with PDAL's `pdal translate IN OUT.laz`, or with CloudCompare",
        "fbx" | "dae" | "3ds" | "3mf" | "blend" | "usd" | "usda" | "usdc" | "usdz" => {
            "export it as .glb or .ply, for instance from Blender"
        }
        "step" | "stp" | "iges" | "igs" => "export it as .stl, for instance from FreeCAD",
        "vtk" | "vtp" | "vtu" => "save its surface as .ply, for instance from ParaView",
        "npz" => "save one of its arrays with `numpy.save`",
        "xls" | "xlsx" | "ods" => "save it as .csv",
        "gz" | "bz2" | "xz" | "zst" | "zip" | "7z" => "unpack it first",
        _ => {
            return "its extension is none of ply, obj, off, stl, glb, gltf, las, laz, pcd, bin, npy, \
                    csv, tsv, txt, xyz, pts and asc; convert it to one of those"
                .to_owned();
        }
    };
    format!(".{extension} files are not read; {how}")
}
