//! From polygons and strips to triangles.

use cuscratch_base::{Error, Result};
use earcut::Earcut;
use earcut::utils3d::project3d_to_2d;

use super::job::Reading;
use crate::Geometry;

/// The time to cut a polygon grows with the square of its corners.
const MOST_CORNERS: usize = 1 << 16;

/// Faces as a file lists them, perhaps before their vertices.
#[derive(Default)]
pub(crate) struct Polygons {
    corners: Vec<u32>,
    /// Where each face's corners end.
    ends: Vec<usize>,
}

impl Polygons {
    /// Adds a corner to the current face. An index that cannot be one is past any vertices.
    pub(crate) fn add(&mut self, index: f64, job: &mut Reading<'_>) -> Result<()> {
        let is_index = index >= 0.0 && index.fract() == 0.0;
        job.push(&mut self.corners, if is_index { index as u32 } else { u32::MAX })
    }

    pub(crate) fn end_face(&mut self, job: &mut Reading<'_>) -> Result<()> {
        job.push(&mut self.ends, self.corners.len())
    }

    pub(crate) fn add_face(
        &mut self,
        indices: impl IntoIterator<Item = f64>,
        job: &mut Reading<'_>,
    ) -> Result<()> {
        indices.into_iter().try_for_each(|index| self.add(index, job))?;
        self.end_face(job)
    }

    /// A strip starts anew after the index -1. Triangles that only join two strips are left out.
    pub(crate) fn add_strip(
        &mut self,
        indices: impl IntoIterator<Item = f64>,
        job: &mut Reading<'_>,
    ) -> Result<()> {
        let (mut a, mut b, mut len) = (0.0, 0.0, 0usize);
        for c in indices {
            len = if c == -1.0 || c == f64::from(u32::MAX) { 0 } else { len + 1 };
            if len >= 3 && a != b && b != c && a != c {
                self.add_face(if len % 2 == 1 { [a, b, c] } else { [b, a, c] }, job)?;
            }
            (a, b) = (b, c);
        }
        Ok(())
    }

    /// Gives `geometry` its triangles. A concave polygon keeps its shape.
    pub(crate) fn cut(self, mut geometry: Geometry, job: &mut Reading<'_>) -> Result<Geometry> {
        let (Geometry { positions, triangles, .. }, mut cutter) =
            (&mut geometry, Cutter::default());
        let (mut start, mut short) = (0, 0usize);
        for (face, &end) in self.ends.iter().enumerate() {
            let fault = |reason| Err(Error::format(None, format!("face {face} has {reason}")));
            let polygon = &self.corners[std::mem::replace(&mut start, end)..end];
            match *polygon {
                [] | [_] | [_, _] => short += 1,
                _ if polygon.iter().any(|&i| i == u32::MAX || i as usize >= positions.len()) => {
                    return fault(format!("an index outside the {} vertices", positions.len()));
                }
                _ if polygon.len() > MOST_CORNERS => {
                    return fault(format!("over {MOST_CORNERS} corners"));
                }
                [a, b, c] => job.push(triangles, [a, b, c])?,
                _ => {
                    for corners in cutter.cut(polygon, positions) {
                        job.push(triangles, corners.map(|corner| polygon[corner as usize]))?;
                    }
                }
            }
        }
        if short > 0 {
            job.warn(format!("left out faces with fewer than 3 corners: {short}"));
        }
        Ok(geometry)
    }
}

#[derive(Default)]
struct Cutter {
    earcut: Earcut<f64>,
    outline: Vec<[f64; 3]>,
    flat: Vec<[f64; 2]>,
    corners: Vec<u32>,
}

impl Cutter {
    /// Two triangles fewer than `polygon` has corners, as places in it.
    fn cut(&mut self, polygon: &[u32], positions: &[[f64; 3]]) -> &[[u32; 3]] {
        let Self { earcut, outline, flat, corners } = self;
        // From its first corner, so that a polygon far from the origin keeps its precision.
        let first = positions[polygon[0] as usize];
        let from_first = |&i: &u32| [0, 1, 2].map(|axis| positions[i as usize][axis] - first[axis]);
        outline.clear();
        outline.extend(polygon.iter().map(from_first));
        corners.clear();
        let has_area = outline.as_flattened().iter().all(|&c| (c as f32).is_finite())
            && project3d_to_2d(outline, polygon.len(), flat);
        if has_area {
            earcut.earcut(flat.iter().copied(), &[], corners);
        }
        if corners.is_empty() {
            corners.extend((2..polygon.len() as u32).flat_map(|i| [0, i - 1, i]));
        }
        // Where corners repeat or lie in line, the triangles that earcut spares have no area.
        corners.resize(3 * (polygon.len() - 2), 0);
        corners.as_chunks().0
    }
}
