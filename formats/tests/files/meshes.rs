//! OBJ, OFF, STL and glTF.

use serde_json::json;

use crate::samples::{binary_stl, glb};
use crate::*;

/// Seen from above, so that a triangle that winds the other way takes some away.
fn area(mesh: &Geometry) -> f64 {
    let of_triangle = |corners: &[u32; 3]| {
        let [a, b, c] = corners.map(|row| mesh.positions[row as usize]);
        ((b[0] - a[0]) * (c[1] - a[1]) - (b[1] - a[1]) * (c[0] - a[0])) / 2.0
    };
    mesh.triangles.iter().map(of_triangle).sum()
}

#[test]
fn a_concave_polygon_keeps_its_shape_and_winding() -> Result<()> {
    let vertices = "v 6 0 0\nv 6 2 0\nv 2 2 0\nv 2 6 0\nv 0 6 0\nv 0 0 0 1\n";
    for (face, expected) in [("1/1 2/1 3/1 \\\n -3 -2 -1", 20.0), ("6 5 4 3 2 1", -20.0)] {
        let mesh = read("obj", format!("mtllib C:\\models\\\n{vertices}f {face} # an L\n"))?;
        assert_eq!((mesh.triangles.len(), area(&mesh)), (4, expected));
        let each = mesh.triangles.iter().map(|&it| Geometry::new(mesh.positions.clone(), vec![it]));
        assert_eq!(each.map(|triangle| area(&triangle).abs()).sum::<f64>(), 20.0);
    }
    Ok(())
}

#[test]
fn normals_are_kept_only_if_they_go_with_the_vertices() -> Result<()> {
    let start = "v 0 0 0 1 0 0\nv 1 0 0 0 1 0\nv 0 1 0 0 0 1\nvn 0 0 1\nvn 0 1 0\nvn 1 0 0\n";
    assert_eq!(names(&read("obj", format!("{start}f 1//1 2//2 3//3"))?), ["color", "normal"]);
    assert_eq!(names(&read("obj", format!("{start}f 1//1 2//1 3//1"))?), ["color"]);
    Ok(())
}

#[test]
fn an_invalid_vertex_takes_its_triangles_with_it() -> Result<()> {
    let text = "v nan 0 0\nv 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3\nf 2 3 4\nf 1 2 3 4\n";
    assert_fails(read("obj", text), "row 0 is not finite");
    let mesh = read_with("obj", text, &ReadOptions::default().with_skip_invalid())?;
    assert_eq!((mesh.positions.len(), mesh.triangles), (3, vec![[0, 1, 2]]));
    Ok(())
}

#[rstest]
#[case::counts_on_its_line("OFF3 1 0\n0 0 0\n1 0 0\n0 1 0\n3 0 1 2", &[])]
#[case::no_keyword("3 1 0\n0 0 0\n1 0 0\n0 1 0\n3 0 1 2 255 0 0", &[])]
#[case::colours("COFF\n3 1\n0 0 0 9 9 9 9\n1 0 0 9 9 9 9\n0 1 0 9 9 9 9\n3 0 1 2", &["color"])]
fn off_is_read_in_its_dialects(#[case] text: &str, #[case] attributes: &[&str]) {
    let mesh = read("off", text).unwrap();
    assert_eq!((area(&mesh), &names(&mesh)[..]), (0.5, attributes));
}

#[rstest]
#[case("obj", "v 1 2\n", "line 1: a number is missing")]
#[case("obj", "v 1 2 3\nf 0 1 1\n", "line 2: `0` is not a corner")]
#[case("obj", "v 1 2 3\nf 1 1 -2\n", "face 0 has an index outside")]
#[case("obj", "\x7fELF", "it has no vertices")]
#[case("off", "4OFF\n1 0 0\n1 2 3 4", "only 3-D OFF")]
#[case("off", "OFF\n1 1 0\n1 2 3\n3 0 0", "line 4: a number is missing")]
#[case("stl", "solid a\nfacet normal 0 0 0\n", "cut short")]
#[case("stl", "solid a\nvertex 1 2 3\nendloop\nendsolid", "line 3: its facet has fewer than 3")]
#[case("stl", "solid a\nvertx 1 2 3\nendsolid", "line 2: `vertx 1 2 3` is not STL")]
fn a_fault_is_named(#[case] extension: &str, #[case] text: &str, #[case] message: &str) {
    assert_fails(read(extension, text), message);
}

#[rstest]
#[case::right(2, 0, "")]
#[case::zero(0, 0, "claims 0 triangles; took the 2")]
#[case::low(1, 0, "claims 1 triangles; took the 2")]
#[case::high(6, 0, "claims 6 triangles; took the 2")]
#[case::padded(2, 7, "")]
#[case::padded_by_facets(2, 100, "")]
fn a_binary_stl_is_as_long_as_it_is(
    #[case] stated: u32,
    #[case] zeros: usize,
    #[case] warning: &str,
) {
    let mesh = read("stl", [binary_stl(stated, 2), vec![0; zeros]].concat()).unwrap();
    assert_eq!(
        (&mesh.triangles[..], mesh.positions[5]),
        (&[[0, 1, 2], [3, 4, 5]][..], [0.0, 2.0, 3.0])
    );
    assert_warns(&mesh, warning);
    assert_fails(read("stl", &binary_stl(2, 2)[..170]), "cut short");
}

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
#[case("/buffers/0", json!({"uri": "a.bin"}), "in another file")]
#[case("", json!({"extensionsUsed": ["KHR_draco_mesh_compression"]}), "uses KHR_draco")]
fn a_fault_of_a_scene_is_named(
    #[case] at: &str,
    #[case] value: serde_json::Value,
    #[case] message: &str,
) {
    assert_fails(read("glb", glb(|root| *root.pointer_mut(at).unwrap() = value)), message);
}
