//! Dense, masked attention in f64, and the groups that its mask comes from.

use crate::oracle::Coord;

/// For each row, those that it attends to.
pub type Mask = Vec<Vec<usize>>;

/// Rows with the same label attend to each other.
pub fn by_labels<T: PartialEq>(labels: &[T]) -> Mask {
    labels
        .iter()
        .map(|own| (0..labels.len()).filter(|&row| labels[row] == *own).collect())
        .collect()
}

/// `voxels` has each row's member and voxel.
pub fn windows(voxels: &[(usize, Coord)], sides: [i64; 3], shift: [i64; 3]) -> Mask {
    let window =
        |voxel: Coord| [0, 1, 2].map(|i| (i64::from(voxel[i]) + shift[i]).div_euclid(sides[i]));
    by_labels(&Vec::from_iter(voxels.iter().map(|&(member, voxel)| (member, window(voxel)))))
}

/// `members` has each one's rows along the curve.
pub fn patches(members: &[&[i64]], size: usize, fills_last: bool) -> Mask {
    let mut mask = vec![Vec::new(); members.concat().len()];
    for member in members {
        for patch in member.chunks(size) {
            let is_filled = fills_last && patch.len() < size;
            let keys = if is_filled { &member[member.len().saturating_sub(size)..] } else { patch };
            for &row in patch {
                mask[row as usize] = keys.iter().map(|&key| key as usize).collect();
                mask[row as usize].sort();
            }
        }
    }
    mask
}

/// The result, and for `upstream` the gradient. `qkv` and that are `(rows, 3, heads, width)`.
pub fn attend(
    mask: &Mask,
    [heads, width]: [usize; 2],
    qkv: &[f64],
    upstream: &[f64],
) -> [Vec<f64>; 2] {
    let (mut result, mut gradient) = (vec![0.0; upstream.len()], vec![0.0; qkv.len()]);
    let scale = (width as f64).sqrt().recip();
    let dot = |a: &[f64], b: &[f64]| (0..width).map(|c| a[c] * b[c]).sum::<f64>();
    for (row, keys) in mask.iter().enumerate() {
        for head in 0..heads {
            let at = |row: usize, part: usize| ((3 * row + part) * heads + head) * width;
            let (query, own) = (at(row, 0), (row * heads + head) * width);
            let scores = Vec::from_iter(
                keys.iter().map(|&key| scale * dot(&qkv[query..], &qkv[at(key, 1)..])),
            );
            let most = scores.iter().copied().fold(f64::MIN, f64::max);
            let total: f64 = scores.iter().map(|score| (score - most).exp()).sum();
            let weights = Vec::from_iter(scores.iter().map(|score| (score - most).exp() / total));
            let pulls =
                Vec::from_iter(keys.iter().map(|&key| dot(&upstream[own..], &qkv[at(key, 2)..])));
            let mean: f64 = weights.iter().zip(&pulls).map(|(weight, pull)| weight * pull).sum();
            for ((&key, weight), pull) in keys.iter().zip(weights).zip(pulls) {
                let for_product = weight * (pull - mean) * scale;
                for c in 0..width {
                    result[own + c] += weight * qkv[at(key, 2) + c];
                    gradient[query + c] += for_product * qkv[at(key, 1) + c];
                    gradient[at(key, 1) + c] += for_product * qkv[query + c];
                    gradient[at(key, 2) + c] += weight * upstream[own + c];
                }
            }
        }
    }
    [result, gradient]
}
