//! A backward pass of the user's.

use cuscratch_alloc::{Error, Result};
use tch::Tensor;

use crate::call::OrError;
use crate::shim::{Backward, Facts, attach};

/// Returns `outputs`, which now depend on `inputs` through `pass` and in no other way.
///
/// `pass` gives a gradient, or `None`, for each input. Torch calls it on a thread of its own, with
/// the stream of this call as the current one, and without recording: there is no second derivative.
/// An error or a panic in it becomes torch's error.
///
/// Put the tensors that it needs in `saved`. Torch refuses the backward pass if one of them has been
/// changed in place, and frees them after it.
///
/// ```
/// use cuscratch_torch::attach_backward;
/// use tch::Tensor;
///
/// // Rounding that lets the gradient through.
/// let x = Tensor::from_slice(&[0.4f32, 1.7]).set_requires_grad(true);
/// let [rounded] = attach_backward(&[&x], &[], [x.round()], |backward| Ok(backward.upstream))?;
/// rounded.sum(None).backward();
/// assert_eq!(x.grad().double_value(&[1]), 1.0);
/// # Ok::<(), cuscratch_alloc::Error>(())
/// ```
pub fn attach_backward<const N: usize>(
    inputs: &[&Tensor],
    saved: &[&Tensor],
    mut outputs: [Tensor; N],
    pass: impl Fn(Backward) -> Result<Vec<Option<Tensor>>> + Send + Sync + 'static,
) -> Result<[Tensor; N]> {
    for (argument, tensors) in
        [("inputs", inputs), ("saved", saved), ("outputs", &outputs.each_ref())]
    {
        tensors.iter().try_for_each(|tensor| Facts::of(argument, tensor).map(drop))?;
    }
    for output in &mut outputs {
        *output = output.f_detach().or_error()?;
    }
    let expected = inputs.len();
    attach(inputs, saved, &mut outputs.each_mut(), move |backward| match pass(backward)? {
        gradients if gradients.len() == expected => Ok(gradients),
        gradients => {
            let reason = format!("it gave {} gradients for {expected} inputs", gradients.len());
            Err(Error::invalid("pass", reason))
        }
    })?;
    Ok(outputs)
}
