//! Group norm, against its formulas in f64.

use cuscratch::kernel::Float;
use cuscratch::network::{NormOptions, NormViews};
use cuscratch::topology::{Capacity, FixedBatch};

use crate::support::floats::*;
use crate::support::*;

fn assert_follows_the_formulas<T: Float>(
    cx: &AnyContext,
    counts: &[usize],
    [groups, each]: [usize; 2],
) -> Result<()> {
    let (offsets, channels, mut random) =
        (Offsets::from_counts(counts.to_vec())?, groups * each, Random(each as u64));
    let len = offsets.total() * channels;
    let [mut x, mut upstream, mut skip, mut weight, mut bias] =
        [len, len, len, channels, channels].map(|len| normals(&mut random, len));
    x.iter_mut()
        .enumerate()
        .for_each(|(at, x)| *x += (at % channels / each + at / 999) as f64 % 7.0);
    weight[0] = 0.0;
    let [features, given, residual] =
        [&mut x, &mut upstream, &mut skip].map(|all| rounded::<T>(cx, all).unwrap());
    let [scales, shifts] = [&mut weight, &mut bias].map(|all| rounded::<T>(cx, all).unwrap());

    let (mut result, mut for_features) = (vec![0.0; len], vec![0.0; len]);
    let (mut for_weight, mut for_bias) = (vec![0.0; channels], vec![0.0; channels]);
    for (rows, group) in
        offsets.ranges().flat_map(|rows| (0..groups).map(move |group| (rows.clone(), group)))
    {
        let all = Vec::from_iter(
            (rows.start * channels..rows.end * channels).filter(|at| at % channels / each == group),
        );
        let mean_of = |term: &dyn Fn(usize) -> f64| {
            all.iter().map(|&at| term(at)).sum::<f64>() / all.len() as f64
        };
        let mean = mean_of(&|at| x[at]);
        let deviation = (mean_of(&|at| (x[at] - mean).powi(2)) + 1e-2).sqrt();
        let (normalized, pull) = (
            |at: usize| (x[at] - mean) / deviation,
            |at: usize| upstream[at] * weight[at % channels],
        );
        let (level, slope) = (mean_of(&pull), mean_of(&|at| pull(at) * normalized(at)));
        for &at in &all {
            result[at] = normalized(at) * weight[at % channels] + bias[at % channels] + skip[at];
            for_features[at] = (pull(at) - level - slope * normalized(at)) / deviation;
            for_weight[at % channels] += upstream[at] * normalized(at);
            for_bias[at % channels] += upstream[at];
        }
    }

    let options = NormOptions::default()
        .with_eps(1e-2)
        .with_affine(&scales, &shifts)
        .with_residual(&residual);
    let (features, case) = (Features::new(&features, channels), (counts, groups, each));
    let found = network::group_norm(cx, &offsets, features, groups, options)?;
    let gradients = network::group_norm_backward(
        cx,
        &offsets,
        features,
        groups,
        options,
        &found.statistics,
        &given,
    )?;
    assert_rounds(&found.values, &result, case);
    assert_rounds(&gradients.features, &for_features, case);
    assert_rounds(&gradients.weight, &for_weight, case);
    assert_rounds(&gradients.bias, &for_bias, case);
    assert_rounds(&gradients.residual.unwrap(), &upstream, case);
    Ok(())
}

#[apply(backends)]
fn each_member_and_group_has_its_own_statistics(stream: Stream) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        for (counts, shape) in [
            (&[][..], [2, 4]),
            (&[0, 0], [2, 4]),
            (&[1, 0, 2, 1], [3, 1]),
            (&[1024, 1024, 0, 2049], [2, 4]),
            (&[3; 40], [1, 5]),
            (&[0, 70, 33], [8, 36]),
        ] {
            for_each_float!(assert_follows_the_formulas(cx, counts, shape))?;
        }
        Ok(())
    })
}

#[apply(backends)]
fn a_large_mean_costs_no_digits_and_a_nan_stays_in_its_member(stream: Stream) -> Result<()> {
    let cx = &Context::new(stream).erase();
    let values = cx.upload(&[1.7e9 - 10.0, 1.7e9 + 10.0, f64::NAN, 1.0, -3e12, -3e12 - 1.0])?;
    let options = NormViews::<f64>::default().with_eps(0.0);
    let found =
        network::group_norm(cx, &Offsets::uniform(3, 2)?, Features::new(&values, 1), 1, options)?;
    assert_rounds(&found.values, &[-1.0, 1.0, f64::NAN, f64::NAN, 1.0, -1.0], ());
    Ok(())
}

#[apply(backends)]
fn rows_past_a_fixed_batchs_voxels_count_for_nothing(stream: Stream) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let grids = build(cx, &mixed_members(1))?;
        let mut fixed =
            FixedBatch::new(cx, grids.transforms(), Capacity::of(&grids).with_headroom(400))?;
        fixed.rebuild_from_ijk(cx, (&topology::coordinates(cx, &grids)?, grids.offsets()))?;
        let mut values = normals(&mut Random(2), 4 * grids.rows());
        let exact = rounded::<f32>(cx, &mut values)?;
        values.resize(4 * fixed.rows(), f64::NAN);
        let padded = rounded::<f32>(cx, &mut values)?;
        let [expected, found] = [(grids.offsets().into(), &exact), (fixed.offsets(), &padded)].map(
            |(members, values)| {
                let (features, options) =
                    (Features::new(values, 4), NormViews::<f32>::default().with_relu());
                let found = network::group_norm(cx, members, features, 2, options).unwrap();
                let gradients = network::group_norm_backward(
                    cx,
                    members,
                    features,
                    2,
                    options,
                    &found.statistics,
                    values,
                )
                .unwrap();
                [found.values, gradients.features, gradients.weight]
            },
        );
        for (found, expected) in found.iter().zip(&expected) {
            let mut expected = widened(expected);
            expected.resize(found.len(), 0.0);
            assert_rounds(found, &expected, ());
        }
        Ok(())
    })
}

#[test]
fn what_does_not_fit_is_named() -> Result<()> {
    let (cx, members, features) =
        (Context::new(Stream::host()), Offsets::uniform(1, 2)?, Features::new(&[0f32; 8], 4));
    let plain = NormViews::<f32>::default();
    assert_fails(network::group_norm(&cx, &members, features, 3, plain), "cannot be split into 3");
    assert_fails(network::group_norm(&cx, &members, features, 0, plain), "cannot be split into 0");
    assert_fails(
        network::group_norm(&cx, &Offsets::uniform(1, 3)?, features, 2, plain),
        "each of 3 rows",
    );
    let running = plain.with_running(&[0f32; 4], &[1f32; 4], false);
    assert_fails(network::group_norm(&cx, &members, features, 2, running), "no running ones");
    let of_batch = network::batch_norm(&cx, features, plain)?.statistics;
    assert_fails(
        network::group_norm_backward(&cx, &members, features, 4, plain, &of_batch, &[0f32; 8]),
        "`statistics`",
    );
    Ok(())
}
