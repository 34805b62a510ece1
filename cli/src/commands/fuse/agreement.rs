//! Whether frames agree under their poses. Poses in another convention are just as rigid, and only the depths can tell.

use anyhow::{Result, bail};
use glam::{DMat4, DVec3, DVec4};

use crate::input::Frame;

/// A frame, and its camera-to-world pose.
pub(super) type Placed = (Frame, DMat4);

/// A median error in depth, relative to it, that sensors and tracking explain.
const TOLERATED: f64 = 0.003;
/// One that nothing but wrong poses explains.
const CONTRADICTORY: f64 = 0.05;
/// Another convention is meant if it makes the error so many times less.
const MARGIN: f64 = 3.0;
const SAMPLES: usize = 4000;

/// How far each of a pair's first frame's points lies behind what the second sees there, relative to that. `None` if the
/// second sees too few of them.
fn errors_of<'a>(
    pairs: impl IntoIterator<Item = [&'a Placed; 2]>,
    [fx, fy, cx, cy]: [f64; 4],
    read: impl Fn(DMat4) -> DMat4,
) -> Option<Vec<f64>> {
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
            errors.extend(other.filter(|&other| other > 0.0).map(|other| seen.z / other - 1.0));
            readings += 1;
        }
    }
    (5 * errors.len() > readings).then_some(errors)
}

fn median(mut errors: Vec<f64>) -> f64 {
    let middle = errors.len() / 2;
    *errors.select_nth_unstable_by(middle, f64::total_cmp).1
}

fn error_of(pairs: &[[Placed; 2]], camera: [f64; 4], read: impl Fn(DMat4) -> DMat4) -> Option<f64> {
    let errors = errors_of(pairs.iter().map(<[_; 2]>::each_ref), camera, read)?;
    Some(median(errors.into_iter().map(f64::abs).collect()))
}

/// Fails if, in most pairs that overlap, one frame sees right through most of the other. What is merely hidden does not count.
fn check_free_space(pairs: &[[Placed; 2]], camera: [f64; 4]) -> Result<()> {
    let of_pair = |[a, b]: &[Placed; 2]| {
        let ahead = [[a, b], [b, a]]
            .map(|pair| errors_of([pair], camera, |pose| pose).map(|errors| -median(errors)));
        ahead.into_iter().flatten().reduce(f64::max)
    };
    let ahead = Vec::from_iter(pairs.iter().filter_map(of_pair));
    match (!ahead.is_empty()).then(|| median(ahead)) {
        Some(ahead) if ahead > CONTRADICTORY => bail!(
            "the frames' depths disagree by {:.0}%; check that each frame has its own pose, in the same order",
            100.0 * ahead
        ),
        _ => Ok(()),
    }
}

/// Fails if the frames contradict each other, or would agree better under one of the usual other conventions.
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
        _ => check_free_space(pairs, camera),
    }
}
