//! One output, written beside its place and then moved there.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};
use std::{fs, io};

use tempfile::TempDir;

use super::interrupt;

pub(super) struct Draft {
    /// As the user gave it.
    pub(super) path: PathBuf,
    /// Past any links. `None` for a device or a pipe, which is written directly.
    target: Option<PathBuf>,
    /// Holds the new file, and then the old one. It is made late, so that a command that is
    /// killed while it computes leaves nothing behind.
    folder: OnceCell<TempDir>,
}

/// The one name of a file that need not exist.
fn resolve(path: &Path) -> io::Result<PathBuf> {
    fs::canonicalize(path).or_else(|_| {
        let path = std::path::absolute(path)?;
        let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else {
            return Err(io::ErrorKind::NotFound.into());
        };
        Ok(fs::canonicalize(folder)?.join(name))
    })
}

fn folder_beside(target: &Path) -> io::Result<TempDir> {
    let mut litter = interrupt::hold_off();
    let made = tempfile::Builder::new().prefix(".cuscratch").tempdir_in(target.with_file_name(""));
    litter.drafts.extend(made.iter().map(|folder| folder.path().to_owned()));
    // Its message would name a folder that the user has never heard of.
    made.map_err(|error| error.kind().into())
}

impl Draft {
    /// Fails if `path` could not be written.
    pub(super) fn new(path: &Path) -> io::Result<Self> {
        let target = match fs::metadata(path) {
            Ok(existing) if existing.is_dir() => return Err(io::Error::other("it is a folder")),
            Ok(existing) if !existing.is_file() => None,
            _ => Some(resolve(path)?),
        };
        target.as_deref().map(folder_beside).transpose()?;
        Ok(Self { path: path.into(), target, folder: OnceCell::new() })
    }

    pub(super) fn replaces(&self, path: &Path) -> bool {
        self.target.is_some() && resolve(path).ok() == self.target
    }

    /// Where to write it.
    pub(super) fn place(&self) -> io::Result<PathBuf> {
        let Some(target) = &self.target else { return Ok(self.path.clone()) };
        let folder = folder_beside(target)?;
        Ok(self.folder.get_or_init(|| folder).path().join(self.name()))
    }

    /// It keeps the extension, which may choose the format.
    fn name(&self) -> PathBuf {
        Path::new("new").with_extension(self.path.extension().unwrap_or_default())
    }

    /// The target, the new file, and the old one.
    fn paths(&self) -> Option<(&Path, [PathBuf; 2])> {
        let folder = self.folder.get()?.path();
        Some((self.target.as_ref()?, [self.name(), "old".into()].map(|name| folder.join(name))))
    }

    pub(super) fn commit(&self) -> io::Result<()> {
        let Some((target, [new, old])) = self.paths() else { return Ok(()) };
        if let Ok(existing) = fs::metadata(target) {
            fs::set_permissions(&new, existing.permissions())?;
            fs::hard_link(target, &old).or_else(|_| fs::copy(target, &old).map(drop))?;
        }
        fs::rename(new, target)
    }

    /// Puts back what was there before [`Self::commit`], as far as that can be done.
    pub(super) fn undo(&self) {
        if let Some((target, [_, old])) = self.paths() {
            let _ = if old.exists() { fs::rename(old, target) } else { fs::remove_file(target) };
        }
    }
}
