//! Points, features and offsets for the commands on a BVH.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail, ensure};
use cuscratch::Offsets;

use super::npy::{self, Array, Values};
use super::{Geometry, extension};

/// Rounding to f32 by more than this share of a cloud's size would blur it.
const NOTABLE_ROUNDING: f64 = 1e-5;

/// Rows of numbers, `(N, width)` or `(B, N, width)`.
pub(crate) struct Rows {
    pub(crate) path: PathBuf,
    /// Without the width.
    pub(crate) shape: Vec<usize>,
    pub(crate) width: usize,
    pub(crate) values: Vec<f64>,
}

fn read_array(path: &Path) -> Result<Array> {
    fs::read(path)
        .map_err(Into::into)
        .and_then(|bytes| npy::array(&bytes))
        .with_context(|| path.display().to_string())
}

impl Rows {
    /// Any array with at least one axis. A single axis is one column.
    pub(crate) fn read(path: &Path) -> Result<Self> {
        let Array { mut shape, values } = read_array(path)?;
        ensure!(
            (1..=3).contains(&shape.len()),
            "{}: its shape is {shape:?}, not (N, C) or (B, N, C)",
            path.display()
        );
        let width = if shape.len() == 1 { 1 } else { shape.pop().unwrap_or(1) };
        let values = match values {
            Values::Integers(values) => values.into_iter().map(|value| value as f64).collect(),
            Values::Singles(values) => values.into_iter().map(f64::from).collect(),
            Values::Doubles(values) => values,
        };
        Ok(Self { path: path.into(), shape, width, values })
    }

    /// An array of 2-D or 3-D points, or the vertices of any other input.
    pub(crate) fn read_points(path: &Path) -> Result<Self> {
        let rows = if extension(path) == "npy" {
            Self::read(path)?
        } else {
            let values = Vec::from_iter(Geometry::read(path)?.positions().flatten());
            Self { path: path.into(), shape: vec![values.len() / 3], width: 3, values }
        };
        ensure!(
            matches!(rows.width, 2 | 3),
            "{}: its points have {} coordinates, not 2 or 3",
            path.display(),
            rows.width
        );
        if let Some(at) = rows.values.iter().position(|&value| !(value as f32).is_finite()) {
            bail!("{}: row {} is not finite as float32", path.display(), at / rows.width);
        }
        Ok(rows)
    }

    pub(crate) fn singles(&self) -> Vec<f32> {
        self.values.iter().map(|&value| value as f32).collect()
    }

    /// The middle of the points, if rounding them to f32 where they lie would blur them.
    pub(crate) fn centre_if_far(&self) -> Option<Vec<f64>> {
        let ranges = Vec::from_iter((0..self.width).map(|axis| {
            let column = self.values.iter().skip(axis).step_by(self.width);
            column
                .fold((f64::MAX, f64::MIN), |(low, high), &value| (low.min(value), high.max(value)))
        }));
        let size = ranges.iter().map(|(low, high)| high - low).fold(0.0, f64::max);
        let blurs = self
            .values
            .iter()
            .any(|&value| (f64::from(value as f32) - value).abs() > NOTABLE_ROUNDING * size);
        blurs.then(|| ranges.iter().map(|(low, high)| (low + high) / 2.0).collect())
    }

    pub(crate) fn subtract(&mut self, centre: &[f64]) {
        self.values
            .iter_mut()
            .zip(centre.iter().cycle())
            .for_each(|(value, centre)| *value -= centre);
    }

    /// From `file` if there is one, and else from the shape.
    pub(crate) fn offsets(&self, file: Option<&Path>) -> Result<Offsets> {
        let Some(file) = file else {
            return Ok(match self.shape[..] {
                [samples, rows] => {
                    ensure!(
                        rows > 0 || samples == 0,
                        "{}: its samples are empty",
                        self.path.display()
                    );
                    Offsets::uniform(samples, rows)?
                }
                _ => Offsets::uniform(1, self.shape[0])?,
            });
        };
        let array = read_array(file)?;
        let check = || {
            ensure!(self.shape.len() == 1, "offsets need points of the shape (N, D)");
            let (Values::Integers(entries), [_]) = (array.values, &array.shape[..]) else {
                bail!("it is not a list of integers")
            };
            if let Some(entry) = entries.iter().position(|&entry| entry < 0) {
                bail!("entry {entry} is negative");
            }
            let offsets = Offsets::new(entries.iter().map(|&entry| entry as usize))?;
            let (last, rows) = (offsets.members(), self.shape[0]);
            ensure!(
                offsets.total() == rows,
                "entry {last}, the last, is {}; there are {rows} rows",
                offsets.total()
            );
            Ok(offsets)
        };
        check().with_context(|| file.display().to_string())
    }
}

/// Reads points and their queries, and moves both near the origin if f32 could not hold them.
pub(crate) fn points_and_queries(points: &Path, queries: &Path) -> Result<(Rows, Rows)> {
    let (mut points, mut queries) = (Rows::read_points(points)?, Rows::read_points(queries)?);
    ensure!(
        points.width == queries.width,
        "{}: it is {}-D, and the points {}-D",
        queries.path.display(),
        queries.width,
        points.width
    );
    if let Some(centre) = points.centre_if_far() {
        points.subtract(&centre);
        queries.subtract(&centre);
    }
    Ok((points, queries))
}
