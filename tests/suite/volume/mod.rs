//! Maps, marching and compositing.

mod compositing;
mod fusion;
mod marching;
