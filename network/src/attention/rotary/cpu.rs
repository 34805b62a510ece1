use std::f64::consts::TAU;

use rayon::prelude::*;

use super::Heads;
use crate::real::{Real, in_sum_type};

pub(super) fn turn(heads: &Heads<'_>, voxels: &[[i32; 3]], rates: &[f64], result: &mut [u8]) {
    fn run<R: Real>(heads: &Heads<'_>, voxels: &[[i32; 3]], rates: &[f64], result: &mut [u8]) {
        let (parts, bytes) = (heads.parts(), heads.row_bytes());
        let buffers = || (vec![R::zeroed(); heads.heads * heads.width], Vec::new());
        result.par_chunks_mut(3 * bytes).enumerate().for_each_init(
            buffers,
            |(values, turns), (row, result)| {
                let angles = voxels[row]
                    .iter()
                    .flat_map(|&c| rates.iter().map(move |rate| (f64::from(c) * rate).fract()));
                turns.clear();
                turns.extend(angles.map(|angle| (TAU * angle).sin_cos()));
                for (part, result) in result.chunks_mut(bytes).enumerate() {
                    R::widen(
                        heads.value,
                        &parts[part].array.host()[parts[part].first + row * parts[part].step..]
                            [..bytes],
                        values,
                    );
                    for head in values.chunks_mut(heads.width).filter(|_| part < 2) {
                        for (pair, &(sin, cos)) in head.chunks_mut(2).zip(&*turns) {
                            let [x, y]: [f64; 2] = [pair[0].into(), pair[1].into()];
                            pair.copy_from_slice(
                                &[x * cos - y * sin, x * sin + y * cos].map(R::of),
                            );
                        }
                    }
                    R::narrow(heads.value, values, result);
                }
            },
        );
    }
    in_sum_type!(heads.value, run(heads, voxels, rates, result))
}
