//! Grids of fixed capacity, against ordinary ones.

use cuscratch_topology::{Capacity, Pass, Reduction, SampleOptions};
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
    let mut blocks = ops.fixed_blocks(&fixed, Default::default())?;
    ops.rebuild_by(&mut fixed, &fixed_seeds, Pass::dilate(Neighbors::Face))?;
    ops.rebuild_fixed_blocks(&mut blocks, &fixed)?;
    assert_eq!(ops.fixed_resolve(&fixed)?.to_bytes()?, wide.to_bytes()?);

    let padded = |rows: &Tensor| {
        let mut shape = rows.size();
        shape[0] = capacity.rows as i64 - shape[0];
        Tensor::cat(&[rows, &Tensor::zeros(shape, (rows.kind(), device))], 0)
    };
    let ijk = points.to_kind(Kind::Int64);
    assert_equal(&ops.fixed_lookup(&fixed, &ijk)?, &ops.lookup(&wide, &ijk)?);
    assert_equal(&ops.fixed_lookup_points(&fixed, &points)?, &ops.lookup_points(&wide, &points)?);
    assert_equal(
        &ops.fixed_group_points(&fixed, &points)?.order,
        &ops.group_points(&wide, &points)?.order,
    );

    let most = ops.pool(&seeds, &points, &colours, Reduction::Max)?;
    assert_equal(&ops.fixed_pool(&fixed_seeds, &points, &colours, Reduction::Max)?, &padded(&most));
    let carried = ops.inject(&seeds, &wide, &most, 2.0)?;
    assert_equal(&ops.fixed_inject(&fixed_seeds, &fixed, &padded(&most), 2.0)?, &padded(&carried));
    let sampled = ops.fixed_sample(&fixed, &points, &padded(&carried), options)?;
    assert_equal(&sampled, &ops.sample(&wide, &points, &carried)?);
    let spread = ops.fixed_splat(&fixed, &points, &colours, options)?;
    assert_close(&spread, &padded(&ops.splat(&wide, &points, &colours)?), 1e-6);
    let (values, weights) = (carried.select(1, 0), &[[[0.5; 3]; 3]; 3]);
    let sums =
        ops.stencil(&wide, &*ops.build_blocks(&wide, Default::default())?, &values, weights, 1.0)?;
    assert_equal(
        &ops.fixed_stencil(&fixed, &blocks, &padded(&values), weights, 1.0)?,
        &padded(&sums),
    );

    let learned = colours.set_requires_grad(true);
    assert_fails(ops.fixed_splat(&fixed, &points, &learned, options), "resolve the grids");
    assert_close(
        &tch::no_grad(|| ops.fixed_splat(&fixed, &points, &learned, options))?,
        &spread,
        1e-6,
    );
    assert_fails(ops.rebuild_from_ijk(&mut fixed, &ijk), "its dtype is Int64");
    ops.rebuild_from_ijk(&mut fixed, &ijk.to_kind(Kind::Int))?;
    assert_eq!(
        ops.fixed_resolve(&fixed)?.to_bytes()?,
        ops.from_ijk(&ijk, Transform::IDENTITY)?.to_bytes()?
    );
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
        assert_fails(ops.fixed_lookup_points(&fixed, &points), "has overflowed");
        assert_fails(ops.fixed_pool(&fixed, &points, &points, Reduction::Sum), "has overflowed");
        let rows = ops.with_value_checks(false).fixed_lookup_points(&fixed, &points)?;
        assert_equal(&rows, &rows.full_like(-1));
        assert!(fixed.take_overflow()?.is_some());
        assert_equal(&ops.fixed_lookup_points(&fixed, &points)?, &rows);
        Ok(())
    })?
}
