use cuscratch_alloc::Result;
use cuscratch_alloc::internal::fill;
use cuscratch_topology::AnyGrids;
use rayon::prelude::*;

use crate::Blocks;
use crate::manager::Share;

pub(super) fn write(blocks: &mut Blocks, grids: &AnyGrids) -> Result<()> {
    let Blocks { first_leaf_ids, jump_map, tiling, .. } = blocks;
    // SAFETY: each fill covers exactly its buffer.
    unsafe {
        fill(jump_map.stream(), first_leaf_ids.device_ptr(), 0, 4 * first_leaf_ids.len())?;
        fill(jump_map.stream(), jump_map.device_ptr(), 0, 8 * jump_map.len())?;
    }
    let (width, words) = (1 << tiling.log2_width, tiling.words_per_block());
    for member in 0..grids.len() {
        let (tree, Share { rows, blocks }) = (grids.tree(member), tiling.share(grids, member));
        let jumps =
            jump_map.host_mut()[words * blocks.start..words * blocks.end].par_chunks_mut(words);
        let blocks = first_leaf_ids.host_mut()[blocks].par_iter_mut().zip(jumps);
        blocks.enumerate().for_each(|(block, (first_leaf, jumps))| {
            let first_row = rows.start + block * width;
            let later = tree.leaves.partition_point(|leaf| tree.first_row(leaf) <= first_row);
            *first_leaf = later as u32 - 1;
            let starts = tree.leaves[later..].iter().map(|leaf| tree.first_row(leaf) - first_row);
            for position in
                starts.take_while(|&position| position < width.min(rows.end - first_row))
            {
                jumps[position / 64] |= 1 << (position % 64);
            }
        });
    }
    Ok(())
}
