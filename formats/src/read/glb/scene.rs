//! Where a glTF scene puts its meshes. The `gltf` crate would round a surveyed place to f32.

use std::array;

use cuscratch_base::Result;
use serde_json::Value;

use crate::parse::{ensure, fault};

type Vector = [f64; 3];

/// The images of the three axes, and of the origin.
#[derive(Clone, Copy)]
pub(super) struct Placement {
    axes: [Vector; 3],
    origin: Vector,
}

fn combine(axes: &[Vector; 3], weights: Vector) -> Vector {
    array::from_fn(|c| (0..3).map(|axis| axes[axis][c] * weights[axis]).sum())
}

fn cross(a: Vector, b: Vector) -> Vector {
    array::from_fn(|c| a[(c + 1) % 3] * b[(c + 2) % 3] - a[(c + 2) % 3] * b[(c + 1) % 3])
}

impl Placement {
    const IDENTITY: Self =
        Self { axes: [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0], [0.0, 0.0, 1.0]], origin: [0.0; 3] };

    /// Within its parent.
    fn of(node: &Value) -> Option<Self> {
        fn numbers<const N: usize>(value: &Value, default: [f64; N]) -> Option<[f64; N]> {
            let all = || value.as_array()?.iter().map(Value::as_f64).collect::<Option<Vec<_>>>();
            if value.is_null() { Some(default) } else { all()?.try_into().ok() }
        }
        if !node["matrix"].is_null() {
            let matrix = numbers(&node["matrix"], [0.0; 16])?;
            let column = |at: usize| array::from_fn(|row| matrix[4 * at + row]);
            return Some(Self { axes: array::from_fn(column), origin: column(3) });
        }
        let [x, y, z, w] = numbers(&node["rotation"], [0.0, 0.0, 0.0, 1.0])?;
        let scale = numbers(&node["scale"], [1.0; 3])?;
        let axes = array::from_fn(|at| {
            let axis = Self::IDENTITY.axes[at];
            let once = cross([x, y, z], axis);
            let twice = cross([x, y, z], once);
            array::from_fn(|c| (axis[c] + 2.0 * (w * once[c] + twice[c])) * scale[at])
        });
        Some(Self { axes, origin: numbers(&node["translation"], [0.0; 3])? })
    }

    fn within(self, parent: &Self) -> Self {
        let axes = self.axes.map(|axis| combine(&parent.axes, axis));
        Self { axes, origin: parent.point(self.origin) }
    }

    pub(super) fn point(&self, point: Vector) -> Vector {
        let turned = combine(&self.axes, point);
        array::from_fn(|c| turned[c] + self.origin[c])
    }

    pub(super) fn mirrors(&self) -> bool {
        let across = cross(self.axes[0], self.axes[1]);
        (0..3).map(|c| across[c] * self.axes[2][c]).sum::<f64>() < 0.0
    }

    pub(super) fn normal(&self, normal: Vector) -> Vector {
        let duals = array::from_fn(|at| cross(self.axes[(at + 1) % 3], self.axes[(at + 2) % 3]));
        let [x, y, z] = combine(&duals, normal);
        let length = x.hypot(y).hypot(z) * if self.mirrors() { -1.0 } else { 1.0 };
        [x, y, z].map(|c| if length == 0.0 { 0.0 } else { c / length })
    }
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn index(value: &Value) -> usize {
    value.as_u64().map_or(usize::MAX, |index| index as usize)
}

/// Each mesh of the default scene, in depth-first order. With no scene, each mesh as it is.
pub(super) fn instances(root: &Value) -> Result<Vec<(usize, Placement)>> {
    if items(&root["scenes"]).is_empty() {
        return Ok((0..items(&root["meshes"]).len()).map(|at| (at, Placement::IDENTITY)).collect());
    }
    let scene = &root["scenes"][root.get("scene").map_or(0, index)];
    let (nodes, mut instances) = (items(&root["nodes"]), Vec::new());
    let under =
        |parent: Placement, list| items(list).iter().rev().map(move |it| (index(it), parent));
    let mut pending = Vec::from_iter(under(Placement::IDENTITY, &scene["nodes"]));
    let mut is_placed = vec![false; nodes.len()];
    while let Some((at, parent)) = pending.pop() {
        let node = nodes.get(at).ok_or_else(|| fault!("its scene has a node that is missing"))?;
        ensure!(!std::mem::replace(&mut is_placed[at], true), "its node {at} has two parents");
        let own = Placement::of(node).ok_or_else(|| fault!("its node {at} is damaged"))?;
        let placement = own.within(&parent);
        if let Some(mesh) = node.get("mesh") {
            // A skinned mesh takes no notice of its node.
            let is_skinned = node.get("skin").is_some();
            instances.push((index(mesh), if is_skinned { Placement::IDENTITY } else { placement }));
        }
        pending.extend(under(placement, &node["children"]));
    }
    Ok(instances)
}
