//! How grids are loaded, and values saved.

/// Settings of [`GridBatch::load_with`](crate::GridBatch::load_with).
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct LoadOptions {
    /// Also return each voxel's value. All grids must then be float grids.
    pub values: bool,
    /// The most that unpacking may add: decompressed grids, and the leaves and rows of active
    /// tiles. By default it is 4 GiB plus 64 times the file's size. Files that cuscratch saved
    /// need no unpacking, so it never refuses those.
    pub max_bytes: Option<usize>,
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

    /// Sets [`Self::max_bytes`].
    #[must_use]
    pub fn with_max_bytes(self, bytes: usize) -> Self {
        Self { max_bytes: Some(bytes), ..self }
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
