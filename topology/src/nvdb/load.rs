//! Reading a batch.

use std::fs;
use std::ops::Range;
use std::path::Path;

use bytemuck::Pod;
use cuscratch_alloc::{
    AnyBuffer, AnyContext, Buffer, Context, Error, Result, ScratchBuffer, Stream,
};
use rayon::prelude::*;

use super::head::{Head, heads};
use super::loaded::Loaded;
use super::options::LoadOptions;
use super::parse::{self, ParsedGrid};
use super::piece::Piece;
use super::shape::{FLOAT_TYPE, Indexing};
use super::{codec, file};
use crate::engine::cpu::{Cpu, Stroke, bin};
use crate::engine::{self, Limit};
use crate::grid::runs::runs_of;
use crate::tree::Header;
use crate::{AnyArray, AnyBatch, GridBatch};

const DEFAULT_LIMIT_BYTES: u64 = 4 << 30;
const DEFAULT_LIMIT_BYTES_PER_BYTE: u64 = 64;
const MOST_LISTED_NAMES: usize = 12;

impl<O: ScratchBuffer> GridBatch<O> {
    /// Reads the active voxels of all grids in a `.nvdb` file onto the context's device.
    ///
    /// The file is of version 32, uncompressed, ZIP or BLOSC, or is bare grids. They may have any
    /// value type, and an active tile becomes its voxels. Blind data are left out. Every offset is
    /// checked, and the batch is built anew from the leaves that are found.
    ///
    /// With the grids come their names, and the [indices](Loaded::indices) that you need to use data that
    /// another program saved beside an index grid.
    ///
    /// A damaged file is an [`Error::Format`]. It is [`Error::TooLarge`] if decompressing it and
    /// expanding its tiles would add more than [the limit](Context::with_max_bytes), which by default is 4 GiB
    /// plus 64 times its size. Files that cuscratch saved need neither.
    ///
    /// ```
    /// # use cuscratch_alloc::{Context, Stream};
    /// # use cuscratch_topology::{self as topology, GridBatch, Transform};
    /// # let cx = Context::new(Stream::host());
    /// # let folder = tempfile::tempdir().unwrap();
    /// # let path = folder.path().join("grid.nvdb");
    /// let grid = topology::from_ijk(&cx, &[[1, 2, 3]], Transform::new(0.5, 10.0)?)?;
    /// grid.save(&path)?;
    /// assert_eq!(GridBatch::load(&cx, &path)?.grids.to_bytes()?, grid.to_bytes()?);
    /// # Ok::<(), cuscratch_alloc::Error>(())
    /// ```
    pub fn load<S: ScratchBuffer>(cx: &Context<S, O>, path: impl AsRef<Path>) -> Result<Loaded<O>> {
        Self::load_with(cx, path, LoadOptions::default())
    }

    /// [`Self::load`] with options. See [`save_values`](crate::Grids::save_values) for an example.
    pub fn load_with<S: ScratchBuffer>(
        cx: &Context<S, O>,
        path: impl AsRef<Path>,
        options: LoadOptions,
    ) -> Result<Loaded<O>> {
        let path = path.as_ref();
        let bytes = fs::read(path).map_err(|cause| Error::io(path, cause))?;
        if bytes.is_empty() {
            return Err(Error::format(Some(path.into()), "it is empty"));
        }
        options.read(&cx.erase(), &bytes, Some(path))?.downcast()
    }

    /// As [`Self::load`], from a file's bytes or from those of [`to_bytes`](crate::Grids::to_bytes).
    pub fn from_bytes<S: ScratchBuffer>(cx: &Context<S, O>, bytes: &[u8]) -> Result<Loaded<O>> {
        Self::from_bytes_with(cx, bytes, LoadOptions::default())
    }

    /// [`Self::from_bytes`] with options.
    pub fn from_bytes_with<S: ScratchBuffer>(
        cx: &Context<S, O>,
        bytes: &[u8],
        options: LoadOptions,
    ) -> Result<Loaded<O>> {
        options.read(&cx.erase(), bytes, None)?.downcast()
    }
}

impl Loaded<AnyBuffer> {
    fn downcast<O: ScratchBuffer>(self) -> Result<Loaded<O>> {
        Ok(Loaded {
            grids: GridBatch::new(self.grids),
            values: self.values.map(Buffer::downcast).transpose()?,
            indices: self.indices.map(Buffer::downcast).transpose()?,
            names: self.names,
            has_more: self.has_more,
            has_values: self.has_values,
        })
    }
}

impl LoadOptions {
    fn read(
        &self,
        cx: &AnyContext,
        bytes: &[u8],
        path: Option<&Path>,
    ) -> Result<Loaded<AnyBuffer>> {
        let damaged = |reason| Error::format(path.map(Into::into), reason);
        let default = DEFAULT_LIMIT_BYTES + DEFAULT_LIMIT_BYTES_PER_BYTE * bytes.len() as u64;
        let hint = "the file may be damaged; if it is not, raise the limit `with_max_bytes`";
        let limit = Limit { bytes: cx.max_bytes().map_or(default, |it| it as u64), hint };

        let stored = file::entries(bytes).map_err(damaged)?;
        let unpacked = stored.iter().map(codec::Stored::added_bytes).fold(0, usize::saturating_add);
        limit.admit(unpacked)?;
        let room = |entry: &codec::Stored<'_>| {
            let (mut room, bytes) = (Vec::new(), entry.added_bytes());
            room.try_reserve_exact(bytes).map(|()| room).map_err(|_| Error::out_of_memory(bytes))
        };
        let buffers = stored.iter().map(|entry| entry.unpack(room(entry)?).map_err(damaged));
        let buffers = buffers.collect::<Result<Vec<_>>>()?;

        let all = heads(&buffers).map_err(damaged)?;
        let chosen = self.choose(&all, path)?;
        let grids = chosen.iter().map(|head| {
            let named = |reason| damaged(format!("grid {}: {reason}", head.number));
            parse::grid(head, self.values).map_err(named)
        });
        let grids = grids.collect::<Result<Vec<_>>>()?;
        let has_own_indices = grids.iter().any(|grid| grid.has_own_indices);
        let (with_values, with_indices) = (self.values, has_own_indices);
        let of_voxel = usize::from(with_values) * size_of::<f32>()
            + usize::from(with_indices) * size_of::<i64>();
        let added = pieces(&grids).map(|piece| piece.added_bytes(of_voxel));
        limit.admit(added.fold(unpacked, usize::saturating_add))?;

        let on_gpu = cx.stream().queue().is_some();
        let host = if on_gpu { Context::new(Stream::host()).erase() } else { cx.clone() };
        let built = rebuild(&host, &grids)?;
        let has_data = |head: &Head<'_>| {
            head.header.grid_type != Header::ON_INDEX_TYPE || head.header.blind_data_count > 0
        };
        Ok(Loaded {
            values: with_values.then(|| rows(cx, &host, &grids, Piece::read_values)).transpose()?,
            indices: with_indices
                .then(|| rows(cx, &host, &grids, Piece::read_indices))
                .transpose()?,
            grids: if on_gpu { built.copy_with(cx.output())? } else { built },
            names: chosen.iter().map(|head| head.name()).collect(),
            has_values: chosen.iter().any(|head| Indexing::of(head.header.grid_type).is_none()),
            has_more: chosen.len() < all.len() || has_own_indices || all.iter().any(has_data),
        })
    }

    fn choose<'h, 'b>(
        &self,
        all: &'h [Head<'b>],
        path: Option<&Path>,
    ) -> Result<Vec<&'h Head<'b>>> {
        let named = self.named(all)?;
        if !self.only_floats {
            return Ok(named);
        }
        let floats =
            Vec::from_iter(named.into_iter().filter(|head| head.header.grid_type == FLOAT_TYPE));
        if floats.is_empty() {
            let of_name =
                self.name.as_ref().map(|name| format!(" called `{name}`")).unwrap_or_default();
            return Err(Error::format(
                path.map(Into::into),
                format!("it has no float grid{of_name}"),
            ));
        }
        Ok(floats)
    }

    fn named<'h, 'b>(&self, all: &'h [Head<'b>]) -> Result<Vec<&'h Head<'b>>> {
        let Some(name) = self.name.as_deref() else { return Ok(all.iter().collect()) };
        let chosen = Vec::from_iter(all.iter().filter(|head| head.name() == name));
        if chosen.is_empty() {
            let names = all.iter().take(MOST_LISTED_NAMES).map(|head| format!("`{}`", head.name()));
            let more = if all.len() > MOST_LISTED_NAMES { " and more" } else { "" };
            let names = Vec::from_iter(names).join(", ");
            let reason = format!("no grid is called `{name}`; the file has {names}{more}");
            return Err(Error::invalid("name", reason));
        }
        Ok(chosen)
    }
}

fn pieces<'g, 'a>(grids: &'g [ParsedGrid<'a>]) -> impl Iterator<Item = &'g Piece<'a>> {
    grids.iter().flat_map(|grid| &grid.pieces)
}

/// What `read` gives for each voxel, on the device of `cx`.
fn rows<'a, T: Pod>(
    cx: &AnyContext,
    host: &AnyContext,
    grids: &[ParsedGrid<'a>],
    read: impl Fn(&Piece<'a>, &mut [T]),
) -> Result<AnyArray<T>> {
    let counts = || pieces(grids).map(Piece::voxel_count);
    let mut rows = host.output().zeros(counts().sum())?;
    pieces(grids).zip(runs_of(rows.host_mut(), counts())).for_each(|(piece, run)| read(piece, run));
    if cx.stream().queue().is_some() { cx.upload(&rows) } else { Ok(rows) }
}

fn rebuild(host: &AnyContext, grids: &[ParsedGrid<'_>]) -> Result<AnyBatch> {
    let limit = Limit::of_machine(host);
    let count = |members: Range<usize>| {
        let strokes = || strokes(&grids[members.clone()]);
        bin(
            host,
            || strokes().map(|one| [one.mark()]),
            strokes().map(|one| [one]),
            members.clone(),
            limit,
        )
    };
    engine::build_with::<Cpu>(host, count, limit, grids.iter().map(|grid| grid.transform).collect())
}

fn strokes(grids: &[ParsedGrid<'_>]) -> impl ParallelIterator<Item = Stroke> {
    grids.par_iter().enumerate().flat_map(|(member, grid)| {
        grid.pieces.par_iter().flat_map_iter(move |piece| {
            piece.leaves.iter().flat_map(move |leaf| Stroke::of_leaf(member, leaf, piece.mask))
        })
    })
}
