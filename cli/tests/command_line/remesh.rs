//! Meshes as users bring them become closed solids. Those in `solids` each stand for a kind.

use crate::*;

fn solids() -> Folder {
    let folder = Folder::new();
    for entry in
        fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/command_line/solids")).unwrap()
    {
        let path = entry.unwrap().path();
        fs::copy(&path, folder.0.path().join(path.file_name().unwrap())).unwrap();
    }
    folder
}

#[track_caller]
fn assert_solid(report: &Value, [parts, volume, area]: [f64; 3], tolerance: f64) {
    let is_near = |name: &str, expected: f64| {
        (report[name].as_f64().unwrap() / expected - 1.0).abs() < tolerance
    };
    let is_whole = report["open_edges"] == 0 && report["parts"].as_f64() == Some(parts);
    assert!(is_whole && is_near("volume", volume) && is_near("area", area), "{report}");
}

#[rstest]
#[case::cpu("cpu")]
#[ignore = "needs a GPU"]
#[case::gpu("cuda:0")]
fn each_solid_comes_back_closed_by_both_ways(#[case] device: &str) {
    let folder = solids();
    let run = |line: &str| {
        assert!(
            folder.command(&format!("{line} --device {device}")).output().unwrap().status.success(),
            "{line}"
        )
    };
    let table = fs::read_to_string(folder.path("expected.tsv")).unwrap();
    assert_eq!(table.lines().count(), 9);
    for (file, numbers) in table.lines().skip(1).filter_map(|row| row.split_once('\t')) {
        let expected =
            Vec::from_iter(numbers.split('\t').map(|it| it.parse().unwrap())).try_into().unwrap();
        run(&format!("remesh {file} -o sharp.stl"));
        assert_solid(&folder.json("info sharp.stl"), expected, 0.005);
        run(&format!("voxelize {file} -o band.nvdb --signed --distances solid.nvdb"));
        run("surface solid.nvdb -o plain.stl");
        assert_solid(&folder.json("info plain.stl"), expected, 0.03);
    }
}

#[test]
fn remesh_joins_cuts_and_shrinks() {
    let folder = solids();
    let run = |flags: &str| folder.json(&format!("remesh {flags} -o out.ply --voxel-size 0.03125"));
    assert_solid(&run("cube.obj --plus cube-above.obj"), [1.0, 2.0, 10.0], 0.002);
    assert_solid(&run("cube.obj --plus cube-above.obj --offset -0.2"), [1.0, 0.576, 4.56], 0.02);
    assert_solid(&run("stacked.obj --minus cube-above.obj"), [1.0, 1.0, 6.0], 0.002);
    assert_solid(&run("ball.obj --within cube.obj"), [1.0, 0.506, 3.87], 0.01);
    folder.assert_fails(
        "remesh cube.obj --minus stacked.obj -o out.ply --resolution 32",
        "nothing is left",
    );
    folder.assert_fails(
        "remesh cube.obj -o out.ply --resolution 32 --offset 1000 --device cpu",
        "wrong unit",
    );
    folder.assert_fails("remesh cube.obj -o cube.obj", "it is an input");
    folder.write("sheet.obj", "v 0 0 0\nv 1 0 0\nv 0 1 0.3\nf 1 2 3\n");
    folder.assert_fails(
        "remesh sheet.obj -o out.ply --resolution 32",
        "sheet.obj: it encloses no volume",
    );
}

#[test]
fn a_size_that_loses_a_wall_names_one_that_does_not() {
    let folder = solids();
    for command in [
        "remesh thin-plate.obj -o a.ply",
        "voxelize thin-plate.obj -o a.nvdb --signed --distances b.nvdb",
    ] {
        folder.assert_fails(&format!("{command} --voxel-size 2"), "take --voxel-size 0.3");
    }
    assert_solid(
        &folder.json("remesh thin-plate.obj -o a.ply --voxel-size 0.35"),
        [1.0, 7000.0, 20280.0],
        0.005,
    );
    folder.assert_fails("remesh ball.obj -o a.ply --resolution 2", "of its volume");
}

#[test]
fn surface_meshes_every_member_and_refuses_the_edge_of_the_band() {
    let folder = solids();
    folder.json(
        "voxelize ball.obj cube-above.obj -o a.nvdb --resolution 32 --signed --distances b.nvdb",
    );
    assert_solid(&folder.json("surface b.nvdb -o both.ply"), [2.0, 5.047, 18.33], 0.03);
    folder.json("voxelize ball.obj -o a.nvdb --resolution 32 --signed --distances b.nvdb");
    for level in ["0.12", "-0.15"] {
        folder.assert_fails(
            &format!("surface b.nvdb -o a.ply --level {level}"),
            "too near the band's edge",
        );
    }
    assert_eq!(folder.json("surface b.nvdb -o a.ply --level 0.05")["open_edges"], 0);
    for line in ["topology b.nvdb -o c.nvdb --pass refine:2", "merge a.nvdb b.nvdb -o c.nvdb"] {
        assert!(
            folder
                .json_and_warnings(line)
                .1
                .contains("b.nvdb: the output has its voxels, but not its values")
        );
    }
    assert_eq!(folder.json("info ball-one-hole.obj")["open_edges"], 3);
}
