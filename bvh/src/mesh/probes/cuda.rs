use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::internal::Staged;
use cuscratch_alloc::{AnyContext, Result};
use cuscratch_kernel::internal::{Alarm, Members, Variants};
use cuscratch_kernel::sort_pairs;
use cuscratch_kernel::{Launch, Ptr, PtrMut, Source, device_struct, kernels};

use super::Probes;
use crate::mesh::tree::{self, DeviceMesh};
use crate::{AnyArray, blank};

pub(in crate::mesh) const THREADS: u32 = 128;
/// Fewer than this do not fill a GPU, so sorting them takes longer than it saves.
const LEAST_TO_SORT: usize = 1 << 14;
const MORTON_BITS: u32 = 24;

device_struct! {
    /// [`Probes`].
    #[derive(Clone, Copy, Pod, Zeroable)]
    pub(in crate::mesh) struct Probing {
        mesh: DeviceMesh,
        members: Members,
        points: Ptr<f32>,
        /// May be null.
        directions: Ptr<f32>,
        /// The row at each turn, or null.
        order: Ptr<u32>,
        alarm: PtrMut<u32>,
        rows: u64,
    }
}

impl Probing {
    /// The same probes, for another tree of as many members.
    pub(in crate::mesh) fn with_mesh(self, mesh: DeviceMesh) -> Self {
        Self { mesh, ..self }
    }
}

kernels! {
    struct Kernels {
        fn key_probes(probing: Probing, morton_bits: u32, keys: PtrMut<u32>, rows: PtrMut<u32>);
    }
}

/// What a query's program starts with.
pub(in crate::mesh) fn source(dimensions: usize) -> Source {
    tree::source(Alarm::source(Source::new()), dimensions)
        .declare::<Probing>()
        .constant("THREADS", THREADS)
        .code("probe.cuh", include_str!("probe.cuh"))
}

static ORDER: Variants<usize, Kernels> = Variants::new("mesh_order", |dimensions| {
    source(dimensions)
        .constant("MORTON_BITS", MORTON_BITS)
        .code("order.cu", include_str!("order.cu"))
});

/// A [`Probing`], the memory that it points to, and a launch with a thread for each probe.
pub(in crate::mesh) struct Schedule<'a> {
    pub(in crate::mesh) probing: Probing,
    pub(in crate::mesh) launch: Launch<'a>,
    _offsets: [Staged<u64>; 2],
    _order: Option<AnyArray<u32>>,
}

impl<'a> Schedule<'a> {
    pub(in crate::mesh) fn as_given(
        cx: &'a AnyContext,
        probes: &Probes<'_>,
        alarm: &mut Alarm<'_>,
    ) -> Result<Self> {
        let ((mesh, of_faces), (members, of_probes)) =
            (probes.tree.upload(cx)?, Members::upload(cx, probes.points.offsets.as_slice())?);
        let probing = Probing {
            mesh,
            members,
            points: (&probes.points.coordinates).into(),
            directions: probes.directions.as_ref().map_or(Ptr::NULL, Into::into),
            order: Ptr::NULL,
            alarm: alarm.flag(),
            rows: probes.len() as u64,
        };
        let launch = Launch::over(cx.stream(), probes.len(), THREADS);
        Ok(Self { probing, launch, _offsets: [of_faces, of_probes], _order: None })
    }

    /// Along a Morton curve, so that a warp's probes walk one part of the tree.
    pub(in crate::mesh) fn sorted(
        cx: &'a AnyContext,
        probes: &Probes<'_>,
        alarm: &mut Alarm<'_>,
    ) -> Result<Self> {
        let mut schedule = Self::as_given(cx, probes, alarm)?;
        if probes.len() < LEAST_TO_SORT {
            return Ok(schedule);
        }
        let member_bits = probes.points.offsets.members().next_power_of_two().ilog2();
        let morton_bits = MORTON_BITS.min(u32::BITS - member_bits);
        let (mut keys, mut rows) =
            (blank::<u32>(cx.scratch(), probes.len())?, blank(cx.scratch(), probes.len())?);
        let kernels = ORDER.get(probes.tree.dimensions).load(cx.stream())?;
        // SAFETY: the tree and the probes are fenced, and each probe writes its pair.
        unsafe {
            kernels.key_probes(
                schedule.launch,
                schedule.probing,
                morton_bits,
                (&mut keys).into(),
                (&mut rows).into(),
            )?
        };
        sort_pairs(cx.scratch(), &mut keys, &mut rows, morton_bits + member_bits)?;
        schedule.probing.order = (&rows).into();
        Ok(Self { _order: Some(rows), ..schedule })
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_mesh_order() {
    ORDER.assert_compile([2, 3]);
}
