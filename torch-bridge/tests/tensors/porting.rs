//! Tensors and checkpoints as spconv has them.

use cuscratch_topology::Reduction;
use cuscratch_torch::layers::{self, ConvConfig, SparseTensor};
use tch::nn;

use crate::layers::input;
use crate::support::*;

#[apply(devices)]
fn features_follow_their_voxels_in_any_order(device: Device) -> Result<()> {
    let (ops, random) = (Ops::new(), &mut Random::new(1, device));
    let x = input(random, 2)?;
    let order = random.unit(&[x.grid().voxel_count() as i64]).argsort(0, false);
    let (indices, features) =
        (x.indices()?.index_select(0, &order), x.features().index_select(0, &order));
    for kind in [Kind::Int, Kind::Int64] {
        let made = SparseTensor::from_indices(&ops, &indices.to_kind(kind), &features, 3)?;
        assert_same_function(made.features(), x.features(), &[x.features()], 0.0);
        assert_equal(&made.with_shape([12; 3])?.at_inputs()?, &features);
    }
    assert_fails(SparseTensor::from_indices(&ops, &indices, &features, 2), "outside a batch of 2");
    assert_fails(
        SparseTensor::from_indices(&ops, &-&indices, &features, 3),
        "outside a batch of 3",
    );
    assert_fails(x.with_shape([11, 12, 12]), "`clip` leaves them out");
    assert_fails(x.at_inputs(), "not made from points or voxels");

    let (ijk, values) =
        (Tensor::from_slice2(&[[9, 0, 0], [1, 0, 0], [9, 0, 0]]).to(device), random.unit(&[3]));
    let of_voxels = |len| {
        SparseTensor::from_voxels(
            &ops,
            &ijk.narrow(0, 0, len),
            &values.narrow(0, 0, len),
            Transform::IDENTITY,
        )
    };
    assert_equal(of_voxels(2)?.features(), &values.narrow(0, 0, 2).flip(0).unsqueeze(1));
    assert_fails(of_voxels(3), "3 rows name only 2 voxels");
    let summed =
        SparseTensor::from_points(&ops, &wide(&ijk), &values, Transform::IDENTITY, Reduction::Sum)?;
    let expected = &values + values.flip(0) * ijk.select(1, 0).eq(9);
    assert_close(&summed.at_inputs()?, &expected.unsqueeze(1), 1e-6);
    Ok(())
}

/// The dense layers get their weights as spconv's own tests give them. With 3 channels and a kernel
/// of 3, a weight that was not rearranged would fit too.
#[apply(devices)]
fn a_checkpoint_of_spconv_gives_its_results(device: Device) -> Result<()> {
    let (random, mut store) = (&mut Random::new(2, device), nn::VarStore::new(device));
    let (root, plain) = (store.root(), ConvConfig::default().with_bias(false));
    let net = layers::seq()
        .add(layers::conv(&root / 0, 3, 3, 3, plain.with_stride(2))?)
        .add(layers::conv(&root / 1, 3, 5, 1, plain)?)
        .add(layers::conv(&root / 2, 5, 5, 1, plain.with_stride(2))?)
        .add(layers::conv_transpose(&root / 3, 5, 5, 2, plain.with_stride(2))?)
        .add_dense(nn::linear(
            &root / 4,
            5,
            2,
            nn::LinearConfig { bias: false, ..Default::default() },
        ));
    store.double();
    let shapes: [&[i64]; 6] =
        [&[3; 5], &[5, 1, 1, 1, 3], &[5, 1, 1, 1, 5], &[5, 2, 2, 2, 5], &[2, 5], &[1]];
    let saved = Vec::from_iter(
        shapes
            .iter()
            .zip(0..)
            .map(|(shape, at)| (format!("{at}.weight"), wide(&random.unit(shape)))),
    );
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("spconv.safetensors");
    Tensor::write_safetensors(&saved, &path)?;
    layers::load_spconv(&mut store, &path)?;

    let (x, none) = (input(random, 3)?, None::<&Tensor>);
    let on_channels = |x: Tensor, matrix: Tensor| x.movedim(1, 4).matmul(&matrix).movedim(4, 1);
    let y = x.dense()?.conv3d(&saved[0].1.permute([0, 4, 1, 2, 3]), none, 2, 1, 1, 1);
    let y = on_channels(y, saved[1].1.view([3, 5])).conv3d(
        &saved[2].1.permute([0, 4, 1, 2, 3]),
        none,
        2,
        0,
        1,
        1,
    );
    let y = y.conv_transpose3d(&saved[3].1.permute([4, 0, 1, 2, 3]), none, 2, 0, 0, 1, 1);
    let expected = on_channels(y, saved[4].1.tr());
    assert_close(&x.apply_t(&net, false)?.dense()?, &expected, 1e-12);

    let mut changed = Vec::from_iter(saved.iter().map(|(name, weight)| (name, weight * 2)));
    changed[4].1 = changed[4].1.tr().contiguous();
    for (tensors, message) in
        [(&changed[..4], "it has no `4.weight`"), (&changed[..], "does not fit")]
    {
        Tensor::write_safetensors(tensors, &path)?;
        assert_fails(layers::load_spconv(&mut store, &path), message);
    }
    store.save(&path)?;
    assert_fails(layers::load_spconv(&mut store, &path), "`VarStore::load` reads it");
    std::fs::write(&path, "text")?;
    assert_fails(layers::load_spconv(&mut store, &path), "not a whole safetensors file");
    assert_close(&x.apply_t(&net, false)?.dense()?, &expected, 1e-12);
    Ok(())
}

#[apply(devices)]
fn a_wrong_width_or_stride_is_named_in_a_models_terms(device: Device) -> Result<()> {
    let (x, store) = (input(&mut Random::new(1, device), 3)?, nn::VarStore::new(device));
    let norm = || layers::batch_norm(store.root(), 8, Default::default());
    assert_fails(x.apply_t(&norm()?, true), "3 channels reach a batch norm of 8");
    let layer = layers::submanifold_conv(store.root(), 3, 16, 3, Default::default())?;
    assert_fails(x.apply_t(&layer.with_norm(norm()?), true), "16 channels reach a batch norm of 8");

    let coarse = x.apply_t(&layers::pool(Reduction::Max, 2), true)?;
    for joined in [SparseTensor::cat(&[&x, &coarse]), x.add(&coarse), coarse.onto(&x)] {
        assert_fails(joined, "`inverse_conv` or `unpool`");
    }
    Ok(())
}
