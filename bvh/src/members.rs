//! Ragged rows of points, as both back ends read them.

use std::borrow::Cow;

use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::internal::Staged;
use cuscratch_alloc::{AnyContext, Error, Fenced, Offsets, Ragged, Result, Stream};
use cuscratch_kernel::internal::{Alarm, Members, find_non_finite};
use cuscratch_kernel::{Ptr, Source, device_struct};

use crate::DType;
use crate::real::{AnyReal, Coordinate};

device_struct! {
    /// A [`Cloud`].
    #[derive(Clone, Copy, Pod, Zeroable)]
    pub(crate) struct Points {
        pub(crate) coordinates: Ptr<AnyReal>,
        pub(crate) members: Members,
        pub(crate) rows: u32,
        pub(crate) dimensions: u32,
    }

    /// A [`Picked`]. Without a mask, all rows are.
    #[derive(Clone, Copy, Pod, Zeroable)]
    pub(crate) struct Choice {
        mask: Ptr<u8>,
        wanted: u64,
    }
}

/// The rows whose byte in a mask is set, or those whose byte is not.
#[derive(Clone, Copy, Default)]
pub(crate) struct Picked<'a>(pub(crate) Option<(&'a Fenced<'a, u8>, bool)>);

impl Picked<'_> {
    /// On the host.
    pub(crate) fn has(&self, row: usize) -> bool {
        self.0.is_none_or(|(mask, wanted)| (mask.host()[row] != 0) == wanted)
    }

    /// For any device. It copies the mask, so it is for errors.
    pub(crate) fn to_test(self) -> Result<impl Fn(usize) -> bool + use<>> {
        let copy =
            self.0.map(|(mask, wanted)| mask.to_vec().map(|mask| (mask, wanted))).transpose()?;
        Ok(move |row: usize| copy.as_ref().is_none_or(|(mask, wanted)| (mask[row] != 0) == *wanted))
    }

    pub(crate) fn on_device(&self) -> Choice {
        self.0.map_or(Choice::zeroed(), |(mask, wanted)| Choice {
            mask: mask.into(),
            wanted: wanted.into(),
        })
    }
}

pub(crate) fn source(dtype: DType) -> Source {
    Members::source(Alarm::source(crate::real::source(dtype)))
        .declare::<Choice>()
        .declare::<Points>()
        .code("members.cuh", include_str!("members.cuh"))
}

/// The member that holds `row`.
pub(crate) fn member_holding(offsets: &Offsets, row: usize) -> usize {
    offsets.as_slice().partition_point(|&first| first <= row) - 1
}

/// Fenced points with their offsets.
pub(crate) struct Cloud<'a, T = f32> {
    pub(crate) coordinates: Fenced<'a, T>,
    pub(crate) offsets: Cow<'a, Offsets>,
    pub(crate) dimensions: usize,
    pub(crate) argument: &'static str,
}

impl<'a, T: Coordinate> Cloud<'a, T> {
    /// What the sort takes.
    const MAX_ROWS: usize = (1 << 30) - 1;

    pub(crate) fn new<const D: usize>(
        argument: &'static str,
        points: Ragged<'a, [T; D]>,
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
    #[inline]
    pub(crate) fn point(&self, row: usize) -> [T; 3] {
        let point = &self.coordinates.host()[row * self.dimensions..][..self.dimensions];
        [point[0], point[1], point.get(2).copied().unwrap_or(T::zero())]
    }

    /// The buffer must outlive the launches.
    pub(crate) fn upload(&self, cx: &AnyContext) -> Result<(Points, Staged<u64>)> {
        let (members, stored) = Members::upload(cx, self.offsets.as_slice())?;
        let (rows, dimensions) = (self.len() as u32, self.dimensions as u32);
        Ok((
            Points {
                coordinates: Ptr::at(self.coordinates.device_ptr()),
                members,
                rows,
                dimensions,
            },
            stored,
        ))
    }

    /// Fails on the first row that is not finite. On a GPU it copies them all, so it is for errors.
    pub(crate) fn find_non_finite(&self) -> Result<()> {
        find_non_finite(self.argument, *self.coordinates, self.dimensions)
    }
}
