//! The twin of `orient.cu` and its headers, which give the reasons for each rule.

use bytemuck::Zeroable;
use cuscratch_kernel::internal::{Forest, ItemSlot, scrambled};
use glam::{DVec3, Vec3};
use rayon::prelude::*;

use super::rim::MOST_RIM_EDGES;
use super::{
    FLAT_VOLUME, Face, HAS_CLOSED, HAS_FREE_EDGE, HAS_JUNCTION, HAS_ONE_SIDED, HAS_SINGLE,
    IS_INSIDE_OUT, IS_SURPLUS, MOST_ROUNDS, Patch, Rim, Summary, TIED_VOTE, TWO_SIDED_VOTE,
    Workspace,
};
use crate::members::member_holding;
use crate::mesh::build::cpu::fit;
use crate::mesh::tree::MeshTree;

const NO_SLOT: u32 = u32::MAX;

impl Face {
    fn counts(&self) -> bool {
        self.edges[0] != NO_SLOT
    }

    pub(super) fn way_along(&self, corner: usize) -> i32 {
        if self.rows[corner] < self.rows[(corner + 1) % 3] { 1 } else { -1 }
    }

    fn sorted(mut self) -> [u32; 3] {
        self.rows.sort_unstable();
        self.rows
    }
}

impl Patch {
    pub(super) fn has(&self, flag: u32) -> bool {
        self.flags & flag != 0
    }

    fn flat_volume(&self) -> f64 {
        FLAT_VOLUME * self.area * self.area.sqrt()
    }

    fn is_flat(&self) -> bool {
        self.volume.abs() <= self.flat_volume()
    }

    fn may_be_wall(&self) -> bool {
        self.has(HAS_JUNCTION) && !self.has(HAS_FREE_EDGE) && self.is_flat()
    }

    fn cost_of(&self, way: i32) -> i64 {
        let change = i64::from(way - self.way);
        change * (2 * i64::from(self.excess) + change * i64::from(self.border))
    }

    fn best_way(&self) -> i32 {
        let is_free = self.may_be_wall() && !self.has(HAS_SINGLE);
        let allowed = (-2..=2).filter(|&way| is_free || (way == -self.way && self.is_flat()));
        allowed.fold(
            self.way,
            |best, way| if self.cost_of(way) < self.cost_of(best) { way } else { best },
        )
    }
}

fn edge_key(a: u32, b: u32) -> u64 {
    u64::from(a.min(b)) << 32 | u64::from(a.max(b))
}

/// Leaves the patches in the forest.
fn find_patches(Workspace { faces, links, copies, edges, .. }: &mut Workspace) {
    let (faces, copies, edges) = (faces.host_mut(), copies.host_mut(), edges.host_mut());
    for row in 0..faces.len() {
        let (face, key) = (faces[row], faces[row].sorted());
        (faces[row].copies, faces[row].edges) = (NO_SLOT, [NO_SLOT; 3]);
        if key[0] == key[1] || key[1] == key[2] {
            continue;
        }
        let hash = scrambled(edge_key(key[0], key[1])).wrapping_add(key[2].into());
        let at = ItemSlot::claim(copies, hash, row, |other| faces[other].sorted() == key);
        copies[at].bits |= if (0..3).map(|i| face.way_along(i)).sum::<i32>() > 0 { 1 } else { 2 };
        (copies[at].sum, faces[row].copies) = (row as i32, at as u32);
        for corner in (3 * row..3 * row + 3).filter(|_| copies[at].count == 1) {
            let key_of = |corner: usize| {
                let rows = faces[corner / 3].rows;
                edge_key(rows[corner % 3], rows[(corner + 1) % 3])
            };
            let at =
                ItemSlot::claim(edges, key_of(corner), corner, |it| key_of(it) == key_of(corner));
            edges[at].bits ^= corner as u32;
            faces[row].edges[corner % 3] = at as u32;
        }
    }
    let forest = Forest::new(links.host_mut());
    faces.par_iter().enumerate().filter(|(_, face)| face.counts()).for_each(|(row, face)| {
        for (i, edge) in face.edges.map(|at| edges[at as usize]).into_iter().enumerate() {
            let mate = edge.bits as usize ^ (3 * row + i);
            if edge.count == 2 && mate / 3 < row {
                let disagree = face.way_along(i) == faces[mate / 3].way_along(mate % 3);
                for side in 0..2 {
                    forest.join(2 * row + side, 2 * (mate / 3) + (side ^ usize::from(disagree)));
                }
            }
        }
    });
}

fn join_vertices(tree: &MeshTree, work: &mut Workspace) {
    let (vertices, places) = (tree.vertices.host(), work.places.host_mut());
    for (member, rows) in tree.vertex_offsets.ranges().enumerate() {
        for row in rows.clone() {
            let [x, y, z] = vertices[row].map(|c| u64::from((c + 0.0).to_bits()));
            let key = scrambled(x << 32 | y).wrapping_add(z << 32 | member as u64);
            let is_equal = |other| vertices[other] == vertices[row] && rows.contains(&other);
            work.places_of_vertices.host_mut()[row] =
                ItemSlot::claim(places, key, row, is_equal) as u32;
        }
    }
    let joined = |row: u32| {
        let place = work.places_of_vertices.host()[row as usize];
        places[place as usize].owner().map_or(row, |owner| owner as u32)
    };
    let faces = work.faces.host_mut().par_iter_mut().zip(tree.corners.host());
    faces.for_each(|(face, rows)| *face = Face { rows: rows.map(joined), ..Face::zeroed() });
}

/// A [`Workspace`] whose patches are found.
pub(super) struct Steps<'a> {
    pub(super) tree: &'a mut MeshTree,
    pub(super) faces: &'a mut [Face],
    pub(super) patches: &'a mut [Patch],
    pub(super) forest: Forest<'a>,
    copies: &'a [ItemSlot],
    pub(super) edges: &'a mut [ItemSlot],
    rims: &'a mut [u8],
    pub(super) rim: &'a mut Rim,
}

impl Steps<'_> {
    /// A face's patch, and -1 if it runs against that one's first face.
    pub(super) fn standing_of(&self, row: usize) -> (usize, i32) {
        let root = self.forest.root(2 * row);
        (root / 2, 1 - 2 * (root % 2) as i32)
    }

    pub(super) fn member_of(&self, row: usize) -> usize {
        member_holding(&self.tree.face_offsets, row)
    }

    pub(super) fn summary_of(&mut self, row: usize) -> &mut Summary {
        let member = self.member_of(row);
        &mut self.rim.summaries.host_mut()[member]
    }

    /// Random bits that are the same for a face in any batch.
    pub(super) fn lot_of(&self, row: usize) -> u64 {
        scrambled((row - self.tree.face_offsets.as_slice()[self.member_of(row)]) as u64)
    }

    pub(super) fn corners_at(&self, rows: [u32; 3]) -> [Vec3; 3] {
        rows.map(|row| self.tree.vertices.host()[row as usize].into())
    }

    pub(super) fn step(&mut self, mut work: impl FnMut(&mut Self, usize, Face)) {
        for row in 0..self.faces.len() {
            if self.faces[row].counts() {
                work(self, row, self.faces[row]);
            }
        }
    }

    pub(super) fn step_by_patch(&mut self, mut work: impl FnMut(&mut Self, usize, &mut Patch)) {
        for row in 0..self.patches.len() {
            if self.patches[row].faces > 0 {
                let mut patch = self.patches[row];
                work(self, row, &mut patch);
                self.patches[row] = patch;
            }
        }
    }

    fn measure_patches(&mut self) {
        self.step(|steps, row, face| {
            let (first, way) = steps.standing_of(row);
            let [a, b, c] = steps.corners_at(face.rows).map(DVec3::from);
            let flux = (b - a).cross(c - a) / 2.0;
            let origin = steps.corners_at(steps.faces[first].rows)[0].as_dvec3();
            let copies = steps.copies[face.copies as usize];
            let sides = if copies.bits == 3 { 0 } else { HAS_ONE_SIDED };
            steps.summary_of(row).flags |= sides;
            let patch = &mut steps.patches[first];
            patch.faces += 1;
            patch.area += flux.length();
            patch.vote +=
                f64::from(way) * flux.length() * if sides == 0 { TWO_SIDED_VOTE } else { 1.0 };
            patch.volume += f64::from(way) * (a - origin).dot(flux) / 3.0;
            patch.flags |= sides | if copies.count == 1 { HAS_SINGLE } else { 0 };
            for count in face.edges.map(|at| steps.edges[at as usize].count) {
                if count != 2 {
                    patch.border += 1;
                    patch.flags |= if count == 1 { HAS_FREE_EDGE } else { HAS_JUNCTION };
                }
            }
        });
    }

    fn vote(&mut self) {
        self.step_by_patch(|steps, row, patch| {
            let summary = steps.summary_of(row);
            patch.way = if patch.vote < -TIED_VOTE * patch.area { -1 } else { 1 };
            if patch.may_be_wall()
                && !patch.has(HAS_ONE_SIDED)
                && summary.flags & HAS_ONE_SIDED != 0
            {
                patch.way = 0;
            }
            summary.patches += 1;
            summary.flags |= if patch.border == 0 { HAS_CLOSED } else { 0 };
            if f64::from(patch.way) * patch.volume < -patch.flat_volume() {
                patch.flags |= IS_INSIDE_OUT;
                summary.flags |= IS_INSIDE_OUT;
            }
        });
    }

    fn count_ways(&mut self) {
        self.step(|steps, row, face| {
            let (patch, standing) = steps.standing_of(row);
            let way = standing * steps.patches[patch].way;
            steps.faces[row].way = way;
            for (i, &at) in face.edges.iter().enumerate().filter(|_| way != face.way) {
                steps.edges[at as usize].sum += (way - face.way) * face.way_along(i);
            }
        });
    }

    fn balance(&mut self) {
        for round in 0..MOST_ROUNDS {
            self.step(|steps, row, face| {
                for (i, edge) in
                    face.edges.map(|at| steps.edges[at as usize]).into_iter().enumerate()
                {
                    if edge.count != 2 {
                        let (patch, way) = steps.standing_of(row);
                        steps.patches[patch].excess += edge.sum * way * face.way_along(i);
                    }
                }
            });
            let mut is_unbalanced = false;
            self.step_by_patch(|steps, row, patch| {
                let (is_surplus, best) = (patch.cost_of(0) < 0, patch.best_way());
                patch.excess = 0;
                patch.flags = patch.flags & !IS_SURPLUS | if is_surplus { IS_SURPLUS } else { 0 };
                is_unbalanced |= best != patch.way;
                if (steps.lot_of(row) >> (round / 2) & 1) as usize == round % 2 {
                    patch.way = best;
                }
            });
            if !is_unbalanced {
                return;
            }
            self.count_ways();
        }
    }

    /// The last copy stands in for the second time that a face counts.
    fn written_as(&self, row: usize) -> Face {
        let copies =
            self.copies.get(self.faces[row].copies as usize).filter(|it| it.sum as usize == row);
        let first = copies.and_then(ItemSlot::owner).map(|first| self.faces[first]);
        first.filter(|first| first.way.abs() == 2).unwrap_or(self.faces[row])
    }

    fn write_faces(&mut self) {
        for summary in self.rim.summaries.host_mut() {
            (summary.rim_edges, summary.tangles) = (0, 0);
        }
        for row in 0..self.faces.len() {
            let Face { rows: [a, b, c], edges: [ab, bc, ca], way, .. } = self.written_as(row);
            let (rows, edges) = match way.signum() {
                1 => ([a, b, c], [ab, bc, ca]),
                -1 => ([a, c, b], [ca, bc, ab]),
                _ => ([a; 3], [NO_SLOT; 3]),
            };
            (self.tree.corners.host_mut()[row], self.rims[row]) = (rows, 0);
            for (i, at) in edges.into_iter().enumerate() {
                if at == NO_SLOT || self.edges[at as usize].sum == 0 {
                    continue;
                }
                self.rims[row] |= 1 << i;
                self.summary_of(row).tangles += u32::from(self.edges[at as usize].count > 2);
                let (corners, place) =
                    (self.corners_at(rows), self.summary_of(row).rim_edges as usize);
                self.summary_of(row).rim_edges += 1;
                if place < MOST_RIM_EDGES {
                    let start = Rim::start(&self.tree.face_offsets, self.member_of(row));
                    self.rim.edges.host_mut()[start + place] =
                        [corners[i].into(), corners[(i + 1) % 3].into()];
                }
            }
        }
    }

    fn settle(&mut self) {
        self.count_ways();
        self.balance();
        self.write_faces();
        fit(self.tree, self.rims);
    }
}

pub(super) fn orient(tree: &mut MeshTree, work: &mut Workspace, rim: &mut Rim) {
    join_vertices(tree, work);
    find_patches(work);
    let mut steps = Steps {
        tree,
        faces: work.faces.host_mut(),
        patches: work.patches.host_mut(),
        forest: Forest::new(work.links.host_mut()),
        copies: work.copies.host(),
        edges: work.edges.host_mut(),
        rims: work.rims.host_mut(),
        rim,
    };
    steps.measure_patches();
    steps.vote();
    steps.settle();
    if steps.review() {
        steps.settle();
    }
    if steps.rim.summaries.host().iter().any(|summary| summary.tangles > 0) {
        let cells = Forest::new(work.cells.host_mut());
        steps.fill_cells(work.fans.host_mut(), cells, work.volumes.host_mut());
        steps.settle();
    }
}
