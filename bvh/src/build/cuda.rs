use cuscratch_alloc::{AnyContext, Result};
use cuscratch_kernel::internal::{Alarm, load_together, sort_pairs, sort_program};
use cuscratch_kernel::{Launch, Program, Ptr, PtrMut, kernels};

use crate::blank;
use crate::samples::{Cloud, Points};
use crate::tree::{self, DeviceTree, Tree};

const THREADS: u32 = 128;

kernels! {
    struct Kernels {
        fn frame_samples(tree: DeviceTree, points: Points);
        fn key_points(
            tree: DeviceTree,
            points: Points,
            keys: PtrMut<u64>,
            rows: PtrMut<u32>,
            alarm: PtrMut<u32>,
        );
        fn pack_and_cut(
            tree: DeviceTree,
            points: Points,
            keys: Ptr<u64>,
            rows: Ptr<u32>,
            leaf_starts: PtrMut<u32>,
            arrivals: PtrMut<u32>,
        );
        fn join_leaves(
            tree: DeviceTree,
            points: Points,
            leaf_starts: Ptr<u32>,
            arrivals: PtrMut<u32>,
        );
    }
}

static BUILD: Program<Kernels> =
    Program::new("bvh_build", || tree::source().code("build.cu", include_str!("build.cu")));

/// The caller must have the tree to itself.
pub(super) fn fill(
    cx: &AnyContext,
    tree: &Tree,
    cloud: &Cloud<'_>,
    alarm: &mut Alarm<'_>,
) -> Result<()> {
    // A search will want the other sort.
    load_together(cx.stream(), &[&BUILD, sort_program::<u32>(), sort_program::<u64>()])?;
    let (stream, scratch, kernels) = (cx.stream(), cx.scratch(), BUILD.load(cx.stream())?);
    let _fence = tree.coordinates.view().fence("tree", stream)?;
    let ((points, _offsets), device) = (cloud.upload(cx)?, tree.on_device());
    let (rows, slots) = (cloud.len(), tree.nodes.len());
    let over = |items| Launch::over(stream, items, THREADS);
    let (mut keys, mut order) = (blank(scratch, rows)?, blank(scratch, rows)?);
    // SAFETY: the tree was allocated for these offsets, and each kernel writes what the next reads.
    unsafe {
        kernels.frame_samples(over(32 * tree.offsets.members()), device, points)?;
        kernels.key_points(
            over(rows),
            device,
            points,
            (&mut keys).into(),
            (&mut order).into(),
            alarm.flag(),
        )?;
        alarm.seal()?;
        sort_pairs(scratch, &mut keys, &mut order, device.morton_bits + tree.sample_bits())?;

        let mut per_slot = blank::<u32>(scratch, 2 * slots)?;
        let leaf_starts = PtrMut::from(&mut per_slot);
        let arrivals = leaf_starts.offset(slots);
        kernels.pack_and_cut(
            over(rows.max(slots)),
            device,
            points,
            (&keys).into(),
            (&order).into(),
            leaf_starts,
            arrivals,
        )?;
        kernels.join_leaves(over(slots), device, points, leaf_starts.into(), arrivals)
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_build() {
    cuscratch_kernel::internal::assert_compiles(&BUILD);
}
