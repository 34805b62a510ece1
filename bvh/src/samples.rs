//! Ragged rows of points, as both back ends read them.

use std::array;
use std::borrow::Cow;

use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::{AnyContext, Error, Fenced, Offsets, Ragged, Result, Stream};
use cuscratch_kernel::internal::{Alarm, find_non_finite};
use cuscratch_kernel::{Launch, Program, Ptr, PtrMut, Source, device_struct, kernels};

use crate::AnyArray;

/// Offsets up to this many travel as a kernel's argument, which a graph can capture.
const INLINE_OFFSETS: usize = 1000;

device_struct! {
    /// [`Offsets`] on the device.
    #[derive(Clone, Copy, Pod, Zeroable)]
    pub(crate) struct Samples {
        /// Null if all samples have `uniform_rows` rows.
        offsets: Ptr<u32>,
        len: u32,
        uniform_rows: u32,
    }

    /// A [`Cloud`].
    #[derive(Clone, Copy, Pod, Zeroable)]
    pub(crate) struct Points {
        pub(crate) coordinates: Ptr<f32>,
        pub(crate) samples: Samples,
        pub(crate) rows: u32,
        pub(crate) dimensions: u32,
    }
}

kernels! {
    struct Kernels {
        fn store_offsets(offsets: [u32; INLINE_OFFSETS], len: u32, stored: PtrMut<u32>);
    }
}

static OFFSETS: Program<Kernels> = Program::new("offsets", || {
    Source::new()
        .alias::<[u32; INLINE_OFFSETS]>("Offsets")
        .code("offsets.cu", include_str!("offsets.cu"))
});

pub(crate) fn source() -> Source {
    Alarm::source(Source::new())
        .declare::<Points>()
        .code("samples.cuh", include_str!("samples.cuh"))
}

impl Samples {
    /// The total must fit 32 bits. The buffer must outlive the launches.
    pub(crate) fn upload(cx: &AnyContext, offsets: &Offsets) -> Result<(Self, AnyArray<u32>)> {
        let (len, entries) = (offsets.members() as u32, offsets.as_slice());
        let uniform_rows = entries.get(1).copied().unwrap_or(0);
        if offsets.ranges().all(|rows| rows.len() == uniform_rows) {
            let samples = Self { offsets: Ptr::NULL, len, uniform_rows: uniform_rows as u32 };
            return Ok((samples, cx.scratch().zeros(0)?));
        }
        let stored = if entries.len() <= INLINE_OFFSETS {
            let inline = array::from_fn(|i| entries.get(i).map_or(0, |&entry| entry as u32));
            let launch = Launch::over(cx.stream(), entries.len(), 128);
            // SAFETY: the kernel writes exactly these entries.
            unsafe {
                let mut stored = cx.scratch().uninit(entries.len())?;
                OFFSETS.load(cx.stream())?.store_offsets(
                    launch,
                    inline,
                    len + 1,
                    (&mut stored).into(),
                )?;
                stored
            }
        } else {
            cx.scratch().stage(entries.iter().map(|&entry| entry as u32).collect())?
        };
        Ok((Self { offsets: (&stored).into(), len, uniform_rows: 0 }, stored))
    }
}

/// The sample that holds `row`.
pub(crate) fn sample_of(offsets: &Offsets, row: usize) -> usize {
    offsets.as_slice().partition_point(|&first| first <= row) - 1
}

/// Fenced points with their offsets.
pub(crate) struct Cloud<'a> {
    pub(crate) coordinates: Fenced<'a, f32>,
    pub(crate) offsets: Cow<'a, Offsets>,
    pub(crate) dimensions: usize,
    pub(crate) argument: &'static str,
}

impl<'a> Cloud<'a> {
    /// What the sort takes.
    const MAX_ROWS: usize = (1 << 30) - 1;

    pub(crate) fn new<const D: usize>(
        argument: &'static str,
        points: Ragged<'a, [f32; D]>,
        stream: &'a Stream,
    ) -> Result<Self> {
        const { assert!(D == 2 || D == 3, "points have 2 or 3 dimensions") };
        let (points, offsets) = points.split()?;
        if points.len().max(offsets.members()) > Self::MAX_ROWS {
            return Err(Error::invalid(
                argument,
                format!("a batch has at most {} rows", Self::MAX_ROWS),
            ));
        }
        Ok(Self {
            coordinates: points.cast()?.fence(argument, stream)?,
            offsets,
            dimensions: D,
            argument,
        })
    }

    pub(crate) fn len(&self) -> usize {
        self.offsets.total()
    }

    /// On the host. A 2-D point has z = 0, which changes no distance.
    pub(crate) fn point(&self, row: usize) -> [f32; 3] {
        let point = &self.coordinates.host()[row * self.dimensions..][..self.dimensions];
        array::from_fn(|axis| point.get(axis).copied().unwrap_or(0.0))
    }

    /// The buffer must outlive the launches.
    pub(crate) fn upload(&self, cx: &AnyContext) -> Result<(Points, AnyArray<u32>)> {
        let (samples, stored) = Samples::upload(cx, &self.offsets)?;
        let (rows, dimensions) = (self.len() as u32, self.dimensions as u32);
        Ok((Points { coordinates: (&self.coordinates).into(), samples, rows, dimensions }, stored))
    }

    /// Fails on the first row that is not finite. On a GPU it copies them all, so it is for errors.
    pub(crate) fn find_non_finite(&self) -> Result<()> {
        find_non_finite(self.argument, *self.coordinates, self.dimensions)
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_offsets() {
    cuscratch_kernel::internal::assert_compiles(&OFFSETS);
}
