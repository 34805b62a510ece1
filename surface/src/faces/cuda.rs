use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::internal::Staged;
use cuscratch_alloc::{AnyContext, Fenced, Offsets, Result};
use cuscratch_bvh::internal::{DeviceMesh, MeshTree, mesh_source};
use cuscratch_kernel::internal::{AnyProgram, Members};
use cuscratch_kernel::{DType, Launch, Program, Ptr, PtrMut, Source, device_struct, kernels};
use cuscratch_topology::internal::tree;

use super::Faces;
use crate::field::{self, Placement, upload_table};
use crate::{AnyArray, Coord};

device_struct! {
    /// [`Faces`].
    #[derive(Clone, Copy, Pod, Zeroable)]
    pub(crate) struct DeviceFaces {
        mesh: DeviceMesh,
        middles: Ptr<Coord>,
    }

    /// How one member's vertices come into the tree.
    #[derive(Clone, Copy, Pod, Zeroable)]
    pub(super) struct Frame {
        pub(super) placement: Placement,
        /// The tree's, among the voxels.
        pub(super) origin: [f64; 3],
    }
}

kernels! {
    struct Kernels {
        fn localize(frames: Ptr<Frame>, members: Members, given: Ptr<u8>, is_double: u32, local: PtrMut<[f32; 3]>);
    }
}

/// What a program that reads grids and faces starts with.
pub(crate) fn source() -> Source {
    field::source(mesh_source(tree::source(), 3))
        .declare::<DeviceFaces>()
        .code("faces.cuh", include_str!("faces.cuh"))
}

static LOCAL: Program<Kernels> = Program::new("local", || {
    Members::source(field::plain_source()).code("local.cu", include_str!("local.cu"))
});

/// Those of [`Faces::of_mesh`].
pub(crate) fn programs() -> Vec<&'static dyn AnyProgram> {
    [MeshTree::orienting_programs(), vec![&LOCAL]].concat()
}

impl Faces {
    /// The tables must outlive the launches.
    pub(crate) fn upload(&self, cx: &AnyContext) -> Result<(DeviceFaces, [Staged<u64>; 2])> {
        let (mesh, offsets) = self.tree.upload(cx)?;
        let (middles, table) = upload_table(cx, &self.middles)?;
        Ok((DeviceFaces { mesh, middles }, [offsets, table]))
    }
}

pub(super) fn localize(
    cx: &AnyContext,
    frames: &[Frame],
    given: &Fenced<'_, u8>,
    dtype: DType,
    offsets: &Offsets,
    local: &mut AnyArray<[f32; 3]>,
) -> Result<()> {
    let (frames, _frames) = upload_table(cx, frames)?;
    let (members, _offsets) = Members::upload(cx, offsets.as_slice())?;
    let (launch, is_double) = (Launch::over(cx.stream(), local.len(), 128), dtype == DType::F64);
    // SAFETY: the vertices are fenced, and each of their members has a frame.
    unsafe {
        LOCAL.load(cx.stream())?.localize(
            launch,
            frames,
            members,
            given.into(),
            is_double.into(),
            local.into(),
        )
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_local() {
    cuscratch_kernel::internal::assert_compiles(&LOCAL);
}
