//! How a file is read.

/// Settings of [`read_with`](crate::read_with).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ReadOptions {
    /// The columns of x, y and z, each by its name or by its number from 0. It applies to
    /// delimited text, `.npy`, PLY and PCD.
    ///
    /// By default they are the columns called x, y and z. Text and arrays that have none give their
    /// first three columns of numbers, with a warning if there was a choice.
    pub columns: Option<[String; 3]>,
    /// Leave out each row whose position is missing or not finite, and the triangles that use it.
    /// By default such a row is an error.
    pub skip_invalid: bool,
    /// Read no attributes, which spares their memory.
    pub skip_attributes: bool,
    /// The most memory that the result may take. By default it is 4 GiB plus 64 times the file's
    /// size.
    pub max_bytes: Option<usize>,
}

impl ReadOptions {
    /// Sets [`Self::columns`].
    #[must_use]
    pub fn with_columns(self, columns: [impl ToString; 3]) -> Self {
        Self { columns: Some(columns.map(|column| column.to_string())), ..self }
    }

    /// Sets [`Self::skip_invalid`].
    #[must_use]
    pub fn with_skip_invalid(self) -> Self {
        Self { skip_invalid: true, ..self }
    }

    /// Sets [`Self::skip_attributes`].
    #[must_use]
    pub fn with_skip_attributes(self) -> Self {
        Self { skip_attributes: true, ..self }
    }

    /// Sets [`Self::max_bytes`].
    #[must_use]
    pub fn with_max_bytes(self, bytes: usize) -> Self {
        Self { max_bytes: Some(bytes), ..self }
    }
}
