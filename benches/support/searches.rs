//! Timing k-NN and farthest point sampling on any cloud.

use std::ops::Range;

use cuscratch::bvh::{FpsMode, FpsOptions, KnnOptions, Nearest, Sampled};
use cuscratch::prelude::*;
use cuscratch::{AnyBuffer, AnyContext};

use super::{Bench, Measured};
use cuscratch_kit::scan;

const CHECKED: usize = 8;
const CHECKED_ANCHORS: usize = 256;

/// The queries whose results are checked.
pub(crate) fn checked(rows: Range<usize>) -> impl Iterator<Item = usize> {
    let step = rows.len() / CHECKED;
    rows.step_by(step)
}

pub(crate) fn knn<const D: usize>(
    bench: &mut Bench,
    name: &str,
    points: &[[f32; D]],
    queries: Option<&[[f32; D]]>,
    offsets: &Offsets,
    k: usize,
) -> anyhow::Result<Option<Measured>> {
    // Own points are passed as queries like any others, as the peers were given them.
    let queries = queries.unwrap_or(points);
    let (stored_points, stored_queries) = (bench.cx.upload(points)?, bench.cx.upload(queries)?);
    let alone = Offsets::uniform(1, queries.len())?;
    let of_queries = if offsets.members() == 1 { &alone } else { offsets };
    let call = |cx: &AnyContext| {
        let tree = bvh::build(cx, (&stored_points, offsets))?;
        bvh::knn(cx, &tree, (&stored_queries, of_queries), k, KnnOptions::default())
    };
    let check = |nearest: &Nearest<D, AnyBuffer>| {
        let last = offsets.ranges().last().unwrap();
        for query in checked(of_queries.ranges().last().unwrap()) {
            let found =
                nearest.indices.view().slice(k * query..k * (query + 1)).unwrap().to_vec().unwrap();
            assert!(
                scan::nearest(&points[last.clone()], queries[query], k)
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
                (&queries, of_queries),
                k,
                KnnOptions::default(),
            )
        }
    });
    Ok(measured)
}

pub(crate) fn fps(
    bench: &mut Bench,
    name: &str,
    points: &[[f32; 3]],
    offsets: &Offsets,
    count: usize,
) -> anyhow::Result<Option<Measured>> {
    let (stored, options) = (bench.cx.upload(points)?, FpsOptions::default());
    let check = |sampled: &Sampled<3, AnyBuffer>| {
        let last = &points[offsets.ranges().last().unwrap()];
        let indices = sampled.indices.to_vec().unwrap().split_off(sampled.indices.len() - count);
        assert_eq!(indices[..CHECKED_ANCHORS], scan::farthest(last, 0, CHECKED_ANCHORS));
        let counts = sampled.anchor_counts.to_vec().unwrap();
        assert_eq!(counts.iter().sum::<i32>() as usize, points.len());
    };
    let measured =
        bench.measure(name, |cx| bvh::fps(cx, (&stored, offsets), count, options), check);
    #[cfg(feature = "torch")]
    bench.through_tensors(name, &measured, |bench| {
        let points = bench.tensor::<f32>(&stored, &[offsets.members() as i64, -1, 3]);
        move |ops| ops.fps(&points, count, options)
    });
    Ok(measured)
}

pub(crate) fn approximate_fps(
    bench: &mut Bench,
    name: &str,
    points: &[[f32; 3]],
    offsets: &Offsets,
    count: usize,
) -> anyhow::Result<Option<Measured>> {
    let (cx, stored) = (bench.cx.erase(), bench.cx.upload(points)?);
    let sample = |cx: &AnyContext, mode| {
        bvh::fps(cx, (&stored, offsets), count, FpsOptions::default().with_mode(mode))
    };
    let radius = |sampled: &Sampled<3, AnyBuffer>| {
        sampled.anchor_radius.to_vec().unwrap().into_iter().fold(0.0, f32::max).sqrt()
    };
    let check = |found: &_| {
        assert!(radius(found) <= 1.1 * radius(&sample(&cx, FpsMode::default()).unwrap()))
    };
    Ok(bench.measure(name, |cx| sample(cx, FpsMode::ApproxBucketed(Default::default())), check))
}
