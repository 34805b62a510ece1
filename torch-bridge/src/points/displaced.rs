//! Displaced queries.

use cuscratch_alloc::Result;
use cuscratch_bvh::{self as bvh, Heads, KnnOptions};
use tch::{Kind, Tensor};

use crate::batch::uniform;
use crate::call::{Call, Input, floats};
use crate::shim::attach;
use crate::{Bvh, Nearest, Ops};

impl Call {
    /// The tree over `points`, the checked `queries`, and their leading axes.
    fn displace(&self, points: &Tensor, queries: &Tensor) -> Result<(Bvh, Input<'_>, [usize; 3])> {
        let (points, queries) =
            (self.cloud("points", points.into())?, self.input("queries", queries, &[Kind::Float])?);
        let [members, rows] = points.leading[..] else {
            return Err(points.input.wrong_shape("[B, N, D]"));
        };
        match queries.shape[..] {
            [b, n, heads @ (1..), d] if [b, n, d] == [members, rows, points.width] => {
                Ok((self.build(&points, Default::default())?, queries, [b, n, heads]))
            }
            _ => {
                Err(queries
                    .wrong_shape(format!("[{members}, {rows}, H, {}] with H > 0", points.width)))
            }
        }
    }
}

impl Ops {
    /// As [`bvh::displaced_knn`], for `(B, N, D)` points and `(B, N, H, D)` queries.
    pub fn query_displaced_knn(
        &self,
        points: &Tensor,
        queries: &Tensor,
        k: usize,
        options: KnnOptions,
    ) -> Result<Nearest> {
        let call = self.beside("points", points)?;
        let (bvh, queries, leading) = call.displace(points, queries)?;
        let shape = Heads::new(bvh.offsets(), leading[2], 0, k)?;
        with_f32_tree!(bvh, tree => {
            let found = bvh::displaced_knn(&call.cx, tree, &shape, queries.view()?, options)?;
            Nearest::new(found, &bvh, &leading, k)
        })
    }

    /// As [`bvh::gather_neighbor_values`]: `(B, N, H, k, C)` from `(B, N, H, C)` values and
    /// `(B, N, H, k)` int64 indices. The gradient reaches `values`.
    pub fn gather_neighbor_values(&self, values: &Tensor, indices: &Tensor) -> Result<Tensor> {
        let call = self.beside("values", values)?;
        let (given, named) =
            (call.floats("values", values)?, call.input("indices", indices, &[Kind::Int64])?);
        let [members, rows, heads @ (1..), channels] = given.shape[..] else {
            return Err(given.wrong_shape("[B, N, H, C] with H > 0"));
        };
        let leading = [members, rows, heads];
        let k = named.last_after(&leading)?;
        let shape = Heads::new(&uniform("values", members, rows)?, heads, channels, k)?;
        let gathered = bvh::gather_neighbor_values(&call.cx, &shape, given.view()?, named.view()?)?;

        let mut gathered = floats(gathered, given.kind, &leading, &[k, channels])?;
        let ops = self.with_value_checks(false);
        attach(&[values], &[indices], &mut [&mut gathered], move |backward| {
            let (call, upstream) = backward.single(&ops)?;
            let (indices, upstream) = (
                call.input("indices", &backward.saved[0], &[])?,
                call.floats("upstream", upstream)?,
            );
            let gradient = bvh::gather_neighbor_values_backward(
                &call.cx,
                &shape,
                indices.view()?,
                upstream.view()?,
            )?;
            Ok(vec![Some(floats(gradient, upstream.kind, &leading, &[channels])?)])
        })?;
        Ok(gathered)
    }

    /// As [`bvh::interpolate_displaced`]: `(B, N, H, C)` from `(B, N, D)` points, `(B, N, H, D)`
    /// queries and `(B, N, H, C)` values. The gradient reaches only `values`.
    ///
    /// ```
    /// # use tch::{Tensor, kind::FLOAT_CPU};
    /// let points = Tensor::rand([2, 50, 3], FLOAT_CPU);
    /// let queries = points.unsqueeze(2) + Tensor::randn([2, 50, 4, 3], FLOAT_CPU) * 0.01;
    /// let values = Tensor::rand([2, 50, 4, 16], FLOAT_CPU);
    /// let mixed = cuscratch_torch::Ops::new().interpolate_displaced(&points, &queries, &values, 8)?;
    /// assert_eq!(mixed.size(), values.size());
    /// # Ok::<(), cuscratch_alloc::Error>(())
    /// ```
    pub fn interpolate_displaced(
        &self,
        points: &Tensor,
        queries: &Tensor,
        values: &Tensor,
        k: usize,
    ) -> Result<Tensor> {
        let call = self.beside("points", points)?;
        let (given, (bvh, queries, leading)) =
            (call.floats("values", values)?, call.displace(points, queries)?);
        let channels = given.last_after(&leading)?;
        let shape = Heads::new(bvh.offsets(), leading[2], channels, k)?;
        let (mixed, nearest) = with_f32_tree!(bvh, tree => {
            let (queries, values) = (queries.view()?, given.view()?);
            let result = bvh::interpolate_displaced(&call.cx, tree, &shape, queries, values)?;
            (result.values, Nearest::new(result.nearest, &bvh, &leading, k)?)
        });

        let mut mixed = floats(mixed, given.kind, &leading, &[channels])?;
        let (ops, saved) =
            (self.with_value_checks(false), [&nearest.indices, &nearest.squared_distances]);
        attach(&[values], &saved, &mut [&mut mixed], move |backward| {
            let (call, upstream) = backward.single(&ops)?;
            let (indices, distances) = (
                call.input("indices", &backward.saved[0], &[])?,
                call.input("distances", &backward.saved[1], &[])?,
            );
            let upstream = call.floats("upstream", upstream)?;
            let gradient = bvh::interpolate_displaced_backward(
                &call.cx,
                &shape,
                indices.view()?,
                distances.view()?,
                upstream.view()?,
            )?;
            Ok(vec![Some(floats(gradient, upstream.kind, &leading, &[channels])?)])
        })?;
        Ok(mixed)
    }
}
