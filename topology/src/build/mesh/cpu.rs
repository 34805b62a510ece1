use std::array;
use std::ops::Range;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use cuscratch_alloc::{Allocator, AnyBuffer, AnyContext, Result};
use rayon::iter::walk_tree;
use rayon::prelude::*;

use super::cell::Cell;
use super::triangle::{Triangle, Vector};
use super::{EDGE_TOLERANCE, Surface, Survey};
use crate::engine::cpu::{Stroke, bin};
use crate::engine::{Limit, build_with};
use crate::tree::{LEAF_LOG2, Mask, slot_of};
use crate::{AnyArray, Coord, Grids};
use cuscratch_kernel::DType;

pub(super) fn rasterize(
    cx: &AnyContext,
    surface: &Surface<'_>,
    sidecar: Option<&Allocator<AnyBuffer>>,
) -> Result<(crate::AnyBatch, AnyArray<f32>)> {
    surface.admit(&survey(surface), cx)?;
    let limit = Limit::of_machine(cx);
    let count = |members: Range<usize>| {
        let triangles = prepare(cx, surface, members.clone())?;
        let leaves = || leaves(surface, triangles.host(), members.clone());
        let strokes = leaves().map(|(member, leaf, cell)| {
            let mut mask = Mask::default();
            cell.for_each_in_band(|voxel| {
                let offset = slot_of(voxel, LEAF_LOG2);
                mask.planes[offset / 64] |= 1 << (offset % 64);
            });
            Stroke::of_leaf(member, leaf, mask)
        });
        bin(
            cx,
            || leaves().map(|(member, leaf, _)| [(member, leaf)]),
            strokes,
            members.clone(),
            limit,
        )
    };
    let grids = build_with(cx, count, limit, surface.transforms.clone())?;
    let distances = match sidecar {
        Some(sidecar) => measure(cx, surface, &grids, sidecar)?,
        None => cx.output().zeros(0)?,
    };
    Ok((grids, distances))
}

fn vertex(surface: &Surface<'_>, row: usize) -> Vector {
    let bytes = surface.vertices.host();
    match surface.mesh.dtype {
        DType::F32 => bytemuck::cast_slice::<_, [f32; 3]>(bytes)[row].map(f64::from),
        _ => bytemuck::cast_slice(bytes)[row],
    }
}

/// Each triangle's row, and its corners in voxel coordinates if its indices are good.
fn corners<'a>(
    surface: &'a Surface<'_>,
    members: Range<usize>,
) -> impl IndexedParallelIterator<Item = (usize, Option<[Vector; 3]>)> + 'a {
    let mesh = surface.mesh;
    let offsets = &mesh.triangle_offsets.as_slice()[members.start..=members.end];
    (offsets[0]..offsets[members.len()]).into_par_iter().map(move |row| {
        let member = offsets.partition_point(|&first| first <= row) - 1;
        let vertices = &mesh.vertex_offsets.as_slice()[members.start + member..];
        let transform = &surface.transforms[members.start + member];
        let corner = |index: usize| {
            let point = vertex(surface, vertices[0] + index);
            array::from_fn(|i| (point[i] - transform.origin()[i]) / transform.voxel_size()[i])
        };
        let indices = surface.triangles.host()[row].map(|index| index as usize);
        let good = indices.iter().all(|&index| index < vertices[1] - vertices[0]);
        (row, good.then(|| indices.map(corner)))
    })
}

fn survey(surface: &Surface<'_>) -> Survey {
    let each = corners(surface, 0..surface.transforms.len()).map(|(row, corners)| {
        match corners.map(|corners| Triangle::new(corners, surface.band)) {
            None => Survey { bad_index: !row as u64, ..Survey::default() },
            Some(None) => Survey { out_of_range: !row as u64, ..Survey::default() },
            Some(Some(triangle)) => Survey {
                area: triangle.area(),
                longest_extent: triangle.longest_edge() / 3f64.sqrt(),
                strips: 1,
                ..Survey::default()
            },
        }
    });
    let all = each.reduce(Survey::default, |a, b| Survey {
        area: a.area + b.area,
        longest_extent: a.longest_extent.max(b.longest_extent),
        strips: a.strips + b.strips,
        non_finite_vertex: 0,
        bad_index: a.bad_index.max(b.bad_index),
        out_of_range: a.out_of_range.max(b.out_of_range),
    });
    let vertices = (0..surface.mesh.vertex_offsets.total()).into_par_iter();
    let non_finite =
        vertices.find_first(|&row| !vertex(surface, row).iter().all(|c| c.is_finite()));
    Survey { non_finite_vertex: non_finite.map_or(0, |row| !row as u64), ..all }
}

/// The triangles of `members`, which the survey has found good.
fn prepare(
    cx: &AnyContext,
    surface: &Surface<'_>,
    members: Range<usize>,
) -> Result<AnyArray<Triangle>> {
    let corners = corners(surface, members);
    let mut triangles = cx.scratch().zeros(corners.len())?;
    triangles.host_mut().par_iter_mut().zip(corners).for_each(|(triangle, (_, corners))| {
        *triangle =
            corners.and_then(|corners| Triangle::new(corners, surface.band)).expect("it is good");
    });
    Ok(triangles)
}

/// Each leaf that may touch the band, once, with its member counted from the first of `members`.
fn leaves<'a>(
    surface: &'a Surface<'_>,
    triangles: &'a [Triangle],
    members: Range<usize>,
) -> impl ParallelIterator<Item = (usize, Coord, Cell<'a>)> + 'a {
    let offsets = &surface.mesh.triangle_offsets.as_slice()[members.start..=members.end];
    let wholes = offsets.par_windows(2).enumerate().filter_map(move |(member, rows)| {
        let own = &triangles[rows[0] - offsets[0]..rows[1] - offsets[0]];
        Some((member, Cell::around(own, surface.band + EDGE_TOLERANCE)?))
    });
    wholes.flat_map(|(member, whole)| {
        let cells =
            walk_tree(whole, |cell| if cell.leaf().is_none() { cell.parts() } else { Vec::new() });
        cells.filter_map(move |cell| Some((member, cell.leaf()?, cell)))
    })
}

fn measure(
    cx: &AnyContext,
    surface: &Surface<'_>,
    grids: &Grids,
    sidecar: &Allocator<AnyBuffer>,
) -> Result<AnyArray<f32>> {
    let mut distances = sidecar.zeros::<f32>(grids.voxel_count())?;
    // SAFETY: the two types have one layout, and the borrow is exclusive.
    let shared = unsafe { &*(std::ptr::from_mut(distances.host_mut()) as *const [AtomicU32]) };
    let triangles = prepare(cx, surface, 0..grids.len())?;
    leaves(surface, triangles.host(), 0..grids.len()).for_each(|(member, leaf, cell)| {
        let (tree, size) = (grids.tree(member), surface.transforms[member].voxel_size()[0]);
        let Some(stored) = tree.find_leaf(leaf) else { return };
        let place = |voxel| {
            Some(&shared[tree.first_row(stored) + stored.rank_of(slot_of(voxel, LEAF_LOG2))?])
        };
        cell.measure(place, |place, distance| {
            let distance = distance.max(surface.least_distance.into());
            place.store(((distance * size) as f32).to_bits(), Relaxed)
        });
    });
    Ok(distances)
}
