//! Checkpoints that spconv wrote, and what it computed from them.

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;

use cuscratch_network::Direction;
use cuscratch_topology::Reduction;
use cuscratch_torch::layers::{self, BlockConfig, ConvConfig, Sequential, SparseTensor};
use tch::nn::{self, VarStore};
use tempfile::TempDir;

use crate::support::*;

struct Files {
    folder: TempDir,
    weights: PathBuf,
}

impl Files {
    fn new() -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let weights = folder.path().join("weights.safetensors");
        fs::write(&weights, include_bytes!("spconv/weights.safetensors"))?;
        Ok(Self { folder, weights })
    }

    fn results(&self, device: Device) -> Result<HashMap<String, Tensor>> {
        let path = self.folder.path().join("results.safetensors");
        fs::write(&path, include_bytes!("spconv/results.safetensors"))?;
        Ok(Tensor::read_safetensors(path)?
            .into_iter()
            .map(|(name, it)| (name, it.to(device)))
            .collect())
    }

    fn weight(&self, name: &str) -> Result<Tensor> {
        Ok(HashMap::<_, _>::from_iter(Tensor::read_safetensors(&self.weights)?)[name]
            .shallow_clone())
    }
}

/// As the porting table says.
fn model(root: &nn::Path<'_>, name: &str) -> Result<Sequential> {
    let (at, net, plain) =
        (|layer: usize| root / name / layer, layers::seq(), ConvConfig::default());
    let (halve, pool) =
        (plain.with_stride(2), |kernel| layers::pool(Reduction::Max, kernel).with_relu());
    Ok(match name {
        "subm1" => net.add(layers::submanifold_conv(at(0), 8, 12, 1, plain)?),
        "subm133" => net.add(layers::submanifold_conv(at(0), 8, 12, [1, 3, 3], plain)?),
        "subm3_dilated" => {
            net.add(layers::submanifold_conv(at(0), 8, 12, 3, plain.with_dilation(2))?)
        }
        "conv1_stride2" => net.add(layers::conv(at(0), 8, 8, 1, halve)?),
        "conv3_unpadded" => net.add(layers::conv(at(0), 8, 12, 3, halve.with_padding(0))?),
        "inverse2" => net.add(layers::conv(at(0), 8, 12, 2, halve)?).add(layers::inverse_conv(
            at(1),
            12,
            6,
            2,
            plain,
        )?),
        "inverse3" => net
            .add(layers::conv(at(0), 8, 12, 3, halve.with_padding([0, 1, 1]))?)
            .add(layers::inverse_conv(at(1), 12, 6, 3, plain)?),
        "inverse_of_stride1" => net
            .add(layers::conv(at(0), 8, 12, 3, plain)?)
            .add(layers::inverse_conv(at(1), 12, 6, 3, plain)?),
        "inverse_nested" => net
            .add(layers::conv(at(0), 8, 12, 3, halve)?)
            .add(layers::conv(at(1), 12, 12, 3, plain)?)
            .add(layers::inverse_conv(at(2), 12, 6, 3, plain)?),
        "max2" => net.add(pool(2)),
        "max3" => net.add(pool(3).with_stride(2).with_padding(1)),
        "transpose3" => net.add(layers::conv_transpose(at(0), 8, 12, 3, halve)?),
        _ => anyhow::bail!("there is no model {name}"),
    })
}

#[apply(devices)]
fn small_models_give_spconvs_own_results(device: Device) -> Result<()> {
    let (files, ops) = (Files::new()?, Ops::new());
    let results = files.results(device)?;
    let indices = |name: &str| results[&format!("{name}.i")].to_kind(Kind::Int64);
    let x = SparseTensor::from_indices(&ops, &indices("in"), &results["in.f"], 2)?;
    let names = Vec::from_iter(results.keys().filter_map(|name| name.strip_suffix(".rows")));
    assert_eq!(names.len(), 12);
    for name in names {
        println!("{name}");
        let mut store = VarStore::new(device);
        let net = model(&store.root(), name)?;
        layers::load_spconv(&mut store, &files.weights)?;
        let y = x.with_shape([11, 18, 21])?.apply_t(&net, false)?;
        assert_eq!(y.features().size()[0], results[&format!("{name}.rows")].int64_value(&[]));
        let places = Vec::from_iter(indices(name).unbind(1).into_iter().map(Some));
        let found = y.dense()?.movedim(1, 4).index(&places);
        assert_close(&found, &results[&format!("{name}.f")], 2e-6);
    }
    Ok(())
}

/// With 3 channels and a kernel of 3, a dense weight has the shape of spconv's too.
#[apply(devices)]
fn only_sparse_weights_are_rearranged_and_flat_ones_fit_a_flat_kernel(
    device: Device,
) -> Result<()> {
    let files = Files::new()?;
    for kernel in [[3, 3, 1], [1, 3, 3]] {
        let mut store = VarStore::new(Device::Cpu);
        let dense = nn::conv3d(store.root() / "dense3d", 3, 12, 3, Default::default());
        let flat =
            layers::submanifold_conv(store.root() / "subm2d", 8, 12, kernel, Default::default())?;
        store.double();
        store.set_device(device);
        layers::load_spconv(&mut store, &files.weights)?;
        assert_equal(&dense.ws, &wide(&files.weight("dense3d.weight")?).to(device));
        let expected = wide(&files.weight("subm2d.weight")?).permute([0, 3, 1, 2]);
        assert_equal(&flat.ws.squeeze(), &expected.to(device));
    }
    let mut store = VarStore::new(device);
    layers::submanifold_conv(store.root() / "subm133" / 0, 8, 12, [3, 3, 1], Default::default())?;
    assert_fails(
        layers::load_spconv(&mut store, &files.weights),
        "`subm133.0.weight` of [12, 1, 3, 3, 8]",
    );
    Ok(())
}

#[test]
fn a_tensor_that_is_left_over_within_the_model_is_an_error() -> Result<()> {
    let (files, random) = (Files::new()?, &mut Random::new(1, Device::Cpu));
    let make = |blocks: &[&str], bias| -> Result<_> {
        let store = VarStore::new(Device::Cpu);
        for block in blocks {
            let config =
                if bias { BlockConfig::default().with_bias() } else { BlockConfig::default() };
            layers::residual_block(store.root() / "net" / block, 4, 4, config)?;
        }
        Ok(store)
    };
    let mut saved =
        Vec::from_iter(make(&["a", "b", "c"], true)?.variables().into_iter().map(|(name, own)| {
            let values = random.unit(&own.size());
            (name, if own.dim() == 5 { values.movedim(1, 4).contiguous() } else { values })
        }));
    for name in ["net.a.bn1.num_batches_tracked", "head.weight", "global_step"] {
        saved.push((name.to_owned(), Tensor::from(7f32)));
    }
    Tensor::write_safetensors(&saved, &files.weights)?;
    let load = |store: &mut VarStore| layers::load_spconv(store, &files.weights);

    let mut unbiased = make(&["a", "b", "c"], false)?;
    assert_fails(load(&mut unbiased), "`net.a.conv1.bias` and 5 more");
    assert_equal(&unbiased.variables()["net.a.bn1.weight"], &Tensor::from_slice(&[1f32; 4]));
    assert_fails(load(&mut make(&["a", "b"], true)?), "`net.c.bn1.bias`");
    for blocks in [&["a", "b", "c"][..], &["b"]] {
        let mut store = make(blocks, true)?;
        load(&mut store)?;
        assert_equal(&store.variables()["net.b.conv2.bias"], &files.weight("net.b.conv2.bias")?);
    }
    Ok(())
}

/// `load_spconv` is held to spconv's own results above.
#[test]
fn a_checkpoint_gives_the_same_weights_without_libtorch() -> Result<()> {
    let files = Files::new()?;
    let checkpoint = cuscratch_network::Checkpoint::read(&files.weights)?;
    for (name, kernel) in [
        ("subm1.0", [1; 3]),
        ("subm133.0", [1, 3, 3]),
        ("subm3_dilated.0", [3; 3]),
        ("subm2d", [3, 1, 3]),
    ] {
        let mut store = VarStore::new(Device::Cpu);
        let path = name.split('.').fold(store.root(), |path, part| path / part);
        let conv = layers::submanifold_conv(path, 8, 12, kernel, ConvConfig::default())?;
        layers::load_spconv(&mut store, &files.weights)?;
        for (direction, expected) in
            [(Direction::Forward, &conv.ws), (Direction::Transposed, &conv.ws.transpose(0, 1))]
        {
            let weight =
                checkpoint.sparse_weight(&format!("{name}.weight"), &expected.size(), direction)?;
            assert_equal(&Tensor::from_slice(&weight), &expected.flatten(0, -1));
        }
        assert_equal(
            &Tensor::from_slice(&checkpoint.tensor(&format!("{name}.bias"), &[12])?),
            &conv.bs.unwrap(),
        );
    }
    assert_fails(checkpoint.tensor("subm1.0.gain", &[12]), "it has no `subm1.0.gain`");
    assert_fails(
        checkpoint.sparse_weight("subm133.0.weight", &[12, 8, 3, 3, 1], Direction::Forward),
        "does not fit",
    );
    fs::write(&files.weights, b"not a checkpoint")?;
    assert_fails(
        cuscratch_network::Checkpoint::read(&files.weights),
        "not a whole safetensors file",
    );
    Ok(())
}
