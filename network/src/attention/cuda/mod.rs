//! Attention on a GPU.

#[cfg(test)]
mod tests;
mod tile;

use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::{AnyContext, Result};
use cuscratch_kernel::internal::Variants;
use cuscratch_kernel::{Launch, Ptr, PtrMut, Source, device_struct, kernels};
use tile::{Pass, Variant, has_tensor_cores};

use super::qkv::Strided;
use super::{Saved, Task};
use crate::groups::Span;
use crate::{AnyArray, cores};

// A pointer to bytes is one to the program's `Value` or `Sum`.
device_struct! {
    /// Rows of heads.
    #[derive(Clone, Copy, Pod, Zeroable)]
    pub(super) struct Rows {
        first: Ptr<u8>,
        /// In bytes.
        step: u32,
        unused: u32,
    }

    #[derive(Clone, Copy, Pod, Zeroable)]
    struct Job {
        order: Ptr<i32>,
        /// For each place that stays, those that stream by.
        spans: Ptr<Span>,
        /// The forward pass has only one.
        staying: [Rows; 2],
        streaming: [Rows; 2],
        /// What the pass writes. Only that for keys has two.
        sums: [Rows; 2],
        /// The forward pass's, for that for queries.
        result: Rows,
        /// Both are by head and then by place. The pass for queries reads the first, and writes the second.
        levels: PtrMut<u8>,
        of_queries: PtrMut<u8>,
        rows: u32,
        heads: u32,
    }
}

kernels! {
    struct Kernels {
        fn attend(job: Job);
    }
}

static ATTENTION: Variants<Variant, Kernels> = Variants::new("attention", |variant| {
    let Variant { pass, value, width, is_aligned, architecture, tile } = variant;
    let product = match has_tensor_cores(value, architecture) {
        true => ("mma.cuh", include_str!("mma.cuh")),
        false => ("fma.cuh", include_str!("fma.cuh")),
    };
    let pass = match pass {
        Pass::Forward => ("forward.cu", include_str!("forward.cu")),
        Pass::ForQueries => ("for_queries.cu", include_str!("for_queries.cu")),
        Pass::ForKeys => ("for_keys.cu", include_str!("for_keys.cu")),
    };
    let scale = (width as f64).sqrt().recip();
    cores::source(value.sum().alias(value.alias(Source::new(), "Value"), "Sum"), architecture)
        .constant("WIDTH", width as u32)
        .constant("SCALE", scale)
        .constant("IS_ALIGNED", u32::from(is_aligned))
        .constant("WARPS", tile.warps as u32)
        .constant("WARP_ROWS", tile.warp_rows as u32)
        .constant("STEP", tile.step as u32)
        .constant("LINES", tile.lines as u32)
        .constant("STAGES", tile.stages as u32)
        .constant("HOLDS_ROWS", u32::from(tile.holds_rows))
        .constant("LINE_BYTES", variant.line_bytes() as u32)
        .constant("STAGE_BYTES", variant.stage_bytes() as u32)
        .code("rows.cuh", include_str!("rows.cuh"))
        .code(product.0, product.1)
        .code("sweep.cuh", include_str!("sweep.cuh"))
        .code(pass.0, pass.1)
});

impl From<Strided<'_>> for Rows {
    fn from(Strided { array, first, step }: Strided<'_>) -> Self {
        Self { first: Ptr::from(array).offset(first), step: step as u32, unused: 0 }
    }
}

impl Task<'_> {
    /// With the queries staying, and nothing to write yet.
    fn job(&self) -> Job {
        let [q, k, v] = self.heads.parts().map(Rows::from);
        Job {
            order: (&self.runs.order).into(),
            spans: (&self.runs.keys).into(),
            staying: [q; 2],
            streaming: [k, v],
            rows: self.heads.rows as u32,
            heads: self.heads.heads as u32,
            ..Zeroable::zeroed()
        }
    }

    /// The part `part` of an array with `parts` rows of heads in each of its rows.
    fn written(&self, array: &mut AnyArray<u8>, [part, parts]: [usize; 2]) -> Rows {
        let (first, bytes) = (PtrMut::from(array), self.heads.row_bytes());
        Rows { first: first.offset(part * bytes).into(), step: (parts * bytes) as u32, unused: 0 }
    }

    /// # Safety
    /// The job must have all that the pass reads and writes, in this task's shape.
    unsafe fn launch(&self, cx: &AnyContext, pass: Pass, job: Job) -> Result<()> {
        let (heads, stream) = (self.heads, cx.stream());
        let read = [job.staying, job.streaming, [job.result; 2]];
        let starts = read.as_flattened().iter().map(|rows| rows.first.address() as usize);
        let is_aligned = starts.chain([heads.head_bytes()]).all(|at| at % 16 == 0);
        let variant = Variant::new(
            pass,
            heads.value,
            heads.width,
            is_aligned,
            self.architecture,
            self.usual_len,
        );
        let blocks = heads.rows.div_ceil(variant.tile.rows()) * heads.heads;
        let launch = Launch::new(stream, blocks, 32 * variant.tile.warps as u32);
        let launch = launch.with_shared_bytes(variant.shared_bytes());
        // SAFETY: the caller's promise, and the order names only rows that exist.
        unsafe { ATTENTION.get(variant).load(stream)?.attend(launch, job) }
    }
}

pub(super) fn forward(
    cx: &AnyContext,
    task: Task<'_>,
    result: &mut AnyArray<u8>,
    levels: &mut AnyArray<u8>,
) -> Result<()> {
    let job = Job { sums: [task.written(result, [0, 1]); 2], levels: levels.into(), ..task.job() };
    // SAFETY: it has the result and the levels.
    unsafe { task.launch(cx, Pass::Forward, job) }
}

pub(super) fn backward(
    cx: &AnyContext,
    task: Task<'_>,
    saved: &Saved<'_>,
    of_queries: &mut AnyArray<u8>,
    gradient: &mut AnyArray<u8>,
) -> Result<()> {
    let [for_q, for_k, for_v] = [0, 1, 2].map(|part| task.written(gradient, [part, 3]));
    let forward = task.job();
    let for_queries = Job {
        staying: [forward.staying[0], task.heads.like_result(&saved.upstream).into()],
        sums: [for_q; 2],
        result: task.heads.like_result(&saved.result).into(),
        levels: PtrMut::at(saved.levels.device_ptr()),
        of_queries: of_queries.into(),
        ..forward
    };
    let for_keys = Job {
        spans: (&task.runs.queries).into(),
        staying: for_queries.streaming,
        streaming: for_queries.staying,
        sums: [for_k, for_v],
        ..for_queries
    };
    // SAFETY: the levels are only read, and the first pass writes what the second needs of each query.
    unsafe {
        task.launch(cx, Pass::ForQueries, for_queries)?;
        task.launch(cx, Pass::ForKeys, for_keys)
    }
}
