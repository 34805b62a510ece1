//! The operators of `cuscratch_volume`.

mod composite;
mod map;
mod march;

pub use composite::{Composited, RaySamples};
pub use map::{FuseOptions, Fused, Map, poses};
pub use march::Marched;
