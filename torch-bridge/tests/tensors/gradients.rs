//! Autograd through the point operators.

use crate::points::{gathered, nearest};
use crate::support::*;

/// The values and the field gradient.
fn mls(points: &Tensor, queries: &Tensor, features: &Tensor, k: i64) -> [Tensor; 2] {
    let (indices, d) = (nearest(points, queries, k).1, points.size()[2]);
    let gaps = wide(queries).unsqueeze(2) - gathered(&wide(points).detach(), &indices);
    let squares = gaps.square().sum_dim_intlist(-1, true, None);
    let weights = (-&squares / (squares.narrow(2, (k - 1) / 2, 1) * 2)).exp();
    let basis = Tensor::cat(&[squares.ones_like(), gaps], -1);
    let weighted = (&basis * weights).transpose(-1, -2);
    let system =
        weighted.matmul(&basis) + Tensor::eye(d + 1, (Kind::Double, points.device())) * 1e-6;
    // Solved on the CPU, which needs no further library of torch's.
    let right = weighted.matmul(&gathered(&wide(features), &indices));
    let fit = Tensor::linalg_solve(&system.to(Device::Cpu), &right.to(Device::Cpu), true)
        .to(points.device());
    [fit.select(2, 0), -fit.narrow(2, 1, d)]
}

fn scene(device: Device, d: i64) -> (Tensor, Tensor, Tensor) {
    let random = &mut Random::new(1, device);
    (random.variable(&[2, 80, d]), random.variable(&[2, 15, d]), random.variable(&[2, 80, 5]))
}

#[apply(devices)]
fn mls_is_the_same_function_as_in_f64(device: Device, #[values(2, 3)] d: i64) -> Result<()> {
    let ((points, queries, features), options) =
        (scene(device, d), MlsOptions::default().with_field_gradient());
    let fit =
        Ops::new().mls_interpolate(&points, &strided(&queries), &strided(&features), options)?;
    let (found, expected) =
        ([fit.values, fit.field_gradient.unwrap()], mls(&points, &queries, &features, 8));
    let both = |[values, slopes]: &[Tensor; 2]| values.unsqueeze(2).sin() * slopes;
    for (found, expected) in found.iter().zip(&expected).chain([(&both(&found), &both(&expected))])
    {
        assert_same_function(found, expected, &[&queries, &features], 1e-4);
    }
    both(&found).sum(None).backward();
    assert!(features.grad().defined() && !points.grad().defined());
    Ok(())
}

#[apply(devices)]
fn mls_gradients_match_finite_differences(device: Device) -> Result<()> {
    let ((points, queries, features), ops) = (scene(device, 3), Ops::new());
    let (bvh, random, step) = (ops.build_bvh(&points)?, &mut Random::new(2, device), 2e-4);
    let (shift, change) = (random.unit(&queries.size()), random.unit(&features.size()));
    let loss = |t: f64| -> Result<Tensor> {
        let (queries, features) = (&queries + &shift * t, &features + &change * t);
        Ok(wide(&ops.interpolate(&bvh, &queries, &features, MlsOptions::default())?.values)
            .square())
    };
    let neighbours = |t: f64| nearest(&points, &(&queries + &shift * t), 8).1;
    // A query whose neighbours change within the step has no derivative across it.
    let smooth = neighbours(step).eq_tensor(&neighbours(-step)).all_dim(-1, true);
    let sum = |t| loss(t).map(|each| (each * &smooth).sum(None));
    sum(0.0)?.backward();
    let predicted = (queries.grad() * &shift).sum(None) + (features.grad() * &change).sum(None);
    assert_close(&predicted, &((sum(step)? - sum(-step)?) / (2.0 * step)), 1e-2);
    Ok(())
}

#[apply(devices)]
fn displaced_queries_are_the_same_functions_as_in_f64(device: Device) -> Result<()> {
    let (ops, random) = (Ops::new(), &mut Random::new(3, device));
    let (points, queries, values) = (
        random.variable(&[2, 40, 3]),
        random.variable(&[2, 40, 3, 3]),
        random.variable(&[2, 40, 3, 4]),
    );
    let by_head = Vec::from_iter((0..3).map(|head| {
        let (squares, indices) = nearest(&points, &queries.select(2, head), 4);
        (squares.detach(), gathered(&wide(&values).select(2, head), &indices), indices)
    }));
    let stacked = |part: fn(&(Tensor, Tensor, Tensor)) -> &Tensor| {
        Tensor::stack(&Vec::from_iter(by_head.iter().map(part)), 2)
    };
    let (squares, rows, indices) =
        (stacked(|each| &each.0), stacked(|each| &each.1), stacked(|each| &each.2));

    let found =
        ops.query_displaced_knn(&points, &queries, 4, KnnOptions::default().with_positions())?;
    assert_equal(&found.indices, &indices);
    assert!(!found.squared_distances.requires_grad());
    assert_eq!(found.positions.unwrap().size(), [2, 40, 3, 4, 3]);
    assert_same_function(&ops.gather_neighbor_values(&values, &indices)?, &rows, &[&values], 1e-6);

    let weights = (squares + 1e-12).reciprocal().unsqueeze(-1);
    let mean =
        (&weights * rows).sum_dim_intlist(3, false, None) / weights.sum_dim_intlist(3, false, None);
    let mixed = ops.interpolate_displaced(&points, &queries, &values, 4)?;
    assert_same_function(&mixed, &mean, &[&values], 1e-5);
    mixed.sum(None).backward();
    assert!(!points.grad().defined() && !queries.grad().defined());

    // It is linear, so a whole step is as good as a small one.
    let change = random.unit(&values.size());
    let moved = ops.interpolate_displaced(&points, &queries, &(&values + &change), 4)?;
    assert_close(&(values.grad() * change).sum(None), &(moved - mixed).sum(None), 1e-4);
    Ok(())
}

#[apply(devices)]
fn narrow_features_are_summed_in_f32(
    device: Device,
    #[values(Kind::Half, Kind::BFloat16)] kind: Kind,
) -> Result<()> {
    let ((points, queries, features), ops) = (scene(device, 3), Ops::new());
    let narrow = features.detach().to_kind(kind).set_requires_grad(true);
    let (singles, heads) = (narrow.to_kind(Kind::Float), points.unsqueeze(2) + 0.01f64);
    let both = |features: &Tensor| -> Result<[Tensor; 2]> {
        let fit = ops.mls_interpolate(&points, &queries, features, MlsOptions::default())?;
        Ok([fit.values, ops.interpolate_displaced(&points, &heads, &features.unsqueeze(2), 4)?])
    };
    for (found, expected) in both(&narrow)?.iter().zip(both(&singles)?) {
        assert_equal(found, &expected.to_kind(kind));
        assert_eq!(gradients(found, &[&narrow])[0].kind(), kind);
        assert_same_function(found, &expected, &[&narrow], 2e-2);
    }
    Ok(())
}

#[apply(devices)]
fn the_graph_behaves_as_torchs_own(device: Device) -> Result<()> {
    let ((points, queries, features), ops) = (scene(device, 3), Ops::new());
    let fit = |features| ops.mls_interpolate(&points, &queries, features, MlsOptions::default());
    assert!(!tch::no_grad(|| fit(&features))?.values.requires_grad());

    let loss = fit(&features)?.values.square().sum(None);
    let first = Tensor::run_backward(&[&loss], &[&features], true, true).remove(0);
    assert_fails(first.sum(None).f_backward(), "no second derivative");
    let loss = fit(&features)?.values.square().sum(None);
    assert_close(&Tensor::run_backward(&[&loss], &[&features], true, false)[0], &first, 1e-5);
    assert_close(&Tensor::run_backward(&[&loss], &[&features], false, false)[0], &first, 1e-5);
    assert_fails(loss.f_backward(), "second time");

    let doubled = &features * 2;
    let loss = fit(&doubled)?.values.sum(None);
    let _ = doubled.shallow_clone().zero_();
    assert_fails(loss.f_backward(), "modified by an inplace operation");
    Ok(())
}
