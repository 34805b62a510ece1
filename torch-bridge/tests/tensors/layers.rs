//! Layers, against the same networks in dense operations.

use std::collections::HashMap;

use cuscratch_topology::{IndexBox, Reduction};
use cuscratch_torch::autocast;
use cuscratch_torch::layers::{self, ConvConfig, Skip, SparseTensor, UNetConfig};
use tch::nn::{self, OptimizerConfig};

use crate::support::*;

const SIDE: i64 = 12;

/// In f64, within a cube of `SIDE`.
pub(crate) fn input(random: &mut Random, channels: i64) -> Result<SparseTensor> {
    let (ops, grid) = (Ops::new(), random.grid(150)?);
    let grid =
        ops.from_ijk((&(ops.coordinates(&grid)? + 6i64), grid.offsets()), Transform::IDENTITY)?;
    let features =
        wide(&random.unit(&[grid.voxel_count() as i64, channels])).set_requires_grad(true);
    Ok(SparseTensor::new(&ops, &grid, &features)?.with_shape([SIDE; 3])?)
}

fn mask_of(x: &SparseTensor) -> Result<Tensor> {
    Ok(x.map(|features| features.narrow(1, 0, 1).ones_like())?.dense()?)
}

/// Every variable gets values of its own, in f64.
pub(crate) fn randomize(store: &mut nn::VarStore, random: &mut Random) {
    store.double();
    for (name, mut variable) in std::collections::BTreeMap::from_iter(store.variables()) {
        let shift = if name.ends_with("running_var") { -0.5 } else { 0.4f64 };
        tch::no_grad(|| variable.copy_(&(random.unit(&variable.size()) - shift)));
    }
}

/// The U-Net from a store's variables.
struct Dense {
    variables: HashMap<String, Tensor>,
    train: bool,
    skip: Skip,
}

impl Dense {
    fn weight(&self, name: &str) -> Tensor {
        let weight = &self.variables[&format!("{name}.weight")];
        if weight.dim() == 2 { weight.unflatten(1, [-1, 1, 1, 1]) } else { weight.shallow_clone() }
    }

    fn norm(&self, name: &str, x: &Tensor, mask: &Tensor) -> Tensor {
        let of = |part: &str| self.variables[&format!("{name}.{part}")].view([-1, 1, 1, 1]);
        let mean_of =
            |x: Tensor| (x * mask).sum_dim_intlist(&[0, 2, 3, 4][..], true, None) / mask.sum(None);
        let mean = if self.train { mean_of(x.shallow_clone()) } else { of("running_mean") };
        let variance = if self.train { mean_of((x - &mean).square()) } else { of("running_var") };
        ((x - mean) / (variance + 1e-5f64).sqrt() * of("weight") + of("bias")) * mask
    }

    fn unit(&self, [conv, norm]: [String; 2], x: &Tensor, mask: &Tensor) -> Tensor {
        let weight = self.weight(&conv);
        self.norm(&norm, &x.conv3d(&weight, None::<Tensor>, 1, weight.size()[2] / 2, 1, 1), mask)
    }

    fn blocks(&self, name: &str, x: Tensor, mask: &Tensor) -> Tensor {
        (0..2).fold(x, |x, block| {
            let names = |parts: [&str; 2]| parts.map(|part| format!("{name}.{block}.{part}"));
            let inner = self.unit(names(["conv1", "bn1"]), &x, mask).relu();
            let result = self.unit(names(["conv2", "bn2"]), &inner, mask);
            let is_wider = x.size() != result.size();
            (result
                + if is_wider {
                    self.unit(names(["downsample.0", "downsample.1"]), &x, mask)
                } else {
                    x
                })
            .relu()
        })
    }

    fn level(&self, name: &str, x: Tensor, mask: &Tensor) -> Tensor {
        let x = self.blocks(&format!("{name}.encoder"), x, mask);
        if !self.variables.contains_key(&format!("{name}.down.conv.weight")) {
            return x;
        }
        let [down, up] = ["down", "up"].map(|way| self.weight(&format!("{name}.{way}.conv")));
        let coarse = mask.max_pool3d(2, 2, 0, 1, false);
        let deep = self.norm(
            &format!("{name}.down.norm"),
            &x.conv3d(&down, None::<Tensor>, 2, 0, 1, 1),
            &coarse,
        );
        let deep = self.level(&format!("{name}.inner"), deep.relu(), &coarse);
        let deep = deep.conv_transpose3d(&up.transpose(0, 1), None::<Tensor>, 2, 0, 0, 1, 1);
        let deep = self.norm(&format!("{name}.up.norm"), &deep, mask).relu();
        let joined = if self.skip == Skip::Add { x + deep } else { Tensor::cat(&[x, deep], 1) };
        self.blocks(&format!("{name}.decoder"), joined, mask)
    }
}

#[apply(devices)]
fn the_unet_equals_the_dense_one_in_values_and_gradients(device: Device) -> Result<()> {
    for (skip, train) in [(Skip::Add, true), (Skip::Concat, true), (Skip::Add, false)] {
        let (random, mut store) = (&mut Random::new(1, device), nn::VarStore::new(device));
        let net =
            layers::unet(store.root() / "net", &[4, 6, 8], UNetConfig::default().with_skip(skip))?;
        randomize(&mut store, random);
        let (x, dense) = (input(random, 4)?, Dense { variables: store.variables(), train, skip });
        let expected = dense.level("net", x.dense()?, &mask_of(&x)?);
        let variables = store.trainable_variables();
        let inputs = Vec::from_iter(variables.iter().chain([x.features()]));
        assert_same_function(&x.apply_t(&net, train)?.dense()?, &expected, &inputs, 1e-8);
        // In evaluation, this folds the norms.
        assert_close(&tch::no_grad(|| x.apply_t(&net, train))?.dense()?, &expected, 1e-8);
    }
    Ok(())
}

#[apply(devices)]
fn a_trained_checkpoint_reloads_exactly(device: Device) -> Result<()> {
    let make = || {
        let store = nn::VarStore::new(device);
        layers::unet(store.root(), &[8, 16], UNetConfig::default().with_down(3, 2))
            .map(|net| (net, store))
    };
    let ((net, store), folder) = (make()?, tempfile::tempdir()?);
    let x = input(&mut Random::new(2, device), 8)?
        .map(|features| features.detach().to_kind(Kind::Half))?;
    let (mut optimizer, mut losses) = (nn::Adam::default().build(&store, 1e-2)?, Vec::new());
    for _ in 0..10 {
        let loss = (wide(x.apply_t(&net, true)?.features()) - x.features()).square().mean(None);
        optimizer.backward_step(&loss);
        losses.push(loss.double_value(&[]));
    }
    assert!(losses[9] < losses[0] / 2.0, "{losses:?}");
    let _untracked = tch::no_grad_guard();
    for name in ["net.safetensors", "net.ot"] {
        let ((other, mut empty), path) = (make()?, folder.path().join(name));
        store.save(&path)?;
        empty.load(&path)?;
        assert_equal(x.apply_t(&other, false)?.features(), x.apply_t(&net, false)?.features());
    }
    Ok(())
}

#[apply(devices)]
fn strided_and_transposed_layers_keep_to_the_dense_shape(device: Device) -> Result<()> {
    let (random, mut store) = (&mut Random::new(3, device), nn::VarStore::new(device));
    let (root, grouped) = (store.root(), ConvConfig::default().with_groups(2).with_bias(false));
    let strided = grouped.with_stride(2).with_padding([0, 1, 1]);
    let down = layers::conv(&root / 0, 4, 6, 3, strided)?;
    let back = layers::inverse_conv(&root / 1, 6, 4, 3, grouped)?;
    let grow = layers::conv_transpose(&root / 2, 6, 2, 3, strided)?;
    randomize(&mut store, random);
    let x = input(random, 4)?;

    let coarse = x.apply(&down)?;
    let expected = x.dense()?.conv3d(&down.ws, None::<Tensor>, 2, [0, 1, 1], 1, 2);
    assert_same_function(&coarse.dense()?, &expected, &[&down.ws, x.features()], 1e-12);
    let transposed = |weight: &Tensor, more: [i64; 3]| {
        let weight = weight.unflatten(0, [2, -1]).transpose(1, 2).flatten(0, 1);
        expected.conv_transpose3d(&weight, None::<Tensor>, 2, [0, 1, 1], more, 2, 1)
    };
    assert_same_function(
        &coarse.apply(&grow)?.dense()?,
        &transposed(&grow.ws, [0; 3]),
        &[&grow.ws],
        1e-12,
    );
    let undone = transposed(&back.ws, [1; 3]) * mask_of(&x)?;
    assert_same_function(&coarse.apply(&back)?.dense()?, &undone, &[&back.ws], 1e-12);
    assert_close(
        &grow.forward_onto(&coarse, &x)?.dense()?,
        &(transposed(&grow.ws, [1; 3]) * mask_of(&x)?),
        1e-12,
    );

    // The way back survives a pruning.
    let keep = coarse.features().select(1, 0).gt(0.0);
    let zeroed = coarse.map(|features| features * keep.unsqueeze(1))?.apply(&back)?;
    assert_same_function(
        coarse.prune(&keep)?.apply(&back)?.features(),
        zeroed.features(),
        &[&down.ws],
        1e-12,
    );
    assert_fails(x.apply(&back), "no strided layer is left");
    assert_fails(coarse.apply(&down), "it has 6 channels, and the layer takes 4");
    Ok(())
}

#[apply(devices)]
fn pooling_layers_equal_torchs_over_the_active_voxels(device: Device) -> Result<()> {
    let x = input(&mut Random::new(4, device), 3)?;
    let (dense, mask, inputs) = (x.dense()?, mask_of(&x)?, [x.features()]);
    let sums = |of: &Tensor| of.avg_pool3d(3, 3, 0, false, true, 1);
    let means = x.apply(&layers::pool(Reduction::Mean, 3))?;
    let expected = sums(&dense) / sums(&mask).clamp_min(1.0);
    assert_same_function(&means.dense()?, &expected, &inputs, 1e-12);
    let spread = expected.upsample_nearest3d([SIDE; 3], None, None, None) * &mask;
    assert_same_function(&means.apply(&layers::unpool())?.dense()?, &spread, &inputs, 1e-12);
    let highest = x.apply(&layers::pool(Reduction::Max, 3).with_stride(2).with_padding(1))?;
    assert_same_function(&highest.dense()?, &dense.max_pool3d(3, 2, 1, 1, false), &inputs, 1e-12);

    let (cells, total) =
        (dense.flatten(2, 4), |of: &Tensor| of.flatten(2, 4).sum_dim_intlist(2, false, None));
    assert_same_function(&x.global_pool(Reduction::Max)?, &cells.amax(2, false), &inputs, 1e-12);
    let expected = total(&dense) / total(&mask).clamp_min(1.0);
    assert_same_function(&x.global_pool(Reduction::Mean)?, &expected, &inputs, 1e-12);
    assert_close(&x.global_pool(Reduction::Sum)?, &total(&dense), 1e-12);
    Ok(())
}

#[apply(devices)]
fn tensors_on_different_grids_join_voxel_by_voxel(device: Device) -> Result<()> {
    let random = &mut Random::new(5, device);
    let (a, b) = (input(random, 3)?, input(random, 3)?);
    let (inputs, dense) = ([a.features(), b.features()], [a.dense()?, b.dense()?]);
    assert_same_function(&a.add(&b)?.dense()?, &(&dense[0] + &dense[1]), &inputs, 1e-12);
    assert_same_function(
        &SparseTensor::cat(&[&a, &b])?.dense()?,
        &Tensor::cat(&dense, 1),
        &inputs,
        1e-12,
    );
    assert_close(&a.onto(&b)?.dense()?, &(&dense[0] * mask_of(&b)?), 0.0);
    let part = a.clip(IndexBox::new([0; 3], [5, 11, 11]))?;
    assert_close(&part.dense()?.narrow(2, 0, 6), &dense[0].narrow(2, 0, 6), 0.0);
    assert_eq!(part.add(&a)?.grid().bytes().device_ptr(), a.grid().bytes().device_ptr());

    let store = nn::VarStore::new(device);
    let norm = layers::batch_norm(store.root(), 3, Default::default())?;
    assert_fails(norm.forward_with_residual(&a, &b, true), "another grid");
    assert_fails(a.add(&input(random, 1)?), "it has 1 channels, not 3");
    assert_fails(a.map(|features| features.narrow(0, 0, 2)), "`features`");
    Ok(())
}

#[test]
fn bad_sizes_are_errors() {
    let (store, plain) = (nn::VarStore::new(Device::Cpu), ConvConfig::default());
    let conv = |inputs, kernel: i64, config| layers::conv(store.root(), inputs, 4, kernel, config);
    assert_fails(conv(-1, 3, plain), "`inputs`");
    assert_fails(conv(4, 0, plain), "`kernel`");
    assert_fails(conv(4, 1 << 30, plain), "too large");
    assert_fails(conv(4, 3, plain.with_groups(0)), "`groups`");
    assert_fails(conv(4, 3, plain.with_padding(-1)), "`padding`");
    assert_fails(
        layers::submanifold_conv(store.root(), 4, 4, 3, plain.with_stride(2)),
        "use `conv`",
    );
    assert_fails(layers::batch_norm(store.root(), 0, Default::default()), "`channels`");
    assert_fails(layers::unet(store.root(), &[], Default::default()), "`widths`");
    assert!(store.is_empty());
}

#[apply(devices)]
fn a_batch_with_no_voxels_trains(device: Device) -> Result<()> {
    let store = nn::VarStore::new(device);
    let net = layers::unet(store.root(), &[4, 8], Default::default())?;
    let none = |width, kind| Tensor::zeros([0, width], (kind, device));
    let x = SparseTensor::from_indices(&Ops::new(), &none(4, Kind::Int), &none(4, Kind::Float), 2)?;
    let pooled = x.apply_t(&net, true)?.global_pool(Reduction::Max)?;
    assert_equal(&pooled, &Tensor::zeros([2, 4], (Kind::Float, device)));
    pooled.sum(None).f_backward()?;
    assert!(
        store
            .trainable_variables()
            .iter()
            .all(|it| it.grad().abs().sum(None).double_value(&[]) == 0.0)
    );
    Ok(())
}

#[apply(devices)]
fn points_find_their_voxels_parents_in_the_grids_of_layers(device: Device) -> Result<()> {
    let (ops, store) = (Ops::new(), nn::VarStore::new(device));
    let points = Random::new(8, device).unit(&[500, 3]) * 9.0f64 - 4.0f64;
    let voxels = Transform::new([0.1, 0.3, 0.07], 0.013)?;
    let x = SparseTensor::from_points(&ops, &points, &points, voxels, Reduction::Mean)?;
    for factor in [2, 3, 4] {
        let blocks = ConvConfig::default().with_stride(factor).with_padding(0);
        let conv = layers::conv(store.root(), 3, 3, factor, blocks)?;
        let (mut pooled, mut expected) = (x.shallow_clone(), x.grid().clone());
        for _ in 0..3 {
            let (convolved, fine) = (pooled.apply(&conv)?, expected);
            pooled = pooled.apply(&layers::pool(Reduction::Mean, factor))?;
            expected = ops.coarsen(&fine, factor)?;
            for grid in [pooled.grid(), convolved.grid()] {
                assert_eq!(grid.to_bytes()?, expected.to_bytes()?);
            }
            let voxel_in = |grid: &Grid| -> Result<_> {
                Ok(ops.coordinates(grid)?.index_select(0, &ops.lookup_points(grid, &points)?))
            };
            assert_equal(&voxel_in(pooled.grid())?, &voxel_in(&fine)?.floor_divide_scalar(factor));
        }
        let grown = pooled.apply(&layers::conv_transpose(store.root(), 3, 3, factor, blocks)?)?;
        assert_eq!(grown.grid().to_bytes()?, ops.refine(&expected, factor)?.to_bytes()?);
    }
    Ok(())
}

#[apply(devices)]
fn even_and_odd_kernels_go_over_each_others_grids(device: Device) -> Result<()> {
    let (random, mut store) = (&mut Random::new(9, device), nn::VarStore::new(device));
    let (root, plain) = (store.root(), ConvConfig::default().with_bias(false));
    let same = layers::submanifold_conv(&root, 2, 2, 2, plain)?;
    let down = layers::conv(&root, 2, 2, 2, plain.with_stride(2))?;
    let back = layers::inverse_conv(&root, 2, 2, 3, plain)?;
    randomize(&mut store, random);
    let (x, none) = (input(random, 2)?, None::<&Tensor>);
    let expected =
        x.dense()?.constant_pad_nd([0, 1, 0, 1, 0, 1]).conv3d(&same.ws, none, 1, 0, 1, 1);
    assert_close(&x.apply(&same)?.dense()?, &(expected * mask_of(&x)?), 1e-12);
    let coarse = x.apply(&down)?;
    let expected = coarse.dense()?.conv_transpose3d(&back.ws.transpose(0, 1), none, 2, 1, 1, 1, 1);
    assert_close(&coarse.apply(&back)?.dense()?, &(expected * mask_of(&x)?), 1e-12);
    Ok(())
}

#[apply(devices)]
fn a_layer_of_stride_1_is_undone_by_its_own_kind(device: Device) -> Result<()> {
    let (mut store, plain) = (nn::VarStore::new(device), ConvConfig::default());
    let back = |kernel, config| layers::inverse_conv(store.root(), 2, 2, kernel, config);
    let (same, other, strided) = (back(3, plain)?, back(2, plain)?, back(3, plain.with_stride(2))?);
    let spread = layers::conv(store.root(), 2, 2, 3, plain)?;
    store.double();
    let x = input(&mut Random::new(10, device), 2)?.clip(IndexBox::new([2; 3], [7; 3]))?;
    let coarse = x.apply(&layers::pool(Reduction::Mean, 2))?;
    let wider = coarse.apply(&spread)?;
    let blurred = coarse.apply(&layers::pool(Reduction::Mean, 3).with_stride(1).with_padding(1))?;
    for (found, expected) in [
        (wider.apply(&same)?, &coarse),
        (wider.apply(&same)?.apply(&same)?, &x),
        (wider.apply(&other)?, &x),
        (wider.apply(&strided)?, &x),
        (wider.apply(&layers::unpool())?, &x),
        (blurred.apply(&layers::unpool())?, &coarse),
    ] {
        assert_equal(&found.indices()?, &expected.indices()?);
    }
    Ok(())
}

#[apply(devices)]
fn a_dense_layer_that_does_not_fit_is_an_error(device: Device) -> Result<()> {
    let store = nn::VarStore::new(device);
    let net = layers::seq().add_dense(nn::linear(store.root(), 3, 5, Default::default()));
    let outcome = input(&mut Random::new(10, device), 2)?.apply_t(&net, false);
    assert!(matches!(outcome, Err(cuscratch_alloc::Error::Torch { .. })));
    Ok(())
}

#[apply(devices)]
fn sums_over_many_rows_do_not_stall_in_half_types(
    device: Device,
    #[values(Kind::BFloat16, Kind::Half)] kind: Kind,
) -> Result<()> {
    let (ops, ones) = (Ops::new(), Tensor::ones([4096, 2], (kind, device)));
    let all = |value: f64| Tensor::full([1, 2], value, (kind, device));
    let (points, own) =
        (Tensor::zeros([4096, 3], (Kind::Float, device)), all(1.0).set_requires_grad(true));
    let voxel =
        SparseTensor::from_points(&ops, &points, &ones, Transform::IDENTITY, Reduction::Sum)?;
    let block = ops.refine(voxel.grid(), 16)?;
    let block = SparseTensor::new(&ops, &block, &ones)?;
    let parent = block.apply(&layers::pool(Reduction::Sum, 16))?;
    for sums in [voxel.features(), parent.features(), &block.global_pool(Reduction::Sum)?] {
        assert_equal(sums, &all(4096.0));
    }
    assert_equal(&block.global_pool(Reduction::Mean)?, &all(1.0));
    for copies in [
        voxel.with_features(&own)?.at_inputs()?,
        block.broadcast(&own)?.features().shallow_clone(),
        parent.with_features(&own)?.apply(&layers::unpool())?.features().shallow_clone(),
        ops.sample(voxel.grid(), &points, &own)?,
    ] {
        assert_equal(&copies, &ones);
        let gradient = Tensor::run_backward(&[copies.sum(Kind::Float)], &[&own], false, false);
        assert_equal(&gradient[0], &all(4096.0));
    }
    Ok(())
}

#[apply(devices)]
fn layers_return_autocasts_type_and_repeat_their_bits(
    device: Device,
    #[values((Kind::Half, 2e-2), (Kind::BFloat16, 1e-1))] precision: (Kind, f64),
) -> Result<()> {
    let ((kind, tolerance), store) = (precision, nn::VarStore::new(device));
    let net = layers::unet(store.root(), &[16, 32], Default::default())?;
    let x = input(&mut Random::new(6, store.device()), 16)?
        .map(|features| features.to_kind(Kind::Float))?;
    let variables = store.trainable_variables();
    let [first, second] =
        [(); 2].map(|()| autocast(kind, || x.apply_t(&net, true)).unwrap().unwrap());
    assert_eq!(first.features().kind(), kind);
    assert_close(first.features(), x.apply_t(&net, true)?.features(), tolerance);
    let [first, second] =
        [first, second].map(|y| gradients(y.features(), &Vec::from_iter(&variables)));
    first.iter().zip(&second).for_each(|(first, second)| assert_equal(first, second));
    Ok(())
}

#[apply(devices)]
fn branches_with_even_and_odd_kernels_line_up_as_dense_ones_do(device: Device) -> Result<()> {
    let (store, x) = (nn::VarStore::new(device), input(&mut Random::new(9, device), 2)?);
    let (root, halve) = (store.root(), ConvConfig::default().with_stride(2));
    let down = |name: &str, kernel: i64| layers::conv(&root / name, 2, 2, kernel, halve);
    let (odd, pooled) = (x.apply(&down("odd", 3)?)?, x.apply(&layers::pool(Reduction::Max, 2))?);
    let (even, shortcut) = (x.apply(&down("even", 2)?)?, x.apply(&down("shortcut", 1)?)?);
    for (a, b) in [(&odd, &pooled), (&pooled, &odd), (&even, &shortcut)] {
        assert_close(&a.add(b)?.dense()?, &(a.dense()? + b.dense()?), 1e-12);
        assert_close(&a.onto(b)?.dense()?, &(a.dense()? * mask_of(b)?), 1e-12);
    }

    // Down twice by odd kernels, and up twice by even ones, leaves the origin 1.5 voxels off.
    let up = |name: &str| layers::conv_transpose(&root / name, 2, 2, 2, halve);
    let (y, last) = (odd.apply(&down("deeper", 3)?)?.apply(&up("first")?)?, up("last")?);
    let everywhere = y.apply(&last)?.dense()?;
    assert_close(&last.forward_onto(&y, &x)?.dense()?, &(everywhere * mask_of(&x)?), 1e-12);
    assert_fails(odd.add(&x), "undo the strides");

    let blur = layers::pool(Reduction::Max, 3).with_stride(1).with_padding(1);
    let back = layers::inverse_conv(&root / "back", 2, 2, 3, Default::default())?;
    assert!(odd.apply(&blur)?.apply(&back)?.grid().is(x.grid()));
    Ok(())
}
