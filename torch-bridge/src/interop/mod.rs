//! What it takes to write an operator on tensors of one's own.

mod backward;
mod memory;

pub use backward::attach_backward;
pub use memory::{Element, TensorView, into_tensor};
