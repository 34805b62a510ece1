//! `cuscratch render`

mod camera;
mod cloud;

use std::path::PathBuf;

use anyhow::{Context as _, Result, ensure};
use clap::{Args, value_parser};
use cuscratch::bvh::RayOptions;
use cuscratch::formats::{Geometry, ReadOptions};
use cuscratch::prelude::*;
use glam::{DMat3, DVec3, Vec3};

use self::camera::{Camera, GAMMA, Up, View};
use crate::input::{self, CentredMesh, FloatFile, GridFlags, PointFlags};
use crate::output::{Outputs, picture_path};
use crate::report::Report;
use crate::runner::{CliContext, Runner, Timed};

const BACKGROUND: [u8; 3] = [255; 3];

#[derive(Args)]
pub(crate) struct Arguments {
    /// A mesh, a cloud, or a .nvdb file whose float grids are signed bands
    input: PathBuf,
    #[arg(short, long, value_name = "OUT.png", value_parser = picture_path)]
    output: PathBuf,
    /// Pixels along each side
    #[arg(long, value_name = "N", default_value = "768", value_parser = value_parser!(u32).range(1..=4096))]
    size: u32,
    /// front, back, left, right, top, bottom, or degrees to the right of the front and above it
    #[arg(long, default_value = "29,26", allow_hyphen_values = true)]
    view: View,
    /// The axis that points up [default: z for .las, .laz and .bin, and else y]
    #[arg(long, value_name = "AXIS", allow_hyphen_values = true)]
    up: Option<Up>,
    #[command(flatten)]
    grids: GridFlags,
    #[command(flatten)]
    points: PointFlags,
}

/// A colour for each pixel that shows something.
type Drawn = Timed<Vec<Option<[u8; 3]>>>;

impl Arguments {
    fn axes(&self) -> DMat3 {
        let extension = self.input.extension().unwrap_or_default();
        let has_z_up = ["las", "laz", "bin"].iter().any(|it| extension.eq_ignore_ascii_case(it));
        self.view.axes(self.up.unwrap_or(if has_z_up { Up::Z } else { Up::Y }))
    }
}

/// Each position's colour in linear light, if it has one. A LAS that was never coloured holds black throughout.
fn colours_of(geometry: &Geometry, gamma: f32) -> Vec<Option<Vec3>> {
    let is_usable =
        |all: &&[f64]| all.len() == 3 * geometry.positions.len() && all.iter().any(|&it| it > 0.0);
    let all = geometry.attribute("color").ok().filter(is_usable).unwrap_or_default();
    let linear =
        |&colour| Some(DVec3::from(colour).as_vec3().powf(gamma)).filter(|it| it.is_finite());
    all.as_chunks::<3>().0.iter().map(linear).collect()
}

fn draw_geometry(
    runner: &Runner,
    arguments @ Arguments { input, size, points, .. }: &Arguments,
) -> Result<Drawn> {
    let geometry = points.read_with(input, runner.cx.max_bytes(), ReadOptions::default())?;
    ensure!(!geometry.positions.is_empty(), "{}: it has no points", input.display());
    let is_linear = ["glb", "gltf"]
        .iter()
        .any(|it| input.extension().is_some_and(|own| own.eq_ignore_ascii_case(it)));
    let colours = colours_of(&geometry, if is_linear { 1.0 } else { GAMMA });
    let colour_of = |row: usize| colours.get(row).copied().flatten();
    if !geometry.triangles.is_empty() {
        let mesh = CentredMesh::new(geometry.positions, geometry.triangles);
        return draw_mesh(runner, arguments, &mesh, colour_of);
    }
    let points = || geometry.positions.iter().copied().map(DVec3::from);
    let camera = Camera::around(points(), arguments.axes());
    let seen = Vec::from_iter(points().map(|point| camera.project(point, *size)));
    runner.time(|_| Ok(cloud::draw(&seen, *size, colour_of)))
}

fn draw_mesh(
    runner: &Runner,
    arguments @ &Arguments { input: ref path, size, .. }: &Arguments,
    mesh: &CentredMesh,
    colour_of: impl Fn(usize) -> Option<Vec3>,
) -> Result<Drawn> {
    let cx = &runner.cx;
    let vertex = |index: u32| Vec3::from(mesh.vertices[index as usize]).as_dvec3();
    let camera =
        Camera::around(mesh.triangles.as_flattened().iter().copied().map(vertex), arguments.axes());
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
    let hits = timed.result.faces.to_vec()?.into_iter().zip(timed.result.barycentric.to_vec()?);
    let colours = hits.map(|(face, weights)| {
        let corners = mesh.triangles[usize::try_from(face).ok()?];
        let [a, b, c] = corners.map(vertex);
        let shares = corners
            .into_iter()
            .zip(weights)
            .map(|(row, weight)| Some(colour_of(row as usize)? * weight));
        Some(camera.shade((b - a).cross(c - a), shares.sum()))
    });
    Ok(timed.with_result(colours.collect()))
}

fn draw_band(
    runner: &Runner,
    arguments @ &Arguments { input: ref path, size, .. }: &Arguments,
) -> Result<Drawn> {
    let (cx, FloatFile { grid, values, .. }) =
        (&runner.cx, FloatFile::read(runner, &arguments.grids, path, 0.0)?);
    let camera = Camera::around(
        topology::voxel_centers::<[f64; 3], _, _>(cx, &grid)?
            .to_vec()?
            .into_iter()
            .map(DVec3::from),
        arguments.axes(),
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
        t.is_finite().then(|| camera.shade(Vec3::from(normal).as_dvec3(), None))
    };
    let colours = timed.result.iter().map(shade).collect();
    Ok(timed.with_result(colours))
}

pub(super) fn run(
    runner: &Runner,
    arguments @ Arguments { input, output, size, grids, .. }: &Arguments,
) -> Result<Report> {
    let (outputs, is_band) = (Outputs::new(&[output], &[input])?, input::is_nvdb(input));
    ensure!(is_band || !grids.is_set(), "{}: --grid needs a .nvdb file", input.display());
    let drawn =
        if is_band { draw_band(runner, arguments)? } else { draw_geometry(runner, arguments)? };
    let pixels = Vec::from_iter(drawn.result.iter().map(|colour| colour.unwrap_or(BACKGROUND)));
    outputs.write_png(output, *size, &pixels)?;
    outputs.finish()?;
    let report = runner.device_report().and(drawn.report(size_of_val(&pixels[..])));
    Ok(report.with("hits", drawn.result.iter().flatten().count()))
}
