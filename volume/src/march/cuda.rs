use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::{AnyContext, Result};
use cuscratch_bvh::internal::{fitting_source, room_for_notes};
use cuscratch_kernel::internal::{Alarm, Variants, blank};
use cuscratch_kernel::{Launch, Ptr, PtrMut, device_struct, kernels};
use cuscratch_surface::internal::{DeviceRays, rays_source};
use cuscratch_topology::internal::tree::Directory;

use super::{Entries, FINEST_STEP, March};
use crate::AnyArray;

const THREADS: u32 = 128;
/// For each ray. Two thirds are its own, which is enough for most that cross a band, and the rest make up the spills.
const NOTED_BYTES: usize = 768;
/// A spill is so many times as long as a ray's own room.
const SPILL: usize = 4;

device_struct! {
    #[derive(Clone, Copy, Pod, Zeroable)]
    struct Job {
        batch: Directory,
        rays: DeviceRays,
        /// May be null.
        jitter: Ptr<f32>,
        step: f64,
        len: u64,
        /// Each ray's first `noted` entries, and then the spills.
        notes: PtrMut<u8>,
        /// The spills that have been asked for, and then that of each ray which has.
        tickets: PtrMut<u32>,
        noted: u32,
        spills: u32,
    }

    /// [`Entries`].
    #[derive(Clone, Copy, Pod, Zeroable)]
    struct Listing {
        offsets: PtrMut<i64>,
        rays: PtrMut<i64>,
        rows: PtrMut<i64>,
        t: PtrMut<f32>,
        lengths: PtrMut<f32>,
        spans: PtrMut<[f32; 2]>,
        needed: PtrMut<i64>,
        capacity: u64,
    }
}

kernels! {
    struct Kernels {
        fn count_entries(job: Job, counts: PtrMut<u64>, alarm: PtrMut<u32>);
        fn write_entries(job: Job, starts: Ptr<u64>, listing: Listing);
    }
}

/// By whether it takes samples.
static MARCH: Variants<bool, Kernels> = Variants::new("march", |is_sampled| {
    fitting_source(rays_source())
        .constant("IS_SAMPLED", u32::from(is_sampled))
        .constant("FINEST_STEP", FINEST_STEP)
        .constant("SPILL", SPILL as u32)
        .constant("THREADS", THREADS)
        .code("march.cu", include_str!("march.cu"))
});

/// `allocate` turns the counts, which start at zero, into starts.
pub(super) fn march(
    cx: &AnyContext,
    march: &March<'_>,
    mut starts: AnyArray<u64>,
    alarm: &mut Alarm<'_>,
    allocate: impl FnOnce(&mut AnyArray<u64>) -> Result<Entries>,
) -> Result<Entries> {
    let (kernels, len) = (MARCH.get(march.step.is_some()).load(cx.stream())?, march.rays.len());
    let (rays, _tables) = march.rays.on_gpu(cx, march.grids)?;
    let note_bytes = if march.step.is_some() { 8 } else { 16 };
    // A note has 32 bits for its row.
    let most = if march.grids.rows() < u32::MAX as usize { NOTED_BYTES } else { 0 };
    let noted = (room_for_notes(cx) / len.max(1)).min(most) * 2 / 3 / note_bytes;
    let spills = len / 2 / SPILL;
    let mut notes = blank::<u8>(cx.scratch(), (len + spills * SPILL) * noted * note_bytes)?;
    let mut tickets = cx.scratch().zeros(1 + len)?;
    let job = Job {
        notes: (&mut notes).into(),
        tickets: (&mut tickets).into(),
        noted: noted as u32,
        spills: spills as u32,
        batch: march.grids.directory(0..march.grids.len()),
        rays,
        jitter: march.jitter.as_ref().map_or(Ptr::NULL, Ptr::from),
        step: march.step.unwrap_or(0.0),
        len: len as u64,
    };
    // SAFETY: the grids and the rays are fenced, and each ray has a count and room for its notes.
    unsafe {
        kernels.count_entries(
            Launch::over(cx.stream(), len, THREADS),
            job,
            (&mut starts).into(),
            alarm.flag(),
        )?
    };
    alarm.seal()?;
    let mut entries = allocate(&mut starts)?;
    let listing = Listing {
        offsets: (&mut entries.offsets).into(),
        rays: (&mut entries.rays).into(),
        rows: (&mut entries.rows).into(),
        t: (&mut entries.t).into(),
        lengths: (&mut entries.lengths).into(),
        spans: (&mut entries.spans).into(),
        needed: (&mut entries.needed).into(),
        capacity: entries.rows.len() as u64,
    };
    let launch = Launch::over(cx.stream(), (len + 1).max(entries.rows.len() / 64), THREADS);
    // SAFETY: each ray writes no more than its own entries, which are within the capacity.
    unsafe { kernels.write_entries(launch, job, (&starts).into(), listing) }.map(|()| entries)
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_march() {
    MARCH.assert_compile([false, true]);
}
