//! Batch norm, against its formulas in f64.

use std::sync::{Barrier, Mutex};
use std::thread;

use cuscratch::kernel::{Float, bf16, f16};
use cuscratch::network::{AllReduce, ConvOptions, Direction, Filter, NormOptions, NormViews};
use cuscratch::{AnyBuffer, View};

use crate::support::*;

/// One channel's rows, and its parameters.
struct Channel {
    values: Vec<f64>,
    residual: Vec<f64>,
    upstream: Vec<f64>,
    affine: [f64; 2],
    given: Option<[f64; 2]>,
    has_relu: bool,
}

/// The result, its gradients for the values, residual, weight and bias, and then the statistics.
fn expected(channel: &Channel) -> [Vec<f64>; 6] {
    let Channel { values, residual, upstream, affine: [weight, bias], given, has_relu } = channel;
    let rows = 0..values.len();
    let sum = |term: &dyn Fn(usize) -> f64| rows.clone().map(term).sum::<f64>();
    let (count, mean) = (rows.len() as f64, sum(&|i| values[i]) / rows.len() as f64);
    let [mean, variance] = given.unwrap_or([mean, sum(&|i| (values[i] - mean).powi(2)) / count]);
    let deviation = (variance + 1e-5).sqrt();
    let unit = |i: usize| (values[i] - mean) / deviation;
    let raw = |i: usize| unit(i) * weight + bias + residual[i];
    let backward = |i: usize| if *has_relu && raw(i) <= 0.0 { 0.0 } else { upstream[i] };
    let (for_bias, for_weight) = (sum(&backward), sum(&|i| backward(i) * unit(i)));
    let taken = |i| if given.is_some() { 0.0 } else { (for_bias + unit(i) * for_weight) / count };
    [
        rows.clone().map(|i| if *has_relu { raw(i).max(0.0) } else { raw(i) }).collect(),
        rows.clone().map(|i| (backward(i) - taken(i)) * weight / deviation).collect(),
        rows.map(backward).collect(),
        vec![for_weight],
        vec![for_bias],
        vec![mean, variance * count / (count - 1.0)],
    ]
}

fn column<T: Copy + Into<f64>>(all: &[T], channels: usize, at: usize) -> Vec<f64> {
    all.iter().skip(at).step_by(channels).map(|&value| value.into()).collect()
}

#[track_caller]
fn assert_near(found: &[f64], expected: &[f64], tolerance: f64) {
    let scale = expected.iter().fold(1.0, |most, value| value.abs().max(most));
    let is_near = |(a, b): (&f64, &f64)| (a - b).abs() <= tolerance * scale;
    assert!(found.len() == expected.len() && found.iter().zip(expected).all(is_near));
}

fn assert_normalizes<T: Float + Into<f64>, W: Float + Into<f64>>(
    cx: &AnyContext,
    random: &mut Random,
    (value, weight): (impl Fn(f32) -> T + Copy, impl Fn(f32) -> W),
    tolerance: f64,
) -> Result<()> {
    let (rows, channels) =
        random.pick(&[(5, 1), (17, 3), (3000, 8), (700, 96), (40, 264), (90, 37), (33_000, 8)]);
    let [has_affine, has_residual, has_relu, is_given, is_aligned] =
        [(); 5].map(|()| random.pick(&[true, true, false]));
    let (is_given, skipped) = (!is_given, usize::from(!is_aligned));
    let arrays = [(); 3]
        .map(|()| Vec::from_iter(random.numbers(skipped + rows * channels).into_iter().map(value)));
    let parameters =
        [(); 4].map(|()| Vec::from_iter((0..channels).map(|_| weight(0.5 + random.unit()))));
    let on_device =
        arrays.iter().map(|array| cx.upload(array)).collect::<cuscratch::Result<Vec<_>>>()?;
    let [values, residual, upstream] =
        [0, 1, 2].map(|i| on_device[i].view().slice(skipped..).unwrap());
    let [scales, shifts, mut means, mut variances] =
        parameters.each_ref().map(|of| cx.upload(of).unwrap());
    let given = [cx.upload(&means)?, cx.upload(&variances)?];

    let mut norm = NormOptions::default().with_momentum(0.25);
    norm.relu = has_relu;
    norm = if has_affine { norm.with_affine(&scales, &shifts) } else { norm };
    norm = if has_residual { norm.with_residual(residual) } else { norm };
    norm = if is_given {
        norm.with_running(&given[0], &given[1], false)
    } else {
        norm.with_running(&mut means, &mut variances, true)
    };
    // An all-reduce over one process changes nothing, but few rows then go the way of many.
    norm = if random.pick(&[true, false]) {
        norm.with_all_reduce(AllReduce(&|_| Ok(())))
    } else {
        norm
    };
    let features = Features::new(values, channels);
    let result = network::batch_norm(cx, features, norm)?;
    let backward = network::batch_norm_backward(cx, features, norm, &result.statistics, upstream)?;
    assert_eq!(backward.residual.is_some(), has_residual);

    let of_rows = [Some(result.values), Some(backward.features), backward.residual];
    let of_rows = of_rows.map(|found| found.map(|found| found.to_vec().unwrap()));
    let of_channels =
        [backward.weight, backward.bias, means, variances].map(|found| found.to_vec().unwrap());
    for at in 0..channels {
        let [values, residual, upstream] =
            arrays.each_ref().map(|all| column(&all[skipped..], channels, at));
        let own = parameters.each_ref().map(|all| all[at].into());
        let expected = expected(&Channel {
            residual: if has_residual { residual } else { vec![0.0; rows] },
            affine: if has_affine { [own[0], own[1]] } else { [1.0, 0.0] },
            given: is_given.then_some([own[2], own[3]]),
            values,
            upstream,
            has_relu,
        });
        for (found, expected) in of_rows.iter().zip(&expected) {
            found
                .iter()
                .for_each(|found| assert_near(&column(found, channels, at), expected, tolerance));
        }
        let moved = |i: usize| {
            if is_given { own[2 + i] } else { 0.75 * own[2 + i] + 0.25 * expected[5][i] }
        };
        for (found, expected) in
            of_channels.iter().zip([expected[3][0], expected[4][0], moved(0), moved(1)])
        {
            assert_near(&[found[at].into()], &[expected], tolerance);
        }
    }
    Ok(())
}

#[apply(backends)]
fn norms_and_their_gradients_follow_the_formulas(stream: Stream) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        for random in &mut Vec::from_iter((0..12).map(Random)) {
            assert_normalizes(cx, random, (f16::from_f32, f32::from), 1e-3)?;
            assert_normalizes(cx, random, (bf16::from_f32, bf16::from_f32), 8e-3)?;
            assert_normalizes(cx, random, (f32::from, f32::from), 5e-5)?;
            assert_normalizes(cx, random, (f64::from, f64::from), 1e-11)?;
        }
        Ok(())
    })
}

#[apply(backends)]
fn a_large_mean_costs_the_variance_no_digits(stream: Stream) -> Result<()> {
    let cx = Context::new(stream);
    let values =
        cx.upload(&Vec::from_iter((0..2_000_000).map(|i| 10_000.0 + (i / 4 % 3) as f32 / 8.0)))?;
    let (mut mean, mut variance) = (cx.upload(&[0.0f32; 4])?, cx.upload(&[0.0f32; 4])?);
    let running =
        NormOptions::default().with_running(&mut mean, &mut variance, true).with_momentum(1.0);
    let norm = |options| network::batch_norm(&cx, Features::new(&values, 4), options);
    assert!(norm(running)?.values.to_vec()? == norm(NormOptions::default())?.values.to_vec()?);
    assert_eq!(mean.to_vec()?, [10_000.125; 4]);
    assert!(variance.to_vec()?.iter().all(|found| (found * 96.0 - 1.0).abs() < 1e-4));
    Ok(())
}

#[apply(backends)]
fn too_few_rows_leave_the_running_statistics(stream: Stream) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let (values, affine) = (cx.upload(&[7.0f32])?, cx.upload(&[3.0f32])?);
        let (mut mean, mut variance) = (cx.upload(&[0.5f32])?, cx.upload(&[2.0f32])?);
        for rows in [0, 1] {
            let values = values.view().slice(..rows)?;
            let (features, norm) =
                (Features::new(values, 1), NormOptions::default().with_affine(&affine, &affine));
            let norm = norm.with_running(&mut mean, &mut variance, true);
            let result = network::batch_norm(cx, features, norm)?;
            assert_eq!(result.values.to_vec()?, vec![3.0; rows]);
            let backward =
                network::batch_norm_backward(cx, features, norm, &result.statistics, values)?;
            assert_eq!(
                [backward.weight.to_vec()?, backward.bias.to_vec()?].concat(),
                [0.0, 7.0 * rows as f32]
            );
            assert_eq!([mean.to_vec()?, variance.to_vec()?].concat(), [0.5, 2.0]);
        }
        Ok(())
    })
}

/// The result, and its gradients for the features and the weight.
fn passes(
    cx: &Context,
    [values, upstream]: [&[f32]; 2],
    all_reduce: Option<AllReduce<'_>>,
) -> Result<[Vec<f32>; 3]> {
    let (values, upstream) = (cx.upload(values)?, cx.upload(upstream)?);
    let (features, norm) = (Features::new(&values, 4), NormViews::<f32>::default().with_relu());
    let norm = all_reduce.map_or(norm, |all_reduce| norm.with_all_reduce(all_reduce));
    let result = network::batch_norm(cx, features, norm)?;
    let backward = network::batch_norm_backward(cx, features, norm, &result.statistics, &upstream)?;
    Ok([result.values.to_vec()?, backward.features.to_vec()?, backward.weight.to_vec()?])
}

#[apply(backends)]
fn two_threads_with_an_all_reduce_equal_one_large_batch(stream: Stream) -> Result<()> {
    let (values, upstream) = (Random(1).numbers(4000), Random(2).numbers(4000));
    let whole = passes(&Context::new(stream.clone()), [&values, &upstream], None)?;
    for split in [1200, 0] {
        let (shares, barrier) = (Mutex::new([vec![], vec![]]), Barrier::new(2));
        let run = |rank: usize| {
            let cx = Context::new(Stream::new(stream.device())?);
            let all_reduce = |totals: &mut Buffer<f64, AnyBuffer>| {
                let own = totals.to_vec()?;
                shares.lock().unwrap()[rank] = own;
                barrier.wait();
                let [a, b] = shares.lock().unwrap().clone();
                barrier.wait();
                *totals =
                    cx.erase().upload(&Vec::from_iter(a.iter().zip(b).map(|(a, b)| a + b)))?;
                Ok(())
            };
            let rows = [0..split, split..4000][rank].clone();
            passes(&cx, [&values[rows.clone()], &upstream[rows]], Some(AllReduce(&all_reduce)))
        };
        let [first, second] = thread::scope(|scope| {
            [0, 1].map(|rank| scope.spawn(move || run(rank))).map(|it| it.join().unwrap())
        });
        let (first, second) = (first?, second?);
        let summed = first[2].iter().zip(&second[2]).map(|(a, b)| a + b).collect();
        let joined =
            [[&first[0][..], &second[0]].concat(), [&first[1][..], &second[1]].concat(), summed];
        for (found, expected) in joined.iter().zip(&whole) {
            assert_near(&column(found, 1, 0), &column(expected, 1, 0), 1e-5);
        }
    }
    Ok(())
}

#[apply(backends)]
fn a_mean_far_above_the_deviation_costs_no_digits(
    stream: Stream,
    #[values(500, 40_000)] rows: usize,
) -> Result<()> {
    fn check<T: Float + Into<f64>>(
        cx: &Context,
        [values, upstream]: [Vec<T>; 2],
        is_shared: bool,
    ) -> Result<()> {
        let stored = [cx.upload(&values)?, cx.upload(&upstream)?];
        let (features, mut norm) = (Features::new(&stored[0], 1), NormViews::<T>::default());
        norm = if is_shared { norm.with_all_reduce(AllReduce(&|_| Ok(()))) } else { norm };
        let result = network::batch_norm(cx, features, norm)?;
        let backward =
            network::batch_norm_backward(cx, features, norm, &result.statistics, &stored[1])?;
        let expected = expected(&Channel {
            values: values.iter().map(|&value| value.into() - 1.7e9).collect(),
            residual: vec![0.0; values.len()],
            upstream: column(&upstream, 1, 0),
            affine: [1.0, 0.0],
            given: None,
            has_relu: false,
        });
        for (found, at) in [(result.values, 0), (backward.features, 1), (backward.weight, 3)] {
            assert_near(&column(&found.to_vec()?, 1, 0), &expected[at], 2e-5);
        }
        Ok(())
    }
    let (cx, noise) = (Context::new(stream), Random(3).numbers(rows));
    let upstream = Vec::from_iter(noise.iter().map(|noise| 1.0 + noise * noise * noise));
    let seconds = Vec::from_iter(noise.iter().map(|&noise| 1.7e9 + 10.0 * f64::from(noise)));
    for is_shared in [false, true] {
        check(&cx, [seconds.clone(), column(&upstream, 1, 0)], is_shared)?;
    }
    check(&cx, [noise.iter().map(|noise| 1.7e9 + 1000.0 * noise).collect(), upstream], false)
}

#[apply(backends)]
fn a_folded_norm_equals_a_separate_one(stream: Stream) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let random = &mut Random(7);
        let fine = build(cx, &[random.blob([0; 3], 8, 700)])?;
        let map = network::kernel_map(
            cx,
            &fine,
            &topology::conv_grid(cx, &fine, 3, 2)?,
            ConvGeometry::new(3, 2),
        )?;
        for (channels, groups) in [(32, 1), (6, 2), (10, 10)] {
            let mut numbers = |len| cx.upload(&random.numbers(len));
            let (weight, bias) = (numbers(27 * channels * channels / groups)?, numbers(channels)?);
            let (sources, targets) =
                (numbers(map.source_rows() * channels)?, numbers(map.target_rows() * channels)?);
            let (mean, variance) = (numbers(channels)?, cx.upload(&vec![3.0; channels])?);
            let filter = Filter::new(&weight, channels);
            let forward = ConvOptions::default().with_groups(groups).with_bias(&bias);
            let norm = NormOptions::default()
                .with_running(&mean, &variance, false)
                .with_affine(&bias, &mean);
            let rows = |values| Features::new(View::from(values), channels);
            let (down, up) =
                (norm.with_residual(&targets).with_relu(), norm.with_residual(&sources));
            let back = forward.with_direction(Direction::Transposed);
            for (values, options, norm) in [(&sources, forward, down), (&targets, back, up)] {
                let folded =
                    network::conv(cx, &map, rows(values), filter, options.with_norm(norm))?;
                let plain = network::conv(cx, &map, rows(values), filter, options)?;
                let apart = network::batch_norm(cx, Features::new(&plain, channels), norm)?.values;
                assert_near(
                    &column(&folded.to_vec()?, 1, 0),
                    &column(&apart.to_vec()?, 1, 0),
                    1e-5,
                );
            }
            let unfoldable = network::conv(
                cx,
                &map,
                rows(&sources),
                filter,
                forward.with_norm(NormOptions::default()),
            );
            assert_fails(unfoldable, "call `batch_norm` instead");
        }
        Ok(())
    })
}

#[test]
fn bad_norms_are_errors() -> Result<()> {
    let (cx, six, one) = (Context::new(Stream::host()), [0.0f32; 6], [1.0f32]);
    let run = |channels, norm| network::batch_norm(&cx, Features::new(&six, channels), norm);
    let plain = NormOptions::default();
    assert_fails(run(0, plain), "from 1 to 2^24 channels");
    assert_fails(run(4, plain), "`features`");
    assert_fails(run(2, plain.with_affine(&one, &one)), "`weight`");
    assert_fails(run(1, plain.with_running(&one, &six, false)), "`running_var`");
    assert_fails(run(1, plain.with_residual(&one)), "`residual`");
    assert_fails(run(1, plain.with_eps(f64::NAN)), "`eps`");
    let shorten =
        |totals: &mut Buffer<f64, AnyBuffer>| cx.erase().upload(&[0.0]).map(|one| *totals = one);
    assert_fails(run(1, plain.with_all_reduce(AllReduce(&shorten))), "another length");

    let (mut mean, mut variance) = (cx.upload(&one)?, cx.upload(&one)?);
    assert_fails(run(1, plain.with_running(&one, &one, true)), "that it may write");
    let running = plain.with_running(&mut mean, &mut variance, true).with_momentum(1.5);
    assert_fails(network::batch_norm(&cx, Features::new(&six, 1), running), "`momentum`");
    let of_two = run(2, plain)?.statistics;
    assert_fails(
        network::batch_norm_backward(&cx, Features::new(&six, 3), plain, &of_two, &six),
        "`statistics`",
    );
    Ok(())
}
