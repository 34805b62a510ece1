//! Byte for byte against what NanoVDB 32.9.2 wrote. See `golden/README.md`.

use sha2::{Digest, Sha256};

use crate::support::*;

const TREE_OFFSET: usize = 672;

pub(crate) fn input(name: &str) -> Vec<Coord> {
    let bytes: &[u8] = match name {
        "one" => include_bytes!("../golden/one.npy"),
        "origin" => include_bytes!("../golden/origin.npy"),
        "seams" => include_bytes!("../golden/seams.npy"),
        other => panic!("no input is called {other}"),
    };
    let voxels = cuscratch_formats::from_bytes("in.npy", bytes, &Default::default()).unwrap();
    voxels.positions.iter().map(|voxel| voxel.map(|c| c as i32)).collect()
}

/// Input, result, voxels, leaves and digest.
pub(crate) fn expected() -> impl Iterator<Item = [&'static str; 5]> {
    let lines = include_str!("../golden/expected.tsv").lines().skip(1);
    lines.map(|line| Vec::from_iter(line.split('\t')).try_into().unwrap())
}

pub(crate) fn digest(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().map(|byte| format!("{byte:02x}")).collect()
}

#[apply(backends)]
fn results_are_the_bytes_that_nanovdb_writes(stream: Stream) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let rows = Vec::from_iter(expected().filter(|row| !row[1].starts_with("vbm")));
        assert_eq!(rows.len(), 20);
        for [name, operator, voxels, leaves, sha256] in rows {
            let from_ijk =
                |ijk: &[Coord]| topology::from_ijk(cx, &cx.upload(ijk)?, Transform::IDENTITY);
            let grid = from_ijk(&input(name))?;
            let result = match operator {
                "from_ijk" => grid,
                "refine" => topology::refine(cx, &grid, 2)?,
                "coarsen" => topology::coarsen(cx, &grid, 2)?,
                "dilate6" => topology::dilate(cx, &grid, Neighbors::Face)?,
                "dilate26" => topology::dilate(cx, &grid, Neighbors::Vertex)?,
                "merge" => {
                    let shifted =
                        Vec::from_iter(input(name).into_iter().map(|v| oracle::add(v, [5, 3, 1])));
                    topology::merge(cx, &[&grid, &from_ijk(&shifted)?])?
                }
                "prune" => {
                    let keep = Vec::from_iter(
                        voxels_of(&grid)?.into_iter().map(|v| u8::from(oracle::is_kept(v))),
                    );
                    topology::prune(cx, &grid, &cx.upload(&keep)?)?
                }
                other => panic!("no operator is called {other}"),
            };
            let found = (
                result.voxel_count(),
                result.leaf_count(),
                digest(&result.to_bytes()?[TREE_OFFSET..]),
            );
            assert_eq!(
                found,
                (voxels.parse()?, leaves.parse()?, sha256.to_owned()),
                "{name} {operator}"
            );
        }
        Ok(())
    })
}

#[apply(backends)]
fn a_saved_file_is_the_one_that_nanovdb_writes(stream: Stream) -> Result<()> {
    let (cx, folder) = (Context::new(stream), tempfile::tempdir()?);
    let path = folder.path().join("origin.nvdb");
    topology::from_ijk(&cx, &cx.upload(&input("origin"))?, Transform::IDENTITY)?.save(&path)?;
    assert_eq!(
        digest(&std::fs::read(path)?),
        "cc4ba4ff6d307657871f29782c9a98722fcfe8e29bc805e14372a5abd24fca77"
    );
    Ok(())
}
