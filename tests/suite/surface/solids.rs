//! Broken meshes become the solids that they stand for.

use cuscratch::AnyBuffer;
use cuscratch::surface::{self, Band, BandView};

use crate::support::*;

pub(crate) fn band_of(cx: &AnyContext, mesh: &Solid, voxel_size: f64) -> Result<Band<AnyBuffer>> {
    Ok(Solids::upload(cx, std::slice::from_ref(mesh))?.band(cx, voxel_size)?)
}

pub(crate) fn sharp(cx: &AnyContext, band: &Band<AnyBuffer>) -> Result<Vec<Solid>> {
    Ok(Solid::members(&surface::sharp_mesh(cx, band)?)?)
}

#[track_caller]
pub(crate) fn assert_solid(mesh: &Solid, parts: usize, [volume, area]: [f64; 2], tolerance: f64) {
    mesh.assert_proper();
    let found = [mesh.closed_volume(), mesh.area()];
    let is_near =
        (found[0] / volume - 1.0).abs() < tolerance && (found[1] / area - 1.0).abs() < tolerance;
    assert!(
        mesh.parts() == parts && is_near,
        "{} parts, {found:?} for {volume}, {area}",
        mesh.parts()
    );
}

pub(crate) fn sampled<'a>(
    cx: &AnyContext,
    band: impl Into<BandView<'a>>,
    points: &[[f32; 3]],
) -> Result<Vec<f32>> {
    let (band, points) = (band.into(), cx.upload(points)?);
    Ok(surface::sample(cx, band, &points)?.distances.to_vec()?)
}

fn cube() -> Solid {
    Solid::cuboid([0.0; 3], [1.0; 3])
}

fn above() -> Solid {
    Solid::cuboid([0.0, 0.0, 1.0], [1.0, 1.0, 2.0])
}

/// Its faces 2 and 3 are at the top, and 0 and 1 at the bottom.
fn without(mut mesh: Solid, faces: &[usize]) -> Solid {
    faces.iter().rev().for_each(|&face| _ = mesh.triangles.remove(face));
    mesh
}

fn with_copies(mut mesh: Solid, copies: fn([u32; 3]) -> [u32; 3]) -> Solid {
    mesh.triangles.extend(mesh.triangles.clone().into_iter().map(copies));
    mesh
}

fn cases() -> Vec<(&'static str, Solid, usize, [f64; 2])> {
    let mut flipped_lid = cube();
    flipped_lid.triangles[2..4].iter_mut().for_each(|face| face.reverse());
    let (stack, two_sided) = (cube().and(above()), |mesh| with_copies(mesh, |[a, b, c]| [c, b, a]));
    let mirrored = cube().moved(|at| Vec3::new(at.x, at.y, 2.0 - at.z));
    let hollow = cube().and(Solid::cuboid([0.25; 3], [0.75; 3]).inside_out());
    let overlapping = Solid::cuboid([0.5, 0.25, 0.25], [1.5, 0.75, 0.75]);
    let floor =
        without(Solid::cuboid([-1.0; 3], [2.0, 2.0, 0.0]), &[0, 1, 4, 5, 6, 7, 8, 9, 10, 11]);
    vec![
        ("cube", cube(), 1, [1.0, 6.0]),
        ("inside out", cube().inside_out(), 1, [1.0, 6.0]),
        ("flipped lid", flipped_lid, 1, [1.0, 6.0]),
        ("no lid", without(cube(), &[2, 3]), 1, [1.0, 6.0]),
        ("two-sided", two_sided(cube()), 1, [1.0, 6.0]),
        ("front and back", cube().and(cube().inside_out()), 1, [1.0, 6.0]),
        ("doubled", with_copies(cube(), |face| face), 1, [1.0, 6.0]),
        ("on a loose floor", cube().and(floor.moved(|at| at - Vec3::Z)), 1, [1.0, 6.0]),
        ("stacked", stack.clone(), 1, [2.0, 10.0]),
        ("two-sided stack", two_sided(stack), 1, [2.0, 10.0]),
        ("one wall", without(cube(), &[2, 3]).and(above()), 1, [2.0, 10.0]),
        ("mirrored half", cube().and(mirrored), 1, [2.0, 10.0]),
        ("overlap", cube().and(overlapping.clone()), 1, [1.125, 7.0]),
        ("mirrored overlap", cube().and(overlapping.inside_out()), 1, [1.125, 7.0]),
        (
            "shared floor",
            cube().and(cube().moved(|at| at * Vec3::new(1.0, 1.0, 0.5))),
            1,
            [1.0, 6.0],
        ),
        ("nested", cube().and(Solid::cuboid([0.25; 3], [0.75; 3])), 1, [1.0, 6.0]),
        ("hollow", hollow.clone(), 2, [0.875, 7.5]),
        ("hollow and inside out", hollow.inside_out(), 2, [0.875, 7.5]),
    ]
}

/// All faces pass through voxels, unless the mesh is turned.
#[apply(backends)]
fn broken_boxes_become_their_solids(
    stream: Stream,
    #[values(false, true)] is_loose: bool,
    #[values(false, true)] is_turned: bool,
) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let turn = glam::Quat::from_scaled_axis(Vec3::new(0.3, 0.5, -0.2) * f32::from(is_turned));
        let meshes =
            cases().into_iter().map(|(_, mesh, ..)| if is_loose { mesh.loosened() } else { mesh });
        let meshes = Vec::from_iter(meshes.map(|mesh| mesh.moved(|at| turn * at)));
        let band = Solids::upload(cx, &meshes)?.band(cx, 1.0 / 32.0)?;
        let both =
            Solid::marched(cx, &band.grids, &band.distances)?.into_iter().zip(sharp(cx, &band)?);
        for ((name, _, parts, expected), (marched, sharp)) in cases().into_iter().zip(both) {
            println!("{name}");
            assert_solid(&marched, parts, expected, 0.06);
            assert_solid(&sharp, parts, expected, 0.015);
        }
        Ok(())
    })
}

/// Boxes on a lattice whose cells are `CELL` voxels wide.
struct Boxes(Vec<[[i32; 3]; 2]>);

const CELL: i32 = 6;

impl Boxes {
    fn random(random: &mut Random) -> Self {
        let corners = (0..2 + random.bits() % 4).map(|_| {
            let low = [0; 3].map(|_| (random.bits() % 3) as i32);
            [low, low.map(|c| c + 1 + (random.bits() % 2) as i32)]
                .map(|end| end.map(|c| CELL * (c - 2)))
        });
        Self(corners.collect())
    }

    /// A voxel on a face counts as a little above it.
    fn holds(&self, voxel: Coord) -> bool {
        self.0.iter().any(|[low, high]| (0..3).all(|i| (low[i]..high[i]).contains(&voxel[i])))
    }

    /// To the nearest cell on the other side.
    fn distance(&self, voxel: Coord) -> f32 {
        let cells = IndexBox::new([-4; 3], [3; 3]).iter().map(|cell| cell.map(|c| CELL * c));
        let others = cells.filter(|&cell| self.holds(cell) != self.holds(voxel));
        let to = |cell: Coord| {
            Vec3::from(
                [0, 1, 2]
                    .map(|i| (cell[i] - voxel[i]).max(voxel[i] - cell[i] - CELL).max(0) as f32),
            )
            .length()
        };
        others.map(to).fold(f32::MAX, f32::min)
    }

    /// Of each box, up to two triangles are flipped, some are doubled either way, and with `has_hole` the first lacks one.
    fn mesh(&self, random: &mut Random, mut has_hole: bool) -> Solid {
        self.0.iter().fold(Solid::default(), |all, ends| {
            let mut own = Solid::cuboid(ends[0].map(|c| c as f32), ends[1].map(|c| c as f32));
            let mut face = || (random.bits() % 12) as usize;
            for _ in 0..face() % 3 {
                own.triangles[face()].reverse();
            }
            for _ in 0..face() % 4 {
                let [a, b, c] = own.triangles[face()];
                own.triangles.push(if face() % 2 == 0 { [b, c, a] } else { [c, b, a] });
            }
            if std::mem::take(&mut has_hole) {
                own.triangles.remove(face());
            }
            all.and(own)
        })
    }
}

#[apply(backends)]
fn random_broken_boxes_give_their_union(
    stream: Stream,
    #[values(false, true)] has_holes: bool,
) -> Result<()> {
    let (cx, random) = (&Context::new(stream).erase(), &mut Random(7));
    let all = Vec::from_iter((0..60).map(|_| Boxes::random(random)));
    let meshes = Vec::from_iter(all.iter().map(|boxes| boxes.mesh(random, has_holes)));
    let band = Solids::upload(cx, &meshes)?.band(cx, 1.0)?;
    let (voxels, distances) = (voxels_of(&band.grids)?, band.distances.to_vec()?);
    let mut wrong = Vec::new();
    for (member, (boxes, rows)) in all.iter().zip(band.grids.offsets().ranges()).enumerate() {
        let is_right = |row: usize| {
            let (expected, found) = (boxes.distance(voxels[row]), distances[row]);
            let has_its_sign = (found < 0.0) == boxes.holds(voxels[row]);
            // A hole beside a wall leaves a dent in its own box.
            if has_holes {
                has_its_sign || expected < 1.5 || Boxes(boxes.0[..1].to_vec()).holds(voxels[row])
            } else {
                has_its_sign && (found.abs() - expected).abs() <= 1.0
            }
        };
        wrong.extend(
            rows.into_iter()
                .step_by(3)
                .find(|&row| !is_right(row))
                .map(|row| (member, voxels[row], distances[row])),
        );
    }
    assert!(wrong.is_empty(), "{wrong:?}");
    for (boxes, mesh) in all.iter().zip(sharp(cx, &band)?) {
        let cells = IndexBox::new([-2; 3], [2; 3])
            .iter()
            .filter(|cell| boxes.holds(cell.map(|c| CELL * c)));
        let volume = cells.count() as f64 * f64::from(CELL.pow(3));
        assert!((mesh.closed_volume() / volume - 1.0).abs() < if has_holes { 0.08 } else { 0.02 });
        mesh.assert_proper();
    }
    Ok(())
}

#[apply(backends)]
fn a_member_gives_what_it_would_alone(stream: Stream) -> Result<()> {
    let cx = &Context::new(stream).erase();
    let meshes = Vec::from_iter(cases().into_iter().step_by(3).map(|case| case.1.loosened()));
    let band = Solids::upload(cx, &meshes)?.band(cx, 0.07)?;
    let (voxels, distances) = (voxels_of(&band.grids)?, band.distances.to_vec()?);
    for (mesh, rows) in meshes.iter().zip(band.grids.offsets().ranges()) {
        let alone = band_of(cx, mesh, 0.07)?;
        assert_same(&voxels_of(&alone.grids)?, &voxels[rows.clone()]);
        assert!(
            alone
                .distances
                .to_vec()?
                .iter()
                .zip(&distances[rows])
                .all(|(a, b)| (a - b).abs() < 1e-5)
        );
    }
    Ok(())
}

#[apply(backends)]
fn a_tree_orients_its_mesh_for_signs_and_again_after_a_refit(stream: Stream) -> Result<()> {
    let cx = &Context::new(stream).erase();
    let mut mesh = cube().and(cube().moved(|at| at + 0.5).inside_out());
    mesh.triangles[2..4].iter_mut().for_each(|face| face.reverse());
    let (vertices, triangles) = (cx.upload(&mesh.vertices)?, cx.upload(&mesh.triangles)?);
    let mut tree = bvh::build_mesh(cx, &vertices, &triangles)?;
    let points = cx.upload(&[[0.75; 3], [0.25, 0.25, 0.875], [0.25, 0.25, 1.125]])?;
    for _ in 0..2 {
        assert_eq!(
            bvh::signed_distances(cx, &tree, &points)?.distances.to_vec()?,
            [-0.25, -0.125, 0.125]
        );
    }
    assert!(bvh::winding_numbers(cx, &tree, &points)?.to_vec()?[0] < 0.0);
    tree.refit(cx, &cx.upload(&mesh.moved(|at| at + Vec3::Z).vertices)?)?;
    assert_eq!(
        bvh::signed_distances(cx, &tree, &points)?.distances.to_vec()?,
        [0.25, 0.125, -0.125]
    );
    Ok(())
}

#[apply(backends)]
fn bands_that_touch_join_and_shrink_as_one(stream: Stream) -> Result<()> {
    let cx = &Context::new(stream).erase();
    let (a, b) = (band_of(cx, &cube(), 1.0 / 32.0)?, band_of(cx, &above(), 1.0 / 32.0)?);
    let both = surface::union(cx, &a, &b)?;
    assert_solid(&sharp(cx, &both)?[0], 1, [2.0, 10.0], 0.002);
    assert_solid(&sharp(cx, &surface::offset(cx, &both, -0.2)?)?[0], 1, [0.576, 4.56], 0.02);
    assert!(sharp(cx, &surface::intersection(cx, &a, &b)?)?[0].triangles.is_empty());
    assert_solid(&sharp(cx, &surface::difference(cx, &both, &b)?)?[0], 1, [1.0, 6.0], 0.002);
    Ok(())
}

#[apply(backends)]
fn a_box_with_three_windows_holds_a_cube(stream: Stream) -> Result<()> {
    let cx = &Context::new(stream).erase();
    let mut room = Solid::cuboid([-40.0; 3], [40.0; 3]).split().split().split();
    let is_in_window = |face: &[DVec3; 3]| {
        face.iter().all(|at| {
            at.max_element() == 40.0
                && at.abs().element_sum() <= 60.0
                && at.abs().cmple(DVec3::splat(10.0)).bitmask().count_ones() == 2
        })
    };
    let mut stays = Vec::from_iter(room.faces().map(|face| !is_in_window(&face))).into_iter();
    room.triangles.retain(|_| stays.next() == Some(true));
    assert_eq!(room.triangles.len(), 768 - 3 * 8);
    let (room, cube) =
        (band_of(cx, &room, 1.0)?, band_of(cx, &Solid::cuboid([-5.5; 3], [5.5; 3]), 1.0)?);
    for view in [BandView::from(&room), BandView::new(&room.grids, &room.distances, 3.0)] {
        assert_solid(
            &sharp(cx, &surface::intersection(cx, view, &cube)?)?[0],
            1,
            [1331.0, 726.0],
            0.002,
        );
    }
    Ok(())
}

#[apply(backends)]
fn a_band_has_the_right_sign_everywhere(
    stream: Stream,
    #[values(1.0, 3.0)] width: f64,
) -> Result<()> {
    let (cx, random) = (&Context::new(stream).erase(), &mut Random(3));
    // It holds whole lower nodes, lies in several upper ones, and has a cavity.
    let ball = |radius| Solid::ball([10.0, -20.0, 4090.0], radius, 3);
    let mesh = Solids::upload(cx, &[ball(260.0).and(ball(90.0).inside_out())])?;
    let band = surface::signed_band(
        cx,
        &mesh.mesh()?,
        Transform::IDENTITY,
        MeshOptions::default().with_band(width),
    )?;
    let far = [[1e30; 3], [0.0, 0.0, -3e9], [10.0, -20.0, 9000.0]];
    let near = random
        .points::<3>(3000)
        .into_iter()
        .map(|at| (Vec3::from(at) * 700.0 + Vec3::new(-340.0, -370.0, 3740.0)).to_array());
    let points = Vec::from_iter(near.chain(far));
    for view in [BandView::from(&band), BandView::new(&band.grids, &band.distances, width)] {
        for (point, found) in points.iter().zip(sampled(cx, view, &points)?) {
            let radius = wide(*point).distance(DVec3::new(10.0, -20.0, 4090.0));
            let depth = (radius - 260.0).max(90.0 - radius);
            assert!(
                depth.abs() < 12.0 || f64::from(found) == width.copysign(depth),
                "{point:?}: {found}"
            );
        }
    }
    assert_fails(
        surface::sample(cx, &band, &cx.upload(&[[0.0, 0.0, 0.0], [0.0, f32::NAN, 0.0]])?),
        "row 1",
    );
    Ok(())
}

#[apply(backends)]
fn a_band_whose_distances_were_changed_forgets_what_it_knew(stream: Stream) -> Result<()> {
    let cx = &Context::new(stream).erase();
    let mut band = band_of(cx, &cube(), 1.0 / 32.0)?;
    let found = surface::sample(cx, &band, &cx.upload(&[[0.5, 0.5, 0.5], [0.5, 0.5, 1.04]])?)?;
    assert!((found.distances.to_vec()?[1] - 0.04).abs() < 1e-6);
    assert!(Vec3::from(found.gradients.to_vec()?[1]).abs_diff_eq(Vec3::Z, 1e-5));
    assert_eq!(found.distances.to_vec()?[0], -3.0 / 32.0);
    let negated = Vec::from_iter(band.distances.to_vec()?.iter().map(|it| -it));
    band.distances.copy_from(&negated)?;
    assert_eq!(sampled(cx, &band, &[[0.5; 3]])?, [3.0 / 32.0]);
    Ok(())
}

#[apply(backends)]
fn meshes_with_nothing_in_them_and_far_too_much_are_handled(stream: Stream) -> Result<()> {
    let cx = &Context::new(stream).erase();
    let point = Solid { vertices: vec![[1.0; 3]], triangles: vec![[0; 3]; 5] };
    let copies = Solid { triangles: vec![[0, 1, 2]; 20_000], ..cube() };
    let band = Solids::upload(cx, &[Solid::default(), point, copies])?.band(cx, 0.25)?;
    assert_eq!(band.grids.voxel_count(), 0);
    assert_eq!(surface::offset(cx, &band, 1e9)?.grids.voxel_count(), 0);
    assert!(sharp(cx, &band)?.iter().all(|mesh| mesh.vertices.is_empty()));
    let sites = cube().and(cube().moved(|at| at + 1e6));
    assert_fails(Solids::upload(cx, &[sites])?.band(cx, 0.25), "spans more than");
    Ok(())
}
