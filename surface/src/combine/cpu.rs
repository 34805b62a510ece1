use cuscratch_topology::internal::Solid;
use cuscratch_topology::internal::tree::{LEAF_LOG2, Mask, set_bits};

use super::{Formula, Job};

pub(super) fn evaluate(job: &Job<'_>, values: &mut [f32], keep: &mut [u8]) {
    let Formula { signs, shift } = job.formula;
    job.voxels.for_each_leaf(values, 1, |member, leaf, values| {
        let [a, b] = job.fields.each_ref().map(|field| {
            let own = field.grids.tree(member).find_leaf(leaf.at());
            let inside = match own {
                Some(own) if own.mask == leaf.mask => Mask::default(),
                Some(own) => field.inside_leaf(member, own),
                None => Mask {
                    planes: [u64::MAX
                        * u64::from(field.is_inside(member, leaf.at().map(|c| c << LEAF_LOG2)));
                        8],
                },
            };
            move |offset: usize| {
                let far = if inside.planes[offset / 64] >> (offset % 64) & 1 == 1 {
                    f32::NEG_INFINITY
                } else {
                    f32::INFINITY
                };
                own.and_then(|own| field.value_in(member, own, offset)).unwrap_or(far)
            }
        });
        for (value, offset) in values.iter_mut().zip(set_bits(&leaf.mask.planes)) {
            let (a, b) = (signs[0] * a(offset), signs[1] * b(offset));
            *value = signs[2] * if b < a { b } else { a } - shift;
        }
    });
    for (rows, &limit) in job.voxels.offsets().ranges().zip(&job.limits) {
        rows.for_each(|row| keep[row] = (f64::from(values[row].abs()) <= limit).into());
    }
}
