//! Batch norm on tensors, against tch's.

use std::sync::{Arc, Barrier, Mutex};
use std::thread;

use cuscratch_torch::{AllReduce, NormOptions};

use crate::support::*;

#[apply(devices)]
fn the_norm_equals_torchs_with_a_residual_and_a_relu(device: Device) -> Result<()> {
    let random = &mut Random::new(1, device);
    for (kind, tolerance) in [(Kind::Float, 1e-5), (Kind::Half, 2e-3)] {
        for train in [true, false] {
            let [x, skip] =
                [(); 2].map(|()| random.unit(&[300, 24]).to_kind(kind).set_requires_grad(true));
            let [weight, bias] = [(); 2].map(|()| random.variable(&[24]));
            let ours = [(); 2].map(|()| random.unit(&[24]) + 0.1f64);
            let theirs = ours.each_ref().map(wide);
            let options = NormOptions::default().with_affine(&weight, &bias).with_residual(&skip);
            let options = options.with_running(&ours[0], &ours[1], train).with_relu();
            let found = Ops::new().batch_norm(&strided(&x), options)?;

            let [scale, shift] = [&weight, &bias].map(wide);
            let [a, b, c, d] = [&scale, &shift, &theirs[0], &theirs[1]].map(Some);
            let expected =
                (wide(&x).batch_norm(a, b, c, d, train, 0.1, 1e-5, false) + &skip).relu();
            assert_eq!(found.kind(), kind);
            assert_same_function(&found, &expected, &[&x, &skip, &weight, &bias], tolerance);
            ours.iter().zip(&theirs).for_each(|(ours, theirs)| assert_close(ours, theirs, 1e-6));
        }
    }
    Ok(())
}

/// On a GPU both backward passes would share autograd's one thread, so the suite tests that on
/// buffers.
#[test]
fn two_threads_with_an_all_reduce_equal_one_large_batch() -> Result<()> {
    let pass = |rows: [i64; 2], all_reduce: Option<AllReduce>| -> Result<[Tensor; 4]> {
        let random = &mut Random::new(2, Device::Cpu);
        let [x, upstream] = [(); 2].map(|()| random.unit(&[100, 6]).slice(0, rows[0], rows[1], 1));
        let (x, weight) = (x.set_requires_grad(true), random.variable(&[6]));
        let [bias, mean, variance] = [(); 3].map(|()| random.unit(&[6]));
        let mut options = NormOptions::default().with_affine(&weight, &bias).with_relu();
        options.all_reduce = all_reduce.as_ref();
        let y = Ops::new().batch_norm(&x, options.with_running(&mean, &variance, true))?;
        (&y * upstream).sum(None).f_backward()?;
        Ok([y, x.grad(), weight.grad(), variance])
    };
    let meeting = Arc::new((Mutex::new([None, None]), Barrier::new(2)));
    let threads = [(0, [0, 30]), (1, [30, 100])].map(|(rank, rows): (usize, _)| {
        let meeting = meeting.clone();
        let all_reduce = AllReduce::new(move |sums| {
            meeting.0.lock().unwrap()[rank] = Some(sums.copy());
            meeting.1.wait();
            let other = meeting.0.lock().unwrap()[1 - rank].take().unwrap();
            meeting.1.wait();
            sums.f_add_(&other).map(drop)
        });
        thread::spawn(move || pass(rows, Some(all_reduce)))
    });
    let [first, second] = threads.map(|thread| thread.join().unwrap());
    let (first, second, whole) = (first?, second?, pass([0, 100], None)?);
    for i in 0..2 {
        assert_close(&Tensor::cat(&[&first[i], &second[i]], 0), &whole[i], 1e-5);
    }
    assert_close(&(&first[2] + &second[2]), &whole[2], 1e-5);
    assert_close(&first[3], &whole[3], 1e-6);
    Ok(())
}

#[apply(devices)]
fn bad_norms_name_their_argument(device: Device) {
    let (ops, random, plain) = (Ops::new(), &mut Random::new(3, device), NormOptions::default());
    let (x, each) = (random.unit(&[9, 4]), random.unit(&[4]));
    let (other_kind, spaced) = (wide(&each), random.unit(&[4, 2]).select(1, 0));
    let failing = AllReduce::new(|_| Err("the line is down"));
    for (options, message) in [
        (plain.with_affine(&x, &each), "`weight`"),
        (plain.with_affine(&each, &other_kind), "`bias`"),
        (plain.with_residual(&each), "`residual`"),
        (plain.with_running(&each, &spaced, true), "contiguous"),
        (plain.with_all_reduce(&failing), "the line is down"),
    ] {
        assert_fails(ops.batch_norm(&x, options), message);
    }
    assert_fails(ops.batch_norm(&x.unsqueeze(0), plain), "`features`");
}
