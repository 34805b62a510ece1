use cuscratch_alloc::internal::fill;
use cuscratch_alloc::{Result, Stream};
use cuscratch_kernel::{Launch, Program, PtrMut, kernels};

use crate::{Binding, BlockView};

const THREADS: u32 = 128;

kernels! {
    struct Kernels {
        fn build_blocks(view: BlockView, block_count: u64, first_leaf_ids: PtrMut<u32>, jump_map: PtrMut<u64>);
    }
}

static BUILD: Program<Kernels> = Program::new("vbm_build", || {
    crate::source().constant("THREADS", THREADS).code("build.cu", include_str!("build.cu"))
});

/// The caller must have the blocks to itself.
pub(super) fn write(stream: &Stream, binding: &Binding<'_>, leaf_hint: usize) -> Result<()> {
    let (blocks, kernels) = (binding.blocks, BUILD.load(stream)?);
    let first_leaf_ids = PtrMut::<u32>::at(blocks.first_leaf_ids.device_ptr());
    let jump_map = PtrMut::<u64>::at(blocks.jump_map.device_ptr());

    // The kernel writes the whole jump map of the blocks in use, but no leaf for those between members.
    let has_rows = !blocks.rows().is_empty();
    let written_blocks = if has_rows { blocks.block_count } else { 0 };
    let written_words = written_blocks * blocks.tiling.words_per_block();
    let written_ids = if binding.grids.len() == 1 { written_blocks } else { 0 };
    // SAFETY: the fills cover the ends of the two arrays. The kernel writes only the blocks in use,
    // which are within the capacity.
    unsafe {
        fill(
            stream,
            first_leaf_ids.offset(written_ids).address(),
            0,
            4 * (blocks.capacity() - written_ids),
        )?;
        fill(
            stream,
            jump_map.offset(written_words).address(),
            0,
            8 * (blocks.jump_map.len() - written_words),
        )?;
        let launch =
            Launch::over(stream, if has_rows { leaf_hint.div_ceil(2).max(1) } else { 0 }, THREADS);
        kernels.build_blocks(
            launch,
            binding.view(),
            written_blocks as u64,
            first_leaf_ids,
            jump_map,
        )
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_build() {
    cuscratch_kernel::internal::assert_compiles(&BUILD);
}
