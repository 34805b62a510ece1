//! Where a glTF scene puts its meshes. The `gltf` crate would round a surveyed place to f32.

use std::collections::HashSet;

use cuscratch_base::Result;
use glam::{DMat4, DQuat, DVec3};
use serde_json::Value;

use super::asset::{Asset, Numbers, index, items};
use crate::parse::{Reading, ensure, fault};

pub(super) struct Scene<'a> {
    /// In depth-first order.
    pub(super) shown: Vec<Shown<'a>>,
    /// Where each node is.
    places: Vec<Option<DMat4>>,
}

/// A node that has a mesh.
pub(super) struct Shown<'a> {
    pub(super) mesh: usize,
    pub(super) node: &'a Value,
    pub(super) place: DMat4,
    /// The translations, rotations and scales of `EXT_mesh_gpu_instancing`.
    instances: [Option<Numbers<'a>>; 3],
}

fn placed(translation: [f64; 3], rotation: [f64; 4], scale: [f64; 3]) -> DMat4 {
    let rotation = DMat4::from_quat(DQuat::from_array(rotation));
    DMat4::from_translation(translation.into()) * rotation * DMat4::from_scale(DVec3::from(scale))
}

const NO_ROTATION: [f64; 4] = [0.0, 0.0, 0.0, 1.0];

fn within_parent(node: &Value) -> Option<DMat4> {
    fn numbers<const N: usize>(value: &Value, default: [f64; N]) -> Option<[f64; N]> {
        let all = || value.as_array()?.iter().map(Value::as_f64).collect::<Option<Vec<_>>>();
        if value.is_null() { Some(default) } else { all()?.try_into().ok() }
    }
    if !node["matrix"].is_null() {
        return numbers(&node["matrix"], [0.0; 16]).map(|matrix| DMat4::from_cols_array(&matrix));
    }
    let (translation, scale) =
        (numbers(&node["translation"], [0.0; 3])?, numbers(&node["scale"], [1.0; 3])?);
    Some(placed(translation, numbers(&node["rotation"], NO_ROTATION)?, scale))
}

impl<'a> Shown<'a> {
    fn new(asset: &'a Asset<'_>, mesh: usize, node: &'a Value, place: DMat4) -> Result<Self> {
        let lists = &node["extensions"]["EXT_mesh_gpu_instancing"]["attributes"];
        let list =
            |name, width| lists.get(name).map(|at| asset.numbers(index(at), width)).transpose();
        let instances = [list("TRANSLATION", 3)?, list("ROTATION", 4)?, list("SCALE", 3)?];
        let shown = Self { mesh, node, place, instances };
        let agree = shown.instances.iter().flatten().all(|list| list.count == shown.copies());
        ensure!(agree, "the instances of its mesh {mesh} have lists of different lengths");
        Ok(shown)
    }

    pub(super) fn copies(&self) -> usize {
        self.instances.iter().flatten().next().map_or(1, |list| list.count)
    }

    /// Within the node.
    pub(super) fn instance(&self, copy: usize) -> DMat4 {
        let [translations, rotations, scales] = self.instances.each_ref().map(Option::as_ref);
        placed(
            translations.map_or([0.0; 3], |list| list.row(copy)),
            rotations.map_or(NO_ROTATION, |list| list.row(copy)),
            scales.map_or([1.0; 3], |list| list.row(copy)),
        )
    }
}

impl<'a> Scene<'a> {
    /// The default one. With no scene, each mesh is shown as it is.
    pub(super) fn of(asset: &'a Asset<'_>) -> Result<Self> {
        let (root, nodes) = (&asset.root, items(&asset.root["nodes"]));
        let mut scene = Self { shown: Vec::new(), places: vec![None; nodes.len()] };
        if items(&root["scenes"]).is_empty() {
            for mesh in 0..items(&root["meshes"]).len() {
                scene.shown.push(Shown::new(asset, mesh, &Value::Null, DMat4::IDENTITY)?);
            }
            return Ok(scene);
        }
        for top in items(&root["scenes"][root.get("scene").map_or(0, index)]["nodes"]) {
            for (node, place) in scene.place(nodes, index(top))? {
                let shown =
                    node.get("mesh").map(|mesh| Shown::new(asset, index(mesh), node, place));
                scene.shown.extend(shown.transpose()?);
            }
        }
        // Some exporters leave a skeleton out of the scene.
        if !items(&root["skins"]).is_empty() {
            let children = nodes.iter().flat_map(|node| items(&node["children"])).map(index);
            let children = HashSet::<_>::from_iter(children);
            for top in (0..nodes.len()).filter(|top| !children.contains(top)) {
                if scene.places[top].is_none() {
                    scene.place(nodes, top)?;
                }
            }
        }
        Ok(scene)
    }

    /// The node `top` and all below it, with their places.
    fn place(&mut self, nodes: &'a [Value], top: usize) -> Result<Vec<(&'a Value, DMat4)>> {
        let (mut pending, mut found) = (vec![(top, DMat4::IDENTITY)], Vec::new());
        while let Some((at, parent)) = pending.pop() {
            let node =
                nodes.get(at).ok_or_else(|| fault!("its scene has a node that is missing"))?;
            let place =
                parent * within_parent(node).ok_or_else(|| fault!("its node {at} is damaged"))?;
            ensure!(self.places[at].replace(place).is_none(), "its node {at} has two parents");
            pending
                .extend(items(&node["children"]).iter().rev().map(|child| (index(child), place)));
            found.push((node, place));
        }
        Ok(found)
    }

    /// For each joint of a skin: where it takes a vertex that follows it alone.
    pub(super) fn joints(
        &self,
        asset: &Asset<'_>,
        skin: usize,
        job: &mut Reading<'_>,
    ) -> Result<Vec<DMat4>> {
        let (stored, mut joints) = (&asset.root["skins"][skin], Vec::new());
        let unbinding =
            stored.get("inverseBindMatrices").map(|at| asset.numbers(index(at), 16)).transpose()?;
        for (nth, node) in items(&stored["joints"]).iter().enumerate() {
            let place = self.places.get(index(node)).copied().flatten();
            let place = place.filter(|_| unbinding.as_ref().is_none_or(|all| nth < all.count));
            let place = place.ok_or_else(|| fault!("joint {nth} of its skin {skin} is missing"))?;
            let own = unbinding.as_ref().map(|all| DMat4::from_cols_array(&all.row(nth)));
            job.push(&mut joints, place * own.unwrap_or(DMat4::IDENTITY))?;
        }
        Ok(joints)
    }
}
