//! `cuscratch remesh`

use std::path::PathBuf;

use anyhow::{Context as _, Result, ensure};
use clap::Args;
use cuscratch::formats::Geometry;
use cuscratch::prelude::*;
use glam::DVec3;

use crate::input::PointFlags;
use crate::output::{Outputs, mesh_path};
use crate::report::Report;
use crate::runner::Runner;
use crate::solid::work::WorkFlags;
use crate::solid::{Joined, Measures, Role, SizeFlags, Sizing, Solid, Triangles};

const LEAST_RESOLUTION: u32 = 256;
/// Where the first voxel lies before the box's lowest corner, in voxels. Faces of round sizes then pass between
/// voxels, which gives the best triangles.
const MARGIN: DVec3 = DVec3::new(0.47, 0.43, 0.53);

#[derive(Args)]
pub(crate) struct Arguments {
    /// Any file of triangles. They may be reversed, repeated or missing, and its parts may overlap
    mesh: PathBuf,
    #[arg(short, long, value_name = "OUT.ply|obj|stl", value_parser = mesh_path)]
    output: PathBuf,
    #[command(flatten)]
    size: SizeFlags,
    /// Add this mesh
    #[arg(long, value_name = "MESH")]
    plus: Vec<PathBuf>,
    /// Then cut this one away
    #[arg(long, value_name = "MESH")]
    minus: Vec<PathBuf>,
    /// Then keep what lies in this one
    #[arg(long, value_name = "MESH")]
    within: Vec<PathBuf>,
    /// Then grow it by this distance, or shrink it
    #[arg(long, value_name = "D", allow_negative_numbers = true)]
    offset: Option<f64>,
    #[command(flatten)]
    work: WorkFlags,
}

impl Arguments {
    fn meshes(&self) -> Vec<(Role, &PathBuf)> {
        let others =
            [(Role::Plus, &self.plus), (Role::Minus, &self.minus), (Role::Within, &self.within)];
        let others =
            others.into_iter().flat_map(|(role, paths)| paths.iter().map(move |path| (role, path)));
        [(Role::Plus, &self.mesh)].into_iter().chain(others).collect()
    }
}

fn remesh(runner: &Runner, solid: &Solid<'_>, arguments: &Arguments) -> Result<(Joined, Report)> {
    let low = solid.bounds()[0];
    let sizing = Sizing {
        cx: &runner.cx,
        flags: arguments.size,
        work: arguments.work,
        band: MeshOptions::default().band,
        least_resolution: LEAST_RESOLUTION,
        place: &|size| Transform::new(size, (low - MARGIN * size).to_array()),
    };
    let (transform, stored) = (sizing.transform_for(solid)?, solid.upload(&runner.cx)?);
    let timed = runner.time(|cx| surface::sharp_mesh(cx, &stored.band(cx, transform)?))?;
    let (mut mesh, size) = (Joined::new(&timed.result)?, transform.voxel_size()[0]);
    let specks = mesh.remove_specks(size);
    let is_plain = solid.meshes.len() == 1 && arguments.offset.is_none_or(|by| by >= 0.0);
    let cause = if is_plain { "it encloses no volume" } else { "nothing is left of the solid" };
    ensure!(!mesh.triangles.is_empty(), "{cause}");
    let report = timed.report(mesh.bytes()).with("voxel_size", size).with("specks", specks);
    Ok((mesh, report))
}

pub(super) fn run(runner: &Runner, arguments: &Arguments) -> Result<Report> {
    let (roles, paths): (Vec<_>, Vec<_>) = arguments.meshes().into_iter().unzip();
    let outputs = Outputs::new(&[&arguments.output], &paths)?;
    let files =
        paths.iter().map(|path| PointFlags::default().read_mesh(path, runner.cx.max_bytes()));
    let files = files.collect::<Result<Vec<_>>>()?;
    let meshes = files
        .iter()
        .map(|Geometry { positions, triangles, .. }| Triangles { positions, triangles });
    let solid = Solid { meshes: roles.into_iter().zip(meshes).collect(), offset: arguments.offset };
    let (mesh, report) =
        remesh(runner, &solid, arguments).with_context(|| super::listed(&paths))?;

    let report = report.and(mesh.report(&Measures::of(mesh.view())));
    outputs.write_mesh(&arguments.output, mesh.positions, mesh.triangles)?;
    outputs.finish()?;
    Ok(runner.device_report().and(report))
}
