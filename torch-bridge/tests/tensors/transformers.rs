//! Attention, and the layers of transformers and generative decoders.

use cuscratch_network::Grouping;
use cuscratch_topology::{Curve, Reduction};
use cuscratch_torch::layers::{
    self, AttentionConfig, PointTransformerConfig, SparseTensor, Stage, TransformerConfig,
};
use cuscratch_torch::{Runner, autocast};
use tch::nn;

use crate::support::*;

/// `(V, H, D)` in f64, where `is_met` is `(V, V)`.
fn dense_attention(qkv: &Tensor, is_met: &Tensor) -> Tensor {
    let [q, k, v] = [0, 1, 2].map(|part| wide(qkv).select(1, part).transpose(0, 1));
    let scores = q.matmul(&k.transpose(1, 2)) / (qkv.size()[3] as f64).sqrt();
    scores
        .masked_fill(&is_met.logical_not(), f64::NEG_INFINITY)
        .softmax(-1, None)
        .matmul(&v)
        .transpose(0, 1)
}

fn on_any_voxels(random: &mut Random, channels: i64) -> Result<SparseTensor> {
    let grid = random.grid(150)?;
    Ok(SparseTensor::new(&Ops::new(), &grid, &random.variable(&[grid.rows() as i64, channels]))?)
}

#[apply(devices)]
fn attention_in_shifted_windows_is_dense_attention_under_a_mask(device: Device) -> Result<()> {
    let (ops, mut random) = (Ops::new(), Random::new(1, device));
    let x = on_any_voxels(&mut random, 3 * 2 * 16)?;
    let windows = Tensor::cat(
        &[x.members()?.unsqueeze(1), (x.indices()?.narrow(1, 1, 3) + 2i64).floor_divide_scalar(5)],
        1,
    );
    let is_met = windows.unsqueeze(0).eq_tensor(&windows.unsqueeze(1)).all_dim(2, false);
    let (groups, qkv) =
        (x.groups(Grouping::windows(5, 2))?, x.features().view([-1, 3, 2, 16]) * 4.0f64);
    let expected = dense_attention(&qkv, &is_met);
    let [q, k, v] = [0, 1, 2].map(|part| qkv.select(1, part));
    assert_same_function(&ops.attention(&groups, &qkv)?, &expected, &[x.features()], 1e-5);
    assert_same_function(&ops.attention(&groups, [&q, &k, &v])?, &expected, &[x.features()], 1e-5);
    let narrow = autocast(Kind::BFloat16, || ops.attention(&groups, &qkv))??;
    assert_eq!(narrow.kind(), Kind::BFloat16);
    assert_same_function(&narrow, &expected, &[x.features()], 3e-2);

    assert_fails(ops.attention(&groups, x.features()), "3, heads, width]");
    assert_fails(ops.attention(&groups, [&q, &k.narrow(2, 0, 8), &v]), "`k`");
    assert_fails(ops.attention(&groups, [&q, &k, &wide(&v)]), "`v`");
    let mut changed = ops.attention(&groups, &qkv)?;
    changed *= 2;
    assert_fails(changed.sum(None).f_backward(), "modified by an inplace operation");
    Ok(())
}

#[apply(devices)]
fn with_rotary_positions_only_distances_count(device: Device) -> Result<()> {
    let (store, mut random) = (nn::VarStore::new(device), Random::new(2, device));
    let config = AttentionConfig::default().with_rotary(100.0);
    let layer = layers::attention(store.root(), 36, 2, Grouping::members(), config)?;
    let (ijk, features) =
        (Tensor::arange(60, (Kind::Int, device)).view([20, 3]), random.variable(&[20, 36]));
    let on = |ijk: Tensor| -> Result<_> {
        Ok(SparseTensor::from_voxels(
            &Ops::new(),
            &ijk,
            &(&features * 9.0f64),
            Transform::IDENTITY,
        )?
        .apply(&layer)?
        .at_inputs()?)
    };
    let expected = on(ijk.copy())?;
    assert_same_function(&on(&ijk - 1_000_003i64)?, &expected, &[&features], 1e-5);
    assert!((on(&ijk * 2i64)? - expected).abs().max().double_value(&[]) > 0.05);

    // A turn's gradient turns back, so the gradient of half its square is the input.
    let x = on_any_voxels(&mut random, 3 * 2 * 8)?;
    let qkv = x.features().view([-1, 3, 2, 8]);
    let [q, k, v] = [0, 1, 2].map(|part| qkv.select(1, part));
    (Ops::new().rotary(x.grid(), [&q, &k, &v], 1e4)?.square().sum(None) / 2.0f64).backward();
    assert_close(&x.features().grad(), x.features(), 1e-6);
    Ok(())
}

#[apply(devices)]
fn a_group_norm_is_torchs_on_each_member(device: Device) -> Result<()> {
    let (store, mut random) = (nn::VarStore::new(device), Random::new(3, device));
    let (x, mut norm) = (
        on_any_voxels(&mut random, 12)?,
        layers::group_norm(store.root(), 3, 12, Default::default())?,
    );
    let (weight, bias) = (random.variable(&[12]), random.variable(&[12]));
    (norm.ws, norm.bs) = (Some(weight.shallow_clone()), Some(bias.shallow_clone()));
    let members = x.grid().offsets().ranges().filter(|rows| !rows.is_empty()).map(|rows| {
        let dense =
            wide(x.features()).narrow(0, rows.start as i64, rows.len() as i64).tr().unsqueeze(0);
        dense.group_norm(3, Some(wide(&weight)), Some(wide(&bias)), 1e-5, false).squeeze_dim(0).tr()
    });
    let expected = Tensor::cat(&Vec::from_iter(members), 0).relu();
    assert_same_function(
        x.apply(&norm.with_relu())?.features(),
        &expected,
        &[x.features(), &weight, &bias],
        1e-5,
    );
    assert_fails(
        layers::group_norm(store.root(), 5, 12, Default::default()),
        "cannot be split into 5",
    );
    Ok(())
}

#[apply(devices)]
fn subdividing_gives_each_child_its_parents_row_and_keeps_the_way_back(
    device: Device,
) -> Result<()> {
    let mut random = Random::new(4, device);
    let ijk = (random.unit(&[200, 3]) * 24.0f64).floor();
    let x = SparseTensor::from_points(
        &Ops::new(),
        &ijk,
        &random.variable(&[200, 2]),
        Transform::IDENTITY,
        Reduction::Sum,
    )?;
    let x = x.with_shape([24; 3])?;
    for factor in [[2; 3], [3, 1, 4], [1; 3]] {
        let fine = x.apply(&layers::subdivide(factor))?;
        assert_eq!(fine.shape(), Some(factor.map(|factor| 24 * factor)));
        assert_eq!(fine.grid().to_bytes()?, Ops::new().refine(x.grid(), factor)?.to_bytes()?);
        let repeat = |dense: Tensor, axis: usize| {
            dense.repeat_interleave_self_int(factor[axis], axis as i64 + 2, None)
        };
        assert_same_function(
            &fine.dense()?,
            &(0..3).fold(x.dense()?, repeat),
            &[x.features()],
            1e-6,
        );
        assert_close(
            &fine.apply(&layers::pool(Reduction::Mean, factor))?.onto(&x)?.at_inputs()?,
            &x.at_inputs()?,
            1e-6,
        );
    }
    let halve = layers::pool(Reduction::Max, 2);
    let back =
        x.apply(&halve)?.apply(&halve)?.apply(&layers::subdivide(2))?.apply(&layers::unpool())?;
    assert!(back.grid().is(x.grid()));
    assert_fails(x.apply(&layers::subdivide(0)), "`factor`");
    Ok(())
}

fn small_config() -> PointTransformerConfig {
    let stage = |channels, blocks, patch| {
        Stage::new(channels, channels / 8).with_blocks(blocks).with_patch(patch)
    };
    PointTransformerConfig::default()
        .with_encoder([stage(8, 2, 32), stage(16, 1, 16), stage(24, 4, 8)])
        .with_decoder([stage(16, 4, 32), stage(8, 1, 16)])
}

/// The numbers are what the original's `model.py` gives in f64 for these weights and voxels, with its curves unshuffled.
#[apply(devices)]
fn point_transformer_v3_loads_the_originals_weights_and_gives_its_numbers(
    device: Device,
) -> Result<()> {
    let mut store = nn::VarStore::new(device);
    let model = layers::point_transformer(store.root(), 3, small_config().with_corner(0))?;
    store.double();
    let saved = store.variables().into_iter().map(|(name, variable)| {
        let (ours, phase) = (variable.size(), name.bytes().map(f64::from).sum::<f64>());
        let shape = if let [outputs, inputs, x, y, z] = ours[..] {
            vec![outputs, x, y, z, inputs]
        } else {
            ours
        };
        let waves = (Tensor::arange(variable.numel() as i64, tch::kind::DOUBLE_CPU).square()
            * 0.37f64
            + phase)
            .sin();
        let values = match shape.len() {
            1 => waves * 0.3f64 + f64::from(name.ends_with("weight") || name.ends_with("var")),
            _ => waves * 2.0f64 / (variable.numel() as f64 / shape[0] as f64).sqrt(),
        };
        (name, values.view(&shape[..]))
    });
    let file = tempfile::NamedTempFile::new()?;
    Tensor::write_safetensors(&Vec::from_iter(saved), file.path())?;
    layers::load_spconv(&mut store, file.path())?;

    let members =
        [(300, 37), (110, 11), (6, 5)].into_iter().zip(0..).flat_map(|((len, side), member)| {
            (0..len).map(move |i: i32| {
                [member, (7 * i + 3) % side, (i * i + i / side) % (side - 2), i / 5 % 9]
            })
        });
    let indices =
        Tensor::from_slice2(&Vec::from_iter(std::collections::BTreeSet::from_iter(members)))
            .to(device);
    let features =
        (wide(&indices.narrow(1, 1, 3)) * Tensor::from_slice(&[0.9, 0.5, 1.3]).to(device)).cos();
    let x =
        SparseTensor::from_indices(&Ops::new(), &indices, &features, 3)?.with_shape([37, 35, 9])?;
    let found = x.apply_t(&model, false)?.at_inputs()?;
    let expected = [
        20.400805039,
        15.108213078,
        -0.56206214,
        18.884190214,
        26.361225074,
        21.241659837,
        10.536078093,
    ];
    for (row, expected) in [0, 77, 200, 299, 310, 400, 407].into_iter().zip(expected) {
        assert!((found.double_value(&[row, row % 16]) - expected).abs() < 1e-7, "row {row}");
    }
    assert!((found.square().sum(None).double_value(&[]) - 4405977.056398).abs() < 1e-3);
    Ok(())
}

#[test]
fn the_default_model_has_the_originals_size_and_bad_settings_are_named() -> Result<()> {
    let store = nn::VarStore::new(Device::Cpu);
    let _model = layers::point_transformer(store.root(), 6, Default::default())?;
    assert_eq!(store.trainable_variables().iter().map(Tensor::numel).sum::<usize>(), 46_166_272);
    assert_eq!(store.len(), 473);
    let make = |config| layers::point_transformer(store.root() / "bad", 6, config);
    assert_fails(make(small_config().with_encoder([])), "`encoder`");
    assert_fails(make(small_config().with_decoder([Stage::new(8, 1)])), "takes 2 or none");
    assert_fails(
        make(small_config().with_decoder([Stage::new(8, 3); 2])),
        "cannot be split into 3",
    );
    assert_fails(make(small_config().with_curves([])), "`curves`");
    assert_fails(
        make(small_config().with_block(TransformerConfig::default().with_drop_path(1.0))),
        "`drop_path`",
    );
    Ok(())
}

#[apply(devices)]
fn a_transformer_trains_in_mixed_precision_and_a_member_gives_what_it_would_alone(
    device: Device,
) -> Result<()> {
    let (store, mut random) = (nn::VarStore::new(device), Random::new(5, device));
    let model = layers::point_transformer(store.root(), 3, small_config())?;
    let x = on_any_voxels(&mut random, 3)?;
    let narrow = x.map(|features| features.to_kind(Kind::BFloat16))?;
    for result in
        [autocast(Kind::BFloat16, || x.apply_t(&model, true))??, narrow.apply_t(&model, true)?]
    {
        for gradient in gradients(result.features(), &Vec::from_iter(&store.trainable_variables()))
        {
            assert_eq!(
                (gradient.kind(), gradient.isfinite().all().int64_value(&[])),
                (Kind::Float, 1)
            );
        }
    }
    let last = Ops::new().select(x.grid(), &[2])?;
    let own_rows = |of: &SparseTensor| of.features().slice(0, -(last.rows() as i64), None, 1);
    let alone = SparseTensor::new(&Ops::new(), &last, &own_rows(&x))?.apply_t(&model, false)?;
    assert_close(alone.features(), &own_rows(&x.apply_t(&model, false)?), 1e-4);
    assert!(
        SparseTensor::new(&Ops::new(), &random.grid(0)?, &random.unit(&[0, 3]))?
            .apply_t(&model, true)
            .is_ok()
    );
    Ok(())
}

#[apply(devices)]
fn a_runner_serves_a_transformer_and_a_decoder(device: Device) -> Result<()> {
    let (store, mut random) = (nn::VarStore::new(device), Random::new(6, device));
    let rotary = TransformerConfig::default()
        .with_conv(false)
        .with_attention(AttentionConfig::default().with_rotary(1e4));
    let net = layers::seq()
        .add(layers::point_transformer(store.root() / "encoder", 3, small_config().with_corner(0))?)
        .add(layers::transformer_block(
            store.root() / "windows",
            16,
            1,
            Grouping::windows(4, 2),
            rotary,
        )?)
        .add(layers::subdivide(2))
        .add(layers::attention(
            store.root() / "patches",
            16,
            2,
            Grouping::patches(9, Curve::Morton),
            Default::default(),
        )?)
        .add(layers::group_norm(store.root() / "norm", 4, 16, Default::default())?);
    let model = |[points]: [&Tensor; 1]| {
        let x = SparseTensor::from_points(
            &Ops::new(),
            points,
            points,
            Transform::new(0.1, 0.0)?,
            Reduction::Mean,
        )?;
        Ok([x.apply_t(&net, false)?.features().shallow_clone()])
    };
    let mut runner = Runner::new(model).rehearsing();
    for rows in [200, 150, 1, 190] {
        let points = random.unit(&[rows, 3]);
        assert_close(&runner.run([&points])?[0], &tch::no_grad(|| model([&points]))?[0], 1e-3);
    }
    assert_eq!(runner.captures(), 1);
    Ok(())
}
