use std::array;

use cuscratch_alloc::{AnyContext, Result};
use cuscratch_kernel::internal::{Groups, ItemSlot, NO_ROW};
use cuscratch_topology::AnyGrids;
use cuscratch_topology::internal::NO_VOXEL;
use rayon::prelude::*;

use super::{Lattice, Sweep, key_of};

const DROPPED: [i32; 3] = [NO_VOXEL, 0, 0];

impl Sweep<'_> {
    fn value(&self, point: usize, channel: usize) -> f64 {
        self.types[0].read(self.values.host(), point * self.channels + channel)
    }

    /// An f64 has over twice the digits of an f32, so rounding its sum or quotient gives that of two f32.
    fn rounded(&self, number: f64) -> f64 {
        self.types[0].round(number)
    }

    fn member_of(&self, point: usize) -> usize {
        self.offsets.as_slice().partition_point(|&first| first <= point) - 1
    }
}

pub(super) fn locate(sweep: &Sweep<'_>, voxels: &mut [[i32; 3]]) {
    let (Lattice { low, voxel_size, columns, shape, .. }, live) =
        (sweep.lattice, sweep.live.on_host());
    voxels.par_iter_mut().enumerate().for_each(|(point, voxel)| {
        let cells: [f64; 3] = array::from_fn(|axis| {
            let from_low = sweep.rounded(sweep.value(point, columns[axis]) - low[axis]);
            sweep.rounded(from_low / voxel_size[axis])
        });
        let is_kept = point < live
            && cells
                .iter()
                .zip(shape.sides())
                .all(|(cell, side)| (0.0..side as f64).contains(cell))
            && (3..sweep.channels).all(|channel| sweep.value(point, channel).is_finite());
        *voxel = if is_kept { cells.map(|cell| cell as i32) } else { DROPPED };
    });
}

pub(super) fn keep_first_voxels(
    sweep: &Sweep<'_>,
    slots: &mut [ItemSlot],
    cap: usize,
    voxels: &mut [[i32; 3]],
) {
    for (member, points) in sweep.offsets.ranges().enumerate() {
        let mut kept = 0;
        for point in points.clone() {
            let (voxel, key) = (voxels[point], key_of(member, voxels[point]));
            let is_equal = |other| points.contains(&other) && voxels[other] == voxel;
            if voxel == DROPPED || slots[ItemSlot::find(slots, key, is_equal)].owner().is_some() {
                continue;
            }
            if kept < cap {
                ItemSlot::claim(slots, key, point, is_equal);
                kept += 1;
            } else {
                voxels[point] = DROPPED;
            }
        }
    }
}

pub(super) fn average(
    cx: &AnyContext,
    sweep: &Sweep<'_>,
    grids: &AnyGrids,
    voxels: &[[i32; 3]],
    rows: &mut [i64],
    means: &mut [u8],
) -> Result<()> {
    let mut named = cx.scratch().zeros(voxels.len())?;
    rows.par_iter_mut().zip(named.host_mut()).enumerate().for_each(|(point, (row, named))| {
        let find = |voxel| grids.tree(sweep.member_of(point)).find_row(voxel);
        let found = Some(voxels[point]).filter(|&voxel| voxel != DROPPED).and_then(find);
        (*row, *named) = found.map_or((-1, NO_ROW), |found| (found as i64, found as u32));
    });
    let Groups { order, starts } = Groups::new(cx.scratch(), &named, grids.rows() as u32)?;
    let (cap, dtype) = (sweep.voxelizer.max_points.unwrap_or(usize::MAX), sweep.types[1]);
    let of_rows =
        means.par_chunks_mut(sweep.channels * dtype.bytes()).zip(starts.host().par_windows(2));
    of_rows.filter(|(_, ends)| ends[0] < ends[1]).for_each(|(means, ends)| {
        let points = &order.host()[ends[0] as usize..ends[1] as usize];
        let points = &points[..points.len().min(cap)];
        for channel in 0..sweep.channels {
            let add = |sum, &point: &u32| sweep.rounded(sum + sweep.value(point as usize, channel));
            let count = sweep.rounded(points.len() as f64);
            dtype.write(means, channel, sweep.rounded(points.iter().fold(0.0, add) / count));
        }
    });
    Ok(())
}
