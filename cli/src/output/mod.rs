//! A command's outputs. They are checked before it computes, and appear together or not at all.

mod draft;
mod interrupt;

use std::fs;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, anyhow, ensure};
use cuscratch::Error;
use cuscratch::formats::{self, Geometry};
use npyz::{AutoSerialize, WriteOptions, WriterBuilder};

use self::draft::Draft;

#[derive(Default)]
pub(crate) struct Outputs {
    drafts: Vec<Draft>,
    /// The folders that were made for them, from the innermost.
    made: Vec<PathBuf>,
    /// The size of the arrays' values so far.
    array_bytes: usize,
}

impl Outputs {
    /// Fails unless each of `paths` can be written, and is neither another nor one of `inputs`.
    pub(crate) fn new(paths: &[impl AsRef<Path>], inputs: &[&PathBuf]) -> Result<Self> {
        Self::default().with(paths, inputs)
    }

    /// The arrays `names` in a folder, which is made if need be.
    pub(crate) fn in_folder(folder: &Path, names: &[&str], inputs: &[&PathBuf]) -> Result<Self> {
        ensure!(!folder.is_file(), "{}: it is a file, not a folder", folder.display());
        let mut outputs = Self::default();
        outputs.made.extend(folder.ancestors().take_while(|it| !it.exists()).map(Path::to_owned));
        interrupt::hold_off().folders.extend_from_slice(&outputs.made);
        fs::create_dir_all(folder).with_context(|| folder.display().to_string())?;
        outputs.with(&Vec::from_iter(names.iter().map(|name| npy_in(folder, name))), inputs)
    }

    fn with(mut self, paths: &[impl AsRef<Path>], inputs: &[&PathBuf]) -> Result<Self> {
        for path in paths.iter().map(AsRef::as_ref) {
            let draft = Draft::new(path).with_context(|| path.display().to_string())?;
            let is_taken = self.drafts.iter().any(|other| draft.replaces(&other.path));
            ensure!(!is_taken, "{}: it is named for both outputs", path.display());
            self.drafts.push(draft);
        }
        inputs.iter().try_for_each(|input| self.protect(input))?;
        Ok(self)
    }

    /// Fails if an output would replace `input`.
    pub(crate) fn protect(&self, input: &Path) -> Result<()> {
        match self.drafts.iter().find(|draft| draft.replaces(input)) {
            Some(Draft { path, .. }) => Err(anyhow!(
                "{}: it is an input, and what it holds would be lost; name another output",
                path.display()
            )),
            None => Ok(()),
        }
    }

    /// Has `save` write the draft of the output `path`.
    pub(crate) fn write(
        &self,
        path: &Path,
        save: impl FnOnce(&Path) -> cuscratch::Result<()>,
    ) -> Result<()> {
        let draft = self.drafts.iter().find(|draft| draft.path == path).expect("it was planned");
        let attempt = || {
            save(&draft.place()?).map_err(|error| match error {
                Error::Io { cause, .. } => anyhow::Error::new(cause),
                other => other.into(),
            })
        };
        attempt().with_context(|| path.display().to_string())
    }

    /// `values` are in C order.
    pub(crate) fn write_npy<T: AutoSerialize + Copy>(
        &mut self,
        path: &Path,
        shape: &[usize],
        values: &[T],
    ) -> Result<()> {
        self.array_bytes += size_of_val(values);
        self.write(path, |place| write_file(place, |file| encode(file, shape, values)))
    }

    pub(crate) fn write_mesh(
        &self,
        path: &Path,
        vertices: Vec<[f64; 3]>,
        triangles: Vec<[u32; 3]>,
    ) -> Result<()> {
        self.write_geometry(path, Geometry::new(vertices, triangles))
    }

    /// Its positions have been computed, and so may be rounded.
    pub(crate) fn write_geometry(&self, path: &Path, mesh: Geometry) -> Result<()> {
        let is_ply = path.extension().is_some_and(|own| own.eq_ignore_ascii_case("ply"));
        let mesh = if is_ply { mesh.with_f32_if_harmless() } else { mesh };
        self.write(path, |place| formats::write(place, &mesh))
    }

    /// A square of pixels, row by row.
    pub(crate) fn write_png(&self, path: &Path, size: u32, pixels: &[[u8; 3]]) -> Result<()> {
        let encode = |file: &mut dyn Write| {
            let mut encoder = png::Encoder::new(file, size, size);
            encoder.set_color(png::ColorType::Rgb);
            let mut writer = encoder.write_header()?;
            writer.write_image_data(pixels.as_flattened())?;
            Ok(writer.finish()?)
        };
        self.write(path, |place| write_file(place, encode))
    }

    /// Moves all drafts into place, and returns the size of the arrays' values.
    pub(crate) fn finish(mut self) -> Result<usize> {
        let _together = interrupt::hold_off();
        for (done, draft) in self.drafts.iter().enumerate() {
            if let Err(cause) = draft.commit() {
                self.drafts[..done].iter().for_each(Draft::undo);
                return Err(cause).with_context(|| draft.path.display().to_string());
            }
        }
        self.made.clear();
        Ok(self.array_bytes)
    }
}

impl Drop for Outputs {
    fn drop(&mut self) {
        self.drafts.clear();
        for folder in &self.made {
            let _ = fs::remove_dir(folder);
        }
    }
}

/// A draft becomes whole by being moved, so it is written in place.
fn write_file(
    path: &Path,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> cuscratch::Result<()> {
    let attempt = || {
        let mut file = BufWriter::new(fs::File::create(path)?);
        write(&mut file)?;
        let file = file.into_inner()?;
        if file.metadata()?.is_file() { file.sync_all() } else { Ok(()) }
    };
    attempt().map_err(|cause| Error::io(path, cause))
}

fn path_among(text: &str, extensions: &[&str]) -> Result<PathBuf, String> {
    let is_known = Path::new(text)
        .extension()
        .is_some_and(|own| extensions.iter().any(|it| own.eq_ignore_ascii_case(it)));
    is_known
        .then(|| text.into())
        .ok_or_else(|| format!("expected a name that ends in .{}", extensions.join(" or .")))
}

pub(crate) fn mesh_path(text: &str) -> Result<PathBuf, String> {
    path_among(text, &["ply", "obj", "stl"])
}

pub(crate) fn cloud_path(text: &str) -> Result<PathBuf, String> {
    path_among(text, &["ply"])
}

pub(crate) fn map_path(text: &str) -> Result<PathBuf, String> {
    path_among(text, &["ply", "obj", "stl", "nvdb"])
}

pub(crate) fn picture_path(text: &str) -> Result<PathBuf, String> {
    path_among(text, &["png"])
}

pub(crate) fn npy_in(folder: &Path, name: &str) -> PathBuf {
    folder.join(name).with_extension("npy")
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
