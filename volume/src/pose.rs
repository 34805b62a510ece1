//! Where a sensor is, and which way it looks.

use cuscratch_alloc::{Error, Result};
use glam::{DMat3, DMat4, DVec3, DVec4};

/// How far the products of a rotation's columns may be from 0 and 1. Saved poses are often off by 1e-3.
const TOLERANCE: f64 = 1e-2;

/// A rigid motion from a sensor's frame to the world.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pose {
    pub(crate) rotation: DMat3,
    pub(crate) position: DVec3,
}

impl Pose {
    /// The sensor's frame is the world's.
    pub const IDENTITY: Self = Self { rotation: DMat3::IDENTITY, position: DVec3::ZERO };

    /// From the rows of a sensor-to-world matrix, whose last column is the sensor's position. It fails unless that is a
    /// rotation and a shift, to within 1%.
    ///
    /// ```
    /// # use cuscratch_volume::Pose;
    /// let up = [[1.0, 0.0, 0.0, 0.0], [0.0, 1.0, 0.0, 0.0], [0.0, 0.0, 1.0, 1.7], [0.0, 0.0, 0.0, 1.0]];
    /// assert_eq!(Pose::new(up)?.position(), [0.0, 0.0, 1.7]);
    /// # Ok::<(), cuscratch_alloc::Error>(())
    /// ```
    pub fn new(rows: [[f64; 4]; 4]) -> Result<Self> {
        let matrix = DMat4::from_cols_array_2d(&rows).transpose();
        let rotation = DMat3::from_mat4(matrix);
        let fault = if !matrix.is_finite() {
            "it is not finite"
        } else if !matrix.row(3).abs_diff_eq(DVec4::W, 1e-6) {
            "it is not rigid: its last row is not 0, 0, 0, 1, so it may be transposed"
        } else if !(rotation.transpose() * rotation).abs_diff_eq(DMat3::IDENTITY, TOLERANCE) {
            "it is not rigid: it scales or shears"
        } else if rotation.determinant() < 0.0 {
            "it is not rigid: it mirrors"
        } else {
            return Ok(Self { rotation, position: matrix.w_axis.truncate() });
        };
        Err(Error::invalid("pose", fault))
    }

    /// The sensor's, in the world.
    pub fn position(&self) -> [f64; 3] {
        self.position.into()
    }
}
