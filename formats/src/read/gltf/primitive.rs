//! The parts of a glTF mesh, and their vertices in a pose.

use cuscratch_base::Result;
use glam::{DMat3, DMat4, DVec3};
use gltf::json::mesh::{self, Mode, Semantic};
use gltf::json::validation::Checked::Valid;

use super::asset::{Asset, Numbers, part};
use crate::parse::{Polygons, Reading, Rows, ensure, fault};

pub(super) const COLUMNS: [&str; 9] = ["x", "y", "z", "nx", "ny", "nz", "red", "green", "blue"];

/// How one copy of a mesh is shown.
pub(super) struct Pose<'a> {
    /// Of the morph targets.
    pub(super) weights: &'a [f64],
    /// Empty if it has no skin.
    pub(super) joints: &'a [DMat4],
    pub(super) node: DMat4,
    pub(super) instance: DMat4,
}

pub(super) struct Primitive<'a> {
    mode: Mode,
    positions: Numbers<'a>,
    normals: Option<Numbers<'a>>,
    colors: Option<Numbers<'a>>,
    indices: Option<Numbers<'a>>,
    /// What each morph target adds to the positions and to the normals. Most have no weight, and need not be sound.
    targets: Vec<[Option<Result<Numbers<'a>>>; 2]>,
    /// Four joints for each vertex, and their weights.
    influences: Vec<Result<[Numbers<'a>; 2]>>,
}

fn used<T>(part: &Result<T>) -> Result<&T> {
    part.as_ref().map_err(|cause| fault!("{cause}"))
}

impl<'a> Primitive<'a> {
    /// Those of a mesh that have positions.
    pub(super) fn all(asset: &'a Asset<'_>, index: usize) -> Result<Vec<Self>> {
        let (mesh, mut primitives): (mesh::Mesh, _) = (part!(asset, "meshes", index)?, Vec::new());
        for mesh::Primitive { attributes, indices, mode, targets, .. } in mesh.primitives {
            let accessor = |name| attributes.get(&Valid(name)).map(|it| it.value());
            let positions =
                accessor(Semantic::Positions).map(|at| asset.numbers(at, 3)).transpose()?;
            let Some(positions) = positions.filter(|it| it.count > 0) else { continue };
            let Valid(mode) = mode else {
                return Err(fault!("its mesh {index} has an unknown mode"));
            };
            let for_each_vertex = |at: usize, width: usize| {
                let numbers = asset.numbers(at, width)?;
                ensure!(
                    numbers.count == positions.count,
                    "its accessor {at} does not fit its mesh"
                );
                Ok(numbers)
            };
            let optional = |name| for_each_vertex(accessor(name)?, 3).ok();
            let targets = targets.into_iter().flatten().map(|target| {
                [target.positions, target.normals].map(|it| Some(for_each_vertex(it?.value(), 3)))
            });
            let sets = (0..).map_while(|set| {
                accessor(Semantic::Joints(set)).zip(accessor(Semantic::Weights(set)))
            });
            let influences = sets.map(|(joints, weights)| {
                Ok([for_each_vertex(joints, 4)?, for_each_vertex(weights, 4)?])
            });
            primitives.push(Self {
                mode,
                normals: optional(Semantic::Normals),
                colors: optional(Semantic::Colors(0)),
                indices: indices.map(|it| asset.numbers(it.value(), 1)).transpose()?,
                targets: targets.collect(),
                influences: influences.collect(),
                positions,
            });
        }
        Ok(primitives)
    }

    pub(super) fn vertices(&self) -> usize {
        self.positions.count
    }

    pub(super) fn corners(&self) -> usize {
        self.indices.as_ref().unwrap_or(&self.positions).count
    }

    /// How many lists a vertex may be computed from, besides its own.
    pub(super) fn deformations(&self) -> usize {
        self.targets.len() + self.influences.len()
    }

    /// A vertex that follows joints takes no notice of its node.
    fn place(&self, pose: &Pose<'_>, row: usize) -> Result<DMat4> {
        let (mut sum, mut total) = (DMat4::ZERO, 0.0);
        for set in self.influences.iter().filter(|_| !pose.joints.is_empty()) {
            let [joints, weights] = used(set)?.each_ref().map(|list| list.row::<4>(row));
            for (joint, weight) in
                joints.into_iter().zip(weights).filter(|&(_, weight)| weight != 0.0)
            {
                let place = pose.joints.get(joint as usize);
                sum += *place.ok_or_else(|| {
                    fault!("a vertex follows joint {joint}, which its skin lacks")
                })? * weight;
                total += weight;
            }
        }
        Ok(if total == 0.0 { pose.node } else { sum / total } * pose.instance)
    }

    /// Of the positions, and of the normals.
    fn morphs(&self, pose: &Pose<'_>) -> Result<[Vec<(f64, &Numbers<'a>)>; 2]> {
        let mut morphs = [Vec::new(), Vec::new()];
        for (target, &weight) in
            self.targets.iter().zip(pose.weights).filter(|(_, weight)| **weight != 0.0)
        {
            for (list, morphs) in target.iter().zip(&mut morphs) {
                morphs.extend(list.as_ref().map(used).transpose()?.map(|list| (weight, list)));
            }
        }
        Ok(morphs)
    }

    pub(super) fn add_vertices(
        &self,
        pose: &Pose<'_>,
        rows: &mut Rows,
        job: &mut Reading<'_>,
    ) -> Result<()> {
        let morphs = self.morphs(pose)?;
        (0..self.positions.count).try_for_each(|row| {
            let place = self.place(pose, row)?;
            let [step, turn] = morphs.each_ref().map(|all| {
                all.iter().map(|(weight, list)| *weight * list.vector(row)).sum::<DVec3>()
            });
            let vectors = [
                Some((place * (self.positions.vector(row) + step).extend(1.0)).truncate()),
                self.normals
                    .as_ref()
                    .map(|all| turned(DMat3::from_mat4(place), all.vector(row) + turn)),
                self.colors.as_ref().map(|all| all.vector(row).clamp(DVec3::ZERO, DVec3::ONE)),
            ];
            rows.push(|column| vectors[column / 3].map_or(f64::NAN, |it| it[column % 3]), job)
        })
    }

    /// Its vertices start at the row `first`. Points and lines have no faces.
    pub(super) fn add_faces(
        &self,
        first: usize,
        pose: &Pose<'_>,
        polygons: &mut Polygons,
        job: &mut Reading<'_>,
    ) -> Result<()> {
        let (count, places): (_, fn(usize) -> [usize; 3]) = match self.mode {
            Mode::Triangles => (self.corners() / 3, |i| [3 * i, 3 * i + 1, 3 * i + 2]),
            Mode::TriangleStrip => {
                (self.corners().saturating_sub(2), |i| [i, i + 1 + i % 2, i + 2 - i % 2])
            }
            Mode::TriangleFan => (self.corners().saturating_sub(2), |i| [i + 1, i + 2, 0]),
            _ => return Ok(()),
        };
        let row = |place: usize| {
            let index = self.indices.as_ref().map_or(place as f64, |it| it.get(place, 0));
            let is_own = (0.0..self.positions.count as f64).contains(&index);
            if is_own { first as f64 + index } else { f64::NAN }
        };
        let mirrors = DMat3::from_mat4(self.place(pose, 0)?).determinant() < 0.0;
        (0..count).map(places).try_for_each(|[a, b, c]| {
            polygons.add_face(if mirrors { [a, c, b] } else { [a, b, c] }.map(row), job)
        })
    }
}

/// A normal of what `axes` have turned and stretched. They may flatten it, and then have no inverse.
fn turned(axes: DMat3, normal: DVec3) -> DVec3 {
    let DMat3 { x_axis: x, y_axis: y, z_axis: z } = axes;
    let duals = DMat3::from_cols(y.cross(z), z.cross(x), x.cross(y));
    (duals * normal).normalize_or_zero() * if axes.determinant() < 0.0 { -1.0 } else { 1.0 }
}
