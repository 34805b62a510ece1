//! Writing `.npy` files.

use std::path::Path;

use anyhow::Result;
use cuscratch::topology::internal::write_whole;
use npyz::{AutoSerialize, WriteOptions, WriterBuilder};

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
