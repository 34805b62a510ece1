//! The grid operators, against the functions on buffers and against dense tensors.

use cuscratch_topology::{self as topology, Grids, LoadOptions, Mesh, MeshOptions, Pass};
use cuscratch_vbm::BlockOptions;

use crate::support::*;

#[track_caller]
fn assert_same_grids(found: &Grids, expected: &Grids) {
    assert!(found.voxel_count() > 0 && found.to_bytes().unwrap() == expected.to_bytes().unwrap());
}

/// Each row's member, and its voxel counted from `corner`.
pub(crate) fn places(grid: &Grid, corner: i64) -> Result<[Option<Tensor>; 4]> {
    let ijk = Ops::new().coordinates(grid)?.to_kind(Kind::Int64) - corner;
    let members =
        grid.offsets().ranges().zip(0i64..).flat_map(|(rows, member)| rows.map(move |_| member));
    let members = Tensor::from_slice(&Vec::from_iter(members)).to(ijk.device());
    Ok([members, ijk.select(1, 0), ijk.select(1, 1), ijk.select(1, 2)].map(Some))
}

/// `(B, C, side, side, side)` in f64 from `(V, C)` rows, with zeros between them.
pub(crate) fn dense(grid: &Grid, rows: &Tensor, corner: i64, side: i64) -> Result<Tensor> {
    let zeros = Tensor::zeros(
        [grid.len() as i64, side, side, side, rows.size()[1]],
        (Kind::Double, rows.device()),
    );
    Ok(zeros.index_put(&places(grid, corner)?, &wide(rows), false).permute([0, 4, 1, 2, 3]))
}

/// The inverse of [`dense`].
pub(crate) fn sparse(grid: &Grid, dense: &Tensor, corner: i64) -> Result<Tensor> {
    Ok(dense.permute([0, 2, 3, 4, 1]).index(&places(grid, corner)?))
}

#[apply(devices)]
fn passes_equal_those_on_buffers(device: Device) -> Result<()> {
    let (ops, cx, random) =
        (Ops::new(), cuscratch_torch::context(device)?, &mut Random::new(1, device));
    let (grid, other) = (random.grid(200)?, random.grid(50)?);
    for (found, pass) in [
        (ops.refine(&grid, 2)?, Pass::refine(2)),
        (ops.coarsen(&grid, 3)?, Pass::coarsen(3)),
        (ops.dilate(&grid, Neighbors::Edge)?, Pass::dilate(Neighbors::Edge)),
        (ops.dilate_by(&grid, Neighbors::Face, 2)?, Pass::dilate_by(Neighbors::Face, 2)),
        (ops.box_dilate(&grid, -1, 2)?, Pass::box_dilate(-1, 2)),
        (ops.conv_grid(&grid, 3, 2)?, Pass::conv(3, 2)),
        (ops.conv_transpose_grid(&grid, 3, 2)?, Pass::conv_transpose(3, 2)),
    ] {
        assert_same_grids(&found, &topology::chain(&cx, &grid, &[pass])?);
    }
    assert_same_grids(&ops.merge(&[&grid, &other])?, &topology::merge(&cx, &[&grid, &other])?);
    assert_same_grids(&ops.select(&ops.concat(&[&other, &grid])?, &[3, 4, 5])?, &grid);
    let all = Tensor::full([grid.leaf_count() as i64, 8], -1, (Kind::Int64, device));
    assert_same_grids(&ops.prune_leaves(&grid, &all)?, &grid);

    let ijk = ops.coordinates(&grid)?;
    let keep = ijk.select(1, 0).lt(0);
    assert_equal(&ops.coordinates(&ops.prune(&grid, &keep)?)?, &ijk.index(&[Some(keep)]));
    let rows = Tensor::arange(grid.voxel_count() as i64, (Kind::Int64, device));
    assert_equal(&ops.lookup(&grid, (&strided(&ijk), grid.offsets()))?, &rows);
    assert_equal(&ops.lookup_points(&grid, (&wide(&ijk), grid.offsets()))?, &rows);
    Ok(())
}

#[apply(devices)]
fn points_and_meshes_become_grids(device: Device) -> Result<()> {
    let (ops, cx, transform) =
        (Ops::new(), cuscratch_torch::context(device)?, Transform::new(0.125, 0.0)?);
    let points = Random::new(2, device).unit(&[2, 30, 3]);
    let made = ops.from_points(&points, transform)?;
    assert_equal(
        &ops.coordinates(&made)?.index(&[Some(ops.lookup_points(&made, &points)?)]),
        &(&points * 8.0f64).round().to_kind(Kind::Int),
    );

    let corners = [[0.0f32, 0.0, 0.0], [1.0, 0.0, 0.0], [0.0, 1.0, 0.5]];
    let (vertices, triangles, options) =
        (cx.upload(&corners)?, cx.upload(&[[0, 1, 2]])?, MeshOptions::default());
    let expected = topology::from_mesh_with_distances(
        &cx,
        &Mesh::new(&vertices, &triangles)?,
        transform,
        options,
        cx.output(),
    )?;
    let (vertices, triangles) =
        (Tensor::from_slice2(&corners).to(device), Tensor::from_slice2(&[[0i64, 1, 2]]).to(device));
    let band = ops.from_mesh_with_distances(&vertices, &triangles, transform, options)?;
    assert_eq!(Vec::<f32>::try_from(band.distances)?, expected.distances.to_vec()?);
    assert_same_grids(
        &ops.from_mesh(&vertices, &triangles.to_kind(Kind::Int), transform, options)?,
        &expected.grids,
    );
    assert_fails(
        ops.from_mesh(&vertices, &(triangles + (1i64 << 32)), transform, options),
        "`triangles`",
    );
    Ok(())
}

#[apply(devices)]
fn a_grid_survives_a_checkpoint_and_a_move(device: Device) -> Result<()> {
    let (ops, grid, mut file) = (Ops::new(), Random::new(3, device).grid(100)?, Vec::new());
    ops.to_bytes(&grid)?.save_to_stream(&mut file)?;
    let restored =
        ops.from_bytes(&Tensor::load_from_stream(std::io::Cursor::new(file))?, device)?.grids;
    let on_cpu = ops.copy_to(&restored, Device::Cpu)?;
    assert_eq!((restored.device(), on_cpu.device()), (grid.device(), cuscratch_alloc::Device::Cpu));
    assert_same_grids(&ops.copy_to(&on_cpu, device)?, &grid);
    assert_fails(ops.from_bytes(&ops.to_bytes(&grid)?.narrow(0, 0, 5000), device), "grid 0");

    let (file, values) = (
        tempfile::NamedTempFile::new()?,
        Random::new(3, device).unit(&[grid.voxel_count() as i64]),
    );
    grid.save_values(&file, &cuscratch_torch::TensorView::new(&values)?, Default::default())?;
    assert_same_grids(&ops.load(&file, Default::default(), device)?.grids, &grid);
    assert_equal(
        &ops.load(&file, LoadOptions::default().with_values(), device)?.values.unwrap(),
        &values,
    );
    Ok(())
}

#[apply(devices)]
fn rows_of_any_type_follow_the_topology(device: Device) -> Result<()> {
    let (ops, random) = (Ops::new(), &mut Random::new(4, device));
    let (from, to) = (random.grid(600)?, random.grid(500)?);
    let features = random.variable(&[from.voxel_count() as i64, 3]);
    let expected = sparse(&to, &(dense(&from, &(&features - 7.0f64), -6, 12)? + 7.0f64), -6)?;
    let carried = ops.inject(&from, &to, &features, 7.0)?;
    assert_same_function(&carried, &expected, &[&features], 1e-6);
    for kind in [Kind::Bool, Kind::BFloat16, Kind::Int64, Kind::ComplexDouble] {
        let rows = features.detach().to_kind(kind).unsqueeze(1);
        assert_equal(
            &ops.inject(&from, &to, &rows, 7.0)?,
            &carried.detach().to_kind(kind).unsqueeze(1),
        );
    }
    assert_fails(ops.inject(&from, &to, &features.to_kind(Kind::Uint8), 300.0), "`fill`");
    Ok(())
}

#[apply(devices)]
fn a_stencil_is_a_dense_convolution(device: Device) -> Result<()> {
    let (ops, random) = (Ops::new(), &mut Random::new(5, device));
    let (grid, weights) = (random.grid(700)?, random.unit(&[27]));
    let values = random.variable(&[grid.voxel_count() as i64]);
    let all = dense(&grid, &values.unsqueeze(1), -6, 12)?.conv3d(
        &wide(&weights).view([1, 1, 3, 3, 3]),
        None::<Tensor>,
        1,
        1,
        1,
        1,
    );
    let (weights, expected) =
        (Vec::<f32>::try_from(weights)?, sparse(&grid, &all, -6)?.squeeze_dim(1));
    let weights = std::array::from_fn(|x| {
        std::array::from_fn(|y| std::array::from_fn(|z| weights[9 * x + 3 * y + z]))
    });

    let mut blocks = ops.build_blocks(&grid, BlockOptions::default().with_rows(100..900))?;
    ops.rebuild_blocks(&mut blocks, &grid)?;
    let sums = ops.stencil(&grid, &blocks, &values, &weights, 0.0)?;
    assert_same_function(&sums, &expected.narrow(0, 100, 800), &[&values], 1e-5);
    assert_eq!(ops.leaf_offsets(&grid, &blocks)?.size(), [800, 2]);
    assert_eq!(ops.neighbors(&grid, &blocks, Neighbors::Edge)?.size(), [800, 18]);
    Ok(())
}
