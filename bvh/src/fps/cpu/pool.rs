//! Approximate sampling, in steps over a pool of candidates.

use super::field::{Field, PICKED};
use crate::fps::{
    Approximation, CANDIDATE_SHARE, POOL_SIZE, RAMP, SECTIONS, SMALL_SAMPLE, squared_distance,
};

#[derive(Clone, Copy)]
struct Entry {
    position: [f32; 3],
    distance: f32,
    index: u32,
    /// In the field.
    place: usize,
}

/// The first of `items` with the greatest distance.
fn farthest(items: impl Iterator<Item = usize>, distance: impl Fn(usize) -> f32) -> Option<usize> {
    items.reduce(|best, item| if distance(item) > distance(best) { item } else { best })
}

/// A small sample's points by their index, or the farthest point of each run of a large one.
fn gather(field: &Field<'_>) -> Vec<Entry> {
    let len = field.points.len();
    let run = if len <= SMALL_SAMPLE { 1 } else { len.div_ceil(POOL_SIZE) };
    let places = (0..len)
        .step_by(run)
        .filter_map(|first| farthest(first..len.min(first + run), |place| field.distances[place]));
    let mut pool = Vec::from_iter(places.map(|place| {
        let (point, distance) = (field.points[place], field.distances[place]);
        Entry { position: point.position, distance, index: point.index, place }
    }));
    if run == 1 {
        pool.sort_unstable_by_key(|entry| entry.index);
    }
    pool
}

/// Takes up to `allowed` anchors, and none that is nearer than `bound`, which the first step sets.
fn step(
    pool: &mut [Entry],
    settings: Approximation,
    bound: &mut Option<f32>,
    allowed: usize,
) -> Vec<Entry> {
    let section = pool.len().div_ceil(SECTIONS);
    let mut candidates = Vec::from_iter((0..pool.len()).step_by(section).filter_map(|first| {
        farthest(first..pool.len().min(first + section), |entry| pool[entry].distance)
    }));
    candidates.sort_by(|&a, &b| pool[b].distance.total_cmp(&pool[a].distance));
    let best = pool[candidates[0]].distance;
    let bound = *bound.get_or_insert(CANDIDATE_SHARE * best);
    candidates.truncate(settings.r * settings.c);
    candidates.retain(|&entry| pool[entry].distance >= bound);
    candidates.sort_unstable();

    let mut taken = Vec::new();
    while let Some(next) = farthest(candidates.iter().copied(), |entry| pool[entry].distance)
        && taken.len() < settings.r.min(allowed)
        && (taken.is_empty() || pool[next].distance > settings.alpha * best)
    {
        let anchor = pool[next];
        for entry in &mut *pool {
            entry.distance = entry.distance.min(squared_distance(entry.position, anchor.position));
        }
        pool[next].distance = PICKED;
        taken.push(anchor);
    }
    taken
}

pub(super) fn pick(field: &mut Field<'_>, settings: Approximation, start: u32, picks: &mut [i64]) {
    picks[0] = start.into();
    field.add(start);
    let (is_complete, mut picked, mut pool) =
        (field.points.len() <= SMALL_SAMPLE, 1, gather(field));
    while picked < picks.len() {
        let (end, mut bound) = (picks.len().min(picked + 1 + picked / RAMP), None);
        loop {
            let taken = step(&mut pool, settings, &mut bound, end - picked);
            for anchor in &taken {
                field.distances[anchor.place] = PICKED;
                field.add(anchor.index);
                picks[picked] = anchor.index.into();
                picked += 1;
            }
            if is_complete || taken.is_empty() {
                break;
            }
        }
        if !is_complete {
            pool = gather(field);
        }
    }
}
