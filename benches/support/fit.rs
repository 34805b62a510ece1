//! Moving least squares in f64. The test suite shares this.

/// Each neighbour's weight in the value and in each part of the field gradient, by elimination.
pub(crate) fn influences<const D: usize>(
    query: [f64; D],
    neighbors: &[[f32; D]],
    scale_free: bool,
) -> Vec<Vec<f64>> {
    let basis = |point: &[f32; D]| {
        Vec::from_iter([1.0].into_iter().chain((0..D).map(|i| query[i] - f64::from(point[i]))))
    };
    let bases = Vec::from_iter(neighbors.iter().map(basis));
    let squared = |basis: &Vec<f64>| basis[1..].iter().map(|d| d * d).sum::<f64>();
    let h = squared(&bases[(bases.len() - 1) / 2]).max(1e-12);
    let weighted =
        |i: usize| Vec::from_iter(bases.iter().map(|b| (-squared(b) / (2.0 * h)).exp() * b[i]));
    let mut rows = Vec::from_iter((0..=D).map(|i| {
        let ridge =
            |j| f64::from(i == j) * if scale_free { f64::from(i > 0) * 1e-8 * h } else { 1e-6 };
        let matrix = (0..=D)
            .map(|j| weighted(i).iter().zip(&bases).map(|(w, b)| w * b[j]).sum::<f64>() + ridge(j));
        Vec::from_iter(matrix.chain(weighted(i)))
    }));
    for i in 0..=D {
        let pivot = Vec::from_iter(rows[i].iter().map(|entry| entry / rows[i][i]));
        for row in &mut rows {
            *row = Vec::from_iter(row.iter().zip(&pivot).map(|(entry, p)| entry - row[i] * p));
        }
        rows[i] = pivot;
    }
    (0..=D)
        .map(|i| rows[i][D + 1..].iter().map(|w| if i == 0 { *w } else { -w }).collect())
        .collect()
}
