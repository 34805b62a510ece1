//! Queries, keys and values.

use cuscratch_alloc::{Error, Features, Fenced, Result, Stream, View};

use crate::{DType, Float};

/// The widest head, in channels and in bytes. A tile of such rows fits every card's shared memory.
pub(super) const MOST_WIDTH: usize = 256;
const MOST_HEAD_BYTES: usize = 1024;
const MOST_CHANNELS: usize = 1 << 24;

/// The queries, keys and values of [`attention`](crate::attention), each in `heads` heads of `width` channels.
///
/// A head has up to 256 channels, or 128 in f64. Multiples of 8 are the fastest.
#[derive(Clone, Copy, Debug)]
pub struct Qkv<'a, T: Float> {
    arrays: Arrays<View<'a, T>>,
    heads: usize,
    width: usize,
}

#[derive(Clone, Copy, Debug)]
enum Arrays<A> {
    Packed(A),
    Apart([A; 3]),
}

impl<'a, T: Float> Qkv<'a, T> {
    /// From one array of `(rows, 3, heads, width)`, as one linear layer makes it.
    pub fn packed(qkv: impl Into<View<'a, T>>, heads: usize, width: usize) -> Self {
        Self { arrays: Arrays::Packed(qkv.into()), heads, width }
    }

    /// From three arrays of `(rows, heads, width)`.
    pub fn apart(qkv: [impl Into<View<'a, T>>; 3], heads: usize, width: usize) -> Self {
        Self { arrays: Arrays::Apart(qkv.map(Into::into)), heads, width }
    }

    pub(super) fn fence(self, rows: usize, stream: &'a Stream) -> Result<Heads<'a>> {
        let Self { heads, width, .. } = self;
        check_heads(T::DTYPE, heads, width)?;
        let fence = |argument, view, parts: usize| -> Result<_> {
            Ok(Features::new(view, parts * heads * width)
                .fence(argument, rows, stream)?
                .into_bytes())
        };
        let arrays = match self.arrays {
            Arrays::Packed(all) => Arrays::Packed(fence("qkv", all, 3)?),
            Arrays::Apart([q, k, v]) => {
                Arrays::Apart([fence("q", q, 1)?, fence("k", k, 1)?, fence("v", v, 1)?])
            }
        };
        Ok(Heads { arrays, value: T::DTYPE, rows, heads, width })
    }
}

/// Fails unless attention takes so many heads of that width.
pub fn check_heads(value: DType, heads: usize, width: usize) -> Result<()> {
    let widest = MOST_WIDTH.min(MOST_HEAD_BYTES / value.bytes());
    if heads == 0 || heads.saturating_mul(width) > MOST_CHANNELS {
        return Err(Error::invalid(
            "heads",
            "there must be at least 1, with at most 2^24 channels in all",
        ));
    }
    if !(1..=widest).contains(&width) {
        let reason = format!("each has {width} channels, which is not from 1 to {widest}");
        return Err(Error::invalid("heads", reason));
    }
    Ok(())
}

/// A checked [`Qkv`], with its type hidden.
pub(super) struct Heads<'a> {
    arrays: Arrays<Fenced<'a, u8>>,
    pub(super) value: DType,
    pub(super) rows: usize,
    pub(super) heads: usize,
    pub(super) width: usize,
}

/// An array with a row of heads in each of its rows. All are in bytes.
#[derive(Clone, Copy)]
pub(super) struct Strided<'a> {
    pub(super) array: &'a Fenced<'a, u8>,
    pub(super) first: usize,
    pub(super) step: usize,
}

impl Heads<'_> {
    pub(super) fn head_bytes(&self) -> usize {
        self.width * self.value.bytes()
    }

    /// Of the result.
    pub(super) fn row_bytes(&self) -> usize {
        self.heads * self.head_bytes()
    }

    /// For an array of the result's shape.
    pub(super) fn like_result<'a>(&self, array: &'a Fenced<'a, u8>) -> Strided<'a> {
        Strided { array, first: 0, step: self.row_bytes() }
    }

    /// The queries, the keys and the values.
    pub(super) fn parts(&self) -> [Strided<'_>; 3] {
        let bytes = self.row_bytes();
        match &self.arrays {
            Arrays::Packed(array) => {
                [0, 1, 2].map(|part| Strided { array, first: part * bytes, step: 3 * bytes })
            }
            Arrays::Apart(arrays) => arrays.each_ref().map(|array| self.like_result(array)),
        }
    }
}
