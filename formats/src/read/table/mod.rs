//! Points as delimited text: CSV, XYZ and their kin.
//!
//! The start of the file decides how all of it is read. A row that does not fit is an error, since
//! a stray separator, such as a comma between thousands, would shift its columns.

mod layout;
mod numbers;
mod records;

use std::ops::ControlFlow;

use cuscratch_base::Result;

use self::layout::Layout;
use self::numbers::{Marks, is_numeric, number};
use self::records::{Record, fault_at};
use crate::Geometry;
use crate::parse::{NO_COLUMN, Reading, Rows, ensure, text};

/// What spreadsheets call a row that sums up the others.
const SUMMARIES: [&str; 12] = [
    "total",
    "totals",
    "subtotal",
    "grand total",
    "sum",
    "average",
    "avg",
    "mean",
    "median",
    "summe",
    "gesamt",
    "somme",
];
/// The same, but they may be the name of a point too.
const EXTREMES: [&str; 4] = ["min", "max", "minimum", "maximum"];
const SKIP_ADVICE: &str = "to leave such rows out, set the option `skip_invalid`";

/// `later` names the columns after the position, in a table that has just those and no header.
pub(super) fn read(bytes: &[u8], later: &[&str], job: &mut Reading<'_>) -> Result<Geometry> {
    let text = text::decode(bytes);
    let text = text.trim_end_matches(text::END_OF_FILE);
    let mut layout = Layout::of(text, job)?;
    if layout.header.is_empty()
        && layout.axes == [0, 1, 2]
        && layout.columns.len() == 3 + later.len()
    {
        layout.columns[3..]
            .iter_mut()
            .zip(later)
            .for_each(|(column, &name)| column.name = name.into());
    }
    let rows = Rows::new(&layout.columns, layout.axes, job);
    let mut table = Table {
        text,
        stated: layout.stated,
        layout,
        rows,
        marks: Marks::default(),
        last_doubtful: None,
    };
    records::for_each(text, table.layout.separator, |record| {
        table.add(&record, job).map(ControlFlow::Continue)
    })?;
    table.finish()
}

struct Table<'a> {
    text: &'a str,
    layout: Layout,
    rows: Rows,
    marks: Marks,
    /// The number of rows that lines of their own have announced.
    stated: Option<usize>,
    /// Where the last row starts, if its label is blank or one of [`EXTREMES`].
    last_doubtful: Option<usize>,
}

fn leading_words(fields: &[impl AsRef<str>]) -> usize {
    fields.iter().take_while(|field| !is_numeric(field.as_ref())).count()
}

impl Table<'_> {
    fn add(&mut self, record: &Record<'_>, job: &mut Reading<'_>) -> Result<()> {
        let (&Record { fields, at, is_comment }, Layout { start, header, axes, .. }) =
            (record, &self.layout);
        // Files that were joined repeat their header, and a `.pts` has a count for each scan.
        if at < *start || is_comment || fields == &header[..] {
            return Ok(());
        }
        if let ([count], Some(stated)) = (fields, self.stated)
            && let (Ok(count), true) = (count.parse::<usize>(), stated == self.rows.len())
        {
            self.stated = Some(stated.saturating_add(count));
            return Ok(());
        }

        if let Some(label) = self.summary(fields) {
            if job.options.skip_invalid {
                return self.rows.push(|_| f64::NAN, job);
            }
            let reason =
                format!("{} seems to sum up other rows; {SKIP_ADVICE}", text::quoted(label));
            return Err(fault_at(self.text, at, reason));
        }
        let is_doubtful = |label: &&str| {
            label.is_empty() || EXTREMES.iter().any(|it| it.eq_ignore_ascii_case(label))
        };
        self.last_doubtful = fields.first().copied().filter(is_doubtful).map(|_| at);
        let shift = self.shift(fields, job).ok_or_else(|| self.misfit(record, job))?;
        let field = |column: usize| {
            column.checked_add_signed(shift).and_then(|at| fields.get(at)).map_or("", |field| field)
        };
        axes.iter()
            .filter(|&&axis| axis != NO_COLUMN)
            .for_each(|&axis| self.marks.note(field(axis), at));
        match self.rows.push_parsed(|column| number(field(column)), job)? {
            Some(column) => {
                let reason = text::not_a_number(field(column));
                let has_comma = field(column).contains(',');
                let reason = if has_comma { reason } else { format!("{reason}; {SKIP_ADVICE}") };
                Err(fault_at(self.text, at, reason))
            }
            None => Ok(()),
        }
    }

    /// The label of a row that sums up others: at its start, or where the first row has a number.
    fn summary<'a>(&self, fields: &[&'a str]) -> Option<&'a str> {
        let is_summary = |&(at, field): &(usize, &&str)| {
            field.starts_with(char::is_alphabetic)
                && SUMMARIES.iter().any(|it| it.eq_ignore_ascii_case(field.trim_end_matches(':')))
                && (at == 0 || self.layout.first.get(at).is_some_and(|usual| is_numeric(usual)))
        };
        fields.iter().enumerate().find(is_summary).map(|(_, &field)| field)
    }

    /// How far the row's columns lie from the first row's, if it fits. Labels at either end may
    /// have separators in them. Named columns need not agree past the position, as COLMAP's do not.
    fn shift(&self, fields: &[&str], job: &Reading<'_>) -> Option<isize> {
        let Layout { first, axes, separator, columns, .. } = &self.layout;
        if fields.len() == first.len() {
            return Some(0);
        }
        let shift = match (leading_words(fields), leading_words(first)) {
            (own @ 1.., usual @ 1..) if *separator == b' ' => own as isize - usual as isize,
            _ => 0,
        };
        let end = axes.iter().filter(|&&axis| axis != NO_COLUMN).max()? + 1;
        let rest = fields.get(end.checked_add_signed(shift)?..)?;
        let numbers = rest.iter().take_while(|field| is_numeric(field)).count();
        let usual = first.iter().skip(end).take_while(|field| is_numeric(field)).count();
        let is_free = *separator == b' ' && job.options.columns.is_some();
        (numbers == usual || is_free || fields.len() == columns.len()).then_some(shift)
    }

    fn misfit(&self, record: &Record<'_>, job: &Reading<'_>) -> cuscratch_base::Error {
        let (found, usual) = (record.fields.len(), self.layout.first.len());
        let is_ragged = self.layout.separator == b' ' && job.options.columns.is_none();
        let advice = match is_ragged && found >= 3 {
            true => "; if that is meant, set the option `columns`",
            false => "",
        };
        let shown = text::quoted(self.text[record.at..].split(['\r', '\n']).next().unwrap_or(""));
        let reason = format!("{shown} has {found} fields, and the first row {usual}{advice}");
        fault_at(self.text, record.at, reason)
    }

    fn finish(self) -> Result<Geometry> {
        if let Some((field, at)) = self.marks.doubt() {
            return Err(fault_at(self.text, at, text::not_a_number(&field)));
        }
        let (stated, rows) = (self.stated.unwrap_or(0), self.rows.len());
        ensure!(
            stated <= rows,
            "it is cut short: a line above its {rows} rows claims {stated}; if that is no count, remove it"
        );
        let table = self.rows.finish();
        match self.last_doubtful.filter(|_| ends_with_a_summary(&table.positions)) {
            Some(at) => Err(fault_at(
                self.text,
                at,
                "the last row sums up the others; remove it".to_owned(),
            )),
            None => Ok(table),
        }
    }
}

/// Whether the last position is the sum, the mean, the least or the greatest of several others, along each axis.
fn ends_with_a_summary(positions: &[[f64; 3]]) -> bool {
    let Some((last, others @ [_, _, ..])) = positions.split_last() else { return false };
    let of_axis = |axis: usize| {
        let all = others.iter().map(move |position| position[axis]);
        let sum = all.clone().sum::<f64>();
        let found = [
            sum,
            sum / others.len() as f64,
            all.clone().fold(f64::MAX, f64::min),
            all.fold(f64::MIN, f64::max),
        ];
        // A spreadsheet rounds what it shows.
        found.map(|summary| (summary - last[axis]).abs() <= 1e-3 * summary.abs())
    };
    let matches = [0, 1, 2].map(of_axis);
    (0..4).any(|kind| matches.iter().all(|of_axis| of_axis[kind]))
}
