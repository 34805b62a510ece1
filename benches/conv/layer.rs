//! One layer, and the same in plain tensor operations.

use std::str::FromStr;

use anyhow::Result;
use cuscratch::network::Direction;
use cuscratch::prelude::*;
use cuscratch::torch::tch::{self, Kind, Tensor};
use cuscratch::torch::{ConvOptions, KernelMap};
use cuscratch::torch::{context, into_tensor};

use super::cases::Case;

/// Each tap's rows on the side of the features, and on that of the result.
fn taps(map: &KernelMap, direction: Direction) -> Result<Vec<[Tensor; 2]>> {
    let cx =
        context(if map.device() == Device::Cpu { tch::Device::Cpu } else { tch::Device::Cuda(0) })?;
    let pairs = map.pairs()?;
    let [sources, targets] =
        [&pairs.sources, &pairs.targets].map(|rows| into_tensor(cx.upload(rows)?));
    let (sources, targets) = (sources?, targets?);
    let sides = match direction {
        Direction::Forward => [sources, targets],
        Direction::Transposed => [targets, sources],
    };
    let of_tap = |pairs: std::ops::Range<usize>| {
        sides.each_ref().map(|rows| rows.narrow(0, pairs.start as i64, pairs.len() as i64))
    };
    Ok(pairs.taps.ranges().map(of_tap).collect())
}

/// In f32, tap by tap. A weight with one input channel is depthwise.
pub(crate) fn reference(
    map: &KernelMap,
    direction: Direction,
    features: &Tensor,
    weight: &Tensor,
    rows: i64,
) -> Result<Tensor> {
    let _untracked = tch::no_grad_guard();
    let weight = weight.to_kind(features.kind()).to_kind(Kind::Float).flatten(2, 4);
    let (features, is_depthwise) = (features.to_kind(Kind::Float), weight.size()[1] == 1);
    let weight = match direction {
        Direction::Transposed if !is_depthwise => weight,
        _ => weight.transpose(0, 1),
    };
    let mut sums = Tensor::zeros([rows, weight.size()[1]], (Kind::Float, weight.device()));
    for ([from, to], tap) in taps(map, direction)?.iter().zip(0..) {
        let (values, matrix) = (features.index_select(0, from), weight.select(2, tap));
        drop(sums.index_add_(
            0,
            to,
            &if is_depthwise { values * matrix } else { values.mm(&matrix) },
        ));
    }
    Ok(sums)
}

pub(crate) fn is_close(found: &Tensor, expected: &Tensor, tolerance: f64) -> bool {
    let size = |of: &Tensor| of.norm().double_value(&[]);
    size(&(found.to_kind(Kind::Float) - expected)) < tolerance * size(expected)
}

/// A submanifold layer's, as in `384x256_k3_g2`.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    inputs: i64,
    outputs: i64,
    kernel: i32,
    groups: i64,
}

impl FromStr for Shape {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> Result<Self> {
        let numbers =
            name.split(['x', '_']).map(|part| part.trim_start_matches(['k', 'g']).parse());
        let numbers: Vec<i64> = numbers.collect::<Result<_, _>>()?;
        let groups = numbers.get(3).copied().unwrap_or(1);
        Ok(Self { inputs: numbers[0], outputs: numbers[1], kernel: numbers[2] as i32, groups })
    }
}

pub(crate) struct Layer {
    map: KernelMap,
    direction: Direction,
    groups: usize,
    features: Tensor,
    weight: Tensor,
    /// The gradient of the result, if the layer is trained.
    upstream: Option<Tensor>,
    rows: i64,
}

impl Layer {
    /// `form` is `same` for K = 3, `strided` or `transposed` for K = 3 and S = 2, or `depthwise` for
    /// K = 7.
    pub(crate) fn new(
        case: &Case,
        form: &str,
        kind: Kind,
        channels: i64,
        learns: bool,
    ) -> Result<Self> {
        let (kernel, groups) = if form == "depthwise" { (7, channels) } else { (3, 1) };
        Self::of(
            &case.grid,
            form,
            kind,
            Shape { inputs: channels, outputs: channels, kernel, groups },
            learns,
        )
    }

    pub(crate) fn of(
        fine: &Grid,
        form: &str,
        kind: Kind,
        shape: Shape,
        learns: bool,
    ) -> Result<Self> {
        let (ops, Shape { inputs, outputs, kernel, groups }) = (Ops::new(), shape);
        let stride = if ["strided", "transposed"].contains(&form) { 2 } else { 1 };
        let coarse = if stride == 1 { fine.clone() } else { ops.conv_grid(fine, kernel, stride)? };
        let (direction, from, to) = match form {
            "transposed" => (Direction::Transposed, &coarse, fine),
            _ => (Direction::Forward, fine, &coarse),
        };
        let device =
            if fine.device() == Device::Cpu { tch::Device::Cpu } else { tch::Device::Cuda(0) };
        let random = |shape: &[i64]| Tensor::randn(shape, (kind, device));
        let (side, rows) = (i64::from(kernel), to.voxel_count() as i64);
        let weight = random(&[outputs, inputs / groups, side, side, side]) / inputs as f64;
        Ok(Self {
            map: ops.kernel_map(fine, &coarse, kernel, stride)?,
            direction,
            groups: groups as usize,
            features: random(&[from.voxel_count() as i64, inputs]).set_requires_grad(learns),
            weight: weight.set_requires_grad(learns),
            upstream: learns.then(|| random(&[rows, outputs])),
            rows,
        })
    }

    /// The result, and then any gradients.
    pub(crate) fn run(&self) -> cuscratch::Result<Vec<Tensor>> {
        let Self { map, features, weight, .. } = self;
        let (ops, options) = (Ops::new(), ConvOptions::default().with_groups(self.groups));
        let result =
            ops.conv_with(map, features, weight, options.with_direction(self.direction))?;
        let gradients = self.upstream.iter().flat_map(|upstream| {
            let loss = result.view(-1).dot(&upstream.view(-1));
            Tensor::run_backward(&[loss], &[features, weight], false, false)
        });
        Ok([result.shallow_clone()].into_iter().chain(gradients).collect())
    }

    /// The result from tensor operations.
    pub(crate) fn tap_by_tap(&self) -> Result<Tensor> {
        reference(
            &self.map,
            self.direction,
            &self.features,
            &self.ungrouped(&self.weight),
            self.rows,
        )
    }

    fn is_depthwise(&self) -> bool {
        self.groups > 1 && self.weight.size()[1] == 1
    }

    /// A weight with zeros between its groups.
    fn ungrouped(&self, weight: &Tensor) -> Tensor {
        if self.groups == 1 || self.is_depthwise() {
            return weight.detach();
        }
        let groups = self.groups as i64;
        let own = Tensor::eye(groups, (weight.kind(), weight.device()))
            .reshape([groups, 1, groups, 1, 1, 1, 1]);
        (weight.detach().unflatten(0, [groups, -1]).unsqueeze(2) * own).flatten(2, 3).flatten(0, 1)
    }

    /// For a run's results.
    pub(crate) fn agrees(&self, found: &[Tensor]) -> Result<bool> {
        let Self { map, direction, features, weight, .. } = self;
        let tolerance = if features.kind() == Kind::BFloat16 { 1e-2 } else { 2e-3 };
        let mut expected = vec![self.tap_by_tap()?];
        if let Some(upstream) = &self.upstream {
            let back = match direction {
                Direction::Forward => Direction::Transposed,
                Direction::Transposed => Direction::Forward,
            };
            expected.push(reference(
                map,
                back,
                upstream,
                &self.ungrouped(weight),
                features.size()[0],
            )?);
            let of_taps = taps(map, *direction)?.into_iter().map(|[from, to]| {
                let x = features.detach().index_select(0, &from).to_kind(Kind::Float);
                let y = upstream.index_select(0, &to).to_kind(Kind::Float);
                match direction {
                    _ if self.is_depthwise() => (x * y).sum_dim_intlist(0, false, None),
                    Direction::Forward => {
                        let [x, y] = [x, y].map(|rows| rows.unflatten(1, [self.groups as i64, -1]));
                        y.permute([1, 2, 0]).bmm(&x.transpose(0, 1))
                    }
                    Direction::Transposed => x.tr().mm(&y),
                }
            });
            expected.push(Tensor::stack(&Vec::from_iter(of_taps), -1).view_as(weight));
        }
        Ok(found.len() == expected.len()
            && found
                .iter()
                .zip(&expected)
                .all(|(found, expected)| is_close(found, expected, tolerance)))
    }
}
