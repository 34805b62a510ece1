//! The twin of `marching.cu`.

use std::array;

use cuscratch_topology::internal::runs_of;
use cuscratch_topology::internal::tree::{LEAF_LOG2, Leaf, Mask, Tree, set_bits, slot_of};
use glam::{DVec3, IVec3};
use rayon::prelude::*;

use super::cases::{CASE_COUNT_SHIFT, CASES, edge_at};
use super::{Census, Classes, Column, Crossing, Cut, Form, Mesh};
use crate::field::{Field, Placement};

/// The lines at the corners of a column of cells.
fn four(rows: &[[u32; 10]; 10], x: usize, y: usize) -> [u32; 4] {
    [rows[x][y], rows[x][y + 1], rows[x + 1][y], rows[x + 1][y + 1]]
}

/// The cells whose eight corners all have the bit.
fn all([a, b, c, d]: [u32; 4]) -> u32 {
    a & b & c & d & (a & b & c & d) >> 1
}

/// A leaf's voxels, and one more on every side. Coordinates count from its first voxel.
struct Around<'a> {
    /// The 27 leaves, each with its number in the batch.
    leaves: [Option<(usize, &'a Leaf)>; 27],
    /// For each x and y from -1, a bit for each z from -1.
    valid: [[u32; 10]; 10],
    inside: [[u32; 10]; 10],
}

impl<'a> Around<'a> {
    fn new(tree: &Tree<'a>, leaf: &Leaf, classes: &[Classes]) -> Self {
        let leaves = array::from_fn(|i| {
            let step = IVec3::new(i as i32 / 9, i as i32 / 3 % 3, i as i32 % 3) - 1;
            let leaf = tree.find_leaf((IVec3::from(leaf.at()) + step).into())?;
            Some((tree.member.before.leaves as usize + tree.leaves.element_offset(leaf)?, leaf))
        });
        let rows = |class: fn(&Classes) -> &Mask| {
            array::from_fn(|x| {
                array::from_fn(|y| {
                    let byte = |z: usize| match leaves[x.div_ceil(8) * 9 + y.div_ceil(8) * 3 + z] {
                        Some((number, _)) => {
                            class(&classes[number]).planes[(x + 7) % 8] >> ((y + 7) % 8 * 8) & 0xff
                        }
                        None => 0,
                    };
                    (byte(0) >> 7 | byte(1) << 1 | (byte(2) & 1) << 9) as u32
                })
            })
        };
        Self { valid: rows(|it| &it.valid), inside: rows(|it| &it.inside), leaves }
    }

    /// For a voxel of a cell that has triangles: its leaf, that leaf's number, and its offset there.
    fn find(&self, voxel: [usize; 3]) -> (usize, &'a Leaf, usize) {
        let (number, leaf) = self.leaves[voxel.iter().fold(0, |i, c| 3 * i + c / 8 + 1)]
            .expect("the voxel is active");
        (number, leaf, slot_of(voxel.map(|c| c as i32), LEAF_LOG2))
    }

    /// The whole cells of a column, and of those before it along x, along y and along both.
    fn cells_around(&self, column: usize) -> [u32; 4] {
        let (x, y) = (column / 8 + 1, column % 8 + 1);
        [(x, y), (x - 1, y), (x, y - 1), (x - 1, y - 1)].map(|(x, y)| all(four(&self.valid, x, y)))
    }

    /// Whether one of the four cells around an edge is not whole.
    fn is_on_rim(&self, [x, y, z]: [usize; 3], axis: usize) -> bool {
        let [own, before_x, before_y, before_both] = self.cells_around(8 * x + y);
        let and_below = |cells: u32| cells & cells << 1;
        let whole = [
            and_below(own & before_y),
            and_below(own & before_x),
            own & before_x & before_y & before_both,
        ];
        whole[axis] >> (z + 1) & 1 == 0
    }

    fn bits_of(&self, column: usize) -> u32 {
        let (x, y, inside) = (column / 8 + 1, column % 8 + 1, &self.inside);
        let [own, before_x, before_y, before_both] = self.cells_around(column);
        let or_below = |cells: u32| cells | cells << 1;
        let bytes = [
            (inside[x][y] ^ inside[x + 1][y]) & or_below(own | before_y),
            (inside[x][y] ^ inside[x][y + 1]) & or_below(own | before_x),
            (inside[x][y] ^ inside[x][y] >> 1) & (own | before_x | before_y | before_both),
            own & !all(four(inside, x, y)) & !all(four(inside, x, y).map(|row| !row)),
        ];
        u32::from_le_bytes(bytes.map(|bits| (bits >> 1) as u8))
    }

    /// Each of a column's cells that has triangles, and those.
    fn cells(&self, column: usize, bits: u32) -> impl Iterator<Item = ([usize; 3], u64)> {
        let (x, y) = (column / 8, column % 8);
        (0..8).filter(move |z| bits >> (24 + z) & 1 == 1).map(move |z| {
            let pair =
                |i: usize| (self.inside[x + 1 + i / 2][y + 1 + i % 2] >> (z + 1) & 3) << (2 * i);
            ([x, y, z], CASES[(0..4).map(pair).sum::<u32>() as usize])
        })
    }
}

pub(super) fn count(
    field: &Field<'_>,
    level: f32,
    Census { classes, columns, starts }: &mut Census,
) {
    let leaves = field.leaves();
    classes.host_mut().par_iter_mut().zip(&leaves).for_each(|(classes, &(member, leaf))| {
        classes.valid = field.mask_where(member, leaf, f32::is_finite);
        classes.inside = field.mask_where(member, leaf, |value| value < level);
    });
    let (vertices, triangles) = starts.host_mut().split_at_mut(leaves.len());
    (&leaves, columns.host_mut(), vertices, triangles).into_par_iter().for_each(
        |(&(member, leaf), columns, vertices, triangles)| {
            let around = Around::new(&field.grids.tree(member), leaf, classes.host());
            for (number, column) in columns.iter_mut().enumerate() {
                let bits = around.bits_of(number);
                *column = Column {
                    bits,
                    first_vertex: *vertices as u16,
                    first_triangle: *triangles as u16,
                };
                *vertices += u64::from((bits << 8).count_ones());
                *triangles += around
                    .cells(number, bits)
                    .map(|(_, case)| case >> CASE_COUNT_SHIFT)
                    .sum::<u64>();
            }
        },
    );
}

/// The entries of [`Census::starts`] for each member's first vertex and triangle, and for their ends.
pub(super) fn firsts(field: &Field<'_>, census: &Census) -> Vec<[u64; 2]> {
    let (starts, leaves) = (census.starts.host(), field.grids.leaf_count());
    let firsts = field.grids.members().map(|member| member.leaves.start).chain([leaves]);
    firsts.map(|leaf| [starts[leaf], starts[leaves + leaf]]).collect()
}

pub(super) fn write(field: &Field<'_>, level: f32, census: &Census, mesh: &mut Mesh) {
    let (leaves, starts, columns) = (field.leaves(), census.starts.host(), census.columns.host());
    let counts = |first: usize, each: usize| {
        starts[first..]
            .windows(2)
            .take(leaves.len())
            .map(move |ends| each * (ends[1] - ends[0]) as usize)
    };
    let (vertex_bytes, crossings_each) = (mesh.form.bytes(), mesh.crossings.len().min(1));
    let form = mesh.form;
    let parts = (
        runs_of(mesh.vertices.host_mut(), counts(0, vertex_bytes)),
        runs_of(mesh.crossings.host_mut(), counts(0, crossings_each)),
        runs_of(mesh.triangles.host_mut(), counts(leaves.len(), 1)),
    );
    (&leaves, columns, parts).into_par_iter().for_each(
        |(&(member, leaf), own, (vertices, crossings, triangles))| {
            let (tree, placement) =
                (field.grids.tree(member), Placement::of(&field.grids.transforms()[member]));
            let around = Around::new(&tree, leaf, census.classes.host());
            let edges = own.iter().enumerate().flat_map(|(number, column)| {
                Vec::from_iter(
                    set_bits(&[u64::from(column.bits << 8 >> 8)])
                        .map(|bit| (bit / 8, [number / 8, number % 8, bit % 8])),
                )
            });
            for (place, (axis, voxel)) in edges.enumerate() {
                let rows = [0, 1].map(|end| {
                    let (_, leaf, offset) =
                        around.find(array::from_fn(|i| voxel[i] + end * usize::from(i == axis)));
                    tree.first_row(leaf) + leaf.rank_of(offset).expect("the voxel is active")
                });
                let [from, to] = rows.map(|row| f64::from(field.values.host()[row]));
                let start =
                    (IVec3::from(leaf.at()) << LEAF_LOG2) + IVec3::from(voxel.map(|c| c as i32));
                let share = (f64::from(level) - from) / (to - from);
                let row = &mut vertices[place * vertex_bytes..][..vertex_bytes];
                if form == Form::Cut {
                    let cut = Cut::new(
                        start.into(),
                        axis,
                        share as f32,
                        from < to,
                        around.is_on_rim(voxel, axis),
                    );
                    row.copy_from_slice(bytemuck::bytes_of(&cut));
                } else {
                    placement.store(start.as_dvec3() + DVec3::AXES[axis] * share, row);
                }
                if let Some(crossing) = crossings.get_mut(place) {
                    *crossing = Crossing {
                        rows: rows.map(|row| row as u32),
                        member: member as u32,
                        axis: axis as u32,
                    };
                }
            }

            let vertex_on = |cell: [usize; 3], edge: u64| {
                let (axis, corner) = edge_at(edge as usize & 15);
                let (number, _, offset) = around.find(array::from_fn(|i| cell[i] + corner[i]));
                let Column { bits, first_vertex, .. } = columns[number][offset / 8];
                let in_leaf = u32::from(first_vertex)
                    + (bits & ((1 << (8 * axis + offset % 8)) - 1)).count_ones();
                (starts[number] - starts[tree.member.before.leaves as usize]) as u32 + in_leaf
            };
            let order = if placement.steps().determinant() < 0.0 { [0, 2, 1] } else { [0, 1, 2] };
            let cells = own
                .iter()
                .enumerate()
                .flat_map(|(number, column)| around.cells(number, column.bits));
            let all = cells.flat_map(|(cell, case)| {
                (0..case >> CASE_COUNT_SHIFT).map(move |i| {
                    order.map(|corner| vertex_on(cell, case >> (12 * i + 4 * corner)))
                })
            });
            triangles.iter_mut().zip(all).for_each(|(place, triangle)| *place = triangle);
        },
    );
}
