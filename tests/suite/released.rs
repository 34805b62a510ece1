//! The facade's released paths. They are re-exports, which `scripts/check-api` does not follow.

#![expect(unused_imports, reason = "that they resolve is the check")]

use cuscratch::prelude::{
    Buffer, Context, Device, DeviceBuffer, Features, GridBatch, Grids, IndexBox, Mesh, MeshOptions,
    Neighbors, Offsets, Pass, ScratchBuffer, Stream, Transform, UnifiedBuffer, bvh, topology, vbm,
};
#[cfg(feature = "torch")]
use cuscratch::prelude::{Grid, Ops, TorchBuffer};
#[cfg(feature = "torch")]
use cuscratch::torch::tch;
use cuscratch::{Error, bvh as _, cudarc::nvrtc, kernel, testing, topology as _, vbm as _};
