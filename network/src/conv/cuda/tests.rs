//! Every variant of every kernel: compiled without a GPU, and on one compared with the CPU twin.

use cuscratch_alloc::{AnyBuffer, AnyContext, Context, Result, Stream};
use cuscratch_kernel::internal::Architecture::{Sm75, Sm80, Sm90a};
use cuscratch_topology::{self as topology, ConvGeometry, Transform};

use super::jobs::{ARRANGE, DEPTHWISE, GATHER, OUTER};
use super::tile::Tile;
use super::{Card, DType};
use crate::conv::layer::{Layer, Weights};
use crate::conv::{convolve, sum_rows, weight_gradient};
use crate::map::{Map, Side};
use crate::norm::Checked;
use crate::{AnyArray, KernelMap, kernel_map};

/// Those of the source and the target, for each width of tile, none of which they fill.
const CHANNELS: [[usize; 2]; 13] = [
    [3, 14],
    [3, 7],
    [3, 20],
    [14, 14],
    [14, 20],
    [7, 14],
    [7, 20],
    [20, 20],
    [56, 56],
    [88, 88],
    [120, 120],
    [184, 184],
    [232, 232],
];

/// A scattered grid of a few tiles' rows, paired with itself.
fn small_map(cx: &AnyContext) -> Result<KernelMap<AnyBuffer>> {
    let voxels = (0..1000).filter(|i| i * i % 11 < 2).map(|i| [i / 100, i / 10 % 10, i % 10]);
    let grid = topology::from_ijk(cx, &cx.upload(&Vec::from_iter(voxels))?, Transform::IDENTITY)?;
    kernel_map(cx, &grid, &grid, ConvGeometry::new([2, 1, 3], 1))
}

/// Each architecture and precision, with these channels, on a card that the job fills and on one that it
/// does not.
fn cases<'a>(map: &'a Map, channels: &[[usize; 2]]) -> Vec<(Card, Layer<'a>)> {
    let mut cases = Vec::new();
    let cards = [Sm75, Sm80, Sm90a]
        .map(|architecture| [1, 132].map(|multiprocessors| Card { architecture, multiprocessors }));
    for &card in cards.as_flattened() {
        let precisions =
            DType::ALL.map(|kind| (kind, false)).into_iter().chain([(DType::F32, true)]);
        for (value, allows_tf32) in precisions {
            cases.extend(channels.iter().map(|&[source_channels, target_channels]| {
                let layer = Layer {
                    map,
                    source_channels,
                    target_channels,
                    groups: 1,
                    joined: 1,
                    value,
                    weight: value,
                    allows_tf32,
                    has_source_first: false,
                };
                (card, layer)
            }));
        }
    }
    cases
}

fn tiles((card, layer): &(Card, Layer<'_>)) -> [Tile; 3] {
    let [there, back] = [Side::Target, Side::Source].map(|to| Tile::for_gather(*card, layer, to));
    [there, back, Tile::for_weight_gradient(*card, layer)]
}

/// Those of the [`cases`] for [`CHANNELS`] that have a tile which no earlier one has.
fn distinct_cases(map: &Map) -> Vec<(Card, Layer<'_>)> {
    let (mut cases, mut seen) = (cases(map, &CHANNELS), Vec::new());
    cases.retain(|case| {
        let is_new = tiles(case).iter().any(|tile| !seen.contains(tile));
        seen.extend(tiles(case));
        is_new
    });
    cases
}

#[test]
fn the_cases_reach_every_tile_and_each_fits_its_card() -> Result<()> {
    let map = small_map(&Context::new(Stream::host()).erase())?;
    let reached = Vec::from_iter(distinct_cases(&map.map).iter().flat_map(tiles));
    let pairs =
        (1..1100).flat_map(|channels| [1, 8, 16, 32, channels].map(|other| [channels, other]));
    for case @ (card, _) in cases(&map.map, &Vec::from_iter(pairs)) {
        for tile in tiles(&case) {
            assert!(reached.contains(&tile), "{tile:?}");
            assert!(
                tile.shared_bytes()
                    <= if card.architecture == Sm90a { 227 << 10 } else { 64 << 10 }
            );
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_every_tile() -> Result<()> {
    let map = small_map(&Context::new(Stream::host()).erase())?;
    let mut seen = Vec::new();
    for case in distinct_cases(&map.map) {
        let capability = match case.0.architecture {
            Sm75 => (7, 5),
            Sm80 => (12, 0),
            Sm90a => (9, 0),
        };
        for (pass, tile) in tiles(&case).into_iter().enumerate() {
            let code = match pass {
                _ if seen.contains(&tile) => continue,
                2 => OUTER.get(tile).compile(capability)?,
                _ => GATHER.get(tile).compile(capability)?,
            };
            assert!(code.starts_with(b"\x7fELF"));
            seen.push(tile);
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs NVRTC"]
fn nvrtc_compiles_the_kernels_without_tiles() {
    DEPTHWISE.assert_compile(DType::ALL);
    // Each type on each side. The GPU's tests have all pairs.
    ARRANGE.assert_compile([0, 1, 2, 3].map(|i| [DType::ALL[i], DType::ALL[(i + 2) % 4]]));
}

/// Small whole numbers, whose products and sums are exact, so that both back ends round alike.
fn numbers(cx: &AnyContext, kind: DType, len: usize, seed: usize) -> Result<AnyArray<u8>> {
    let mut array = Context::new(Stream::host()).output().zeros(len * kind.bytes())?;
    for i in 0..len {
        let hash = (i + seed).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40;
        kind.write(array.host_mut(), i, (hash.pow(2) % 7) as f64 - 2.0);
    }
    cx.upload(&array)
}

/// With a folded norm, both directions without, and the gradients of the weight and the bias.
fn all_passes(cx: &AnyContext, card: Option<Card>, layer: &Layer<'_>) -> Result<Vec<Vec<u8>>> {
    let values =
        |side| numbers(cx, layer.value, layer.map.rows(side) * layer.channels(side), side as usize);
    let (sources, targets) = (values(Side::Source)?, values(Side::Target)?);
    let weight = numbers(cx, layer.weight, layer.matrix_len() * layer.map.taps(), 2)?;
    let bias = numbers(cx, layer.weight, layer.target_channels, 3)?;
    let zeros = cx.output().zeros(bias.len())?;
    let unbiased = || {
        Result::Ok(Weights {
            weight: weight.view().fence("array", cx.stream())?,
            bias: None,
            norm: None,
        })
    };
    let fence = |array| AnyArray::view(array).fence("array", cx.stream());
    let weights = Weights { weight: fence(&weight)?, bias: Some(fence(&bias)?), norm: None };
    // With no variance and an epsilon of 1, the norm is exact too.
    let norm = Checked {
        value: layer.value,
        weight: layer.weight,
        rows: layer.map.rows(Side::Target),
        channels: layer.target_channels,
        affine: Some([fence(&bias)?, fence(&bias)?]),
        given: Some([fence(&bias)?, fence(&zeros)?]),
        residual: Some(fence(&targets)?),
        all_reduce: None,
        epsilon: 1.0,
        has_relu: true,
    };
    let folded = Weights { norm: Some(norm), ..unbiased()? };
    let results = [
        convolve(cx, card, layer, Side::Target, &fence(&sources)?, &folded)?,
        convolve(cx, card, layer, Side::Target, &fence(&sources)?, &weights)?,
        convolve(cx, card, layer, Side::Source, &fence(&targets)?, &unbiased()?)?,
        weight_gradient(cx, card, layer, &fence(&sources)?, &fence(&targets)?)?,
        sum_rows(cx, card, layer, Side::Target, &fence(&targets)?)?,
    ];
    results.iter().map(AnyArray::to_vec).collect()
}

fn assert_equals_the_twin(cases: impl Fn(&Map) -> Vec<(Card, Layer<'_>)>) -> Result<()> {
    let (host, gpu) =
        (Context::new(Stream::host()).erase(), Context::new(Stream::cuda(0)?).erase());
    let (on_host, on_gpu) = (small_map(&host)?, small_map(&gpu)?);
    let newest = Card::of(&gpu)?.expect("it is a GPU").architecture;
    for (card, layer) in cases(&on_gpu.map).into_iter().filter(|case| case.0.architecture <= newest)
    {
        let expected = all_passes(&host, None, &Layer { map: &on_host.map, ..layer })?;
        for (pass, found) in all_passes(&gpu, Some(card), &layer)?.iter().enumerate() {
            assert!(*found == expected[pass], "pass {pass} of {:?}", tiles(&(card, layer)));
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_tiles_of_every_architecture_equal_the_twin() -> Result<()> {
    assert_equals_the_twin(distinct_cases)
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_depthwise_layers_of_every_pair_of_types_equal_the_twin() -> Result<()> {
    assert_equals_the_twin(|map| {
        let (card, layer) = cases(map, &[[36; 2]])[0];
        let pairs =
            DType::ALL.into_iter().flat_map(|value| DType::ALL.map(|weight| (value, weight)));
        let layers = pairs.map(|(value, weight)| Layer { value, weight, ..layer });
        layers.flat_map(|layer| [36, 3].map(|groups| (card, Layer { groups, ..layer }))).collect()
    })
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_joined_groups_and_depthwise_rows_of_any_length_equal_the_twin() -> Result<()> {
    assert_equals_the_twin(|map| {
        let shapes = [([12, 18], 6), ([64, 64], 8), ([7, 14], 7), ([5; 2], 5), ([76; 2], 76)];
        let of_shape = |(channels, groups)| {
            cases(map, &[channels])
                .into_iter()
                .map(move |(card, layer)| (card, Layer { groups, ..layer }))
        };
        shapes.into_iter().flat_map(of_shape).filter(|case| case.0.multiprocessors > 1).collect()
    })
}

/// The cards that it is told of give one wave of blocks, several segments, and more blocks than the true card has room for.
#[test]
#[ignore = "needs a GPU"]
fn gpu_blocks_that_keep_pace_all_end_with_the_right_sums() -> Result<()> {
    let cx = &Context::new(Stream::cuda(0)?).erase();
    let (true_card, side) = (Card::of(cx)?.expect("it is a GPU"), 80);
    let voxels = (0..side * side * side).map(|i| [i / side / side, i / side % side, i % side]);
    let grid = topology::from_ijk(cx, &cx.upload(&Vec::from_iter(voxels))?, Transform::IDENTITY)?;
    let map = kernel_map(cx, &grid, &grid, ConvGeometry::new(3, 1))?;
    let ones = cx.upload(&vec![1.0f32; grid.rows() * 64])?.cast::<u8>()?;
    let (value, weight, ones) = (DType::F32, DType::F32, ones.view().fence("ones", cx.stream())?);
    let layer = Layer { value, weight, allows_tf32: true, ..cases(&map.map, &[[64; 2]])[0].1 };
    for multiprocessors in [true_card.multiprocessors, 1, 3 * true_card.multiprocessors] {
        let card = Card { multiprocessors, ..true_card };
        let found =
            weight_gradient(cx, Some(card), &layer, &ones, &ones)?.cast::<f32>()?.to_vec()?;
        let pairs = |tap: i32| {
            [tap / 9, tap / 3 % 3, tap % 3].map(|t| side - (t - 1).abs()).iter().product::<i32>()
        };
        assert!(found.iter().zip(0..).all(|(&sum, at)| sum == pairs(at % 27) as f32));
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_an_infinity_stays_in_its_group() -> Result<()> {
    let convolved = |stream| {
        let cx = &Context::new(stream).erase();
        let map = small_map(cx)?;
        let (value, weight) = (DType::F16, DType::F16);
        let layer = &Layer { groups: 4, value, weight, ..cases(&map.map, &[[12, 20]])[0].1 };
        let host = &Context::new(Stream::host()).erase();
        let mut values = numbers(host, value, 12 * map.source_rows(), 0)?;
        (0..40).for_each(|row| value.write(values.host_mut(), 49 * row, f64::INFINITY));
        let (values, weight) =
            (cx.upload(&values)?, numbers(cx, weight, layer.matrix_len() * 6, 1)?);
        let fence = |array| AnyArray::view(array).fence("array", cx.stream());
        let weights = Weights { weight: fence(&weight)?, bias: None, norm: None };
        let sums = convolve(cx, Card::of(cx)?, layer, Side::Target, &fence(&values)?, &weights)?;
        let sums = sums.cast::<cuscratch_kernel::f16>()?.to_vec()?;
        Result::Ok(Vec::from_iter(sums.into_iter().map(|sum| sum.is_finite().then_some(sum))))
    };
    let expected = convolved(Stream::host())?;
    assert!(expected.contains(&None));
    assert_eq!(convolved(Stream::cuda(0)?)?, expected);
    Ok(())
}
