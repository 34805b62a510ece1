//! Ordering across streams, threads and devices.

use std::thread;

use cuscratch::cudarc::driver::CudaContext;
use cuscratch::kernel::{Launch, Program, Ptr, PtrMut, Source, kernels};
use cuscratch::{Arena, ArenaPool, DevicePool, Graph};

use crate::support::*;

kernels! {
    struct Kernels {
        fn copy_late(from: Ptr<u32>, to: PtrMut<u32>, words: u32);
    }
}

static SLOW: Program<Kernels> = Program::new("slow", || {
    let code = "KERNEL copy_late(const u32* from, u32* to, u32 words) {
        for (const i64 start = clock64(); clock64() - start < 20000000;) {}
        for (u32 i = threadIdx.x; i < words; i += blockDim.x) to[i] = from[i];
    }";
    Source::new().code("slow.cu", code)
});

/// A buffer of zeros that will hold `values` some milliseconds from now.
pub(crate) fn written_late<T: bytemuck::Pod, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    values: &[T],
) -> Result<Buffer<T, O>> {
    let (from, to) = (cx.upload(values)?, cx.output().zeros::<T>(values.len())?);
    let (launch, words) = (Launch::new(cx.stream(), 1, 256), size_of_val(values) as u32 / 4);
    // SAFETY: both buffers hold that many words, and are ordered on the stream.
    unsafe {
        SLOW.load(cx.stream())?.copy_late(
            launch,
            Ptr::at(from.device_ptr()),
            PtrMut::at(to.device_ptr()),
            words,
        )?
    };
    Ok(to)
}

fn late_input_is_waited_for<B: ScratchBuffer<Pool: Default>>(seed: u64) -> Result<()> {
    let context = || Context::new(gpu()).with_scratch::<B>().with_output::<B>();
    let (writer, reader) = (context(), context());
    let voxels = Random(seed).blob([0; 3], 30, 3000);
    let ijk = Vec::from_iter(voxels.iter().copied());
    let expected = [oracle::dilate(&voxels, Neighbors::Face, 1)];
    // The first round also compiles, which would hide a missing wait.
    for cx in [&reader, &writer, &reader] {
        let grid = topology::from_ijk(cx, &written_late(&writer, &ijk)?, Transform::IDENTITY)?;
        assert_holds(&topology::dilate(&writer, &grid, Neighbors::Face)?, &expected);
    }
    Ok(())
}

#[rstest]
#[case::device(late_input_is_waited_for::<DeviceBuffer>)]
#[case::unified(late_input_is_waited_for::<UnifiedBuffer>)]
#[cfg_attr(feature = "torch", case::torch(late_input_is_waited_for::<TorchBuffer>))]
#[ignore = "needs a GPU"]
fn gpu_operators_follow_a_slow_write_from_two_threads(
    #[case] test: fn(u64) -> Result<()>,
) -> Result<()> {
    [1, 2]
        .map(|seed| thread::spawn(move || test(seed)))
        .into_iter()
        .try_for_each(|t| t.join().unwrap())
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_input_outlives_a_slow_reader_on_another_stream() -> Result<()> {
    let (owner, reader) = (Context::new(gpu()), Context::new(gpu()));
    let arena = owner.with_output_in::<Arena>(ArenaPool::new(owner.output(), 8 << 20)?);
    let members = [Random(1).blob([50; 3], 30, 3000)];
    for _ in 0..2 {
        let grid = build(&arena, &members)?;
        let _stall = written_late(&reader, &[0u32])?;
        let voxels = topology::coordinates(&reader, &grid)?;
        drop(grid);
        drop(arena.output().zeros::<u8>(8 << 20)?);
        assert_same(&voxels.to_vec()?, &oracle::rows(&members));
    }
    Ok(())
}

/// Builds on a new stream, drops it, reads on another and drops at once. `reserved` must stay flat.
pub(crate) fn hand_over_1000_times<B: ScratchBuffer>(
    pool: B::Pool,
    reserved: impl Fn() -> Result<usize>,
) -> Result<()> {
    let reader = Context::new(gpu()).with_scratch_in::<B>(pool.clone()).with_output_in::<B>(pool);
    let mut settled = 0;
    for round in 0..1000 {
        let bounds = IndexBox::new([round; 3], [round + 9; 3]);
        let grid =
            topology::from_dense(&reader.with_stream(gpu()), &[bounds], Transform::IDENTITY)?;
        let voxels = topology::coordinates(&reader, &grid)?;
        drop(grid);
        assert_same(
            &voxels.to_vec()?,
            &oracle::rows(&[oracle::cube(bounds.min, bounds.max).collect()]),
        );
        settled = if round == 300 { reserved()? } else { settled };
    }
    assert!(reserved()? <= settled + (32 << 20));
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_large_number_of_handovers_keeps_memory_flat() -> Result<()> {
    let pool = DevicePool::private();
    hand_over_1000_times::<DeviceBuffer>(pool.clone(), || Ok(pool.reserved_bytes()?))
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_streams_and_slices_of_cudarc_are_accepted() -> Result<()> {
    let context = CudaContext::new(0)?;
    let (theirs, other) = (context.new_stream()?, context.default_stream());
    let slice = other.clone_htod(&[1i32, 2, 3, -4, 5, 6])?;
    let cx = Context::new(Stream::from_cudarc(theirs.clone())?);
    let grid = topology::from_ijk(&cx, cuscratch::View::from(&slice).cast()?, Transform::IDENTITY)?;
    assert_eq!(voxels_of(&grid)?, [[-4, 5, 6], [1, 2, 3]]);

    // SAFETY: `theirs` outlives the wrapper.
    assert_eq!(&unsafe { Stream::from_raw(0, theirs.cu_stream().cast()) }?, cx.stream());
    assert_fails(Stream::from_cudarc(context.per_thread_stream()), "per-thread");
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_and_host_exchange_grids_only_when_asked() -> Result<()> {
    let (cuda, host, members) =
        (Context::new(gpu()), Context::new(Stream::host()), mixed_members(1));
    let on_host = build(&host, &members)?;
    assert_fails(
        topology::refine(&cuda, &on_host, 2),
        "`grids` is on cpu, but the call runs on cuda:0",
    );
    assert_fails(topology::from_ijk(&cuda, &[[0; 3]], Transform::IDENTITY), "`ijk` is on cpu");
    let on_gpu = on_host.copy_to(&cuda)?;
    assert!(on_gpu.bytes().as_host_slice().is_none());
    assert!(matches!(topology::coordinates(&host, &on_gpu), Err(Error::DeviceMismatch { .. })));
    let back = topology::refine(&cuda, &on_gpu, 2)?.copy_to(&host)?;
    assert_holds(&back, &each(&members, |v| oracle::refine(v, [2; 3])));
    Ok(())
}

#[test]
fn a_missing_device_is_an_error_with_a_remedy() {
    let error = Stream::cuda(9999).unwrap_err();
    assert!(
        matches!(error, Error::Unavailable { remedy, .. } if remedy.contains("driver") || remedy.contains("ordinal"))
    );
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_the_slow_kernel() {
    cuscratch::kernel::internal::assert_compiles(&SLOW);
}

#[rstest]
#[ignore = "needs a GPU"]
fn gpu_graphs_replay_ragged_batches_of_any_size(#[values(3, 1200)] members: usize) -> Result<()> {
    let cx = Context::new(gpu()).with_value_checks(false);
    let offsets = Offsets::from_counts((0..members).map(|member| 1 + member % 3))?;
    let points = cx.upload(&Random(1).points::<3>(offsets.total()))?;
    let points = (&points, &offsets);
    let moved = Vec::from_iter((0..members).flat_map(|m| Transform::new(0.5, m as f64 / 100.0)));
    let grids = topology::from_points(&cx, points, &moved)?;
    let arena = ArenaPool::new(cx.output(), 4 << 20)?;
    let captured =
        cx.with_scratch_in::<Arena>(arena.clone()).with_output_in::<Arena>(arena.clone());
    let work = || {
        let nearest =
            bvh::knn_of_points(&captured, &bvh::build(&captured, points)?, 1, Default::default());
        Ok((topology::lookup_points(&captured, &grids, points)?, nearest?.indices))
    };
    // SAFETY: the points and the grids outlive the graph.
    let (graph, (rows, nearest)) = unsafe { Graph::capture(&arena, work)? };
    graph.replay()?;
    let host = Context::new(Stream::host());
    let on_host = host.upload(points.0)?;
    let expected = topology::lookup_points(&host, &grids.copy_to(&host)?, (&on_host, &offsets))?;
    assert_same(&rows.to_vec()?, &expected.to_vec()?);
    let themselves = offsets.ranges().flat_map(|rows| 0..rows.len() as i64);
    assert_same(&nearest.to_vec()?, &Vec::from_iter(themselves));
    Ok(())
}
