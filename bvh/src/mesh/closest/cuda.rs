use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::{AnyContext, Result};
use cuscratch_kernel::internal::Variants;
use cuscratch_kernel::{Launch, PtrMut, device_struct, kernels};

use crate::mesh::probes::cuda::{self as probes, Probing, Schedule};
use crate::mesh::tree::{LEAF_FACES, MeshTree};
use crate::queries::hard::Hard;

const HARD_THREADS: u32 = 256;
/// The blocks of `find_hard` that a multiprocessor holds.
const HARD_BLOCKS: usize = 4;

device_struct! {
    /// [`super::Found`].
    #[derive(Clone, Copy, Pod, Zeroable)]
    struct Found {
        distances: PtrMut<f32>,
        faces: PtrMut<i64>,
        barycentric: PtrMut<f32>,
        points: PtrMut<f32>,
    }
}

kernels! {
    struct Kernels {
        fn find_closest(probing: Probing, hard: Hard, found: Found);
        fn find_hard(probing: Probing, hard: Hard, found: Found);
    }
}

static CLOSEST: Variants<usize, Kernels> = Variants::new("closest", |dimensions| {
    probes::source(dimensions)
        .constant("HARD_THREADS", HARD_THREADS)
        .code("closest.cu", include_str!("closest.cu"))
});

pub(super) fn find(
    cx: &AnyContext,
    tree: &MeshTree,
    schedule: &Schedule<'_>,
    super::Found { distances, faces, barycentric, points }: &mut super::Found,
) -> Result<()> {
    let kernels = CLOSEST.get(tree.dimensions).load(cx.stream())?;
    let (hard, _turns) = Hard::new(cx, distances.len(), &tree.face_offsets, LEAF_FACES)?;
    let of_hard = Launch::new(cx.stream(), hard.capacity as usize, HARD_THREADS)
        .at_most_per_multiprocessor(HARD_BLOCKS);
    let found = Found {
        distances: distances.into(),
        faces: faces.into(),
        barycentric: barycentric.into(),
        points: points.into(),
    };
    // SAFETY: the tree and the queries are fenced, and each array has a row for each query.
    unsafe {
        kernels.find_closest(schedule.launch, schedule.probing, hard, found)?;
        kernels.find_hard(of_hard, schedule.probing, hard, found)
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_closest() {
    CLOSEST.assert_compile([2, 3]);
}
