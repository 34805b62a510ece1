//! Buffer types that add something to another buffer type.

mod any;
mod arena;
mod gaps;
mod limited;
mod tracked;

pub use any::{AnyBuffer, AnyPool};
pub(crate) use arena::GraphState;
pub use arena::{Arena, ArenaPool};
pub(crate) use gaps::Gaps;
pub use limited::{Limited, LimitedPool};
pub use tracked::{Tracked, TrackedPool, Usage};
