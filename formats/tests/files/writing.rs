//! What is written reads back.

use std::fs;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::*;

fn written(extension: &str, geometry: &Geometry) -> Result<Vec<u8>> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("out").with_extension(extension);
    let result = formats::write(&path, geometry);
    assert_eq!(fs::read_dir(&folder).unwrap().count(), usize::from(result.is_ok()));
    result.map(|()| fs::read(path).unwrap())
}

fn triangle(x: f64) -> Geometry {
    Geometry::new(vec![[x, 0.0, 0.0], [x + 0.1, 0.0, 0.0], [x, 0.1, 0.0]], vec![[0, 1, 2]])
}

fn mesh() -> impl Strategy<Value = Geometry> {
    let number = prop_oneof![prop::num::f64::NORMAL, (-300..300).prop_map(f64::from)];
    (1..9usize).prop_flat_map(move |rows| {
        let numbers = || prop::collection::vec(number.clone(), 3 * rows);
        let channels =
            prop::collection::vec(any::<u8>().prop_map(|it| f64::from(it) / 255.0), 3 * rows);
        let triangles = prop::collection::vec(prop::array::uniform3(0..rows as u32), 0..9);
        (numbers(), channels, numbers(), triangles).prop_map(|(at, colors, normals, triangles)| {
            Geometry::new(at.as_chunks().0.to_vec(), triangles)
                .with_attribute(Attribute::new("color", 3, colors))
                .with_attribute(Attribute::new("normal", 3, normals))
        })
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 48,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn ply_and_obj_keep_everything(mesh in mesh(), class in prop_oneof![0.0..9.0, Just(-3.0), Just(6.0)]) {
        prop_assert_eq!(&read("obj", written("obj", &mesh)?)?, &mesh);
        let classes = Attribute::new("class", 1, vec![class; mesh.positions.len()]);
        let mut mesh = mesh.with_attribute(classes);
        mesh.source.has_doubles = mesh.positions.as_flattened().iter().any(|&c| f64::from(c as f32) != c);
        prop_assert_eq!(&read("ply", written("ply", &mesh)?)?, &mesh);
    }
}

#[test]
fn stl_is_binary_unless_that_would_blur_it() -> Result<()> {
    let near = written("stl", &triangle(0.0))?;
    assert_eq!((near.len(), &near[84..96]), (134, &singles(&[0.0, 0.0, 1.0])[..]));
    assert_eq!(read("stl", near)?.positions[1][0], f64::from(0.1f32));
    let far = triangle(5_400_000.01);
    assert_eq!(read("stl", written("stl", &far)?)?, far);
    Ok(())
}

#[test]
fn a_name_cannot_break_the_header() -> Result<()> {
    let mesh = triangle(0.0)
        .with_attribute(Attribute::new("a\nend_header\nhöhe (m)", 1, vec![1.0; 3]))
        .with_attribute(Attribute::new("pair", 2, vec![0.5; 6]));
    let read = read("ply", written("ply", &mesh)?)?;
    assert_eq!(names(&read), ["a_end-header_höhe_(m)", "pair_0", "pair_1"]);
    assert_eq!((read.positions, read.triangles), (mesh.positions, mesh.triangles));
    Ok(())
}

#[test]
fn what_cannot_be_written_leaves_no_file() {
    let with = |name, width, len| {
        triangle(0.0).with_attribute(Attribute::new(name, width, vec![0.0; len]))
    };
    let cloud = || triangle(0.0).positions;
    for (extension, geometry, message) in [
        ("las", triangle(0.0), "none of ply, obj and stl"),
        ("obj", triangle(f64::NAN), "row 0 of `positions` is not finite"),
        ("obj", Geometry::new(cloud(), vec![[0, 1, 3]]), "index past the 3 positions"),
        ("stl", Geometry::new(cloud(), vec![]), "no triangles"),
        ("ply", with("a", 2, 5), "`a` has 5 values for 3 rows of 2"),
        ("ply", with("a", 0, 0), "`a` has 0 values"),
        ("ply", with("x", 1, 3), "two columns would be called `x`"),
        ("ply", with("", 1, 3), "no name"),
    ] {
        assert_fails(written(extension, &geometry), message);
    }
}

#[test]
fn what_would_not_read_back_is_refused() {
    let bytes = Attribute::new("color", 3, vec![1.0, 128.0, 255.0]);
    let point = Geometry::new(vec![[0.0; 3]], vec![]).with_attribute(bytes);
    for (extension, geometry, cause) in [
        ("ply", &point, "from 0 to 1, and row 0 has 128"),
        ("obj", &point, "from 0 to 1, and row 0 has 128"),
        ("obj", &Geometry::default(), "it is empty"),
    ] {
        let error = written(extension, geometry).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn each_property_keeps_its_type() -> Result<()> {
    let properties = "property float x\nproperty float y\nproperty float z\nproperty char a\n\
        property ushort red\nproperty ushort green\nproperty ushort blue\nproperty short b\n\
        property uint c\nproperty int d\nproperty float e\nproperty double f\nend_header\n";
    let rows = "0.1 0 0 -1 1 300 65535 -2 4000000000 1 1 1\n1 1 1 0 0 0 0 0 0 0 0 0\n";
    let mut cloud =
        read("ply", format!("ply\nformat ascii 1.0\nelement vertex 2\n{properties}{rows}"))?;
    let bytes = written("ply", &cloud)?;
    assert!(String::from_utf8_lossy(&bytes).contains(properties));
    assert_eq!(read("ply", bytes)?.attributes, cloud.attributes);

    // Values that have outgrown their type get another.
    cloud.attributes[0].values[0] = 300.5;
    assert_eq!(read("ply", written("ply", &cloud)?)?.attributes, cloud.attributes);
    Ok(())
}

#[test]
fn positions_become_floats_only_where_that_is_harmless() {
    assert_eq!(triangle(0.0).with_f32_if_harmless().positions[1][0], f64::from(0.1f32));
    let twins = Geometry::new(vec![[0.0; 3], [1.0; 3], [1.0 + 1e-9; 3]], vec![]);
    for exact in [triangle(5_400_000.01), twins] {
        assert_eq!(exact.clone().with_f32_if_harmless(), exact);
    }
}
