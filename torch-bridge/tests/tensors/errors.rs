//! Bad tensors are errors that name their argument.

use crate::support::*;

#[apply(devices)]
fn wrong_shapes_and_types_are_named(device: Device) -> Result<()> {
    let (ops, random, options) = (Ops::new(), &mut Random::new(1, device), MlsOptions::default());
    let (points, features) = (random.unit(&[2, 20, 3]), random.unit(&[2, 20, 4]));
    for bad in [
        Tensor::new(),
        points.to_sparse_sparse_dim(1),
        points.to_kind(Kind::Half),
        features.copy(),
        points.view([-1]),
        points.unsqueeze(0),
        points.sum(None),
    ] {
        assert_fails(ops.build_bvh(&bad), "`points`");
        assert_fails(ops.fps(&bad, 1, FpsOptions::default()), "`points`");
        assert_fails(
            ops.interpolate(&ops.build_bvh(&points)?, &bad, &features, options),
            "`queries`",
        );
    }
    assert_fails(ops.fps(&wide(&points), 1, FpsOptions::default()), "`points`");
    assert_fails(
        ops.interpolate(&ops.build_bvh(&wide(&points))?, &points, &features, options),
        "`queries`",
    );
    assert_fails(
        ops.interpolate(&ops.build_bvh(&points)?, &wide(&points), &features, options),
        "`queries`",
    );
    for bad in [wide(&features), features.get(0), features.narrow(1, 0, 19)] {
        assert_fails(
            ops.interpolate(&ops.build_bvh(&points)?, &points, &bad, options),
            "`features`",
        );
    }
    assert_fails(
        ops.interpolate(&ops.build_bvh(&points)?, &points.get(0), &features, options),
        "`queries`",
    );
    assert_fails(
        ops.interpolate(&ops.build_bvh(&points)?, &points.narrow(2, 0, 2), &features, options),
        "`queries`",
    );
    assert_fails(
        ops.interpolate(&ops.build_bvh(&points)?, &points, &features, options.with_k(21)),
        "`k`",
    );
    assert_fails(ops.build_bvh(&(&points / 0.0f64)), "row 0 of `points` is not finite");
    assert_fails(ops.build_bvh((&points.get(0), &Offsets::uniform(1, 21)?)), "as its offsets say");
    assert_fails(ops.build_bvh(&Tensor::empty([1 << 40, 0, 3], (Kind::Float, device))), "too many");

    let (heads, values) = (points.unsqueeze(2), features.unsqueeze(2));
    assert_fails(ops.interpolate_displaced(&points.get(0), &heads, &values, 4), "`points`");
    assert_fails(ops.interpolate_displaced(&points, &points, &values, 4), "`queries`");
    assert_fails(ops.interpolate_displaced(&points, &heads, &features, 4), "`values`");
    let indices = Tensor::full([2, 20, 1, 4], 20, (Kind::Int64, device));
    assert_fails(ops.gather_neighbor_values(&values, &indices), "row 0 has 20");
    assert_fails(ops.gather_neighbor_values(&values, &indices.to_kind(Kind::Int)), "`indices`");

    for (entries, message) in [([0, -1], "entry 1 is negative"), ([1, 2], "entry 0 is 1")] {
        assert_fails(cuscratch_torch::offsets(&Tensor::from_slice(&entries).to(device)), message);
    }
    let grid = random.grid(10)?;
    assert_fails(ops.from_ijk(&points, Transform::IDENTITY), "`ijk`");
    assert_fails(ops.prune(&grid, &points.gt(0.5)), "`keep`");
    assert_fails(ops.inject(&grid, &grid, &points, 0.0), "`features`");
    assert_fails(ops.copy_to(&grid, Device::Mps), "`device`");
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_and_cpu_tensors_do_not_mix() -> Result<()> {
    let (ops, points) = (Ops::new(), Random::new(2, Device::Cpu).unit(&[20, 3]));
    let on_gpu = points.to(Device::Cuda(0));
    assert_fails(
        ops.interpolate(&ops.build_bvh(&on_gpu)?, &on_gpu, &points, MlsOptions::default()),
        "`features` is on cpu",
    );
    assert_fails(
        ops.knn(&ops.build_bvh(&points)?, &on_gpu, 1, KnnOptions::default()),
        "`queries` is on cuda:0",
    );
    Ok(())
}
