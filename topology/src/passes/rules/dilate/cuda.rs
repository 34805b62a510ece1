use cuscratch_kernel::internal::Variants;

use crate::Neighbors;
use crate::engine::cuda::{Kernels, source};

pub(super) static DILATE: Variants<Neighbors, Kernels> = Variants::new("dilate", |neighbors| {
    source("dilate.cu", include_str!("dilate.cu")).constant("STEPS", neighbors.steps())
});

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_dilate() {
    DILATE.assert_compile([Neighbors::Face, Neighbors::Edge, Neighbors::Vertex]);
}
