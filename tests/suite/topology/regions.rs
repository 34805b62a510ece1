//! Clipping, intersecting and subtracting, and dense tensors over a box.

use crate::support::*;

fn is_within(bounds: IndexBox, voxel: &Coord) -> bool {
    (0..3).all(|axis| (bounds.min[axis]..=bounds.max[axis]).contains(&voxel[axis]))
}

#[apply(backends)]
fn regions_equal_those_of_sets(stream: Stream) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        for seed in 0..4 {
            let (random, mut members) = (&mut Random(seed), mixed_members(seed));
            members.push([[i32::MIN; 3], [i32::MAX; 3]].into());
            let others = Vec::from_iter(members.iter().map(|voxels| {
                let some =
                    Voxels::from_iter(voxels.iter().copied().filter(|_| random.bits() % 2 == 0));
                &some | &random.blob([0; 3], 200, 40)
            }));
            let (a, b) = (build(cx, &members)?, build(cx, &others)?);
            let both = |join: fn(&Voxels, &Voxels) -> Voxels| {
                Vec::from_iter(members.iter().zip(&others).map(|(a, b)| join(a, b)))
            };
            assert_holds(&topology::intersect(cx, &a, &b)?, &both(|a, b| a & b));
            assert_holds(&topology::subtract(cx, &a, &b)?, &both(|a, b| a - b));
            assert_holds(&topology::subtract(cx, &a, &a)?, &both(|_, _| Voxels::new()));

            let corner = random.coord(6);
            for (min, max) in [(corner, [i32::MAX; 3]), ([i32::MIN; 3], corner), ([1; 3], [0; 3])] {
                let bounds = IndexBox::new(min, max);
                let inside = each(&members, |all| {
                    all.iter().copied().filter(|v| is_within(bounds, v)).collect()
                });
                assert_holds(&topology::clip(cx, &a, bounds)?, &inside);
            }
        }
        Ok(())
    })
}

#[test]
fn batches_on_other_lattices_are_refused_with_a_remedy() -> Result<()> {
    let cx = Context::new(Stream::host());
    let fine = build(&cx, &[[[0; 3]].into()])?;
    let coarse = topology::coarsen(&cx, &fine, 2)?;
    assert_fails(topology::intersect(&cx, &fine, &coarse), "build both with the same transforms");
    assert_fails(
        topology::kernel_pairs(&cx, &fine, &coarse, ConvGeometry::new(3, 2)),
        "make the target with `conv_grid`",
    );
    assert_fails(topology::subtract(&cx, &fine, &build(&cx, &[])?), "a batch of 0 meets one of 1");
    Ok(())
}

fn assert_dense_follows_the_voxels<T>(cx: &AnyContext, channels: usize) -> Result<()>
where
    T: bytemuck::Pod + From<u8> + PartialEq + std::fmt::Debug,
{
    let members = [Random(1).blob([0; 3], 9, 900), Voxels::new(), Random(2).blob([3; 3], 5, 300)];
    let (grids, rows) = (build(cx, &members)?, row_map(&members));
    let bounds = IndexBox::new([-7, -2, -11], [3, 8, 6]);
    let value = |row: usize, channel: usize| T::from(((row * 7 + channel) % 255 + 1) as u8);
    let features =
        Vec::from_iter((0..rows.len() * channels).map(|at| value(at / channels, at % channels)));

    let dense =
        network::to_dense(cx, &grids, Features::new(&cx.upload(&features)?, channels), bounds)?;
    let mut expected = Vec::new();
    for volume in 0..members.len() * channels {
        expected.extend(oracle::cube(bounds.min, bounds.max).map(|voxel| {
            let row = rows.get(&(volume / channels, voxel));
            row.map_or(T::zeroed(), |&row| value(row as usize, volume % channels))
        }));
    }
    assert_same(&dense.to_vec()?, &expected);

    let of_rows = features.chunks(channels).zip(voxels_by_row(&members));
    let kept = of_rows.flat_map(|(values, (_, voxel))| {
        values.iter().map(move |&value| if is_within(bounds, &voxel) { value } else { T::zeroed() })
    });
    let found = network::features_from_dense(cx, &grids, &dense, channels, bounds)?;
    assert_same(&found.to_vec()?, &Vec::from_iter(kept));
    Ok(())
}

#[apply(backends)]
fn dense_tensors_hold_the_voxels_in_their_box(stream: Stream) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        assert_dense_follows_the_voxels::<u8>(cx, 35)?;
        assert_dense_follows_the_voxels::<u16>(cx, 1)?;
        assert_dense_follows_the_voxels::<f32>(cx, 11)?;
        assert_dense_follows_the_voxels::<i64>(cx, 4)?;

        let (grid, one) = (build(cx, &[[[i32::MAX; 3]].into()])?, cx.upload(&[5u8])?);
        let dense = |min, max| {
            network::to_dense(cx, &grid, Features::new(&one, 1), IndexBox::new(min, max))
        };
        assert_eq!(dense([i32::MAX; 3], [i32::MAX; 3])?.to_vec()?, [5]);
        assert_eq!(dense([i32::MIN; 3], [i32::MIN; 3])?.to_vec()?, [0]);
        assert!(dense([1; 3], [0; 3])?.is_empty());
        assert!(matches!(dense([i32::MIN; 3], [i32::MAX; 3]), Err(Error::TooLarge { .. })));
        assert_fails(
            network::features_from_dense(cx, &grid, &one, 1, IndexBox::new([0; 3], [1; 3])),
            "`dense`",
        );
        Ok(())
    })
}
