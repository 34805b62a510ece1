use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::{AnyContext, Result};
use cuscratch_kernel::internal::{AnyProgram, Forest, ItemTable, Members};
use cuscratch_kernel::{Launch, Program, Ptr, PtrMut, Source, device_struct, kernels};

use super::{
    DeviceRim, FACES_TANGLE, FLAT_VOLUME, Face, HAS_CLOSED, HAS_FREE_EDGE, HAS_JUNCTION,
    HAS_ONE_SIDED, HAS_SINGLE, IS_INSIDE_OUT, IS_SURPLUS, MOST_IN_FAN, MOST_ROUNDS, Patch,
    QUARTER_TURN, RAY, REACHES_OUT, REVIEWED_FACES, Rim, TIED_VOTE, TIP, TWO_SIDED_VOTE, Workspace,
};
use crate::blank;
use crate::mesh::build::cuda::fit;
use crate::mesh::tree::{self, DeviceMesh, MeshTree};

const THREADS: u32 = 256;
/// More only make the barriers slower.
const BLOCKS_PER_MULTIPROCESSOR: usize = 4;

device_struct! {
    /// What all threads of one kernel need to agree on. Each flag is set between two barriers, and read after them.
    #[derive(Clone, Copy, Pod, Zeroable)]
    struct Progress {
        /// A patch has changed since the last fit. It comes first, so that the fit can point at it.
        has_changed: u32,
        arrivals: u32,
        has_border: u32,
        has_rim: u32,
        has_tangles: u32,
        needs_review: u32,
        is_unbalanced: [u32; MOST_ROUNDS],
    }

    /// A [`Workspace`].
    #[derive(Clone, Copy, Pod, Zeroable)]
    struct Orienting {
        mesh: DeviceMesh,
        faces: PtrMut<Face>,
        patches: PtrMut<Patch>,
        links: PtrMut<u32>,
        copies: ItemTable,
        edges: ItemTable,
        places: ItemTable,
        places_of_vertices: PtrMut<u32>,
        vertex_members: Members,
        rims: PtrMut<u8>,
        fans: PtrMut<u32>,
        cells: PtrMut<u32>,
        volumes: PtrMut<f64>,
        rim: DeviceRim,
        /// The rim's edges as `3 * face + corner`, in any order.
        listed: PtrMut<u32>,
    }
}

kernels! {
    struct Kernels {
        fn orient_faces(job: Orienting, progress: PtrMut<Progress>);
        fn review_patches(job: Orienting, first: Ptr<Progress>, progress: PtrMut<Progress>);
    }
}

static ORIENT: Program<Kernels> = Program::new("orient", || {
    Rim::source(ItemTable::source(Forest::source(tree::source(Source::new(), 3))))
        .in_parts()
        .constant("THREADS", THREADS)
        .constant("TWO_SIDED_VOTE", TWO_SIDED_VOTE)
        .constant("TIED_VOTE", TIED_VOTE)
        .constant("FLAT_VOLUME", FLAT_VOLUME)
        .constant("MOST_ROUNDS", MOST_ROUNDS as u32)
        .constant("RAY_X", RAY[0])
        .constant("RAY_Y", RAY[1])
        .constant("RAY_Z", RAY[2])
        .constant("TIP", TIP)
        .constant("FACES_TANGLE", FACES_TANGLE)
        .constant("QUARTER_TURN", QUARTER_TURN)
        .constant("MOST_IN_FAN", MOST_IN_FAN)
        .constant("REVIEWED_FACES", REVIEWED_FACES)
        .constant("REACHES_OUT", REACHES_OUT)
        .constant("HAS_CLOSED", HAS_CLOSED)
        .constant("HAS_FREE_EDGE", HAS_FREE_EDGE)
        .constant("HAS_JUNCTION", HAS_JUNCTION)
        .constant("HAS_ONE_SIDED", HAS_ONE_SIDED)
        .constant("HAS_SINGLE", HAS_SINGLE)
        .constant("IS_SURPLUS", IS_SURPLUS)
        .constant("IS_INSIDE_OUT", IS_INSIDE_OUT)
        .code("barrier.cuh", include_str!("../../barrier.cuh"))
        .code("steps.cuh", include_str!("steps.cuh"))
        .code("patches.cuh", include_str!("patches.cuh"))
        .code("balance.cuh", include_str!("balance.cuh"))
        .code("cells.cuh", include_str!("cells.cuh"))
        .code("review.cuh", include_str!("review.cuh"))
        .code("orient.cu", include_str!("orient.cu"))
});

impl MeshTree {
    /// Those that an oriented build loads, for a caller that compiles its own beside them.
    pub fn orienting_programs() -> Vec<&'static dyn AnyProgram> {
        [Self::programs(3), vec![&ORIENT]].concat()
    }
}

pub(super) fn orient(
    cx: &AnyContext,
    tree: &MeshTree,
    work: &mut Workspace,
    rim: &Rim,
) -> Result<()> {
    let (kernels, (mesh, _offsets)) = (ORIENT.load(cx.stream())?, tree.upload(cx)?);
    let (vertex_members, _vertices) = Members::upload(cx, tree.vertex_offsets.as_slice())?;
    let mut listed = blank(cx.scratch(), rim.edges.len())?;
    let mut progress = cx.scratch().zeros::<Progress>(3)?;
    let job = Orienting {
        mesh,
        faces: (&mut work.faces).into(),
        patches: (&mut work.patches).into(),
        links: (&mut work.links).into(),
        copies: ItemTable::of(&work.copies),
        edges: ItemTable::of(&work.edges),
        places: ItemTable::of(&work.places),
        places_of_vertices: (&mut work.places_of_vertices).into(),
        vertex_members,
        rims: (&mut work.rims).into(),
        fans: (&mut work.fans).into(),
        cells: (&mut work.cells).into(),
        volumes: (&mut work.volumes).into(),
        rim: rim.on_device(),
        listed: (&mut listed).into(),
    };
    let first = PtrMut::from(&mut progress);
    let second = first.offset(1);
    let launch = Launch::over(cx.stream(), work.places.len().max(3 * work.faces.len()), THREADS)
        .at_most_per_multiprocessor(BLOCKS_PER_MULTIPROCESSOR)
        .cooperative();
    // SAFETY: the tree has its shape, the first kernel clears the workspace, and the progress is zeroed.
    unsafe {
        kernels.orient_faces(launch, job, first)?;
        fit(cx, tree, job.rims.into(), Ptr::NULL)?;
        kernels.review_patches(launch, job, first.into(), second)?;
        fit(cx, tree, job.rims.into(), Ptr::at(second.address()))
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_orient() {
    cuscratch_kernel::internal::assert_compiles(&ORIENT);
}
