//! Inputs at the edges of what the operators accept, and beyond them.

use crate::support::*;

fn one<const N: usize>(cx: &Context, voxels: [Coord; N]) -> GridBatch {
    build(cx, &[voxels.into()]).unwrap()
}

fn along_x<const N: usize>(xs: [i32; N]) -> [Coord; N] {
    xs.map(|x| [x, 0, 0])
}

#[apply(backends)]
fn nothing_goes_through_every_operator(
    stream: Stream,
    #[values(0, 1, 3)] len: usize,
) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let (members, offsets) = (vec![Voxels::new(); len], Offsets::from_counts(vec![0; len])?);
        let (ijk, points) = (cx.upload::<Coord>(&[])?, cx.upload::<[f32; 3]>(&[])?);
        let empty = topology::from_ijk(cx, (&ijk, &offsets), Transform::IDENTITY)?;
        let results = [
            topology::from_points(cx, (&points, &offsets), Transform::IDENTITY)?,
            topology::from_dense(
                cx,
                &vec![IndexBox::new([1; 3], [0; 3]); len],
                Transform::IDENTITY,
            )?,
            topology::refine(cx, &empty, 2)?,
            topology::coarsen(cx, &empty, 100)?,
            topology::dilate_by(cx, &empty, Neighbors::Face, u32::MAX)?,
            topology::box_dilate(cx, &empty, -2, 5)?,
            topology::conv_grid(cx, &empty, 3, 2)?,
            topology::conv_transpose_grid(cx, &empty, 3, 2)?,
            topology::chain(cx, &empty, &[])?,
            topology::prune(cx, &empty, &cx.upload::<u8>(&[])?)?,
            topology::prune_leaves(cx, &empty, &cx.upload::<[u64; 8]>(&[])?)?,
            topology::merge(cx, &[&empty, &empty])?,
            topology::concat(cx, &[&empty])?,
            GridBatch::from_bytes(cx, &empty.to_bytes()?)?.grids,
        ];
        results.iter().for_each(|result| assert_holds(result, &members));
        assert!(topology::lookup(cx, &empty, (&ijk, &offsets))?.is_empty());
        assert!(
            topology::inject(cx, &empty, &empty, Features::new(&cx.upload::<f32>(&[])?, 4), 0.0)?
                .is_empty()
        );
        assert_holds(&build(cx, &mixed_members(1))?, &mixed_members(1));
        Ok(())
    })
}

#[apply(backends)]
fn negative_positions_round_down(stream: Stream) -> Result<()> {
    let cx = Context::new(stream);
    let points = cx.upload(&[-1.7f32, -0.7, -0.3, 0.3].map(|x| [x, 0.0, 0.0]))?;
    let grid = topology::from_points(&cx, &points, Transform::IDENTITY)?;
    assert_eq!(voxels_of(&grid)?, along_x([-2, -1, 0]));
    assert_eq!(topology::lookup_points(&cx, &grid, &points)?.to_vec()?, [0, 1, 2, 2]);

    let coarse = topology::coarsen(&cx, &one(&cx, along_x([-4097, -3, -1, 0])), 2)?;
    assert_eq!(voxels_of(&coarse)?, along_x([-2049, -2, -1, 0]));
    Ok(())
}

#[apply(backends)]
fn points_on_borders_follow_the_formula(
    stream: Stream,
    #[values(0.0, 4_500_000.25)] origin: f64,
) -> Result<()> {
    let (cx, size) = (Context::new(stream), 0.1);
    let transform = Transform::new(size, origin)?;
    let borders = (-300..300).map(|cell| origin + size * (f64::from(cell) + 0.5));
    let points = Vec::from_iter(
        borders.flat_map(|x| [x.next_down(), x, x.next_up()]).map(|x| [x, origin, origin]),
    );
    let points = cx.upload(&points)?;
    let grid = topology::from_points(&cx, &points, transform)?;

    let voxels = voxels_of(&grid)?;
    let found = Vec::from_iter(
        topology::lookup_points(&cx, &grid, &points)?
            .to_vec()?
            .into_iter()
            .map(|row| voxels[row as usize]),
    );
    let expected =
        points.to_vec()?.into_iter().map(|p| [((p[0] - origin) / size + 0.5).floor() as i32, 0, 0]);
    assert_same(&found, &Vec::from_iter(expected));
    assert_eq!(GridBatch::from_bytes(&cx, &grid.to_bytes()?)?.grids.transforms(), [transform]);
    Ok(())
}

#[apply(backends)]
fn convolutions_reach_the_stated_voxels(stream: Stream) -> Result<()> {
    let cx = Context::new(stream);
    let cube = topology::from_dense(&cx, &[IndexBox::new([0; 3], [15; 3])], Transform::IDENTITY)?;
    assert_eq!(topology::conv_grid(&cx, &cube, 4, 4)?.voxel_count(), 125);
    assert_eq!(
        voxels_of(&topology::conv_grid(&cx, &one(&cx, [[7, 0, 0]]), 3, 2)?)?,
        along_x([3, 4])
    );
    assert_holds(&topology::conv_grid(&cx, &one(&cx, [[1, 0, 0]]), 1, 2)?, &[Voxels::new()]);

    let voxel = one(&cx, [[0; 3]]);
    assert_holds(
        &topology::conv_grid(&cx, &voxel, 2, 1)?,
        &[oracle::cube([-1; 3], [0; 3]).collect()],
    );
    assert_holds(
        &topology::conv_transpose_grid(&cx, &voxel, 2, 1)?,
        &[oracle::cube([0; 3], [1; 3]).collect()],
    );
    Ok(())
}

#[test]
fn transforms_follow_the_voxels() -> Result<()> {
    let cx = Context::new(Stream::host());
    let grid = topology::from_ijk(&cx, &[[0; 3]], Transform::new(6.0, 10.0)?)?;
    let after = |pass| topology::chain(&cx, &grid, &[pass]).unwrap().transforms()[0];
    assert_eq!(after(Pass::refine([1, 2, 3])), Transform::new([6.0, 3.0, 2.0], [10.0, 8.5, 8.0])?);
    assert_eq!(
        after(Pass::coarsen([1, 2, 3])),
        Transform::new([6.0, 12.0, 18.0], [10.0, 13.0, 16.0])?
    );
    assert_eq!(after(Pass::conv(3, 2)), Transform::new(12.0, 10.0)?);
    assert_eq!(after(Pass::conv_transpose(3, 2)), Transform::new(3.0, 10.0)?);
    assert_eq!(after(Pass::box_dilate(1, 2)), grid.transforms()[0]);
    Ok(())
}

#[apply(backends)]
fn order_and_repeats_leave_no_trace(stream: Stream) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let (voxels, mut random) = (&mixed_members(5)[2], Random(5));
        let mut ijk = Vec::from_iter(voxels.iter().copied().cycle().take(7 * voxels.len()));
        ijk.sort_by_cached_key(|_| random.bits());
        assert_holds(
            &topology::from_ijk(cx, &cx.upload(&ijk)?, Transform::IDENTITY)?,
            std::slice::from_ref(voxels),
        );
        Ok(())
    })
}

#[apply(backends)]
fn far_voxels_are_exact_and_never_wrap(stream: Stream) -> Result<()> {
    let cx = Context::new(stream);
    let far = one(&cx, along_x([-(1 << 30), 1 << 30]));
    assert_eq!(
        voxels_of(&GridBatch::from_bytes(&cx, &far.to_bytes()?)?.grids)?,
        along_x([-(1 << 30), 1 << 30])
    );
    assert!(matches!(topology::refine(&cx, &far, 2), Err(Error::OutOfRange { .. })));
    assert!(matches!(topology::refine(&cx, &far, u32::MAX), Err(Error::OutOfRange { .. })));
    for edge in [i32::MIN, i32::MAX] {
        let grid = one(&cx, [[0, edge, 0]]);
        assert!(matches!(
            topology::dilate(&cx, &grid, Neighbors::Face),
            Err(Error::OutOfRange { .. })
        ));
        assert!(matches!(topology::conv_grid(&cx, &grid, 3, 1), Err(Error::OutOfRange { .. })));
    }

    // The two ends of the range must not be taken for neighbours.
    let ends = Voxels::from([
        [i32::MIN + 1; 3],
        [i32::MAX - 1; 3],
        [i32::MAX - 1, i32::MIN + 1, i32::MIN + 1],
    ]);
    let grid = build(&cx, std::slice::from_ref(&ends))?;
    assert_holds(
        &topology::dilate(&cx, &grid, Neighbors::Vertex)?,
        &[oracle::dilate(&ends, Neighbors::Vertex, 1)],
    );
    assert_holds(
        &topology::box_dilate(&cx, &grid, -1, 0)?,
        &[oracle::box_dilate(&ends, [-1; 3], [0; 3])],
    );
    for factor in [2, 3, 1009, 1 << 30, u32::MAX] {
        assert_holds(
            &topology::coarsen(&cx, &grid, factor)?,
            &[oracle::coarsen(&ends, [factor; 3])],
        );
    }
    let corner = IndexBox::new([i32::MAX - 2; 3], [i32::MAX; 3]);
    assert_holds(
        &topology::from_dense(&cx, &[corner], Transform::IDENTITY)?,
        &[oracle::cube(corner.min, corner.max).collect()],
    );
    Ok(())
}

#[apply(backends)]
fn wide_windows_and_long_strides_are_exact(stream: Stream) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let few = Voxels::from([[0, 0, 0], [7, 7, 7], [-3, 1, 2]]);
        let grid = build(cx, std::slice::from_ref(&few))?;
        let (low, high) = ([-300, -20, 0], [20, 20, 20]);
        assert_holds(
            &topology::box_dilate(cx, &grid, low, high)?,
            &[oracle::box_dilate(&few, low, high)],
        );
        assert_holds(
            &topology::refine(cx, &grid, [9, 150, 20])?,
            &[oracle::refine(&few, [9, 150, 20])],
        );
        let expected = oracle::conv_transpose(&few, [2; 3], [100_000; 3]);
        assert_holds(&topology::conv_transpose_grid(cx, &grid, 2, 100_000)?, &[expected]);

        let members = mixed_members(6);
        let grids = build(cx, &members)?;
        for factor in [4, 5, 8, 37] {
            assert_holds(
                &topology::coarsen(cx, &grids, factor)?,
                &each(&members, |v| oracle::coarsen(v, [factor; 3])),
            );
        }
        Ok(())
    })
}

#[apply(backends)]
fn bad_points_are_a_quick_error_that_names_the_first(stream: Stream) -> Result<()> {
    let output = TrackedPool::default();
    let (cx, scratch) = tracking_scratch(stream);
    let mut random = Random(7);
    let good = Vec::from_iter((0..20_000).map(|_| random.coord(1000).map(|c| c as f32)));
    let attempt = |points: &[[f32; 3]], size: f64| {
        let counted = cx.with_output_in::<Tracked>(output.clone());
        topology::from_points(&counted, &cx.upload(points)?, Transform::new(size, 0.0)?)
    };
    for bad in [f32::NAN, f32::INFINITY, f32::NEG_INFINITY] {
        let mut points = good.clone();
        (points[12_345][1], points[19_000][0]) = (bad, 1e30);
        assert!(matches!(attempt(&points, 10.0), Err(Error::NonFinite { row: 12_345, .. })));
        points[77][2] = -1e30;
        assert_fails(attempt(&points, 10.0), "row 77 of `points` is outside");
    }
    assert!(matches!(attempt(&good, 1e-9), Err(Error::OutOfRange { .. })));
    assert_fails(attempt(&good, 1e-5), "the voxel size may be too small");
    for size in [0.0, -1.0, f64::NAN, f64::INFINITY] {
        assert_fails(attempt(&good, size), "invalid `voxel_size`");
    }
    assert!(scratch.usage().peak_bytes < 32 << 20 && output.usage().peak_bytes == 0);

    let tight = cx.with_max_bytes(1000);
    let members = Offsets::uniform(10, 2)?;
    let many =
        topology::from_points(&tight, (&cx.upload(&good[..20])?, &members), Transform::IDENTITY);
    assert_fails(many, "each member takes");
    let refused = topology::from_points(&tight, &cx.upload(&good[..1])?, Transform::IDENTITY);
    assert!(matches!(refused, Err(Error::TooLarge { limit: 1000, .. })));
    Ok(())
}

#[apply(backends)]
fn results_beyond_any_memory_are_refused_at_once(stream: Stream) -> Result<()> {
    let cx = Context::new(stream);
    let voxel = one(&cx, [[0; 3]]);
    let results = [
        topology::refine(&cx, &voxel, 1_000_000),
        topology::box_dilate(&cx, &voxel, -1_000_000, 1_000_000),
        topology::dilate_by(&cx, &voxel, Neighbors::Face, 1_000_000),
        topology::dilate_by(&cx, &voxel, Neighbors::Vertex, i32::MAX as u32),
        topology::conv_grid(&cx, &voxel, 10_000_000, 2),
        topology::from_dense(
            &cx,
            &[IndexBox::new([i32::MIN; 3], [i32::MAX; 3])],
            Transform::IDENTITY,
        ),
    ];
    for result in results {
        assert!(matches!(result, Err(Error::TooLarge { .. })), "{result:?}");
    }
    Ok(())
}

#[test]
fn bad_arguments_are_named() -> Result<()> {
    let cx = Context::new(Stream::host());
    let grid = one(&cx, [[0; 3]]);
    let (pair, moved) = (topology::concat(&cx, &[&grid, &grid])?, topology::refine(&cx, &grid, 2)?);
    assert_fails(topology::refine(&cx, &grid, [1, 0, 1]), "`factor`");
    assert_fails(topology::conv_grid(&cx, &grid, 0, 1), "`kernel`");
    assert_fails(topology::conv_transpose_grid(&cx, &grid, 1, 0), "`stride`");
    assert_fails(topology::box_dilate(&cx, &grid, 1, 0), "`low`");
    assert_fails(topology::prune(&cx, &grid, &[1, 1]), "2 entries for 1 voxels");
    assert_fails(topology::prune_leaves(&cx, &pair, &[[0; 8]]), "1 entries for 2 leaves");
    assert_fails(topology::merge(&cx, &[]), "there are none");
    assert_fails(topology::merge(&cx, &[&grid, &pair]), "a batch of 2 meets one of 1");
    assert_fails(topology::merge(&cx, &[&grid, &moved]), "transforms of member 0 differ");
    assert_fails(
        topology::inject(&cx, &grid, &moved, Features::new(&[1u8], 1), 0),
        "transforms of member 0 differ",
    );
    assert_fails(
        topology::inject(&cx, &grid, &grid, Features::new(&[1u8], usize::MAX), 0),
        "`features`",
    );
    assert_fails(topology::select(&cx, &pair, &[0, 2]), "entry 1 is 2");
    assert_fails(topology::lookup(&cx, &pair, &[[0; 3]]), "1 member, and the batch of grids has 2");
    assert_fails(topology::from_ijk(&cx, &[[0; 3]], [Transform::IDENTITY; 2]), "2 for 1 members");
    Ok(())
}

#[test]
fn transforms_agree_within_the_stated_tolerances() -> Result<()> {
    let base = Transform::new(2.0, 100.0)?;
    assert!(base.agrees_with(&Transform::new(2.0 + 1e-9, 100.0 + 1e-6)?));
    assert!(!base.agrees_with(&Transform::new(2.0 + 1e-8, 100.0)?));
    assert!(!base.agrees_with(&Transform::new(2.0, [100.0, 100.0 + 1e-5, 100.0])?));
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_large_counts_pass_32_bits() -> Result<()> {
    let cx = Context::new(gpu());
    let solid = topology::from_dense(&cx, &[IndexBox::new([0; 3], [647; 3])], Transform::IDENTITY)?;
    let fine = topology::refine(&cx, &solid, 2)?;
    assert_eq!(fine.voxel_count(), 2_176_782_336);
    assert_eq!(topology::lookup(&cx, &fine, &cx.upload(&[[1295; 3]])?)?.to_vec()?, [2_176_782_335]);

    let grid = topology::from_dense(&cx, &[IndexBox::new([0; 3], [207; 3])], Transform::IDENTITY)?;
    let (rows, channels) = (grid.voxel_count(), 256);
    let values = cx.upload(&Vec::from_iter((0..rows * channels).map(|i| (i % 251) as u8)))?;
    let carried = topology::inject(&cx, &grid, &grid, Features::new(&values, channels), 0)?;
    let last = (rows - 1) * channels;
    assert!(last > i32::MAX as usize);
    assert_eq!(carried.view().slice(last..)?.to_vec()?, values.view().slice(last..)?.to_vec()?);
    Ok(())
}

#[apply(backends)]
fn many_small_members_are_within_the_default_limit(stream: Stream) -> Result<()> {
    let (cx, members) = (Context::new(stream), Offsets::uniform(500, 8)?);
    let corners = Vec::from_iter(
        (0..members.total())
            .map(|at| [1, 2, 4].map(|bit| if at & bit == 0 { -1.0f32 } else { 1.0 })),
    );
    let grids =
        topology::from_points(&cx, (&cx.upload(&corners)?, &members), Transform::new(0.1, 0.0)?)?;
    assert!(grids.voxel_count() == corners.len() && grids.bytes().len() > 1 << 30);
    Ok(())
}
