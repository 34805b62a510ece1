//! Each row's centre, its member, and its place on a curve.

use cuscratch::topology::Curve;

use crate::support::*;

#[apply(backends)]
fn centres_and_members_follow_the_rows(stream: Stream) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let members = mixed_members(3);
        let transforms = (1..=members.len())
            .map(|m| Transform::new([0.1, 0.3, m as f64], [4_500_000.25, -0.7, m as f64]));
        let grids = build_at(cx, &members, &transforms.collect::<cuscratch::Result<Vec<_>>>()?)?;
        let centres =
            voxels_by_row(&members).map(|(m, voxel)| grids.transforms()[m].to_world(voxel));
        let centres = Vec::from_iter(centres);
        assert_same(&topology::voxel_centers(cx, &grids)?.to_vec()?, &centres);
        assert_fails(topology::voxel_centers::<[f32; 3], _, _>(cx, &grids), "ask for f64");
        let near = Transform::new([0.1, 0.3, 2.0], -0.7)?;
        let rounded =
            oracle::rows(&members).into_iter().map(|at| near.to_world(at).map(|c| c as f32));
        let found = topology::voxel_centers(cx, &build_at(cx, &members, &[near])?)?;
        assert_same(&found.to_vec()?, &Vec::from_iter(rounded));

        let of_rows = Vec::from_iter(voxels_by_row(&members).map(|(member, _)| member as i64));
        assert_same(&topology::row_members(cx, grids.offsets())?.to_vec()?, &of_rows);
        assert_eq!(topology::row_members(cx, &Offsets::uniform(2, 2)?)?.to_vec()?, [0, 0, 1, 1]);
        assert!(topology::row_members(cx, &Offsets::uniform(3, 0)?)?.is_empty());
        Ok(())
    })
}

fn along(cx: &AnyContext, members: &[Voxels], curve: Curve) -> Result<Vec<(usize, Coord)>> {
    let rows = Vec::from_iter(voxels_by_row(members));
    let order = topology::curve_order(cx, &build(cx, members)?, curve)?.to_vec()?;
    Ok(order.into_iter().map(|row| rows[row as usize]).collect())
}

/// With the widest member, a place needs two keys.
fn batches() -> [Vec<Voxels>; 3] {
    let mut wide = mixed_members(5);
    wide.push(&Random(5).blob([0; 3], 9, 50) | &[[i32::MIN; 3], [i32::MAX, 7, -3]].into());
    [vec![], mixed_members(4), wide]
}

#[apply(backends)]
fn morton_order_interleaves_the_bits(stream: Stream) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        for members in batches() {
            let mut expected = Vec::from_iter(voxels_by_row(&members));
            let corners = Vec::from_iter(
                members.iter().map(|all| [0, 1, 2].map(|i| all.iter().map(|v| v[i]).min())),
            );
            expected.sort_by_cached_key(|&(member, voxel)| {
                let bit = |at: usize| {
                    voxel[at % 3].abs_diff(corners[member][at % 3].unwrap()) >> (31 - at / 3) & 1
                };
                (member, Vec::from_iter((0..96).map(bit)))
            });
            assert_same(&along(cx, &members, Curve::Morton)?, &expected);
        }
        Ok(())
    })
}

#[apply(backends)]
fn hilbert_order_steps_across_faces_and_fills_each_cube(stream: Stream) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let cube = Voxels::from_iter(oracle::cube([-5; 3], [26; 3]));
        let path = along(cx, std::slice::from_ref(&cube), Curve::Hilbert)?;
        assert_eq!(Voxels::from_iter(path.iter().map(|step| step.1)), cube);
        for pair in path.windows(2) {
            assert_eq!((0..3).map(|i| pair[0].1[i].abs_diff(pair[1].1[i])).sum::<u32>(), 1);
        }
        for level in 1..5 {
            let block_of = |step: &(usize, Coord)| step.1.map(|c| (c + 5) >> level);
            assert!(
                path.chunks(1 << (3 * level))
                    .all(|run| run.iter().all(|it| block_of(it) == block_of(&run[0])))
            );
        }

        // Some of the voxels, with the same box, keep their order.
        let is_kept = |voxel: &Coord| oracle::is_kept(*voxel) || [[-5; 3], [26; 3]].contains(voxel);
        let some = along(cx, &[cube.into_iter().filter(is_kept).collect()], Curve::Hilbert)?;
        assert_same(&some, &Vec::from_iter(path.into_iter().filter(|step| is_kept(&step.1))));

        let host = Context::new(Stream::host()).erase();
        for members in batches() {
            let mut alone = Vec::new();
            for (member, voxels) in members.chunks(1).enumerate() {
                alone.extend(
                    along(&host, voxels, Curve::Hilbert)?.into_iter().map(|it| (member, it.1)),
                );
            }
            assert_same(&along(cx, &members, Curve::Hilbert)?, &alone);
        }
        Ok(())
    })
}
