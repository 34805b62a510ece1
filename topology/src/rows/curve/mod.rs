//! Rows along a space-filling curve.

mod cpu;
mod cuda;

use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::{AnyContext, Buffer, Context, Error, Result, ScratchBuffer};
use cuscratch_kernel::device_struct;
use cuscratch_kernel::internal::blank;
use cuscratch_kernel::sort_pairs;

use crate::{AnyArray, Grids, IndexBox, coordinates};

/// The levels of a curve whose digits fit one key.
const LEVELS_PER_KEY: u32 = u64::BITS / 3;
const MOST_ROWS: usize = (1 << 30) - 1;

/// A curve that visits each cube of a power of two before it leaves it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Curve {
    /// By the interleaved bits of x, y and z, with those of x the most significant.
    Morton,
    /// By Hilbert's curve, as Skilling numbers it (2004). Each step is to a voxel that shares a face.
    Hilbert,
}

/// The rows of each member in turn, in the order in which `curve` visits their voxels.
///
/// A member's curve fills the smallest cube of a power of two that starts at the lowest corner of
/// its box. There must be fewer than 2^30 rows. It takes 36 bytes of scratch for each, and does not
/// wait for the host.
///
/// ```
/// # use cuscratch_alloc::{Context, Stream};
/// # use cuscratch_topology::{self as topology, Curve, IndexBox, Transform};
/// # let cx = Context::new(Stream::host());
/// let cube = topology::from_dense(&cx, &[IndexBox::new([0; 3], [1; 3])], Transform::IDENTITY)?;
/// let order = topology::curve_order(&cx, &cube, Curve::Hilbert)?;
/// assert_eq!(order.to_vec()?, [0, 1, 3, 2, 6, 7, 5, 4]);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn curve_order<S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    grids: &Grids,
    curve: Curve,
) -> Result<Buffer<i64, O>> {
    run(&cx.erase(), grids, curve)?.downcast()
}

device_struct! {
    /// The part of a row's place that one sort orders by: the digits of some levels, counted from the
    /// finest, and above them perhaps its member.
    #[derive(Clone, Copy, Pod, Zeroable)]
    struct Digits {
        first_level: u32,
        levels: u32,
        member_bits: u32,
        is_hilbert: u32,
    }
}

/// Of the cube around a box that is not empty.
fn levels_of(bounds: IndexBox) -> u32 {
    bounds.extent().into_iter().fold(1, u64::max).next_power_of_two().ilog2()
}

/// One sort, unless the members are so many or so wide that a key cannot hold a place.
fn sorts(grids: &Grids, curve: Curve) -> Vec<Digits> {
    let levels =
        grids.members().filter_map(|member| member.bounds).map(levels_of).fold(1, u32::max);
    let member_bits = grids.len().next_power_of_two().ilog2();
    let all = Digits {
        first_level: 0,
        levels,
        member_bits,
        is_hilbert: (curve == Curve::Hilbert).into(),
    };
    if 3 * levels + member_bits <= u64::BITS {
        return vec![all];
    }
    let low = levels.min(LEVELS_PER_KEY);
    vec![
        Digits { levels: low, member_bits: 0, ..all },
        Digits { first_level: low, levels: levels - low, ..all },
    ]
}

fn run(cx: &AnyContext, grids: &Grids, curve: Curve) -> Result<AnyArray<i64>> {
    let (_fence, rows) = (grids.fence("grids", cx.stream())?, grids.voxel_count());
    if rows > MOST_ROWS {
        return Err(Error::invalid("grids", "they have 2^30 voxels or more"));
    }
    let is_on_gpu = cx.stream().queue().is_some();
    let voxels = coordinates(&cx.with_output_in_scratch(), grids)?;
    let (mut keys, mut order) = (blank(cx.scratch(), rows)?, blank(cx.scratch(), rows)?);
    for digits in sorts(grids, curve) {
        match is_on_gpu {
            false => cpu::key_rows(grids, voxels.host(), digits, keys.host_mut(), order.host_mut()),
            true => cuda::key_rows(cx, grids, &voxels, digits, &mut keys, &mut order)?,
        }
        sort_pairs(cx.scratch(), &mut keys, &mut order, 3 * digits.levels + digits.member_bits)?;
    }
    let mut widened = blank(cx.output(), rows)?;
    match is_on_gpu {
        false => cpu::widen(order.host(), widened.host_mut()),
        true => cuda::widen(cx, &order, &mut widened)?,
    }
    Ok(widened)
}
