use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::internal::{Mailbox, Queue};
use cuscratch_alloc::{AnyContext, Offsets, Result};
use cuscratch_kernel::internal::{blank, exclusive_sum};
use cuscratch_kernel::{Launch, Program, Ptr, PtrMut, device_struct, kernels};

use super::{Pairing, Pairs};
use crate::tree::{self, Directory};

const MOST_WARPS: usize = 4;
/// For the tables of all warps in a block. A place in one also fits 16 bits.
const SHARED_BYTES: usize = 44 << 10;

device_struct! {
    /// A [`Pairing`].
    #[derive(Clone, Copy, Pod, Zeroable)]
    struct Windows {
        source: Directory,
        target: Directory,
        kernel: [u32; 3],
        stride: [u32; 3],
        padding: [u32; 3],
        /// The size of a leaf's table, or zeros if that would not fit.
        cells: [u32; 3],
        leaves: u32,
        taps: u32,
    }
}

kernels! {
    struct Kernels {
        fn count_pairs(windows: Windows, counts: PtrMut<u64>);
        fn report_taps(windows: Windows, starts: Ptr<u64>, report: PtrMut<u64>);
        fn write_pairs(
            windows: Windows,
            starts: PtrMut<u64>,
            sources: PtrMut<i32>,
            targets: PtrMut<i32>,
        );
    }
}

static PAIRS: Program<Kernels> = Program::new("kernel_map", || {
    tree::source()
        .constant("MOST_WARPS", MOST_WARPS as u32)
        .code("pairs.cu", include_str!("pairs.cu"))
});

/// The cells of 1 x 1 x 8 voxels that a leaf's window touches, if their table fits.
fn cells(Pairing { kernel, stride, padding, .. }: &Pairing<'_>) -> Option<[u32; 3]> {
    let [x, y, z] =
        [0, 1, 2].map(|axis| stride[axis].saturating_mul(7).saturating_add(kernel[axis]));
    let cells = [x, y, z.saturating_add(padding[2].wrapping_neg() % 8).div_ceil(8)];
    Some(cells).filter(|&cells| table_bytes(cells) <= SHARED_BYTES)
}

fn table_bytes(cells: [u32; 3]) -> usize {
    cells.iter().fold(size_of::<[u32; 2]>(), |bytes, &len| bytes.saturating_mul(len as usize))
}

pub(super) fn pair(cx: &AnyContext, queue: &Queue, pairing: &Pairing<'_>) -> Result<Pairs> {
    let &Pairing { source, target, kernel, stride, padding } = pairing;
    let (kernels, leaves, taps) = (PAIRS.load(cx.stream())?, target.leaf_count(), pairing.taps());
    let windows = Windows {
        source: source.directory(0..source.len()),
        target: target.directory(0..target.len()),
        kernel,
        stride,
        padding,
        cells: cells(pairing).unwrap_or_default(),
        leaves: leaves as u32,
        taps: taps as u32,
    };
    let warps = MOST_WARPS.min(SHARED_BYTES / table_bytes(windows.cells).max(1));
    let launch = Launch::over(cx.stream(), 32 * leaves, 32 * warps as u32)
        .with_shared_bytes(warps * table_bytes(windows.cells));

    // A count for each tap and leaf, and one more that becomes their total.
    let mut starts =
        if leaves == 0 { cx.scratch().zeros(1)? } else { blank(cx.scratch(), taps * leaves + 1)? };
    let mut mailbox = Mailbox::new(queue, (taps + 1) * size_of::<u64>())?;
    // SAFETY: both batches are fenced and have the same members. The first kernel writes every
    // count, and the last finds the same pairs again.
    unsafe {
        kernels.count_pairs(launch, windows, (&mut starts).into())?;
        exclusive_sum(cx.scratch(), &mut starts)?;
        let report = PtrMut::at(mailbox.device_ptr());
        kernels.report_taps(
            Launch::over(cx.stream(), taps + 1, 64),
            windows,
            (&starts).into(),
            report,
        )?;
        let taps = Offsets::new(mailbox.wait::<u64>()?.iter().map(|&start| start as usize))?;
        let (mut sources, mut targets) =
            (cx.output().uninit(taps.total())?, cx.output().uninit(taps.total())?);
        kernels.write_pairs(
            launch,
            windows,
            (&mut starts).into(),
            (&mut sources).into(),
            (&mut targets).into(),
        )?;
        Ok((taps, [sources, targets]))
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_kernel_map() {
    cuscratch_kernel::internal::assert_compiles(&PAIRS);
}
