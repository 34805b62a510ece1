//! k-NN against a full scan, bit for bit.

use cuscratch::bvh::{Coordinate, KnnOptions, Nearest};
use proptest::collection::vec;
use proptest::prelude::*;

use crate::support::*;

pub(crate) type Cloud<const D: usize, T = f32> = Vec<[T; D]>;

pub(crate) fn upload<const D: usize, T: Coordinate, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    members: &[Cloud<D, T>],
) -> cuscratch::Result<(Buffer<[T; D], O>, Offsets)> {
    Ok((cx.upload(&members.concat())?, Offsets::from_counts(members.iter().map(Vec::len))?))
}

/// Compares every `stride`-th query.
#[track_caller]
fn assert_equals_a_scan<const D: usize, T: Coordinate, O: ScratchBuffer>(
    found: &Nearest<D, O, T>,
    points: &[Cloud<D, T>],
    queries: &[Cloud<D, T>],
    k: usize,
    options: KnnOptions,
    stride: usize,
) {
    let (indices, distances) =
        (found.indices.to_vec().unwrap(), found.squared_distances.to_vec().unwrap());
    let positions = found.positions.as_ref().map(|positions| positions.to_vec().unwrap());
    let counts = found.counts.as_ref().map(|counts| counts.to_vec().unwrap());
    let truncated = found.truncated.as_ref().map(|flags| flags.to_vec().unwrap());
    assert_eq!(
        (positions.is_some(), counts.is_some(), truncated.is_some()),
        (options.positions, options.radius.is_some(), options.truncation)
    );
    assert_eq!(indices.len(), k * queries.iter().map(Vec::len).sum::<usize>());

    for (row, (member, own, query)) in each_query(queries).enumerate().step_by(stride) {
        let (first, points) =
            (first_index(points, member, options.packed_indices), &points[member]);
        let mut expected = nearest(points, query, k + 2);
        let radius = options.radius.and_then(num_traits::cast::<f64, T>).unwrap_or(T::infinity());
        expected.retain(|&(distance, index)| {
            let is_within = if radius == T::zero() {
                points[index as usize] == query
            } else {
                distance <= radius * radius
            };
            is_within && !(options.exclude_self && index == own)
        });
        counts.iter().for_each(|counts| assert_eq!(counts[row] as usize, expected.len().min(k)));
        truncated.iter().for_each(|flags| assert_eq!(flags[row], u8::from(expected.len() > k)));
        expected.resize(k, (T::infinity(), -1));
        for (place, (distance, index)) in (k * row..).zip(expected) {
            let stored = if index < 0 { index } else { first + index };
            assert_eq!((distances[place], indices[place]), (distance, stored), "query {row}");
            let position = points.get(index as usize).map_or([T::zero(); D], |&point| point);
            positions.iter().for_each(|positions| assert_eq!(positions[place], position));
        }
    }
}

/// Each query's member, its index there, and its position.
pub(crate) fn each_query<P: Copy>(queries: &[Vec<P>]) -> impl Iterator<Item = (usize, i64, P)> {
    let members = queries.iter().enumerate();
    members.flat_map(|(member, all)| (0..).zip(all).map(move |(own, &query)| (member, own, query)))
}

pub(crate) fn first_index<P>(points: &[Vec<P>], member: usize, is_packed: bool) -> i64 {
    if is_packed { points[..member].iter().map(Vec::len).sum::<usize>() as i64 } else { 0 }
}

/// Shuffled clusters of very different sizes and places, lines, repeated points and sentinels.
pub(crate) fn mixture<const D: usize, T: Coordinate>(
    random: &mut Random,
    len: usize,
) -> Cloud<D, T> {
    let parts = Vec::from_iter((0..random.pick(&[1, 2, 3, 6])).map(|_| {
        let centre = [0; D].map(|_| random.pick(&[0.0, 0.0, 1.0, -99_999.0, 1e5, 5.4e6, -3e18]));
        let axes = [0; D].map(|_| random.pick(&[1.0, 1.0, 1.0, 0.0]));
        (
            centre,
            axes,
            random.pick(&[0.0, 1e-30, 1e-6, 1.0, 20.0, 1e9]),
            random.pick(&[0.0, 0.0, 12.0]),
        )
    }));
    let points = (0..len).map(|_| {
        let (centre, axes, size, decades) = random.pick(&parts);
        let size = size * 10f64.powf(-decades * f64::from(random.unit()));
        std::array::from_fn(|i| T::nearest(centre[i] + size * axes[i] * f64::from(random.normal())))
    });
    points.collect()
}

/// Asks the queries, and then the points themselves.
pub(crate) fn check<const D: usize, T: Coordinate, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    points: &[Cloud<D, T>],
    queries: &[Cloud<D, T>],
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
        for (len, k) in
            sizes.into_iter().chain((1..=66).chain([127, 128, 129, 255, 256]).map(|k| (k + 40, k)))
        {
            check(
                cx,
                &[random.points::<3>(len)],
                &[random.points(5)],
                k,
                KnnOptions::default().with_positions(),
                1,
            )?;
        }
        for members in [0, 1, 3] {
            check::<2, f32, _, _>(
                cx,
                &vec![Vec::new(); members],
                &vec![Vec::new(); members],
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
    let points = [[vec![[0.5f32; 3]; 10_000], vec![[1e6; 3]]].concat()];
    let queries = [[0.5, 1e3, 1e6, -1e6, 1e20, f32::MIN].map(|c| [c; 3]).repeat(11)];
    let cx = Context::new(stream);
    check(&cx, &points, &queries, 8, KnnOptions::default(), 10)?;
    check(&cx, &points, &queries, 16, KnnOptions::default().with_exclude_self(), 100)?;
    let extremes = [[[f32::MAX, 0.0], [f32::MIN, 1.0], [1e-40, 0.0], [0.0, -0.0]].repeat(9)];
    check(&cx, &extremes, &extremes, 20, KnnOptions::default(), 1)
}

#[apply(backends)]
fn a_cloud_has_the_same_neighbours_at_any_scale(
    stream: Stream,
    #[values(1, 8, 70)] k: usize,
) -> Result<()> {
    fn indices<T: Coordinate>(cx: &AnyContext, k: usize, scale: f64) -> Result<[Vec<i64>; 2]> {
        let random = &mut Random(4);
        let lattice =
            Vec::from_iter(oracle::cube([1; 3], [5; 3]).map(|at| at.map(|c| c as f32 / 8.0)));
        let [points, queries] = [600, 50].map(|len| {
            let members = [random.points::<3>(len), Vec::new(), lattice.repeat(2)];
            let scaled = |at: &[f32; 3]| at.map(|c| T::nearest(f64::from(c) * scale));
            upload(cx, &members.map(|member| Vec::from_iter(member.iter().map(scaled))))
        });
        let (points, queries, options) = (points?, queries?, KnnOptions::default());
        let tree = bvh::build(cx, (&points.0, &points.1))?;
        Ok([
            bvh::knn(cx, &tree, (&queries.0, &queries.1), k, options)?.indices.to_vec()?,
            bvh::knn_of_points(cx, &tree, k, options.with_exclude_self())?.indices.to_vec()?,
        ])
    }
    on_poisoned_memory(stream, |cx| {
        // Some of these have squares on both sides of a limit.
        for log2 in [-100, -83, 66, 73, 127] {
            assert!(
                indices::<f32>(cx, k, 2f64.powi(log2))? == indices::<f32>(cx, k, 1.0)?,
                "{log2}"
            );
        }
        for log2 in [-900, 514, 1000] {
            assert!(
                indices::<f64>(cx, k, 2f64.powi(log2))? == indices::<f64>(cx, k, 1.0)?,
                "{log2}"
            );
        }
        Ok(())
    })
}

#[apply(backends)]
fn a_radius_or_a_sampling_that_has_no_squares_is_refused(stream: Stream) -> Result<()> {
    let cx = Context::new(stream);
    for scale in [1e-25, 1e22] {
        for len in [50, 5000] {
            let points = Random(1).points::<3>(len).into_iter().map(|at| at.map(|c| c * scale));
            let points = cx.upload(&Vec::from_iter(points))?;
            assert_fails(bvh::fps(&cx, &points, 9, Default::default()), "another unit");
            let (tree, ball) =
                (bvh::build(&cx, &points)?, KnnOptions::default().with_radius(0.1 * scale));
            assert_fails(bvh::knn_of_points(&cx, &tree, 4, ball), "another unit");
            let pairs = bvh::radius_search_of_points(&cx, &tree, 0.1 * scale, Default::default());
            assert_fails(pairs, "another unit");
        }
    }
    Ok(())
}

#[apply(backends)]
fn sorting_the_queries_changes_nothing(
    stream: Stream,
    #[values(3, 1500)] members: usize,
) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let random = &mut Random(3);
        let [points, queries] = [0; 2].map(|_| {
            Vec::from_iter((0..members).map(|i| random.points::<3>(18_000 / members + i % 7)))
        });
        check(cx, &points, &queries, 4, KnnOptions::default(), 23)?;
        check(cx, &points, &queries, 4, KnnOptions::default().with_sort_queries(false), 23)
    })
}

#[apply(backends)]
fn random_lattices_full_of_ties(stream: Stream) {
    let member = (0..200usize, 1..12, any::<u64>()).prop_map(|(len, radius, seed)| {
        let random = &mut Random(seed);
        Vec::from_iter((0..len).map(|_| random.coord(radius).map(|c| c as f32 * 0.1)))
    });
    let settings = (
        1..20usize,
        prop_oneof![Just(f32::INFINITY), Just(0.0), Just(0.1), 0.0..1.0f32],
        any::<bool>(),
    );
    crate::topology::random_chains::check(
        48,
        (vec((member.clone(), member), 1..4), settings),
        |(members, (k, radius, exclude_self))| {
            let (points, queries): (Vec<_>, Vec<_>) = members.into_iter().unzip();
            let mut options = KnnOptions::default().with_radius(radius).with_positions();
            options.exclude_self = exclude_self;
            on_poisoned_memory(stream.clone(), |cx| check(cx, &points, &queries, k, options, 1))
        },
    );
}

fn check_mixtures<const D: usize, T: Coordinate>(stream: &Stream, seed: u64) -> Result<()> {
    let random = &mut Random(seed);
    let (len, k) = (random.pick(&[300, 2000, 18_000]), random.pick(&[1, 3, 8, 20, 40, 100, 256]));
    let mut points = [len, 0, 290].map(|len| mixture::<D, T>(random, 2 * len));
    let queries = points.each_mut().map(|all| all.split_off(all.len() / 2));
    let plain = KnnOptions::default();
    let capped = plain.with_radius(random.pick(&[0.0, 1e-6, 0.5])).with_truncation();
    let mut options =
        random.pick(&[plain, plain.with_positions(), capped, capped.with_exclude_self()]);
    options.packed_indices = random.pick(&[false, true]);
    on_poisoned_memory(stream.clone(), |cx| check(cx, &points, &queries, k, options, len / 100))
}

#[apply(backends)]
fn mixtures_of_scales_duplicates_and_sentinels(stream: Stream) {
    crate::topology::random_chains::check(12, any::<u64>(), |seed| {
        check_mixtures::<3, f32>(&stream, seed)?;
        check_mixtures::<3, f64>(&stream, seed ^ 1)?;
        check_mixtures::<2, f32>(&stream, seed ^ 2)?;
        check_mixtures::<2, f64>(&stream, seed ^ 3)
    });
}

/// Each cluster is half as far from the origin as the last, so a tree split in space is a chain.
#[apply(backends)]
fn a_tree_may_be_hundreds_of_levels_deep(
    stream: Stream,
    #[values(8, 40, 200)] k: usize,
) -> Result<()> {
    let random = &mut Random(5);
    let levels = (0..300).flat_map(|level| [0.5f64.powi(level); 12]);
    let points =
        [Vec::from_iter(levels.map(|size| [0; 3].map(|_| size * f64::from(1.0 + random.unit()))))];
    let queries = [[0.0, -1.0, 1e-80, 3.0].map(|c| [c; 3]).repeat(9)];
    on_poisoned_memory(stream, |cx| check(cx, &points, &queries, k, KnnOptions::default(), 7))
}

/// A GPU hands such queries to warps, unless there are too many.
#[apply(backends)]
fn queries_at_the_centre_of_a_hollow_sphere(
    stream: Stream,
    #[values((1, 70), (8, 70), (20, 70), (100, 70), (4, 34_000))] (k, len): (usize, usize),
) -> Result<()> {
    let random = &mut Random(12);
    let mut at =
        |radius: f32| (radius * Vec3::from([0; 3].map(|_| random.normal())).normalize()).to_array();
    let points =
        [Vec::from_iter((0..100).map(|_| at(1.0))), Vec::from_iter((0..9000).map(|_| at(1.0)))];
    let len = if stream.device() == Device::Cpu { 70 } else { len };
    let queries = [
        vec![[0.0; 3]],
        Vec::from_iter((0..len).map(|row| at(if row % 50 == 1 { 0.9 } else { 1e-4 }))),
    ];
    check(&Context::new(stream), &points, &queries, k, KnnOptions::default(), 1 + len / 70)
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
    let ask = |queries: &[Cloud<2>], k, options| {
        let (queries, offsets) = upload(&cx, queries)?;
        bvh::knn(&cx, &tree, (&queries, &offsets), k, options)
    };
    let (one, bad) = (vec![[0.0; 2]], vec![[0.0; 2], [0.0, f32::INFINITY]]);
    assert_eq!(ask(&[one.clone(), Vec::new()], 9, options)?.indices.len(), 9);
    assert_fails(ask(&[one.clone(), one.clone()], 4, options), "member 1 has 3 points");
    assert_fails(
        bvh::knn_of_points(&cx, &tree, 3, options.with_exclude_self()),
        "member 1 has 3 points",
    );
    assert_fails(ask(&[one.clone(), bad], 1, options), "row 2 of `queries` is not finite");
    assert_fails(ask(std::slice::from_ref(&one), 1, options), "1 member, and the tree has 2");
    let many = [vec![[0.0; 2]; 20_000], vec![[f32::NAN; 2]]];
    assert_fails(ask(&many, 1, options), "row 20000 of `queries` is not finite");
    let both = [one.clone(), one];
    assert_fails(ask(&both, 0, options), "`k`");
    assert_fails(ask(&both, 257, options), "`k`");
    assert_fails(ask(&both, 1, options.with_radius(f32::NAN)), "`radius`");
    assert_fails(ask(&both, 1, options.with_truncation()), "`truncation`");
    assert_fails(ask(&both, 1, options.with_exclude_self()), "`exclude_self`");
    Ok(())
}
