use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::internal::{Mailbox, Queue};
use cuscratch_alloc::{AnyContext, Offsets, Result};
use cuscratch_kernel::exclusive_sum;
use cuscratch_kernel::internal::{Variants, blank};
use cuscratch_kernel::{Launch, Ptr, PtrMut, Source, device_struct, kernels};

use super::{Pairing, Pairs};
use crate::tree::{self, Directory};

const MOST_WARPS: usize = 4;
/// For the tables of all warps in a block. A place in one also fits 16 bits.
const SHARED_BYTES: usize = 44 << 10;
/// In leaves with fewer voxels than this, a table costs more than it saves.
const LEAST_VOXELS_FOR_TABLE: usize = 32;

device_struct! {
    /// A [`Pairing`].
    #[derive(Clone, Copy, Pod, Zeroable)]
    struct Windows {
        source: Directory,
        target: Directory,
        /// Without tables: a bit for each tap and row, in words of 32 taps.
        hits: PtrMut<u32>,
        kernel: [u32; 3],
        stride: [u32; 3],
        dilation: [u32; 3],
        padding: [u32; 3],
        /// The size of a leaf's table, or zeros without tables.
        cells: [u32; 3],
        /// The number of warps, each of which counts its own pairs.
        warps: u32,
        rows: u32,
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

/// What a warp owns of the target.
#[derive(Clone, Copy, PartialEq)]
enum Share {
    Leaf,
    Rows,
}

/// The tree's readers, and those of a voxel's taps.
pub fn window_source() -> Source {
    tree::source().code("taps.cuh", include_str!("taps.cuh"))
}

static PAIRS: Variants<Share, Kernels> = Variants::new("kernel_map", |share| {
    let base = window_source().constant("MOST_WARPS", MOST_WARPS as u32);
    match share {
        Share::Leaf => base.code("by_leaf.cuh", include_str!("by_leaf.cuh")),
        Share::Rows => base.code("by_rows.cuh", include_str!("by_rows.cuh")),
    }
    .code("pairs.cu", include_str!("pairs.cu"))
});

/// The cells of 1 x 1 x 8 voxels that a leaf's window touches, if their table fits and pays.
fn cells(Pairing { target, geometry, .. }: &Pairing<'_>) -> Option<[u32; 3]> {
    let side = |i: usize| 7 * geometry.stride()[i] + geometry.span()[i] + 1;
    let z_in_cell = (-geometry.padding()[2]).rem_euclid(8);
    let cells = [side(0), side(1), (side(2) + z_in_cell + 7) / 8];
    let cells = cells.map(|count| count.try_into().unwrap_or(u32::MAX));
    let pays = target.rows() >= LEAST_VOXELS_FOR_TABLE * target.capacity().leaves;
    (pays && table_bytes(cells) <= SHARED_BYTES).then_some(cells)
}

fn table_bytes(cells: [u32; 3]) -> usize {
    cells.iter().fold(size_of::<[u32; 2]>(), |bytes, &len| bytes.saturating_mul(len as usize))
}

pub(super) fn pair(cx: &AnyContext, queue: &Queue, pairing: &Pairing<'_>) -> Result<Pairs> {
    let (&Pairing { source, target, geometry }, taps) = (pairing, pairing.taps());
    let (share, warps, cells) = match cells(pairing) {
        Some(cells) => (Share::Leaf, target.capacity().leaves, cells),
        None => (Share::Rows, target.rows().div_ceil(32), [0; 3]),
    };
    let kernels = PAIRS.get(share).load(cx.stream())?;
    let words = if share == Share::Rows { taps.div_ceil(32) } else { 0 };
    let mut hits = blank(cx.scratch(), words * 32 * warps)?;
    let windows = Windows {
        source: source.directory(0..source.len()),
        target: target.directory(0..target.len()),
        hits: (&mut hits).into(),
        kernel: geometry.kernel().map(|size| size as u32),
        stride: geometry.stride().map(|size| size as u32),
        dilation: geometry.dilation().map(|size| size as u32),
        padding: geometry.padding().map(|size| size as u32),
        cells,
        warps: warps as u32,
        rows: target.rows() as u32,
        taps: taps as u32,
    };
    let in_block = MOST_WARPS.min(SHARED_BYTES / table_bytes(cells).max(1));
    let launch = Launch::over(cx.stream(), 32 * warps, 32 * in_block as u32)
        .with_shared_bytes(in_block * table_bytes(cells));

    // A count for each tap and warp, and one more that becomes their total.
    let mut starts =
        if warps == 0 { cx.scratch().zeros(1)? } else { blank(cx.scratch(), taps * warps + 1)? };
    let mut mailbox = Mailbox::new(queue, (taps + 1) * size_of::<u64>())?;
    // SAFETY: both batches are fenced and have the same members. The first kernel writes every
    // count and hit, and the last finds the same pairs again.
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
    PAIRS.assert_compile([Share::Leaf, Share::Rows]);
}
