//! Files as other programs write them. Those in `cases` and `doubtful` each stand for a kind.

use std::io::Read;

use crate::*;

fn cases() -> Folder {
    copy_of(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/command_line/cases"))
}

fn copy_of(cases: &str) -> Folder {
    let folder = Folder::new();
    for entry in fs::read_dir(cases).unwrap().map(Result::unwrap) {
        let (name, bytes) =
            (entry.file_name().into_string().unwrap(), fs::read(entry.path()).unwrap());
        match name.strip_suffix(".gz") {
            Some(name) => {
                let mut unpacked = Vec::new();
                flate2::read::GzDecoder::new(&bytes[..]).read_to_end(&mut unpacked).unwrap();
                folder.write(name, unpacked);
            }
            None => folder.write(&name, bytes),
        }
    }
    folder
}

#[test]
fn each_case_gives_its_count_and_corner() {
    let folder = cases();
    let table = fs::read_to_string(folder.path("expected.tsv")).unwrap();
    assert_eq!(table.lines().count(), 30);
    for row in table.lines().skip(1) {
        let [file, flags, count, triangles, max] = Vec::from_iter(row.split('\t'))[..] else {
            panic!("{row}")
        };
        let info = folder.json(format!("info {file} {flags}").trim_end());
        let found = match &info["grids"][0] {
            Value::Null => [&info["vertices"], &info["triangles"], &info["max"]],
            grid => [&grid["voxels"], &Value::Null, &grid["max"]],
        };
        let corner =
            Vec::from_iter(found[2].as_array().unwrap().iter().map(|c| c.as_f64().unwrap()));
        assert_eq!(
            (found[0].as_u64(), found[1].as_u64(), corner),
            (
                count.parse().ok(),
                triangles.parse().ok(),
                max.split(',').map(|c| c.parse().unwrap()).collect()
            ),
            "{file}"
        );
    }
}

const DOUBTFUL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/command_line/doubtful");

#[test]
fn each_doubtful_case_gives_its_box_or_names_its_cause() {
    let folder = copy_of(DOUBTFUL);
    let table = fs::read_to_string(folder.path("expected.tsv")).unwrap();
    assert_eq!(table.lines().count(), 17);
    for row in table.lines().skip(1) {
        let [file, flags, count, min, max, cause] = Vec::from_iter(row.split('\t'))[..] else {
            panic!("{row}")
        };
        let line = format!("info {file} {flags}");
        if !cause.is_empty() && !folder.command(line.trim_end()).output().unwrap().status.success()
        {
            folder.assert_fails(line.trim_end(), cause);
            continue;
        }
        let info = folder.json(line.trim_end());
        assert_eq!(info["vertices"].as_u64(), count.parse().ok(), "{file}");
        for (end, expected) in
            [("min", min), ("max", max)].into_iter().filter(|it| !it.1.is_empty())
        {
            let expected = Vec::from_iter(expected.split(',').map(|c| c.parse::<f64>().unwrap()));
            let found = info[end].as_array().unwrap();
            let is_near = |(found, expected): (&Value, &f64)| {
                (found.as_f64().unwrap() - expected).abs() < 1e-3
            };
            assert!(
                found.len() == expected.len() && found.iter().zip(&expected).all(is_near),
                "{file}: {info}"
            );
        }
    }
    assert_eq!(folder.json("info withheld.laz --keep-withheld")["vertices"], 3);
}

#[test]
fn doubtful_cases_keep_their_attributes() -> cuscratch::Result<()> {
    use cuscratch::formats::{Scalar, read, write};
    let folder = copy_of(DOUBTFUL);
    assert_eq!(
        read(folder.path("extra-bytes.las"))?.attribute("tree_id")?,
        [7.0, 8.0, 9.0, 10.0, 11.0]
    );
    assert_eq!(read(folder.path("hot.ply"))?.attribute("color")?, [0.5, 0.5, 0.5, 1.0, 1.0, 1.0]);
    write(folder.path("again.ply"), &read(folder.path("splat-iso.ply"))?)?;
    let again = read(folder.path("again.ply"))?.attributes;
    assert_eq!(
        3 + again
            .iter()
            .filter(|it| it.scalar() == Some(Scalar::F32))
            .map(|it| it.width)
            .sum::<usize>(),
        62
    );
    Ok(())
}

#[rstest]
#[case("info nan.npy --skip-invalid", "left out 1 of 3 rows")]
#[case("info utm.stl --columns 0,1,2", "--columns does not apply")]
#[case("info index-with-stats.nvdb", "--indices writes them")]
#[case(
    "voxelize int-mm.npy --voxel-size 100 -o a.nvdb",
    "--voxel-size, --resolution and --origin do not"
)]
#[case(
    "knn survey.csv --columns 1,2,3 --queries half.npy -k 1 -o a",
    "half.npy: it lacks the --columns"
)]
fn a_warning_is_one_line_on_standard_error(#[case] line: &str, #[case] warning: &str) {
    let said = cases().json_and_warnings(&format!("{line} --device cpu")).1;
    assert!(said.lines().count() == 1 && said.contains(warning), "{said}");
}

#[test]
fn surveyed_points_keep_their_neighbours() {
    let folder = cases();
    for file in ["far-strip.xyz", "far-zero-row.xyz"] {
        let warnings = folder.json_and_warnings(&format!("knn {file} -k 2 -o out --device cpu")).1;
        let found = folder.read_npy::<f32>("out/squared_distances.npy").1;
        let errors = [0.04, 0.01, 0.01].iter().zip([1, 3, 5]).map(|(right, at)| found[at] - right);
        assert!(errors.map(f32::abs).all(|error| error < 1e-7), "{found:?}");
        assert_eq!(warnings, "");
    }
    folder.write("two.xyz", "0 0 0\n0 0.1 0\n0 0.3 0\n0 5400000.01 0\n0 5400000.1 0\n");
    let (report, warnings) = folder.json_and_warnings("knn two.xyz -k 2 -o out --device cpu");
    assert_eq!((&report["searched_in"], &*warnings), (&json!("float64"), ""));
    assert_eq!(folder.read_npy::<i64>("out/indices.npy").1, [0, 1, 1, 0, 2, 1, 3, 4, 4, 3]);

    folder.write_npy("singles.npy", Order::C, &[1, 2], &[1f32, 2.0]);
    folder.write_npy("doubles.npy", Order::C, &[1, 2], &[1f64, 2.0]);
    for (file, kind) in [("singles", "float32"), ("doubles", "float64")] {
        assert_eq!(
            folder.json(&format!("knn {file}.npy -k 1 -o out --device cpu"))["searched_in"],
            kind
        );
    }
}

#[test]
fn each_member_is_centred_and_one_that_float32_blurs_is_refused() {
    let (folder, steps) = (Folder::new(), [0.0, 0.01, 0.03, 0.07, 0.08, 0.1]);
    let sites = [5.4e6, -3e6].map(|site| steps.map(|step| [site + step, 7.0 * step]));
    folder.write_npy("apart.npy", Order::C, &[2, 6, 2], sites.as_flattened().as_flattened());
    assert_eq!(folder.json_and_warnings("fps apart.npy -n 3 -o out --device cpu").1, "");
    assert_eq!(folder.read_npy::<i64>("out/indices.npy").1, [0, 5, 2, 0, 5, 2]);

    let sites = sites.map(|site| site.map(|[x, _]| [x, 0.0]));
    folder.write_npy("joined.npy", Order::C, &[12, 2], sites.as_flattened().as_flattened());
    folder.assert_fails("fps joined.npy -n 3 -o out --device cpu", "each site a file of its own");

    folder.write_npy("f.npy", Order::C, &[12], [steps; 2].as_flattened());
    folder.write_npy("q.npy", Order::C, &[2, 2], &[5.4e6 + 0.05, 0.0, -3e6 + 0.02, 0.0]);
    folder.json("interpolate joined.npy --features f.npy --queries q.npy -k 4 -o v.npy");
    let found = folder.read_npy::<f32>("v.npy").1;
    assert!((found[0] - 0.05).abs() < 1e-5 && (found[1] - 0.02).abs() < 1e-5, "{found:?}");
}

#[rstest]
#[case("plane", "", 0.99999..1.00001)]
#[case("small", "", 0.095..0.105)]
#[case("bump", "", 0.0..1.0)]
#[case("bump", " --torchbvh", 48.0..50.0)]
fn interpolation_needs_no_option(
    #[case] name: &str,
    #[case] flag: &str,
    #[case] right: std::ops::Range<f32>,
) {
    let (folder, at) = (cases(), format!("mls_{name}"));
    folder.json(&format!(
        "interpolate {at}_p.npy --features {at}_f.npy --queries {at}_q.npy -o v.npy{flag}"
    ));
    let found = folder.read_npy::<f32>("v.npy").1;
    assert!(!found.is_empty() && found.iter().all(|value| right.contains(value)), "{found:?}");
}

#[test]
fn interpolated_time_stamps_keep_their_digits() {
    let folder = Folder::new();
    let points = Vec::from_iter((0..64).map(|i| [i / 16, i / 4 % 4, i % 4].map(f64::from)));
    let features = Vec::from_iter(points.iter().map(|at| [1_300_000_001.5 + at[0], at[1]]));
    folder.write_npy("p.npy", Order::C, &[64, 3], points.as_flattened());
    folder.write_npy("f.npy", Order::C, &[64, 2], features.as_flattened());
    folder.write("q.xyz", "1.5 0.5 1.5\n");
    folder.json("interpolate p.npy --features f.npy --queries q.xyz -o v.npy");
    let found = folder.read_npy::<f64>("v.npy").1;
    assert!(
        (found[0] - 1_300_000_003.0).abs() < 1e-5 && (found[1] - 0.5).abs() < 1e-5,
        "{found:?}"
    );
}

#[test]
fn distances_are_right_or_refused() {
    let folder = cases();
    folder.write("far.xyz", "500000.5 5399999.8 0.5\n700000.5 5699999.81 0.5\n");
    folder.assert_fails(
        "distance two_sites.obj --queries far.xyz -o d.npy --device cpu",
        "a file of its own",
    );

    // In float32, the slope's corners would move by more than the queries lie above it.
    folder.write(
        "slope.obj",
        "v -1e6 -1e6 -750000.03\nv 1e6 -1e6 749999.97\nv 0 1e6 -0.03\nf 1 2 3\n",
    );
    folder.write("flat.xyz", "0.3 0.7 0.01\n-4.1 2.9 0.01\n");
    folder.write("steep.xyz", "0.4 0.7 0.2825\n-4 2.9 -3.0175\n");
    for (mesh, queries) in [("ground", "flat"), ("slope", "steep")] {
        folder.json(&format!("distance {mesh}.obj --queries {queries}.xyz -o d.npy"));
        let found = folder.read_npy::<f32>("d.npy").1;
        assert!(found.len() == 2 && found.iter().all(|d| (d - 0.01).abs() < 1e-7), "{found:?}");
    }
}

#[test]
fn an_origin_brings_surveyed_points_into_range() {
    let folder = cases();
    folder.assert_fails("voxelize utm-small.xyz -o a.nvdb", "such as --origin 500000,5400000,0");
    let report = folder.json("voxelize utm-small.xyz -o a.nvdb --origin 500000,5400000,0");
    assert_eq!(report["voxels"], json!([2]));
    assert_eq!(folder.json("info a.nvdb")["grids"][0]["origin"], json!([5e5, 54e5, 0.0]));
}

#[test]
fn a_batch_gives_a_member_for_each_of_its_own() {
    let report = cases().json("voxelize batch.npy half.npy -o a.nvdb --voxel-size 0.1");
    assert_eq!(report["voxels"], json!([2, 2, 3]));
}

#[test]
fn skipped_rows_take_their_features_and_offsets_with_them() {
    let folder = Folder::new();
    let line = [0.0f32, f32::NAN, 1.0, 5.0, 7.0, 9.0].map(|x| [x, 0.0]);
    folder.write_npy("line.npy", Order::C, &[6, 2], line.as_flattened());
    folder.write_npy("batch.npy", Order::C, &[2, 3, 2], line.as_flattened());
    folder.write_npy("offsets.npy", Order::C, &[3], &[0, 3, 6]);
    folder.write_npy("features.npy", Order::C, &[6], &[10, 11, 12, 13, 14, 15]);
    let run = |line: &str| folder.json(&format!("{line} --skip-invalid --device cpu"));
    for input in ["line.npy --offsets offsets.npy", "batch.npy"] {
        run(&format!("knn {input} -k 1 -o out"));
        assert_eq!(folder.read_npy::<i64>("out/indices.npy"), (vec![5, 1], vec![0, 1, 0, 1, 2]));
    }
    run("fps batch.npy -n 2 -o out");
    assert_eq!(folder.read_npy::<i64>("out/indices.npy"), (vec![2, 2], vec![0, 1, 0, 2]));
    run("interpolate line.npy --features features.npy --queries line.npy -k 1 -o out.npy");
    assert_eq!(folder.read_npy::<f32>("out.npy").1, [10.0, 12.0, 13.0, 14.0, 15.0]);
}

#[test]
fn other_programs_grids_keep_their_sizes_and_indices() {
    let folder = cases();
    let grid = &folder.json("info fvdb-anisotropic.nvdb --indices usual.npy")["grids"][0];
    assert_eq!(
        (&grid["voxel_size"], &grid["origin"]),
        (&json!([0.1, 0.2, 0.4]), &json!([1.0, 2.0, 3.0]))
    );
    assert_eq!(folder.read_npy::<i64>("usual.npy").1, [1, 2, 3, 4]);
    folder.json("info index-with-stats.nvdb --indices own.npy");
    assert_eq!(folder.read_npy::<i64>("own.npy").1, [21, 26, 27, 32]);
}

#[test]
fn grids_keep_their_names_and_are_chosen_by_them() {
    let folder = cases();
    folder.json("voxelize end-solid.stl -o plain.nvdb --distances named.nvdb --voxel-size 1");
    folder.json("topology named.nvdb -o wide.nvdb --pass dilate:6 --grid distance");
    folder.json("merge plain.nvdb wide.nvdb -o merged.nvdb");
    assert_eq!(folder.json("info merged.nvdb")["grids"][0]["name"], "distance");
    folder.assert_fails(
        "info named.nvdb --grid density",
        "--grid: no grid is called `density`; the file has `distance`",
    );
}
