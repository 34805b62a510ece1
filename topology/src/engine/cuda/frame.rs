//! What a result has before its drafts are written: headers, a directory, and blank upper nodes.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::Stream;
use cuscratch_kernel::{Launch, Ptr, PtrMut, Source, device_struct};

use crate::AnyArray;
use crate::tree::{Layout, Member, Preamble};

const THREADS: u32 = 256;
const PARTS_PER_UPPER: u32 = 10;

device_struct! {
    /// Where some members of a batch go.
    #[derive(Clone, Copy, Pod, Zeroable)]
    pub(super) struct Frame {
        pub(super) preambles: Ptr<Preamble>,
        pub(super) batch: PtrMut<u8>,
        pub(super) leaf_sizes: PtrMut<u16>,
        /// From the first of these members on.
        directory: PtrMut<Member>,
        members: u32,
        pub(super) parts: u32,
    }
}

impl Frame {
    /// Adds `write_part`.
    pub(super) fn source(base: Source) -> Source {
        base.declare::<Self>()
            .constant("PARTS_PER_UPPER", PARTS_PER_UPPER)
            .code("frame.cuh", include_str!("frame.cuh"))
    }

    /// For `members` of `layout`, which have at most so many `uppers`.
    pub(super) fn new(
        members: Range<usize>,
        uppers: u32,
        preambles: &AnyArray<Preamble>,
        layout: &Layout,
        buffer: &mut AnyArray<u8>,
    ) -> Self {
        let batch = PtrMut::from(buffer);
        Self {
            preambles: preambles.into(),
            batch,
            leaf_sizes: PtrMut::at(batch.offset(layout.leaf_sizes_offset()).address()),
            directory: PtrMut::at(batch.offset(layout.grid_bytes).address()).offset(members.start),
            members: members.len() as u32,
            // An upper node takes 264 KiB, so no memory holds enough of them to overflow this.
            parts: members.len() as u32 + uppers * PARTS_PER_UPPER,
        }
    }

    pub(super) fn block_per_part<'a>(&self, stream: &'a Stream) -> Launch<'a> {
        Launch::new(stream, self.parts as usize, THREADS)
    }
}
