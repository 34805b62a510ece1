//! `cuscratch render`

mod camera;

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use clap::{Args, value_parser};
use cuscratch::bvh::RayOptions;
use cuscratch::prelude::*;
use glam::{DVec3, Vec3};

use self::camera::Camera;
use crate::input::{self, CentredMesh, FloatFile, GridFlags};
use crate::output::{Outputs, picture_path};
use crate::report::Report;
use crate::runner::{CliContext, Runner, Timed};

const BACKGROUND: [u8; 3] = [255; 3];

#[derive(Args)]
pub(crate) struct Arguments {
    /// Any file of triangles, or a .nvdb file whose float grids are signed bands
    input: PathBuf,
    #[arg(short, long, value_name = "OUT.png", value_parser = picture_path)]
    output: PathBuf,
    /// Pixels along each side
    #[arg(long, value_name = "N", default_value = "768", value_parser = value_parser!(u32).range(1..=4096))]
    size: u32,
    #[command(flatten)]
    grids: GridFlags,
}

/// A colour for each pixel that shows something.
type Drawn = Timed<Vec<Option<[u8; 3]>>>;

fn draw_mesh(runner: &Runner, path: &Path, size: u32) -> Result<Drawn> {
    let (cx, mesh) = (&runner.cx, CentredMesh::read(path, runner.cx.max_bytes())?);
    let vertex = |index: u32| Vec3::from(mesh.vertices[index as usize]).as_dvec3();
    let camera = Camera::around(mesh.triangles.as_flattened().iter().copied().map(vertex));
    let origins =
        cx.upload(&Vec::from_iter(camera.origins(size).map(|at| at.as_vec3().to_array())))?;
    let directions = cx.upload(&vec![camera.direction().as_vec3().to_array(); origins.len()])?;
    let (vertices, triangles) = (cx.upload(&mesh.vertices)?, cx.upload(&mesh.triangles)?);
    let timed = runner.time(|cx| {
        bvh::cast_rays(
            cx,
            &bvh::build_mesh(cx, &vertices, &triangles)?,
            &origins,
            &directions,
            RayOptions::default(),
        )
    });
    let timed = timed.with_context(|| path.display().to_string())?;
    let colours = timed.result.faces.to_vec()?.into_iter().map(|face| {
        let [a, b, c] = mesh.triangles[usize::try_from(face).ok()?].map(vertex);
        Some(camera.shade((b - a).cross(c - a)))
    });
    Ok(timed.with_result(colours.collect()))
}

fn draw_band(runner: &Runner, flags: &GridFlags, path: &Path, size: u32) -> Result<Drawn> {
    let (cx, FloatFile { grid, values, .. }) =
        (&runner.cx, FloatFile::read(runner, flags, path, 0.0)?);
    let camera = Camera::around(
        topology::voxel_centers::<[f64; 3], _, _>(cx, &grid)?
            .to_vec()?
            .into_iter()
            .map(DVec3::from),
    );
    let origins = cx.upload(&Vec::from_iter(camera.origins(size).map(|at| at.to_array())))?;
    let directions = cx.upload(&vec![camera.direction().to_array(); origins.len()])?;
    let cast = |cx: &CliContext, member: usize| {
        let rays = Offsets::from_counts(
            (0..grid.len()).map(|it| usize::from(it == member) * origins.len()),
        )?;
        surface::cast_rays(
            cx,
            &grid,
            &values,
            (&origins, &rays),
            &directions,
            RayOptions::default(),
        )
    };
    let timed = runner.time(|cx| {
        let mut nearest = vec![(f32::INFINITY, [0.0; 3]); origins.len()];
        for member in 0..grid.len() {
            let hits = cast(cx, member)?;
            let hits = hits.t.to_vec()?.into_iter().zip(hits.normals.to_vec()?);
            nearest
                .iter_mut()
                .zip(hits)
                .filter(|(best, hit)| hit.0 < best.0)
                .for_each(|(best, hit)| *best = hit);
        }
        Ok(nearest)
    });
    let timed = timed.with_context(|| path.display().to_string())?;
    let shade = |&(t, normal): &(f32, [f32; 3])| {
        t.is_finite().then(|| camera.shade(Vec3::from(normal).as_dvec3()))
    };
    let colours = timed.result.iter().map(shade).collect();
    Ok(timed.with_result(colours))
}

pub(super) fn run(
    runner: &Runner,
    Arguments { input, output, size, grids }: &Arguments,
) -> Result<Report> {
    let (outputs, is_band) = (Outputs::new(&[output], &[input])?, input::is_nvdb(input));
    ensure!(is_band || !grids.is_set(), "{}: --grid needs a .nvdb file", input.display());
    let drawn = if is_band {
        draw_band(runner, grids, input, *size)?
    } else {
        draw_mesh(runner, input, *size)?
    };
    let pixels = Vec::from_iter(drawn.result.iter().map(|colour| colour.unwrap_or(BACKGROUND)));
    outputs.write_png(output, *size, &pixels)?;
    outputs.finish()?;
    let report = runner.device_report().and(drawn.report(size_of_val(&pixels[..])));
    Ok(report.with("hits", drawn.result.iter().flatten().count()))
}
