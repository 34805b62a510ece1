//! Reading a batch.

use std::fs;
use std::ops::Range;
use std::path::Path;

use cuscratch_alloc::{
    AnyContext, Buffer, Context, DeviceBuffer, Error, Result, ScratchBuffer, Stream,
};
use rayon::prelude::*;

use super::parse::{self, ParsedGrid, Piece};
use super::{codec, file};
use crate::engine::cpu::{Cpu, Stroke, bin};
use crate::engine::{self, Limit};
use crate::grid::runs::runs_of;
use crate::{AnyArray, GridBatch, Grids};

const DEFAULT_LIMIT_BYTES: u64 = 4 << 30;
const DEFAULT_LIMIT_BYTES_PER_BYTE: u64 = 64;

/// Settings of [`GridBatch::load_with`].
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct LoadOptions {
    /// Also return each voxel's value. All grids must then be float grids.
    pub values: bool,
    /// The most that unpacking may add: decompressed grids, and the leaves and values of active
    /// tiles. By default it is 4 GiB plus 64 times the file's size.
    pub max_bytes: Option<usize>,
}

impl LoadOptions {
    /// Sets [`Self::values`].
    #[must_use]
    pub fn with_values(self) -> Self {
        Self { values: true, ..self }
    }

    /// Sets [`Self::max_bytes`].
    #[must_use]
    pub fn with_max_bytes(self, bytes: usize) -> Self {
        Self { max_bytes: Some(bytes), ..self }
    }
}

/// The result of [`GridBatch::load_with`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Loaded<O: ScratchBuffer = DeviceBuffer> {
    /// One member for each grid.
    pub grids: GridBatch<O>,
    /// One for each row, if [`LoadOptions::values`] asked for them.
    pub values: Option<Buffer<f32, O>>,
}

impl<O: ScratchBuffer> GridBatch<O> {
    /// Reads the active voxels of all grids in a `.nvdb` file onto the context's device.
    ///
    /// The file is of version 32, uncompressed, ZIP or BLOSC, or is bare grids. They may have any
    /// value type, and an active tile becomes its voxels. Names and blind data are left out.
    ///
    /// A damaged file is an [`Error::Format`], as is an index grid
    /// whose indices are not its rows plus 1. One over [`LoadOptions::max_bytes`] is
    /// [`Error::TooLarge`].
    ///
    /// ```
    /// # use cuscratch_alloc::{Context, Stream};
    /// # use cuscratch_topology::{self as topology, GridBatch, Transform};
    /// # let cx = Context::new(Stream::host());
    /// # let folder = tempfile::tempdir().unwrap();
    /// # let path = folder.path().join("grid.nvdb");
    /// let grid = topology::from_ijk(&cx, &[[1, 2, 3]], Transform::new(0.5, 10.0)?)?;
    /// grid.save(&path)?;
    /// assert_eq!(GridBatch::load(&cx, &path)?.to_bytes()?, grid.to_bytes()?);
    /// # Ok::<(), cuscratch_alloc::Error>(())
    /// ```
    pub fn load<S: ScratchBuffer>(cx: &Context<S, O>, path: impl AsRef<Path>) -> Result<Self> {
        Ok(Self::load_with(cx, path, LoadOptions::default())?.grids)
    }

    /// [`Self::load`] with options. See [`Grids::save_values`] for an example.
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
        Loaded::new(read(&cx.erase(), &bytes, Some(path), options)?)
    }

    /// As [`Self::load`], from a file's bytes or from those of [`Grids::to_bytes`].
    pub fn from_bytes<S: ScratchBuffer>(cx: &Context<S, O>, bytes: &[u8]) -> Result<Self> {
        Ok(Self::from_bytes_with(cx, bytes, LoadOptions::default())?.grids)
    }

    /// [`Self::from_bytes`] with options.
    pub fn from_bytes_with<S: ScratchBuffer>(
        cx: &Context<S, O>,
        bytes: &[u8],
        options: LoadOptions,
    ) -> Result<Loaded<O>> {
        Loaded::new(read(&cx.erase(), bytes, None, options)?)
    }
}

impl<O: ScratchBuffer> Loaded<O> {
    fn new((grids, values): (Grids, Option<AnyArray<f32>>)) -> Result<Self> {
        Ok(Self { grids: GridBatch::new(grids), values: values.map(Buffer::downcast).transpose()? })
    }
}

fn read(
    cx: &AnyContext,
    bytes: &[u8],
    path: Option<&Path>,
    options: LoadOptions,
) -> Result<(Grids, Option<AnyArray<f32>>)> {
    let damaged = |reason| Error::format(path.map(Into::into), reason);
    let default = DEFAULT_LIMIT_BYTES + DEFAULT_LIMIT_BYTES_PER_BYTE * bytes.len() as u64;
    let hint = "the file may be damaged; if it is not, raise `max_bytes`";
    let limit = Limit { bytes: options.max_bytes.map_or(default, |bytes| bytes as u64), hint };

    let stored = file::entries(bytes).map_err(damaged)?;
    let unpacked = stored.iter().map(codec::Stored::added_bytes).fold(0, usize::saturating_add);
    limit.admit(unpacked)?;
    let buffers =
        stored.iter().map(codec::Stored::unpack).collect::<Result<Vec<_>, _>>().map_err(damaged)?;
    let grids = parse::grids(&buffers, options.values).map_err(damaged)?;
    let pieces = || grids.iter().flat_map(|grid| &grid.pieces);
    limit.admit(
        pieces()
            .map(|piece| piece.added_bytes(options.values))
            .fold(unpacked, usize::saturating_add),
    )?;

    let on_gpu = cx.stream().queue().is_some();
    let host = if on_gpu { Context::new(Stream::host()).erase() } else { cx.clone() };
    let built = rebuild(&host, &grids)?;
    let values = options.values.then(|| {
        let mut values = host.output().zeros(built.voxel_count())?;
        let runs = runs_of(values.host_mut(), pieces().map(Piece::voxel_count));
        pieces().zip(runs).for_each(|(piece, run)| piece.read_values(run));
        if on_gpu { cx.upload(&values) } else { Ok(values) }
    });
    let values = values.transpose()?;
    Ok((if on_gpu { built.copy_with(cx.output())? } else { built }, values))
}

fn rebuild(host: &AnyContext, grids: &[ParsedGrid<'_>]) -> Result<Grids> {
    let limit = Limit::of_machine(host);
    let count = |members: Range<usize>| {
        let strokes = || strokes(&grids[members.clone()]);
        bin(host, || strokes().map(Stroke::mark), strokes(), members.clone(), limit)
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
