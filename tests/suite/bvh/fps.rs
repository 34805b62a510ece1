//! Farthest point sampling against the naive algorithm, and each field against its definition.

use cuscratch::bvh::{Approximation, FpsMode, FpsOptions, Sampled, Start};
use cuscratch::{Arena, ArenaPool, Graph};
use proptest::collection::vec;
use proptest::prelude::*;

use crate::bvh::knn::upload;
use crate::support::*;

const EXACT: [FpsMode; 2] = [FpsMode::ExactBucketed, FpsMode::ExactFullScan];

fn approximate(r: usize, c: usize, alpha: f32) -> FpsMode {
    FpsMode::ApproxBucketed(Approximation::new(r, c, alpha))
}

fn all_modes() -> [FpsMode; 3] {
    [EXACT[0], EXACT[1], FpsMode::ApproxBucketed(Approximation::default())]
}

fn sample<const D: usize, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    samples: &[Vec<[f32; D]>],
    counts: &[usize],
    start: Start,
    mode: FpsMode,
) -> cuscratch::Result<Sampled<D, O>> {
    let (points, offsets) = upload(cx, samples)?;
    bvh::fps(
        cx,
        (&points, &offsets),
        counts,
        FpsOptions::default().with_start(start).with_mode(mode),
    )
}

fn corners<const D: usize>(points: &[[f32; D]]) -> [[f32; D]; 2] {
    [f32::min, f32::max].map(|pick| {
        std::array::from_fn(|axis| points.iter().map(|p| p[axis]).reduce(pick).unwrap_or(0.0))
    })
}

/// The cells' bits, from the most significant on.
fn morton_code<const D: usize>(point: [f32; D], [low, high]: [[f32; D]; 2]) -> Vec<u32> {
    let (bits, wide) = (30 / D, f64::from);
    let cell = |i: usize| {
        let share = (wide(point[i]) - wide(low[i])) / (wide(high[i]) - wide(low[i]));
        ((share * 2f64.powi(bits as i32)) as u32).min((1 << bits) - 1)
    };
    (0..bits).rev().flat_map(|bit| (0..D).map(move |axis| cell(axis) >> bit & 1)).collect()
}

/// Checks all fields against the indices, and returns those.
fn check_fields<const D: usize, O: ScratchBuffer>(
    found: &Sampled<D, O>,
    samples: &[Vec<[f32; D]>],
    counts: &[usize],
) -> Result<Vec<i64>> {
    let indices = found.indices.to_vec()?;
    assert_eq!(found.offsets, Offsets::from_counts(counts.iter().copied())?);
    let (mut positions, mut owners, mut distances) = (Vec::new(), Vec::new(), Vec::new());
    let (mut radii, mut members, mut order) =
        (vec![0.0; indices.len()], vec![0; indices.len()], Vec::new());
    for (points, range) in samples.iter().zip(found.offsets.ranges()) {
        let picks = &indices[range.clone()];
        let anchors = Vec::from_iter(picks.iter().map(|&index| points[index as usize]));
        let mut numbers = vec![None; points.len()];
        for (&index, number) in picks.iter().zip(0..) {
            assert_eq!(numbers[index as usize].replace(number), None, "{index} is picked twice");
        }
        for (&point, number) in points.iter().zip(numbers) {
            let all = anchors.iter().map(|&anchor| squared_distance(point, anchor)).zip(0..);
            let earliest =
                || all.reduce(|best, next| if next < best { next } else { best }).unwrap();
            let (distance, owner) = number.map_or_else(earliest, |own| (0.0, own));
            let anchor = range.start + owner as usize;
            (radii[anchor], members[anchor]) = (distance.max(radii[anchor]), members[anchor] + 1);
            owners.push(owner);
            distances.push(distance);
        }
        let (mut sorted, corners) = (Vec::from_iter(0..picks.len()), corners(points));
        sorted.sort_by_cached_key(|&number| (morton_code(anchors[number], corners), picks[number]));
        order.extend(sorted.into_iter().map(|number| number as i64));
        positions.extend(anchors);
    }
    assert_same(&found.selection_order_indices().to_vec()?, &indices);
    assert_same(&found.points.to_vec()?, &positions);
    assert_same(&found.nearest_anchor.to_vec()?, &owners);
    assert_same(&found.nearest_anchor_dist_sq.to_vec()?, &distances);
    assert_same(&found.anchor_radius.to_vec()?, &radii);
    assert_same(&found.anchor_counts.to_vec()?, &members);
    assert_same(&found.coarse_order.to_vec()?, &order);
    Ok(indices)
}

pub(crate) fn check_exact<const D: usize, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    samples: &[Vec<[f32; D]>],
    counts: &[usize],
    start: Start,
) -> Result<()> {
    let expected =
        samples.iter().zip(counts).filter(|(_, count)| **count > 0).flat_map(|(points, &count)| {
            let [low, high] = corners(points);
            let centre = std::array::from_fn(|axis| low[axis] / 2.0 + high[axis] / 2.0);
            match start {
                Start::Index(index) => farthest(points, index, count),
                _ => farthest(points, nearest(points, centre, 1)[0].1 as usize, count),
            }
        });
    let expected = Vec::from_iter(expected);
    let approximates = counts.iter().any(|&count| count >= 1024);
    for mode in all_modes().into_iter().take(if approximates { EXACT.len() } else { usize::MAX }) {
        let indices = check_fields(&sample(cx, samples, counts, start, mode)?, samples, counts)?;
        assert_same(&indices, &expected);
    }
    Ok(())
}

#[apply(backends)]
fn ragged_batches_are_sampled_as_by_a_scan(stream: Stream) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let random = &mut Random(1);
        check_exact(
            cx,
            &[4200, 0, 90].map(|len| random.points::<3>(len)),
            &[20, 0, 50],
            Start::Center,
        )?;
        check_exact(cx, &[0; 2].map(|_| random.points::<2>(100)), &[30; 2], Start::Index(7))
    })
}

#[apply(backends)]
fn sampling_sizes_around_each_limit(stream: Stream) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let random = &mut Random(2);
        for len in [1, 2, 3, 31, 33, 1024, 1025, 2049, 4096, 4097] {
            check_exact(cx, &[random.points::<3>(len)], &[len.min(70)], Start::Center)?;
        }
        check_exact(cx, &[random.points::<2>(5121)], &[1], Start::Index(5120))?;
        for samples in [0, 1, 3] {
            check_exact::<2, _, _>(
                cx,
                &vec![Vec::new(); samples],
                &vec![0; samples],
                Start::Center,
            )?;
        }
        Ok(())
    })
}

#[apply(backends)]
fn sampling_equal_points_gives_each_anchor_itself(stream: Stream) -> Result<()> {
    let cx = Context::new(stream);
    let pairs = [[0.0, 0.0, 1.0, 1.0, 3.0].map(|x| [x, 0.0]).to_vec()];
    for mode in all_modes() {
        let sampled = sample(&cx, &pairs, &[5], Start::default(), mode)?;
        assert_eq!(sampled.indices.to_vec()?, [0, 4, 2, 1, 3]);
        assert_eq!(sampled.anchor_counts.to_vec()?, [1; 5]);
    }
    check_exact(&cx, &[[vec![[0.5; 3]; 5000], vec![[1e6; 3]]].concat()], &[40], Start::Index(9))?;
    let extremes = [[f32::MAX, 0.0], [f32::MIN, 1.0], [1e-40, 0.0], [0.0, -0.0], [1e20, 3.0]];
    check_exact(&cx, &[extremes.repeat(3), extremes.repeat(900)], &[15, 12], Start::Center)
}

#[apply(backends)]
fn large_lattices_are_sampled_to_the_last_point(stream: Stream) -> Result<()> {
    let cx = Context::new(stream);
    let cube = Vec::from_iter(oracle::cube([0; 3], [17; 3]).map(|v| v.map(|c| c as f32)));
    check_exact(&cx, &[cube.clone(), cube.repeat(2)], &[cube.len(), 7000], Start::Center)?;
    let square = Vec::from_iter((0..40_000).map(|i| [(i % 200) as f32, (i / 200) as f32]));
    check_exact(&cx, &[square], &[1500], Start::default())?;
    let line = Vec::from_iter((0..6000).map(|i| [1.01f32.powi(i), 0.0]));
    check_exact(&cx, &[line], &[3000], Start::default())
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_approximate_anchors_cover_nearly_as_well() -> Result<()> {
    let (cx, random) = (Context::new(gpu()), &mut Random(11));
    let cube = random.points::<3>(30_000);
    let shaped = |shape: fn([f32; 3]) -> [f32; 3]| Vec::from_iter(cube.iter().copied().map(shape));
    let clumped = |side: f32, width: f32| {
        let clump = |c: f32| (side * c).floor() + width * (side * c).fract();
        Vec::from_iter(cube.iter().map(|at| at.map(clump)))
    };
    let jittered = |width: f32| {
        let moved = oracle::cube([0; 3], [30; 3]).zip(&cube);
        Vec::from_iter(
            moved.map(|(at, by)| [0, 1, 2].map(|i| 0.1 * (at[i] as f32 + width * by[i]))),
        )
    };
    let mut clouds = vec![
        shaped(|at| at),
        shaped(|[x, y, _]| [x, y, 0.0]),
        shaped(|[x, y, _]| [x, 1e-3 * y, 0.0]),
        shaped(|at| at.map(|c| (8.0 * c).exp())),
        shaped(|at| (wide(at) - 0.5).normalize().as_vec3().into()),
        shaped(|[x, y, _]| [(150.0 * x).floor(), (150.0 * y).floor(), 0.0]),
        shaped(|at| (60.0 * (wide(at) - 0.5).normalize()).floor().as_vec3().into()),
        clumped(70.0, 0.0),
        clumped(14.0, 0.1),
        clumped(3.0, 0.03),
    ];
    clouds.extend([0.0, 0.02, 0.25, 0.5].map(|width| clumped(24.0, width)));
    clouds.extend([0.0, 0.1, 0.6].map(jittered));
    for count in (0..21).map(|step| (1024.0 * 1.12f32.powi(step)) as usize) {
        let counts = &vec![count; clouds.len()];
        let sampled = |mode| sample(&cx, &clouds, counts, Start::default(), mode);
        let [exact, rough] = [sampled(EXACT[0])?, sampled(all_modes()[2])?];
        let (picks, [least, found]) = (
            rough.indices.to_vec()?,
            [exact.anchor_radius.to_vec()?, rough.anchor_radius.to_vec()?],
        );
        let widest = |radii: &[f32]| radii.iter().copied().fold(0.0, f32::max);
        for (member, (least, found)) in least.chunks(count).zip(found.chunks(count)).enumerate() {
            assert!(
                widest(found) <= 1.1 * 1.1 * widest(least),
                "{count} anchors of member {member}"
            );
        }
        assert_ne!(picks[..count], exact.indices.to_vec()?[..count]);
        assert_same(&sampled(all_modes()[2])?.indices.to_vec()?, &picks);
        for strict in [approximate(1, 2, 0.25), approximate(4, 2, 1.0)] {
            assert_same(&sampled(strict)?.indices.to_vec()?, &exact.indices.to_vec()?);
        }
        if count == 1024 {
            check_fields(&rough, &clouds, counts)?;
        }
    }
    Ok(())
}

#[apply(backends)]
fn large_random_batches_are_sampled_as_if_alone(stream: Stream) {
    let len = prop_oneof![0..300usize, 4000..7000usize];
    let member = (len, 1..200usize, prop_oneof![1..12, Just(1 << 20)], any::<u64>());
    crate::topology::random_chains::check(
        24,
        (vec(member, 1..4), any::<bool>()),
        |(members, centred)| {
            let (samples, counts): (Vec<_>, Vec<_>) = members
                .into_iter()
                .map(|(len, count, radius, seed)| {
                    let random = &mut Random(seed);
                    let points = (0..len).map(|_| random.coord(radius).map(|c| c as f32 * 0.1));
                    (Vec::from_iter(points), count.min(len))
                })
                .unzip();
            let (start, mode) =
                (if centred { Start::Center } else { Start::default() }, all_modes()[2]);
            on_poisoned_memory(stream.clone(), |cx| {
                check_exact(cx, &samples, &counts, start)?;
                let mut alone = Vec::new();
                for i in 0..samples.len() {
                    alone.extend(
                        sample(cx, &samples[i..=i], &counts[i..=i], start, mode)?
                            .indices
                            .to_vec()?,
                    );
                }
                assert_same(&sample(cx, &samples, &counts, start, mode)?.indices.to_vec()?, &alone);
                Ok(())
            })
        },
    );
}

/// Some groups of these get more anchors in a round than their inboxes hold.
#[apply(backends)]
fn large_dense_sampling_agrees_with_the_cpu(stream: Stream) -> Result<()> {
    let (points, counts) = ([Random(3).points::<3>(200_000)], [120_000]);
    let [found, expected] = [stream, Stream::host()].map(|stream| {
        sample(&Context::new(stream), &points, &counts, Start::default(), EXACT[0]).unwrap()
    });
    assert_same(&found.indices.to_vec()?[..300], &farthest(&points[0], 0, 300));
    assert_same(&found.indices.to_vec()?, &expected.indices.to_vec()?);
    assert_same(&found.nearest_anchor.to_vec()?, &expected.nearest_anchor.to_vec()?);
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn large_gpu_sampling_picks_1024_of_six_million() -> Result<()> {
    let points = [Random(4).points::<3>(6_000_000)];
    let run = |stream, mode| sample(&Context::new(stream), &points, &[1024], Start::Center, mode);
    let expected = run(Stream::host(), EXACT[0])?;
    for mode in EXACT {
        let found = run(gpu(), mode)?;
        assert_same(&found.indices.to_vec()?, &expected.indices.to_vec()?);
        assert_same(&found.nearest_anchor.to_vec()?, &expected.nearest_anchor.to_vec()?);
        assert_same(&found.anchor_counts.to_vec()?, &expected.anchor_counts.to_vec()?);
    }
    Ok(())
}

#[apply(backends)]
fn bad_sampling_is_named(stream: Stream) -> Result<()> {
    let (cx, start) = (Context::new(stream), Start::default());
    let samples = [10, 3].map(|len| Random(7).points::<2>(len));
    let ask = |counts: &[usize], start, mode| sample(&cx, &samples, counts, start, mode);
    assert_fails(ask(&[11, 1], start, EXACT[0]), "member 0 has 10 points, and cannot give 11");
    assert_fails(ask(&[1, 0], start, EXACT[0]), "member 1 has 3 points, and cannot give 0");
    assert_fails(ask(&[1], start, EXACT[0]), "there are 1 for 2 members");
    assert_fails(ask(&[1, 1], Start::Index(3), EXACT[0]), "member 1 has 3 points, and no index 3");
    for (r, c, alpha, name) in [
        (0, 1, 0.0, "`r`"),
        (9, 1, 0.0, "`r`"),
        (4, 0, 0.0, "`c`"),
        (3, 11, 0.0, "`c`"),
        (2, usize::MAX, 0.0, "`c`"),
        (4, 2, -0.1, "`alpha`"),
        (4, 2, f32::NAN, "`alpha`"),
    ] {
        assert_fails(ask(&[1, 1], start, approximate(r, c, alpha)), name);
    }

    for len in [50, 4500] {
        let mut points = [Random(8).points::<2>(len)];
        points[0][20..40]
            .iter_mut()
            .zip([f32::NAN, f32::INFINITY, -f32::NAN].repeat(7))
            .for_each(|(p, bad)| p[1] = bad);
        for mode in all_modes() {
            assert_fails(sample(&cx, &points, &[30], start, mode), "row 20 of `points`");
            let unchecked =
                sample(&cx.with_value_checks(false), &points, &[30], Start::Center, mode)?;
            assert!(
                unchecked.indices.to_vec()?.iter().all(|index| (0..len as i64).contains(index))
            );
        }
    }
    Ok(())
}

#[apply(backends)]
fn large_sampling_survives_each_failed_allocation(stream: Stream) -> Result<()> {
    let samples = [4100, 9].map(|len| Random(9).points::<3>(len));
    all_modes().into_iter().try_for_each(|mode| {
        crate::scratch_limits::assert_survives_each_failure(&stream, PartialEq::eq, &|cx| {
            sample(cx, &samples, &[5, 2], Start::Center, mode)?.indices.to_vec()
        })
    })
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_graph_replays_sampling() -> Result<()> {
    let (cx, samples) = (Context::new(gpu()), [5000, 300].map(|len| Random(10).points::<3>(len)));
    let (points, offsets) = upload(&cx, &samples)?;
    for mode in all_modes() {
        let (arena, options) =
            (ArenaPool::new(cx.output(), 4 << 20)?, FpsOptions::default().with_mode(mode));
        let captured =
            cx.with_scratch_in::<Arena>(arena.clone()).with_output_in::<Arena>(arena.clone());
        let work =
            || bvh::fps(&captured.with_value_checks(false), (&points, &offsets), 30, options);
        // SAFETY: the points outlive the graph.
        let (graph, sampled) = unsafe { Graph::capture(&arena, work)? };
        graph.replay()?;
        graph.replay()?;
        let expected = bvh::fps(&cx, (&points, &offsets), 30, options)?.indices.to_vec()?;
        assert_same(&check_fields(&sampled, &samples, &[30; 2])?, &expected);
    }
    Ok(())
}

#[apply(backends)]
fn starts_fewer_anchors_and_packed_indices(stream: Stream) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let random = &mut Random(9);
        let (samples, starts) =
            ([40, 0, 5000, 3].map(|len| random.points::<3>(len)), [7, 99, 4999, 2]);
        let (points, offsets) = crate::bvh::knn::upload(cx, &samples)?;
        let sample = |starts: &[usize], options: FpsOptions<'_>| {
            bvh::fps(cx, (&points, &offsets), 10, options.with_start(Start::Each(starts)))
        };
        let fewer = FpsOptions::default().with_allow_fewer();
        let (local, packed) =
            (sample(&starts, fewer)?, sample(&starts, fewer.with_packed_indices())?);
        assert_eq!(local.offsets, Offsets::from_counts([10, 0, 10, 3])?);
        let expected = samples
            .iter()
            .zip(starts)
            .flat_map(|(all, start)| farthest(all, start, all.len().min(10)));
        assert_same(&local.indices.to_vec()?, &Vec::from_iter(expected));

        let (all, anchors) = (samples.concat(), packed.points.to_vec()?);
        for indices in [&packed.indices, packed.selection_order_indices()] {
            assert_same(
                &Vec::from_iter(indices.to_vec()?.into_iter().map(|row| all[row as usize])),
                &anchors,
            );
        }
        let distances = all
            .iter()
            .zip(packed.nearest_anchor.to_vec()?)
            .map(|(&at, anchor)| nearest(&[anchors[anchor as usize]], at, 1)[0].0);
        assert_same(&Vec::from_iter(distances), &local.nearest_anchor_dist_sq.to_vec()?);
        let firsts = local.offsets.ranges().flat_map(|rows| vec![rows.start as i64; rows.len()]);
        let order = local
            .coarse_order
            .to_vec()?
            .into_iter()
            .zip(firsts)
            .map(|(number, first)| first + number);
        assert_same(&packed.coarse_order.to_vec()?, &Vec::from_iter(order));

        assert_fails(sample(&starts, FpsOptions::default()), "member 1 has 0 points");
        assert_fails(sample(&[0, 0, 0, 3], fewer), "member 3 has 3 points, and no index 3");
        assert_fails(sample(&[0, 0, 0, 3], fewer), "`start`");
        assert_fails(sample(&[0], fewer), "`start`");
        Ok(())
    })
}

#[apply(backends)]
fn mixtures_of_scales_duplicates_and_sentinels(stream: Stream) {
    crate::topology::random_chains::check(8, proptest::num::u64::ANY, |seed| {
        let (cx, points) = (
            Context::new(stream.clone()),
            crate::bvh::knn::mixture::<3, f32>(&mut Random(seed), 6000),
        );
        let sampled = bvh::fps(&cx, &cx.upload(&points)?, 300, FpsOptions::default())?;
        assert_same(&sampled.indices.to_vec()?, &farthest(&points, 0, 300));
        Ok(())
    });
}
