//! Reading coordinates and points, by the file's extension.

mod npy;
mod ply;
mod text;
mod xyz;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

/// What a file holds. Every position is finite.
pub(crate) enum Geometry {
    Voxels(Vec<[i32; 3]>),
    Singles(Vec<[f32; 3]>),
    Doubles(Vec<[f64; 3]>),
}

pub(crate) fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

impl Geometry {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        Self::parse(path).with_context(|| path.display().to_string())
    }

    fn parse(path: &Path) -> Result<Self> {
        let parse = match extension(path).as_str() {
            "npy" => npy::geometry,
            "ply" => ply::geometry,
            "xyz" | "csv" | "tsv" | "txt" => xyz::geometry,
            _ => bail!("its extension is none of npy, ply, xyz, csv, tsv and txt"),
        };
        let bytes = fs::read(path)?;
        ensure!(!bytes.is_empty(), "it is empty");
        let geometry = parse(&bytes)?;
        if let Some(row) = geometry.positions().position(|p| !p.iter().all(|c| c.is_finite())) {
            bail!("row {row} is not finite");
        }
        Ok(geometry)
    }

    pub(crate) fn positions(&self) -> Box<dyn ExactSizeIterator<Item = [f64; 3]> + '_> {
        match self {
            Self::Voxels(voxels) => Box::new(voxels.iter().map(|voxel| voxel.map(f64::from))),
            Self::Singles(points) => Box::new(points.iter().map(|point| point.map(f64::from))),
            Self::Doubles(points) => Box::new(points.iter().copied()),
        }
    }

    /// The lowest and highest corner, if there are any positions.
    pub(crate) fn bounds(&self) -> Option<[[f64; 3]; 2]> {
        self.positions().map(|point| [point; 2]).reduce(|[min, max], [point, _]| {
            [[0, 1, 2].map(|i| min[i].min(point[i])), [0, 1, 2].map(|i| max[i].max(point[i]))]
        })
    }
}
