//! Files that other programs wrote, against what their own libraries read in them.

use std::path::PathBuf;
use std::{env, fs};

use crate::*;

fn path(name: &str) -> PathBuf {
    PathBuf::from(env::var_os("CUSCRATCH_DATA").expect("CUSCRATCH_DATA is not set")).join(name)
}

#[rstest]
#[case("expected.tsv", 12)]
#[case("expected-more.tsv", 10)]
#[ignore = "needs CUSCRATCH_DATA"]
fn files_give_their_counts_and_boxes(#[case] table: &str, #[case] files: usize) -> Result<()> {
    let table = fs::read_to_string(path("formats").join(table)).unwrap();
    assert_eq!(table.lines().count(), 1 + files);
    for row in table.lines().skip(1) {
        let (name, expected) = row.split_once('\t').unwrap();
        let read = formats::read(path("formats").join(name))?;
        let counts = [read.positions.len(), read.triangles.len()].map(|count| count as f64);
        let found = counts.into_iter().chain(read.bounds().unwrap().into_iter().flatten());
        for (found, expected) in found.zip(expected.split('\t')).filter(|(_, it)| !it.is_empty()) {
            let error = found - expected.parse::<f64>().unwrap();
            assert!(error.abs() < 1e-6, "{name}: {found} for {expected}");
        }
        assert_warns(&read, "");
    }
    Ok(())
}

#[test]
#[ignore = "needs CUSCRATCH_DATA"]
fn one_scan_has_the_same_attributes_in_three_formats() -> Result<()> {
    let [las, laz, pcd] = ["simple.las", "simple.laz", "autzen-utm.pcd"]
        .map(|name| formats::read(path("formats").join(name)).unwrap());
    assert_eq!(las, laz);
    for name in ["class", "intensity", "color"] {
        assert_eq!(las.attribute(name)?, pcd.attribute(name)?);
    }
    Ok(())
}
