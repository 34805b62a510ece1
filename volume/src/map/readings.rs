//! What sensors have measured, as a map takes it.

use std::borrow::Cow;

use cuscratch_alloc::{Error, Features, Offsets, Ragged, Result, View};
use cuscratch_kernel::internal::check_len;
use derive_setters::Setters;

use crate::Pose;

/// A pinhole camera. It looks along +z, with x to the right and y down, as in OpenCV and Open3D.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Camera {
    /// `fx`, `fy`, `cx` and `cy`, in pixels. Pixel (u, v) has its centre at those whole numbers.
    pub intrinsics: [f64; 4],
    /// From the camera to the world.
    pub pose: Pose,
}

impl Camera {
    /// From its fields.
    pub fn new(intrinsics: [f64; 4], pose: Pose) -> Self {
        Self { intrinsics, pose }
    }
}

/// Depth images of one size, for [`Map::fuse_depth`](crate::Map::fuse_depth).
#[derive(Clone, Copy, Debug, Setters)]
#[setters(prefix = "with_", strip_option)]
pub struct DepthFrames<'a> {
    #[setters(skip)]
    depth: View<'a, f32>,
    #[setters(skip)]
    size: [usize; 2],
    #[setters(skip)]
    cameras: &'a [Camera],
    /// A row for each pixel, with the map's channels.
    features: Option<Features<'a>>,
    /// A greater depth is no reading.
    max_depth: f32,
    /// Which frames belong to which member. A map of several members needs it.
    members: Option<&'a Offsets>,
}

impl<'a> DepthFrames<'a> {
    /// `depth` is `(frames, height, width)`, with a camera for each frame. A depth is the z of what a pixel sees, in the world's
    /// units. One that is not positive and finite is no reading.
    pub fn new(
        depth: impl Into<View<'a, f32>>,
        [height, width]: [usize; 2],
        cameras: &'a [Camera],
    ) -> Self {
        Self {
            depth: depth.into(),
            size: [height, width],
            cameras,
            features: None,
            max_depth: f32::INFINITY,
            members: None,
        }
    }

    pub(super) fn checked(self) -> Result<Readings<'a>> {
        let (frames, [height, width]) = (self.cameras.len(), self.size);
        let pixels = height.saturating_mul(width);
        if pixels > 0
            && self.depth.len().is_multiple_of(pixels)
            && self.depth.len() / pixels != frames
        {
            let reason = format!("there are {frames} for {} frames", self.depth.len() / pixels);
            return Err(Error::invalid("cameras", reason));
        }
        check_len("depth", self.depth.len(), &[frames, height, width])?;
        if height.max(width) > MOST_PIXELS_A_SIDE {
            return Err(Error::invalid(
                "depth",
                format!("a frame has more than {MOST_PIXELS_A_SIDE} pixels a side"),
            ));
        }
        for (frame, Camera { intrinsics: [fx, fy, cx, cy], .. }) in self.cameras.iter().enumerate()
        {
            // Anything wider than about 170 degrees comes from intrinsics that are not in pixels.
            let fits = |focal: &f64, centre: &f64, side: usize| {
                (*focal as f32).is_normal()
                    && centre.abs().max((side as f64 - centre).abs()) <= 12.0 * focal
                    && centre.is_finite()
            };
            if !(fits(fx, cx, width) && fits(fy, cy, height)) {
                let reason = format!(
                    "those of frame {frame} are {fx}, {fy}, {cx}, {cy}, which are not fx, fy, cx, cy in pixels for a frame of {width} x {height}"
                );
                return Err(Error::invalid("intrinsics", reason));
            }
            let off_centre = |[width, height]: [usize; 2]| {
                (cx / width as f64 - 0.5).abs().max((cy / height as f64 - 0.5).abs())
            };
            if off_centre([width, height]) > 0.1 && off_centre([height, width]) < 0.03 {
                let reason = format!(
                    "[{height}, {width}] is taken as the height and the width, but the centre {cx}, {cy} fits them the other way round"
                );
                return Err(Error::invalid("size", reason));
            }
        }
        Ok(Readings {
            values: self.depth,
            offsets: Cow::Owned(Offsets::uniform(frames, pixels)?),
            sensors: Sensors::Cameras(self.cameras, self.size),
            features: self.features,
            limit: check_limit("max_depth", self.max_depth)?,
            members: self.members,
        })
    }
}

/// Points that sensors have measured, for [`Map::fuse_scans`](crate::Map::fuse_scans).
#[derive(Clone, Copy, Debug, Setters)]
#[setters(prefix = "with_", strip_option)]
pub struct Scans<'a> {
    #[setters(skip)]
    points: Ragged<'a, [f32; 3]>,
    #[setters(skip)]
    poses: &'a [Pose],
    /// A row for each point, with the map's channels.
    features: Option<Features<'a>>,
    /// A point that is further from its sensor is no reading.
    max_range: f32,
    /// Which scans belong to which member. A map of several members needs it.
    members: Option<&'a Offsets>,
}

impl<'a> Scans<'a> {
    /// One scan, or several with their offsets, and a pose for each. Points are in their sensor's own frame. One that is at the
    /// sensor, or is not finite, is no reading.
    pub fn new(points: impl Into<Ragged<'a, [f32; 3]>>, poses: &'a [Pose]) -> Self {
        Self {
            points: points.into(),
            poses,
            features: None,
            max_range: f32::INFINITY,
            members: None,
        }
    }

    pub(super) fn checked(self) -> Result<Readings<'a>> {
        let (points, offsets) = self.points.split()?;
        if offsets.members() != self.poses.len() {
            return Err(Error::invalid(
                "poses",
                format!("there are {} for {} scans", self.poses.len(), offsets.members()),
            ));
        }
        if let Some(scan) = offsets.ranges().position(|rows| rows.len() > i32::MAX as usize) {
            return Err(Error::invalid("points", format!("scan {scan} has 2^31 or more")));
        }
        Ok(Readings {
            values: points.cast()?,
            offsets,
            sensors: Sensors::Scanners(self.poses),
            features: self.features,
            limit: check_limit("max_range", self.max_range)?,
            members: self.members,
        })
    }
}

const MOST_PIXELS_A_SIDE: usize = 1 << 15;

/// The limit leaves out what is infinite too.
fn check_limit(argument: &'static str, limit: f32) -> Result<f32> {
    match limit > 0.0 {
        true => Ok(limit.min(f32::MAX)),
        false => Err(Error::invalid(argument, format!("{limit} is not positive"))),
    }
}

/// Frames of either kind.
pub(super) struct Readings<'a> {
    /// A depth, or three coordinates, for each reading.
    pub(super) values: View<'a, f32>,
    /// Each frame's readings.
    pub(super) offsets: Cow<'a, Offsets>,
    pub(super) sensors: Sensors<'a>,
    pub(super) features: Option<Features<'a>>,
    pub(super) limit: f32,
    /// Each member's frames.
    pub(super) members: Option<&'a Offsets>,
}

/// One for each frame.
#[derive(Clone, Copy)]
pub(super) enum Sensors<'a> {
    /// With the frames' height and width.
    Cameras(&'a [Camera], [usize; 2]),
    Scanners(&'a [Pose]),
}

impl Sensors<'_> {
    pub(super) fn is_scanner(self) -> bool {
        matches!(self, Self::Scanners(_))
    }

    pub(super) fn pose(self, frame: usize) -> Pose {
        match self {
            Self::Cameras(cameras, _) => cameras[frame].pose,
            Self::Scanners(poses) => poses[frame],
        }
    }
}
