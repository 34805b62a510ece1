//! Whether frames agree under their poses. Poses in another convention are just as rigid, and only the depths can tell.

use anyhow::{Result, bail};
use glam::{DMat4, DVec3, DVec4};

use crate::input::Frame;

/// A frame, and its camera-to-world pose.
pub(super) type Placed = (Frame, DMat4);

/// A median error in depth, relative to it, that sensors and tracking explain.
const TOLERATED: f64 = 0.003;
/// Another convention is meant if it makes the error so many times less.
const MARGIN: f64 = 3.0;
const SAMPLES: usize = 4000;

/// The median error of each pair's first frame as the second sees it, unless that sees too little of it.
fn error_of(
    pairs: &[[Placed; 2]],
    [fx, fy, cx, cy]: [f64; 4],
    read: impl Fn(DMat4) -> DMat4,
) -> Option<f64> {
    let (mut errors, mut readings) = (Vec::new(), 0);
    for [(from, from_pose), (to, to_pose)] in pairs {
        let motion = read(*to_pose).inverse() * read(*from_pose);
        let pixels = from.depth.iter().enumerate().step_by((from.depth.len() / SAMPLES) | 1);
        for (pixel, &depth) in pixels.filter(|(_, depth)| **depth > 0.0) {
            let [u, v] = [pixel % from.size[1], pixel / from.size[1]].map(|at| at as f64);
            let seen = motion
                .transform_point3(DVec3::new((u - cx) / fx, (v - cy) / fy, 1.0) * f64::from(depth));
            let [u, v] = [seen.x / seen.z * fx + cx, seen.y / seen.z * fy + cy]
                .map(|at| at.round() as i64 as usize);
            let other = (seen.z > 0.0 && v < to.size[0] && u < to.size[1])
                .then(|| f64::from(to.depth[v * to.size[1] + u]));
            errors.extend(
                other.filter(|&other| other > 0.0).map(|other| (seen.z / other - 1.0).abs()),
            );
            readings += 1;
        }
    }
    let middle = errors.len() / 2;
    (5 * errors.len() > readings).then(|| *errors.select_nth_unstable_by(middle, f64::total_cmp).1)
}

/// Fails if the frames disagree, and would agree under one of the usual other conventions.
pub(super) fn check(pairs: &[[Placed; 2]], camera: [f64; 4]) -> Result<()> {
    fn moved(pose: DMat4, by: f64) -> DMat4 {
        DMat4 { w_axis: (pose.w_axis.truncate() * by).extend(1.0), ..pose }
    }
    type Convention = (fn(DMat4) -> DMat4, &'static str);
    let others: [Convention; 4] = [
        (|pose| pose.inverse(), "if these were world-to-camera; invert them"),
        (
            |pose| pose * DMat4::from_diagonal(DVec4::new(1.0, -1.0, -1.0, 1.0)),
            "if the camera looked along -z, as OpenGL's; negate each pose's second and third column",
        ),
        (|pose| moved(pose, 5.0), "with five times the --depth-scale, as TUM's have"),
        (|pose| moved(pose, 0.2), "with a fifth of the --depth-scale"),
    ];
    let Some(given) = error_of(pairs, camera, |pose| pose) else {
        // Copies of one frame agree wherever they are moved together, so the unit must matter.
        return match [1e-3, 1e-4].map(|by| error_of(pairs, camera, |pose| moved(pose, by))) {
            [Some(error), Some(closer)] if MARGIN * error < closer => bail!(
                "the frames do not overlap, and would agree if these were in millimetres; try --depth-scale 1"
            ),
            _ => Ok(()),
        };
    };
    let errors = others
        .into_iter()
        .filter_map(|(read, advice)| Some((error_of(pairs, camera, read)?, advice)));
    match errors.min_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((least, advice)) if given > TOLERATED.max(MARGIN * least) && least < 0.02 => {
            bail!(
                "the frames' depths disagree by {:.1}%, and would by {:.1}% {advice}",
                100.0 * given,
                100.0 * least
            )
        }
        _ => Ok(()),
    }
}
