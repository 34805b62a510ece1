//! The workloads of `points.tsv`, each with its tree's build. It needs `CUSCRATCH_DATA`.

mod support;

use cuscratch::AnyContext;
use cuscratch::bvh::{Heads, MlsOptions, Upstream};
use cuscratch::prelude::*;
#[cfg(feature = "torch")]
use cuscratch::torch::tch::Tensor;
use cuscratch_kit::interpolation::{Given, assert_adjoint};
use cuscratch_kit::random::Random;
use cuscratch_kit::{data, fit, scan};
use support::searches::{self, knn};
use support::{Bench, Measured, TIMED_COLUMNS};

const K: usize = 8;

fn main() -> anyhow::Result<()> {
    let mut bench = Bench::new(&TIMED_COLUMNS)?;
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
                K,
            )?,
            "knn" => match own_points(case, random) {
                Some(points) => {
                    knn(&mut bench, &name, &points, None, &Offsets::uniform(1, points.len())?, K)?
                }
                None => {
                    let [points, queries] =
                        [0; 2].map(|_| random.points::<3>(samples(case).total()));
                    knn(&mut bench, &name, &points, Some(&queries), &samples(case), K)?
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
            "fps" => fps(&mut bench, &name, case)?,
            other => panic!("no operator is called {other}"),
        };
        bench.record_timed(&row, measured);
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
        let backward =
            bvh::mls_backward(cx, &tree, (&queries, offsets), features, options, upstream)?;
        Ok((fit.values, Some(backward.features)))
    };
    let measured = bench.measure(name, call, |(found, gradient)| {
        given.assert_interpolated(found, k, |query, neighbors| {
            fit::influences(query.map(f64::from), neighbors, options.fit).swap_remove(0)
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
                .interpolate(
                    &ops.build_bvh((&points, offsets))?,
                    (&queries, offsets),
                    &values,
                    options,
                )?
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
        let backward =
            bvh::interpolate_displaced_backward(cx, &shape, indices, distances, &upstream)?;
        Ok((mixed.values, backward))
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

fn fps(bench: &mut Bench, name: &str, case: &str) -> anyhow::Result<Option<Measured>> {
    let (cloud, count) = case.split_once("_to_").unwrap();
    let (count, random): (usize, _) = (count.parse()?, &mut Random(1));
    let (points, offsets) = match own_points(cloud, random) {
        Some(points) => (points.clone(), Offsets::uniform(1, points.len())?),
        None => (random.points(samples(cloud).total()), samples(cloud)),
    };
    searches::fps(bench, name, &points, &offsets, count)
}
