//! Watching the operators that a thread calls.

use std::ffi::{CStr, c_char, c_void};
use std::ptr;

use cuscratch_alloc::Result;
use tch::Tensor;
use torch_sys::C_tensor;

use super::Status;

unsafe extern "C" {
    safe fn cuscratch_torch_start_watch(watch: &mut *mut c_void) -> Status;
    safe fn cuscratch_torch_stop_watch() -> Status;
    fn cuscratch_torch_note_read(tensor: *const C_tensor) -> Status;
    fn cuscratch_torch_last_operator(watch: *const c_void) -> *const c_char;
    fn cuscratch_torch_reads_are_in_place(watch: *const c_void, are: &mut bool) -> Status;
    fn cuscratch_torch_free_watch(watch: *mut c_void);
}

/// What torch's operators did during some work.
pub(crate) struct Watch(*mut c_void);

// SAFETY: once the work is over, it holds only weak pointers, whose counts are atomic.
unsafe impl Send for Watch {}

impl Watch {
    /// Watches cannot nest.
    pub(crate) fn over<R>(work: impl FnOnce() -> R) -> Result<(Self, R)> {
        let mut watch = Self(ptr::null_mut());
        scopeguard::defer!(drop(cuscratch_torch_stop_watch().check(0)));
        cuscratch_torch_start_watch(&mut watch.0).check(0)?;
        let result = work();
        Ok((watch, result))
    }

    /// The name of the last that the work itself called, such as `aten::item`.
    pub(crate) fn last_operator(&self) -> String {
        // SAFETY: the string lasts as long as the watch.
        unsafe { CStr::from_ptr(cuscratch_torch_last_operator(self.0)) }.to_string_lossy().into()
    }

    /// Whether each tensor that the work has read, and that outlived it, is alive and at the same address.
    pub(crate) fn reads_are_in_place(&self) -> Result<bool> {
        let mut are = false;
        // SAFETY: the watch is alive.
        unsafe { cuscratch_torch_reads_are_in_place(self.0, &mut are) }.check(0).map(|()| are)
    }
}

/// Tells this thread's [`Watch`], if any, of a tensor that one of our own operators reads.
pub(crate) fn note_read(tensor: &Tensor) -> Result<()> {
    // SAFETY: the tensor is alive.
    unsafe { cuscratch_torch_note_read(tensor.as_ptr()) }.check(0)
}

impl Drop for Watch {
    fn drop(&mut self) {
        // SAFETY: the watch is ours, or null, and has stopped.
        unsafe { cuscratch_torch_free_watch(self.0) };
    }
}
