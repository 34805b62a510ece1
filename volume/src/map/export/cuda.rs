use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::internal::Staged;
use cuscratch_alloc::{AnyBuffer, AnyContext, Result};
use cuscratch_kernel::{Launch, Program, Ptr, PtrMut, device_struct, kernels};
use cuscratch_surface::internal::upload_table;
use cuscratch_topology::Grids;
use cuscratch_topology::internal::tree::{self, Directory};

use crate::map::Fused;
use crate::map::store::{self, DeviceStore, Store};
use crate::{AnyArray, Coord, blank};

const THREADS: u32 = 128;

device_struct! {
    /// Grids whose leaves are looked up in a map.
    #[derive(Clone, Copy, Pod, Zeroable)]
    struct Leaves {
        batch: Directory,
        homes: Ptr<Coord>,
        len: u64,
    }
}

kernels! {
    struct Kernels {
        fn list_changed(store: DeviceStore, version: u64, count: PtrMut<u32>, keys: PtrMut<u64>);
        fn find_seen(store: DeviceStore, leaves: Leaves, masks: PtrMut<[u64; 8]>);
        fn gather_rows(store: DeviceStore, leaves: Leaves, weights: PtrMut<f32>, distances: PtrMut<f32>, features: PtrMut<f32>);
    }
}

static EXPORT: Program<Kernels> = Program::new("map_export", || {
    store::source(tree::source()).code("export.cu", include_str!("export.cu"))
});

/// It waits for the host twice.
pub(super) fn changed_keys(cx: &AnyContext, store: &Store, version: u64) -> Result<Vec<u64>> {
    let (mut count, mut keys) =
        (cx.scratch().zeros::<u32>(1)?, blank(cx.scratch(), store.leaves())?);
    let launch = Launch::over(cx.stream(), store.table.len(), THREADS);
    // SAFETY: only leaves that have been committed can have changed.
    unsafe {
        EXPORT.load(cx.stream())?.list_changed(
            launch,
            store.on_device(),
            version,
            (&mut count).into(),
            (&mut keys).into(),
        )?
    };
    keys.view().slice(..count.to_vec()?[0] as usize)?.to_vec()
}

/// A warp for each leaf. The table must outlive the launch.
fn by_leaf<'a>(
    cx: &'a AnyContext,
    homes: &[Coord],
    grids: &Grids,
) -> Result<(Launch<'a>, Leaves, Staged<u64>)> {
    let (homes, table) = upload_table(cx, homes)?;
    let leaves =
        Leaves { batch: grids.directory(0..grids.len()), homes, len: grids.leaf_count() as u64 };
    Ok((Launch::over(cx.stream(), 32 * grids.leaf_count(), THREADS), leaves, table))
}

pub(super) fn find_seen(
    cx: &AnyContext,
    store: &Store,
    homes: &[Coord],
    grids: &Grids,
    masks: &mut AnyArray<[u64; 8]>,
) -> Result<()> {
    let (launch, leaves, _table) = by_leaf(cx, homes, grids)?;
    // SAFETY: each leaf has a mask, and only seen leaves are read.
    unsafe { EXPORT.load(cx.stream())?.find_seen(launch, store.on_device(), leaves, masks.into()) }
}

pub(super) fn gather(
    cx: &AnyContext,
    store: &Store,
    homes: &[Coord],
    fused: &mut Fused<AnyBuffer>,
) -> Result<()> {
    let (launch, leaves, _table) = by_leaf(cx, homes, &fused.grids)?;
    let [weights, distances, features] =
        [&mut fused.weights, &mut fused.distances, &mut fused.features].map(PtrMut::from);
    // SAFETY: each voxel has its rows, and only seen leaves are left.
    unsafe {
        EXPORT.load(cx.stream())?.gather_rows(
            launch,
            store.on_device(),
            leaves,
            weights,
            distances,
            features,
        )
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_export() {
    cuscratch_kernel::internal::assert_compiles(&EXPORT);
}
