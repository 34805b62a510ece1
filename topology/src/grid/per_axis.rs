//! Arguments that have a value for each axis.

/// One value for all three axes, or `[x, y, z]`.
///
/// Where `u32` is wanted, `i64` and `i32` do too. A value that does not fit is refused by
/// the operator that takes it.
///
/// ```
/// # use cuscratch_topology::ConvGeometry;
/// assert_eq!(ConvGeometry::new([3i64, 3, 1], 2), ConvGeometry::new([3, 3, 1], 2));
/// assert_eq!(ConvGeometry::new(3, 1 << 31).stride(), [1 << 31; 3]);
/// ```
pub trait PerAxis<T> {
    /// The value of each axis. One that does not fit `T` is 0.
    fn per_axis(self) -> [T; 3];

    /// The same, with `unfit` for a value that does not fit.
    #[doc(hidden)]
    fn per_axis_or(self, _unfit: T) -> [T; 3]
    where
        Self: Sized,
    {
        self.per_axis()
    }
}

macro_rules! per_axis {
    ($($scalar:ty)*) => {$(
        impl PerAxis<$scalar> for $scalar {
            fn per_axis(self) -> [$scalar; 3] {
                [self; 3]
            }
        }

        impl PerAxis<$scalar> for [$scalar; 3] {
            fn per_axis(self) -> [$scalar; 3] {
                self
            }
        }
    )*};
}

per_axis!(u32 i32 f64);

/// tch's sizes are `i64`. A literal that could be of several types is an `i32`.
macro_rules! sizes {
    ($($size:ty => $fit:ident),*) => {$(
        impl PerAxis<u32> for $size {
            fn per_axis(self) -> [u32; 3] {
                self.per_axis_or(0)
            }

            fn per_axis_or(self, unfit: u32) -> [u32; 3] {
                [self; 3].per_axis_or(unfit)
            }
        }

        impl PerAxis<u32> for [$size; 3] {
            fn per_axis(self) -> [u32; 3] {
                self.per_axis_or(0)
            }

            fn per_axis_or(self, unfit: u32) -> [u32; 3] {
                self.map(|size| $fit(size).unwrap_or(unfit))
            }
        }
    )*};
}

sizes!(i32 => fit_literal, i64 => fit);

fn fit(size: i64) -> Option<u32> {
    size.try_into().ok()
}

/// `1 << 31` is meant as a `u32`, though as an `i32` it is negative.
fn fit_literal(size: i32) -> Option<u32> {
    if size == 1 << 31 { Some(1 << 31) } else { fit(size.into()) }
}
