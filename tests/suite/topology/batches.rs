//! Members are independent, however many there are and however the batch is split.

use bytemuck::Pod;

use crate::support::*;

#[apply(backends)]
fn members_pruned_to_nothing_stay_in_the_batch(stream: Stream) -> Result<()> {
    let (cx, folder) = (Context::new(stream), tempfile::tempdir()?);
    let grids = build(&cx, &[1, 5, 1].map(|count| (0..count).map(|x| [x, 0, 0]).collect()))?;
    let pruned = topology::prune(&cx, &grids, &cx.upload(&[1, 0, 0, 0, 0, 0, 0])?)?;
    let path = folder.path().join("three.nvdb");
    topology::dilate(&cx, &pruned, Neighbors::Vertex)?.save(&path)?;
    assert_eq!(GridBatch::load(&cx, &path)?.grids.offsets().as_slice(), [0, 27, 27, 27]);
    Ok(())
}

#[apply(backends)]
fn each_member_is_as_if_alone(stream: Stream) -> Result<()> {
    let cx = Context::new(stream);
    let ijk = [[0, 0, 0], [9, 9, 9], [0, 0, 0], [-1, 200, 3], [9, 9, 9]];
    let offsets = Offsets::new([0, 0, 2, 2, 5, 5])?;
    let grids = topology::from_ijk(&cx, (&cx.upload(&ijk)?, &offsets), Transform::IDENTITY)?;
    for (member, rows) in offsets.ranges().enumerate() {
        let alone = topology::from_ijk(&cx, &cx.upload(&ijk[rows])?, Transform::IDENTITY)?;
        assert_same_bytes(&topology::select(&cx, &grids, &[member])?, &alone);
    }
    Ok(())
}

#[rstest]
#[case(&[0, 5, 2, 6], "entry 2 is 2")]
#[case(&[0, 9], "entry 1, the last, is 9")]
#[case(&[1, 6], "entry 0 is 1")]
#[case(&[], "entry 0 is missing")]
fn bad_offsets_name_the_entry(#[case] offsets: &[usize], #[case] message: &str) {
    let cx = Context::new(Stream::host());
    let built = Offsets::new(offsets.iter().copied())
        .and_then(|offsets| topology::from_ijk(&cx, (&[[0; 3]; 6], &offsets), Transform::IDENTITY));
    assert_fails(built, message);
}

#[apply(backends)]
fn selected_members_are_a_fresh_batch(stream: Stream) -> Result<()> {
    let (cx, members) = (Context::new(stream), mixed_members(1));
    let picked = topology::select(&cx, &build(&cx, &members)?, &[2, 0])?;
    let wide = topology::dilate(&cx, &picked, Neighbors::Edge)?;
    assert_holds(&wide, &[2, 0].map(|m| oracle::dilate(&members[m], Neighbors::Edge, 1)));
    for grids in [picked, wide] {
        let bytes = grids.to_bytes()?;
        let index_and_count =
            |start: usize| bytemuck::pod_read_unaligned::<[u32; 2]>(&bytes[start + 24..start + 32]);
        assert_eq!(
            Vec::from_iter(grids.members().map(|m| index_and_count(m.bytes.start))),
            [[0, 2], [1, 2]]
        );
    }
    Ok(())
}

/// Each member has 12 clusters, spread over many root tiles.
fn wide_members(count: usize) -> Vec<Voxels> {
    let mut random = Random(11);
    let mut cluster = move || {
        let centre = random.coord(12_000);
        random.blob(centre, 6, 12)
    };
    (0..count).map(|_| (0..12).flat_map(|_| cluster()).collect()).collect()
}

#[apply(backends)]
fn wide_boxes_match_the_oracle(stream: Stream) -> Result<()> {
    let (cx, members) = (Context::new(stream), wide_members(3));
    let grids = build(&cx, &members)?;
    assert_holds(&grids, &members);
    assert_holds(
        &topology::refine(&cx, &grids, 4)?,
        &each(&members, |v| oracle::refine(v, [4; 3])),
    );
    assert_holds(
        &topology::coarsen(&cx, &grids, 4)?,
        &each(&members, |v| oracle::coarsen(v, [4; 3])),
    );
    assert_holds(
        &topology::conv_grid(&cx, &grids, 5, 1)?,
        &each(&members, |v| oracle::conv(v, [5; 3], [1; 3])),
    );
    Ok(())
}

type Operator = dyn Fn(&Context<Tracked>, &Grids) -> cuscratch::Result<GridBatch>;

#[apply(backends)]
fn chunks_under_a_budget_give_the_same_bytes(stream: Stream) -> Result<()> {
    let (cx, scratch) = tracking_scratch(stream);
    let grids = build(&cx, &wide_members(7))?;
    let pass = |pass: Pass| -> Box<Operator> {
        Box::new(move |cx, grids| topology::chain(cx, grids, &[pass]))
    };
    let operators: [Box<Operator>; 10] = [
        pass(Pass::refine(4)),
        pass(Pass::coarsen(4)),
        pass(Pass::conv(3, 1)),
        pass(Pass::conv(5, 1)),
        pass(Pass::conv_transpose(3, 2)),
        pass(Pass::dilate_by(Neighbors::Face, 3)),
        Box::new(|cx, grids| topology::merge(cx, &[grids, grids])),
        Box::new(|cx, grids| {
            let keep = Vec::from_iter((0..grids.voxel_count()).map(|row| (row % 3) as u8));
            topology::prune(cx, grids, &cx.upload(&keep)?)
        }),
        Box::new(|cx, grids| {
            topology::from_ijk(
                cx,
                (&topology::coordinates(cx, grids)?, grids.offsets()),
                Transform::IDENTITY,
            )
        }),
        Box::new(|cx, _| {
            let boxes = Vec::from_iter((0..20).map(|n| IndexBox::new([n, 0, 0], [200, 130, 9])));
            topology::from_dense(cx, &boxes, Transform::IDENTITY)
        }),
    ];
    for (index, operator) in operators.iter().enumerate() {
        scratch.reset();
        let whole = operator(&cx, &grids)?;
        // Halve the budget until one member does not fit. The last that works needs chunks.
        let (mut budget, mut most_allocations) = (scratch.usage().peak_bytes, 0);
        let unchunked_allocations = scratch.usage().allocations;
        loop {
            scratch.reset();
            match operator(&cx.with_scratch_budget(budget), &grids) {
                Ok(chunked) => assert_same_bytes(&chunked, &whole),
                Err(Error::OutOfMemory { .. }) => break,
                Err(other) => return Err(other.into()),
            }
            assert!(scratch.usage().peak_bytes <= budget);
            (budget, most_allocations) = (budget / 2, scratch.usage().allocations);
        }
        assert!(most_allocations > 2 * unchunked_allocations, "operator {index} was never split");
    }
    Ok(())
}

#[apply(backends)]
fn large_numbers_of_lower_nodes_keep_their_order(stream: Stream) -> Result<()> {
    let (cx, mut random) = (Context::new(stream), Random(3));
    let far = random.blob([0, -(1 << 29), 1 << 28], 1 << 29, 20);
    let members =
        [random.blob([0; 3], 4500, 2500), Voxels::new(), &random.blob([0; 3], 3000, 2500) | &far];
    let grids = build(&cx, &members)?;
    assert_holds(&grids, &members);
    let keep = Vec::from_iter(oracle::rows(&members).into_iter().map(|v| u8::from(v[0] % 7 != 0)));
    let expected = each(&members, |v| v.iter().copied().filter(|v| v[0] % 7 != 0).collect());
    assert_holds(&topology::prune(&cx, &grids, &cx.upload(&keep)?)?, &expected);
    Ok(())
}

#[apply(backends)]
fn more_members_than_one_file_segment_holds(stream: Stream) -> Result<()> {
    let (cx, folder) = (Context::new(stream), tempfile::tempdir()?);
    let mut members = vec![Voxels::new(); 66_000];
    (members[3], members[65_900]) = ([[1, 2, 3]].into(), [[-9, 0, 0]].into());
    let path = folder.path().join("many.nvdb");
    topology::refine(&cx, &build(&cx, &members)?, 2)?.save(&path)?;
    assert_holds(
        &GridBatch::load(&cx, &path)?.grids,
        &each(&members, |v| oracle::refine(v, [2; 3])),
    );
    Ok(())
}

#[apply(backends)]
fn rows_of_any_width_and_alignment_are_injected(stream: Stream) -> Result<()> {
    fn check<T: Pod + PartialEq + std::fmt::Debug>(
        stream: &Stream,
        channels: usize,
        skip: usize,
    ) -> Result<()> {
        on_poisoned_memory(stream.clone(), |cx| {
            let mut random = Random(9);
            let (from, to) = ([random.blob([0; 3], 6, 700)], [random.blob([3; 3], 6, 700)]);
            let (from_rows, to_rows) = (oracle::rows(&from), oracle::rows(&to));
            let bytes = (0..(skip + from_rows.len() * channels) * size_of::<T>())
                .map(|_| random.bits() as u8);
            let values: Vec<T> = bytemuck::pod_collect_to_vec(&Vec::from_iter(bytes));
            let (stored, fill) = (cx.upload(&values)?, values[0]);
            let (from, to) = (build(cx, &from)?, build(cx, &to)?);
            let carried = topology::inject(
                cx,
                &from,
                &to,
                Features::new(stored.view().slice(skip..)?, channels),
                fill,
            )?;
            let expected =
                to_rows.iter().flat_map(|voxel| match from_rows.iter().position(|v| v == voxel) {
                    Some(row) => values[skip + row * channels..][..channels].to_vec(),
                    None => vec![fill; channels],
                });
            assert_same(&carried.to_vec()?, &Vec::from_iter(expected));
            Ok(())
        })
    }
    for (channels, skip) in [(1, 0), (3, 0), (4, 0), (4, 1), (33, 0), (256, 0), (2100, 1)] {
        check::<u8>(&stream, channels, skip)?;
        check::<u16>(&stream, channels, skip)?;
        check::<[u32; 3]>(&stream, channels, skip)?;
        check::<[u8; 7]>(&stream, channels, skip)?;
    }
    Ok(())
}
