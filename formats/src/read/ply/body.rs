//! The rows of a PLY file, as text or binary.

use cuscratch_base::Result;

use super::header::{Element, Property};
use crate::parse::text::{self, Line};
use crate::parse::{Endian, Reading, Rows, Scalar, fault};

pub(super) trait Body {
    /// Moves on to the next row, which belongs to `element`.
    fn advance(&mut self, element: &Element) -> Result<()>;

    /// Adds the row to the vertices.
    fn add_to(&self, rows: &mut Rows, job: &mut Reading<'_>) -> Result<()>;

    /// The items of one of the row's lists. One that is no number is NaN.
    fn list(&self, property: usize) -> impl Iterator<Item = f64>;

    /// Deals with what follows the `last` element.
    fn finish(self, last: &Element, job: &mut Reading<'_>) -> Result<()>;
}

fn cut_short(element: &Element) -> cuscratch_base::Error {
    fault!("it is cut short: it claims {} of {}", element.count, text::quoted(&element.name))
}

/// A row is a line.
pub(super) struct Text<'a, L> {
    lines: L,
    line: Line<'a>,
    /// For each property: its word, or all of a list's.
    words: Vec<&'a str>,
}

impl<'a, L: Iterator<Item = Line<'a>>> Text<'a, L> {
    pub(super) fn new(lines: L) -> Self {
        Self { lines, line: Line { number: 0, text: "" }, words: Vec::new() }
    }
}

/// Cuts `count` words off the front of `text`.
fn take_words<'a>(text: &mut &'a str, count: usize) -> Option<&'a str> {
    let all = text.trim_start();
    for _ in 0..count {
        let rest = Some(text.trim_start()).filter(|rest| !rest.is_empty())?;
        *text = rest.trim_start_matches(|letter: char| !letter.is_whitespace());
    }
    Some(&all[..all.len().saturating_sub(text.len())])
}

impl<'a, L: Iterator<Item = Line<'a>>> Body for Text<'a, L> {
    fn advance(&mut self, element: &Element) -> Result<()> {
        self.line = self.lines.next().ok_or_else(|| cut_short(element))?;
        let (line, mut rest) = (self.line, self.line.text);
        self.words.clear();
        for Property { name, length, .. } in &element.properties {
            let count = if length.is_some() { line.whole(take_words(&mut rest, 1))? } else { 1 };
            let lacks = || line.fault(format!("it has too few values for {}", text::quoted(name)));
            self.words.push(take_words(&mut rest, count).ok_or_else(lacks)?);
        }
        Ok(())
    }

    fn add_to(&self, rows: &mut Rows, job: &mut Reading<'_>) -> Result<()> {
        rows.push_words(self.line, &self.words, job)
    }

    fn list(&self, property: usize) -> impl Iterator<Item = f64> {
        self.words[property].split_whitespace().map(|word| word.parse().unwrap_or(f64::NAN))
    }

    fn finish(mut self, _: &Element, job: &mut Reading<'_>) -> Result<()> {
        job.leave_out_lines(self.lines.next())
    }
}

pub(super) struct Binary<'a> {
    rest: &'a [u8],
    endian: Endian,
    /// For each property: its value, or all of a list's.
    values: Vec<(Scalar, &'a [u8])>,
}

impl<'a> Binary<'a> {
    pub(super) fn new(rest: &'a [u8], endian: Endian) -> Self {
        Self { rest, endian, values: Vec::new() }
    }
}

impl Body for Binary<'_> {
    fn advance(&mut self, element: &Element) -> Result<()> {
        self.values.clear();
        for Property { name, scalar, length } in &element.properties {
            let mut take = |scalar: Option<Scalar>, count: usize| {
                let unknown = || fault!("the type of {} is unknown", text::quoted(name));
                let scalar = scalar.ok_or_else(unknown)?;
                let bytes = self.rest.split_off(..count.saturating_mul(scalar.size()));
                bytes.map(|bytes| (scalar, bytes)).ok_or_else(|| cut_short(element))
            };
            let count = match length.map(|length| take(length, 1)).transpose()? {
                Some((scalar, bytes)) => scalar.read(bytes, self.endian),
                None => 1.0,
            };
            let value = take(*scalar, if count >= 0.0 { count as usize } else { usize::MAX })?;
            self.values.push(value);
        }
        Ok(())
    }

    fn add_to(&self, rows: &mut Rows, job: &mut Reading<'_>) -> Result<()> {
        let value = |property: usize| match self.values[property] {
            (scalar, bytes) if bytes.len() == scalar.size() => scalar.read(bytes, self.endian),
            _ => f64::NAN,
        };
        rows.push(value, job)
    }

    fn list(&self, property: usize) -> impl Iterator<Item = f64> {
        let (scalar, bytes) = self.values[property];
        bytes.chunks_exact(scalar.size()).map(move |item| scalar.read(item, self.endian))
    }

    fn finish(self, last: &Element, job: &mut Reading<'_>) -> Result<()> {
        let size = |scalar: Option<Scalar>| scalar.map_or(0, Scalar::size);
        // A list is most likely a triangle.
        let bytes = last.properties.iter().map(|Property { scalar, length, .. }| {
            length.map_or(size(*scalar), |length| size(length) + 3 * size(*scalar))
        });
        job.leave_out_bytes(self.rest, bytes.sum())
    }
}
