//! Tensors of rows that belong to one or more members.

use bytemuck::Pod;
use cuscratch_alloc::{Error, Offsets, Ragged, Result};
use tch::{Kind, Tensor};

use crate::Ops;
use crate::call::{Call, Input};

/// A tensor with no elements can claim any number of members, and each would cost host memory.
const MOST_EMPTY_MEMBERS: usize = 1 << 20;

/// Rows of points, voxels or triangles. Operators take `impl Into<Batch>`:
///
/// | Argument | Shape | Members |
/// |---|---|---|
/// | `&tensor` | `(N, D)` | One |
/// | `&tensor` | `(B, N, D)` | B of equal size |
/// | `(&tensor, &offsets)` | `(N, D)` | Ragged |
///
/// A result with a row for each of these has the same leading axes.
#[derive(Clone, Copy, Debug)]
pub struct Batch<'a> {
    pub(crate) tensor: &'a Tensor,
    pub(crate) offsets: Option<&'a Offsets>,
}

impl<'a> From<&'a Tensor> for Batch<'a> {
    fn from(tensor: &'a Tensor) -> Self {
        Self { tensor, offsets: None }
    }
}

impl<'a> From<(&'a Tensor, &'a Offsets)> for Batch<'a> {
    fn from((tensor, offsets): (&'a Tensor, &'a Offsets)) -> Self {
        Self { tensor, offsets: Some(offsets) }
    }
}

/// Checks a `(B + 1,)` tensor of int32 or int64, as [`Offsets::new`] does. On a GPU it waits for
/// the host, so keep the result.
pub fn offsets(tensor: &Tensor) -> Result<Offsets> {
    let call = Ops::new().beside("offsets", tensor)?;
    let input = call.input("offsets", tensor, &[Kind::Int64, Kind::Int])?;
    input.last_after(&[])?;
    let entries = match input.kind {
        Kind::Int => input.view::<i32>()?.to_vec()?.into_iter().map(i64::from).collect(),
        _ => input.view::<i64>()?.to_vec()?,
    };
    if let Some(entry) = entries.iter().position(|&entry| entry < 0) {
        return Err(Error::invalid("offsets", format!("entry {entry} is negative")));
    }
    Offsets::new(entries.into_iter().map(|entry| entry as usize))
}

pub(crate) fn uniform(argument: &'static str, members: usize, rows: usize) -> Result<Offsets> {
    if members > MOST_EMPTY_MEMBERS && rows == 0 {
        return Err(Error::invalid(argument, format!("{members} empty members are too many")));
    }
    Offsets::uniform(members, rows)
}

/// A checked [`Batch`].
pub(crate) struct Rows<'a> {
    pub(crate) input: Input<'a>,
    pub(crate) offsets: Offsets,
    pub(crate) leading: Vec<usize>,
    pub(crate) width: usize,
}

impl Call {
    pub(crate) fn rows(
        &self,
        argument: &'static str,
        batch: Batch<'_>,
        kinds: &[Kind],
        widths: &[usize],
    ) -> Result<Rows<'_>> {
        let input = self.input(argument, batch.tensor, kinds)?;
        let (width, leading) =
            input.shape.split_last().map_or((0, &[][..]), |(&last, others)| (last, others));
        if !widths.contains(&width) {
            return Err(input.wrong_shape(format!("rows of a width in {widths:?}")));
        }
        let offsets = batch.members(&input, leading, "D")?;
        Ok(Rows { leading: leading.to_vec(), input, offsets, width })
    }
}

impl<'a> Batch<'a> {
    /// For a tensor that has been given with these offsets, or with an axis of members.
    pub(crate) fn packed_or_not(tensor: &'a Tensor, offsets: &'a Offsets) -> Self {
        Self { tensor, offsets: (tensor.dim() == 2).then_some(offsets) }
    }

    /// The offsets of rows on the axes `leading` of `input`, whose other axes are called `rest`.
    pub(crate) fn members(
        &self,
        input: &Input<'_>,
        leading: &[usize],
        rest: &str,
    ) -> Result<Offsets> {
        match (leading, self.offsets) {
            (&[rows], None) => uniform(input.argument, 1, rows),
            (&[members, rows], None) => uniform(input.argument, members, rows),
            (&[rows], Some(offsets)) if rows == offsets.total() => Ok(offsets.clone()),
            (_, Some(offsets)) => {
                Err(input.wrong_shape(format!("[{}, {rest}], as its offsets say", offsets.total())))
            }
            _ => Err(input.wrong_shape(format!("[N, {rest}] or [B, N, {rest}]"))),
        }
    }
}

impl Rows<'_> {
    /// `T` is a whole row.
    pub(crate) fn ragged<T: Pod>(&self) -> Result<Ragged<'_, T>> {
        Ok((self.input.view()?, &self.offsets).into())
    }
}
