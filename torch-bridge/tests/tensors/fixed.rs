//! Grids of fixed capacity, against ordinary ones.

use cuscratch_topology::{AnyGrids, Capacity, Change, Pass, Reduction, SampleOptions};
use cuscratch_torch::SideStream;

use crate::support::*;

#[apply(devices)]
fn fixed_grids_give_the_rows_of_ordinary_ones_and_then_zeros(device: Device) -> Result<()> {
    let (ops, random, options) =
        (Ops::new(), &mut Random::new(1, device), SampleOptions::default());
    let (points, colours) = (random.unit(&[2, 300, 3]) * 12.0f64, random.unit(&[2, 300, 4]));
    let seeds = ops.from_points(&points, Transform::IDENTITY)?;
    let wide = ops.dilate(&seeds, Neighbors::Face)?;
    let capacity = Capacity::of(&wide).with_headroom(30);
    let fresh = || ops.fixed_batch(seeds.transforms(), capacity, device);
    let (mut fixed_seeds, mut fixed) = (fresh()?, fresh()?);
    ops.rebuild_from_points(&mut fixed_seeds, &points)?;
    let mut blocks = ops.build_blocks(&fixed, Default::default())?;
    ops.rebuild_by(&mut fixed, &fixed_seeds, Pass::dilate(Neighbors::Face))?;
    ops.rebuild_blocks(&mut blocks, &fixed)?;
    assert_eq!(ops.resolve(&fixed)?.to_bytes()?, wide.to_bytes()?);

    let padded = |rows: &Tensor| {
        let mut shape = rows.size();
        shape[0] = capacity.rows as i64 - shape[0];
        Tensor::cat(&[rows, &Tensor::zeros(shape, (rows.kind(), device))], 0)
    };
    let ijk = points.to_kind(Kind::Int64);
    assert_equal(&ops.lookup(&fixed, &ijk)?, &ops.lookup(&wide, &ijk)?);
    assert_equal(&ops.lookup_points(&fixed, &points)?, &ops.lookup_points(&wide, &points)?);
    assert_equal(
        &ops.group_points(&fixed, &points)?.order,
        &ops.group_points(&wide, &points)?.order,
    );

    let most = ops.pool(&seeds, &points, &colours, Reduction::Max)?;
    assert_equal(&ops.pool(&fixed_seeds, &points, &colours, Reduction::Max)?, &padded(&most));
    let carried = ops.inject(&seeds, &wide, &most, 2.0)?;
    assert_equal(&ops.inject(&fixed_seeds, &fixed, &padded(&most), 2.0)?, &padded(&carried));
    let sampled = ops.sample_with(&fixed, &points, &padded(&carried), options)?;
    assert_equal(&sampled, &ops.sample(&wide, &points, &carried)?);
    let spread = ops.splat_with(&fixed, &points, &colours, options)?;
    assert_close(&spread, &padded(&ops.splat(&wide, &points, &colours)?), 1e-6);
    let (values, weights) = (carried.select(1, 0), &[[[0.5; 3]; 3]; 3]);
    let sums =
        ops.stencil(&wide, &ops.build_blocks(&wide, Default::default())?, &values, weights, 1.0)?;
    assert_equal(&ops.stencil(&fixed, &blocks, &padded(&values), weights, 1.0)?, &padded(&sums));

    assert_equal(&ops.coordinates(&fixed)?, &padded(&ops.coordinates(&wide)?));
    let members = ops.row_members(wide.offsets(), device)? + 1i64;
    assert_equal(&(ops.row_members(fixed.offsets(), device)? + 1i64), &padded(&members));
    let keep = carried.select(1, 0).lt(1.0);
    ops.rebuild_by(&mut fixed_seeds, &fixed, Change::Prune(&padded(&keep)))?;
    assert_eq!(ops.resolve(&fixed_seeds)?.to_bytes()?, ops.prune(&wide, &keep)?.to_bytes()?);

    assert_fails(ops.rebuild_from_ijk(&mut fixed, &ijk), "its dtype is Int64");
    ops.rebuild_from_ijk(&mut fixed, &ijk.to_kind(Kind::Int))?;
    assert_eq!(
        ops.resolve(&fixed)?.to_bytes()?,
        ops.from_ijk(&ijk, Transform::IDENTITY)?.to_bytes()?
    );
    Ok(())
}

#[apply(devices)]
fn gradients_pass_steps_whose_grids_have_been_rebuilt_since(device: Device) -> Result<()> {
    let (ops, random) = (Ops::new(), &mut Random::new(4, device));
    let clouds =
        [5.0f64, 9.0, 7.0].map(|side| (random.unit(&[200, 3]) * side).set_requires_grad(true));
    let masses = random.unit(&[200]).set_requires_grad(true);
    let step = |seeds: &AnyGrids, wide: &AnyGrids, points: &Tensor, masses: &Tensor| -> Result<_> {
        let spread = ops.inject(seeds, wide, &ops.splat(seeds, points, masses)?, 0.5)?;
        let blocks = ops.build_blocks(wide, Default::default())?;
        let smooth = ops.stencil(wide, &blocks, &spread, &[[[0.01, 0.02, 0.05]; 3]; 3], 0.0)?;
        Ok(ops.sample(wide, points, &smooth)?)
    };

    let capacity = Capacity { rows: 2000, leaves: 27, lower_nodes: 8, upper_nodes: 8 };
    let fresh = || ops.fixed_batch(Transform::IDENTITY, capacity, device);
    let (mut seeds, mut wide) = (fresh()?, fresh()?);
    let (mut found, mut expected) = (masses.shallow_clone(), masses.shallow_clone());
    for points in &clouds {
        ops.rebuild_from_points(&mut seeds, points)?;
        ops.rebuild_by(&mut wide, &seeds, Pass::dilate(Neighbors::Face))?;
        found = step(&seeds, &wide, points, &found)?;
        let seeds = ops.from_points(points, Transform::IDENTITY)?;
        expected = step(&seeds, &ops.dilate(&seeds, Neighbors::Face)?, points, &expected)?;
    }
    drop((seeds, wide));
    assert_same_function(&found, &expected, &[&masses, &clouds[0], &clouds[2]], 1e-4);
    Ok(())
}

#[apply(devices)]
fn grouping_is_a_stable_sort_by_row(device: Device) -> Result<()> {
    let (ops, points) = (Ops::new(), Random::new(2, device).unit(&[2, 400, 3]) * 4.0f64);
    let grid = ops.from_points(&points, Transform::IDENTITY)?;
    let (grouped, rows) =
        (ops.group_points(&grid, &points)?, ops.lookup_points(&grid, &points)?.view(-1));
    assert_equal(&grouped.order, &rows.argsort_stable(true, 0, false));
    let ends = rows.bincount(None::<Tensor>, 0).cumsum(0, None);
    assert_equal(&grouped.offsets, &ends.constant_pad_nd([1, 0]));
    Ok(())
}

#[apply(devices)]
fn no_tensor_comes_from_a_batch_that_has_overflowed_unless_checks_are_off(
    device: Device,
) -> Result<()> {
    let (ops, points) = (Ops::new(), Random::new(3, device).unit(&[300, 3]) * 6.0f64);
    // Other tests wait for torch's default stream.
    SideStream::new(device)?.run(|| {
        let few = ops.from_points(&points.narrow(0, 0, 3), Transform::IDENTITY)?;
        let mut fixed = ops.fixed_batch(few.transforms(), Capacity::of(&few), device)?;
        ops.rebuild_from_points(&mut fixed, &points)?;
        assert_fails(ops.lookup_points(&fixed, &points), "has overflowed");
        assert_fails(ops.pool(&fixed, &points, &points, Reduction::Sum), "has overflowed");
        let rows = ops.with_value_checks(false).lookup_points(&fixed, &points)?;
        assert_equal(&rows, &rows.full_like(-1));
        assert!(fixed.take_overflow()?.is_some());
        assert_fails(ops.lookup_points(&fixed, &points), "its last rebuild failed");
        Ok(())
    })?
}
