use cuscratch_alloc::{AnyContext, Result};
use cuscratch_kernel::internal::{Alarm, Variants};
use cuscratch_kernel::{Launch, PtrMut, kernels};

use super::{Found, RayOptions, Wanted};
use crate::mesh::probes::Probes;
use crate::mesh::probes::cuda::{self as probes, Probing, Schedule, THREADS};

/// That a multiprocessor holds.
const BLOCKS: usize = 8;
/// The most batches of rays that a warp gets. It gets fewer if that is what it takes to fill the card.
const MOST_BATCHES: usize = 8;

kernels! {
    struct Kernels {
        fn nearest_hits(rays: Probing, range: [f32; 2], t: PtrMut<f32>, faces: PtrMut<i64>, barycentric: PtrMut<f32>);
        fn any_hits(rays: Probing, range: [f32; 2], flags: PtrMut<u8>);
    }
}

static RAYS: Variants<usize, Kernels> = Variants::new("rays", |dimensions| {
    probes::source(dimensions)
        .constant("BLOCKS", BLOCKS as u32)
        .code("ray.cuh", include_str!("ray.cuh"))
        .code("rays.cu", include_str!("rays.cu"))
});

pub(super) fn cast(
    cx: &AnyContext,
    rays: &Probes<'_>,
    RayOptions { t_min, t_max }: RayOptions,
    wanted: Wanted,
    Found { t, faces, barycentric, flags }: &mut Found,
    alarm: &mut Alarm<'_>,
) -> Result<()> {
    let (kernels, schedule) =
        (RAYS.get(rays.tree.dimensions).load(cx.stream())?, Schedule::as_given(cx, rays, alarm)?);
    let at_once =
        BLOCKS * THREADS as usize * cx.stream().gpu_queue()?.gpu.info.multiprocessors as usize;
    let launch = Launch::over(
        cx.stream(),
        rays.len().min(at_once).max(rays.len().div_ceil(MOST_BATCHES)),
        THREADS,
    );
    let (rays, range) = (schedule.probing, [t_min, t_max]);
    // SAFETY: the tree and the rays are fenced, and what is wanted has a row for each ray.
    unsafe {
        match wanted {
            Wanted::Nearest => kernels.nearest_hits(
                launch,
                rays,
                range,
                t.into(),
                faces.into(),
                barycentric.into(),
            ),
            Wanted::Any => kernels.any_hits(launch, rays, range, flags.into()),
        }
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_rays() {
    RAYS.assert_compile([2, 3]);
}
