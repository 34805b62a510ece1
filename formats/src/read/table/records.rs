//! Splitting delimited text into rows of fields.

use std::ops::ControlFlow;

use csv::{ReaderBuilder, StringRecord};
use cuscratch_base::{Error, Result};

use super::numbers::is_numeric;
use crate::parse::{MOST_COLUMNS, fault};

/// In the order in which they win a tie. A space stands for any run of spaces and tabs.
pub(super) const SEPARATORS: [u8; 5] = *b";\t|, ";
/// A spreadsheet's error cell starts as a comment does, and must not make its row vanish.
const ERROR_CELLS: [&str; 7] = ["#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"];

/// A line that has something in it.
pub(super) struct Record<'a> {
    /// Without the space and the quotes around them.
    pub(super) fields: &'a [&'a str],
    /// Where it starts in the text.
    pub(super) at: usize,
    pub(super) is_comment: bool,
}

/// A fault of the record that starts at the byte `at`.
pub(super) fn fault_at(text: &str, at: usize, reason: impl std::fmt::Display) -> Error {
    let before = &text[..at];
    let ends = before.matches(['\r', '\n']).count() - before.matches("\r\n").count();
    fault!("line {}: {reason}", ends + 1)
}

/// Calls `visit` for each record until it breaks.
pub(super) fn for_each(
    text: &str,
    separator: u8,
    mut visit: impl FnMut(Record<'_>) -> Result<ControlFlow<()>>,
) -> Result<()> {
    let mut builder = ReaderBuilder::new();
    builder.has_headers(false).flexible(true).delimiter(separator);
    let (mut reader, mut record) = (builder.from_reader(text.as_bytes()), StringRecord::new());
    while reader.read_record(&mut record).map_err(|_| fault!("it is not text"))? {
        let after_last = record.position().map_or(0, |position| position.byte() as usize);
        let line = text[after_last..].trim_start_matches(['\r', '\n', ' ', '\t']);
        let at = text.len() - line.len();

        let mut fields = Vec::with_capacity(record.len().min(MOST_COLUMNS));
        match separator {
            b' ' => {
                let words = record.iter().flat_map(|field| field.split('\t'));
                fields
                    .extend(words.filter(|word| !word.is_empty()).take(MOST_COLUMNS + 1).map(bare));
            }
            _ => fields.extend(record.iter().take(MOST_COLUMNS + 1).map(bare)),
        }
        if fields.len() > MOST_COLUMNS {
            return Err(fault_at(text, at, format!("it has over {MOST_COLUMNS} fields")));
        }
        if record.as_slice().contains(['\r', '\n']) && holds_a_row(&record, separator) {
            return Err(fault_at(text, at, "it opens a quote that takes in the rows after it"));
        }
        let is_comment = (line.starts_with('#') || line.starts_with("//"))
            && !ERROR_CELLS.iter().any(|cell| line.starts_with(cell));
        let is_blank = fields.iter().all(|field| field.is_empty());
        if !is_blank && visit(Record { fields: &fields, at, is_comment })?.is_break() {
            break;
        }
    }
    Ok(())
}

fn bare(field: &str) -> &str {
    field.trim().trim_matches('"').trim()
}

/// A label may run over several lines, but none of them is a row of its own.
fn holds_a_row(record: &StringRecord, separator: u8) -> bool {
    let mut lines = record.iter().flat_map(|field| field.split(['\r', '\n']).skip(1));
    lines.any(|line| {
        line.split([separator.into(), '\t']).filter(|it| is_numeric(bare(it))).count() >= 3
    })
}
