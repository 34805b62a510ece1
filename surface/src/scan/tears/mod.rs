//! Closing the tears of a closed object.
//!
//! Its band has separate *borders*, outside and inside. Where a part is too thin for the points to tell its sides apart, it shows as one
//! sheet, whose rear brings the wrong sign to a border. There the surface leaves the band. Such a border gives its prevailing sign to all its
//! voxels, and on inward to near the points, so the sheet gets a rear side. At an open scan's edge the two borders are one, which is left as it is.

mod cpu;
pub(super) mod cuda;

use std::collections::HashMap;

use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::{AnyContext, Features, Result};
use cuscratch_kernel::device_struct;
use cuscratch_topology::{self as topology, Grids, Neighbors};

use crate::band::Bare;
use crate::field::Field;
use crate::{AnyArray, blank};

/// A border's voxels that have the rarer sign are its *rear*. So few belong to a pinhole in the band, or to a scrap.
const PINHOLE: u32 = 48;
/// A thin part's rear has at most so many voxels for each at the tear: if it is rough, and if it is smooth, as a knife's edge is. A floor, or what lies behind a hole, has more.
const WIDEST_REAR: [u32; 2] = [20, 6];
/// A border is *sealed* if it has so many times the voxels of its rear.
const SEALED: u32 = 16;
/// One that is not needs sealed ones on the object's other side, with a voxel for so many of its rear's.
const REAR_PER_SEALED: u32 = 4;
/// Or it needs so many voxels by smooth points, and so many times the share of them that its rear has.
const FEW_SHEETS: f64 = 50.0;
const HIDDEN: f64 = 10.0;
/// A rear is rough if under this share of its voxels are by smooth points.
const SHEET: f64 = 0.6;
/// That tells nothing in a noisy scan, where the rest of the border has under this share.
const CLEAN: f64 = 0.2;
/// A voxel's traits: its nearest point is on a smooth surface, or is further than [`HELD`] spacings.
pub(super) const BY_SHEET: u8 = 1;
pub(super) const LOOSE: u8 = 2;
pub(super) const HELD: f32 = 0.75;
/// A new sign goes through loose voxels for so many steps.
const STEPS: u8 = 6;
/// A voxel's mark is this, or 1 elsewhere on a border, or 0. One whose sign is changed gets [`CHANGED`], plus its steps from the border.
const AT_TEAR: u8 = 2;
const CHANGED: u8 = 3;

device_struct! {
    #[derive(Clone, Copy, Pod, Zeroable)]
    struct Border {
        /// Its voxels outside, and inside.
        sides: [u32; 2],
        by_sheets: [u32; 2],
        at_tears: u32,
        /// The connected piece of the band that it bounds.
        piece: u32,
    }
}

/// The voxels of all borders.
struct Voxels {
    rows: AnyArray<i64>,
    borders: AnyArray<i64>,
    /// These three are by row of the band.
    traits: AnyArray<u8>,
    marks: AnyArray<u8>,
    pieces: AnyArray<i64>,
}

/// The traits are those of cells that include the band.
pub(super) fn close(
    cx: &AnyContext,
    Bare { grids, distances }: &mut Bare,
    (cells, traits): (&Grids, &AnyArray<u8>),
) -> Result<()> {
    let (is_on_gpu, mut marks) =
        (cx.stream().queue().is_some(), blank(cx.scratch(), grids.rows())?);
    let field = Field::new("distances", grids, distances.view(), cx.stream())?;
    let is_torn = if is_on_gpu {
        cuda::mark(cx, &field, &mut marks)?
    } else {
        cpu::mark(&field, marks.host_mut())
    };
    drop(field);
    if !is_torn {
        return Ok(());
    }
    let marked = topology::prune(cx, grids, &marks)?;
    let found = topology::components(cx, &marked, Neighbors::Face)?;
    let mut voxels = Voxels {
        traits: topology::inject(cx, cells, grids, Features::new(traits, 1), 0)?,
        rows: topology::row_map(cx, &marked, grids)?,
        borders: found.labels,
        marks,
        pieces: topology::components(cx, grids, Neighbors::Face)?.labels,
    };
    let mut borders = cx.scratch().zeros(found.offsets.total())?;
    if is_on_gpu {
        cuda::count(cx, &mut voxels, distances, &mut borders)?;
    } else {
        cpu::count(&voxels, distances.host(), borders.host_mut());
    }
    let signs = prevailing_signs(&borders.to_vec()?);
    if signs.iter().all(|&sign| sign == 0.0) {
        return Ok(());
    }
    if is_on_gpu {
        return cuda::settle(cx, grids, &mut voxels, &cx.scratch().upload(&signs)?, distances);
    }
    cpu::settle(cx, grids, &mut voxels, &signs, distances.host_mut())
}

/// For each border 1, -1, or 0 if it is left as it is.
fn prevailing_signs(borders: &[Border]) -> Vec<f32> {
    let split = |&Border { sides: [outside, inside], .. }: &Border| {
        (inside > outside, inside.max(outside), inside.min(outside))
    };
    let mut sealed = HashMap::<_, u32>::new();
    for border in borders {
        let (is_inside, most, rear) = split(border);
        *sealed.entry((border.piece, is_inside)).or_default() +=
            if rear <= most / SEALED { most } else { 0 };
    }
    let sign_of = |border: &Border| {
        let (is_inside, most, rear) = split(border);
        let beyond = sealed.get(&(border.piece, !is_inside)).copied().unwrap_or(0);
        let [most_by_sheets, rear_by_sheets] =
            [is_inside, !is_inside].map(|side| f64::from(border.by_sheets[usize::from(side)]));
        let is_clean = most_by_sheets > CLEAN * f64::from(most);
        // An open scan shows the rear of its smooth points too.
        let expected = most_by_sheets * f64::from(rear) / f64::from(most);
        let hides_rears =
            most_by_sheets >= FEW_SHEETS && expected > HIDDEN * (rear_by_sheets + 1.0);
        let is_sealed = rear <= most / SEALED;
        let is_closed = is_sealed || hides_rears || (is_clean && rear / REAR_PER_SEALED <= beyond);
        let is_thin = match rear_by_sheets < SHEET * f64::from(rear) {
            true => rear / WIDEST_REAR[0] <= border.at_tears,
            false => is_sealed && rear / WIDEST_REAR[1] <= border.at_tears,
        };
        match rear > 0 && (rear < PINHOLE || (is_closed && is_thin)) {
            true if is_inside => -1.0,
            true => 1.0,
            false => 0.0,
        }
    };
    borders.iter().map(sign_of).collect()
}
