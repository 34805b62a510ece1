//! Writing `.npy` files.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use cuscratch::topology::internal::write_whole;
use npyz::{AutoSerialize, WriteOptions, WriterBuilder};

/// Fails if `path` cannot be written for want of a folder, before a sibling output is.
pub(crate) fn check_folder(path: &Path) -> Result<()> {
    let has_folder = std::path::absolute(path)?.parent().is_some_and(Path::is_dir);
    ensure!(
        has_folder && !path.is_dir(),
        "{}: it is a folder, or its folder is missing",
        path.display()
    );
    Ok(())
}

/// `values` are in C order.
pub(crate) fn npy<T: AutoSerialize + Copy>(
    path: &Path,
    shape: &[usize],
    values: &[T],
) -> Result<()> {
    Ok(write_whole(path, |file| encode(file, shape, values))?)
}

fn encode<T: AutoSerialize + Copy>(
    file: impl Write,
    shape: &[usize],
    values: &[T],
) -> io::Result<()> {
    let shape = Vec::from_iter(shape.iter().map(|&len| len as u64));
    let mut writer = WriteOptions::new().default_dtype().shape(&shape).writer(file).begin_nd()?;
    writer.extend(values.iter().copied())?;
    writer.finish()
}

/// Arrays that belong together. None is written until all are known to have a place.
pub(crate) struct Folder<'a> {
    path: &'a Path,
    files: Vec<(PathBuf, Vec<u8>)>,
    value_bytes: usize,
}

impl<'a> Folder<'a> {
    pub(crate) fn new(path: &'a Path) -> Result<Self> {
        ensure!(!path.is_file(), "{}: it is a file, not a folder", path.display());
        Ok(Self { path, files: Vec::new(), value_bytes: 0 })
    }

    pub(crate) fn add<T: AutoSerialize + Copy>(
        &mut self,
        name: &str,
        shape: &[usize],
        values: &[T],
    ) -> Result<()> {
        let mut bytes = Vec::new();
        encode(&mut bytes, shape, values)?;
        self.files.push((self.path.join(name).with_extension("npy"), bytes));
        self.value_bytes += size_of_val(values);
        Ok(())
    }

    /// Writes the files, and returns the size of their values.
    pub(crate) fn finish(self) -> Result<usize> {
        fs::create_dir_all(self.path).with_context(|| self.path.display().to_string())?;
        self.files.iter().try_for_each(|(path, _)| check_folder(path))?;
        for (path, bytes) in &self.files {
            write_whole(path, |file| file.write_all(bytes))?;
        }
        Ok(self.value_bytes)
    }
}
