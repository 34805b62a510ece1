//! Buffer types, their adaptors, and streams.

mod allocators;
mod streams;
