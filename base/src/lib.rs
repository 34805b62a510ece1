//! What the cuscratch crates share that has nothing to do with CUDA.

mod device;
mod error;
mod host_memory;
mod offsets;
mod whole;

pub use device::Device;
pub use error::{Error, Result};
pub use offsets::Offsets;

/// Shared between the cuscratch crates. Not part of the public API.
#[doc(hidden)]
pub mod internal {
    pub use crate::host_memory::host_memory;
    pub use crate::whole::write_whole;
}
