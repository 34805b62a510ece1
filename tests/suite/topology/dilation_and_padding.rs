//! Grids and kernel maps with a dilation or a padding.

use crate::support::*;

#[apply(backends)]
fn grids_and_maps_follow_any_geometry(stream: Stream) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let random = &mut Random(1);
        // Scattered voxels and full leaves take different ways through a GPU.
        let full = vec![oracle::cube([120, -8, 0], [135, 7, 7]).collect(), Voxels::new()];
        let scattered = vec![random.blob([128, 4096, 0], 12, 60), [[5, 6, 7]].into()];
        for members in [full, scattered].iter().cycle().take(16) {
            let (geometry, grids) = (random.geometry(), build(cx, members)?);
            println!("{geometry:?}");
            let (coarse, targets) = (
                topology::conv_grid_with(cx, &grids, geometry)?,
                each(members, |v| oracle::conv_with(v, geometry)),
            );
            assert_holds(&coarse, &targets);
            let fine = topology::chain(cx, &grids, &[Pass::conv_transpose_with(geometry)])?;
            assert_holds(&fine, &each(members, |v| oracle::conv_transpose_with(v, geometry)));

            let (map, pairs) = (
                topology::kernel_pairs(cx, &grids, &coarse, geometry)?,
                pairs_by_tap(members, &targets, geometry),
            );
            assert_eq!(map.taps, Offsets::from_counts(pairs.iter().map(Vec::len))?);
            let found = map.sources.to_vec()?.into_iter().zip(map.targets.to_vec()?);
            assert_same(&Vec::from_iter(found), &pairs.concat());
            // The transposed grid is one that the map accepts.
            assert!(topology::kernel_pairs(cx, &fine, &grids, geometry)?.taps.total() > 0);
        }
        Ok(())
    })
}

#[apply(backends)]
fn the_usual_way_down_reaches_across_every_seam(stream: Stream) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let mut members = mixed_members(6);
        members.push(Random(6).blob([0, 256, -4096], 20, 9000));
        members.push([[i32::MIN + 2; 3], [i32::MAX - 1; 3]].into());
        let (grids, halve) = (build(cx, &members)?, |v: &Voxels| oracle::conv(v, [3; 3], [2; 3]));
        assert_holds(&topology::conv_grid(cx, &grids, 3, 2)?, &each(&members, halve));
        let twice = topology::chain(cx, &grids, &[Pass::conv(3, 2); 2])?;
        assert_holds(&twice, &each(&members, |v| halve(&halve(v))));
        for padding in [[0, 0, 0], [0, 1, 1], [1, 0, 1], [1, 1, 0]] {
            let geometry = ConvGeometry::new(3, 2).with_padding(padding);
            let expected = each(&members, |v| oracle::conv_with(v, geometry));
            assert_holds(&topology::conv_grid_with(cx, &grids, geometry)?, &expected);
        }
        Ok(())
    })
}

#[test]
fn a_target_voxel_lies_at_the_centre_of_its_taps() -> Result<()> {
    let (cx, random) = (Context::new(Stream::host()), &mut Random(2));
    let source = Transform::new([0.5, 0.25, 2.0], [1.0, -3.0, 0.125])?;
    let grids = build_at(&cx, &[[[0; 3]].into()], &[source])?;
    for _ in 0..50 {
        let geometry = random.geometry();
        let target = topology::conv_grid_with(&cx, &grids, geometry)?;
        let taps = Vec::from_iter(oracle::met_by([3, -2, 1], geometry));
        let [first, last] =
            [taps[0], taps[taps.len() - 1]].map(|tap| DVec3::from(source.to_world(tap)));
        assert_eq!(target.transforms()[0].to_world([3, -2, 1]), first.midpoint(last).to_array());
        assert_eq!(
            topology::chain(&cx, &target, &[Pass::conv_transpose_with(geometry)])?.transforms(),
            [source]
        );
    }
    Ok(())
}

#[apply(backends)]
fn a_bad_or_extreme_geometry_is_refused_or_right(stream: Stream) -> Result<()> {
    let (cx, plain) = (Context::new(stream), ConvGeometry::new(3, 1));
    let grids = build(&cx, &[[[0; 3], [i32::MAX, 0, 0]].into()])?;
    for (geometry, message) in [
        (plain.with_dilation([1, 0, 1]), "`dilation`: [1, 0, 1] is not from 1 to"),
        (plain.with_dilation(1u32 << 31), "would span 2^32 voxels"),
        (ConvGeometry::new(0, 1), "`kernel`"),
    ] {
        assert_fails(topology::conv_grid_with(&cx, &grids, geometry), message);
        assert_fails(network::kernel_map(&cx, &grids, &grids, geometry), message);
    }
    assert_fails(
        topology::conv_grid_with(&cx, &grids, plain.with_padding(u32::MAX - 1)),
        "32-bit range",
    );
    assert_fails(network::kernel_map(&cx, &grids, &grids, plain.with_padding(0)), "transforms");
    let far = ConvGeometry::new([3, 1, 1], 1).with_dilation(i32::MAX as u32);
    let map = topology::kernel_pairs(&cx, &grids, &grids, far)?;
    assert_eq!(
        (map.sources.to_vec()?, map.targets.to_vec()?),
        (vec![0, 0, 1, 1], vec![1, 0, 1, 0])
    );
    Ok(())
}

#[apply(backends)]
fn a_map_takes_an_even_kernel_on_its_own_grid_and_no_other_shift(stream: Stream) -> Result<()> {
    let (cx, members) = (Context::new(stream), [Random(3).blob([0; 3], 5, 200)]);
    let (grids, even) = (build(&cx, &members)?, ConvGeometry::new([2, 3, 4], 1));
    let pairs = pairs_by_tap(&members, &members, even).concat();
    assert_eq!(topology::kernel_pairs(&cx, &grids, &grids, even)?.taps.total(), pairs.len());
    let coarse = topology::conv_grid(&cx, &grids, 2, 2)?;
    assert_same_bytes(&coarse, &topology::coarsen(&cx, &grids, 2)?);
    assert_fails(
        topology::kernel_pairs(&cx, &grids, &coarse, ConvGeometry::new(3, 2)),
        "transforms",
    );
    Ok(())
}
