//! What a file holds.

use cuscratch_base::{Error, Offsets, Result};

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
}

/// What reading a file showed, besides its contents.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Source {
    /// A sentence for each thing that was guessed or left out. Show them to your user.
    pub warnings: Vec<String>,
    /// The rows of the file that [`ReadOptions::skip_invalid`](crate::ReadOptions) left out, in
    /// ascending order.
    pub skipped_rows: Vec<usize>,
    /// Where each member's positions start, if it was an array of the shape `(B, N, D)`.
    pub batch: Option<Offsets>,
    /// Whether it was an array of integers, as voxel coordinates are.
    #[doc(hidden)]
    pub has_integers: bool,
    /// Whether the file gives its positions the type f64.
    #[doc(hidden)]
    pub has_doubles: bool,
    /// Whether it was an array of two columns. Every z is then 0.
    pub is_planar: bool,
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
}

impl Attribute {
    pub(crate) const CLASS: &str = "class";
    pub(crate) const COLOR: &str = "color";
    pub(crate) const INTENSITY: &str = "intensity";
    pub(crate) const NORMAL: &str = "normal";

    /// `width` values for each position.
    pub fn new(name: impl Into<String>, width: usize, values: Vec<f64>) -> Self {
        Self { name: name.into(), width, values }
    }
}
