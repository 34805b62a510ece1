//! Gathering the rows of a table into positions and attributes.

use cuscratch_base::Result;

use super::columns::{Column, group};
use super::job::Reading;
use super::scalar::Scalar;
use super::text::{Line, not_a_number};
use crate::{Attribute, Geometry, Source};

pub(crate) struct Rows {
    axes: [usize; 3],
    has_doubles: bool,
    gathered: Vec<Gathered>,
    positions: Vec<[f64; 3]>,
    /// The number of rows that there is room for.
    reserved: usize,
}

struct Gathered {
    attribute: Attribute,
    columns: Vec<usize>,
    scalar: Option<Scalar>,
}

impl Rows {
    pub(crate) fn new(columns: &[Column], axes: [usize; 3], job: &Reading<'_>) -> Self {
        let groups = if job.options.skip_attributes { Vec::new() } else { group(columns, axes) };
        let gathered = groups.into_iter().map(|(name, all)| Gathered {
            attribute: Attribute::new(name, all.len(), Vec::new()),
            scalar: columns[all[0]].scalar,
            columns: all,
        });
        let has_doubles =
            axes.iter().any(|&at| columns.get(at).is_some_and(|it| it.scalar == Some(Scalar::F64)));
        Self { axes, has_doubles, gathered: gathered.collect(), positions: Vec::new(), reserved: 0 }
    }

    pub(crate) fn len(&self) -> usize {
        self.positions.len()
    }

    /// Makes room for `count` more rows, or refuses them all at once.
    pub(crate) fn reserve(&mut self, count: usize, job: &mut Reading<'_>) -> Result<()> {
        let width = 3 + self.gathered.iter().map(|each| each.columns.len()).sum::<usize>();
        job.admit(count.saturating_mul(width * size_of::<f64>()) as u64)?;
        job.reserve(&mut self.positions, count)?;
        for Gathered { attribute, .. } in &mut self.gathered {
            job.reserve(&mut attribute.values, count * attribute.width)?;
        }
        self.reserved = self.len() + count;
        Ok(())
    }

    /// Adds a row. `value` is asked only for the columns that are used.
    pub(crate) fn push(
        &mut self,
        value: impl Fn(usize) -> f64,
        job: &mut Reading<'_>,
    ) -> Result<()> {
        if self.len() == self.reserved {
            self.reserve(1, job)?;
        }
        self.positions.push(self.axes.map(&value));
        for Gathered { attribute, columns, .. } in &mut self.gathered {
            attribute.values.extend(columns.iter().map(|&column| value(column)));
        }
        Ok(())
    }

    /// Adds `count` rows, whose values are asked for by row and column.
    pub(crate) fn extend(
        &mut self,
        count: usize,
        value: impl Fn(usize, usize) -> f64,
        job: &mut Reading<'_>,
    ) -> Result<()> {
        self.reserve(count, job)?;
        (0..count).try_for_each(|row| self.push(|column| value(row, column), job))
    }

    /// Adds a row of text, of which only the position must be numbers. Returns the column of one
    /// that is not, unless such rows are to be skipped.
    pub(crate) fn push_parsed(
        &mut self,
        number: impl Fn(usize) -> Option<f64>,
        job: &mut Reading<'_>,
    ) -> Result<Option<usize>> {
        self.push(|column| number(column).unwrap_or(f64::NAN), job)?;
        let is_in_doubt = self.positions[self.len() - 1].iter().any(|c| c.is_nan());
        let mut axes = self.axes.into_iter().filter(|_| is_in_doubt && !job.options.skip_invalid);
        Ok(axes.find(|&axis| number(axis).is_none()))
    }

    /// Adds a row of a word for each column.
    pub(crate) fn push_words(
        &mut self,
        line: Line<'_>,
        words: &[&str],
        job: &mut Reading<'_>,
    ) -> Result<()> {
        let word = |column: usize| words.get(column).copied().unwrap_or_default();
        match self.push_parsed(|column| word(column).parse().ok(), job)? {
            Some(column) => Err(line.fault(not_a_number(word(column)))),
            None => Ok(()),
        }
    }

    pub(crate) fn finish(self) -> Geometry {
        let attributes = self.gathered.into_iter().filter_map(Gathered::finish).collect();
        let source = Source { has_doubles: self.has_doubles, ..Source::default() };
        Geometry { positions: self.positions, attributes, source, ..Geometry::default() }
    }
}

impl Gathered {
    fn finish(self) -> Option<Attribute> {
        let Self { mut attribute, scalar, .. } = self;
        if attribute.name == Attribute::COLOR {
            // Many programs keep 8 bits in a wider type, so only the values can tell the range.
            let most = attribute.values.iter().copied().fold(0.0, f64::max);
            let white = match most {
                ..=1.0 if !scalar.is_some_and(Scalar::is_integer) => 1.0,
                ..=255.0 => 255.0,
                _ => 65_535.0,
            };
            attribute.values.iter_mut().for_each(|value| *value /= white);
        }
        let is_text = scalar.is_none() && attribute.values.iter().all(|value| value.is_nan());
        (!is_text).then_some(attribute)
    }
}
