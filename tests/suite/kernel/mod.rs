//! The shared primitives, and a user's own kernels.

mod own_kernels;
mod scan_and_sort;
