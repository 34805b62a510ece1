//! Pooling between grids, against loops over a map's pairs.

use cuscratch::kernel::{Float, bf16, f16};
use cuscratch::topology::Reduction;

use crate::support::*;

/// The values are small whole numbers, so that many are equal.
fn assert_pools<T: Float + Into<f64>>(
    cx: &AnyContext,
    random: &mut Random,
    of: fn(f32) -> T,
    tolerance: f64,
) -> Result<()> {
    let members = [random.blob([0, 128, 0], 7, 900), Voxels::new(), random.blob([0; 3], 20, 100)];
    let (geometry, channels) = (random.geometry(), random.pick(&[1, 3, 8, 24]));
    let targets = each(&members, |all| &oracle::conv_with(all, geometry) | &[[999; 3]].into());
    let source = build(cx, &members)?;
    let target =
        build_at(cx, &targets, topology::conv_grid_with(cx, &source, geometry)?.transforms())?;
    let map = network::kernel_map(cx, &source, &target, geometry)?;
    let mut met = vec![Vec::new(); target.voxel_count()];
    for (from, to) in pairs_by_tap(&members, &targets, geometry).concat() {
        met[to as usize].push(from as usize);
    }

    let mut numbers = |rows: usize| {
        Vec::from_iter((0..rows * channels).map(|_| of((random.bits() % 5) as f32 - 3.0)))
    };
    let (values, upstream) = (numbers(source.voxel_count()), numbers(target.voxel_count()));
    let (on_source, on_target) = (cx.upload(&values)?, cx.upload(&upstream)?);
    let assert_near = |found: Vec<T>, expected: &[f64]| {
        let is_near = |(&a, b): (&T, &f64)| (a.into() - b).abs() <= tolerance * b.abs().max(1.0);
        assert!(
            found.len() == expected.len() && found.iter().zip(expected).all(is_near),
            "{geometry:?}"
        );
    };
    for reduction in [Reduction::Sum, Reduction::Mean, Reduction::Max] {
        let (mut expected, mut gradient) = (vec![0.0; upstream.len()], vec![0.0; values.len()]);
        for at in 0..upstream.len() {
            let mut places =
                Vec::from_iter(met[at / channels].iter().map(|row| row * channels + at % channels));
            if reduction == Reduction::Max {
                places.sort_by(|&a, &b| values[b].into().total_cmp(&values[a].into()));
                places.truncate(1);
            }
            let share = if reduction == Reduction::Mean { places.len() as f64 } else { 1.0 };
            for place in places {
                expected[at] += values[place].into() / share;
                gradient[place] += upstream[at].into() / share;
            }
        }
        let pooled = network::pool(cx, &map, Features::new(&on_source, channels), reduction)?;
        assert_near(pooled.values.to_vec()?, &expected);
        assert_near(
            network::pool_backward(cx, &map, &pooled.pooling, &on_target)?.to_vec()?,
            &gradient,
        );
        if reduction == Reduction::Sum {
            assert_near(
                network::unpool(cx, &map, Features::new(&on_target, channels))?.to_vec()?,
                &gradient,
            );
        }
    }
    Ok(())
}

#[apply(backends)]
fn pooling_follows_any_geometry_and_type(stream: Stream) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        for random in &mut [1, 2, 3].map(Random) {
            assert_pools(cx, random, f16::from_f32, 1e-3)?;
            assert_pools(cx, random, bf16::from_f32, 8e-3)?;
            assert_pools(cx, random, f32::from, 1e-5)?;
            assert_pools(cx, random, f64::from, 1e-12)?;
        }
        Ok(())
    })
}

#[apply(backends)]
fn both_ways_down_find_the_maximum_and_a_nan_wins(stream: Stream) -> Result<()> {
    let cx = Context::new(stream);
    let fine = build(&cx, &[[[0, 0, 0], [1, 0, 0]].into()])?;
    let values = cx.upload(&[1.0f32, f32::NAN, 2.0, 5.0, 5.0, f32::NAN])?;
    for coarse in [topology::coarsen(&cx, &fine, 2)?, topology::conv_grid(&cx, &fine, 2, 2)?] {
        let map = network::kernel_map(&cx, &fine, &coarse, ConvGeometry::new(2, 2))?;
        let pooled = network::pool(&cx, &map, Features::new(&values, 3), Reduction::Max)?;
        assert_eq!(format!("{:?}", pooled.values.to_vec()?), "[5.0, NaN, NaN]");

        let other = network::kernel_map(&cx, &fine, &fine, ConvGeometry::new(1, 1))?;
        assert_fails(network::pool_backward(&cx, &other, &pooled.pooling, &values), "another map");
        assert_fails(network::unpool(&cx, &map, Features::new(&values, 3)), "`features`");
    }
    Ok(())
}

/// A GPU visits the rows of so large a map in another order.
#[apply(backends)]
fn a_sorted_map_pools_its_own_rows(stream: Stream) -> Result<()> {
    let pooled = |cx: &Context| -> Result<_> {
        let grid = build(cx, &[Random(4).blob([0; 3], 30, 50_000)])?;
        let map = network::kernel_map(cx, &grid, &grid, ConvGeometry::new(3, 1))?;
        let members = cx.upload(&Vec::from_iter((0..grid.voxel_count()).map(|row| row as f32)))?;
        let pooled = network::pool(cx, &map, Features::new(&members, 1), Reduction::Max)?;
        let gradient = network::pool_backward(cx, &map, &pooled.pooling, &members)?;
        Ok([pooled.values.to_vec()?, gradient.to_vec()?])
    };
    let found = pooled(&Context::new(stream))?;
    assert!(
        found[0].len() > 1 << 15 && found[0].iter().zip(0..).all(|(&most, row)| most >= row as f32)
    );
    assert!(found == pooled(&Context::new(Stream::host()))?);
    Ok(())
}
