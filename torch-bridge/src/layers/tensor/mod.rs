//! Features on a grid.

mod make;
mod members;

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use cuscratch_alloc::{Error, Result};
use cuscratch_network::Shape;
use cuscratch_topology::{AnyGrids, IndexBox};
use parking_lot::Mutex;
use tch::{Kind, Tensor};

use crate::call::{Call, OrError};
use crate::shim::attach;
use crate::shim::uninspected;
use crate::{Grid, Ops};

pub(super) type Site = cuscratch_network::internal::Site<Inputs>;

/// The points or voxels that a grid was made from.
pub(super) struct Inputs {
    /// The row of each.
    rows: Mutex<Tensor>,
    /// Whether some may be -1.
    has_gaps: bool,
}

/// `(V, C)` features on a batch of grids, with a row for each voxel.
///
/// The rows are in the grid's order, and not in that of the points or voxels that it was made from.
/// [`Self::at_inputs`] gives that order back. It also remembers the grids that strided layers have
/// left, so that a decoder finds them.
pub struct SparseTensor {
    pub(super) ops: Ops,
    pub(super) site: Arc<Site>,
    pub(super) features: Tensor,
}

impl SparseTensor {
    /// Fails unless `features` fit the site. Those of one channel may lack its axis.
    pub(super) fn at(ops: &Ops, site: Arc<Site>, features: Tensor) -> Result<Self> {
        let (call, rows) = (ops.on(site.grid.device())?, site.grid.rows() as i64);
        call.kind_of("features", &features, &[])?;
        let features = match features.size()[..] {
            [len, _] if len == rows => features,
            [len] if len == rows => features.f_unsqueeze(1).or_error()?,
            ref shape => {
                let reason = format!("its shape is {shape:?}, not [{rows}, C]");
                return Err(Error::invalid("features", reason));
            }
        };
        Ok(Self { ops: ops.clone(), site, features })
    }

    /// The result of a layer, whose features fit its site.
    pub(super) fn followed_by(&self, site: Arc<Site>, features: Tensor) -> Self {
        Self { ops: self.ops.clone(), site, features }
    }

    pub(super) fn call(&self) -> Result<Call> {
        self.ops.on(self.grid().device())
    }

    /// `(V, C)`.
    pub fn features(&self) -> &Tensor {
        &self.features
    }

    /// The voxels, member by member.
    pub fn grid(&self) -> &Grid {
        &self.site.grid
    }

    /// The sides of the box that it keeps to, if it was [given one](Self::with_shape).
    pub fn shape(&self) -> Option<[i64; 3]> {
        self.site.shape.map(Shape::sides)
    }

    /// `(V,)` int64: the member of each row.
    pub fn members(&self) -> Result<Tensor> {
        // A runner's padding rows are cut from its results, but until then they may serve as indices.
        match self.grid().is_planned() {
            true => uninspected(|| self.members_or_none()?.f_clamp_min(0).or_error()),
            false => self.members_or_none(),
        }
    }

    /// With -1 for padding rows.
    fn members_or_none(&self) -> Result<Tensor> {
        self.ops.row_members(AnyGrids::offsets(self.grid()), self.features.device())
    }

    /// `(V, 4)` int32, as spconv has them: each row's member, and then its voxel.
    pub fn indices(&self) -> Result<Tensor> {
        let (members, voxels) = (self.members()?, self.ops.coordinates(self.grid())?);
        let join = || Tensor::f_cat(&[members.f_to_kind(Kind::Int)?.f_unsqueeze(1)?, voxels], 1);
        join().or_error()
    }

    /// Another handle to the same features.
    pub fn shallow_clone(&self) -> Self {
        Self {
            ops: self.ops.clone(),
            site: self.site.clone(),
            features: self.features.shallow_clone(),
        }
    }

    /// Other features on the same voxels.
    pub fn with_features(&self, features: &Tensor) -> Result<Self> {
        Self::at(&self.ops, self.site.clone(), features.shallow_clone())
    }

    /// `change` of the features, on the same voxels. That is how tch's own layers apply. Those panic where they fail, which
    /// becomes an [`Error::Torch`] here.
    pub fn map(&self, change: impl FnOnce(&Tensor) -> Tensor) -> Result<Self> {
        let changed =
            catch_unwind(AssertUnwindSafe(|| change(&self.features))).map_err(|cause| {
                cause.downcast::<String>().map_or_else(|other| resume_unwind(other), Error::torch)
            })?;
        Self::at(&self.ops, self.site.clone(), changed)
    }

    /// The features of each point or voxel that this grid was made from, in their order and with
    /// their leading axes. It is an error on a grid that a layer made.
    pub fn at_inputs(&self) -> Result<Tensor> {
        let inputs = self.site.inputs.as_ref().ok_or_else(|| {
            let reason = "its grid was not made from points or voxels; undo any strides with \
                          `inverse_conv` or `unpool`, and bring it `onto` a tensor whose grid was";
            Error::invalid("x", reason)
        })?;
        let rows = inputs.rows.lock();
        let shape = [rows.size(), vec![self.features.size()[1]]].concat();
        gather(&self.features, &rows.f_flatten(0, -1).or_error()?, inputs.has_gaps)?
            .f_view(&shape[..])
            .or_error()
    }

    /// The features on the voxels of `other`, with zeros where this has none.
    pub fn onto(&self, other: &Self) -> Result<Self> {
        self.moved_to(other.site.clone())
    }

    fn moved_to(&self, site: Arc<Site>) -> Result<Self> {
        if site.grid.is(self.grid()) {
            return Ok(self.followed_by(site, self.features.shallow_clone()));
        }
        let own = self.site.lined_up_with(&site, "other")?;
        let features = self.ops.inject(&own, &site.grid, &self.features, 0.0)?;
        Ok(self.followed_by(site, features))
    }

    /// Only the rows for which `keep`, which is `(V,)` bool, is true.
    pub fn prune(&self, keep: &Tensor) -> Result<Self> {
        self.moved_to(self.site.on(self.ops.prune(self.grid(), keep)?).into())
    }

    /// Only the voxels in `bounds`.
    pub fn clip(&self, bounds: IndexBox) -> Result<Self> {
        self.moved_to(self.site.on(self.ops.clip(self.grid(), bounds)?).into())
    }

    /// The sum. On different grids it has the voxels of both, and a missing one counts as zeros.
    pub fn add(&self, other: &Self) -> Result<Self> {
        let (own, others) = (self.features.size()[1], other.features.size()[1]);
        if own != others {
            return Err(Error::invalid("other", format!("it has {others} channels, not {own}")));
        }
        Self::join(&[self, other], |both| both[0].f_add(&both[1]))
    }

    /// The channels of all, side by side. Different grids are joined as by [`Self::add`].
    pub fn cat(tensors: &[&Self]) -> Result<Self> {
        Self::join(tensors, |all| Tensor::f_cat(all, 1))
    }

    fn join(
        tensors: &[&Self],
        combine: impl FnOnce(&[Tensor]) -> Result<Tensor, tch::TchError>,
    ) -> Result<Self> {
        let first = tensors.first().ok_or_else(|| Error::invalid("tensors", "there are none"))?;
        let site =
            Site::union(&first.call()?.cx, &Vec::from_iter(tensors.iter().map(|x| &x.site)))?;
        let moved = tensors.iter().map(|x| Ok(x.moved_to(site.clone())?.features));
        let features = combine(&moved.collect::<Result<Vec<_>>>()?).or_error()?;
        Ok(first.followed_by(site, features))
    }

    /// `(B, C, X, Y, Z)` over its [shape](Self::with_shape), with zeros where no voxel is.
    pub fn dense(&self) -> Result<Tensor> {
        let reason =
            "it has no shape; give it one with `with_shape`, or call `to_dense` with a box";
        self.to_dense(self.site.shape.ok_or_else(|| Error::invalid("x", reason))?.bounds())
    }

    /// As [`Self::dense`], over any box. Voxels outside it are left out.
    pub fn to_dense(&self, bounds: IndexBox) -> Result<Tensor> {
        self.ops.to_dense(self.grid(), &self.features, bounds)
    }
}

/// `index_select` of rows. Its own gradient would be summed in the features' type, and a sum of ones
/// stops at 256 in bf16. If the rows may have gaps, -1 gives zeros.
fn gather(features: &Tensor, rows: &Tensor, has_gaps: bool) -> Result<Tensor> {
    if has_gaps {
        let with_zeros = || {
            let zeros = features
                .f_new_zeros([1, features.size()[1]], (features.kind(), features.device()))?;
            let all = Tensor::f_cat(&[features, &zeros], 0)?;
            Ok((rows.f_remainder_tensor(&Tensor::from(all.size()[0]))?, all))
        };
        let (rows, all) = uninspected(with_zeros).or_error()?;
        return uninspected(|| gather(&all, &rows, false));
    }
    let (kind, shape) = (features.kind(), features.size());
    if !matches!(kind, Kind::Half | Kind::BFloat16) {
        return features.f_index_select(0, rows).or_error();
    }
    let mut gathered =
        features.f_detach().and_then(|all| all.f_index_select(0, rows)).or_error()?;
    attach(&[features], &[rows], &mut [&mut gathered], move |backward| {
        let sum = |upstream: &Tensor| {
            let mut sums = Tensor::f_zeros(&shape[..], (Kind::Float, upstream.device()))?;
            sums.f_index_add_(0, &backward.saved[0], &upstream.f_to_kind(Kind::Float)?)?
                .f_to_kind(kind)
        };
        Ok(vec![backward.upstream[0].as_ref().map(sum).transpose().or_error()?])
    })?;
    Ok(gathered)
}

impl fmt::Debug for SparseTensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (shape, kind) = (self.features.size(), self.features.kind());
        write!(f, "SparseTensor({shape:?} {kind:?} on {:?})", self.grid())
    }
}
