use cuscratch_alloc::{Allocator, AnyBuffer, Buffer, Result};

use crate::{Launch, Program, PtrMut, Source, kernels};

const THREADS: u32 = 256;
const VALUES_PER_THREAD: u32 = 8;

kernels! {
    struct Kernels {
        fn exclusive_sum(values: PtrMut<u64>, count: u64, ticket: PtrMut<u64>, tiles: PtrMut<u64>);
    }
}

static SCAN: Program<Kernels> = Program::new("scan", || {
    Source::new()
        .constant("THREADS", THREADS)
        .constant("VALUES_PER_THREAD", VALUES_PER_THREAD)
        .code("scan.cu", include_str!("scan.cu"))
});

pub(super) fn exclusive_sum(
    scratch: &Allocator<AnyBuffer>,
    values: &mut Buffer<u64, AnyBuffer>,
) -> Result<()> {
    let (stream, count) = (scratch.stream(), values.len());
    let tiles = count.div_ceil((THREADS * VALUES_PER_THREAD) as usize);
    let mut state = scratch.zeros::<u64>(1 + tiles)?;
    let ticket = PtrMut::from(&mut state);
    let launch = Launch::new(stream, tiles, THREADS);
    // SAFETY: there are `count` values, and a zeroed ticket followed by a word for each tile.
    unsafe {
        SCAN.load(stream)?.exclusive_sum(
            launch,
            values.into(),
            count as u64,
            ticket,
            ticket.offset(1),
        )
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_scan() {
    crate::internal::assert_compiles(&SCAN);
}
