//! Grids from grids. `dilate` and `window` call `chain`, which turns each `pass` into `rules`.

pub(crate) mod chain;
pub(crate) mod dilate;
pub(crate) mod merge;
pub(crate) mod pass;
pub(crate) mod prune;
pub(crate) mod region;
mod rules;
pub(crate) mod select;
pub(crate) mod window;
