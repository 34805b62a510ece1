//! Maps that fuse readings.

use std::path::Path;

use cuscratch_alloc::{Features, Offsets, Result};
use cuscratch_topology::Transform;
use cuscratch_volume::{Camera, DepthFrames, Map, MapOptions, Pose, Scans};
use derive_setters::Setters;
use tch::{Kind, Tensor};

use crate::TorchBuffer;
use crate::call::{Call, Convert, Input, refuse_gradient, tensor};
use crate::streams::from_tch;
use crate::{Batch, Grid, Ops};

const NO_GRADIENT: &str = "no gradient passes through a map; detach it";

/// Settings of [`Ops::fuse_depth`] and [`Ops::fuse_scans`]. By default none is set.
#[derive(Clone, Copy, Debug, Default, Setters)]
#[setters(prefix = "with_", strip_option)]
#[non_exhaustive]
pub struct FuseOptions<'a> {
    /// For each pixel or point, with the map's channels as a last axis.
    pub features: Option<&'a Tensor>,
    /// A greater depth, or a point that is further from its sensor, is no reading.
    pub max_distance: Option<f32>,
    /// Which frames belong to which member. A map of several members needs it.
    pub members: Option<&'a Offsets>,
}

/// A [`cuscratch_volume::Fused`] with f32 tensors.
#[derive(Debug)]
#[non_exhaustive]
pub struct Fused {
    /// One grid for each member.
    pub grids: Grid,
    /// `(V,)`.
    pub distances: Tensor,
    /// `(V,)`.
    pub weights: Tensor,
    /// `(V, C)`.
    pub features: Tensor,
}

/// Checks a `(4, 4)` or `(F, 4, 4)` tensor of f32 or f64, as [`Pose::new`] does. On a GPU it waits for the host.
pub fn poses(matrices: &Tensor) -> Result<Vec<Pose>> {
    let call = Ops::new().beside("poses", matrices)?;
    call.kind_of("poses", matrices, &[Kind::Float, Kind::Double])?;
    let input = call.input("poses", &matrices.converted(Kind::Double)?, &[])?;
    if !matches!(input.shape[..], [4, 4] | [_, 4, 4]) {
        return Err(input.wrong_shape("[4, 4] or [F, 4, 4]"));
    }
    let checked = |(frame, rows)| {
        Pose::new(rows).map_err(|error| error.within(format_args!("frame {frame}")))
    };
    input.view()?.to_vec()?.into_iter().enumerate().map(checked).collect()
}

impl FuseOptions<'_> {
    fn features_on<'c>(&self, call: &'c Call) -> Result<Option<Input<'c>>> {
        let checked = |all| {
            refuse_gradient("features", all, NO_GRADIENT)
                .and_then(|()| call.floats("features", all))
        };
        self.features.map(checked).transpose()
    }
}

/// Maps. No gradient passes through one, so readings that require it are an error.
impl Ops {
    /// As [`Map::new`], in torch's pool.
    ///
    /// ```
    /// # use cuscratch_topology::Transform;
    /// # use cuscratch_volume::{Camera, Pose};
    /// # use tch::{Device, Tensor, kind::FLOAT_CPU};
    /// # let ops = cuscratch_torch::Ops::new();
    /// let mut map = ops.map(Transform::new(0.05, 0.0)?, Default::default(), Device::Cpu)?;
    /// let (wall, camera) = (Tensor::full([48, 64], 2.01, FLOAT_CPU), Camera::new([50.0, 50.0, 31.5, 23.5], Pose::IDENTITY));
    /// ops.fuse_depth(&mut map, &wall, &[camera], Default::default())?;
    /// let fused = ops.map_grid(&map)?;
    /// let mesh = ops.marching_cubes(&fused.grids, &fused.distances, 0.0)?;
    /// assert!((mesh.vertices.double_value(&[0, 2]) - 2.01).abs() < 1e-5);
    /// # Ok::<(), cuscratch_alloc::Error>(())
    /// ```
    pub fn map(
        &self,
        transforms: impl AsRef<[Transform]>,
        options: MapOptions,
        device: tch::Device,
    ) -> Result<Map<TorchBuffer>> {
        Map::new(&self.on(from_tch(device)?)?.cx, transforms, options)
    }

    /// As [`Map::fuse_depth`], of `(H, W)` or `(F, H, W)` depths in the world's units.
    pub fn fuse_depth(
        &self,
        map: &mut Map<TorchBuffer>,
        depth: &Tensor,
        cameras: &[Camera],
        options: FuseOptions<'_>,
    ) -> Result<()> {
        let call = self.on(map.device())?;
        refuse_gradient("depth", depth, NO_GRADIENT)?;
        let (depth, features) = (call.floats("depth", depth)?, options.features_on(&call)?);
        let (&[height, width] | &[_, height, width]) = &depth.shape[..] else {
            return Err(depth.wrong_shape("[H, W] or [F, H, W]"));
        };
        let mut frames = DepthFrames::new(depth.view()?, [height, width], cameras);
        frames = options.max_distance.into_iter().fold(frames, DepthFrames::with_max_depth);
        frames = options.members.into_iter().fold(frames, DepthFrames::with_members);
        frames = features_after(&features, &depth.shape)?
            .into_iter()
            .fold(frames, DepthFrames::with_features);
        map.fuse_depth(&call.cx, frames)
    }

    /// As [`Map::fuse_scans`]. Each member of `points`, which are f32 and in their sensor's own frame, is a scan.
    pub fn fuse_scans<'a>(
        &self,
        map: &mut Map<TorchBuffer>,
        points: impl Into<Batch<'a>>,
        poses: &[Pose],
        options: FuseOptions<'_>,
    ) -> Result<()> {
        let (call, points) = (self.on(map.device())?, points.into());
        refuse_gradient("points", points.tensor, NO_GRADIENT)?;
        let (points, features) =
            (call.rows("points", points, &[Kind::Float], &[3])?, options.features_on(&call)?);
        let mut scans = Scans::new(points.ragged()?, poses);
        scans = options.max_distance.into_iter().fold(scans, Scans::with_max_range);
        scans = options.members.into_iter().fold(scans, Scans::with_members);
        scans = features_after(&features, &points.leading)?
            .into_iter()
            .fold(scans, Scans::with_features);
        map.fuse_scans(&call.cx, scans)
    }

    /// As [`Map::grid`].
    pub fn map_grid(&self, map: &Map<TorchBuffer>) -> Result<Fused> {
        self.map_changes_since(map, 0)
    }

    /// As [`Map::changes_since`].
    pub fn map_changes_since(&self, map: &Map<TorchBuffer>, version: u64) -> Result<Fused> {
        let fused = map.changes_since(&self.on(map.device())?.cx, version)?;
        let rows = [fused.grids.voxel_count()];
        Ok(Fused {
            distances: tensor(fused.distances, &rows, &[])?,
            weights: tensor(fused.weights, &rows, &[])?,
            features: tensor(fused.features, &rows, &[map.options().channels])?,
            grids: fused.grids.into(),
        })
    }

    /// As [`Map::save`].
    pub fn save_map(&self, map: &Map<TorchBuffer>, path: impl AsRef<Path>) -> Result<()> {
        map.save(&self.on(map.device())?.cx, path)
    }

    /// As [`Map::load`], into torch's pool.
    pub fn load_map(
        &self,
        path: impl AsRef<Path>,
        device: tch::Device,
    ) -> Result<Map<TorchBuffer>> {
        Map::load(&self.on(from_tch(device)?)?.cx, path)
    }
}

fn features_after<'a>(
    features: &'a Option<Input<'_>>,
    leading: &[usize],
) -> Result<Option<Features<'a>>> {
    features.as_ref().map(|all| all.features(leading)).transpose()
}
