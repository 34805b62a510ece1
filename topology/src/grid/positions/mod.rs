//! Ragged rows that each name a voxel: its coordinates, or a point in it.

mod placed;

use std::ops::Range;

use bytemuck::{Pod, Zeroable};
use cuscratch_alloc::internal::Staged;
use cuscratch_alloc::{AnyContext, Error, Fenced, Offsets, Result, Stream, View};
use cuscratch_kernel::internal::{Members, upload_words};
use cuscratch_kernel::{DType, Ptr, Source, device_struct};
pub(crate) use placed::Placed;
use rayon::prelude::*;

use crate::runner::LiveRows;
use crate::{Coord, Transform};

/// Their voxels stay in the first cache.
const ROWS_PER_RUN: usize = 1024;

/// Where a padding row counts as lying: beyond every voxel.
const FAR_AWAY: f64 = 1e30;

/// In x, it says that a row of coordinates names no voxel.
pub const NO_VOXEL: i32 = i32::MIN;

/// A voxel's coordinates, or [`NO_VOXEL`].
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub(crate) struct SomeIjk(Coord);

impl Row for SomeIjk {
    const KIND: Kind = Kind::SomeIjk;
}

/// A position in the world: `[f32; 3]` or `[f64; 3]`.
pub trait Point: sealed::Row {
    /// The type of its coordinates.
    const DTYPE: DType;
}

impl Point for [f32; 3] {
    const DTYPE: DType = DType::F32;
}

impl Point for [f64; 3] {
    const DTYPE: DType = DType::F64;
}

pub(crate) mod sealed {
    use cuscratch_kernel::DType;

    /// How a row names its voxel.
    #[derive(Clone, Copy, Debug, PartialEq)]
    pub enum Kind {
        Ijk,
        SomeIjk,
        Point(DType),
    }

    pub trait Row: bytemuck::Pod {
        const KIND: Kind;
    }

    impl Row for [i32; 3] {
        const KIND: Kind = Kind::Ijk;
    }

    impl Row for [f32; 3] {
        const KIND: Kind = Kind::Point(DType::F32);
    }

    impl Row for [f64; 3] {
        const KIND: Kind = Kind::Point(DType::F64);
    }
}

use sealed::{Kind, Row};

impl Kind {
    fn check(self, transforms: &[Transform], argument: &'static str) -> Result<()> {
        if self.is_point() { Transform::check_aligned(transforms, argument) } else { Ok(()) }
    }

    fn is_point(self) -> bool {
        matches!(self, Self::Point(_))
    }

    fn argument(self) -> &'static str {
        if self == Self::Ijk { "ijk" } else { "points" }
    }

    /// For kernels.
    fn code(self) -> u32 {
        match self {
            Self::Ijk => u32::MAX,
            Self::SomeIjk => u32::MAX - 1,
            Self::Point(dtype) => dtype as u32,
        }
    }
}

/// Why a point has no voxel.
#[derive(Clone, Copy)]
pub(crate) enum Fault {
    NonFinite,
    OutOfRange,
}

impl Fault {
    /// From the complement of the first row with each fault, or 0, as kernels note them.
    pub(crate) fn first(non_finite: u64, out_of_range: u64) -> Option<Error> {
        let faults = [(non_finite, Self::NonFinite), (out_of_range, Self::OutOfRange)];
        let (row, fault) = faults.into_iter().filter(|f| f.0 != 0).max_by_key(|f| f.0)?;
        Some(fault.at(!row as usize))
    }

    pub(crate) fn at(self, row: usize) -> Error {
        match self {
            Self::NonFinite => Error::non_finite("points", row),
            Self::OutOfRange => Error::out_of_range(format!("the voxel of row {row} of `points`")),
        }
    }
}

device_struct! {
    /// Where one member's voxels lie.
    #[derive(Clone, Copy, Pod, Zeroable)]
    pub(crate) struct Frame {
        origin: [f64; 3],
        voxel_size: [f64; 3],
    }

    /// Consecutive members of [`Positions`], as kernels see them.
    #[derive(Clone, Copy, Pod, Zeroable)]
    pub(crate) struct Rows {
        bytes: Ptr<u8>,
        members: Members,
        first: u64,
        end: u64,
        frame: Frame,
        /// Null if `frame` serves every member, which then needs no upload.
        frames: Ptr<Frame>,
        kind: u64,
        /// How many rows are no padding. Null if all.
        live: Ptr<u64>,
    }
}

impl Rows {
    pub(crate) fn len(&self) -> usize {
        (self.end - self.first) as usize
    }
}

pub(crate) fn source(base: Source) -> Source {
    Members::source(base)
        .declare::<Rows>()
        .constant("ROWS_OF_IJK", Kind::Ijk.code())
        .constant("ROWS_OF_SOME_IJK", Kind::SomeIjk.code())
        .constant("NO_VOXEL_X", NO_VOXEL)
        .constant("FAR_AWAY", FAR_AWAY)
        .constant("ROWS_OF_F32", Kind::Point(DType::F32).code())
        .code("positions.cuh", include_str!("positions.cuh"))
}

/// Rows that are fenced for one stream, with an offset and a transform for each member.
pub(crate) struct Positions<'a> {
    bytes: Fenced<'a, u8>,
    kind: Kind,
    offsets: &'a Offsets,
    transforms: &'a [Transform],
    live: LiveRows,
}

impl<'a> Positions<'a> {
    pub(crate) fn new<R: Row>(
        rows: View<'a, R>,
        offsets: &'a Offsets,
        transforms: &'a [Transform],
        stream: &'a Stream,
    ) -> Result<Self> {
        debug_assert_eq!(offsets.members(), transforms.len());
        R::KIND.check(transforms, "transforms")?;
        Ok(Self {
            bytes: rows.cast()?.fence(R::KIND.argument(), stream)?,
            kind: R::KIND,
            offsets,
            transforms,
            live: LiveRows::of(stream.device(), offsets),
        })
    }

    pub(crate) fn len(&self) -> usize {
        self.offsets.total()
    }

    /// Describes `members`, of which there must be some. The tables must outlive the launches.
    pub(crate) fn upload(
        &self,
        cx: &AnyContext,
        members: Range<usize>,
    ) -> Result<(Rows, [Staged<u64>; 2])> {
        let entries = &self.offsets.as_slice()[members.start..=members.end];
        let transforms = &self.transforms[members];
        let frame = |of: &Transform| Frame { origin: of.origin(), voxel_size: of.voxel_size() };
        let is_shared = !self.kind.is_point() || transforms.iter().all(|t| *t == transforms[0]);
        let frames = if is_shared { Vec::new() } else { transforms.iter().map(frame).collect() };
        let frames = upload_words(cx, bytemuck::cast_slice(&frames).to_vec())?;
        let (members, offsets) = Members::upload(cx, entries)?;
        let rows = Rows {
            bytes: (&self.bytes).into(),
            members,
            first: entries[0] as u64,
            end: entries[transforms.len()] as u64,
            frame: frame(&transforms[0]),
            frames: if is_shared { Ptr::NULL } else { Ptr::at(frames.device_ptr()) },
            kind: self.kind.code().into(),
            live: self.live.on_gpu(),
        };
        Ok((rows, [offsets, frames]))
    }

    /// On the host: each row's member, counted from the first of `members`, its number and its
    /// voxel, unless it names none.
    pub(crate) fn par_rows(
        &self,
        members: Range<usize>,
    ) -> impl IndexedParallelIterator<Item = (usize, usize, Option<Result<Coord, Fault>>)> {
        let live = self.live.on_host();
        let offsets = &self.offsets.as_slice()[members.start..=members.end];
        let (transforms, bytes, kind) = (&self.transforms[members], self.bytes.host(), self.kind);
        (offsets[0]..offsets[offsets.len() - 1]).into_par_iter().map(move |row| {
            let member = offsets.partition_point(|&first| first <= row) - 1;
            let voxel_of = |point: [f64; 3]| match transforms[member].to_voxel(point) {
                Some(voxel) => Ok(voxel),
                None if point.iter().all(|c| c.is_finite()) => Err(Fault::OutOfRange),
                None => Err(Fault::NonFinite),
            };
            let voxel = match kind {
                _ if row >= live => None,
                Kind::Ijk => Some(Ok(bytemuck::cast_slice(bytes)[row])),
                Kind::SomeIjk => Some(bytemuck::cast_slice(bytes)[row]).filter(names_voxel).map(Ok),
                Kind::Point(_) => Some(voxel_of(point_at(bytes, kind, row))),
            };
            (member, row, voxel)
        })
    }

    /// On the host: the voxels of runs of rows, each run with its member, counted from the first of
    /// `members`. A run in which some row has no voxel is `None`.
    pub(crate) fn par_voxels(
        &self,
        members: Range<usize>,
    ) -> impl ParallelIterator<Item = (usize, Option<Vec<Coord>>)> {
        let offsets = &self.offsets.as_slice()[members.start..=members.end];
        let (transforms, bytes, kind) = (&self.transforms[members], self.bytes.host(), self.kind);
        let live = self.live.on_host();
        offsets.par_windows(2).enumerate().flat_map(move |(member, ends)| {
            let ends = [ends[0], ends[1].min(live)];
            (ends[0]..ends[1]).into_par_iter().step_by(ROWS_PER_RUN).map(move |first| {
                let (rows, of) = (first..ends[1].min(first + ROWS_PER_RUN), transforms[member]);
                let voxels = match kind {
                    Kind::Ijk => Some(bytemuck::cast_slice(bytes)[rows].to_vec()),
                    Kind::SomeIjk => {
                        let all = bytemuck::cast_slice::<_, Coord>(bytes)[rows].iter().copied();
                        Some(all.filter(names_voxel).collect())
                    }
                    Kind::Point(DType::F32) => {
                        of.to_voxels::<f32>(&bytemuck::cast_slice(bytes)[rows])
                    }
                    Kind::Point(_) => of.to_voxels::<f64>(&bytemuck::cast_slice(bytes)[rows]),
                };
                (member, voxels)
            })
        })
    }

    /// On the host: each point's member and position.
    pub(crate) fn par_points(&self) -> impl IndexedParallelIterator<Item = (usize, [f64; 3])> {
        let (offsets, bytes, kind) = (self.offsets.as_slice(), self.bytes.host(), self.kind);
        let live = self.live.on_host();
        (0..self.len()).into_par_iter().map(move |row| {
            let point = if row < live { point_at(bytes, kind, row) } else { [FAR_AWAY; 3] };
            (offsets.partition_point(|&first| first <= row) - 1, point)
        })
    }
}

fn names_voxel(ijk: &Coord) -> bool {
    ijk[0] != NO_VOXEL
}

#[inline]
fn point_at(bytes: &[u8], kind: Kind, row: usize) -> [f64; 3] {
    match kind {
        Kind::Point(DType::F64) => bytemuck::cast_slice(bytes)[row],
        _ => bytemuck::cast_slice::<_, [f32; 3]>(bytes)[row].map(f64::from),
    }
}
