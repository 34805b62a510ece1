//! Writing `.npy` files.

use std::path::Path;

use anyhow::{Result, ensure};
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
    let shape = Vec::from_iter(shape.iter().map(|&len| len as u64));
    Ok(write_whole(path, |file| {
        let mut writer =
            WriteOptions::new().default_dtype().shape(&shape).writer(file).begin_nd()?;
        writer.extend(values.iter().copied())?;
        writer.finish()
    })?)
}
