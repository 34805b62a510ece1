//! Maps, against a dense one in f64.

use std::collections::BTreeMap;

use cuscratch::AnyBuffer;
use cuscratch::topology::SaveOptions;
use cuscratch::volume::{Camera, DepthFrames, Fused, Map, MapOptions, Pose, Scans};
use cuscratch_kit::volume::{DenseMap, Frame, pose_of};
use glam::{DAffine3, DQuat};

use crate::support::*;

const SIZE: [usize; 2] = [24, 32];
const PIXELS: usize = SIZE[0] * SIZE[1];
const ROOM: [DVec3; 2] = [DVec3::new(-1.513, -0.807, -1.021), DVec3::new(1.207, 0.911, 1.403)];

type Contents = BTreeMap<Coord, Vec<f64>>;

/// Frames with noise, holes and an object that comes and goes, and two features for each pixel.
fn views(seed: u64, len: usize) -> Vec<(Frame, Vec<f32>)> {
    let random = &mut Random(seed);
    let view = |_| {
        let turn =
            DQuat::from_scaled_axis(wide([0.2, 0.6, 0.2].map(|spread| spread * random.normal())));
        let motion =
            DAffine3::from_rotation_translation(turn, 0.6 * wide(random.points(1)[0]) - 0.3);
        let (mut frame, nearer) = (Frame::of_room(ROOM, motion, SIZE), random.pick(&[1.0, 0.6]));
        frame.depth[200..400]
            .iter_mut()
            .for_each(|depth| *depth *= nearer + 0.01 * random.normal());
        for hole in [0.0, -1.0, f32::NAN, f32::INFINITY] {
            frame.depth[random.bits() as usize % PIXELS] = hole;
        }
        (frame, random.numbers(2 * PIXELS))
    };
    (0..len).map(view).collect()
}

fn map_of(cx: &AnyContext, voxel_size: f64, options: MapOptions) -> Result<Map<AnyBuffer>> {
    Ok(Map::new(cx, Transform::new(voxel_size, 0.0)?, options)?)
}

/// As a depth frame, or as a scan of the same points.
fn fuse(
    cx: &AnyContext,
    map: &mut Map<AnyBuffer>,
    (frame, features): &(Frame, Vec<f32>),
    is_scan: bool,
) -> cuscratch::Result<()> {
    let (depth, points, camera) =
        (cx.upload(&frame.depth)?, cx.upload(&frame.points())?, frame.camera());
    let (features, channels) = (
        cx.upload(&features[..frame.depth.len() * map.options().channels])?,
        map.options().channels,
    );
    let features = Features::new(&features, channels);
    match is_scan {
        true => map.fuse_scans(cx, Scans::new(&points, &[camera.pose]).with_features(features)),
        false => map.fuse_depth(
            cx,
            DepthFrames::new(&depth, frame.size, &[camera]).with_features(features),
        ),
    }
}

fn members_of(fused: &Fused<AnyBuffer>) -> Result<Vec<Contents>> {
    let (voxels, [weights, distances, features]) = (
        voxels_of(&fused.grids)?,
        [&fused.weights, &fused.distances, &fused.features].map(floats::widened),
    );
    let channels = features.len() / voxels.len().max(1);
    let entry = |row: usize| {
        (
            voxels[row],
            [&[weights[row], distances[row]], &features[row * channels..][..channels]].concat(),
        )
    };
    Ok(fused.grids.offsets().ranges().map(|rows| rows.map(entry).collect()).collect())
}

fn contents(cx: &AnyContext, map: &Map<AnyBuffer>) -> Result<Contents> {
    Ok(members_of(&map.grid(cx)?)?.remove(0))
}

fn mesh_of(cx: &AnyContext, fused: &Fused<AnyBuffer>) -> Result<Solid> {
    Ok(Solid::marched(cx, &fused.grids, &fused.distances)?.remove(0))
}

fn wall(depth: f32) -> (Frame, Vec<f32>) {
    (
        Frame { depth: vec![depth; PIXELS], ..Frame::of_room(ROOM, DAffine3::IDENTITY, SIZE) },
        Vec::new(),
    )
}

#[apply(backends)]
fn fusion_equals_a_dense_map(
    stream: Stream,
    #[values(false, true)] is_scan: bool,
    #[values(1.0, 4.0, 9.5)] truncation: f32,
) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let options =
            MapOptions::default().with_truncation(truncation).with_max_weight(3.0).with_channels(2);
        let (mut map, mut dense) = (
            map_of(cx, 0.05, options)?,
            DenseMap { voxel_size: 0.05, options, voxels: Contents::new() },
        );
        let host = &Context::new(Stream::host()).erase();
        let mut on_host = map_of(host, 0.05, options)?;
        for view @ (frame, features) in &views(1, 6) {
            fuse(cx, &mut map, view, is_scan)?;
            fuse(host, &mut on_host, view, is_scan)?;
            match is_scan {
                true => dense.fuse_scan(&frame.points(), frame.motion, features),
                false => dense.fuse_depth(frame, features),
            }
        }
        let found = contents(cx, &map)?;
        assert!(found == contents(host, &on_host)?, "the back ends differ");
        // Rounding decides for a voxel that lies on the border of two pixels, or that a ray only grazes.
        let agrees = |(voxel, own): &(&Coord, &Vec<f64>)| {
            dense
                .voxels
                .get(*voxel)
                .is_some_and(|other| own.iter().zip(other).all(|(a, b)| (a - b).abs() < 1e-5))
        };
        let (agreeing, most) =
            (found.iter().filter(agrees).count(), found.len().max(dense.voxels.len()));
        assert!(most > 5000 && most - agreeing <= most / 2000, "{agreeing} of {most}");
        Ok(())
    })
}

#[apply(backends)]
fn members_and_frames_in_one_call_are_as_if_alone(
    stream: Stream,
    #[values(false, true)] is_scan: bool,
) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let (views, options, members) =
            (views(2, 4), MapOptions::default().with_channels(2), Offsets::from_counts([1, 0, 3])?);
        let transforms = [
            Transform::new(0.1, 0.0)?,
            Transform::IDENTITY,
            Transform::new(0.07, [3.3, -100.0, 0.01])?,
        ];
        let mut map = Map::new(cx, transforms, options)?;
        let features = cx.upload(&Vec::from_iter(views.iter().flat_map(|view| view.1.clone())))?;
        let (features, cameras) =
            (Features::new(&features, 2), Vec::from_iter(views.iter().map(|view| view.0.camera())));
        if is_scan {
            let points =
                cx.upload(&Vec::from_iter(views.iter().flat_map(|view| view.0.points())))?;
            let (poses, scans) = (
                Vec::from_iter(cameras.iter().map(|camera| camera.pose)),
                Offsets::uniform(4, PIXELS)?,
            );
            map.fuse_scans(
                cx,
                Scans::new((&points, &scans), &poses)
                    .with_features(features)
                    .with_members(&members),
            )?;
        } else {
            let depth =
                cx.upload(&Vec::from_iter(views.iter().flat_map(|view| view.0.depth.clone())))?;
            let frames = DepthFrames::new(&depth, SIZE, &cameras).with_features(features);
            assert_fails(map.fuse_depth(cx, frames), "`with_members`");
            map.fuse_depth(cx, frames.with_members(&members))?;
        }
        for ((found, frames), transform) in
            members_of(&map.grid(cx)?)?.into_iter().zip(members.ranges()).zip(transforms)
        {
            let mut alone = Map::new(cx, transform, options)?;
            views[frames.clone()]
                .iter()
                .try_for_each(|view| fuse(cx, &mut alone, view, is_scan))?;
            assert!(found == contents(cx, &alone)? && found.is_empty() == frames.is_empty());
        }
        Ok(())
    })
}

#[apply(backends)]
fn a_frame_with_no_readings_changes_nothing(
    stream: Stream,
    #[values(false, true)] is_scan: bool,
) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let mut map = map_of(cx, 0.1, MapOptions::default())?;
        let no_pixels = (Frame { size: [0, 0], depth: Vec::new(), ..wall(1.0).0 }, Vec::new());
        for is_empty in [true, false] {
            let (before, version) = (contents(cx, &map)?, map.version());
            [wall(0.0), wall(f32::NAN), wall(f32::INFINITY), no_pixels.clone()]
                .iter()
                .try_for_each(|view| fuse(cx, &mut map, view, is_scan))?;
            let (far, camera) = (cx.upload(&wall(9.0).0.depth)?, wall(9.0).0.camera());
            map.fuse_depth(cx, DepthFrames::new(&far, SIZE, &[camera]).with_max_depth(8.0))?;
            map.fuse_scans(
                cx,
                Scans::new(&cx.upload(&[[6.0, 6.0, 0.0]])?, &[camera.pose]).with_max_range(8.0),
            )?;
            assert!(contents(cx, &map)? == before && before.is_empty() == is_empty);
            assert_eq!(map.changes_since(cx, version)?.grids.voxel_count(), 0);
            fuse(cx, &mut map, &wall(1.03), is_scan)?;
        }
        Ok(())
    })
}

#[apply(backends)]
fn a_wall_that_has_moved_fades(stream: Stream, #[values(false, true)] is_scan: bool) -> Result<()> {
    let cx = &Context::new(stream).erase();
    let mut map = map_of(cx, 0.1, MapOptions::default())?;
    for depth in [1.03, 2.03] {
        (0..40).try_for_each(|_| fuse(cx, &mut map, &wall(depth), is_scan))?;
        let mesh = mesh_of(cx, &map.grid(cx)?)?;
        // A ray measures along itself, and not through a voxel's centre.
        let tolerance = if is_scan { 0.03 } else { 1e-5 };
        assert!(
            mesh.area() > 0.5 * f64::from(depth * depth)
                && mesh.vertices.iter().all(|at| (at[2] - depth).abs() < tolerance)
        );
    }
    Ok(())
}

#[apply(backends)]
fn changes_give_every_triangle_that_is_new(stream: Stream) -> Result<()> {
    let cx = &Context::new(stream).erase();
    let (mut map, mut known) = (
        map_of(cx, 0.05, MapOptions::default().with_max_weight(1.0))?,
        std::collections::BTreeSet::new(),
    );
    let triangles = |fused| -> Result<_> {
        Ok(Vec::from_iter(
            mesh_of(cx, &fused)?.faces().map(|face| face.map(|at| at.to_array().map(f64::to_bits))),
        ))
    };
    for view in &views(3, 4) {
        let version = map.version();
        fuse(cx, &mut map, view, false)?;
        let (changed, all) = (map.changes_since(cx, version)?, contents(cx, &map)?);
        assert!(members_of(&changed)?[0].iter().all(|(voxel, values)| all[voxel] == *values));
        assert!(version < 2 || changed.grids.voxel_count() < all.len());
        known.extend(triangles(changed)?);
        assert!(triangles(map.grid(cx)?)?.iter().all(|triangle| known.contains(triangle)));
    }
    assert_fails(map.changes_since(cx, 5), "later than the map's");
    Ok(())
}

#[apply(backends)]
fn a_saved_map_resumes_with_the_same_bits(stream: Stream) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let options =
            MapOptions::default().with_truncation(2.7).with_max_weight(2.5).with_channels(2);
        let (mut map, file) = (
            Map::new(cx, Transform::new(0.05, -4_500_000.25)?, options)?,
            tempfile::NamedTempFile::new()?,
        );
        let mut resumed = map_of(cx, 1.0, options)?;
        map.save(cx, &file)?;
        for (frame, view) in views(4, 5).iter().enumerate() {
            resumed = Map::load(cx, &file)?;
            [&mut map, &mut resumed]
                .into_iter()
                .try_for_each(|map| fuse(cx, map, view, frame % 2 == 1))?;
            resumed.save(cx, &file)?;
        }
        assert_eq!((resumed.options(), resumed.transforms()), (options, map.transforms()));
        assert!(contents(cx, &resumed)? == contents(cx, &map)?);

        let fused = map.grid(cx)?;
        fused.grids.save_values(
            &file,
            &fused.distances,
            SaveOptions::default().with_name("distance"),
        )?;
        assert_fails(Map::load(cx, &file), "it is not a saved map");
        Ok(())
    })
}

#[apply(backends)]
fn large_frames_outgrow_the_table_and_keep_what_it_had(stream: Stream) -> Result<()> {
    let cx = &Context::new(stream).erase();
    let mut map = map_of(cx, 1.0, MapOptions::default())?;
    // Each touches eight leaves of its own.
    let points = Vec::from_iter(
        oracle::cube([1, 1, 40], [48, 48, 40]).map(|at| at.map(|c| 32.0 * c as f32 - 0.5)),
    );
    let mut seen = 0;
    for (points, sign) in [(&points[..10], 1.0), (&points[..], -1.0), (&points[..10], 1.0)] {
        let points =
            Vec::from_iter(points.iter().map(|at| [at[0], at[1], sign * (at[2] + 0.5) - 0.5]));
        map.fuse_scans(cx, Scans::new(&cx.upload(&points)?, &[Pose::IDENTITY]))?;
        seen = map.grid(cx)?.grids.voxel_count().max(seen);
    }
    let found = contents(cx, &map)?;
    assert!(found.len() == seen && seen > 8 * points.len());
    assert!(found.iter().all(|(voxel, values)| values[0] == if voxel[2] > 0 { 2.0 } else { 1.0 }));
    Ok(())
}

#[apply(backends)]
fn a_frame_that_fails_leaves_no_trace(
    stream: Stream,
    #[values(false, true)] is_scan: bool,
) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let (views, options) = (views(5, 3), MapOptions::default().with_channels(2));
        let (mut map, mut clean) = (map_of(cx, 0.05, options)?, map_of(cx, 0.05, options)?);
        for view in &views {
            let [mut in_millimetres, mut with_nan, mut far_away] =
                [(); 3].map(|()| views[2].clone());
            in_millimetres.0.depth.iter_mut().for_each(|depth| *depth *= 4000.0);
            with_nan.1[2 * 7 + 1] = f32::NAN;
            far_away.0.motion.translation.x = if map.version() == 0 { 2e8 } else { 6e4 };
            assert_fails(fuse(cx, &mut map, &in_millimetres, is_scan), "unit of the voxel size");
            assert_fails(fuse(cx, &mut map, &with_nan, is_scan), "row 7");
            assert_fails(fuse(cx, &mut map, &far_away, is_scan), "frame 0");
            let result =
                fuse(&cx.with_max_bytes(1000), &mut map, &(wall(7.0).0, view.1.clone()), is_scan);
            assert!(matches!(result, Err(Error::TooLarge { .. })));
            [&mut map, &mut clean].into_iter().try_for_each(|map| fuse(cx, map, view, is_scan))?;
        }
        assert!(contents(cx, &map)? == contents(cx, &clean)? && map.version() == 3);
        Ok(())
    })
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_a_map_works_on_the_stream_of_each_call() -> Result<()> {
    let new_context = || Stream::cuda(0).map(|stream| Context::new(stream).erase());
    let (one, options) = (&new_context()?, MapOptions::default().with_channels(2));
    // An arena allocates only on its own stream.
    let home = new_context()?;
    let arena = cuscratch::ArenaPool::new(home.output(), 1 << 30)?;
    let in_arena = home.with_output_in::<cuscratch::Arena<AnyBuffer>>(arena).erase();
    let (mut plain, mut roaming) =
        (map_of(one, 0.005, options)?, map_of(&in_arena, 0.005, options)?);
    for (turn, view) in views(5, 6).iter().enumerate() {
        fuse(one, &mut plain, view, turn % 2 == 1)?;
        fuse(&new_context()?, &mut roaming, view, turn % 2 == 1)?;
    }
    let [plain, roaming] = [plain.grid(one)?, roaming.grid(&new_context()?)?];
    assert!(plain.grids.leaf_count() > 1 << 13, "the table has not grown");
    assert_same(&plain.distances.to_vec()?, &roaming.distances.to_vec()?);
    assert_same(&plain.features.to_vec()?, &roaming.features.to_vec()?);
    Ok(())
}

#[test]
fn wrong_arguments_are_named() -> Result<()> {
    let (cx, options, (frame, _)) =
        (&Context::new(Stream::host()), MapOptions::default(), wall(1.0));
    assert_fails(
        Map::new(cx, Transform::IDENTITY, options.with_truncation(0.08)),
        "it counts voxels",
    );
    assert_fails(Map::new(cx, Transform::new([1.0, 1.0, 2.0], 0.0)?, options), "not cubes");
    let (mut map, camera) = (Map::new(cx, Transform::IDENTITY, options)?, [frame.camera()]);
    let frames = |cameras| DepthFrames::new(&frame.depth, SIZE, cameras);
    let (twice, normalized) = ([camera[0]; 2], [Camera::new([0.8, 1.1, 0.5, 0.5], Pose::IDENTITY)]);
    assert_fails(map.fuse_depth(cx, frames(&twice)), "there are 2 for 1 frames");
    assert_fails(map.fuse_depth(cx, frames(&normalized)), "in pixels");
    assert_fails(
        map.fuse_depth(cx, frames(&camera).with_features(Features::new(&frame.depth, 1))),
        "`with_channels(0)`",
    );
    assert_fails(map.fuse_scans(cx, Scans::new(&frame.points(), &[])), "there are 0 for 1 scans");

    let rows_of = |matrix: glam::DMat4| matrix.transpose().to_cols_array_2d();
    let motion = glam::DMat4::from_rotation_translation(DQuat::from_rotation_x(0.7), DVec3::ONE);
    assert_eq!(
        Pose::new(rows_of(motion).map(|row| row.map(|c| (c * 1e3).round() / 1e3)))?.position(),
        pose_of(DAffine3::from_mat4(motion)).position()
    );
    assert_fails(Pose::new(motion.to_cols_array_2d()), "transposed");
    assert_fails(Pose::new(rows_of(motion * glam::DMat4::from_scale(DVec3::splat(1.1)))), "scales");
    assert_fails(
        Pose::new(rows_of(motion * glam::DMat4::from_scale(DVec3::new(1.0, -1.0, 1.0)))),
        "mirrors",
    );
    Ok(())
}
