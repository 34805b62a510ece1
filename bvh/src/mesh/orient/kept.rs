//! The oriented copy that a tree keeps for its signs.

use std::sync::Arc;

use cuscratch_alloc::{AnyContext, AnyPool, Result, Stream};
use parking_lot::Mutex;

use crate::blank;
use crate::mesh::tree::MeshTree;

pub(in crate::mesh) struct Oriented {
    /// That of the tree's memory. `None` once a graph writes the tree, whose replays the host does not see.
    pool: Option<AnyPool>,
    copy: Mutex<Option<Arc<MeshTree>>>,
}

fn is_capturing(stream: &Stream) -> Result<bool> {
    stream.queue().map_or(Ok(false), |queue| queue.is_capturing())
}

impl Oriented {
    /// For a tree that `cx` has built.
    pub(in crate::mesh) fn new(cx: &AnyContext) -> Result<Self> {
        let pool = (!is_capturing(cx.stream())?).then(|| cx.output().pool().clone());
        Ok(Self { pool, copy: Mutex::default() })
    }

    /// For a tree that is refitted on `stream`.
    pub(in crate::mesh) fn forget(&mut self, stream: &Stream) -> Result<()> {
        *self.copy.get_mut() = None;
        if is_capturing(stream)? {
            self.pool = None;
        }
        Ok(())
    }

    /// A graph gets a copy of its own, since it may outlive the one that is kept.
    pub(in crate::mesh) fn of(&self, cx: &AnyContext, tree: &MeshTree) -> Result<Arc<MeshTree>> {
        let (Some(pool), false) = (&self.pool, is_capturing(cx.stream())?) else {
            return oriented_copy(&cx.with_output_in_scratch(), tree);
        };
        let mut kept = self.copy.lock();
        let make = || oriented_copy(&cx.with_output_in(pool.clone()), tree);
        let copy = kept.clone().map_or_else(make, Ok)?;
        Ok(kept.insert(copy).clone())
    }
}

fn oriented_copy(cx: &AnyContext, tree: &MeshTree) -> Result<Arc<MeshTree>> {
    let (_fence, output) = (tree.fence(cx.stream())?, cx.output());
    let mut copy = MeshTree {
        bounds: output.upload(&tree.bounds)?,
        discs: blank(output, tree.discs.len())?,
        moments: blank(output, tree.moments.len())?,
        wide_nodes: blank(output, 0)?,
        facets: output.upload(&tree.facets)?,
        homes: output.upload(&tree.homes)?,
        corners: output.upload(&tree.corners)?,
        vertices: output.upload(&tree.vertices)?,
        face_offsets: tree.face_offsets.clone(),
        vertex_offsets: tree.vertex_offsets.clone(),
        ..*tree
    };
    copy.orient(cx)?;
    Ok(copy.into())
}
