//! Every workload of `mesh.tsv`. It needs `CUSCRATCH_DATA`.

mod support;

use cuscratch::prelude::*;
use cuscratch::topology::Rasterized;
use cuscratch_kit::data;
use cuscratch_kit::distances::assert_distances;
use cuscratch_kit::solid::Solid;
use support::{Bench, MIB, milliseconds, searches};

const COLUMNS: [&str; 7] =
    ["mesh", "voxel_size", "voxels", "ms", "torch_ms", "peak_mib", "signed_ms"];

/// Counts may differ from NanoVDB's by the voxels within rounding of the band's edge.
const COUNT_TOLERANCE: f64 = 1e-3;

fn main() -> anyhow::Result<()> {
    let mut bench = Bench::new(&COLUMNS)?;
    let cx = bench.cx.clone();
    for row in support::rows(include_str!("mesh.tsv")) {
        let given = data::mesh(row["mesh"]);
        let (vertices, triangles) = (bench.cx.upload(&given.0)?, bench.cx.upload(&given.1)?);
        let voxel_size = row["voxel_size"].parse::<f64>()?;
        let (mesh, transform) =
            (Mesh::new(&vertices, &triangles)?, Transform::new(voxel_size, 0.0)?);
        let (expected, voxels) = (row["voxels"].parse::<f64>()?, std::cell::Cell::new(0));
        let name = format!("{}/{}", row["mesh"], row["voxel_size"]);
        let measured = bench.measure(
            &name,
            |cx| {
                topology::from_mesh_with_distances(
                    cx,
                    &mesh,
                    transform,
                    MeshOptions::default(),
                    cx.output(),
                )
            },
            |band: &Rasterized<_, _>| {
                voxels.set(band.distances.len());
                assert!((band.grids.voxel_count() as f64 / expected - 1.0).abs() < COUNT_TOLERANCE);
                assert_distances(band, &given).unwrap();
            },
        );
        #[cfg(feature = "torch")]
        bench.through_tensors(&name, &measured, |bench| {
            let (vertices, triangles) = (
                bench.tensor::<f32>(&vertices, &[-1, 3]),
                bench.tensor::<i32>(&triangles, &[-1, 3]),
            );
            move |ops| {
                ops.from_mesh_with_distances(
                    &vertices,
                    &triangles,
                    transform,
                    MeshOptions::default(),
                )
            }
        });
        let signed = bench.measure(
            &format!("{name}/signed"),
            |cx| surface::signed_band(cx, &mesh, transform, MeshOptions::default()),
            |band| {
                let (voxels, solid) =
                    (topology::coordinates(&cx, &band.grids).unwrap(), Solid::from(given.clone()));
                for row in searches::checked(0..voxels.len()) {
                    let centre = transform
                        .to_world(voxels.view().slice(row..=row).unwrap().to_vec().unwrap()[0]);
                    let (winding, found) = (
                        solid.winding(centre.into()).abs(),
                        band.distances.view().slice(row..=row).unwrap().to_vec().unwrap()[0],
                    );
                    assert!(
                        (found < 0.0) == (winding > 0.5)
                            || (winding - 0.5).abs() < 0.1
                            || f64::from(found.abs()) < 1e-3 * voxel_size
                    );
                }
            },
        );
        let (Some(measured), Some(signed)) = (measured, signed) else { continue };
        let peak_mib = measured.peak_bytes as f64 / MIB;
        bench.record(&[
            row["mesh"].into(),
            row["voxel_size"].into(),
            voxels.get().to_string(),
            milliseconds(measured.median_ms),
            milliseconds(measured.torch_median_ms),
            format!("{peak_mib:.1}"),
            milliseconds(signed.median_ms),
        ]);
    }
    bench.finish();
    Ok(())
}
