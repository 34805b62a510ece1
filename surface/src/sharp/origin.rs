//! The meshes that a band was made from.

use std::cmp::Reverse;
use std::sync::Arc;

use crate::combine::Boolean;
use crate::faces::Faces;

/// One mesh of a list that is read from first to last, as in `((a + b) - c) * d`.
///
/// Few edges between voxels are crossed by more than one mesh, and only there does the order matter.
#[derive(Clone)]
pub(crate) struct Origin {
    pub(super) faces: Arc<Faces>,
    /// Its inside is the band's outside.
    pub(super) is_negated: bool,
    /// It limits the solid of those before it, and does not add to it.
    pub(super) is_limit: bool,
}

impl Origin {
    pub(crate) fn new(faces: Arc<Faces>) -> Self {
        Self { faces, is_negated: false, is_limit: false }
    }

    /// Those of a boolean's result. The longer list comes first, so the order is right if the other has one mesh.
    pub(crate) fn combined(a: &[Self], b: &[Self], boolean: Boolean) -> Vec<Self> {
        let negates = boolean == Boolean::Difference;
        let of_b = b.iter().map(|origin| Self {
            faces: origin.faces.clone(),
            is_negated: origin.is_negated != negates,
            is_limit: origin.is_limit != negates,
        });
        let mut lists = [a.to_vec(), of_b.collect()];
        lists.sort_by_key(|list| Reverse(list.len()));
        if let Some(first) = lists[1].first_mut() {
            first.is_limit = boolean != Boolean::Union;
        }
        lists.concat()
    }
}
