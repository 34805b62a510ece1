//! The workloads of `points.tsv`, each with its tree's build. It needs `CUSCRATCH_DATA`.

mod support;

use cuscratch::bvh::{
    FpsMode, FpsOptions, Heads, KnnOptions, MlsOptions, Nearest, Sampled, Upstream,
};
use cuscratch::prelude::*;
#[cfg(feature = "torch")]
use cuscratch::torch::tch::Tensor;
use cuscratch::{AnyBuffer, AnyContext};
use support::interpolation::{Given, assert_adjoint};
use support::random::Random;
use support::{Bench, MIB, Measured, data, fit, milliseconds, scan, verdict};

const COLUMNS: [&str; 7] = ["case", "op", "ms", "torch_ms", "target_ms", "time", "scratch_mib"];
const K: usize = 8;
/// The number of queries whose results are checked.
const CHECKED: usize = 8;

fn main() -> anyhow::Result<()> {
    let mut bench = Bench::new(&COLUMNS)?;
    for row in support::rows(include_str!("points.tsv")) {
        let (case, op, random) = (row["case"], row["op"], &mut Random(1));
        let (name, parts) = (format!("{case}/{op}"), Vec::from_iter(case.split('_')));
        let setting = |letter: char| {
            parts[1..].iter().find_map(|part| part.strip_prefix(letter)?.parse().ok()).unwrap()
        };
        let measured = match op {
            "knn" if case == "plane1m" => knn::<2>(
                &mut bench,
                &name,
                &random.points(1_000_000),
                Some(&random.points(1_000_000)),
                &samples(case),
            )?,
            "knn" => match own_points(case, random) {
                Some(points) => {
                    knn(&mut bench, &name, &points, None, &Offsets::uniform(1, points.len())?)?
                }
                None => {
                    let [points, queries] =
                        [0; 2].map(|_| random.points::<3>(samples(case).total()));
                    knn(&mut bench, &name, &points, Some(&queries), &samples(case))?
                }
            },
            "mls_forward" | "mls_forward_backward" => {
                mls(&mut bench, &name, &samples(parts[0]), setting('c'), setting('k'))?
            }
            "displaced_forward_backward" => displaced(
                &mut bench,
                &name,
                &samples(parts[0]),
                [setting('h'), setting('c'), setting('k')],
            )?,
            "fps" => fps(&mut bench, &name, case, FpsMode::ExactBucketed)?,
            "fps_approximate" => {
                fps(&mut bench, &name, case, FpsMode::ApproxBucketed(Default::default()))?
            }
            other => panic!("no operator is called {other}"),
        };
        let Some(measured) = measured else { continue };
        bench.record(&[
            case.into(),
            op.into(),
            milliseconds(measured.median_ms),
            milliseconds(measured.torch_median_ms),
            row["target_ms"].into(),
            verdict(measured.median_ms <= row["target_ms"].parse()?),
            format!("{:.1}", measured.scratch_bytes as f64 / MIB),
        ]);
    }
    bench.finish();
    Ok(())
}

fn samples(case: &str) -> Offsets {
    let offsets = match case {
        "uniform10k" => Offsets::uniform(1, 10_000),
        "uniform100k" => Offsets::uniform(1, 100_000),
        "uniform1m" | "plane1m" => Offsets::uniform(1, 1_000_000),
        "uniform10m" => Offsets::uniform(1, 10_000_000),
        "batch16x16k" => Offsets::uniform(16, 16_384),
        "batch32x1k" => Offsets::uniform(32, 1024),
        "batch8x16k" => Offsets::uniform(8, 16_384),
        "ragged64" => Offsets::from_counts((0..64).map(|i| 1000 + 7919 * i % 15_000)),
        other => panic!("no case is called {other}"),
    };
    offsets.unwrap()
}

/// The cases that query their own points.
fn own_points(case: &str, random: &mut Random) -> Option<Vec<[f32; 3]>> {
    match case {
        "clustered1m" => {
            let blobs = Vec::from_iter(
                random
                    .points::<3>(100)
                    .into_iter()
                    .map(|centre| (centre, 10f32.powf(-3.5 + 2.0 * random.unit()))),
            );
            let points = blobs.iter().cycle().take(1_000_000);
            Some(
                points.map(|(centre, sigma)| centre.map(|c| c + sigma * random.normal())).collect(),
            )
        }
        "outlier100k" => Some([vec![[1e6; 3]], random.points(99_999)].concat()),
        "identical1m" => Some(vec![[0.5; 3]; 1_000_000]),
        "lidar_nuscenes" | "indoor_room_scan1" | "object_igea" => Some(data::scan(case)),
        _ => None,
    }
}

fn knn<const D: usize>(
    bench: &mut Bench,
    name: &str,
    points: &[[f32; D]],
    queries: Option<&[[f32; D]]>,
    offsets: &Offsets,
) -> anyhow::Result<Option<Measured>> {
    // Own points are passed as queries like any others, as the peers were given them.
    let queries = queries.unwrap_or(points);
    let (stored_points, stored_queries) = (bench.cx.upload(points)?, bench.cx.upload(queries)?);
    let call = |cx: &AnyContext| {
        let tree = bvh::build(cx, (&stored_points, offsets))?;
        bvh::knn(cx, &tree, (&stored_queries, offsets), K, KnnOptions::default())
    };
    let check = |nearest: &Nearest<D, AnyBuffer>| {
        let last = offsets.ranges().last().unwrap();
        for query in last.clone().step_by(last.len() / CHECKED) {
            let found =
                nearest.indices.view().slice(K * query..K * (query + 1)).unwrap().to_vec().unwrap();
            assert!(
                scan::nearest(&points[last.clone()], queries[query], K)
                    .iter()
                    .map(|best| best.1)
                    .eq(found)
            );
        }
    };
    let measured = bench.measure(name, call, check);
    #[cfg(feature = "torch")]
    bench.through_tensors(name, &measured, |bench| {
        let [points, queries] = [&stored_points, &stored_queries]
            .map(|rows| bench.tensor::<f32>(rows, &[-1, D as i64]));
        move |ops| {
            ops.knn(
                &ops.build_bvh((&points, offsets))?,
                (&queries, offsets),
                K,
                KnnOptions::default(),
            )
        }
    });
    Ok(measured)
}

fn mls(
    bench: &mut Bench,
    name: &str,
    offsets: &Offsets,
    channels: usize,
    k: usize,
) -> anyhow::Result<Option<Measured>> {
    let cx = bench.cx.clone();
    let given = Given::new(offsets, 1, channels);
    let (points, queries, [values, upstream]) = given.upload(&cx)?;
    let (features, options) = (Features::new(&values, channels), MlsOptions::default().with_k(k));
    let call = |cx: &AnyContext| {
        let tree = bvh::build(cx, (&points, offsets))?;
        let fit = bvh::mls(cx, &tree, (&queries, offsets), features, options)?;
        if !name.ends_with("backward") {
            return Ok((fit.values, None));
        }
        let upstream = Upstream::new(&fit.indices, &upstream);
        let pull = bvh::mls_backward(cx, &tree, (&queries, offsets), features, options, upstream)?;
        Ok((fit.values, Some(pull.features)))
    };
    let measured = bench.measure(name, call, |(found, gradient)| {
        given.assert_interpolated(found, k, |query, neighbors| {
            fit::influences(query.map(f64::from), neighbors, false).swap_remove(0)
        });
        gradient
            .iter()
            .for_each(|gradient| assert_adjoint([found, gradient], [&upstream, &values]));
    });
    #[cfg(feature = "torch")]
    bench.through_tensors(name, &measured, |bench| {
        let (points, learns) = (bench.tensor::<f32>(&points, &[-1, 3]), name.ends_with("backward"));
        let queries = bench.tensor::<f32>(&queries, &[-1, 3]).set_requires_grad(learns);
        let values = bench.tensor::<f32>(&values, &[-1, channels as i64]).set_requires_grad(learns);
        move |ops| {
            let fit = ops
                .mls_interpolate((&points, offsets), (&queries, offsets), &values, options)?
                .values;
            let gradients =
                learns.then(|| Tensor::run_backward(&[&fit], &[&values, &queries], false, false));
            Ok((fit, gradients))
        }
    });
    Ok(measured)
}

fn displaced(
    bench: &mut Bench,
    name: &str,
    offsets: &Offsets,
    [heads, channels, k]: [usize; 3],
) -> anyhow::Result<Option<Measured>> {
    let (cx, shape) = (bench.cx.clone(), Heads::new(offsets, heads, channels, k)?);
    let given = Given::new(offsets, heads, channels);
    let (points, queries, [values, upstream]) = given.upload(&cx)?;
    let call = |cx: &AnyContext| {
        let tree = bvh::build(cx, (&points, offsets))?;
        let mixed = bvh::interpolate_displaced(cx, &tree, &shape, &queries, &values)?;
        let (indices, distances) = (&mixed.nearest.indices, &mixed.nearest.squared_distances);
        let pull = bvh::interpolate_displaced_backward(cx, &shape, indices, distances, &upstream)?;
        Ok((mixed.values, pull))
    };
    let measured = bench.measure(name, call, |(found, gradient)| {
        given.assert_interpolated(found, k, |query, neighbors| {
            let inverse = |&point| 1.0 / (f64::from(scan::squared_distance(query, point)) + 1e-12);
            let total: f64 = neighbors.iter().map(inverse).sum();
            neighbors.iter().map(|point| inverse(point) / total).collect()
        });
        assert_adjoint([found, gradient], [&upstream, &values]);
    });
    #[cfg(feature = "torch")]
    bench.through_tensors(name, &measured, |bench| {
        let [b, n, h] =
            [offsets.members(), offsets.total() / offsets.members(), heads].map(|len| len as i64);
        let (points, queries) = (
            bench.tensor::<f32>(&points, &[b, n, 3]),
            bench.tensor::<f32>(&queries, &[b, n, h, 3]),
        );
        let values = bench.tensor::<f32>(&values, &[b, n, h, -1]).set_requires_grad(true);
        move |ops| {
            let mixed = ops.interpolate_displaced(&points, &queries, &values, k)?;
            Ok(Tensor::run_backward(&[mixed], &[&values], false, false))
        }
    });
    Ok(measured)
}

fn fps(
    bench: &mut Bench,
    name: &str,
    case: &str,
    mode: FpsMode,
) -> anyhow::Result<Option<Measured>> {
    let (cloud, count) = case.split_once("_to_").unwrap();
    let (count, random): (usize, _) = (count.parse()?, &mut Random(1));
    let (points, offsets) = match own_points(cloud, random) {
        Some(points) => (points.clone(), Offsets::uniform(1, points.len())?),
        None => (random.points(samples(cloud).total()), samples(cloud)),
    };
    let (stored, options) = (bench.cx.upload(&points)?, FpsOptions::default().with_mode(mode));
    let check = |sampled: &Sampled<3, AnyBuffer>| {
        let last = &points[offsets.ranges().last().unwrap()];
        let indices = sampled.indices.to_vec().unwrap().split_off(sampled.indices.len() - count);
        let exact = if mode == FpsMode::ExactBucketed { 256 } else { CHECKED };
        assert_eq!(indices[..exact], scan::farthest(last, 0, exact));
        let counts = sampled.anchor_counts.to_vec().unwrap();
        assert_eq!(counts.iter().sum::<i32>() as usize, points.len());
    };
    let measured =
        bench.measure(name, |cx| bvh::fps(cx, (&stored, &offsets), count, options), check);
    #[cfg(feature = "torch")]
    bench.through_tensors(name, &measured, |bench| {
        let points = bench.tensor::<f32>(&stored, &[offsets.members() as i64, -1, 3]);
        move |ops| ops.fps(&points, count, options)
    });
    Ok(measured)
}
