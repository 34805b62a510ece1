//! Torch's own CUDA graphs.

use std::ffi::c_void;
use std::ptr;

use cuscratch_alloc::{Error, Result};

use super::Status;

unsafe extern "C" {
    safe fn cuscratch_torch_has_graphs() -> bool;
    safe fn cuscratch_torch_begin_graph(graph: &mut *mut c_void) -> Status;
    fn cuscratch_torch_end_graph(graph: *mut c_void) -> Status;
    fn cuscratch_torch_replay_graph(graph: *mut c_void) -> Status;
    fn cuscratch_torch_graph_bytes(graph: *const c_void, bytes: &mut usize) -> Status;
    fn cuscratch_torch_free_graph(graph: *mut c_void) -> Status;
}

/// An `at::cuda::CUDAGraph`, and the part of torch's pool that it keeps.
pub(crate) struct TorchGraph(*mut c_void);

// SAFETY: torch lets any thread replay or free a graph.
unsafe impl Send for TorchGraph {}

impl TorchGraph {
    /// Records what `work` queues on the current stream, which must not be the default one.
    ///
    /// `work` must not panic or break the capture: torch would not recover from that.
    pub(crate) fn capture<R>(work: impl FnOnce() -> Result<R>) -> Result<(Self, R)> {
        if !cuscratch_torch_has_graphs() {
            let remedy = "set CUDA_HOME to a CUDA toolkit, and build again";
            return Err(Error::unavailable(
                "cuscratch was built without CUDA's headers, which torch's graphs need",
                remedy,
            ));
        }
        let mut graph = Self(ptr::null_mut());
        cuscratch_torch_begin_graph(&mut graph.0).check(0)?;
        let result = work();
        // SAFETY: the graph is alive.
        let ended = unsafe { cuscratch_torch_end_graph(graph.0) }.check(0);
        result.and_then(|result| ended.map(|()| (graph, result)))
    }

    /// Queues it on the current stream.
    ///
    /// # Safety
    /// All that it uses outside its pool must be alive.
    pub(crate) unsafe fn replay(&self) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { cuscratch_torch_replay_graph(self.0) }.check(0)
    }

    /// What its pool has reserved.
    pub(crate) fn bytes(&self) -> Result<usize> {
        let mut bytes = 0;
        // SAFETY: the graph is alive.
        unsafe { cuscratch_torch_graph_bytes(self.0, &mut bytes) }.check(0).map(|()| bytes)
    }
}

impl Drop for TorchGraph {
    fn drop(&mut self) {
        // SAFETY: the graph is ours, or null, and is not used again.
        let _ = unsafe { cuscratch_torch_free_graph(self.0) };
    }
}
