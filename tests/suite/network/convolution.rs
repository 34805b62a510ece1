//! Sparse convolution and its gradients, against sums over a table of voxels in f64.

use cuscratch::kernel::Toolchain;
use cuscratch::kernel::internal::Architecture;
use cuscratch::kernel::{Float, bf16, f16};
use cuscratch::network::{ConvOptions, Direction, Filter, KernelMap, Wanted};
use cuscratch::{AnyBuffer, Arena, ArenaPool, Graph};

use crate::support::*;

trait Number: Float + Into<f64> {
    /// The relative error of one rounding.
    const ROUNDING: f64;

    fn of(value: f32) -> Self;
}

macro_rules! numbers {
    ($($number:ty: $bits:literal, $of:expr);*) => {$(
        impl Number for $number {
            const ROUNDING: f64 = 1.0 / (1u64 << $bits) as f64;

            fn of(value: f32) -> Self {
                $of(value)
            }
        }
    )*};
}

numbers!(f16: 11, f16::from_f32; bf16: 8, bf16::from_f32; f32: 24, f32::from; f64: 53, f64::from);

/// A map, and the oracle's pairs.
struct Paired {
    map: KernelMap<AnyBuffer>,
    pairs: Vec<Vec<(i32, i32)>>,
}

impl Paired {
    fn with_itself(cx: &AnyContext, members: &[Voxels], geometry: ConvGeometry) -> Result<Self> {
        let grids = build(cx, members)?;
        let map = network::kernel_map(cx, &grids, &grids, geometry)?;
        Ok(Self { map, pairs: pairs_by_tap(members, members, geometry) })
    }

    fn with_outputs(cx: &AnyContext, members: &[Voxels], geometry: ConvGeometry) -> Result<Self> {
        let (grids, targets) =
            (build(cx, members)?, each(members, |v| oracle::conv_with(v, geometry)));
        let map = network::kernel_map(
            cx,
            &grids,
            &topology::conv_grid_with(cx, &grids, geometry)?,
            geometry,
        )?;
        Ok(Self { map, pairs: pairs_by_tap(members, &targets, geometry) })
    }
}

/// The channels of one group, and how to compute.
#[derive(Clone, Copy, Debug)]
struct Shape {
    groups: usize,
    sources: usize,
    targets: usize,
    allows_tf32: bool,
}

fn shape(groups: usize, sources: usize, targets: usize) -> Shape {
    Shape { groups, sources, targets, allows_tf32: false }
}

/// Exact sums, each with the sum of its terms' magnitudes.
#[derive(Clone)]
struct Sums(Vec<[f64; 2]>);

impl Sums {
    fn add(&mut self, at: usize, term: f64) {
        self.0[at] = [self.0[at][0] + term, self.0[at][1] + term.abs()];
    }

    fn plus_bias<N: Number>(&self, bias: &[N]) -> Self {
        let mut sums = self.clone();
        (0..self.0.len()).for_each(|at| sums.add(at, bias[at % bias.len()].into()));
        sums
    }

    /// Each term may be off by the share `slack`, and the sum by its one rounding.
    #[track_caller]
    fn assert_are<N: Number>(&self, found: &Buffer<N, AnyBuffer>, slack: f64) {
        assert_eq!(found.len(), self.0.len());
        for (at, (found, [sum, size])) in
            found.to_vec().unwrap().into_iter().zip(&self.0).enumerate()
        {
            // f16 loses digits below 2^-14.
            let allowed = N::ROUNDING * (sum.abs() + 1e-4) + slack * size;
            let found: f64 = found.into();
            assert!((found - sum).abs() <= allowed, "at {at}: {found} for {sum}");
        }
    }
}

/// Checks both directions and all their gradients.
fn check<T: Number, W: Number>(
    cx: &AnyContext,
    Paired { map, pairs }: &Paired,
    shape: Shape,
) -> Result<()> {
    let Shape { groups, sources: n, targets: m, allows_tf32 } = shape;
    let (random, taps) = (&mut Random(3), pairs.len());
    let x = Vec::from_iter((0..map.source_rows() * groups * n).map(|_| T::of(random.normal())));
    let y = Vec::from_iter((0..map.target_rows() * groups * m).map(|_| T::of(random.normal())));
    // These are exact in the features' type too.
    let [weight, for_x, for_y] = [groups * m * n * taps, groups * n, groups * m]
        .map(|len| Vec::from_iter((0..len).map(|_| W::of(T::of(random.normal()).into() as f32))));

    let [mut to_x, mut to_y, mut to_weight, mut of_x, mut of_y] =
        [x.len(), y.len(), weight.len(), for_x.len(), for_y.len()]
            .map(|len| Sums(vec![[0.0; 2]; len]));
    for (tap, pairs) in pairs.iter().enumerate() {
        for (&(source, target), channel) in
            pairs.iter().flat_map(|pair| (0..groups * m).map(move |c| (pair, c)))
        {
            let j = target as usize * groups * m + channel;
            for input in 0..n {
                let i = (source as usize * groups + channel / m) * n + input;
                let k = (channel * n + input) * taps + tap;
                let (x, y, weight): (f64, f64, f64) = (x[i].into(), y[j].into(), weight[k].into());
                to_y.add(j, weight * x);
                to_x.add(i, weight * y);
                to_weight.add(k, x * y);
            }
        }
    }
    (0..x.len()).for_each(|at| of_x.add(at % for_x.len(), x[at].into()));
    (0..y.len()).for_each(|at| of_y.add(at % for_y.len(), y[at].into()));

    let slack = if allows_tf32 { 2e-3 } else { 100.0 * T::ROUNDING.min(f32::ROUNDING) };
    let (x, y, weight) = (cx.upload(&x)?, cx.upload(&y)?, cx.upload(&weight)?);
    let biases = [cx.upload(&for_x)?, cx.upload(&for_y)?];
    let mut options = ConvOptions::default().with_groups(groups);
    options.tf32 = allows_tf32;
    let (sources, targets) = (Features::new(&x, groups * n), Features::new(&y, groups * m));
    let down = (Filter::new(&weight, groups * m), options.with_bias(&biases[1]));
    let up = (
        Filter::new(&weight, groups * n),
        options.with_bias(&biases[0]).with_direction(Direction::Transposed),
    );
    to_y.plus_bias(&for_y).assert_are(&network::conv(cx, map, sources, down.0, down.1)?, slack);
    to_x.plus_bias(&for_x).assert_are(&network::conv(cx, map, targets, up.0, up.1)?, slack);
    for (found, for_features, for_bias) in [
        (
            network::conv_backward(cx, map, sources, down.0, down.1, &y, Wanted::default())?,
            to_x,
            of_y,
        ),
        (network::conv_backward(cx, map, targets, up.0, up.1, &x, Wanted::default())?, to_y, of_x),
    ] {
        for_features.assert_are(&found.features.unwrap(), slack);
        to_weight.assert_are(&found.weight.unwrap(), slack);
        for_bias.assert_are(&found.bias.unwrap(), slack);
    }
    Ok(())
}

#[apply(backends)]
fn random_layers_equal_sums_in_f64(stream: Stream) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let random = &mut Random(1);
        for round in 0..30 {
            let members =
                [random.blob([128, 0, 4096], 4, 30), Voxels::new(), random.blob([0; 3], 3, 9)];
            let geometry = random.geometry();
            let paired = match round % 4 {
                0 => Paired::with_itself(cx, &members, ConvGeometry::new(geometry.kernel(), 1))?,
                _ => Paired::with_outputs(cx, &members, geometry)?,
            };
            let [n, m] = [0; 2].map(|_| random.pick(&[1, 3, 8, 20, 40, 96]));
            let shape = random.pick(&[
                shape(1, n, m),
                shape(1, n, m),
                shape(3, n.min(20), m.min(8)),
                shape(n, 1, 1),
            ]);
            println!("{round}: {geometry:?} {shape:?}");
            match round % 6 {
                0 => check::<f16, f16>(cx, &paired, shape)?,
                1 => check::<f16, f32>(cx, &paired, shape)?,
                2 => check::<bf16, bf16>(cx, &paired, shape)?,
                3 => check::<f32, f32>(cx, &paired, shape)?,
                4 => check::<f32, f32>(cx, &paired, Shape { allows_tf32: true, ..shape })?,
                _ => check::<f64, f64>(cx, &paired, shape)?,
            }
        }
        Ok(())
    })
}

#[apply(backends)]
fn any_few_rows_and_channels_work(stream: Stream, #[values(0, 1, 17)] rows: usize) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let members = [oracle::cube([0; 3], [2; 3]).take(rows).collect()];
        let paired = Paired::with_itself(cx, &members, ConvGeometry::new(3, 1))?;
        for (sources, targets) in [(1, 1), (1, 3), (3, 20), (20, 96), (96, 96), (0, 3), (300, 130)]
        {
            check::<f16, f32>(cx, &paired, shape(1, sources, targets))?;
        }
        check::<f32, f32>(cx, &paired, shape(300, 1, 1))
    })
}

/// Enough rows for a GPU to sort them, on both sides and in more than one window.
#[apply(backends)]
fn sorted_rows_keep_their_places(stream: Stream) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let (random, down) = (&mut Random(4), ConvGeometry::new([2, 2, 3], [2, 1, 1]));
        let (full, sparse) = ([random.blob([0; 3], 18, 70_000)], [random.blob([0; 3], 30, 37_000)]);
        assert!(full[0].len().min(sparse[0].len()) > 1 << 15);
        check::<f16, f32>(
            cx,
            &Paired::with_itself(cx, &full, ConvGeometry::new(3, 1))?,
            shape(1, 2, 3),
        )?;
        check::<f32, f32>(
            cx,
            &Paired::with_itself(cx, &sparse, ConvGeometry::new([5, 3, 3], 1))?,
            shape(3, 1, 1),
        )?;
        check::<f16, f32>(cx, &Paired::with_outputs(cx, &sparse, down)?, shape(1, 3, 2))
    })
}

#[apply(backends)]
fn a_nan_in_a_misaligned_view_reaches_only_its_neighbours(stream: Stream) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let Paired { map, pairs } =
            Paired::with_itself(cx, &mixed_members(1), ConvGeometry::new(3, 1))?;
        let (rows, bad) = (map.source_rows(), 300);
        let mut values = vec![f16::ONE; 1 + 8 * rows];
        values[1 + 8 * bad + 5] = f16::NAN;
        let (values, weight) = (cx.upload(&values)?, cx.upload(&[1.0f32; 8 * 8 * 27])?);
        let features = Features::new(values.view().slice(1..)?, 8);
        let found = network::conv(cx, &map, features, Filter::new(&weight, 8), Default::default())?
            .to_vec()?;
        let mut expected = vec![Some(0.0); rows];
        for &(source, target) in pairs.iter().flatten() {
            let sum = &mut expected[target as usize];
            *sum = sum.filter(|_| source as usize != bad).map(|sum| sum + 8.0);
        }
        let found = Vec::from_iter(found.iter().map(|sum| (!sum.is_nan()).then(|| sum.to_f32())));
        assert_same(&found, &Vec::from_iter(expected.into_iter().flat_map(|sum| [sum; 8])));
        Ok(())
    })
}

#[apply(backends)]
fn gradients_of_f16_features_are_summed_in_f32(
    stream: Stream,
    #[values(1, 2)] channels: usize,
) -> Result<()> {
    let cx = Context::new(stream);
    let cube = topology::from_dense(&cx, &[IndexBox::new([0; 3], [40; 3])], Transform::IDENTITY)?;
    let map = network::kernel_map(&cx, &cube, &cube, ConvGeometry::new(1, 1))?;
    let (ones, weight) = (
        cx.upload(&vec![f16::ONE; 68_921 * channels])?,
        cx.upload(&vec![1.0f32; channels * channels])?,
    );
    let filter = Filter::new(&weight, channels);
    let options = ConvOptions::default().with_bias(weight.view().slice(..channels)?);
    let wanted = Wanted::default().with_features(false);
    let found = network::conv_backward(
        &cx,
        &map,
        Features::new(&ones, channels),
        filter,
        options,
        &ones,
        wanted,
    )?;
    assert!(found.features.is_none());
    assert_eq!(found.weight.unwrap().to_vec()?, vec![68_921.0; channels * channels]);
    assert_eq!(found.bias.unwrap().to_vec()?, vec![68_921.0; channels]);
    Ok(())
}

#[apply(backends)]
fn every_run_gives_the_same_bits(stream: Stream, #[values(1, 16)] groups: usize) -> Result<()> {
    let (cx, random) = (Context::new(stream), &mut Random(5));
    let grids = build(&cx, &[random.blob([0; 3], 25, 45_000)])?;
    let x = cx.upload(&random.numbers(16 * grids.voxel_count()))?;
    let weight = cx.upload(&random.numbers(16 * 16 * 27 / groups))?;
    let filter = Filter::new(&weight, 16);
    let options = ConvOptions::default().with_groups(groups).with_bias(weight.view().slice(..16)?);
    let run = || -> Result<Vec<Vec<u32>>> {
        let map = network::kernel_map(&cx, &grids, &grids, ConvGeometry::new(3, 1))?;
        let y = network::conv(&cx, &map, Features::new(&x, 16), filter, options)?;
        let found = network::conv_backward(
            &cx,
            &map,
            Features::new(&x, 16),
            filter,
            options,
            &y,
            Wanted::default(),
        )?;
        let all = [Some(y), found.features, found.weight, found.bias].into_iter().flatten();
        all.map(|sums| Ok(sums.cast()?.to_vec()?)).collect()
    };
    let first = run()?;
    assert!(run()? == first && run()? == first);
    Ok(())
}

#[apply(backends)]
fn arrays_of_the_wrong_size_are_named(stream: Stream) -> Result<()> {
    let cx = Context::new(stream).erase();
    let Paired { map, .. } = Paired::with_itself(&cx, &[[[0; 3]].into()], ConvGeometry::new(1, 1))?;
    let (four, two) = (cx.upload(&[1.0f32; 4])?, cx.upload(&[1.0f32; 2])?);
    let (features, filter) = (Features::new(&two, 2), Filter::new(&four, 2));
    let conv = |features, filter| network::conv(&cx, &map, features, filter, Default::default());
    let with = |options| network::conv(&cx, &map, features, filter, options);
    assert_fails(conv(Features::new(&four, 2), filter), "`features`");
    assert_fails(conv(features, Filter::new(&two, 2)), "`weight`");
    assert_fails(conv(features, Filter::new(&four, usize::MAX)), "at most 2^24 channels");
    assert_fails(with(ConvOptions::default().with_bias(&four)), "`bias`");
    assert_fails(with(ConvOptions::default().with_groups(0)), "`groups`");
    assert_fails(with(ConvOptions::default().with_groups(3)), "`groups`");
    assert_fails(
        network::conv_backward(
            &cx,
            &map,
            features,
            filter,
            Default::default(),
            &four,
            Wanted::default(),
        ),
        "`upstream`",
    );
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_graph_replays_both_passes() -> Result<()> {
    let cx = Context::new(gpu());
    // An even kernel has a second table, which only the backward pass needs.
    let Paired { map, .. } =
        Paired::with_itself(&cx.erase(), &mixed_members(1), ConvGeometry::new(2, 1))?;
    let x = cx.upload(&Random(1).numbers(3 * map.source_rows()))?;
    let weight = cx.upload(&Random(2).numbers(3 * 3 * 8))?;
    let (features, filter) = (Features::new(&x, 3), Filter::new(&weight, 3));
    let step = |cx: &AnyContext| {
        let y = network::conv(cx, &map, features, filter, Default::default())?;
        let (options, all) = Default::default();
        let found = network::conv_backward(cx, &map, features, filter, options, &y, all)?;
        Ok([found.weight, found.features].map(Option::unwrap))
    };
    let arena = ArenaPool::new(cx.output(), 4 << 20)?;
    let captured =
        cx.with_scratch_in::<Arena>(arena.clone()).with_output_in::<Arena>(arena.clone());
    // SAFETY: the map and the arrays outlive the graph.
    let capture = || unsafe { Graph::capture(&arena, || step(&captured.erase())) };
    assert_fails(capture(), "`pairs`");
    map.pairs()?;
    let (graph, found) = capture()?;
    graph.replay()?;
    for (found, expected) in found.iter().zip(step(&cx.erase())?) {
        assert_eq!(found.to_vec()?, expected.to_vec()?);
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_large_features_pass_32_bits() -> Result<()> {
    const CHANNELS: usize = 256;
    let cx = Context::new(gpu());
    let cube = topology::from_dense(&cx, &[IndexBox::new([0; 3], [207; 3])], Transform::IDENTITY)?;
    let (rows, map) = (
        cube.voxel_count(),
        network::kernel_map(&cx, &cube, &cube, ConvGeometry::new([1, 1, 3], 1))?,
    );
    // All rows are zeros but the last two, which are neighbours along z.
    let x = cx.output().zeros::<f16>(rows * CHANNELS)?;
    let tail = cx.upload(&[[f16::from_f32(2.0); CHANNELS], [f16::from_f32(3.0); CHANNELS]])?;
    let place = x.view().slice((rows - 2) * CHANNELS..)?.device_ptr();
    // SAFETY: the copy covers exactly those rows, on their stream.
    unsafe { cuscratch::internal::copy(cx.stream(), place, tail.device_ptr(), 4 * CHANNELS)? };

    let weight = cx.upload(&vec![[0.25f32, 1.0, 4.0]; CHANNELS * CHANNELS])?.cast::<f32>()?;
    let (features, filter) = (Features::new(&x, CHANNELS), Filter::new(&weight, CHANNELS));
    let last_row = |of: &Buffer<f16>| of.view().slice((rows - 1) * CHANNELS..)?.to_vec();
    assert_eq!(
        last_row(&network::conv(&cx, &map, features, filter, Default::default())?)?,
        [f16::from_f32(896.0); CHANNELS]
    );
    let found = network::conv_backward(
        &cx,
        &map,
        features,
        filter,
        Default::default(),
        &x,
        Wanted::default(),
    )?;
    assert_eq!(last_row(&found.features.unwrap())?, [f16::from_f32(2816.0); CHANNELS]);
    assert_same(&found.weight.unwrap().to_vec()?, &[6.0, 13.0, 6.0].repeat(CHANNELS * CHANNELS));
    Ok(())
}

/// TF32 keeps 10 bits. Cutting would make 1 of each of these operands.
#[test]
#[ignore = "needs a GPU"]
fn gpu_tf32_rounds_every_operand_to_the_nearest() -> Result<()> {
    // Turing has none, and computes in f32.
    let has_tf32 = Toolchain::of(&cuscratch::GpuInfo::of(0)?)?.architecture >= Architecture::Sm80;
    let rounded = 1.0 + if has_tf32 { 1.0 } else { 0.75 } / 1024.0f32;
    let cx = &Context::new(gpu()).erase();
    let members = [oracle::cube([0; 3], [1; 3]).collect()];
    let Paired { map, .. } = Paired::with_itself(cx, &members, ConvGeometry::new(1, 1))?;
    for channels in [32, 64, 96, 128, 256] {
        let all = |len| cx.upload(&vec![1.0 + 0.75 / 1024.0f32; len]);
        let (rows, weight) = (all(8 * channels)?, all(channels * channels)?);
        let (features, filter) = (Features::new(&rows, channels), Filter::new(&weight, channels));
        let options = ConvOptions::default().with_tf32();
        let backward =
            network::conv_backward(cx, &map, features, filter, options, &rows, Wanted::default())?;
        let result = network::conv(cx, &map, features, filter, options)?;
        for (found, terms) in [
            (result, channels),
            (backward.features.unwrap(), channels),
            (backward.weight.unwrap(), 8),
        ] {
            let is_right = |sum: &f32| (sum / terms as f32 - rounded * rounded).abs() < 1e-5;
            assert!(found.to_vec()?.iter().all(is_right), "{channels} channels");
        }
    }
    Ok(())
}
