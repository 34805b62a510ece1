//! Compositing, against sums in f64 and their finite differences.

use cuscratch::volume::{self, CompositeOptions, Opacity, RaySamples, Upstream};
use cuscratch_kit::volume::weights_of;

use crate::support::floats::{assert_rounds, normals, rounded};
use crate::support::*;

/// Samples that belong to no ray.
const SPARE: usize = 5;

#[derive(Clone)]
struct Case {
    offsets: Vec<i64>,
    t: Vec<f64>,
    /// `None` if the values are alphas.
    lengths: Option<Vec<f64>>,
    values: Vec<f64>,
    features: Vec<f64>,
    early_stop: f32,
}

impl Case {
    fn new(counts: &[usize], channels: usize, are_alphas: bool, early_stop: f32) -> Self {
        let (random, offsets) =
            (&mut Random(channels as u64), Offsets::from_counts(counts.iter().copied()).unwrap());
        let mut shares = |scale: f32| {
            Vec::from_iter(
                (0..offsets.total() + SPARE).map(|_| f64::from(scale * random.unit().powi(4))),
            )
        };
        let (t, lengths, mut values) =
            (shares(3.0), shares(1.0), shares(if are_alphas { 0.3 } else { 2.0 }));
        values.iter_mut().step_by(7).for_each(|value| *value = 0.0);
        values[counts[0] + 3] = if are_alphas { 1.0 } else { f64::INFINITY };
        let offsets = offsets.as_slice().iter().map(|&start| start as i64).collect();
        Self {
            offsets,
            features: normals(random, t.len() * channels),
            t,
            lengths: (!are_alphas).then_some(lengths),
            values,
            early_stop,
        }
    }

    /// The features, the depths, the opacities and the weights.
    fn expected(&self) -> [Vec<f64>; 4] {
        let (channels, lists) = (
            self.features.len() / self.t.len(),
            self.offsets.array_windows().map(|&[from, to]| from as usize..to as usize),
        );
        let alpha = |at: usize| {
            self.lengths
                .as_ref()
                .map_or(self.values[at], |lengths| 1.0 - (-self.values[at] * lengths[at]).exp())
        };
        let weights = Vec::from_iter(
            lists
                .clone()
                .flat_map(|list| weights_of(list.map(alpha), self.early_stop.into()))
                .chain([0.0; SPARE]),
        );
        let sums = |width: usize, term: &dyn Fn(usize) -> f64| {
            let of_ray = |list: std::ops::Range<usize>| {
                Vec::from_iter((0..width).map(|part| {
                    list.clone().map(|at| weights[at] * term(at * width + part)).sum::<f64>()
                }))
            };
            lists.clone().flat_map(of_ray).collect()
        };
        [
            sums(channels, &|at| self.features[at]),
            sums(1, &|at| self.t[at]),
            sums(1, &|_| 1.0),
            weights.clone(),
        ]
    }

    fn check(mut self, cx: &AnyContext) -> Result<()> {
        let (offsets, channels) = (cx.upload(&self.offsets)?, self.features.len() / self.t.len());
        let [t, values, features] = [&mut self.t, &mut self.values, &mut self.features]
            .map(|all| rounded::<f32>(cx, all).unwrap());
        let lengths = self.lengths.as_mut().map(|all| rounded::<f32>(cx, all)).transpose()?;
        let (samples, features) = (
            RaySamples::new(&offsets, &t, lengths.as_ref().unwrap_or(&t)),
            Features::new(&features, channels),
        );
        let opacity =
            if lengths.is_some() { Opacity::Densities(&values) } else { Opacity::Alphas(&values) };
        let (options, expected) = (
            CompositeOptions::default().with_early_stop(self.early_stop).with_weights(),
            self.expected(),
        );
        let found = volume::composite(cx, samples, opacity, features, options)?;
        for (found, expected) in
            [found.features, found.depth, found.opacity, found.weights.unwrap()]
                .iter()
                .zip(&expected)
        {
            assert_rounds(found, expected, channels);
        }

        let random = &mut Random(9);
        let mut pulls = expected.map(|result| normals(random, result.len()));
        let given = pulls.each_mut().map(|all| rounded::<f32>(cx, all).unwrap());
        let upstream = Upstream::default()
            .with_features(&given[0])
            .with_depth(&given[1])
            .with_opacity(&given[2])
            .with_weights(&given[3]);
        let found = volume::composite_backward(cx, samples, opacity, features, options, upstream)?;
        let slope = |place: &dyn Fn(&mut Self) -> &mut f64| {
            let loss_at = |shift: f64| {
                let mut moved = self.clone();
                *place(&mut moved) += shift;
                moved
                    .expected()
                    .concat()
                    .iter()
                    .zip(pulls.concat())
                    .map(|(result, pull)| result * pull)
                    .sum::<f64>()
            };
            (loss_at(1e-6) - loss_at(-1e-6)) / 2e-6
        };
        assert_rounds(
            &found.opacity,
            &Vec::from_iter((0..self.t.len()).map(|at| slope(&|case| &mut case.values[at]))),
            "values",
        );
        assert_rounds(
            &found.features,
            &Vec::from_iter(
                (0..self.features.len()).map(|at| slope(&|case| &mut case.features[at])),
            ),
            "features",
        );
        Ok(())
    }
}

#[apply(backends)]
fn sums_and_gradients_are_right(
    stream: Stream,
    #[values(false, true)] are_alphas: bool,
    #[values(0.0, 0.2)] early_stop: f32,
) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        for (counts, channels) in
            [(&[1, 7, 0, 8, 9, 33][..], 3), (&[32, 33, 0, 170], 1), (&[0, 20], 6), (&[2, 5], 0)]
        {
            Case::new(counts, channels, are_alphas, early_stop).check(cx)?;
        }
        Ok(())
    })
}

#[apply(backends)]
fn bad_offsets_and_opacities_are_named(stream: Stream) -> Result<()> {
    on_poisoned_memory(stream, |cx| {
        let ones = cx.upload(&[1f32; 3])?;
        let composite = |cx: &AnyContext, offsets: &[i64], values: [f32; 3], are_alphas| {
            let (offsets, values) = (cx.upload(offsets)?, cx.upload(&values)?);
            let opacity =
                if are_alphas { Opacity::Alphas(&values) } else { Opacity::Densities(&values) };
            volume::composite(
                cx,
                RaySamples::new(&offsets, &ones, &ones),
                opacity,
                Features::new(&ones, 1),
                Default::default(),
            )
        };
        for (offsets, entry) in [
            (&[1, 3][..], "entry 0"),
            (&[0, 2, 1, 3], "entry 2"),
            (&[0, 4], "entry 1"),
            (&[0, -1, 3], "entry 1"),
        ] {
            assert_fails(composite(cx, offsets, [1.0; 3], false), entry);
            composite(&cx.with_value_checks(false), offsets, [1.0; 3], false)?;
        }
        assert_fails(composite(cx, &[0, 3], [1.0, -0.5, 1.0], false), "sample 1 is -0.5");
        assert_fails(composite(cx, &[0, 3], [0.0, 0.5, 2.0], true), "sample 2 is 2");
        let opacity =
            composite(cx, &[0, 1, 3], [f32::NAN, 0.0, f32::INFINITY], false)?.opacity.to_vec()?;
        assert!(opacity[0].is_nan() && opacity[1] == 1.0);
        assert!(composite(cx, &[0], [1.0; 3], true)?.depth.is_empty());
        Ok(())
    })
}
