//! The building blocks that the operators share.

pub(crate) mod ahead;
pub(crate) mod blank;
pub(crate) mod blend;
pub(crate) mod checks;
pub(crate) mod forest;
pub(crate) mod groups;
pub(crate) mod parts;
pub(crate) mod ragged;
pub(crate) mod scan;
pub(crate) mod sort;
pub(crate) mod table;
