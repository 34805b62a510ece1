//! Moving least squares in f64.

use cuscratch::bvh::MlsFit;

type Rows = Vec<Vec<f64>>;

/// Each neighbour's weight in the value and in each part of the field gradient.
pub fn influences<const D: usize>(query: [f64; D], neighbors: &[[f32; D]], fit: MlsFit) -> Rows {
    let gaps = table(D, neighbors.len(), |i, j| query[i] - f64::from(neighbors[j][i]));
    let squared = |j: usize| gaps.iter().map(|gaps| gaps[j] * gaps[j]).sum::<f64>();
    let h = squared((neighbors.len() - 1) / 2);
    let weights = Vec::from_iter((0..neighbors.len()).map(|j| (-squared(j) / (2.0 * h)).exp()));
    if fit == MlsFit::Torchbvh { as_torchbvh(gaps, &weights) } else { damped(&gaps, &weights) }
}

fn table(rows: usize, columns: usize, entry: impl Fn(usize, usize) -> f64) -> Rows {
    (0..rows).map(|i| (0..columns).map(|j| entry(i, j)).collect()).collect()
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// By elimination.
fn solve(system: Rows, right: Rows) -> Rows {
    let len = system.len();
    let mut rows = Vec::from_iter(system.into_iter().zip(right).map(|(a, b)| [a, b].concat()));
    for i in 0..len {
        let pivot = Vec::from_iter(rows[i].iter().map(|entry| entry / rows[i][i]));
        for row in &mut rows {
            *row = Vec::from_iter(row.iter().zip(&pivot).map(|(entry, p)| entry - row[i] * p));
        }
        rows[i] = pivot;
    }
    rows.into_iter().map(|row| row[len..].to_vec()).collect()
}

fn damped(gaps: &Rows, weights: &[f64]) -> Rows {
    let (axes, k) = (gaps.len(), weights.len());
    let weights = Vec::from_iter(weights.iter().map(|w| w / weights.iter().sum::<f64>()));
    let d = Vec::from_iter(gaps.iter().map(|gaps| dot(gaps, &weights)));
    let centred = table(axes, k, |i, j| d[i] - gaps[i][j]);
    let weighted = table(axes, k, |i, j| centred[i][j] * weights[j]);
    let c = table(axes, axes, |i, j| dot(&weighted[i], &centred[j]));
    let l = 0.03 * dot(&d, &d) + 0.001 * (0..axes).map(|i| c[i][i]).sum::<f64>();
    let slopes = solve(
        table(axes, axes, |i, j| dot(&c[i], &c[j]) + f64::from(i == j) * l * l),
        table(axes, k, |i, j| (0..axes).map(|m| c[i][m] * weighted[m][j]).sum()),
    );
    let values =
        table(1, k, |_, j| weights[j] + (0..axes).map(|i| slopes[i][j] * d[i]).sum::<f64>());
    [values, slopes].concat()
}

fn as_torchbvh(gaps: Rows, weights: &[f64]) -> Rows {
    let basis = [vec![vec![1.0; weights.len()]], gaps].concat();
    let (len, k) = (basis.len(), weights.len());
    let weighted = table(len, k, |i, j| basis[i][j] * weights[j]);
    let system = table(len, len, |i, j| dot(&weighted[i], &basis[j]) + f64::from(i == j) * 1e-6);
    let found = solve(system, weighted);
    table(len, k, |i, j| if i == 0 { found[i][j] } else { -found[i][j] })
}
