//! Putting queries in order on a GPU.

use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::internal::Staged;
use cuscratch_alloc::{AnyContext, Result};
use cuscratch_kernel::internal::{Alarm, Members, Variants};
use cuscratch_kernel::sort_pairs;
use cuscratch_kernel::{Launch, Ptr, PtrMut, Source, device_struct, kernels};

use super::hard::Hard;
use super::{Order, Queries};
use crate::DType;
use crate::members::{Choice, Points};
use crate::real::{AnyPacked, Coordinate};
use crate::tree::{self, DeviceTree, LEAF_POINTS, Tree};
use crate::{AnyArray, blank};

const THREADS: u32 = 128;
/// Fewer queries than this do not fill a GPU, so sorting them takes longer than it saves.
const LEAST_TO_SORT: usize = 1 << 14;
/// Queries in 2 to this power of neighbouring leaves need no order among themselves.
const UNSORTED_LEAVES_LOG2: u32 = 1;

device_struct! {
    /// A tree, and the queries for it.
    #[derive(Clone, Copy, Pod, Zeroable)]
    pub(crate) struct Asking {
        tree: DeviceTree,
        /// Of the tree.
        members: Members,
        queries: Points,
        picked: Choice,
        /// The row at each turn, or null.
        order: Ptr<u32>,
        /// The query at each turn, or null.
        packed: Ptr<AnyPacked>,
        /// Null once the queries are known to be checked.
        alarm: PtrMut<u32>,
        exclude_self: u64,
    }
}

kernels! {
    struct Kernels {
        fn locate_queries(asking: Asking, shift: u32, leaves: PtrMut<u32>, rows: PtrMut<u32>);
    }
}

static LOCATE: Variants<DType, Kernels> =
    Variants::new("locate", |dtype| source(dtype).code("locate.cu", include_str!("locate.cu")));

/// What a search's program starts with.
pub(crate) fn source(dtype: DType) -> Source {
    Hard::source(tree::source(dtype, LEAF_POINTS))
        .declare::<Asking>()
        .code("candidate.cuh", include_str!("candidate.cuh"))
        .code("network.cuh", include_str!("network.cuh"))
        .code("query.cuh", include_str!("query.cuh"))
        .code("walk.cuh", include_str!("walk.cuh"))
}

/// An [`Asking`], and the memory that it points to.
pub(crate) struct Schedule {
    pub(crate) asking: Asking,
    pub(crate) len: usize,
    _offsets: [Staged<u64>; 2],
    _order: Option<AnyArray<u32>>,
}

impl Schedule {
    /// The tree and the queries must be fenced. Any search of them goes on to raise `alarm`.
    pub(crate) fn new<T: Coordinate>(
        cx: &AnyContext,
        tree: &Tree<T>,
        given: Queries<'_, T>,
        alarm: &mut Alarm<'_>,
    ) -> Result<Self> {
        let ((queries, of_queries), len) = (given.cloud.upload(cx)?, given.cloud.len());
        let (members, of_points) = match *given.cloud.offsets == tree.offsets {
            true => (queries.members, blank(cx.scratch(), 0)?.into()),
            false => Members::upload(cx, tree.offsets.as_slice())?,
        };
        let mut asking = Asking {
            tree: tree.on_device(),
            members,
            queries,
            picked: given.picked.on_device(),
            alarm: alarm.flag(),
            exclude_self: given.exclude_self.into(),
            ..Asking::zeroed()
        };
        let mut order = None;
        match given.order {
            Order::Of(own) => asking.packed = Ptr::at(own.packed.device_ptr()),
            Order::ByLeaf if len >= LEAST_TO_SORT => {
                let sorted = order.insert(sort_by_leaf(cx, tree, asking, alarm)?);
                (asking.order, asking.alarm) = ((&*sorted).into(), PtrMut::NULL);
            }
            _ => {}
        }
        Ok(Self { asking, len, _offsets: [of_queries, of_points], _order: order })
    }

    /// For a later kernel, which takes the queries in their own order and need not check them.
    pub(crate) fn by_row(&self) -> Asking {
        Asking { order: Ptr::NULL, packed: Ptr::NULL, alarm: PtrMut::NULL, ..self.asking }
    }

    /// The points of the tree that is searched, in the order in which they were given.
    pub(crate) fn points_of<T: Coordinate>(&self, tree: &Tree<T>) -> Points {
        Points {
            coordinates: Ptr::at(tree.coordinates.device_ptr()),
            members: self.asking.members,
            rows: tree.offsets.total() as u32,
            dimensions: tree.dimensions as u32,
        }
    }
}

/// It checks the queries, and seals `alarm`.
fn sort_by_leaf<T: Coordinate>(
    cx: &AnyContext,
    tree: &Tree<T>,
    asking: Asking,
    alarm: &mut Alarm<'_>,
) -> Result<AnyArray<u32>> {
    // Whole digits are sorted anyway, so as few bits as that allows are dropped.
    let (rows, bits) = (asking.queries.rows as usize, tree.nodes.len().next_power_of_two().ilog2());
    let sorted_bits = bits.saturating_sub(UNSORTED_LEAVES_LOG2).next_multiple_of(8);
    let (mut leaves, mut order) = (blank::<u32>(cx.scratch(), rows)?, blank(cx.scratch(), rows)?);
    // SAFETY: the tree and the queries are fenced, and each query writes its pair.
    unsafe {
        LOCATE.get(T::DTYPE).load(cx.stream())?.locate_queries(
            Launch::over(cx.stream(), rows, THREADS),
            asking,
            bits.saturating_sub(sorted_bits),
            (&mut leaves).into(),
            (&mut order).into(),
        )?
    };
    alarm.seal()?;
    sort_pairs(cx.scratch(), &mut leaves, &mut order, sorted_bits)?;
    Ok(order)
}

/// `P` is what the program calls `E`.
pub(crate) fn or_null<E: Pod, P>(buffer: &mut AnyArray<E>) -> PtrMut<P> {
    if buffer.is_empty() { PtrMut::NULL } else { PtrMut::at(buffer.device_ptr()) }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_locate() {
    LOCATE.assert_compile(crate::real::DTYPES);
}
