//! What users of tch write without thinking.

use cuscratch_topology::{ConvGeometry, Curve, IndexBox, Reduction};

use crate::support::*;

#[apply(devices)]
fn int64_voxels_are_taken_and_never_wrap(device: Device) -> Result<()> {
    let (ops, voxels) = (Ops::new(), |rows: &[[i64; 3]]| Tensor::from_slice2(rows).to(device));
    let grid = ops.from_ijk(&voxels(&[[4, 0, 0], [-4, 0, 0]]), Transform::IDENTITY)?;
    let far = voxels(&[[4, 0, 0], [4, 1 << 32, 0]]);
    assert_eq!(Vec::<i64>::try_from(ops.lookup(&grid, &far)?)?, [1, -1]);
    assert_fails(ops.from_ijk(&far, Transform::IDENTITY), "row 1 of `ijk`");
    Ok(())
}

#[test]
fn sizes_may_be_i64_and_grids_may_be_fresh_results() -> Result<()> {
    let (ops, grid) = (Ops::new(), Random::new(1, Device::Cpu).grid(100)?);
    let (kernel, stride): (i64, [i64; 3]) = (3, [2, 2, 1]);
    let coarse = ops.coordinates(&ops.conv_grid(&grid, kernel, stride)?)?;
    assert_equal(&coarse, &ops.coordinates(&ops.conv_grid(&grid, 3u32, [2, 2, 1])?)?);
    assert_fails(ops.coarsen(&grid, -2i64), "is not from 1 to");
    assert_fails(ops.coarsen(&grid, (1i64 << 32) + 2), "is not from 1 to");
    assert_fails(ops.conv_grid_with(&grid, ConvGeometry::new(3, 1).with_padding(-1)), "`padding`");
    Ok(())
}

#[apply(devices)]
fn one_channel_needs_no_axis(device: Device) -> Result<()> {
    let (ops, random) = (Ops::new(), &mut Random::new(2, device));
    let points = random.unit(&[2, 200, 3]);
    let grid = ops.from_points(&points, Transform::new(0.2, 0.0)?)?;
    let map = ops.kernel_map(&grid, &grid, 3, 1)?;
    let (of_points, of_voxels) =
        (random.variable(&[2, 200]), random.variable(&[grid.voxel_count() as i64]));
    let weight = random.unit(&[4, 1, 3, 3, 3]);
    type Operator<'a> = &'a dyn Fn(&Tensor) -> cuscratch_alloc::Result<Tensor>;
    let operators: [(&Tensor, Operator<'_>); 7] = [
        (&of_points, &|x| ops.pool(&grid, &points, x, Reduction::Mean)),
        (&of_points, &|x| ops.splat(&grid, &points, x)),
        (&of_points, &|x| {
            Ok(ops
                .interpolate(&ops.build_bvh(&points)?, &(&points + 0.01), x, Default::default())?
                .values)
        }),
        (&of_voxels, &|x| ops.sample(&grid, &points, x)),
        (&of_voxels, &|x| ops.pool_voxels(&map, x, Reduction::Max)),
        (&of_voxels, &|x| ops.batch_norm(x, Default::default())),
        (&of_voxels, &|x| ops.conv(&map, x, &weight)),
    ];
    for (x, operator) in operators {
        assert_same_function(
            &operator(x)?,
            &operator(&x.unsqueeze(-1))?.squeeze_dim(-1),
            &[x],
            1e-4,
        );
    }
    Ok(())
}

#[apply(devices)]
fn rows_know_their_centres_members_and_cells(device: Device) -> Result<()> {
    let (ops, random) = (Ops::new(), &mut Random::new(3, device));
    let grid = random.grid(300)?;
    let (ijk, members) = (ops.coordinates(&grid)?, ops.row_members(grid.offsets(), device)?);
    assert_equal(&ops.voxel_centers(&grid, Kind::Double)?, &wide(&ijk));
    assert_fails(ops.voxel_centers(&grid, Kind::Half), "`kind`");
    let order = ops.curve_order(&grid, Curve::Morton)?;
    assert_equal(&members.index_select(0, &order), &members);

    let (x, all) =
        (random.variable(&[grid.voxel_count() as i64, 5]), IndexBox::new([-6; 3], [5; 3]));
    let cells = [members].into_iter().chain((ijk + 6i64).to_kind(Kind::Int64).unbind(1)).map(Some);
    let cells = Vec::from_iter(cells);
    let expected =
        Tensor::zeros([3, 12, 12, 12, 5], (Kind::Float, device)).index_put(&cells, &x, false);
    assert_same_function(
        &ops.to_dense(&grid, &x, all)?,
        &expected.permute([0, 4, 1, 2, 3]),
        &[&x],
        0.0,
    );
    let volume = random.variable(&[3, 5, 12, 12, 12]);
    let expected = volume.permute([0, 2, 3, 4, 1]).index(&cells);
    assert_same_function(
        &ops.features_from_dense(&grid, &volume, all.min)?,
        &expected,
        &[&volume],
        0.0,
    );
    assert_fails(ops.features_from_dense(&grid, &volume, [i32::MAX; 3]), "the last cell");
    assert_fails(ops.features_from_dense(&grid, &volume.get(0), all.min), "not [3, C, X, Y, Z]");

    let half = ops.clip(&grid, IndexBox::new([-6; 3], [0, 5, 5]))?;
    assert_eq!(ops.intersect(&grid, &half)?.offsets(), half.offsets());
    assert_eq!(ops.subtract(&grid, &half)?.voxel_count(), grid.voxel_count() - half.voxel_count());
    Ok(())
}
