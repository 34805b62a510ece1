//! `cuscratch reconstruct`

use std::path::PathBuf;

use anyhow::{Context as _, Result, ensure};
use clap::Args;
use cuscratch::bvh::{Coordinate, Facing, KnnOptions};
use cuscratch::formats::{Attribute, Geometry};
use cuscratch::prelude::*;
use cuscratch::surface::ScanOptions;
use cuscratch::topology::Point;
use glam::DVec3;
use serde_json::json;

use super::found::Found;
use super::{Inputs, Merged, fit_f32, noise};
use crate::console;
use crate::input::positive;
use crate::output::{Outputs, mesh_path};
use crate::report::Report;
use crate::runner::{CliContext, Runner};
use crate::solid::{Joined, Measures};

/// A file's normals count as not oriented if more than this share of points lie beside one of their nearest that faces the other way.
const MOST_OPPOSED: f64 = 0.005;
const NEAREST: usize = 6;

#[derive(Args)]
pub(crate) struct Arguments {
    #[arg(short, long, value_name = "OUT.ply|obj|stl", value_parser = mesh_path)]
    output: PathBuf,
    /// [default: from the points' spacing]
    #[arg(long, value_name = "S", value_parser = positive)]
    voxel_size: Option<f64>,
    #[command(flatten)]
    inputs: Inputs,
}

pub(crate) fn run(runner: &Runner, arguments: &Arguments) -> Result<Report> {
    let Arguments { output, inputs, .. } = arguments;
    let outputs = Outputs::new(&[output], &[&inputs.cloud])?;
    let (cloud, members) = inputs.read(runner)?;
    let reconstruct =
        if fit_f32(&cloud.positions) { reconstruct::<f32> } else { reconstruct::<f64> };
    let (mesh, report) = reconstruct(runner, arguments, &cloud, &members)
        .with_context(|| inputs.cloud.display().to_string())?;
    outputs.write_geometry(output, mesh)?;
    outputs.finish()?;
    Ok(runner.device_report().and(report))
}

/// Merges copies, and in a noisy member the points of each cell. It also gives those cells' sides.
fn thin(cx: &CliContext, cloud: &Geometry, members: &Offsets) -> Result<(Merged, Vec<f64>)> {
    let copies = Merged::new(&cloud.positions, members, &vec![0.0; members.members()])?;
    let positions = copies.means(&cloud.positions);
    let sides = copies
        .members
        .ranges()
        .map(|rows| noise::cell_against(cx, &positions[rows]))
        .collect::<Result<Vec<_>>>()?;
    let is_clean = sides.iter().all(|&side| side == 0.0);
    Ok((if is_clean { copies } else { Merged::new(&cloud.positions, members, &sides)? }, sides))
}

fn reconstruct<T: Coordinate>(
    runner: &Runner,
    arguments: &Arguments,
    cloud: &Geometry,
    members: &Offsets,
) -> Result<(Geometry, Report)>
where
    [T; 3]: Point,
{
    let (cx, (merged, sides)) = (&runner.cx, thin(&runner.cx, cloud, members)?);
    let (read_members, members) = (members, &merged.members);
    let triples_of = |name| {
        let (all, _) = cloud
            .attribute(name)
            .ok()
            .filter(|all| all.len() == 3 * cloud.positions.len())?
            .as_chunks::<3>();
        Some(merged.means(all))
    };
    let upload = |positions: &[[f64; 3]]| {
        cx.upload(&Vec::from_iter(positions.iter().map(|at| at.map(T::nearest))))
    };
    let positions = merged.means(&cloud.positions);
    let points = upload(&positions)?;
    let (tree, packed) = (
        bvh::build(cx, (&points, members))?,
        KnnOptions::default().with_packed_indices().with_radius(f32::INFINITY),
    );

    let mut given = triples_of("normal").filter(|_| arguments.inputs.toward.is_none());
    if let Some(normals) = &given
        && !are_oriented(
            &positions,
            normals,
            &bvh::knn_of_points(cx, &tree, NEAREST, packed)?.indices.to_vec()?,
        )
    {
        given = None;
    }
    let given = given
        .map(|all| {
            cx.upload(&Vec::from_iter(
                all.iter().map(|&it| DVec3::from(it).normalize().as_vec3().to_array()),
            ))
        })
        .transpose()?;
    let mut fitting = arguments.inputs.options();
    if given.is_none() && fitting.facing == Facing::Outward && sides.iter().any(|&side| side > 0.0)
    {
        // Averaging erases the spacing that shows a camera, so the points as they were read must tell.
        let read = bvh::build(cx, (&upload(&cloud.positions)?, read_members))?;
        let normals = bvh::normals(cx, &read, fitting)?.normals.to_vec()?;
        if cloud.positions.iter().zip(normals).all(|(&at, normal)| faces_origin(at, normal)) {
            fitting.facing = Facing::Toward([0.0; 3]);
        }
    }
    let mut options = ScanOptions::default();
    options.voxel_size = arguments.voxel_size;
    let timed = runner.time(|cx| {
        let fitted = given.is_none().then(|| bvh::normals(cx, &tree, fitting)).transpose()?;
        let normals = given
            .as_ref()
            .or(fitted.as_ref().map(|fitted| &fitted.normals))
            .expect("there are either");
        let band = surface::band_from_points(cx, (&points, members), normals, options)?;
        Ok(Found {
            surface: surface::marching_cubes(cx, &band.grids, &band.distances, Default::default())?,
            voxel_sizes: band.grids.transforms().iter().map(|it| it.voxel_size()[0]).collect(),
        })
    })?;

    let found = &timed.result;
    let mesh = Joined::new(&found.surface)?;
    ensure!(
        !mesh.triangles.is_empty(),
        "its points give no surface; they are too few, or the --voxel-size is too large"
    );
    if arguments.voxel_size.is_none()
        && let Some(left_out) = found.left_out(cx, &positions, members)?
    {
        let advice = "are strays or far sparser than the rest, and gave no surface; a larger --voxel-size keeps them";
        console::warn(
            &arguments.inputs.cloud,
            format!("{left_out} of its {} points {advice}", positions.len()),
        );
    }
    let report = timed
        .report(mesh.bytes())
        .with("normals", if given.is_some() { "the file's" } else { "fitted" });
    let of_members = |all: Vec<f64>| if let [one] = all[..] { json!(one) } else { json!(all) };
    let report = report
        .with("averaged_over", of_members(sides))
        .with("voxel_size", of_members(found.voxel_sizes.clone()));
    let report = report.and(mesh.report(&Measures::of(mesh.view())));
    let mut mesh = Geometry::new(mesh.positions, mesh.triangles);
    if let Some(colors) = triples_of("color") {
        let nearest = bvh::knn(
            cx,
            &tree,
            (&upload(&mesh.positions)?, &found.surface.vertex_offsets),
            1,
            packed,
        )?
        .indices
        .to_vec()?;
        mesh = mesh.with_attribute(Attribute::new(
            "color",
            3,
            nearest.into_iter().flat_map(|row| colors[row as usize]).collect(),
        ));
    }
    Ok((mesh, report))
}

/// Edge-on counts, within rounding.
fn faces_origin(position: [f64; 3], normal: [f32; 3]) -> bool {
    DVec3::from(position).normalize_or_zero().dot(normal.map(f64::from).into()) < 1e-5
}

/// Many programs save normals that are zeros, or that face either way. Those on the two sides of a thin wall are not beside each other.
fn are_oriented(positions: &[[f64; 3]], normals: &[[f64; 3]], nearest: &[i64]) -> bool {
    let (position, normal) = (
        |row: usize| DVec3::from(positions[row]),
        |row: usize| DVec3::from(normals[row]).normalize(),
    );
    let is_opposed = |(row, others): &(usize, &[i64])| {
        let is_beside = |other: usize| {
            (position(other) - position(*row)).normalize().dot(normal(*row)).abs() < 0.3
        };
        others
            .iter()
            .filter_map(|&other| usize::try_from(other).ok())
            .any(|other| normal(*row).dot(normal(other)) < -0.9 && is_beside(other))
    };
    let opposed = nearest.chunks(NEAREST).enumerate().filter(is_opposed).count();
    (0..normals.len()).all(|row| normal(row).is_finite())
        && opposed as f64 <= MOST_OPPOSED * normals.len() as f64
}
