//! The twin of `voxels.cuh`.

use cuscratch_alloc::Stream;
use cuscratch_kernel::{Launch, Source};
use glam::IVec3;

use crate::Coord;
use crate::field::{Field, plain_source};

pub(super) const CUBE: u32 = (1 << 27) - 1;
/// For each axis: the ends of the edge that leads along it from the middle voxel, and the corners of the four cells around that edge.
const EDGES: [[u32; 2]; 3] = [
    [1 << 13 | 1 << 22, 0o777777000],
    [1 << 13 | 1 << 16, 0o770770770],
    [1 << 13 | 1 << 14, 0o666666666],
];

pub(super) const THREADS: u32 = 128;

/// A block for each leaf.
pub(super) fn by_leaf<'s>(stream: &'s Stream, field: &Field<'_>) -> Launch<'s> {
    Launch::new(stream, field.grids.leaf_count(), THREADS)
}

pub(super) fn source() -> Source {
    plain_source()
        .constant("THREADS", THREADS)
        .constant("CUBE", CUBE)
        .code("voxels.cuh", include_str!("voxels.cuh"))
}

/// One of the six that share a face with it.
pub(super) fn beside(mut voxel: Coord, side: usize) -> Coord {
    voxel[side / 2] += [-1, 1][side % 2];
    voxel
}

/// To the other side, even from 0.
pub(super) fn turn(distance: &mut f32) {
    *distance = if *distance < 0.0 { -*distance } else { -distance.max(f32::MIN_POSITIVE) }
}

/// A bit for a voxel and each of its 26 neighbours. One that is missing is on neither side.
#[derive(Default)]
pub(super) struct Around {
    outside: u32,
    inside: u32,
}

impl Around {
    pub(super) fn of(field: &Field<'_>, member: usize, voxel: Coord) -> Self {
        let mut found = Self::default();
        for bit in 0..27 {
            let other = IVec3::from(voxel) + IVec3::new(bit / 9, bit / 3 % 3, bit % 3) - 1;
            if let Some(value) = field.value_at(member, other.into()) {
                *(if value < 0.0 { &mut found.inside } else { &mut found.outside }) |= 1 << bit;
            }
        }
        found
    }

    pub(super) fn lacks_any_of(&self, bits: u32) -> bool {
        (self.outside | self.inside) & bits != bits
    }

    pub(super) fn has_both_signs_in(&self, bits: u32) -> bool {
        self.outside & bits != 0 && self.inside & bits != 0
    }

    /// Whether the surface crosses one of its edges, and ends there.
    pub(super) fn is_at_tear(&self) -> bool {
        EDGES
            .iter()
            .any(|&[ends, corners]| self.has_both_signs_in(ends) && self.lacks_any_of(corners))
    }
}
