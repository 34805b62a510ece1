//! MLS and displaced interpolation, against the same mathematics in f64 and its finite differences.

use cuscratch::bvh::{Heads, KnnOptions, MlsFit, MlsOptions, Upstream};
use cuscratch::{Arena, ArenaPool, Graph};

use crate::bvh::knn::upload;
use crate::support::*;

#[track_caller]
fn assert_close(found: &[f32], expected: &[f64], tolerance: f64) {
    assert_eq!(found.len(), expected.len());
    let typical = expected.iter().map(|e| e.abs()).sum::<f64>() / expected.len() as f64;
    for (at, (&found, expected)) in found.iter().zip(expected).enumerate() {
        assert!(
            (f64::from(found) - expected).abs() <= tolerance * (expected.abs() + typical),
            "at {at}: {found} for {expected}"
        );
    }
}

fn check_mls<const D: usize, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    channels: usize,
    options: MlsOptions,
) -> Result<()> {
    let (random, k) = (&mut Random(5), options.k);
    let (points, queries) = (
        [90, 0, 70].map(|len| random.points::<D>(len)),
        [30, 0, 11].map(|len| random.points::<D>(len)),
    );
    let field =
        |point: &[f32; D], c: usize| (3.0 * point[0] + c as f32).sin() * (2.0 * point[D - 1]).exp();
    let features = Vec::from_iter(
        points.iter().flatten().flat_map(|point| (0..channels).map(move |c| field(point, c))),
    );
    let upstream = [1, D].map(|parts| random.numbers(41 * parts * channels));

    let (mut results, mut for_features, mut for_queries) =
        ([Vec::new(), Vec::new()], vec![0.0; features.len()], Vec::new());
    let all = [0, 2]
        .into_iter()
        .flat_map(|sample| queries[sample].iter().map(move |query| (sample, query)));
    for (row, (sample, &query)) in all.enumerate() {
        let indices = Vec::from_iter(
            nearest(&points[sample], query, k).into_iter().map(|best| best.1 as usize),
        );
        let neighbors = Vec::from_iter(indices.iter().map(|&index| points[sample][index]));
        let feature = |j: usize, c: usize| (45 * sample + indices[j]) * channels + c;
        let gradient = |part: usize, c: usize| match part {
            0 => f64::from(upstream[0][row * channels + c]),
            _ => {
                f64::from(options.field_gradient)
                    * f64::from(upstream[1][(row * D + part - 1) * channels + c])
            }
        };
        let outputs = || (0..=D).flat_map(|part| (0..channels).map(move |c| (part, c)));
        let fitted = |weights: &[Vec<f64>], part: usize, c| {
            (0..k).map(|j| weights[part][j] * f64::from(features[feature(j, c)])).sum::<f64>()
        };
        let weights = influences(query.map(f64::from), &neighbors, options.fit);
        for (part, c) in outputs() {
            results[part.min(1)].push(fitted(&weights, part, c));
            (0..k)
                .for_each(|j| for_features[feature(j, c)] += gradient(part, c) * weights[part][j]);
        }
        let loss = |axis: usize, step: f64| {
            let moved =
                std::array::from_fn(|i| f64::from(query[i]) + if i == axis { step } else { 0.0 });
            let weights = influences(moved, &neighbors, options.fit);
            outputs().map(|(part, c)| gradient(part, c) * fitted(&weights, part, c)).sum::<f64>()
        };
        for_queries.extend((0..D).map(|axis| (loss(axis, 1e-6) - loss(axis, -1e-6)) / 2e-6));
    }

    let ((points, offsets), (queries, query_offsets)) =
        (upload(cx, &points)?, upload(cx, &queries)?);
    let (tree, stored) = (bvh::build(cx, (&points, &offsets))?, cx.upload(&features)?);
    let (queries, features) = ((&queries, &query_offsets), Features::new(&stored, channels));
    let fit = bvh::mls(cx, &tree, queries, features, options)?;
    assert_close(&fit.values.to_vec()?, &results[0], 1e-4);
    let [for_values, for_slopes] = [cx.upload(&upstream[0])?, cx.upload(&upstream[1])?];
    let mut upstream = Upstream::new(&fit.indices, &for_values);
    assert_eq!(fit.field_gradient.is_some(), options.field_gradient);
    if let Some(slopes) = &fit.field_gradient {
        assert_close(&slopes.to_vec()?, &results[1], 1e-4);
        upstream = upstream.with_field_gradient(&for_slopes);
    }
    let gradients = bvh::mls_backward(cx, &tree, queries, features, options, upstream)?;
    assert_close(&gradients.features.to_vec()?, &for_features, 1e-4);
    assert_close(gradients.queries.to_vec()?.as_flattened(), &for_queries, 1e-3);
    Ok(())
}

fn check_displaced<S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    heads: usize,
    channels: usize,
    k: usize,
) -> Result<()> {
    const POINTS: usize = 40;
    let random = &mut Random(6);
    let mut points = [0; 2].map(|_| random.points::<3>(POINTS));
    points[1][7] = points[1][3];
    // The first head is not displaced, so it hits its point, and a copy of that too.
    let queries =
        points.iter().flatten().flat_map(|point| (0..heads).map(move |head| (point, head)));
    let queries = Vec::from_iter(
        queries.map(|(point, head)| point.map(|c| c + head as f32 * 0.05 * random.normal())),
    );
    let [values, upstream, gathered_upstream] =
        [1, 1, k].map(|times| random.numbers(queries.len() * channels * times));

    let (mut indices, mut gathered, mut means) = (Vec::new(), Vec::new(), vec![0.0; values.len()]);
    let (mut for_mean, mut for_gather) = (means.clone(), means.clone());
    for (row, &query) in queries.iter().enumerate() {
        let sample = row / heads / POINTS;
        let best = nearest(&points[sample], query, k);
        let weight = |s: f32| {
            if best[0].0 <= 1e-12 { f64::from(s <= 1e-12) } else { 1.0 / (f64::from(s) + 1e-12) }
        };
        let total: f64 = best.iter().map(|best| weight(best.0)).sum();
        for &(s, index) in &best {
            indices.push(index);
            for c in 0..channels {
                let source =
                    ((sample * POINTS + index as usize) * heads + row % heads) * channels + c;
                means[row * channels + c] += weight(s) / total * f64::from(values[source]);
                for_mean[source] += weight(s) / total * f64::from(upstream[row * channels + c]);
                for_gather[source] += f64::from(gathered_upstream[gathered.len()]);
                gathered.push(values[source]);
            }
        }
    }

    let ((points, offsets), queries, values) =
        (upload(cx, &points)?, cx.upload(&queries)?, cx.upload(&values)?);
    let (tree, shape) =
        (bvh::build(cx, (&points, &offsets))?, Heads::new(&offsets, heads, channels, k)?);
    let found = bvh::displaced_knn(cx, &tree, &shape, &queries, KnnOptions::default())?.indices;
    assert_same(&found.to_vec()?, &indices);
    assert_same(&bvh::gather_neighbor_values(cx, &shape, &values, &found)?.to_vec()?, &gathered);
    let gradient =
        bvh::gather_neighbor_values_backward(cx, &shape, &found, &cx.upload(&gathered_upstream)?)?;
    assert_close(&gradient.to_vec()?, &for_gather, 1e-5);
    let mean = bvh::interpolate_displaced(cx, &tree, &shape, &queries, &values)?;
    assert_close(&mean.values.to_vec()?, &means, 1e-5);
    let (found, distances) = (&mean.nearest.indices, &mean.nearest.squared_distances);
    let gradient =
        bvh::interpolate_displaced_backward(cx, &shape, found, distances, &cx.upload(&upstream)?)?;
    assert_close(&gradient.to_vec()?, &for_mean, 1e-5);
    Ok(())
}

#[apply(backends)]
fn ragged_batches_are_interpolated_as_in_f64(stream: Stream) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        check_mls::<3, _, _>(cx, 4, MlsOptions::default().with_field_gradient())?;
        check_displaced(cx, 3, 4, 4)
    })
}

#[apply(backends)]
fn any_dimension_channels_and_k(
    stream: Stream,
    #[values((1, 6), (3, 8), (8, 16), (33, 64))] shape: (usize, usize),
) -> Result<()> {
    let (channels, options) = (shape.0, MlsOptions::default().with_k(shape.1));
    on_poisoned_memory(stream, |cx| {
        check_mls::<2, _, _>(cx, channels, options.with_field_gradient())?;
        check_mls::<3, _, _>(cx, channels, options)?;
        check_mls::<3, _, _>(cx, channels, options.with_field_gradient())?;
        check_mls::<3, _, _>(
            cx,
            channels,
            options.with_fit(MlsFit::Torchbvh).with_field_gradient(),
        )?;
        check_displaced(cx, 2, channels, shape.1 / 2)
    })
}

/// The values, the field gradient, and the gradients for a loss that is the sum of both.
fn fit_with_gradients<S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    points: &[[f32; 3]],
    queries: &[[f32; 3]],
    features: &[f32],
    options: MlsOptions,
) -> cuscratch::Result<[Vec<f32>; 4]> {
    let (tree, stored, queries) =
        (bvh::build(cx, &cx.upload(points)?)?, cx.upload(features)?, cx.upload(queries)?);
    let (features, options) = (Features::new(&stored, 1), options.with_field_gradient());
    let fit = bvh::mls(cx, &tree, &queries, features, options)?;
    let ones = cx.upload(&vec![1.0; 3 * queries.len()])?;
    let upstream =
        Upstream::new(&fit.indices, ones.view().slice(..queries.len())?).with_field_gradient(&ones);
    let gradients = bvh::mls_backward(cx, &tree, &queries, features, options, upstream)?;
    Ok([
        fit.values.to_vec()?,
        fit.field_gradient.unwrap().to_vec()?,
        gradients.features.to_vec()?,
        gradients.queries.cast()?.to_vec()?,
    ])
}

#[apply(backends)]
fn flat_straight_and_equal_neighbours_are_stable(stream: Stream) -> Result<()> {
    let cx = Context::new(stream);
    let lattice = Vec::from_iter(oracle::cube([0; 3], [5, 5, 0]).map(|v| v.map(|c| c as f32)));
    let line = Vec::from_iter((0..20).map(|i| [1.0, 2.0, -0.5].map(|c| c * i as f32)));
    let cases =
        [(lattice, [2.25, 3.5, 0.0]), (line, [7.25, 14.5, -3.625]), (vec![[1.0; 3]; 12], [1.0; 3])];
    for (points, within) in cases {
        for (spacing, shift) in [(1.0, 0.0), (1.0, 1000.0), (10.0, 0.0), (1e6, 0.0)] {
            let place = |point: &[f32; 3]| point.map(|c| c * spacing + shift);
            let (points, queries) = (
                Vec::from_iter(points.iter().map(place)),
                [place(&within), place(&[3.3, -2.0, 4.0])],
            );
            for options in [MlsOptions::default(), MlsOptions::default().with_fit(MlsFit::Torchbvh)]
            {
                let results =
                    fit_with_gradients(&cx, &points, &queries, &vec![7.0; points.len()], options)?;
                assert!(
                    results.iter().flatten().all(|value| value.is_finite()),
                    "{within:?} at {spacing}"
                );
                // torchbvh's fit keeps a constant only among the points.
                let kept = &results[0][..if options.fit == MlsFit::Damped { 2 } else { 1 }];
                let is_seven = |value: &f32| (value - 7.0).abs() < 1e-3;
                assert!(kept.iter().all(is_seven), "{within:?} at {spacing}: {kept:?}");
            }
        }
    }
    Ok(())
}

#[apply(backends)]
fn hits_give_their_mean(stream: Stream) -> Result<()> {
    let (cx, mut points) = (Context::new(stream), Random(7).points::<3>(50));
    points[9] = points[2];
    let (features, plain) = (Vec::from_iter((0..50).map(|i| i as f32)), MlsOptions::default());
    for options in [plain.with_k(4), plain.with_fit(MlsFit::Torchbvh)] {
        let [values, slopes, for_features, for_query] =
            fit_with_gradients(&cx, &points, &points[2..3], &features, options)?;
        assert_eq!((values[0], slopes, for_query), (5.5, vec![0.0; 3], vec![0.0; 3]));
        assert_eq!((for_features[2], for_features[9], for_features.iter().sum()), (0.5, 0.5, 1.0));
    }
    Ok(())
}

#[apply(backends)]
fn a_linear_field_is_found_at_any_scale(stream: Stream) -> Result<()> {
    let (cx, points) = (Context::new(stream), Random(7).points::<3>(200));
    for scale in [1e-25, 1e-9, 1e-3, 1.0, 1e6, 1e22] {
        let linear = |p: &[f32; 3]| 2.0 * p[0] - 3.0 * p[1] + 0.5 * p[2];
        let scaled = Vec::from_iter(points.iter().map(|point| point.map(|c| c * scale)));
        let (features, queries) =
            (Vec::from_iter(scaled.iter().map(linear)), [[0.4 * scale; 3], scaled[0]]);
        let [values, slopes, ..] = fit_with_gradients(
            &cx,
            &scaled,
            &queries,
            &features,
            MlsOptions::default().with_k(16),
        )?;
        assert_close(&values, &queries.map(|query| linear(&query).into()), 3e-3);
        assert_close(&slopes, &[2.0, -3.0, 0.5].repeat(2), 5e-3);
    }
    Ok(())
}

#[apply(backends)]
fn coefficients_sum_to_one_and_stay_small_on_any_neighbours(stream: Stream) -> Result<()> {
    const K: usize = 8;
    let cx = Context::new(stream);
    // Each point has a channel of its own, so the values are the coefficients.
    let channels = cx.upload(&Vec::from_iter((0..K * K).map(|at| f32::from(at / K == at % K))))?;
    for random in &mut Vec::from_iter((0..60).map(Random)) {
        let (sides, step) =
            ([0; 3].map(|_| random.pick(&[0.0, 1e-4, 1e-2, 1.0, 1.0])), random.pick(&[1e-6, 0.5]));
        let place = |at: [f32; 3]| [0, 1, 2].map(|i| (at[i] / step).round() * step * sides[i]);
        let points = Vec::from_iter(random.points(K).into_iter().map(place));
        let mut queries = points.clone();
        for reach in [1e-3, 0.3, 2.0, 1e4] {
            queries
                .extend(random.points::<3>(20).into_iter().map(|at| at.map(|c| (c - 0.3) * reach)));
        }
        let (tree, queries) = (bvh::build(&cx, &cx.upload(&points)?)?, cx.upload(&queries)?);
        let fit =
            bvh::mls(&cx, &tree, &queries, Features::new(&channels, K), MlsOptions::default())?;
        for row in fit.values.to_vec()?.chunks(K) {
            let (sum, size) = (row.iter().sum::<f32>(), row.iter().map(|c| c.abs()).sum::<f32>());
            assert!((sum - 1.0).abs() < 1e-6 && size <= 4.3, "{row:?}");
        }
    }
    Ok(())
}

#[apply(backends)]
fn bad_values_are_errors_or_harmless(stream: Stream) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let (mut points, unchecked) = (Random(8).points::<3>(300), cx.with_value_checks(false));
        (points[17], points[40], points[41]) =
            ([f32::NAN; 3], [f32::INFINITY; 3], [f32::NEG_INFINITY, 0.0, 0.0]);
        assert_fails(
            fit_with_gradients(cx, &points, &points, &[1.0; 300], MlsOptions::default()),
            "row 17 of `points`",
        );
        assert_fails(
            fit_with_gradients(cx, &points[50..], &points, &[1.0; 250], MlsOptions::default()),
            "row 17 of `queries`",
        );
        assert_fails(
            fit_with_gradients(cx, &points[50..], &points, &[1.0; 251], MlsOptions::default()),
            "`features`",
        );
        assert_eq!(
            fit_with_gradients(&unchecked, &points, &points, &[1.0; 300], MlsOptions::default())?
                [0][0],
            1.0
        );
        assert_eq!(
            fit_with_gradients(
                &unchecked,
                &[[f32::NAN; 3]; 99],
                &points,
                &[1.0; 99],
                MlsOptions::default()
            )?[0]
                .len(),
            300
        );
        assert!(
            fit_with_gradients(cx, &[], &[], &[], MlsOptions::default())?.iter().all(Vec::is_empty)
        );

        let (shape, values) =
            (Heads::new(&Offsets::uniform(2, 2)?, 1, 1, 1)?, cx.upload(&[1.0; 4])?);
        for bad in [2, -1, i64::MAX] {
            let indices = cx.upload(&[0, 1, bad, 1])?;
            assert_fails(bvh::gather_neighbor_values(cx, &shape, &values, &indices), "row 2 has");
            assert_fails(
                bvh::gather_neighbor_values_backward(cx, &shape, &indices, &values),
                "row 2 has",
            );
            assert_eq!(
                bvh::gather_neighbor_values(&unchecked, &shape, &values, &indices)?.to_vec()?,
                [1.0; 4]
            );
        }
        Ok(())
    })
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_graph_replays_a_build_with_its_queries_on_new_points() -> Result<()> {
    let (cx, random) = (Context::new(gpu()), &mut Random(10));
    let offsets = Offsets::from_counts([12_000, 0, 7000])?;
    let (points, queries) =
        (cx.upload(&random.points::<3>(19_000))?, cx.upload(&random.points(19_000))?);
    let stored = cx.upload(&random.numbers(19_000))?;
    let arena = ArenaPool::new(cx.output(), 16 << 20)?;
    let captured =
        cx.with_scratch_in::<Arena>(arena.clone()).with_output_in::<Arena>(arena.clone());
    let work = |cx: &cuscratch::AnyContext| {
        let tree = bvh::build(cx, (&points, &offsets))?;
        let (features, options) = (Features::new(&stored, 1), MlsOptions::default());
        let fit = bvh::mls(cx, &tree, (&queries, &offsets), features, options)?;
        let gradients = bvh::mls_backward(
            cx,
            &tree,
            (&queries, &offsets),
            features,
            options,
            Upstream::new(&fit.indices, &stored),
        )?;
        Ok((fit, gradients.queries))
    };
    // SAFETY: the inputs outlive the graph.
    let (graph, (fit, gradients)) = unsafe {
        assert!(matches!(
            Graph::capture(&arena, || work(&captured.erase())),
            Err(Error::Capture { .. })
        ));
        Graph::capture(&arena, || work(&captured.with_value_checks(false).erase()))?
    };
    for _ in 0..2 {
        let moved = cx.upload(&random.points::<3>(19_000))?;
        // SAFETY: both buffers are this large, and of this stream.
        unsafe {
            cuscratch::internal::copy(
                cx.stream(),
                points.device_ptr(),
                moved.device_ptr(),
                12 * 19_000,
            )?
        };
        graph.replay()?;
        let (expected, expected_gradients) = work(&cx.erase())?;
        assert_same(&fit.indices.to_vec()?, &expected.indices.to_vec()?);
        assert_same(&fit.values.to_vec()?, &expected.values.to_vec()?);
        assert_same(&gradients.to_vec()?, &expected_gradients.to_vec()?);
    }
    Ok(())
}
