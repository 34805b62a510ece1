//! Rows along a space-filling curve.

mod cpu;
mod cuda;
mod settings;
mod windows;

use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::{AnyContext, Buffer, Context, Error, Result, ScratchBuffer};
use cuscratch_kernel::internal::blank;
use cuscratch_kernel::{device_struct, sort_pairs};
use settings::cube;
pub use settings::{Curve, PlacedCurve};
pub use windows::Windows;

use crate::{AnyArray, AnyGrids, Coord, Grids, IndexBox, coordinates, runner};

/// The levels of a curve whose digits fit one key.
const LEVELS_PER_KEY: u32 = u64::BITS / 3;
/// A runner sorts by so many levels while its voxels are near enough, and else by all.
const USUAL_LEVELS: u32 = 16;
const MOST_ROWS: usize = (1 << 30) - 1;

/// The rows of each member in turn, in the order in which `curve` visits their voxels.
///
/// There must be fewer than 2^30 rows. It takes 36 bytes of scratch for each, and does not wait for the host.
///
/// ```
/// # use cuscratch_alloc::{Context, Stream};
/// # use cuscratch_topology::{self as topology, Curve, IndexBox, Transform};
/// # let cx = Context::new(Stream::host());
/// let cube = topology::from_dense(&cx, &[IndexBox::new([0; 3], [1; 3])], Transform::IDENTITY)?;
/// let order = topology::curve_order(&cx, &cube, Curve::Hilbert)?;
/// assert_eq!(order.to_vec()?, [0, 1, 3, 2, 6, 7, 5, 4]);
/// let turned = topology::curve_order(&cx, &cube, Curve::Morton.with_axes([2, 1, 0]))?;
/// assert_eq!(turned.to_vec()?, [0, 4, 2, 6, 1, 5, 3, 7]);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn curve_order<S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    grids: &Grids,
    curve: impl Into<PlacedCurve>,
) -> Result<Buffer<i64, O>> {
    run(&cx.erase(), grids, curve.into())?.downcast()
}

fn run(cx: &AnyContext, grids: &Grids, curve: PlacedCurve) -> Result<AnyArray<i64>> {
    let order = Sorted::new(cx, grids, curve, Windows::VOXELS)?.order;
    let mut widened = blank(cx.output(), order.len())?;
    match cx.stream().queue() {
        None => cpu::widen(order.host(), widened.host_mut()),
        Some(_) => cuda::widen(cx, &order, &mut widened)?,
    }
    Ok(widened)
}

device_struct! {
    /// How one sort makes a row's key.
    #[derive(Clone, Copy, Pod, Zeroable)]
    struct Keying {
        /// What the curve goes through.
        windows: Windows,
        axes: [u32; 3],
        is_hilbert: u32,
        /// Whether all members share a cube, from the corner. Its depth is 0 if only the device can tell.
        is_shared: u32,
        corner: Coord,
        depth: u32,
        /// The key has the digits of these levels, counted from the finest, and above them perhaps the member.
        first_level: u32,
        levels: u32,
        member_bits: u32,
    }
}

/// Rows along a curve, in scratch.
pub struct Sorted {
    /// Of each row.
    pub voxels: AnyArray<Coord>,
    /// The row at each place. Those of one window keep their order, and a runner's padding stays last.
    pub order: AnyArray<u32>,
}

impl Sorted {
    /// By the places on `curve` of the rows' windows.
    pub fn new(
        cx: &AnyContext,
        grids: &Grids,
        curve: PlacedCurve,
        windows: Windows,
    ) -> Result<Self> {
        let (_fence, rows) = (AnyGrids::fence(grids, "grids", cx.stream())?, grids.rows());
        check_rows(grids)?;
        let whole = Keying::new(grids, curve, windows)?;
        let voxels = coordinates(&cx.with_output_in_scratch(), grids)?;
        let (mut keys, mut order) = (blank(cx.scratch(), rows)?, blank(cx.scratch(), rows)?);
        for keying in whole.sorts() {
            match cx.stream().queue() {
                None => {
                    cpu::key_rows(grids, voxels.host(), keying, keys.host_mut(), order.host_mut())
                }
                Some(_) => cuda::key_rows(cx, grids, &voxels, keying, &mut keys, &mut order)?,
            }
            sort_pairs(cx.scratch(), &mut keys, &mut order, keying.bits())?;
        }
        Ok(Self { voxels, order })
    }
}

/// Fails unless the sort can take them.
pub fn check_rows(grids: &Grids) -> Result<()> {
    if grids.rows() > MOST_ROWS {
        return Err(Error::invalid("grids", "they have 2^30 voxels or more"));
    }
    Ok(())
}

impl Keying {
    /// With all levels in one key.
    fn new(grids: &Grids, curve: PlacedCurve, windows: Windows) -> Result<Self> {
        curve.check()?;
        let allowed = curve.corner.map(|corner| cube(corner, curve.depth.unwrap_or(u32::BITS)));
        if let Some(allowed @ IndexBox { min, max }) = allowed
            && !grids.lies_within(allowed)?
        {
            let end = curve.depth.map_or("on".to_owned(), |_| format!("to {max:?}"));
            let reason = format!(
                "some voxels lie outside its cube, from {min:?} {end}; without a corner and a depth it takes any"
            );
            return Err(Error::invalid("curve", reason));
        }
        let keying = Self {
            windows,
            axes: curve.axes.map(|axis| axis as u32),
            is_hilbert: (curve.curve == Curve::Hilbert).into(),
            is_shared: curve.corner.is_some().into(),
            corner: curve.corner.unwrap_or_default(),
            member_bits: grids.len().next_power_of_two().ilog2(),
            ..Zeroable::zeroed()
        };
        let usual = cube(curve.corner.unwrap_or([-1 << (USUAL_LEVELS - 1); 3]), USUAL_LEVELS);
        let is_usual = runner::is_active(grids.device()) && grids.lies_within(usual)?;
        let (depth, levels) = match curve.depth {
            Some(depth) => (depth, depth),
            None if !grids.is_planned() => (keying.deepest(grids), keying.deepest(grids)),
            None if is_usual => (0, keying.depth_around(usual)),
            None => (0, u32::BITS),
        };
        Ok(Self { depth, levels, ..keying })
    }

    /// The window at which the curve of a member with this box starts.
    fn first_window(&self, bounds: IndexBox) -> [i64; 3] {
        self.windows.of(if self.is_shared == 1 { self.corner } else { bounds.min })
    }

    /// Of the cube around a box that is not empty.
    fn depth_around(&self, bounds: IndexBox) -> u32 {
        let (first, last) = (self.first_window(bounds), self.windows.of(bounds.max));
        (0..3).fold(1, |spans, axis| spans | (last[axis] - first[axis]) as u32).ilog2() + 1
    }

    /// Over all members, whose boxes the host must know.
    fn deepest(&self, grids: &Grids) -> u32 {
        let boxes = grids.layout.members.iter().map(|member| member.census.bounds);
        boxes.filter(|it| !it.is_empty()).map(|it| self.depth_around(it)).fold(1, u32::max)
    }

    fn bits(&self) -> u32 {
        3 * self.levels + self.member_bits
    }

    /// One sort, unless the members are so many or so wide that a key cannot hold a place.
    fn sorts(self) -> Vec<Self> {
        if self.bits() <= u64::BITS {
            return vec![self];
        }
        let low = self.levels.min(LEVELS_PER_KEY);
        vec![
            Self { levels: low, member_bits: 0, ..self },
            Self { first_level: low, levels: self.levels - low, ..self },
        ]
    }

    /// No row's key is greater.
    fn last_key(&self) -> u64 {
        u64::MAX >> (u64::BITS - self.bits())
    }
}
