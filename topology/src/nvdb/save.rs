//! Writing a batch.

use std::path::Path;

use bytemuck::bytes_of;
use cuscratch_alloc::internal::write_whole;
use cuscratch_alloc::{Context, Error, Result, Stream, View};

use super::floats::FloatGrid;
use super::{SaveOptions, file};
use crate::Grids;
use crate::tree::{Header, SideBits};

const MOST_CHANNELS: usize = 4096;

/// It must fit the header's field, with the zero that ends it.
fn check_name(argument: &'static str, name: &str) -> Result<()> {
    match name.len() > 255 || name.contains('\0') {
        true => Err(Error::invalid(argument, "a name is over 255 bytes, or holds a zero byte")),
        false => Ok(()),
    }
}

impl Grids {
    /// Writes index grids to an uncompressed `.nvdb` file, which appears whole or not at all. Waits
    /// for the stream.
    ///
    /// In C++, read a batch with NanoVDB's `readGrids`. Its `readGrid(file, n)` gives a batch's
    /// first member whatever `n` is.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        self.write(path.as_ref(), |_| "")
    }

    /// As [`Self::save`], with a name of at most 255 bytes for each member.
    ///
    /// ```
    /// # use cuscratch_alloc::{Context, Offsets, Stream};
    /// # use cuscratch_topology::{self as topology, GridBatch, LoadOptions, Transform};
    /// # let cx = Context::new(Stream::host());
    /// # let folder = tempfile::tempdir().unwrap();
    /// # let path = folder.path().join("rooms.nvdb");
    /// let (voxels, members) = ([[0, 0, 0], [5, 5, 5], [5, 5, 6]], Offsets::from_counts([1, 2])?);
    /// let rooms = topology::from_ijk(&cx, (&voxels, &members), Transform::IDENTITY)?;
    /// rooms.save_named(&path, &["hall", "kitchen"])?;
    /// let kitchen = GridBatch::load_with(&cx, &path, LoadOptions::default().with_name("kitchen"))?;
    /// assert_eq!(kitchen.grids.voxel_count(), 2);
    /// # Ok::<(), cuscratch_alloc::Error>(())
    /// ```
    pub fn save_named(&self, path: impl AsRef<Path>, names: &[impl AsRef<str>]) -> Result<()> {
        if names.len() != self.len() {
            let reason = format!("there are {} for {} members", names.len(), self.len());
            return Err(Error::invalid("names", reason));
        }
        names.iter().try_for_each(|name| check_name("names", name.as_ref()))?;
        self.write(path.as_ref(), |member| names[member].as_ref())
    }

    fn write<'a>(&self, path: &Path, name_of: impl Fn(usize) -> &'a str) -> Result<()> {
        let (bytes, layout) = (self.to_bytes()?, &self.layout);
        let header = |member| {
            let (mut header, name) = (layout.preamble(member).header, name_of(member).as_bytes());
            header.grid.name[..name.len()].copy_from_slice(name);
            header
        };
        write_whole(path, |out| {
            file::write(out, self.len(), header, |out, member| {
                out.write_all(bytes_of(&header(member).grid))?;
                out.write_all(&bytes[layout.members[member].byte_range()][Header::TREE..])
            })
        })
    }

    /// As [`Self::save`], but as float grids with one of `values` for each row, or [several](SaveOptions::channels),
    /// which programs that show volumes can read. The values may be on any device.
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
        let SaveOptions { background, name, channels } = options;
        if !(1..=MOST_CHANNELS).contains(&channels) {
            return Err(Error::invalid("channels", format!("there must be 1 to {MOST_CHANNELS}")));
        }
        if values.len() != voxels * channels {
            let len = values.len();
            let reason =
                format!("there are {len} for {voxels} voxels, and `with_channels` is {channels}");
            return Err(Error::invalid("values", reason));
        }
        let (grids, values) = (self.copy_to(&Context::new(Stream::host()))?, values.to_vec()?);
        let backgrounds = vec![background; self.len()];
        if channels == 1 {
            return grids.save_floats(path.as_ref(), &[(name, values)], &backgrounds, None);
        }
        let channel = |at: usize| {
            (
                format!("{name}_{at}"),
                Vec::from_iter(values.iter().skip(at).step_by(channels).copied()),
            )
        };
        grids.save_floats(
            path.as_ref(),
            &Vec::from_iter((0..channels).map(channel)),
            &backgrounds,
            None,
        )
    }

    /// The grids must be on the host, with a background for each member. Each channel has a name, and a value for
    /// each row. With `sides`, they become level sets.
    #[doc(hidden)]
    pub fn save_floats(
        &self,
        path: &Path,
        channels: &[(String, Vec<f32>)],
        backgrounds: &[f32],
        sides: Option<SideBits<'_>>,
    ) -> Result<()> {
        channels.iter().try_for_each(|(name, _)| check_name("name", name))?;
        let count = channels.len() * self.len();
        let grid = |index: usize| {
            let (member, (name, values)) = (index % self.len(), &channels[index / self.len()]);
            let background = backgrounds[member];
            FloatGrid {
                grids: self,
                member,
                place: [index, count],
                values,
                name,
                background,
                sides,
            }
        };
        write_whole(path, |out| {
            file::write(
                out,
                count,
                |index| grid(index).header(),
                |out, index| grid(index).write(out),
            )
        })
    }
}
