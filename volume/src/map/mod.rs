//! A map of truncated signed distances, which grows as readings are fused into it.

mod export;
mod file;
mod fuse;
mod readings;
mod store;

use std::fmt;
use std::marker::PhantomData;

use cuscratch_alloc::{
    Allocator, AnyBuffer, Buffer, Context, Device, DeviceBuffer, Error, Result, ScratchBuffer,
};
use cuscratch_topology::{GridBatch, Transform};
use derive_setters::Setters;
pub use readings::{Camera, DepthFrames, Scans};
use store::{MOST_MEMBERS, Store};

use crate::Coord;

const MOST_TRUNCATION: f32 = 32.0;
const MOST_CHANNELS: usize = 4096;
/// Up to here an f32 counts in ones.
const MOST_WEIGHT: f32 = 16_777_216.0;

/// Settings of a [`Map`].
#[derive(Clone, Copy, Debug, PartialEq, Setters)]
#[setters(prefix = "with_")]
#[non_exhaustive]
pub struct MapOptions {
    /// How far from a reading the distances reach, in voxels: from 1 to 32. The default is 4. It should exceed the sensor's noise.
    pub truncation: f32,
    /// The most readings that a voxel's past counts for. The default is 32. What has moved away fades within about so many frames.
    pub max_weight: f32,
    /// The features of each reading and each voxel, such as 3 for colours. The default is 0.
    pub channels: usize,
}

impl Default for MapOptions {
    fn default() -> Self {
        Self { truncation: 4.0, max_weight: 32.0, channels: 0 }
    }
}

/// The distances to what sensors have seen, with its colours or other features, for each member of a batch.
///
/// It keeps whole leaves of 8³ voxels behind a hash table, so a frame's cost follows what the frame sees. A leaf takes 4 KiB, and
/// 2 KiB more for each channel. A member reaches about a million voxels to each side of its first sensor. Both back ends give the
/// same bits. See [the crate](crate) for an example.
pub struct Map<O: ScratchBuffer = DeviceBuffer> {
    state: State,
    buffer_type: PhantomData<O>,
}

/// A [`Map`] whose buffer type is hidden.
struct State {
    transforms: Vec<Transform>,
    options: MapOptions,
    /// The leaf from which each member's keys count, once it has any.
    homes: Vec<Option<Coord>>,
    store: Store,
    version: u64,
}

/// The voxels of a [`Map`] that have been seen.
#[derive(Debug)]
#[non_exhaustive]
pub struct Fused<O: ScratchBuffer = DeviceBuffer> {
    /// With the distances, marching cubes and rays take them as they are.
    pub grids: GridBatch<O>,
    /// In the world's units: positive in front of a surface, and negative behind it.
    pub distances: Buffer<f32, O>,
    /// How many readings each voxel has taken, up to [`MapOptions::max_weight`].
    pub weights: Buffer<f32, O>,
    /// `(rows, channels)`.
    pub features: Buffer<f32, O>,
}

impl<O: ScratchBuffer> Map<O> {
    /// An empty map with a member for each of `transforms`, whose voxels must be cubes.
    ///
    /// Its memory always comes from this context's pool for results. Later calls may have other pools, and any stream of that
    /// device.
    pub fn new<S: ScratchBuffer>(
        cx: &Context<S, O>,
        transforms: impl AsRef<[Transform]>,
        options: MapOptions,
    ) -> Result<Self> {
        State::empty(&cx.output().erase(), transforms.as_ref(), options).map(Self::of)
    }

    fn of(state: State) -> Self {
        Self { state, buffer_type: PhantomData }
    }

    /// Fuses depth frames, one after another.
    ///
    /// The map gains the leaves within the truncation of each reading. Each of its voxels in view takes `d = depth - z` from the
    /// nearest pixel. If `d > -truncation`, then `min(d, truncation)` and the pixel's features enter its running means. So leaves
    /// in front of a reading are updated too, and what has moved away fades.
    ///
    /// It waits for the host once for each frame of a member, and again where the table grows. A frame that fails leaves no trace, and
    /// those before it stay fused. A reading more than 65,536 voxels away is an error. So is a frame that adds more than
    /// [the limit](Context::with_max_bytes), which by default is a leaf for every two pixels, or 65,536 leaves if that is more.
    pub fn fuse_depth<S: ScratchBuffer, R: ScratchBuffer>(
        &mut self,
        cx: &Context<S, R>,
        frames: DepthFrames<'_>,
    ) -> Result<()> {
        fuse::all(&cx.erase(), &mut self.state, &frames.checked()?)
    }

    /// Fuses scans, such as LiDAR sweeps, one after another.
    ///
    /// It is [`Self::fuse_depth`] for the voxels along each ray from the sensor to a point. `d` is measured along the ray, and each
    /// ray is a reading of its own. Its scratch is twice the size of the leaves that the rays meet.
    pub fn fuse_scans<S: ScratchBuffer, R: ScratchBuffer>(
        &mut self,
        cx: &Context<S, R>,
        scans: Scans<'_>,
    ) -> Result<()> {
        fuse::all(&cx.erase(), &mut self.state, &scans.checked()?)
    }

    /// All voxels that have been seen, as grids with rows. It waits for the host five times.
    pub fn grid<S: ScratchBuffer, R: ScratchBuffer>(&self, cx: &Context<S, R>) -> Result<Fused<R>> {
        self.changes_since(cx, 0)
    }

    /// The same for the leaves that have changed since the map had this [`version`](Self::version).
    ///
    /// They come with one layer of the voxels around them, so marching cubes gives every triangle that has changed.
    pub fn changes_since<S: ScratchBuffer, R: ScratchBuffer>(
        &self,
        cx: &Context<S, R>,
        version: u64,
    ) -> Result<Fused<R>> {
        let Fused { grids, distances, weights, features } =
            export::since(&cx.erase(), &self.state, version)?;
        Ok(Fused {
            grids: GridBatch::from_erased(grids),
            distances: distances.downcast()?,
            weights: weights.downcast()?,
            features: features.downcast()?,
        })
    }

    /// It rises as frames are fused. A new map has 0. One that was loaded has that of the saved one, and counts all its leaves as changed then.
    pub fn version(&self) -> u64 {
        self.state.version
    }

    /// Those that it was made with.
    pub fn options(&self) -> MapOptions {
        self.state.options
    }

    /// One for each member.
    pub fn transforms(&self) -> &[Transform] {
        &self.state.transforms
    }

    /// Where its memory is.
    pub fn device(&self) -> Device {
        self.state.store.device()
    }
}

impl State {
    fn empty(
        allocator: &Allocator<AnyBuffer>,
        transforms: &[Transform],
        options: MapOptions,
    ) -> Result<Self> {
        let MapOptions { truncation, max_weight, channels } = options;
        if !(1.0..=MOST_TRUNCATION).contains(&truncation) {
            let reason =
                format!("{truncation} is not from 1 to {MOST_TRUNCATION}; it counts voxels");
            return Err(Error::invalid("truncation", reason));
        }
        if !(1.0..=MOST_WEIGHT).contains(&max_weight) {
            return Err(Error::invalid(
                "max_weight",
                format!("{max_weight} is not from 1 to {MOST_WEIGHT}"),
            ));
        }
        if channels > MOST_CHANNELS {
            return Err(Error::invalid(
                "channels",
                format!("{channels} are more than {MOST_CHANNELS}"),
            ));
        }
        if !(1..=MOST_MEMBERS).contains(&transforms.len()) {
            let reason = format!(
                "there are {}, and a map has 1 to {MOST_MEMBERS} members",
                transforms.len()
            );
            return Err(Error::invalid("transforms", reason));
        }
        for (member, transform) in transforms.iter().enumerate() {
            let size = transform.voxel_size()[0];
            if transform.voxel_size() != [size; 3] || transform.axes() != Transform::IDENTITY.axes()
            {
                let reason =
                    format!("the voxels of member {member} are not cubes along x, y and z");
                return Err(Error::invalid("transforms", reason));
            }
            if !(1e-20..=1e20).contains(&size) {
                return Err(Error::invalid(
                    "voxel_size",
                    format!("{size:e} is not from 1e-20 to 1e20"),
                ));
            }
        }
        let (homes, store) = (vec![None; transforms.len()], Store::new(allocator, channels)?);
        Ok(Self { transforms: transforms.to_vec(), options, homes, store, version: 0 })
    }
}

impl<O: ScratchBuffer> fmt::Debug for Map<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Map({} members, {} leaves, on {})",
            self.state.transforms.len(),
            self.state.store.leaves(),
            self.device()
        )
    }
}
