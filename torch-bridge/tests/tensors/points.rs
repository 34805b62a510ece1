//! Shapes, dtypes and values of the point operators.

use cuscratch_alloc::{DeviceBuffer, Tracked, TrackedPool};

use crate::support::*;

/// For `(B, N, D)` points and `(B, M, D)` queries.
pub(crate) fn nearest(points: &Tensor, queries: &Tensor, k: i64) -> (Tensor, Tensor) {
    let gaps = wide(queries).unsqueeze(2) - wide(points).unsqueeze(1);
    gaps.square().sum_dim_intlist(-1, false, None).topk(k, -1, false, true)
}

/// `(B, M, k, C)` from `(B, N, C)` rows and `(B, M, k)` indices.
pub(crate) fn gathered(rows: &Tensor, indices: &Tensor) -> Tensor {
    let members = Tensor::arange(rows.size()[0], (Kind::Int64, rows.device())).view([-1, 1, 1]);
    rows.index(&[Some(members), Some(indices.shallow_clone())])
}

#[apply(devices)]
fn all_three_forms_find_the_same_neighbours(device: Device, #[values(2, 3)] d: i64) -> Result<()> {
    let (ops, random) = (Ops::new(), &mut Random::new(1, device));
    let (points, queries) = (random.unit(&[2, 60, d]), random.unit(&[2, 9, d]));
    let (options, (distances, indices)) =
        (KnnOptions::default().with_positions(), nearest(&points, &queries, 4));
    let found = ops.knn(&ops.build_bvh(&strided(&points))?, &strided(&queries), 4, options)?;
    assert_equal(&found.indices, &indices);
    assert_equal(&found.positions.unwrap(), &gathered(&points, &indices));
    assert_close(&found.squared_distances, &distances, 1e-6);

    let second = ops.knn(&ops.build_bvh(&points.get(1))?, &queries.get(1), 4, options)?;
    assert_equal(&second.indices, &indices.get(1));

    let offsets =
        |entries: &[i64]| cuscratch_torch::offsets(&Tensor::from_slice(entries).to(device));
    let bvh = ops.build_bvh((&points.view([-1, d]), &offsets(&[0, 60, 60, 120])?))?;
    let ragged = ops.knn(&bvh, (&queries.view([-1, d]), &offsets(&[0, 9, 9, 18])?), 4, options)?;
    assert_equal(&ragged.indices, &indices.view([18, 4]));
    let own = ops.knn_of_points(&bvh, 2, KnnOptions::default().with_radius(0.0))?;
    assert_equal(&own.counts.unwrap(), &Tensor::ones([120], (Kind::Int, device)));
    Ok(())
}

#[apply(devices)]
fn a_rebuild_leaves_clones_as_they_were(device: Device) -> Result<()> {
    let (ops, random) = (Ops::new(), &mut Random::new(2, device));
    let clouds = [30, 30, 30, 20].map(|len| random.unit(&[len, 3]));
    let holds = |bvh, cloud: &Tensor| -> Result<()> {
        let own = ops.knn_of_points(&bvh, 1, KnnOptions::default().with_positions())?;
        assert_equal(&own.positions.unwrap().squeeze_dim(1), cloud);
        Ok(())
    };
    let mut bvh = ops.build_bvh(&clouds[0])?;
    let first = bvh.clone();
    for cloud in &clouds[1..] {
        ops.rebuild_bvh(&mut bvh, cloud)?;
        holds(bvh.clone(), cloud)?;
    }
    holds(first, &clouds[0])
}

#[apply(devices)]
fn sampling_has_its_shapes_and_types(device: Device) -> Result<()> {
    let (ops, points) = (Ops::new(), Random::new(3, device).variable(&[2, 50, 3]));
    let sampled = ops.fps(&points, 7, FpsOptions::default())?;
    assert_equal(&sampled.points, &gathered(&points, &sampled.indices.unsqueeze(2)).squeeze_dim(2));
    assert_equal(
        &sampled.nearest_anchor,
        &nearest(&sampled.points, &points, 1).1.squeeze_dim(2).to_kind(Kind::Int),
    );
    assert_equal(&sampled.selection_order_indices, &sampled.indices);
    for (field, len, kind) in [
        (&sampled.nearest_anchor_dist_sq, 50, Kind::Float),
        (&sampled.anchor_radius, 7, Kind::Float),
        (&sampled.anchor_counts, 7, Kind::Int),
        (&sampled.coarse_order, 7, Kind::Int64),
    ] {
        assert_eq!(
            (field.size(), field.kind(), field.requires_grad()),
            (vec![2, len], kind, false)
        );
    }
    assert_equal(
        &ops.fps(&points.get(1), 7, FpsOptions::default())?.indices,
        &sampled.indices.get(1),
    );
    let ragged = ops.fps(
        (&points.view([-1, 3]), &Offsets::uniform(2, 50)?),
        &[7, 2],
        FpsOptions::default(),
    )?;
    assert_equal(&ragged.indices, &sampled.indices.view([-1]).narrow(0, 0, 9));
    assert_fails(ops.fps(&points, &[7, 2], FpsOptions::default()), "`counts`");
    Ok(())
}

#[apply(devices)]
fn results_are_ordinary_tensors(device: Device) -> Result<()> {
    let (ops, random) = (Ops::new(), &mut Random::new(4, device));
    let (points, features) = (random.unit(&[40, 3]), random.variable(&[40, 2]));
    let own = MlsOptions::default().with_k(1);
    let mut values = ops.interpolate(&ops.build_bvh(&points)?, &points, &features, own)?.values;
    values *= 2;
    assert_same_function(&values, &(&features * 2), &[&features], 1e-6);

    let mut indices = ops.fps(&points, 3, FpsOptions::default())?.indices;
    let before = indices.copy();
    assert_equal(&indices.resize_([100_000]).narrow(0, 0, 3), &before);

    let none = ops
        .interpolate(
            &ops.build_bvh(&points)?,
            &points.narrow(0, 0, 0),
            &features,
            MlsOptions::default(),
        )?
        .values;
    assert_eq!((none.size(), none.device()), (vec![0, 2], device));
    none.sum(None).backward();
    assert_equal(&features.grad(), &features.zeros_like());
    Ok(())
}

#[apply(devices)]
fn any_call_can_take_other_scratch(device: Device) -> Result<()> {
    let (pool, random) = (TrackedPool::default(), &mut Random::new(5, device));
    let ops = Ops::new().with_scratch_in::<Tracked<DeviceBuffer>>(pool.clone());
    let (points, features) = (random.unit(&[40, 3]), random.variable(&[40, 2]));
    let values = ops
        .interpolate(&ops.build_bvh(&points)?, &points, &features, MlsOptions::default())?
        .values;
    let forward = pool.usage().allocations;
    values.sum(None).backward();
    assert!(forward > 0 && pool.usage().allocations > forward && pool.usage().current_bytes == 0);
    assert_fails(
        ops.with_scratch_budget(1).interpolate(
            &ops.build_bvh(&points)?,
            &points,
            &features,
            MlsOptions::default(),
        ),
        "out of memory",
    );
    Ok(())
}

#[apply(devices)]
fn surveyed_points_are_searched_in_f64(device: Device, #[values(2, 3)] d: i64) -> Result<()> {
    let (ops, random) = (Ops::new(), &mut Random::new(6, device));
    let [points, queries] = [60, 9].map(|len| wide(&random.unit(&[2, len, d])) + 5.4e6);
    let (bvh, (distances, indices)) = (ops.build_bvh(&points)?, nearest(&points, &queries, 60));
    let options = KnnOptions::default().with_packed_indices().with_positions();
    let found = ops.knn(&bvh, &queries, 60, options)?;
    assert_close(&found.squared_distances, &distances, 1e-14);
    assert_equal(
        &points.view([-1, d]).index(&[Some(&found.indices)]),
        &gathered(&points, &indices),
    );
    assert_equal(&found.positions.unwrap(), &gathered(&points, &indices));

    let counts = distances.le(0.0625).sum_dim_intlist(-1, false, None);
    let capped =
        ops.knn(&bvh, &queries, 3, KnnOptions::default().with_radius(0.25).with_truncation())?;
    assert_equal(&capped.truncated.unwrap(), &counts.gt(3));
    let within =
        ops.radius_search(&bvh, &queries, 0.25, RadiusOptions::default().with_squared_distances())?;
    assert_equal(&within.offsets.narrow(0, 1, 18), &counts.view([-1]).cumsum(0, None));
    assert_equal(&within.needed, &counts.sum(None));
    assert_close(
        &within.squared_distances.unwrap().sum(None),
        &(&distances * distances.le(0.0625)).sum(None),
        1e-12,
    );

    assert_fails(ops.knn(&bvh, &queries.to_kind(Kind::Float), 1, options), "`queries`");
    Ok(())
}

#[apply(devices)]
fn a_rebuilt_tree_keeps_its_period(device: Device) -> Result<()> {
    let (ops, line) = (Ops::new(), |all: &[[f32; 2]]| Tensor::from_slice2(all).to(device));
    let mut bvh =
        ops.build_bvh_with(&line(&[[0.0; 2]]), BuildOptions::default().with_period([10.0; 3]))?;
    ops.rebuild_bvh(&mut bvh, &line(&[[0.5, 0.0], [5.0, 0.0], [9.5, 0.0]]))?;
    let found =
        ops.radius_search_of_points(&bvh, 1.0, RadiusOptions::default().with_exclude_self())?;
    assert_equal(&found.indices, &Tensor::from_slice(&[2i64, 0]).to(device));
    let started = ops.fps(
        &line(&[[0.0; 2], [1.0; 2]]),
        5,
        FpsOptions::default().with_allow_fewer().with_start(cuscratch_bvh::Start::Each(&[1])),
    )?;
    assert_equal(&started.indices, &Tensor::from_slice(&[1i64, 0]).to(device));
    Ok(())
}
