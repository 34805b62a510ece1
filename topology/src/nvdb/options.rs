//! How values are saved.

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
