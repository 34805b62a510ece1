//! Narrow bands around triangles.

use proptest::collection::vec;
use proptest::prelude::*;

use crate::support::surface::{Surface, assert_rasterizes, rasterize};
use crate::support::*;

const UNIT: [Transform; 1] = [Transform::IDENTITY];

/// A batch with an empty member, each under its own transform.
#[apply(backends)]
fn each_member_is_rasterized_under_its_own_transform(stream: Stream) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let unused = Surface { vertices: vec![[1.0; 3]], triangles: Vec::new() };
        let members = [Surface::unit_tetrahedron(), unused, Surface::unit_tetrahedron()];
        let transforms = [
            Transform::new(0.1, 0.0)?,
            Transform::IDENTITY,
            Transform::new(0.037, [-4.5, 0.3, -151.2])?,
        ];
        let grids = assert_rasterizes(cx, &members, &transforms, 3.0)?;
        let alone = assert_rasterizes(cx, &members[2..], &transforms[2..], 3.0)?;
        assert_same_bytes(&topology::select(cx, &grids, &[2])?, &alone);
        Ok(())
    })
}

#[apply(backends)]
fn the_distances_have_a_buffer_type_of_their_own(stream: Stream) -> Result<()> {
    let (cx, sidecar) = (Context::new(stream), TrackedPool::<UnifiedBuffer>::default());
    let own = cx.with_output_in::<Tracked<_>>(sidecar.clone());
    let (grids, _) = rasterize(&cx, &[Surface::unit_tetrahedron()], &UNIT, 3.0, own.output())?;
    assert_eq!(
        (sidecar.usage().allocations, sidecar.usage().peak_bytes),
        (1, 4 * grids.voxel_count())
    );
    Ok(())
}

#[apply(backends)]
fn no_triangles_make_empty_grids(stream: Stream, #[values(0, 2)] len: usize) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        assert_holds(
            &assert_rasterizes(cx, &vec![Surface::default(); len], &UNIT, 3.0)?,
            &vec![Voxels::new(); len],
        );
        Ok(())
    })
}

#[apply(backends)]
fn triangles_without_area_are_segments_and_points(stream: Stream) -> Result<()> {
    let (a, b) = ([1.0, 2.0, 3.0], [21.0, 12.0, -7.0]);
    let shapes = [
        [a, a, a],
        [a, a, b],
        [a, [11.0, 7.0, -2.0], b],
        [a, [11.0, 7.0 + 1e-9, -2.0], b],
        [a, [11.0, 7.001, -2.0], b],
        [a, [a[0] + 1e-13, a[1], a[2]], b],
        [a, [9.0, 2.0, 3.0], [30.0, 2.0, 3.0]],
        [a, [1.0, 2.0, 9.0], [1.0, 2.0, 5.0]],
    ];
    let orders = [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]];
    let members =
        shapes.iter().flat_map(|shape| orders.map(|order| Surface::of(&[order.map(|i| shape[i])])));
    let grids = assert_rasterizes(&Context::new(stream), &Vec::from_iter(members), &UNIT, 3.0)?;
    // The lattice points of a ball of radius 3, those on its surface included.
    assert_eq!(grids.offsets().as_slice()[1], 123);
    Ok(())
}

#[apply(backends)]
fn a_long_sliver_far_away_keeps_its_precision_and_costs_its_length(stream: Stream) -> Result<()> {
    let (cx, scratch) = tracking_scratch(stream);
    let at = |t: f64, off: f64| [4_500_000.25 + t, -3_000_000.0 + 0.9 * t + off, 0.8 * t];
    let sliver = Surface::of(&[[at(0.0, 0.0), at(40.0, 0.0), at(13.0, 0.02)]]);
    let grid = assert_rasterizes(&cx, &[sliver], &[Transform::new(0.01, 0.0)?], 1.5)?;
    // Its box holds 90 million leaves.
    assert!(grid.voxel_count() > 40_000 && scratch.usage().peak_bytes < 4 << 20);
    Ok(())
}

#[apply(backends)]
fn random_triangles_match_a_scan(stream: Stream) {
    let corner = |spread: f64| [-spread..spread, -spread..spread, -spread..spread];
    let triangle = prop_oneof![
        [corner(0.3), corner(0.3), corner(0.3)],
        [corner(9.0), corner(9.0), corner(9.0)],
        [corner(2.0), corner(2.0), corner(90.0)]
    ];
    let band = prop_oneof![Just(0.2), 0.9..4.0, Just(11.0)];
    crate::topology::random_chains::check(
        24,
        (vec(vec(triangle, 0..4), 1..3), band),
        |(members, band)| {
            let members = Vec::from_iter(members.iter().map(|triangles| Surface::of(triangles)));
            on_poisoned_memory(stream.clone(), |cx| {
                assert_rasterizes(cx, &members, &UNIT, band).map(drop)
            })
        },
    );
}

#[apply(backends)]
fn meshes_in_chunks_give_the_same_bytes(stream: Stream) -> Result<()> {
    let (members, fine) = (vec![Surface::unit_tetrahedron(); 8], [Transform::new(0.02, -1.0)?]);
    let (cx, scratch) = tracking_scratch(stream);
    let (whole, distances) = rasterize(&cx, &members, &fine, 3.0, cx.output())?;
    let budget = 100_000;
    assert!(scratch.usage().peak_bytes > budget);
    let (chunked, chunked_distances) =
        rasterize(&cx.with_scratch_budget(budget), &members, &fine, 3.0, cx.output())?;
    assert_same_bytes(&chunked, &whole);
    assert_same(&chunked_distances, &distances);
    Ok(())
}

#[apply(backends)]
fn bad_meshes_are_quick_errors(stream: Stream) -> Result<()> {
    let (cx, scratch) = tracking_scratch(stream);
    let good = Surface::unit_tetrahedron();
    let attempt = |second: &Surface, size: f64, band: f64| {
        rasterize(
            &cx,
            &[good.clone(), second.clone()],
            &[Transform::new(size, 0.0)?],
            band,
            cx.output(),
        )
    };
    for index in [4, u32::MAX] {
        let mut bad = good.clone();
        (bad.triangles[1][2], bad.triangles[3][0]) = (index, index);
        assert_fails(attempt(&bad, 0.1, 3.0), "`triangles`: row 5 has an index past");
    }
    for value in [f64::NAN, f64::INFINITY] {
        let mut bad = good.clone();
        bad.vertices[2][1] = value;
        assert!(matches!(
            attempt(&bad, 0.1, 3.0),
            Err(Error::NonFinite { argument: "vertices", row: 6, .. })
        ));
    }
    for band in [0.0, -1.0, f64::NAN] {
        assert_fails(attempt(&good, 0.1, band), "`band`");
    }
    assert_fails(attempt(&good, 1e-7, 3.0), "the voxel size may be too small");
    assert_fails(attempt(&good, 1.0, 1e6), "the band too wide");
    assert_fails(attempt(&good, 1e-10, 3.0), "row 0 of `triangles` is outside");
    assert_fails(
        rasterize(&cx, &[good], &[Transform::new([1.0, 1.0, 2.0], 0.0)?], 3.0, cx.output()),
        "not cubes",
    );
    assert_fails(
        Mesh::new(&[[0.0f32; 3]], (&[[0; 3]], &Offsets::new([0, 0, 1])?)),
        "2 members, and `vertices` has 1",
    );
    assert!(scratch.usage().peak_bytes < 1 << 20);
    Ok(())
}
