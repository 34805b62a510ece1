//! What a file holds.

use std::collections::HashMap;

use cuscratch_base::{Error, Offsets, Result};

use crate::Scalar;

/// Rounding by more than this share of a geometry's size would show.
const NOTABLE_ROUNDING: f64 = 1e-6;

/// A cloud of points, or a mesh if it has triangles.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Geometry {
    /// In the file's order and units. Those that were read are all finite.
    pub positions: Vec<[f64; 3]>,
    /// Rows of [`Self::positions`].
    pub triangles: Vec<[u32; 3]>,
    /// What else is known of each position.
    pub attributes: Vec<Attribute>,
    /// How it was read.
    pub source: Source,
}

/// Numbers that go with each position.
///
/// Whatever a format calls them, these have one name:
///
/// | Name | Width | |
/// |---|---|---|
/// | `intensity` | 1 | As stored |
/// | `class` | 1 | As stored, from a classification or a label |
/// | `color` | 3 | Red, green and blue from 0 to 1 |
/// | `normal` | 3 | As stored |
///
/// Any other keeps its name, or has its column's number for one. Columns of one name make one
/// attribute. A value that is missing or is no number is NaN, and a column of text is left out.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Attribute {
    /// What it is called.
    pub name: String,
    /// The number of values for each position.
    pub width: usize,
    /// Position by position.
    pub values: Vec<f64>,
    pub(crate) stored: Aside<Option<Stored>>,
}

/// How a file held an attribute.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stored {
    pub(crate) scalar: Scalar,
    /// What stood for a colour of 1.
    pub(crate) white: f64,
}

/// What is remembered for writing, and makes no difference to `==`.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Aside<T>(pub(crate) T);

impl<T> PartialEq for Aside<T> {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

/// What reading a file showed, besides its contents.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Source {
    /// A sentence for each thing that was left out. Show them to your user.
    pub warnings: Vec<String>,
    /// The rows of the file that were left out, in ascending order: by
    /// [`ReadOptions::skip_invalid`](crate::ReadOptions), or because LAS marks them as withheld.
    pub skipped_rows: Vec<usize>,
    /// Where each member's positions start, if it was an array of the shape `(B, N, D)`.
    pub batch: Option<Offsets>,
    /// Whether it was an array of integers, as voxel coordinates are.
    #[doc(hidden)]
    pub has_integers: bool,
    /// Whether the file gives its positions the type f64.
    #[doc(hidden)]
    pub has_doubles: bool,
    /// Whether it had only x and y. Every z is then 0.
    pub is_planar: bool,
    /// Whether the file gives its positions the type f32, which text may hold with other digits.
    pub(crate) has_singles: Aside<bool>,
}

impl Geometry {
    /// With no attributes. A cloud has no triangles.
    pub fn new(positions: Vec<[f64; 3]>, triangles: Vec<[u32; 3]>) -> Self {
        Self { positions, triangles, ..Self::default() }
    }

    /// Adds an attribute, in the place of any that has its name.
    #[must_use]
    pub fn with_attribute(mut self, attribute: Attribute) -> Self {
        self.attributes.retain(|other| other.name != attribute.name);
        self.attributes.push(attribute);
        self
    }

    /// The values of the attribute `name`, or an error that lists those that there are.
    pub fn attribute(&self, name: &str) -> Result<&[f64]> {
        let found = self.attributes.iter().find(|attribute| attribute.name == name);
        found.map(|attribute| &attribute.values[..]).ok_or_else(|| {
            let names = Vec::from_iter(self.attributes.iter().map(|attribute| &*attribute.name));
            let others = if names.is_empty() { "none".to_owned() } else { names.join(", ") };
            Error::invalid("name", format!("there is no `{name}`; the attributes are: {others}"))
        })
    }

    /// The lowest and the highest corner of the positions' box, if there are any.
    pub fn bounds(&self) -> Option<[[f64; 3]; 2]> {
        self.positions.iter().map(|&point| [point; 2]).reduce(|[min, max], [point, _]| {
            [[0, 1, 2].map(|i| min[i].min(point[i])), [0, 1, 2].map(|i| max[i].max(point[i]))]
        })
    }

    /// Rounds the positions to f32, unless that would move one by over a millionth of their box, or
    /// merge two. A PLY then holds floats, which is all that PCL reads.
    #[must_use]
    pub fn with_f32_if_harmless(mut self) -> Self {
        if self.fits_singles() {
            self.positions.as_flattened_mut().iter_mut().for_each(|c| *c = f64::from(*c as f32));
        }
        self
    }

    pub(crate) fn fits_singles(&self) -> bool {
        let [min, max] = self.bounds().unwrap_or_default();
        let size = (0..3).map(|axis| max[axis] - min[axis]).fold(0.0, f64::max);
        let rounding = |&c: &f64| (f64::from(c as f32) - c).abs();
        let most = self.positions.as_flattened().iter().map(rounding).fold(0.0, f64::max);
        let stay_apart = || {
            let mut exact = HashMap::with_capacity(self.positions.len());
            let rounded = |at: &[f64; 3]| at.map(|c| (c as f32 + 0.0).to_bits());
            self.positions.iter().all(|at| *exact.entry(rounded(at)).or_insert(at) == at)
        };
        most == 0.0 || (most <= NOTABLE_ROUNDING * size.min(f64::MAX) && stay_apart())
    }
}

impl Attribute {
    pub(crate) const CLASS: &str = "class";
    pub(crate) const COLOR: &str = "color";
    pub(crate) const INTENSITY: &str = "intensity";
    pub(crate) const NORMAL: &str = "normal";

    /// `width` values for each position.
    pub fn new(name: impl Into<String>, width: usize, values: Vec<f64>) -> Self {
        Self { name: name.into(), width, values, stored: Aside(None) }
    }

    /// The type that its file gave it, if any. A PLY is written with the same.
    pub fn scalar(&self) -> Option<Scalar> {
        self.stored.0.map(|stored| stored.scalar)
    }

    /// Sets [`Self::scalar`].
    #[must_use]
    pub fn with_scalar(self, scalar: Scalar) -> Self {
        let white = match scalar {
            Scalar::U16 => 65_535.0,
            _ if scalar.is_integer() => 255.0,
            _ => 1.0,
        };
        Self { stored: Aside(Some(Stored { scalar, white })), ..self }
    }
}
