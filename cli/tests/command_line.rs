//! The binary, run as a user would.

use std::path::PathBuf;
use std::process::{Command, Output};
use std::{env, fs};

use npyz::{AutoSerialize, NpyFile, Order, WriteOptions, WriterBuilder};
use rstest::rstest;
use serde_json::{Value, json};
use tempfile::TempDir;

struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path(name), contents).unwrap();
    }

    fn write_npy<T: AutoSerialize + Copy>(
        &self,
        name: &str,
        order: Order,
        shape: &[u64],
        values: &[T],
    ) {
        let file = fs::File::create(self.path(name)).unwrap();
        let options = WriteOptions::new().default_dtype().order(order).shape(shape);
        let mut writer = options.writer(file).begin_nd().unwrap();
        writer.extend(values.iter().copied()).unwrap();
        writer.finish().unwrap();
    }

    fn read_npy<T: npyz::Deserialize>(&self, name: &str) -> (Vec<u64>, Vec<T>) {
        let file = NpyFile::new(fs::File::open(self.path(name)).unwrap()).unwrap();
        (file.shape().to_vec(), file.into_vec().unwrap())
    }

    /// `CUSCRATCH_BIN` names the binary where this test has been copied to another machine.
    fn command(&self, line: &str) -> Command {
        let built = env!("CARGO_BIN_EXE_cuscratch");
        let mut command = Command::new(env::var_os("CUSCRATCH_BIN").unwrap_or(built.into()));
        command.args(line.split(' ')).current_dir(&self.0);
        command
    }

    fn json(&self, line: &str) -> Value {
        let Output { status, stdout, stderr } = self.command(line).arg("--json").output().unwrap();
        assert!(status.success(), "{line}: {}", String::from_utf8_lossy(&stderr));
        serde_json::from_slice(&stdout).unwrap()
    }

    #[track_caller]
    fn assert_fails(&self, line: &str, message: &str) {
        let files = fs::read_dir(&self.0).unwrap().count();
        let Output { status, stdout, stderr } = self.command(line).output().unwrap();
        let stderr = String::from_utf8(stderr).unwrap();
        assert!(matches!(status.code(), Some(1 | 2)) && stdout.is_empty(), "{line}: {stderr}");
        assert!(stderr.lines().count() == 1 && stderr.contains(message), "{line}: {stderr}");
        assert_eq!(fs::read_dir(&self.0).unwrap().count(), files);
    }
}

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
#[case::plain("a.xyz", "1 2 3\n4.5 5 6\n")]
#[case::extra_columns("a.XYZ", "# scan\n1  2 3 255 0 0\r\n\r\n4.5 5 6 0 0 0")]
#[case::header_order("a.csv", "\u{feff}id,Z,x,y\n0,3,1,2\n1,6,4.5,5\n")]
#[case::titles("a.csv", "Survey 12\n\n\"x\";\"y\";\"z\"\n1;2;3\n;;\n4.5;5;6\n")]
#[case::spaced_commas("a.txt", "1, 2, 3\n4.5, 5, 6\n")]
#[case::ply(
    "a.ply",
    "ply\nformat ascii 1.0\nelement vertex 2\nproperty float x\nproperty double y\nproperty int z\n\
     property uchar red\nend_header\n1 2 3 9\n4.5 5 6 9\n"
)]
fn clouds_are_read_as_people_write_them(#[case] name: &str, #[case] text: &str) {
    let folder = Folder::new();
    folder.write(name, text);
    let expected =
        json!({"vertices": 2, "triangles": 0, "min": [1.0, 2.0, 3.0], "max": [4.5, 5.0, 6.0]});
    assert_eq!(folder.json(&format!("info {name}")), expected);
}

/// An L of two legs, 2 wide and 6 long, which a fan from its first corner would overdraw.
const CONCAVE: &str =
    "v 6 0 0\nv 6 2 0\nv 2 2 0\nv 2 6 0\nv 0 6 0\nv 0 0 0\nv 9 9 9\nf 1/1 2/1 3/1 \\\n -4 -3 -2\n";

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
        "far.xyz: invalid `counts`: sample 0 has 3 points",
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
        "square.npy: invalid `k`: sample 0 has 4",
    );
    folder.assert_fails("knn square.npy -k 1 -o none --queries far.xyz", "far.xyz: it is 3-D");
    folder.assert_fails("knn query.npy -k 1 -o none --offsets offsets.npy", "offsets.npy: entry 2");
    folder.assert_fails(
        "interpolate square.npy --features query.npy --queries query.npy -o no.npy",
        "query.npy: it has [1] rows",
    );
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

    #[test]
    #[ignore = "needs CUSCRATCH_DATA"]
    fn other_programs_files_give_their_counts_and_boxes() {
        let formats = PathBuf::from(env::var_os("CUSCRATCH_DATA").unwrap()).join("formats");
        let (table, folder) =
            (fs::read_to_string(formats.join("expected.tsv")).unwrap(), Folder::new());
        let rows =
            Vec::from_iter(table.lines().skip(1).map(|line| Vec::from_iter(line.split('\t'))));
        assert_eq!(rows.len(), 12);
        for row in rows {
            folder.write(row[0], fs::read(formats.join(row[0])).unwrap());
            let info = folder.json(&format!("info {}", row[0]));
            let corners = ["min", "max"].into_iter().flat_map(|key| info[key].as_array().unwrap());
            for (found, expected) in
                [&info["vertices"], &info["triangles"]].into_iter().chain(corners).zip(&row[1..])
            {
                let error = found.as_f64().unwrap() - expected.parse::<f64>().unwrap();
                assert!(error.abs() < 1e-6, "{}: {found} for {expected}", row[0]);
            }
        }
    }
}

#[test]
fn a_failure_is_one_line_and_leaves_no_file() {
    let folder = Folder::new();
    folder.write("good.xyz", "0 0 0\n100 0 0\n");
    folder.write("word.xyz", "1 2 3\n4 five 6\n");
    folder.write("comma.xyz", "1,5 2,5 3,5\n");
    folder.write("shifted.csv", "1,2,3\n1,234.5,6,7\n");
    folder.write("quoted.csv", "1,2,3\n\"1,234.5\",6,7\n");
    folder.write("cell.csv", "1,2,3\n#DIV/0!,6,7\n");
    folder.write("nan.xyz", "1 2 3\nnan 0 0\n");
    folder.write("junk.nvdb", "junk");
    folder.write("l.obj", CONCAVE);
    folder.write("past.obj", "v 0 0 0\nf 1 1 2\n");
    folder.write("cut.stl", "solid a\nfacet normal 0 0 0\n");
    folder.write_npy("flat.npy", Order::C, &[1, 2], &[0.0f32; 2]);
    folder.write_npy("wide.npy", Order::C, &[1, 3], &[0, 1i64 << 40, 0]);
    let wide = fs::read(folder.path("wide.npy")).unwrap();
    folder.write("cut.npy", &wide[..wide.len() - 1]);
    folder.write("deep.npy", [&b"\x93NUMPY\x01\0\x40\0"[..], &[b'['; 64]].concat());
    folder.write("long.npy", b"\x93NUMPY\x02\0\xff\xff\xff\xff");
    folder.json("voxelize good.xyz -o one.nvdb --voxel-size 1");
    folder.json("voxelize good.xyz -o two.nvdb --resolution 50");

    for (line, message) in [
        ("info deep.npy", "deep.npy: its elements are records, not numbers, or its header"),
        ("info long.npy", "long.npy: its header is over"),
        ("voxelize l.obj -o out.nvdb --distances out.nvdb", "named for both outputs"),
        ("voxelize none.xyz -o out.nvdb", "none.xyz: No such file"),
        ("voxelize good.xyz word.xyz -o out.nvdb", "word.xyz: line 2: `five` is not a number"),
        ("voxelize comma.xyz -o out.nvdb", "comma.xyz: line 1: `1,5` has a comma"),
        ("info shifted.csv", "shifted.csv: line 2 has 4 fields"),
        ("info quoted.csv", "quoted.csv: line 2: `1,234.5` has a comma"),
        ("info cell.csv", "cell.csv: line 2: `#DIV/0!` is not a number"),
        ("voxelize nan.xyz -o out.nvdb", "nan.xyz: row 1 is not finite"),
        ("voxelize flat.npy -o out.nvdb", "flat.npy: its shape is [1, 2]"),
        ("voxelize wide.npy -o out.nvdb", "wide.npy: row 0: 1099511627776 does not fit"),
        ("voxelize cut.npy -o out.nvdb", "cut.npy: it is cut short"),
        ("voxelize good.xyz -o out.nvdb --voxel-size 1e-9", "good.xyz: the voxel of row 1"),
        ("voxelize good.xyz -o out.nvdb --voxel-size -1", "expected a positive number"),
        ("voxelize good.xyz -o out.nvdb --repeat 0", "--repeat"),
        ("voxelize good.xyz -o no/out.nvdb", "no/out.nvdb: No such file"),
        ("voxelize good.xyz", "--output"),
        ("voxelize past.obj -o out.nvdb", "past.obj: face vertex index out of bounds"),
        ("voxelize cut.stl -o out.nvdb", "cut.stl: it is cut short"),
        ("voxelize l.obj -o out.nvdb --band 0", "expected a positive number"),
        ("voxelize l.obj -o out.nvdb --voxel-size 1e-7", "l.obj: the result needs at least"),
        ("voxelize l.obj -o no/out.nvdb --distances d.npy", "no/out.nvdb"),
        ("voxelize good.xyz -o out.nvdb --distances d.npy", "good.xyz: --distances needs meshes"),
        ("info junk.nvdb", "junk.nvdb: it is not a NanoVDB file"),
        ("topology one.nvdb -o out.nvdb --pass dilate:7", "dilate:6|18|26"),
        (
            "topology one.nvdb -o out.nvdb --pass refine:4000000000",
            "one.nvdb: the result for member 0",
        ),
        ("merge one.nvdb two.nvdb -o out.nvdb", "two.nvdb: invalid `batches`: the transforms"),
    ] {
        folder.assert_fails(line, message);
    }
}

#[test]
fn a_result_over_the_limit_on_address_space_is_refused() {
    let folder = Folder::new();
    folder.write("p.xyz", "1 2 3\n");
    assert!(folder.command("voxelize p.xyz -o p.nvdb --device cpu").status().unwrap().success());
    let unlimited = folder.command("topology p.nvdb --pass refine:4000 -o q.nvdb --device cpu");
    let mut limited = Command::new("sh");
    limited.args(["-c", r#"ulimit -v 8000000 && exec "$@""#, "sh"]).arg(unlimited.get_program());
    let output = limited.args(unlimited.get_args()).current_dir(folder.0.path()).output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(said.contains("over the limit of 8192000000"), "{said}");
}
