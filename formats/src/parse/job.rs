//! The state of one read: its options, its memory and its warnings.

use cuscratch_base::{Error, Result};

use crate::ReadOptions;

const DEFAULT_LIMIT_BYTES: u64 = 4 << 30;
const DEFAULT_LIMIT_BYTES_PER_BYTE: u64 = 64;

/// Whatever grows with the file grows through this, so that no claim in a header and no lack of
/// memory can abort the program.
pub(crate) struct Reading<'a> {
    pub(crate) options: &'a ReadOptions,
    pub(crate) warnings: Vec<String>,
    limit: u64,
    taken: u64,
}

impl<'a> Reading<'a> {
    pub(crate) fn new(options: &'a ReadOptions, file_bytes: usize) -> Self {
        let default = DEFAULT_LIMIT_BYTES + DEFAULT_LIMIT_BYTES_PER_BYTE * file_bytes as u64;
        let limit = options.max_bytes.map_or(default, |bytes| bytes as u64);
        Self { options, warnings: Vec::new(), limit, taken: 0 }
    }

    pub(crate) fn warn(&mut self, warning: impl Into<String>) {
        self.warnings.push(warning.into());
    }

    /// Fails if so many more bytes would pass the limit.
    pub(crate) fn admit(&self, bytes: u64) -> Result<()> {
        let hint = "the file may be damaged; if it is not, raise the limit `with_max_bytes`";
        match self.taken.saturating_add(bytes) {
            total if total > self.limit => Err(Error::too_large(total, self.limit, hint)),
            _ => Ok(()),
        }
    }

    /// Makes room for `more` items, which are sure to come.
    pub(crate) fn reserve<T>(&mut self, items: &mut Vec<T>, more: usize) -> Result<()> {
        let bytes = more.saturating_mul(size_of::<T>());
        self.admit(bytes as u64)?;
        self.taken += bytes as u64;
        items.try_reserve(more).map_err(|_| Error::out_of_memory(size_of_val(&items[..]) + bytes))
    }

    pub(crate) fn extend<T: Copy>(&mut self, items: &mut Vec<T>, more: &[T]) -> Result<()> {
        self.reserve(items, more.len()).map(|()| items.extend_from_slice(more))
    }

    pub(crate) fn push<T: Copy>(&mut self, items: &mut Vec<T>, item: T) -> Result<()> {
        self.extend(items, &[item])
    }
}
