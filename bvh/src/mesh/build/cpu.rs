use std::array;

use bytemuck::Zeroable;
use cuscratch_kernel::internal::Parts;
use glam::Vec3;
use rayon::prelude::*;

use super::Faces;
use super::fit::Fit;
use crate::members::{Cloud, member_holding};
use crate::mesh::tree::{Bounds, Disc, Facet, LEAF_FACES, MeshTree, Moments, REACH};
use crate::tree::{LEAF, Tree, first_slot, places_of};

/// Below this many leaves, a subtree is not worth another task.
const LEAVES_PER_TASK: usize = 1024;

pub(super) fn take_vertices(tree: &mut MeshTree, vertices: &Cloud<'_>) {
    tree.vertices.host_mut().par_iter_mut().enumerate().for_each(|(row, vertex)| {
        *vertex = Some(vertices.point(row))
            .filter(|at| at.iter().all(|c| c.abs() <= REACH))
            .unwrap_or_default();
    });
}

pub(super) fn take_faces(tree: &mut MeshTree, faces: &Faces<'_>, centres: &mut [[f32; 3]]) {
    let (width, indices, vertices) = (tree.dimensions, faces.indices.host(), tree.vertices.host());
    let at = |rows: [u32; 3]| rows.map(|row| Vec3::from(vertices[row as usize]));
    tree.corners.host_mut().par_iter_mut().zip(centres).enumerate().for_each(
        |(row, (corners, centre))| {
            let ends = &tree.vertex_offsets.as_slice()[member_holding(faces.offsets, row)..];
            let index = |i: usize| indices[width * row + i.min(width - 1)] as usize;
            *corners = array::from_fn(|i| (ends[0] + index(i)).min(ends[1] - 1) as u32);
            let [a, b, c] = at(*corners);
            *centre = ((a.min(b).min(c) + a.max(b).max(c)) / 2.0).into();
        },
    );
}

pub(super) fn take_shape(tree: &mut MeshTree, shape: &Tree) {
    tree.facets
        .host_mut()
        .iter_mut()
        .zip(shape.packed.host())
        .for_each(|(facet, point)| facet.index = point.index);
    let bounds = tree.bounds.host_mut();
    bounds
        .iter_mut()
        .zip(shape.nodes.host().as_flattened())
        .for_each(|(bounds, child)| bounds.link = child.link);
    for (member, root) in shape.roots.host().iter().enumerate() {
        bounds[MeshTree::root(&tree.face_offsets, member)].link = root.link;
    }
}

/// A tree's arrays, of which each part and each facet is written by the one call that fits it.
struct Fitting<'a> {
    bounds: Parts<'a, Bounds>,
    discs: Parts<'a, Disc>,
    moments: Parts<'a, Moments>,
    facets: Parts<'a, Facet>,
    corners: &'a [[u32; 3]],
    vertices: &'a [[f32; 3]],
    /// Empty if no edge is on the rim.
    rims: &'a [u8],
    first_faces: &'a [usize],
    dimensions: usize,
}

impl Fitting<'_> {
    fn fit_facet(&self, member: usize, facet: &mut Facet) -> Fit {
        let row = self.first_faces[member] + facet.index as usize;
        [facet.a, facet.b, facet.c] = self.corners[row].map(|row| self.vertices[row as usize]);
        facet.rims = self.rims.get(row).map_or(0, |&rims| rims.into());
        let rim = facet.rim_edges().map(|[from, to]| from.distance(to)).sum();
        Fit::of_face(facet.corners(), rim, self.dimensions)
    }

    /// `part` has the leaves from `first` to `last`.
    fn fit_part(&self, member: usize, part: usize, [first, last]: [usize; 2]) -> Fit {
        let own = part..part + 1;
        // SAFETY: a part has one parent, and is fitted by it once.
        let (bounds, disc, moments) = unsafe {
            (self.bounds.take(own.clone()), self.discs.take(own.clone()), self.moments.take(own))
        };
        let (link, node) = (bounds[0].link, bounds[0].link as usize);
        let fit = if link & LEAF != 0 {
            // SAFETY: a facet is in one leaf.
            let facets = unsafe { self.facets.take(places_of(link)) };
            facets
                .iter_mut()
                .map(|facet| self.fit_facet(member, facet))
                .reduce(Fit::of_both)
                .unwrap_or(Fit::zeroed())
        } else {
            let left = || self.fit_part(member, 2 * node, [first, node]);
            let right = || self.fit_part(member, 2 * node + 1, [node + 1, last]);
            let (a, b) = if last - first > LEAVES_PER_TASK {
                rayon::join(left, right)
            } else {
                (left(), right())
            };
            Fit::of_both(a, b)
        };
        bounds[0].after = 2 * last as u32 + 1;
        fit.store(&mut bounds[0], &mut disc[0], &mut moments[0]);
        fit
    }
}

pub(in crate::mesh) fn fit(tree: &mut MeshTree, rims: &[u8]) {
    let offsets = &tree.face_offsets;
    let fitting = Fitting {
        bounds: Parts::new(tree.bounds.host_mut()),
        discs: Parts::new(tree.discs.host_mut()),
        moments: Parts::new(tree.moments.host_mut()),
        facets: Parts::new(tree.facets.host_mut()),
        corners: tree.corners.host(),
        vertices: tree.vertices.host(),
        rims,
        first_faces: offsets.as_slice(),
        dimensions: tree.dimensions,
    };
    (0..offsets.members()).into_par_iter().for_each(|member| {
        let root = MeshTree::root(offsets, member);
        fitting.fit_part(member, root, [first_slot(offsets, member, LEAF_FACES), root / 2]);
    });
}
