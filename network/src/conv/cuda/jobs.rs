//! What the kernels are given, and their programs.

use bytemuck::{Pod, Zeroable};
use cuscratch_kernel::internal::{Members, Variants};
use cuscratch_kernel::{Ptr, PtrMut, Source, device_struct, kernels};

use super::outer::PACED_COLUMNS;
use super::tile::Tile;
use super::{CHANNEL_BLOCKS, THREADS, chunk_source};
use crate::DType;
use crate::map::cuda::Plan;
use crate::norm::cuda::{self as norm, NormParameters};

/// The elements that a thread of `add_partials` owns.
pub(super) const ADDED: usize = 4;

// A pointer to bytes is one to the program's `Value`, `Weight` or `Sum`.
device_struct! {
    /// A weight, as it gathers values to one side.
    #[derive(Clone, Copy, Pod, Zeroable)]
    pub(super) struct Weights {
        pub(super) values: Ptr<u8>,
        /// May be null.
        pub(super) bias: Ptr<u8>,
        /// Its statistics are null if there is none.
        pub(super) norm: NormParameters,
        pub(super) groups: u32,
        /// The channels of one group.
        pub(super) outputs: u32,
        pub(super) inputs: u32,
        pub(super) output_step: u32,
        pub(super) input_step: u32,
        pub(super) taps: u32,
        pub(super) is_mirrored: u32,
        pub(super) to_tf32: u32,
    }

    /// Where a weight is packed to. See [`Gathering`].
    #[derive(Clone, Copy, Pod, Zeroable)]
    pub(super) struct Packed {
        pub(super) matrices: PtrMut<u8>,
        pub(super) rescalings: PtrMut<u8>,
        pub(super) tickets: PtrMut<u32>,
        pub(super) ticket_count: u64,
    }

    /// How one tap's matrix of one group is cut up.
    #[derive(Clone, Copy, Pod, Zeroable)]
    pub(super) struct Tiling {
        pub(super) columns: u32,
        pub(super) column_tiles: u32,
        pub(super) line_chunks: u32,
        pub(super) depths: u32,
        /// How many groups count as one.
        pub(super) joined: u32,
    }

    /// Its groups are the joined ones.
    #[derive(Clone, Copy, Pod, Zeroable)]
    pub(super) struct Gathering {
        pub(super) plan: Plan,
        pub(super) features: Ptr<u8>,
        pub(super) matrices: Ptr<u8>,
        /// For each channel of the result, a `Rescaling`. Null if there is no bias and no norm.
        pub(super) rescalings: Ptr<u8>,
        /// Runs of whole chunks, as the features are, or null.
        pub(super) residual: Ptr<u8>,
        pub(super) result: PtrMut<u8>,
        pub(super) groups: u32,
        /// Of one group: the chunks of the features, and the channels of the result.
        pub(super) chunks: u32,
        pub(super) outputs: u32,
        pub(super) depths: u32,
        pub(super) column_tiles: u32,
        pub(super) has_relu: u32,
        /// How many blocks share the taps of each tile.
        pub(super) splits: u32,
        /// The channels of a group before it was joined.
        pub(super) own_inputs: u32,
        pub(super) own_outputs: u32,
        pub(super) padding: u32,
        /// If several: the sums of each block, and for each tile how many have ended, which starts and ends at 0.
        pub(super) partials: PtrMut<u8>,
        pub(super) tickets: PtrMut<u32>,
    }

    /// See `slots.cuh`.
    #[derive(Clone, Copy, Pod, Zeroable)]
    pub(super) struct Slots {
        pub(super) taps: Members,
        pub(super) pairs_each: u64,
        /// Of one segment.
        pub(super) len: u32,
        pub(super) segments: u32,
    }

    /// What a block of `add_partials` owns. Both are powers of two.
    #[derive(Clone, Copy, Pod, Zeroable)]
    pub(super) struct Adding {
        pub(super) taps: u32,
        /// The threads that share an element.
        pub(super) parts: u32,
    }

    /// One side of the pairs.
    #[derive(Clone, Copy, Pod, Zeroable)]
    pub(super) struct Side {
        pub(super) values: Ptr<u8>,
        pub(super) rows: Ptr<i32>,
        /// Of one group.
        pub(super) channels: u32,
        pub(super) chunks: u32,
    }

    #[derive(Clone, Copy, Pod, Zeroable)]
    pub(super) struct Outer {
        pub(super) slots: Slots,
        pub(super) target: Side,
        pub(super) source: Side,
        /// For each segment and slot, one tap of the weight.
        pub(super) partials: PtrMut<u8>,
        pub(super) groups: u32,
        /// How many of the layer's groups each of those is.
        pub(super) joined: u32,
        /// For `pace.cuh`: one for each segment, or null.
        pub(super) clocks: PtrMut<u64>,
        pub(super) laps: u64,
    }
}

kernels! {
    pub(super) struct GatherKernels {
        fn gather_products(job: Gathering);
    }
}

kernels! {
    pub(super) struct OuterKernels {
        fn sum_outer_products(job: Outer);
    }
}

kernels! {
    pub(super) struct DepthwiseKernels {
        fn gather_channels(job: Gathering, width: u32);
        fn sum_channels(plan: Plan, job: Outer, width: u32, at_once: u32);
        fn sum_rows(job: Outer, width: u32);
    }
}

kernels! {
    pub(super) struct ArrangeKernels {
        fn arrange_matrices(weights: Weights, tiling: Tiling, packed: Packed);
        fn arrange_rows(weights: Weights, width: u32, packed: Packed);
        fn pad_runs(values: Ptr<u8>, runs: u64, channels: u32, chunks: u32, padded: PtrMut<u8>);
        fn add_partials(slots: Slots, partials: Ptr<u8>, len: u64, shape: Adding, gradient: PtrMut<u8>);
    }
}

pub(super) static GATHER: Variants<Tile, GatherKernels> = Variants::new("conv", |tile| {
    let base = with_finish(tile.source());
    match tile.is_narrow() {
        true => base.code("narrow.cu", include_str!("narrow.cu")),
        false => base.code("gather.cu", include_str!("gather.cu")),
    }
});

pub(super) static OUTER: Variants<Tile, OuterKernels> = Variants::new("conv_weight", |tile| {
    with_slots(tile.source())
        .constant("PAIRS", tile.depth() as u32)
        .constant("IS_PACED", u32::from(tile.columns >= PACED_COLUMNS))
        .code("pace.cuh", include_str!("pace.cuh"))
        .code("outer.cu", include_str!("outer.cu"))
});

pub(super) static DEPTHWISE: Variants<DType, DepthwiseKernels> =
    Variants::new("depthwise", |value| {
        with_slots(with_finish(chunk_source(value)))
            .constant("THREADS", THREADS)
            .constant("CHANNEL_BLOCKS", CHANNEL_BLOCKS as u32)
            .code("depthwise.cu", include_str!("depthwise.cu"))
    });

/// By the types of the values and of the weight.
pub(super) static ARRANGE: Variants<[DType; 2], ArrangeKernels> =
    Variants::new("conv_arrange", |[value, weight]| {
        with_slots(norm::source(weight.alias(chunk_source(value), "Weight")))
            .constant("THREADS", THREADS)
            .constant("ADDED", ADDED as u32)
            .code("arrange.cu", include_str!("arrange.cu"))
    });

fn with_finish(base: Source) -> Source {
    base.declare::<Gathering>().code("finish.cuh", include_str!("finish.cuh"))
}

fn with_slots(base: Source) -> Source {
    base.declare::<Slots>().code("slots.cuh", include_str!("slots.cuh"))
}
