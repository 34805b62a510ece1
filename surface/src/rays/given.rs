//! A caller's rays, as both back ends read them.

use std::borrow::Cow;

use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::internal::Staged;
use cuscratch_alloc::{AnyContext, Fenced, Offsets, Ragged, Result, Stream, View};
use cuscratch_bvh::RayOptions;
use cuscratch_kernel::internal::{Alarm, Members, check_len};
use cuscratch_kernel::{DType, Ptr, Source, device_struct};
use cuscratch_topology::{AnyGrids, Point};
use glam::DVec3;

use super::stepper::LONGEST_LEG;
use crate::field::{self, Placement, check_positions, load_position};

/// Checked and fenced.
pub struct Rays<'a> {
    origins: Fenced<'a, u8>,
    directions: Fenced<'a, u8>,
    dtype: DType,
    offsets: Cow<'a, Offsets>,
    /// Of `t`.
    pub range: RayOptions,
}

/// One ray, in its member's voxels.
pub struct Aimed {
    /// That of the ray.
    pub member: usize,
    /// Centres are whole numbers.
    pub origin: DVec3,
    /// It has the length 1.
    pub way: DVec3,
    /// From the origin.
    pub stretch: [f64; 2],
    /// The length of the direction, in voxels.
    pub speed: f64,
    /// The same in the world.
    pub length: f64,
}

device_struct! {
    /// [`Rays`], as kernels read them.
    #[derive(Clone, Copy, Pod, Zeroable)]
    pub struct DeviceRays {
        origins: Ptr<u8>,
        directions: Ptr<u8>,
        placements: Ptr<Placement>,
        members: Members,
        range: [f32; 2],
        is_double: u64,
    }
}

/// What a program starts with whose rays step through grids: `Stepper` and `GivenRay`, and an alarm.
pub fn source() -> Source {
    Members::source(Alarm::source(field::plain_source()))
        .declare::<DeviceRays>()
        .constant("LONGEST_LEG", LONGEST_LEG)
        .code("stepper.cuh", include_str!("stepper.cuh"))
        .code("given.cuh", include_str!("given.cuh"))
}

impl<'a> Rays<'a> {
    /// Fails unless each origin has a direction.
    pub fn new<P: Point>(
        origins: Ragged<'a, P>,
        directions: View<'a, P>,
        range: RayOptions,
        stream: &'a Stream,
    ) -> Result<Self> {
        let (origins, offsets) = origins.split()?;
        check_len("directions", directions.len(), &[origins.len()])?;
        range.check()?;
        Ok(Self {
            origins: origins.cast()?.fence("origins", stream)?,
            directions: directions.cast()?.fence("directions", stream)?,
            dtype: P::DTYPE,
            offsets,
            range,
        })
    }

    /// How many there are.
    #[expect(clippy::len_without_is_empty, reason = "no caller asks")]
    pub fn len(&self) -> usize {
        self.offsets.total()
    }

    /// Fails unless they have a member for each grid.
    pub fn check_members(&self, grids: &AnyGrids) -> Result<()> {
        self.offsets.check_members("origins", "the batch of grids", grids.len())
    }

    /// On the host. `None` if the ray has no direction, or is not finite.
    pub fn aim(&self, grids: &AnyGrids, row: usize) -> Option<Aimed> {
        let member = self.offsets.as_slice().partition_point(|&start| start <= row) - 1;
        let placement = Placement::of(&grids.transforms()[member]);
        let [origin, direction] =
            [&self.origins, &self.directions].map(|all| load_position(all.host(), self.dtype, row));
        let (origin, step) =
            (placement.inverse() * (origin - placement.origin()), placement.inverse() * direction);
        let speed = step.length();
        let stretch = [self.range.t_min, self.range.t_max].map(|t| f64::from(t) * speed);
        let aimed = Aimed {
            member,
            origin,
            way: step * speed.recip(),
            stretch,
            speed,
            length: direction.length(),
        };
        (origin.is_finite() && speed.is_normal()).then_some(aimed)
    }

    /// The tables must outlive the launches.
    pub fn on_gpu(
        &self,
        cx: &AnyContext,
        grids: &AnyGrids,
    ) -> Result<(DeviceRays, [Staged<u64>; 2])> {
        let (members, offsets) = Members::upload(cx, self.offsets.as_slice())?;
        let (placements, table) = Placement::upload(cx, grids.transforms())?;
        let rays = DeviceRays {
            origins: (&self.origins).into(),
            directions: (&self.directions).into(),
            placements,
            members,
            range: [self.range.t_min, self.range.t_max],
            is_double: (self.dtype == DType::F64).into(),
        };
        Ok((rays, [offsets, table]))
    }

    /// Fails on the first ray that is not finite. On a GPU it copies them all, so it is for errors.
    pub fn find_non_finite(&self) -> Result<()> {
        check_positions("origins", &self.origins, self.dtype)?;
        check_positions("directions", &self.directions, self.dtype)
    }

    /// Each one's [`Aimed::speed`]. It copies them too.
    pub fn speeds(&self, grids: &AnyGrids) -> Result<Vec<f64>> {
        let directions: Vec<f64> = match self.dtype {
            DType::F64 => self.directions.cast()?.to_vec()?,
            _ => self.directions.cast::<f32>()?.to_vec()?.into_iter().map(f64::from).collect(),
        };
        let direction = |row: usize| DVec3::from_slice(&directions[3 * row..]);
        let members = self
            .offsets
            .ranges()
            .zip(grids.transforms().iter().map(|it| Placement::of(it).inverse()));
        Ok(members
            .flat_map(|(rows, inverse)| rows.map(move |row| (inverse * direction(row)).length()))
            .collect())
    }
}
