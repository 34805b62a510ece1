//! Reading a command's inputs through the libraries. Every error and warning names its file.

mod centred;
mod field;
mod frames;
mod mesh;
mod points;

use std::path::Path;

use anyhow::{Result, ensure};
pub(crate) use centred::{Centred, Centres};
use clap::Args;
use cuscratch::formats::{self, Geometry, ReadOptions};
use cuscratch::topology::{GridBatch, LoadOptions, Loaded};
use cuscratch::{Context, Error, ScratchBuffer};
pub(crate) use field::FloatFile;
pub(crate) use frames::{Frame, check_order};
pub(crate) use mesh::CentredMesh;
pub(crate) use points::{Points, features, fits_f32};

use crate::console;

#[derive(Args, Clone, Default)]
pub(crate) struct PointFlags {
    /// The columns of x, y and z: names, or numbers from 0
    #[arg(long, value_name = "A,B,C", value_parser = three_names)]
    columns: Option<[String; 3]>,
    /// Leave out rows whose position is missing or not finite
    #[arg(long)]
    skip_invalid: bool,
    /// How many float32 each row of a .bin has
    #[arg(long, value_name = "N")]
    row_width: Option<usize>,
    /// Keep the points that LAS marks as withheld
    #[arg(long)]
    keep_withheld: bool,
}

#[derive(Args)]
pub(crate) struct GridFlags {
    /// Read only the grids of this name
    #[arg(long, value_name = "NAME")]
    grid: Option<String>,
}

fn three_names(text: &str) -> Result<[String; 3], &'static str> {
    let names = Vec::from_iter(text.split(',').map(|name| name.trim().to_owned()));
    names.try_into().map_err(|_| "expected three names or numbers, with commas between them")
}

pub(crate) fn positive(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|&number: &f64| number.is_normal() && number > 0.0)
        .ok_or("expected a positive number")
}

pub(crate) fn numbers<const N: usize>(text: &str) -> Result<[f64; N], String> {
    let all =
        text.split(',').map(|word| word.trim().parse().ok().filter(|it: &f64| it.is_finite()));
    let all = all.collect::<Option<Vec<_>>>().and_then(|all| all.try_into().ok());
    all.ok_or_else(|| format!("expected {N} numbers, with commas between them"))
}

pub(crate) fn is_nvdb(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("nvdb"))
}

pub(crate) fn reading<T>(path: &Path, read: impl FnOnce() -> cuscratch::Result<T>) -> Result<T> {
    read().map_err(|error| match error {
        Error::Format { .. } | Error::Io { .. } => error.into(),
        _ => anyhow::Error::new(error).context(path.display().to_string()),
    })
}

impl PointFlags {
    pub(crate) fn is_set(&self) -> bool {
        self.columns.is_some()
            || self.skip_invalid
            || self.row_width.is_some()
            || self.keep_withheld
    }

    pub(crate) fn read(&self, path: &Path, max_bytes: Option<usize>) -> Result<Geometry> {
        self.read_with(path, max_bytes, ReadOptions::default().with_skip_attributes())
    }

    pub(crate) fn read_with(
        &self,
        path: &Path,
        max_bytes: Option<usize>,
        mut options: ReadOptions,
    ) -> Result<Geometry> {
        (options.row_width, options.keep_withheld) = (self.row_width, self.keep_withheld);
        (options.columns, options.skip_invalid) = (self.columns.clone(), self.skip_invalid);
        options.max_bytes = max_bytes;
        let geometry = reading(path, || formats::read_with(path, &options))?;
        geometry.source.warnings.iter().for_each(|warning| console::warn(path, warning));
        Ok(geometry)
    }

    /// Fails unless it has triangles.
    pub(crate) fn read_mesh(&self, path: &Path, max_bytes: Option<usize>) -> Result<Geometry> {
        let mesh = self.read(path, max_bytes)?;
        ensure!(!mesh.triangles.is_empty(), "{}: it has no triangles", path.display());
        Ok(mesh)
    }

    /// For a second file, which need not have the columns of the first.
    pub(crate) fn read_beside(&self, path: &Path, max_bytes: Option<usize>) -> Result<Geometry> {
        self.read(path, max_bytes).or_else(|error| match error.downcast_ref() {
            Some(Error::InvalidArgument { argument: "columns", .. }) => {
                console::warn(path, "it lacks the --columns, so they do not apply to it");
                Self { columns: None, ..*self }.read(path, max_bytes)
            }
            _ => Err(error),
        })
    }
}

impl GridFlags {
    pub(crate) fn is_set(&self) -> bool {
        self.grid.is_some()
    }

    pub(crate) fn read<S: ScratchBuffer, O: ScratchBuffer>(
        &self,
        cx: &Context<S, O>,
        path: &Path,
        with_values: bool,
    ) -> Result<Loaded<O>> {
        let mut options = LoadOptions::default();
        options.values = with_values;
        self.read_with(cx, path, options)
    }

    fn read_with<S: ScratchBuffer, O: ScratchBuffer>(
        &self,
        cx: &Context<S, O>,
        path: &Path,
        mut options: LoadOptions,
    ) -> Result<Loaded<O>> {
        options.name = self.grid.clone();
        reading(path, || GridBatch::load_with(cx, path, options))
    }
}
