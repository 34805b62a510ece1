//! Turns any mesh, or a boolean of two, into one closed mesh.
//!
//! ```sh
//! cargo run --release --example remesh -- scan.obj closed.ply
//! cargo run --release --example remesh -- block.stl cut.ply --minus drill.stl --resolution 400
//! ```

use std::path::PathBuf;

use anyhow::{Context as _, Result};
use clap::Parser;
use cuscratch::prelude::*;
use cuscratch::surface::{Band, Isosurface};
use cuscratch_formats::{self as formats, Geometry};

/// Turns any mesh, or a boolean of two, into one closed mesh with sharp edges.
#[derive(Parser)]
struct Arguments {
    input: PathBuf,
    /// A .ply, .obj or .stl file
    output: PathBuf,
    /// Add this mesh
    #[arg(long, value_name = "MESH")]
    plus: Option<PathBuf>,
    /// Then cut this one away
    #[arg(long, value_name = "MESH")]
    minus: Option<PathBuf>,
    /// Then keep what lies in this one
    #[arg(long, value_name = "MESH")]
    within: Option<PathBuf>,
    /// Then grow it by this distance, or shrink it
    #[arg(long, value_name = "D", allow_negative_numbers = true)]
    offset: Option<f64>,
    /// Voxels along the longest side of the input's box
    #[arg(long, value_name = "N", default_value = "256")]
    resolution: u32,
}

fn band_of(cx: &Context, mesh: &Geometry, transform: Transform) -> cuscratch::Result<Band> {
    let (vertices, triangles) = (cx.upload(&mesh.positions)?, cx.upload(&mesh.triangles)?);
    surface::signed_band(cx, &Mesh::new(&vertices, &triangles)?, transform, MeshOptions::default())
}

fn main() -> Result<()> {
    let (arguments, cx) =
        (Arguments::parse(), Context::new(Stream::cuda(0).unwrap_or(Stream::host())));
    let input = formats::read(&arguments.input)?;
    let [low, high] = input
        .bounds()
        .filter(|_| !input.triangles.is_empty())
        .context("the input has no triangles")?;
    let longest = (0..3).map(|axis| high[axis] - low[axis]).fold(0.0, f64::max);
    let transform = Transform::new(longest / f64::from(arguments.resolution), low)?;
    let read = |path| band_of(&cx, &formats::read(path)?, transform);

    let mut band = band_of(&cx, &input, transform)?;
    if let Some(path) = &arguments.plus {
        band = surface::union(&cx, &band, &read(path)?)?;
    }
    if let Some(path) = &arguments.minus {
        band = surface::difference(&cx, &band, &read(path)?)?;
    }
    if let Some(path) = &arguments.within {
        band = surface::intersection(&cx, &band, &read(path)?)?;
    }
    if let Some(distance) = arguments.offset {
        band = surface::offset(&cx, &band, distance)?;
    }

    let found: Isosurface<[f64; 3]> = surface::sharp_mesh(&cx, &band)?;
    formats::write(
        &arguments.output,
        &Geometry::new(found.vertices.to_vec()?, found.triangles.to_vec()?).with_f32_if_harmless(),
    )?;
    println!(
        "{} triangles from {} voxels on {}",
        found.triangles.len(),
        band.distances.len(),
        cx.device()
    );
    Ok(())
}
