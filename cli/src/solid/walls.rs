//! How thick a solid is, from rays that go straight in at points all over its surface.

use cuscratch::bvh::{MeshBvh, RayOptions};
use cuscratch::prelude::*;
use cuscratch::{AnyBuffer, Result};
use glam::{DVec3, Vec3};

use super::{Role, Solid};
use crate::runner::CliContext;

/// For each mesh.
const POINTS: usize = 4096;
/// How far from a face its sides are looked at, in lengths of the solid.
const STEP: f32 = 2e-6;
/// A ray goes on through so many buried faces.
const MOST_FACES: usize = 6;

/// A piece of the surface.
#[derive(Clone, Copy)]
struct Wall {
    thickness: f64,
    area: f64,
}

/// From the thinnest. Buried faces have none, and a wall whose far side was not found is infinitely thick.
pub(super) struct Walls(Vec<Wall>);

/// A solid's meshes, centred and scaled to a longest side of 1.
struct Trees<'a> {
    cx: &'a CliContext,
    trees: Vec<(Role, MeshBvh<3, AnyBuffer>)>,
}

impl Trees<'_> {
    fn are_inside(&self, points: impl Iterator<Item = Vec3>) -> Result<Vec<bool>> {
        let points = self.cx.upload(&Vec::from_iter(points.map(<[f32; 3]>::from)))?;
        let mut all = vec![false; points.len()];
        for (role, tree) in &self.trees {
            let distances = bvh::signed_distances(self.cx, tree, &points)?.distances.to_vec()?;
            for (is_inside, distance) in all.iter_mut().zip(distances) {
                *is_inside = match role {
                    Role::Plus => *is_inside || distance < 0.0,
                    Role::Minus => *is_inside && distance >= 0.0,
                    Role::Within => *is_inside && distance < 0.0,
                };
            }
        }
        Ok(all)
    }

    /// How far each ray goes to a face of any mesh.
    fn cast(&self, rays: &[Ray]) -> Result<Vec<f32>> {
        let upload = |part: fn(&Ray) -> Vec3| {
            self.cx.upload(&Vec::from_iter(rays.iter().map(|ray| part(ray).to_array())))
        };
        let (origins, directions) = (upload(Ray::tip)?, upload(|ray| ray.direction)?);
        let mut nearest = vec![f32::INFINITY; rays.len()];
        for (_, tree) in &self.trees {
            let hits = bvh::cast_rays(self.cx, tree, &origins, &directions, RayOptions::default())?;
            nearest
                .iter_mut()
                .zip(hits.t.to_vec()?)
                .for_each(|(nearest, t)| *nearest = nearest.min(t));
        }
        Ok(nearest)
    }
}

#[derive(Clone, Copy)]
struct Ray {
    origin: Vec3,
    direction: Vec3,
    /// To the last face that it has met.
    length: f32,
    area: f64,
}

impl Ray {
    /// Just past that face.
    fn tip(&self) -> Vec3 {
        self.origin + self.direction * (self.length + STEP)
    }

    fn reversed(self) -> Self {
        Self { direction: -self.direction, ..self }
    }
}

/// Along the normals, at points that stand for equal areas.
fn spread_over(faces: impl Iterator<Item = [DVec3; 3]> + Clone) -> Vec<Ray> {
    let flux_of = |[a, b, c]: [DVec3; 3]| (b - a).cross(c - a) / 2.0;
    let area = faces.clone().map(|face| flux_of(face).length()).sum::<f64>() / POINTS as f64;
    let (mut rays, mut passed) = (Vec::new(), 0.0);
    for face @ [a, b, c] in faces {
        passed += flux_of(face).length();
        while (rays.len() as f64 + 0.5) * area < passed {
            // The plastic number's powers fill a square evenly, which folds into a triangle.
            let [u, v] =
                [0.754_877_666, 0.569_840_291].map(|step| (0.3 + step * rays.len() as f64).fract());
            let [u, v] = if u + v > 1.0 { [1.0 - u, 1.0 - v] } else { [u, v] };
            let origin = (a + (b - a) * u + (c - a) * v).as_vec3();
            rays.push(Ray {
                origin,
                direction: flux_of(face).normalize().as_vec3(),
                length: 0.0,
                area,
            });
        }
    }
    rays
}

impl Walls {
    /// The solid's box must have a size.
    pub(super) fn of(cx: &CliContext, solid: &Solid<'_>) -> Result<Self> {
        let [low, high] = solid.bounds();
        let side = (high - low).max_element();
        let scaled = |at: DVec3| {
            ((at - low.midpoint(high)) / side).clamp(DVec3::splat(-1e8), DVec3::splat(1e8))
        };
        let (mut trees, mut rays) = (Trees { cx, trees: Vec::new() }, Vec::new());
        for &(role, mesh) in &solid.meshes {
            let vertices = Vec::from_iter(
                mesh.positions.iter().map(|&at| scaled(at.into()).as_vec3().to_array()),
            );
            trees.trees.push((
                role,
                bvh::build_mesh(cx, &cx.upload(&vertices)?, &cx.upload(mesh.triangles)?)?,
            ));
            rays.extend(spread_over(mesh.corners().map(|face| face.map(scaled))));
        }

        let ahead = trees.are_inside(rays.iter().map(Ray::tip))?;
        let behind = trees.are_inside(rays.iter().map(|ray| ray.reversed().tip()))?;
        let exposed =
            rays.into_iter().zip(ahead).zip(behind).filter(|&((_, ahead), behind)| ahead != behind);
        let mut rays = Vec::from_iter(
            exposed.map(|((ray, ahead), _)| if ahead { ray } else { ray.reversed() }),
        );
        let wall_of = |ray: &Ray, length: f32| Wall {
            thickness: f64::from(length) * side,
            area: ray.area * side * side,
        };
        let mut walls = Vec::new();
        for _ in 0..MOST_FACES {
            let lengths = trees.cast(&rays)?;
            rays.iter_mut().zip(lengths).for_each(|(ray, length)| ray.length += length + STEP);
            walls.extend(
                rays.extract_if(.., |ray| ray.length.is_infinite())
                    .map(|ray| wall_of(&ray, ray.length)),
            );
            let mut go_on = trees.are_inside(rays.iter().map(Ray::tip))?.into_iter();
            walls.extend(
                rays.extract_if(.., |_| go_on.next() == Some(false))
                    .map(|ray| wall_of(&ray, ray.length)),
            );
        }
        walls.extend(rays.iter().map(|ray| wall_of(ray, f32::INFINITY)));
        // What an offset takes away whole is meant to go.
        walls.iter_mut().for_each(|wall| wall.thickness -= solid.thinning());
        walls.retain(|wall| wall.thickness > 0.0);
        walls.sort_by(|a, b| a.thickness.total_cmp(&b.thickness));
        Ok(Self(walls))
    }

    pub(super) fn area(&self) -> f64 {
        self.0.iter().map(|wall| wall.area).sum()
    }

    /// The thickness below which `share` of the area lies, leaving out walls that are thinner than `least`.
    pub(super) fn thinnest(&self, share: f64, least: f64) -> f64 {
        let mut left = share * self.area();
        let mut counted = self.0.iter().filter(|wall| wall.thickness >= least);
        let passes = |wall: &&Wall| {
            left -= wall.area;
            left < 0.0
        };
        counted.find(passes).map_or(f64::INFINITY, |wall| wall.thickness)
    }

    /// Of the walls that are thinner than `thickness`. Each has two sides.
    pub(super) fn volume_below(&self, thickness: f64) -> f64 {
        self.0
            .iter()
            .take_while(|wall| wall.thickness < thickness)
            .map(|wall| wall.area * wall.thickness / 2.0)
            .sum()
    }
}
