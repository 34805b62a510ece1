//! Aggregation and gathering, against loops over a search's indices.

use cuscratch::NeighborLists;
use cuscratch::bvh::{KnnOptions, RadiusOptions};
use cuscratch::kernel::Float;
use cuscratch::network::Aggregation;
use cuscratch::topology::Reduction;

use crate::support::floats::*;
use crate::support::*;

const POINTS: [usize; 4] = [150, 0, 2, 30];
const QUERIES: [usize; 4] = [20, 2, 3, 0];

/// For each query: its pairs that are no padding, each with its row.
struct Expected {
    lists: Vec<Vec<(usize, usize)>>,
    rows: usize,
    pairs: usize,
}

/// The values are small whole numbers, so that many are equal.
fn assert_moves<T: Float>(
    cx: &AnyContext,
    lists: NeighborLists<'_>,
    expected: &Expected,
    channels: usize,
) -> Result<()> {
    let (mut random, queries) = (Random(channels as u64), expected.lists.len());
    let [mut values, mut upstream, mut of_pairs, mut weights] =
        [expected.rows * channels, queries * channels, expected.pairs * channels, expected.pairs]
            .map(|len| Vec::from_iter((0..len).map(|_| (random.bits() % 5) as f64 - 3.0)));
    let [features, given, for_pairs, factors] =
        [&mut values, &mut upstream, &mut of_pairs, &mut weights]
            .map(|all| rounded::<T>(cx, all).unwrap());
    let features = Features::new(&features, channels);

    for reduction in [Some(Reduction::Sum), Some(Reduction::Mean), Some(Reduction::Max), None] {
        let (mut result, mut gradient) = (vec![0.0; upstream.len()], vec![0.0; values.len()]);
        let mut for_weights = vec![0.0; weights.len()];
        for at in 0..result.len() {
            let list = expected.lists[at / channels].iter();
            let mut terms =
                Vec::from_iter(list.map(|&(pair, row)| (pair, row * channels + at % channels)));
            if reduction == Some(Reduction::Max) {
                terms.sort_by(|a, b| values[b.1].total_cmp(&values[a.1]));
                terms.truncate(1);
            }
            for &(pair, place) in &terms {
                let share =
                    if reduction == Some(Reduction::Mean) { 1.0 / terms.len() as f64 } else { 1.0 };
                let factor = reduction.map_or(weights[pair], |_| share);
                result[at] += factor * values[place];
                gradient[place] += factor * upstream[at];
                for_weights[pair] += values[place] * upstream[at];
            }
        }
        let (how, case) = (
            reduction.map_or(Aggregation::Weighted(factors.view()), Into::into),
            (reduction, channels),
        );
        let found = network::aggregate(cx, lists, features, how)?;
        let gradients =
            network::aggregate_backward(cx, lists, features, how, &found.shares, &given)?;
        assert_rounds(&found.values, &result, case);
        assert_rounds(&gradients.features, &gradient, case);
        assert_eq!(gradients.weights.is_some(), reduction.is_none());
        gradients.weights.inspect(|found| assert_rounds(found, &for_weights, case));
    }

    let (mut gathered, mut gradient) = (vec![0.0; of_pairs.len()], vec![0.0; values.len()]);
    for (pair, row) in expected.lists.concat() {
        for c in 0..channels {
            gathered[pair * channels + c] = values[row * channels + c];
            gradient[row * channels + c] += of_pairs[pair * channels + c];
        }
    }
    assert_same(&widened(&network::gather(cx, lists, features)?), &gathered);
    assert_rounds(
        &network::gather_backward(cx, lists, Features::new(&for_pairs, channels))?,
        &gradient,
        channels,
    );
    Ok(())
}

/// `views` are for the rows of points, of queries and of pairs.
fn assert_serves(
    cx: &AnyContext,
    views: [NeighborLists<'_>; 3],
    starts: &[i64],
    indices: &[i64],
    is_packed: bool,
) -> Result<()> {
    let firsts = Offsets::from_counts(POINTS)?;
    let members = Vec::from_iter((0..4).flat_map(|member| vec![member; QUERIES[member]]));
    for (side, lists) in views.into_iter().enumerate() {
        let list = |(query, &member): (usize, &usize)| {
            let first = if is_packed { 0 } else { firsts.as_slice()[member] };
            let pairs = (starts[query] as usize..starts[query + 1] as usize)
                .filter(|&pair| indices[pair] >= 0);
            pairs.map(|pair| (pair, [first + indices[pair] as usize, query, pair][side])).collect()
        };
        let rows = [firsts.total(), members.len(), indices.len()][side];
        let expected = Expected {
            lists: members.iter().enumerate().map(list).collect(),
            rows,
            pairs: indices.len(),
        };
        for &channels in if side == 0 { &[0, 1, 8, 35][..] } else { &[8] } {
            assert_moves::<f32>(cx, lists, &expected, channels)?;
        }
        if side == 0 && is_packed {
            for_each_float!(assert_moves(cx, lists, &expected, 24))?;
        }
    }
    Ok(())
}

#[apply(backends)]
fn either_search_moves_the_rows_of_points_queries_and_pairs(
    stream: Stream,
    #[values(false, true)] is_packed: bool,
) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let mut random = Random(1);
        let [points, queries] =
            [POINTS, QUERIES].map(|counts| Offsets::from_counts(counts).unwrap());
        let tree = bvh::build(cx, (&cx.upload(&random.points::<2>(points.total()))?, &points))?;
        let asked = cx.upload(&random.points::<2>(queries.total()))?;

        let mut options = KnnOptions::default().with_radius(0.1);
        options.packed_indices = is_packed;
        let found = bvh::knn(cx, &tree, (&asked, &queries), 5, options)?;
        let starts = Vec::from_iter((0..=queries.total() as i64).map(|query| 5 * query));
        assert_serves(
            cx,
            [(&found).into(), found.queries(), found.pairs()],
            &starts,
            &found.indices.to_vec()?,
            is_packed,
        )?;

        for (radius, capacity) in [(0.4, None), (0.1, Some(200)), (0.0, None)] {
            let mut options = RadiusOptions::default();
            (options.packed_indices, options.capacity) = (is_packed, capacity);
            let found = bvh::radius_search(cx, &tree, (&asked, &queries), radius, options)?;
            let views = [(&found).into(), found.queries(), found.pairs()];
            assert_serves(
                cx,
                views,
                &found.offsets.to_vec()?,
                &found.indices.to_vec()?,
                is_packed,
            )?;
        }
        Ok(())
    })
}

#[apply(backends)]
fn a_nan_wins_a_maximum_and_lists_that_were_changed_are_held_to_their_member(
    stream: Stream,
) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let members = Offsets::from_counts([3, 2])?;
        let tree = bvh::build(cx, (&cx.upload(&Random(2).points::<2>(5))?, &members))?;
        let mut near = bvh::radius_search_of_points(cx, &tree, 9.0, Default::default())?;
        let values = cx.upload(&[1.0, f32::NAN, 3.0, f32::NEG_INFINITY, -5.0])?;
        let highest = |near: &bvh::Within<_>| {
            network::aggregate(cx, near, Features::new(&values, 1), Reduction::Max)
        };
        assert_rounds(&highest(&near)?.values, &[f64::NAN, f64::NAN, f64::NAN, -5.0, -5.0], ());
        near.indices = cx.upload(&[0, 3, -1, i64::MIN, i64::MAX, 1 << 32, 2, 0, -9, 2, 1, 7, 7])?;
        near.offsets = cx.upload(&[0, 3, 6, 9, 11, 1 << 40])?;
        assert_eq!(highest(&near)?.values.to_vec()?, [1.0, 0.0, 3.0, -5.0, 0.0]);
        near.offsets = cx.upload(&[0, 3])?;
        assert_fails(highest(&near), "`offsets`");
        Ok(())
    })
}

#[apply(backends)]
fn an_aggregation_stores_no_row_for_a_pair(stream: Stream) -> Result<()> {
    let (cx, scratch) = tracking_scratch(stream);
    let tree = bvh::build(&cx, &cx.upload(&Random(3).points::<2>(100))?)?;
    let (near, values) = (
        bvh::radius_search_of_points(&cx, &tree, 9.0, Default::default())?,
        cx.output().zeros::<f32>(6400)?,
    );
    scratch.reset();
    let (features, before) = (Features::new(&values, 64), scratch.usage().peak_bytes);
    let found = network::aggregate(&cx, &near, features, Reduction::Mean)?;
    assert_eq!(scratch.usage().peak_bytes, before);
    network::aggregate_backward(&cx, &near, features, Reduction::Mean, &found.shares, &values)?;
    assert!(scratch.usage().peak_bytes - before < 28 * near.indices.len());
    Ok(())
}
