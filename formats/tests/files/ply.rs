//! PLY.

use crate::*;

const XYZ: &str = "property float x\nproperty float y\nproperty float z\n";

fn text(header: &str, body: &str) -> String {
    format!("ply\nformat ascii 1.0\n{}end_header\n{body}", header.replace("XYZ\n", XYZ))
}

#[test]
fn what_is_not_used_does_not_matter_in_either_byte_order() -> Result<()> {
    for (order, is_big) in [("little", false), ("big", true)] {
        let ordered = |bytes: &[u8]| match is_big {
            true => Vec::from_iter(bytes.iter().rev().copied()),
            false => bytes.to_vec(),
        };
        let header = format!(
            "ply\r\nformat binary_{order}_endian 1.0\r\nelement nothing 99999999999\r\n\
             element camera 1\r\nproperty list uchar short notes\r\nelement vertex 1\r\n\
             property int64 odd name (1)\r\nproperty double X\r\nproperty list uchar uchar seen\r\n\
             property short y\r\nproperty uchar z\r\nproperty uchar a\r\nproperty uchar a\r\n\
             element rest 5\r\nproperty quad unknown\r\nend_header\r\n"
        );
        let body = [
            vec![1, 0, 0],
            ordered(&(-7i64).to_le_bytes()),
            ordered(&5_400_000.21f64.to_le_bytes()),
            vec![2, 9, 9],
            ordered(&(-2i16).to_le_bytes()),
            vec![10, 4, 5],
        ];
        let cloud = read("ply", [header.as_bytes(), &body.concat()].concat())?;
        assert_eq!(cloud.positions, [[5_400_000.21, -2.0, 10.0]]);
        assert_eq!(
            (cloud.attribute("odd name (1)")?, cloud.attribute("a")?),
            (&[-7.0][..], &[4.0, 5.0][..])
        );
        assert_warns(&cloud, "");
    }
    Ok(())
}

#[test]
fn strips_keep_their_winding_and_faces_may_come_first() -> Result<()> {
    let header =
        "element tristrips 1\nproperty list int int vertex_indices\nelement vertex 5\nXYZ\n";
    let vertices = "0 0 0\n1 0 0\n0 1 0\n1 1 0\n0 2 0\n";
    let mesh = read("ply", text(header, &format!("10 0 1 2 3 4 4 -1 1 3 2\n{vertices}")))?;
    assert_eq!(mesh.triangles, [[0, 1, 2], [2, 1, 3], [2, 3, 4], [1, 3, 2]]);
    Ok(())
}

#[test]
fn text_keeps_its_digits_and_rows_past_the_count_are_not_lost_silently() -> Result<()> {
    let with = |body| read("ply", text("element vertex 1\nXYZ\n", body));
    let cloud = with("5400000.21 0 0\nthe end\n")?;
    assert_eq!(cloud.positions, [[5_400_000.21, 0.0, 0.0]]);
    assert_warns(&cloud, "lines from 9 on, which are not rows");
    assert_fails(with("0 0 0\n1 2 3\n"), "its count leaves out the lines from 9 on");

    let header = "ply\nformat binary_little_endian 1.0\nelement vertex 1\n\
                  property float x\nproperty float y\nproperty float z\nend_header\n";
    let with = |values: &[f32]| read("ply", [header.as_bytes(), &singles(values)].concat());
    assert_warns(&with(&[1.1; 4])?, "its last 4 bytes");
    assert_fails(with(&[1.1; 6]), "its count leaves out its last 12 bytes");
    Ok(())
}

#[rstest]
#[case("element vertex 2\nXYZ\n", "1 2 3\n", "cut short: it claims 2 of `vertex`")]
#[case("element vertex 2\nXYZ\n", "1 2\n3 4 5 6\n", "line 8: it has too few values for `z`")]
#[case("element vertex 1\nXYZ\n", "1,5 2 3\n", "line 8: `1,5` has a comma")]
#[case("element vertex -1\nXYZ\n", "", "line 3: -1 is not a whole number")]
#[case("element vertex 1\nproperty float u\n", "1\n", "no x, y and z among `u`")]
#[case("property float x\n", "", "line 3: `property float x` is not PLY")]
#[case("element face 0\n", "", "no `vertex` element")]
#[case(
    "element vertex 1\nXYZ\nelement face 1\nproperty list uchar int vertex_index\n",
    "0 0 0\n3 0 0 -1\n",
    "face 0 has an index outside the 1 vertices"
)]
fn a_fault_is_named(#[case] header: &str, #[case] body: &str, #[case] message: &str) {
    assert_fails(read("ply", text(header, body)), message);
}
