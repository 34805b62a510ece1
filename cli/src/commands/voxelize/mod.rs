//! `cuscratch voxelize`

mod group;

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use clap::Args;
use cuscratch::Error;
use cuscratch::formats::Geometry;
use cuscratch::prelude::*;
use cuscratch::surface::BandView;
use cuscratch::topology::SaveOptions;

use self::group::{Group, Input, Kind, Settings, Voxelized};
use crate::console;
use crate::input::{self, PointFlags, positive};
use crate::output::Outputs;
use crate::report::Report;
use crate::runner::{Runner, Timed};
use crate::solid::work::{self, WorkFlags};
use crate::solid::{Role, SizeFlags, Sizing, Solid, Triangles, bounds_of};

const DEFAULT_RESOLUTION: u32 = 128;

#[derive(Args)]
pub(crate) struct Arguments {
    /// Voxel coordinates (integer .npy), points or meshes
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<PathBuf>,
    #[arg(short, long, value_name = "OUT.nvdb")]
    output: PathBuf,
    #[command(flatten)]
    size: SizeFlags,
    /// Where the centre of voxel (0, 0, 0) lies [default: 0,0,0]
    #[arg(long, value_name = "X,Y,Z", allow_hyphen_values = true, value_parser = place)]
    origin: Option<[f64; 3]>,
    /// How far from a mesh a voxel may be, in voxels
    #[arg(long, value_name = "W", default_value = "3", allow_negative_numbers = true, value_parser = positive)]
    band: f64,
    /// Write each voxel's distance to its mesh as (V,) float32 in row order, or, to a .nvdb file,
    /// as float grids
    #[arg(long, value_name = "OUT.npy")]
    distances: Option<PathBuf>,
    /// Make --distances negative inside. A .nvdb file of them then holds level sets
    #[arg(long, requires = "distances")]
    signed: bool,
    #[command(flatten)]
    work: WorkFlags,
    #[command(flatten)]
    reading: PointFlags,
}

fn place(text: &str) -> Result<[f64; 3], &'static str> {
    let numbers =
        text.split(',').map(|it| it.trim().parse().ok().filter(|it: &f64| it.is_finite()));
    let numbers = numbers.collect::<Option<Vec<_>>>().and_then(|numbers| numbers.try_into().ok());
    numbers.ok_or("expected three numbers, with commas between them")
}

impl Arguments {
    fn read(&self, path: &Path, runner: &Runner) -> Result<Input> {
        let Geometry { positions, triangles, source, .. } =
            self.reading.read(path, runner.cx.max_bytes())?;
        let is_stl = path.extension().is_some_and(|it| it.eq_ignore_ascii_case("stl"));
        let kind = match source.has_integers {
            true => Kind::Voxels,
            false if triangles.is_empty() && !is_stl => Kind::Points,
            false => Kind::Mesh,
        };
        let check = || {
            let shape = [positions.len(), 2];
            ensure!(!source.is_planar, "its shape is {shape:?}, and a grid needs 3-D points");
            ensure!(kind == Kind::Mesh || self.distances.is_none(), "--distances needs meshes");
            let offsets = source.batch.map_or_else(|| Offsets::uniform(1, positions.len()), Ok)?;
            let members = offsets
                .ranges()
                .map(|rows| Triangles { positions: &positions[rows], triangles: &triangles });
            let transforms = members
                .map(|member| self.transform(runner, kind, member))
                .collect::<Result<_>>()?;
            Input::new(kind, positions, triangles, offsets, transforms)
        };
        let input = check().with_context(|| path.display().to_string())?;

        let is_placed = self.size.is_set() || self.origin.is_some();
        if kind == Kind::Voxels && is_placed {
            let warning = "its integers are voxel coordinates, so --voxel-size, --resolution and \
                           --origin do not apply; to have them taken for points, save them as floats";
            console::warn(path, warning);
        }
        Ok(input)
    }

    fn transform(&self, runner: &Runner, kind: Kind, member: Triangles<'_>) -> Result<Transform> {
        let place = &|size| Transform::new(size, self.origin.unwrap_or_default());
        if kind == Kind::Voxels {
            return Ok(Transform::IDENTITY);
        }
        if !self.signed {
            let [low, high] = bounds_of(member.positions.iter().map(|&at| at.into()));
            return Ok(place(self.size.size((high - low).max_element(), DEFAULT_RESOLUTION))?);
        }
        let sizing = Sizing {
            cx: &runner.cx,
            flags: self.size,
            work: self.work,
            band: self.band,
            least_resolution: DEFAULT_RESOLUTION,
            place,
        };
        sizing.transform_for(&Solid { meshes: vec![(Role::Plus, member)], offset: None })
    }
}

fn voxelize(runner: &Runner, inputs: &[Input], arguments: &Arguments) -> Result<Timed<Voxelized>> {
    let pairs = inputs.iter().filter(|input| input.kind == Kind::Mesh).map(
        |Input { positions, triangles, transforms, .. }| {
            work::pairs(
                Triangles { positions, triangles },
                transforms[0].voxel_size()[0],
                arguments.band,
            )
        },
    );
    arguments.work.admit(pairs.sum(), runner.cx.device())?;
    let settings = Settings {
        band: arguments.band,
        with_distances: arguments.distances.is_some(),
        is_signed: arguments.signed,
    };
    let groups = inputs.chunk_by(|a, b| a.kind == b.kind).map(|it| Group::upload(&runner.cx, it));
    let groups = groups.collect::<cuscratch::Result<Vec<_>>>()?;
    let timed = runner.time(|cx| match &groups[..] {
        [only] => only.voxelize(cx, settings),
        _ => {
            let batches = groups.iter().map(|group| group.voxelize(cx, settings));
            let batches = batches.collect::<cuscratch::Result<Vec<_>>>()?;
            let grids = Vec::from_iter(batches.iter().map(|batch| &*batch.0));
            Ok((topology::concat(cx, &grids)?, None))
        }
    });
    timed.map_err(|error| match error.downcast_ref() {
        Some(Error::OutOfRange { .. }) => {
            let [x, y, z] = inputs.iter().find_map(|it| it.positions.first()).unwrap_or(&[0.0; 3]);
            let near = format!("--origin {x:.0},{y:.0},{z:.0}");
            anyhow::anyhow!("{error}; take larger voxels, or an origin nearby, such as {near}")
        }
        _ => error,
    })
}

pub(super) fn run(runner: &Runner, arguments: &Arguments) -> Result<Report> {
    let Arguments { inputs: paths, output, .. } = arguments;
    let written = Vec::from_iter([output].into_iter().chain(&arguments.distances));
    let mut outputs = Outputs::new(&written, &Vec::from_iter(paths))?;
    let inputs =
        paths.iter().map(|path| arguments.read(path, runner)).collect::<Result<Vec<_>>>()?;
    let timed = voxelize(runner, &inputs, arguments).with_context(|| super::listed(paths))?;

    let (grids, distances) = &timed.result;
    let distances = distances.as_ref().map(Buffer::to_vec).transpose()?.unwrap_or_default();
    outputs.write(output, |place| grids.save(place))?;
    match &arguments.distances {
        Some(path) if input::is_nvdb(path) && arguments.signed => {
            let band = BandView::new(grids, &distances, arguments.band);
            outputs.write(path, |place| band.save(place, "distance"))?;
        }
        Some(path) if input::is_nvdb(path) => {
            let sizes = grids.transforms().iter().map(|transform| transform.voxel_size()[0]);
            let background = (arguments.band * sizes.fold(0.0, f64::max)) as f32;
            let options = SaveOptions::default().with_name("distance").with_background(background);
            outputs.write(path, |place| grids.save_values(place, &distances, options))?;
        }
        Some(path) => outputs.write_npy(path, &[distances.len()], &distances)?,
        None => {}
    }
    outputs.finish()?;
    let timing = timed.report(grids.bytes().len() + size_of_val(&distances[..]));
    Ok(runner.device_report().and(timing).with("voxels", super::voxel_counts(grids)))
}
