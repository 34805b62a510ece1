//! How grids are loaded, and values saved.

use derive_setters::Setters;

/// Settings of [`GridBatch::load_with`](crate::GridBatch::load_with).
#[derive(Clone, Debug, Default, Setters)]
#[setters(prefix = "with_", strip_option)]
#[non_exhaustive]
pub struct LoadOptions {
    /// Also return each voxel's value. All grids must then be float grids.
    #[setters(bool)]
    pub values: bool,
    /// Read only the grids of this name. It is an error if there are none.
    #[setters(into)]
    pub name: Option<String>,
    /// Read only the float grids. It is an error if there are none.
    #[setters(bool)]
    pub only_floats: bool,
}

/// Settings of [`Grids::save_values`](crate::Grids::save_values).
#[derive(Clone, Debug, Setters)]
#[setters(prefix = "with_")]
#[non_exhaustive]
pub struct SaveOptions {
    /// The value of every voxel that is not active. The default is 0.
    pub background: f32,
    /// What other programs call the grids, in at most 255 bytes. The default is `values`.
    #[setters(into)]
    pub name: String,
    /// How many values each row has. The default is 1. Of several, each gets float grids of its own,
    /// called `name_0`, `name_1` and so on.
    pub channels: usize,
}

impl Default for SaveOptions {
    fn default() -> Self {
        Self { background: 0.0, name: "values".to_owned(), channels: 1 }
    }
}
