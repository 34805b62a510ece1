//! Serves a detector's backbone without libtorch: from each sweep's points to its map from above, as one CUDA graph.
//!
//! `cargo run --release --example backbone -- WEIGHTS.safetensors POINTS.npy... -o OUT.npy`

mod generated;
mod model;

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Result, anyhow, ensure};
use clap::Parser;
use cuscratch::kernel::{Float, f16};
use cuscratch::network::Checkpoint;
use cuscratch::prelude::*;
use cuscratch::topology::Runner;
use cuscratch_formats::ReadOptions;
use generated::Generator;
use model::{Backbone, POINT_LEN, Parameters};
use npyz::WriterBuilder;
use tempfile::NamedTempFile;

const MAP_SHAPE: [u64; 3] = [256, 180, 180];

#[derive(Parser)]
#[command(
    about = "Runs the sparse backbone of a LiDAR detector. With no files, it generates weights and sweeps"
)]
struct Arguments {
    /// A state_dict of spconv, with the backbone under `backbone_3d`
    #[arg(value_name = "WEIGHTS.safetensors", requires = "sweeps")]
    weights: Option<PathBuf>,
    /// Each has rows of x, y, z and two more numbers
    #[arg(value_name = "POINTS.npy")]
    sweeps: Vec<PathBuf>,
    /// For the last sweep's (256, 180, 180) map, in float32
    #[arg(short, long, value_name = "OUT.npy")]
    output: Option<PathBuf>,
    /// Compute in f32 on a GPU too, and not in f16
    #[arg(long)]
    f32: bool,
}

impl Parameters for Checkpoint {
    fn weight(&mut self, name: &str, shape: &[i64]) -> cuscratch::Result<Vec<f32>> {
        self.sparse_weight(name, shape, cuscratch::network::Direction::Forward)
    }

    fn vector(&mut self, name: &str, len: i64) -> cuscratch::Result<Vec<f32>> {
        self.tensor(name, &[len])
    }
}

fn read_sweep(path: &Path) -> Result<Vec<f32>> {
    let options = ReadOptions::default().with_columns(["0", "1", "2"]).with_skip_invalid();
    let cloud = cuscratch_formats::read_with(path, &options)?;
    let len = 3 + cloud.attributes.iter().map(|more| more.width).sum::<usize>();
    ensure!(len == POINT_LEN, "{}: its rows have {len} numbers, not {POINT_LEN}", path.display());
    let rows = cloud.positions.iter().enumerate().flat_map(|(row, position)| {
        let more =
            cloud.attributes.iter().flat_map(move |it| &it.values[row * it.width..][..it.width]);
        position.iter().chain(more).map(|&number| number as f32)
    });
    Ok(rows.collect())
}

/// A file beside `path`, which takes its place once it is whole.
fn draft_for(path: &Path) -> Result<NamedTempFile> {
    let folder = path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
    let draft = tempfile::Builder::new().make_in(folder, |name| File::create_new(name));
    draft.map_err(|cause| anyhow!("{}: {}", path.display(), cause.kind()))
}

fn write_map(mut draft: NamedTempFile, path: &Path, map: Vec<f32>) -> Result<()> {
    let mut file = BufWriter::new(&mut draft);
    let mut writer =
        npyz::WriteOptions::new().default_dtype().shape(&MAP_SHAPE).writer(&mut file).begin_nd()?;
    writer.extend(map)?;
    writer.finish()?;
    file.flush()?;
    drop(file);
    draft.persist(path)?;
    Ok(())
}

/// The last sweep's map.
fn serve<T: Float + Into<f32>>(
    cx: &Context,
    backbone: &Backbone,
    sweeps: impl Iterator<Item = Result<Vec<f32>>>,
) -> Result<Vec<f32>> {
    let mut runner = Runner::new(cx, |cx, [points]| Ok([backbone.forward::<T>(cx, points)?]));
    let mut map = cx.output().zeros(0)?;
    for sweep in sweeps {
        let (points, captures, start) = (cx.upload(&sweep?)?, runner.captures(), Instant::now());
        [map] = runner.run([Features::new(&points, POINT_LEN)])?;
        let how = if runner.captures() > captures { ", with a capture" } else { "" };
        println!(
            "{} points: {:.2} ms{how}",
            points.len() / POINT_LEN,
            1e3 * start.elapsed().as_secs_f64()
        );
    }
    Ok(map.to_vec()?.into_iter().map(Into::into).collect())
}

fn main() -> Result<()> {
    let Arguments { weights, sweeps, output, f32 } = Arguments::parse();
    // A folder that cannot be written should show before the work is done.
    output.as_deref().map(draft_for).transpose()?;
    let cx = Context::new(Stream::cuda(0).unwrap_or_else(|why| {
        eprintln!("It runs on the CPU: {why}");
        Stream::host()
    }));
    let (backbone, sweeps): (_, Box<dyn Iterator<Item = _>>) = match weights {
        Some(path) => (
            Backbone::new(&cx, &mut Checkpoint::read(path)?)?,
            Box::new(sweeps.iter().map(|path| read_sweep(path))),
        ),
        None => (
            Backbone::new(&cx, &mut Generator::new())?,
            Box::new((0..5).map(|turn| Ok(generated::sweep(turn, 1000 + 20 * turn)))),
        ),
    };
    let map = match f32 || cx.device() == Device::Cpu {
        true => serve::<f32>(&cx, &backbone, sweeps)?,
        false => serve::<f16>(&cx, &backbone, sweeps)?,
    };
    println!(
        "the last map has {} values that are not 0",
        map.iter().filter(|&&value| value != 0.0).count()
    );
    output.map_or(Ok(()), |path| write_map(draft_for(&path)?, &path, map))
}

#[cfg(test)]
#[rstest::rstest]
#[case::cpu(Stream::host())]
#[ignore = "needs a GPU"]
#[case::gpu(Stream::cuda(0).unwrap())]
fn a_replay_gives_the_map_of_the_plain_call_on_the_host(#[case] stream: Stream) -> Result<()> {
    let (host, cx) = (Context::new(Stream::host()), Context::new(stream));
    let [plain, served] = [&host, &cx].map(|cx| Backbone::new(cx, &mut Generator::new()).unwrap());
    let mut runner =
        Runner::new(&cx, |cx, [points]| Ok([served.forward::<f32>(cx, points)?])).rehearsing();
    let sweeps = [0, 1].map(|turn| generated::sweep(turn, 20 - turn));
    let sweeps = sweeps.each_ref().map(|sweep| Features::new(sweep, POINT_LEN));
    runner.run([sweeps[0]])?;
    let found = runner.run([sweeps[1]])?[0].to_vec()?;
    let expected = plain.forward::<f32>(&host.erase(), sweeps[1])?.to_vec()?;
    let largest = expected.iter().fold(0.0f32, |most, &value| most.max(value));
    assert!(
        runner.captures() == 1
            && largest > 0.1
            && found.len() as u64 == MAP_SHAPE.iter().product::<u64>()
    );
    assert!(found.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-5 * largest));
    Ok(())
}
