//! The VoxelBlockManager.

mod blocks;
