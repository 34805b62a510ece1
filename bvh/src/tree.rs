//! The tree's layout.
//!
//! A sample of n points has `ceil(n / 8)` leaves and one node fewer, so the tree's size is known
//! without looking at the points. How they are split differs between the back ends; no result does.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::mem::offset_of;

use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::{
    AnyContext, Device, DeviceBuffer, Error, Offsets, Result, ScratchBuffer, Stream,
};
use cuscratch_kernel::{PtrMut, Source, device_struct};

use crate::AnyArray;
use crate::samples::{self, Cloud};

/// The mean number of points in a leaf. None has twice as many.
pub(crate) const LEAF_POINTS: usize = 8;
/// A link with this bit is a leaf: its first point, and then its count in the low [`COUNT_BITS`].
pub(crate) const LEAF: u32 = 1 << 31;
pub(crate) const COUNT_BITS: u32 = 4;
const MAX_POINTS: usize = (LEAF >> COUNT_BITS) as usize - 1;

device_struct! {
    /// A point, with its index in its sample.
    #[derive(Clone, Copy, Pod, Zeroable)]
    #[repr(align(16))]
    pub(crate) struct Packed {
        pub(crate) position: [f32; 3],
        pub(crate) index: u32,
    }

    /// A subtree as its parent sees it.
    #[derive(Clone, Copy, Pod, Zeroable)]
    #[repr(align(16))]
    pub(crate) struct Child {
        pub(crate) min: [f32; 3],
        /// A node's number, or a leaf.
        pub(crate) link: u32,
        pub(crate) max: [f32; 3],
        /// Lets a search among equal points pass over those that would lose the tie.
        pub(crate) least_index: u32,
    }

    /// What there is once for each sample.
    #[derive(Clone, Copy, Pod, Zeroable)]
    pub(crate) struct Root {
        pub(crate) link: u32,
        /// The GPU's map from points to keys.
        centre: [f32; 3],
        scale: f32,
    }

    #[derive(Clone, Copy, Pod, Zeroable)]
    pub(crate) struct DeviceTree {
        /// A copy of the points as they were given.
        pub(crate) coordinates: PtrMut<f32>,
        packed: PtrMut<Packed>,
        nodes: PtrMut<Node>,
        roots: PtrMut<Root>,
        /// The key of each leaf's first point.
        leaf_keys: PtrMut<u64>,
        slots: u32,
        pub(crate) morton_bits: u32,
    }
}

pub(crate) type Node = [Child; 2];

// The search reads each 16 bytes as a `float4`: a position, and an integer in `w`.
const _: () = assert!(
    offset_of!(Packed, index) == 12
        && size_of::<Packed>() == 16
        && offset_of!(Child, link) == 12
        && offset_of!(Child, max) == 16
        && offset_of!(Child, least_index) == 28
        && size_of::<Child>() == 32
);

/// A tree over the points of one or more samples, in `D` dimensions, in buffers of the type `O`.
///
/// It holds its own copy of the points, about 37 bytes for each, and serves any number of queries.
pub struct Bvh<const D: usize, O: ScratchBuffer = DeviceBuffer> {
    pub(crate) tree: Tree,
    pub(crate) buffer_type: PhantomData<O>,
}

/// All buffers share one stream.
pub(crate) struct Tree {
    pub(crate) coordinates: AnyArray<f32>,
    pub(crate) packed: AnyArray<Packed>,
    pub(crate) nodes: AnyArray<Node>,
    pub(crate) roots: AnyArray<Root>,
    leaf_keys: AnyArray<u64>,
    pub(crate) offsets: Offsets,
    pub(crate) dimensions: usize,
    /// False after a rebuild has failed.
    pub(crate) is_built: bool,
}

/// Where a sample's leaves and nodes start. With one to spare for each sample, it needs no table.
pub(crate) fn first_slot(offsets: &Offsets, sample: usize) -> usize {
    offsets.as_slice()[sample] / LEAF_POINTS + sample
}

pub(crate) fn source() -> Source {
    samples::source()
        .declare::<DeviceTree>()
        .constant("LEAF_POINTS", LEAF_POINTS as u32)
        .constant("LEAF", LEAF)
        .constant("COUNT_BITS", COUNT_BITS)
        .constant("AXIS_BITS", Tree::AXIS_BITS)
        .code("tree.cuh", include_str!("tree.cuh"))
}

impl Tree {
    const AXIS_BITS: u32 = 16;

    pub(crate) fn allocate(cx: &AnyContext, points: &Cloud<'_>) -> Result<Self> {
        if points.len() > MAX_POINTS {
            return Err(Error::invalid("points", format!("a batch has at most {MAX_POINTS}")));
        }
        let (output, offsets) = (cx.output(), points.offsets.clone().into_owned());
        let (slots, on_gpu) =
            (first_slot(&offsets, offsets.members()), cx.stream().queue().is_some());
        Ok(Self {
            coordinates: crate::blank(output, points.coordinates.len())?,
            packed: crate::blank(output, points.len())?,
            nodes: crate::blank(output, slots)?,
            roots: crate::blank(output, offsets.members())?,
            leaf_keys: crate::blank(output, if on_gpu { slots } else { 0 })?,
            offsets,
            dimensions: points.dimensions,
            is_built: false,
        })
    }

    /// Fences the whole tree for as long as the cloud of its points lives.
    pub(crate) fn points<'a>(&'a self, stream: &'a Stream) -> Result<Cloud<'a>> {
        if !self.is_built {
            return Err(Error::invalid("tree", "its last rebuild failed"));
        }
        let (coordinates, offsets) =
            (self.coordinates.view().fence("tree", stream)?, Cow::Borrowed(&self.offsets));
        Ok(Cloud { coordinates, offsets, dimensions: self.dimensions, argument: "tree" })
    }

    /// The bits of a key that name the sample. They stand above the Morton code.
    pub(crate) fn sample_bits(&self) -> u32 {
        self.offsets.members().next_power_of_two().ilog2()
    }

    pub(crate) fn on_device(&self) -> DeviceTree {
        DeviceTree {
            coordinates: PtrMut::at(self.coordinates.device_ptr()),
            packed: PtrMut::at(self.packed.device_ptr()),
            nodes: PtrMut::at(self.nodes.device_ptr()),
            roots: PtrMut::at(self.roots.device_ptr()),
            leaf_keys: PtrMut::at(self.leaf_keys.device_ptr()),
            slots: self.nodes.len() as u32,
            morton_bits: (3 * Self::AXIS_BITS).min(u64::BITS - self.sample_bits()),
        }
    }
}

impl<const D: usize, O: ScratchBuffer> Bvh<D, O> {
    /// Where each sample's points start.
    pub fn offsets(&self) -> &Offsets {
        &self.tree.offsets
    }

    /// Where the tree is.
    pub fn device(&self) -> Device {
        self.tree.packed.stream().device()
    }
}

impl<const D: usize, O: ScratchBuffer> fmt::Debug for Bvh<D, O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (points, samples) = (self.offsets().total(), self.offsets().members());
        write!(f, "Bvh({points} {D}-D points in {samples} samples on {})", self.device())
    }
}
