//! Serving: a detector's backbone and a U-Net, by ordinary calls and by a runner. It needs `CUSCRATCH_DATA`.
//!
//! If `CUSCRATCH_SPCONV` names a folder with `backbone.safetensors`, `points.npy` and `bev.npy`, it first
//! prints how far the backbone's map is from that one.

#[allow(dead_code, reason = "only one case is run here")]
mod conv {
    pub(crate) mod cases;
}
mod support;

use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use conv::cases::Case;
use cuscratch::network::Voxelizer;
use cuscratch::prelude::*;
use cuscratch::torch::layers::{
    self, BatchNormConfig, BlockConfig, ConvConfig, Sequential, SparseTensor,
};
use cuscratch::torch::tch::{self, Kind, Tensor, nn};
use cuscratch::torch::{Runner, current_stream};
use cuscratch_kit::data;
use support::{Bench, milliseconds};

const COLUMNS: [&str; 3] = ["workload", "ms", "p99_ms"];
const WARM_UP: usize = 20;
const CALLS: usize = 500;
/// The inputs that a runner is given in turn.
const CHANGES: usize = 8;

/// OpenPCDet's `VoxelResBackBone8x`.
struct Backbone {
    voxelizer: Voxelizer,
    net: Sequential,
}

impl Backbone {
    fn new(path: &nn::Path<'_>) -> Result<Self> {
        let (norm, plain) =
            (BatchNormConfig::default().with_eps(1e-3), ConvConfig::default().with_bias(false));
        let normed = |path: &nn::Path<'_>, conv: layers::Conv| {
            let width = conv.ws.size()[0];
            anyhow::Ok(
                conv.with_norm(layers::batch_norm(path / 1, width, norm.clone())?.with_relu()),
            )
        };
        let block = |path, width| {
            layers::residual_block(
                path,
                width,
                width,
                BlockConfig::default().with_bias().with_norm(norm.clone()),
            )
        };
        let first = path / "conv_input";
        let mut net = layers::seq()
            .add(normed(&first, layers::submanifold_conv(&first / 0, 5, 16, 3, plain)?)?)
            .add(block(path / "conv1" / 0, 16)?)
            .add(block(path / "conv1" / 1, 16)?);
        for (name, width, padding) in
            [("conv2", 32, [1; 3]), ("conv3", 64, [1; 3]), ("conv4", 128, [0, 1, 1])]
        {
            let (entry, down) = (path / name / 0, plain.with_stride(2).with_padding(padding));
            net = net.add(normed(&entry, layers::conv(&entry / 0, width / 2, width, 3, down)?)?);
            net = net.add(block(path / name / 1, width)?).add(block(path / name / 2, width)?);
        }
        let (last, up) = (path / "conv_out", plain.with_stride([2, 1, 1]).with_padding(0));
        net = net.add(normed(&last, layers::conv(&last / 0, 128, 128, [3, 1, 1], up)?)?);
        let voxelizer =
            Voxelizer::new([-54.0, -54.0, -5.0], [54.0, 54.0, 3.0], [0.075, 0.075, 0.2]);
        Ok(Self {
            voxelizer: voxelizer.with_max_points(10).with_max_voxels(160_000).with_zyx(),
            net,
        })
    }

    fn forward(&self, points: &Tensor, kind: Kind) -> cuscratch::Result<Tensor> {
        let x = SparseTensor::voxelize(&Ops::new(), points, &self.voxelizer, kind)?
            .with_shape([41, 1440, 1440])?;
        Ok(x.apply_t(&self.net, false)?.dense()?.view([256, 180, 180]))
    }
}

/// As a share of the expected one's norm.
fn distance(found: &Tensor, expected: &Tensor) -> f64 {
    let expected = expected.to_kind(Kind::Double);
    ((found - &expected).norm() / expected.norm()).double_value(&[])
}

fn compare_with_spconv(folder: &Path, device: tch::Device) -> Result<()> {
    let mut store = nn::VarStore::new(device);
    let backbone = Backbone::new(&(store.root() / "backbone_3d"))?;
    layers::load_spconv(&mut store, folder.join("backbone.safetensors"))?;
    let read = |name| Tensor::read_npy(folder.join(name)).map(|tensor| tensor.to(device));
    let (points, expected) = (read("points.npy")?, read("bev.npy")?);
    for kind in [Kind::Float, Kind::Half] {
        let mut runner = Runner::new(|[points]| Ok([backbone.forward(points, kind)?]));
        let [called, replayed] =
            [runner.run([&points])?, runner.run([&points])?].map(|[map]| distance(&map, &expected));
        println!("{kind:?}: {called:.1e} from spconv's map, and {replayed:.1e} in a replay");
    }
    Ok(())
}

/// Copies of the nuScenes sweep with two more channels, each moved a little from the last.
fn sweeps(copies: u32, device: tch::Device) -> Tensor {
    let sweep = Tensor::from_slice(data::scan("lidar_nuscenes").as_flattened()).view([-1, 3]);
    let step = Tensor::from_slice(&[0.41f32, 0.05, 0.003]);
    let xyz =
        Tensor::cat(&Vec::from_iter((0..copies).map(|copy| &sweep + &step * f64::from(copy))), 0);
    Tensor::cat(&[&xyz, &xyz.narrow(1, 0, 2).rand_like()], 1).to(device)
}

/// Times `call`, which is given the number of an input, through a synchronize.
fn measure<T>(
    bench: &mut Bench,
    name: &str,
    mut call: impl FnMut(usize) -> cuscratch::Result<T>,
) -> Result<()> {
    if !std::env::args().skip(1).all(|filter| filter.starts_with('-') || name.contains(&filter)) {
        return Ok(());
    }
    let (stream, mut times) = (current_stream(bench.device())?, Vec::new());
    for number in 0..WARM_UP + CALLS {
        stream.synchronize()?;
        let (start, _result) = (Instant::now(), call(number % CHANGES)?);
        stream.synchronize()?;
        times.extend((number >= WARM_UP).then(|| 1e3 * start.elapsed().as_secs_f64()));
    }
    times.sort_by(f64::total_cmp);
    bench.record(&[
        name.into(),
        milliseconds(times[CALLS / 2]),
        milliseconds(times[CALLS * 99 / 100]),
    ]);
    Ok(())
}

/// Checks that each of `inputs` gives what the model does, and is a replay after the first.
fn serve<const N: usize>(
    bench: &mut Bench,
    name: &str,
    inputs: &[[Tensor; N]],
    model: impl Fn([&Tensor; N]) -> cuscratch::Result<[Tensor; 1]>,
) -> Result<()> {
    let mut runner = Runner::new(&model);
    for input in inputs.iter().map(<[_; N]>::each_ref) {
        ensure!(distance(&runner.run(input)?[0], &model(input)?[0]) < 5e-3, "{name} is wrong");
    }
    measure(bench, name, |number| runner.run(inputs[number].each_ref()))?;
    ensure!(runner.captures() <= 1, "{name} was captured again");
    Ok(())
}

fn main() -> Result<()> {
    let (mut bench, _untracked) = (Bench::new(&COLUMNS)?, tch::no_grad_guard());
    let (store, ops) = (nn::VarStore::new(bench.device()), Ops::new());
    if let Some(folder) = std::env::var_os("CUSCRATCH_SPCONV") {
        compare_with_spconv(folder.as_ref(), store.device())?;
    }

    let backbone = Backbone::new(&store.root())?;
    for (copies, voxels) in [(1, 17_509.0), (10, 147_400.0)] {
        let (points, name) = (sweeps(copies, store.device()), |op| format!("sweeps{copies}/{op}"));
        let voxelize = |_| ops.voxelize(&points, &backbone.voxelizer, Kind::Half);
        ensure!(
            (voxelize(0)?.grids.voxel_count() as f64 / voxels - 1.0).abs() < 1e-3,
            "other voxels"
        );
        measure(&mut bench, &name("voxelize"), voxelize)?;
        measure(&mut bench, &name("backbone"), |_| backbone.forward(&points, Kind::Half))?;
        // Each lies a little further along, and lacks a few more points.
        let changed =
            (0..CHANGES as i64).map(|at| [points.slice(0, 10 * at, None, 1) + 0.013 * at as f64]);
        serve(&mut bench, &name("backbone_replay"), &Vec::from_iter(changed), |[points]| {
            Ok([backbone.forward(points, Kind::Half)?])
        })?;
    }

    let (case, unet) = (
        Case::new("lidar1", store.device())?,
        layers::unet(store.root() / "unet", &[32, 64, 128, 256], Default::default())?,
    );
    let features = Tensor::randn([case.ijk.size()[0], 32], (Kind::Half, store.device()));
    let changed = (0..CHANGES as i64)
        .map(|at| [case.ijk.slice(0, 10 * at, None, 1) + at, features.slice(0, 10 * at, None, 1)]);
    serve(&mut bench, "lidar1/layers_replay", &Vec::from_iter(changed), |[ijk, features]| {
        let x = SparseTensor::new(&ops, &ops.from_ijk(ijk, Transform::IDENTITY)?, features)?;
        Ok([x.apply_t(&unet, false)?.features().shallow_clone()])
    })?;
    bench.finish();
    Ok(())
}
