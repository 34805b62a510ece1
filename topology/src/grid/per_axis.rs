//! Arguments that have a value for each axis.

use cuscratch_alloc::{Error, Result};

/// One value for all three axes, or `[x, y, z]`.
///
/// Sizes are `i64`, as in tch, and `u32` and `i32` do too. The operator that takes one checks it.
///
/// ```
/// # use cuscratch_topology::ConvGeometry;
/// assert_eq!(ConvGeometry::new([3i64, 3, 1], 2u32), ConvGeometry::new([3, 3, 1], 2));
/// ```
pub trait PerAxis<T> {
    /// The value of each axis.
    fn per_axis(self) -> [T; 3];
}

macro_rules! per_axis {
    ($($given:ty => $wanted:ty),*) => {$(
        impl PerAxis<$wanted> for $given {
            fn per_axis(self) -> [$wanted; 3] {
                [self.into(); 3]
            }
        }

        impl PerAxis<$wanted> for [$given; 3] {
            fn per_axis(self) -> [$wanted; 3] {
                self.map(Into::into)
            }
        }
    )*};
}

per_axis!(f64 => f64, i32 => i32, i32 => i64, u32 => i64, i64 => i64);

/// Fails unless all are from `least` to 2^32 - 1.
pub(crate) fn check_sizes(argument: &'static str, sizes: [i64; 3], least: i64) -> Result<()> {
    if sizes.iter().all(|size| (least..=u32::MAX.into()).contains(size)) {
        return Ok(());
    }
    Err(Error::invalid(argument, format!("{sizes:?} is not from {least} to 2^32 - 1")))
}
