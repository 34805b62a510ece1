//! The radius search against a full scan, bit for bit.

use cuscratch::bvh::{BuildOptions, Coordinate, RadiusOptions, Within};
use cuscratch::{Arena, ArenaPool, Graph};
use proptest::prelude::*;

use crate::bvh::knn::{Cloud, each_query, first_index, mixture, upload};
use crate::support::*;

const OPEN: [f64; 3] = [f64::INFINITY; 3];

struct Case<const D: usize, T> {
    points: Vec<Cloud<D, T>>,
    queries: Vec<Cloud<D, T>>,
    radius: T,
    period: [f64; 3],
    options: RadiusOptions,
}

impl<const D: usize, T: Coordinate> Case<D, T> {
    /// Compares about 300 queries.
    fn compare<O: ScratchBuffer>(
        &self,
        found: &Within<O, T>,
        queries: &[Cloud<D, T>],
    ) -> Result<()> {
        let (offsets, indices) = (found.offsets.to_vec()?, found.indices.to_vec()?);
        let distances = found.squared_distances.as_ref().map(Buffer::to_vec).transpose()?;
        let rows = each_query(queries).count();
        assert_eq!((offsets.len(), offsets[0], offsets[rows]), (rows + 1, 0, indices.len() as i64));
        assert_eq!(
            (found.needed.to_vec()?[0], distances.is_some()),
            (offsets[rows], self.options.squared_distances)
        );
        for (row, (member, own, query)) in each_query(queries).enumerate().step_by(rows / 300 + 1) {
            let mut expected = within(&self.points[member], query, self.radius, self.period);
            expected.retain(|&(index, _)| !(self.options.exclude_self && index == own));
            expected.truncate(self.options.max_neighbors.unwrap_or(usize::MAX));
            let first = first_index(&self.points, member, self.options.packed_indices);
            let places = offsets[row] as usize..offsets[row + 1] as usize;
            assert_same(
                &indices[places.clone()],
                &Vec::from_iter(expected.iter().map(|hit| first + hit.0)),
            );
            if let Some(distances) = &distances {
                assert_same(&distances[places], &Vec::from_iter(expected.iter().map(|hit| hit.1)));
            }
        }
        Ok(())
    }

    /// Asks the queries, and then the points themselves.
    fn check(&self, cx: &AnyContext) -> Result<()> {
        let ((stored, offsets), (asked, starts)) =
            (upload(cx, &self.points)?, upload(cx, &self.queries)?);
        let tree = bvh::build_with(
            cx,
            (&stored, &offsets),
            BuildOptions::default().with_period(self.period),
        )?;
        if !self.options.exclude_self {
            let found =
                bvh::radius_search(cx, &tree, (&asked, &starts), self.radius, self.options)?;
            self.compare(&found, &self.queries)?;
        }
        self.compare(
            &bvh::radius_search_of_points(cx, &tree, self.radius, self.options)?,
            &self.points,
        )
    }
}

fn any_options(random: &mut Random) -> RadiusOptions {
    let mut options = RadiusOptions::default();
    [options.squared_distances, options.exclude_self, options.packed_indices] =
        [0; 3].map(|_| random.pick(&[false, true]));
    options.max_neighbors =
        random.pick(&[None, None, None, None, Some(1), Some(7), Some(64), Some(150)]);
    options
}

fn check_mixtures<const D: usize, T: Coordinate>(
    cx: &AnyContext,
    random: &mut Random,
) -> Result<()> {
    let mut points =
        Vec::from([random.pick(&[1, 9, 700]), 0, 100].map(|len| mixture::<D, T>(random, 2 * len)));
    let queries = points.iter_mut().map(|all| all.split_off(all.len() / 2)).collect();
    let radius = random.pick(&[0.0, 1e-6, 0.3, 10.0, f64::INFINITY]);
    let period =
        [0; 3].map(|_| random.pick(&[f64::INFINITY, 2.01 * radius + 1e-9, 7.0 * radius + 3.0]));
    let period = random.pick(&[period, OPEN]);
    Case { points, queries, radius: T::nearest(radius), period, options: any_options(random) }
        .check(cx)
}

#[apply(backends)]
fn mixtures_of_scales_duplicates_and_sentinels(stream: Stream) {
    crate::topology::random_chains::check(16, any::<u64>(), |seed| {
        on_poisoned_memory(stream.clone(), |cx| {
            let random = &mut Random(seed);
            check_mixtures::<3, f32>(cx, random)?;
            check_mixtures::<3, f64>(cx, random)?;
            check_mixtures::<2, f32>(cx, random)
        })
    });
}

/// Lists on both sides of the length that is kept between counting and listing, with and without room to keep them.
#[apply(backends)]
fn short_and_long_lists(
    stream: Stream,
    #[values(OPEN, [1.0, 0.5, f64::INFINITY])] period: [f64; 3],
) -> Result<()> {
    let random = &mut Random(1);
    let [points, queries] = [0; 2].map(|_| vec![random.points::<3>(17_000), random.points(300)]);
    let case = Case {
        points,
        queries,
        radius: 0.095,
        period,
        options: RadiusOptions::default().with_squared_distances(),
    };
    on_poisoned_memory(stream, |cx| {
        case.check(cx)?;
        case.check(&cx.with_scratch_budget(2 << 20))
    })
}

#[apply(backends)]
fn the_nearest_image_is_found_from_any_box(stream: Stream) -> Result<()> {
    let (cx, ring) = (Context::new(stream), BuildOptions::default().with_period([8.0, 8.0, 0.0]));
    let tree = bvh::build_with(
        &cx,
        &cx.upload(&[[0.25f32, 0.0], [-16.5, 80.0], [4.0, 4.0], [-4.0, 11.0]])?,
        ring,
    )?;
    let found = bvh::radius_search(
        &cx,
        &tree,
        &cx.upload(&[[800.0, 0.0], [-4.0, -4.0]])?,
        1.0,
        RadiusOptions::default().with_squared_distances(),
    )?;
    assert_eq!(
        (found.offsets.to_vec()?, found.indices.to_vec()?),
        (vec![0, 2, 4], vec![0, 1, 2, 3])
    );
    assert_eq!(found.squared_distances.unwrap().to_vec()?, [0.0625, 0.25, 0.0, 1.0]);
    Ok(())
}

#[apply(backends)]
fn a_capacity_keeps_the_queries_that_fit(stream: Stream) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let tree = bvh::build(cx, &cx.upload(&[0.0, 1.0, 2.0, 9.0].map(|x| [x, 0.0]))?)?;
        let all = [0, 1, 0, 1, 2, 1, 2, 3];
        for (capacity, ends) in
            [(0, [0; 4]), (4, [2; 4]), (7, [2, 5, 7, 7]), (8, [2, 5, 7, 8]), (900, [2, 5, 7, 8])]
        {
            let options = RadiusOptions::default().with_capacity(capacity).with_squared_distances();
            let found = bvh::radius_search_of_points(cx, &tree, 1.0, options)?;
            assert_eq!(
                (&found.offsets.to_vec()?[1..], found.needed.to_vec()?),
                (&ends[..], vec![8])
            );
            let mut expected = all[..ends[3] as usize].to_vec();
            expected.resize(capacity, -1);
            assert_eq!(found.indices.to_vec()?, expected);
            let unused = found.squared_distances.unwrap().to_vec()?.split_off(ends[3] as usize);
            assert!(unused.iter().all(|&distance| distance == f32::INFINITY));
        }
        Ok(())
    })
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_a_search_with_a_capacity_replays_over_moving_points() -> Result<()> {
    let (cx, random) = (Context::new(gpu()).with_value_checks(false), &mut Random(2));
    let (mut points, arena) =
        (cx.upload(&random.points::<3>(3000))?, ArenaPool::new(cx.output(), 16 << 20)?);
    let captured =
        cx.with_scratch_in::<Arena>(arena.clone()).with_output_in::<Arena>(arena.clone());
    let search = |options| {
        bvh::radius_search_of_points(&captured, &bvh::build(&captured, &points)?, 0.1, options)
    };
    // SAFETY: the points outlive the graph.
    let (graph, found) = unsafe {
        assert_fails(
            Graph::capture(&arena, || search(RadiusOptions::default())),
            "without a capacity",
        );
        Graph::capture(&arena, || search(RadiusOptions::default().with_capacity(1 << 19)))?
    };
    for _ in 0..3 {
        let moved = mixture::<3, f32>(random, 500).into_iter().chain(random.points(2500));
        let moved = Vec::from_iter(moved);
        points.copy_from(&moved)?;
        graph.replay()?;
        let expected = Vec::from_iter(
            moved.iter().flat_map(|&at| within(&moved, at, 0.1, OPEN)).map(|hit| hit.0),
        );
        assert_same(&found.indices.to_vec()?[..found.needed.to_vec()?[0] as usize], &expected);
    }
    Ok(())
}

#[apply(backends)]
fn large_results_are_refused_before_they_are_allocated(stream: Stream) -> Result<()> {
    let (cx, results) = (Context::new(stream), TrackedPool::default());
    let tree = bvh::build(&cx, &cx.upload(&Random(3).points::<3>(100_000))?)?;
    let counted = cx.with_output_in::<Tracked>(results.clone());
    let search = |max_bytes, radius, options| {
        bvh::radius_search_of_points(&counted.with_max_bytes(max_bytes), &tree, radius, options)
    };
    let (plain, usual) = (RadiusOptions::default(), 1 << 30);
    for (max_bytes, radius, options) in
        [(usual, 2.0, plain), (799_999, 0.0, plain), (usual, 0.0, plain.with_capacity(usize::MAX))]
    {
        assert!(matches!(search(max_bytes, radius, options), Err(Error::TooLarge { .. })));
    }
    assert_eq!(results.usage().allocations, 0);
    assert_eq!(search(800_000, 0.0, plain)?.indices.len(), 100_000);
    Ok(())
}

#[apply(backends)]
fn bad_arguments_are_named(stream: Stream) -> Result<()> {
    let (cx, options) = (Context::new(stream), RadiusOptions::default());
    let points = cx.upload(&Random(4).points::<3>(20))?;
    let periodic =
        |period| bvh::build_with(&cx, &points, BuildOptions::default().with_period(period));
    for length in [0.0, -1.0, f64::NAN, 1e-300] {
        assert_fails(periodic([1.0, length, 1.0]), "`period`");
    }
    let tree = periodic([4.0, 1.0, f64::INFINITY])?;
    for radius in [0.5, -1.0, f32::NAN] {
        assert_fails(bvh::radius_search(&cx, &tree, &points, radius, options), "`radius`");
    }
    assert_fails(bvh::knn_of_points(&cx, &tree, 1, Default::default()), "it is periodic");
    assert_fails(
        bvh::radius_search(&cx, &tree, &points, 0.1, options.with_exclude_self()),
        "`exclude_self`",
    );
    let bad = cx.upload(&[[0.0; 3], [0.0, f32::NAN, 0.0]])?;
    assert_fails(bvh::radius_search(&cx, &tree, &bad, 0.1, options), "row 1 of `queries`");
    let unchecked = bvh::radius_search(&cx.with_value_checks(false), &tree, &bad, 0.1, options)?
        .offsets
        .to_vec()?;
    assert_eq!(unchecked[1], unchecked[2]);
    let none = bvh::radius_search(&cx, &tree, points.view().slice(..0)?, 0.1, options)?;
    assert_eq!((none.offsets.to_vec()?, none.indices.len()), (vec![0], 0));
    Ok(())
}

#[apply(backends)]
fn a_cap_keeps_the_lowest_indices_of_a_ball_that_holds_all(stream: Stream) -> Result<()> {
    let cx = Context::new(stream);
    let tree = bvh::build(&cx, &cx.upload(&Random(9).points::<3>(20_000))?)?;
    let capped = |most| {
        bvh::radius_search_of_points(
            &cx,
            &tree,
            2.0,
            RadiusOptions::default().with_max_neighbors(most),
        )
    };
    assert_same(&capped(3)?.indices.to_vec()?, &[0, 1, 2].repeat(20_000));
    assert_fails(capped(0), "`max_neighbors`");
    Ok(())
}
