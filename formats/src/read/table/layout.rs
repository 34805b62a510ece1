//! What the start of a table shows: its separator, its header and its first row.

use std::ops::ControlFlow;

use cuscratch_base::{Error, Result};

use super::numbers::{is_numeric, number};
use super::records::{self, SEPARATORS};
use crate::parse::{Column, Numbers, Reading, choose_axes, ensure, fault, find_axes, text};

/// The first row must be among so many records and bytes.
const SAMPLE_RECORDS: usize = 10_000;
const SAMPLE_BYTES: usize = 1 << 20;

pub(super) struct Layout {
    pub(super) separator: u8,
    /// Where the first row starts, and its fields.
    pub(super) start: usize,
    pub(super) first: Vec<String>,
    /// The fields of the header, or none.
    pub(super) header: Vec<String>,
    /// The number of rows, if a line before them states it.
    pub(super) stated: Option<usize>,
    pub(super) columns: Vec<Column>,
    pub(super) axes: [usize; 3],
}

/// A record of the sample.
struct Entry {
    fields: Vec<String>,
    at: usize,
    is_comment: bool,
    numbers: usize,
}

struct Sample {
    separator: u8,
    entries: Vec<Entry>,
    /// What ended it early. If the separator is the right one, that is met again.
    fault: Option<Error>,
}

impl Entry {
    fn is_row(&self) -> bool {
        !self.is_comment && self.numbers >= 3
    }

    /// Without the empty fields that a separator at its end leaves.
    fn width(&self) -> usize {
        self.fields.iter().rposition(|field| !field.is_empty()).map_or(0, |last| last + 1)
    }

    /// Whether it is a row with too few numbers, rather than a title above a `row`.
    fn is_faulty_row(&self, row: &Entry, is_below_header: bool) -> bool {
        let is_as_wide = self.fields.len() == row.fields.len();
        !self.is_comment
            && match self.numbers {
                0 => false,
                1 => is_as_wide && is_below_header && self.width() > 1,
                numbers => is_as_wide || numbers == self.width(),
            }
    }

    /// Its fields as a header's. Spaces may also stand before a unit, and after a comma or a lead-in.
    fn names(&self, separator: u8) -> Vec<&str> {
        let mut names = Vec::from_iter(self.fields[..self.width()].iter().map(String::as_str));
        names[0] = names[0].trim_start_matches(['#', '/', ' ']);
        if separator == b' ' {
            names = Vec::from_iter(names.into_iter().flat_map(|word| word.split([',', ';'])));
            names.retain(|word| !word.is_empty() && !word.starts_with(['(', '[']));
            if self.is_comment {
                names.drain(..names.iter().position(|it| it.ends_with(':')).map_or(0, |at| at + 1));
            }
        }
        names
    }

    /// As pandas names its columns, and as a point might lie.
    fn counts_from_zero(&self) -> bool {
        self.fields[..self.width()].iter().zip(0usize..).all(|(field, at)| *field == at.to_string())
    }

    /// pandas numbers its columns, after an empty name for its index.
    fn has_only_numbers_for_names(&self) -> bool {
        let numbered = self.fields.iter().skip(1).zip(0usize..);
        self.fields[0].is_empty() && numbered.into_iter().all(|(name, at)| *name == at.to_string())
    }
}

impl Sample {
    fn new(text: &str, separator: u8) -> Self {
        let (text, mut entries, mut rows) =
            (&text[..text.floor_char_boundary(SAMPLE_BYTES)], vec![], 0);
        let ended = records::for_each(text, separator, |record| {
            let entry = Entry {
                fields: record.fields.iter().map(|&field| field.to_owned()).collect(),
                at: record.at,
                is_comment: record.is_comment,
                numbers: record.fields.iter().filter(|field| is_numeric(field)).count(),
            };
            rows += usize::from(entry.is_row());
            entries.push(entry);
            let is_enough = rows == Numbers::ROWS || entries.len() == SAMPLE_RECORDS;
            Ok(if is_enough { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        });
        Self { separator, entries, fault: ended.err() }
    }

    fn rows(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(|entry| entry.is_row() && !entry.has_only_numbers_for_names())
    }

    /// The last line above the rows that names x, y and z, or else one that is as wide as they are.
    fn header(&self, job: &Reading<'_>) -> Option<&Entry> {
        let row = self.rows().next();
        let above = || self.entries.iter().rev().filter(|it| row.is_none_or(|row| it.at < row.at));
        let is_named = |entry: &&Entry| {
            // A comment may only speak of x, y and z.
            let fits =
                |axes: [usize; 3]| axes.iter().all(|&at| row.is_none_or(|it| at < it.width()));
            let axes = find_axes(&entry.names(self.separator), job);
            axes.is_some_and(|axes| !entry.is_comment || fits(axes))
        };
        let is_as_wide = |entry: &&Entry| {
            let is_text = !entry.is_comment && entry.numbers == 0;
            is_text && row.is_some_and(|row| entry.names(self.separator).len() >= row.width())
        };
        above().find(is_named).or_else(|| above().find(is_as_wide))
    }

    /// How many fields of a row stand before those that `names` starts with. A label or a time may
    /// have spaces in it, and R gives no name to its column of row names.
    fn unnamed_fields(&self, text: &str, names: usize) -> usize {
        let rows = Vec::from_iter(self.rows());
        let Some(first) = rows.first() else { return 0 };
        let extra = first.width().saturating_sub(names);
        let words = first.fields.iter().take_while(|field| !is_numeric(field)).count();
        let counts_from = |first: usize| {
            let is_nth = |(row, n): (&&Entry, usize)| row.fields[0] == n.to_string();
            rows.iter().zip(first..).all(is_nth) && rows.iter().all(|row| row.width() > names)
        };
        let is_counted = rows.len() > 1 && (counts_from(0) || counts_from(1));
        let is_quoted = text[first.at..].starts_with('"')
            && !text[first.at..].contains(&format!("\"{}\"", first.fields[1]));
        extra.min(words.max(usize::from(extra == 1 && (is_counted || is_quoted))))
    }

    /// The columns of numbers in `row`, but for pandas' index, which has an empty name.
    fn numbers(&self, row: &Entry, names: &[&str]) -> Numbers {
        let is_indexed = self.entries[0].has_only_numbers_for_names() || names.first() == Some(&"");
        let numeric =
            (usize::from(is_indexed)..row.width()).filter(|&at| is_numeric(&row.fields[at]));
        let columns = Vec::from_iter(numeric);
        let start = self.rows().filter_map(|row| {
            let [x, y, z] = columns.first_chunk()?.map(|at| number(row.fields.get(at)?));
            Some([x?, y?, z?])
        });
        Numbers { start: start.collect(), have_names: !names.is_empty(), columns }
    }
}

impl Layout {
    /// The separator is the one that makes the most rows of three numbers or more.
    pub(super) fn of(text: &str, job: &Reading<'_>) -> Result<Self> {
        let samples = SEPARATORS.into_iter().rev().map(|separator| Sample::new(text, separator));
        let score = |sample: &Sample| match sample.rows().count() {
            0 => (0, sample.header(job).is_some() || sample.fault.is_some()),
            rows => (rows, true),
        };
        let mut sample = samples.max_by_key(score).expect("there are separators");
        if let Some(fault) = sample.fault.take().filter(|_| sample.rows().next().is_none()) {
            return Err(fault);
        }
        let (header, separator) = (sample.header(job), sample.separator);
        let Some(row) = sample.rows().next().or(header) else {
            return Err(no_rows(text));
        };

        let below_header = |entry: &&Entry| header.is_none_or(|header| entry.at > header.at);
        let above_row = sample.entries.iter().filter(below_header).take_while(|it| it.at != row.at);
        let is_faulty = |it: &&Entry| {
            !it.has_only_numbers_for_names() && it.is_faulty_row(row, header.is_some())
        };
        let start = above_row.clone().find(is_faulty).unwrap_or(row).at;
        let stated =
            above_row.filter(|it| it.width() == 1).last().and_then(|it| it.fields[0].parse().ok());

        let names = header.map_or(Vec::new(), |header| header.names(separator));
        let unnamed = if names.is_empty() { 0 } else { sample.unnamed_fields(text, names.len()) };
        let columns = Vec::from_iter((0..row.width().max(names.len())).map(|at| {
            let name = at.checked_sub(unnamed).and_then(|at| names.get(at));
            Column::new(
                name.filter(|it| !it.is_empty()).map_or(at.to_string(), |&it| it.into()),
                None,
            )
        }));
        let has_fractions = sample.rows().flat_map(|it| &it.fields).any(|it| it.contains('.'));
        let may_be_header = header.is_none()
            && !sample.entries[0].has_only_numbers_for_names()
            && row.counts_from_zero()
            && (separator != b' ' || has_fractions);
        ensure!(
            !may_be_header,
            "its first row, {}, may be a header or a point; remove it, or put a header such as `x,y,z` above it",
            text::quoted(text[row.at..].lines().next().unwrap_or_default())
        );
        let numbers = sample.numbers(row, &names);
        let axes = choose_axes(&columns, Some(&numbers), job)?;
        let may_be_shifted = (1..row.width()).contains(&(names.len() + unnamed))
            && numbers.columns.first().is_some_and(|first| axes.contains(first))
            && numbers.start_with_a_count();
        ensure!(
            !may_be_shifted || job.options.columns.is_some(),
            "its header has fewer names than its rows have fields, and its first column seems to count \
             the rows; set the option `columns`, whose numbers count from 0"
        );
        let (first, header) = (row.fields.clone(), header.map_or(vec![], |it| it.fields.clone()));
        Ok(Self { separator, start, first, header, stated, columns, axes })
    }
}

/// Shows the first line that has a digit, since its numbers may be the cause.
fn no_rows(text: &str) -> Error {
    let mut lines = text::lines(text, 1).take(SAMPLE_RECORDS);
    match lines.find(|line| line.text.contains(|letter: char| letter.is_ascii_digit())) {
        Some(line) => {
            let (number, shown) = (line.number, text::quoted(line.text));
            fault!("none of its first lines holds three numbers; line {number} is {shown}")
        }
        None => fault!("none of its first lines holds three numbers"),
    }
}
