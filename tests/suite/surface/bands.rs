//! Signed bands against winding numbers in f64, and their booleans and offsets against analytic volumes.

use std::f64::consts::PI;

use cuscratch::AnyBuffer;
use cuscratch::surface::{self, Band, BandView};
use cuscratch::topology::LoadOptions;

use crate::support::*;

/// Checks about `samples` voxels of each member, and returns the band.
pub(crate) fn assert_signs(
    cx: &AnyContext,
    members: &[Solid],
    voxel_size: f64,
    samples: usize,
) -> Result<Band<AnyBuffer>> {
    let stored = Solids::upload(cx, members)?;
    let band = stored.band(cx, voxel_size)?;
    let (voxels, distances) = (voxels_of(&band.grids)?, band.distances.to_vec()?);
    for (number, (solid, member)) in members.iter().zip(band.grids.members()).enumerate() {
        let junctions = solid.junctions();
        for row in member.rows.clone().step_by(member.rows.len() / samples + 1) {
            let centre = DVec3::from(member.transform.to_world(voxels[row]));
            let winding = solid.winding(centre).abs();
            // At a junction, orienting may turn a face, which the oracle takes as it is given.
            let is_free = (winding - 0.5).abs() < 0.1
                || f64::from(distances[row].abs()) < 1e-3 * voxel_size
                || junctions.iter().any(|&end| centre.distance(end) < 2.0 * voxel_size);
            assert!(
                is_free || (distances[row] < 0.0) == (winding > 0.5),
                "member {number}, {:?}: {winding}",
                voxels[row]
            );
        }
    }
    Ok(band)
}

/// As a clean mesh's must.
pub(crate) fn assert_has_the_unsigned_band(
    cx: &AnyContext,
    members: &[Solid],
    voxel_size: f64,
    width: f64,
) -> Result<()> {
    let (stored, options) = (Solids::upload(cx, members)?, MeshOptions::default().with_band(width));
    let (mesh, transform) = (stored.mesh()?, Transform::new(voxel_size, 0.0)?);
    let signed = surface::signed_band(cx, &mesh, transform, options)?;
    let unsigned = topology::from_mesh_with_distances(cx, &mesh, transform, options, cx.output())?;
    assert_same_bytes(&signed.grids, &unsigned.grids);
    for (signed, unsigned) in
        signed.distances.to_vec()?.into_iter().zip(unsigned.distances.to_vec()?)
    {
        let is_on_face = signed != 0.0 && f64::from(signed.abs()) < 1e-3 * voxel_size;
        assert!(
            (signed.abs() - unsigned).abs() < 1e-6 * voxel_size as f32 || is_on_face,
            "{signed} for {unsigned}"
        );
    }
    Ok(())
}

#[apply(backends)]
fn clean_meshes_keep_the_unsigned_band(
    stream: Stream,
    #[values(0.5, 2.0, 3.0, 5.0)] width: f64,
) -> Result<()> {
    let cube = Solid::cuboid([0.0; 3], [9.0; 3]);
    let members = [
        cube.clone(),
        // A blade, and a plate that no voxel lies in.
        cube.clone().moved(|at| {
            Vec3::new(at.x * 2.0, at.y + 0.3 * at.x, at.z * (0.01 + at.x / 40.0) + 0.2 * at.y)
        }),
        cube.moved(|at| Vec3::new(at.x, at.y, 0.3 + at.z / 90.0)),
        Solid::ball([0.3; 3], 13.0, 2).and(Solid::ball([1.1; 3], 6.0, 1).inside_out()).loosened(),
    ];
    assert_has_the_unsigned_band(&Context::new(stream).erase(), &members, 1.0, width)
}

#[track_caller]
pub(crate) fn assert_volumes(
    cx: &AnyContext,
    band: &Band<AnyBuffer>,
    expected: &[f64],
    tolerance: f64,
) {
    let found = Vec::from_iter(
        Solid::marched(cx, &band.grids, &band.distances).unwrap().iter().map(Solid::closed_volume),
    );
    assert_eq!(found.len(), expected.len());
    assert!(
        found.iter().zip(expected).all(|(a, b)| (a - b).abs() <= tolerance * b),
        "{found:?} for {expected:?}"
    );
}

fn ball_volume(radius: f64) -> f64 {
    4.0 / 3.0 * PI * radius.powi(3)
}

#[apply(backends)]
fn hard_solids_have_the_signs_of_their_winding_numbers(stream: Stream) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let (outer, inner) = (Solid::ball([0.3; 3], 13.0, 2), Solid::ball([1.1; 3], 6.0, 1));
        let members = [
            Solid::cuboid([-8.0, 0.0, 3.0], [7.0, 16.0, 12.0]),
            Solid::default(),
            outer.clone().and(inner.clone()),
            outer.clone().and(inner.clone().inside_out()),
            Solid::cuboid([0.2; 3], [10.2; 3]).and(Solid::cuboid([5.4; 3], [17.4; 3])),
            outer.inside_out(),
            // Many triangles to a leaf.
            Solid::ball([4090.0; 3], 5.0, 4),
        ];
        let band = assert_signs(cx, &members, 1.0, 2500)?;
        let volumes = Vec::from_iter(
            Solid::marched(cx, &band.grids, &band.distances)?.iter().map(Solid::closed_volume),
        );
        let hollow = members[3].closed_volume();
        for (member, expected) in [
            (0, 2160.0),
            (3, hollow),
            (4, 2728.0 - 4.8f64.powi(3)),
            (5, hollow + inner.closed_volume()),
        ] {
            assert!(
                (volumes[member] / expected - 1.0).abs() < 0.09,
                "member {member}: {volumes:?}"
            );
        }
        Ok(())
    })
}

#[apply(backends)]
fn holes_of_any_size_are_closed_by_the_winding_number(
    stream: Stream,
    #[values(1, 2, 3)] seed: u64,
) -> Result<()> {
    let (cx, random) = (&Context::new(stream).erase(), &mut Random(seed));
    let ball = Solid::ball([0; 3].map(|_| 50.0 * random.normal()), 10.0 + 20.0 * random.unit(), 2);
    let (mut riddled, [low, high]) = (ball.clone(), ball.bounds());
    riddled.triangles.retain(|_| random.unit() > 0.1);
    let cut = |share: f32| ball.clone().opened(low.lerp(high, share).z);
    let band = assert_signs(cx, &[riddled, cut(0.98), cut(0.7), cut(0.4)], 1.0, 4000)?;
    for mesh in Solid::marched(cx, &band.grids, &band.distances)? {
        assert!(mesh.closed_volume() > 0.0);
    }
    Ok(())
}

#[apply(backends)]
fn booleans_of_balls_have_their_volumes(stream: Stream) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let ball = |x, radius| Solid::ball([x, 0.1, 0.2], radius, 4);
        // They overlap, hold each other, lie apart, and one is missing.
        let a =
            [ball(0.0, 20.0), ball(0.0, 40.0), ball(0.0, 12.0), ball(0.0, 12.0), ball(0.0, 12.0)];
        let b = [
            ball(20.0, 20.0),
            ball(3.0, 12.0),
            ball(3.0, 40.0),
            ball(5000.0, 12.0),
            Solid::default(),
        ];
        let (a, b) =
            (Solids::upload(cx, &a)?.band(cx, 1.0)?, Solids::upload(cx, &b)?.band(cx, 1.0)?);
        let ([small, middle, large], lens) =
            ([12.0, 20.0, 40.0].map(ball_volume), 5.0 / 16.0 * ball_volume(20.0));
        assert_volumes(
            cx,
            &surface::union(cx, &a, &b)?,
            &[2.0 * middle - lens, large, large, 2.0 * small, small],
            0.015,
        );
        assert_volumes(
            cx,
            &surface::intersection(cx, &a, &b)?,
            &[lens, small, small, 0.0, 0.0],
            0.015,
        );
        assert_volumes(
            cx,
            &surface::difference(cx, &a, &b)?,
            &[middle - lens, large - small, 0.0, small, small],
            0.015,
        );
        Ok(())
    })
}

#[apply(backends)]
fn offsets_and_new_widths_follow_the_ball(stream: Stream) -> Result<()> {
    let cx = &Context::new(stream).erase();
    let band = Solids::upload(cx, &[Solid::ball([0.1; 3], 6.0, 4)])?.band(cx, 0.5)?;
    for (distance, radius) in [(0.4, 6.4), (3.0, 9.0), (-2.0, 4.0), (-7.0, 0.0)] {
        assert_volumes(cx, &surface::offset(cx, &band, distance)?, &[ball_volume(radius)], 0.025);
    }
    let drifted = cx.upload(&Vec::from_iter(band.distances.to_vec()?.iter().map(|it| 3.0 * it)))?;
    let wider = surface::redistance(cx, BandView::new(&band.grids, &drifted, 3.0), 6.0)?;
    let distances = wider.distances.to_vec()?;
    assert!(distances.iter().any(|&it| it < -2.9) && distances.iter().any(|&it| it > 2.9));
    for (voxel, found) in voxels_of(&wider.grids)?.into_iter().zip(distances) {
        let centre = DVec3::from(wider.grids.transforms()[0].to_world(voxel));
        assert!((f64::from(found) - (centre.distance(DVec3::splat(0.1)) - 6.0)).abs() < 0.04);
    }
    Ok(())
}

#[apply(backends)]
fn a_saved_band_opens_with_its_values(stream: Stream) -> Result<()> {
    let (cx, file) = (&Context::new(stream).erase(), tempfile::NamedTempFile::new()?);
    let band =
        Solids::upload(cx, &[Solid::ball([0.0; 3], 20.0, 1), Solid::default()])?.band(cx, 1.0)?;
    band.save(file.path(), "ball")?;
    let loaded = GridBatch::load_with(cx, file.path(), LoadOptions::default().with_values())?;
    assert_same_bytes(&loaded.grids, &band.grids);
    assert_eq!(
        (loaded.values.unwrap().to_vec()?, loaded.names),
        (band.distances.to_vec()?, vec!["ball".to_owned(); 2])
    );
    assert_eq!(
        GridBatch::load_with(cx, file.path(), LoadOptions::default().with_only_floats())?
            .grids
            .len(),
        2
    );
    band.grids.save(file.path())?;
    assert_fails(
        GridBatch::load_with(cx, file.path(), LoadOptions::default().with_only_floats()),
        "no float grid",
    );
    Ok(())
}

#[apply(backends)]
fn bad_bands_are_refused(stream: Stream) -> Result<()> {
    let cx = &Context::new(stream).erase();
    let cube = Solids::upload(cx, &[Solid::cuboid([0.0; 3], [4.0; 3])])?;
    let (band, coarser) = (cube.band(cx, 1.0)?, cube.band(cx, 2.0)?);
    assert_fails(surface::union(cx, &band, &coarser), "transform");
    assert_fails(surface::union(cx, &band, &coarser), "`b`");
    assert_fails(
        surface::union(cx, &band, BandView::new(&band.grids, &coarser.distances, 3.0)),
        "`b`",
    );
    assert_fails(
        surface::offset(cx, BandView::new(&band.grids, &band.distances, 1.0), 1.0),
        "1.75 or more",
    );
    assert_fails(surface::offset(cx, &band, f64::NAN), "not finite");
    assert_fails(surface::redistance(cx, &band, 0.0), "not positive");
    assert!(matches!(surface::offset(cx, &band, 1e6), Err(Error::TooLarge { .. })));

    let file = tempfile::NamedTempFile::new()?;
    for bad in [f32::NAN, f32::NEG_INFINITY] {
        let mut distances = band.distances.to_vec()?;
        distances[77] = bad;
        let distances = cx.upload(&distances)?;
        let holed = BandView::new(&band.grids, &distances, 3.0);
        assert_fails(surface::difference(cx, &band, holed), "row 77 of `b` is not finite");
        assert_fails(surface::offset(cx, holed, 1.0), "row 77 of `band` is not finite");
        assert_fails(holed.save(file.path(), "holed"), "row 77 of `band` is not finite");
    }
    Ok(())
}

#[apply(backends)]
fn shrinking_past_the_middle_leaves_only_what_is_within_the_band(stream: Stream) -> Result<()> {
    let cx = &Context::new(stream).erase();
    let band = Solids::upload(cx, &[Solid::cuboid([-0.5; 3], [4.5; 3])])?.band(cx, 1.0)?;
    // The middle voxel is 2.5 deep, and the next ones 1.5.
    let left = surface::offset(cx, &band, -5.25)?.distances.to_vec()?;
    assert!(left.len() == 1 && (left[0] - 2.75).abs() < 1e-5, "{left:?}");
    assert_eq!(surface::offset(cx, &band, -1e9)?.grids.voxel_count(), 0);
    Ok(())
}
