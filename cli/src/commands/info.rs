//! `cuscratch info`

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use cuscratch::prelude::*;
use cuscratch::topology::Loaded;

use crate::read::{self, Geometry};
use crate::report::Report;
use crate::write;

#[derive(Args)]
pub(crate) struct Arguments {
    /// A .nvdb file, or anything that `voxelize` reads
    file: PathBuf,
    /// Write a .nvdb file's voxels as (V, 3) int32, in row order
    #[arg(long, value_name = "OUT.npy")]
    ijk: Option<PathBuf>,
    /// Write a float grid's values as (V,) float32, in row order
    #[arg(long, value_name = "OUT.npy")]
    values: Option<PathBuf>,
}

pub(super) fn run(Arguments { file, ijk, values }: &Arguments) -> Result<Report> {
    if read::extension(file) != "nvdb" {
        ensure!(
            ijk.is_none() && values.is_none(),
            "{}: --ijk and --values need a .nvdb file",
            file.display()
        );
        let geometry = Geometry::read(file)?;
        let [min, max] =
            [0, 1].map(|corner| geometry.bounds().map(|bounds| bounds[corner].to_vec()));
        let counts = Report::default()
            .with("vertices", geometry.positions().len())
            .with("triangles", geometry.triangles().len());
        return Ok(counts.with("min", min).with("max", max));
    }

    let cx = Context::new(Stream::host());
    let Loaded { grids, values: found, .. } = read::grids(&cx, file, values.is_some())?;
    [ijk, values].into_iter().flatten().try_for_each(|path| write::check_folder(path))?;
    if let (Some(path), Some(found)) = (values, found) {
        write::npy(path, &[found.len()], &found.to_vec()?)?;
    }
    if let Some(path) = ijk {
        let voxels = topology::coordinates(&cx, &grids)?.to_vec()?;
        write::npy(path, &[voxels.len(), 3], voxels.as_flattened())?;
    }
    let members = grids.members().map(|member| {
        Report::default()
            .with("voxels", member.rows.len())
            .with("leaves", member.leaves.len())
            .with("min", member.bounds.map(|bounds| bounds.min.to_vec()))
            .with("max", member.bounds.map(|bounds| bounds.max.to_vec()))
            .with("voxel_size", member.transform.voxel_size().to_vec())
            .with("origin", member.transform.origin().to_vec())
            .with("axes", member.transform.axes().map(Vec::from).to_vec())
    });
    Ok(Report::default()
        .with("voxels", super::voxel_counts(&grids))
        .with("bytes", grids.bytes().len())
        .with("grids", Vec::from_iter(members)))
}
