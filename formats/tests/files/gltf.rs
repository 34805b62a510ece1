//! glTF, as text and binary.

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use crate::samples::glb;
use crate::*;

#[test]
fn nodes_place_their_meshes_in_double_precision() -> Result<()> {
    let half = 0.5f64.sqrt();
    let mesh = read(
        "glb",
        glb(|root| {
            root["nodes"] = json!([
                {"translation": [500_000.01, 5_400_000.21, 0], "children": [1, 2]},
                {"mesh": 0, "rotation": [half, 0, 0, half], "scale": [2, 3, 1]},
                {"mesh": 0, "matrix": [-1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0, 0, 0, 7, 1]},
                {"mesh": 0},
            ]);
        }),
    )?;
    let is_near = |found: &[f64], expected: [f64; 3]| {
        found.iter().zip(expected).all(|(found, expected)| (found - expected).abs() < 1e-8)
    };
    assert_eq!(mesh.triangles, [[0, 1, 2], [1, 3, 2], [4, 6, 5], [5, 6, 7]]);
    assert!(is_near(&mesh.positions[3], [500_002.01, 5_400_000.21, 3.0]));
    assert!(is_near(&mesh.positions[7], [499_999.01, 5_400_001.21, 7.0]));
    let normals = mesh.attribute("normal")?;
    assert!(is_near(&normals[..3], [0.0, -1.0, 0.0]) && is_near(&normals[12..15], [0.0, 0.0, 1.0]));
    Ok(())
}

#[rstest]
#[case("/nodes/0", json!({"children": [0]}), "node 0 has two parents")]
#[case("/nodes/0/mesh", json!(4), "item 4 of its `meshes` is missing")]
#[case("/nodes/0", json!({}), "no meshes")]
#[case("/accessors/0/count", json!(5), "accessor 0 is damaged")]
#[case("/accessors/0/type", json!("SCALAR"), "accessor 0 is damaged")]
#[case("/buffers/0", json!({"uri": "a.bin"}), "is another file")]
#[case("", json!({"extensionsUsed": ["KHR_draco_mesh_compression"]}), "uses KHR_draco")]
fn a_fault_of_a_scene_is_named(
    #[case] at: &str,
    #[case] value: serde_json::Value,
    #[case] message: &str,
) {
    assert_fails(read("glb", glb(|root| *root.pointer_mut(at).unwrap() = value)), message);
}

/// A triangle, whose second corner follows another joint and is moved by a morph target.
fn posed(uri: impl FnOnce(&[u8]) -> String, node: serde_json::Value) -> String {
    let lists: [&[f32]; 4] = [
        &[0., 0., 0., 1., 0., 0., 0., 1., 0.],
        &[0., 0., 0., 0., 0., 4., 0., 0., 0.],
        &[0., 1., 0., 0., 0., 1., 0., 0., 0., 1., 0., 0.],
        &[1., 0., 0., 0., 0.5, 0.5, 0., 0., 1., 0., 0., 0.],
    ];
    let bytes = singles(&lists.concat());
    let accessor = |at: usize, kind| json!({"bufferView": 0, "byteOffset": 4 * at, "count": 3, "componentType": 5126, "type": kind});
    let attributes = json!({"POSITION": 0, "JOINTS_0": 2, "WEIGHTS_0": 3});
    let root = json!({
        "scenes": [{"nodes": [0]}],
        "nodes": [node, {"translation": [0, 0, 10], "children": [2]}, {"translation": [2, 0, 0]}],
        "skins": [{"joints": [1, 2]}],
        "meshes": [{"primitives": [{"attributes": attributes, "targets": [{"POSITION": 1}]}], "weights": [0.25]}],
        "accessors": [accessor(0, "VEC3"), accessor(9, "VEC3"), accessor(18, "VEC4"), accessor(30, "VEC4")],
        "bufferViews": [{"buffer": 0, "byteLength": bytes.len()}],
        "buffers": [{"uri": uri(&bytes), "byteLength": bytes.len()}, {"uri": "unused.bin"}],
    });
    root.to_string()
}

#[rstest]
#[case::default_weights(json!({"mesh": 0}), &[[1.0, 0.0, 1.0]])]
#[case::own_weights(json!({"mesh": 0, "weights": [1], "scale": [2, 2, 2]}), &[[2.0, 0.0, 8.0]])]
#[case::skin(json!({"mesh": 0, "skin": 0, "scale": [9, 9, 9]}), &[[2.0, 0.0, 11.0]])]
#[case::instances(
    json!({"mesh": 0, "scale": [2, 2, 2], "extensions": {"EXT_mesh_gpu_instancing": {"attributes": {"TRANSLATION": 0}}}}),
    &[[2.0, 0.0, 2.0], [4.0, 0.0, 2.0], [2.0, 2.0, 2.0]]
)]
fn a_mesh_is_posed_as_a_viewer_shows_it(
    #[case] node: serde_json::Value,
    #[case] second: &[[f64; 3]],
) {
    let embedded = |bytes: &[u8]| {
        format!("data:application/octet-stream;base64,{}", BASE64_STANDARD.encode(bytes))
    };
    let mesh = read("gltf", posed(embedded, node)).unwrap();
    assert_eq!(Vec::from_iter(mesh.positions.chunks(3).map(|corners| corners[1])), second);
    assert_eq!(mesh.triangles.len(), second.len());
}

#[test]
fn a_buffer_is_read_from_beside_it_and_from_nowhere_else() -> Result<()> {
    let outer = tempfile::tempdir().unwrap();
    let (folder, secret) = (outer.path().join("model"), outer.path().join("secret.bin"));
    fs::create_dir_all(folder.join("parts")).unwrap();
    std::os::unix::fs::symlink(&secret, folder.join("link.bin")).unwrap();
    let with = |uri: &str| {
        let save = |bytes: &[u8]| {
            [&secret, &folder.join("parts/a b.bin")]
                .iter()
                .for_each(|path| fs::write(path, bytes).unwrap());
            uri.to_owned()
        };
        fs::write(folder.join("in.gltf"), posed(save, json!({"mesh": 0}))).unwrap();
        formats::read(folder.join("in.gltf"))
    };
    assert_eq!(with("./parts/a%20b.bin")?.positions[1], [1.0, 0.0, 1.0]);
    let absolute = secret.to_str().unwrap();
    for uri in
        ["../secret.bin", "%2E%2E%2Fsecret.bin", "link.bin", absolute, "https://host.invalid/a.bin"]
    {
        assert_fails(with(uri), "lies outside its folder");
    }
    assert_fails(with("lost.bin"), "`lost.bin` must lie beside it");
    Ok(())
}
