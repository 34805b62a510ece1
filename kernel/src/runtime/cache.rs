//! Compiled programs on disk. A cache that is missing, damaged or read-only only costs time.

use std::path::{Path, PathBuf};
use std::{env, fs};

use cuscratch_alloc::Result;
use cuscratch_alloc::internal::write_whole;
use sha2::{Digest, Sha256};

const DIGEST_BYTES: usize = 32;

/// The folder of compiled kernels: `CUSCRATCH_CACHE_DIR`, or `cuscratch/kernels` in the user's
/// cache folder. `None`, and nothing is cached, if that variable is empty or the user has no such
/// folder.
pub fn cache_dir() -> Option<PathBuf> {
    match env::var_os("CUSCRATCH_CACHE_DIR") {
        Some(folder) => (!folder.is_empty()).then(|| folder.into()),
        None => Some(dirs::cache_dir()?.join("cuscratch").join("kernels")),
    }
}

/// What `compile` returned for this `key` before, or else what it returns now.
pub(crate) fn get_or_insert(
    folder: Option<&Path>,
    key: &[&str],
    compile: impl FnOnce() -> Result<Vec<u8>>,
) -> Result<Vec<u8>> {
    let Some(folder) = folder else { return compile() };
    let digest = Sha256::digest(key.join("\0"));
    let name: String = digest.iter().map(|byte| format!("{byte:02x}")).collect();
    let path = folder.join(name);
    if let Some(cubin) = read(&path) {
        return Ok(cubin);
    }
    let cubin = compile()?;
    let _ = fs::create_dir_all(folder);
    let _ = write_whole(&path, |file| {
        file.write_all(&cubin)?;
        file.write_all(&Sha256::digest(&cubin))
    });
    Ok(cubin)
}

/// An entry is the code and then its digest, because the driver may crash on a damaged cubin.
fn read(path: &Path) -> Option<Vec<u8>> {
    let mut cubin = fs::read(path).ok()?;
    let digest = cubin.split_off(cubin.len().checked_sub(DIGEST_BYTES)?);
    (Sha256::digest(&cubin)[..] == digest).then_some(cubin)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lookup(folder: &Path, key: &[&str], fresh: &[u8]) -> Vec<u8> {
        get_or_insert(Some(folder), key, || Ok(fresh.to_vec())).unwrap()
    }

    #[test]
    fn an_entry_serves_only_its_own_key() {
        let folder = tempfile::tempdir().unwrap();
        assert_eq!(lookup(folder.path(), &["a", "b"], b"first"), b"first");
        assert_eq!(lookup(folder.path(), &["a", "b"], b"second"), b"first");
        assert_eq!(lookup(folder.path(), &["ab", ""], b"third"), b"third");
    }

    #[test]
    fn a_damaged_entry_is_replaced() {
        let folder = tempfile::tempdir().unwrap();
        lookup(folder.path(), &["key"], b"first");
        let entry = fs::read_dir(folder.path()).unwrap().next().unwrap().unwrap().path();
        for damage in [&[][..], &[0; 10], &[1; 100]] {
            fs::write(&entry, damage).unwrap();
            assert_eq!(lookup(folder.path(), &["key"], b"again"), b"again");
            assert_eq!(lookup(folder.path(), &["key"], b"unused"), b"again");
        }
    }

    #[test]
    fn a_folder_that_cannot_be_made_does_no_harm() {
        let file = tempfile::NamedTempFile::new().unwrap();
        assert_eq!(lookup(&file.path().join("below"), &["key"], b"fresh"), b"fresh");
    }
}
