//! Pooling and sampling, against torch's dense operators.

use cuscratch_topology::{IndexBox, Reduction};

use crate::grids::dense;
use crate::support::*;

#[apply(devices)]
fn sampling_equals_grid_sample_and_splatting_is_its_adjoint(device: Device) -> Result<()> {
    let (ops, random) = (Ops::new(), &mut Random::new(3, device));
    let grid =
        ops.from_dense(&[IndexBox::new([-2; 3], [2; 3]); 2], Transform::new(0.2, 0.0)?, device)?;
    let (points, features, loads) =
        (random.variable(&[2, 90, 3]), random.variable(&[250, 4]), random.variable(&[2, 90, 4]));
    let at = (wide(&points) / 0.4f64).flip(-1).view([2, 90, 1, 1, 3]);
    let with_zeros = |features: &Tensor| -> Result<Tensor> {
        let sampled = dense(&grid, features, -2, 5)?.grid_sampler(&at, 0, 0, true);
        Ok(sampled.view([2, 4, 90]).transpose(1, 2))
    };
    let (faded, inputs) = (with_zeros(&features)?, [&points, &features]);
    let zeros = cuscratch_topology::SampleOptions::default().with_background(0.0);
    assert_same_function(
        &ops.sample_with(&grid, &points, &features, zeros)?,
        &faded,
        &inputs,
        1e-5,
    );
    let expected = faded / with_zeros(&features.ones_like())?;
    assert_same_function(&ops.sample(&grid, &points, &features)?, &expected, &inputs, 1e-5);

    let inner = |a: &Tensor, b: &Tensor| (a * b).sum(None).unsqueeze(0);
    let spread =
        ops.splat(&grid, (&points.view([-1, 3]), &Offsets::uniform(2, 90)?), &loads.view([-1, 4]))?;
    assert_same_function(
        &inner(&spread, &features),
        &inner(&expected, &loads),
        &[&points, &loads],
        1e-4,
    );
    Ok(())
}

#[apply(devices)]
fn pooling_equals_masked_reductions(device: Device) -> Result<()> {
    let (ops, random) = (Ops::new(), &mut Random::new(4, device));
    let (points, features) = (random.unit(&[2, 200, 3]), random.variable(&[2, 200, 3]));
    let grid =
        ops.dilate(&ops.from_points(&points, Transform::new(0.3, 0.0)?)?, Neighbors::Face)?;
    let voxels = Tensor::arange(grid.voxel_count() as i64, (Kind::Int64, device)).view([-1, 1, 1]);
    let inside = ops.lookup_points(&grid, &points)?.view([1, -1, 1]).eq_tensor(&voxels);
    let (all, counts) = (wide(&features).view([1, -1, 3]), inside.sum_dim_intlist(1, false, None));
    let sums = (&all * &inside).sum_dim_intlist(1, false, None);
    let means = &sums / counts.clamp_min(1);
    let maxima = (all - inside.logical_not() * 9.0f64).amax(1, false) * counts.gt(0);
    for (reduction, expected) in
        [(Reduction::Sum, sums), (Reduction::Mean, means), (Reduction::Max, maxima)]
    {
        assert_same_function(
            &ops.pool(&grid, &points, &features, reduction)?,
            &expected,
            &[&features],
            1e-5,
        );
    }
    Ok(())
}

#[apply(devices)]
fn row_maps_carry_features(device: Device) -> Result<()> {
    let (ops, random) = (Ops::new(), &mut Random::new(5, device));
    let (a, b) = (random.grid(300)?, random.grid(200)?);
    let (ijk, merged) = (ops.coordinates(&a)?, ops.merge(&[&b, &a])?);
    assert_equal(&ops.coordinates(&merged)?.index_select(0, &ops.row_map(&a, &merged)?), &ijk);
    let pruned = ops.prune(&a, &ijk.select(1, 2).gt(0))?;
    assert_equal(&ijk.index_select(0, &ops.row_map(&pruned, &a)?), &ops.coordinates(&pruned)?);
    Ok(())
}
