//! Signed bands, meshing, and rays into a field.

mod band_rays;
pub(crate) mod bands;
mod cells;
mod marching;
mod open;
pub(crate) mod scans;
pub(crate) mod sharp;
pub(crate) mod solids;
