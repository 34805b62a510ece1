//! The chamfer distance.

use cuscratch_alloc::Result;
use cuscratch_bvh as bvh;
use tch::{Kind, Tensor};

use crate::batch::Rows;
use crate::call::tensor;
use crate::shim::attach;
use crate::{Batch, Ops};

/// A [`bvh::Chamfer`] as tensors.
#[derive(Debug)]
#[non_exhaustive]
pub struct Chamfer {
    /// `(B, 2)` f32, or `(2,)` for two single clouds: from the first cloud, and from the second.
    pub means: Tensor,
    /// int64, with the leading axes of each cloud.
    pub nearest: [Tensor; 2],
}

impl Ops {
    /// As [`bvh::chamfer`]. The gradient of the means reaches both clouds.
    ///
    /// ```
    /// # use tch::{Tensor, kind::FLOAT_CPU};
    /// let guess = Tensor::rand([4, 100, 3], FLOAT_CPU).set_requires_grad(true);
    /// let found = cuscratch_torch::Ops::new().chamfer(&guess, &Tensor::rand([4, 80, 3], FLOAT_CPU))?;
    /// found.means.sum(None).backward();
    /// assert_eq!(guess.grad().size(), [4, 100, 3]);
    /// # Ok::<(), cuscratch_alloc::Error>(())
    /// ```
    pub fn chamfer<'a>(
        &self,
        first: impl Into<Batch<'a>>,
        second: impl Into<Batch<'a>>,
    ) -> Result<Chamfer> {
        let given = [first.into(), second.into()];
        let call = self.beside("first", given[0].tensor)?;
        let first = call.cloud("first", given[0])?;
        let second = call.rows("second", given[1], &[Kind::Float], &[first.width])?;
        match first.width {
            2 => self.chamfer_in::<2>(given, [first, second]),
            _ => self.chamfer_in::<3>(given, [first, second]),
        }
    }

    fn chamfer_in<const D: usize>(
        &self,
        given: [Batch<'_>; 2],
        [first, second]: [Rows<'_>; 2],
    ) -> Result<Chamfer> {
        let (call, [a, b]) =
            (self.beside("first", given[0].tensor)?, given.map(|batch| batch.tensor));
        let found = bvh::chamfer::<D, _, _>(&call.cx, first.ragged()?, second.ragged()?)?;
        let is_batch = given.iter().any(|batch| batch.offsets.is_some() || batch.tensor.dim() > 2);
        let members = Vec::from_iter(is_batch.then_some(found.means.len()));
        let mut means = tensor::<f32>(found.means.cast()?, &members, &[2])?;
        let [of_first, of_second] = found.nearest;
        let nearest =
            [tensor(of_first, &first.leading, &[])?, tensor(of_second, &second.leading, &[])?];

        let (ops, offsets) = (self.with_value_checks(false), [first.offsets, second.offsets]);
        attach(&[a, b], &[a, b, &nearest[0], &nearest[1]], &mut [&mut means], move |backward| {
            let (call, upstream) = backward.single(&ops)?;
            let saved = backward.saved.iter().map(|saved| call.input("saved", saved, &[]));
            let (saved, upstream) =
                (saved.collect::<Result<Vec<_>>>()?, call.floats("upstream", upstream)?);
            let gradients = bvh::chamfer_backward::<D, _, _>(
                &call.cx,
                (saved[0].view()?, &offsets[0]),
                (saved[1].view()?, &offsets[1]),
                [saved[2].view()?, saved[3].view()?],
                upstream.view()?,
            )?;
            let pairs = gradients.into_iter().zip(&saved);
            pairs
                .map(|(all, cloud)| tensor::<f32>(all.cast()?, &cloud.shape, &[]).map(Some))
                .collect()
        })?;
        Ok(Chamfer { means, nearest })
    }
}
