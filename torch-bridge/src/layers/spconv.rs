//! Checkpoints of models that were written with spconv.

use std::collections::{BTreeMap, HashSet};
use std::ffi::CStr;
use std::path::Path;

use cuscratch_alloc::{Error, Result};
use cuscratch_network::internal::spconv_strides;
use tch::nn::VarStore;
use tch::{TchError, Tensor};

use crate::call::OrError;
use crate::shim::has_label;

/// The label of a sparse convolution's weight. Its shape alone may be that of a dense one's.
pub(super) const SPARSE_WEIGHT: &CStr = c"cuscratch's sparse weight";

type Tensors = BTreeMap<String, Tensor>;

/// Fills every variable of `store` from a `state_dict` of spconv 2.2 or later, saved as safetensors.
///
/// spconv keeps a convolution's weight as `(out, Kx, Ky, Kz, in)`, with the axes in the order of its
/// indices' columns. The weights of this module's layers are rearranged from that, and all other tensors
/// are copied as they are. A 2-D or 1-D weight fills a layer whose kernel is 1 along the other axes.
///
/// A variable that is missing or has another shape is an error. So is a tensor that is left over under
/// one of the model's paths, such as a bias that its layer lacks. Other tensors, such as those of a
/// detector's head, are left out. After an error nothing has changed.
///
/// Read what [`VarStore::save`] wrote with [`VarStore::load`] instead.
pub fn load_spconv(store: &mut VarStore, path: impl AsRef<Path>) -> Result<()> {
    let fault = |reason: String| Error::format(Some(path.as_ref().into()), reason);
    // tch gives one kind of error for a file that is missing and one that is broken.
    std::fs::File::open(&path).map_err(|cause| Error::io(path.as_ref(), cause))?;
    let saved = Tensor::read_safetensors(&path)
        .map_err(|_| fault("it is not a whole safetensors file".into()))?;
    let (saved, variables) = (Tensors::from_iter(saved), Tensors::from_iter(store.variables()));

    let mut pairs = Vec::new();
    for (name, variable) in &variables {
        let remedy =
            if name.ends_with("bias") { "; make that layer `with_bias(false)`" } else { "" };
        let found = saved.get(name).ok_or_else(|| fault(format!("it has no `{name}`{remedy}")))?;
        let (theirs, ours) = (found.size(), variable.size());
        let values = match has_label(variable, SPARSE_WEIGHT)? {
            true => rearranged(found, &ours).or_error()?,
            false => (theirs == ours).then(|| found.shallow_clone()),
        };
        let values = values.ok_or_else(|| {
            fault(match theirs == ours {
                true => {
                    format!("its `{name}` is not in spconv's layout; `VarStore::load` reads it")
                }
                false => format!("its `{name}` of {theirs:?} does not fit a variable of {ours:?}"),
            })
        })?;
        pairs.push((variable.shallow_clone(), values));
    }
    if let [first, others @ ..] = &left_over(&saved, &variables)[..] {
        let more =
            if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
        return Err(fault(format!(
            "the model has no variable for its `{first}`{more}; add the layer or its bias \
             (`with_bias`), or save the file without what you do not want"
        )));
    }
    let _untracked = tch::no_grad_guard();
    pairs.iter_mut().try_for_each(|(variable, values)| variable.f_copy_(values).or_error())
}

/// The paths that hold `name`, the innermost first. The last is the root, which is empty.
fn paths_of(name: &str) -> impl Iterator<Item = &str> {
    name.rmatch_indices('.').map(|(dot, _)| &name[..dot]).chain([""])
}

/// The saved tensors that have no variable, and lie beside one or under a path of the model's.
///
/// The model starts at the innermost path that holds all of it. So one stage of a checkpoint can be
/// loaded alone, and under the root lie other models too.
fn left_over<'a>(saved: &'a Tensors, variables: &Tensors) -> Vec<&'a str> {
    let holds_all = |path: &&str| variables.keys().all(|name| paths_of(name).any(|it| it == *path));
    let top = variables.keys().next().and_then(|name| paths_of(name).find(holds_all)).unwrap_or("");
    let all = variables.keys().flat_map(|name| paths_of(name));
    let own: HashSet<_> = all.filter(|path| path.len() >= top.len().max(1)).collect();
    let has_variables_at_root = variables.keys().any(|name| !name.contains('.'));
    let is_left_over = |name: &&str| {
        // torch's batch norm counts its steps, which no result depends on.
        let is_used = variables.contains_key(*name) || name.ends_with("num_batches_tracked");
        let is_at_root = has_variables_at_root && !name.contains('.');
        !is_used && (is_at_root || paths_of(name).any(|path| own.contains(path)))
    };
    saved.keys().map(String::as_str).filter(is_left_over).collect()
}

/// `None` if it does not fit a sparse layer's weight of that shape.
fn rearranged(saved: &Tensor, shape: &[i64]) -> Result<Option<Tensor>, TchError> {
    let strided = |strides: Vec<i64>| saved.f_contiguous()?.f_as_strided(shape, strides, None);
    spconv_strides(&saved.size(), shape).map(strided).transpose()
}
