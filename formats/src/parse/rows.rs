//! Gathering the rows of a table into positions and attributes.

use cuscratch_base::Result;

use super::axes::NO_COLUMN;
use super::columns::{Column, group};
use super::job::Reading;
use super::scalar::Scalar;
use super::text::{Line, not_a_number};
use crate::geometry::{Aside, Stored};
use crate::{Attribute, Geometry, Source};

pub(crate) struct Rows {
    axes: [usize; 3],
    source: Source,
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

/// A type for the values of two columns.
fn common(one: Option<Scalar>, other: Option<Scalar>) -> Option<Scalar> {
    if one == other { one } else { Some(Scalar::F64) }
}

impl Rows {
    pub(crate) fn new(columns: &[Column], axes: [usize; 3], job: &Reading<'_>) -> Self {
        let groups = if job.options.skip_attributes { Vec::new() } else { group(columns, axes) };
        let gathered = groups.into_iter().map(|(name, all)| Gathered {
            attribute: Attribute::new(name, all.len(), Vec::new()),
            scalar: all.iter().map(|&at| columns[at].scalar).reduce(common).flatten(),
            columns: all,
        });
        let types = axes.map(|at| columns.get(at).and_then(|column| column.scalar));
        let source = Source {
            has_doubles: types.contains(&Some(Scalar::F64)),
            has_singles: Aside(types == [Some(Scalar::F32); 3]),
            is_planar: axes[2] == NO_COLUMN,
            ..Source::default()
        };
        Self { axes, source, gathered: gathered.collect(), positions: Vec::new(), reserved: 0 }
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
        self.positions
            .push(self.axes.map(|axis| if axis == NO_COLUMN { 0.0 } else { value(axis) }));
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
        Ok(axes.find(|&axis| axis != NO_COLUMN && number(axis).is_none()))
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
        Geometry {
            positions: self.positions,
            attributes,
            source: self.source,
            ..Geometry::default()
        }
    }
}

impl Gathered {
    fn finish(self) -> Option<Attribute> {
        let Self { mut attribute, scalar, .. } = self;
        let mut white = 1.0;
        if attribute.name == Attribute::COLOR {
            white = white_of(&attribute.values, scalar);
            attribute.values.iter_mut().for_each(|value| *value = (*value / white).clamp(0.0, 1.0));
        }
        attribute.stored.0 = scalar.map(|scalar| Stored { scalar, white });
        let is_text = scalar.is_none() && attribute.values.iter().all(|value| value.is_nan());
        (!is_text).then_some(attribute)
    }
}

/// Many programs keep 8 bits in a wider type, so only the values can tell the range. Colours that have been
/// computed may overshoot it, and would be all but black in the next one.
fn white_of(colors: &[f64], scalar: Option<Scalar>) -> f64 {
    let finite = || colors.iter().copied().filter(|value| value.is_finite());
    let overshoot = if finite().any(|value| value.fract() != 0.0) { 8.0 } else { 1.0 };
    match finite().fold(0.0, f64::max) / overshoot {
        ..=1.0 if !scalar.is_some_and(Scalar::is_integer) => 1.0,
        ..=255.0 => 255.0,
        _ => 65_535.0,
    }
}
