//! The arrays that have padding rows while a runner calls its model, for operators that cannot pass over those.

use std::cell::RefCell;

use crate::{Error, Result};

thread_local!(static CAPACITIES: RefCell<Vec<usize>> = const { RefCell::new(Vec::new()) });

/// Does `work`, in which an array is padded if it has one of these numbers of rows.
pub fn with<R>(capacities: Vec<usize>, work: impl FnOnce() -> R) -> R {
    let outer = CAPACITIES.replace(capacities);
    scopeguard::defer!(CAPACITIES.set(outer));
    work()
}

/// Fails if an array of so many rows is padded, and so cannot serve for `what`.
pub fn refuse(rows: usize, what: &str) -> Result<()> {
    match CAPACITIES.with_borrow(|all| all.contains(&rows)) {
        true => Err(Error::capture(format!("{what}, which would take in padding rows,"))),
        false => Ok(()),
    }
}
