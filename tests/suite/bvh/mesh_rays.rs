//! Rays at meshes: through edges and vertices, at the ends of their range, and scattered.

use cuscratch::bvh::RayOptions;

use crate::support::*;

/// There are enough for each lane to take several, and all but the first few thousand have nothing in common.
#[test]
#[ignore = "needs a GPU"]
fn gpu_scattered_rays_hit_what_those_of_the_cpu_do() -> Result<()> {
    const RAYS: usize = 400_003;
    let random = &mut Random(8);
    let mesh = Solid::ball([0.5; 3], 0.3, 4).and(Solid::cuboid([0.25; 3], [0.5; 3]).split());
    let (mut origins, mut ways) = (
        random.points::<3>(RAYS),
        Vec::from_iter((0..RAYS).map(|_| [0; 3].map(|_| random.normal()))),
    );
    origins[..3000].fill([0.3; 3]);
    ways[..3000].iter_mut().for_each(|way| way[0] += 100.0);
    // Some run along axes, and within the cube's faces.
    for row in (3000..RAYS).step_by(7) {
        (origins[row][row % 3], ways[row][row % 3]) = (0.25, 0.0);
    }
    let cast = |stream| {
        let cx = Context::new(stream);
        let tree = bvh::build_mesh(&cx, &cx.upload(&mesh.vertices)?, &cx.upload(&mesh.triangles)?)?;
        let (origins, ways) = (cx.upload(&origins)?, cx.upload(&ways)?);
        let any = bvh::any_hits(&cx, &tree, &origins, &ways, RayOptions::default())?.to_vec()?;
        anyhow::Ok((
            bvh::cast_rays(&cx, &tree, &origins, &ways, RayOptions::default())?.t.to_vec()?,
            any,
        ))
    };
    let ((expected, _), (found, any)) = (cast(Stream::host())?, cast(gpu())?);
    for (row, (found, expected)) in found.into_iter().zip(expected).enumerate() {
        assert!(
            found == expected || (found / expected - 1.0).abs() < 1e-3,
            "row {row}: {found} for {expected}"
        );
        assert_eq!(any[row] == 1, found.is_finite());
    }
    Ok(())
}

#[apply(backends)]
fn no_ray_slips_between_faces(stream: Stream) -> Result<()> {
    let cx = &Context::new(stream).erase();
    for (solid, inside) in [
        (Solid::ball([0.3, 100.1, -7.7], 1.7, 4), [0.5, 100.3, -7.1]),
        (Solid::ball([0.0; 3], 1.0, 3), [0.0; 3]),
        (Solid::cuboid([-1.0; 3], [1.0; 3]).split().split(), [0.0; 3]),
    ] {
        // Its vertices, the middles of its edges, and the axes.
        let aims = solid.split().moved(|at| at - Vec3::from(inside)).vertices;
        let directions = [
            aims,
            Vec3::AXES.iter().flat_map(|&axis| [axis, -axis].map(Into::into)).collect(),
            vec![[0.0; 3]],
        ]
        .concat();
        let (tree, origins) =
            (Solids::upload(cx, &[solid])?.tree(cx)?, cx.upload(&vec![inside; directions.len()])?);
        let mut faces =
            bvh::cast_rays(cx, &tree, &origins, &cx.upload(&directions)?, RayOptions::default())?
                .faces
                .to_vec()?;
        assert_eq!(faces.pop(), Some(-1));
        assert!(faces.iter().all(|&face| face >= 0));
    }
    Ok(())
}

#[apply(backends)]
fn bounds_are_inclusive_and_the_lowest_face_wins(stream: Stream) -> Result<()> {
    let cx = &Context::new(stream).erase();
    let layer =
        |z| Solid::from((vec![[0.0, 0.0, z], [4.0, 0.0, z], [0.0, 4.0, z]], vec![[0, 1, 2]]));
    let tree = Solids::upload(
        cx,
        &[(0..40).map(|i| layer([6.0, 2.0][i % 2])).fold(Solid::default(), Solid::and)],
    )?
    .tree(cx)?;
    let (origin, direction) = (cx.upload(&[[1.0, 1.0, 0.0]])?, cx.upload(&[[0.0, 0.0, 2.0]])?);
    for ([t_min, t_max], expected) in [
        ([0.0, 9.0], (1.0, 1)),
        ([1.0, 1.0], (1.0, 1)),
        ([1.5, 3.0], (3.0, 0)),
        ([1.5, 2.9], (f32::INFINITY, -1)),
    ] {
        let hits = bvh::cast_rays(
            cx,
            &tree,
            &origin,
            &direction,
            RayOptions::default().with_t_min(t_min).with_t_max(t_max),
        )?;
        assert_eq!((hits.t.to_vec()?[0], hits.faces.to_vec()?[0]), expected);
    }
    Ok(())
}
