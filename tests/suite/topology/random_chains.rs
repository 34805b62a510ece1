//! Random batches and random chains, from a fixed seed.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::support::*;

pub(crate) fn check<S: Strategy>(cases: u32, strategy: S, test: impl Fn(S::Value) -> Result<()>) {
    let config = Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        max_shrink_iters: 200,
        ..Config::default()
    };
    let outcome = TestRunner::new(config)
        .run(&strategy, |value| test(value).map_err(|e| TestCaseError::fail(e.to_string())));
    outcome.unwrap();
}

#[derive(Clone, Copy, Debug)]
enum Operator {
    Refine([u32; 3]),
    Coarsen([u32; 3]),
    Dilate(Neighbors, u32),
    Box(Coord, Coord),
    Conv([u32; 3], [u32; 3]),
    ConvTranspose([u32; 3], [u32; 3]),
}

impl Operator {
    fn pass(self) -> Pass {
        match self {
            Self::Refine(factor) => Pass::refine(factor),
            Self::Coarsen(factor) => Pass::coarsen(factor),
            Self::Dilate(neighbors, radius) => Pass::dilate_by(neighbors, radius),
            Self::Box(low, high) => Pass::box_dilate(low, high),
            Self::Conv(kernel, stride) => Pass::conv(kernel, stride),
            Self::ConvTranspose(kernel, stride) => Pass::conv_transpose(kernel, stride),
        }
    }

    fn oracle(self, voxels: &Voxels) -> Voxels {
        match self {
            Self::Refine(factor) => oracle::refine(voxels, factor),
            Self::Coarsen(factor) => oracle::coarsen(voxels, factor),
            Self::Dilate(neighbors, radius) => oracle::dilate(voxels, neighbors, radius),
            Self::Box(low, high) => oracle::box_dilate(voxels, low, high),
            Self::Conv(kernel, stride) => oracle::conv(voxels, kernel, stride),
            Self::ConvTranspose(kernel, stride) => oracle::conv_transpose(voxels, kernel, stride),
        }
    }
}

pub(crate) fn passes() -> impl Strategy<Value = Pass> {
    operators().prop_map(Operator::pass)
}

fn operators() -> impl Strategy<Value = Operator> {
    let up_to =
        |most: u32| prop_oneof![(1..=most).prop_map(|n| [n; 3]), [1..=most, 1..=most, 1..=most]];
    let neighbors =
        prop::sample::select(&[Neighbors::Face, Neighbors::Edge, Neighbors::Vertex][..]);
    prop_oneof![
        up_to(3).prop_map(Operator::Refine),
        prop_oneof![up_to(3), up_to(40)].prop_map(Operator::Coarsen),
        (neighbors, 0..3u32).prop_map(|(neighbors, radius)| Operator::Dilate(neighbors, radius)),
        ([-140..140, -9..9, -9..9], [0..3, 0..3, 0..12])
            .prop_map(|(low, width)| Operator::Box(low, oracle::add(low, width))),
        (up_to(5), up_to(4)).prop_map(|(kernel, stride)| Operator::Conv(kernel, stride)),
        (up_to(3), up_to(11)).prop_map(|(kernel, stride)| Operator::ConvTranspose(kernel, stride)),
    ]
}

/// Blobs around the seams between nodes.
pub(crate) fn members() -> impl Strategy<Value = Vec<Voxels>> {
    let seam = || prop::sample::select(&[0, 8, -128, 256, 4096, -4096][..]);
    let blob = ([seam(), seam(), seam()], 1..14, 0..25usize, any::<u64>())
        .prop_map(|(centre, radius, draws, seed)| Random(seed).blob(centre, radius, draws));
    vec(vec(blob, 0..3).prop_map(|blobs| blobs.into_iter().flatten().collect()), 1..4)
}

#[apply(backends)]
fn a_chain_equals_its_passes_and_the_oracle(stream: Stream) {
    check(96, (members(), vec(operators(), 1..4)), |(members, operators)| {
        on_poisoned_memory(stream.clone(), |cx| {
            let start = build(cx, &members)?;
            let (mut stepwise, mut expected) = (start.copy_to(cx)?, members.clone());
            for operator in &operators {
                stepwise = topology::chain(cx, &stepwise, &[operator.pass()])?;
                expected = each(&expected, |voxels| operator.oracle(voxels));
            }
            let chained =
                topology::chain(cx, &start, &Vec::from_iter(operators.iter().map(|o| o.pass())))?;
            assert_holds(&chained, &expected);
            assert_same_bytes(&chained, &stepwise);
            Ok(())
        })
    });
}

#[apply(backends)]
fn rows_voxels_and_bytes_round_trip(stream: Stream) {
    let cx = Context::new(stream);
    check(32, members(), |members| {
        let grids = build(&cx, &members)?;
        let rows =
            topology::lookup(&cx, &grids, (&topology::coordinates(&cx, &grids)?, grids.offsets()))?;
        assert_same(&rows.to_vec()?, &Vec::from_iter(0..grids.voxel_count() as i64));
        assert_holds(&GridBatch::from_bytes(&cx, &grids.to_bytes()?)?.grids, &members);
        Ok(())
    });
}
