use cuscratch_alloc::internal::fill;
use cuscratch_alloc::{Result, Stream};
use cuscratch_kernel::{Launch, Program, PtrMut, kernels};

use crate::{Binding, BlockView};

const WARPS_PER_BLOCK: u32 = 4;
const LEAVES_PER_WARP: usize = 64;

kernels! {
    struct Kernels {
        fn build_blocks(view: BlockView, first_leaf_ids: PtrMut<u32>, jump_map: PtrMut<u64>);
    }
}

static BUILD: Program<Kernels> = Program::new("vbm_build", || {
    crate::source()
        .constant("WARPS_PER_BLOCK", WARPS_PER_BLOCK)
        .code("build.cu", include_str!("build.cu"))
});

/// The caller must have the blocks to itself.
pub(super) fn write(stream: &Stream, binding: &Binding<'_>) -> Result<()> {
    let (blocks, kernels) = (binding.blocks, BUILD.load(stream)?);
    let first_leaf_ids = PtrMut::<u32>::at(blocks.first_leaf_ids.device_ptr());
    let jump_map = PtrMut::<u64>::at(blocks.jump_map.device_ptr());

    // The kernel writes each member's blocks, but not those between members. A step on a fixed
    // capacity spares the launches that would clear those.
    let members = binding.grids.len();
    let written = match members {
        _ if binding.grids.is_fixed() => blocks.capacity(),
        1 => blocks.block_count,
        _ => 0,
    };
    let (unwritten, words) = (blocks.capacity() - written, blocks.tiling.words_per_block());
    let warps = if blocks.rows().is_empty() {
        0
    } else {
        binding.grids.capacity().leaves / LEAVES_PER_WARP + members
    };
    // SAFETY: the fills cover the ends of the two arrays. The kernel writes only the blocks in use,
    // which are within the capacity.
    unsafe {
        fill(stream, first_leaf_ids.offset(written).address(), 0, 4 * unwritten)?;
        fill(stream, jump_map.offset(written * words).address(), 0, 8 * unwritten * words)?;
        let launch = Launch::over(stream, 32 * warps, 32 * WARPS_PER_BLOCK);
        kernels.build_blocks(launch, binding.view(), first_leaf_ids, jump_map)
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_build() {
    cuscratch_kernel::internal::assert_compiles(&BUILD);
}
