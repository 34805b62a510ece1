//! Safe calls into the C++ files beside this one.

mod autocast;
mod autograd;
mod graph;
mod inspection;
mod memory;
mod settings;
mod tensor;
mod watch;

use std::ffi::{CStr, c_char};

pub use autocast::autocast;
pub(crate) use autocast::autocast_kind;
pub use autograd::Backward;
pub(crate) use autograd::{attach, is_recorded};
use cuscratch_alloc::{Error, Result};
pub(crate) use graph::TorchGraph;
pub(crate) use inspection::{Fault, Inspection, uninspected};
pub(crate) use memory::{Block, StreamId, current_stream, memory, reset_peak};
pub use settings::{allow_tf32, use_deterministic_algorithms};
pub(crate) use settings::{allows_tf32, determinism, records_gradients};
pub(crate) use tensor::{Facts, ScalarType, Stamp, adopt, forbid_growth, has_label, set_label};
pub(crate) use watch::{Watch, note_read};

/// The same as in `guard.h`.
#[repr(i32)]
#[expect(dead_code, reason = "C++ makes the values")]
enum Status {
    Ok,
    OutOfMemory,
    Failed,
}

unsafe extern "C" {
    safe fn cuscratch_torch_last_error() -> *const c_char;
}

impl Status {
    /// `bytes` is what the call tried to allocate.
    fn check(self, bytes: usize) -> Result<()> {
        match self {
            Self::Ok => Ok(()),
            Self::OutOfMemory => Err(Error::out_of_memory(bytes)),
            Self::Failed => {
                // SAFETY: the string is this thread's, and lasts until its next failed call.
                let message = unsafe { CStr::from_ptr(cuscratch_torch_last_error()) };
                Err(Error::torch(message.to_string_lossy().trim_end()))
            }
        }
    }
}
