//! The tree's layout.
//!
//! A member of n points has `ceil(n / 8)` leaves and one node fewer, so the tree's size is known
//! without looking at the points. How they are split differs between the back ends; no result does.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::{
    Allocator, AnyBuffer, AnyContext, Device, DeviceBuffer, Error, Offsets, Result, ScratchBuffer,
    Stream,
};
use cuscratch_kernel::{PtrMut, Source, device_struct};

use crate::AnyArray;
use crate::DType;
use crate::members::{self, Cloud};
use crate::period::Period;
use crate::real::{AnyNode, AnyPacked, AnyReal, AnyRoot, Coordinate};

/// A member is cut into a leaf for every so many points. None has twice as many.
pub(crate) const LEAF_POINTS: usize = 8;
/// A GPU's search for a short list reads this many consecutive points at once.
pub(crate) const SCAN_WIDTH: usize = 4;
/// A link with this bit is a leaf: its first point, and then its count in the low [`COUNT_BITS`].
pub(crate) const LEAF: u32 = 1 << 31;
pub(crate) const COUNT_BITS: u32 = 4;
/// The most bits of a Morton key that one axis gets.
const AXIS_BITS: u32 = 16;
/// What a key has beyond the bits that number the points, since few clouds fill their box evenly.
const SPARE_KEY_BITS: u32 = 24;
pub(crate) const MAX_POINTS: usize = (LEAF >> COUNT_BITS) as usize - 1;

/// Structs of coordinates and of integers of their size, which kernels know by the same names.
macro_rules! of_any_precision {
    ($($(#[$note:meta])* struct $name:ident { $($(#[$doc:meta])* $field:ident: $kind:ty),* $(,)? })*) => {$(
        $(#[$note])*
        #[derive(Clone, Copy)]
        pub(crate) struct $name<T: Coordinate = f32> {
            $($(#[$doc])* pub(crate) $field: $kind),*
        }

        // SAFETY: it is made of numbers of one size, which fill its alignment.
        unsafe impl<T: Coordinate> bytemuck::Zeroable for $name<T> {}
        // SAFETY: as above.
        unsafe impl<T: Coordinate> bytemuck::Pod for $name<T> {}

        impl<T: Coordinate> cuscratch_kernel::DeviceType for $name<T> {
            fn spell(declarations: &mut cuscratch_kernel::internal::Declarations) -> String {
                const { assert!(size_of::<Self>() == 0 $(+ size_of::<$kind>())*) };
                let fields = [$((<$kind as cuscratch_kernel::DeviceType>::spell(declarations), stringify!($field))),*];
                declarations.define::<Self>(stringify!($name), &fields)
            }
        }
    )*};
}
pub(crate) use of_any_precision;

of_any_precision! {
    /// A point, with its index in its member.
    #[repr(C, align(16))]
    struct Packed {
        position: [T; 3],
        index: T::Word,
    }

    /// A subtree as its parent sees it.
    #[repr(C, align(16))]
    struct Child {
        min: [T; 3],
        /// A node's number, or a leaf.
        link: T::Word,
        max: [T; 3],
        /// Lets a search among equal points pass over those that would lose the tie.
        least_index: T::Word,
    }

    /// What there is once for each member.
    #[repr(C)]
    struct Root {
        link: T::Word,
        /// The GPU's map from points to keys.
        centre: [T; 3],
        scale: T,
    }
}

device_struct! {
    /// What a GPU keeps for each slot, beside its node and its leaf's key.
    #[derive(Clone, Copy, Pod, Zeroable)]
    #[repr(align(16))]
    struct Ties {
        /// The node's first point, and the one after its last.
        span: [u32; 2],
        parent: u32,
        leaf_start: u32,
    }

    #[derive(Clone, Copy, Pod, Zeroable)]
    pub(crate) struct DeviceTree {
        /// A copy of the points, in the order in which they were given.
        coordinates: PtrMut<AnyReal>,
        packed: PtrMut<AnyPacked>,
        nodes: PtrMut<AnyNode>,
        roots: PtrMut<AnyRoot>,
        ties: PtrMut<Ties>,
        /// The key of each leaf's first point.
        leaf_keys: PtrMut<u64>,
        period: [f64; 3],
        slots: u32,
        pub(crate) morton_bits: u32,
    }
}

pub(crate) type Node<T> = [Child<T>; 2];

/// An index or a link, from the integer that holds it.
#[inline]
pub(crate) fn narrow(word: impl Into<u64>) -> u32 {
    word.into() as u32
}

/// The places of a leaf's points.
#[inline]
pub(crate) fn places_of(leaf: u32) -> Range<usize> {
    let first = ((leaf & !LEAF) >> COUNT_BITS) as usize;
    first..first + (leaf % (1 << COUNT_BITS)) as usize
}

/// A tree over the points of one or more members, in `D` dimensions, in buffers of the type `O`.
///
/// It holds its own copy of the points, about 39 bytes for each (77 in f64), and serves any number of
/// queries.
pub struct Bvh<const D: usize, O: ScratchBuffer = DeviceBuffer, T: Coordinate = f32> {
    pub(crate) tree: Tree<T>,
    pub(crate) buffer_type: PhantomData<O>,
}

/// All buffers share one stream.
pub(crate) struct Tree<T: Coordinate = f32> {
    pub(crate) coordinates: AnyArray<T>,
    /// On a GPU it ends in spare places, so that a search may read [`SCAN_WIDTH`] in a row from any point on.
    pub(crate) packed: AnyArray<Packed<T>>,
    pub(crate) nodes: AnyArray<Node<T>>,
    pub(crate) roots: AnyArray<Root<T>>,
    ties: AnyArray<Ties>,
    leaf_keys: AnyArray<u64>,
    pub(crate) offsets: Offsets,
    pub(crate) dimensions: usize,
    /// The points are wrapped into it.
    pub(crate) period: Period<T>,
    /// [`LEAF_POINTS`], unless the tree only lends its shape to another.
    pub(crate) leaf_points: usize,
    /// False after a rebuild has failed.
    pub(crate) is_built: bool,
}

/// Where a member's leaves and nodes start. With one to spare for each member, it needs no table.
pub(crate) fn first_slot(offsets: &Offsets, member: usize, leaf_points: usize) -> usize {
    offsets.as_slice()[member] / leaf_points + member
}

/// Adds how a link is read.
pub(crate) fn links(base: Source) -> Source {
    base.constant("LEAF", LEAF).constant("COUNT_BITS", COUNT_BITS)
}

pub(crate) fn source(dtype: DType, leaf_points: usize) -> Source {
    fn declare<T: Coordinate>(base: Source) -> Source {
        base.declare::<Packed<T>>().declare::<Root<T>>().alias::<Node<T>>("Node")
    }
    let declare = if dtype == DType::F32 { declare::<f32> } else { declare::<f64> };
    declare(links(members::source(dtype)))
        .declare::<DeviceTree>()
        .constant("LEAF_POINTS", leaf_points as u32)
        .constant("AXIS_BITS", AXIS_BITS)
        .code("barrier.cuh", include_str!("barrier.cuh"))
        .code("period.cuh", include_str!("period.cuh"))
        .code("tree.cuh", include_str!("tree.cuh"))
}

impl<T: Coordinate> Tree<T> {
    pub(crate) fn refuse_period(&self) -> Result<()> {
        match self.period.shortest() {
            Some(_) => {
                Err(Error::invalid("tree", "it is periodic, and so serves only `radius_search`"))
            }
            None => Ok(()),
        }
    }

    pub(crate) fn allocate(
        cx: &AnyContext,
        points: &Cloud<'_, T>,
        period: Period<T>,
        leaf_points: usize,
    ) -> Result<Self> {
        if points.len() > MAX_POINTS {
            return Err(Error::invalid("points", format!("a batch has at most {MAX_POINTS}")));
        }
        let (output, offsets) = (cx.output(), points.offsets.clone().into_owned());
        let (slots, on_gpu) =
            (first_slot(&offsets, offsets.members(), leaf_points), cx.stream().queue().is_some());
        let spare = if on_gpu { SCAN_WIDTH - 1 } else { 0 };
        Ok(Self {
            coordinates: crate::blank(output, points.coordinates.len())?,
            packed: crate::blank(output, points.len() + spare)?,
            nodes: crate::blank(output, slots)?,
            roots: crate::blank(output, offsets.members())?,
            ties: crate::blank(output, if on_gpu { slots } else { 0 })?,
            leaf_keys: crate::blank(output, if on_gpu { slots } else { 0 })?,
            offsets,
            dimensions: points.dimensions,
            period,
            leaf_points,
            is_built: false,
        })
    }

    /// Fences the whole tree for as long as the cloud of its points lives.
    pub(crate) fn points<'a>(&'a self, stream: &'a Stream) -> Result<Cloud<'a, T>> {
        if !self.is_built {
            return Err(Error::invalid("tree", "its last rebuild failed"));
        }
        let (coordinates, offsets) =
            (self.coordinates.view().fence("tree", stream)?, Cow::Borrowed(&self.offsets));
        Ok(Cloud { coordinates, offsets, dimensions: self.dimensions, argument: "tree" })
    }

    /// The same tree in the memory of `allocator`.
    pub(crate) fn copy(&self, allocator: &Allocator<AnyBuffer>) -> Result<Self> {
        Ok(Self {
            coordinates: allocator.upload(&self.coordinates)?,
            packed: allocator.upload(&self.packed)?,
            nodes: allocator.upload(&self.nodes)?,
            roots: allocator.upload(&self.roots)?,
            ties: allocator.upload(&self.ties)?,
            leaf_keys: allocator.upload(&self.leaf_keys)?,
            offsets: self.offsets.clone(),
            ..*self
        })
    }

    /// The bits of a key that name the member. They stand above the Morton code.
    pub(crate) fn member_bits(&self) -> u32 {
        self.offsets.members().next_power_of_two().ilog2()
    }

    /// Sorting takes a pass for each byte of a key, so fewer points get shorter ones.
    fn morton_bits(&self) -> u32 {
        let most = self.offsets.total().max(self.offsets.members());
        let key_bits = (SPARE_KEY_BITS + most.next_power_of_two().ilog2()).next_multiple_of(8);
        (3 * AXIS_BITS).min(key_bits - self.member_bits())
    }

    pub(crate) fn on_device(&self) -> DeviceTree {
        DeviceTree {
            coordinates: PtrMut::at(self.coordinates.device_ptr()),
            packed: PtrMut::at(self.packed.device_ptr()),
            nodes: PtrMut::at(self.nodes.device_ptr()),
            roots: PtrMut::at(self.roots.device_ptr()),
            ties: PtrMut::at(self.ties.device_ptr()),
            period: self.period.lengths().map(Into::into),
            leaf_keys: PtrMut::at(self.leaf_keys.device_ptr()),
            slots: self.nodes.len() as u32,
            morton_bits: self.morton_bits(),
        }
    }
}

impl<const D: usize, O: ScratchBuffer, T: Coordinate> Bvh<D, O, T> {
    /// Where each member's points start.
    pub fn offsets(&self) -> &Offsets {
        &self.tree.offsets
    }

    /// Where the tree is.
    pub fn device(&self) -> Device {
        self.tree.packed.stream().device()
    }
}

impl<const D: usize, O: ScratchBuffer, T: Coordinate> fmt::Debug for Bvh<D, O, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (points, members) = (self.offsets().total(), self.offsets().members());
        write!(f, "Bvh({points} {D}-D points in {members} members on {})", self.device())
    }
}
