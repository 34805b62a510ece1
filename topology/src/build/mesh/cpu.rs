use std::array;
use std::ops::Range;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use cuscratch_alloc::{Allocator, AnyBuffer, AnyContext, Result};
use rayon::prelude::*;

use super::triangle::{Triangle, Vector};
use super::{EDGE_TOLERANCE, Surface, Survey};
use crate::engine::cpu::{Stroke, bin};
use crate::engine::{Limit, build_with};
use crate::grid::positions::sealed::Kind;
use crate::tree::{LEAF_LOG2, Mask, slot_of};
use crate::{AnyArray, Coord, Grids, IndexBox};

pub(super) fn rasterize(
    cx: &AnyContext,
    surface: &Surface<'_>,
    sidecar: Option<&Allocator<AnyBuffer>>,
) -> Result<(Grids, AnyArray<f32>)> {
    surface.admit(&survey(surface), cx)?;
    let (limit, band) = (Limit::of_machine(cx), surface.band + EDGE_TOLERANCE);
    let count = |members: Range<usize>| {
        let pairs = || pairs(surface, members.clone());
        let strokes = pairs().flat_map_iter(|(member, triangle, leaf)| {
            let mut mask = Mask::default();
            for (offset, squared) in distances_in(&triangle, leaf) {
                mask.planes[offset / 64] |= u64::from(squared <= band * band) << (offset % 64);
            }
            Stroke::of_leaf(member, leaf, mask)
        });
        bin(cx, || pairs().map(|(member, _, leaf)| (member, leaf)), strokes, members.clone(), limit)
    };
    let grids = build_with(cx, count, limit, surface.transforms.clone())?;
    let distances = match sidecar {
        Some(sidecar) => measure(surface, &grids, sidecar)?,
        None => cx.output().zeros(0)?,
    };
    Ok((grids, distances))
}

fn vertex(surface: &Surface<'_>, row: usize) -> Vector {
    let bytes = surface.mesh.vertices.host();
    match surface.mesh.kind {
        Kind::F32 => bytemuck::cast_slice::<_, [f32; 3]>(bytes)[row].map(f64::from),
        _ => bytemuck::cast_slice(bytes)[row],
    }
}

/// Each triangle's member, counted from the first of `members`, its row, and its corners in voxel
/// coordinates if its indices are good.
fn corners<'a>(
    surface: &'a Surface<'_>,
    members: Range<usize>,
) -> impl ParallelIterator<Item = (usize, usize, Option<[Vector; 3]>)> + 'a {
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
        let indices = mesh.triangles.host()[row].map(|index| index as usize);
        let good = indices.iter().all(|&index| index < vertices[1] - vertices[0]);
        (member, row, good.then(|| indices.map(corner)))
    })
}

fn survey(surface: &Surface<'_>) -> Survey {
    let each = corners(surface, 0..surface.transforms.len()).map(|(_, row, corners)| match corners
        .map(|corners| Triangle::new(corners, surface.band))
    {
        None => Survey { bad_index: !row as u64, ..Survey::default() },
        Some(None) => Survey { out_of_range: !row as u64, ..Survey::default() },
        Some(Some(triangle)) => Survey {
            area: triangle.area(),
            longest_extent: triangle.longest_edge() / 3f64.sqrt(),
            strips: triangle.strips().count() as u64,
            ..Survey::default()
        },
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

/// Each triangle, with its member, once for every leaf near it.
fn pairs<'a>(
    surface: &'a Surface<'_>,
    members: Range<usize>,
) -> impl ParallelIterator<Item = (usize, Triangle, Coord)> + 'a {
    let triangles = corners(surface, members)
        .filter_map(|(member, _, corners)| Some((member, Triangle::new(corners?, surface.band)?)));
    triangles.flat_map(|(member, triangle)| {
        let strips = triangle.strips();
        let leaves = (*strips.start()..*strips.end() + 1).into_par_iter().with_min_len(8);
        leaves.flat_map_iter(move |strip| {
            triangle.leaves_of(strip).map(move |leaf| (member, triangle, leaf))
        })
    })
}

/// The offset and squared distance of each voxel of `leaf` that may be in the band.
fn distances_in(triangle: &Triangle, leaf: Coord) -> impl Iterator<Item = (usize, f64)> {
    let voxels = IndexBox::cell(leaf, LEAF_LOG2).intersection(triangle.voxels).iter();
    voxels.map(|voxel| (slot_of(voxel, LEAF_LOG2), triangle.squared_distance(voxel.map(f64::from))))
}

fn measure(
    surface: &Surface<'_>,
    grids: &Grids,
    sidecar: &Allocator<AnyBuffer>,
) -> Result<AnyArray<f32>> {
    let mut distances = sidecar.zeros::<f32>(grids.voxel_count())?;
    distances.host_mut().fill(f32::INFINITY);
    // SAFETY: the two types have one layout, and the borrow is exclusive.
    let shared = unsafe { &*(std::ptr::from_mut(distances.host_mut()) as *const [AtomicU32]) };
    pairs(surface, 0..grids.len()).for_each(|(member, triangle, leaf)| {
        let (tree, size) = (grids.tree(member), surface.transforms[member].voxel_size()[0]);
        let Some(stored) = tree.find_leaf(leaf) else { return };
        for (offset, squared) in distances_in(&triangle, leaf) {
            let Some(rank) = stored.rank_of(offset) else { continue };
            // Floats that are not negative sort as their bits do.
            let (nearest, bits) = (
                &shared[tree.first_row(stored) + rank],
                ((squared.sqrt() * size) as f32).to_bits(),
            );
            if bits < nearest.load(Relaxed) {
                nearest.fetch_min(bits, Relaxed);
            }
        }
    });
    Ok(distances)
}
