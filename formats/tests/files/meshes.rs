//! OBJ, OFF and STL.

use crate::samples::binary_stl;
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
#[case("off", "OFF\n1 1 0\n1 2 3\n3 0 0", "it is cut short")]
#[case("off", "OFF\n1 0 0\n1 2 3\n4 5 6", "its count leaves out the lines from 4 on")]
#[case("stl", "solid a\nfacet normal 0 0 0\n", "cut short")]
#[case("stl", "solid a\nvertex 1 2 3\nendloop\nendsolid", "line 3: its facet has fewer than 3")]
#[case("stl", "solid a\nvertx 1 2 3\nendsolid", "line 2: `vertx 1 2 3` is not STL")]
fn a_fault_is_named(#[case] extension: &str, #[case] text: &str, #[case] message: &str) {
    assert_fails(read(extension, text), message);
}

#[rstest]
#[case::right(2, 0)]
#[case::zero(0, 0)]
#[case::low(1, 0)]
#[case::padded(2, 7)]
#[case::padded_by_facets(2, 100)]
fn a_binary_stl_is_as_long_as_it_is(#[case] stated: u32, #[case] zeros: usize) {
    let mesh = read("stl", [binary_stl(stated, 2), vec![0; zeros]].concat()).unwrap();
    assert_eq!(
        (&mesh.triangles[..], mesh.positions[5]),
        (&[[0, 1, 2], [3, 4, 5]][..], [0.0, 2.0, 3.0])
    );
    assert_warns(&mesh, "");
    assert_fails(read("stl", &binary_stl(2, 2)[..170]), "cut short");
}

#[test]
fn an_stl_may_claim_too_much_only_if_it_is_closed() -> Result<()> {
    let mut bytes = binary_stl(6, 2);
    assert_fails(read("stl", &bytes), "it claims 6 triangles, and holds 2");
    // Two corners change places, which makes the second facet the back of the first.
    bytes[84 + 50 + 12..][..24].rotate_left(12);
    assert_eq!(read("stl", &bytes)?.triangles.len(), 2);
    Ok(())
}

#[test]
fn an_off_face_may_run_over_lines() -> Result<()> {
    let mesh =
        read("off", "OFF\n4 2 0\n0 0 0\n1 0 0\n1 1 0\n0 1 0\n3\n0 1\n2 255 0 0\n3 0\n2 3\n")?;
    assert_eq!(mesh.triangles, [[0, 1, 2], [0, 2, 3]]);
    Ok(())
}
