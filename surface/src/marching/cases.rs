//! The triangles of a cell, for each of the 256 ways in which its corners can be inside.
//!
//! On each face, the surface cuts off every run of inside corners. That depends on the face alone, so
//! the two cells that share it agree. The cuts join into loops, which are filled with triangles.

use std::array;
use std::sync::LazyLock;

/// The most triangles that a cell has.
pub(super) const MOST_TRIANGLES: u32 = 5;
/// Where a case has its number of triangles.
pub(super) const CASE_COUNT_SHIFT: u32 = 60;

/// A case's triangles: their number in the top 4 bits, and from the lowest bit, 4 for each of their edges.
pub(super) static CASES: LazyLock<[u64; 256]> =
    LazyLock::new(|| array::from_fn(|case| pack(&triangles(case))));

/// A corner's offsets. A case has the bit `4 x + 2 y + z` for it.
type Corner = [usize; 3];

/// The axis that one of the 12 edges runs along, and the corner that it starts at.
pub(super) fn edge_at(edge: usize) -> (usize, Corner) {
    let (axis, mut corner) = (edge / 4, [0; 3]);
    (corner[(axis + 1) % 3], corner[(axis + 2) % 3]) = (edge & 1, edge >> 1 & 1);
    (axis, corner)
}

fn edge_between(a: Corner, b: Corner) -> usize {
    let axis = (0..3).find(|&axis| a[axis] != b[axis]).expect("they differ");
    4 * axis + a[(axis + 1) % 3] + 2 * a[(axis + 2) % 3]
}

fn share_a_face(a: usize, b: usize) -> bool {
    let ((along_a, a), (along_b, b)) = (edge_at(a), edge_at(b));
    (0..3).any(|axis| axis != along_a && axis != along_b && a[axis] == b[axis])
}

/// For each crossed edge, the next around its loop, anticlockwise as seen from the outside.
fn successors(case: usize) -> [Option<usize>; 12] {
    let (is_inside, mut next) =
        (|[x, y, z]: Corner| case >> (4 * x + 2 * y + z) & 1 == 1, [None; 12]);
    for (axis, side) in (0..3).flat_map(|axis| [(axis, 0), (axis, 1)]) {
        // Anticlockwise, as seen from outside the cell.
        let corner = |step: usize| -> Corner {
            let [u, v] = [[0, 0], [side, 1 - side], [1, 1], [1 - side, side]][step % 4];
            array::from_fn(|i| [side, u, v][(i + 3 - axis) % 3])
        };
        for before in (0..4).filter(|&step| !is_inside(corner(step)) && is_inside(corner(step + 1)))
        {
            let after =
                (before + 1..).find(|&step| !is_inside(corner(step))).expect("one is outside");
            next[edge_between(corner(before), corner(before + 1))] =
                Some(edge_between(corner(after - 1), corner(after)));
        }
    }
    next
}

/// Triangles with no diagonal in a face of the cell, where the neighbour might put one too.
fn fill(ring: &[usize]) -> Option<Vec<[usize; 3]>> {
    let last = ring.len() - 1;
    if last < 2 {
        return Some(Vec::new());
    }
    let may_join = |a: usize, b: usize| b == a + 1 || !share_a_face(ring[a], ring[b]);
    (1..last).filter(|&tip| may_join(0, tip) && may_join(tip, last)).find_map(|tip| {
        Some(
            [fill(&ring[..=tip])?, vec![[ring[0], ring[tip], ring[last]]], fill(&ring[tip..])?]
                .concat(),
        )
    })
}

fn triangles(case: usize) -> Vec<[usize; 3]> {
    let (mut next, mut triangles) = (successors(case), Vec::new());
    for start in 0..12 {
        let (mut ring, mut edge) = (Vec::new(), start);
        while let Some(following) = next[edge].take() {
            ring.push(edge);
            edge = following;
        }
        if !ring.is_empty() {
            triangles.extend(fill(&ring).expect("every loop has such triangles"));
        }
    }
    triangles
}

fn pack(triangles: &[[usize; 3]]) -> u64 {
    assert!(triangles.len() <= MOST_TRIANGLES as usize);
    let edges =
        triangles.as_flattened().iter().rev().fold(0, |bits, &edge| bits << 4 | edge as u64);
    (triangles.len() as u64) << CASE_COUNT_SHIFT | edges
}

#[test]
fn each_case_uses_just_its_crossed_edges() {
    for case in 0..256 {
        let is_inside = |[x, y, z]: Corner| case >> (4 * x + 2 * y + z) & 1;
        for edge in 0..12 {
            let (axis, start) = edge_at(edge);
            let is_crossed = is_inside(start)
                != is_inside(array::from_fn(|i| start[i] + usize::from(i == axis)));
            assert_eq!(triangles(case).as_flattened().contains(&edge), is_crossed);
        }
    }
    assert_eq!(CASES[1], 1 << CASE_COUNT_SHIFT | 0x840);
}
