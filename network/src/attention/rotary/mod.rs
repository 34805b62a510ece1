//! Rotary positions, from voxel coordinates.

mod cpu;
mod cuda;

use std::f64::consts::TAU;

use cuscratch_alloc::{AnyContext, Buffer, Context, Error, Result, ScratchBuffer};
use cuscratch_kernel::internal::blank;
use cuscratch_topology::{AnyGrids, coordinates};

use super::qkv::{Heads, MOST_WIDTH, Qkv};
use crate::{AnyArray, Float};

/// The most pairs of channels that one axis turns.
const MOST_PAIRS: usize = MOST_WIDTH / 6;

/// Turns each query and key by its voxel, so that their products depend on how far apart two voxels lie. It gives
/// `(rows, 3, heads, width)`, with the values as they were.
///
/// Channels 0 and 1 of a head are a pair, as are 2 and 3, and so on. The first `n = width / 6` pairs turn with x, the next
/// with y, and the next with z. Any others stay. Pair `i` of an axis turns by `coordinate / base^(i / n)` radians. That is
/// TRELLIS.2's rule, where `base` is 10,000.
///
/// It takes 12 bytes of scratch for each row, and does not wait for the host.
///
/// ```
/// # use cuscratch_alloc::{Context, Stream};
/// # use cuscratch_network::{self as network, Qkv};
/// # use cuscratch_topology::{self as topology, Transform};
/// # let cx = Context::new(Stream::host());
/// let grid = topology::from_ijk(&cx, &[[0, 2, 0]], Transform::IDENTITY)?;
/// let head = [1.0f32, 0.0, 1.0, 0.0, 1.0, 0.0];
/// let turned = network::rotary(&cx, &grid, Qkv::apart([&head; 3], 1, 6), 1e4)?.to_vec()?;
/// assert_eq!(turned[..6], [1.0, 0.0, 2f32.cos(), 2f32.sin(), 1.0, 0.0]);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn rotary<T: Float, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    grids: &AnyGrids,
    qkv: Qkv<'_, T>,
    base: f64,
) -> Result<Buffer<T, O>> {
    run(&cx.erase(), grids, &qkv.fence(grids.rows(), cx.stream())?, base, 1.0)?.cast()?.downcast()
}

/// The gradient of [`rotary`], given `upstream`, that of its result. It turns them back.
pub fn rotary_backward<T: Float, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    grids: &AnyGrids,
    upstream: Qkv<'_, T>,
    base: f64,
) -> Result<Buffer<T, O>> {
    run(&cx.erase(), grids, &upstream.fence(grids.rows(), cx.stream())?, base, -1.0)?
        .cast()?
        .downcast()
}

/// Fails unless heads of that width can be turned with that base.
pub fn check_rotary(width: usize, base: f64) -> Result<()> {
    if width < 6 {
        let reason = format!(
            "rotary positions need 6 channels in each, a pair for each axis, and not {width}"
        );
        return Err(Error::invalid("heads", reason));
    }
    if !(1.0..f64::INFINITY).contains(&base) {
        return Err(Error::invalid("base", format!("{base} is less than 1 or not finite")));
    }
    Ok(())
}

fn run(
    cx: &AnyContext,
    grids: &AnyGrids,
    heads: &Heads<'_>,
    base: f64,
    sign: f64,
) -> Result<AnyArray<u8>> {
    check_rotary(heads.width, base)?;
    let pairs = heads.width / 6;
    // In whole turns for each voxel, so that an angle far from the origin loses no digits to its reduction.
    let rates =
        Vec::from_iter((0..pairs).map(|i| sign * base.powf(-(i as f64) / pairs as f64) / TAU));
    let voxels = coordinates(&cx.with_output_in_scratch(), grids)?;
    let mut result = blank(cx.output(), 3 * heads.rows * heads.row_bytes())?;
    match cx.stream().queue() {
        _ if result.is_empty() => {}
        None => cpu::turn(heads, voxels.host(), &rates, result.host_mut()),
        Some(_) => cuda::turn(cx, heads, &voxels, &rates, &mut result)?,
    }
    Ok(result)
}
