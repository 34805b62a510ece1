//! Meshes and bands on tensors.

use cuscratch_bvh::RayOptions;
use cuscratch_topology::{Basis, MeshOptions, SampleOptions};

use crate::support::*;

/// An octahedron of about the radius 1.
fn octahedron(random: &mut Random, device: Device) -> (Tensor, Tensor) {
    let axes = Tensor::eye(3, (Kind::Float, device));
    let faces: [[i64; 3]; 8] =
        [[0, 1, 2], [1, 3, 2], [3, 4, 2], [4, 0, 2], [1, 0, 5], [3, 1, 5], [4, 3, 5], [0, 4, 5]];
    let vertices = Tensor::cat(&[&axes, &-&axes], 0) + random.unit(&[6, 3]) * 0.1f64;
    (vertices.set_requires_grad(true), Tensor::from_slice2(&faces).to(device))
}

fn dot(a: &Tensor, b: &Tensor) -> Tensor {
    (a * b).sum_dim_intlist(-1, false, None)
}

#[apply(devices)]
fn rays_and_distances_have_the_gradients_of_their_planes(device: Device) -> Result<()> {
    let (ops, random) = (Ops::new(), &mut Random::new(1, device));
    let ((first, faces), (vertices, _)) = (octahedron(random, device), octahedron(random, device));
    let (origins, directions) =
        ((random.variable(&[1, 40, 3]) * 0.4f64), random.variable(&[1, 40, 3]));
    let mut mesh = ops.build_mesh_bvh(&first, &faces)?;
    let (kept, before) = (
        ops.closest_points(&mesh, &origins)?.distances,
        ops.closest_points(&mesh, &origins)?.distances,
    );
    let before = gradients(&before, &[&first]);
    // Once while a backward pass shares the tree, and once in place.
    ops.refit_mesh_bvh(&mut mesh, &(&vertices * 2.0f64))?;
    ops.refit_mesh_bvh(&mut mesh, &vertices)?;
    assert_close(&gradients(&kept, &[&first])[0], &before[0], 1e-5);

    let plane_of = |found: &Tensor| {
        let corners = wide(&vertices).index(&[Some(faces.index(&[Some(found)]))]).unbind(-2);
        let normal = (&corners[1] - &corners[0]).linalg_cross(&(&corners[2] - &corners[0]), -1);
        (dot(&normal, &(&corners[0] - wide(&origins))), normal)
    };
    let hits = ops.cast_rays(&mesh, &origins, &directions, RayOptions::default())?;
    let (height, normal) = plane_of(&hits.faces);
    let (t, inputs) =
        (height / dot(&normal, &wide(&directions)), [&origins, &directions, &vertices]);
    assert_same_function(&hits.t, &t, &inputs, 1e-4);
    assert_same_function(
        &hits.points()?,
        &(wide(&origins) + t.unsqueeze(-1) * &directions),
        &inputs,
        1e-4,
    );

    let near = ops.signed_distances(&mesh, &origins)?;
    let (height, normal) = plane_of(&near.faces);
    assert_same_function(
        &near.distances,
        &(-height / dot(&normal, &normal).sqrt()),
        &[&origins, &vertices],
        1e-4,
    );
    assert_close(&ops.winding_numbers(&mesh, &origins)?, &near.distances.ones_like(), 0.005);
    assert_equal(
        &ops.any_hits(
            &mesh,
            &origins,
            &directions,
            RayOptions::default().with_t_min(0.0).with_t_max(1.0),
        )?,
        &hits.t.le(1.0),
    );

    let misses = ops.cast_rays(
        &mesh,
        &origins,
        &directions,
        RayOptions::default().with_t_min(0.0).with_t_max(0.0),
    )?;
    assert_same_function(&misses.points()?, &origins, &[&origins], 0.0);
    assert_fails(ops.refit_mesh_bvh(&mut mesh, &origins), "its shape is");
    assert_fails(
        ops.build_mesh_bvh(&vertices, &(&faces + (1i64 << 32))),
        "row 0 has an index past",
    );
    Ok(())
}

#[apply(devices)]
fn far_grids_give_f64_vertices_with_gradients_or_an_error(device: Device) -> Result<()> {
    const FAR: f64 = 5_400_000.0;
    let (ops, cell) = (Ops::new(), cuscratch_topology::IndexBox::new([0; 3], [1; 3]));
    let cell = ops.from_dense(&[cell], Transform::new(0.125, FAR)?, device)?;
    let heights = Tensor::from_slice(&[-1f32, 1.0].repeat(4)).to(device).set_requires_grad(true);
    assert_fails(ops.marching_cubes(&cell, &heights, 0.0), "too far from the origin for f32");
    let floor = ops
        .marching_cubes(&cell, &(heights.to_kind(Kind::Double) + 1e9), 1e9)?
        .vertices
        .select(1, 2);
    assert_eq!(Vec::<f64>::try_from(&floor)?, [FAR + 0.0625; 4]);
    floor.sum(None).backward();
    assert_eq!(Vec::<f32>::try_from(heights.grad())?, [-0.03125; 8]);
    Ok(())
}

#[apply(devices)]
fn a_mesh_goes_through_bands_and_back(device: Device) -> Result<()> {
    let (ops, (vertices, faces)) = (Ops::new(), octahedron(&mut Random::new(1, device), device));
    let solid =
        ops.signed_band(&vertices, &faces, Transform::new(0.1, 0.0)?, MeshOptions::default())?;
    let grown = ops.offset(&ops.redistance(&ops.union(&solid, &solid)?, 4.0)?, 0.25)?;
    let coat = ops.intersection(&grown, &ops.difference(&grown, &solid)?)?;
    let found = ops.marching_cubes(&coat.grids, &coat.distances, 0.0)?;
    assert_eq!(found.vertices.size()[0] - found.triangles.size()[0] / 2, 2 + 2);

    let (origin, way) =
        (Tensor::zeros([1, 3], (Kind::Float, device)), Tensor::ones([1, 3], (Kind::Float, device)));
    let mesh = ops.build_mesh_bvh(
        (&found.vertices, &found.vertex_offsets),
        (&found.triangles, &found.triangle_offsets),
    )?;
    let into_band =
        ops.cast_rays_at_field(&coat.grids, &coat.distances, &origin, &way, RayOptions::default())?;
    assert_close(
        &into_band.t,
        &ops.cast_rays(&mesh, &origin, &way, RayOptions::default())?.t,
        0.02,
    );

    // Lowering all values moves the faces outward as far.
    let values = solid.distances.detach().set_requires_grad(true);
    let learnt = cuscratch_torch::Band::new(&solid.grids, &values, solid.half_width);
    assert_fails(ops.union(&solid, &learnt), "`b`: no gradient passes");
    assert_eq!(tch::no_grad(|| ops.union(&solid, &learnt))?.grids.offsets(), solid.grids.offsets());
    let level = ops.marching_cubes(&solid.grids, &values, -0.15)?;
    let inner =
        ops.signed_distances(&ops.build_mesh_bvh(&level.vertices, &level.triangles)?, &origin)?;
    inner.distances.backward();
    assert!((values.grad().sum(None).double_value(&[]) - 1.0).abs() < 0.01);
    Ok(())
}

#[apply(devices)]
fn a_band_is_sampled_meshed_and_counted(device: Device) -> Result<()> {
    let (ops, (vertices, faces)) = (Ops::new(), octahedron(&mut Random::new(1, device), device));
    let mut band =
        ops.signed_band(&vertices, &faces, Transform::new(0.05, 0.01)?, MeshOptions::default())?;
    let sharp = ops.sharp_mesh(&band, Kind::Float)?;
    let to_corners = Tensor::cdist(&vertices.detach(), &sharp.vertices, 2.0, 2).min_dim(1, false).0;
    assert!(to_corners.max().double_value(&[]) < 0.05 * 0.05);
    assert_fails(ops.sharp_mesh(&band, Kind::Half), "neither Float nor Double");
    let (labels, offsets) = ops.components(&band.grids, Neighbors::Face)?;
    assert_eq!((labels.max().int64_value(&[]), offsets.total()), (0, 1));

    // Beside the middles of the faces, the field is linear.
    let middles = vertices.detach().index(&[Some(&faces)]).mean_dim(1, false, None) * 1.02;
    let (points, copy) = (middles.copy().set_requires_grad(true), middles.set_requires_grad(true));
    let values = band.distances.copy().set_requires_grad(true);
    let found = ops.sample_band(&cuscratch_torch::Band::new(&band.grids, &values, 3.0), &points)?;
    let exact =
        ops.signed_distances(&ops.build_mesh_bvh(&vertices.detach(), &faces)?, &copy)?.distances;
    (found.sum(None) + exact.sum(None)).backward();
    assert_close(&found, &exact, 1e-3);
    assert_close(&points.grad(), &copy.grad(), 1e-3);
    assert!((values.grad().sum(None).double_value(&[]) - 8.0).abs() < 1e-4);

    let origin = Tensor::zeros([1, 3], (Kind::Float, device));
    assert_eq!(ops.sample_band(&band, &origin)?.double_value(&[0]) as f32, -0.15);
    band.distances *= -1.0;
    assert_eq!(ops.sample_band(&band, &origin)?.double_value(&[0]) as f32, 0.15);
    Ok(())
}

#[apply(devices)]
fn a_sampled_gradient_is_that_of_the_sampled_values(
    device: Device,
    #[values(Basis::Linear, Basis::Quadratic)] basis: Basis,
) -> Result<()> {
    let (ops, random) = (Ops::new(), &mut Random::new(1, device));
    let (grid, offsets) = (random.grid(900)?, Offsets::from_counts([30, 0, 20])?);
    let (points, field) =
        (random.variable(&[50, 3]) * 13.0f64, random.variable(&[grid.voxel_count() as i64]));
    let options = SampleOptions::default().with_basis(basis).with_background(3.0);
    let (values, both) = (
        ops.sample_with(&grid, (&points, &offsets), &field, options)?,
        ops.sample_with(&grid, (&points, &offsets), &field, options.with_gradient())?,
    );
    assert_same_function(&both.select(1, 0), &values, &[&points, &field], 1e-5);
    assert_close(
        &both.narrow(1, 1, 3),
        &Tensor::run_backward(&[values.sum(None)], &[&points], true, false)[0],
        1e-5,
    );

    let weights = random.variable(&[50, 4]);
    let spread = ops.splat_with(&grid, (&points, &offsets), &weights, options.with_gradient())?;
    let plain = ops.sample_with(
        &grid,
        (&points, &offsets),
        &field,
        options.with_gradient().with_background(0.0),
    )?;
    assert_same_function(
        &dot(&spread, &field).view(1),
        &(plain * &weights).sum(None).view(1),
        &[&points, &field, &weights],
        1e-4,
    );
    Ok(())
}

#[apply(devices)]
fn tensors_that_have_changed_in_place_are_refused(device: Device) -> Result<()> {
    use tch::nn::{self, OptimizerConfig};

    let (ops, random, store) = (Ops::new(), &mut Random::new(2, device), nn::VarStore::new(device));
    let (start, mut faces) = octahedron(random, device);
    let mut vertices = store.root().var_copy("vertices", &start);
    let (mut origins, directions) = (random.unit(&[9, 3]) * 0.1f64, random.unit(&[9, 3]));
    let (mut mesh, options) = (ops.build_mesh_bvh(&vertices, &faces)?, RayOptions::default());
    let mut optimizers =
        [nn::Sgd::default().build(&store, 0.01)?, nn::Adam::default().build(&store, 0.01)?];
    for change in 0..3 {
        let loss = ops.closest_points(&mesh, &origins)?.distances.sum(None);
        match optimizers.get_mut(change) {
            Some(optimizer) => optimizer.backward_step(&loss),
            None => tch::no_grad(|| vertices *= 2),
        }
        assert_fails(ops.signed_distances(&mesh, &origins), "call `refit_mesh_bvh`");
        assert_fails(ops.winding_numbers(&mesh, &origins), "call `refit_mesh_bvh`");
        assert_fails(ops.cast_rays(&mesh, &origins, &directions, options), "call `refit_mesh_bvh`");
        assert_fails(ops.any_hits(&mesh, &origins, &directions, options), "call `refit_mesh_bvh`");
        ops.refit_mesh_bvh(&mut mesh, &vertices)?;
        let distances = |mesh| ops.closest_points(mesh, &origins).map(|found| found.distances);
        assert_close(
            &distances(&mesh)?,
            &distances(&ops.build_mesh_bvh(&vertices, &faces)?)?,
            1e-6,
        );
    }

    let hits = ops.cast_rays(&mesh, &origins, &directions, options)?;
    origins.copy_(&hits.points()?.detach());
    assert_fails(hits.points(), "`origins`: the tensor has been changed in place");
    faces.copy_(&faces.flip(1));
    assert_fails(ops.refit_mesh_bvh(&mut mesh, &vertices), "build a new tree");
    Ok(())
}
