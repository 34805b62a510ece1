//! What the tests share.

use std::fmt::Debug;

pub(crate) use anyhow::Result;
pub(crate) use cuscratch_alloc::Offsets;
pub(crate) use cuscratch_bvh::{BuildOptions, FpsOptions, KnnOptions, MlsOptions, RadiusOptions};
use cuscratch_kit::random;
pub(crate) use cuscratch_topology::{Neighbors, Transform};
pub(crate) use cuscratch_torch::{Grid, Ops};
pub(crate) use rstest::rstest;
pub(crate) use rstest_reuse::apply;
use rstest_reuse::template;
pub(crate) use tch::{Device, Kind, Tensor};

#[template]
#[rstest]
#[case::cpu(Device::Cpu)]
#[ignore = "needs a GPU"]
#[case::gpu(Device::Cuda(0))]
pub(crate) fn devices(#[case] device: Device) {}

/// Seeded on its own, since all threads share torch's generator.
pub(crate) struct Random(random::Random, Device);

impl Random {
    pub(crate) fn new(seed: u64, device: Device) -> Self {
        Self(random::Random(seed), device)
    }

    pub(crate) fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.0.bits() as usize % choices.len()]
    }

    /// f32 in `[0, 1)`.
    pub(crate) fn unit(&mut self, shape: &[i64]) -> Tensor {
        let numbers = Vec::from_iter((0..shape.iter().product::<i64>()).map(|_| self.0.unit()));
        Tensor::from_slice(&numbers).view(shape).to(self.1).copy()
    }

    pub(crate) fn variable(&mut self, shape: &[i64]) -> Tensor {
        (self.unit(shape) - 0.5f64).set_requires_grad(true)
    }

    /// Three members, the second empty, in a box from -6 to 5.
    pub(crate) fn grid(&mut self, draws: usize) -> Result<Grid> {
        let ijk = (self.unit(&[2 * draws as i64, 3]) * 12.0f64 - 6.0f64).floor().to_kind(Kind::Int);
        Ok(Ops::new()
            .from_ijk((&ijk, &Offsets::from_counts([draws, 0, draws])?), Transform::IDENTITY)?)
    }
}

pub(crate) fn wide(tensor: &Tensor) -> Tensor {
    tensor.to_kind(Kind::Double)
}

/// The same values, with the last two axes swapped in memory.
pub(crate) fn strided(tensor: &Tensor) -> Tensor {
    let view = tensor.transpose(-1, -2).contiguous().transpose(-1, -2);
    assert!(!view.is_contiguous());
    view
}

/// The largest difference is at most `tolerance` times the largest expected value.
#[track_caller]
pub(crate) fn assert_close(found: &Tensor, expected: &Tensor, tolerance: f64) {
    assert_eq!(found.size(), expected.size());
    let most = |tensor: Tensor| tensor.abs().max().double_value(&[]);
    let (error, scale) = (most(wide(found) - wide(expected)), most(wide(expected)));
    assert!(scale > 0.0 && error <= tolerance * scale, "off by {error} in {scale}");
}

#[track_caller]
pub(crate) fn assert_equal(found: &Tensor, expected: &Tensor) {
    assert_eq!((found.size(), found.kind()), (expected.size(), expected.kind()));
    assert!(found.equal(expected), "{found} is not {expected}");
}

/// The gradients of a random weighting of `output`. It reaches `output` with strides of its own.
pub(crate) fn gradients(output: &Tensor, inputs: &[&Tensor]) -> Vec<Tensor> {
    let output = wide(output).transpose(0, -1);
    let loss = (&output * Random::new(99, output.device()).unit(&output.size())).sum(None);
    Tensor::run_backward(&[loss], inputs, true, false)
}

/// Compares the values, and the gradients for `inputs`.
#[track_caller]
pub(crate) fn assert_same_function(
    found: &Tensor,
    expected: &Tensor,
    inputs: &[&Tensor],
    tolerance: f64,
) {
    assert_close(found, expected, tolerance);
    for (found, expected) in gradients(found, inputs).iter().zip(gradients(expected, inputs)) {
        assert_close(found, &expected, tolerance);
    }
}

#[track_caller]
pub(crate) fn assert_fails<T: Debug, E: ToString>(result: Result<T, E>, message: &str) {
    let error = result.expect_err(message).to_string();
    assert!(error.contains(message), "`{error}` does not say `{message}`");
}
