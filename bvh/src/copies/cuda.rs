use cuscratch_alloc::{AnyContext, Result};
use cuscratch_kernel::internal::{ItemSlot, ItemTable, Variants};
use cuscratch_kernel::{Launch, Ptr, PtrMut, kernels};

use crate::members::Points;
use crate::real::Coordinate;
use crate::tree::{self, DeviceTree, LEAF_POINTS, Tree};
use crate::{AnyArray, DType};

const THREADS: u32 = 256;

kernels! {
    struct Kernels {
        fn claim_places(points: Points, table: ItemTable, slots: PtrMut<u32>);
        fn find_firsts(len: u32, table: ItemTable, firsts: PtrMut<u32>);
        fn hide_copies(points: Points, tree: DeviceTree, firsts: Ptr<u32>);
        fn fill_copies(len: u32, firsts: Ptr<u32>, rows: PtrMut<f32>, width: u32);
    }
}

static COPIES: Variants<DType, Kernels> = Variants::new("copies", |dtype| {
    ItemTable::source(tree::source(dtype, LEAF_POINTS)).code("copies.cu", include_str!("copies.cu"))
});

pub(super) fn hide<T: Coordinate>(
    cx: &AnyContext,
    tree: &mut Tree<T>,
    slots: &AnyArray<ItemSlot>,
    firsts: &mut AnyArray<u32>,
) -> Result<()> {
    let ((points, _offsets), table) = (tree.points(cx.stream())?.upload(cx)?, ItemTable::of(slots));
    let (kernels, launch) =
        (COPIES.get(T::DTYPE).load(cx.stream())?, Launch::over(cx.stream(), firsts.len(), THREADS));
    // SAFETY: the table has more slots than there are rows, and each index is held to its member.
    unsafe {
        kernels.claim_places(launch, points, table, firsts.into())?;
        kernels.find_firsts(launch, points.rows, table, firsts.into())?;
        kernels.hide_copies(launch, points, tree.on_device(), (&*firsts).into())
    }
}

pub(super) fn fill(
    cx: &AnyContext,
    dtype: DType,
    firsts: &AnyArray<u32>,
    rows: &mut AnyArray<f32>,
    width: usize,
) -> Result<()> {
    let (kernels, launch) =
        (COPIES.get(dtype).load(cx.stream())?, Launch::over(cx.stream(), firsts.len(), THREADS));
    // SAFETY: each point has its row, and only those of copies are written.
    unsafe {
        kernels.fill_copies(launch, firsts.len() as u32, firsts.into(), rows.into(), width as u32)
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_copies() {
    COPIES.assert_compile(crate::real::DTYPES);
}
