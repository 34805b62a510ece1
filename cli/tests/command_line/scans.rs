//! From clouds and depth frames to meshes.

use cuscratch::formats::{self, Attribute, Geometry};
use cuscratch_kit::random::Random;
use cuscratch_kit::volume::Frame;
use glam::{DAffine3, DMat4, DQuat, DVec3};
use image::{ImageBuffer, Luma, Rgb};

use crate::*;

const FRAMES: &str = "d0.png d1.png --poses poses.txt --camera 50,50,31.5,23.5";

/// A spiral over a sphere of radius 1.
fn ball(centre: DVec3) -> Vec<[f64; 3]> {
    let point = |i: f64| {
        let (z, (sin, cos)) = ((i + 0.5) / 1500.0 - 1.0, (2.39996 * i).sin_cos());
        (centre + DVec3::new(cos, sin, 0.0) * (1.0 - z * z).sqrt() + z * DVec3::Z).into()
    };
    (0..3000).map(f64::from).map(point).collect()
}

impl Folder {
    fn write_cloud(&self, name: &str, positions: Vec<[f64; 3]>, attribute: &str, values: Vec<f64>) {
        let cloud =
            Geometry::new(positions, vec![]).with_attribute(Attribute::new(attribute, 3, values));
        formats::write(self.path(name), &cloud).unwrap();
    }

    /// An orange wall at z = 2.01, seen from z = 0 and z = 0.5.
    fn with_frames() -> Self {
        let folder = Self::new();
        for (frame, depth) in [2010u16, 1510].into_iter().enumerate() {
            let pixel = |u, _| Luma([[0, u16::MAX].get(u as usize).copied().unwrap_or(depth)]);
            ImageBuffer::from_fn(64, 48, pixel)
                .save(folder.path(&format!("d{frame}.png")))
                .unwrap();
        }
        ImageBuffer::from_pixel(64, 48, Rgb([255u8, 102, 0])).save(folder.path("c.png")).unwrap();
        folder.write("poses.txt", "0 0 0 0 0 0 0 1\n1 1 0 0.5 0 0 0 1\n");
        folder
    }
}

#[rstest]
#[case::cpu("cpu")]
#[ignore = "needs a GPU"]
#[case::gpu("cuda:0")]
fn normals_face_outward_or_the_scanner_and_attributes_stay(
    #[case] device: &str,
    #[values(0.0, 5e6)] far: f64,
) {
    let (folder, centre) = (Folder::new(), DVec3::splat(far));
    folder.write_cloud("in.ply", ball(centre), "color", vec![1.0; 9000]);
    for (flag, side) in [(String::new(), 1.0), (format!(" --toward {far},{far},{far}"), -1.0)] {
        folder.json(&format!("normals in.ply -o out.ply --device {device}{flag}"));
        let found = formats::read(folder.path("out.ply")).unwrap();
        assert_eq!(
            (&found.positions, found.attribute("color").unwrap()),
            (&ball(centre), &[1.0; 9000][..])
        );
        for (normal, &at) in found.attribute("normal").unwrap().chunks(3).zip(&found.positions) {
            assert!(side * DVec3::from_slice(normal).dot(DVec3::from(at) - centre) > 0.999);
        }
    }
}

#[rstest]
#[case::cpu("cpu")]
#[ignore = "needs a GPU"]
#[case::gpu("cuda:0")]
fn a_cloud_is_closed_whatever_its_normals_are_worth(#[case] device: &str) {
    let (folder, right) = (Folder::new(), ball(DVec3::ZERO));
    let either_way = right
        .iter()
        .enumerate()
        .flat_map(|(row, at)| at.map(|c| if row % 3 == 0 { -c } else { c }));
    for (positions, normals, taken) in [
        (right.clone(), right.concat(), "the file's"),
        (right.clone(), either_way.collect(), "fitted"),
        (right.repeat(9), vec![0.0; 81_000], "fitted"),
        (ball(DVec3::splat(5e6)), vec![0.0; 9000], "fitted"),
    ] {
        folder.write_cloud("in.ply", positions, "normal", normals);
        let report = folder.json(&format!("reconstruct in.ply -o out.ply --device {device}"));
        assert_eq!(
            [&report["normals"], &report["open_edges"], &report["parts"]],
            [&json!(taken), &json!(0), &json!(1)]
        );
        assert!((report["volume"].as_f64().unwrap() / 4.189 - 1.0).abs() < 0.01, "{report}");
    }
}

#[test]
fn copies_and_noise_do_no_harm() {
    let (folder, right) = (Folder::new(), ball(DVec3::ZERO));
    folder.write_cloud("copies.ply", right.repeat(25), "color", vec![1.0; 225_000]);
    folder.json("normals copies.ply -o out.ply");
    let found = formats::read(folder.path("out.ply")).unwrap();
    assert!(
        found
            .attribute("normal")
            .unwrap()
            .iter()
            .zip(right.concat().repeat(25))
            .all(|(a, b)| (a - b).abs() < 0.05)
    );

    let noisy = right.repeat(20).into_iter().zip(Random(1).points::<3>(60_000));
    let noisy =
        noisy.map(|(at, off)| [0, 1, 2].map(|axis| at[axis] + 0.09 * (f64::from(off[axis]) - 0.5)));
    folder.write_cloud("noisy.ply", noisy.collect(), "color", vec![1.0; 180_000]);
    let report = folder.json("reconstruct noisy.ply -o out.ply");
    assert!(
        report["open_edges"] == 0
            && report["parts"] == 1
            && (report["volume"].as_f64().unwrap() / 4.189 - 1.0).abs() < 0.02,
        "{report}"
    );
}

#[rstest]
#[case::cpu("cpu")]
#[ignore = "needs a GPU"]
#[case::gpu("cuda:0")]
fn a_depth_frame_that_is_averaged_still_faces_its_camera(#[case] device: &str) {
    let (folder, random) = (Folder::new(), &mut Random(2));
    let pixels = (0..150 * 150)
        .map(|at| DVec3::new(f64::from(at % 150 - 75), f64::from(at / 150 - 75), 130.0) / 130.0);
    // A round table that slopes away.
    let points = pixels
        .filter(|way| way.truncate().length() < 0.55)
        .map(|way| (way * (1.0 + 0.01 * f64::from(random.normal())) / (1.0 + 0.7 * way.y)).into());
    formats::write(folder.path("in.ply"), &Geometry::new(points.collect(), vec![])).unwrap();
    let report = folder.json(&format!("reconstruct in.ply -o out.ply --device {device}"));
    assert!(report["averaged_over"].as_f64().unwrap() > 0.0, "{report}");
    let mesh = formats::read(folder.path("out.ply")).unwrap();
    let away = mesh.triangles.iter().filter(|rows| {
        let [a, b, c] = rows.map(|row| DVec3::from(mesh.positions[row as usize]));
        a.dot(b.cross(c)) > 0.0
    });
    assert!(away.count() < mesh.triangles.len() / 100);
}

#[test]
fn sparse_parts_are_kept_and_points_that_give_no_surface_are_counted() {
    let (folder, dense) = (Folder::new(), ball(DVec3::ZERO));
    let beside = |radius: f64| {
        let sparse = dense.iter().step_by(13).map(|&at| ((DVec3::from(at) + 2.0) * radius).into());
        let cloud = Geometry::new(dense.iter().copied().chain(sparse).collect(), vec![]);
        formats::write(folder.path("in.ply"), &cloud).unwrap();
        folder.json_and_warnings("reconstruct in.ply -o out.ply")
    };
    let (report, warnings) = beside(3.0);
    assert!(report["parts"] == 2 && report["open_edges"] == 0 && warnings.is_empty(), "{report}");
    let (report, warnings) = beside(300.0);
    assert!(warnings.contains("231 of its 3231 points"), "{report} {warnings}");
}

#[test]
fn a_knife_s_edge_is_closed_and_a_window_is_not() {
    let folder = Folder::new();
    let reconstruct = |points: Vec<[f64; 3]>| {
        formats::write(folder.path("in.ply"), &Geometry::new(points, vec![])).unwrap();
        folder.json("reconstruct in.ply -o out.ply")
    };
    // Two cones on one base, whose edge has an angle of 23 degrees.
    let disc = ball(DVec3::ZERO).into_iter().map(|[x, y, z]| {
        let radius = (1.0 - z.abs()).sqrt();
        (DVec3::new(x, y, 0.0).normalize() * radius + DVec3::Z * (0.2 * (1.0 - radius)).copysign(z))
            .into()
    });
    let report = reconstruct(disc.collect());
    let share = report["volume"].as_f64().unwrap() / (0.4 * std::f64::consts::FRAC_PI_3);
    // Its edge, where it is thinner than a voxel, is all there and comes out thicker.
    assert!(report["open_edges"] == 0 && (1.0..1.1).contains(&share), "{report}");
    let bowl = ball(DVec3::ZERO).into_iter().filter(|at| at[2] < 0.85);
    assert_ne!(reconstruct(bowl.collect())["open_edges"], 0);
}

#[test]
fn a_reconstruction_has_the_cloud_s_colours() {
    let (folder, positions) = (Folder::new(), ball(DVec3::ZERO));
    let colours = positions.iter().flat_map(|at| [f64::from(at[2] > 0.0), 0.0, 1.0]).collect();
    folder.write_cloud("in.ply", positions, "color", colours);
    folder.json("reconstruct in.ply -o out.ply");
    let mesh = formats::read(folder.path("out.ply")).unwrap();
    for (colour, at) in mesh.attribute("color").unwrap().chunks(3).zip(&mesh.positions) {
        assert!(at[2].abs() < 0.1 || colour == [f64::from(at[2] > 0.0), 0.0, 1.0]);
    }
    folder.assert_fails("reconstruct in.ply -o out.ply --voxel-size 1e-6", "far too small");
    folder.write("few.xyz", "0 0 0\n1 0 0\n0 1 0\n");
    folder.assert_fails("reconstruct few.xyz -o out.ply", "too few");
    folder.assert_fails("normals few.xyz -o out.ply -k 2", "from 3 to 64");
}

#[rstest]
#[case::cpu("cpu")]
#[ignore = "needs a GPU"]
#[case::gpu("cuda:0")]
fn frames_give_the_wall_directly_and_through_a_saved_map(#[case] device: &str) {
    let folder = Folder::with_frames();
    for output in ["wall.ply", "map.nvdb"] {
        let report = folder
            .json(&format!("fuse {FRAMES} --colors c.png c.png -o {output} --device {device}"));
        assert_eq!([&report["frames"], &report["voxel_size"]], [&json!(2), &json!(0.2)]);
    }
    folder.json("surface map.nvdb -o again.ply");
    let [wall, again] =
        ["wall.ply", "again.ply"].map(|name| formats::read(folder.path(name)).unwrap());
    assert_eq!((&wall.positions, &wall.triangles), (&again.positions, &again.triangles));
    assert!(
        wall.positions.iter().all(|at| (at[2] - 2.01).abs() < 1e-5)
            && wall.positions.iter().any(|at| at[0] > 1.5)
    );
    assert!(
        wall.attribute("color")
            .unwrap()
            .chunks(3)
            .all(|it| DVec3::from_slice(it).abs_diff_eq(DVec3::new(1.0, 0.4, 0.0), 1e-3))
    );
}

#[test]
fn frames_that_do_not_fit_their_poses_are_refused() {
    let folder = Folder::with_frames();
    let fails = |from: &str, to: &str, message| {
        folder.assert_fails(&format!("fuse {} -o out.ply", FRAMES.replace(from, to)), message)
    };
    fails("d1.png", "d1.png d1.png", "it has 2 poses for 3 frames");
    fails("d1.png", "c.png", "one grey channel of 16 bits");
    fails("d1.png", "d1.png --colors c.png", "1 --colors for 2 frames");
    fails("d1.png", "d1.png --max-depth 1", "no frame has a reading");
    fails("50,50,31.5,23.5", "0.8,0.8,0.5,0.5", "in pixels");
    fails("50,50,31.5,23.5", "50,31.5,50,23.5", "near the middle");
    folder.write(
        "scaled.log",
        "0 0 1\n1 0 0 0\n0 1 0 0\n0 0 1 0\n0 0 0 1\n1 1 2\n2 0 0 0\n0 2 0 0\n0 0 2 0\n0 0 0 1\n",
    );
    fails("poses.txt", "scaled.log", "frame 1: invalid `pose`: it is not rigid");
    fails("d0.png d1.png", "d1.png d1.png", "disagree by");
    folder.write("cut.png", &fs::read(folder.path("d1.png")).unwrap()[..60]);
    fails("d1.png", "cut.png", "cut.png");
    for copy in ["d10.png", "d2.png"] {
        fs::copy(folder.path("d1.png"), folder.path(copy)).unwrap();
    }
    fails("d1.png", "d1.png d10.png d2.png", "d10.png comes before d2.png");
}

#[test]
fn poses_in_another_convention_are_named() {
    let (folder, size) = (Folder::new(), [96, 128]);
    let motions = [0.0, 1.0].map(|at| {
        DAffine3::from_rotation_translation(
            DQuat::from_rotation_y(0.6 + 0.2 * at),
            DVec3::new(0.3, 0.2, 0.1) * (1.0 + at),
        )
    });
    for (frame, motion) in motions.into_iter().enumerate() {
        let depth = Frame::of_room([DVec3::splat(-2.0), DVec3::splat(3.0)], motion, size).depth;
        let image = ImageBuffer::<Luma<u16>, _>::from_raw(
            128,
            96,
            Vec::from_iter(depth.iter().map(|z| (1000.0 * z).round() as u16)),
        );
        image.unwrap().save(folder.path(&format!("d{frame}.png"))).unwrap();
    }
    let line_with = |change: &dyn Fn(DAffine3) -> DAffine3| {
        let numbers = motions.map(|motion| DMat4::from(change(motion)).transpose().to_cols_array());
        folder.write_npy("poses.npy", Order::C, &[2, 4, 4], numbers.as_flattened());
        "fuse d0.png d1.png --poses poses.npy --camera 105,105,63.5,47.5 -o out.ply"
    };
    assert_eq!(folder.json(line_with(&|it| it))["parts"], 1);
    folder.assert_fails(
        &format!("{} --depth-scale 200", line_with(&|it| it)),
        "five times the --depth-scale",
    );
    folder.assert_fails(line_with(&|it| it.inverse()), "world-to-camera");
    folder.assert_fails(
        line_with(&|it| it * DAffine3::from_scale(DVec3::new(1.0, -1.0, -1.0))),
        "OpenGL",
    );
    folder.assert_fails(
        line_with(&|it| DAffine3 { translation: 1000.0 * it.translation, ..it }),
        "millimetres",
    );
}

mod data {
    use cuscratch::prelude::*;

    use super::*;

    #[rstest]
    #[case::cpu("cpu")]
    #[case::gpu("cuda:0")]
    #[ignore = "needs CUSCRATCH_DATA"]
    fn frames_give_a_mesh_within_a_voxel_of_their_points(
        #[case] device: &str,
    ) -> anyhow::Result<()> {
        let (data, folder) =
            (PathBuf::from(env::var_os("CUSCRATCH_DATA").unwrap()).join("depth"), Folder::new());
        let mut points = Vec::new();
        for (frame, rows) in formats::read_poses(data.join("odometry.log"))?.iter().enumerate() {
            let (name, pose) =
                (format!("depth{frame}.png"), DMat4::from_cols_array_2d(rows).transpose());
            fs::copy(data.join(&name), folder.path(&name))?;
            for (u, v, &Luma([depth])) in
                image::open(data.join(name))?.into_luma16().enumerate_pixels().step_by(7)
            {
                let way = DVec3::new(f64::from(u) - 319.5, f64::from(v) - 239.5, 525.0) / 525.0;
                points.extend((depth > 0).then(|| {
                    pose.transform_point3(way * f64::from(depth) / 1000.0).as_vec3().to_array()
                }));
            }
        }
        fs::copy(data.join("odometry.log"), folder.path("poses.log"))?;
        let frames = "depth0.png depth1.png depth2.png depth3.png depth4.png --poses poses.log";
        let report = folder.json(&format!(
            "fuse {frames} --camera 525,525,319.5,239.5 -o out.ply --device {device}"
        ));

        let (cx, mesh) = (Context::new(Stream::host()), formats::read(folder.path("out.ply"))?);
        let vertices = Vec::from_iter(mesh.positions.iter().map(|at| at.map(|c| c as f32)));
        let distances =
            bvh::closest_points(&cx, &bvh::build_mesh(&cx, &vertices, &mesh.triangles)?, &points)?
                .distances
                .to_vec()?;
        let near = distances
            .iter()
            .filter(|&&distance| f64::from(distance) <= report["voxel_size"].as_f64().unwrap())
            .count();
        assert!(100 * near >= 95 * points.len(), "{near} of {}", points.len());
        Ok(())
    }
}
