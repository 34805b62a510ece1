//! Normals, maps, marching and compositing.

use cuscratch_bvh::{Facing, NormalOptions};
use cuscratch_topology::IndexBox;
use cuscratch_torch::{FuseOptions, RaySamples, poses};
use cuscratch_volume::{Camera, CompositeOptions, MapOptions, MarchOptions, Opacity};

use crate::support::*;

fn unit_vectors(random: &mut Random, shape: &[i64]) -> Tensor {
    let ways = (random.unit(shape) * 1.998f64 - 0.999f64).erfinv();
    &ways / ways.norm_scalaropt_dim(2, -1, true)
}

#[apply(devices)]
fn a_batch_of_clouds_becomes_spheres(
    device: Device,
    #[values(Kind::Float, Kind::Double)] kind: Kind,
) -> Result<()> {
    let (ops, ways) = (Ops::new(), unit_vectors(&mut Random::new(1, device), &[2, 3000, 3]));
    let points = strided(
        &(&ways * Tensor::from_slice(&[1f32, 5.0]).to(device).view([2, 1, 1])).to_kind(kind),
    );
    let tree = ops.build_bvh(&points)?;
    let found = ops.normals(&tree, NormalOptions::default())?;
    assert_close(&found.normals, &ways, 0.15);
    assert_eq!(found.variation.size(), [2, 3000]);
    assert_close(
        &ops.normals(&tree, NormalOptions::default().with_facing(Facing::Toward([0.0; 3])))?
            .normals,
        &-&found.normals,
        1e-6,
    );

    let band = ops.band_from_points(&points, &found.normals, Default::default())?;
    let mesh = ops.marching_cubes(&band.grids, &band.distances, 0.0)?;
    for (rows, radius) in mesh.vertex_offsets.ranges().zip([1, 5]) {
        let radii = mesh
            .vertices
            .narrow(0, rows.start as i64, rows.len() as i64)
            .norm_scalaropt_dim(2, -1, false);
        assert_close(&radii, &radii.full_like(radius), 0.02);
    }
    assert_fails(
        ops.band_from_points(&points, &found.normals.get(0), Default::default()),
        "normals",
    );
    assert_fails(
        ops.band_from_points(&points.set_requires_grad(true), &ways, Default::default()),
        "detach",
    );
    Ok(())
}

#[apply(devices)]
fn frames_and_sweeps_of_a_wall_give_that_wall(device: Device) -> Result<()> {
    let (ops, floats) = (Ops::new(), (Kind::Float, device));
    let matrices = Tensor::eye(4, floats).repeat([2, 1, 1]);
    _ = matrices.get(1).get(2).get(3).fill_(0.5);
    let (poses, depths) = (poses(&matrices)?, Tensor::from_slice(&[2.01f32, 1.51]).to(device));
    let cameras =
        Vec::from_iter(poses.iter().map(|&pose| Camera::new([50.0, 50.0, 31.5, 23.5], pose)));
    let (depth, colours) = (
        depths.view([2, 1, 1]).expand([2, 48, 64], false),
        Tensor::full([2, 48, 64, 2], 0.25, floats),
    );
    let across = Random::new(2, device).unit(&[2, 3072, 2]) - 0.5f64;
    let points = Tensor::cat(&[across, depth.reshape([2, -1, 1])], -1);

    let new =
        || ops.map(Transform::new(0.05, 0.0)?, MapOptions::default().with_channels(2), device);
    let (mut of_frames, mut of_sweeps) = (new()?, new()?);
    ops.fuse_depth(
        &mut of_frames,
        &depth,
        &cameras,
        FuseOptions::default().with_features(&colours),
    )?;
    ops.fuse_scans(
        &mut of_sweeps,
        &points,
        &poses,
        FuseOptions::default().with_features(&colours.view([2, -1, 2])),
    )?;
    let file = tempfile::NamedTempFile::with_suffix(".nvdb")?;
    for (map, tolerance) in [(&of_frames, 1e-5), (&of_sweeps, 0.01)] {
        let fused = ops.map_grid(map)?;
        let vertices = ops.marching_cubes(&fused.grids, &fused.distances, 0.0)?.vertices;
        assert_close(&vertices.select(1, 2), &vertices.select(1, 2).full_like(2.01), tolerance);
        assert_close(&fused.features, &fused.features.full_like(0.25), 1e-5);
        assert_eq!(ops.map_changes_since(map, map.version())?.features.size(), [0, 2]);
        ops.save_map(map, &file)?;
        assert_equal(&ops.map_grid(&ops.load_map(&file, device)?)?.distances, &fused.distances);
    }

    let mut fuse = |depth: &Tensor, features: &Tensor| {
        ops.fuse_depth(
            &mut of_frames,
            depth,
            &cameras,
            FuseOptions::default().with_features(features),
        )
    };
    assert_fails(fuse(&depth, &colours.permute([0, 3, 1, 2])), "features");
    assert_fails(fuse(&depth.transpose(1, 2), &colours.transpose(1, 2)), "the other way round");
    assert_fails(fuse(&depth.get(0), &colours.get(0)), "there are 2 for 1 frames");
    assert_fails(fuse(&depth.to_kind(Kind::Int16), &colours), "depth");
    assert_fails(cuscratch_torch::poses(&matrices.transpose(1, 2)), "transposed");
    Ok(())
}

#[apply(devices)]
fn rays_keep_their_axes_from_marching_to_the_picture(device: Device) -> Result<()> {
    let (ops, mut random) = (Ops::new(), Random::new(3, device));
    let boxes = [IndexBox::new([0; 3], [3; 3]), IndexBox::new([0; 3], [7, 3, 3])];
    let grid = ops.from_dense(&boxes, Transform::new(0.5, 0.0)?, device)?;
    let along_x = Tensor::from_slice(&[2f32, 0.0, 0.0]).to(device).expand([2, 5, 3], false);
    let (origins, jitter) = (random.unit(&[2, 5, 3]) - &along_x, random.unit(&[2, 5]));
    let through = Tensor::from_slice(&[2f32, 4.0]).to(device).view([2, 1]).expand([2, 5], false);
    for met in [
        ops.march_voxels(&grid, &origins, &along_x, Default::default())?,
        ops.march_voxels(&grid, &origins, &along_x, MarchOptions::default().with_capacity(100))?,
        ops.march_samples(
            &grid,
            &origins,
            &along_x,
            0.125,
            MarchOptions::default().with_jitter(&jitter),
        )?,
    ] {
        let fog = met.t.ones_like();
        let seen =
            ops.composite(&met, Opacity::Densities(&fog), &fog.unsqueeze(1), Default::default())?;
        assert_close(&seen.opacity, &-(-&through).expm1(), 1e-5);
        assert_close(&seen.features, &seen.opacity.unsqueeze(2), 1e-6);
    }
    Ok(())
}

#[apply(devices)]
fn compositing_and_its_gradients_are_those_of_a_running_product(
    device: Device,
    #[values(false, true)] are_alphas: bool,
) -> Result<()> {
    let (ops, mut random, [rays, len]) = (Ops::new(), Random::new(4, device), [6, 37]);
    let offsets = Tensor::arange(rays + 1, (Kind::Int64, device)) * len;
    let (t, lengths, features) =
        (random.unit(&[rays * len]), random.unit(&[rays * len]), random.variable(&[rays * len, 5]));
    let values = (random.unit(&[rays * len]) * 0.2f64).set_requires_grad(true);
    let (opacity, alphas) = match are_alphas {
        true => (Opacity::Alphas(&values), wide(&values)),
        false => (Opacity::Densities(&values), -(-wide(&values) * &lengths).expm1()),
    };
    let seen = ops.composite(
        RaySamples::new(&offsets, &t, &lengths),
        opacity,
        &strided(&features),
        CompositeOptions::default().with_weights(),
    )?;

    let (alphas, sum) =
        (alphas.view([rays, len]), |terms: Tensor| terms.sum_dim_intlist(1, false, None));
    let weights = (-&alphas + 1).cumprod(1, None) / (-&alphas + 1) * &alphas;
    assert_same_function(
        &seen.features,
        &sum(weights.unsqueeze(2) * features.view([rays, len, 5])),
        &[&values, &features],
        1e-5,
    );
    assert_same_function(&seen.depth, &sum(&weights * t.view([rays, len])), &[&values], 1e-5);
    assert_same_function(&seen.opacity, &sum(weights.shallow_clone()), &[&values], 1e-5);
    assert_same_function(&seen.weights.unwrap(), &weights.view(-1), &[&values], 1e-5);
    Ok(())
}
