use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::{AnyContext, Result};
use cuscratch_kernel::internal::{Alarm, AnyProgram, Variants, load_together, sort_program};
use cuscratch_kernel::sort_pairs;
use cuscratch_kernel::{Launch, Ptr, PtrMut, device_struct, kernels};

use crate::DType;
use crate::blank;
use crate::members::{Cloud, Points};
use crate::real::{AnyPacked, Coordinate};
use crate::tree::{self, DeviceTree, Packed, Tree};

const THREADS: u32 = 128;
const RUN_THREADS: u32 = 512;
/// Up to this many points with one key may stay in any order, since they fill only a few leaves.
const LONG_RUN: u32 = 16;

device_struct! {
    /// What is known of the long runs of equal keys.
    #[derive(Clone, Copy, Pod, Zeroable)]
    struct Runs {
        need_order: u32,
        longest: u32,
        arrivals: u32,
    }
}

kernels! {
    struct Kernels {
        fn frame_members(tree: DeviceTree, points: Points, runs: PtrMut<Runs>);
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
            arrivals: PtrMut<u32>,
            runs: PtrMut<Runs>,
        );
        fn order_runs(
            tree: DeviceTree,
            points: Points,
            keys: Ptr<u64>,
            starts: PtrMut<u32>,
            spare: PtrMut<AnyPacked>,
            runs: PtrMut<Runs>,
        );
        fn join_leaves(tree: DeviceTree, points: Points, arrivals: PtrMut<u32>);
    }
}

static BUILD: Variants<(DType, usize), Kernels> =
    Variants::new("bvh_build", |(dtype, leaf_points)| {
        tree::source(dtype, leaf_points)
            .constant("RUN_THREADS", RUN_THREADS)
            .constant("LONG_RUN", LONG_RUN)
            .constant("JOINS_LEAVES", u32::from(leaf_points == tree::LEAF_POINTS))
            .code("build.cu", include_str!("build.cu"))
    });

/// Those that a build loads. A search will want the other sort.
pub(crate) fn programs(dtype: DType, leaf_points: usize) -> [&'static dyn AnyProgram; 3] {
    [BUILD.get((dtype, leaf_points)), sort_program::<u32>(), sort_program::<u64>()]
}

/// The caller must have the tree to itself.
pub(super) fn fill<T: Coordinate>(
    cx: &AnyContext,
    tree: &Tree<T>,
    cloud: &Cloud<'_, T>,
    alarm: &mut Alarm<'_>,
) -> Result<()> {
    let (stream, scratch, dtype) = (cx.stream(), cx.scratch(), T::DTYPE);
    load_together(stream, &programs(dtype, tree.leaf_points))?;
    let kernels = BUILD.get((dtype, tree.leaf_points)).load(stream)?;
    let copy = tree.coordinates.view().fence("tree", stream)?;
    let ((given, _offsets), device) = (cloud.upload(cx)?, tree.on_device());
    let points = Points { coordinates: Ptr::at(copy.device_ptr()), ..given };
    let (rows, slots) = (cloud.len(), tree.nodes.len());
    let over = |items| Launch::over(stream, items, THREADS);
    let (mut keys, mut order) = (blank(scratch, rows)?, blank(scratch, rows)?);
    let mut words = blank::<u32>(scratch, slots + size_of::<Runs>() / size_of::<u32>())?;
    let arrivals = PtrMut::from(&mut words);
    let runs = PtrMut::at(arrivals.offset(slots).address());
    // SAFETY: the tree was allocated for these offsets, and each kernel writes what the next reads.
    unsafe {
        kernels.frame_members(over(32 * tree.offsets.members()), device, given, runs)?;
        kernels.key_points(
            over(rows),
            device,
            given,
            (&mut keys).into(),
            (&mut order).into(),
            alarm.flag(),
        )?;
        alarm.seal()?;
        sort_pairs(scratch, &mut keys, &mut order, device.morton_bits + tree.member_bits())?;

        let (keys, order) = (Ptr::from(&keys), PtrMut::from(&mut order));
        kernels.pack_and_cut(
            over(rows.max(slots)),
            device,
            points,
            keys,
            order.into(),
            arrivals,
            runs,
        )?;
        let spare = blank::<Packed<T>>(scratch, rows)?;
        let together = Launch::over(stream, rows, RUN_THREADS).cooperative();
        kernels.order_runs(
            together,
            device,
            points,
            keys,
            order,
            PtrMut::at(spare.device_ptr()),
            runs,
        )?;
        kernels.join_leaves(over(slots), device, points, arrivals)
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_build() {
    BUILD.assert_compile(crate::real::DTYPES.map(|dtype| (dtype, tree::LEAF_POINTS)));
    BUILD.assert_compile([(DType::F32, crate::mesh::LEAF_FACES)]);
}
