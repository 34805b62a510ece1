//! The operators of networks on grids of fixed capacity, against the same on ordinary grids.

use cuscratch::AnyArray;
use cuscratch::network::{ConvOptions, Direction, Filter, NormOptions};
use cuscratch::topology::{AnyGrids, Capacity, Change, FixedBatch, Reduction};

use crate::support::*;

const CHANNELS: usize = 8;
const BOX: IndexBox = IndexBox::new([-6; 3], [9; 3]);

/// Small whole numbers, whose sums are exact in any order. NaN follows the first `live`.
fn numbers(cx: &AnyContext, live: usize, len: usize) -> Result<AnyArray<f32>> {
    let number = |at: usize| if at < live { (at * at % 7) as f32 - 3.0 } else { f32::NAN };
    Ok(cx.upload(&Vec::from_iter((0..len).map(number)))?)
}

/// Of layers between two batches, of which the first has so many `voxels`.
fn results(
    cx: &AnyContext,
    [fine, coarse]: [&AnyGrids; 2],
    geometry: ConvGeometry,
    voxels: usize,
) -> Result<Vec<Vec<f32>>> {
    let (map, x) = (
        network::kernel_map(cx, fine, coarse, geometry)?,
        numbers(cx, voxels * CHANNELS, fine.rows() * CHANNELS)?,
    );
    let (x, taps) =
        (Features::new(&x, CHANNELS), geometry.kernel().iter().product::<i64>() as usize);
    let (weight, ones) =
        (numbers(cx, usize::MAX, taps * CHANNELS * CHANNELS)?, cx.upload(&[1.0f32; CHANNELS])?);
    let (filter, biased) =
        (Filter::new(&weight, CHANNELS), ConvOptions::default().with_bias(&ones));
    let norm = NormOptions::default().with_running(&ones, &ones, false).with_eps(0.0).with_relu();

    let down = network::conv(cx, &map, x, filter, biased)?;
    let y = Features::new(&down, CHANNELS);
    let depthwise = Filter::new(weight.view().slice(..taps * CHANNELS)?, CHANNELS);
    let dense = network::to_dense(cx, fine, x, BOX)?;
    let all = [
        network::conv(cx, &map, x, filter, biased.with_norm(norm.with_residual(&down)))?,
        network::conv(cx, &map, x, depthwise, biased.with_groups(CHANNELS))?,
        network::conv(cx, &map, y, filter, biased.with_direction(Direction::Transposed))?,
        network::pool(cx, &map, x, Reduction::Max)?.values,
        network::unpool(cx, &map, y)?,
        network::features_from_dense(cx, fine, &dense, CHANNELS, BOX)?,
        dense,
    ];
    Ok(all.iter().map(Buffer::to_vec).collect::<Result<_, _>>()?)
}

/// The large case has rows enough for a GPU to sort them.
#[apply(backends)]
fn live_rows_are_the_same_and_padding_is_zeros(
    stream: Stream,
    #[values(false, true)] large: bool,
) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let members =
            if large { vec![Random(2).blob([0; 3], 50, 45_000)] } else { mixed_members(1) };
        let fine = build(cx, &members)?;
        let padded = |grids: &Grids| -> Result<_> {
            let mut fixed =
                FixedBatch::new(cx, grids.transforms(), Capacity::of(grids).with_headroom(40))?;
            fixed.rebuild_by(
                cx,
                grids,
                Change::Clip(IndexBox::new([i32::MIN; 3], [i32::MAX; 3])),
            )?;
            Ok(fixed)
        };
        for geometry in [
            ConvGeometry::new(3, 2),
            ConvGeometry::new([5, 4, 2], [3, 1, 2]).with_dilation([1, 2, 1]),
        ] {
            let coarse = topology::conv_grid_with(cx, &fine, geometry)?;
            let expected = results(cx, [&fine, &coarse], geometry, fine.rows())?;
            let found = results(cx, [&padded(&fine)?, &padded(&coarse)?], geometry, fine.rows())?;
            for (mut expected, found) in expected.into_iter().zip(found) {
                expected.resize(found.len(), 0.0);
                assert_same(&found, &expected);
            }
        }
        let fixed = padded(&fine)?;
        assert_fails(
            network::kernel_map(cx, &fixed, &fixed, ConvGeometry::new(3, 1))?.pairs(),
            "`resolve`",
        );
        Ok(())
    })
}

#[apply(backends)]
fn a_pass_within_bounds_is_that_pass_and_a_clip(stream: Stream) -> Result<()> {
    let cx = Context::new(stream);
    let grids = build(&cx, &mixed_members(3))?;
    let passes = [
        Pass::conv(3, 2),
        Pass::conv_transpose(3, 2),
        Pass::refine(1),
        Pass::dilate_by(Neighbors::Face, 3),
        Pass::conv(60, 7),
    ];
    for pass in passes {
        for bounds in [
            BOX,
            IndexBox::new([0; 3], [7; 3]),
            IndexBox::new([3, -5000, 1], [3, 5000, 300]),
            IndexBox::new([1; 3], [0; 3]),
        ] {
            let expected = topology::clip(&cx, &topology::chain(&cx, &grids, &[pass])?, bounds)?;
            assert_same_bytes(
                &topology::chain(&cx, &grids, &[pass.with_bounds(bounds)])?,
                &expected,
            );
        }
    }
    Ok(())
}
