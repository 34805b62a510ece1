use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::{AnyContext, Result};
use cuscratch_kernel::internal::AnyProgram;
use cuscratch_kernel::{Launch, Program, PtrMut, Source, device_struct, kernels};
use cuscratch_topology::Grids;
use cuscratch_topology::internal::tree::{Directory, Mask, UPPER_LOG2};

use super::Sides;
use crate::field::{self, DeviceField, Field};

/// One for each line of an upper node.
const NODE_THREADS: u32 = 1 << (2 * UPPER_LOG2);

device_struct! {
    /// [`Sides`].
    #[derive(Clone, Copy, Pod, Zeroable)]
    pub(crate) struct DeviceSides {
        leaves: PtrMut<Mask>,
        lowers: PtrMut<u32>,
        uppers: PtrMut<u32>,
    }
}

kernels! {
    struct Kernels {
        fn fill_leaves(field: DeviceField, sides: DeviceSides);
        fn fill_lowers(batch: Directory, sides: DeviceSides);
        fn fill_uppers(batch: Directory, sides: DeviceSides);
    }
}

/// Adds `SideBits` to a source that has the field.
pub(crate) fn source(base: Source) -> Source {
    base.declare::<DeviceSides>().code("sides.cuh", include_str!("sides.cuh"))
}

static SIDES: Program<Kernels> = Program::new("sides", || {
    source(field::plain_source())
        .constant("NODE_THREADS", NODE_THREADS)
        .code("fill.cu", include_str!("fill.cu"))
});

pub(crate) fn program() -> &'static dyn AnyProgram {
    &SIDES
}

impl Sides {
    pub(crate) fn on_device(&self) -> DeviceSides {
        DeviceSides {
            leaves: PtrMut::at(self.leaves.device_ptr()),
            lowers: PtrMut::at(self.lowers.device_ptr()),
            uppers: PtrMut::at(self.uppers.device_ptr()),
        }
    }
}

pub(super) fn fill_leaves(cx: &AnyContext, field: &Field<'_>, sides: &Sides) -> Result<()> {
    let launch = field.by_leaf(cx.stream(), 128);
    // SAFETY: the field is fenced, and each leaf has a mask.
    unsafe { SIDES.load(cx.stream())?.fill_leaves(launch, field.on_device(), sides.on_device()) }
}

pub(super) fn fill_nodes(cx: &AnyContext, grids: &Grids, sides: &Sides) -> Result<()> {
    let (kernels, batch) = (SIDES.load(cx.stream())?, grids.directory(0..grids.len()));
    let by_node = |nodes: u32| Launch::new(cx.stream(), nodes as usize, NODE_THREADS);
    // SAFETY: the grids are fenced, each node has its lines, and each level is filled before the next reads it.
    unsafe {
        kernels.fill_lowers(by_node(grids.counts().lowers), batch, sides.on_device())?;
        kernels.fill_uppers(by_node(grids.counts().uppers), batch, sides.on_device())
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_sides() {
    cuscratch_kernel::internal::assert_compiles(&SIDES);
}
