use cuscratch_topology::internal::tree::{LEAF_LOG2, Leaf, Mask, set_bits};
use rayon::prelude::*;

use super::{Formula, Job};
use crate::field::Field;
use crate::sides::Sides;

/// A field's value at each offset of `leaf`, which is another grid's. It is infinite where the field has none.
fn operand<'a>(
    field: &'a Field<'_>,
    sides: Option<&Sides>,
    member: usize,
    leaf: &Leaf,
) -> impl Fn(usize) -> f32 + use<'a> {
    let tree = field.grids.tree(member);
    let own = tree.find_leaf(leaf.at());
    let inside = sides.map_or(Mask::default(), |sides| match own {
        Some(own) => *sides.bits().of_leaf(&tree, own),
        None => {
            let is_inside = sides.bits().is_inside(&tree, leaf.at().map(|c| c << LEAF_LOG2));
            Mask { planes: [u64::MAX * u64::from(is_inside); 8] }
        }
    });
    let values = own.map_or(&[][..], |own| &field.values.host()[tree.first_row(own)..]);
    move |offset| match own.and_then(|own| own.rank_of(offset)) {
        Some(rank) => values[rank],
        None if inside.has(offset) => f32::NEG_INFINITY,
        None => f32::INFINITY,
    }
}

pub(super) fn evaluate(job: &Job<'_>, values: &mut [f32], keep: &mut [Mask]) {
    job.voxels.for_each_leaf(values, 1, |member, leaf, values| {
        let rows = values.iter_mut().zip(set_bits(&leaf.mask.planes));
        if let Formula::Least { signs, sides } = job.formula {
            let [a, b] = [0, 1].map(|i| operand(job.fields[i], Some(sides[i]), member, leaf));
            rows.for_each(|(value, at)| {
                *value = signs[2] * (signs[0] * a(at)).min(signs[1] * b(at))
            });
        } else {
            let [a, b] = job.fields.map(|field| operand(field, None, member, leaf));
            let above = job.fields[0].grids.tree(member).find_leaf(leaf.at());
            let is_above = |offset| above.is_some_and(|above| above.mask.has(offset));
            rows.for_each(|(value, at)| *value = if is_above(at) { a(at) } else { b(at) });
        }
    });
    for (member, info) in job.voxels.members().enumerate() {
        let tree = job.voxels.tree(member);
        keep[info.leaves].par_iter_mut().zip(tree.leaves).for_each(|(keep, leaf)| {
            for (offset, value) in set_bits(&leaf.mask.planes).zip(&values[tree.first_row(leaf)..])
            {
                keep.planes[offset / 64] |=
                    u64::from(value.abs() <= job.limits[member]) << (offset % 64);
            }
        });
    }
}
