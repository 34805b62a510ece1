//! Batches to and from `.nvdb` files and plain bytes.
//!
//! Reading trusts nothing: it walks each tree with every offset checked, and has the engine build
//! the batch anew from the leaves that it found. Kernels therefore only ever see our own trees.

mod file;
mod parse;
mod whole;

use std::fs;
use std::ops::Range;
use std::path::Path;

use cuscratch_alloc::{AnyContext, Context, Error, Result, ScratchBuffer, Stream};
use parse::ParsedGrid;
use rayon::prelude::*;
pub use whole::write_whole;

use crate::engine::cpu::{Cpu, Stroke, bin};
use crate::engine::{self, Limit};
use crate::{GridBatch, Grids};

/// What is wrong with some bytes.
type Parsed<T> = std::result::Result<T, String>;

impl Grids {
    /// Writes an uncompressed `.nvdb` file, which appears whole or not at all. Waits for the
    /// stream.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let bytes = self.to_bytes()?;
        write_whole(path.as_ref(), |file| file::write(file, &self.layout, &bytes))
    }
}

impl<O: ScratchBuffer> GridBatch<O> {
    /// Reads the index grids of an uncompressed `.nvdb` file onto the context's device. Their names
    /// and blind data are left out.
    ///
    /// A file that is damaged, or holds another kind of grid, is an [`Error::Format`].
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
        let path = path.as_ref();
        let bytes = fs::read(path).map_err(|cause| Error::io(path, cause))?;
        let grids = file::buffers(&bytes).and_then(|buffers| parse::grids(&buffers));
        let grids = grids.map_err(|reason| Error::format(Some(path.into()), reason))?;
        rebuild(&cx.erase(), &grids).map(Self::new)
    }

    /// Reads index grids that lie back to back, as [`Grids::to_bytes`] gives them, with the checks
    /// of [`Self::load`].
    pub fn from_bytes<S: ScratchBuffer>(cx: &Context<S, O>, bytes: &[u8]) -> Result<Self> {
        let grids = parse::grids(&[bytes]).map_err(|reason| Error::format(None, reason))?;
        rebuild(&cx.erase(), &grids).map(Self::new)
    }
}

fn rebuild(cx: &AnyContext, grids: &[ParsedGrid]) -> Result<Grids> {
    let on_gpu = cx.stream().queue().is_some();
    let host = if on_gpu { Context::new(Stream::host()).erase() } else { cx.clone() };
    let count = |members: Range<usize>| {
        let strokes = || strokes(&grids[members.clone()]);
        bin(
            &host,
            || strokes().map(Stroke::mark),
            strokes(),
            members.clone(),
            Limit::of_machine(&host),
        )
    };
    let transforms = grids.iter().map(|grid| grid.transform).collect();
    let built = engine::build_with::<Cpu>(&host, count, Limit::of_machine(&host), transforms)?;
    if on_gpu { built.copy_with(cx.output()) } else { Ok(built) }
}

fn strokes(grids: &[ParsedGrid]) -> impl ParallelIterator<Item = Stroke> {
    grids.par_iter().enumerate().flat_map(|(member, grid)| {
        grid.leaves
            .par_iter()
            .flat_map_iter(move |&(leaf, mask)| Stroke::of_leaf(member, leaf, mask))
    })
}
