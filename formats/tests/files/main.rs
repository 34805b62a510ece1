//! Every format: as programs write it, as people save it, and damaged.

mod arrays;
mod data;
mod gltf;
mod hostile;
mod meshes;
mod ply;
mod poses;
mod samples;
mod scans;
mod tables;
mod writing;

use cuscratch_base::{Error, Result};
use cuscratch_formats::{self as formats, Attribute, Geometry, ReadOptions};
use rstest::rstest;

fn read_with(extension: &str, bytes: impl AsRef<[u8]>, options: &ReadOptions) -> Result<Geometry> {
    formats::from_bytes(format!("in.{extension}"), bytes.as_ref(), options)
}

fn read(extension: &str, bytes: impl AsRef<[u8]>) -> Result<Geometry> {
    read_with(extension, bytes, &ReadOptions::default())
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(result: Result<T>, message: &str) {
    let said = result.unwrap_err().to_string();
    assert!(said.contains(message), "{said}");
}

#[track_caller]
fn assert_warns(geometry: &Geometry, message: &str) {
    match &geometry.source.warnings[..] {
        [] => assert_eq!(message, "", "there is no warning"),
        [said] => assert!(!message.is_empty() && said.contains(message), "{said}"),
        all => panic!("{all:?}"),
    }
}

fn names(geometry: &Geometry) -> Vec<&str> {
    geometry.attributes.iter().map(|attribute| &*attribute.name).collect()
}

fn singles(values: &[f32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

#[rstest]
#[case("smoke.vdb", "nanovdb_convert")]
#[case("site.E57", "pdal translate")]
#[case("scene.fbx", "export it as .glb")]
#[case("scan.ply.gz", "unpack it")]
#[case("scan", "none of ply, obj")]
fn another_format_gets_a_way_to_convert_it(#[case] name: &str, #[case] advice: &str) {
    let error = formats::read(name).unwrap_err();
    assert!(matches!(&error, Error::Format { path: Some(path), .. } if path == name));
    assert_fails::<()>(Err(error), advice);
}
