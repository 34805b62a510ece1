//! An operator of the user's own: views of tensors, tensors from buffers, and a backward pass.

use std::sync::Arc;

use cuscratch_alloc::{Context, Features, Stream};
use cuscratch_topology as topology;
use cuscratch_torch::{TensorView, TorchBuffer, attach_backward, context, into_tensor};

use crate::support::*;

#[apply(devices)]
fn memory_crosses_in_both_directions(device: Device) -> Result<()> {
    let mut points = Random::new(1, device).unit(&[2, 5, 3]);
    let held = TensorView::<[f32; 3]>::new(&points)?;
    let is_in_place = held.view().device_ptr() == points.data_ptr() as u64;
    assert_eq!((held.view().len(), is_in_place), (10, device.is_cuda()));
    let buffer = context(device)?.upload(held.view())?;
    let (address, copy) = (buffer.device_ptr(), into_tensor(buffer)?);
    assert_eq!(copy.data_ptr() as u64, address);
    assert_equal(&copy, &points.view([10, 3]));

    // Nothing that is done to the tensor takes the memory away.
    let before = held.view().to_vec()?;
    assert_eq!(TensorView::<[f32; 3]>::new(&strided(&points))?.view().to_vec()?, before);
    match held.view().as_host_slice() {
        Some(slice) => {
            points.f_fill_(0.0)?.f_resize_([1000, 3]).map(drop)?;
            assert_eq!(slice, before);
        }
        None => assert_fails(points.shallow_clone().f_resize_([1000, 3]), "not resizable"),
    }
    points.set_data(&Tensor::zeros([1], (Kind::Float, device)));
    drop(points);
    assert_eq!(held.view().to_vec()?, before);

    let nested = into_tensor(context(device)?.output().zeros::<[[i64; 2]; 3]>(0)?)?;
    assert_eq!((nested.size(), nested.kind()), (vec![0, 3, 2], Kind::Int64));
    assert!(TensorView::<[[i64; 2]; 3]>::new(&nested)?.view().to_vec()?.is_empty());
    assert_fails(TensorView::<[i64; 3]>::new(&nested), "one that ends with [3]");
    assert_fails(TensorView::<f64>::new(&nested), "its dtype is Int64");
    assert_fails(TensorView::<f32>::new(&Tensor::new()), "not a dense tensor");
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_buffers_of_another_stream_do_not_become_tensors() -> Result<()> {
    let cx = Context::new(Stream::cuda(0)?).with_output::<TorchBuffer>();
    assert_fails(into_tensor(cx.output().zeros::<f32>(4)?), "not torch's current one");
    Ok(())
}

/// `Ops::inject` of one channel, as a user would write it.
fn carry(from: &Grid, to: &Grid, values: &Tensor) -> cuscratch_alloc::Result<Tensor> {
    let (cx, given) = (context(values.device())?, TensorView::<f32>::new(values)?);
    let carried =
        into_tensor(topology::inject(&cx, from, to, Features::new(given.view(), 1), 0.0)?)?;
    let (from, to) = (from.clone(), to.clone());
    let [carried] = attach_backward(&[values], &[], [carried], move |backward| {
        Ok(vec![
            backward.upstream[0]
                .as_ref()
                .map(|upstream| carry(&to, &from, upstream))
                .transpose()?,
        ])
    })?;
    Ok(carried)
}

#[apply(devices)]
fn an_operator_of_ones_own_has_our_gradient(device: Device) -> Result<()> {
    let random = &mut Random::new(3, device);
    let (from, to) = (random.grid(500)?, random.grid(700)?);
    let values = random.variable(&[from.voxel_count() as i64]);
    let expected = Ops::new().inject(&from, &to, &values, 0.0)?;
    assert_same_function(&carry(&from, &to, &values)?, &expected, &[&values], 0.0);
    Ok(())
}

#[test]
fn faults_of_a_backward_pass_are_errors() -> Result<()> {
    let x = Tensor::from_slice(&[1.0f32, 2.0]).set_requires_grad(true);
    let failure = |gradients: fn() -> Vec<Option<Tensor>>| {
        let [y] =
            attach_backward(&[&x], &[], [x.shallow_clone()], move |_| Ok(gradients())).unwrap();
        y.sum(None).f_backward()
    };
    assert_fails(failure(Vec::new), "it gave 0 gradients for 1 inputs");
    assert_fails(failure(|| vec![Some(Tensor::from_slice(&[1.0f32; 3]))]), "invalid gradient");
    assert_fails(
        attach_backward(&[&x], &[&Tensor::new()], [x.copy()], |_| Ok(vec![None])),
        "`saved`",
    );

    let mut scale = Tensor::from(3f32);
    let [y, _unused] = attach_backward(&[&x], &[&scale], [&x * &scale, x.copy()], |backward| {
        assert!(backward.upstream[1].is_none() && backward.is_needed == [true]);
        Ok(vec![backward.upstream[0].as_ref().map(|upstream| upstream * &backward.saved[0])])
    })?;
    let gradient = Tensor::run_backward(&[y.sum(None)], &[&x], true, false).remove(0);
    assert_equal(&gradient, &Tensor::from_slice(&[3.0f32; 2]));
    scale += 1;
    assert_fails(y.sum(None).f_backward(), "modified by an inplace operation");
    Ok(())
}

#[test]
fn results_may_be_views_or_whole_numbers_and_may_change_in_place() -> Result<()> {
    let x = Tensor::from_slice(&[1.0f32, 2.0]).set_requires_grad(true);
    let outputs = [Tensor::ones([2, 2], tch::kind::FLOAT_CPU).get(1), x.argmax(None, false)];
    let [mut y, index] = attach_backward(&[&x], &[], outputs, |backward| {
        Ok(vec![backward.upstream[0].as_ref().map(|upstream| upstream * 5)])
    })?;
    assert!(!index.requires_grad());
    y *= 2;
    assert_equal(&gradients(&y, &[&x])[0], &gradients(&(&x * 10), &[&x])[0]);
    Ok(())
}

#[test]
fn a_pass_is_dropped_once_it_has_run_or_its_result_is_gone() -> Result<()> {
    let (x, witness) = (Tensor::from(1f32).set_requires_grad(true), Arc::new(()));
    let pass_on = |input: &Tensor| {
        let held = witness.clone();
        let attached = attach_backward(&[input], &[], [input.copy()], move |backward| {
            assert!(Arc::strong_count(&held) > 1);
            Ok(backward.upstream)
        });
        attached.map(|[output]| output)
    };
    let y = pass_on(&x)?;
    assert_eq!(Arc::strong_count(&witness), 2);
    y.backward();
    assert_eq!(Arc::strong_count(&witness), 1);
    assert_fails(y.f_backward(), "second time");

    // Dropping so long a chain by recursion would overflow the stack.
    drop((0..50_000).try_fold(x, |last, _| pass_on(&last))?);
    assert_eq!(Arc::strong_count(&witness), 1);
    Ok(())
}
