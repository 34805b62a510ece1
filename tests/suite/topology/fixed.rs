//! Grids of fixed capacity, against the ordinary operators, which the other files tie to oracles.

use cuscratch::AnyBuffer;
use cuscratch::topology::{Basis, Capacity, Change, FixedBatch, Reduction, SampleOptions};
use cuscratch::vbm::BlockOptions;

use crate::support::*;
use crate::topology::random_chains::{check, members, passes};

type Fixed = FixedBatch<AnyBuffer>;

const VOID: &str = "its last rebuild failed";

fn fill(cx: &AnyContext, fixed: &mut Fixed, members: &[Voxels]) -> Result<()> {
    let offsets = Offsets::from_counts(members.iter().map(Voxels::len))?;
    let ijk = cx.upload(&Vec::from_iter(members.iter().flatten().copied()))?;
    Ok(fixed.rebuild_from_ijk(cx, (&ijk, &offsets))?)
}

fn room_for(cx: &AnyContext, grids: &Grids, headroom: u32) -> Result<FixedBatch<AnyBuffer>> {
    Ok(FixedBatch::new(cx, grids.transforms(), Capacity::of(grids).with_headroom(headroom))?)
}

#[track_caller]
fn assert_resolves_to(cx: &AnyContext, fixed: &mut Fixed, expected: &Grids) {
    assert_eq!(fixed.take_overflow().unwrap(), None);
    let resolved = fixed.resolve(cx).unwrap();
    assert_same_bytes(&resolved, expected);
    assert_same(&voxels_of(&resolved).unwrap(), &voxels_of(expected).unwrap());
}

#[apply(backends)]
fn rebuilds_resolve_to_the_ordinary_bytes(stream: Stream) {
    check(64, (members(), passes(), 0..2u32), |(mut members, pass, slack)| {
        on_poisoned_memory(stream.clone(), |cx| {
            let start = build(cx, &members)?;
            let result = topology::chain(cx, &start, &[pass])?;
            let (mut source, mut target) =
                (room_for(cx, &start, 40 * slack)?, room_for(cx, &result, 40 * slack)?);
            // The second round moves every member, over what the first has left behind.
            for _ in 0..2 {
                let start = build(cx, &members)?;
                fill(cx, &mut source, &members)?;
                target.rebuild_by(cx, &source, pass)?;
                assert_resolves_to(cx, &mut source, &start);
                assert_resolves_to(cx, &mut target, &topology::chain(cx, &start, &[pass])?);
                members.rotate_left(1);
                members[0].pop_first();
            }
            Ok(())
        })
    });
}

#[apply(backends)]
fn many_members_keep_their_own_transforms(stream: Stream) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let offsets = Offsets::from_counts((0..70).map(|member| member % 4 * 9))?;
        let points = cx.upload(&Random(1).points::<3>(offsets.total()))?;
        let transforms = (0..70).map(|member| Transform::new(0.05, -f64::from(member)));
        let transforms = transforms.collect::<cuscratch::Result<Vec<_>>>()?;
        let grids = topology::from_points(cx, (&points, &offsets), &transforms)?;
        let mut fixed = room_for(cx, &grids, 0)?;
        assert_eq!(fixed.resolve(cx)?.voxel_count(), 0);
        fixed.rebuild_from_points(cx, (&points, &offsets))?;
        assert_resolves_to(cx, &mut fixed, &grids);
        Ok(())
    })
}

#[apply(backends)]
fn large_capacities_place_their_nodes_by_sorting(stream: Stream) -> Result<()> {
    let cx = &Context::new(stream).erase();
    let members = mixed_members(3);
    let (grids, pass) = (build(cx, &members)?, Pass::dilate(Neighbors::Edge));
    let wide = topology::chain(cx, &grids, &[pass])?;
    let mut capacity = Capacity::of(&wide);
    capacity.lower_nodes = 3000;
    let fresh = || FixedBatch::new(cx, grids.transforms(), capacity);
    let (mut source, mut target) = (fresh()?, fresh()?);
    fill(cx, &mut source, &members)?;
    target.rebuild_by(cx, &source, pass)?;
    assert_resolves_to(cx, &mut source, &grids);
    assert_resolves_to(cx, &mut target, &wide);
    Ok(())
}

#[apply(backends)]
fn what_does_not_fit_is_empty_and_flagged_and_then_what_fits_is_right(
    stream: Stream,
    #[values(0, 1, 2, 3)] short_of: usize,
    #[values(false, true)] by_pass: bool,
) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let (large, small) = (
            mixed_members(1),
            each(&mixed_members(1), |all| all.iter().take(2).copied().collect()),
        );
        let grids = build(cx, &large)?;
        let mut capacity = Capacity::of(&grids);
        let Capacity { rows, leaves, lower_nodes, upper_nodes } = &mut capacity;
        *[rows, leaves, lower_nodes, upper_nodes][short_of] -= 1;
        let (mut source, mut fixed) =
            (room_for(cx, &grids, 0)?, FixedBatch::new(cx, grids.transforms(), capacity)?);
        let mut rebuild = |fixed: &mut Fixed, members| match by_pass {
            true => fill(cx, &mut source, members).and(Ok(fixed.rebuild_by(
                cx,
                &source,
                Pass::box_dilate(0, 0),
            )?)),
            false => fill(cx, fixed, members),
        };

        let (ijk, ones) =
            (topology::coordinates(cx, &grids)?, cx.upload(&vec![1.0; capacity.rows])?);
        rebuild(&mut fixed, &small)?;
        rebuild(&mut fixed, &large)?;
        let rows = topology::lookup(cx, &fixed, (&ijk, grids.offsets()))?;
        let blocks = vbm::build(cx, &fixed, BlockOptions::default())?;
        let sums = vbm::stencil(cx, &fixed, &blocks, &ones, &[[[1.0; 3]; 3]; 3], 1.0)?;
        assert_eq!(fixed.take_overflow()?.unwrap().needed, Some(Capacity::of(&grids)));
        assert_same(&rows.to_vec()?, &vec![-1; ijk.len()]);
        assert_same(&sums.to_vec()?, &vec![0.0; capacity.rows]);
        // No wait would report it now, so the batch is refused.
        assert_fails(topology::coordinates(cx, &fixed), VOID);
        assert_fails(room_for(cx, &grids, 0)?.rebuild_by(cx, &fixed, Pass::refine(1)), VOID);
        assert_fails(fixed.resolve(cx), VOID);

        rebuild(&mut fixed, &large)?;
        rebuild(&mut fixed, &small)?;
        assert_eq!(fixed.take_overflow()?.unwrap().needed, Some(Capacity::of(&grids)));
        assert_resolves_to(cx, &mut fixed, &build(cx, &small)?);
        Ok(())
    })
}

#[apply(backends)]
fn waits_fail_with_an_overflow_until_it_is_taken(stream: Stream) -> Result<()> {
    let (cx, host) = (&Context::new(stream.clone()).erase(), Context::new(Stream::host()));
    let (one, two) = (build(cx, &[[[0; 3]].into()])?, cx.upload(&[[0; 3], [0, 0, 1]])?);
    let overflowed = || -> Result<_> {
        let mut fixed = room_for(cx, &one, 0)?;
        fixed.rebuild_from_ijk(cx, &two)?;
        Ok((topology::lookup(cx, &fixed, &two)?, fixed))
    };
    // Neither making a batch nor taking its flag fails for another's.
    let ((rows, mut first), (_, mut second)) = (overflowed()?, overflowed()?);
    for fixed in [&mut first, &mut second] {
        assert!(matches!(rows.to_vec(), Err(Error::Overflow { .. })));
        assert_fails(stream.synchronize(), "needs Capacity { rows: 2");
        assert_fails(fixed.resolve(cx), "`grow` it");
        if stream.device() != Device::Cpu {
            assert_fails(topology::coarsen(cx, &one, 2), "`grow` it");
            assert_fails(host.upload(&rows), "`grow` it");
        }
        assert_fails(
            std::thread::scope(|scope| scope.spawn(|| rows.to_vec()).join().unwrap()),
            "`grow` it",
        );
        let other = || Stream::new(stream.device())?.synchronize();
        std::thread::scope(|scope| scope.spawn(other).join().unwrap())?;
        assert!(fixed.take_overflow()?.is_some());
    }
    assert_eq!(rows.to_vec()?, [-1, -1]);

    // That of a batch which is gone is told once, unless it has been already.
    let (rows, _) = overflowed()?;
    assert_fails(rows.to_vec(), "it has been dropped since");
    let (rows, fixed) = overflowed()?;
    assert_fails(rows.to_vec(), "has overflowed");
    drop(fixed);
    assert_eq!(rows.to_vec()?, [-1, -1]);

    // Results that are made after that are told of anew.
    let (rows, fixed) = overflowed()?;
    assert_fails(rows.to_vec(), "has overflowed");
    let later = topology::coordinates(cx, &fixed)?;
    drop(fixed);
    assert_fails(later.to_vec(), "it has been dropped since");

    // An overflow that has been taken still says how much to grow.
    let (_, mut fixed) = overflowed()?;
    let needed = fixed.take_overflow()?.unwrap().needed.unwrap();
    assert!(fixed.take_overflow()?.is_none() && fixed.grow(cx)?);
    assert!(fixed.rows() >= needed.rows && !fixed.grow(cx)?);
    Ok(())
}

#[apply(backends)]
fn growing_from_no_room_at_all_ends_with_enough(stream: Stream) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let members = [&Random(5).blob([0; 3], 600, 40) | &Random(6).blob([0; 3], 40, 500)];
        let (grids, pass) = (build(cx, &members)?, Pass::dilate_by(Neighbors::Face, 3));
        let fresh = || FixedBatch::new(cx, Transform::IDENTITY, Capacity::default());
        let (mut source, mut target) = (fresh()?, fresh()?);
        for round in 0.. {
            assert!(round < 20, "{source:?} or {target:?} is still too small");
            fill(cx, &mut source, &members)?;
            target.rebuild_by(cx, &source, pass)?;
            match cx.stream().synchronize() {
                Err(Error::Overflow { .. }) => assert!(source.grow(cx)? | target.grow(cx)?),
                Ok(()) => break,
                Err(other) => return Err(other.into()),
            }
            assert_eq!(target.resolve(cx)?.voxel_count(), 0);
        }
        assert!(!source.grow(cx)?);
        assert_resolves_to(cx, &mut source, &grids);
        assert_resolves_to(cx, &mut target, &topology::chain(cx, &grids, &[pass])?);
        Ok(())
    })
}

#[apply(backends)]
fn faults_come_as_the_ordinary_errors_when_the_flag_is_read(stream: Stream) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let one = build(cx, &[[[1; 3]].into()])?;
        let (mut source, mut target) = (room_for(cx, &one, 300)?, room_for(cx, &one, 300)?);
        for bad in [f32::NAN, f32::INFINITY, 1e20] {
            let points = cx.upload(&[[0.0; 3], [0.0, bad, 0.0], [bad; 3]])?;
            source.rebuild_from_points(cx, &points)?;
            target.rebuild_by(cx, &source, Pass::box_dilate(0, 1))?;
            let waited = target.resolve(cx);
            assert_eq!(target.take_overflow()?, None);
            let taken = source.take_overflow();
            let ordinary = topology::from_points(cx, &points, Transform::IDENTITY).unwrap_err();
            assert_fails(waited, &ordinary.to_string());
            assert_fails(taken, &ordinary.to_string());
            assert_fails(target.resolve(cx), VOID);
            assert_eq!(source.take_overflow()?, None);
        }
        fill(cx, &mut source, &[[[1; 3]].into()])?;
        target.rebuild_by(cx, &source, Pass::box_dilate(0, 0))?;
        assert_resolves_to(cx, &mut target, &one);
        Ok(())
    })
}

#[apply(backends)]
fn each_rule_flags_a_result_that_leaves_the_range(stream: Stream) -> Result<()> {
    let (edges, beyond_half) = ([i32::MIN, i32::MAX], [-(1 << 30) - 1, 1 << 30]);
    let cases = [
        (Pass::box_dilate([0, -1, 0], [0, 1, 0]), edges),
        (Pass::dilate(Neighbors::Face), edges),
        (Pass::dilate(Neighbors::Vertex), edges),
        (Pass::conv(5, 1), edges),
        (Pass::refine(2), edges),
        (Pass::refine(2), beyond_half),
        (Pass::refine(3), beyond_half),
        (Pass::conv_transpose(3, 2), beyond_half),
    ];
    on_poisoned_memory(stream, |cx| {
        let one = build(cx, &[[[1; 3]].into()])?;
        for (pass, strays) in cases {
            let expected = topology::chain(cx, &one, &[pass])?;
            let (mut source, mut target) = (room_for(cx, &one, 0)?, room_for(cx, &expected, 700)?);
            for stray in strays {
                fill(cx, &mut source, &[[[0, stray, 0]].into()])?;
                target.rebuild_by(cx, &source, pass)?;
                let flag = target.take_overflow();
                assert!(matches!(flag, Err(Error::OutOfRange { .. })), "{pass:?} gave {flag:?}");
            }
            fill(cx, &mut source, &[[[1; 3]].into()])?;
            target.rebuild_by(cx, &source, pass)?;
            assert_resolves_to(cx, &mut target, &expected);
        }
        Ok(())
    })
}

#[apply(backends)]
fn wrong_arguments_are_refused_and_change_nothing(stream: Stream) -> Result<()> {
    let cx = &Context::new(stream).erase();
    let members = mixed_members(1);
    let grids = build(cx, &members)?;
    let (mut fixed, other) = (room_for(cx, &grids, 0)?, room_for(cx, &grids, 10)?);
    let mut blocks = vbm::build(cx, &fixed, BlockOptions::default())?;
    fill(cx, &mut fixed, &members)?;

    assert_fails(
        fixed.rebuild_from_ijk(cx, &cx.upload(&[[0; 3]])?),
        "1 member, and the batch of grids has 4",
    );
    assert_fails(
        fixed.rebuild_by(cx, &other, Pass::refine(2)),
        "the transforms that the pass gives",
    );
    assert_fails(fixed.rebuild_by(cx, &other, Pass::coarsen(0)), "factor");
    assert_fails(fixed.rebuild_by(cx, &other, Change::Prune(cx.upload(&[1])?.view())), "`keep`");
    assert_fails(
        fixed.rebuild_by(cx, &other, Change::Merge(&build(cx, &members[..1])?)),
        "a batch of 1",
    );
    assert_fails(vbm::build(cx, &fixed, BlockOptions::default().with_rows(0..1)), "cover all rows");
    assert_resolves_to(cx, &mut fixed, &grids);

    assert_fails(blocks.bind(&fixed, cx.stream()).map(drop), "built for other grids");
    assert_fails(blocks.rebuild(cx, &room_for(cx, &grids, 100)?), "reserve more rows");
    assert_fails(FixedBatch::new(cx, [], Capacity::default()), "at least one member");
    let huge = Capacity { upper_nodes: 1 << 30, ..Capacity::default() };
    assert!(matches!(FixedBatch::new(cx, Transform::IDENTITY, huge), Err(Error::TooLarge { .. })));
    let absurd = (0..9).fold(huge, |capacity, _| capacity.with_headroom(u32::MAX));
    assert_fails(FixedBatch::new(cx, Transform::IDENTITY, absurd), "no batch can hold");
    Ok(())
}

#[apply(backends)]
fn values_have_the_ordinary_rows_and_then_zeros(stream: Stream) {
    check(16, (members(), 0..200u32, 6..10u32), |(members, headroom, log2_width)| {
        on_poisoned_memory(stream.clone(), |cx| {
            let cx = &cx.with_determinism(cuscratch::Determinism::Required);
            let (seeds, pass) = (build(cx, &members)?, Pass::box_dilate(-1, 0));
            let grids = topology::chain(cx, &seeds, &[pass])?;
            let (mut fixed_seeds, mut fixed) =
                (room_for(cx, &seeds, headroom)?, room_for(cx, &grids, headroom)?);
            let options = BlockOptions::default().with_log2_width(log2_width);
            let mut blocks = vbm::build(cx, &fixed, options.clone())?;
            fill(cx, &mut fixed_seeds, &members)?;
            fixed.rebuild_by(cx, &fixed_seeds, pass)?;
            blocks.rebuild(cx, &fixed)?;

            let padded = |rows: &Buffer<f32, AnyBuffer>, of: &Fixed, with: f32| {
                let mut rows = rows.to_vec().unwrap();
                rows.resize(of.capacity().rows, with);
                rows
            };
            let assert_rows = |found: Buffer<f32, AnyBuffer>, expected: &_| {
                assert_same(&found.to_vec().unwrap(), &padded(expected, &fixed, 0.0));
            };
            let of_seeds = cx.upload(&Random(1).numbers(seeds.voxel_count()))?;
            let values = topology::inject(cx, &seeds, &grids, Features::new(&of_seeds, 1), 0.5)?;
            // What lies past the last voxel would spoil any sum that read it.
            let spoiled_seeds = cx.upload(&padded(&of_seeds, &fixed_seeds, f32::NAN))?;
            let spoiled = cx.upload(&padded(&values, &fixed, f32::NAN))?;
            assert_rows(
                topology::inject(cx, &fixed_seeds, &fixed, Features::new(&spoiled_seeds, 1), 0.5)?,
                &values,
            );

            let weights = &[[[0.1, 0.2, 0.4]; 3]; 3];
            let sums =
                vbm::stencil(cx, &grids, &vbm::build(cx, &grids, options)?, &values, weights, 2.0)?;
            assert_rows(vbm::stencil(cx, &fixed, &blocks, &spoiled, weights, 2.0)?, &sums);

            let points =
                Vec::from_iter(voxels_of(&seeds)?.iter().map(|at| at.map(|c| c as f32 - 0.3)));
            let (points, options) =
                (cx.upload(&points)?, SampleOptions::default().with_basis(Basis::Quadratic));
            let (points, on_points) = ((&points, seeds.offsets()), Features::new(&of_seeds, 1));
            let sampled =
                topology::sample_with(cx, &grids, points, Features::new(&values, 1), options)?;
            assert_same(
                &topology::sample_with(cx, &fixed, points, Features::new(&spoiled, 1), options)?
                    .to_vec()?,
                &sampled.to_vec()?,
            );
            let spread = topology::splat_with(cx, &grids, points, on_points, options)?;
            assert_rows(topology::splat_with(cx, &fixed, points, on_points, options)?, &spread);
            for reduction in [Reduction::Mean, Reduction::Max] {
                let pooled = topology::pool(cx, &grids, points, on_points, reduction)?;
                assert_rows(
                    topology::pool(cx, &fixed, points, on_points, reduction)?.values,
                    &pooled.values,
                );
            }
            let rows = topology::lookup_points(cx, &grids, points)?;
            assert_same(&topology::lookup_points(cx, &fixed, points)?.to_vec()?, &rows.to_vec()?);
            Ok(())
        })
    });
}

#[apply(backends)]
fn rows_are_described_as_ordinary_ones_are(stream: Stream) {
    fn assert_then<T: bytemuck::Pod + PartialEq + std::fmt::Debug>(
        [found, expected]: [Buffer<T, AnyBuffer>; 2],
        spare: T,
        len: usize,
    ) {
        let mut expected = expected.to_vec().unwrap();
        expected.resize(len, spare);
        assert_same(&found.to_vec().unwrap(), &expected);
    }

    check(16, (members(), 0..200u32), |(members, headroom)| {
        on_poisoned_memory(stream.clone(), |cx| {
            let grids = build(cx, &members)?;
            let shifted = topology::box_dilate(cx, &grids, [1, 0, 0], [1, 0, 0])?;
            let mut fixed = room_for(cx, &grids, headroom)?;
            fill(cx, &mut fixed, &members)?;
            let (both, rows) = ([&*fixed, &**grids], fixed.rows());
            assert_then(both.map(|of| topology::coordinates(cx, of).unwrap()), [0; 3], rows);
            assert_then(both.map(|of| topology::voxel_centers(cx, of).unwrap()), [0.0f64; 3], rows);
            assert_then(both.map(|of| topology::row_map(cx, of, &shifted).unwrap()), -1, rows);
            assert_then(
                both.map(|of| topology::row_map(cx, &shifted, of).unwrap()),
                -1,
                grids.rows(),
            );
            let members = [fixed.offsets(), grids.offsets().into()];
            assert_then(members.map(|of| topology::row_members(cx, of).unwrap()), -1, rows);

            let both = both.map(|of| (of, vbm::build(cx, of, BlockOptions::default()).unwrap()));
            let both = both.each_ref();
            assert_then(both.map(|(of, by)| vbm::coordinates(cx, of, by).unwrap()), [0; 3], rows);
            assert_then(both.map(|(of, by)| vbm::leaf_offsets(cx, of, by).unwrap()), [0; 2], rows);
            assert_then(
                both.map(|(of, by)| vbm::neighbors(cx, of, by, Neighbors::Face).unwrap()),
                -1,
                6 * rows,
            );
            Ok(())
        })
    });
}

#[apply(backends)]
fn centres_in_f32_are_refused_far_from_the_origin(stream: Stream) -> Result<()> {
    let cx = &Context::new(stream).erase();
    let mut fixed = room_for(cx, &build(cx, &[[[0; 3]].into()])?, 0)?;
    fill(cx, &mut fixed, &[[[7; 3]].into()])?;
    assert_eq!(topology::voxel_centers::<[f32; 3], _, _>(cx, &fixed)?.to_vec()?, [[7.0; 3]]);
    fill(cx, &mut fixed, &[[[1 << 25; 3]].into()])?;
    assert_fails(topology::voxel_centers::<[f32; 3], _, _>(cx, &fixed), "ask for f64");
    Ok(())
}

#[apply(backends)]
fn rebuilds_prune_clip_and_merge_either_kind_of_source(stream: Stream) {
    check(24, (members(), -20..20i32, proptest::bool::ANY), |(members, edge, is_fixed)| {
        on_poisoned_memory(stream.clone(), |cx| {
            let grids = build(cx, &members)?;
            let other = topology::box_dilate(cx, &grids, [0, edge, 0], [0, edge, 0])?;
            let (mut fixed, mut fixed_other) =
                (room_for(cx, &grids, 30)?, room_for(cx, &other, 10)?);
            fill(cx, &mut fixed, &members)?;
            fixed_other.rebuild_by(cx, &other, Pass::refine(1))?;
            let (source, second) =
                if is_fixed { (&*fixed, &**other) } else { (&**grids, &*fixed_other) };

            let keep = cx.upload(&Vec::from_iter((0..source.rows()).map(|row| (row % 3) as u8)))?;
            let bounds = IndexBox::new([edge, i32::MIN, -8], [i32::MAX, 7, i32::MAX]);
            for (change, expected) in [
                (
                    Change::Prune(keep.view()),
                    topology::prune(cx, &grids, keep.view().slice(..grids.rows())?)?,
                ),
                (Change::Clip(bounds), topology::clip(cx, &grids, bounds)?),
                (Change::Merge(second), topology::merge(cx, &[&grids, &other])?),
            ] {
                let mut target = room_for(cx, &expected, 0)?;
                target.rebuild_by(cx, source, change)?;
                assert_resolves_to(cx, &mut target, &expected);
            }
            Ok(())
        })
    });
}

#[apply(backends)]
fn a_merge_with_a_batch_that_has_overflowed_is_refused(stream: Stream) -> Result<()> {
    let cx = &Context::new(stream).erase();
    let one = build(cx, &[[[0; 3]].into()])?;
    let (mut small, mut merged) = (room_for(cx, &one, 0)?, room_for(cx, &one, 900)?);
    fill(cx, &mut small, &[[[0; 3], [1; 3]].into()])?;
    merged.rebuild_by(cx, &one, Change::Merge(&small))?;
    assert!(small.grow(cx)?);
    assert_fails(topology::coordinates(cx, &merged), VOID);
    Ok(())
}
