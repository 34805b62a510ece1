//! glTF, as text or binary: all meshes of a scene as one, in the pose that they have with no animation.

mod asset;
mod buffers;
mod primitive;
mod scene;

use std::collections::hash_map::{Entry, HashMap};

use cuscratch_base::Result;

use self::asset::{Asset, index, items};
use self::primitive::{COLUMNS, Pose, Primitive};
use self::scene::Scene;
use crate::Geometry;
use crate::parse::{Column, Polygons, Reading, Rows, ensure};

pub(super) fn read(bytes: &[u8], job: &mut Reading<'_>) -> Result<Geometry> {
    let asset = Asset::open(bytes, job)?;
    let (scene, mut meshes, mut skins) = (Scene::of(&asset)?, HashMap::new(), HashMap::new());
    // A small file can place one mesh very many times. A deformation counts as a byte, which bounds the time.
    let (mut vertices, mut due) = (0usize, 0usize);
    for shown in &scene.shown {
        if let Entry::Vacant(entry) = meshes.entry(shown.mesh) {
            entry.insert(Primitive::all(&asset, shown.mesh)?);
        }
        if let Some(Entry::Vacant(entry)) = shown.node.get("skin").map(|it| skins.entry(index(it)))
        {
            let skin = *entry.key();
            entry.insert(scene.joints(&asset, skin, job)?);
        }
        for primitive in &meshes[&shown.mesh] {
            let each = primitive.vertices() * (size_of::<[f64; 3]>() + primitive.deformations())
                + primitive.corners() * size_of::<u32>();
            due = due.saturating_add(each.saturating_mul(shown.copies()));
            job.admit(due as u64)?;
            vertices += primitive.vertices() * shown.copies();
        }
    }
    ensure!(vertices > 0, "its scene has no meshes");

    let mut rows = Rows::new(&COLUMNS.map(|name| Column::new(name, None)), [0, 1, 2], job);
    let mut polygons = Polygons::default();
    rows.reserve(vertices, job)?;
    for shown in scene.shown.iter().filter(|shown| !meshes[&shown.mesh].is_empty()) {
        let primitives = &meshes[&shown.mesh];
        let weights =
            shown.node.get("weights").unwrap_or(&asset.root["meshes"][shown.mesh]["weights"]);
        let most = primitives.iter().map(Primitive::deformations).max().unwrap_or(0);
        let weights =
            &Vec::from_iter(items(weights).iter().take(most).map(|it| it.as_f64().unwrap_or(0.0)));
        let joints = shown.node.get("skin").map_or(&[][..], |skin| &skins[&index(skin)]);
        for copy in 0..shown.copies() {
            let pose = Pose { weights, joints, node: shown.place, instance: shown.instance(copy) };
            for primitive in primitives {
                primitive.add_faces(rows.len(), &pose, &mut polygons, job)?;
                primitive.add_vertices(&pose, &mut rows, job)?;
            }
        }
    }
    polygons.cut(rows.finish(), job)
}
