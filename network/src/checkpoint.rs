//! Reading a trained model's parameters without libtorch.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::{fmt, fs};

use cuscratch_alloc::{Error, Result};
use safetensors::{Dtype, SafeTensors};

use crate::{DType, Direction};

/// The `state_dict` of a model of spconv 2.2 or later, saved as safetensors. It gives parameters as f32.
pub struct Checkpoint {
    path: PathBuf,
    tensors: HashMap<String, Saved>,
}

struct Saved {
    shape: Vec<i64>,
    dtype: Dtype,
    /// The file does not align them.
    words: Vec<u64>,
}

impl Checkpoint {
    /// Reads the whole file.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref().to_owned();
        let bytes = fs::read(&path).map_err(|cause| Error::io(&path, cause))?;
        let file = SafeTensors::deserialize(&bytes).map_err(|cause| {
            Error::format(
                Some(path.clone()),
                format!("it is not a whole safetensors file ({cause})"),
            )
        })?;
        let tensors = file.iter().map(|(name, tensor)| {
            let shape = tensor.shape().iter().map(|&side| side as i64).collect();
            let words = bytemuck::pod_collect_to_vec(tensor.data());
            (name.to_owned(), Saved { shape, dtype: tensor.dtype(), words })
        });
        Ok(Self { tensors: tensors.collect(), path })
    }

    /// Whether it has a tensor of that name, such as a layer's bias.
    pub fn contains(&self, name: &str) -> bool {
        self.tensors.contains_key(name)
    }

    /// A tensor as it was saved, such as a bias or a norm's parameter. Fails unless it has that shape.
    pub fn tensor(&self, name: &str, shape: &[i64]) -> Result<Vec<f32>> {
        self.values(name, shape, |saved| (saved == shape).then(|| strides_of(shape)))
    }

    /// A sparse convolution's weight, as [`Filter::new`](crate::Filter::new) takes it in that `direction`. `shape` is `(outputs,
    /// inputs, Kx, Ky, Kz)`, with the inputs first for a transposed one, or only the first two for a kernel and a stride of 1.
    pub fn sparse_weight(
        &self,
        name: &str,
        shape: &[i64],
        direction: Direction,
    ) -> Result<Vec<f32>> {
        let turned = |mut axes: Vec<i64>| {
            if direction == Direction::Transposed && axes.len() > 1 {
                axes.swap(0, 1);
            }
            axes
        };
        self.values(name, shape, |saved| spconv_strides(saved, &turned(shape.to_vec())).map(turned))
    }

    fn values(
        &self,
        name: &str,
        shape: &[i64],
        strides: impl FnOnce(&[i64]) -> Option<Vec<i64>>,
    ) -> Result<Vec<f32>> {
        let fault = |reason: String| Error::format(Some(self.path.clone()), reason);
        let saved = self.tensors.get(name).ok_or_else(|| fault(format!("it has no `{name}`")))?;
        let dtype = match saved.dtype {
            Dtype::F16 => DType::F16,
            Dtype::BF16 => DType::Bf16,
            Dtype::F32 => DType::F32,
            Dtype::F64 => DType::F64,
            other => return Err(fault(format!("its `{name}` holds {other}, not floats"))),
        };
        let strides = strides(&saved.shape).ok_or_else(|| {
            fault(format!(
                "its `{name}` of {:?} does not fit a parameter of {shape:?}",
                saved.shape
            ))
        })?;
        let places = shape.iter().zip(strides).fold(vec![0], |starts, (&side, stride)| {
            starts
                .into_iter()
                .flat_map(|start| (0..side).map(move |at| start + at * stride))
                .collect()
        });
        let bytes = bytemuck::cast_slice(&saved.words);
        Ok(places.into_iter().map(|place| dtype.read(bytes, place as usize) as f32).collect())
    }
}

impl fmt::Debug for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Checkpoint({} tensors from {})", self.tensors.len(), self.path.display())
    }
}

/// Those of a contiguous tensor.
fn strides_of(shape: &[i64]) -> Vec<i64> {
    (1..=shape.len()).map(|axis| shape[axis..].iter().product()).collect()
}

/// The strides with which a sparse layer's weight of `shape` lies in one that spconv has `saved`, as
/// `(out, Kx, Ky, Kz, in)` or with fewer axes of taps. `None` if the two do not fit.
pub fn spconv_strides(saved: &[i64], shape: &[i64]) -> Option<Vec<i64>> {
    let (&[outputs, ref sides @ .., inputs], Some((channels, kernel))) =
        (saved, shape.split_at_checked(2))
    else {
        return None;
    };
    if channels != [outputs, inputs] || !(1..=3).contains(&sides.len()) {
        return None;
    }
    if kernel.is_empty() && sides.iter().all(|&side| side == 1) {
        // With a kernel and a stride of 1, spconv reads the same memory as an `(in, out)` matrix.
        return Some(vec![1, outputs]);
    }
    // The kernel has the saved sides in their order, and 1 along any other axis.
    let mut unmatched = sides.iter().peekable();
    let is_padded = kernel.iter().all(|side| unmatched.next_if_eq(&side).is_some() || *side == 1);
    (is_padded && unmatched.next().is_none()).then(|| {
        let mut strides = strides_of(&[&[outputs], kernel, &[inputs]].concat());
        strides[1..].rotate_right(1);
        strides
    })
}
