use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::internal::Staged;
use cuscratch_alloc::{AnyContext, Result};
use cuscratch_kernel::{Launch, Program, Ptr, PtrMut, device_struct, kernels};

use super::Pick;
use crate::AnyArray;
use crate::tree::{self, Layout, Preamble};

const THREADS: u32 = 256;
const BYTES_PER_THREAD: usize = 16;
const BLOCKS_PER_MULTIPROCESSOR: usize = 32;

device_struct! {
    #[derive(Clone, Copy, Pod, Zeroable)]
    struct Order {
        preamble: Preamble,
        /// The grid to copy.
        grid: Ptr<u8>,
        /// Its first leaf's size.
        leaf_sizes: Ptr<u16>,
    }
}

kernels! {
    struct Kernels {
        fn assemble(orders: Ptr<Order>, members: u32, grid_bytes: u64, batch: PtrMut<u8>);
    }
}

static ASSEMBLE: Program<Kernels> =
    Program::new("assemble", || tree::source().code("assemble.cu", include_str!("assemble.cu")));

pub(super) fn assemble(
    cx: &AnyContext,
    picks: &[Pick<'_>],
    layout: &Layout,
) -> Result<AnyArray<u8>> {
    let kernels = ASSEMBLE.load(cx.stream())?;
    let orders = picks.iter().enumerate().map(|(index, pick)| Order {
        preamble: layout.preamble(index),
        grid: Ptr::at(pick.grids.buffer.view().device_ptr() + pick.member.offset),
        leaf_sizes: pick
            .grids
            .directory(0..0)
            .leaf_sizes
            .offset(pick.member.before.leaves as usize),
    });
    let orders = Staged::new(cx.scratch(), orders.collect())?;
    let launch = Launch::over(cx.stream(), layout.grid_bytes / BYTES_PER_THREAD, THREADS)
        .at_most_per_multiprocessor(BLOCKS_PER_MULTIPROCESSOR);
    // SAFETY: the picks are fenced, and have the sizes of the layout, all of which is written.
    unsafe {
        let mut batch = cx.output().uninit(layout.buffer_bytes())?;
        let (members, grid_bytes) = (picks.len() as u32, layout.grid_bytes as u64);
        kernels.assemble(launch, (&orders).into(), members, grid_bytes, (&mut batch).into())?;
        Ok(batch)
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_assemble() {
    cuscratch_kernel::internal::assert_compiles(&ASSEMBLE);
}
