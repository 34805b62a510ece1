//! Convolution, pooling and sampling, against torch's dense operators.

use cuscratch_topology::{IndexBox, Reduction};

use crate::grids::{dense, sparse};
use crate::support::*;

#[apply(devices)]
fn convolutions_equal_dense_ones(
    device: Device,
    #[values((1, 1), (3, 1), (2, 1), (2, 2), (3, 2), (4, 2), (3, 3), (1, 2), (2, 3))] sides: (
        u32,
        u32,
    ),
) -> Result<()> {
    let (ops, random, (kernel, stride)) = (Ops::new(), &mut Random::new(1, device), sides);
    let fine = random.grid(300)?;
    let coarse = if sides == (3, 1) { fine.clone() } else { ops.conv_grid(&fine, kernel, stride)? };
    let (map, k, s) =
        (ops.kernel_map(&fine, &coarse, kernel, stride)?, i64::from(kernel), i64::from(stride));
    let (weight, padding) = (random.variable(&[5, 3, k, k, k]), (k - 1) / 2);
    let (x, y) = (
        random.variable(&[fine.voxel_count() as i64, 3]),
        random.variable(&[coarse.voxel_count() as i64, 5]),
    );

    let down = dense(&fine, &x, -12, 24)?.conv3d(&wide(&weight), None::<Tensor>, s, padding, 1, 1);
    assert_same_function(
        &ops.conv(&map, &strided(&x), &weight)?,
        &sparse(&coarse, &down, -12 / s)?,
        &[&x, &weight],
        1e-5,
    );
    let up = dense(&coarse, &y, -12 / s, 24 / s)?.conv_transpose3d(
        &wide(&weight),
        None::<Tensor>,
        s,
        padding,
        0,
        1,
        1,
    );
    assert_same_function(
        &ops.conv_transpose(&map, &y, &weight)?,
        &sparse(&fine, &up, -12)?,
        &[&y, &weight],
        1e-5,
    );
    Ok(())
}

#[apply(devices)]
fn convolutions_take_other_types_and_refuse_other_shapes(device: Device) -> Result<()> {
    let (ops, random) = (Ops::new(), &mut Random::new(2, device));
    let grid = random.grid(300)?;
    let map = ops.kernel_map(&grid, &grid, [3, 1, 2], 1)?;
    let (x, weight) =
        (random.variable(&[grid.voxel_count() as i64, 3]), random.variable(&[5, 3, 3, 1, 2]));
    let expected = ops.conv(&map, &x, &weight)?;
    for kind in [Kind::Half, Kind::BFloat16, Kind::Double] {
        let found = ops.conv(&map, &x.to_kind(kind), &weight)?;
        assert_eq!(found.kind(), kind);
        assert_same_function(&found, &expected, &[&x, &weight], 2e-2);
    }
    let ((sources, targets), centre) = (ops.pairs(&map)?, map.taps().as_slice()[2] as i64);
    assert_equal(&sources.narrow(0, centre, x.size()[0]), &targets.narrow(0, centre, x.size()[0]));
    assert_fails(ops.conv(&map, &x.narrow(0, 0, 5), &weight), "`features`");
    assert_fails(ops.conv_transpose(&map, &x, &weight), "`weight`");
    assert_fails(ops.conv(&map, &x, &weight.transpose(3, 4)), "`weight`");

    let nothing = ops.prune(&grid, &x.select(1, 0).gt(9))?;
    let none = ops.conv(&ops.kernel_map(&grid, &nothing, [3, 1, 2], 1)?, &x, &weight)?;
    none.sum(None).backward();
    assert_eq!(none.size(), [0, 5]);
    assert_equal(&weight.grad(), &weight.zeros_like());
    Ok(())
}

#[apply(devices)]
fn sampling_equals_grid_sample_and_splatting_is_its_adjoint(device: Device) -> Result<()> {
    let (ops, random) = (Ops::new(), &mut Random::new(3, device));
    let grid =
        ops.from_dense(&[IndexBox::new([-2; 3], [2; 3]); 2], Transform::new(0.2, 0.0)?, device)?;
    let (points, features, loads) =
        (random.variable(&[2, 90, 3]), random.variable(&[250, 4]), random.variable(&[2, 90, 4]));
    let at = (wide(&points) / 0.4f64).flip(-1).view([2, 90, 1, 1, 3]);
    let expected = dense(&grid, &features, -2, 5)?
        .grid_sampler(&at, 0, 0, true)
        .view([2, 4, 90])
        .transpose(1, 2);
    assert_same_function(
        &ops.sample(&grid, &points, &features)?,
        &expected,
        &[&points, &features],
        1e-5,
    );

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
        ops.dilate(&*ops.from_points(&points, Transform::new(0.3, 0.0)?)?, Neighbors::Face)?;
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
    let (ijk, merged) = (ops.coordinates(&a)?, ops.merge_with_rows(&[&b, &a])?);
    assert_equal(&ops.coordinates(&merged.grids)?.index_select(0, &merged.rows[1]), &ijk);
    let pruned = ops.prune_with_rows(&a, &ijk.select(1, 2).gt(0))?;
    assert_equal(&ijk.index_select(0, &pruned.rows), &ops.coordinates(&pruned.grids)?);
    Ok(())
}
