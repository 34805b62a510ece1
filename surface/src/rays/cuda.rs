use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::{AnyContext, Result};
use cuscratch_kernel::internal::Alarm;
use cuscratch_kernel::{Launch, Program, Ptr, PtrMut, device_struct, kernels};
use cuscratch_topology::internal::tree::Mask;

use super::HALVINGS;
use super::given::{self, DeviceRays, Rays};
use crate::field::{DeviceField, Field};
use crate::{AnyArray, blank};

const THREADS: u32 = 64;
/// A ray that is put off is finished in so many pieces, by up to a warp.
const PIECES: u32 = 32;
const FINISHING_BLOCKS_PER_MULTIPROCESSOR: usize = 32;

device_struct! {
    /// [`Rays`], and their results.
    #[derive(Clone, Copy, Pod, Zeroable)]
    struct Casting {
        given: DeviceRays,
        t: PtrMut<f32>,
        normals: PtrMut<[f32; 3]>,
    }

    /// A field, and where it may be zero.
    #[derive(Clone, Copy, Pod, Zeroable)]
    struct Marked {
        field: DeviceField,
        crossed: Ptr<Crossed>,
        blocks: Ptr<Blocks>,
    }

    /// Of a leaf's voxels that are active and finite, against zero.
    #[derive(Clone, Copy, Pod, Zeroable)]
    struct Signs {
        not_below: Mask,
        not_above: Mask,
    }

    /// Of a leaf.
    #[derive(Clone, Copy, Pod, Zeroable)]
    struct Crossed {
        /// For each brick, its cells that are whole and whose corners are not all on one side of zero.
        bricks: [u64; 8],
        /// The member's leaves that hold their corners, by `4 x + 2 y + z`.
        leaves: [u32; 8],
    }

    /// Of a lower node.
    #[derive(Clone, Copy, Pod, Zeroable)]
    struct Blocks {
        /// For each block, its leaves that have a crossed cell.
        leaves: [u64; 64],
    }
}

kernels! {
    struct Kernels {
        fn mask_signs(field: DeviceField, signs: PtrMut<Signs>);
        fn mark_cells(field: DeviceField, signs: Ptr<Signs>, crossed: PtrMut<Crossed>, blocks: PtrMut<Blocks>);
        fn start_rays(marked: Marked, rays: Casting, put_off: PtrMut<u32>, put_off_len: PtrMut<u32>, alarm: PtrMut<u32>);
        fn finish_rays(marked: Marked, rays: Casting, put_off: Ptr<u32>, put_off_len: Ptr<u32>);
    }
}

static RAYS: Program<Kernels> = Program::new("band_rays", || {
    given::source()
        .in_parts()
        .constant("THREADS", THREADS)
        .constant("PIECES", PIECES)
        .constant("HALVINGS", HALVINGS)
        .code("crossed.cu", include_str!("crossed.cu"))
        .code("cell.cuh", include_str!("cell.cuh"))
        .code("tracer.cuh", include_str!("tracer.cuh"))
        .code("rays.cu", include_str!("rays.cu"))
});

fn mark(cx: &AnyContext, field: &Field<'_>) -> Result<(AnyArray<Crossed>, AnyArray<Blocks>)> {
    let (kernels, leaves) = (RAYS.load(cx.stream())?, field.grids.leaf_count());
    let (mut crossed, mut blocks) =
        (blank(cx.scratch(), leaves)?, cx.scratch().zeros(field.grids.capacity().lower_nodes)?);
    let mut signs = blank(cx.scratch(), leaves)?;
    let by_leaf = |threads: usize| Launch::over(cx.stream(), threads * leaves, 128);
    // SAFETY: the field is fenced, each node has its places, and the blocks start as zeros.
    unsafe {
        kernels.mask_signs(by_leaf(32), field.on_device(), (&mut signs).into())?;
        kernels.mark_cells(
            by_leaf(8),
            field.on_device(),
            (&signs).into(),
            (&mut crossed).into(),
            (&mut blocks).into(),
        )?;
    }
    Ok((crossed, blocks))
}

pub(super) fn cast(
    cx: &AnyContext,
    field: &Field<'_>,
    rays: &Rays<'_>,
    t: &mut AnyArray<f32>,
    normals: &mut AnyArray<[f32; 3]>,
    alarm: &mut Alarm<'_>,
) -> Result<()> {
    let (given, _tables) = rays.on_gpu(cx, field.grids)?;
    let (kernels, len) = (RAYS.load(cx.stream())?, t.len());
    let rays = Casting { given, t: t.into(), normals: normals.into() };
    let (crossed, blocks) = mark(cx, field)?;
    let marked =
        Marked { field: field.on_device(), crossed: (&crossed).into(), blocks: (&blocks).into() };
    let (mut put_off, mut put_off_len) = (blank(cx.scratch(), len)?, cx.scratch().zeros(1)?);
    let by_ray = Launch::over(cx.stream(), len, THREADS);
    let by_piece = Launch::over(cx.stream(), PIECES as usize * len, THREADS)
        .at_most_per_multiprocessor(FINISHING_BLOCKS_PER_MULTIPROCESSOR);
    // SAFETY: all is fenced, each member has a grid, each ray has a row of the results, and a ray is put off at most once.
    unsafe {
        kernels.start_rays(
            by_ray,
            marked,
            rays,
            (&mut put_off).into(),
            (&mut put_off_len).into(),
            alarm.flag(),
        )?;
        kernels.finish_rays(by_piece, marked, rays, (&put_off).into(), (&put_off_len).into())
    }
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_band_rays() {
    cuscratch_kernel::internal::assert_compiles(&RAYS);
}
