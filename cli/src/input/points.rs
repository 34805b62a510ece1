//! Points, features and offsets for the commands on a BVH.

use std::array;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail, ensure};
use cuscratch::Offsets;
use cuscratch::bvh::Coordinate;
use cuscratch::formats::{Array, Geometry, ReadOptions, Source, read_array};

/// 2-D or 3-D points.
pub(crate) struct Points {
    pub(crate) path: PathBuf,
    pub(crate) width: usize,
    pub(crate) positions: Vec<[f64; 3]>,
    source: Source,
}

fn array(path: &Path) -> Result<Array> {
    read_array(path, &ReadOptions::default()).map_err(Into::into)
}

pub(crate) fn fits_f32(position: &[f64; 3]) -> bool {
    position.iter().all(|&c| f64::from(c as f32) == c)
}

impl Points {
    pub(crate) fn new(path: &Path, Geometry { positions, source, .. }: Geometry) -> Result<Self> {
        if let Some(row) =
            positions.iter().position(|at| at.iter().any(|&c| (c as f32).is_infinite()))
        {
            bail!("{}: row {row} is not finite as float32", path.display());
        }
        let width = if source.is_planar { 2 } else { 3 };
        Ok(Self { path: path.into(), width, positions, source })
    }

    pub(crate) fn check_queries(&self, queries: &Self) -> Result<()> {
        let (path, found, expected) = (queries.path.display(), queries.width, self.width);
        ensure!(found == expected, "{path}: it is {found}-D, and the points {expected}-D");
        Ok(())
    }

    /// `(N,)`, or `(B, N)` for a batch that lost no rows.
    pub(crate) fn shape(&self) -> Vec<usize> {
        match &self.source.batch {
            Some(batch) if self.source.skipped_rows.is_empty() => {
                vec![batch.members(), batch.total() / batch.members().max(1)]
            }
            _ => vec![self.positions.len()],
        }
    }

    /// The number of rows that were kept before the file's `row`.
    fn kept_before(&self, row: usize) -> usize {
        row - self.source.skipped_rows.partition_point(|&skipped| skipped < row)
    }

    fn file_rows(&self) -> usize {
        self.positions.len() + self.source.skipped_rows.len()
    }

    /// Whether they were not stored as f64, and f32 holds them exactly.
    pub(crate) fn are_singles(&self) -> bool {
        !self.source.has_doubles && self.positions.iter().all(fits_f32)
    }

    /// The positions, with `D` coordinates of the type `T`.
    pub(crate) fn rows<const D: usize, T: Coordinate>(&self) -> Vec<[T; D]> {
        self.positions.iter().map(|at| array::from_fn(|i| T::nearest(at[i]))).collect()
    }

    /// From `file` if there is one, and else from the shape.
    pub(crate) fn offsets(&self, file: Option<&Path>) -> Result<Offsets> {
        let Some(file) = file else {
            let single = || Offsets::uniform(1, self.positions.len());
            return Ok(self.source.batch.clone().map_or_else(single, Ok)?);
        };
        let Array { shape, values, has_integers, .. } = array(file)?;
        let check = || {
            ensure!(self.source.batch.is_none(), "offsets need points of the shape (N, D)");
            ensure!(has_integers && shape.len() == 1, "it is not a list of integers");
            if let Some(entry) = values.iter().position(|&entry| entry < 0.0) {
                bail!("entry {entry} is negative");
            }
            let offsets = Offsets::new(values.iter().map(|&entry| entry as usize))?;
            let (last, total, rows) = (offsets.members(), offsets.total(), self.file_rows());
            ensure!(total == rows, "entry {last}, the last, is {total}; there are {rows} rows");
            Ok(Offsets::new(offsets.as_slice().iter().map(|&row| self.kept_before(row)))?)
        };
        check().with_context(|| file.display().to_string())
    }
}

/// The values of `(N, C)`, `(B, N, C)` or `(N,)` features at the `points` that were kept, and C.
pub(crate) fn features(path: &Path, points: &Points) -> Result<(Vec<f64>, usize)> {
    let (Array { mut shape, values, .. }, name) = (array(path)?, path.display());
    ensure!(
        (1..=3).contains(&shape.len()),
        "{name}: its shape is {shape:?}, not (N, C) or (B, N, C)"
    );
    let width = if shape.len() == 1 { 1 } else { shape.pop().unwrap_or(1) };
    let expected = match points.source.batch.as_ref().map(Offsets::members) {
        Some(members) => vec![members, points.file_rows() / members.max(1)],
        None => vec![points.file_rows()],
    };
    ensure!(shape == expected, "{name}: it has {shape:?} rows, and the points {expected:?}");
    let is_kept = |&at: &usize| points.source.skipped_rows.binary_search(&(at / width)).is_err();
    Ok(((0..values.len()).filter(is_kept).map(|at| values[at]).collect(), width))
}
