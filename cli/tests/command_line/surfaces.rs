//! From a mesh to distances, back, and into a picture.

use crate::*;

/// A cube of the side 4, at surveyed coordinates.
fn with_cube() -> Folder {
    let corners = (0..8).map(|i| {
        format!(
            "v {} {} {}\n",
            500_000.01 + f64::from(i & 1) * 4.0,
            5_000_000.01 + f64::from(i & 2) * 2.0,
            i & 4
        )
    });
    let folder = Folder::new();
    folder.write(
        "cube.obj",
        String::from_iter(corners)
            + "f 1 3 4 2\nf 5 6 8 7\nf 1 2 6 5\nf 3 7 8 4\nf 1 5 7 3\nf 2 4 8 6\n",
    );
    folder.write("q.xyz", "500002.01 5000000.11 2\n500002.01 4999997.01 8\n");
    folder
}

#[rstest]
#[case::cpu("cpu")]
#[ignore = "needs a GPU"]
#[case::gpu("cuda:0")]
fn a_far_mesh_keeps_its_digits_through_every_command(#[case] device: &str) {
    let folder = with_cube();
    let run = |line: &str| folder.json(&format!("{line} --device {device}"));
    let assert_distances = |line: &str, expected: [f32; 2], tolerance: f32| {
        run(&format!("distance {line} --queries q.xyz -o d.npy"));
        let (shape, found) = folder.read_npy::<f32>("d.npy");
        assert!(
            shape == [2] && (0..2).all(|row| (found[row] - expected[row]).abs() < tolerance),
            "{line}: {found:?}"
        );
    };
    assert_distances("cube.obj", [0.1, 5.0], 1e-5);
    assert_distances("cube.obj --signed", [-0.1, 5.0], 1e-5);

    run("voxelize cube.obj -o band.nvdb --voxel-size 0.09 --signed --distances sdf.nvdb");
    for mesh in ["out.ply", "out.OBJ", "out.stl"] {
        run(&format!("surface sdf.nvdb -o {mesh} --level -0.05"));
        assert_distances(&format!("{mesh} --signed"), [-0.05, 5.1], 0.03);
    }

    let [of_mesh, of_band] = ["cube.obj", "sdf.nvdb"].map(|input| {
        let hits = run(&format!("render {input} -o view.png --size 64"))["hits"].as_u64().unwrap();
        let mut picture =
            png::Decoder::new(std::io::Cursor::new(fs::read(folder.path("view.png")).unwrap()))
                .read_info()
                .unwrap();
        let mut pixels = vec![0; 64 * 64 * 3];
        picture.next_frame(&mut pixels).unwrap();
        assert_eq!(pixels.chunks(3).filter(|&pixel| pixel != [255; 3]).count() as u64, hits);
        hits
    });
    assert!(
        (2000..3200).contains(&of_mesh) && (1800..of_mesh).contains(&of_band),
        "{of_mesh}, {of_band}"
    );
}

#[test]
fn files_without_a_surface_say_why() {
    let folder = with_cube();
    folder.json("voxelize cube.obj -o band.nvdb --resolution 8 --distances unsigned.nvdb");
    folder.assert_fails("voxelize cube.obj -o a.nvdb --signed", "--distances");
    folder.assert_fails(
        "voxelize cube.obj -o a.nvdb --signed --distances b.nvdb --band 0.5",
        "must be 1 or more",
    );
    folder.assert_fails("surface band.nvdb -o a.ply", "band.nvdb: it has no float grid");
    folder.assert_fails("surface unsigned.nvdb -o a.ply", "--signed");
    folder.assert_fails("surface unsigned.nvdb -o a.ply --level nan", "never pass NaN");
    folder.assert_fails("surface unsigned.nvdb -o a.vtk --level 1", "ends in .ply");
    folder.assert_fails("render q.xyz -o a.png --view above", "expected front, back");
    folder.assert_fails("render cube.obj -o a.png --size 99999", "4096");
    folder.assert_fails("distance cube.obj --queries q.xyz -o q.xyz", "it is an input");
}

#[rstest]
#[case("--view front", [0, 1, 2])]
#[case("--view back", [1, 0, 2])]
#[case("--view top --up z", [0, 1, 2])]
#[case("--view -180,0 --up -y", [2, 2, 1])]
fn a_view_puts_each_colour_in_its_corner(
    #[case] flags: &str,
    #[case] expected: [usize; 3],
    #[values("", "f 1 2 3 4")] face: &str,
) {
    let folder = Folder::new();
    folder.write(
        "a.obj",
        format!("v 0 0 0 1 0 0\nv 1 0 0 0 1 0\nv 1 1 0 0 0 1\nv 0 1 0 0 0 1\n{face}"),
    );
    folder.json(&format!("render a.obj -o a.png --size 200 --device cpu {flags}"));
    let file = std::io::Cursor::new(fs::read(folder.path("a.png")).unwrap());
    let mut pixels = vec![[0u8; 3]; 200 * 200];
    png::Decoder::new(file).read_info().unwrap().next_frame(pixels.as_flattened_mut()).unwrap();
    // The lower left corner, the lower right one, and the upper left one.
    let corners = [[6, 193], [193, 193], [6, 6]].map(|[x, y]| pixels[200 * y + x]);
    assert_eq!(corners.map(|pixel| (0..3).min_by_key(|&at| 255 - pixel[at]).unwrap()), expected);
    assert!(!corners.contains(&[255; 3]));
}

#[test]
fn a_mesh_is_written_in_floats_unless_it_lies_far_away() {
    let folder = with_cube();
    for (x, expected) in [(0.1, "property float x"), (5e6, "property double x")] {
        let corners = format!("v {x} 0 0\nv {} 0 0\nv {x} 1 0\nv {x} 0 1\n", x + 1.0);
        folder.write("a.obj", corners + "f 1 3 2\nf 1 2 4\nf 2 3 4\nf 3 1 4\n");
        folder.json("remesh a.obj -o a.ply --resolution 24 --device cpu");
        assert!(
            String::from_utf8_lossy(&fs::read(folder.path("a.ply")).unwrap()).contains(expected)
        );
    }
}

#[test]
fn the_size_follows_the_walls_that_an_offset_leaves() {
    let folder = with_cube();
    let corners = (0..8).map(|i| format!("v {} {} {}\n", (i & 1) * 4, (i & 2) * 2, i >> 2));
    folder.write(
        "slab.obj",
        String::from_iter(corners)
            + "f 1 3 4 2\nf 5 6 8 7\nf 1 2 6 5\nf 3 7 8 4\nf 1 5 7 3\nf 2 4 8 6\n",
    );
    let line = "remesh slab.obj -o a.ply --offset -0.47 --device cpu";
    let refusal = folder.command(&format!("{line} --resolution 30")).output().unwrap().stderr;
    let refusal = String::from_utf8(refusal).unwrap();
    let size =
        refusal.split("take --voxel-size ").nth(1).unwrap_or_else(|| panic!("{refusal}")).trim();
    let volume = folder.json(&format!("{line} --voxel-size {size}"))["volume"].as_f64().unwrap();
    assert!((volume / (3.06 * 3.06 * 0.06) - 1.0).abs() < 0.03, "{volume}");
}

#[test]
fn a_band_that_is_too_narrow_for_a_closed_mesh_is_named() {
    let folder = with_cube();
    folder.json("voxelize cube.obj -o a.nvdb --signed --distances b.nvdb --band 1 --voxel-size 0.09 --device cpu");
    let refusal = folder.command("surface b.nvdb -o a.ply --device cpu").output().unwrap().stderr;
    assert!(String::from_utf8(refusal).unwrap().contains("take a --band of 2 or more"));
}
