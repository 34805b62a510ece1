//! What Rust and `mpm.cu` share.

use bytemuck::{Pod, Zeroable};
use cuscratch::kernel::{Program, Ptr, PtrMut, device_struct, kernels};
use cuscratch::topology::{self, GridView};
use cuscratch::vbm::{self, BlockView};

device_struct! {
    #[derive(Clone, Copy, Pod, Zeroable)]
    pub(crate) struct Water {
        pub(crate) particles: u32,
        /// The size of a voxel.
        pub(crate) cell: f32,
        pub(crate) time_step: f32,
        /// The square of the speed of sound.
        pub(crate) stiffness: f32,
        pub(crate) gravity: [f32; 3],
    }

    #[derive(Clone, Copy, Default, Pod, Zeroable)]
    pub(crate) struct Particle {
        pub(crate) velocity: [f32; 3],
        /// The velocity's derivatives.
        pub(crate) slopes: [[f32; 3]; 3],
        /// The share of its volume that it has lost.
        pub(crate) compression: f32,
    }

    #[derive(Clone, Copy, Pod, Zeroable)]
    pub(crate) struct Node {
        /// First its momentum, and then its velocity.
        motion: [f32; 3],
        mass: f32,
    }
}

kernels! {
    pub(crate) struct Kernels {
        fn scatter(grid: GridView, water: Water, positions: Ptr<[f32; 3]>, particles: Ptr<Particle>, nodes: PtrMut<Node>);
        fn accelerate(grid: GridView, blocks: BlockView, water: Water, nodes: PtrMut<Node>, mass: PtrMut<f64>);
        fn gather(grid: GridView, water: Water, nodes: Ptr<Node>, positions: Ptr<[f32; 3]>, particles: Ptr<Particle>, moved: PtrMut<[f32; 3]>, nexts: PtrMut<Particle>);
    }
}

pub(crate) static MPM: Program<Kernels> =
    Program::new("mpm", || topology::source(vbm::source()).code("mpm.cu", include_str!("mpm.cu")));

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_mpm() {
    assert!(!MPM.compile((7, 5)).unwrap().is_empty());
}
