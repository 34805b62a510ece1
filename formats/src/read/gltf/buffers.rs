//! The bytes that a glTF document refers to: within it, or in a file beside it.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use cuscratch_base::{Error, Result};
use percent_encoding::percent_decode_str;

use crate::parse::{Reading, ensure, fault, text};

pub(super) fn load(uri: &str, job: &mut Reading<'_>) -> Result<Vec<u8>> {
    if let Some(data) = uri.strip_prefix("data:") {
        let digits = data.split_once(";base64,").map(|(_, digits)| digits.trim_end_matches('='));
        let bytes = digits.and_then(|digits| BASE64_STANDARD_NO_PAD.decode(digits).ok());
        return bytes.ok_or_else(|| fault!("one of its embedded buffers is not base64"));
    }
    let path = resolve(uri, job.folder)?;
    let unreadable = |cause: io::Error| Error::io(&path, cause);
    let (about, mut bytes) = (fs::metadata(&path).map_err(unreadable)?, Vec::new());
    ensure!(about.is_file(), "its buffer {} is not a file", text::quoted(uri));
    job.reserve(&mut bytes, about.len() as usize)?;
    File::open(&path)
        .and_then(|file| file.take(about.len()).read_to_end(&mut bytes))
        .map_err(unreadable)?;
    Ok(bytes)
}

/// A document must not make us read what its author could not, so no name and no link may lead out of its folder.
fn resolve(uri: &str, folder: Option<&Path>) -> Result<PathBuf> {
    let (name, shown) =
        (percent_decode_str(uri).decode_utf8_lossy().replace('\\', "/"), text::quoted(uri));
    let outside = || {
        fault!(
            "its buffer {shown} is a URL or lies outside its folder, and is not opened; export it as .glb"
        )
    };
    let stays = |part| matches!(part, Component::Normal(_) | Component::CurDir);
    if uri.contains(':') || !Path::new(&name).components().all(stays) {
        return Err(outside());
    }
    let folder =
        folder.ok_or_else(|| fault!("its buffer {shown} is another file; read it by its path"))?;
    let missing = |cause: io::Error| fault!("its buffer {shown} must lie beside it: {cause}");
    let folder = fs::canonicalize(folder.join(".")).map_err(missing)?;
    let path = fs::canonicalize(folder.join(name)).map_err(missing)?;
    if path.starts_with(folder) { Ok(path) } else { Err(outside()) }
}
