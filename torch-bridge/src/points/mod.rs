//! The operators of `cuscratch_bvh`.

/// Evaluates `$body` with `$inner` as the tree, of whichever dimensions and type.
macro_rules! with_tree {
    ($tree:expr, $inner:ident => $body:expr) => {
        match $tree {
            $crate::points::Tree::Plane($inner) => $body,
            $crate::points::Tree::Space($inner) => $body,
            $crate::points::Tree::WidePlane($inner) => $body,
            $crate::points::Tree::WideSpace($inner) => $body,
        }
    };
}

/// The same for what takes only f32. Another tree returns an error.
macro_rules! with_f32_tree {
    ($bvh:expr, $inner:ident => $body:expr) => {
        match &*$bvh.tree {
            $crate::points::Tree::Plane($inner) => $body,
            $crate::points::Tree::Space($inner) => $body,
            _ => return Err($crate::points::not_f32()),
        }
    };
}

mod chamfer;
mod displaced;
mod fps;
mod knn;
mod lists;
mod mls;
mod normals;
mod radius;

use std::ops::RangeInclusive;
use std::sync::Arc;

pub use chamfer::Chamfer;
use cuscratch_alloc::{Device, Error, Offsets, Result};
use cuscratch_bvh::{self as bvh, BuildOptions};
pub use fps::Sampled;
pub use knn::Nearest;
pub use lists::NeighborLists;
pub(crate) use lists::Search;
pub use mls::Interpolated;
pub use normals::Normals;
pub use radius::Within;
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
    kind: Kind,
    options: BuildOptions,
}

#[derive(Debug)]
enum Tree {
    Plane(bvh::Bvh<2, TorchBuffer>),
    Space(bvh::Bvh<3, TorchBuffer>),
    WidePlane(bvh::Bvh<2, TorchBuffer, f64>),
    WideSpace(bvh::Bvh<3, TorchBuffer, f64>),
}

fn not_f32() -> Error {
    Error::invalid("points", "their dtype is Double, and displaced queries take only Float")
}

impl Bvh {
    /// Where each member's points start.
    pub fn offsets(&self) -> &Offsets {
        with_tree!(&*self.tree, tree => tree.offsets())
    }

    /// Where the tree is.
    pub fn device(&self) -> Device {
        with_tree!(&*self.tree, tree => tree.device())
    }

    /// 2 or 3.
    pub fn dimensions(&self) -> usize {
        if let Tree::Plane(_) | Tree::WidePlane(_) = *self.tree { 2 } else { 3 }
    }
}

impl Call {
    fn cloud(&self, argument: &'static str, points: Batch<'_>) -> Result<Rows<'_>> {
        self.rows(argument, points, &[Kind::Float], &[2, 3])
    }

    fn cloud_to_search(&self, points: Batch<'_>) -> Result<Rows<'_>> {
        self.rows("points", points, &[Kind::Float, Kind::Double], &[2, 3])
    }

    fn queries(&self, bvh: &Bvh, queries: Batch<'_>) -> Result<Rows<'_>> {
        self.rows("queries", queries, &[bvh.kind], &[bvh.dimensions()])
    }

    fn build(&self, points: &Rows<'_>, options: BuildOptions) -> Result<Bvh> {
        let (cx, kind) = (&self.cx, points.input.kind);
        let tree = match (points.width, kind) {
            (2, Kind::Float) => Tree::Plane(bvh::build_with(cx, points.ragged()?, options)?),
            (_, Kind::Float) => Tree::Space(bvh::build_with(cx, points.ragged()?, options)?),
            (2, _) => Tree::WidePlane(bvh::build_with(cx, points.ragged()?, options)?),
            _ => Tree::WideSpace(bvh::build_with(cx, points.ragged()?, options)?),
        };
        Ok(Bvh { tree: Arc::new(tree), leading: points.leading.clone(), kind, options })
    }
}

/// Points. They are f32, in 2 or 3 dimensions. The searches and MLS take f64 too, with queries of that type.
impl Ops {
    /// As [`bvh::build`]. No gradient reaches the points.
    pub fn build_bvh<'a>(&self, points: impl Into<Batch<'a>>) -> Result<Bvh> {
        self.build_bvh_with(points, BuildOptions::default())
    }

    /// As [`bvh::build_with`].
    pub fn build_bvh_with<'a>(
        &self,
        points: impl Into<Batch<'a>>,
        options: BuildOptions,
    ) -> Result<Bvh> {
        let points = points.into();
        let call = self.beside("points", points.tensor)?;
        call.build(&call.cloud_to_search(points)?, options)
    }

    /// Makes `bvh` a tree over `points`, with the options that it had. It is
    /// [rebuilt](bvh::Bvh::rebuild) in its own memory if they have its shape, dtype and offsets,
    /// and nothing else shares it.
    pub fn rebuild_bvh<'a>(&self, bvh: &mut Bvh, points: impl Into<Batch<'a>>) -> Result<()> {
        let call = self.on(bvh.device())?;
        let points = call.cloud_to_search(points.into())?;
        let fits = (&points.offsets, &points.leading, points.width, points.input.kind)
            == (bvh.offsets(), &bvh.leading, bvh.dimensions(), bvh.kind);
        match Arc::get_mut(&mut bvh.tree).filter(|_| fits) {
            Some(tree) => with_tree!(tree, tree => tree.rebuild(&call.cx, points.ragged()?)),
            None => call.build(&points, bvh.options).map(|built| *bvh = built),
        }
    }
}
