//! The twin of `measure.cu`.

use cuscratch_bvh::Coordinate;
use glam::Vec3;
use rayon::prelude::*;

use super::tears::{BY_SHEET, HELD, LOOSE};
use super::{
    ACROSS_GAPS, Asked, COMPANY, FACING, HALF_WIDTH, LEAST_COMPANY, Measured, NEIGHBORS,
    PAST_EDGES, SURE_COMPANY, SWELLING, Scale, Scan, THIN,
};

/// What the nearest points say of a centre, in the world's units.
struct Fit {
    /// The widest of theirs.
    spacing: f32,
    distance: f32,
    /// The least of that and the distances from the points' planes.
    closest: f32,
    /// The distances of the first point and the last.
    nearest: f32,
    farthest: f32,
    /// Whether it has all its points, their normals say something, and the first has company.
    is_sound: bool,
    company: u32,
    facing: [i8; 3],
    traits: u8,
}

impl Fit {
    fn new<T: Coordinate>(
        scan: &Scan<'_, T>,
        asked: &Asked<'_, T>,
        cell: usize,
        scale: &Scale,
    ) -> Option<Self> {
        let (unit, mut company) = (scale.voxel_size, 0);
        let rows = &asked.nearest.host()[cell * asked.listed..][..scale.neighbors as usize];
        let rows = &rows[..rows.partition_point(|&row| row >= 0)];
        let spacings = rows.iter().map(|&row| asked.spacings.host()[row as usize]);
        let spacing = spacings.fold(scale.spacing, f32::max).min(scale.widest);
        let counted = rows.iter().filter(|&&row| asked.spacings.host()[row as usize] >= 0.0);
        let way_from = |row: i64| {
            let (centre, point) = (asked.centres.host()[cell], scan.points.host()[row as usize]);
            Vec3::from([0, 1, 2].map(|axis| (centre[axis] - point[axis]).into() as f32)) / unit
        };
        let (first, farthest) =
            (way_from(*counted.clone().next()?), way_from(*rows.last()?).length_squared());
        let range = (farthest - first.length_squared()).max(f32::MIN_POSITIVE);

        let (mut total, mut place, mut normal, mut spread, mut flare, mut closest) =
            (0.0, Vec3::ZERO, Vec3::ZERO, 0.0, 0.0, f32::MAX);
        for &row in counted {
            let (way, own) =
                (way_from(row), Vec3::from(scan.normals.host()[row as usize]).normalize_or_zero());
            let (weight, offset) = (
                (1.0 - (way.length_squared() - first.length_squared()) / range)
                    .clamp(0.0, 1.0)
                    .powi(2),
                first - way,
            );
            (total, place, normal) =
                (total + weight, place + weight * offset, normal + weight * own);
            (spread, flare) =
                (spread + weight * offset.length_squared(), flare + weight * offset.dot(own));
            company += u32::from(offset.length() * unit <= COMPANY * spacing);
            closest = closest.min(way.dot(own).abs());
        }
        let (place, normal) = (place / total, normal / total);
        let (spread, way) = ((spread / total - place.length_squared()).max(0.0), first - place);
        let curvature =
            (flare / total - place.dot(normal)) / (spread + 1e-4 * range).max(f32::MIN_POSITIVE);
        let level = normal.dot(way) + curvature * (way.length_squared() - spread) / 2.0;
        let slopes = (normal + curvature * way).length()
            + (normal.length_squared() + curvature * curvature * spread).sqrt();
        let thinness = ((THIN[0] - normal.length()) / (THIN[0] - THIN[1])).clamp(0.0, 1.0);
        let swelling = if curvature > 0.0 { SWELLING * thinness } else { 0.0 };
        let distance = 2.0 * level / slopes.max(f32::MIN_POSITIVE) - swelling;
        let is_by_sheet = asked.spacings.host()[rows[0] as usize] > 0.0;
        let times = if closest > normal.normalize_or_zero().abs().element_sum() { 2 } else { 1 };
        let way_of = |c: f32| times * (i8::from(c > FACING) - i8::from(c < -FACING));
        Some(Self {
            facing: normal.to_array().map(way_of),
            traits: BY_SHEET * u8::from(is_by_sheet)
                + LOOSE * u8::from(first.length() * unit > HELD * scale.spacing),
            spacing,
            distance: distance * unit,
            closest: closest.min(distance.abs()) * unit,
            nearest: first.length() * unit,
            farthest: farthest.sqrt() * unit,
            is_sound: rows.len() >= NEIGHBORS as usize && slopes > 0.0 && company >= LEAST_COMPANY,
            company,
        })
    }

    /// The cell's distance, whether it is kept, and whether it is far.
    fn judge(&self, scale: &Scale) -> (f32, bool, bool) {
        let (unit, farthest) = (scale.voxel_size, scale.farthest(self.spacing));
        let is_near = self.closest <= HALF_WIDTH * unit + scale.slack;
        if scale.slack > 0.0 {
            return (0.0, is_near && self.nearest <= farthest + scale.slack, false);
        }
        let [nearest, distance] = [self.nearest, self.distance].map(|length| length / unit);
        let gap = (nearest * nearest - distance * distance).max(0.0).sqrt() * unit;
        let is_stray = !self.is_sound || self.farthest > 2.0 * farthest;
        (
            distance.clamp(-HALF_WIDTH, HALF_WIDTH) * unit,
            is_near && gap <= ACROSS_GAPS * self.spacing && !is_stray,
            gap > PAST_EDGES * self.spacing + unit || self.company < SURE_COMPANY,
        )
    }
}

pub(super) fn measure<T: Coordinate>(
    scan: &Scan<'_, T>,
    asked: &Asked<'_, T>,
    measured: &mut Measured,
) {
    for (rows, scale) in asked.offsets.ranges().zip(asked.scales) {
        let distances = &mut measured.distances.host_mut()[rows.clone()];
        let [is_kept, is_far, traits] =
            [&mut measured.is_kept, &mut measured.is_far, &mut measured.traits]
                .map(|all| &mut all.host_mut()[rows.clone()]);
        let facings = &mut measured.facings.host_mut()[rows.clone()];
        (rows, distances, is_kept, is_far, facings, traits).into_par_iter().for_each(
            |(cell, distance, is_kept, is_far, facing, traits)| {
                let found;
                (found, *facing, *traits) = Fit::new(scan, asked, cell, scale)
                    .map(|fit| (fit.judge(scale), fit.facing, fit.traits))
                    .unwrap_or_default();
                (*distance, *is_kept, *is_far) = (found.0, found.1.into(), found.2.into());
            },
        );
    }
}
