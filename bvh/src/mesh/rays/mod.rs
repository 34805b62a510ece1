//! Rays against faces.

mod cpu;
mod cuda;

use cuscratch_alloc::{
    AnyContext, Buffer, Context, DeviceBuffer, Error, Ragged, Result, ScratchBuffer, View,
};
use derive_setters::Setters;

use super::probes::Probes;
use super::tree::{MeshBvh, MeshTree};
use crate::members::Cloud;
use crate::{AnyArray, blank};

/// The part of each ray that counts: `origin + t * direction`, from `t_min` to `t_max`, both included.
#[derive(Clone, Copy, Debug, Setters)]
#[setters(prefix = "with_")]
#[non_exhaustive]
pub struct RayOptions {
    /// 0 or more. The default is 0.
    pub t_min: f32,
    /// The default is infinity.
    pub t_max: f32,
}

impl Default for RayOptions {
    fn default() -> Self {
        Self { t_min: 0.0, t_max: f32::INFINITY }
    }
}

impl RayOptions {
    #[doc(hidden)]
    pub fn check(self) -> Result<()> {
        let Self { t_min, t_max } = self;
        if !(0.0 <= t_min && t_min <= t_max) {
            return Err(Error::invalid(
                "t_min",
                format!("{t_min} is not from 0 to `t_max`, which is {t_max}"),
            ));
        }
        Ok(())
    }
}

/// The result of [`cast_rays`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Hits<const D: usize, O: ScratchBuffer = DeviceBuffer> {
    /// The hit is at `origin + t * direction`. A miss has infinity.
    pub t: Buffer<f32, O>,
    /// They count from the first face of the ray's member. A miss has -1.
    pub faces: Buffer<i64, O>,
    /// The weight of each of the face's corners in the hit. A miss has zeros.
    pub barycentric: Buffer<[f32; D], O>,
}

/// Where each ray first meets a face of its own member, from either side. Of faces that are equally near,
/// it is the lowest.
///
/// No ray passes between faces that share an edge or a vertex. One that lies in a face's plane misses
/// that face, and a direction of zero misses all. Rays are cast in the order given, and are fastest if
/// neighbours are alike. It takes no scratch for them. See [`build_mesh`](crate::build_mesh) for an example.
pub fn cast_rays<'a, const D: usize, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    tree: &MeshBvh<D, impl ScratchBuffer>,
    origins: impl Into<Ragged<'a, [f32; D]>>,
    directions: impl Into<View<'a, [f32; D]>>,
    options: RayOptions,
) -> Result<Hits<D, O>> {
    let (origins, cx) = (Cloud::new("origins", origins.into(), cx.stream())?, &cx.erase());
    let found =
        cast(cx, &tree.tree, &origins, directions.into().cast()?, options, Wanted::Nearest)?;
    Ok(Hits {
        t: found.t.downcast()?,
        faces: found.faces.downcast()?,
        barycentric: found.barycentric.cast()?.downcast()?,
    })
}

/// 1 for each ray that [`cast_rays`] would find a hit for, and else 0. A ray stops at the first face that it
/// finds, so this is the faster way to shadows and visibility.
pub fn any_hits<'a, const D: usize, S: ScratchBuffer, O: ScratchBuffer>(
    cx: &Context<S, O>,
    tree: &MeshBvh<D, impl ScratchBuffer>,
    origins: impl Into<Ragged<'a, [f32; D]>>,
    directions: impl Into<View<'a, [f32; D]>>,
    options: RayOptions,
) -> Result<Buffer<u8, O>> {
    let (origins, cx) = (Cloud::new("origins", origins.into(), cx.stream())?, &cx.erase());
    cast(cx, &tree.tree, &origins, directions.into().cast()?, options, Wanted::Any)?
        .flags
        .downcast()
}

#[derive(Clone, Copy, PartialEq)]
enum Wanted {
    Nearest,
    Any,
}

/// What is not wanted is empty.
struct Found {
    t: AnyArray<f32>,
    faces: AnyArray<i64>,
    barycentric: AnyArray<f32>,
    flags: AnyArray<u8>,
}

fn cast(
    cx: &AnyContext,
    tree: &MeshTree,
    origins: &Cloud<'_>,
    directions: View<'_, f32>,
    options: RayOptions,
    wanted: Wanted,
) -> Result<Found> {
    options.check()?;
    Probes::with(cx, tree, origins, Some(directions), |rays, alarm| {
        let hits = if wanted == Wanted::Nearest { rays.len() } else { 0 };
        let mut found = Found {
            t: blank(cx.output(), hits)?,
            faces: blank(cx.output(), hits)?,
            barycentric: blank(cx.output(), hits * tree.dimensions)?,
            flags: blank(cx.output(), rays.len() - hits)?,
        };
        match cx.stream().queue() {
            None => cpu::cast(rays, options, wanted, &mut found),
            Some(_) => cuda::cast(cx, rays, options, wanted, &mut found, alarm)?,
        }
        Ok(found)
    })
}
