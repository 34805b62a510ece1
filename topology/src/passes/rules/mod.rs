//! The rules that a chain is made of.

mod bounded;
mod dilate;
mod window;

pub(crate) use bounded::Bounded;
pub(super) use dilate::Dilate;
pub(super) use window::Window;
