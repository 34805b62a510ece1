//! How much a batch of fixed capacity can hold.

use cuscratch_alloc::{Error, Result};

use crate::tree::{Counts, LEAF_LOG2};
use crate::{AnyGrids, Grids};

/// The most that all members of a [`FixedBatch`](crate::FixedBatch) can hold together.
///
/// ```
/// # use cuscratch_alloc::{Context, Stream};
/// # use cuscratch_topology::{self as topology, Capacity, IndexBox, Transform};
/// # let cx = Context::new(Stream::host());
/// let cube = topology::from_dense(&cx, &[IndexBox::new([0; 3], [15; 3])], Transform::IDENTITY)?;
/// let capacity = Capacity::of(&cube).with_headroom(50);
/// assert_eq!((capacity.rows, capacity.leaves, capacity.lower_nodes), (6144, 12, 2));
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Capacity {
    /// Active voxels. They take no room in the batch, but every array of values has this many rows.
    pub rows: usize,
    /// Blocks of 8³ that hold a voxel, at 98 bytes each.
    pub leaves: usize,
    /// Blocks of 128³ that hold a voxel, at 33 KiB each.
    pub lower_nodes: usize,
    /// Blocks of 4096³ that hold a voxel, at 264 KiB each. A grid around the origin has eight.
    pub upper_nodes: usize,
}

impl AnyGrids {
    /// What a batch of fixed capacity was made with, or what an ordinary one holds.
    pub fn capacity(&self) -> Capacity {
        Capacity::from_counts(self.layout.total)
    }
}

impl Capacity {
    /// Just what `grids` hold.
    pub fn of(grids: &Grids) -> Self {
        grids.capacity()
    }

    /// Each count raised by `percent` of itself, rounded up, and by at least one unless that is 0.
    #[must_use]
    pub fn with_headroom(self, percent: u32) -> Self {
        let raised = |count: usize| {
            let more = count.max(1).saturating_mul(percent as usize).div_ceil(100);
            count.saturating_add(more)
        };
        Self {
            rows: raised(self.rows),
            leaves: raised(self.leaves),
            lower_nodes: raised(self.lower_nodes),
            upper_nodes: raised(self.upper_nodes),
        }
    }

    pub(crate) fn from_counts(counts: Counts) -> Self {
        Self {
            rows: counts.voxels as usize,
            leaves: counts.leaves as usize,
            lower_nodes: counts.lowers as usize,
            upper_nodes: counts.uppers as usize,
        }
    }

    /// Fails if no batch can have so many.
    pub(crate) fn counts(self) -> Result<Counts> {
        let too_many = |_| Error::invalid("capacity", format!("no batch can hold {self:?}"));
        let narrow = |count: usize| u32::try_from(count).map_err(too_many);
        narrow(self.rows >> (3 * LEAF_LOG2))?;
        Ok(Counts {
            voxels: self.rows as u64,
            leaves: narrow(self.leaves)?.into(),
            lowers: narrow(self.lower_nodes)?,
            uppers: narrow(self.upper_nodes)?,
        })
    }
}

/// Says that a rebuild did not fit. From [`take_overflow`](crate::FixedBatch::take_overflow).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Overflow {
    /// The batch's capacity, raised to all that the rebuilds were seen to need. `None` if one was
    /// too far over even to be counted, which on a GPU starts at twice the leaves or lower nodes.
    /// There, a kernel whose taps lie over 128 voxels apart also counts the lower nodes between them.
    ///
    /// A pass of several steps stops at the first that does not fit, so it may overflow again.
    pub needed: Option<Capacity>,
}
