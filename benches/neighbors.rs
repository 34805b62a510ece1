//! The workloads of `neighbors.tsv`, each with its tree's build.

mod support;

use cuscratch::bvh::{BuildOptions, Chamfer, RadiusOptions, Within};
use cuscratch::prelude::*;
use cuscratch::{AnyBuffer, AnyContext};
use cuscratch_kit::random::Random;
use cuscratch_kit::scan;
use support::{Bench, Measured, TIMED_COLUMNS, searches};

/// It holds about 32 of a million points.
const RADIUS: f32 = 0.019695;

fn main() -> anyhow::Result<()> {
    let mut bench = Bench::new(&TIMED_COLUMNS)?;
    for row in support::rows(include_str!("neighbors.tsv")) {
        let (case, op, random) = (row["case"], row["op"], &mut Random(1));
        let (name, (points, offsets)) = (format!("{case}/{op}"), cloud(case, random)?);
        // As the peer was given them.
        let mut queries = (!row["best_peer"].is_empty()).then(|| random.points(points.len()));
        if case == "hollow200k" {
            queries = Some(Vec::from_iter((0..1000).map(|_| on_sphere(random).map(|c| 1e-3 * c))));
        }
        let measured = match (op, op.split_once('_')) {
            ("radius", _) => radius(&mut bench, &name, &points, [f64::INFINITY; 3]),
            ("radius_periodic", _) => radius(&mut bench, &name, &points, [1.0; 3]),
            ("chamfer", _) => {
                chamfer(&mut bench, &name, [&points, &random.points(points.len())], &offsets)
            }
            (_, Some(("knn", k))) => {
                searches::knn(&mut bench, &name, &points, queries.as_deref(), &offsets, k.parse()?)
            }
            (_, Some(("fps", count))) => {
                searches::fps(&mut bench, &name, &points, &offsets, count.parse()?)
            }
            (_, Some(("approximate", count))) => {
                searches::approximate_fps(&mut bench, &name, &points, &offsets, count.parse()?)
            }
            _ => panic!("no operator is called {op}"),
        };
        bench.record_timed(&row, measured?);
    }
    bench.finish();
    Ok(())
}

fn on_sphere(random: &mut Random) -> [f32; 3] {
    let direction = [0; 3].map(|_| random.normal());
    let length = scan::squared_distance(direction, [0.0; 3]).sqrt();
    direction.map(|c| c / length)
}

fn cloud(case: &str, random: &mut Random) -> anyhow::Result<(Vec<[f32; 3]>, Offsets)> {
    let (samples, len) = match case {
        "uniform1m" => (1, 1_000_000),
        "batch16x16k" => (16, 16_384),
        "batch32x16k" => (32, 16_384),
        _ => (1, 200_000),
    };
    let points = random.points::<3>(samples * len).into_iter().map(|[x, y, z]| match case {
        "two_sites200k" if random.unit() < 0.5 => [x + 1e5, y, z],
        "no_data200k" if random.unit() < 0.4 => [-99_999.0; 3],
        "decades200k" => on_sphere(random).map(|c| c * 10f32.powf(-12.0 * x)),
        "hollow200k" => on_sphere(random),
        _ => [x, y, z],
    });
    Ok((points.collect(), Offsets::uniform(samples, len)?))
}

fn radius(
    bench: &mut Bench,
    name: &str,
    points: &[[f32; 3]],
    period: [f64; 3],
) -> anyhow::Result<Option<Measured>> {
    let stored = bench.cx.upload(points)?;
    let call = |cx: &AnyContext| {
        let tree = bvh::build_with(cx, &stored, BuildOptions::default().with_period(period))?;
        bvh::radius_search_of_points(cx, &tree, RADIUS, RadiusOptions::default())
    };
    Ok(bench.measure(name, call, |found: &Within<AnyBuffer>| {
        let (offsets, indices) = (found.offsets.to_vec().unwrap(), found.indices.to_vec().unwrap());
        for row in searches::checked(0..points.len()) {
            let expected = scan::within(points, points[row], RADIUS, period);
            assert!(
                expected
                    .iter()
                    .map(|hit| &hit.0)
                    .eq(&indices[offsets[row] as usize..offsets[row + 1] as usize])
            );
        }
    }))
}

fn chamfer(
    bench: &mut Bench,
    name: &str,
    [a, b]: [&[[f32; 3]]; 2],
    offsets: &Offsets,
) -> anyhow::Result<Option<Measured>> {
    let (first, second) = (bench.cx.upload(a)?, bench.cx.upload(b)?);
    let call = |cx: &AnyContext| bvh::chamfer(cx, (&first, offsets), (&second, offsets));
    Ok(bench.measure(name, call, |found: &Chamfer<AnyBuffer>| {
        let rows = offsets.ranges().last().unwrap();
        let squared = a[rows.clone()]
            .iter()
            .map(|&point| f64::from(scan::nearest(&b[rows.clone()], point, 1)[0].0));
        let [mean, _] = found.means.to_vec().unwrap().pop().unwrap();
        assert!((f64::from(mean) * rows.len() as f64 / squared.sum::<f64>() - 1.0).abs() < 1e-5);
    }))
}
