//! Ragged batches: rows of several members, back to back.

use std::borrow::Cow;
use std::fmt;

use bytemuck::Pod;

use crate::{Error, Offsets, Result, View};

/// Rows and the members that they belong to.
///
/// Operators take `impl Into<Ragged>`: pass `(&rows, &offsets)`, or just `&rows` for one member.
#[derive(Clone, Copy)]
pub struct Ragged<'a, T> {
    rows: View<'a, T>,
    offsets: Option<&'a Offsets>,
}

impl<'a, T: Pod> Ragged<'a, T> {
    /// The rows and their offsets, or an error if the offsets do not end at the number of rows.
    pub fn split(self) -> Result<(View<'a, T>, Cow<'a, Offsets>)> {
        let rows = self.rows.len();
        match self.offsets {
            None => Ok((self.rows, Cow::Owned(Offsets::new([0, rows])?))),
            Some(offsets) if offsets.total() == rows => Ok((self.rows, Cow::Borrowed(offsets))),
            Some(offsets) => {
                let (entry, total) = (offsets.members(), offsets.total());
                let reason = format!("entry {entry}, the last, is {total}; there are {rows} rows");
                Err(Error::invalid("offsets", reason))
            }
        }
    }
}

impl<T: Pod> fmt::Debug for Ragged<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Ragged").field(&self.rows).field(&self.offsets).finish()
    }
}

impl<'a, T: Pod> From<View<'a, T>> for Ragged<'a, T> {
    fn from(rows: View<'a, T>) -> Self {
        Self { rows, offsets: None }
    }
}

impl<'a, T: Pod, R: ?Sized> From<&'a R> for Ragged<'a, T>
where
    &'a R: Into<View<'a, T>>,
{
    fn from(rows: &'a R) -> Self {
        Self { rows: rows.into(), offsets: None }
    }
}

impl<'a, T: Pod, R: Into<View<'a, T>>> From<(R, &'a Offsets)> for Ragged<'a, T> {
    fn from((rows, offsets): (R, &'a Offsets)) -> Self {
        Self { rows: rows.into(), offsets: Some(offsets) }
    }
}
