//! From a map's table to grids with rows: take whole leaves, keep their seen voxels, and gather the values.

mod cpu;
mod cuda;

use cuscratch_alloc::{AnyBuffer, AnyContext, Error, Offsets, Result};
use cuscratch_topology::{self as topology, GridBatch};

use super::store::{leaf_of, member_of};
use super::{Fused, State};
use crate::{Coord, blank};

pub(super) fn since(cx: &AnyContext, map: &State, version: u64) -> Result<Fused<AnyBuffer>> {
    if version > map.version {
        return Err(Error::invalid(
            "version",
            format!("{version} is later than the map's, which is {}", map.version),
        ));
    }
    let _fence = map.store.fence(cx.stream())?;
    let (scratch, is_host) = (&cx.with_output_in_scratch(), cx.stream().queue().is_none());
    let homes = Vec::from_iter(map.homes.iter().map(|home| home.unwrap_or_default()));

    let keys = if is_host {
        cpu::changed_keys(&map.store, version)
    } else {
        cuda::changed_keys(cx, &map.store, version)?
    };
    let rim = i32::from(version > 0);
    let leaves =
        topology::box_dilate(scratch, &first_voxels(scratch, map, &homes, keys)?, -rim, 7 + rim)?;
    let mut masks = blank(cx.scratch(), leaves.leaf_count())?;
    match is_host {
        true => cpu::find_seen(&map.store, &homes, &leaves, masks.host_mut()),
        false => cuda::find_seen(cx, &map.store, &homes, &leaves, &mut masks)?,
    }
    let grids = topology::prune_leaves(cx, &leaves, &masks)?;
    let rows_of = |width: usize| blank(cx.output(), grids.voxel_count() * width);
    let mut fused = Fused {
        distances: rows_of(1)?,
        weights: rows_of(1)?,
        features: rows_of(map.options.channels)?,
        grids,
    };
    match is_host {
        true => cpu::gather(&map.store, &homes, &mut fused),
        false => cuda::gather(cx, &map.store, &homes, &mut fused)?,
    }
    Ok(fused)
}

/// The lowest voxel of each of these leaves.
fn first_voxels(
    cx: &AnyContext,
    map: &State,
    homes: &[Coord],
    mut keys: Vec<u64>,
) -> Result<GridBatch<AnyBuffer>> {
    keys.sort_unstable();
    let members = Offsets::new(
        (0..=homes.len()).map(|member| keys.partition_point(|&key| member_of(key) < member)),
    )?;
    let first_of =
        |&key: &u64| [0, 1, 2].map(|axis| 8 * (homes[member_of(key)][axis] + leaf_of(key)[axis]));
    let voxels = cx.upload(&Vec::from_iter(keys.iter().map(first_of)))?;
    topology::from_ijk(cx, (&voxels, &members), &map.transforms)
}
