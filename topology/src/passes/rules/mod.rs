//! The rules that a chain is made of.

mod dilate;
mod window;

pub(super) use dilate::Dilate;
pub(super) use window::Window;
