//! The chamfer distance against a full scan in f64, and its finite differences.

use std::array;

use crate::bvh::knn::upload;
use crate::support::*;

fn mean_from<const D: usize>(own: &[[f64; D]], other: &[[f64; D]]) -> f64 {
    own.iter().map(|&point| nearest(other, point, 1)[0].0).sum::<f64>() / own.len().max(1) as f64
}

fn check<const D: usize>(cx: &AnyContext) -> Result<()> {
    let random = &mut Random(1);
    let clouds = [[1500, 0, 1], [40, 0, 33]].map(|lens| lens.map(|len| random.points::<D>(len)));
    let directions =
        clouds.each_ref().map(|all| all.each_ref().map(|one| random.points::<D>(one.len())));
    let upstream = random.points::<2>(3);
    let means = |steps: [f64; 2]| {
        [0, 1, 2].map(|member| {
            let [a, b] = [0, 1].map(|side| {
                let pairs = clouds[side][member].iter().zip(&directions[side][member]);
                Vec::from_iter(pairs.map(|(at, by)| {
                    array::from_fn::<_, D, _>(|i| f64::from(at[i]) + steps[side] * f64::from(by[i]))
                }))
            });
            [mean_from(&a, &b), mean_from(&b, &a)]
        })
    };

    let (first, second) = (upload(cx, &clouds[0])?, upload(cx, &clouds[1])?);
    let (first, second) = ((&first.0, &first.1), (&second.0, &second.1));
    let found = bvh::chamfer(cx, first, second)?;
    for (&found, expected) in
        found.means.to_vec()?.as_flattened().iter().zip(means([0.0; 2]).as_flattened())
    {
        assert!((f64::from(found) - expected).abs() <= 1e-6 * expected, "{found} for {expected}");
    }
    let indices = found.nearest.each_ref().map(Buffer::view);
    let gradients = bvh::chamfer_backward(cx, first, second, indices, &cx.upload(&upstream)?)?;
    for (side, gradient) in gradients.iter().enumerate() {
        let loss = |step: f64| -> f64 {
            let all = means(array::from_fn(|moved| if moved == side { step } else { 0.0 }));
            all.as_flattened()
                .iter()
                .zip(upstream.as_flattened())
                .map(|(mean, &by)| mean * f64::from(by))
                .sum()
        };
        let (gradient, direction) = (gradient.to_vec()?, directions[side].concat());
        let terms = gradient.as_flattened().iter().zip(direction.as_flattened());
        let (predicted, measured) =
            (terms.map(|(a, b)| f64::from(a * b)).sum::<f64>(), (loss(1e-7) - loss(-1e-7)) / 2e-7);
        assert!((predicted - measured).abs() < 1e-4 * measured.abs(), "{predicted} for {measured}");
    }
    Ok(())
}

#[apply(backends)]
fn means_and_gradients_are_those_of_a_scan(stream: Stream) -> Result<()> {
    on_poisoned_memory(stream, |cx| check::<2>(cx).and(check::<3>(cx)))
}

#[apply(backends)]
fn bad_clouds_and_indices_are_named(stream: Stream) -> Result<()> {
    let cx = Context::new(stream);
    let (points, split) =
        (cx.upload(&[[0.0, 0.0], [1.0, 0.0]])?, |counts| Offsets::from_counts(counts).unwrap());
    assert_fails(bvh::chamfer(&cx, &points, (&points, &split([1, 1]))), "it has 2 members");
    assert_fails(
        bvh::chamfer(&cx, (&points, &split([2, 0])), (&points, &split([1, 1]))),
        "member 1 is empty",
    );
    assert_fails(bvh::chamfer(&cx, &points, &cx.upload(&[[f32::NAN, 0.0]])?), "row 0 of `second`");
    let (good, bad, upstream) =
        (cx.upload(&[0i64, 1])?, cx.upload(&[0i64, 2])?, cx.upload(&[[1.0; 2]])?);
    assert_fails(
        bvh::chamfer_backward(&cx, &points, &points, [good.view(), bad.view()], &upstream),
        "row 1",
    );
    let none = points.view().slice(..0)?;
    assert_eq!(bvh::chamfer(&cx, none, none)?.means.to_vec()?, [[0.0; 2]]);
    Ok(())
}
