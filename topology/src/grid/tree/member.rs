//! Where each grid of a batch lies in the batch's buffer.

use std::ops::Add;

use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::{Error, Result};
use cuscratch_kernel::{Ptr, device_struct};
use rayon::prelude::*;

use super::{Header, Leaf, LowerNode, Preamble, RootTile, Tree, UpperNode};
use crate::{IndexBox, Transform};

device_struct! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
    pub struct Counts {
        pub voxels: u64,
        pub leaves: u64,
        pub lowers: u32,
        pub uppers: u32,
    }

    /// All that the host needs to know about a grid's voxels.
    #[derive(Clone, Copy, Debug, Pod, Zeroable)]
    pub struct Census {
        pub counts: Counts,
        pub bounds: IndexBox,
    }

    #[derive(Clone, Copy, Debug, Pod, Zeroable)]
    #[repr(align(16))]
    pub struct Member {
        /// Bytes from the start of the batch to this grid.
        pub offset: u64,
        /// The sum over the members before it.
        pub before: Counts,
        pub census: Census,
    }

    /// Consecutive members of a batch, as kernels see them.
    #[derive(Clone, Copy, Pod, Zeroable)]
    pub struct Directory {
        pub bytes: Ptr<u8>,
        pub members: Ptr<Member>,
        /// The number of voxels in each leaf of the whole batch.
        pub leaf_sizes: Ptr<u16>,
        pub len: u64,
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

impl Counts {
    /// The larger of each count.
    pub fn max(self, other: Self) -> Self {
        Self {
            voxels: self.voxels.max(other.voxels),
            leaves: self.leaves.max(other.leaves),
            lowers: self.lowers.max(other.lowers),
            uppers: self.uppers.max(other.uppers),
        }
    }

    pub fn fit(self, room: Self) -> bool {
        self.max(room) == room
    }
}

/// Bytes from the start of a grid with these counts.
impl Counts {
    pub fn uppers_offset(&self) -> usize {
        size_of::<Header>() + self.uppers as usize * size_of::<RootTile>()
    }

    pub fn lowers_offset(&self) -> usize {
        self.uppers_offset() + self.uppers as usize * size_of::<UpperNode>()
    }

    pub fn leaves_offset(&self) -> usize {
        self.lowers_offset() + self.lowers as usize * size_of::<LowerNode>()
    }

    /// Saturates.
    pub fn grid_bytes(&self) -> usize {
        let leaves = (self.leaves as usize).saturating_mul(size_of::<Leaf>());
        self.leaves_offset().saturating_add(leaves)
    }
}

impl Census {
    pub const EMPTY: Self = Self {
        counts: Counts { voxels: 0, leaves: 0, lowers: 0, uppers: 0 },
        bounds: IndexBox::EMPTY,
    };
}

impl Member {
    pub fn counts(&self) -> Counts {
        self.census.counts
    }

    pub fn byte_range(&self) -> std::ops::Range<usize> {
        self.offset as usize..self.offset as usize + self.counts().grid_bytes()
    }

    pub fn row_range(&self) -> std::ops::Range<usize> {
        self.before.voxels as usize..(self.before.voxels + self.counts().voxels) as usize
    }
}

/// A batch's buffer is its grids back to back, then its [`Member`]s, and then each leaf's number of
/// voxels as a `u16`. Those spare a sweep that needs only the sizes from reading 48 times as much.
#[derive(Clone)]
pub struct Layout {
    pub members: Vec<Member>,
    pub transforms: Vec<Transform>,
    pub total: Counts,
    pub grid_bytes: usize,
}

impl Layout {
    pub const MAX_MEMBERS: usize = i32::MAX as usize;

    pub fn new(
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

    /// The same members, in a buffer with room for this much in all.
    pub fn padded_to(self, room: Counts) -> Self {
        let more_headers = self.members.len().saturating_sub(1) * size_of::<Header>();
        Self { total: room, grid_bytes: room.grid_bytes().saturating_add(more_headers), ..self }
    }

    pub fn leaf_sizes_offset(&self) -> usize {
        self.grid_bytes + size_of_val(self.members.as_slice())
    }

    pub fn buffer_bytes(&self) -> usize {
        self.leaf_sizes_offset() + self.total.leaves as usize * size_of::<u16>()
    }

    /// On the host: writes all that follows the grids for `members`, whose grids are in `buffer`.
    pub fn write_tail(&self, buffer: &mut [u8], members: std::ops::Range<usize>) {
        let (grids, tail) = buffer.split_at_mut(self.grid_bytes);
        let (directory, sizes) = tail.split_at_mut(size_of_val(self.members.as_slice()));
        for index in members {
            let member = &self.members[index];
            bytemuck::cast_slice_mut(directory)[index] = *member;
            let sizes: &mut [u16] =
                &mut bytemuck::cast_slice_mut(sizes)[member.before.leaves as usize..];
            let leaves = sizes.par_iter_mut().zip(Tree::new(grids, member).leaves);
            leaves.with_min_len(4096).for_each(|(size, leaf)| *size = leaf.mask.count() as u16);
        }
    }

    pub fn preamble(&self, index: usize) -> Preamble {
        let member = self.members[index];
        let header = Header::new(member.census, &self.transforms[index], index, self.members.len());
        Preamble { member, header }
    }
}
