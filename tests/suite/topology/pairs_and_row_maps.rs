//! Kernel maps and row maps, against a table of voxels.

use proptest::prelude::*;

use crate::support::*;

fn check_map(
    cx: &AnyContext,
    [sources, targets]: [&[Voxels]; 2],
    [kernel, stride]: [[u32; 3]; 2],
    is_coarsening: bool,
) -> Result<usize> {
    let size = stride.map(f64::from);
    let centre = |side| f64::from(if is_coarsening { side - 1 } else { (side - 1) % 2 }) / 2.0;
    let transform = Transform::new(size, kernel.map(centre))?;
    let map = topology::kernel_pairs(
        cx,
        &build(cx, sources)?,
        &build_at(cx, targets, &[transform])?,
        ConvGeometry::new(kernel, stride),
    )?;

    let (row_of, targets) = (row_map(sources), Vec::from_iter(voxels_by_row(targets)));
    let taps = oracle::cube([0; 3], kernel.map(|side| side as i32 - 1)).map(|tap| {
        Vec::from_iter(targets.iter().zip(0..).filter_map(|(&(member, voxel), row)| {
            let along = |i: usize| {
                let padding = if is_coarsening { 0 } else { (i64::from(kernel[i]) - 1) / 2 };
                i32::try_from(
                    i64::from(stride[i]) * i64::from(voxel[i]) + i64::from(tap[i]) - padding,
                )
                .ok()
            };
            Some((*row_of.get(&(member, [along(0)?, along(1)?, along(2)?]))? as i32, row))
        }))
    });
    let taps = Vec::from_iter(taps);
    assert_eq!(map.taps, Offsets::from_counts(taps.iter().map(Vec::len))?);
    assert_same(
        &Vec::from_iter(map.sources.to_vec()?.into_iter().zip(map.targets.to_vec()?)),
        &taps.concat(),
    );
    Ok(map.taps.total())
}

#[apply(backends)]
fn maps_of_a_batch_equal_a_table_of_its_voxels(stream: Stream) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let (members, others) = (mixed_members(1), mixed_members(2));
        assert!(check_map(cx, [&members, &others], [[3; 3], [1; 3]], false)? > 500);

        let (a, b) = (build(cx, &members)?, build(cx, &others)?);
        let rows_in = |from: &[Voxels], to: &[Voxels]| {
            let row_of = row_map(to);
            Vec::from_iter(voxels_by_row(from).map(|voxel| *row_of.get(&voxel).unwrap_or(&-1)))
        };
        assert_same(&topology::row_map(cx, &a, &b)?.to_vec()?, &rows_in(&members, &others));
        let union = Vec::from_iter(members.iter().zip(&others).map(|(a, b)| a | b));
        let merged = topology::merge(cx, &[&a, &b])?;
        assert_same(&topology::row_map(cx, &a, &merged)?.to_vec()?, &rows_in(&members, &union));
        assert_same(&topology::row_map(cx, &b, &merged)?.to_vec()?, &rows_in(&others, &union));
        let keep =
            cx.upload(&Vec::from_iter((0..a.voxel_count()).map(|row| u8::from(row % 3 == 1))))?;
        let kept = topology::row_map(cx, &topology::prune(cx, &a, &keep)?, &a)?.to_vec()?;
        assert_same(&kept, &Vec::from_iter((1..a.voxel_count() as i64).step_by(3)));
        Ok(())
    })
}

#[apply(backends)]
fn kernel_maps_of_random_windows(stream: Stream) {
    let sides = |most: u32| [1..=most, 1..=most, 1..=most];
    crate::topology::random_chains::check(
        24,
        (sides(5), sides(4), any::<u64>()),
        |(kernel, stride, seed)| {
            let (random, sources) = (&mut Random(seed), mixed_members(seed));
            let mut targets = each(&sources, |voxels| oracle::coarsen(voxels, stride));
            targets.iter_mut().for_each(|voxels| voxels.extend(random.blob([0; 3], 5, 30)));
            on_poisoned_memory(stream.clone(), |cx| {
                check_map(cx, [&sources, &targets], [kernel, stride], false).map(drop)
            })
        },
    );
}

#[apply(backends)]
fn kernel_maps_pair_blocks_with_their_parents(
    stream: Stream,
    #[values([2; 3], [3, 4, 5], [4; 3], [9; 3])] factor: [u32; 3],
) -> Result<()> {
    let sources = mixed_members(3);
    let parents = each(&sources, |voxels| oracle::coarsen(voxels, factor));
    on_poisoned_memory(stream, |cx| {
        assert_eq!(
            check_map(cx, [&sources, &parents], [factor; 2], true)?,
            oracle::rows(&sources).len()
        );
        Ok(())
    })
}

#[apply(backends)]
fn kernel_maps_at_the_limits(stream: Stream) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let (none, full) = ([Voxels::new()], [oracle::cube([0; 3], [7; 3]).collect()]);
        for sides in [[&none[..], &full], [&full, &none], [&[], &[]]] {
            assert_eq!(check_map(cx, sides, [[3; 3], [1; 3]], false)?, 0);
        }
        assert_eq!(check_map(cx, [&full, &full], [[3; 3], [1; 3]], false)?, 22usize.pow(3));
        assert_eq!(check_map(cx, [&full, &full], [[1, 1, 1100], [1; 3]], false)?, 8 * 512);
        let ends = [[[i32::MIN; 3], [i32::MAX; 3], [0; 3], [1 << 30; 3]].into()];
        for stride in [1, 2, 4, u32::MAX] {
            assert!(check_map(cx, [&ends, &ends], [[3; 3], [stride; 3]], false)? > 0);
        }

        let (grid, two) = (build(cx, &full)?, build(cx, &[Voxels::new(), Voxels::new()])?);
        assert_fails(
            topology::kernel_pairs(cx, &grid, &grid, ConvGeometry::new(2, 2)),
            "transforms of member 0 differ",
        );
        assert_fails(
            topology::kernel_pairs(
                cx,
                &grid,
                &topology::coarsen(cx, &grid, 2)?,
                ConvGeometry::new(3, 2),
            ),
            "`target`",
        );
        assert_fails(
            topology::kernel_pairs(cx, &grid, &two, ConvGeometry::new(3, 1)),
            "a batch of 2 meets one of 1",
        );
        assert_fails(topology::kernel_pairs(cx, &grid, &grid, ConvGeometry::new(0, 1)), "`kernel`");
        assert_fails(
            topology::kernel_pairs(cx, &grid, &grid, ConvGeometry::new(u32::MAX, 1)),
            "`kernel`",
        );
        assert_fails(topology::kernel_pairs(cx, &grid, &grid, ConvGeometry::new(1, 0)), "`stride`");
        assert_fails(topology::row_map(cx, &grid, &two), "`to`");
        Ok(())
    })
}
