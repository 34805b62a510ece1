//! Normals of a cloud: fit a plane to each point's neighbours, and choose its side.

mod cpu;
mod cuda;
mod forest;
mod look;
mod pyramid;
mod review;
mod scanner;
mod sides;
mod sky;
mod spots;

use cuscratch_alloc::{AnyContext, Buffer, Context, DeviceBuffer, Error, Result, ScratchBuffer};
use cuscratch_kernel::internal::{Alarm, on_host};
use derive_setters::Setters;

use crate::copies::Copies;
use crate::members::Cloud;
use crate::real::Coordinate;
use crate::tree::Tree;
use crate::{AnyArray, Bvh, blank};

/// The most that a thread keeps in its registers.
const MOST_NEIGHBORS: usize = 64;
/// Of Jacobi's rotations, each over all three pairs of axes. Four leave nothing that an f32 can tell.
const SWEEPS: u32 = 4;
/// A place in the graph with no neighbour.
const NO_EDGE: u32 = u32::MAX;

/// Which way normals point.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Facing {
    /// Out of solids. Neighbours agree, along a minimum spanning forest of the k-NN graph, and the cloud gives the side:
    ///
    /// - A depth frame or a sweep faces its scanner, whose place shows in how the spacing grows.
    /// - A closed surface faces outward, also where it touches another. One within another, whose openings are at most 2.5% of its area, faces into its cavity.
    /// - A floor or mostly level terrain faces along +z (+y in 2-D).
    /// - Any other open surface faces as what it joins does, or else away from its centre.
    #[default]
    Outward,
    /// Toward the place from which the points were scanned. In 2-D its z is not read.
    Toward([f64; 3]),
    /// Either way: the largest component is positive.
    Either,
}

/// Settings of [`normals`].
#[derive(Clone, Copy, Debug, Setters)]
#[setters(prefix = "with_")]
#[non_exhaustive]
pub struct NormalOptions {
    /// The nearest points that a normal is fitted to, its own included: from 3 to 64. The default is 20. A member that has
    /// fewer gives all that it has.
    pub k: usize,
    /// The default is [`Facing::Outward`].
    pub facing: Facing,
}

impl Default for NormalOptions {
    fn default() -> Self {
        Self { k: 20, facing: Facing::default() }
    }
}

/// The result of [`normals`], with a row for each point.
#[derive(Debug)]
#[non_exhaustive]
pub struct Normals<const D: usize, O: ScratchBuffer = DeviceBuffer> {
    /// Unit vectors.
    pub normals: Buffer<[f32; D], O>,
    /// The share of the neighbours' variance that lies along the normal: 0 on a plane, and at most `1 / D`.
    pub variation: Buffer<f32, O>,
}

/// For each point of `tree`, the direction in which its nearest points vary least.
///
/// Points that coincide exactly count once, and get the same normal. Where it is not one direction, as along a line, it is any of them. It
/// takes 70 bytes of scratch for each point (105 in f64), and [`Facing::Outward`] up to 160 more, and 8 for each neighbour. Neighbours whose squared distances
/// overflow or vanish in the points' type are an error, which costs a wait for the host unless value checks are off.
///
/// ```
/// # use cuscratch_alloc::{Context, Stream};
/// # use cuscratch_bvh::{self as bvh, Facing, NormalOptions};
/// # let cx = Context::new(Stream::host());
/// let floor = bvh::build(&cx, &[[0.0f32, 0.0, 1.0], [1.0, 0.0, 1.0], [0.0, 1.0, 1.0]])?;
/// let from_below = NormalOptions::default().with_facing(Facing::Toward([0.0; 3]));
/// assert_eq!(bvh::normals(&cx, &floor, from_below)?.normals.to_vec()?, [[0.0, 0.0, -1.0]; 3]);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn normals<const D: usize, T: Coordinate, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    tree: &Bvh<D, impl ScratchBuffer, T>,
    options: NormalOptions,
) -> Result<Normals<D, O>> {
    let Fitted { normals, variation, .. } = run(&cx.erase(), &tree.tree, options)?;
    Ok(Normals { normals: normals.cast()?.downcast()?, variation: variation.downcast()? })
}

/// A checked call.
#[derive(Clone, Copy)]
struct Task<'a, T: Coordinate> {
    tree: &'a Tree<T>,
    points: &'a Cloud<'a, T>,
    options: NormalOptions,
}

struct Fitted {
    normals: AnyArray<f32>,
    /// A NaN marks a point whose neighbours the search could not rank.
    variation: AnyArray<f32>,
    /// In scratch, or empty: `k` rows or [`NO_EDGE`] for each point, in an order of the back end's own.
    neighbors: AnyArray<u32>,
}

fn run<T: Coordinate>(cx: &AnyContext, tree: &Tree<T>, options: NormalOptions) -> Result<Fitted> {
    if !(3..=MOST_NEIGHBORS).contains(&options.k) {
        return Err(Error::invalid(
            "k",
            format!("{} is not from 3 to {MOST_NEIGHBORS}", options.k),
        ));
    }
    if matches!(options.facing, Facing::Toward(place) if !place.iter().all(|c| c.is_finite())) {
        return Err(Error::invalid("facing", "its viewpoint is not finite"));
    }
    tree.refuse_period()?;
    let points = &tree.points(cx.stream())?;
    let mut tree = tree.copy(cx.scratch())?;
    let copies = Copies::hide(cx, &mut tree)?;
    let task = Task { tree: &tree, points, options };
    let (len, is_outward) = (task.points.len(), options.facing == Facing::Outward);
    let mut alarm = Alarm::new(cx)?;
    let mut fitted = Fitted {
        normals: blank(cx.output(), len * tree.dimensions)?,
        variation: blank(cx.output(), len)?,
        neighbors: blank(cx.scratch(), if is_outward { len * options.k } else { 0 })?,
    };
    match cx.stream().queue() {
        _ if len == 0 => {}
        None => cpu::fit_and_orient(cx, task, &mut fitted)?,
        Some(_) => cuda::fit_and_orient(cx, task, &mut fitted, &mut alarm)?,
    }
    copies.fill::<T>(cx, &mut fitted.normals, tree.dimensions)?;
    copies.fill::<T>(cx, &mut fitted.variation, 1)?;
    let find_unranked = || {
        on_host(fitted.variation.view())?.iter().position(|share| share.is_nan()).map_or(Ok(()), |row| {
            let reason = format!("the squared distances around row {row} overflow or vanish; scale the points, or leave it out");
            Err(Error::invalid("points", reason))
        })
    };
    alarm.wait(find_unranked).map(|()| fitted)
}
