//! Groups of rows, within which attention works.

mod cpu;
mod cuda;
mod grouping;

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::internal::branches;
use cuscratch_alloc::{
    AnyBuffer, AnyContext, Context, Device, DeviceBuffer, Fenced, Result, ScratchBuffer, Stream,
    View,
};
use cuscratch_kernel::device_struct;
use cuscratch_kernel::internal::blank;
use cuscratch_topology::internal::{Sorted, Windows, check_rows, runner};
use cuscratch_topology::{AnyGrids, Curve, Grids, Snapshot};
use grouping::Cut;
pub use grouping::Grouping;

use crate::AnyArray;

/// No member has so many rows.
const WHOLE: u32 = 1 << 30;

/// An order of a batch's rows, cut into runs, in buffers of the type `O`. Made by [`groups`].
///
/// A row's *place* is its position in that order. Clones share it. It keeps its batch, and 20 bytes for each row.
pub struct Groups<O: ScratchBuffer = DeviceBuffer> {
    pub(crate) runs: Arc<Runs>,
    buffer_type: PhantomData<O>,
}

/// The first place of a run, and the one after its last.
pub(crate) type Span = [i32; 2];

/// Each array has an entry for each place. From one place to the next, neither end of a span moves back. A runner's
/// padding rows come last, and each is a group of its own.
pub(crate) struct Runs {
    grids: Snapshot,
    order: AnyArray<i32>,
    /// The places that it attends to.
    keys: AnyArray<Span>,
    /// The places that attend to it. They differ from those only at a full last patch.
    queries: AnyArray<Span>,
    /// How many rows a group is likely to have, for choosing kernels.
    usual_len: usize,
}

/// The arrays of [`Runs`], ready for one stream.
pub(crate) struct FencedRuns<'a> {
    pub(crate) order: Fenced<'a, i32>,
    pub(crate) keys: Fenced<'a, Span>,
    pub(crate) queries: Fenced<'a, Span>,
    pub(crate) usual_len: usize,
}

/// Puts the rows of `grids` into groups, for [`attention`](crate::attention).
///
/// There must be fewer than 2^30 rows. Patches and windows take a sort, with 36 bytes of scratch for each row. It does
/// not wait for the host.
///
/// ```
/// # use cuscratch_alloc::{Context, Stream};
/// # use cuscratch_network::{self as network, Grouping};
/// # use cuscratch_topology::{self as topology, Transform};
/// # let cx = Context::new(Stream::host());
/// let grid = topology::from_ijk(&cx, &[[0, 0, 0], [0, 5, 0], [1, 0, 0]], Transform::IDENTITY)?;
/// let windows = network::groups(&cx, &grid, Grouping::windows(4, 0))?;
/// assert_eq!(windows.order().to_vec()?, [0, 2, 1]);
/// assert_eq!(windows.spans().to_vec()?, [[0, 2], [0, 2], [2, 3]]);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn groups<S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    grids: &Grids,
    grouping: Grouping,
) -> Result<Groups<O>> {
    grouping.check()?;
    check_rows(grids)?;
    let runs = runner::fork(&cx.erase(), &[grids], |cx| Runs::new(cx, grids, grouping))?;
    Ok(Groups { runs: runs.into(), buffer_type: PhantomData })
}

device_struct! {
    /// Where runs end within a member.
    #[derive(Clone, Copy, Pod, Zeroable)]
    struct Cutting {
        /// After so many places, or if that is 0, where the windows do.
        patch: u32,
        fills_last: u32,
        windows: Windows,
    }
}

impl Runs {
    fn new(cx: &AnyContext, grids: &Grids, grouping: Grouping) -> Result<Self> {
        let _fence = AnyGrids::fence(grids, "grids", cx.stream())?;
        let whole = Cutting { patch: WHOLE, fills_last: 0, windows: Windows::VOXELS };
        let (curve, cutting) = match grouping.0 {
            Cut::Patches { size, curve, fills_last } => {
                let patch = size.min(WHOLE.into()) as u32;
                (Some(curve), Cutting { patch, fills_last: fills_last.into(), ..whole })
            }
            Cut::Windows { sides, shift } => {
                let windows = Windows::new(sides, shift)?;
                (Some(Curve::Morton.into()), Cutting { patch: 0, windows, ..whole })
            }
            Cut::Members => (None, whole),
        };
        let sorted =
            curve.map(|curve| Sorted::new(cx, grids, curve, cutting.windows)).transpose()?;
        let mut runs = Self {
            grids: grids.snapshot(cx)?,
            order: blank(cx.output(), grids.rows())?,
            keys: blank(cx.output(), grids.rows())?,
            queries: blank(cx.output(), grids.rows())?,
            usual_len: grouping.usual_len(grids.usual_rows() / grids.len().max(1)),
        };
        match cx.stream().queue() {
            _ if grids.rows() == 0 => {}
            None => cpu::cut(sorted.as_ref(), cutting, &mut runs),
            Some(_) => cuda::cut(cx, sorted.as_ref(), cutting, &mut runs)?,
        }
        for address in [runs.order.device_ptr(), runs.keys.device_ptr(), runs.queries.device_ptr()]
        {
            branches::mark_ready(cx.stream(), address)?;
        }
        Ok(runs)
    }

    pub(crate) fn rows(&self) -> usize {
        self.order.len()
    }

    pub(crate) fn fence<'a>(&'a self, stream: &'a Stream) -> Result<FencedRuns<'a>> {
        self.grids.check_plan("groups")?;
        Ok(FencedRuns {
            order: self.order.view().fence("groups", stream)?,
            keys: self.keys.view().fence("groups", stream)?,
            queries: self.queries.view().fence("groups", stream)?,
            usual_len: self.usual_len,
        })
    }
}

impl<O: ScratchBuffer> Groups<O> {
    /// A clone with its buffer type hidden.
    pub fn erase(&self) -> Groups<AnyBuffer> {
        Groups { runs: self.runs.clone(), buffer_type: PhantomData }
    }

    /// The number of rows of their batch.
    pub fn rows(&self) -> usize {
        self.runs.rows()
    }

    /// The row at each place.
    pub fn order(&self) -> View<'_, i32> {
        self.runs.order.view()
    }

    /// For each place: the first place that it attends to, and the one after the last.
    pub fn spans(&self) -> View<'_, [i32; 2]> {
        self.runs.keys.view()
    }

    /// Where they are.
    pub fn device(&self) -> Device {
        self.runs.grids.device()
    }
}

impl<O: ScratchBuffer> Clone for Groups<O> {
    fn clone(&self) -> Self {
        Self { runs: self.runs.clone(), buffer_type: PhantomData }
    }
}

impl<O: ScratchBuffer> fmt::Debug for Groups<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Groups(of {} rows)", self.rows())
    }
}
