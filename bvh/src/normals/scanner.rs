//! Telling whether one scanner took a member, and from where. This is the twin of `scanner.cuh`.
//!
//! Such a cloud is in pieces, which no edge joins and no sky settles. But all face the scanner. Its place is the one from which the
//! [spots](super::spots) look most even, if they look far more so than they are, and if most are in sight from there.
//!
//! A depth frame in its camera's own coordinates shows that in [other ways](super::pyramid) too.

use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::{AnyContext, Result};
use cuscratch_kernel::{Source, device_struct};
use glam::{DVec3, FloatExt, Vec2, Vec3, Vec3A};
use rayon::prelude::*;

use super::cpu::{normal_at, offset, turn};
use super::forest::Weighed;
use super::look::{self, Looker};
use super::pyramid::{self, Pyramid};
use super::sides::up_in;
use super::spots::{self, NARROW, SPOTS, Spot, Spots};
use super::{Fitted, Task};
use crate::AnyArray;
use crate::members::member_holding;
use crate::real::Coordinate;

/// With a likely scanner, the patches that see it face it, and the rest joins them: several views from near each other have one too.
/// A certain one is a camera whose lattice is whole, and every point faces it.
pub(super) const LIKELY: u64 = 1;
pub(super) const CERTAIN: u64 = 2;

/// Of the unevenness of gaps and areas, a lattice leaves less than these shares. Other views leave less than the last.
const LEFT_BY_LATTICE: [f32; 2] = [0.6, 0.9];
const AREAS_LEFT: f32 = 0.7;
/// They gain at least so much, from no further off than this. Views from all around an object overlap on its sides, which looks like a far view of its inside.
const AREAS_GAINED: f32 = 0.07;
const FARTHEST_BY_AREAS: f32 = 3.0;
/// The areas of the farther half of the spots get at most so much more uneven.
const MORE_IN_FAR_HALF: f32 = 0.01;
/// From this far, all is seen without perspective. An even lattice on a relief looks even from there.
const AFAR: f32 = 1000.0;
/// For a lattice, the unevenness from there counts so many times, since a narrow view of a small object has little perspective.
const TIMES_AFAR: f32 = 1.4;
/// Misfits that differ by less than this are as good.
const TIE: f32 = 0.02;
/// The origin is preferred, if it loses no more than this share of what the best place gains.
const LOST_AT_ORIGIN: f32 = 0.3;
/// No scanner sees its points at a smaller cosine on average. The tip of a cone whose points lie on rings does.
const GRAZING: f32 = 0.1;
/// A cloud whose mean normal is longer than this is mostly a plane. Areas alone do not tell from which side that was seen.
const FLAT: f32 = 0.75;
/// Noise and a camera's terraces stop no line that starts so many spans out. But nor does a small body, so what such a line shows passes to no other point.
const CLEAR_OF_NOISE: f32 = 6.0;
/// More than these shares of the spots are its own rig or in sight of a likely scanner, and of a certain one.
const IN_SIGHT: [f32; 2] = [0.7, 0.8];
/// A view that is not narrow must have a shadow, on a spot that faces it by this cosine. It must also be blind within a cone of the next, but for its own rig, which is this near.
/// A body whose points lie at even angles around its centre has neither.
const IN_SHADOW: f32 = 0.4;
const BLIND: f32 = 0.955;
const OWN_RIG: f32 = 0.2;

/// Adds these, and those of looks, spots and pyramids, for the kernels.
pub(super) fn constants(base: Source) -> Source {
    base.constant("LIKELY", LIKELY)
        .constant("CERTAIN", CERTAIN)
        .constant("GAPS_LEFT_BY_LATTICE", LEFT_BY_LATTICE[0])
        .constant("AREAS_LEFT_BY_LATTICE", LEFT_BY_LATTICE[1])
        .constant("AREAS_LEFT", AREAS_LEFT)
        .constant("AREAS_GAINED", AREAS_GAINED)
        .constant("FARTHEST_BY_AREAS", FARTHEST_BY_AREAS)
        .constant("MORE_IN_FAR_HALF", MORE_IN_FAR_HALF)
        .constant("WITHOUT_PERSPECTIVE", AFAR)
        .constant("TIMES_AFAR", TIMES_AFAR)
        .constant("LOST_AT_ORIGIN", LOST_AT_ORIGIN)
        .constant("TIE", TIE)
        .constant("GRAZING", GRAZING)
        .constant("IN_SHADOW", IN_SHADOW)
        .constant("FLAT", FLAT)
        .constant("IN_SIGHT_IF_LIKELY", IN_SIGHT[0])
        .constant("IN_SIGHT_IF_CERTAIN", IN_SIGHT[1])
        .constant("BLIND", BLIND)
        .constant("OWN_RIG", OWN_RIG)
        .constant("STEPS_LEFT", pyramid::STEPS_LEFT[0])
        .constant("ROUNDING", pyramid::STEPS_LEFT[1])
        .constant("WIDEST", pyramid::WIDEST)
        .constant("CORNER", pyramid::CORNER)
        .constant("FULLER", pyramid::FULLER)
        .constant("LEAST_HEIGHT", look::LEAST_HEIGHT)
        .constant("CLEAR_OF_NOISE", CLEAR_OF_NOISE)
        .constant("OF_THE_WAY", look::OF_THE_WAY)
        .constant("SPOTS", SPOTS as u32)
        .constant("DRAWS", spots::DRAWS as u32)
        .constant("STRIDE", spots::STRIDE)
        .constant("NARROW", NARROW)
        .constant("LEAST_FACING", spots::LEAST_COSINES[0])
        .constant("LEAST_CENTRAL", spots::LEAST_COSINES[1])
        .constant("ROUNDS", spots::ROUNDS as u32)
        .constant("FIRST_STEP", spots::STEPS[0])
        .constant("SHRINKING", spots::STEPS[1])
        .constant("ROUNDS_APART", spots::ROUNDS_APART as u32)
        .constant("FARTHEST", spots::FARTHEST)
}

device_struct! {
    /// A member without one has zeros.
    #[derive(Clone, Copy, Default, Pod, Zeroable)]
    pub(super) struct Scanner {
        place: [f64; 3],
        pub(super) certainty: u64,
    }
}

impl Scanner {
    pub(super) fn way_from<T: Coordinate>(&self, point: [T; 3]) -> Vec3 {
        offset(point.map(Into::into), self.place)
    }
}

fn grazes(spots: &Spots, eye: Vec3A) -> bool {
    spots.mean(|spot| spot.facing(eye)) < GRAZING
}

fn has_blind_cone(spots: &Spots, eye: Vec3A) -> bool {
    let ways = || spots.all.iter().map(|spot| (spot.place - eye).normalize_and_length());
    let mut axes = (1..=SPOTS).map(|key| spots.random_way(key as u64).normalize());
    axes.any(|axis| ways().all(|(way, range)| range < OWN_RIG || way.dot(axis) < BLIND))
}

/// A plane looks the same from a place and from its mirror image. Then the higher is taken.
fn eye_of(spots: &Spots, origin: Vec3A, up: Vec3A) -> Vec3A {
    let found = spots.search();
    let way = spots.mean(|spot| spot.normal_to(found)).normalize_or_zero();
    let mirrored = found - 2.0 * way.dot(found) * way;
    let is_higher = (mirrored - found).dot(up) > 0.0;
    let is_mirrored =
        spots.misfit(mirrored) < spots.misfit(found) + if is_higher { TIE } else { -TIE };
    let best = if is_mirrored { mirrored } else { found };
    let plain = spots.unevenness(None, |_| true).element_sum();
    let bound = spots.misfit(best).lerp(plain, LOST_AT_ORIGIN) + TIE;
    if spots.misfit(origin) < bound && !grazes(spots, origin) { origin } else { best }
}

/// A dense object in sparse surroundings also looks even from within, but the surroundings by themselves then look less so.
fn fits_far_half(spots: &Spots, eye: Vec3A) -> bool {
    let middle = spots.mean(|spot| spot.place.distance(eye).ln()).exp();
    let is_far = |spot: &Spot| spot.place.distance(eye) >= middle;
    spots.unevenness(Some(eye), is_far).y < spots.unevenness(None, is_far).y + MORE_IN_FAR_HALF
}

fn certainty_of(spots: &Spots, eye: Vec3A) -> u64 {
    let [seen, afar, plain] = [Some(eye), Some(AFAR * eye.normalize_or_zero()), None]
        .map(|from| spots.unevenness(from, |_| true));
    let is_lattice = (seen / plain.min(TIMES_AFAR * afar)).cmplt(Vec2::from(LEFT_BY_LATTICE)).all();
    if grazes(spots, eye) || !fits_far_half(spots, eye) {
        0
    } else if is_lattice {
        if spots.is_narrow(eye) { CERTAIN } else { LIKELY }
    } else if seen.y < AREAS_LEFT * plain.y.min(afar.y)
        && seen.y < plain.y - AREAS_GAINED
        && eye.length() < FARTHEST_BY_AREAS
        && spots.mean(|spot| spot.normal_to(eye)).length() < FLAT
    {
        LIKELY
    } else {
        0
    }
}

/// Cells leave it so. An object that was scanned from above is more even from afar.
fn is_even(spots: &Spots, eye: Vec3A) -> bool {
    let [afar, plain] =
        [Some(AFAR * eye.normalize_or_zero()), None].map(|from| spots.unevenness(from, |_| true).y);
    plain < afar + TIE
}

fn scanner_of<T: Coordinate>(
    task: Task<'_, T>,
    fitted: &Fitted,
    weighed: &Weighed,
    member: usize,
) -> Option<Scanner> {
    let (mut spots, first) = (
        Spots::of(task, fitted, weighed, member)?,
        task.points.point(task.tree.offsets.as_slice()[member]),
    );
    let origin = (Vec3A::from(offset(first, [T::zero(); 3])) - spots.centre) / spots.unit;
    let pyramid = Pyramid::around(&spots, origin).filter(|_| !grazes(&spots, origin));
    let (eye, certainty) = if pyramid.as_ref().is_some_and(|it| it.has_lattice(&spots)) {
        (origin, CERTAIN)
    } else {
        let eye = eye_of(&spots, origin, up_in(task.tree.dimensions).into());
        (eye, certainty_of(&spots, eye))
    };
    // Failing those, it may be a frame that was averaged in cells.
    let is_framed = |pyramid: &Pyramid| pyramid.has_corners(&spots) && is_even(&spots, origin);
    let (eye, to_fill) =
        if certainty == 0 { (origin, Some(pyramid.filter(is_framed)?)) } else { (eye, None) };

    let place = DVec3::from(first.map(Into::into)) + (spots.centre + eye * spots.unit).as_dvec3();
    let scanner = Scanner {
        place: if eye == origin { [0.0; 3] } else { place.into() },
        certainty: certainty.max(LIKELY),
    };
    spots.all.par_iter_mut().for_each(|spot| {
        spot.is_in_sight = spot.place.distance(eye) < OWN_RIG
            || Looker::new(task, weighed.spans.host(), spot.row, spot.normal.into())
                .sees_scanner(scanner, CLEAR_OF_NOISE);
    });
    let in_sight = spots.mean(|spot| f32::from(spot.is_in_sight));
    let has_shadow = spots.all.iter().any(|spot| !spot.is_in_sight && spot.facing(eye) > IN_SHADOW);
    let is_view = in_sight > IN_SIGHT[0]
        && (spots.is_narrow(eye) || has_shadow && has_blind_cone(&spots, eye));
    let certainty = if in_sight > IN_SIGHT[1] { scanner.certainty } else { LIKELY };
    (is_view && to_fill.is_none_or(|it| it.is_filled(&spots)))
        .then_some(Scanner { certainty, ..scanner })
}

/// One for each member.
pub(super) fn find<T: Coordinate>(
    cx: &AnyContext,
    task: Task<'_, T>,
    fitted: &Fitted,
    weighed: &Weighed,
) -> Result<AnyArray<Scanner>> {
    let mut scanners = cx.scratch().zeros(task.tree.offsets.members())?;
    scanners.host_mut().par_iter_mut().enumerate().for_each(|(member, scanner)| {
        *scanner = scanner_of(task, fitted, weighed, member).unwrap_or_default();
    });
    Ok(scanners)
}

/// Turns what still faces away from its scanner: all if that is certain, and else the points of small patches that see it.
pub(super) fn face<T: Coordinate>(
    task: Task<'_, T>,
    scanners: &[Scanner],
    spans: &[f32],
    is_on_large_patch: impl Fn(usize) -> bool + Sync,
    normals: &mut [f32],
) {
    let dimensions = task.tree.dimensions;
    normals.par_chunks_mut(dimensions).enumerate().for_each(|(row, own)| {
        let (scanner, normal) =
            (scanners[member_holding(&task.tree.offsets, row)], normal_at(own, dimensions, 0));
        let sees = || Looker::new(task, spans, row, normal).sees_scanner(scanner, CLEAR_OF_NOISE);
        let is_away =
            scanner.certainty != 0 && normal.dot(scanner.way_from(task.points.point(row))) < 0.0;
        if is_away && (scanner.certainty == CERTAIN || !is_on_large_patch(row) && sees()) {
            turn(own, dimensions, 0);
        }
    });
}
