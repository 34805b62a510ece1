//! Tools for testing allocators, and code that uses them.

mod conformance;
mod failing;
mod poisoned;

pub use conformance::check_conformance;
pub use failing::{Failing, FailingPool};
pub use poisoned::{Poisoned, PoisonedPool};
