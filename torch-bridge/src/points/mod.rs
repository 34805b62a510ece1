//! The operators of `cuscratch_bvh`.

/// Evaluates `$body` with `$inner` as the 2-D or the 3-D tree.
macro_rules! with_tree {
    ($tree:expr, $inner:ident => $body:expr) => {
        match $tree {
            $crate::points::Tree::Plane($inner) => $body,
            $crate::points::Tree::Space($inner) => $body,
        }
    };
}

mod displaced;
mod fps;
mod knn;
mod mls;

use std::ops::RangeInclusive;
use std::sync::Arc;

use cuscratch_alloc::{Device, Offsets, Result};
use cuscratch_bvh as bvh;
pub use fps::Sampled;
pub use knn::Nearest;
pub use mls::Interpolated;
use tch::Kind;

use crate::batch::Rows;
use crate::call::Call;
use crate::{Batch, Ops, TorchBuffer};

/// The numbers of neighbours that a query can ask for.
pub const SUPPORTED_K: RangeInclusive<usize> = 1..=bvh::MAX_K;
/// The dimensions that points can have.
pub const SUPPORTED_DIMS: RangeInclusive<usize> = 2..=3;

/// A tree over one cloud, a batch of equal ones or a ragged batch. Made by [`Ops::build_bvh`].
///
/// It holds its own copy of the points. Clones share it, as do backward passes that are still due.
#[derive(Clone, Debug)]
pub struct Bvh {
    tree: Arc<Tree>,
    /// The shape of the points, but for the last axis.
    leading: Vec<usize>,
}

#[derive(Debug)]
enum Tree {
    Plane(bvh::Bvh<2, TorchBuffer>),
    Space(bvh::Bvh<3, TorchBuffer>),
}

impl Bvh {
    /// Where each sample's points start.
    pub fn offsets(&self) -> &Offsets {
        with_tree!(&*self.tree, tree => tree.offsets())
    }

    /// Where the tree is.
    pub fn device(&self) -> Device {
        with_tree!(&*self.tree, tree => tree.device())
    }

    /// 2 or 3.
    pub fn dimensions(&self) -> usize {
        if let Tree::Plane(_) = *self.tree { 2 } else { 3 }
    }
}

impl Call {
    fn cloud(&self, argument: &'static str, points: Batch<'_>) -> Result<Rows<'_>> {
        self.rows(argument, points, &[Kind::Float], &[2, 3])
    }

    fn queries(&self, bvh: &Bvh, queries: Batch<'_>) -> Result<Rows<'_>> {
        self.rows("queries", queries, &[Kind::Float], &[bvh.dimensions()])
    }

    fn build(&self, points: &Rows<'_>) -> Result<Bvh> {
        let tree = match points.width {
            2 => Tree::Plane(bvh::build(&self.cx, points.ragged()?)?),
            _ => Tree::Space(bvh::build(&self.cx, points.ragged()?)?),
        };
        Ok(Bvh { tree: Arc::new(tree), leading: points.leading.clone() })
    }
}

/// Points. They are f32, in 2 or 3 dimensions.
impl Ops {
    /// As [`bvh::build`]. No gradient reaches the points.
    pub fn build_bvh<'a>(&self, points: impl Into<Batch<'a>>) -> Result<Bvh> {
        let points = points.into();
        let call = self.beside("points", points.tensor)?;
        call.build(&call.cloud("points", points)?)
    }

    /// Makes `bvh` a tree over `points`. It is [rebuilt](bvh::Bvh::rebuild) in its own memory if
    /// they have its shape and offsets, and nothing else shares it.
    pub fn rebuild_bvh<'a>(&self, bvh: &mut Bvh, points: impl Into<Batch<'a>>) -> Result<()> {
        let call = self.on(bvh.device())?;
        let points = call.cloud("points", points.into())?;
        let fits = (&points.offsets, &points.leading, points.width)
            == (bvh.offsets(), &bvh.leading, bvh.dimensions());
        match Arc::get_mut(&mut bvh.tree).filter(|_| fits) {
            Some(tree) => with_tree!(tree, tree => tree.rebuild(&call.cx, points.ragged()?)),
            None => call.build(&points).map(|built| *bvh = built),
        }
    }
}
