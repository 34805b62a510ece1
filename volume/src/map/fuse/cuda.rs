use bytemuck::{Pod, Zeroable, cast_slice};
use cuscratch_alloc::internal::{Mailbox, Staged};
use cuscratch_alloc::{AnyContext, Result};
use cuscratch_kernel::internal::{Variants, upload_words};
use cuscratch_kernel::{Launch, Ptr, PtrMut, device_struct, kernels};
use cuscratch_surface::internal::rays_source;

use super::sight::{LEAF_RADIUS, LEAST_PIECE, LEAVES_AROUND, OVERLAP, PIECES, Sight};
use super::{FARTHEST, MOST_PROBES, Round, Steps, TERM_BITS, Tally};
use crate::map::store::{self, DeviceStore, Store};

const THREADS: u32 = 128;
/// The blocks of `update_leaves` that a multiprocessor holds.
const RESIDENT_BLOCKS: usize = 16;

device_struct! {
    /// A [`Round`].
    #[derive(Clone, Copy, Pod, Zeroable)]
    struct Job {
        sights: Ptr<Sight>,
        tally: PtrMut<Tally>,
        /// For each member and channel of a scan: the bits of the greatest magnitude.
        greatest: PtrMut<u32>,
        values: Ptr<f32>,
        features: Ptr<f32>,
        version: u64,
        limit: f32,
        truncation: f32,
        max_weight: f32,
        leaves_across: u32,
        /// The blocks that a member's readings get.
        blocks_each: u64,
    }
}

kernels! {
    struct Kernels {
        fn mark_leaves(job: Job, store: DeviceStore, report: PtrMut<Tally>);
        fn list_view(job: Job, store: DeviceStore, sides: [u32; 3], reach: f32, len: u32);
        fn sum_rays(job: Job, store: DeviceStore, sums: PtrMut<u64>);
        fn update_leaves(job: Job, store: DeviceStore, sums: Ptr<i64>);
    }
}

/// By whether it takes scans.
static FUSE: Variants<bool, Kernels> = Variants::new("fuse", |is_scan| {
    store::source(rays_source())
        .constant("IS_SCAN", u32::from(is_scan))
        .constant("THREADS", THREADS)
        .constant("FARTHEST", FARTHEST)
        .constant("MOST_PROBES", MOST_PROBES as u32)
        .constant("TERM_BITS", TERM_BITS)
        .constant("LEAVES_AROUND", LEAVES_AROUND)
        .constant("LEAF_RADIUS", LEAF_RADIUS)
        .constant("PIECES", PIECES)
        .constant("LEAST_PIECE", LEAST_PIECE)
        .constant("OVERLAP", OVERLAP)
        .code("sight.cuh", include_str!("sight.cuh"))
        .code("fuse.cu", include_str!("fuse.cu"))
});

pub(super) struct Cuda {
    kernels: &'static Kernels,
    job: Job,
    /// What the job points to.
    _words: Staged<u64>,
}

impl Cuda {
    fn by_reading<'a>(&self, cx: &'a AnyContext, round: &Round<'_>) -> Launch<'a> {
        Launch::new(cx.stream(), round.sights.len() * self.job.blocks_each as usize, THREADS)
    }
}

impl Steps for Cuda {
    fn mark(cx: &AnyContext, round: &Round<'_>, store: &mut Store) -> Result<(Self, Tally)> {
        let (is_scan, members) = (round.sensors.is_scanner(), round.sights.len());
        // One upload brings the sights, and zeros for the rest.
        let mut words = cast_slice::<_, u64>(&round.sights).to_vec();
        let (tally_at, greatest_at) =
            (words.len(), words.len() + size_of::<Tally>() / size_of::<u64>());
        words.resize(
            greatest_at + if is_scan { (members * round.options.channels).div_ceil(2) } else { 0 },
            0,
        );
        let words = upload_words(cx, words)?;
        let address_of = |word| Ptr::from(&words).offset(word).address();
        let job = Job {
            sights: Ptr::at(address_of(0)),
            tally: PtrMut::at(address_of(tally_at)),
            greatest: PtrMut::at(address_of(greatest_at)),
            values: round.values.into(),
            features: round.features.map_or(Ptr::NULL, Ptr::from),
            version: round.version,
            limit: round.limit,
            truncation: round.options.truncation,
            max_weight: round.options.max_weight,
            leaves_across: round.leaves_across(),
            blocks_each: round
                .sights
                .iter()
                .map(|sight| sight.len.div_ceil(THREADS) * if is_scan { PIECES } else { 1 })
                .max()
                .unwrap_or(0)
                .into(),
        };
        let this = Self { kernels: FUSE.get(is_scan).load(cx.stream())?, job, _words: words };
        let mut mailbox = Mailbox::new(cx.stream().gpu_queue()?, size_of::<Tally>())?;
        // SAFETY: each sight's rows are among the fenced readings, and no list is longer than the table.
        unsafe {
            this.kernels.mark_leaves(
                this.by_reading(cx, round),
                job,
                store.on_device(),
                PtrMut::at(mailbox.device_ptr()),
            )?
        };
        Ok((this, mailbox.wait()?[0]))
    }

    fn update(
        self,
        cx: &AnyContext,
        round: &Round<'_>,
        store: &mut Store,
        tally: Tally,
    ) -> Result<()> {
        let (kernels, job, on_device) = (self.kernels, self.job, store.on_device());
        let by_leaf = Launch::new(cx.stream(), store.leaves(), THREADS)
            .at_most_per_multiprocessor(RESIDENT_BLOCKS);
        if round.sensors.is_scanner() {
            let mut sums = cx.scratch().zeros::<u64>(tally.listed as usize * store.leaf_len())?;
            // SAFETY: each listed leaf has its sums, and its memory since the round was committed.
            return unsafe {
                kernels.sum_rays(self.by_reading(cx, round), job, on_device, (&mut sums).into())?;
                kernels.update_leaves(by_leaf, job, on_device, Ptr::at(sums.device_ptr()))
            };
        }
        let reach = round.reach(tally);
        let sides = round.view_box(store, reach);
        let len = sides.map_or(store.table.len(), |sides| {
            round.sights.len() * sides.iter().product::<u32>() as usize
        });
        // SAFETY: only leaves that have memory are listed, and a voxel reads only a pixel of its frame.
        unsafe {
            kernels.list_view(
                Launch::over(cx.stream(), len, THREADS),
                job,
                on_device,
                sides.unwrap_or_default(),
                reach,
                len as u32,
            )?;
            kernels.update_leaves(by_leaf, job, on_device, Ptr::NULL)
        }
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_fuse() {
    FUSE.assert_compile([false, true]);
}
