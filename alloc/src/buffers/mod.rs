//! The buffer types that get their memory from the system.

mod device;
mod host;
mod unified;

pub use device::{DeviceBuffer, DevicePool};
pub use unified::{UnifiedBuffer, UnifiedPool};
