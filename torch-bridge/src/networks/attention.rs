//! Attention within groups, and rotary positions.

use cuscratch_alloc::{Result, ScratchBuffer};
use cuscratch_kernel::Float;
use cuscratch_network::{self as network, Grouping, Softmax};
use cuscratch_topology::{AnyGrids, Grids};
use tch::{Kind, Tensor};

use super::{Groups, KINDS, computed_in};
use crate::Ops;
use crate::call::{Call, Convert, Input, OrError, tensor};
use crate::shim::{attach, is_recorded};

/// Queries, keys and values, in H heads of D channels. Operators take `impl Into<Qkv>`:
///
/// | Argument | Shape |
/// |---|---|
/// | `&qkv` | `(V, 3, H, D)`, as `linear(x).view([-1, 3, heads, width])` gives it |
/// | `[&q, &k, &v]` | `(V, H, D)` each |
#[derive(Clone, Copy, Debug)]
pub struct Qkv<'a>(Tensors<'a>);

#[derive(Clone, Copy, Debug)]
enum Tensors<'a> {
    Packed(&'a Tensor),
    Apart([&'a Tensor; 3]),
}

impl<'a> From<&'a Tensor> for Qkv<'a> {
    fn from(qkv: &'a Tensor) -> Self {
        Self(Tensors::Packed(qkv))
    }
}

impl<'a> From<[&'a Tensor; 3]> for Qkv<'a> {
    fn from(qkv: [&'a Tensor; 3]) -> Self {
        Self(Tensors::Apart(qkv))
    }
}

/// The arguments' names, by the number of tensors.
fn names(tensors: usize) -> &'static [&'static str] {
    if tensors == 1 { &["qkv"] } else { &["q", "k", "v"] }
}

impl Qkv<'_> {
    /// One tensor or three, in the type that is computed in.
    fn cast(self, call: &Call) -> Result<Vec<Tensor>> {
        let given = match &self.0 {
            Tensors::Packed(qkv) => std::slice::from_ref(qkv),
            Tensors::Apart(all) => all,
        };
        let cast = |(tensor, name): (&&Tensor, &'static str)| {
            tensor.converted(computed_in(call, name, tensor)?)
        };
        given.iter().zip(names(given.len()).iter().copied()).map(cast).collect()
    }
}

/// The tensors of [`Qkv::cast`], with the right shapes.
struct Heads<'a> {
    inputs: Vec<Input<'a>>,
    kind: Kind,
    rows: usize,
    heads: usize,
    width: usize,
}

impl<'a> Heads<'a> {
    fn new(call: &'a Call, tensors: &[Tensor], rows: usize) -> Result<Self> {
        let kind = tensors[0].kind();
        let inputs = tensors
            .iter()
            .zip(names(tensors.len()))
            .map(|(of, name)| call.input(name, of, &[kind]));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let (heads, width) = match (inputs.len(), &inputs[0].shape[..]) {
            (1, &[len, 3, heads, width]) | (3, &[len, heads, width]) if len == rows => {
                (heads, width)
            }
            (tensors, _) => {
                let three = if tensors == 1 { " 3," } else { "" };
                return Err(inputs[0].wrong_shape(format!(
                    "[{rows},{three} heads, width], with a row for each voxel of the grid"
                )));
            }
        };
        inputs.iter().try_for_each(|input| input.check_shape(&inputs[0].shape))?;
        Ok(Self { inputs, kind, rows, heads, width })
    }

    fn views<T: Float>(&self) -> Result<network::Qkv<'_, T>> {
        Ok(match &self.inputs[..] {
            [q, k, v] => {
                network::Qkv::apart([q.view()?, k.view()?, v.view()?], self.heads, self.width)
            }
            packed => network::Qkv::packed(packed[0].view()?, self.heads, self.width),
        })
    }

    fn packed_shape(&self) -> [usize; 4] {
        [self.rows, 3, self.heads, self.width]
    }
}

/// A packed gradient, for so many tensors.
fn unpacked(gradient: Tensor, tensors: usize) -> Result<Vec<Option<Tensor>>> {
    let all = if tensors == 1 { vec![gradient] } else { gradient.f_unbind(1).or_error()? };
    Ok(all.into_iter().map(Some).collect())
}

/// Attention. Its inputs may be f64 too. Under [`autocast`](crate::autocast) it computes in that type, and returns it.
impl Ops {
    /// As [`network::groups`]. [`SparseTensor::groups`](crate::layers::SparseTensor::groups) keeps them with their grid.
    pub fn groups(&self, grids: &Grids, grouping: Grouping) -> Result<Groups> {
        network::groups(&self.on(grids.device())?.cx, grids, grouping)
    }

    /// As [`network::attention`]: `(V, H, D)`. Gradients reach the queries, keys and values. Autograd keeps those, the result,
    /// and a number for each row and head.
    ///
    /// ```
    /// # use cuscratch_network::Grouping;
    /// # use cuscratch_topology::{Curve, Transform};
    /// # use tch::{Tensor, kind::FLOAT_CPU};
    /// # let ops = cuscratch_torch::Ops::new();
    /// let grid = ops.from_points(&Tensor::rand([500, 3], FLOAT_CPU), Transform::new(0.05, 0.0)?)?;
    /// let patches = ops.groups(&grid, Grouping::patches(48, Curve::Hilbert))?;
    /// let qkv = Tensor::randn([grid.voxel_count() as i64, 3, 4, 16], FLOAT_CPU);
    /// assert_eq!(ops.attention(&patches, &qkv)?.size()[1..], [4, 16]);
    /// # Ok::<(), cuscratch_alloc::Error>(())
    /// ```
    pub fn attention<'a>(
        &self,
        groups: &network::Groups<impl ScratchBuffer>,
        qkv: impl Into<Qkv<'a>>,
    ) -> Result<Tensor> {
        let call = self.on(groups.device())?;
        let inputs = qkv.into().cast(&call)?;
        let given = Heads::new(&call, &inputs, groups.rows())?;
        let (mut result, softmax) = with_type!(given.kind, T => {
            let attended = network::attention(&call.cx, groups, given.views::<T>()?)?;
            (tensor(attended.values, &[given.rows, given.heads, given.width], &[])?, attended.softmax)
        });
        let (ops, inputs) = (self.clone(), Vec::from_iter(&inputs));
        if is_recorded(&inputs) {
            // It shares the result's version, so torch refuses the backward pass once that is changed in place.
            let kept = result.f_detach().or_error()?;
            attach(
                &inputs,
                &[&inputs[..], &[&kept]].concat(),
                &mut [&mut result],
                move |backward| {
                    let (call, upstream) = backward.single(&ops)?;
                    attention_backward(&call, &backward.saved, &softmax, upstream)
                },
            )?;
        }
        Ok(result)
    }

    /// As [`network::rotary`]: `(V, 3, H, D)`, for [`Self::attention`]. Gradients reach the queries, keys and values.
    pub fn rotary<'a>(
        &self,
        grids: &AnyGrids,
        qkv: impl Into<Qkv<'a>>,
        base: f64,
    ) -> Result<Tensor> {
        let call = self.over(grids)?;
        let inputs = qkv.into().cast(&call)?;
        let given = Heads::new(&call, &inputs, grids.rows())?;
        let mut result = with_type!(given.kind, T => {
            tensor(network::rotary(&call.cx, grids, given.views::<T>()?, base)?, &given.packed_shape(), &[])?
        });
        let inputs = Vec::from_iter(&inputs);
        if is_recorded(&inputs) {
            let (ops, grids, tensors) = (self.clone(), grids.snapshot(&call.cx)?, inputs.len());
            attach(&inputs, &[], &mut [&mut result], move |backward| {
                let (call, upstream) = backward.single(&ops)?;
                let given = Heads::new(&call, &[upstream.shallow_clone()], grids.rows())?;
                let gradient = with_type!(given.kind, T => {
                    let turned = network::rotary_backward(&call.cx, &grids, given.views::<T>()?, base)?;
                    tensor(turned, &given.packed_shape(), &[])?
                });
                unpacked(gradient, tensors)
            })?;
        }
        Ok(result)
    }
}

/// `saved` are the inputs, and then the result.
fn attention_backward(
    call: &Call,
    saved: &[Tensor],
    softmax: &Softmax,
    upstream: &Tensor,
) -> Result<Vec<Option<Tensor>>> {
    let (inputs, result) = saved.split_at(saved.len() - 1);
    let result = call.input("result", &result[0], KINDS)?;
    let given = Heads::new(call, inputs, result.shape[0])?;
    let upstream = call.input("upstream", upstream, &[given.kind])?;
    let gradient = with_type!(given.kind, T => {
        let (qkv, result, upstream) = (given.views::<T>()?, result.view()?, upstream.view()?);
        let gradient = network::attention_backward(&call.cx, qkv, result, softmax, upstream)?;
        tensor(gradient, &given.packed_shape(), &[])?
    });
    unpacked(gradient, inputs.len())
}
