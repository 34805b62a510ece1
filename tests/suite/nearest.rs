//! k-NN against a full scan, bit for bit.

use cuscratch::bvh::{KnnOptions, Nearest};
use proptest::collection::vec;
use proptest::prelude::*;

use crate::support::*;

type Sample<const D: usize> = Vec<[f32; D]>;

pub(crate) fn upload<const D: usize, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    samples: &[Sample<D>],
) -> cuscratch::Result<(Buffer<[f32; D], O>, Offsets)> {
    Ok((cx.upload(&samples.concat())?, Offsets::from_counts(samples.iter().map(Vec::len))?))
}

/// Compares every `stride`-th query.
#[track_caller]
fn assert_equals_a_scan<const D: usize, O: ScratchBuffer>(
    found: &Nearest<D, O>,
    points: &[Sample<D>],
    queries: &[Sample<D>],
    k: usize,
    options: KnnOptions,
    stride: usize,
) {
    let (indices, distances) =
        (found.indices.to_vec().unwrap(), found.squared_distances.to_vec().unwrap());
    let positions = found.positions.as_ref().map(|positions| positions.to_vec().unwrap());
    let counts = found.counts.as_ref().map(|counts| counts.to_vec().unwrap());
    assert_eq!(
        (positions.is_some(), counts.is_some()),
        (options.positions, options.radius.is_some())
    );
    assert_eq!(indices.len(), k * queries.iter().map(Vec::len).sum::<usize>());

    let all = points
        .iter()
        .zip(queries)
        .flat_map(|(points, queries)| queries.iter().zip(0..).map(move |query| (points, query)));
    for (row, (points, (&query, own))) in all.enumerate().step_by(stride) {
        let mut expected = nearest(points, query, k + 1);
        let farthest = options.radius.map_or(f32::INFINITY, |radius| radius * radius);
        expected.retain(|&(distance, index)| {
            distance <= farthest && !(options.exclude_self && index == own)
        });
        counts.iter().for_each(|counts| assert_eq!(counts[row] as usize, expected.len().min(k)));
        expected.resize(k, (f32::INFINITY, -1));
        for (place, (distance, index)) in (k * row..).zip(expected) {
            assert_eq!(
                (distances[place].to_bits(), indices[place]),
                (distance.to_bits(), index),
                "query {row}"
            );
            let position = points.get(index as usize).unwrap_or(&[0.0; D]);
            positions.iter().for_each(|positions| assert_eq!(&positions[place], position));
        }
    }
}

/// Asks the queries, and then the points themselves.
pub(crate) fn check<const D: usize, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    points: &[Sample<D>],
    queries: &[Sample<D>],
    k: usize,
    options: KnnOptions,
    stride: usize,
) -> Result<()> {
    let ((stored, offsets), (asked, query_offsets)) = (upload(cx, points)?, upload(cx, queries)?);
    let tree = bvh::build(cx, (&stored, &offsets))?;
    drop(stored);
    if !options.exclude_self {
        assert_equals_a_scan(
            &bvh::knn(cx, &tree, (&asked, &query_offsets), k, options)?,
            points,
            queries,
            k,
            options,
            stride,
        );
    }
    assert_equals_a_scan(
        &bvh::knn_of_points(cx, &tree, k, options)?,
        points,
        points,
        k,
        options,
        stride,
    );
    Ok(())
}

#[apply(backends)]
fn ragged_batches_are_searched_as_by_a_scan(stream: Stream) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let random = &mut Random(1);
        let (points, queries) = (
            [300, 0, 9].map(|len| random.points::<3>(len)),
            [50, 0, 20].map(|len| random.points(len)),
        );
        check(cx, &points, &queries, 8, KnnOptions::default().with_positions(), 1)?;
        check(
            cx,
            &[0; 2].map(|_| random.points::<2>(100)),
            &[0; 2].map(|_| random.points(30)),
            5,
            KnnOptions::default().with_radius(0.1),
            1,
        )
    })
}

#[apply(backends)]
fn tiny_clouds_and_every_k(stream: Stream) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let random = &mut Random(2);
        let sizes = [1, 2, 3, 7, 8, 9, 15, 16, 17].map(|len| (len, len));
        for (len, k) in sizes.into_iter().chain((1..=64).map(|k| (70, k))) {
            check(
                cx,
                &[random.points::<3>(len)],
                &[random.points(5)],
                k,
                KnnOptions::default().with_positions(),
                1,
            )?;
        }
        for samples in [0, 1, 3] {
            check::<2, _, _>(
                cx,
                &vec![Vec::new(); samples],
                &vec![Vec::new(); samples],
                4,
                KnnOptions::default(),
                1,
            )?;
        }
        check(
            cx,
            &[Vec::new()],
            &[random.points::<2>(3)],
            4,
            KnnOptions::default().with_radius(1.0),
            1,
        )
    })
}

#[apply(backends)]
fn equal_points_an_outlier_and_far_queries(stream: Stream) -> Result<()> {
    let points = [[vec![[0.5; 3]; 10_000], vec![[1e6; 3]]].concat()];
    let queries = [[0.5, 1e3, 1e6, -1e6, 1e20, f32::MIN].map(|c| [c; 3]).repeat(11)];
    let cx = Context::new(stream);
    check(&cx, &points, &queries, 8, KnnOptions::default(), 10)?;
    check(&cx, &points, &queries, 16, KnnOptions::default().excluding_self(), 100)?;
    let extremes = [[[f32::MAX, 0.0], [f32::MIN, 1.0], [1e-40, 0.0], [0.0, -0.0]].repeat(9)];
    check(&cx, &extremes, &extremes, 20, KnnOptions::default(), 1)
}

#[apply(backends)]
fn sorting_the_queries_changes_nothing(
    stream: Stream,
    #[values(3, 1500)] samples: usize,
) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let random = &mut Random(3);
        let [points, queries] = [0; 2].map(|_| {
            Vec::from_iter((0..samples).map(|i| random.points::<3>(18_000 / samples + i % 7)))
        });
        check(cx, &points, &queries, 4, KnnOptions::default(), 23)?;
        check(cx, &points, &queries, 4, KnnOptions::default().without_sorting(), 23)
    })
}

#[apply(backends)]
fn random_lattices_full_of_ties(stream: Stream) {
    let sample = (0..200usize, 1..12, any::<u64>()).prop_map(|(len, radius, seed)| {
        let random = &mut Random(seed);
        Vec::from_iter((0..len).map(|_| random.coord(radius).map(|c| c as f32 * 0.1)))
    });
    let settings = (
        1..20usize,
        prop_oneof![Just(f32::INFINITY), Just(0.0), Just(0.1), 0.0..1.0f32],
        any::<bool>(),
    );
    crate::properties::check(
        48,
        (vec((sample.clone(), sample), 1..4), settings),
        |(samples, (k, radius, exclude_self))| {
            let (points, queries): (Vec<_>, Vec<_>) = samples.into_iter().unzip();
            let mut options = KnnOptions::default().with_radius(radius).with_positions();
            options.exclude_self = exclude_self;
            on_poisoned_memory(stream.clone(), |cx| check(cx, &points, &queries, k, options, 1))
        },
    );
}

#[apply(backends)]
fn a_tree_is_rebuilt_in_its_own_memory(stream: Stream) -> Result<()> {
    let (results, random) = (TrackedPool::default(), &mut Random(4));
    let cx = Context::new(stream);
    let counted = cx.with_output_in::<Tracked>(results.clone());
    let mut tree = bvh::build(&counted, &cx.upload(&random.points::<3>(500))?)?;
    results.reset();
    assert_fails(tree.rebuild(&counted, &cx.upload(&random.points(501))?), "not the tree's");
    assert_fails(tree.rebuild(&counted, &cx.upload(&[[f32::NAN; 3]; 500])?), "row 0 of `points`");
    assert_fails(bvh::knn_of_points(&cx, &tree, 1, KnnOptions::default()), "rebuild failed");

    let moved = [random.points(500)];
    tree.rebuild(&counted, &cx.upload(&moved[0])?)?;
    assert_equals_a_scan(
        &bvh::knn_of_points(&cx, &tree, 8, KnnOptions::default())?,
        &moved,
        &moved,
        8,
        KnnOptions::default(),
        1,
    );
    assert_eq!(results.usage().allocations, 0);
    Ok(())
}

#[apply(backends)]
fn bad_queries_are_named(stream: Stream) -> Result<()> {
    let (cx, options) = (Context::new(stream), KnnOptions::default());
    let (points, offsets) = upload(&cx, &[9, 3].map(|len| Random(1).points::<2>(len)))?;
    let tree = bvh::build(&cx, (&points, &offsets))?;
    let ask = |queries: &[Sample<2>], k, options| {
        let (queries, offsets) = upload(&cx, queries)?;
        bvh::knn(&cx, &tree, (&queries, &offsets), k, options)
    };
    let (one, bad) = (vec![[0.0; 2]], vec![[0.0; 2], [0.0, f32::INFINITY]]);
    assert_eq!(ask(&[one.clone(), Vec::new()], 9, options)?.indices.len(), 9);
    assert_fails(ask(&[one.clone(), one.clone()], 4, options), "sample 1 has 3 points");
    assert_fails(
        bvh::knn_of_points(&cx, &tree, 3, options.excluding_self()),
        "sample 1 has 3 points",
    );
    assert_fails(ask(&[one.clone(), bad], 1, options), "row 2 of `queries` is not finite");
    assert_fails(ask(std::slice::from_ref(&one), 1, options), "1 samples, and the tree has 2");
    let many = [vec![[0.0; 2]; 20_000], vec![[f32::NAN; 2]]];
    assert_fails(ask(&many, 1, options), "row 20000 of `queries` is not finite");
    let both = [one.clone(), one];
    assert_fails(ask(&both, 0, options), "`k`");
    assert_fails(ask(&both, 65, options), "`k`");
    assert_fails(ask(&both, 1, options.with_radius(f32::NAN)), "`radius`");
    assert_fails(ask(&both, 1, options.excluding_self()), "`exclude_self`");
    Ok(())
}
