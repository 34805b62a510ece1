//! How a file is read.

use derive_setters::Setters;

/// Settings of [`read_with`](crate::read_with).
#[derive(Clone, Debug, Default, Setters)]
#[setters(prefix = "with_", strip_option)]
#[non_exhaustive]
pub struct ReadOptions {
    /// The columns of x, y and z, each by its name or by its number from 0. It applies to
    /// delimited text, `.npy`, `.bin`, PLY and PCD.
    ///
    /// By default they are those with a common name for an axis. Without such names they are the first
    /// three columns of numbers if nothing speaks against that, and else the file is refused.
    #[setters(skip)]
    pub columns: Option<[String; 3]>,
    /// Leave out each row whose position is missing or not finite, and the triangles that use it.
    /// By default such a row is an error.
    #[setters(bool)]
    pub skip_invalid: bool,
    /// How many f32 each row of a `.bin` has. By default it must hold KITTI's 4, or nuScenes' 5 if it
    /// is called `.pcd.bin`.
    pub row_width: Option<usize>,
    /// Keep the points that LAS marks as withheld, and mark them in the attribute `withheld`. By
    /// default they count as deleted.
    #[setters(bool)]
    pub keep_withheld: bool,
    /// Read no attributes, which spares their memory.
    #[setters(bool)]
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
}
