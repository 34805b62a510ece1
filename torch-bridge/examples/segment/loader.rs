//! Batches of random windows, made by threads while the last step runs.

use std::f64::consts::TAU;
use std::sync::mpsc::{Receiver, sync_channel};
use std::thread::Scope;

use cuscratch_alloc::Offsets;
use fastrand::Rng;

use crate::scan::Tiles;
use crate::scene::between;

const THREADS: u64 = 3;
/// From the middle of a window to its edge, in voxels.
pub(crate) const REACH: f64 = 48.0;

pub(crate) struct Batch {
    /// In voxels, from the middle of their window.
    pub(crate) points: Vec<[f32; 3]>,
    pub(crate) classes: Vec<i64>,
    pub(crate) offsets: Offsets,
}

/// Adds a window around a random point, turned, mirrored, stretched, tilted and thinned.
fn add_window(batch: &mut Batch, tiles: &Tiles<'_>, voxel_size: f64, random: &mut Rng) {
    let scan = tiles.scan;
    let middle = scan.points[random.usize(..scan.points.len())];
    let ((sin, cos), mirror) =
        (between(random, 0.0, TAU).sin_cos(), if random.bool() { 1.0 } else { -1.0 });
    let [across, up] = [(); 2].map(|()| between(random, -0.25, 0.25).exp() / voxel_size);
    let (tilt, kept) = (between(random, 0.0, 0.1), between(random, 0.5, 1.5));
    let shift = [(); 3].map(|()| between(random, 0.0, 32.0));
    for row in
        tiles.around([middle[0], middle[1]], REACH * voxel_size).filter(|_| random.f64() < kept)
    {
        let [x, y, z] = [0, 1, 2].map(|axis| scan.points[row][axis] - middle[axis]);
        let [x, y] = [x * cos - y * sin, (x * sin + y * cos) * mirror].map(|c| c * across);
        batch
            .points
            .push([x + shift[0], y + shift[1], z * up + tilt * x + shift[2]].map(|c| c as f32));
        batch.classes.push(scan.classes[row].into());
    }
}

/// Endless batches of `windows` windows. The threads take turns, so a seed fixes their order, and
/// they end when the result is dropped.
pub(crate) fn batches<'a>(
    scope: &'a Scope<'a, '_>,
    scans: &'a [Tiles<'a>],
    voxel_size: f64,
    windows: usize,
    seed: u64,
) -> impl Iterator<Item = Batch> {
    let start = |thread| {
        let ((sender, receiver), mut random) =
            (sync_channel(2), Rng::with_seed(seed * THREADS + thread));
        scope.spawn(move || {
            loop {
                let mut batch =
                    Batch { points: vec![], classes: vec![], offsets: Offsets::uniform(0, 0)? };
                let ends = (0..windows).map(|_| {
                    add_window(
                        &mut batch,
                        &scans[random.usize(..scans.len())],
                        voxel_size,
                        &mut random,
                    );
                    batch.points.len()
                });
                batch.offsets = Offsets::new([0].into_iter().chain(ends))?;
                if sender.send(batch).is_err() {
                    return cuscratch_alloc::Result::<()>::Ok(());
                }
            }
        });
        receiver
    };
    let receivers: Vec<Receiver<Batch>> = (0..THREADS).map(start).collect();
    (0..).map_while(move |turn: usize| receivers[turn % receivers.len()].recv().ok())
}
