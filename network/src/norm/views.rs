//! A norm's arrays, on buffers.

use std::cell::Cell;
use std::fmt::{self, Debug};
use std::marker::PhantomData;

use cuscratch_alloc::{Buffer, Result, ScratchBuffer, View};

use crate::{AnyArray, Float, NormOptions};

/// [`NormOptions`] on buffers, for features of the type `T` and parameters of the type `W`.
pub type NormViews<'a, T, W = T> =
    NormOptions<View<'a, W>, Statistic<'a, W>, View<'a, T>, AllReduce<'a>>;

/// A running mean or variance. Training takes `&mut buffer`, and evaluation any array.
#[derive(Clone, Copy, Debug)]
pub struct Statistic<'a, W: Float> {
    pub(crate) view: View<'a, W>,
    pub(crate) is_writable: bool,
    /// Its copies stay on one thread, where no two calls run at once.
    cells: PhantomData<&'a [Cell<W>]>,
}

impl<'a, W: Float> Statistic<'a, W> {
    /// # Safety
    /// If `is_writable`, the memory must be, and no other thread or stream may use it meanwhile.
    #[doc(hidden)]
    pub unsafe fn from_view(view: View<'a, W>, is_writable: bool) -> Self {
        Self { view, is_writable, cells: PhantomData }
    }
}

impl<'a, W: Float, B: ScratchBuffer> From<&'a mut Buffer<W, B>> for Statistic<'a, W> {
    fn from(buffer: &'a mut Buffer<W, B>) -> Self {
        Self { view: buffer.view(), is_writable: true, cells: PhantomData }
    }
}

impl<'a, W: Float> From<View<'a, W>> for Statistic<'a, W> {
    fn from(view: View<'a, W>) -> Self {
        Self { view, is_writable: false, cells: PhantomData }
    }
}

impl<'a, W: Float, A: ?Sized> From<&'a A> for Statistic<'a, W>
where
    &'a A: Into<View<'a, W>>,
{
    fn from(array: &'a A) -> Self {
        Self::from(array.into())
    }
}

/// Replaces each element by its sum over all processes, in the order of the buffer's stream.
#[derive(Clone, Copy)]
pub struct AllReduce<'a>(pub &'a (dyn Fn(&mut AnyArray<f64>) -> Result<()> + Sync));

impl Debug for AllReduce<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("AllReduce")
    }
}
