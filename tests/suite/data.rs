//! Real scans and meshes, from `CUSCRATCH_DATA`.

use std::collections::HashMap;
use std::fs;
use std::process::Command;

use crate::support::surface::{Surface, TOLERANCE, rasterize};
use crate::support::*;

/// Each with a voxel size that suits it.
const SCANS: [(&str, f64); 3] =
    [("lidar_nuscenes", 0.2), ("indoor_room_scan1", 0.04), ("object_igea", 0.0005)];

fn is_kept([i, j, k]: Coord) -> bool {
    (i + j + k) % 3 != 0
}

/// The saved file, after voxelizing, dilating, a pyramid down and up, pruning and merging.
fn pipeline<B: ScratchBuffer<Pool: Default>>(stream: &Stream) -> Result<Vec<u8>> {
    let cx = Context::new(stream.clone()).with_scratch::<B>().with_output::<B>();
    let scans = SCANS.map(|(name, _)| scan(name));
    let offsets = Offsets::from_counts(scans.iter().map(Vec::len))?;
    let transforms = SCANS.map(|(_, size)| Transform::new(size, 0.0).unwrap());
    let grids = topology::from_points(&cx, (&cx.upload(&scans.concat())?, &offsets), transforms)?;

    let wide = topology::dilate(&cx, &grids, Neighbors::Vertex)?;
    let down = topology::chain(&cx, &wide, &[Pass::conv(3, 2); 2])?;
    let up = topology::chain(&cx, &down, &[Pass::conv_transpose(3, 2); 2])?;
    let keep = Vec::from_iter(voxels_of(&up)?.into_iter().map(|voxel| u8::from(is_kept(voxel))));
    let pruned = topology::prune(&cx, &up, &cx.upload(&keep)?)?;

    let file = tempfile::NamedTempFile::new()?;
    topology::merge(&cx, &[&pruned, &grids])?.save(file.path())?;
    Ok(fs::read(file.path())?)
}

#[rstest]
#[case::cpu(Stream::host())]
#[case::gpu(gpu())]
#[ignore = "needs CUSCRATCH_DATA"]
fn scans_give_the_same_file_under_every_allocator(#[case] stream: Stream) -> Result<()> {
    let expected = pipeline::<DeviceBuffer>(&Stream::host())?;
    assert_same(&pipeline::<DeviceBuffer>(&stream)?, &expected);
    assert_same(&pipeline::<UnifiedBuffer>(&stream)?, &expected);
    #[cfg(feature = "torch")]
    assert_same(&pipeline::<TorchBuffer>(&stream)?, &expected);
    Ok(())
}

#[test]
#[ignore = "needs CUSCRATCH_DATA"]
fn scans_match_the_oracle() -> Result<()> {
    let expected = SCANS.map(|(name, size)| {
        let voxel_of = |point: [f32; 3]| point.map(|c| (f64::from(c) / size + 0.5).floor() as i32);
        let voxels: Voxels = scan(name).into_iter().map(voxel_of).collect();
        let wide = oracle::dilate(&voxels, Neighbors::Vertex, 1);
        let down = (0..2).fold(wide, |v, _| oracle::conv(&v, [3; 3], [2; 3]));
        let up = (0..2).fold(down, |v, _| oracle::conv_transpose(&v, [3; 3], [2; 3]));
        up.into_iter().filter(|&voxel| is_kept(voxel)).chain(voxels).collect()
    });
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, pipeline::<DeviceBuffer>(&Stream::host())?)?;
    assert_holds(&GridBatch::load(&Context::new(Stream::host()), file.path())?.grids, &expected);
    Ok(())
}

fn surface(name: &str) -> Surface {
    let (vertices, triangles) = mesh(name);
    Surface {
        vertices: vertices.into_iter().map(|vertex| vertex.map(f64::from)).collect(),
        triangles,
    }
}

/// The voxels and distances of a band of 3.
fn band<B: ScratchBuffer<Pool: Default>>(
    stream: &Stream,
    surface: &Surface,
    size: f64,
) -> Result<(Vec<Coord>, Vec<f32>)> {
    let cx = Context::new(stream.clone()).with_scratch::<B>().with_output::<B>();
    let (grid, distances) = rasterize(
        &cx,
        std::slice::from_ref(surface),
        &[Transform::new(size, 0.0)?],
        3.0,
        cx.output(),
    )?;
    Ok((voxels_of(&grid)?, distances))
}

/// The same distances, and the same voxels but for those on the band's edge.
fn assert_bands_agree(a: &(Vec<Coord>, Vec<f32>), b: &(Vec<Coord>, Vec<f32>), size: f64) {
    for (one, other) in [(a, b), (b, a)] {
        let other: HashMap<_, _> = other.0.iter().zip(&other.1).collect();
        for (voxel, &distance) in one.0.iter().zip(&one.1) {
            let expected = other.get(voxel).map_or(3.0, |&&distance| f64::from(distance) / size);
            assert!((f64::from(distance) / size - expected).abs() < TOLERANCE, "{voxel:?}");
        }
    }
}

#[rstest]
#[case::cpu(Stream::host())]
#[case::gpu(gpu())]
#[ignore = "needs CUSCRATCH_DATA"]
fn meshes_agree_with_a_scan_under_every_allocator(
    #[case] stream: Stream,
    #[values(("spot.obj", 0.02), ("stanford-bunny.obj", 0.002), ("fandisk.obj", 0.05), ("1002_tray_bottom.STL", 2.0), ("beetle.obj", 0.005))]
    input: (&str, f64),
) -> Result<()> {
    let (surface, size) = (surface(input.0), input.1);
    let found = band::<DeviceBuffer>(&stream, &surface, size)?;
    surface.assert_band(
        &Transform::new(size, 0.0)?,
        3.0,
        &found.0,
        &found.1,
        2_000_000 / surface.triangles.len(),
    );
    assert_bands_agree(&found, &band::<DeviceBuffer>(&Stream::host(), &surface, size)?, size);
    assert!(band::<UnifiedBuffer>(&stream, &surface, size)? == found);
    #[cfg(feature = "torch")]
    assert!(band::<TorchBuffer>(&stream, &surface, size)? == found);
    Ok(())
}

#[rstest]
#[case::cpu(Stream::host())]
#[case::gpu(gpu())]
#[ignore = "needs CUSCRATCH_DATA, with NanoVDB's results beside it"]
fn spot_agrees_with_nanovdb(#[case] stream: Stream) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let archive = data_file("../golden/files.tar.xz");
    let unpack = Command::new("python3")
        .args(["-m", "tarfile", "-e"])
        .arg(archive)
        .arg(folder.path())
        .status()?;
    assert!(unpack.success());
    let grid =
        GridBatch::load(&Context::new(Stream::host()), folder.path().join("spot.mesh.nvdb"))?.grids;
    // Their first value is the background's.
    let distances = bytemuck::pod_collect_to_vec(&fs::read(folder.path().join("spot.udf"))?[4..]);
    assert_eq!(distances.len(), 85_496);
    assert_bands_agree(
        &band::<DeviceBuffer>(&stream, &surface("spot.obj"), 0.02)?,
        &(voxels_of(&grid)?, distances),
        0.02,
    );
    Ok(())
}

#[rstest]
#[case::cpu(Stream::host())]
#[case::gpu(gpu())]
#[ignore = "needs CUSCRATCH_DATA"]
fn large_scans_find_the_neighbours_of_a_full_scan(#[case] stream: Stream) -> Result<()> {
    let (scans, options) = (SCANS.map(|(name, _)| scan(name)), bvh::KnnOptions::default());
    crate::bvh::knn::check(&Context::new(stream.clone()), &scans, &scans, 8, options, 199)?;

    // Every query, against the other back end.
    fn indices<B: ScratchBuffer<Pool: Default>>(
        stream: &Stream,
        scans: &[Vec<[f32; 3]>],
    ) -> Result<Vec<i64>> {
        let cx = Context::new(stream.clone()).with_scratch::<B>().with_output::<B>();
        let (points, offsets) = crate::bvh::knn::upload(&cx, scans)?;
        let tree = bvh::build(&cx, (&points, &offsets))?;
        Ok(bvh::knn(&cx, &tree, (&points, &offsets), 8, Default::default())?.indices.to_vec()?)
    }
    let expected = indices::<DeviceBuffer>(&Stream::host(), &scans)?;
    assert_same(&indices::<DeviceBuffer>(&stream, &scans)?, &expected);
    assert_same(&indices::<UnifiedBuffer>(&stream, &scans)?, &expected);
    #[cfg(feature = "torch")]
    assert_same(&indices::<TorchBuffer>(&stream, &scans)?, &expected);
    Ok(())
}

#[rstest]
#[case::cpu(Stream::host())]
#[case::gpu(gpu())]
#[ignore = "needs CUSCRATCH_DATA"]
fn large_scans_are_sampled_as_by_a_full_scan(#[case] stream: Stream) -> Result<()> {
    let (cx, scans) = (Context::new(stream), SCANS.map(|(name, _)| scan(name)));
    crate::bvh::fps::check_exact(&cx, &scans, &[1000; 3], bvh::Start::Center)?;
    Ok(())
}

#[rstest]
#[case::cpu(Stream::host())]
#[case::gpu(gpu())]
#[ignore = "needs CUSCRATCH_DATA"]
fn queries_and_signs_of_large_meshes_equal_scans(
    #[case] stream: Stream,
    #[values(
        "spot.obj",
        "fandisk.obj",
        "beetle.obj",
        "stanford-bunny.obj",
        "1002_tray_bottom.STL"
    )]
    name: &str,
) -> Result<()> {
    let (cx, members) = (&Context::new(stream).erase(), [Solid::from(mesh(name))]);
    crate::bvh::mesh_queries::assert_scans(
        cx,
        &Solids::upload(cx, &members)?.tree(cx)?,
        &members,
        200,
        &mut Random(1),
    )?;
    let ([low, high], samples) = (members[0].bounds(), 20_000_000 / members[0].triangles.len());
    crate::surface::bands::assert_signs(
        cx,
        &members,
        f64::from((high - low).max_element()) / 100.0,
        samples,
    )
    .map(drop)
}

#[rstest]
#[case::cpu(Stream::host())]
#[case::gpu(gpu())]
#[ignore = "needs CUSCRATCH_DATA"]
fn large_closed_meshes_come_back_with_their_volume(
    #[case] stream: Stream,
    #[values("spot.obj", "fandisk.obj")] name: &str,
) -> Result<()> {
    let (cx, members) = (&Context::new(stream).erase(), [Solid::from(mesh(name)).normalized()]);
    let band = Solids::upload(cx, &members)?.band(cx, 1.0 / 256.0)?;
    crate::surface::bands::assert_volumes(cx, &band, &[members[0].closed_volume()], 0.005);
    crate::surface::bands::assert_has_the_unsigned_band(cx, &members, 1.0 / 100.0, 3.0)
}

#[rstest]
#[case::cpu(Stream::host())]
#[case::gpu(gpu())]
#[ignore = "needs CUSCRATCH_DATA"]
fn real_meshes_come_back_closed_even_with_faces_flipped(
    #[case] stream: Stream,
    #[values(
        "spot.obj",
        "fandisk.obj",
        "stanford-bunny.obj",
        "beetle.obj",
        "1002_tray_bottom.STL"
    )]
    name: &str,
) -> Result<()> {
    let (cx, random) = (&Context::new(stream).erase(), &mut Random(1));
    let given = Solid::from(mesh(name)).normalized();
    let mut flipped = given.loosened();
    flipped.triangles.iter_mut().filter(|_| random.unit() < 0.05).for_each(|face| face.reverse());
    let band = Solids::upload(cx, &[given.clone(), flipped])?.band(cx, 1.0 / 96.0)?;
    let found = crate::surface::solids::sharp(cx, &band)?;
    found.iter().for_each(Solid::assert_proper);
    assert!((found[0].closed_volume() / found[1].closed_volume() - 1.0).abs() < 0.01);
    if name == "fandisk.obj" {
        crate::surface::sharp::assert_has_corners(
            &found[1],
            &given.corners(30f64.to_radians()),
            0.05 / 96.0,
        );
    }
    Ok(())
}

#[rstest]
#[case::cpu(Stream::host())]
#[case::gpu(gpu())]
#[ignore = "needs CUSCRATCH_DATA"]
fn bare_points_become_closed_solids(#[case] stream: Stream) -> Result<()> {
    let cx = &Context::new(stream).erase();
    let reconstruct = |points: &[[f32; 3]]| -> Result<Solid> {
        let points = cx.upload(points)?;
        let normals = bvh::normals(cx, &bvh::build(cx, &points)?, Default::default())?.normals;
        let band = cuscratch::surface::band_from_points(cx, &points, &normals, Default::default())?;
        Ok(Solid::marched(cx, &band.grids, &band.distances)?.remove(0))
    };
    let head = reconstruct(&scan("object_igea"))?;
    assert!(
        head.closed_volume() > 0.0
            && head.parts() == 1
            && head.vertices.len() - head.triangles.len() / 2 == 2
    );
    for (name, len) in [
        ("spot.obj", 20_000),
        ("spot.obj", 100_000),
        ("fandisk.obj", 20_000),
        ("fandisk.obj", 100_000),
    ] {
        let solid = Solid::from(mesh(name));
        let volume = solid.faces().map(|[a, b, c]| a.dot(b.cross(c)) / 6.0).sum();
        crate::surface::scans::assert_encloses(
            &reconstruct(&solid.drawn(&mut Random(1), len).0)?,
            0,
            volume,
        );
    }
    Ok(())
}

/// The first two are in their scanners' own coordinates. The last is a railway station from the air, with roofs over open ground.
#[rstest]
#[case::cpu(Stream::host())]
#[case::gpu(gpu())]
#[ignore = "needs CUSCRATCH_DATA"]
fn the_normals_of_scans_face_where_they_were_seen_from(#[case] stream: Stream) -> Result<()> {
    let station = cuscratch_formats::read(data_file("terrain/samp42.laz")).unwrap().positions;
    let near =
        station.iter().map(|&at| (DVec3::from(at) - DVec3::from(station[0])).as_vec3().to_array());
    let views =
        [(scan("lidar_nuscenes"), 0.0), (scan("indoor_room_scan1"), 0.0), (near.collect(), 1e6)];
    let cx = &Context::new(stream);
    for (points, height) in views {
        let tree = bvh::build(cx, &cx.upload(&points)?)?;
        let normals = bvh::normals(cx, &tree, Default::default())?.normals.to_vec()?;
        let away = points.iter().zip(normals).filter(|&(&at, normal)| {
            wide(normal).dot((height * DVec3::Z - wide(at)).normalize()) < -0.2
        });
        let share = away.count() as f64 / points.len() as f64;
        assert!(share < 0.07, "{share}");
    }
    Ok(())
}
