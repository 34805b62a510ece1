//! Checkpoints of models that were written with spconv.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use cuscratch_alloc::{Error, Result};
use tch::nn::VarStore;
use tch::{TchError, Tensor};

use crate::call::OrError;

/// Fills every variable of `store` from a `state_dict` of spconv 2.2 or later, saved as safetensors.
///
/// spconv keeps a convolution's weight as `(out, Kx, Ky, Kz, in)`, with the axes in the order of its
/// indices' columns. Those are rearranged, and all other tensors are copied as they are. Tensors that
/// the store has no variable for are left out. If a variable is missing or has another shape, nothing
/// is changed. Read what [`VarStore::save`] wrote with [`VarStore::load`] instead.
pub fn load_spconv(store: &mut VarStore, path: impl AsRef<Path>) -> Result<()> {
    let fault = |reason: String| Error::format(Some(path.as_ref().into()), reason);
    let saved = Tensor::read_safetensors(&path).map_err(|error| match error {
        TchError::Io(cause) => Error::io(path.as_ref(), cause),
        _ => fault("it is not a whole safetensors file".into()),
    })?;
    let (saved, variables) =
        (HashMap::<_, _>::from_iter(saved), BTreeMap::from_iter(store.variables()));
    let shapes = Vec::from_iter(
        variables.iter().filter_map(|(name, ours)| Some((saved.get(name)?.size(), ours.size()))),
    );
    // Some shapes fit both layouts, so the others must tell. A dense layer has ours in either file.
    if shapes.iter().all(|(theirs, ours)| theirs == ours)
        && shapes
            .iter()
            .any(|(shape, _)| shape.len() == 5 && shape[2..].iter().any(|&side| side != shape[1]))
    {
        return Err(fault(
            "its weights are not in spconv's layout; `VarStore::load` reads them".into(),
        ));
    }
    let pairs = variables.into_iter().map(|(name, variable)| {
        let found = saved.get(&name).ok_or_else(|| fault(format!("it has no `{name}`")))?;
        let (theirs, ours) = (found.size(), variable.size());
        let values = rearranged(found, &ours).or_error()?;
        let wrong =
            || fault(format!("its `{name}` of {theirs:?} does not fit a variable of {ours:?}"));
        Ok((variable, values.ok_or_else(wrong)?))
    });
    let _untracked = tch::no_grad_guard();
    for (mut variable, values) in pairs.collect::<Result<Vec<_>>>()? {
        variable.f_copy_(&values).or_error()?;
    }
    Ok(())
}

/// `None` if it does not fit a variable of that shape.
fn rearranged(saved: &Tensor, shape: &[i64]) -> Result<Option<Tensor>, TchError> {
    match saved.size()[..] {
        // With a kernel and a stride of 1, spconv reads the same memory as an `(in, out)` matrix.
        [outputs, 1, 1, 1, inputs] if shape == [outputs, inputs] => {
            saved.f_reshape([inputs, outputs])?.f_transpose(0, 1).map(Some)
        }
        [outputs, x, y, z, inputs] if shape == [outputs, inputs, x, y, z] => {
            saved.f_permute([0, 4, 1, 2, 3]).map(Some)
        }
        ref same => Ok((same == shape).then(|| saved.shallow_clone())),
    }
}
