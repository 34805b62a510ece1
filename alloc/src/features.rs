//! Values beside points or voxels.

use bytemuck::Pod;

use crate::{Error, Fenced, Result, Stream, View};

/// A row of `channels` values for each point or voxel, in their order.
#[derive(Clone, Copy)]
pub struct Features<'a, T = f32> {
    values: View<'a, T>,
    channels: usize,
}

impl<'a, T: Pod> Features<'a, T> {
    /// `values` is `(rows, channels)`. The operator that takes them checks the number of rows.
    pub fn new(values: impl Into<View<'a, T>>, channels: usize) -> Self {
        Self { values: values.into(), channels }
    }

    /// All rows, one after another.
    pub fn values(&self) -> View<'a, T> {
        self.values
    }

    /// The width of a row.
    pub fn channels(&self) -> usize {
        self.channels
    }

    /// The number of whole rows.
    pub fn rows(&self) -> usize {
        self.values.len().checked_div(self.channels).unwrap_or(0)
    }

    /// As [`View::fence`], and an error unless there are `rows` rows.
    pub fn fence<'s>(
        self,
        argument: &'static str,
        rows: usize,
        stream: &'s Stream,
    ) -> Result<Fenced<'s, T>>
    where
        'a: 's,
    {
        let (len, channels) = (self.values.len(), self.channels);
        if rows.checked_mul(channels) != Some(len) {
            let reason = format!("its {len} elements are not {channels} for each of {rows} rows");
            return Err(Error::invalid(argument, reason));
        }
        self.values.fence(argument, stream)
    }
}

impl<T: Pod> std::fmt::Debug for Features<'_, T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Features({:?}, {} channels)", self.values, self.channels)
    }
}
