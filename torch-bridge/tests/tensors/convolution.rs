//! Sparse convolution, against torch's dense one in f64.

use cuscratch_alloc::{DeviceBuffer, Tracked, TrackedPool};
use cuscratch_topology::ConvGeometry;
use cuscratch_torch::ConvOptions;

use crate::grids::{dense, sparse};
use crate::support::*;

/// Each type, and how far its results may be off.
const PRECISIONS: [(Kind, f64); 4] =
    [(Kind::Half, 2e-3), (Kind::BFloat16, 2e-2), (Kind::Float, 1e-5), (Kind::Double, 1e-12)];

#[apply(devices)]
fn convolutions_equal_dense_ones(
    device: Device,
    #[values((1, 1), (3, 1), (2, 1), (2, 2), (3, 2), (4, 2), (3, 3), (1, 2), (2, 3))] sides: (
        u32,
        u32,
    ),
) -> Result<()> {
    let (ops, random, (kernel, stride)) = (Ops::new(), &mut Random::new(1, device), sides);
    let fine = random.grid(300)?;
    let coarse = if sides == (3, 1) { fine.clone() } else { ops.conv_grid(&fine, kernel, stride)? };
    let (map, k, s) =
        (ops.kernel_map(&fine, &coarse, kernel, stride)?, i64::from(kernel), i64::from(stride));
    let (weight, padding) = (random.variable(&[5, 3, k, k, k]), (k - 1) / 2);
    let (x, y) = (
        random.variable(&[fine.voxel_count() as i64, 3]),
        random.variable(&[coarse.voxel_count() as i64, 5]),
    );

    let down = dense(&fine, &x, -12, 24)?.conv3d(&wide(&weight), None::<Tensor>, s, padding, 1, 1);
    assert_same_function(
        &ops.conv(&map, &strided(&x), &weight)?,
        &sparse(&coarse, &down, -12 / s)?,
        &[&x, &weight],
        1e-5,
    );
    let up = dense(&coarse, &y, -12 / s, 24 / s)?.conv_transpose3d(
        &wide(&weight),
        None::<Tensor>,
        s,
        padding,
        0,
        1,
        1,
    );
    assert_same_function(
        &ops.conv_transpose(&map, &y, &weight)?,
        &sparse(&fine, &up, -12)?,
        &[&y, &weight],
        1e-5,
    );
    Ok(())
}

#[apply(devices)]
fn convolutions_take_other_types_and_refuse_other_shapes(device: Device) -> Result<()> {
    let (ops, random) = (Ops::new(), &mut Random::new(2, device));
    let grid = random.grid(300)?;
    let map = ops.kernel_map(&grid, &grid, [3, 1, 2], 1)?;
    let (x, weight) =
        (random.variable(&[grid.voxel_count() as i64, 3]), random.variable(&[5, 3, 3, 1, 2]));
    let expected = ops.conv(&map, &x, &weight)?;
    for kind in [Kind::Half, Kind::BFloat16, Kind::Double] {
        let found = ops.conv(&map, &x.to_kind(kind), &weight)?;
        assert_eq!(found.kind(), kind);
        assert_same_function(&found, &expected, &[&x, &weight], 2e-2);
    }
    assert_fails(ops.conv(&map, &x.narrow(0, 0, 5), &weight), "`features`");
    assert_fails(ops.conv_transpose(&map, &x, &weight), "`weight`");
    assert_fails(ops.conv(&map, &x, &weight.transpose(3, 4)), "`weight`");

    let nothing = ops.prune(&grid, &x.select(1, 0).gt(9))?;
    let none = ops.conv(&ops.kernel_map(&grid, &nothing, [3, 1, 2], 1)?, &x, &weight)?;
    none.sum(None).backward();
    assert_eq!(none.size(), [0, 5]);
    assert_equal(&weight.grad(), &weight.zeros_like());
    Ok(())
}

#[apply(devices)]
fn random_layers_equal_dense_ones(device: Device) -> Result<()> {
    // The dense tensors span this far from 0, in voxels of the source. Every stride divides it.
    const REACH: i64 = 12;
    let (ops, random) = (Ops::new(), &mut Random::new(6, device));
    for (kind, tolerance) in PRECISIONS.into_iter().cycle().take(24) {
        let kernel = [0; 3].map(|_| random.pick(&[1, 2, 3, 3, 5, 7]));
        let stride = [0; 3].map(|_| random.pick(&[1, 1, 2, 3]));
        let dilation = kernel.map(|side| if side <= 3 { random.pick(&[1, 2, 3]) } else { 1 });
        let padding =
            [0, 1, 2].map(|i| random.pick(&[0, 1, 2]) * dilation[i] * (kernel[i] - 1) / 2);
        let geometry =
            ConvGeometry::new(kernel, stride).with_dilation(dilation).with_padding(padding);
        let (groups, inputs, outputs) = random.pick(&[
            (1, 1, 3),
            (1, 3, 20),
            (1, 20, 1),
            (1, 16, 8),
            (2, 4, 3),
            (5, 1, 1),
            (3, 1, 2),
        ]);
        println!("{kind:?} {geometry:?}, {groups} groups of {inputs} to {outputs}");

        let fine = random.grid(150)?;
        let coarse = ops.conv_grid_with(&fine, geometry)?;
        let map = ops.kernel_map_with(&fine, &coarse, geometry)?;
        let mut variable =
            |shape: &[i64]| random.variable(shape).detach().to_kind(kind).set_requires_grad(true);
        let [k, s, d, p] = [kernel, stride, dilation, padding].map(|axes| axes.map(i64::from));
        let weight = variable(&[groups * outputs, inputs, k[0], k[1], k[2]]);
        let [x, y] = [(&fine, inputs), (&coarse, outputs)]
            .map(|(grid, channels)| variable(&[grid.voxel_count() as i64, groups * channels]));
        let [for_x, for_y] = [inputs, outputs].map(|channels| variable(&[groups * channels]));
        let options = ConvOptions::default().with_groups(groups as usize);

        // The coarse tensor starts at `-REACH / stride`, and is moved to start at `-REACH`.
        let lead = s.map(|stride| REACH - REACH / stride);
        let down = dense(&fine, &x, -REACH, 2 * REACH + 7)?
            .conv3d(&wide(&weight), Some(wide(&for_y)), s, p, d, groups)
            .constant_pad_nd([lead[2], 0, lead[1], 0, lead[0], 0]);
        assert_same_function(
            &ops.conv_with(&map, &x, &weight, options.with_bias(&for_y))?,
            &sparse(&coarse, &down, -REACH)?,
            &[&x, &weight, &for_y],
            tolerance,
        );
        let cut = |i: usize| [-lead[i], -(lead[i] - 2).max(0)];
        let up = dense(&coarse, &y, -REACH, 2 * REACH + 1)?
            .constant_pad_nd([cut(2), cut(1), cut(0)].concat())
            .conv_transpose3d(&wide(&weight), Some(wide(&for_x)), s, p, 0, groups, d);
        assert_same_function(
            &ops.conv_with(
                &map,
                &y,
                &weight,
                options.with_bias(&for_x).with_direction(cuscratch_network::Direction::Transposed),
            )?,
            &sparse(&fine, &up, -REACH)?,
            &[&y, &weight, &for_x],
            tolerance,
        );
    }
    Ok(())
}

#[apply(devices)]
fn both_passes_take_their_scratch_from_the_chosen_pool(device: Device) -> Result<()> {
    let (random, pool) = (&mut Random::new(7, device), TrackedPool::<DeviceBuffer>::default());
    let (ops, grid) = (Ops::new().with_scratch_in::<Tracked>(pool.clone()), random.grid(300)?);
    let map = Ops::new().kernel_map(&grid, &grid, 3, 1)?;
    let (x, weight) =
        (random.unit(&[grid.voxel_count() as i64, 8]), random.variable(&[8, 8, 3, 3, 3]));
    let result = ops.conv(&map, &x, &weight)?;
    assert!(pool.usage().peak_bytes >= 4 * weight.numel());
    pool.reset();
    result.sum(None).backward();
    assert!(pool.usage().peak_bytes >= 4 * weight.numel() && pool.usage().current_bytes == 0);
    assert_fails(ops.with_scratch_budget(100).conv(&map, &x, &weight), "out of memory");
    Ok(())
}

#[apply(devices)]
fn a_bias_or_groups_that_do_not_fit_are_named(device: Device) -> Result<()> {
    let (ops, random) = (Ops::new(), &mut Random::new(8, device));
    let grid = random.grid(30)?;
    let map = ops.kernel_map(&grid, &grid, 1, 1)?;
    let (x, weight) = (random.unit(&[grid.voxel_count() as i64, 4]), random.unit(&[3, 2, 1, 1, 1]));
    let conv = |options| ops.conv_with(&map, &x, &weight, options);
    for (groups, argument) in [(0, "`groups`"), (1, "`weight`"), (2, "`groups`"), (3, "`groups`")] {
        assert_fails(conv(ConvOptions::default().with_groups(groups)), argument);
    }
    for bias in [random.unit(&[2]), random.unit(&[3]).to_kind(Kind::Int), Tensor::new()] {
        let options = ConvOptions::default().with_groups(2).with_bias(&bias);
        assert_fails(ops.conv_with(&map, &x, &weight, options), "`bias`");
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_autocast_computes_in_f16_and_returns_the_features_type() -> Result<()> {
    let (ops, random) = (Ops::new(), &mut Random::new(9, Device::Cuda(0)));
    let grid = random.grid(300)?;
    let map = ops.kernel_map(&grid, &grid, 3, 1)?;
    let (x, weight) =
        (random.variable(&[grid.voxel_count() as i64, 8]), random.variable(&[8, 8, 3, 3, 3]));
    let found = tch::autocast(true, || ops.conv(&map, &x, &weight))?;
    assert_equal(&found, &ops.conv(&map, &x.to_kind(Kind::Half), &weight)?.to_kind(Kind::Float));
    assert_same_function(&found, &ops.conv(&map, &x, &weight)?, &[&x, &weight], 2e-3);
    let double = tch::autocast(true, || ops.conv(&map, &wide(&x), &weight))?;
    assert_equal(&double, &ops.conv(&map, &wide(&x), &weight)?);
    Ok(())
}

#[apply(devices)]
fn autocast_nests_sees_a_step_and_ends_after_a_panic(device: Device) -> Result<()> {
    use cuscratch_torch::autocast;

    let x = Tensor::ones([2, 2], (Kind::Float, device));
    let mut weight = x.copy().set_requires_grad(true);
    autocast(Kind::BFloat16, || -> Result<()> {
        assert_eq!(autocast(Kind::Float, || x.mm(&weight))?.kind(), Kind::Float);
        assert_equal(&x.mm(&weight), &(&x * 2).to_kind(Kind::BFloat16));
        tch::no_grad(|| weight.copy_(&(&x * 3)));
        assert_equal(&x.mm(&weight), &(&x * 6).to_kind(Kind::BFloat16));
        Ok(())
    })??;
    assert!(std::panic::catch_unwind(|| autocast(Kind::Half, || panic!("on purpose"))).is_err());
    assert_eq!(x.mm(&x).kind(), Kind::Float);
    assert_fails(autocast(Kind::Int, || ()), "`kind`");
    Ok(())
}
