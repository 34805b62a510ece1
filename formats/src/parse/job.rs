//! The state of one read: its options, its memory and its warnings.

use std::fmt::Display;
use std::path::Path;

use cuscratch_base::{Error, Result};

use super::ensure;
use super::text::Line;
use crate::ReadOptions;

const DEFAULT_LIMIT_BYTES: u64 = 4 << 30;
const DEFAULT_LIMIT_BYTES_PER_BYTE: u64 = 64;

/// Whatever grows with the file grows through this, so that no claim in a header and no lack of
/// memory can abort the program.
pub(crate) struct Reading<'a> {
    pub(crate) options: &'a ReadOptions,
    /// Where the file lies, unless it is in memory.
    pub(crate) folder: Option<&'a Path>,
    pub(crate) warnings: Vec<String>,
    limit: u64,
    taken: u64,
}

impl<'a> Reading<'a> {
    pub(crate) fn new(options: &'a ReadOptions, file_bytes: usize) -> Self {
        let default = DEFAULT_LIMIT_BYTES + DEFAULT_LIMIT_BYTES_PER_BYTE * file_bytes as u64;
        let limit = options.max_bytes.map_or(default, |bytes| bytes as u64);
        Self { options, folder: None, warnings: Vec::new(), limit, taken: 0 }
    }

    pub(crate) fn warn(&mut self, warning: impl Into<String>) {
        self.warnings.push(warning.into());
    }

    /// For what follows all that a header counts. If that looks like more rows, the count is in doubt.
    pub(crate) fn leave_out(&mut self, rest: impl Display, looks_like_rows: bool) -> Result<()> {
        ensure!(
            !looks_like_rows,
            "its count leaves out {rest}; correct the count, or remove those"
        );
        self.warn(format!("left out {rest}, which are not rows"));
        Ok(())
    }

    /// As [`Self::leave_out`], for text.
    pub(crate) fn leave_out_lines(&mut self, first: Option<Line<'_>>) -> Result<()> {
        let Some(line) = first else { return Ok(()) };
        let numbers = line.words().take(3).filter(|word| word.parse::<f64>().is_ok());
        self.leave_out(format!("the lines from {} on", line.number), numbers.count() == 3)
    }

    /// As [`Self::leave_out`], for binary rows of `row_bytes`. Writers pad with blanks and zeros.
    pub(crate) fn leave_out_bytes(&mut self, rest: &[u8], row_bytes: usize) -> Result<()> {
        let is_blank = |bytes: &[u8]| bytes.iter().all(|&it| it == 0 || it.is_ascii_whitespace());
        if is_blank(rest) {
            return Ok(());
        }
        let odd = rest.len().checked_rem(row_bytes).unwrap_or(rest.len());
        self.leave_out(
            format!("its last {} bytes", rest.len()),
            is_blank(&rest[rest.len() - odd..]),
        )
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
