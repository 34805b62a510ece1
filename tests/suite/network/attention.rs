//! Attention and rotary positions, against their dense formulas in f64.

use cuscratch::kernel::{Float, f16};
use cuscratch::network::{Grouping, Groups, NormViews, Qkv};
use cuscratch::topology::{Curve, Runner};
use cuscratch::{AnyArray, AnyBuffer};
use cuscratch_kit::attention::{self, Mask};

use super::groups::any_groups;
use crate::support::floats::*;
use crate::support::*;

/// The result and the gradient.
type Passes<A> = [A; 2];

fn attend<T: Float>(
    cx: &AnyContext,
    groups: &Groups<AnyBuffer>,
    qkv: Qkv<'_, T>,
    upstream: &AnyArray<T>,
) -> Result<Passes<AnyArray<T>>> {
    let found = network::attention(cx, groups, qkv)?;
    let gradient = network::attention_backward(cx, qkv, &found.values, &found.softmax, upstream)?;
    Ok([found.values, gradient])
}

/// What was found, and what the oracle gives.
type Both<T> = (Passes<AnyArray<T>>, Passes<Vec<f64>>);

/// On normal numbers, which `change` may change.
fn both<T: Float>(
    cx: &AnyContext,
    (groups, mask): &(Groups<AnyBuffer>, Mask),
    [heads, width]: [usize; 2],
    change: impl FnOnce(&mut [f64], &mut [f64]),
) -> Result<Both<T>> {
    let (mut random, len) = (Random(width as u64), mask.len() * heads * width);
    let (mut qkv, mut upstream) = (normals(&mut random, 3 * len), normals(&mut random, len));
    change(&mut qkv, &mut upstream);
    let (packed, given) = (rounded::<T>(cx, &mut qkv)?, rounded::<T>(cx, &mut upstream)?);
    let found = attend(cx, groups, Qkv::packed(&packed, heads, width), &given)?;
    Ok((found, attention::attend(mask, [heads, width], &qkv, &upstream)))
}

fn assert_is_dense<T: Float>(
    cx: &AnyContext,
    groups: &(Groups<AnyBuffer>, Mask),
    shape: [usize; 2],
) -> Result<()> {
    let (found, expected) = both::<T>(cx, groups, shape, |_, _| ())?;
    found.iter().zip(&expected).for_each(|(found, expected)| assert_rounds(found, expected, shape));
    Ok(())
}

/// Each member is a line of so many voxels, and a group.
fn lines(cx: &AnyContext, lens: &[i32]) -> Result<(Groups<AnyBuffer>, Mask)> {
    let members = Vec::from_iter(lens.iter().map(|&len| (0..len).map(|z| [0, 0, z]).collect()));
    let labels = Vec::from_iter(voxels_by_row(&members).map(|(member, _)| member));
    Ok((
        network::groups(cx, &build(cx, &members)?, Grouping::members())?,
        attention::by_labels(&labels),
    ))
}

#[apply(backends)]
fn any_groups_heads_and_type_equal_dense_attention(
    stream: Stream,
    #[values(16, 18, 40)] width: usize,
) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let mut random = Random(width as u64);
        for _ in 0..5 {
            let members =
                [random.blob([0; 3], 6, 260), Voxels::new(), random.blob([99; 3], 20, 30)];
            let (groups, heads) = (any_groups(cx, &mut random, &members)?, random.pick(&[1, 2, 3]));
            for_each_float!(assert_is_dense(cx, &groups, [heads, width]))?;
        }
        Ok(())
    })
}

#[apply(backends)]
fn groups_of_any_length_equal_dense_attention(stream: Stream) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        for lens in [
            &[][..],
            &[0],
            &[1],
            &[1, 15, 0, 16, 17, 1, 1],
            &[128, 64, 256],
            &[1, 15, 5000, 0, 16, 17],
        ] {
            assert_is_dense::<f16>(cx, &lines(cx, lens)?, [1, 16])?;
        }
        Ok(())
    })
}

/// Each query is a multiple of one channel, so its scores are exact in every type.
fn assert_picks_the_highest<T: Float>(cx: &AnyContext, size: f64) -> Result<()> {
    let groups = lines(cx, &[3, 150, 40])?;
    let (found, expected) = both::<T>(cx, &groups, [1, 16], |qkv, _| {
        for (row, qkv) in qkv.chunks_mut(48).enumerate() {
            qkv[..16].fill(0.0);
            qkv[0] = if row % 2 == 0 { size } else { -size };
            qkv[16] = size * (row % 150 + 60) as f64 / 128.0;
        }
    })?;
    assert_rounds(&found[0], &expected[0], size);
    let of_values =
        |gradient: &[f64]| Vec::from_iter(gradient.chunks(48).flat_map(|row| row[32..].to_vec()));
    let gradient = widened(&found[1]);
    assert!(gradient.iter().all(|value| value.is_finite()));
    assert_rounds(&rounded::<T>(cx, &mut of_values(&gradient))?, &of_values(&expected[1]), size);
    Ok(())
}

#[apply(backends)]
fn scores_of_ten_thousand_and_far_more_pick_the_highest(stream: Stream) -> Result<()> {
    let cx = &Context::new(stream).erase();
    [256.0, 32768.0]
        .into_iter()
        .try_for_each(|size| for_each_float!(assert_picks_the_highest(cx, size)))
}

fn assert_stays<T: Float>(
    cx: &AnyContext,
    groups: &(Groups<AnyBuffer>, Mask),
    row: usize,
) -> Result<()> {
    // In a query, a key, a value and upstream.
    for part in 0..4 {
        let (found, expected) = both::<T>(cx, groups, [2, 16], |qkv, upstream| match part {
            3 => upstream[32 * row + 3] = f64::NAN,
            _ => qkv[32 * (3 * row + part) + 3] = f64::NAN,
        })?;
        assert!(expected[1].iter().any(|value| value.is_nan()));
        found
            .iter()
            .zip(&expected)
            .for_each(|(found, expected)| assert_rounds(found, expected, (row, part)));
    }
    Ok(())
}

#[apply(backends)]
fn a_nan_stays_in_its_group_and_head(stream: Stream) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let short = lines(cx, &[5, 1, 9, 70, 3, 2])?;
        [5, 8, 80].into_iter().try_for_each(|row| assert_stays::<f16>(cx, &short, row))?;
        assert_stays::<f32>(cx, &short, 8)?;
        assert_stays::<f16>(cx, &lines(cx, &[400, 3, 300])?, 401)?;

        // A key that two patches share.
        let grids = build(cx, &[(0..50).map(|z| [0, 0, z]).collect()])?;
        let groups = network::groups(cx, &grids, Grouping::full_patches(20, Curve::Morton))?;
        assert_stays::<f16>(
            cx,
            &(groups, attention::patches(&[&Vec::from_iter(0..50)], 20, true)),
            35,
        )
    })
}

#[apply(backends)]
fn separate_and_misaligned_arrays_give_the_same_bits(stream: Stream) -> Result<()> {
    let (cx, mut random) = (&Context::new(stream).erase(), Random(3));
    let (groups, _) = lines(cx, &[30, 100])?;
    let mut packed = normals(&mut random, 130 * 3 * 32);
    let upstream = rounded::<f16>(cx, &mut normals(&mut random, 130 * 32))?;
    let expected = attend(cx, &groups, Qkv::packed(&rounded(cx, &mut packed)?, 2, 16), &upstream)?;
    for before in [0, 1] {
        let [q, k, v] = [0, 1, 2].map(|part| {
            let rows = packed.chunks(32).skip(part).step_by(3).flatten().copied();
            rounded::<f16>(cx, &mut Vec::from_iter(vec![0.0; before].into_iter().chain(rows)))
                .unwrap()
        });
        let views = [&q, &k, &v].map(|array| array.view().slice(before..).unwrap());
        let found = attend(cx, &groups, Qkv::apart(views, 2, 16), &upstream)?;
        found.iter().zip(&expected).for_each(|(a, b)| assert_same(&widened(a), &widened(b)));
    }
    Ok(())
}

#[apply(backends)]
fn wrong_shapes_are_named(stream: Stream) -> Result<()> {
    let cx = &Context::new(stream).erase();
    let ((groups, _), array) = (lines(cx, &[2])?, cx.output().zeros::<f32>(48)?);
    let attend = |heads, width| network::attention(cx, &groups, Qkv::packed(&array, heads, width));
    assert_fails(attend(1, 16), "`qkv`");
    assert_fails(attend(0, 8), "at least 1");
    assert_fails(attend(1, 0), "not from 1 to 256");
    assert_fails(attend(1, 264), "not from 1 to 256");
    let (found, other) = (attend(1, 8)?, Qkv::packed(&array, 2, 4));
    assert_fails(
        network::attention_backward(cx, other, &found.values, &found.softmax, &found.values),
        "`softmax`",
    );
    let grids = build(cx, &[[[0; 3], [1; 3]].into()])?;
    assert_fails(network::rotary(cx, &grids, other, 1e4), "need 6 channels");
    assert_fails(network::rotary(cx, &grids, Qkv::packed(&array, 1, 8), f64::NAN), "`base`");
    Ok(())
}

fn assert_turns<T: Float>(cx: &AnyContext, width: usize) -> Result<()> {
    let members = [Random(4).blob([0; 3], 40, 50), Voxels::new(), [[9000, -700, 5]].into()];
    let (grids, voxels, pairs) = (build(cx, &members)?, oracle::rows(&members), width / 6);
    let mut given = normals(&mut Random(5), voxels.len() * 3 * 2 * width);
    let (qkv, mut expected) = (rounded::<T>(cx, &mut given)?, given.clone());
    for (at, head) in expected.chunks_mut(width).enumerate().filter(|(at, _)| at % 6 < 4) {
        for pair in 0..3 * pairs {
            let angle = f64::from(voxels[at / 6][pair / pairs])
                / 100f64.powf((pair % pairs) as f64 / pairs as f64);
            let turned =
                glam::DVec2::from_angle(angle).rotate(glam::DVec2::from_slice(&head[2 * pair..]));
            turned.write_to_slice(&mut head[2 * pair..]);
        }
    }
    let turned = network::rotary(cx, &grids, Qkv::packed(&qkv, 2, width), 100.0)?;
    assert_rounds(&turned, &expected, width);
    assert_rounds(
        &network::rotary_backward(cx, &grids, Qkv::packed(&turned, 2, width), 100.0)?,
        &given,
        width,
    );
    Ok(())
}

#[apply(backends)]
fn rotary_positions_turn_queries_and_keys_and_their_gradient_turns_back(
    stream: Stream,
) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        [6, 16, 19, 64].into_iter().try_for_each(|width| for_each_float!(assert_turns(cx, width)))
    })
}

#[apply(backends)]
fn a_runner_serves_attention_and_group_norm(stream: Stream) -> Result<()> {
    fn model(cx: &AnyContext, points: Features<'_>) -> cuscratch::Result<[AnyArray<f32>; 1]> {
        let points = points.values().cast::<[f32; 3]>()?;
        let grid = topology::from_points(cx, points, Transform::new(0.1, 0.0)?)?;
        let centres =
            topology::voxel_centers::<[f32; 3], _, _>(&cx.with_value_checks(false), &grid)?;
        let members = topology::AnyGrids::offsets(&grid);
        let centres = Features::new(centres.view().cast::<f32>()?, 3);
        let mut x =
            network::group_norm(cx, members, centres, 3, NormViews::<f32>::default())?.values;
        let shared = Curve::Hilbert.with_corner(-5);
        let groupings = [
            Grouping::full_patches(20, shared),
            Grouping::patches(9, Curve::Hilbert),
            Grouping::windows(4, 1),
        ];
        for grouping in groupings {
            x = network::attention(
                cx,
                &network::groups(cx, &grid, grouping)?,
                Qkv::apart([&x; 3], 1, 3),
            )?
            .values;
        }
        Ok([x])
    }
    let (cx, mut random) = (Context::new(stream), Random(6));
    let mut runner = Runner::new(&cx, |cx, [points]| model(cx, points)).rehearsing();
    // The curve's depth changes without a new capture, until the voxels reach beyond 2^15.
    for (len, side, captures) in
        [(150, 3.0, 1), (90, 0.7, 1), (0, 1.0, 1), (140, 1.9, 1), (30, 9000.0, 2)]
    {
        let points =
            Vec::from_iter(random.points::<3>(len).as_flattened().iter().map(|c| c * side));
        let [found] = runner.run([Features::new(&points, 3)])?;
        let [expected] = model(&cx.erase(), Features::new(&cx.upload(&points)?, 3))?;
        assert_rounds(&cx.erase().upload(&found)?, &widened(&expected), len);
        assert_eq!(runner.captures(), captures);
    }
    assert_fails(runner.run([Features::new(&[-9.0, 0.0, 0.0], 3)]), "outside its cube");
    Ok(())
}
