//! The operators on grids, against their definitions on sets of coordinates.

use crate::support::*;

#[apply(backends)]
fn grids_are_built_and_changed_as_defined(stream: Stream) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let members = mixed_members(1);
        let grids = build(cx, &members)?;
        assert_holds(&grids, &members);
        builders(cx, &members)?;
        passes(cx, &grids, &members)?;
        subsets_and_unions(cx, &grids, &members)?;
        rows(cx, &grids, &members)
    })
}

fn builders(cx: &AnyContext, members: &[Voxels]) -> Result<()> {
    let transforms: Vec<_> = (1..=4)
        .map(|n| Transform::new([0.5, 0.25, f64::from(n)], [f64::from(n), -3.0, 0.125]))
        .collect::<Result<_, _>>()?;
    let (mut points, mut voxels) = (Vec::new(), Vec::new());
    for (member, (set, transform)) in members.iter().zip(&transforms).enumerate() {
        points.extend(set.iter().map(|&voxel| transform.to_world(voxel).map(|c| c + 0.1)));
        voxels.extend(set.iter().map(|&voxel| (member, voxel)));
    }
    let offsets = Offsets::from_counts(members.iter().map(Voxels::len))?;
    let singles = cx.upload(&Vec::from_iter(points.iter().map(|p| p.map(|c| c as f32))))?;
    assert_holds(&topology::from_points(cx, (&singles, &offsets), &transforms)?, members);

    let doubles = cx.upload(&points)?;
    let voxelized = topology::from_points(cx, (&doubles, &offsets), &transforms)?;
    assert_holds(&voxelized, members);
    assert_eq!(voxelized.transforms(), transforms);
    let row_of = row_map(members);
    assert_same(
        &topology::lookup_points(cx, &voxelized, (&doubles, &offsets))?.to_vec()?,
        &Vec::from_iter(voxels.iter().map(|v| row_of[v])),
    );

    let boxes = [([-3, 120, 4090], [9, 133, 4100]), ([1, 0, 0], [0, 5, 5]), ([8; 3], [15; 3])];
    let dense =
        topology::from_dense(cx, &boxes.map(|(a, b)| IndexBox::new(a, b)), Transform::IDENTITY)?;
    assert_holds(&dense, &boxes.map(|(a, b)| oracle::cube(a, b).collect()));
    Ok(())
}

fn passes(cx: &AnyContext, grids: &Grids, members: &[Voxels]) -> Result<()> {
    for factor in [[2; 3], [3, 1, 4]] {
        assert_holds(
            &topology::refine(cx, grids, factor)?,
            &each(members, |v| oracle::refine(v, factor)),
        );
        assert_holds(
            &topology::coarsen(cx, grids, factor)?,
            &each(members, |v| oracle::coarsen(v, factor)),
        );
    }
    for neighbors in [Neighbors::Face, Neighbors::Edge, Neighbors::Vertex] {
        let expected = |radius| each(members, |v| oracle::dilate(v, neighbors, radius));
        assert_holds(&topology::dilate(cx, grids, neighbors)?, &expected(1));
        assert_holds(&topology::dilate_by(cx, grids, neighbors, 2)?, &expected(2));
    }
    let (low, high) = ([-9, 0, 3], [1, 0, 4]);
    let expected = each(members, |v| oracle::box_dilate(v, low, high));
    assert_holds(&topology::box_dilate(cx, grids, low, high)?, &expected);

    let (kernel, stride) = ([3, 4, 1], [2, 3, 2]);
    let expected = each(members, |v| oracle::conv(v, kernel, stride));
    assert_holds(&topology::conv_grid(cx, grids, kernel, stride)?, &expected);
    let expected = each(members, |v| oracle::conv_transpose(v, kernel, stride));
    assert_holds(&topology::conv_transpose_grid(cx, grids, kernel, stride)?, &expected);

    let passes =
        [Pass::conv(3, 2), Pass::coarsen(2), Pass::dilate(Neighbors::Vertex), Pass::refine(2)];
    let expected = each(members, |v| {
        let coarse = oracle::coarsen(&oracle::conv(v, [3; 3], [2; 3]), [2; 3]);
        oracle::refine(&oracle::dilate(&coarse, Neighbors::Vertex, 1), [2; 3])
    });
    assert_holds(&topology::chain(cx, grids, &passes)?, &expected);
    Ok(())
}

fn subsets_and_unions(cx: &AnyContext, grids: &Grids, members: &[Voxels]) -> Result<()> {
    let keep = Vec::from_iter(
        oracle::rows(members).into_iter().map(|v| 255 * u8::from(oracle::is_kept(v))),
    );
    let expected = each(members, |v| v.iter().copied().filter(|&v| oracle::is_kept(v)).collect());
    assert_holds(&topology::prune(cx, grids, &cx.upload(&keep)?)?, &expected);

    // Leaf n keeps its plane n % 8.
    let masks = Vec::from_iter(
        (0..grids.leaf_count())
            .map(|n| std::array::from_fn(|x| if x == n % 8 { !0u64 } else { 0 })),
    );
    let (mut expected, mut leaves) = (vec![Voxels::new(); members.len()], 0..);
    for (kept, voxels) in expected.iter_mut().zip(members) {
        let rows = oracle::rows(std::slice::from_ref(voxels));
        for (leaf, n) in
            rows.chunk_by(|a, b| a.map(|c| c >> 3) == b.map(|c| c >> 3)).zip(&mut leaves)
        {
            kept.extend(leaf.iter().filter(|voxel| voxel[0] & 7 == n % 8));
        }
    }
    assert_holds(&topology::prune_leaves(cx, grids, &cx.upload(&masks)?)?, &expected);

    let (second, mut third) = (mixed_members(2), mixed_members(3));
    third.reverse();
    let merged = topology::merge(cx, &[grids, &build(cx, &second)?, &build(cx, &third)?])?;
    assert_holds(&merged, &Vec::from_iter((0..4).map(|m| &(&members[m] | &second[m]) | &third[m])));

    let picked = topology::select(cx, grids, &[2, 1, 2])?;
    assert_holds(&picked, &[2, 1, 2].map(|m| members[m].clone()));
    assert_holds(
        &topology::concat(cx, &[&picked, grids])?,
        &[2, 1, 2, 0, 1, 2, 3].map(|m| members[m].clone()),
    );
    Ok(())
}

fn rows(cx: &AnyContext, grids: &Grids, members: &[Voxels]) -> Result<()> {
    assert_same(&topology::coordinates(cx, grids)?.to_vec()?, &oracle::rows(members));

    let mut others = each(&mixed_members(4), |v| oracle::dilate(v, Neighbors::Face, 1));
    others[1].insert([1, 2, 3]);
    let (row_of, to) = (row_map(members), build(cx, &others)?);
    let queries = oracle::rows(&others);
    let member_of =
        to.offsets().ranges().enumerate().flat_map(|(member, rows)| rows.map(move |_| member));
    let expected: Vec<i64> =
        member_of.zip(&queries).map(|(m, &v)| *row_of.get(&(m, v)).unwrap_or(&-1)).collect();
    assert!(expected.contains(&-1) && expected.iter().filter(|&&row| row >= 0).count() > 100);
    assert_same(
        &topology::lookup(cx, grids, (&cx.upload(&queries)?, to.offsets()))?.to_vec()?,
        &expected,
    );

    let values = cx.upload(&Vec::from_iter((0..3 * grids.voxel_count()).map(|i| i as f32)))?;
    let carried = topology::inject(cx, grids, &to, Features::new(&values, 3), -7.0)?.to_vec()?;
    let row = |&row: &i64| {
        [0, 1, 2].map(|channel| if row < 0 { -7.0 } else { (3 * row + channel) as f32 })
    };
    assert_same(&carried, &Vec::from_iter(expected.iter().flat_map(row)));
    Ok(())
}

#[test]
fn a_point_belongs_to_the_voxel_that_rounding_down_gives() {
    let random = &mut Random(1);
    let anywhere =
        (0..2000).map(|_| f64::from(random.normal()) * 2f64.powf(34.0 * f64::from(random.unit())));
    let landmarks =
        [0.0, 1.0, 2.0, 2f64.powi(31), 2f64.powi(32), 2f64.powi(52), f64::INFINITY, f64::NAN];
    for near in landmarks.into_iter().flat_map(|at| [at, -at]).chain(anywhere) {
        for at in [-1.5, -0.5, 0.5].map(|shift| near.round() + shift) {
            for x in [near, at.next_down(), at, at.next_up()] {
                let cell = (x + 0.5).floor();
                let expected = (f64::from(cell as i32) == cell).then_some([0, cell as i32, 0]);
                assert_eq!(Transform::IDENTITY.to_voxel([0.0, x, 0.0]), expected, "{x}");
            }
        }
    }
}
