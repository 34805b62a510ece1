//! Writing a batch.

use std::path::Path;

use cuscratch_alloc::{Context, Error, Result, Stream, View};

use super::floats::FloatGrid;
use super::{SaveOptions, file, write_whole};
use crate::Grids;

impl Grids {
    /// Writes index grids to an uncompressed `.nvdb` file, which appears whole or not at all. Waits
    /// for the stream.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let (bytes, layout) = (self.to_bytes()?, &self.layout);
        write_whole(path.as_ref(), |out| {
            let header = |member| layout.preamble(member).header;
            file::write(out, self.len(), header, |out, member| {
                out.write_all(&bytes[layout.members[member].byte_range()])
            })
        })
    }

    /// As [`Self::save`], but as float grids with one of `values` for each row, which programs that
    /// show volumes can read. The values may be on any device.
    ///
    /// ```
    /// # use cuscratch_alloc::{Context, Stream};
    /// # use cuscratch_topology::{self as topology, GridBatch, LoadOptions, SaveOptions, Transform};
    /// # let cx = Context::new(Stream::host());
    /// # let folder = tempfile::tempdir().unwrap();
    /// # let path = folder.path().join("grid.nvdb");
    /// let grid = topology::from_ijk(&cx, &[[1, 2, 3], [1, 2, 4]], Transform::IDENTITY)?;
    /// grid.save_values(&path, &[0.5, 0.25], SaveOptions::default().with_name("density"))?;
    /// let loaded = GridBatch::load_with(&cx, &path, LoadOptions::default().with_values())?;
    /// assert_eq!(loaded.values.unwrap().to_vec()?, [0.5, 0.25]);
    /// # Ok::<(), cuscratch_alloc::Error>(())
    /// ```
    pub fn save_values<'a>(
        &self,
        path: impl AsRef<Path>,
        values: impl Into<View<'a, f32>>,
        options: SaveOptions,
    ) -> Result<()> {
        let (values, voxels) = (values.into(), self.voxel_count());
        if values.len() != voxels {
            return Err(Error::invalid(
                "values",
                format!("there are {} for {voxels} voxels", values.len()),
            ));
        }
        if options.name.len() > 255 || options.name.contains('\0') {
            return Err(Error::invalid("name", "it is over 255 bytes, or holds a zero byte"));
        }
        let (grids, values) = (self.copy_to(&Context::new(Stream::host()))?, values.to_vec()?);
        let grid = |member| FloatGrid { grids: &grids, member, values: &values, options: &options };
        write_whole(path.as_ref(), |out| {
            file::write(
                out,
                self.len(),
                |member| grid(member).header(),
                |out, member| grid(member).write(out),
            )
        })
    }
}
