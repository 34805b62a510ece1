//! Oracles, workloads and the table of operators, for the tests and the benchmarks.

pub mod attention;
pub mod data;
pub mod distances;
pub mod fit;
pub mod inputs;
pub mod interpolation;
pub mod operators;
pub mod oracle;
pub mod outputs;
pub mod random;
pub mod scan;
pub mod shells;
pub mod solid;
pub mod triangle;
pub mod volume;
