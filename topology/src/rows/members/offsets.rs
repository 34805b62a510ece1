//! The offsets of points, or of a batch of either kind.

use std::mem::offset_of;

use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::internal::Staged;
use cuscratch_alloc::{AnyContext, Fenced, Offsets, Result, Stream};
use cuscratch_kernel::internal::Members;
use cuscratch_kernel::{Ptr, Source, device_struct};

use crate::AnyGrids;
use crate::tree::Member;

/// Where each member's rows start, on the host or not: [`&Offsets`](Offsets), or
/// [those of a batch](AnyGrids::offsets) of either kind.
#[derive(Clone, Copy, Debug)]
pub struct AnyOffsets<'a>(Holder<'a>);

#[derive(Clone, Copy, Debug)]
enum Holder<'a> {
    Host(&'a Offsets),
    Grids(&'a AnyGrids),
}

device_struct! {
    /// [`AnyOffsets`], as kernels read them.
    #[derive(Clone, Copy, Pod, Zeroable)]
    pub struct MemberStarts {
        uploaded: Members,
        /// In a batch's directory, or else null: each member's first row and its count, `step` words apart.
        firsts: Ptr<u64>,
        counts: Ptr<u64>,
        step: u32,
        len: u32,
    }
}

impl MemberStarts {
    /// Adds the kernels' side: `start_of` and `member_of`.
    pub fn source(base: Source) -> Source {
        Members::source(base).declare::<Self>().code("starts.cuh", include_str!("starts.cuh"))
    }
}

impl<'a> From<&'a Offsets> for AnyOffsets<'a> {
    fn from(offsets: &'a Offsets) -> Self {
        Self(Holder::Host(offsets))
    }
}

impl AnyGrids {
    /// Where each member's rows start.
    pub fn offsets(&self) -> AnyOffsets<'_> {
        AnyOffsets(Holder::Grids(self))
    }
}

/// For the other cuscratch crates.
#[doc(hidden)]
impl<'a> AnyOffsets<'a> {
    /// The batch that holds them, if one does.
    pub fn grids(self) -> Option<&'a AnyGrids> {
        if let Holder::Grids(grids) = self.0 { Some(grids) } else { None }
    }

    /// As [`AnyGrids::rows`].
    pub fn rows(self) -> usize {
        self.grids().map_or(self.on_host().total(), AnyGrids::rows)
    }

    /// As [`AnyGrids::host_offsets`]. The number of members is always right.
    pub fn on_host(self) -> &'a Offsets {
        match self.0 {
            Holder::Host(offsets) => offsets,
            Holder::Grids(grids) => grids.host_offsets(),
        }
    }

    /// As [`AnyGrids::fence`].
    pub fn fence(
        self,
        argument: &'static str,
        stream: &'a Stream,
    ) -> Result<Option<Fenced<'a, u8>>> {
        self.grids().map(|grids| grids.fence(argument, stream)).transpose()
    }

    /// They must be fenced, and the table must outlive the launches.
    pub fn on_gpu(self, cx: &AnyContext) -> Result<(MemberStarts, Option<Staged<u64>>)> {
        let none = MemberStarts { len: self.on_host().members() as u32, ..Zeroable::zeroed() };
        let Some(grids) = self.grids() else {
            let (uploaded, table) = Members::upload(cx, self.on_host().as_slice())?;
            return Ok((MemberStarts { uploaded, ..none }, Some(table)));
        };
        let members = grids.directory(0..grids.len()).members.address();
        let starts = MemberStarts {
            firsts: Ptr::at(members + offset_of!(Member, before.voxels) as u64),
            counts: Ptr::at(members + offset_of!(Member, census.counts.voxels) as u64),
            step: (size_of::<Member>() / size_of::<u64>()) as u32,
            ..none
        };
        Ok((starts, None))
    }
}
