//! The buffer types, their adaptors, and views.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use cuscratch::testing::{Failing, FailingPool, Poisoned, PoisonedPool, check_conformance};
use cuscratch::{
    AnyBuffer, AnyPool, Arena, ArenaPool, DevicePool, GpuInfo, Limited, LimitedPool, View,
};

use crate::support::*;

#[apply(backends)]
fn every_buffer_type_conforms(stream: Stream) -> Result<()> {
    let base = DevicePool::default;
    check_conformance::<DeviceBuffer>(&base(), &stream)?;
    check_conformance::<UnifiedBuffer>(&Default::default(), &stream)?;
    #[cfg(feature = "torch")]
    check_conformance::<TorchBuffer>(&Default::default(), &stream)?;
    check_conformance::<Tracked>(&TrackedPool::new(base()), &stream)?;
    check_conformance::<Limited>(&LimitedPool::new(base(), 4 << 20), &stream)?;
    check_conformance::<Arena>(
        &ArenaPool::new(Context::new(stream.clone()).scratch(), 4 << 20)?,
        &stream,
    )?;
    check_conformance::<AnyBuffer>(&AnyPool::new::<DeviceBuffer>(base()), &stream)?;
    check_conformance::<Poisoned>(&PoisonedPool::new(base()), &stream)?;
    check_conformance::<Failing>(&FailingPool::new(base()), &stream)?;
    Ok(())
}

/// Hands out the same address every time.
struct Stuck(u64);

// SAFETY: it is not: that is what the test is for. The address is always of enough live memory.
unsafe impl ScratchBuffer for Stuck {
    type Pool = u64;

    fn create(_: usize, address: &u64, _: &Stream) -> cuscratch::Result<Self> {
        Ok(Self(*address))
    }

    fn device_ptr(&self) -> u64 {
        self.0
    }

    fn clear(&mut self, _: &Stream) -> cuscratch::Result<()> {
        Ok(())
    }
}

#[apply(backends)]
fn the_conformance_check_catches_breaches(stream: Stream) -> Result<()> {
    let block = Context::new(stream.clone()).output().zeros::<u8>(2 << 20)?;
    assert_fails(check_conformance::<Stuck>(&block.device_ptr(), &stream), "live buffers overlap");
    assert_fails(
        check_conformance::<Stuck>(&(block.device_ptr() + 64), &stream),
        "not 256-byte aligned",
    );
    Ok(())
}

#[test]
fn poison_shows_unwritten_bytes_and_overruns() -> Result<()> {
    let (pool, host) = (PoisonedPool::<DeviceBuffer>::new(Default::default()), Stream::host());
    let mut buffer = Poisoned::create(10, &pool, &host)?;
    // SAFETY: the adaptor has filled these bytes, and owns the one after them.
    unsafe {
        assert_eq!(*(buffer.device_ptr() as *const [u8; 10]), [0xA5; 10]);
        *((buffer.device_ptr() + 10) as *mut u8) = 0;
    }
    buffer.clear(&host)?;
    assert_eq!(pool.overruns(), 1);
    Ok(())
}

#[test]
fn a_limit_is_shared_by_clones_and_returns() -> Result<()> {
    let pool = LimitedPool::new(DevicePool::default(), 100);
    let cx = Context::new(Stream::host()).with_output_in::<Limited>(pool.clone());
    let held = cx.output().zeros::<u8>(60)?;
    assert!(matches!(
        cx.clone().output().zeros::<u8>(41),
        Err(Error::OutOfMemory { bytes: 41, .. })
    ));
    drop(held);
    assert_eq!(pool.available_bytes(), 100);
    Ok(())
}

#[test]
fn an_arena_fills_its_gaps() -> Result<()> {
    let cx = Context::new(Stream::host());
    let cx = cx.with_output_in::<Arena>(ArenaPool::new(cx.output(), 1024)?);
    let [first, second] = [512, 512].map(|bytes| cx.output().zeros::<u8>(bytes).unwrap());
    assert!(matches!(cx.output().zeros::<u8>(1), Err(Error::OutOfMemory { bytes: 1, .. })));
    let gap = first.device_ptr();
    drop(first);
    assert_eq!((cx.output().zeros::<u8>(300)?.device_ptr(), second.device_ptr()), (gap, gap + 512));
    Ok(())
}

#[test]
fn a_buffer_is_cleared_once_through_casts_and_erasure() -> Result<()> {
    struct Counted(DeviceBuffer, Arc<AtomicUsize>);

    // SAFETY: the memory is a `DeviceBuffer`'s.
    unsafe impl ScratchBuffer for Counted {
        type Pool = Arc<AtomicUsize>;

        fn create(bytes: usize, clears: &Self::Pool, stream: &Stream) -> cuscratch::Result<Self> {
            Ok(Self(DeviceBuffer::create(bytes, &Default::default(), stream)?, clears.clone()))
        }

        fn device_ptr(&self) -> u64 {
            self.0.device_ptr()
        }

        fn clear(&mut self, stream: &Stream) -> cuscratch::Result<()> {
            self.1.fetch_add(1, Ordering::Relaxed);
            self.0.clear(stream)
        }
    }

    let clears = Arc::new(AtomicUsize::new(0));
    let cx = Context::new(Stream::host()).with_output_in::<Counted>(clears.clone()).erase();
    assert_eq!(cx.upload(&[[1u8, 2]])?.cast::<u8>()?.downcast::<Counted>()?.to_vec()?, [1, 2]);
    assert_fails(cx.upload(&[1u8])?.downcast::<DeviceBuffer>(), "it is no");
    assert_fails(cx.upload(&[1u8; 3])?.cast::<u16>(), "no array of u16");
    assert_eq!(clears.load(Ordering::Relaxed), 3);
    Ok(())
}

#[test]
fn views_check_their_ranges() -> Result<()> {
    let view = View::from(&[1u32, 2, 3]);
    assert_eq!(view.slice(1..=2)?.to_vec()?, [2, 3]);
    assert_fails(view.slice(2..4), "not within 3");
    assert_fails(view.slice(..=usize::MAX), "not within 3");
    assert_fails(view.cast::<u8>()?.slice(1..5)?.cast::<u32>(), "no array of u32");
    Ok(())
}

#[apply(backends)]
fn absurd_sizes_are_out_of_memory(stream: Stream) {
    let cx = Context::new(stream);
    for len in [1 << 50, usize::MAX / 2, usize::MAX] {
        assert!(matches!(cx.output().zeros::<u32>(len), Err(Error::OutOfMemory { .. })));
    }
    assert_eq!(cx.output().zeros::<u32>(2).unwrap().to_vec().unwrap(), [0, 0]);
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_pool_keeps_freed_memory_up_to_its_cap() -> Result<()> {
    const BYTES: usize = 128 << 20;
    let pool = DevicePool::private();
    let cx = Context::new(gpu()).with_output_in::<DeviceBuffer>(pool.clone());
    let reserved_after_use = || -> Result<usize> {
        drop(cx.output().zeros::<u8>(BYTES)?);
        cx.stream().synchronize()?;
        Ok(pool.reserved_bytes()?)
    };
    assert!(reserved_after_use()? >= BYTES);
    pool.trim()?;
    assert_eq!(pool.reserved_bytes()?, 0);
    pool.set_idle_cap(BYTES / 4)?;
    assert!(reserved_after_use()? <= BYTES / 4);

    // Live memory does not count against the cap.
    pool.set_idle_cap(2 * BYTES)?;
    let _live = cx.output().zeros::<u8>(4 * BYTES)?;
    assert!(reserved_after_use()? >= 5 * BYTES);
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_unified_memory_is_refused_beyond_the_card() -> Result<()> {
    // No prefetch or write would follow, even if the request were wrongly served.
    let refused =
        UnifiedBuffer::create(GpuInfo::of(0)?.total_bytes + 1, &Default::default(), &gpu());
    assert!(matches!(refused, Err(Error::OutOfMemory { .. })));
    Ok(())
}

#[test]
fn too_many_members_are_refused_before_they_are_listed() {
    let message = "at most 2^31 - 1 members";
    assert_fails(Offsets::uniform(9_000_000_000, 0), message);
    assert_fails(Offsets::uniform(usize::MAX, 1), message);
    assert_fails(Offsets::from_counts(std::iter::repeat(0)), message);
    assert_fails(Offsets::new(0..), message);
}

#[test]
fn an_empty_buffer_is_aligned_for_any_type_that_it_is_cast_to() -> Result<()> {
    #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
    #[repr(C, align(512))]
    struct Page([u8; 512]);

    let mut pages = Context::new(Stream::host()).output().zeros::<u8>(0)?.cast::<Page>()?;
    assert!(pages.as_host_slice_mut().unwrap().as_ptr().is_aligned());
    assert_eq!(View::from(&[0u8; 3][1..1]).cast::<Page>()?.device_ptr() % 512, 0);
    Ok(())
}

#[test]
fn an_arena_reuses_the_gaps_between_many_live_buffers() -> Result<()> {
    const BUFFERS: usize = 100_000;
    let cx = Context::new(Stream::host());
    let arena = ArenaPool::new(cx.output(), 256 * BUFFERS)?;
    let cx = cx.with_output_in::<Arena>(arena.clone());
    let mut live = Vec::from_iter((0..BUFFERS).map(|_| cx.output().zeros::<u8>(1).ok()));
    let freed = Vec::from_iter(live.iter_mut().step_by(2).map(|b| b.take().unwrap().device_ptr()));
    assert_fails(cx.output().zeros::<u8>(257), "out of memory");
    live.extend(freed.iter().map(|_| cx.output().zeros(1).ok()));
    assert!(live[BUFFERS..].iter().flatten().map(Buffer::device_ptr).eq(freed));
    drop(live);
    assert_eq!(cx.output().zeros::<u8>(256 * BUFFERS)?.len(), arena.high_water_bytes());
    Ok(())
}
