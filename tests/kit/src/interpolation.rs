//! The inputs of the interpolation workloads, and the checks of their results.

use cuscratch::AnyBuffer;
use cuscratch::prelude::*;

use crate::random::Random;
use crate::scan;

const NOISE: f32 = 0.01;
/// The number of queries whose results are checked.
const CHECKED: usize = 8;

type Point = [f32; 3];
/// Points, queries, and then the values and the gradient of the result.
type Uploaded = (Buffer<Point>, Buffer<Point>, [Buffer<f32>; 2]);

/// Uniform points, each with a query for every head that noise has moved from it.
pub struct Given<'a> {
    offsets: &'a Offsets,
    points: Vec<Point>,
    queries: Vec<Point>,
    values: Vec<f32>,
}

impl<'a> Given<'a> {
    pub fn new(offsets: &'a Offsets, heads: usize, channels: usize) -> Self {
        let random = &mut Random(1);
        let points = random.points(offsets.total());
        let repeated = points.iter().flat_map(|point| std::iter::repeat_n(point, heads));
        let queries = Vec::from_iter(repeated.map(|p| p.map(|c| c + NOISE * random.normal())));
        Self { offsets, values: random.numbers(queries.len() * channels), points, queries }
    }

    pub fn upload(&self, cx: &Context) -> cuscratch::Result<Uploaded> {
        let upstream = cx.upload(&Random(2).numbers(self.values.len()))?;
        let values = cx.upload(&self.values)?;
        Ok((cx.upload(&self.points)?, cx.upload(&self.queries)?, [values, upstream]))
    }

    /// Some of the last sample's queries have the value that `weigh` gives their nearest points.
    pub fn assert_interpolated(
        &self,
        found: &Buffer<f32, AnyBuffer>,
        k: usize,
        weigh: impl Fn(Point, &[Point]) -> Vec<f64>,
    ) {
        let Self { offsets, points, queries, values } = self;
        let (last, heads) = (offsets.ranges().last().unwrap(), queries.len() / points.len());
        let channels = values.len() / queries.len();
        for query in
            (heads * last.start..heads * last.end).step_by(heads * last.len() / CHECKED + 1)
        {
            let nearest = scan::nearest(&points[last.clone()], queries[query], k);
            let rows = Vec::from_iter(nearest.iter().map(|best| last.start + best.1 as usize));
            let weights =
                weigh(queries[query], &Vec::from_iter(rows.iter().map(|&row| points[row])));
            let found = found.view().slice(query * channels..(query + 1) * channels).unwrap();
            for (channel, found) in found.to_vec().unwrap().into_iter().enumerate() {
                let value =
                    |row| f64::from(values[(row * heads + query % heads) * channels + channel]);
                let terms = || rows.iter().zip(&weights).map(|(&row, weight)| weight * value(row));
                let (expected, scale): (f64, f64) = (terms().sum(), terms().map(f64::abs).sum());
                assert!(
                    (f64::from(found) - expected).abs() < 1e-3 * scale,
                    "{found} for {expected}"
                );
            }
        }
    }
}

/// An interpolation is linear in its values, so its gradient for them is its adjoint. The data have
/// a mean of zero, which makes both products sums of noise that no wrong gradient would match.
pub fn assert_adjoint(
    [found, gradient]: [&Buffer<f32, AnyBuffer>; 2],
    [upstream, values]: [&Buffer<f32>; 2],
) {
    let terms = |a: &Buffer<f32, AnyBuffer>, b: &Buffer<f32>| {
        let pairs = a.to_vec().unwrap().into_iter().zip(b.to_vec().unwrap());
        Vec::from_iter(pairs.map(|(a, b)| f64::from(a) * f64::from(b)))
    };
    let (forward, backward) = (terms(found, upstream), terms(gradient, values));
    let noise = forward.iter().map(|term| term * term).sum::<f64>().sqrt();
    let [forward, backward] = [forward, backward].map(|terms| terms.into_iter().sum::<f64>());
    assert!((forward - backward).abs() < 1e-4 * noise, "{backward} for {forward}");
}
