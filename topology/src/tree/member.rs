//! Where each grid of a batch lies in the batch's buffer.

use std::ops::Add;

use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::{Error, Result};
use cuscratch_kernel::{Ptr, device_struct};

use super::{Header, Leaf, LowerNode, Preamble, RootTile, UpperNode};
use crate::{IndexBox, Transform};

device_struct! {
    #[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
    pub(crate) struct Counts {
        pub(crate) voxels: u64,
        pub(crate) leaves: u64,
        pub(crate) lowers: u32,
        pub(crate) uppers: u32,
    }

    /// All that the host needs to know about a grid's voxels.
    #[derive(Clone, Copy, Debug, Pod, Zeroable)]
    pub(crate) struct Census {
        pub(crate) counts: Counts,
        pub(crate) bounds: IndexBox,
    }

    #[derive(Clone, Copy, Debug, Pod, Zeroable)]
    #[repr(align(16))]
    pub(crate) struct Member {
        /// Bytes from the start of the batch to this grid.
        pub(crate) offset: u64,
        /// The sum over the members before it.
        pub(crate) before: Counts,
        pub(crate) census: Census,
    }

    /// Consecutive members of a batch, as kernels see them.
    #[derive(Clone, Copy, Pod, Zeroable)]
    pub(crate) struct Directory {
        pub(crate) bytes: Ptr<u8>,
        pub(crate) members: Ptr<Member>,
        pub(crate) len: u64,
    }
}

impl Add for Counts {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            voxels: self.voxels.saturating_add(other.voxels),
            leaves: self.leaves.saturating_add(other.leaves),
            lowers: self.lowers.saturating_add(other.lowers),
            uppers: self.uppers.saturating_add(other.uppers),
        }
    }
}

/// Bytes from the start of a grid with these counts.
impl Counts {
    pub(crate) fn uppers_offset(&self) -> usize {
        size_of::<Header>() + self.uppers as usize * size_of::<RootTile>()
    }

    pub(crate) fn lowers_offset(&self) -> usize {
        self.uppers_offset() + self.uppers as usize * size_of::<UpperNode>()
    }

    pub(crate) fn leaves_offset(&self) -> usize {
        self.lowers_offset() + self.lowers as usize * size_of::<LowerNode>()
    }

    /// Saturates.
    pub(crate) fn grid_bytes(&self) -> usize {
        let leaves = (self.leaves as usize).saturating_mul(size_of::<Leaf>());
        self.leaves_offset().saturating_add(leaves)
    }
}

impl Census {
    pub(crate) const EMPTY: Self = Self {
        counts: Counts { voxels: 0, leaves: 0, lowers: 0, uppers: 0 },
        bounds: IndexBox::EMPTY,
    };
}

impl Member {
    pub(crate) fn counts(&self) -> Counts {
        self.census.counts
    }

    pub(crate) fn byte_range(&self) -> std::ops::Range<usize> {
        self.offset as usize..self.offset as usize + self.counts().grid_bytes()
    }

    pub(crate) fn row_range(&self) -> std::ops::Range<usize> {
        self.before.voxels as usize..(self.before.voxels + self.counts().voxels) as usize
    }
}

/// A batch's buffer is its grids back to back, and then its [`Member`]s, for kernels to read.
#[derive(Clone)]
pub(crate) struct Layout {
    pub(crate) members: Vec<Member>,
    pub(crate) transforms: Vec<Transform>,
    pub(crate) total: Counts,
    pub(crate) grid_bytes: usize,
}

impl Layout {
    pub(crate) const MAX_MEMBERS: usize = i32::MAX as usize;

    pub(crate) fn new(
        censuses: impl IntoIterator<Item = Census>,
        transforms: Vec<Transform>,
    ) -> Result<Self> {
        let (mut total, mut grid_bytes) = (Counts::default(), 0usize);
        let place = |census: Census| {
            let member = Member { offset: grid_bytes as u64, before: total, census };
            total = total + census.counts;
            grid_bytes = grid_bytes.saturating_add(census.counts.grid_bytes());
            member
        };
        let members: Vec<Member> = censuses.into_iter().map(place).collect();
        if members.len() > Self::MAX_MEMBERS || total.leaves > u64::from(u32::MAX) {
            let limit = u64::from(u32::MAX) * size_of::<Leaf>() as u64;
            return Err(Error::too_large(grid_bytes as u64, limit, "use smaller batches"));
        }
        Ok(Self { members, transforms, total, grid_bytes })
    }

    pub(crate) fn buffer_bytes(&self) -> usize {
        self.grid_bytes + size_of_val(self.members.as_slice())
    }

    pub(crate) fn preamble(&self, index: usize) -> Preamble {
        let member = self.members[index];
        let header = Header::new(member.census, &self.transforms[index], index, self.members.len());
        Preamble { member, header }
    }
}
