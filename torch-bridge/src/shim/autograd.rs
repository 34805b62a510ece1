//! A node in torch's graph whose backward pass is a Rust closure.

use std::cell::RefCell;
use std::ffi::{CString, c_char, c_void};
use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{ptr, slice};

use cuscratch_alloc::Result;
use tch::Tensor;
use torch_sys::C_tensor;

use super::{Status, records_gradients};

/// What a backward pass is given. See [`attach_backward`](crate::attach_backward).
#[derive(Debug)]
#[non_exhaustive]
pub struct Backward {
    /// The tensors that were saved, in their order.
    pub saved: Vec<Tensor>,
    /// For each output, its gradient if the loss depends on it. Some output has one. It need not be
    /// contiguous.
    pub upstream: Vec<Option<Tensor>>,
    /// For each input, whether its gradient is wanted.
    pub is_needed: Vec<bool>,
}

/// Gives a gradient, or `None`, for each input.
type Pass = dyn Fn(Backward) -> Result<Vec<Option<Tensor>>> + Send + Sync;

struct State {
    inputs: usize,
    saved: usize,
    outputs: usize,
    pass: Box<Pass>,
}

/// The same as in `autograd.cpp`.
#[repr(C)]
struct Closure {
    state: *mut c_void,
    call: unsafe extern "C" fn(
        *const c_void,
        *const *mut C_tensor,
        *const u8,
        *mut *mut C_tensor,
    ) -> *const c_char,
    drop: unsafe extern "C" fn(*mut c_void),
}

unsafe extern "C" {
    fn cuscratch_torch_attach(
        tensors: *const *mut C_tensor,
        inputs: usize,
        saved: usize,
        outputs: usize,
        closure: Closure,
    ) -> Status;
}

/// Whether autograd will want a backward pass for these.
pub(crate) fn is_recorded(inputs: &[&Tensor]) -> bool {
    records_gradients() && inputs.iter().any(|input| input.defined() && input.requires_grad())
}

/// Makes `outputs`, which must be new, depend on `inputs` through `pass`. Torch refuses the
/// backward pass if one of `saved` has been changed in place by then.
pub(crate) fn attach(
    inputs: &[&Tensor],
    saved: &[&Tensor],
    outputs: &mut [&mut Tensor],
    pass: impl Fn(Backward) -> Result<Vec<Option<Tensor>>> + Send + Sync + 'static,
) -> Result<()> {
    if !is_recorded(inputs) {
        return Ok(());
    }
    let read = inputs.iter().chain(saved).map(|tensor| tensor.as_ptr().cast_mut());
    let tensors = Vec::from_iter(read.chain(outputs.iter_mut().map(|output| output.as_mut_ptr())));
    let (inputs, saved, outputs) = (inputs.len(), saved.len(), outputs.len());
    let state = Box::into_raw(Box::new(State { inputs, saved, outputs, pass: Box::new(pass) }));
    let closure = Closure { state: state.cast(), call, drop: release };
    // SAFETY: there are that many live tensors, and only the outputs are written.
    unsafe { cuscratch_torch_attach(tensors.as_ptr(), inputs, saved, outputs, closure) }.check(0)
}

/// # Safety
/// `state` must be a live [`State`], and the arrays as long as it says. A tensor may be null.
unsafe extern "C" fn call(
    state: *const c_void,
    tensors: *const *mut C_tensor,
    is_needed: *const u8,
    gradients: *mut *mut C_tensor,
) -> *const c_char {
    thread_local! {
        static MESSAGE: RefCell<CString> = RefCell::default();
    }
    // SAFETY: the caller's promise.
    let (state, tensors, is_needed, gradients) = unsafe {
        let state = &*state.cast::<State>();
        (
            state,
            slice::from_raw_parts(tensors, state.saved + state.outputs),
            slice::from_raw_parts(is_needed, state.inputs),
            slice::from_raw_parts_mut(gradients, state.inputs),
        )
    };
    let run = || {
        let own = |&tensor: &*mut C_tensor| {
            // SAFETY: one that is not null is alive during this call.
            (!tensor.is_null()).then(|| unsafe { Tensor::clone_from_ptr(tensor) })
        };
        let (saved, upstream) = tensors.split_at(state.saved);
        if upstream.iter().all(|tensor| tensor.is_null()) {
            return Ok(Vec::new());
        }
        (state.pass)(Backward {
            saved: saved.iter().filter_map(own).collect(),
            upstream: upstream.iter().map(own).collect(),
            is_needed: is_needed.iter().map(|&flag| flag != 0).collect(),
        })
    };
    let message = match catch_unwind(AssertUnwindSafe(run)) {
        Ok(Ok(results)) => {
            for (place, result) in gradients.iter_mut().zip(results) {
                *place =
                    result.map_or(ptr::null_mut(), |tensor| ManuallyDrop::new(tensor).as_mut_ptr());
            }
            return ptr::null();
        }
        Ok(Err(error)) => error.to_string(),
        Err(_) => "the backward pass panicked".to_owned(),
    };
    MESSAGE.with_borrow_mut(|kept| {
        *kept = CString::new(message).unwrap_or_default();
        kept.as_ptr()
    })
}

/// # Safety
/// `state` must be a boxed [`State`] that is not used again.
unsafe extern "C" fn release(state: *mut c_void) {
    // SAFETY: the caller's promise.
    let state = unsafe { Box::from_raw(state.cast::<State>()) };
    let _ = catch_unwind(AssertUnwindSafe(|| drop(state)));
}

#[cfg(test)]
mod tests {
    use cuscratch_alloc::Error;

    use super::*;

    #[test]
    fn errors_and_panics_in_a_backward_pass_become_torchs_errors() {
        let failure = |pass: fn(Backward) -> Result<Vec<Option<Tensor>>>| {
            let (input, mut output) =
                (Tensor::from(1f32).set_requires_grad(true), Tensor::from(2f32));
            attach(&[&input], &[], &mut [&mut output], pass).unwrap();
            output.f_backward().unwrap_err().to_string()
        };
        assert!(failure(|_| Err(Error::out_of_memory(7))).contains("could not allocate 7 bytes"));
        assert!(failure(|_| panic!("on purpose")).contains("the backward pass panicked"));
    }

    #[test]
    fn a_view_keeps_its_pass_when_it_changes_in_place() {
        let input = Tensor::from(1f32).set_requires_grad(true);
        let mut output = Tensor::from_slice(&[2f32, 3.0]).get(1);
        attach(&[&input], &[], &mut [&mut output], |backward| Ok(backward.upstream)).unwrap();
        output *= 5;
        output.backward();
        assert_eq!(input.grad().double_value(&[]), 5.0);
    }
}
