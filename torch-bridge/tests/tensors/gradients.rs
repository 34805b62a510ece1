//! Autograd through the point operators.

use cuscratch_bvh::MlsFit;

use crate::points::{gathered, nearest};
use crate::support::*;

/// The values and the field gradient.
fn mls(points: &Tensor, queries: &Tensor, features: &Tensor, k: i64, fit: MlsFit) -> [Tensor; 2] {
    let (indices, d) = (nearest(points, queries, k).1, points.size()[2]);
    let gaps = wide(queries).unsqueeze(2) - gathered(&wide(points).detach(), &indices);
    let sum = |of: Tensor, axis: i64| of.sum_dim_intlist(axis, true, None);
    let squares = sum(gaps.square(), -1);
    let weights = (-&squares / (squares.narrow(2, (k - 1) / 2, 1) * 2)).exp();
    let (features, identity) =
        (gathered(&wide(features), &indices), |n| Tensor::eye(n, (Kind::Double, points.device())));
    // On the CPU, which needs no further library of torch's.
    let solve = |system: Tensor, right: Tensor| {
        Tensor::linalg_solve(&system.to(Device::Cpu), &right.to(Device::Cpu), true)
            .to(points.device())
    };
    if fit == MlsFit::Torchbvh {
        let basis = Tensor::cat(&[squares.ones_like(), gaps], -1);
        let weighted = (&basis * weights).transpose(-1, -2);
        let found =
            solve(weighted.matmul(&basis) + identity(d + 1) * 1e-6, weighted.matmul(&features));
        return [found.select(2, 0), -found.narrow(2, 1, d)];
    }
    let weights = &weights / sum(weights.shallow_clone(), 2);
    let distance = sum(&weights * &gaps, 2);
    let centred = &distance - gaps;
    let weighted = (&centred * &weights).transpose(-1, -2);
    let (c, spread) = (weighted.matmul(&centred), sum(sum(centred.square() * &weights, 2), 3));
    let l = sum(distance.square(), -1) * 0.03 + spread * 0.001;
    let slopes =
        solve(c.matmul(&c) + l.square() * identity(d), c.matmul(&weighted.matmul(&features)));
    [(sum(weights * features, 2) + distance.matmul(&slopes)).squeeze_dim(2), slopes]
}

fn scene(device: Device, d: i64) -> (Tensor, Tensor, Tensor) {
    let random = &mut Random::new(1, device);
    (random.variable(&[2, 80, d]), random.variable(&[2, 15, d]), random.variable(&[2, 80, 5]))
}

#[apply(devices)]
fn mls_is_the_same_function_as_in_f64(
    device: Device,
    #[values(2, 3)] d: i64,
    #[values((MlsFit::Damped, Kind::Float), (MlsFit::Damped, Kind::Double), (MlsFit::Torchbvh, Kind::Float))]
    how: (MlsFit, Kind),
) -> Result<()> {
    let ((points, queries, features), (fit, kind)) = (scene(device, d), how);
    let expected = mls(&points, &queries, &features, 8, fit);
    let options = MlsOptions::default().with_field_gradient().with_fit(fit);
    // f64 positions lie where f32 could not tell them apart.
    let place = |at: &Tensor| at.to_kind(kind) + if kind == Kind::Double { 5.4e6 } else { 0.0f64 };
    let (placed, asked) = (place(&points), strided(&place(&queries)));
    let fit = Ops::new().interpolate(
        &Ops::new().build_bvh(&placed)?,
        &asked,
        &strided(&features),
        options,
    )?;
    let found = [fit.values, fit.field_gradient.unwrap()];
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
        let fit =
            ops.interpolate(&ops.build_bvh(&points)?, &queries, features, MlsOptions::default())?;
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
    let fit = |features| {
        ops.interpolate(&ops.build_bvh(&points)?, &queries, features, MlsOptions::default())
    };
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

/// Each head on its own: the values, and the field gradient.
fn mls_by_heads(points: &Tensor, queries: &Tensor, features: &Tensor) -> [Tensor; 2] {
    let fits = Vec::from_iter((0..queries.size()[2]).map(|head| {
        mls(points, &queries.select(2, head), &features.select(2, head), 8, MlsFit::Damped)
    }));
    [0, 1].map(|part| Tensor::stack(&Vec::from_iter(fits.iter().map(|fit| &fit[part])), 2))
}

fn scene_in_heads(random: &mut Random, len: i64) -> [Tensor; 3] {
    [&[2, len, 3][..], &[2, 15, 4, 3], &[2, len, 4, 5]].map(|shape| random.variable(shape))
}

#[apply(devices)]
fn each_head_fits_its_own_features(device: Device) -> Result<()> {
    let (ops, options) = (Ops::new(), MlsOptions::default().with_field_gradient());
    let [points, queries, features] = scene_in_heads(&mut Random::new(4, device), 80);
    let fit = ops.interpolate(&ops.build_bvh(&points)?, &queries, &features, options)?;
    let [values, slopes] = mls_by_heads(&points, &queries, &features);
    assert_same_function(&fit.values, &values, &[&queries, &features], 1e-4);
    assert_same_function(&fit.field_gradient.unwrap(), &slopes, &[&queries, &features], 1e-4);

    let single = ops.interpolate(
        &ops.build_bvh(&points.get(1))?,
        &queries.get(1),
        &features.get(1),
        options,
    )?;
    assert_equal(&single.values, &fit.values.get(1));
    let [packed, asked, given] = [&points, &queries, &features].map(|all| all.flatten(0, 1));
    let ragged = ops.interpolate(
        &ops.build_bvh((&packed, &Offsets::uniform(2, 80)?))?,
        (&asked, &Offsets::uniform(2, 15)?),
        &given,
        options,
    )?;
    assert_same_function(&ragged.values, &values.flatten(0, 1), &[&queries, &features], 1e-4);
    assert_fails(
        ops.interpolate(&ops.build_bvh(&points)?, &queries.narrow(2, 0, 3), &features, options),
        "the features' heads",
    );
    assert_fails(
        ops.interpolate(&ops.build_bvh(&points)?, &queries, &features, options.with_heads(2)),
        "2 heads",
    );
    Ok(())
}

#[apply(devices)]
fn a_mask_picks_a_branch_for_each_query_and_head(device: Device) -> Result<()> {
    let (ops, random) = (Ops::new(), &mut Random::new(5, device));
    let ([a, b], mask) =
        ([80, 50].map(|len| scene_in_heads(random, len)), random.unit(&[2, 15, 4]).lt(0.4));
    let (trees, rows) = ([ops.build_bvh(&a[0])?, ops.build_bvh(&b[0])?], mask.unsqueeze(-1));
    let asked =
        [a[1].masked_fill(&rows.logical_not(), f64::NAN), b[1].masked_fill(&rows, f64::NAN)];
    let branches = [(&trees[0], &asked[0], &a[2]), (&trees[1], &asked[1], &b[2])];
    let fit =
        ops.interpolate_conditional(&mask, branches, MlsOptions::default().with_field_gradient())?;
    let [first, second] =
        [&a, &b].map(|[points, queries, features]| mls_by_heads(points, queries, features));
    let inputs = [&a[1], &a[2], &b[1], &b[2]];
    assert_same_function(&fit.values, &first[0].where_self(&rows, &second[0]), &inputs, 1e-4);
    let slopes = first[1].where_self(&rows.unsqueeze(-1), &second[1]);
    assert_same_function(&fit.field_gradient.unwrap(), &slopes, &inputs, 1e-4);
    let unpicked = gradients(&fit.values, &[&asked[1]])[0].masked_select(&rows);
    assert_equal(&unpicked, &unpicked.zeros_like());

    assert_fails(
        ops.interpolate_conditional(&mask.logical_not(), branches, MlsOptions::default()),
        "is not finite",
    );
    assert_fails(
        ops.interpolate_conditional(&mask.get(0), branches, MlsOptions::default()),
        "`mask`",
    );
    assert_fails(
        ops.interpolate_conditional(&mask, branches, MlsOptions::default().with_k(60)),
        "in branch 1, ",
    );
    let swapped = [(&trees[0], &asked[0], &b[2]), branches[1]];
    assert_fails(
        ops.interpolate_conditional(&mask, swapped, MlsOptions::default()),
        "`features`: in branch 0, ",
    );
    Ok(())
}

#[apply(devices)]
fn chamfer_is_the_same_function_as_in_f64(device: Device, #[values(2, 3)] d: i64) -> Result<()> {
    let (a, b, _) = scene(device, d);
    let found = Ops::new().chamfer(&strided(&a), &b)?;
    let [from_a, from_b] = [nearest(&b, &a, 1), nearest(&a, &b, 1)];
    let means =
        Tensor::cat(&[&from_a.0, &from_b.0].map(|squared| squared.mean_dim(1, false, None)), 1);
    assert_same_function(&found.means, &means, &[&a, &b], 1e-5);
    assert_equal(&found.nearest[1], &from_b.1.squeeze_dim(2));
    assert_equal(&Ops::new().chamfer(&a.get(1), &b.get(1))?.means, &found.means.get(1));
    Ok(())
}
