//! Gathering and aggregation, against indexing by hand.

use cuscratch_topology::Reduction;
use cuscratch_torch::Aggregation;

use crate::support::*;

#[apply(devices)]
fn a_batchs_nearest_points_are_gathered_and_weighted(device: Device) -> Result<()> {
    let (ops, mut random) = (Ops::new(), Random::new(1, device));
    let (points, queries) = (random.unit(&[2, 60, 3]), random.unit(&[2, 9, 3]));
    let (features, weights) = (random.variable(&[2, 60, 2, 5]), random.variable(&[2, 9, 4]));
    let nearest = ops.knn(&ops.build_bvh(&points)?, &queries, 4, KnnOptions::default())?;
    let members = Tensor::arange(2, (Kind::Int64, device)).view([2, 1, 1]);
    let rows = wide(&features).index(&[Some(&members), Some(&nearest.indices)]);

    assert_same_function(&ops.gather(&nearest, &strided(&features))?, &rows, &[&features], 1e-6);
    assert_same_function(
        &ops.aggregate(&nearest, &features.flatten(0, 1), Reduction::Max)?,
        &rows.amax(2, false),
        &[&features],
        1e-6,
    );
    let weighted = (&rows * weights.view([2, 9, 4, 1, 1])).sum_dim_intlist(2, false, None);
    for (kind, tolerance) in [(Kind::Double, 1e-6), (Kind::Half, 4e-3)] {
        let found =
            ops.aggregate(&nearest, &features.to_kind(kind), Aggregation::Weighted(&weights))?;
        assert_eq!(found.kind(), kind);
        assert_same_function(&found, &weighted, &[&features, &weights], tolerance);
    }
    assert_fails(
        ops.gather(&nearest, &queries),
        "a row for each point; for other rows, pass `found.queries()`",
    );
    assert_fails(ops.aggregate(&nearest, &features, Aggregation::Weighted(&queries)), "`weights`");
    Ok(())
}

#[apply(devices)]
fn weights_keep_their_range_and_pairs_are_not_taken_for_points(device: Device) -> Result<()> {
    let (ops, points) = (Ops::new(), Random::new(3, device).unit(&[30, 3]));
    let nearest = ops.knn_of_points(&ops.build_bvh(&points)?, 4, KnnOptions::default())?;
    let (small, large) = (
        Tensor::full([30, 2], 0.001, (Kind::Half, device)),
        Tensor::full([30, 4], 1e5, (Kind::Float, device)),
    );
    assert_close(
        &ops.aggregate(&nearest, &small, Aggregation::Weighted(&large))?,
        &small.full_like(400),
        2e-3,
    );
    assert_fails(
        ops.aggregate(&nearest, &ops.gather(&nearest, &points)?, Reduction::Max),
        "pass `found.pairs()`",
    );
    Ok(())
}

/// The original pads a ball with copies of its first point.
#[apply(devices)]
fn a_stage_of_pointnet2_equals_the_originals(device: Device) -> Result<()> {
    let (ops, mut random) = (Ops::new(), Random::new(2, device));
    let (points, features, mixer) =
        (random.unit(&[2, 200, 3]), random.variable(&[2, 200, 5]), random.variable(&[8, 6]));
    let centres = ops.fps(&points, 20, FpsOptions::default())?.points;
    let near = ops.radius_search(
        &ops.build_bvh(&points)?,
        &centres,
        0.25,
        RadiusOptions::default().with_max_neighbors(8),
    )?;
    let relative = ops.gather(&near, &points)? - ops.gather(near.queries(), &centres)?;
    let rows = Tensor::cat(&[relative, ops.gather(&near, &features)?], -1).matmul(&mixer);
    let found = ops.aggregate(near.pairs(), &rows, Reduction::Max)?;

    let is_far = (centres.unsqueeze(2) - points.unsqueeze(1))
        .square()
        .sum_dim_intlist(-1, false, None)
        .gt(0.0625);
    let all = Tensor::arange(200, (Kind::Int64, device)).expand_as(&is_far);
    let lowest = all.masked_fill(&is_far, 200).sort(-1, false).0.narrow(-1, 0, 8);
    assert!(
        lowest.eq(200).any().int64_value(&[]) == 1
            && lowest.select(-1, 7).lt(200).any().int64_value(&[]) == 1
    );
    let indices = lowest.where_self(&lowest.lt(200), &lowest.narrow(-1, 0, 1));
    let members = Tensor::arange(2, (Kind::Int64, device)).view([2, 1, 1]);
    let [around, theirs] =
        [&points, &features].map(|of| of.index(&[Some(&members), Some(&indices)]));
    let expected =
        Tensor::cat(&[around - centres.unsqueeze(2), theirs], -1).matmul(&mixer).amax(2, false);
    assert_same_function(&found, &expected, &[&features, &mixer], 1e-5);
    Ok(())
}
