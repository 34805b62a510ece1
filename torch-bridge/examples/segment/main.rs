//! Learns the classes of airborne scans, such as ground, trees and buildings, with a sparse U-Net or a transformer.
//!
//! Without files it learns from a generated town, and is tested on another. Under
//! `torchrun --no-python` it runs one process for each GPU.

mod cluster;
mod loader;
mod model;
mod scan;
mod scene;

use std::f64::consts::PI;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::{fs, thread};

use anyhow::{Context as _, Result, ensure};
use clap::Parser;
use cluster::Cluster;
use cuscratch_alloc::Offsets;
use cuscratch_formats::{Attribute, Geometry};
use cuscratch_torch::AllReduce;
use cuscratch_torch::layers::BatchNormConfig;
use indicatif::{ProgressBar, ProgressStyle};
use model::{Backbone, Model};
use scan::{Scan, Tiles};
use tch::nn::{self, OptimizerConfig};
use tch::{Device, Tensor};

const LEARNING_RATE: f64 = 3e-3;
/// The side of a tile that is classified at once, in voxels.
const TILE: f64 = 384.0;

#[derive(Parser)]
#[command(
    about = "Learns the classes of LAS or LAZ files, and prints the share of test points that it gets wrong"
)]
struct Arguments {
    /// Classified scans to learn from
    #[arg(long, value_name = "FILE", num_args = 1..)]
    train: Vec<PathBuf>,
    /// Classified scans to test on
    #[arg(long, value_name = "FILE", num_args = 1..)]
    test: Vec<PathBuf>,
    /// The network over voxels. A saved model loads only as the one that it was
    #[arg(long, value_enum, default_value_t = Backbone::Unet)]
    model: Backbone,
    /// Training steps [default: 2000 on a GPU, 100 on a CPU, and 0 with --load but no --train]
    #[arg(long, value_name = "N")]
    steps: Option<u32>,
    /// Save the model, as .safetensors or .ot
    #[arg(long, value_name = "M")]
    save: Option<PathBuf>,
    /// Start from a saved model
    #[arg(long, value_name = "M")]
    load: Option<PathBuf>,
    /// Write the test points, coloured by the class that they were given
    #[arg(short, long, value_name = "OUT.ply")]
    output: Option<PathBuf>,
}

impl Arguments {
    /// Finds what would otherwise fail after the training.
    fn check(&self) -> Result<()> {
        let has_model = !self.train.is_empty() || self.load.is_some();
        ensure!(has_model || self.test.is_empty(), "--test needs --train or --load");
        if let Some(output) = &self.output {
            ensure!(self.train.is_empty() || !self.test.is_empty(), "--output needs --test");
            ensure!(output.extension().is_some_and(|it| it == "ply"), "--output must end in .ply");
            ensure!(self.save.as_ref() != Some(output), "--save and --output name one file");
        }
        for path in self.output.iter().chain(&self.save) {
            let is_input = |input| {
                fs::canonicalize(input).is_ok_and(|it| fs::canonicalize(path).ok() == Some(it))
            };
            ensure!(
                !self.train.iter().chain(&self.test).any(is_input),
                "{}: it is an input",
                path.display()
            );
            draft_of(path)?;
        }
        Ok(())
    }

    /// The scans to train and to test on.
    fn scans(&self) -> Result<[Vec<Scan>; 2]> {
        if self.train.is_empty() && self.test.is_empty() {
            return Ok([(1..5).map(scene::generate).collect(), vec![scene::generate(0)]]);
        }
        let read =
            |paths: &[PathBuf]| paths.iter().map(|path| Scan::read(path)).collect::<Result<_>>();
        Ok([read(&self.train)?, read(&self.test)?])
    }
}

/// A temporary file beside `path`, with its extension, by which tch picks the format.
fn draft_of(path: &Path) -> Result<tempfile::NamedTempFile> {
    let name = path.file_name().filter(|_| !path.is_dir());
    let name = name.with_context(|| format!("{}: it is a folder", path.display()))?;
    let draft = tempfile::Builder::new().suffix(name).tempfile_in(path.with_file_name(""));
    draft.map_err(|error| anyhow::anyhow!("{}: {}", path.display(), error.kind()))
}

/// The median spacing of the scans' points.
fn voxel_size_for(scans: &[Scan]) -> Result<f64> {
    let mut spacings = Vec::from_iter(scans.iter().map(Scan::spacing));
    spacings.sort_by(f64::total_cmp);
    let median = spacings[spacings.len() / 2];
    ensure!((median as f32).is_normal(), "the points to train on cover no area");
    Ok(median)
}

struct Segmenter {
    store: nn::VarStore,
    model: Model,
    voxel_size: f64,
}

impl Segmenter {
    fn train(&self, scans: &[Scan], steps: u32, cluster: Option<&Cluster>) -> Result<()> {
        let (device, rank) = (self.store.device(), cluster.map_or(0, |cluster| cluster.rank));
        let scans = Vec::from_iter(
            scans.iter().map(|scan| Tiles::new(scan, loader::REACH * self.voxel_size)),
        );
        let mut optimizer = nn::AdamW::default().wd(0.05).build(&self.store, LEARNING_RATE)?;
        let bar = if rank == 0 { ProgressBar::new(steps.into()) } else { ProgressBar::hidden() };
        bar.set_style(ProgressStyle::with_template("{wide_bar} {pos}/{len} {eta} {msg}")?);
        thread::scope(|scope| {
            let windows = if device.is_cuda() { 8 } else { 1 };
            let batches = loader::batches(scope, &scans, self.voxel_size, windows, rank as u64);
            for (step, batch) in (0..steps).zip(batches) {
                let done = f64::from(step + 1) / f64::from(steps + 1);
                optimizer
                    .set_lr(LEARNING_RATE * (20.0 * done).min((1.0 + (PI * done).cos()) / 2.0));
                let classes = Tensor::from_slice(&batch.classes).to(device);
                let logits = self.model.forward(&batch.points, &batch.offsets, true)?;
                let loss = logits.cross_entropy_for_logits(&classes);
                optimizer.zero_grad();
                loss.f_backward()?;
                cluster.map_or(Ok(()), |all| {
                    all.average_gradients(&self.store.trainable_variables())
                })?;
                optimizer.step();
                if step % 20 == 0 {
                    bar.set_message(format!("loss {:.3}", f64::try_from(loss)?));
                }
                bar.inc(1);
            }
            bar.finish_and_clear();
            Ok(())
        })
    }

    /// Tile by tile, each with a margin around it, so that a scan of any size fits the card.
    fn classify(&self, scan: &Scan) -> Result<Vec<u8>> {
        let (tiles, _untracked) = (Tiles::new(scan, TILE * self.voxel_size), tch::no_grad_guard());
        let mut classes = vec![0; scan.points.len()];
        for ([x, y], own) in tiles.iter() {
            let rows = Vec::from_iter(
                tiles.around([x, y], (TILE / 2.0 + loader::REACH) * self.voxel_size),
            );
            let middle = [x, y, scan.points[own[0]][2]];
            let in_voxels = |&row: &usize| {
                [0, 1, 2].map(|i| ((scan.points[row][i] - middle[i]) / self.voxel_size) as f32)
            };
            let points = Vec::from_iter(rows.iter().map(in_voxels));
            let logits = self.model.forward(&points, &Offsets::uniform(1, points.len())?, false)?;
            let found = rows.into_iter().zip(Vec::<i64>::try_from(logits.argmax(1, false))?);
            for (row, class) in found.filter(|(row, _)| own.binary_search(row).is_ok()) {
                classes[row] = class as u8;
            }
        }
        Ok(classes)
    }
}

fn colour_of(class: u8) -> [f64; 3] {
    match class {
        0 | 1 => [0.35, 0.45, 0.75],
        2 => [0.80, 0.72, 0.55],
        3..=5 => [0.20, 0.55, 0.25],
        6 => [0.80, 0.30, 0.22],
        _ => [0.37, 0.61, 0.83].map(|step| (f64::from(class) * step).fract()),
    }
}

/// Returns the percentage of test points that got another class than their own, if there are any.
fn run(arguments: &Arguments) -> Result<Option<f64>> {
    arguments.check()?;
    let [train, test] = arguments.scans()?;
    let cluster = Cluster::join()?.map(Arc::new);
    let mut norm = BatchNormConfig::default();
    norm.all_reduce = cluster.clone().map(|cluster| AllReduce::new(move |sums| cluster.sum(sums)));

    // Every process starts from the same weights.
    tch::manual_seed(1);
    let mut store =
        nn::VarStore::new(cluster.as_ref().map_or_else(Device::cuda_if_available, |it| it.device));
    let (model, mut voxel_size) = (
        Model::new(&store.root(), arguments.model, norm)?,
        store.root().zeros_no_train("voxel_size", &[]),
    );
    match &arguments.load {
        Some(path) => store.load(path).map_err(|error| {
            let cause = error.to_string();
            anyhow::anyhow!(
                "{}: it holds no model of this example, or another than --model names: {}",
                path.display(),
                cause.lines().next().unwrap_or("")
            )
        })?,
        None => voxel_size.copy_(&Tensor::from(voxel_size_for(&train)?)),
    }
    let usual = if store.device().is_cuda() { 2000 } else { 100 };
    let only_tests = arguments.load.is_some() && arguments.train.is_empty();
    let steps = arguments.steps.unwrap_or(if only_tests { 0 } else { usual });
    ensure!(steps == 0 || !train.is_empty(), "--steps needs --train");
    let segmenter = Segmenter { store, model, voxel_size: f64::try_from(voxel_size)? };
    if steps > 0 {
        segmenter.train(&train, steps, cluster.as_deref())?;
    }
    cluster.as_deref().map_or(Ok(()), Cluster::leave)?;
    if cluster.is_some_and(|cluster| cluster.rank > 0) {
        return Ok(None);
    }

    if let Some(path) = &arguments.save {
        let draft = draft_of(path)?;
        segmenter.store.save(draft.path())?;
        draft.persist(path)?;
    }
    let found =
        test.iter().map(|scan| segmenter.classify(scan)).collect::<Result<Vec<_>>>()?.concat();
    if let Some(path) = &arguments.output {
        let cloud =
            Geometry::new(test.iter().flat_map(|scan| scan.points.clone()).collect(), vec![])
                .with_attribute(Attribute::new(
                    "color",
                    3,
                    found.iter().flat_map(|&class| colour_of(class)).collect(),
                ))
                .with_attribute(Attribute::new(
                    "class",
                    1,
                    found.iter().map(|&class| class.into()).collect(),
                ));
        cuscratch_formats::write(path, &cloud)?;
    }
    let wrong =
        test.iter().flat_map(|scan| &scan.classes).zip(&found).filter(|(a, b)| a != b).count();
    Ok((!found.is_empty()).then(|| 100.0 * wrong as f64 / found.len() as f64))
}

fn main() -> ExitCode {
    match run(&Arguments::parse()) {
        Ok(error) => {
            error.inspect(|percent| println!("error {percent:.2}"));
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("segment: {error:#}");
            ExitCode::FAILURE
        }
    }
}

#[cfg(test)]
#[rstest::rstest]
fn a_trained_model_beats_a_guess_and_reloads(
    #[values("unet", "transformer")] backbone: &str,
) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let [scan, model, output] =
        ["scan.ply", "m.safetensors", "out.ply"].map(|name| folder.path().join(name));
    let Scan { points, classes } = scene::generate(9);
    let corner = points.into_iter().zip(classes).filter(|([x, y, _], _)| x.max(*y) < 64.0);
    let (points, classes): (_, Vec<_>) =
        corner.map(|(point, class)| (point, f64::from(class))).unzip();
    let guess =
        100.0 * classes.iter().filter(|&&class| class != 2.0).count() as f64 / classes.len() as f64;
    cuscratch_formats::write(
        &scan,
        &Geometry::new(points, vec![]).with_attribute(Attribute::new("class", 1, classes)),
    )?;

    let [scan, model, output] = [&scan, &model, &output].map(|path| path.to_str().unwrap());
    let segment = |words: &[&str]| {
        run(&Arguments::parse_from(
            ["segment", "--model", backbone, "--test", scan].iter().chain(words),
        ))
    };
    let error = segment(&["--train", scan, "--steps", "40", "--save", model])?.unwrap();
    assert!(error < guess, "{error} against {guess}");
    assert!((segment(&["--load", model, "-o", output])?.unwrap() - error).abs() < 0.1);
    assert!(cuscratch_formats::read(output)?.attribute("color").is_ok());
    assert!(
        segment(&["--load", model, "-o", scan])
            .is_err_and(|it| it.to_string().ends_with("it is an input"))
    );
    Ok(())
}
