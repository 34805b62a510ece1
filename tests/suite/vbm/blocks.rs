//! The VoxelBlockManager: building, rebuilding, decoding and the stencil.

use std::collections::HashMap;
use std::ops::Range;

use cuscratch::kernel::{Launch, Program, Ptr, PtrMut, kernels};
use cuscratch::vbm::{BlockOptions, BlockView, Blocks};
use cuscratch::{Arena, ArenaPool, Graph};
use proptest::prelude::*;

use crate::support::*;
use crate::topology::{nanovdb, random_chains};

fn width(log2: u32) -> BlockOptions {
    BlockOptions::default().with_log2_width(log2)
}

fn metadata(blocks: &Blocks) -> cuscratch::Result<(Vec<u32>, Vec<u64>)> {
    Ok((blocks.first_leaf_ids().to_vec()?, blocks.jump_map().to_vec()?))
}

/// For each row: its member, its leaf within the member and within the batch, and its voxel.
fn rows_of(members: &[Voxels]) -> Vec<(usize, u32, u32, Coord)> {
    let (mut rows, mut in_batch) = (Vec::new(), 0..);
    for (member, voxels) in members.iter().enumerate() {
        let voxels = oracle::rows(std::slice::from_ref(voxels));
        let leaves = voxels.chunk_by(|a, b| a.map(|c| c >> 3) == b.map(|c| c >> 3));
        for ((leaf, in_member), in_batch) in leaves.zip(0..).zip(&mut in_batch) {
            rows.extend(leaf.iter().map(|&voxel| (member, in_member, in_batch, voxel)));
        }
    }
    rows
}

/// Both arrays are the definition's, with zeros wherever no member has a block.
#[track_caller]
fn assert_built_for(blocks: &Blocks, grids: &Grids, members: &[Voxels], covered: Range<usize>) {
    assert_eq!(blocks.rows(), covered);
    let (rows, width) = (rows_of(members), 1 << blocks.log2_width());
    let (mut first_leaves, mut jumps) =
        (vec![0; blocks.capacity()], vec![0u64; blocks.capacity() * width / 64]);
    let mut next_free = 0;
    for member in 0..members.len() {
        let leaves = Vec::from_iter(
            rows[covered.clone()].iter().filter(|row| row.0 == member).map(|row| row.1),
        );
        let run = blocks.blocks_of(grids, member).unwrap();
        assert!(run.start >= next_free && run.len() == leaves.len().div_ceil(width));
        next_free = run.end;
        for (block, leaves) in run.zip(leaves.chunks(width)) {
            first_leaves[block] = leaves[0];
            for at in (1..leaves.len()).filter(|&at| leaves[at] != leaves[at - 1]) {
                jumps[(block * width + at) / 64] |= 1 << (at % 64);
            }
        }
    }
    assert_eq!(blocks.block_count(), next_free);
    let found = metadata(blocks).unwrap();
    assert_same(&found.0, &first_leaves);
    assert_same(&found.1, &jumps);
}

fn assert_decodes<S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    grids: &Grids,
    blocks: &Blocks,
    members: &[Voxels],
) -> Result<()> {
    let all = rows_of(members);
    let rows = &all[blocks.rows()];
    let offset = |[x, y, z]: Coord| (64 * (x & 7) + 8 * (y & 7) + (z & 7)) as u32;
    assert_same(
        &vbm::leaf_offsets(cx, grids, blocks)?.to_vec()?,
        &Vec::from_iter(rows.iter().map(|row| [row.2, offset(row.3)])),
    );
    assert_same(
        &vbm::coordinates(cx, grids, blocks)?.to_vec()?,
        &Vec::from_iter(rows.iter().map(|row| row.3)),
    );

    let row_of: HashMap<_, i64> =
        all.iter().map(|row| (row.0, row.3.map(i64::from))).zip(0..).collect();
    let around = |steps: Vec<Coord>| {
        let find = |member, voxel: Coord, step: &Coord| {
            *row_of
                .get(&(member, [0, 1, 2].map(|i| i64::from(voxel[i]) + i64::from(step[i]))))
                .unwrap_or(&-1)
        };
        Vec::from_iter(
            rows.iter().flat_map(|row| steps.iter().map(|step| find(row.0, row.3, step))),
        )
    };
    for neighbors in [Neighbors::Face, Neighbors::Edge, Neighbors::Vertex] {
        let steps = oracle::neighborhood(neighbors).filter(|&step| step != [0; 3]).collect();
        assert_same(&vbm::neighbors(cx, grids, blocks, neighbors)?.to_vec()?, &around(steps));
    }

    let mut random = Random(8);
    let mut number = || random.coord(1000)[0] as f32 / 77.0;
    let (weights, values) = (
        [[[0.0; 3]; 3]; 3].map(|p| p.map(|l| l.map(|_: f32| number()))),
        Vec::from_iter(all.iter().map(|_| number())),
    );
    let taps = around(oracle::neighborhood(Neighbors::Vertex).collect());
    let sums = taps.chunks(27).map(|rows| {
        let terms = rows.iter().zip(weights.as_flattened().as_flattened());
        terms.fold(0.0, |sum, (&row, weight)| {
            weight.mul_add(*values.get(row as usize).unwrap_or(&0.5), sum)
        })
    });
    assert_same(
        &vbm::stencil(cx, grids, blocks, &cx.upload(&values)?, &weights, 0.5)?.to_vec()?,
        &Vec::from_iter(sums),
    );
    Ok(())
}

#[apply(backends)]
fn blocks_decode_a_batch_and_equal_nanovdbs(stream: Stream) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let members = &mixed_members(1);
        let grids = &build(cx, members)?;
        let blocks = vbm::build(cx, grids, BlockOptions::default())?;
        assert_built_for(&blocks, grids, members, 0..grids.voxel_count());
        assert_decodes(cx, grids, &blocks, members)?;

        let golden = Vec::from_iter(
            nanovdb::expected()
                .filter_map(|row| Some((row[0], row[1].strip_prefix("vbm")?, row[4]))),
        );
        assert_eq!(golden.len(), 9);
        for (name, log2, sha256) in golden {
            let grid =
                topology::from_ijk(cx, &cx.upload(&nanovdb::input(name))?, Transform::IDENTITY)?;
            let (first_leaves, jumps) = metadata(&vbm::build(cx, &grid, width(log2.parse()?))?)?;
            let bytes =
                [bytemuck::cast_slice::<_, u8>(&first_leaves), bytemuck::cast_slice(&jumps)]
                    .concat();
            assert_eq!(nanovdb::digest(&bytes), sha256, "{name} at L = {log2}");
        }
        Ok(())
    })
}

fn dense_box() -> [Voxels; 1] {
    [oracle::cube([0; 3], [20; 3]).collect()]
}

/// Over a thousand leaves, most of them nearly empty.
fn sparse_shell() -> [Voxels; 1] {
    let on_shell = |v: &Coord| (6400..6412).contains(&v.iter().map(|c| c * c).sum::<i32>());
    [oracle::cube([-81; 3], [81; 3]).filter(on_shell).collect()]
}

#[apply(backends)]
fn rebuilds_follow_any_grid(stream: Stream, #[values(6, 7, 12)] log2: u32) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let inputs = [dense_box(), sparse_shell(), [Voxels::new()], dense_box()];
        let mut blocks =
            vbm::build(cx, &build(cx, &inputs[0])?, width(log2).with_reserved_rows(20_000))?;
        for members in &inputs {
            let grid = build(cx, members)?;
            blocks.rebuild(cx, &build(cx, &[Random(1).blob([0; 3], 50, 9000)])?)?;
            blocks.rebuild(cx, &grid)?;
            assert_built_for(&blocks, &grid, members, 0..grid.voxel_count());
            assert_decodes(cx, &grid, &blocks, members)?;
        }
        Ok(())
    })
}

#[apply(backends)]
fn any_range_of_any_batch_decodes(stream: Stream) {
    random_chains::check(
        32,
        (random_chains::members(), 6..=12u32, 0.0..1.0, 0.0..=1.0, any::<bool>()),
        |(mut members, log2, start, end, dense)| {
            members.extend(dense.then(|| oracle::cube([-3; 3], [9; 3]).collect()));
            on_poisoned_memory(stream.clone(), |cx| {
                let grids = build(cx, &members)?;
                let at = |share: f64| (share * grids.voxel_count() as f64).round() as usize;
                let rows = at(start * end)..at(end);
                let blocks = vbm::build(cx, &grids, width(log2).with_rows(rows.clone()))?;
                assert_built_for(&blocks, &grids, &members, rows);
                assert_decodes(cx, &grids, &blocks, &members)
            })
        },
    );
}

#[apply(backends)]
fn empty_members_and_the_ends_of_the_range_decode(stream: Stream) -> Result<()> {
    let mut gappy = vec![Voxels::new(); 100];
    (gappy[1], gappy[98]) = (
        [[i32::MIN; 3], [i32::MAX, i32::MIN, i32::MIN], [i32::MAX; 3]].into(),
        Random(1).blob([9; 3], 5, 300),
    );
    on_poisoned_memory(stream, |cx| {
        for members in [gappy, Vec::new(), vec![Voxels::new(); 2]] {
            let grids = build(cx, &members)?;
            let blocks = vbm::build(cx, &grids, width(12))?;
            assert_built_for(&blocks, &grids, &members, 0..grids.voxel_count());
            assert_decodes(cx, &grids, &blocks, &members)?;
        }
        Ok(())
    })
}

#[apply(backends)]
fn blocks_serve_only_the_grid_that_they_were_built_for(stream: Stream) -> Result<()> {
    let (cx, members) = (Context::new(stream), dense_box());
    let grid = build(&cx, &members)?;
    let mut blocks = vbm::build(&cx, &grid, BlockOptions::default())?;
    let (twin, grown) = (build(&cx, &members)?, topology::dilate(&cx, &grid, Neighbors::Face)?);
    assert_fails(vbm::coordinates(&cx, &twin, &blocks), "built for other grids");
    assert!(matches!(blocks.rebuild(&cx, &grown), Err(Error::TooLarge { .. })));
    assert_built_for(&blocks, &grid, &members, 0..grid.voxel_count());
    blocks.rebuild(&cx, &twin)?;
    assert_fails(vbm::neighbors(&cx, &grid, &blocks, Neighbors::Face), "built for other grids");

    assert_fails(vbm::build(&cx, &grid, width(5)), "`log2_width`");
    assert_fails(vbm::build(&cx, &grid, width(13)), "`log2_width`");
    assert_fails(vbm::build(&cx, &grid, width(7).with_rows(0..9262)), "`rows`");
    assert_fails(vbm::build(&cx, &grid, width(7).with_reserved_rows(usize::MAX)), "out of memory");
    assert_fails(
        vbm::stencil(&cx, &twin, &blocks, &cx.upload(&[0.0])?, &Default::default(), 0.0),
        "1 for 9261",
    );
    Ok(())
}

/// Overwrites memory that only a replay will mend.
pub(crate) fn scramble<T: bytemuck::Pod>(
    stream: &Stream,
    view: cuscratch::View<'_, T>,
) -> cuscratch::Result<()> {
    // SAFETY: the fill covers exactly the view, and nothing reads it before the replay.
    unsafe {
        cuscratch::internal::fill(stream, view.device_ptr(), 0xAB, view.len() * size_of::<T>())
    }
}

#[rstest]
#[ignore = "needs a GPU"]
fn gpu_graphs_replay_a_rebuild_and_its_decoding(
    #[values(6, 7, 12)] log2: u32,
    #[values(dense_box(), sparse_shell())] members: [Voxels; 1],
) -> Result<()> {
    let (cx, host) = (Context::new(gpu()), Context::new(Stream::host()));
    let grid = build(&cx, &members)?;
    let mut blocks = vbm::build(
        &cx,
        &build(&cx, &[Voxels::new()])?,
        width(log2).with_reserved_rows(grid.voxel_count()),
    )?;
    let arena = ArenaPool::new(cx.output(), 1 << 20)?;
    let captured =
        cx.with_scratch_in::<Arena>(arena.clone()).with_output_in::<Arena>(arena.clone());
    let work = || {
        blocks.rebuild(&captured, &grid).and_then(|()| vbm::coordinates(&captured, &grid, &blocks))
    };
    // SAFETY: the grid and the blocks outlive the graph, and are not rebuilt otherwise.
    let (graph, voxels) = unsafe { Graph::capture(&arena, work)? };
    let expected = metadata(&vbm::build(&host, &build(&host, &members)?, width(log2))?)?;
    for _ in 0..3 {
        assert!(metadata(&blocks)? == expected);
        assert_same(&voxels.to_vec()?, &oracle::rows(&members));
        scramble(cx.stream(), blocks.jump_map())?;
        scramble(cx.stream(), blocks.first_leaf_ids())?;
        scramble(cx.stream(), voxels.view())?;
        graph.replay()?;
    }
    assert_fails(captured.output().zeros::<u8>(1), "a graph holds it");
    drop(graph);
    captured.output().zeros::<u8>(1)?;
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_capture_refuses_what_cannot_be_replayed() -> Result<()> {
    let (cx, members) = (Context::new(gpu()), dense_box());
    let (grid, foreign) = (build(&cx, &members)?, build(&Context::new(gpu()), &members)?);
    let (arena, other) =
        (ArenaPool::new(cx.output(), 1 << 20)?, ArenaPool::new(cx.output(), 1 << 20)?);
    let captured =
        cx.with_scratch_in::<Arena>(arena.clone()).with_output_in::<Arena>(arena.clone());
    let attempts: [&dyn Fn() -> cuscratch::Result<()>; 5] = [
        &|| topology::coordinates(&cx, &grid).map(drop),
        &|| topology::coordinates(&cx.with_output_in::<Arena>(other.clone()), &grid).map(drop),
        &|| topology::coordinates(&captured, &foreign).map(drop),
        &|| topology::refine(&captured, &grid, 2).map(drop),
        &|| captured.upload(&[1u8]).map(drop),
    ];
    for attempt in attempts {
        // SAFETY: no graph comes of it.
        assert!(matches!(unsafe { Graph::capture(&arena, attempt) }, Err(Error::Capture { .. })));
        assert_same(&topology::coordinates(&captured, &grid)?.to_vec()?, &oracle::rows(&members));
    }
    Ok(())
}

kernels! {
    struct Kernels {
        fn smooth(blocks: BlockView, values: Ptr<f32>, smoothed: PtrMut<f32>);
        fn describe(blocks: BlockView, out: PtrMut<[i32; 6]>);
    }
}

/// The example's kernel, and one whose own names are also those of the header's internals.
static OWN: Program<Kernels> = Program::new("own", || {
    let describe = "using Leaf = Array<i32, 6>;
    KERNEL describe(BlockView blocks, Leaf* out) {
        if (thread_index() >= vbm::end_row(blocks)) return;
        const vbm::Voxel v = vbm::decode(blocks, thread_index());
        out[thread_index()] = {i32(v.member()), i32(v.leaf()), i32(v.offset()), v.ijk()[0], v.ijk()[1], v.ijk()[2]};
    }";
    vbm::source()
        .code("smooth.cu", include_str!("../../../examples/smooth.cu"))
        .code("describe.cu", describe)
});

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_a_users_kernels() {
    cuscratch::kernel::internal::assert_compiles(&OWN);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_kernels_of_a_user_decode_rows() -> Result<()> {
    let (cx, members) = (Context::new(gpu()), mixed_members(1));
    let grids = build(&cx, &members)?;
    let (blocks, rows) = (vbm::build(&cx, &grids, width(9))?, grids.voxel_count());
    let values = cx.upload(&Vec::from_iter((0..rows).map(|row| row as f32)))?;
    let (mut smoothed, mut described) = (cx.output().zeros(rows)?, cx.output().zeros(rows)?);
    let (binding, launch) =
        (blocks.bind(&grids, cx.stream())?, Launch::over(cx.stream(), rows, 128));
    // SAFETY: the binding is alive, and each buffer has an element for every row.
    unsafe {
        OWN.load(cx.stream())?.smooth(
            launch,
            binding.view(),
            (&values).into(),
            (&mut smoothed).into(),
        )?;
        OWN.load(cx.stream())?.describe(launch, binding.view(), (&mut described).into())?;
    }
    let sums = |values: &Buffer<f32>| {
        vbm::stencil(&cx, &grids, &blocks, values, &[[[1.0; 3]; 3]; 3], 0.0)?.to_vec()
    };
    let means = sums(&values)?
        .into_iter()
        .zip(sums(&cx.upload(&vec![1.0; rows])?)?)
        .map(|(sum, count)| sum / count);
    assert_same(&smoothed.to_vec()?, &Vec::from_iter(means));
    let expected = rows_of(&members).into_iter().map(|(member, _, leaf, [x, y, z])| {
        [member as i32, leaf as i32, 64 * (x & 7) + 8 * (y & 7) + (z & 7), x, y, z]
    });
    assert_same(&described.to_vec()?, &Vec::from_iter(expected));
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_large_rows_pass_32_bits() -> Result<()> {
    let cx = Context::new(gpu());
    let solid =
        topology::from_dense(&cx, &[IndexBox::new([0; 3], [1663; 3])], Transform::IDENTITY)?;
    let rows = solid.voxel_count();
    assert!(rows > u32::MAX as usize);
    let all = vbm::build(&cx, &solid, width(9))?;
    assert_eq!(
        all.first_leaf_ids().slice(rows / 512 - 1..)?.to_vec()?,
        [solid.leaf_count() as u32 - 1]
    );
    let last = vbm::build(&cx, &solid, width(7).with_rows(rows - 1..rows))?;
    assert_eq!(vbm::coordinates(&cx, &solid, &last)?.to_vec()?, [[1663; 3]]);
    let rows = rows as i64;
    assert_eq!(
        vbm::neighbors(&cx, &solid, &last, Neighbors::Face)?.to_vec()?,
        [rows - 65, rows - 9, rows - 2, -1, -1, -1]
    );
    Ok(())
}
