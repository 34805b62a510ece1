//! How grids are loaded, and values saved.

/// Settings of [`GridBatch::load_with`](crate::GridBatch::load_with).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct LoadOptions {
    /// Also return each voxel's value. All grids must then be float grids.
    pub values: bool,
    /// Read only the grids of this name. It is an error if there are none.
    pub name: Option<String>,
    /// Read only the first float grid. It is an error if there is none.
    pub first_float: bool,
}

impl LoadOptions {
    /// Sets [`Self::first_float`].
    #[must_use]
    pub fn with_first_float(self) -> Self {
        Self { first_float: true, ..self }
    }

    /// Sets [`Self::values`].
    #[must_use]
    pub fn with_values(self) -> Self {
        Self { values: true, ..self }
    }

    /// Sets [`Self::name`].
    #[must_use]
    pub fn with_name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }
}

/// Settings of [`Grids::save_values`](crate::Grids::save_values).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SaveOptions {
    /// The value of every voxel that is not active. The default is 0.
    pub background: f32,
    /// What other programs call the grids, in at most 255 bytes. The default is `values`.
    pub name: String,
}

impl Default for SaveOptions {
    fn default() -> Self {
        Self { background: 0.0, name: "values".to_owned() }
    }
}

impl SaveOptions {
    /// Sets [`Self::background`].
    #[must_use]
    pub fn with_background(self, background: f32) -> Self {
        Self { background, ..self }
    }

    /// Sets [`Self::name`].
    #[must_use]
    pub fn with_name(self, name: impl Into<String>) -> Self {
        Self { name: name.into(), ..self }
    }
}
