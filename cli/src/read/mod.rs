//! Reading coordinates, points and meshes, by the file's extension.

mod npy;
mod obj;
mod ply;
pub(crate) mod points;
mod polygons;
mod stl;
mod text;
mod xyz;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use cuscratch::topology::{GridBatch, LoadOptions, Loaded};
use cuscratch::{Error, ScratchBuffer};

/// What a file holds. Every position is finite.
pub(crate) enum Geometry {
    Voxels(Vec<[i32; 3]>),
    Singles(Vec<[f32; 3]>),
    Doubles(Vec<[f64; 3]>),
    Mesh { vertices: Vec<[f64; 3]>, triangles: Vec<[u32; 3]> },
}

type Parser = fn(&[u8]) -> Result<Geometry>;

pub(crate) fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// Reads a `.nvdb` file. Every error names it.
pub(crate) fn grids<S: ScratchBuffer, O: ScratchBuffer>(
    cx: &cuscratch::Context<S, O>,
    path: &Path,
    with_values: bool,
) -> Result<Loaded<O>> {
    let mut options = LoadOptions::default();
    options.values = with_values;
    GridBatch::load_with(cx, path, options).map_err(|error| match error {
        Error::Format { .. } | Error::Io { .. } => error.into(),
        _ => anyhow::Error::new(error).context(path.display().to_string()),
    })
}

fn check_finite(mut positions: impl Iterator<Item = [f64; 3]>) -> Result<()> {
    match positions.position(|position| !position.iter().all(|c| c.is_finite())) {
        Some(row) => bail!("row {row} is not finite"),
        None => Ok(()),
    }
}

impl Geometry {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        Self::parse(path).with_context(|| path.display().to_string())
    }

    pub(crate) fn parser(extension: &str) -> Result<Parser> {
        Ok(match extension {
            "npy" => npy::geometry,
            "obj" => obj::geometry,
            "ply" => ply::geometry,
            "stl" => stl::geometry,
            "xyz" | "csv" | "tsv" | "txt" => xyz::geometry,
            _ => bail!("its extension is none of npy, obj, ply, stl, xyz, csv, tsv and txt"),
        })
    }

    fn parse(path: &Path) -> Result<Self> {
        let parse = Self::parser(&extension(path))?;
        let bytes = fs::read(path)?;
        ensure!(!bytes.is_empty(), "it is empty");
        let geometry = parse(&bytes)?;
        check_finite(geometry.positions())?;
        Ok(geometry)
    }

    pub(crate) fn positions(&self) -> Box<dyn ExactSizeIterator<Item = [f64; 3]> + '_> {
        match self {
            Self::Voxels(voxels) => Box::new(voxels.iter().map(|voxel| voxel.map(f64::from))),
            Self::Singles(points) => Box::new(points.iter().map(|point| point.map(f64::from))),
            Self::Doubles(points) | Self::Mesh { vertices: points, .. } => {
                Box::new(points.iter().copied())
            }
        }
    }

    pub(crate) fn triangles(&self) -> &[[u32; 3]] {
        match self {
            Self::Mesh { triangles, .. } => triangles,
            _ => &[],
        }
    }

    /// The lowest and highest corner, if there are any positions.
    pub(crate) fn bounds(&self) -> Option<[[f64; 3]; 2]> {
        self.positions().map(|point| [point; 2]).reduce(|[min, max], [point, _]| {
            [[0, 1, 2].map(|i| min[i].min(point[i])), [0, 1, 2].map(|i| max[i].max(point[i]))]
        })
    }
}
