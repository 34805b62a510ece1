//! Checking a mesh's band.

use cuscratch::AnyBuffer;
use cuscratch::prelude::*;
use cuscratch::topology::Rasterized;

use crate::triangle;

/// The number of voxels whose distances are checked.
const CHECKED: usize = 16;

/// Against a scan of every triangle, within 0.001 voxel.
pub fn assert_distances(
    band: &Rasterized<AnyBuffer, AnyBuffer>,
    (vertices, triangles): &(Vec<[f32; 3]>, Vec<[u32; 3]>),
) -> cuscratch::Result<()> {
    let voxels = topology::coordinates(&Context::new(band.grids.stream().clone()), &band.grids)?;
    let transform = band.grids.transforms()[0];
    for row in (0..voxels.len()).step_by(voxels.len() / CHECKED) {
        let centre = transform.to_world(voxels.view().slice(row..=row)?.to_vec()?[0]);
        let corners = triangles.iter().map(|t| t.map(|i| vertices[i as usize].map(f64::from)));
        let squared = corners.map(|corners| triangle::squared_distance(centre, corners));
        let expected = squared.fold(f64::MAX, f64::min).sqrt();
        let found = f64::from(band.distances.view().slice(row..=row)?.to_vec()?[0]);
        assert!((found - expected).abs() < 1e-3 * transform.voxel_size()[0], "row {row}");
    }
    Ok(())
}
