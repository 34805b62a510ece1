//! The operators of `cuscratch_volume`.

mod composite;
mod map;
mod march;

pub use composite::{Composited, RaySamples};
pub use map::{FuseOptions, Fused, poses};
pub use march::Marched;
