//! Float grids whose surfaces are wanted.

use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use cuscratch::AnyBuffer;
use cuscratch::prelude::*;
use cuscratch::topology::LoadOptions;

use super::GridFlags;
use crate::runner::Runner;

pub(crate) struct FloatFile {
    pub(crate) grid: GridBatch<AnyBuffer>,
    pub(crate) values: Buffer<f32, AnyBuffer>,
    /// The least and the greatest of the finite values.
    pub(crate) low: f32,
    pub(crate) high: f32,
}

impl FloatFile {
    /// All of a file's float grids, or a saved map's distances. They must have values on both sides of `level`.
    pub(crate) fn read(
        runner: &Runner,
        flags: &GridFlags,
        path: &Path,
        level: f32,
    ) -> Result<Self> {
        let options = LoadOptions::default().with_values().with_only_floats();
        let mut loaded = flags.read_with(&runner.cx, path, options.clone())?;
        if !flags.is_set() && loaded.names.iter().any(|name| name.starts_with("weight truncation="))
        {
            loaded = GridFlags { grid: Some("distance".to_owned()) }
                .read_with(&runner.cx, path, options)?;
        }
        let (values, name) = (loaded.values.context("values were asked for")?, path.display());
        let finite = values.to_vec()?.into_iter().filter(|value| value.is_finite());
        let range = finite
            .map(|value| [value; 2])
            .reduce(|[low, high], [value, _]| [low.min(value), high.max(value)]);
        let [low, high] =
            range.with_context(|| format!("{name}: its grid has no finite values"))?;
        let hint = if level == 0.0 && low >= 0.0 {
            "; `voxelize --signed` gives distances a sign"
        } else {
            ""
        };
        ensure!(
            low < level && level <= high,
            "{name}: its values run from {low} to {high}, and never pass {level}{hint}"
        );
        Ok(Self { grid: loaded.grids, values, low, high })
    }
}
