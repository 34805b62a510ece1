//! A depth camera's images.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail, ensure};
use image::{DynamicImage, ImageReader};

/// A depth image, and its colours.
pub(crate) struct Frame {
    /// The height and the width.
    pub(crate) size: [usize; 2],
    pub(crate) depth: Vec<f32>,
    /// Three for each pixel, from 0 to 1, or none.
    pub(crate) colors: Vec<f32>,
}

fn decode(path: &Path) -> Result<DynamicImage> {
    let attempt = || anyhow::Ok(ImageReader::open(path)?.with_guessed_format()?.decode()?);
    attempt().with_context(|| path.display().to_string())
}

impl Frame {
    /// `scale` of the stored numbers make a unit of length. Cameras mark a pixel with no reading by the least or the greatest.
    pub(crate) fn read(path: &Path, scale: f64, colors: Option<&PathBuf>) -> Result<Self> {
        let image = decode(path)?;
        let Some(stored) = image.as_luma16() else {
            bail!(
                "{}: its pixels are {:?}, and depths are one grey channel of 16 bits",
                path.display(),
                image.color()
            );
        };
        let (width, height) = stored.dimensions();
        let read_colors = |own: &PathBuf| {
            let image = decode(own)?.into_rgb32f();
            let (found, (own, path)) = (image.dimensions(), (own.display(), path.display()));
            ensure!(
                found == (width, height),
                "{own}: it has {} x {} pixels, and {path} has {width} x {height}; align the colours to the depths",
                found.0,
                found.1
            );
            Ok(image.into_raw())
        };
        let depth = stored
            .as_raw()
            .iter()
            .map(|&it| if it == u16::MAX { 0.0 } else { (f64::from(it) / scale) as f32 });
        Ok(Self {
            size: [height as usize, width as usize],
            depth: depth.collect(),
            colors: colors.map(read_colors).transpose()?.unwrap_or_default(),
        })
    }
}

/// Fails if numbered files are in a shell's order, which puts 10 before 2, and so would meet the wrong poses.
pub(crate) fn check_order(paths: &[PathBuf]) -> Result<()> {
    let is_digit = |c: char| c.is_ascii_digit();
    let numbered = |path: &PathBuf| {
        let name = path.to_string_lossy();
        let numbers = name.split(|c| !is_digit(c)).filter_map(|digits| digits.parse::<u128>().ok());
        (name.replace(is_digit, ""), Vec::from_iter(numbers), name.len())
    };
    for [earlier, later] in paths.array_windows() {
        let [(pattern, first, first_len), (other, second, second_len)] =
            [earlier, later].map(numbered);
        // Some locales pass over the dot, and then put 10 before 1 too.
        let is_by_digits = first_len > second_len && pattern == other && first > second;
        let descends = || paths.iter().map(numbered).rev().is_sorted_by_key(|name| name.1);
        ensure!(
            !is_by_digits || descends(),
            "{} comes before {}, as `*` sorts them; give the frames in the poses' order, as `$(ls -v ...)` does",
            earlier.display(),
            later.display()
        );
    }
    Ok(())
}
