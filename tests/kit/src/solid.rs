//! Meshes on the host, and scans of all their triangles in f64.

use cuscratch::surface::{IsoOptions, Isosurface};
use cuscratch::topology::Grids;
use cuscratch::{AnyBuffer, AnyContext, Buffer};
use std::collections::{HashMap, HashSet};
use std::f64::consts::TAU;

use glam::{DVec3, Vec3};

use crate::random::Random;
use crate::triangle::squared_distance;

#[derive(Clone, Debug, Default)]
pub struct Solid {
    pub vertices: Vec<[f32; 3]>,
    pub triangles: Vec<[u32; 3]>,
}

pub fn wide(point: [f32; 3]) -> DVec3 {
    Vec3::from(point).as_dvec3()
}

impl From<(Vec<[f32; 3]>, Vec<[u32; 3]>)> for Solid {
    fn from((vertices, triangles): (Vec<[f32; 3]>, Vec<[u32; 3]>)) -> Self {
        Self { vertices, triangles }
    }
}

impl Solid {
    pub fn cuboid(low: [f32; 3], high: [f32; 3]) -> Self {
        let vertices =
            (0..8).map(|corner| [0, 1, 2].map(|axis| [low, high][corner >> axis & 1][axis]));
        let sides =
            [[0, 2, 3, 1], [4, 5, 7, 6], [0, 1, 5, 4], [2, 6, 7, 3], [0, 4, 6, 2], [1, 3, 7, 5]];
        Self {
            vertices: vertices.collect(),
            triangles: sides.into_iter().flat_map(|[a, b, c, d]| [[a, b, c], [a, c, d]]).collect(),
        }
    }

    /// With `12 * 4^splits` triangles.
    pub fn ball(centre: [f32; 3], radius: f32, splits: u32) -> Self {
        let cube = (0..splits).fold(Self::cuboid([-1.0; 3], [1.0; 3]), |cube, _| cube.split());
        cube.moved(|at| Vec3::from(centre) + radius * at.normalize())
    }

    pub fn moved(mut self, to: impl Fn(Vec3) -> Vec3) -> Self {
        self.vertices.iter_mut().for_each(|vertex| *vertex = to((*vertex).into()).into());
        self
    }

    /// Centred, with a longest side of 1.
    pub fn normalized(self) -> Self {
        let [low, high] = self.bounds();
        self.moved(|at| (at - (low + high) / 2.0) / (high - low).max_element())
    }

    /// With each triangle split in four.
    pub fn split(&self) -> Self {
        let (mut vertices, mut middles) = (self.vertices.clone(), HashMap::new());
        let mut middle = |a: u32, b: u32| {
            *middles.entry([a.min(b), a.max(b)]).or_insert_with(|| {
                vertices.push(
                    Vec3::from(vertices[a as usize]).midpoint(vertices[b as usize].into()).into(),
                );
                vertices.len() as u32 - 1
            })
        };
        let quarters = self.triangles.iter().flat_map(|&[a, b, c]| {
            let [ab, bc, ca] = [middle(a, b), middle(b, c), middle(c, a)];
            [[a, ab, ca], [ab, b, bc], [ca, bc, c], [ab, bc, ca]]
        });
        Self { triangles: quarters.collect(), vertices }
    }

    pub fn bounds(&self) -> [Vec3; 2] {
        let vertices = self.vertices.iter().map(|&at| Vec3::from(at));
        vertices.fold([Vec3::MAX, Vec3::MIN], |[low, high], at| [low.min(at), high.max(at)])
    }

    pub fn face(&self, face: usize) -> [DVec3; 3] {
        self.triangles[face].map(|row| wide(self.vertices[row as usize]))
    }

    pub fn faces(&self) -> impl Iterator<Item = [DVec3; 3]> {
        (0..self.triangles.len()).map(|face| self.face(face))
    }

    pub fn distance(&self, point: DVec3) -> f64 {
        self.faces()
            .map(|face| squared_distance(point.into(), face.map(Into::into)))
            .fold(f64::INFINITY, f64::min)
            .sqrt()
    }

    pub fn winding(&self, point: DVec3) -> f64 {
        let of_face = |face: [DVec3; 3]| {
            let [a, b, c] = face.map(|corner| (corner - point).normalize_or_zero());
            a.dot(b.cross(c)).atan2(1.0 + a.dot(b) + b.dot(c) + c.dot(a))
        };
        self.faces().map(of_face).sum::<f64>() / TAU
    }

    /// The least `t` from 0 on, with each triangle grown by `margin` of its heights, or shrunk.
    pub fn first_hit(&self, origin: DVec3, direction: DVec3, margin: f64) -> f64 {
        let hits = self.faces().filter_map(|[a, b, c]| {
            let (normal, turned) = ((b - a).cross(c - a), (a - origin).cross(direction));
            let [t, u, v] = [normal.dot(a - origin), turned.dot(c - a), turned.dot(a - b)]
                .map(|it| it / normal.dot(direction));
            (t >= 0.0 && [u, v, 1.0 - u - v].iter().all(|&weight| weight >= -margin)).then_some(t)
        });
        hits.fold(f64::INFINITY, f64::min)
    }
}

impl Solid {
    /// Each member's surface at the level 0.
    pub fn marched(
        cx: &AnyContext,
        grids: &Grids,
        values: &Buffer<f32, AnyBuffer>,
    ) -> cuscratch::Result<Vec<Self>> {
        Self::members(&cuscratch::surface::marching_cubes(
            cx,
            grids,
            values,
            IsoOptions::default(),
        )?)
    }

    pub fn members(found: &Isosurface<[f32; 3], AnyBuffer>) -> cuscratch::Result<Vec<Self>> {
        let (vertices, triangles) = (found.vertices.to_vec()?, found.triangles.to_vec()?);
        let members = found.vertex_offsets.ranges().zip(found.triangle_offsets.ranges());
        Ok(members
            .map(|(own, faces)| (vertices[own].to_vec(), triangles[faces].to_vec()).into())
            .collect())
    }

    pub fn and(mut self, other: Self) -> Self {
        self.triangles.extend(
            other.triangles.iter().map(|face| face.map(|row| row + self.vertices.len() as u32)),
        );
        self.vertices.extend(other.vertices);
        self
    }

    pub fn inside_out(mut self) -> Self {
        self.triangles.iter_mut().for_each(|face| face.reverse());
        self
    }

    /// Without the triangles that reach above `z`.
    pub fn opened(mut self, z: f32) -> Self {
        self.triangles.retain(|face| face.iter().all(|&row| self.vertices[row as usize][2] <= z));
        self
    }

    /// With three vertices of its own for each triangle, as in an STL.
    pub fn loosened(&self) -> Self {
        let rows = self.triangles.as_flattened().iter();
        let vertices = rows.map(|&row| self.vertices[row as usize]).collect();
        Self {
            vertices,
            triangles: (0..self.triangles.len() as u32)
                .map(|i| [0, 1, 2].map(|j| 3 * i + j))
                .collect(),
        }
    }

    pub fn area(&self) -> f64 {
        self.faces().map(|[a, b, c]| (b - a).cross(c - a).length() / 2.0).sum()
    }

    /// Points at random, evenly over its area, and their faces' normals.
    pub fn drawn(&self, random: &mut Random, len: usize) -> (Vec<[f32; 3]>, Vec<[f32; 3]>) {
        let areas = self.faces().map(|[a, b, c]| (b - a).cross(c - a).length());
        let sums = Vec::from_iter(
            areas.scan(0.0, |sum, area| Some(std::mem::replace(sum, *sum + area) + area)),
        );
        let draw = |_| {
            let [place, u, v] = random.points(1)[0].map(f64::from);
            let [a, b, c] =
                self.face(sums.partition_point(|&sum| sum <= place * sums[sums.len() - 1]));
            let (point, normal) =
                (a.lerp(b.lerp(c, v), u.sqrt()), (b - a).cross(c - a).normalize());
            (point.as_vec3().to_array(), normal.as_vec3().to_array())
        };
        (0..len).map(draw).unzip()
    }

    /// The sets of triangles that are connected through their vertices.
    pub fn parts(&self) -> usize {
        let mut around = vec![Vec::new(); self.vertices.len()];
        for face in &self.triangles {
            face.iter().for_each(|&row| around[row as usize].extend(face));
        }
        let empty_part = |first: &usize| {
            let mut open: Vec<u32> = std::mem::take(&mut around[*first]);
            let is_new = !open.is_empty();
            while let Some(row) = open.pop() {
                open.append(&mut around[row as usize]);
            }
            is_new
        };
        (0..self.vertices.len()).filter(empty_part).count()
    }

    /// The ends of the edges that have more than two triangles.
    pub fn junctions(&self) -> Vec<DVec3> {
        let mut counts = HashMap::new();
        for [a, b] in self.triangles.iter().flat_map(|&[a, b, c]| [[a, b], [b, c], [c, a]]) {
            *counts.entry([a.min(b), a.max(b)]).or_insert(0) += 1;
        }
        let ends = counts.into_iter().filter(|&(_, count)| count > 2).flat_map(|(ends, _)| ends);
        ends.map(|row| wide(self.vertices[row as usize])).collect()
    }

    /// The vertices at which three or more edges turn by over `angle`.
    pub fn corners(&self, angle: f64) -> Vec<[f32; 3]> {
        let (mut normals, mut creases) = (HashMap::new(), vec![0; self.vertices.len()]);
        for (&[i, j, k], [a, b, c]) in self.triangles.iter().zip(self.faces()) {
            let normal = (b - a).cross(c - a);
            for [from, to] in [[i, j], [j, k], [k, i]] {
                let other = normals.insert([from.min(to), from.max(to)], normal);
                if other.is_some_and(|other| normal.angle_between(other) > angle) {
                    creases[from as usize] += 1;
                    creases[to as usize] += 1;
                }
            }
        }
        self.vertices
            .iter()
            .zip(creases)
            .filter(|&(_, count)| count >= 3)
            .map(|(&at, _)| at)
            .collect()
    }

    /// Panics if two vertices coincide, or a triangle has no area.
    #[track_caller]
    pub fn assert_proper(&self) {
        let places =
            HashSet::<_>::from_iter(self.vertices.iter().map(|at| at.map(|c| (c + 0.0).to_bits())));
        assert_eq!(places.len(), self.vertices.len(), "vertices coincide");
        assert!(
            self.faces().all(|[a, b, c]| (b - a).cross(c - a) != DVec3::ZERO),
            "a triangle has no area"
        );
    }

    /// It is positive if the mesh winds outward. Panics unless each edge has one triangle on either side,
    /// and each vertex is used.
    #[track_caller]
    pub fn closed_volume(&self) -> f64 {
        let (mut edges, mut is_used) = (HashMap::new(), vec![false; self.vertices.len()]);
        for edge in self.triangles.iter().flat_map(|&[a, b, c]| [[a, b], [b, c], [c, a]]) {
            *edges.entry(edge).or_insert(0) += 1;
            is_used[edge[0] as usize] = true;
        }
        assert!(
            edges.iter().all(|(&[a, b], &count)| count == 1 && edges.contains_key(&[b, a])),
            "it is not closed"
        );
        assert!(is_used.into_iter().all(|is_used| is_used));
        self.faces().map(|[a, b, c]| a.dot(b.cross(c))).sum::<f64>() / 6.0
    }
}
