//! The demo's meshes.

use std::f32::consts::TAU;

use glam::Vec2;

pub(super) const CENTRE: f32 = 2.0;
const AROUND: u32 = 320;
const ACROSS: u32 = 48;
const TUBE_RADIUS: f32 = 0.3;
const WINDINGS: f32 = 7.0;

pub(super) type HostMesh = (Vec<[f32; 3]>, Vec<[u32; 3]>);

/// A tube of `radius` that winds around the unit circle, `apart` from it.
fn ring(radius: f32, apart: f32) -> HostMesh {
    let cells = || (0..AROUND).flat_map(|i| (0..ACROSS).map(move |j| (i, j)));
    let vertices = cells().map(|(i, j)| {
        let (around, across) = (TAU * i as f32 / AROUND as f32, TAU * j as f32 / ACROSS as f32);
        let section = Vec2::X
            + apart * Vec2::from_angle(WINDINGS * around)
            + radius * Vec2::from_angle(across);
        ((section.x * Vec2::from_angle(around)).extend(section.y) + CENTRE).to_array()
    });
    let at = |i: u32, j: u32| i % AROUND * ACROSS + j % ACROSS;
    let triangles = cells().flat_map(|(i, j)| {
        [[at(i, j), at(i + 1, j), at(i + 1, j + 1)], [at(i, j), at(i + 1, j + 1), at(i, j + 1)]]
    });
    (vertices.collect(), triangles.collect())
}

pub(super) fn torus() -> HostMesh {
    ring(TUBE_RADIUS, 0.0)
}

/// It winds around the torus, half sunk into it.
pub(super) fn coil() -> HostMesh {
    ring(TUBE_RADIUS / 2.0, TUBE_RADIUS)
}
