//! Every command, on good input.

use crate::*;

#[rstest]
#[case::cpu("cpu")]
#[ignore = "needs a GPU"]
#[case::gpu("cuda:0")]
fn files_go_through_every_command(#[case] device: &str) {
    let folder = Folder::new();
    folder.write_npy("ijk.npy", Order::Fortran, &[2, 3], &[0i64, -9, 0, 1, 0, 2]);
    folder.write_npy("points.npy", Order::C, &[2, 3], &[0.1f32, 0.0, 0.0, 0.3, 0.0, 0.0]);
    folder.write("far.xyz", "5648340.49 0 0\n");
    let run = |line: &str| folder.json(&format!("{line} --device {device}"));

    let report = run("voxelize ijk.npy points.npy far.xyz -o a.nvdb --voxel-size 0.5 --repeat 3");
    assert_eq!((&report["device"], &report["voxels"]), (&json!(device), &json!([2, 2, 1])));
    assert!(["median_ms", "peak_scratch_bytes"].iter().all(|key| report[key].as_f64() > Some(0.0)));
    assert_eq!(report["output_bytes"], run("info a.nvdb --ijk a.npy")["bytes"]);
    let voxels = vec![-9, 1, 2, 0, 0, 0, 0, 0, 0, 1, 0, 0, 11_296_681, 0, 0];
    assert_eq!(folder.read_npy::<i32>("a.npy"), (vec![5, 3], voxels));

    run("topology a.nvdb -o b.nvdb --pass refine:2 coarsen:2 --pass dilate:6 --scratch unified");
    assert_eq!(run("merge a.nvdb b.nvdb -o c.nvdb")["voxels"], json!([14, 12, 7]));
    assert_eq!(
        run("topology a.nvdb -o a.nvdb --pass conv:1,1 conv-transpose:2,2")["voxels"],
        json!([16, 16, 8])
    );
}

#[rstest]
#[case::cpu("cpu")]
#[ignore = "needs a GPU"]
#[case::gpu("cuda:0")]
fn the_demo_runs_under_each_allocator(#[case] device: &str) {
    let report = Folder::new().json(&format!("demo --device {device}"));
    let mut allocators =
        Vec::from_iter(report["stages"].as_array().unwrap().iter().map(|row| &row["allocator"]));
    allocators.dedup();
    assert_eq!(allocators.len(), 2 + usize::from(cfg!(feature = "torch")));
    assert_eq!((&report["device"], &report["identical_results"]), (&json!(device), &json!(true)));
    assert_eq!(report["closed_mesh"], true);
}

#[test]
fn without_a_card_auto_says_why_and_cuda_fails() {
    let folder = Folder::new();
    folder.write("p.xyz", "1 2 3\n");
    let hidden = |line| folder.command(line).env("CUDA_VISIBLE_DEVICES", "").output().unwrap();
    let auto: Value =
        serde_json::from_slice(&hidden("voxelize p.xyz -o p.nvdb --json").stdout).unwrap();
    assert!(auto["device"] == "cpu" && auto["device_note"].as_str().unwrap().contains("install"));
    let cuda = hidden("voxelize p.xyz -o p.nvdb --device cuda");
    assert!(!cuda.status.success() && String::from_utf8_lossy(&cuda.stderr).contains("install"));
    let doctor: Value = serde_json::from_slice(&hidden("doctor --json").stdout).unwrap();
    assert!(
        doctor["auto_device"] == "cpu" && doctor["driver"].as_str().unwrap().contains("install")
    );
}

#[rstest]
#[case::cpu("cpu")]
#[ignore = "needs a GPU"]
#[case::gpu("cuda:0")]
fn meshes_become_bands_with_distances(#[case] device: &str) {
    let folder = Folder::new();
    folder.write("l.obj", CONCAVE);
    let facet = "FACET NORMAL nan nan nan\nOUTER LOOP\nVERTEX 0 0 .25\nVERTEX 2 0 .25\nVERTEX 0 2 .25\nENDLOOP\nENDFACET";
    folder.write("two.stl", format!("SOLID\n{facet}\nENDSOLID\nsolid b\n{facet}\nendsolid b\n"));
    let counts = |name: &str| {
        ["vertices", "triangles"].map(|key| folder.json(&format!("info {name}"))[key].clone())
    };
    assert_eq!(
        (counts("l.obj"), counts("two.stl")),
        ([7, 4].map(Value::from), [6, 2].map(Value::from))
    );

    let line = "voxelize l.obj two.stl -o m.nvdb --voxel-size 1 --band 0.3 --distances d.npy";
    assert_eq!(folder.json(&format!("{line} --device {device}"))["voxels"], json!([33, 6]));
    let (shape, distances) = folder.read_npy::<f32>("d.npy");
    assert_eq!(shape, [39]);
    assert!(
        distances
            .iter()
            .enumerate()
            .all(|(row, d)| (d - if row < 33 { 0.0 } else { 0.25 }).abs() < 1e-5)
    );
}

#[rstest]
#[case::cpu("cpu")]
#[ignore = "needs a GPU"]
#[case::gpu("cuda:0")]
fn points_are_sampled(#[case] device: &str) {
    let folder = Folder::new();
    let lines = [0.0f32, 1.0, 4.0, 9.0, 9.0, 0.0, 8.0, 5.0].map(|x| [x, 0.0]);
    folder.write_npy("lines.npy", Order::C, &[2, 4, 2], lines.as_flattened());
    for mode in ["exact-bucketed", "exact-full-scan", "approx-bucketed"] {
        folder
            .json(&format!("fps lines.npy -n 2 -o out --seed -1 --mode {mode} --device {device}"));
        assert_eq!(folder.read_npy::<i64>("out/indices.npy"), (vec![2, 2], vec![2, 3, 3, 1]));
    }
    assert_eq!(fs::read_dir(folder.path("out")).unwrap().count(), 8);
    assert_eq!(folder.read_npy::<f32>("out/points.npy").0, [2, 2, 2]);
    assert_eq!(
        folder.read_npy::<i32>("out/nearest_anchor.npy"),
        (vec![2, 4], vec![0, 0, 0, 1, 0, 1, 0, 0])
    );

    folder.write("far.xyz", "4500000.01 0 0\n4500000.02 0 0\n4500000.04 0 0\n");
    folder.json(&format!("fps far.xyz -n 2 -o far --device {device}"));
    assert_eq!(folder.read_npy::<f64>("far/points.npy").1[3], 4_500_000.04);
    folder.assert_fails(
        "fps far.xyz -n 4 -o none",
        "far.xyz: invalid `counts`: member 0 has 3 points",
    );
    assert!(!folder.path("none").exists());
}

#[rstest]
#[case::cpu("cpu")]
#[ignore = "needs a GPU"]
#[case::gpu("cuda:0")]
fn points_are_searched_and_interpolated(#[case] device: &str) {
    let folder = Folder::new();
    let run = |line: &str| folder.json(&format!("{line} --device {device}"));
    let square = [0.0f32, 0.0, 1.0, 0.0, 0.0, 1.0, 1.0, 1.0];
    folder.write_npy("square.npy", Order::C, &[4, 2], &square);
    folder.write_npy("pairs.npy", Order::C, &[2, 2, 2], &square);
    folder.write_npy("offsets.npy", Order::C, &[3], &[0, 2, 4]);
    run("knn pairs.npy -k 2 -o batch");
    run("knn square.npy -k 2 -o ragged --offsets offsets.npy --queries pairs.npy");
    for name in ["batch", "ragged"] {
        assert_eq!(
            folder.read_npy::<i64>(&format!("{name}/indices.npy")),
            (vec![2, 2, 2], vec![0, 1, 1, 0, 0, 1, 1, 0])
        );
    }

    // As float32, these two would be one point.
    folder.write("far.xyz", "5648340.0 0 0\n5648340.125 0 0\n");
    run("knn far.xyz -k 2 -o far");
    assert_eq!(folder.read_npy::<f32>("far/squared_distances.npy").1[1], 0.125 * 0.125);

    folder.write_npy("query.npy", Order::C, &[1, 2], &[0.25, 0.5]);
    run("interpolate square.npy --features square.npy --queries query.npy -k 4 -o out.npy");
    let (shape, values) = folder.read_npy::<f32>("out.npy");
    assert!(shape == [1, 2] && (values[0] - 0.25).abs() < 1e-5 && (values[1] - 0.5).abs() < 1e-5);

    folder.assert_fails(
        "knn square.npy -k 5 -o none --device cpu",
        "square.npy: invalid `k`: member 0 has 4",
    );
    folder.assert_fails("knn square.npy -k 1 -o none --queries far.xyz", "far.xyz: it is 3-D");
    folder.assert_fails("knn query.npy -k 1 -o none --offsets offsets.npy", "offsets.npy: entry 2");
    folder.assert_fails(
        "interpolate square.npy --features query.npy --queries query.npy -o no.npy",
        "query.npy: it has [1] rows",
    );
}

#[rstest]
#[case::cpu("cpu")]
#[ignore = "needs a GPU"]
#[case::gpu("cuda:0")]
fn neighbours_within_a_radius_are_listed(#[case] device: &str) {
    let folder = Folder::new();
    folder.write("line.xyz", "5400000.125 0 0\n5400000.25 0 0\n5400003.875 0 0\n");
    let run = |flags: &str| {
        folder.json(&format!("neighbors line.xyz --radius 0.25 -o out --device {device}{flags}"));
        ["offsets", "indices"].map(|name| folder.read_npy::<i64>(&format!("out/{name}.npy")).1)
    };
    assert_eq!(run(" --queries line.xyz"), [vec![0, 2, 4, 5], vec![0, 1, 0, 1, 2]]);
    assert_eq!(run(" --exclude-self --period 4,inf,inf"), [vec![0, 2, 3, 4], vec![1, 2, 0, 0]]);
    assert_eq!(
        folder.read_npy::<f64>("out/squared_distances.npy").1,
        [1.0, 4.0, 1.0, 4.0].map(|it| it / 64.0)
    );
    for (flags, message) in [
        ("--radius -1", "`radius`"),
        ("--radius 2 --period 4,9,9", "half of the period"),
        ("--radius 1 --period 4,9", "--period needs 3 lengths"),
        ("--radius 9 --max-bytes 100", "--max-bytes"),
    ] {
        folder.assert_fails(
            &format!("neighbors line.xyz -o none --device {device} {flags}"),
            message,
        );
    }
}

mod data {
    use super::*;

    /// ZIP and BLOSC, versions 32.3 to 32.5, vectors, and four grids in one entry.
    #[rstest]
    #[case("torus", json!([3001]), [-10, -5, -10], true)]
    #[case("test_vec_grid", json!([9261]), [-10; 3], false)]
    #[case("batch", json!([774, 764, 622, 548]), [-6, -10, -6], true)]
    #[case("nebula_density", json!([593_674]), [1; 3], true)]
    #[ignore = "needs CUSCRATCH_DATA"]
    fn other_programs_grids_open(
        #[case] name: &str,
        #[case] voxels: Value,
        #[case] min: [i32; 3],
        #[case] has_floats: bool,
    ) {
        let (data, folder) = (PathBuf::from(env::var_os("CUSCRATCH_DATA").unwrap()), Folder::new());
        folder.write("in.nvdb", fs::read(data.join(format!("nvdb/{name}.nvdb"))).unwrap());
        let info = folder.json("info in.nvdb");
        assert_eq!((&info["voxels"], &info["grids"][0]["min"]), (&voxels, &json!(min)));
        assert_eq!(folder.json("merge in.nvdb in.nvdb -o out.nvdb --device cpu")["voxels"], voxels);
        let status = folder.command("info in.nvdb --values values.npy").output().unwrap().status;
        assert_eq!(
            (status.success(), folder.path("values.npy").exists()),
            (has_floats, has_floats)
        );
    }
}
